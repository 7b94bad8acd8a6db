"""Rows to events: each with its session, market, time and customer, grouped by session.

`read_events` drops nothing. `drop_unwanted` and `check_ids` are the next two steps.
"""

import numpy as np
import pyarrow as pa

from recsys_jax.datasets.session_data import ALL_MARKETS, market_key
from recsys_jax.errors import InputError
from recsys_jax.readers import columns, reused_ids
from recsys_jax.readers.account import empty
from recsys_jax.readers.columns import OPTIONAL, SESSIONS
from recsys_jax.readers.conditions import FAILS, Condition
from recsys_jax.readers.dates import DAY
from recsys_jax.readers.events import KNOWN, TIMES, Events, collect
from recsys_jax.readers.grouping import filled, group_starts, stable_order
from recsys_jax.readers.ids import MISSING
from recsys_jax.readers.layout import SCOPE
from recsys_jax.readers.reused_ids import Scope
from recsys_jax.readers.rows import Tables

UNKNOWN_MARKET = "unknown"


def read_events(tables: Tables, records: bool = False) -> Events:
    """Every row that is not blank. With `records`, each also says where it is stored."""
    conditions = list(dict.fromkeys(Condition.parse(text) for text in tables.options.keep))
    events = collect(tables, conditions, records)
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


def check_ids(events: Events, tables: Tables) -> None:
    """Stops, or warns if the user named the column, where an id stands for several sessions."""
    arrays, headers, layout = events.arrays, events.headers, tables.layout
    if "session" not in headers or layout.published or not len(arrays["session"]):
        return
    starts = events.starts()
    scopes = {
        headers[role]: Scope(
            f"values of {headers[role]!r}",
            arrays.pop(role),
            sure="customer" in columns.strengths(headers[role]),
        )
        for role in events.roles(SCOPE)
    }
    if "customer" in arrays:
        scopes[headers["customer"]] = Scope("customers", arrays["customer"], sure=True)
    if events.dated and (days := reused_ids.days_within(arrays["time"], starts)).any():
        whole_days = "clock" in headers or not np.any(np.nan_to_num(arrays["time"]) % DAY)
        part = headers["time"] + ("" if whole_days else columns.DAY_OF)
        scopes[part] = Scope(reused_ids.DATES, days, sure=False)
    reuse = reused_ids.find_reuse(scopes, starts, any_share=layout.loose_session)
    if reuse is None:
        return
    named = tables.options.session_column
    own = named or headers["session"]
    text = (
        f"{reuse.share:.0%} of the sessions by {own!r} span several {reuse.noun}, so the id seems "
        f"to be used again. If so, give {columns.flag('session', *reuse.columns, own)}."
    )
    if (
        not named
        and reuse.leaves_baskets
        and (reuse.share > reused_ids.MOST or layout.loose_session)
    ):
        raise InputError(
            f"In {tables.label}, {text} If each id is one session, give "
            f"{columns.flag('session', own)}."
        )
    tables.account.warnings.append(f"In {tables.name}, {text}")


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
