"""From a measured curve to the answer: how much is enough, and whether more would help."""

import dataclasses
import enum

import numpy as np

from recsys_jax.studies.data_size.sufficiency.extrapolation import Extrapolation, extrapolate
from recsys_jax.studies.data_size.sufficiency.noise import MeasuredCurve
from recsys_jax.studies.intervals import Estimate

FEWEST_SIZES, NARROWEST_SPAN = 3, 2.0
FEWEST_SESSIONS, FEWEST_RIGHT = 100, 30  # Validation sessions: in all, and with a right answer.
_GRID = 240
_BOW = 0.08  # Between two sizes a curve may bow: by this, times their rise, times their log ratio.
# The draws spread wider than forecasts miss. This share of their spread held the truth nine times
# in ten on curves outside the back-test. A verdict keeps the whole spread.
_FORECAST_SPREAD = 0.72
_FASTER = 1.2
_MORE_EVIDENCE = (2, 4, 8)
_MORE_DATA = 2 ** np.arange(0.25, 4.1, 0.25)


class Trend(enum.StrEnum):
    SATURATED = "saturated"
    STILL_RISING = "still_rising"
    TOO_NOISY = "too_noisy"
    TOO_FEW_SIZES = "too_few_sizes"
    TOO_FEW_SESSIONS = "too_few_sessions"
    NOT_LEARNING = "not_learning"
    DIVERGED = "diverged"


@dataclasses.dataclass(frozen=True, eq=False)
class Verdict:
    state: Trend
    enough: Estimate | None = None  # Sessions. `low` is 1 if the smallest size may be enough.
    gain: Estimate | None = None
    forecast: Estimate | None = None  # Only if all the data was not measured.
    fitted: Extrapolation | None = None
    evidence_needed: int | None = None  # The multiple that should settle a noisy case, if any.
    levels_off_at: int | None = None  # Where a rising curve's gain is fitted to fall short.
    may_start_rising: bool = False


def judge(
    measured: MeasuredCurve,
    everything: int,
    tolerance: float,
    seed: int,
    finer: MeasuredCurve | None = None,
) -> Verdict:
    """`everything` is the size of all the data: the largest measured, or more after a pilot.

    `finer` has further sizes. They place what is enough, and never sway the state.
    """
    if not measured.accuracy[-1]:
        return Verdict(Trend.NOT_LEARNING)
    rng = np.random.default_rng(seed)
    fitted, is_pilot = extrapolate(measured, rng), everything > measured.sizes[-1]
    if fitted is None:
        enough = None if is_pilot else _enough(finer or measured, None, everything, tolerance, rng)
        return Verdict(Trend.TOO_FEW_SIZES, enough)
    gain = Estimate.of(fitted.gain_from_doubling(everything))
    verdict = Verdict(
        _state(gain, tolerance),
        _enough(finer or measured, fitted, everything, tolerance, np.random.default_rng([seed, 1])),
        gain,
        _forecast(measured, fitted, everything) if is_pilot else None,
        fitted,
    )
    scoring = measured.sizes[measured.accuracy > 0]
    if len(scoring) < FEWEST_SIZES or scoring[-1] + 1 < NARROWEST_SPAN * scoring[0]:
        return dataclasses.replace(verdict, state=Trend.TOO_FEW_SIZES)
    if verdict.state == Trend.STILL_RISING:
        sizes = everything * _MORE_DATA
        short = sizes[fitted.gain_from_doubling(sizes)[0] < tolerance]
        return dataclasses.replace(verdict, levels_off_at=next(map(round, short), None))
    if verdict.state == Trend.TOO_NOISY:
        needed = _evidence_needed(measured, everything, tolerance, rng)
        return dataclasses.replace(verdict, evidence_needed=needed)
    if _may_start_rising(measured, is_pilot, tolerance):
        return dataclasses.replace(verdict, state=Trend.TOO_NOISY, may_start_rising=True)
    return verdict


