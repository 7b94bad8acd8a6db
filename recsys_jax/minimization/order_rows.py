"""Whole rows, with the order, time, market and customer of each."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_jax.datasets import SESSIONS
from recsys_jax.datasets.session_data import market_key, spelt_alike
from recsys_jax.errors import InputError
from recsys_jax.readers.conditions import Condition
from recsys_jax.readers.events import DUPLICATE, REFUND, TIMES, Events, read_events
from recsys_jax.readers.formats import whole_rows
from recsys_jax.readers.grouping import filled, group_starts, lengths_of, stable_order
from recsys_jax.readers.ids import MISSING
from recsys_jax.readers.kept_folder import KeptFolder, Reading
from recsys_jax.readers.layout import OF_ORDER, Layout
from recsys_jax.readers.loading import opened
from recsys_jax.readers.preparation import check_ids, in_order
from recsys_jax.readers.read_options import NO_COLUMN, ReadOptions
from recsys_jax.readers.rows import Tables
from recsys_jax.readers.times import DATE_ORDER_CURE

_OF_A_LINE = ("item", "position", "quantity", "name")
_LASTING = ("item", "time", "market", "customer")  # The roles that no later export may move.
_CODED = ("session", "market", "customer", "item")


@dataclasses.dataclass(frozen=True, eq=False)
class OrderRows:
    """A row that holds a list has several events, and a blank one has none."""

    rows: pa.Table
    ids: dict[str, pa.Array]  # what the codes of each role stand for
    # An entry for each row.
    order: np.ndarray  # within its own file
    session: np.ndarray  # the order's id, if it has one
    market: np.ndarray
    customer: np.ndarray
    time: np.ndarray
    refund: np.ndarray
    # An entry for each event that has an item, in the order of purchase.
    row: np.ndarray
    item: np.ndarray
    sold: np.ndarray

    @classmethod
    def of(cls, rows: pa.Table, events: Events, tables: Tables) -> "OrderRows":
        arrays, starts, record = events.arrays, events.starts(), events.arrays["record"]

        def by_row(values: Any) -> np.ndarray:
            found = np.full(len(rows), MISSING, np.int32)
            found[record] = values
            return found

        order = by_row(np.repeat(np.arange(len(starts)), lengths_of(starts, len(record))))
        has_id = (arrays["session"] < len(events.ids["session"])) & ("session" in events.headers)
        time, sold = np.full(len(rows), np.nan), ~arrays.get(REFUND, np.zeros(len(record), bool))
        np.fmax.at(time, record, arrays.get("time", np.nan))
        items, arrays["item"] = arrays["item"], np.arange(len(record))
        places = in_order(events, starts, tables)[0]
        places = places[items[places] != MISSING]
        return cls(
            rows,
            {r: events.ids.get(r, pa.array([], pa.string())).cast(pa.string()) for r in _CODED},
            order,
            by_row(np.where(has_id, arrays["session"], MISSING)),
            by_row(arrays["market"]),
            by_row(arrays.get("customer", MISSING)),
            time,
            (order != MISSING) & (np.bincount(record[sold], minlength=len(rows)) == 0),
            record[places],
            items[places],
            sold[places],
        )

    @classmethod
    def as_kept(cls, rows: pa.Table, reading: Reading, label: str) -> "OrderRows":
        if not len(rows):
            codes, marks = np.zeros(0, np.int32), np.zeros(0, bool)
            ids = dict.fromkeys(_CODED, pa.array([], pa.string()))
            return cls(
                rows, ids, codes, codes, codes, codes, np.zeros(0), marks, codes, codes, marks
            )
        tables = reading.tables(rows, label, label, ReadOptions())._replace(every_row=True)
        return cls.of(rows, _dated(read_events(tables, records=True), tables), tables)

    @classmethod
    def together(cls, parts: Sequence["OrderRows"]) -> "OrderRows":
        """End to end. All spellings of a market, or of a customer, get one code."""
        ids, arrays = {}, {}
        for role in _CODED:
            every = pa.concat_arrays([part.ids[role] for part in parts])
            keys = every = spelt_alike(every) if role == "customer" else every
            if role == "market":
                keys = pa.array(map(market_key, every.to_pylist()), pa.string())
            codes = keys.dictionary_encode().indices.to_numpy()
            ids[role] = every.take(np.unique(codes, return_index=True)[1])
            each = np.split(codes, np.cumsum([len(part.ids[role]) for part in parts])[:-1])
            arrays[role] = np.concatenate(
                [
                    np.append(own, MISSING)[getattr(p, role)]
                    for p, own in zip(parts, each, strict=True)
                ]
            )
        offsets = np.cumsum([0, *(len(part.rows) for part in parts)])
        shifted = list(zip(parts, offsets, strict=False))
        arrays["row"] = np.concatenate([part.row + n for part, n in shifted])
        arrays["order"] = np.concatenate([p.order + n * (p.order != MISSING) for p, n in shifted])
        for name in ("time", "refund", "sold"):
            arrays[name] = np.concatenate([getattr(part, name) for part in parts])
        rows = _joined([part.rows for part in parts], "The export and the folder's rows")
        return cls(rows, ids, **arrays)

    def texts(self, rows: np.ndarray) -> list[tuple[bytes, ...]]:
        cells = whole_rows.as_bytes(self.rows.take(rows)).columns
        return list(zip(*(column.to_pylist() for column in cells), strict=True))

    def blank(self) -> np.ndarray:
        """Empty rows, and repeats of the header."""
        places, found = np.flatnonzero(self.order == MISSING), np.zeros(len(self.rows), bool)
        header = tuple(name.encode() for name in self.rows.column_names)
        found[places] = [
            cells == header or all(cell.strip() in (b"", b"[]") for cell in cells)
            for cells in self.texts(places)
        ]
        return found

    def only(self, stays: np.ndarray, gone: np.ndarray, reading: Reading) -> tuple[pa.Table, int]:
        """The rows that stay, and how many of them were given cells of their order's other rows.

        Where only an order's first line has its id, date or customer, the loss of that line would
        leave the others without. Nothing is taken from rows that must be `gone`.
        """
        rows, changed = self.rows, np.zeros(len(stays), bool)
        broken = np.isin(self.order, np.intersect1d(self.order[stays], self.order[~stays]))
        members = np.flatnonzero(broken & (self.order != MISSING) & ~gone)
        members = members[stable_order(self.order[members])]
        shared = {n for role, n in reading.columns.items() if not role.startswith(_OF_A_LINE)}
        for i, name in enumerate(whole_rows.names_of(rows.column_names) if len(members) else []):
            if name in shared:
                known = ~whole_rows.is_blank(rows.column(i).take(members))
                donors = filled(members, known, group_starts(self.order[members]))
                needy = stays[members] & ~stays[donors] & np.isin(donors, members[known])
                if needy.any():
                    source = np.arange(len(stays))
                    source[members[needy]], changed[members[needy]] = donors[needy], True
                    rows = rows.set_column(i, rows.field(i), rows.column(i).take(source))
        return rows.filter(stays), int(changed.sum())


@dataclasses.dataclass(frozen=True, eq=False)
class Export:
    orders: OrderRows
    reading: Reading  # It serves the folder's rows too.
    is_parquet: bool
    failures: dict[Condition, np.ndarray]  # the rows that fail each
    duplicates: np.ndarray  # the rows that a later file of the export has too
    warnings: list[str]


def read_export(
    source: Any, flags: dict[str, Any], conditions: Sequence[Condition], last: KeptFolder | None
) -> Export:
    """Columns are recognised as in every command. If that fails or finds others than the last
    run's, those are named.
    """
    flags = flags | {"keep": tuple(map(str, conditions))}
    if last is None:
        return _read(source, ReadOptions(**flags), conditions, None)
    old = last.reading
    found: dict[str, Any] = {"date_order": old.date_order, "item_separator": old.item_separator}
    found |= {"guest_ids": old.guest_ids, "deleted_items": old.deleted_items}
    found["position_column"] = old.position_first and old.columns["position"][0]
    flags = {name: value for name, value in found.items() if value} | flags
    try:
        return _read(source, ReadOptions(**flags), conditions, last)
    except InputError:
        named: dict[str, Any] = {
            f"{role}_column": old.columns.get(role, [NO_COLUMN])[0] for role in _LASTING
        }
        named["session_column"] = "+".join(
            name + ":day" * (role in old.days) for role, (name, _) in _id_columns(old).items()
        )
        if "clock" in old.columns:  # A time's column that is named is not joined with it.
            del named["time_column"]
        return _read(source, ReadOptions(**named | flags), conditions, last)


def _read(
    source: Any, options: ReadOptions, conditions: Sequence[Condition], last: KeptFolder | None
) -> Export:
    with opened(source, options, SESSIONS) as tables:
        parts = list(tables.parts)
        tables = tables._replace(parts=parts, every_row=True)
        if last and not options.quantity_column:
            _carry_quantity(last.reading, tables.layout, parts[0].table.headers)
        events = read_events(tables, records=True, conditions=conditions)
        key = [tables.layout.columns[role] for role in tables.layout.parts("session")]
        pieces = [whole_rows.of(part.table, merged=key) for part in parts]
    rows = _joined(pieces, f"The files of {tables.label}")
    if not events.dated:
        raise InputError(
            f"No dates were found in {tables.label}, so no order can expire. Name their column "
            "with --time_column."
        )
    check_ids(_dated(events, tables), tables)
    tables.account.warn_of_rounding(tables.name, events.ids)
    is_parquet = all(part.format == "parquet" for part in parts)
    if not is_parquet and (names := whole_rows.undecodable(rows)):
        raise InputError(
            f"In {tables.label}, the column {names[0]!r} is not {options.encoding} text. Give the "
            "file's encoding, such as --encoding=cp1252."
        )
    found = {name: getattr(events, name) for name in ("date_order", "guest_ids", "deleted_items")}
    reading = Reading.of(tables, parts[0], **found)
    if last:
        if is_parquet != last.is_parquet:
            raise InputError(
                f"Of {tables.label} and the last run's export, only one is Parquet. Export in the "
                "same format as then."
            )
        reading = _shared(reading, last, bool(options.session_column))

    def rows_with(marked: np.ndarray) -> np.ndarray:
        return np.bincount(events.arrays["record"][marked], minlength=len(rows)) > 0

    failures = {one: rows_with(~events.arrays[one.reason]) for one in conditions}
    if any((fails & rows_with(events.arrays[c.reason])).any() for c, fails in failures.items()):
        raise InputError(
            f"--keep would take some items out of a row of {tables.label} that holds several, and "
            "`minimize` changes no row. Give that --keep to `train` instead."
        )
    repeats = events.arrays.get(DUPLICATE, np.zeros(len(events.arrays["record"]), bool))
    duplicates, orders = (
        rows_with(repeats) & ~rows_with(~repeats),
        OrderRows.of(rows, events, tables),
    )
    return Export(orders, reading, is_parquet, failures, duplicates, tables.account.warnings)


def _carry_quantity(old: Reading, layout: Layout, headers: Sequence[str]) -> None:
    """An export of refunds alone would pass for a stock ledger, and its rows for the sales."""
    if (name := old.columns.get("quantity")) in (names := whole_rows.names_of(headers)):
        layout.put("quantity", [names.index(name)], "as in the last run")
        layout.warnings[:] = [text for text in layout.warnings if "stock ledger" not in text]


def _shared(new: Reading, last: KeptFolder, id_is_named: bool) -> Reading:
    """How to read the rows of both. Only the order's id may be made of other columns now."""
    old = last.reading
    for role in _LASTING:
        if new.columns.get(role) != old.columns.get(role):
            now, then = (one.columns.get(role, [NO_COLUMN])[0] for one in (new, old))
            raise InputError(
                f"The {role} column is {now!r}, and was {then!r} in the last run. Export the same "
                f"columns, and leave --{role}_column out."
            )
    stored = {*whole_rows.names_of(last.rows.column_names), *old.columns.values()}
    if _id_columns(new) != _id_columns(old) and not (
        id_is_named and {*_id_columns(new).values()} <= stored
    ):
        raise InputError(
            "The orders' ids are in another column than in the last run, so they cannot be "
            "matched. Export the same columns."
        )
    if new.item_separator != old.item_separator:
        raise InputError(
            f"The last run had --item_separator={old.item_separator!r}. Give no other."
        )
    both = [(r, n) for r, n in old.columns.items() if r not in _id_columns(old)]
    both += new.columns.items()
    return dataclasses.replace(
        new,
        columns={f"{OF_ORDER}{n[0]}:{n[1]}" if r.startswith(OF_ORDER) else r: n for r, n in both},
        date_order=new.date_order or old.date_order,
        shuffled=new.shuffled or old.shuffled,
        guest_ids=tuple(sorted({*(new.guest_ids or ()), *(old.guest_ids or ())})),
        deleted_items=tuple(sorted({*(new.deleted_items or ()), *(old.deleted_items or ())})),
    )


def stored_rows(last: KeptFolder, export: Export | None) -> OrderRows:
    """With the export's columns, and its way to tell orders apart."""
    rows, reading = last.rows, last.reading
    if export:
        rows = _joined([rows, export.orders.rows.slice(0, 0)], "The export and the folder's rows")
        reading = dataclasses.replace(export.reading, date_order=reading.date_order)
    return OrderRows.as_kept(rows, reading, str(last.path))


def _id_columns(reading: Reading) -> dict[str, whole_rows.Name]:
    return {role: name for role, name in reading.columns.items() if role.startswith("session")}


def _dated(events: Events, tables: Tables) -> Events:
    if TIMES[1] in events.arrays:
        raise InputError(
            f"In {tables.label}, the dates in {tables.account.columns['time']!r} can be read day "
            f"first or month first, and what expires depends on it. {DATE_ORDER_CURE}"
        )
    return events


def _joined(pieces: Sequence[pa.Table], what: str) -> pa.Table:
    try:
        return whole_rows.joined(pieces)
    except pa.ArrowException as error:
        raise InputError(
            f"{what} have columns of different types ({error}). Export them all alike."
        ) from None
