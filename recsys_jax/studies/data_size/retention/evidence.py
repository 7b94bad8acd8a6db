"""A policy's accuracy against that of keeping everything, and the window that this supports."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recsys_jax.studies.data_size.retention.history import Period

FEWEST = 30  # Customers or orders, and right predictions. Fewer support no verdict.
_LEAST_REMOVED = 0.01  # Of the earlier orders. A window that removes fewer is not put to a test.
_NORMAL_95 = 1.645
_UNSEEN_UNITS = 3  # Units may all agree by chance, so this many are taken to differ.


class Change(NamedTuple):
    """Relative, with its 90% interval: it lies above `low` with 95% confidence."""

    value: float
    low: float
    high: float
    is_thin: bool


class Measurement(NamedTuple):
    market: str
    model: str
    period: Period
    policy: str
    days: int | None
    group: str
    predictions: int
    accuracy: float | None
    change: Change | None  # None where keeping everything gets nothing right.
    removed: float  # The share of the earlier orders that is not kept.


class Standing(enum.StrEnum):
    HOLDS = "holds"
    LOSES = "loses_too_much"
    UNCERTAIN = "uncertain"
    THIN = "too_few_orders"
    UNTESTED = "untested"


class Verdict(NamedTuple):
    days: int | None
    standings: dict[int, Standing]  # Of each window, the shortest first.

    @property
    def reason(self) -> Standing:
        """If no window is safe, the standing of the longest that was tested."""
        against = (
            s for s in self.standings.values() if s not in (Standing.HOLDS, Standing.UNTESTED)
        )
        return Standing.HOLDS if self.days else [Standing.UNTESTED, *against][-1]


def compare(
    hits: np.ndarray, reference: np.ndarray, units: np.ndarray, luck: float = 0.0
) -> Change | None:
    """The delta method for a ratio of paired sums, with each unit as one draw.

    `luck` is the variance that fitting adds to a change.
    """
    from scipy import special

    _, units = np.unique(units, return_inverse=True)
    own, theirs = np.bincount(units, hits), np.bincount(units, reference)
    if not (total := theirs.sum()):
        return None
    count, ratio = len(own), own.sum() / total
    freedom = max(count - 1, 1)
    squares = np.sum((own - ratio * theirs) ** 2) * count / freedom
    squares += _UNSEEN_UNITS * max(1, total / count) ** 2
    margin = special.stdtrit(freedom, 0.95) * np.sqrt(squares / total**2 + luck)
    change = float(ratio - 1)
    return Change(change, max(change - margin, -1), change + margin, min(count, total) < FEWEST)


def luck_of(twins: Sequence[Change | None]) -> float:
    """By how much two fits on the same orders differ, beyond what their intervals explain."""
    excess = [one.value**2 - ((one.high - one.value) / _NORMAL_95) ** 2 for one in twins if one]
    return max(float(np.mean(excess)), 0.0) if excess else 0.0


def judge(measured: Sequence[Measurement], tolerance: float) -> Verdict:
    """The shortest window that holds in every measurement, and above which none fails."""
    windows = sorted({one.days for one in measured if one.days})
    standings = {
        days: _standing([one for one in measured if one.days == days], tolerance)
        for days in windows
    }
    shortest = None
    for days in reversed(windows):
        if standings[days] == Standing.HOLDS:
            shortest = days
        elif standings[days] != Standing.UNTESTED:
            break
    return Verdict(shortest, standings)


def _standing(measured: Sequence[Measurement], tolerance: float) -> Standing:
    tested = [one.change for one in measured if one.removed]
    firm = [change for change in tested if change and not change.is_thin]
    if any(change.value < -tolerance for change in firm):
        return Standing.LOSES
    if len(firm) < len(tested):
        return Standing.THIN
    if any(change.low < -tolerance for change in firm):
        return Standing.UNCERTAIN
    tried = all(one.removed >= _LEAST_REMOVED for one in measured)
    return Standing.HOLDS if tried else Standing.UNTESTED
