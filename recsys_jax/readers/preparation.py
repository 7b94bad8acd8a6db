"""Events to sessions: each under an id of its own, in time order, and cut to `--max_length`."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recsys_jax.datasets import SIMULATED_MARK
from recsys_jax.datasets.calendar_days import DAY
from recsys_jax.datasets.checks import order_warnings
from recsys_jax.datasets.session_data import SessionData
from recsys_jax.datasets.sessions import MIN_LENGTH, Sessions
from recsys_jax.datasets.vocabulary import Vocabulary
from recsys_jax.errors import InputError
from recsys_jax.readers import columns, limits
from recsys_jax.readers.events import TIMES, UNKNOWN_MARKET, Events
from recsys_jax.readers.grouping import lengths_of, order_within
from recsys_jax.readers.ids import MISSING, combined, renumbered
from recsys_jax.readers.layout import SCOPE
from recsys_jax.readers.rows import Tables, empty
from recsys_jax.readers.times import DATE_ORDER_CURE
from recsys_jax.seeds import generator


def prepare(events: Events, tables: Tables, whole: bool) -> SessionData:
    """With `whole`, every session is kept as it is, however short or long."""
    name, options, account = tables.name, tables.options, tables.account
    arrays, starts = events.arrays, events.starts()
    lengths = lengths_of(starts, len(arrays["item"]))
    shortest, longest = (1, limits.ROWS) if whole else (MIN_LENGTH, options.max_length)
    long_enough = lengths >= shortest
    account.drop("alone in its session", np.count_nonzero(~long_enough))
    account.drop(f"after a session's first {longest}", np.maximum(lengths - longest, 0).sum())
    if not (lengths >= MIN_LENGTH).any():
        no_items = 2 * account.dropped.get(empty("item"), 0) > account.rows
        raise InputError(
            f"{tables.label} has too few sessions: none has two or more items. "
            f"{account.why_nothing_is_left()} Check --{'item' if no_items else 'session'}_column "
            f"and any --keep.{tables.layout.too_few_cure if len(starts) else ''}"
        )
    account.warn_of_empty(name, "item", "session")
    account.warn_of_rounding(name, events.ids)
    ends = np.maximum.reduceat(arrays["time"], starts) if events.dated else None
    items, times = in_order(events, starts, tables)
    if options.shuffle_within_sessions:
        # The shuffle is part of the data, whose fingerprint must not depend on --seed.
        items = items[order_within(starts, generator("within sessions").random(len(items)))]
        account.order = "shuffled within sessions"
    lone_items, every_time = items[starts[~long_enough]], times
    kept_lengths = np.where(long_enough, np.minimum(lengths, longest), 0)
    kept_then_dropped = np.stack([kept_lengths, lengths - kept_lengths], axis=1).ravel()
    items = items[np.repeat(np.tile([True, False], len(starts)), kept_then_dropped)]
    items, item_ids = renumbered(items, events.ids["item"])
    first = starts[long_enough]
    market_of, markets = renumbered(arrays["market"][first], events.ids["market"])
    customers = customer_ids = None
    if len(events.ids.get("customer", ())):
        buyers = np.maximum.reduceat(arrays["customer"], starts)
        customers, customer_ids = _numbered(buyers, long_enough, events.ids["customer"])
    times = None if times is None else times[long_enough]
    if times is not None and (undated := np.count_nonzero(np.isnan(times))):
        account.warnings.append(
            f"In {name}, {undated:,} of {len(first):,} sessions have no time. Their items are in "
            "file order."
        )
    if UNKNOWN_MARKET in (names := tuple(markets.to_pylist())):
        account.warnings.append(
            f"In {name}, {np.count_nonzero(market_of == names.index(UNKNOWN_MARKET)):,} of "
            f"{len(first):,} sessions name no market. They form the market {UNKNOWN_MARKET!r}."
        )
    data = SessionData(
        name=name,
        sessions=Sessions.from_lengths(items, kept_lengths[long_enough]),
        vocabulary=Vocabulary(item_ids),
        markets=names,
        market_of=market_of,
        session_ids=events.ids["session"].take(arrays["session"][first]),
        times=times,
        end_times=None if times is None or ends is None else ends[long_enough],
        customers=None if customers is None else customers[long_enough],
        customer_ids=customer_ids,
        simulated=SIMULATED_MARK in account.unused_columns,
        warnings=tuple(account.warnings),
    )
    if not whole:
        data = dataclasses.replace(data, warnings=(*data.warnings, *order_warnings(data)))
    market_index = np.full(len(events.ids["market"]), -1, np.int32)
    market_index[arrays["market"][first]] = market_of
    lone_items, lone_ids = renumbered(lone_items, events.ids["item"])
    lone = SessionData(
        name=name,
        sessions=Sessions(lone_items, np.arange(len(lone_items) + 1)),
        vocabulary=Vocabulary(lone_ids),
        markets=names,
        market_of=market_index[arrays["market"][starts[~long_enough]]],
        times=None if every_time is None else every_time[~long_enough],
        customers=None if customers is None else customers[~long_enough],
        customer_ids=customer_ids,
    )
    # A market that has no longer session is no market.
    return dataclasses.replace(data, one_item_orders=lone.take(np.flatnonzero(lone.market_of >= 0)))


def _numbered(codes: np.ndarray, leading: np.ndarray, ids: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """As `renumbered`, but the ids that occur where `leading` is true come first."""
    numbers, first_ids = renumbered(codes[leading], ids)
    new_code = np.full(len(ids) + 1, MISSING, np.int32)
    new_code[codes[leading]] = numbers
    later, later_ids = renumbered(np.where(new_code[codes] == MISSING, codes, MISSING), ids)
    joined = np.where(later == MISSING, new_code[codes], later + len(first_ids))
    return joined.astype(np.int32), pa.concat_arrays([first_ids, later_ids])


def in_order(
    events: Events, starts: np.ndarray, tables: Tables
) -> tuple[np.ndarray, np.ndarray | None]:
    """The items, and each session's first time if that is known."""
    name, label, account = tables.name, tables.label, tables.account
    items = events.arrays.pop("item")
    positions = [events.arrays.pop(role) for role in events.roles("position")]
    readings = [events.arrays.pop(role) for role in TIMES if role in events.arrays]
    if not readings:
        if column := account.columns.get("time"):
            account.warnings.append(
                f"In {name}, {column!r} is empty, so the order is: {account.order}."
            )
        return (items[order_within(starts, *positions)] if positions else items), None
    named = tables.options.position_column  # It then counts for more than the time.
    keys = [[*positions, times] if named else [times, *positions] for times in readings]
    ordered = [items[order_within(starts, *one)] for one in keys]
    if len(readings) == 1:
        return ordered[0], np.minimum.reduceat(readings[0], starts) if events.dated else None
    doubt = f"the dates in {account.columns['time']!r} can be read day first or month first"
    # Most exports have one date for each order, so both readings give the same sessions.
    if not np.array_equal(*ordered):
        raise InputError(
            f"In {label}, {doubt}, and the order of the events depends on it. {DATE_ORDER_CURE}"
        )
    account.warnings.append(
        f"In {name}, {doubt}. The order within sessions is the same both ways, but the sessions "
        f"cannot be dated, as a temporal split needs. {DATE_ORDER_CURE}"
    )
    return ordered[0], None


