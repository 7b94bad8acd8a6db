"""A curve beyond its measured sizes: an average of families, with draws for its intervals.

A family's weight comes from how well it predicts the largest sizes from those below them, and the
estimate is the weighted mean. A draw follows one family, chosen by weight, and strays from it
beyond the measured sizes: more with distance, and if the curve is steep, noisy or ill predicted.

The constants here, in `noise` and in `verdicts` were set on made-up curves, four simulated markets,
Amazon-M2 UK, DE and JP, yoochoose 116k, and the smaller countries of e-shop and Online Retail. The
back-test uses none of those, but its yoochoose 21k is of the same shop. The curves were those of
`markov_last` and `counts`, so the intervals are untested on a network's.

In each family some transform of accuracy is linear in a few coefficients, once one `bend` is
fixed. So a fit is a search over one number, which has no starting point to go wrong and can be
repeated for thousands of draws. Throughout, x is log(size / largest measured size).

Arrays of curves have the estimate in row 0, and a draw in each other row.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from recsys_jax.studies.data_size.sufficiency.noise import MeasuredCurve

_BENDS_TRIED = 32
_STEEPEST = 1.25  # In log accuracy per log size: a wild fit is held to this beyond the data.
_MISFIT = 0.02  # No family is the truth, so sizes far below the largest count for less.
_TRIALS = 3  # How many of the largest sizes are predicted from those below them.
_SHARPNESS = 2  # A family's weight is its mean squared miss to the minus this.
# How far a curve strays from every family, as a polynomial in its slope on logarithmic axes.
_DRIFT = (0.005, 0.03, 0.1)
_BLUR = 0.5  # The drift that is added for each unit of noise in the last doubling.
_DRIFT_FREEDOM = 4  # Of Student's t: a curve now and then turns where no family does.


class Link(NamedTuple):
    """Accuracy to the given power, or its logarithm for 0."""

    power: float

    def apply(self, log_accuracy: np.ndarray) -> np.ndarray:
        return np.exp(self.power * log_accuracy) if self.power else log_accuracy

    def undo(self, linked: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(linked, 1e-12)) / self.power if self.power else linked


def _line(x: np.ndarray, bend: np.ndarray) -> list[np.ndarray]:
    return [x + 0 * bend]


def _decay(x: np.ndarray, bend: np.ndarray) -> list[np.ndarray]:
    return [-np.expm1(-bend * x) / bend]


def _exponential(x: np.ndarray, bend: np.ndarray) -> list[np.ndarray]:
    return [np.exp(-np.exp(x + bend))]


def _stretched(x: np.ndarray, bend: np.ndarray) -> list[np.ndarray]:
    return [np.exp(-np.exp((x + bend) / 2))]


def _logistic(x: np.ndarray, bend: np.ndarray) -> list[np.ndarray]:
    return [np.tanh((x + bend) / 2)]


def _broken_line(x: np.ndarray, bend: np.ndarray) -> list[np.ndarray]:
    return [x + 0 * bend, np.minimum(x - bend, 0)]


@dataclasses.dataclass(frozen=True)
class Family:
    """link(accuracy) is a constant plus a mix of `terms(x, bend)`."""

    name: str
    link: Link
    terms: Callable[[np.ndarray, np.ndarray], list[np.ndarray]]
    bends: Callable[[np.ndarray], tuple[float, float]] | None = None  # The range, given x.

    @property
    def fewest_sizes(self) -> int:
        return 3 if self.bends else 2

    def design(self, x: np.ndarray, bends: np.ndarray) -> np.ndarray:
        """[bends, sizes, coefficients]"""
        terms = self.terms(x[None, :], bends[:, None])
        return np.stack([np.ones_like(terms[0]), *terms], axis=-1)


POWER_LAW = Family("power law", Link(0), _line)
FAMILIES = (
    POWER_LAW,
    Family("logarithm", Link(1), _line),
    Family("saturating power law", Link(1), _decay, lambda x: (0.01, 2.0)),
    Family("piecewise power law", Link(0), _broken_line, lambda x: (x[1], x[-2])),
    Family("power law above a floor", Link(1), _decay, lambda x: (-2.0, -0.01)),
    Family("exponential", Link(1), _exponential, lambda x: (-1.0, 3.0)),
    Family("stretched exponential", Link(1), _stretched, lambda x: (-3.0, 4.5)),
    Family("logistic above a floor", Link(1), _logistic, lambda x: (-1.5, 4.0)),
    Family("Gompertz", Link(0), _decay, lambda x: (0.01, 2.0)),
    Family("Hill", Link(-1), _decay, lambda x: (0.05, 2.5)),
)


@dataclasses.dataclass(frozen=True, eq=False)
class FamilyFit:
    """One family's fits to several curves that share their sizes."""

    family: Family
    bends: np.ndarray  # [bends]
    chosen: np.ndarray  # [curves], an index into `bends`
    coefficients: np.ndarray  # [curves, coefficients]

    def log_accuracy(self, x: np.ndarray) -> np.ndarray:
        """[curves, x]"""
        design = self.family.design(np.append(x, 0), self.bends)[self.chosen]
        found = self.family.link.undo(np.einsum("cxk,ck->cx", design, self.coefficients))
        reach = np.where(x > 0, _STEEPEST * x, np.inf)
        top = found[:, -1:]
        return np.minimum(np.clip(found[:, :-1], top - reach, top + reach), 0)


