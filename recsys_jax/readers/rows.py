"""The rows of one or more tables, in batches by role, and the account of how they were read."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, SupportsInt

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets import RATINGS
from recsys_jax.errors import InputError
from recsys_jax.readers import columns, limits
from recsys_jax.readers.cells import (
    as_text,
    as_text_or_empty,
    flags,
    negative,
    split_cells,
    without_placeholders,
)
from recsys_jax.readers.formats.table import Part, RawBatch
from recsys_jax.readers.layout import OF_ORDER, SCOPE, Layout, choose_layout
from recsys_jax.readers.read_options import ReadOptions


@dataclasses.dataclass
class Account:
    """Holds no session or customer ids."""

    format: str = ""
    files: int = 0
    columns: dict[str, str] = dataclasses.field(default_factory=dict)  # the header of each role
    rules: dict[str, str] = dataclasses.field(default_factory=dict)  # what decided each role
    unused_columns: list[str] = dataclasses.field(default_factory=list)
    order: str = "file order"
    rows: int = 0  # events or ratings, before any is dropped
    dropped: dict[str, int] = dataclasses.field(default_factory=dict)  # rows, by reason
    set_aside: dict[str, int] = dataclasses.field(default_factory=dict)  # rows, by a cell not used
    warnings: list[str] = dataclasses.field(default_factory=list)

    def drop(self, reason: str, rows: SupportsInt) -> None:
        if rows:
            self.dropped[reason] = self.dropped.get(reason, 0) + int(rows)

    def keep(self, wanted: Mapping[str, np.ndarray]) -> np.ndarray:
        """Where all the masks hold. Each other row is dropped for the first that it fails."""
        kept = np.ones(len(next(iter(wanted.values()))), bool)
        for reason, holds in wanted.items():
            self.drop(reason, np.count_nonzero(kept & ~holds))
            kept &= holds
        return kept

    def rename(self, reason: str, new: str) -> None:
        dropped, self.dropped = self.dropped, {}
        for old, rows in dropped.items():
            self.drop(new if old == reason else old, rows)

    def warn_of_empty(self, name: str, *roles: str) -> None:
        for role in roles:
            if rows := self.dropped.get(empty(role)):
                self.warnings.append(
                    f"In {name}, {rows:,} of {self.rows:,} rows were dropped for an empty "
                    f"{role} cell (column {self.columns.get(role, role)!r})."
                )

    def warn_of_rounding(self, name: str, ids: Mapping[str, pa.Array]) -> None:
        for role, text in ids.items():
            suspects = text.filter(pc.match_substring(text, "E+"))  # much faster than the pattern
            if pc.any(pc.match_substring_regex(suspects, r"^\d[.,]\d+E\+\d\d$")).as_py():
                self.warnings.append(
                    f"In {name}, {role} ids look like 1.23457E+12. A spreadsheet has probably "
                    "rounded them, and so joined different ids. Export the column as text."
                )

    def require_rows(self, label: str) -> None:
        if not self.rows:
            raise InputError(f"{label} is empty: it has no rows of data. Export it again.")

    def why_nothing_is_left(self) -> str:
        reasons = "; ".join(f"{reason}: {rows:,}" for reason, rows in self.dropped.items())
        columns = ", ".join(f"{role} = {name!r}" for role, name in self.columns.items())
        return f"All {self.rows:,} rows were dropped ({reasons}). The columns read: {columns}."


def empty(role: str) -> str:
    return f"empty {role} cell"


KEEP = "keep:"
# A part may lack these, and their text need not decode.
_AIDS = ("position", "quantity", "name", SCOPE, OF_ORDER)


class Tables(NamedTuple):
    """The parts of one table, opened. `parts` can be gone through once."""

    parts: Iterable[Part]
    kind: str
    layout: Layout  # of the first part
    name: str
    label: str
    options: ReadOptions
    account: Account
    every_row: bool = False  # A row with no session id is its own session, and an empty list a row.


@dataclasses.dataclass(frozen=True)
class Rows:
    """Cells are text, but a time may be as it is stored, and a quantity is true if negative."""

    cells: dict[str, pa.Array]
    headers: dict[str, str]
    place: Callable[[int], str]
    records: np.ndarray  # each row's number among the rows as they are stored, from 0

    def __len__(self) -> int:
        return len(self.records)

    def take(self, chosen: np.ndarray) -> "Rows":
        cells = {role: column.take(chosen) for role, column in self.cells.items()}
        records = self.records[chosen]
        return Rows(cells, self.headers, lambda row: self.place(int(chosen[row])), records)

    def where(self, mask: np.ndarray) -> "Rows":
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def filled(self, role: str) -> np.ndarray:
        return flags(self.cells[role].is_valid())

    def error(self, role: str, row: int, problem: str) -> InputError:
        value = self.cells[role][int(row)].as_py()
        shown = "the empty cell" if value is None else repr(str(value)[:60])
        return InputError(f"{self.place(int(row))}: {shown} in {self.headers[role]!r} {problem}")


def read_rows(
    tables: Tables, extra: Sequence[str], seams: list[int] | None = None
) -> Iterator[Rows]:
    """`extra` names more columns, by header or role; each comes under `KEEP` and its name.

    `seams` gains each record at which another file starts, or at which the header stands again.
    A second thread parses the next batch while the caller works on this one.
    """
    batches = _batches(tables, extra, [] if seams is None else seams)
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, batches, None)
        while (rows := coming.result()) is not None:
            coming = thread.submit(next, batches, None)
            yield rows


def _batches(tables: Tables, extra: Sequence[str], seams: list[int]) -> Iterator[Rows]:
    account, first, records, names_needed = tables.account, None, 0, False
    for part in tables.parts:
        positions = _positions(part, first or part, tables, extra)
        if first is None:
            first = part
            _enter(part, positions, tables)
        else:
            seams.append(records)
        account.files += 1
        headers = {role: columns.printable(part.table.headers[i]) for role, i in positions.items()}
        wanted = sorted({*positions.values()})
        for batch in part.table.batches(wanted):
            cells = {role: batch.columns[wanted.index(i)] for role, i in positions.items()}
            size = len(cells["item"])
            for role in tables.layout.parts("session"):
                if part.table.unmerge:
                    cells[role] = part.table.unmerge(positions[role], cells[role])
            cells |= {
                r: pa.nulls(size, pa.string()) for r in tables.layout.columns if r not in cells
            }
            rows = Rows(cells, headers, _placed(part.label, batch), np.arange(size) + records)
            records += size
            listed = [role for role, i in positions.items() if i in part.table.lists]
            if "item" not in listed and tables.options.item_separator:
                listed = [role for role, i in positions.items() if i == positions["item"]]
                rows = _split(rows, listed, tables, seams)
            if "item" in listed:
                rows = _without_empty_lists(rows, listed) if tables.every_row else rows
                rows = _one_item_a_row(rows, listed)
            names = rows.cells.pop("name", None)
            rows = _as_text(rows, tables)
            if tables.layout.null_is_blank:
                rows.cells["item"] = without_placeholders(rows.cells["item"])
            # Making text of the names is slow, so it waits for the first row that lacks an item.
            if names is not None and (
                names_needed := names_needed or not rows.filled("item").all()
            ):
                rows.cells["name"] = as_text_or_empty(names)
            rows = _without_blanks_and_headers(rows, seams)
            account.rows += len(rows)
            if max(account.rows, records) > limits.ROWS:
                raise InputError(f"The data has more than {limits.ROWS:,} rows. Give a part of it.")
            if len(rows):
                yield rows


def _enter(part: Part, positions: dict[str, int], tables: Tables) -> None:
    """Enters the first part in the account."""
    account, layout = tables.account, tables.layout
    names = [columns.printable(name) for name in part.table.headers]
    account.format = ", ".join(filter(None, [part.format, part.table.detail]))
    order = ["session", "user", "item", "rating", "market", "time", "clock", "position"]
    order += ["customer", "quantity"]
    for role in (role for role in order if role in layout.rules):
        account.rules[role] = layout.rules[role]
        if key := [names[layout.columns[one]] for one in layout.parts(role)]:
            account.columns[role] = " + ".join(key)
    used = {i for role, i in positions.items() if not role.startswith((SCOPE, OF_ORDER, "name"))}
    account.unused_columns = [name for i, name in enumerate(names) if name and i not in used]
    account.warnings += part.table.warnings
    account.warnings += [f"In {tables.name}, {doubt}" for doubt in layout.warnings]


def _positions(part: Part, first: Part, tables: Tables, extra: Sequence[str]) -> dict[str, int]:
    headers, positions = list(part.table.headers), dict(tables.layout.columns)
    if headers != list(first.table.headers):
        try:
            own = choose_layout(part, tables.kind, tables.options).columns
        except InputError:
            raise _unlike(first, part) from None
        if (
            len({frozenset(r for r in one if not r.startswith(_AIDS)) for one in (own, positions)})
            > 1
        ):
            raise _unlike(first, part)
        # The first part's choice holds wherever this one has the same header.
        names = {role: first.table.headers[i] for role, i in positions.items()}
        same = {role: headers.index(n) for role, n in names.items() if headers.count(n) == 1}
        positions = {role: i for role, i in (own | same).items() if role in names}
    for name in extra:
        by_role = name in positions and columns.key(name) not in map(columns.key, headers)
        found = positions[name] if by_role else columns.find(name, headers, part.label, "--keep")
        positions[KEEP + name] = found
    return positions


def _unlike(first: Part, other: Part) -> InputError:
    return InputError(
        f"{other.label} does not have the columns of {first.label}, so they are not parts of one "
        "table. Give the path of one file, or of a folder that holds only the parts."
    )


def _placed(label: str, batch: RawBatch) -> Callable[[int], str]:
    return lambda row: f"{label}, {batch.place(row)}"


def _split(rows: Rows, roles: list[str], tables: Tables, seams: list[int]) -> Rows:
    rows = _without_blanks_and_headers(_as_text(rows, tables), seams)
    lists = split_cells(rows.cells["item"], tables.options.separator_of_items())
    return dataclasses.replace(rows, cells=rows.cells | dict.fromkeys(roles, lists))


def _without_empty_lists(rows: Rows, listed: list[str]) -> Rows:
    """An empty list becomes a list of one empty cell."""
    cells = dict(rows.cells)
    for role in listed:
        lengths = pc.list_value_length(cells[role]).fill_null(0).to_numpy()
        padded = np.maximum(lengths, 1)
        real = np.repeat(lengths > 0, padded)
        entries = cells[role].flatten().take(pa.array(np.cumsum(real) - 1, mask=~real))
        cells[role] = pa.LargeListArray.from_arrays(np.append(0, np.cumsum(padded)), entries)
    return dataclasses.replace(rows, cells=cells)


def _one_item_a_row(rows: Rows, listed: list[str]) -> Rows:
    """Spreads lists over rows. Without a session column, each list is a session."""
    lengths = {
        role: pc.list_value_length(rows.cells[role]).fill_null(0).to_numpy() for role in listed
    }
    for role in listed:
        if len(uneven := np.flatnonzero(lengths[role] != lengths["item"])):
            raise rows.error(role, uneven[0], "is not as long as the list of items. Mend the row.")
    parents = np.repeat(np.arange(len(rows)), lengths["item"])
    cells = {r: c.flatten() if r in listed else c.take(parents) for r, c in rows.cells.items()}
    records = rows.records[parents]
    cells.setdefault("session", pa.array(records + 1))
    return Rows(cells, rows.headers, lambda row: rows.place(int(parents[row])), records)


def _as_text(rows: Rows, tables: Tables) -> Rows:
    cells, options = {}, tables.options
    for role, column in rows.cells.items():
        dated = pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)
        if role == "time" and (tables.kind == RATINGS or (dated and "clock" not in rows.cells)):
            cells[role] = column
            continue
        if role == "quantity":
            cells[role] = column if column.type == pa.bool_() else negative(column)
            continue
        try:
            cells[role] = as_text_or_empty(column) if role.startswith(_AIDS) else as_text(column)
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
    return dataclasses.replace(rows, cells=cells)


def _undecodable(cell: object) -> bool:
    return isinstance(cell, bytes) and cell.decode(errors="ignore").encode() != cell


def _without_blanks_and_headers(rows: Rows, seams: list[int]) -> Rows:
    """Files that were joined end to end repeat their header."""
    read = [role for role, cells in rows.cells.items() if cells.type != pa.binary()]
    filled = np.logical_or.reduce([rows.filled(role) for role in read])
    named = [r for r in ("item", "session", "user", "rating") if r in rows.headers]
    if len(named) > 1 and not all(rows.headers[role].isdecimal() for role in named):
        same = [flags(pc.equal(rows.cells[role], rows.headers[role])) for role in named]
        headers = np.logical_and.reduce(same)
        seams += rows.records[headers].tolist()
        filled &= ~headers
    return rows.where(filled)
