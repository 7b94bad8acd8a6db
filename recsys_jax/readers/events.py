"""Rows to events: arrays of each one's session, market, time and customer, grouped by session.

`read_events` drops nothing, since `minimize` keeps refunds. `drop_unwanted` is the next step.
"""

import dataclasses
import shlex
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from recsys_jax.datasets import SESSIONS
from recsys_jax.datasets.calendar_days import DAY
from recsys_jax.datasets.session_data import ALL_MARKETS, market_key
from recsys_jax.errors import listed
from recsys_jax.readers import columns, repairs
from recsys_jax.readers.cells import as_numbers
from recsys_jax.readers.columns import OPTIONAL
from recsys_jax.readers.conditions import FAILS, Condition, Test
from recsys_jax.readers.grouping import filled, group_starts, stable_order
from recsys_jax.readers.ids import (
    MISSING,
    IdColumn,
    combined,
    day_of,
    filled_down,
    joined,
    joined_spellings,
)
from recsys_jax.readers.layout import OF_ORDER, SCOPE
from recsys_jax.readers.rows import Rows, Tables, empty, read_rows
from recsys_jax.readers.times import TimeColumn

TIMES = ("time", "time month first")  # the second only where dates can be read both ways
KNOWN = "known:"
REFUND, DUPLICATE = "refund", "duplicate"
_REASONS = {DUPLICATE: "also in an earlier file", REFUND: "refund, by its negative quantity"}


@dataclasses.dataclass
class Events:
    """Arrays with one entry a row, by role, and the ids that their codes stand for.

    `record` is the row's number in the table as it is stored. Under the `reason` of each condition
    of --keep is whether the row meets it. `REFUND` and `DUPLICATE` mark such rows, if there are
    any. A guest's customer and a deleted product's item are `MISSING`, and a missing time is NaN.
    """

    arrays: dict[str, np.ndarray]
    ids: dict[str, pa.Array]
    headers: dict[str, str]
    dated: bool = False
    date_order: str | None = None  # of day and month, if it was given or the dates show it
    guest_ids: tuple[str, ...] = ()
    deleted_items: tuple[str, ...] = ()

    def select(self, rows: np.ndarray) -> None:

        def take(role: str) -> None:
            self.arrays[role] = self.arrays[role][rows]

        with ThreadPoolExecutor(2) as threads:  # two at a time, to hold little memory
            list(threads.map(take, list(self.arrays)))

    def starts(self) -> np.ndarray:
        """Of rows that are grouped. The same id in two markets is two sessions."""
        return group_starts(self.arrays["session"], self.arrays["market"])

    def roles(self, prefix: str | tuple[str, ...]) -> list[str]:
        return [role for role in self.arrays if role.startswith(prefix)]


def _collect(tables: Tables, conditions: Sequence[Condition], records: bool) -> Events:
    collector = _Collector(tables, conditions, records)
    for rows in read_rows(tables, [condition.column for condition in conditions], collector.seams):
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
        self._names, self._named_rows = IdColumn(tables.label, placeholders=True), 0
        self.seams: list[int] = []

    def add(self, rows: Rows) -> None:
        layout, batches = self._layout, self._batches
        self._headers = self._headers or rows.headers
        for role, column in self._ids.items():
            column.add(day_of(rows.cells[role]) if role in layout.days else rows.cells[role])
        needed = rows.filled("item")
        if "name" in rows.cells:  # From the first batch that lacks an item.
            self._names.add(rows.cells["name"])
            self._named_rows += len(rows)
            needed |= rows.filled("name")
        needed &= rows.filled("session")
        if "quantity" in layout.columns:
            batches[REFUND].append(rows.filled("quantity"))
        seams = sorted(self.seams)
        parts = np.searchsorted(seams, rows.records, "right").astype(np.int32) if seams else False
        batches["part"].append(np.broadcast_to(parts, len(rows)))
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
        if "customer" in coded:
            coded["customer"] = self._without_guests(coded["customer"], events)
        coded["item"] = self._products(coded["item"], events)
        for role in (REFUND, "part"):
            if role in arrays and not arrays[role].any():
                del arrays[role]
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

    def _without_guests(self, customers: repairs.Coded, events: Events) -> repairs.Coded:
        sessions, chosen = events.arrays["session"], self._layout.columns
        found = repairs.guests(customers, sessions, self._tables.options.guest_ids)
        if not found:
            return customers
        codes, ids = repairs.without(customers, found)
        events.guest_ids, guest = tuple(found), (codes == MISSING) & (customers[0] != MISSING)
        self._set_aside(
            guest, f"the customer {listed(found, 5)}, taken for any guest", "guest_ids=none"
        )
        if chosen["customer"] in map(chosen.get, self._key):  # All guests would be one session.
            events.arrays["session"] = np.where(guest, MISSING, sessions)
        return codes, ids

    def _products(self, items: repairs.Coded, events: Events) -> repairs.Coded:
        """The items by their bare ids, or by their names where they have no id."""
        tables, arrays = self._tables, events.arrays
        in_lists = bool(tables.options.item_separator) or "session" not in self._headers
        counted = "quantity" in self._layout.columns
        if bare := repairs.without_quantities(items, in_lists, counted, tables.label):
            items, refunds = bare
            arrays[REFUND] = refunds | arrays.get(REFUND, False)
            tables.account.rules["item"] += "; without the quantities in its cells"
        # Only a shop's database is sure to count from 1, and a shop's rows have quantities.
        given = tables.options.deleted_items or self._layout.deleted
        found = repairs.deleted(items, arrays["session"] if counted else None, given)
        if self._named_rows:
            names, name_ids = self._names.finish()
            names = np.pad(names, (len(items[0]) - len(names), 0), constant_values=MISSING)
            blank = (items[0] == MISSING) & (names != MISSING)
            items = repairs.named_where_blank(items, (names, name_ids))
            cure = f"keep={shlex.quote(self._headers['item'] + '!=')}"
            self._set_aside(blank, f"no item, so {self._headers['name']!r} stands in", cure)
        if found:
            before, items = items[0], repairs.without(items, found)
            events.deleted_items = tuple(found)
            what = f"the item {listed(found, 5)}, taken for any deleted product"
            self._set_aside((items[0] == MISSING) & (before != MISSING), what, "deleted_items=none")
        return items

    def _set_aside(self, rows: np.ndarray, what: str, cure: str) -> None:
        account = self._tables.account
        if count := int(np.count_nonzero(rows)):
            account.set_aside[what] = count
            account.warnings.append(
                f"In {self._tables.name}, {count:,} of {len(rows):,} rows have {what}. "
                f"If that is wrong, give --{cure}."
            )

    def _finish_order(self, events: Events) -> None:
        account, by = self._tables.account, []
        if "time" in account.columns:
            readings, meaning, dated, placeholders = self._times.finish(self._tables.label)
            if placeholders:
                account.set_aside["a date that stands for none, such as 1970-01-01"] = placeholders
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