def between(measured: MeasuredCurve, sizes: np.ndarray) -> np.ndarray:
    """Accuracy [1 + draws, sizes] within the measured range, along a curve that adds no bumps."""
    from scipy import interpolate

    if len(measured.sizes) == 1:
        return np.repeat(measured.curves, len(sizes), axis=1)
    curve = interpolate.PchipInterpolator(np.log(measured.sizes), measured.curves, axis=1)
    return curve(np.log(sizes))


def _forecast(measured: MeasuredCurve, fitted: Extrapolation, everything: int) -> Estimate:
    """Of what a full run would measure. It has the same validation sessions, and so their luck."""
    luck = np.maximum(measured.curves[:, -1] / measured.accuracy[-1], 0.1)
    rows = np.minimum(fitted.at([everything])[:, 0] / luck, 1)
    return Estimate.of(rows[0] * (rows / rows[0]) ** _FORECAST_SPREAD)


def _state(gain: Estimate, tolerance: float) -> Trend:
    if gain.high < tolerance:
        return Trend.SATURATED
    return Trend.STILL_RISING if gain.low > tolerance else Trend.TOO_NOISY


def _enough(
    measured: MeasuredCurve,
    fitted: Extrapolation | None,
    everything: int,
    tolerance: float,
    rng: np.random.Generator,
) -> Estimate:
    """The interval holds the sizes whose margin over the threshold could be zero."""
    grid = np.union1d(np.geomspace(measured.sizes[0], everything, _GRID).round(), measured.sizes)
    inside, beyond = np.split(grid, [np.searchsorted(grid, measured.sizes[-1], "right")])
    curves = between(measured, inside)
    curves[1:] += np.outer(rng.standard_normal(len(measured.draws)), _bow(measured, inside))
    if fitted and len(beyond):
        curves = np.hstack([curves, fitted.at(beyond)])
    margin = Estimate.of(curves - (1 - tolerance) * curves[:, -1:])

    def stays_within_from(margins: np.ndarray) -> int:
        return round(grid[max(np.flatnonzero(margins[:-1] < 0) + 1, default=0)])

    may_be_within = int(np.argmax(margin.high >= 0))
    low = round(grid[may_be_within - 1]) + 1 if may_be_within else 1
    return Estimate(stays_within_from(margin.value), low, stays_within_from(margin.low))


def _bow(measured: MeasuredCurve, sizes: np.ndarray) -> np.ndarray:
    """The doubt that interpolating adds. It is nothing at a measured size."""
    knots = np.log(measured.sizes)
    step, part = np.divmod(np.interp(np.log(sizes), knots, np.arange(len(knots))), 1)
    room = np.append(np.diff(knots) * np.abs(np.diff(measured.accuracy)), 0)
    return _BOW * room[step.astype(int)] * 4 * part * (1 - part)


def _may_start_rising(measured: MeasuredCurve, is_pilot: bool, tolerance: float) -> bool:
    """A model may idle at a floor before it learns, so a small gain is not always the end.

    A curve that gets steeper has only begun. A pilot must have seen its curve rise and slow.
    """
    if measured.accuracy[-1] * (1 + tolerance) >= 1:
        return False

    def rises_from(start: float) -> np.ndarray:
        sizes = np.geomspace(start, measured.sizes[-1], 3)
        return np.diff(np.log(between(measured, sizes) + 1e-9), axis=1).T

    def surely_positive(*rows: np.ndarray) -> bool:
        return bool(Estimate.of(np.minimum(*rows)).low > 0)

    earlier, later = rises_from(max(measured.sizes[0], measured.sizes[-1] / 9))
    if surely_positive(later, later - _FASTER * earlier):
        return True
    earlier, later = rises_from(measured.sizes[0])
    return is_pilot and not surely_positive(earlier, earlier - later)


def _evidence_needed(
    measured: MeasuredCurve, everything: int, tolerance: float, rng: np.random.Generator
) -> int | None:
    for multiple in _MORE_EVIDENCE:
        fitted = extrapolate(measured.quieter(multiple), rng)
        assert fitted is not None
        if _state(Estimate.of(fitted.gain_from_doubling(everything)), tolerance) != Trend.TOO_NOISY:
            return multiple
    return None