def check_ids(events: Events, tables: Tables) -> None:
    """Stops, or warns if the user named the column, where an id stands for several sessions.

    The first rows would not do: a second store, whose receipts start again, may begin anywhere.
    """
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
    if events.dated and (days := days_within(arrays["time"], starts)).any():
        whole_days = "clock" in headers or not np.any(np.nan_to_num(arrays["time"]) % DAY)
        part = headers["time"] + ("" if whole_days else columns.DAY_OF)
        scopes[part] = Scope(DATES, days, sure=False)
    reuse = find_reuse(scopes, starts, any_share=layout.loose_session)
    if reuse is None:
        return
    named = tables.options.session_column
    own = named or headers["session"]
    text = (
        f"{reuse.share:.0%} of the sessions by {own!r} span several {reuse.noun}, so the id seems "
        f"to be used again. If so, give {columns.flag('session', *reuse.columns, own)}."
    )
    if not named and reuse.leaves_baskets and (reuse.share > MOST or layout.loose_session):
        raise InputError(
            f"In {tables.label}, {text} If each id is one session, give "
            f"{columns.flag('session', own)}."
        )
    tables.account.warnings.append(f"In {tables.name}, {text}")


MOST = 0.5
DATES = "dates"
_WORTH_A_WARNING = 0.02
_SESSIONS_LOOKED_AT = 100_000
_OVERNIGHT = DAY / 4  # A shorter session that runs past midnight is one session.


