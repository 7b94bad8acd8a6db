"""The first rows of a table, and what their values show a column to be.

The functions take codes or numbers, with one entry a row.
"""

import contextlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.errors import InputError
from recsys_jax.readers.cells import as_ids, as_numbers, as_text_or_empty, without_placeholders
from recsys_jax.readers.formats.table import RawTable
from recsys_jax.readers.grouping import group_starts, lengths_of
from recsys_jax.readers.ids import MISSING

_ROWS = 50_000
_NUMBER = r"^[+-]?\d[\d.,'\pZ]{0,30}([eE][+-]\d\d?)?$"  # a quick look, before the exact reading


class Sample:
    """A column is read when it is first asked for. One that cannot be read looks empty.

    If the column `spread` holds lists, each of their entries is a row.
    """

    def __init__(self, table: RawTable, spread: int) -> None:
        self.headers, self._table = table.headers, table
        self.listed = spread in table.lists
        self._text: dict[int, pa.Array] = {}
        self._codes: dict[int, np.ndarray] = {}
        self._numbers: dict[int, np.ndarray | None] = {}
        first = self._first_batch([spread]).get(spread, pa.array([], pa.list_(pa.string())))
        self._lengths = _lengths(first) if self.listed else np.ones(len(first), int)
        self.records = np.repeat(np.arange(len(first)), self._lengths)  # each row's place as stored

    def __len__(self) -> int:
        return len(self.records)

    def load(self, columns: Iterable[int]) -> None:
        """Reads several columns in one pass."""
        if wanted := sorted({*columns} - {*self._text}):
            cells = self._first_batch(wanted) if len(self) else {}
            self._text |= {i: self._spread(i, cells.get(i)) for i in wanted}

    def text(self, column: int) -> pa.Array:
        self.load([column])
        return self._text[column]

    def codes(self, column: int) -> np.ndarray:
        """Equal for equal cells, and `MISSING` for empty ones."""
        if column not in self._codes:
            self._codes[column] = codes_of(self.text(column))
        return self._codes[column]

    def filled(self, column: int) -> np.ndarray:
        return self.codes(column) != MISSING

    def values(self, column: int) -> int:
        """How many cells hold more than a word such as `NULL`."""
        return len(self) - without_placeholders(self.text(column)).null_count

    def numbers(self, column: int) -> np.ndarray | None:
        """NaN where empty. None unless nearly all the filled cells are numbers."""
        if column not in self._numbers:
            text = without_placeholders(self.text(column))
            plain = pc.match_substring_regex(text, _NUMBER)
            self._numbers[column] = None
            if (pc.mean(plain.cast(pa.int8())).as_py() or 0) >= 0.9:
                values = as_numbers(pc.if_else(plain, text, None))[1]
                if np.isfinite(values).sum() >= 0.9 * (len(text) - text.null_count):
                    self._numbers[column] = values
        return self._numbers[column]

    def lines(self, rows: int = 100, columns: int = 200) -> list[list[str]]:
        """The table's top left corner."""
        self.load(wanted := range(min(columns, len(self.headers))))
        cells = (self.text(i)[:rows].fill_null("").to_pylist() for i in wanted)
        return [list(line) for line in zip(*cells, strict=True)]

    def share_matching(self, column: int, pattern: str) -> float:
        """Of the filled cells."""
        found = pc.match_substring_regex(self.text(column).drop_null(), pattern)
        return pc.mean(found.cast(pa.int8())).as_py() or 0.0

    def is_empty(self, column: int) -> bool:
        """In the whole table, which is read for it if need be."""
        if self.values(column):
            return False
        with contextlib.suppress(InputError):
            for (cells,), _ in self._table.batches([column]):
                cells = cells.flatten() if column in self._table.lists else cells
                if as_ids(as_text_or_empty(cells), True).null_count < len(cells):
                    return False
        return True

    def _first_batch(self, wanted: list[int]) -> dict[int, pa.Array]:
        try:
            batch = next(self._table.batches(wanted), None)
        except InputError:  # It is raised again if the column is used.
            alone = (self._first_batch([i]) for i in wanted) if len(wanted) > 1 else ()
            return {i: cells for one in alone for i, cells in one.items()}
        return {i: c[:_ROWS] for i, c in zip(wanted, batch.columns, strict=True)} if batch else {}

    def _spread(self, column: int, cells: pa.Array | None) -> pa.Array:
        if cells is not None and column not in self._table.lists:
            return as_ids(as_text_or_empty(cells), False).take(self.records)
        if cells is not None and self.listed and np.array_equal(_lengths(cells), self._lengths):
            return as_ids(as_text_or_empty(cells.flatten()), False)
        return pa.nulls(len(self), pa.string())


def codes_of(text: pa.Array) -> np.ndarray:
    return text.dictionary_encode().indices.fill_null(MISSING).to_numpy()


def _lengths(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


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


def mostly_determines(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether four in five values of `one` have a single value of `other`, and some have any."""
    both = (one != MISSING) & (other != MISSING)
    pairs = np.unique(one[both].astype(np.int64) << 32 | other[both])
    return bool(len(pairs) and np.mean(np.unique(pairs >> 32, return_counts=True)[1] == 1) >= 0.8)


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
