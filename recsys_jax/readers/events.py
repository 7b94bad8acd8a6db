"""Rows to events: arrays of each one's session, market, time and customer, grouped by session.

`read_events` drops nothing. `drop_unwanted` is the next step.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from recsys_jax.datasets import SESSIONS
from recsys_jax.datasets.session_data import ALL_MARKETS, market_key
from recsys_jax.readers import columns
from recsys_jax.readers.cells import as_numbers
from recsys_jax.readers.columns import OPTIONAL
from recsys_jax.readers.conditions import FAILS, Condition, Test
from recsys_jax.readers.grouping import filled, group_starts, stable_order
from recsys_jax.readers.ids import MISSING, IdColumn, day_of, filled_down, joined, joined_spellings
from recsys_jax.readers.layout import OF_ORDER, SCOPE
from recsys_jax.readers.rows import Rows, Tables, empty, read_rows
from recsys_jax.readers.times import TimeColumn

TIMES = ("time", "time month first")  # the second only where dates can be read both ways
KNOWN = "known:"


@dataclasses.dataclass
class Events:
    """Arrays with one entry a row, by role, and the ids that their codes stand for.

    `record` is the row's number in the table as it is stored. Under the `reason` of each condition
    of --keep is whether the row meets it.
    """

    arrays: dict[str, np.ndarray]
    ids: dict[str, pa.Array]
    headers: dict[str, str]
    dated: bool = False
    date_order: str | None = None  # of day and month, if it was given or the dates show it

    def select(self, rows: np.ndarray) -> None:

        def take(role: str) -> None:
            self.arrays[role] = self.arrays[role][rows]

        with ThreadPoolExecutor(2) as threads:  # two at a time, to hold little memory
            list(threads.map(take, list(self.arrays)))

    def starts(self) -> np.ndarray:
        """Of rows that are grouped. The same id in two markets is two sessions."""
        return group_starts(self.arrays["session"], self.arrays["market"])

    def roles(self, prefix: str) -> list[str]:
        return [role for role in self.arrays if role.startswith(prefix)]


def _collect(tables: Tables, conditions: Sequence[Condition], records: bool) -> Events:
    collector = _Collector(tables, conditions, records)
    for rows in read_rows(tables, [condition.column for condition in conditions]):
        collector.add(rows)
    tables.account.require_rows(tables.label)
    return collector.finish()


class _Collector:
    def __init__(self, tables: Tables, conditions: Sequence[Condition], records: bool) -> None:
        self._tables, self._layout, self._records = tables, tables.layout, records
        chosen, date_order = tables.layout.columns, tables.options.date_order
        self._key = tables.layout.parts("session") or ["session"]
        others = [role for role in chosen if role.startswith(("market", "customer", SCOPE))]
        people = {r for r, i in chosen.items() if i == chosen.get("customer") or SCOPE in r}
        self._ids = {
            role: IdColumn(tables.label, items=role == "item", placeholders=role in people)
            for role in [*self._key, "item", *others]
        }
        self._times = TimeColumn(date_order)
        self._tests = [Test(condition, date_order) for condition in conditions]
        self._batches: dict[str, list[np.ndarray]] = defaultdict(list)
        self._headers: dict[str, str] = {}

    def add(self, rows: Rows) -> None:
        layout, batches = self._layout, self._batches
        self._headers = self._headers or rows.headers
        for role, column in self._ids.items():
            column.add(day_of(rows.cells[role]) if role in layout.days else rows.cells[role])
        needed = rows.filled("item") & rows.filled("session")
        for test in self._tests:
            known = rows.filled(test.condition.role)
            batches[KNOWN + test.condition.reason].append(known)
            needed &= test.add(rows) | ~known
        if "time" in rows.cells:
            self._times.add(rows, needed)
        for role in layout.parts("position"):
            places = as_numbers(rows.cells[role])[1]  # In doubt, 1,500 is a whole number.
            batches[role].append(places)
            unread = np.isnan(places) & needed & rows.filled(role)
            if self._tables.options.position_column and unread.any():
                raise rows.error(role, int(unread.argmax()), "is no number, as a position must be.")
        if of_order := [role for role in layout.columns if role.startswith(OF_ORDER)]:
            batches[OF_ORDER].append(np.logical_or.reduce([rows.filled(r) for r in of_order]))
        if self._records:
            batches["record"].append(rows.records.astype(np.int32))

    def finish(self) -> Events:
        label = self._tables.label
        arrays = {role: np.concatenate(self._batches.pop(role)) for role in list(self._batches)}
        arrays |= {test.condition.reason: test.finish(label) for test in self._tests}
        events = Events(arrays, {}, self._headers)
        with ThreadPoolExecutor(2) as threads:
            roles = list(self._ids)
            coded = dict(zip(roles, threads.map(self._coded, roles), strict=True))
        arrays["session"], events.ids["session"] = joined([coded.pop(r) for r in self._key], label)
        if self._tables.every_row:  # These codes lie beyond the ids.
            own = len(events.ids["session"]) + arrays["record"]
            arrays["session"] = np.where(arrays["session"] == MISSING, own, arrays["session"])
        if OF_ORDER in arrays:
            arrays["session"] = filled_down(arrays["session"], arrays.pop(OF_ORDER))
        for role in list(coded):
            arrays[role], ids = coded.pop(role)
            if not role.startswith(SCOPE):
                events.ids[role] = ids
        self._finish_order(events)
        return events

    def _coded(self, role: str) -> tuple[np.ndarray, pa.Array]:
        codes, ids = self._ids.pop(role).finish()
        in_a_key = role in self._key and len(self._key) > 1
        place = columns.named_like(columns.PLACE, [self._headers.get(role, "")])
        if place and (in_a_key or role.startswith(SCOPE)):
            return joined_spellings(codes, ids)
        return codes, ids

    def _finish_order(self, events: Events) -> None:
        account, by = self._tables.account, []
        if "time" in account.columns:
            readings, meaning, dated = self._times.finish()
            if not np.isnan(readings[0]).all():
                events.arrays |= dict(zip(TIMES, readings, strict=False))
                events.dated, events.date_order = dated, self._times.order
                by.append(f"by time ({meaning})")
        if "position" in account.columns:
            named = self._tables.options.position_column
            by.insert(0 if named else 1, f"by {account.columns['position']!r}")
        if by:
            account.order = f"{', then '.join(by)}, ties in file order"


UNKNOWN_MARKET = "unknown"


def read_events(tables: Tables, records: bool = False) -> Events:
    """Every row that is not blank. With `records`, each also says where it is stored."""
    conditions = list(dict.fromkeys(Condition.parse(text) for text in tables.options.keep))
    events = _collect(tables, conditions, records)
    if np.any(np.diff(events.arrays["session"]) < 0):
        events.select(stable_order(events.arrays["session"]))
    _settle_markets(events)
    arrays, starts = events.arrays, events.starts()
    # Before any row is dropped, since an order's first line may be the only one with these.
    for role in [*({*TIMES} & {*arrays}), *events.roles("position")]:
        arrays[role] = filled(arrays[role], ~np.isnan(arrays[role]), starts)
    for role in events.roles("customer") + events.roles(SCOPE):
        arrays[role] = filled(arrays[role], arrays[role] != MISSING, starts)
    whole_orders = {events.headers.get(role) for role in OPTIONAL[SESSIONS]}
    for condition in conditions:
        holds, known = arrays[condition.reason], arrays.pop(KNOWN + condition.reason)
        first_lines_only = np.count_nonzero(known) == np.count_nonzero(known[starts])
        of_order = first_lines_only or events.headers[condition.role] in whole_orders
        arrays[condition.reason] = filled(holds, known, starts) if of_order else holds
    return events


def drop_unwanted(events: Events, tables: Tables) -> None:
    """Drops and counts the rows that fail --keep, or that have no item or no session."""
    arrays = events.arrays
    wanted = {reason: arrays.pop(reason) for reason in events.roles(FAILS)}
    wanted |= {empty(role): arrays[role] != MISSING for role in ("item", "session")}
    if not (kept := tables.account.keep(wanted)).all():
        events.select(kept)


def _settle_markets(events: Events) -> None:
    """Joins the spellings of each market, gives every row one, and groups the rows by it."""
    arrays = events.arrays
    spellings = events.ids["market"].to_pylist() if "market" in arrays else []
    if not spellings:
        arrays["market"] = np.zeros(len(arrays["item"]), np.int8)
        events.ids["market"] = pa.array([ALL_MARKETS])
        return
    starts = group_starts(arrays["session"])
    codes = filled(arrays["market"], arrays["market"] != MISSING, starts)
    spellings.append(UNKNOWN_MARKET)  # where MISSING, which is -1, points
    counts = np.roll(np.bincount(codes + 1, minlength=len(spellings)), -1)
    commonest: dict[str, str] = {}
    for i in np.argsort(-counts, kind="stable"):
        commonest.setdefault(market_key(spellings[i]), spellings[i])
    code_of = {key: code for code, key in enumerate(sorted(commonest))}
    arrays["market"] = np.array([code_of[market_key(name)] for name in spellings], np.int32)[codes]
    events.ids["market"] = pa.array([commonest[key] for key in code_of])
    if len(events.starts()) > len(starts):
        by_market = stable_order(arrays["market"])
        events.select(by_market[stable_order(arrays["session"][by_market])])