class Scope(NamedTuple):
    """A column within which an id may be unique."""

    noun: str  # such as "customers"
    codes: np.ndarray
    sure: bool  # whether one session never has two values


class Reuse(NamedTuple):
    share: float  # of the sessions with several rows
    noun: str
    columns: list[str]  # those that tell the sessions apart
    leaves_baskets: bool  # whether adding them to the id leaves sessions of several rows


def days_within(times: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Codes for the days, all the same in a session that is over by the next morning."""
    long = np.fmax.reduceat(times, starts) - np.fmin.reduceat(times, starts) >= _OVERNIGHT
    days = np.zeros(len(times), np.int32)
    if long.any():
        rows = np.repeat(long, lengths_of(starts, len(times))) & np.isfinite(times)
        days[rows] = np.minimum(times[rows] // DAY - np.nanmin(times) // DAY, 2**31 - 1)
    return days


def find_reuse(scopes: Mapping[str, Scope], starts: np.ndarray, any_share: bool) -> Reuse | None:
    """`scopes` are by header, the likeliest first. `any_share` counts even one odd session."""
    found: Reuse | None = None
    scopes = {name: scope for name, scope in scopes.items() if _varies(scope.codes, starts)}
    if not scopes:
        return None
    lengths = lengths_of(starts, len(next(iter(scopes.values())).codes))
    looked_at = np.arange(len(starts)) % -(-len(starts) // _SESSIONS_LOOKED_AT) == 0
    rows = np.flatnonzero(np.repeat(looked_at, lengths))
    sessions = np.repeat(np.arange(looked_at.sum()), lengths[looked_at])
    while scopes:
        parts = {name: combined([sessions, s.codes[rows] + 1]) for name, s in scopes.items()}
        name = max(parts, key=lambda one: parts[one].max())
        scope = scopes.pop(name)
        share, baskets = _split(sessions, parts[name], scope.sure)
        least = 0 if any_share and scope.sure else _WORTH_A_WARNING
        if share <= (MOST if scope.noun == DATES and not found else least):
            continue
        if found and baskets:
            found.columns.append(name)
        elif not found and (baskets or scope.sure):
            found = Reuse(share, scope.noun, [name], baskets)
        else:
            continue
        sessions = parts[name]
    return found


def _varies(codes: np.ndarray, starts: np.ndarray) -> bool:
    changes = np.append(False, (codes[1:] != codes[:-1]) & (codes[1:] != MISSING))
    changes[starts] = False
    return bool(changes.any())


def _split(sessions: np.ndarray, parts: np.ndarray, sure: bool) -> tuple[float, bool]:
    """The share of sessions that fall into parts, and whether those look like sessions too."""
    owner = np.zeros(parts.max() + 1, np.int64)
    owner[parts] = sessions
    rows, sizes, split = np.bincount(sessions), np.bincount(parts), np.bincount(owner) > 1
    if not split.any():
        return 0.0, False
    # By rows too: a few ids that everyone uses can hold most of a file.
    share = max(split[rows > 1].mean(), rows[split].sum() / rows[rows > 1].sum())
    baskets = split[owner] & (sizes > 1)
    surplus = baskets.sum() - len(np.unique(owner[baskets]))
    enough = surplus >= (1 if sure else 2) and 3 * sizes[baskets].sum() > rows[split].sum()
    return float(share), bool(enough)
