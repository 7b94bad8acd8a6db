"""The one interval of the next-item studies: of a ratio of sums, over sessions or customers.

The predictions of one such unit go together, so each unit is one draw. An accuracy, the paired
difference of two models and the change from one to another are all such ratios.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from recsys_jax.nextitem.metrics import GAINS
from recsys_jax.studies.held_out import Ranks

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    """A figure with its interval, or arrays of them. What the data cannot tell is None."""

    value: Any = None
    low: Any = None
    high: Any = None

    @classmethod
    def of(cls, rows: np.ndarray, level: float = 0.9) -> "Estimate":
        """From the estimate in row 0 and a draw in each other row."""
        low, high = np.quantile(rows[1:], [(1 - level) / 2, (1 + level) / 2], axis=0)
        return cls(rows[0], np.minimum(low, rows[0]), np.maximum(high, rows[0]))

    def pick(self, index: int) -> "Estimate":
        return Estimate(*(part[index] for part in self))


class Terms(NamedTuple):
    """One repeat's terms of the two sums."""

    units: np.ndarray  # Numbers from 0, which name the same unit in every repeat.
    above: np.ndarray
    below: np.ndarray


def mean(repeats: Sequence[Ranks], metric: str = "accuracy") -> Estimate:
    """Of a metric in `GAINS`, over all the predictions."""
    terms = [Terms(one.sessions, _gains(one, metric), np.ones(len(one.ranks))) for one in repeats]
    return ratio(terms, is_share=True)


def difference(pairs: Sequence[tuple[Ranks, Ranks]], metric: str = "accuracy") -> Estimate:
    """The first less the second. The two of a pair answer the same predictions."""
    return ratio(
        [
            Terms(a.sessions, _gains(a, metric) - _gains(b, metric), np.ones(len(a.ranks)))
            for a, b in pairs
        ]
    )


def ratio(
    repeats: Sequence[Terms],
    level: float = CONFIDENCE,
    is_share: bool = False,
    seed_variance: float = 0.0,
    unseen_units: int = 0,
) -> Estimate:
    """By the delta method. The spread of the repeats adds to it, and so does `seed_variance`.

    A share, from 0 to 1, gets Wilson's interval, which has a width even at 0 and 1. Units may all
    agree by chance, so `unseen_units` of them can be taken to differ.
    """
    units, *terms = map(np.concatenate, zip(*repeats, strict=True))
    above, below = (np.bincount(units, values) for values in terms)
    count, total = int(np.count_nonzero(np.bincount(units))), below.sum()
    if not total:
        return Estimate()
    value, freedom = float(above.sum() / total), max(count - 1, 1)
    if count < 2 and not unseen_units:
        return Estimate(value)
    squares = np.sum((above - value * below) ** 2) * count / freedom
    squares += unseen_units * max(1, total / count) ** 2
    means = [one.above.sum() / one.below.sum() for one in repeats if one.below.any()]
    variance = squares / total**2 + seed_variance + _variance_of_mean(means)
    if not is_share:
        return _around(value, variance, freedom, level)
    # As many independent predictions would have this variance.
    independent = value * (1 - value) / variance if variance > 1e-20 else count
    pull = _quantile(freedom, level) ** 2 / independent
    half = math.sqrt(pull * value * (1 - value) + pull**2 / 4)
    low, high = ((value + pull / 2 + sign * half) / (1 + pull) for sign in (-1, 1))
    return Estimate(value, float(np.clip(low, 0, value)), float(np.clip(high, value, 1)))


def coverage(values: Sequence[float], sole: Sequence[np.ndarray]) -> Estimate:
    """The jackknife's interval, from what each repeat would lose without each session.

    Coverage is no ratio of sums. It grows with the test set, so this is for one of the same size.
    """
    value, sessions = float(np.mean(values)), len(sole[0])
    if sessions < 2:
        return Estimate(value)
    variance = np.mean([np.var(one) * (len(one) - 1) for one in sole]) + _variance_of_mean(values)
    found = _around(value, variance, sessions - 1, CONFIDENCE)
    return Estimate(*np.clip(np.array(found), 0, 1).tolist())


def _gains(ranks: Ranks, metric: str) -> np.ndarray:
    return GAINS[metric](ranks.ranks).astype(float)


def _variance_of_mean(repeats: Sequence[float]) -> float:
    """What the luck of a fit adds. One repeat cannot show it."""
    return float(np.var(repeats, ddof=1) / len(repeats)) if len(repeats) > 1 else 0.0


def _around(value: float, variance: float, freedom: int, level: float) -> Estimate:
    half = _quantile(freedom, level) * math.sqrt(variance)
    return Estimate(value, value - half, value + half)


def _quantile(freedom: int, level: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, (1 + level) / 2))
