"""Rows to events: each with its session, market, time and customer, grouped by session."""

import dataclasses
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from recsys_jax.datasets.columns import OPTIONAL, SESSIONS
from recsys_jax.datasets.read_options import ReadOptions
from recsys_jax.datasets.reading.account import Account, empty
from recsys_jax.datasets.reading.cells import without_placeholders
from recsys_jax.datasets.reading.conditions import Condition
from recsys_jax.datasets.reading.grouping import filled, group_starts, lengths_of, stable_order
from recsys_jax.datasets.reading.ids import MISSING, IdColumn
from recsys_jax.datasets.reading.rows import Part, read_rows
from recsys_jax.datasets.reading.times import TimeColumn
from recsys_jax.datasets.session_data import ALL_MARKETS, market_key

UNKNOWN_MARKET = "unknown"
TIMES = ("time", "time month first")  # the second only where dates can be read both ways


@dataclasses.dataclass
class Events:
    """Arrays with one entry a row, by role, and the ids that their codes stand for."""

    arrays: dict[str, np.ndarray]
    ids: dict[str, pa.Array]
    dated: bool = False

    def select(self, rows: np.ndarray) -> None:
        for role in self.arrays:  # one at a time, to hold little memory
            self.arrays[role] = self.arrays[role][rows]

    def starts(self) -> np.ndarray:
        """The same id in two markets is two sessions."""
        return group_starts(self.arrays["session"], self.arrays["market"])


def read_events(
    parts: Iterable[Part], label: str, options: ReadOptions, account: Account
) -> Events:
    conditions = list(dict.fromkeys(Condition.parse(text) for text in options.keep))
    events, on_whole_orders = _collect(parts, label, options, conditions, account)
    events.select(stable_order(events.arrays["session"]))
    _settle_markets(events)
    arrays, starts = events.arrays, events.starts()
    lengths = lengths_of(starts, account.rows)
    # Before any row is dropped, since an order's first line may be the only one with these.
    for role in {*TIMES} & {*arrays}:
        arrays[role] = filled(arrays[role], ~np.isnan(arrays[role]), starts)
    if "customer" in arrays:
        arrays["customer"] = np.repeat(np.maximum.reduceat(arrays["customer"], starts), lengths)
    tests = {}
    for condition in conditions:
        verdict = arrays.pop(condition.reason)
        holds, known = verdict & 1 > 0, verdict & 2 > 0
        first_lines_only = np.count_nonzero(known) == np.count_nonzero(known[starts])
        of_order = first_lines_only or condition in on_whole_orders
        tests[condition.reason] = filled(holds, known, starts) if of_order else holds
    tests |= {empty(role): arrays[role] != MISSING for role in ("item", "session")}
    kept = np.ones(account.rows, bool)
    for reason, holds in tests.items():
        account.drop(reason, np.count_nonzero(kept & ~holds))
        kept &= holds
    if not kept.all():
        events.select(kept)
    return events


def _collect(
    parts: Iterable[Part],
    label: str,
    options: ReadOptions,
    conditions: list[Condition],
    account: Account,
) -> tuple[Events, set[Condition]]:
    """Also gives the conditions on the market, time or customer, which a whole order shares."""
    ids: dict[str, IdColumn] = {}
    times = TimeColumn(options.date_order)
    verdicts: dict[str, list[np.ndarray]] = {condition.reason: [] for condition in conditions}
    on_whole_orders: set[Condition] = set()
    for rows in read_rows(parts, SESSIONS, options, [c.column for c in conditions], account):
        for role in {"session", "item", "market", "customer"} & {*rows.cells}:
            text = (
                without_placeholders(rows.cells[role]) if role == "customer" else rows.cells[role]
            )
            ids.setdefault(role, IdColumn(role, label)).add(text)
        needed = rows.filled("item") & rows.filled("session")
        for condition in conditions:
            holds, known = condition.holds(rows), rows.filled(condition.role)
            verdicts[condition.reason].append((holds + 2 * known).astype(np.int8))
            needed &= holds | ~known
            if rows.headers[condition.role] in map(rows.headers.get, OPTIONAL[SESSIONS]):
                on_whole_orders.add(condition)
        if "time" in rows.cells:
            times.add(rows, needed)
    account.require_rows(label)
    events = Events({reason: np.concatenate(parts) for reason, parts in verdicts.items()}, {})
    for role in list(ids):
        events.arrays[role], events.ids[role] = ids.pop(role).finish()
    if "time" in account.columns:
        readings, meaning, events.dated = times.finish()
        if not np.isnan(readings[0]).all():
            events.arrays |= dict(zip(TIMES, readings, strict=False))
            account.order = f"by time ({meaning}), ties in file order"
    return events, on_whole_orders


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
