"""95% intervals of means over predictions. A session's predictions go together, as one draw."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    """Without predictions there is no value, and with one session no interval."""

    value: float | None = None
    low: float | None = None
    high: float | None = None


class Totals(NamedTuple):
    """One repeat's sum of some value, and its number of predictions, in each test session."""

    sessions: np.ndarray  # They name the same session in every repeat.
    sums: np.ndarray
    predictions: np.ndarray


def mean(repeats: Sequence[Totals], is_share: bool = False) -> Estimate:
    """A share, of values from 0 to 1, gets Wilson's interval, which has a width even at 0 and 1."""
    _, session = np.unique(np.concatenate([one.sessions for one in repeats]), return_inverse=True)
    sums = np.bincount(session, np.concatenate([one.sums for one in repeats]))
    counts = np.bincount(session, np.concatenate([one.predictions for one in repeats]))
    if (sessions := int(np.count_nonzero(counts))) < 2:
        return Estimate(float(sums.sum() / counts.sum()) if sessions else None)
    value = float(sums.sum() / counts.sum())
    variance = np.sum((sums - value * counts) ** 2) / counts.sum() ** 2 * sessions / (sessions - 1)
    means = [one.sums.sum() / one.predictions.sum() for one in repeats if one.predictions.any()]
    variance += _variance_of_mean(means)
    if not is_share:
        return _around(value, variance, sessions)
    # As many independent predictions would have this variance.
    independent = value * (1 - value) / variance if variance > 1e-20 else sessions
    pull = _quantile(sessions) ** 2 / independent
    half = math.sqrt(pull * value * (1 - value) + pull**2 / 4)
    low, high = ((value + pull / 2 + sign * half) / (1 + pull) for sign in (-1, 1))
    return Estimate(value, float(np.clip(low, 0, value)), float(np.clip(high, value, 1)))


def coverage(values: Sequence[float], sole: Sequence[np.ndarray]) -> Estimate:
    """The jackknife's interval, from what each repeat would lose without each session.

    Coverage grows with the test set, so this is for a test set of the same size.
    """
    value, sessions = float(np.mean(values)), len(sole[0])
    if sessions < 2:
        return Estimate(value)
    variance = np.mean([np.var(one) * (len(one) - 1) for one in sole]) + _variance_of_mean(values)
    return Estimate(*np.clip(np.array(_around(value, variance, sessions)), 0, 1).tolist())


def _variance_of_mean(repeats: Sequence[float]) -> float:
    """What the luck of a fit adds. One repeat cannot show it."""
    return float(np.var(repeats, ddof=1) / len(repeats)) if len(repeats) > 1 else 0.0


def _around(value: float, variance: float, sessions: int) -> Estimate:
    half = _quantile(sessions) * math.sqrt(variance)
    return Estimate(value, value - half, value + half)


def _quantile(sessions: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(sessions - 1, (1 + CONFIDENCE) / 2))
