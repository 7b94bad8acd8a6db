"""The rows of one or more tables, in batches, with each column under the name of its role."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets import columns, limits
from recsys_jax.datasets.formats.table import Batch, RawTable
from recsys_jax.datasets.read_options import ReadOptions
from recsys_jax.datasets.reading.account import Account
from recsys_jax.datasets.reading.cells import as_text, flags
from recsys_jax.errors import InputError


class Part(NamedTuple):
    label: str
    format: str
    table: RawTable


@dataclasses.dataclass(frozen=True)
class Rows:
    """Cells are text, except in a time column that is stored as dates or numbers."""

    cells: dict[str, pa.Array]
    headers: dict[str, str]
    place: Callable[[int], str]

    def __len__(self) -> int:
        return len(self.cells["item"])

    def take(self, chosen: np.ndarray) -> "Rows":
        cells = {role: column.take(chosen) for role, column in self.cells.items()}
        return Rows(cells, self.headers, lambda row: self.place(int(chosen[row])))

    def where(self, mask: np.ndarray) -> "Rows":
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def filled(self, role: str) -> np.ndarray:
        return flags(self.cells[role].is_valid())

    def error(self, role: str, row: int, problem: str) -> InputError:
        value = self.cells[role][int(row)].as_py()
        shown = "the empty cell" if value is None else repr(str(value)[:60])
        return InputError(f"{self.place(int(row))}: {shown} in {self.headers[role]!r} {problem}")


def read_rows(
    parts: Iterable[Part], kind: str, options: ReadOptions, extra: Iterable[str], account: Account
) -> Iterator[Rows]:
    """`extra` names more columns, by header or role; each comes under `keep:` and its name.

    A second thread parses the next batch while the caller works on this one.
    """
    batches = _batches(parts, kind, options, extra, account)
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, batches, None)
        while (rows := coming.result()) is not None:
            coming = thread.submit(next, batches, None)
            yield rows


def _batches(
    parts: Iterable[Part], kind: str, options: ReadOptions, extra: Iterable[str], account: Account
) -> Iterator[Rows]:
    first: Part | None = None
    lists_seen = 0
    for part in parts:
        positions = _positions(part, kind, options, extra, first)
        headers = {role: _printable(part.table.headers[i]) for role, i in positions.items()}
        if first is None:
            first = part
            account.format = ", ".join(filter(None, [part.format, part.table.detail]))
            account.columns = {role: name for role, name in headers.items() if ":" not in role}
            account.unused_columns = [
                _printable(name)
                for i, name in enumerate(part.table.headers)
                if name and i not in positions.values()
            ]
            account.warnings += part.table.warnings
        elif {role for role in headers if ":" not in role} != {*account.columns}:
            raise _unlike(first, part)
        account.files += 1
        wanted = sorted({*positions.values()})
        for batch in part.table.batches(wanted):
            by_role = {role: batch.columns[wanted.index(i)] for role, i in positions.items()}
            rows = Rows(by_role, headers, _placed(part.label, batch))
            if positions["item"] in part.table.lists:
                rows = _one_item_a_row(
                    rows, [r for r, i in positions.items() if i in part.table.lists], lists_seen
                )
                lists_seen += len(by_role["item"])
            rows = _without_blanks_and_headers(_as_text(rows, options))
            account.rows += len(rows)
            if account.rows > limits.ROWS:
                raise InputError(f"The data has more than {limits.ROWS:,} rows. Give a part of it.")
            if len(rows):
                yield rows


def _positions(
    part: Part, kind: str, options: ReadOptions, extra: Iterable[str], first: Part | None
) -> dict[str, int]:
    headers = part.table.headers
    try:
        positions = columns.assign(kind, headers, options, part.label, part.table.lists)
    except InputError:
        if first is None:
            raise
        raise _unlike(first, part) from None
    for name in extra:
        by_role = name in positions and columns.key(name) not in map(columns.key, headers)
        found = positions[name] if by_role else columns.find(name, headers, part.label, "--keep")
        positions[f"keep:{name}"] = found
    return positions


def _unlike(first: Part, other: Part) -> InputError:
    return InputError(
        f"{other.label} does not have the columns of {first.label}, so they are not parts of one "
        "table. Give the path of one file, or of a folder that holds only the parts."
    )


def _printable(header: str) -> str:
    return header.encode(errors="replace").decode()


def _placed(label: str, batch: Batch) -> Callable[[int], str]:
    return lambda row: f"{label}, {batch.place(row)}"


def _one_item_a_row(rows: Rows, listed: list[str], lists_seen: int) -> Rows:
    """Spreads lists over rows. Without a session column, each list is a session."""
    lengths = {
        role: pc.list_value_length(rows.cells[role]).fill_null(0).to_numpy() for role in listed
    }
    for role in listed:
        if len(uneven := np.flatnonzero(lengths[role] != lengths["item"])):
            raise rows.error(role, uneven[0], "is not as long as the list of items. Mend the row.")
    parents = np.repeat(np.arange(len(rows)), lengths["item"])
    cells = {r: c.flatten() if r in listed else c.take(parents) for r, c in rows.cells.items()}
    cells.setdefault("session", pa.array(parents + lists_seen + 1))
    return Rows(cells, rows.headers, lambda row: rows.place(int(parents[row])))


def _as_text(rows: Rows, options: ReadOptions) -> Rows:
    cells = {}
    for role, column in rows.cells.items():
        dated = pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)
        if role == "time" and dated and "clock" not in rows.cells:
            cells[role] = column
            continue
        try:
            cells[role] = as_text(column)
        except pa.ArrowNotImplementedError:
            raise rows.error(
                role, 0, "is not plain text or a number. Use another column."
            ) from None
        except pa.ArrowInvalid:
            row = next((i for i, cell in enumerate(column.to_pylist()) if _undecodable(cell)), 0)
            raise InputError(
                f"{rows.place(row)}: the cell in {rows.headers[role]!r} is not {options.encoding} "
                "text. Give the file's encoding, such as --encoding=cp1252."
            ) from None
    return Rows(cells, rows.headers, rows.place)


def _undecodable(cell: object) -> bool:
    return isinstance(cell, bytes) and cell.decode(errors="ignore").encode() != cell


def _without_blanks_and_headers(rows: Rows) -> Rows:
    """Files that were joined end to end repeat their header."""
    filled = np.logical_or.reduce([rows.filled(role) for role in rows.cells])
    named = [r for r in ("item", "session", "user", "rating") if r in rows.headers]
    if len(named) > 1:
        same = [flags(pc.equal(rows.cells[role], rows.headers[role])) for role in named]
        filled &= ~np.logical_and.reduce(same)
    return rows.where(filled)