def fit_family(
    family: Family, x: np.ndarray, log_accuracy: np.ndarray, spread: np.ndarray, refine: bool = True
) -> FamilyFit:
    """Fits each row of `log_accuracy` [curves, sizes], whose errors are about `spread` [sizes].

    Each row takes the best of a grid of bends, to which `refine` adds the first row's optimum.
    """
    from scipy import optimize

    weights = 1 / (spread * np.exp(family.link.power * log_accuracy[0]))
    wanted = (family.link.apply(log_accuracy) * weights).T

    def solve(bends: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        design = family.design(x, bends) * weights[:, None]
        coefficients = np.linalg.pinv(design) @ columns
        return coefficients, np.sum((design @ coefficients - columns) ** 2, axis=1)

    bends = np.linspace(*family.bends(x), _BENDS_TRIED) if family.bends else np.zeros(1)
    if family.bends and refine:
        best = int(solve(bends, wanted[:, :1])[1].argmin())
        refined = optimize.minimize_scalar(
            lambda bend: solve(np.array([bend]), wanted[:, :1])[1].item(),
            bounds=(bends[max(best - 1, 0)], bends[min(best + 1, _BENDS_TRIED - 1)]),
            options={"xatol": 2e-3},
        )
        bends = np.append(bends, refined.x)
    coefficients, misfit = solve(bends, wanted)
    chosen = misfit.argmin(axis=0)
    return FamilyFit(family, bends, chosen, coefficients[chosen, :, np.arange(len(chosen))])


@dataclasses.dataclass(frozen=True, eq=False)
class Extrapolation:
    largest: float
    fits: Sequence[FamilyFit]
    weights: np.ndarray  # [fits]
    followed: np.ndarray  # [draws]: the fit that each draw follows
    drift: np.ndarray  # [draws]: how each strays from that fit, beyond the largest size

    def at(self, sizes: Sequence[float] | np.ndarray) -> np.ndarray:
        """Accuracy [1 + draws, sizes]."""
        x = np.log(np.asarray(sizes, float) / self.largest)
        each = np.array([fit.log_accuracy(x) for fit in self.fits])
        draws = each[self.followed, np.arange(1, each.shape[1])]
        draws += np.outer(self.drift, np.maximum(x, 0) ** 1.5)
        return np.exp(np.minimum(np.vstack([self.weights @ each[:, 0], draws]), 0))

    def gain_from_doubling(self, sizes: float | np.ndarray) -> np.ndarray:
        """Relative to the accuracy at each size: [1 + draws], or [1 + draws, sizes]."""
        both = self.at(np.append(sizes, 2 * sizes)).reshape(-1, 2, *np.shape(sizes))
        before, after = both.swapaxes(0, 1)
        return after / before - 1

    def family_weights(self) -> dict[str, float]:
        return {fit.family.name: float(w) for fit, w in zip(self.fits, self.weights, strict=True)}


def extrapolate(measured: MeasuredCurve, rng: np.random.Generator) -> Extrapolation | None:
    """None unless two sizes, the largest among them, have an accuracy above zero."""
    scoring = np.flatnonzero(measured.accuracy > 0)
    if len(scoring) < 2 or not measured.accuracy[-1]:
        return None
    x, logs = _logarithms(measured.take(scoring))
    usable = [family for family in FAMILIES if family.fewest_sizes <= len(x)]
    spread = _spread(x, logs)
    fits = [fit_family(family, x, logs, spread) for family in usable]
    weights, surprise = _judge(x, logs) if len(x) > 3 else (np.ones(len(fits)) / len(fits), 0.0)
    start, end = weights @ np.array([fit.log_accuracy(np.array([-0.5, 0]))[0] for fit in fits])
    slope = abs(end - start) / 0.5
    # Noise favours the families that go flat, so a noisy curve must not be trusted to.
    half = min(np.abs(x + np.log(2)).argmin(), len(x) - 2)
    blur = _BLUR * np.std(logs[1:, -1] - logs[1:, half])
    scale = np.linalg.norm([np.polynomial.polynomial.polyval(slope, _DRIFT), surprise, blur])
    draws = len(measured.draws)
    return Extrapolation(
        largest=float(measured.sizes[-1]),
        fits=fits,
        weights=weights,
        followed=rng.choice(len(fits), draws, p=weights),
        drift=scale * rng.standard_t(_DRIFT_FREEDOM, draws),
    )


def _logarithms(measured: MeasuredCurve) -> tuple[np.ndarray, np.ndarray]:
    curves = np.vstack([measured.accuracy, np.maximum(measured.draws, measured.accuracy / 10)])
    return np.log(measured.sizes / measured.sizes[-1]), np.log(curves)


def _spread(x: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """How far each size may lie from a fit. Noise that all sizes share bends nothing."""
    paired = np.var(logs[1:] - logs[1:, -2:].mean(axis=1, keepdims=True), axis=0)
    return np.sqrt(paired + (_MISFIT * x**2) ** 2 + 1e-8)


def _judge(x: np.ndarray, logs: np.ndarray) -> tuple[np.ndarray, float]:
    """Weighs the families by how well they predict the larger sizes from the smaller.

    Also gives the part of their average's miss that noise does not explain.
    """
    misses, noise, distance = [], [], []
    for known in range(max(3, len(x) - _TRIALS), len(x)):
        behind, ahead = np.split(x - x[known - 1], [known])
        spread = _spread(behind, logs[:, :known])
        fits = (fit_family(one, behind, logs[:1, :known], spread, refine=False) for one in FAMILIES)
        misses.append(np.vstack([fit.log_accuracy(ahead) for fit in fits]) - logs[0, known:])
        noise.append(np.var(logs[1:, known:] - logs[1:, [known - 1]], axis=0))
        distance.append(ahead)
    miss, variance, reach = np.hstack(misses), np.hstack(noise), np.hstack(distance)
    # With the noise added, a family gains little by a lucky hit.
    weights = np.mean((miss**2 + variance + 1e-10) / reach**2, axis=1) ** -_SHARPNESS
    weights /= weights.sum()
    # A forecast is noisier than the step that it predicts, by about twice.
    unexplained = np.sum((weights @ miss) ** 2 - 4 * variance) / np.sum(reach**3)
    return weights, float(np.sqrt(max(unexplained, 0)))
