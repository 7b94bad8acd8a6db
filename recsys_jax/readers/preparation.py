"""Events to sessions: in time order, without one-item sessions, and cut to `--max_length`."""

import numpy as np

from recsys_jax.datasets.session_data import SessionData
from recsys_jax.datasets.sessions import MIN_LENGTH, Sessions
from recsys_jax.datasets.vocabulary import Vocabulary
from recsys_jax.errors import InputError
from recsys_jax.readers import limits
from recsys_jax.readers.account import empty
from recsys_jax.readers.columns import SIMULATED_MARK
from recsys_jax.readers.events import TIMES, Events
from recsys_jax.readers.grouping import lengths_of, order_within
from recsys_jax.readers.ids import renumbered
from recsys_jax.readers.rows import Tables
from recsys_jax.readers.session_reader import UNKNOWN_MARKET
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
    ends = np.maximum.reduceat(arrays["time"], starts)[long_enough] if events.dated else None
    items, times = in_order(events, starts, tables)
    if options.shuffle_within_sessions:
        items = items[order_within(starts, generator("within sessions").random(len(items)))]
        account.order = "shuffled within sessions"
    kept_lengths = np.where(long_enough, np.minimum(lengths, longest), 0)
    kept_then_dropped = np.stack([kept_lengths, lengths - kept_lengths], axis=1).ravel()
    items = items[np.repeat(np.tile([True, False], len(starts)), kept_then_dropped)]
    items, item_ids = renumbered(items, events.ids["item"])
    first = starts[long_enough]
    market_of, markets = renumbered(arrays["market"][first], events.ids["market"])
    customers = customer_ids = None
    if len(events.ids.get("customer", ())):
        customers, customer_ids = renumbered(
            np.maximum.reduceat(arrays["customer"], starts)[long_enough], events.ids["customer"]
        )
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
    return SessionData(
        name=name,
        sessions=Sessions.from_lengths(items, kept_lengths[long_enough]),
        vocabulary=Vocabulary(item_ids),
        markets=names,
        market_of=market_of,
        session_ids=events.ids["session"].take(arrays["session"][first]),
        times=times,
        end_times=None if times is None else ends,
        customers=customers,
        customer_ids=customer_ids,
        simulated=SIMULATED_MARK in account.unused_columns,
        warnings=tuple(account.warnings),
    )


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
    if not np.array_equal(*ordered):
        raise InputError(
            f"In {label}, {doubt}, and the order of the events depends on it. {DATE_ORDER_CURE}"
        )
    account.warnings.append(
        f"In {name}, {doubt}. The order within sessions is the same both ways, but the sessions "
        f"cannot be dated, as a temporal split needs. {DATE_ORDER_CURE}"
    )
    return ordered[0], None
