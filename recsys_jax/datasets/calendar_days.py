"""Whole days, counted from 1970 in UTC, and dates that lie apart from all the others."""

import time

import numpy as np

DAY, YEAR = 86_400, 365  # in seconds, and in days
_FEW, _MINORITY = 0.02, 0.25


def days_of(times: np.ndarray) -> np.ndarray:
    return np.floor(times / DAY)


def today() -> int:
    return int(time.time() // DAY)


def iso(day: float) -> str:
    return str(np.datetime64(int(day), "D"))


def day_of_iso(text: str) -> int:
    return int(np.datetime64(text, "D").astype(int))


def last_regular_day(days: np.ndarray, shortest_gap: int = 14, usual_gaps: int = 3) -> int:
    """The last of the orders' `days`, or the one before a gap after which orders are strays.

    Strays are a few orders that trickle in after a gap that is long for this shop. After more than
    a year they are also any minority, and any that lie in the future.
    """
    distinct, counts = np.unique(days, return_counts=True)
    gaps, later = np.diff(distinct), len(days) - np.cumsum(counts)[:-1]
    if len(gaps):
        unusual = gaps > max(shortest_gap, usual_gaps * np.quantile(gaps, 0.9, method="lower"))
        few = later <= max(_FEW * len(days), min(2, len(days) // 10))
        a_day = np.median(counts) / np.median(gaps)
        trickle = later < _MINORITY * a_day * (distinct[-1] - distinct[:-1])
        future = distinct[1:] > today() + 1
        far = (gaps > YEAR) & (future | (later <= _MINORITY * len(days)))
        if (stray := unusual & few & trickle | far).any():
            return int(distinct[stray.argmax()])
    return int(distinct[-1])


def first_regular_day(days: np.ndarray) -> int:
    """The first of `days`, but for a minority over five years earlier, such as 1970-01-01."""
    distinct, counts = np.unique(days, return_counts=True)
    stray = (np.diff(distinct) > 5 * YEAR) & (np.cumsum(counts)[:-1] <= _MINORITY * counts.sum())
    return int(distinct[np.flatnonzero(stray).max(initial=-1) + 1])
