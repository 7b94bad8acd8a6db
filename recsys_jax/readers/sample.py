"""The first rows of a table, from which its columns are judged."""

import contextlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.errors import InputError
from recsys_jax.readers.cells import as_ids, as_numbers, as_text_or_empty, without_placeholders
from recsys_jax.readers.formats.table import RawTable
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
