"""Expired orders as counts of items and of pairs of items, with no customer, order or time.

`minimize` folds orders by these rules, and `retention` replays them. Shapes: V items, P pairs.
"""

import dataclasses
import functools
import zlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets.session_data import market_key
from recsys_jax.datasets.sessions import Sessions
from recsys_jax.datasets.vocabulary import Vocabulary
from recsys_jax.seeds import digest, generator

FORMAT_VERSION = 1
WINDOW = 6  # The most places apart at which two items are a pair. It is part of the format.
_WHOLE = 60  # Every distance within the window divides it, so a fold's sums are exact.
_OF_PAIRS = ("next", "after_next", "nearness")
_SCHEMA = pa.schema(
    dict.fromkeys(("market", "item", "later_item"), pa.string())
    | dict.fromkeys(("events", "repeats", "next", "after_next"), pa.int64())
    | {"nearness": pa.float64()},
    metadata={"format_version": str(FORMAT_VERSION)},
)

MIN_CUSTOMERS_HELP = (
    "From how many different customers each addition to a count of the aggregate must come. This "
    "is a threshold, not differential privacy."
)
FOLD_DAYS_HELP = (
    "The days of orders that are folded together. With 0, and at most, as many as are kept."
)
COUNT_ORDERS_HELP = (
    "Allow an aggregate of data without customers. Its threshold then counts orders."
)
LIMITS = (
    "The aggregate rests on a threshold, not on differential privacy. Whether it is still personal "
    "data is for you to judge.",
    "Orders are folded a stretch at a time, just before its first order expires. One customer's "
    "part in what was folded cannot be taken out later.",
)


def threshold_warnings(min_customers: int, by_customer: bool) -> list[str]:
    found = []
    if not by_customer:
        found.append(
            "The data names no customers, so orders are counted instead: an item or pair enters "
            f"the aggregate if {min_customers} orders share it, though one person may have placed "
            "them all."
        )
    if min_customers == 1:
        found.append("With a threshold of 1, the aggregate holds what only one customer bought.")
    return found


class Orders(NamedTuple):
    sessions: Sessions
    buyers: np.ndarray  # A negative one is unknown, may be any of the others, and is not counted.
    days: np.ndarray  # of each order's last event

    def take(self, chosen: np.ndarray) -> "Orders":
        return Orders(self.sessions.take(chosen), self.buyers[chosen], self.days[chosen])

    def shuffled(self, chosen: np.ndarray, ids: pa.Array) -> "Orders":
        """The items of the `chosen` orders in a random order, which depends only on the order's day
        and on which items it has. So a later run finds the same.
        """
        if not chosen.any():
            return self
        items, order = self.sessions.items, self.sessions.session_of_events()
        marks = np.array([zlib.crc32(one.encode()) for one in ids.to_pylist()], np.int64)[items]
        by_mark = np.lexsort((marks, order))
        place = np.arange(len(items)) - self.sessions.offsets[order]
        start = (np.bincount(order, marks, len(chosen)) + 97 * self.days).astype(np.int64)
        draws = generator("folded orders").random(1 << 16).take(start[order] + place, mode="wrap")
        mixed = items[by_mark][np.lexsort((draws, order))]
        sessions = Sessions(np.where(chosen[order], mixed, items), self.sessions.offsets)
        return self._replace(sessions=sessions)