def read_events(
    tables: Tables, records: bool = False, conditions: Sequence[Condition] | None = None
) -> Events:
    """Every row that is not blank. With `records`, each also says where it is stored.

    `conditions` take the place of those of --keep.
    """
    if conditions is None:
        conditions = list(dict.fromkeys(map(Condition.parse, tables.options.keep)))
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
    if "part" in arrays:
        _mark_duplicates(events, tables.every_row)
    return events


def drop_unwanted(events: Events, tables: Tables) -> None:
    """Drops and counts the rows that fail --keep, are no sale, or have no item or no session."""
    arrays = events.arrays
    wanted = {reason: arrays.pop(reason) for reason in events.roles(FAILS)}
    wanted |= {text: ~arrays.pop(role) for role, text in _REASONS.items() if role in arrays}
    wanted |= {empty(role): arrays[role] != MISSING for role in ("item", "session")}
    if not (kept := tables.account.keep(wanted)).all():
        events.select(kept)
    for reason in _REASONS.values():
        if rows := tables.account.dropped.get(reason):
            tables.account.warnings.append(
                f"In {tables.name}, {rows:,} rows were dropped: {reason}."
            )


def _mark_duplicates(events: Events, whole_rows: bool) -> None:
    arrays = events.arrays
    parts, groups = arrays.pop("part"), arrays["session"]
    if "session" not in events.headers:  # Then only its moment or its customer identifies a list.
        if not events.dated or not ("customer" in arrays or np.nansum(arrays["time"] % DAY)):
            return
        marks = [arrays[role] for role in ("time", "customer") if role in arrays]
        groups = combined([np.unique(mark, return_inverse=True)[1] for mark in marks])
    roles = events.roles(("item", "market", "position", "customer", REFUND, SCOPE))
    keys = [arrays[role] for role in roles]
    if "customer" in arrays:  # The market of one customer's order may have been corrected.
        keys[roles.index("market")] = np.where(arrays["customer"] == MISSING, arrays["market"], -1)
    if (times := arrays.get("time")) is not None:
        # A spreadsheet drops the seconds or the hour, so beside a part without they cannot count.
        large = np.bincount(parts) >= 10
        unit = next((u for u in (DAY, 60) if not np.bincount(parts, times % u > 0)[large].all()), 0)
        keys.append(np.floor(times / unit) if unit else times)
        times = None if unit == DAY else times
    original = repairs.originals(groups, parts, keys, times)
    if (found := original != np.arange(len(original))).any():
        for role in events.roles(FAILS):  # An order's status may have changed in between.
            arrays[role][original[found]] = arrays[role][found]
        if whole_rows:  # They are kept as the last part has them.
            by_part, latest = stable_order(parts), original.copy()
            latest[original[by_part]] = by_part
            found = latest[original] != np.arange(len(original))
        arrays[DUPLICATE] = found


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
