"""What a column's values show it to be. Arrays are codes or numbers, with one entry a row."""

import numpy as np

from recsys_jax.readers.grouping import group_starts, lengths_of
from recsys_jax.readers.ids import MISSING

FEWEST_ROWS = 8


def distinct(*columns: np.ndarray) -> int:
    """How many combinations of codes occur, in the rows that have them all."""
    known = np.logical_and.reduce([codes != MISSING for codes in columns])
    combined = np.zeros(np.count_nonzero(known), np.int64)
    for codes in columns:
        combined = combined * (int(codes.max(initial=0)) + 1) + codes[known]
    return len(np.unique(combined))


def determines(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether rows that agree in `one` agree in `other`, where both are filled."""
    return distinct(one, other) == distinct(one[other != MISSING])


def groups_alike(one: np.ndarray, other: np.ndarray) -> bool:
    return distinct(one, other) > 0 and determines(one, other) and determines(other, one)


def never_repeats(codes: np.ndarray) -> bool:
    """As the id of a row, which nearly every row has."""
    filled = int(np.count_nonzero(codes != MISSING))
    return filled >= max(FEWEST_ROWS, 0.9 * len(codes)) and distinct(codes) == filled


def rises(numbers: np.ndarray | None) -> bool:
    return numbers is not None and bool(np.all(np.diff(numbers[np.isfinite(numbers)]) > 0))


def counts_down_the_page(numbers: np.ndarray | None) -> bool:
    """Runs such as 1, 2, 3, 1, 2, 1, 2, 3, 4, in the order of the rows.

    Sessions that take turns also make runs, but there no run is longer than the one before.
    """
    if numbers is None or len(numbers := numbers[np.isfinite(numbers)]) < FEWEST_ROWS:
        return False
    steps, restarts = np.diff(numbers), numbers == numbers.min()
    if numbers.min() not in (0, 1) or np.mean((steps == 1) | restarts[1:]) < 0.95:
        return False
    runs = lengths_of(np.flatnonzero(restarts), len(numbers))
    return int(np.count_nonzero(np.diff(runs) > 0)) >= max(2, 0.05 * len(runs))


def thins_out(numbers: np.ndarray) -> bool:
    """From 0 or 1 up, each number is at most as common as the one before, as line numbers are."""
    values, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
    falls = np.all(np.diff(counts) <= 0) and counts[0] > counts[-1]
    return bool(values[0] in (0, 1) and falls and counts[0] >= FEWEST_ROWS)


def numbers_lines(numbers: np.ndarray | None, sessions: np.ndarray, fewest: int = 3) -> bool:
    """1, 2, 3 or 10, 20, 30 in nearly every session, in whatever order the rows stand."""
    if numbers is None:
        return False
    values, starts, steps, owner = _sorted_within(numbers, sessions)
    several = lengths_of(starts, len(values)) > 1
    if several.sum() < fewest:
        return False
    first, step = np.median(values[starts]), np.median(steps)
    uneven = np.bincount(owner[steps != step], minlength=len(starts)) > 0
    regular = (values[starts] == first) & ~uneven
    return step > 0 and first in (0, 1, step) and regular[several].mean() >= 0.8


def share_that_differs(values: np.ndarray, sessions: np.ndarray) -> float:
    """Of the rows after each session's first, the share whose value is new to the session."""
    steps = _sorted_within(values, sessions)[2]
    return float(np.mean(steps != 0)) if len(steps) else 0.0


def scattered(sessions: np.ndarray) -> bool:
    """Whether the rows of a session mostly stand apart."""
    sessions = sessions[sessions != MISSING]
    count = distinct(sessions)
    return len(group_starts(sessions)) - count > 0.5 * (len(sessions) - count)


def falls_within(numbers: np.ndarray, sessions: np.ndarray) -> bool:
    """Whether sorting by the numbers would move any row of a session."""
    order = np.argsort(sessions, kind="stable")
    return bool(np.any((np.diff(sessions[order]) == 0) & (np.diff(numbers[order]) < 0)))


def _sorted_within(values: np.ndarray, sessions: np.ndarray) -> tuple[np.ndarray, ...]:
    """The sorted values, each session's start, and the steps inside sessions with their session."""
    known = np.isfinite(values) & (sessions != MISSING)
    values, sessions = values[known], sessions[known]
    order = np.lexsort((values, sessions))
    values, sessions = values[order], sessions[order]
    inside = np.diff(sessions) == 0
    return values, group_starts(sessions), np.diff(values)[inside], np.cumsum(~inside)[inside]