@dataclasses.dataclass(frozen=True, eq=False)
class Aggregate:
    """Of one market."""

    events: np.ndarray  # [V]
    repeats: np.ndarray  # [V]: events that repeat an item within the window
    pair_keys: np.ndarray  # [P]: a * V + b, ascending, where b came after a
    pairs: np.ndarray  # [3, P]: how often directly after, two places after; the sum of 1 / distance

    @classmethod
    def empty(cls, size: int) -> "Aggregate":
        nothing = np.zeros(size, np.int64)
        return cls(nothing, nothing, nothing[:0], np.zeros((len(_OF_PAIRS), 0)))

    @classmethod
    def of(cls, orders: Orders, size: int, min_customers: int = 1) -> "Aggregate":
        """Each count is 0 unless it comes from `min_customers` different customers.

        Where it takes both orders of a pair to find that many, each gets half of their sum.
        """
        items = orders.sessions.items.astype(np.int64)
        buyers = orders.buyers[orders.sessions.session_of_events()]
        span = buyers.max(initial=0) + 1

        def shared(entries: np.ndarray, at: np.ndarray, count: int, weights: Any = None) -> Any:
            counts, known = np.bincount(entries, weights, count), buyers[at] >= 0
            if min_customers == 1:
                return counts
            sales = np.sort(entries[known] * span + buyers[at][known])
            distinct = sales[np.diff(sales, prepend=-1) > 0]
            return counts * (np.bincount(distinct // span, minlength=count) >= min_customers)

        first, gap = orders.sessions.pairs(WINDOW)
        a, b = items[first], items[first + gap]
        keys, pair, turned = _with_turned(a * size + b, size)
        either_way = np.minimum(np.arange(len(keys)), turned)

        def of_pairs(chosen: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
            own = shared(pair[chosen], first[chosen], len(keys), weights)
            both = shared(either_way[pair[chosen]], first[chosen], len(keys), weights)
            return np.where(own + own[turned] > 0, own, both[either_way] // 2)

        nearness = of_pairs(gap > 0, _WHOLE // gap) / _WHOLE
        pairs = np.array([of_pairs(gap == 1), of_pairs(gap == 2), nearness])
        again = np.unique((first + gap)[a == b])
        events = shared(items, np.arange(len(items)), size)
        return _tidied(events, shared(items[again], again, size), keys, pairs)

    @property
    def size(self) -> int:
        return len(self.events)

    def fingerprint(self) -> str:
        return digest(self.events, self.repeats, self.pair_keys, self.pairs)

    def __sub__(self, part: "Aggregate") -> "Aggregate":
        keys, _, mine, theirs = self._beside(part)
        pairs = np.maximum(mine - theirs, 0)
        return _tidied(self.events - part.events, self.repeats - part.repeats, keys, pairs)

    def part_of(self, orders: Orders) -> "Aggregate":
        """What `orders` gave to these counts, which are of one fold that they were in."""
        whole = Aggregate.of(orders, self.size)
        keys, turned, mine, theirs = self._beside(whole)
        halved = np.maximum(theirs - mine, 0) * (mine > 0)  # That went to the pair's other order.
        return _tidied(
            np.minimum(self.events, whole.events),
            np.minimum(self.repeats, whole.repeats),
            keys,
            np.minimum(mine, theirs + halved[:, turned]),
        )

    def _beside(self, other: "Aggregate") -> tuple[np.ndarray, ...]:
        """The pairs of both, the place of each turned round, and the counts of both."""
        keys, places, turned = _with_turned(np.append(self.pair_keys, other.pair_keys), self.size)
        mine, theirs = np.zeros((2, len(_OF_PAIRS), len(keys)))
        mine[:, places[: len(self.pair_keys)]] = self.pairs
        theirs[:, places[len(self.pair_keys) :]] = other.pairs
        return keys, turned, mine, theirs

    def renumbered(self, new_index: np.ndarray, size: int) -> "Aggregate":
        """`new_index` [V] matters only for the items that are counted here."""
        used = np.flatnonzero(self.events)
        events, repeats = (
            np.bincount(new_index[used], counts[used], size).astype(np.int64)
            for counts in (self.events, self.repeats)
        )
        a, b = (new_index[one].astype(np.int64) for one in np.divmod(self.pair_keys, self.size))
        return _summed(events, repeats, a * size + b, self.pairs)

    @classmethod
    def from_rows(cls, rows: pa.Table, vocabulary: Vocabulary) -> "Aggregate":
        """The rows of several markets add up. The vocabulary is one from `widened`."""

        def encoded(ids: pa.ChunkedArray) -> np.ndarray:
            coded = ids.combine_chunks().dictionary_encode()
            index = vocabulary.encode(coded.dictionary.to_pylist()).astype(np.int64)
            return index[coded.indices.to_numpy()]

        size, of_pair = len(vocabulary), pc.is_valid(rows["later_item"])
        items, pairs = rows.filter(pc.invert(of_pair)), rows.filter(of_pair)
        events, repeats = (
            np.bincount(encoded(items["item"]), items[name].to_numpy(), size).astype(np.int64)
            for name in ("events", "repeats")
        )
        keys = encoded(pairs["item"]) * size + encoded(pairs["later_item"])
        return _summed(events, repeats, keys, np.array([pairs[n].to_numpy() for n in _OF_PAIRS]))


class Fold(NamedTuple):
    total: Aggregate
    of_kept: Aggregate  # what the orders that are still kept have added to it
    folded: np.ndarray  # whether each order was folded


def stretch_days(keep_days: int, fold_days: int, min_customers: int) -> int:
    """A stretch is no longer than the days that are kept, so it has ended when it is due.

    Without a threshold to meet, no order need be folded before it expires.
    """
    return 1 if min_customers == 1 else min(fold_days or keep_days, keep_days)


def fold(total: Aggregate, orders: Orders, cut_off: int, length: int, min_customers: int) -> Fold:
    """Adds to `total` each stretch of days in which one of the `orders` is before the cut-off.

    Stretches are counted from 1970 and folded one by one, so it makes no difference how often this
    is called.
    """
    stretches, expired = orders.days // length, orders.days < cut_off
    due, parts = np.unique(stretches[expired]), [total]
    for stretch in due:
        own = orders.take(np.flatnonzero(stretches == stretch))
        parts.append(Aggregate.of(own, total.size, min_customers))
    folded = np.isin(stretches, due)
    still_kept = orders.take(np.flatnonzero(folded & ~expired))  # All are in the last stretch.
    of_kept = parts[-1].part_of(still_kept) if len(due) else Aggregate.empty(total.size)
    return Fold(summed(parts), of_kept, folded)


def summed(parts: Sequence[Aggregate]) -> Aggregate:
    return _summed(
        functools.reduce(np.add, (part.events for part in parts)),
        functools.reduce(np.add, (part.repeats for part in parts)),
        np.concatenate([part.pair_keys for part in parts]),
        np.hstack([part.pairs for part in parts]),
    )


def as_rows(by_market: Mapping[str, Aggregate], vocabulary: Vocabulary) -> pa.Table:
    """A row for each item, and one for each pair. They are sorted by id, which tells no time."""
    tables, ids = [no_rows()], vocabulary.ids
    for market, one in by_market.items():
        used, (a, b) = np.flatnonzero(one.events), np.divmod(one.pair_keys, one.size)
        items = {"item": ids.take(used), "events": one.events[used], "repeats": one.repeats[used]}
        pairs = {"item": ids.take(a), "later_item": ids.take(b)}
        for given in (items, pairs | dict(zip(_OF_PAIRS, one.pairs, strict=True))):
            count = len(given["item"])
            given["market"] = pa.repeat(market, count)
            columns = {name: given.get(name, pa.nulls(count)) for name in _SCHEMA.names}
            tables.append(pa.table(columns).cast(_SCHEMA))
    return pa.concat_tables(tables).sort_by([(name, "ascending") for name in _SCHEMA.names[:3]])


def no_rows() -> pa.Table:
    return _SCHEMA.empty_table()


def markets_of(rows: pa.Table) -> list[str]:
    return pc.unique(rows["market"]).to_pylist()


def in_markets(rows: pa.Table, markets: Collection[str]) -> pa.Table:
    wanted = set(map(market_key, markets))
    names = [name for name in markets_of(rows) if market_key(name) in wanted]
    return rows.filter(pc.is_in(rows["market"], pa.array(names, pa.string())))


def widened(vocabulary: Vocabulary, rows: pa.Table) -> Vocabulary:
    """With the items that only an aggregate's rows have, at the end."""
    ids = pc.unique(rows["item"])
    missing = ids.filter(vocabulary.encode(ids.to_pylist()) < 0)
    return Vocabulary(pa.concat_arrays([vocabulary.ids.cast(pa.string()), missing]))


def _summed(
    events: np.ndarray, repeats: np.ndarray, keys: np.ndarray, pairs: np.ndarray
) -> Aggregate:
    distinct, place = np.unique(keys, return_inverse=True)
    sums = np.array([np.bincount(place, row, len(distinct)) for row in pairs], float)
    return Aggregate(events, repeats, distinct, sums)


def _tidied(
    events: np.ndarray, repeats: np.ndarray, keys: np.ndarray, pairs: np.ndarray
) -> Aggregate:
    """Without the pairs that have no count, or an item that has none."""
    used = (pairs[-1] > 0.5 / _WHOLE) & events[np.array(np.divmod(keys, len(events)))].all(axis=0)
    return Aggregate(events, repeats * (events > 0), keys[used], pairs[:, used])


def _with_turned(keys: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct pairs in both their orders, each key's place, and each pair's other order's."""
    given, places = np.unique(keys, return_inverse=True)
    distinct, both = np.unique(
        np.append(given, given % size * size + given // size), return_inverse=True
    )
    forward, backward = np.split(both, 2)
    turned = np.empty(len(distinct), np.intp)
    turned[forward], turned[backward] = backward, forward
    return distinct, forward[places], turned
