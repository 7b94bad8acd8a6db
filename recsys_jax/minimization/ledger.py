"""Whole rows, with the order, time, market and customer of each."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets import SESSIONS
from recsys_jax.datasets.session_data import market_key
from recsys_jax.errors import InputError
from recsys_jax.readers.conditions import FAILS, Condition
from recsys_jax.readers.events import TIMES, Events, read_events
from recsys_jax.readers.formats import whole_rows
from recsys_jax.readers.grouping import filled, group_starts, lengths_of, stable_order
from recsys_jax.readers.ids import MISSING
from recsys_jax.readers.kept_folder import Reading
from recsys_jax.readers.loading import opened
from recsys_jax.readers.preparation import check_ids
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.readers.rows import Tables
from recsys_jax.readers.times import DATE_ORDER_CURE

_OF_A_LINE = ("item", "position")
_SHARED_BY_CHANCE = 0.05  # Of a file's rows, those that may equal another file's.


@dataclasses.dataclass(eq=False)
class Ledger:
    """Its arrays have an entry for each of `rows`. A row that holds a list has several events."""

    rows: pa.Table
    events: Events
    tables: Tables
    reading: Reading
    is_parquet: bool = False

    def __post_init__(self) -> None:
        arrays, starts = self.events.arrays, self.events.starts()
        order = np.repeat(np.arange(len(starts)), lengths_of(starts, len(arrays["item"])))
        self.order = self._by_row(order, MISSING)  # Missing where the row has no event at all.
        self.market = self._by_row(arrays["market"], MISSING)
        self.customer = self._by_row(arrays.get("customer", MISSING), MISSING)
        self.time = np.full(len(self.rows), np.nan)
        np.fmax.at(self.time, arrays["record"], arrays.get("time", np.nan))
        self.has_id = self._by_row(arrays["session"] < len(self.events.ids["session"]), False)
        self.has_id &= "session" in self.reading.columns

    @classmethod
    def of_export(cls, source: Any, options: ReadOptions) -> "Ledger":
        with opened(source, options, SESSIONS) as tables:
            parts = list(tables.parts)
            tables = tables._replace(parts=parts, every_row=True)
            events = read_events(tables, records=True)
            key = [tables.layout.columns[role] for role in tables.layout.parts("session")]
            pieces = [whole_rows.of(part.table, merged=key) for part in parts]
        _require_dates(events, tables)
        check_ids(events, tables)
        tables.account.warn_of_rounding(tables.name, events.ids)
        _refuse_overlap(pieces, tables.label)
        reading = Reading.of(tables, parts[0], events.date_order)
        is_parquet = all(part.format == "parquet" for part in parts)
        return cls(
            joined(pieces, f"The files of {tables.label}"), events, tables, reading, is_parquet
        )

    @classmethod
    def of_rows(cls, rows: pa.Table, reading: Reading, label: str) -> "Ledger":
        tables = reading.tables(rows, label, label, ReadOptions())._replace(every_row=True)
        events = read_events(tables, records=True)
        _require_dates(events, tables)
        return cls(rows, events, tables, reading)

    @property
    def customer_ids(self) -> pa.Array:
        return self.events.ids.get("customer", pa.array([], pa.string())).cast(pa.string())

    @property
    def markets(self) -> list[str]:
        return self.events.ids["market"].to_pylist()

    def blank(self) -> np.ndarray:
        """Empty rows, and repeats of the header."""
        places = np.flatnonzero(self.order == MISSING)
        some, found = self.rows.take(places), np.zeros(len(self.rows), bool)
        if len(places):
            empty = np.logical_and.reduce([whole_rows.is_blank(c) for c in some.columns])
            header = pa.table([[name] for name in some.column_names], names=some.column_names)
            same = pc.equal(whole_rows.texts(some), whole_rows.texts(header)[0])
            found[places] = empty | same.to_numpy(zero_copy_only=False)
        return found

    def failures(self) -> dict[str, np.ndarray]:
        """The rows that fail each condition of --keep, under a name that holds no id."""
        found: dict[str, np.ndarray] = {}
        options = self.tables.options
        for condition in map(Condition.parse, options.keep):
            fails, holds = np.zeros(len(self.rows), bool), self.events.arrays[condition.reason]
            fails[self.events.arrays["record"][~holds]] = True
            if fails[self.events.arrays["record"][holds]].any():
                raise InputError(
                    f"--keep would take some items out of a row of {self.tables.label} that holds "
                    "several, and `minimize` changes no row. Give that --keep to `train` instead."
                )
            name = f"{FAILS}{condition.without_ids(options)}"
            found[name] = found.get(name, False) | fails
        return found

    def keys(self) -> pa.Array:
        """What tells each row's order from others, in another export too: its market and id.

        A row without an id is known by what it says.
        """
        events, count = self.events, len(self.rows)
        session = pa.array(self._by_row(events.arrays["session"], MISSING), mask=~self.has_id)
        markets = pa.array([*map(market_key, self.markets), ""], pa.large_string())
        ids = events.ids["session"].cast(pa.large_string()).take(session)
        space = pa.scalar(" ", pa.large_string())
        keys = pc.binary_join_element_wise(markets.take(self.market % len(markets)), ids, space)
        if self.has_id.all():
            return keys
        said: dict[int, list[Any]] = {int(row): [] for row in np.flatnonzero(~self.has_id)}
        loose = np.flatnonzero(~self.has_id[events.arrays["record"]])
        items = events.arrays["item"][loose]
        texts = events.ids["item"].take(pa.array(items, mask=items == MISSING)).to_pylist()
        for row, item in zip(events.arrays["record"][loose].tolist(), texts, strict=True):
            said[row].append(item)
        eventless = np.flatnonzero(self.order == MISSING)
        lines = whole_rows.texts(self.rows.take(eventless)).to_pylist() if len(eventless) else []
        said |= {int(row): [repr(line)] for row, line in zip(eventless, lines, strict=True)}
        people = [*self.customer_ids.to_pylist(), None]
        own = [None] * count
        for row, content in said.items():
            about = markets[self.market[row]].as_py(), self.time[row], people[self.customer[row]]
            own[row] = json.dumps([*about, content])  # type: ignore[call-overload]
        return pc.coalesce(keys, pa.array(own, pa.large_string()))

    def only(self, stays: np.ndarray, forgotten: np.ndarray) -> tuple[pa.Table, int]:
        """The rows that stay, and how many of them were given cells of their order's other rows.

        Where only an order's first line has its id, date or customer, the loss of that line would
        leave the others without.
        """
        rows, changed = self.rows, np.zeros(len(stays), bool)
        broken = np.isin(self.order, np.intersect1d(self.order[stays], self.order[~stays]))
        members = np.flatnonzero(broken & (self.order != MISSING) & ~forgotten)
        members = members[stable_order(self.order[members])]
        shared = {n for role, n in self.reading.columns.items() if not role.startswith(_OF_A_LINE)}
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

    def _by_row(self, values: np.ndarray | int, missing: int) -> np.ndarray:
        found = np.full(len(self.rows), missing)
        found[self.events.arrays["record"]] = values
        return found


def joined(pieces: Sequence[pa.Table], what: str) -> pa.Table:
    try:
        return whole_rows.joined(pieces)
    except pa.ArrowException as error:
        raise InputError(
            f"{what} have columns of different types ({error}). Export them all alike."
        ) from None


def _require_dates(events: Events, tables: Tables) -> None:
    if not events.dated:
        raise InputError(
            f"No dates were found in {tables.label}, so no order can expire. Name their column "
            "with --time_column."
        )
    if TIMES[1] in events.arrays:
        raise InputError(
            f"In {tables.label}, the dates in {tables.account.columns['time']!r} can be read day "
            f"first or month first, and what expires depends on it. {DATE_ORDER_CURE}"
        )


def _refuse_overlap(pieces: Sequence[pa.Table], label: str) -> None:
    if len(pieces := [piece for piece in pieces if len(piece)]) < 2:
        return
    distinct = [pc.unique(whole_rows.texts(piece)) for piece in pieces]
    again = sum(map(len, distinct)) - len(pc.unique(pa.chunked_array(distinct)))
    if again > max(1, _SHARED_BY_CHANCE * min(map(len, distinct))):
        raise InputError(
            f"{again:,} rows stand in more than one file of {label}, and would count twice. Give "
            "the files one at a time, the oldest first, each run with --previous."
        )
