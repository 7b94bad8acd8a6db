"""What a customer's earlier orders, and the habits of all customers, say about each candidate.

Shapes: C carts, M candidates a cart, V items, U moments (a customer at a time), E entries (an item
that was bought before a moment).
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse

from recsys_jax.datasets.sessions import ranges
from recsys_jax.nextitem.carts import Carts
from recsys_jax.nextitem.models import sparse_rows
from recsys_jax.nextitem.models.counts.tally import freshness
from recsys_jax.nextitem.models.sparse_rows import NO_ITEM, from_rows, largest
from recsys_jax.nextitem.past import Past

_ORDERS = 64  # A customer's latest, which have a bit each. Earlier ones play no part.
_FADING = 0.8  # From one order to the one before.
_VOTERS, _ALIKE = 48, 60  # A customer's items that vote, and the items that each votes for.
_FEWEST_SHARED = 2  # Two items that met only once are not related.
_ROWS_AT_ONCE = 2048
_CART_ITEMS = 4
# Of an item: its buyers; its fresh and its recent orders; its share in those, and in all orders;
# how often its buyers buy it again, and after how long.
BUYERS, FRESH, RECENT, FRESH_SHARE, RECENT_SHARE, SHARE, RETURNS, INTERVAL = range(8)


class Memory(NamedTuple):
    """The entries ascend by moment and item. Times are the seconds before the moment."""

    orders: np.ndarray  # [U]: how many there were
    idle: np.ndarray  # [U]: since the last
    faded: sparse.csr_array  # [U, V]: the item's orders, each counting less the older it is
    shares: np.ndarray  # [E]: the same, with each order's weight divided among its items
    keys: np.ndarray  # [E]: moment * V + item
    bits: np.ndarray  # [E]: bit n is set if the item was in the order n before the last
    age: np.ndarray  # [E]: the lowest of those bits
    place: np.ndarray  # [E]: where it stood in that order, among all the past's items
    since: np.ndarray  # [E]: since it was last bought
    span: np.ndarray  # [E]: from its first purchase to its last

    @classmethod
    def of(
        cls, past: Past, first: np.ndarray, stop: np.ndarray, now: np.ndarray, size: int
    ) -> "Memory":
        """From each moment's range of orders."""
        counts = np.minimum(stop - first, _ORDERS)
        moment, age = np.repeat(np.arange(len(stop)), counts), ranges(0 * counts, counts)
        order = stop[moment] - 1 - age
        lengths = past.orders.offsets[order + 1] - past.orders.offsets[order]
        places, of = (
            ranges(past.orders.offsets[order], lengths),
            np.arange(len(order)).repeat(lengths),
        )
        keys = moment[of] * size + past.orders.items[places]
        by_key = np.argsort(keys, kind="stable")
        keys, places, of = keys[by_key], places[by_key], of[by_key]
        newest = np.flatnonzero(np.diff(keys, prepend=-1))
        oldest = np.flatnonzero(np.diff(keys, append=-1))
        ago, age, keys = (now[moment] - past.ends[order])[of], age[of], keys[newest]
        bits = np.add.reduceat(np.uint64(1) << age.astype(np.uint64), newest)
        entries = np.bincount(keys // size, minlength=len(stop))
        faded = from_rows(np.add.reduceat(_FADING**age, newest), keys % size, entries, size)
        shares = np.add.reduceat(_FADING**age / lengths[of], newest)
        when = age[newest], places[newest], ago[newest], ago[oldest] - ago[newest]
        return cls(stop - first, now - past.ends[stop - 1], faded, shares, keys, bits, *when)


@dataclasses.dataclass(frozen=True, eq=False)
class Habits:
    """Of all customers together. It holds no customer, order or time."""

    pace: float  # The usual time between two of a customer's orders.
    items: np.ndarray  # [8, V]: BUYERS to INTERVAL
    alike: sparse.csr_array  # [V, V]: what else an item's buyers have bought lately
    following: sparse.csr_array  # [V, V]: what was in their next orders

    @classmethod
    def of(cls, past: Past, size: int) -> "Habits":
        orders, customers = past.orders, past.customers
        fresh = freshness(past.ends - past.latest(customers), len(orders))
        each = 1 / np.maximum(orders.lengths, 1)
        weights = np.array([*fresh, *fresh * each, each]).repeat(orders.lengths, axis=1)
        sales = [np.bincount(orders.items, one, size) for one in weights]
        first = np.flatnonzero((np.diff(customers, prepend=-2) > 0) & (customers >= 0))
        stop = np.searchsorted(customers, customers[first], "right")
        memory = Memory.of(past, first, stop, past.ends[stop - 1], size)

        def summed(values: np.ndarray | None = None) -> np.ndarray:
            return np.bincount(memory.faded.indices, values, size)

        buyers, again = summed(), np.bitwise_count(memory.bits) - 1
        chances = summed(np.floor(np.log2(memory.bits.astype(float))))  # Orders after the first.
        usual = (again.sum() + 1) / (chances.sum() + 2)
        returns = np.log((summed(again) + 20 * usual) / (chances + 20) / usual)
        interval = (summed(memory.span / past.pace) + 6) / (summed(again) + 3)
        items = [np.log1p(buyers), *map(_relative, sales), returns, np.log(interval)]
        bought = _once(largest(memory.faded, _VOTERS))
        short = orders.first(_VOTERS)
        ordered = from_rows(np.ones(len(short.items)), short.items, short.lengths, size)
        followed = np.flatnonzero((np.diff(customers) == 0) & (customers[1:] >= 0))
        following = _related(ordered[followed], ordered[followed + 1])
        return cls(past.pace, np.array(items, np.float32), _related(bought, bought), following)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Habits":
        tables = (sparse_rows.sparse_from_arrays(name, arrays) for name in ("alike", "following"))
        return cls(arrays["pace"].item(), arrays["items"], *tables)

    def arrays(self) -> dict[str, np.ndarray]:
        alike = sparse_rows.sparse_to_arrays("alike", self.alike)
        following = sparse_rows.sparse_to_arrays("following", self.following)
        return {"pace": np.array(self.pace), "items": self.items, **alike, **following}

    def widened(self, size: int) -> "Habits":
        """With further items, which nobody has bought."""
        for table in (tables := (self.alike.copy(), self.following.copy())):
            table.resize(size, size)
        return Habits(self.pace, np.pad(self.items, ((0, 0), (0, size - self.size))), *tables)

    @property
    def size(self) -> int:
        return self.items.shape[1]

    @functools.cached_property
    def popularity(self) -> np.ndarray:
        weight = np.expm1(self.items[[FRESH_SHARE, RECENT_SHARE]], dtype=float).sum(axis=0) + 0.01
        return weight / weight.sum()

    @functools.cached_property
    def by_popularity(self) -> np.ndarray:
        return np.argsort(-self.popularity, kind="stable")


def _relative(sales: np.ndarray) -> np.ndarray:
    """As a share, so that it means the same after more orders have been counted."""
    return np.log1p(1e4 * sales / max(sales.sum(), 1))


def _once(rows: sparse.csr_array) -> sparse.csr_array:
    return from_rows(np.ones(rows.nnz), rows.indices, np.diff(rows.indptr), rows.shape[1])


def _related(first: sparse.csr_array, second: sparse.csr_array) -> sparse.csr_array:
    """Each item's best cosines. They are cut in blocks, so memory does not grow with V squared."""
    by_item, blocks = first.T.tocsr(), []
    own, other = first.sum(axis=0) + 5, second.sum(axis=0) + 5
    for start in range(0, len(own), _ROWS_AT_ONCE):
        shared = by_item[start : start + _ROWS_AT_ONCE] @ second
        a, b = start + sparse_rows.row_of_entries(shared), shared.indices
        shared.data *= ((shared.data >= _FEWEST_SHARED) & (a != b)) / np.sqrt(own[a] * other[b])
        shared.eliminate_zeros()
        blocks.append(largest(shared, _ALIKE, rough=True))
    return sparse.vstack(blocks, format="csr")


class Recollection(NamedTuple):
    """Of the customers of some carts, each of whom has bought before."""

    habits: Habits
    memory: Memory
    moments: np.ndarray  # [C]
    votes: list[sparse.csr_array]  # [U, V] each

    @classmethod
    def of(cls, habits: Habits, past: Past, carts: Carts) -> "Recollection":
        assert carts.times is not None
        each, moments = carts.moments()
        first, stop = past.before(carts.take(each))
        memory = Memory.of(past, first, stop, carts.times[each], habits.size)
        voters = sparse_rows.normalised(largest(memory.faded, _VOTERS, rough=True))
        last = past.orders.take(stop - 1).first(_VOTERS)
        ordered = from_rows(
            1 / last.lengths.repeat(last.lengths), last.items, last.lengths, habits.size
        )
        votes = [
            (voters @ habits.alike).sorted_indices(),
            (ordered @ habits.following).sorted_indices(),
        ]
        return cls(habits, memory, moments, votes)

    def candidates(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """[C, most] each: the items that a plain rule expects, and its chances for them."""
        habits, rows = self.habits, len(self.memory.orders)
        popular = np.tile(habits.by_popularity[:most], (rows, 1))
        total = sparse_rows.from_padded(popular, 0.5 * habits.popularity[popular], habits.size)
        total += 0.3 * sparse_rows.normalised(self.memory.faded)
        total += 0.02 * (self.votes[0] + self.votes[1])
        items, chances = sparse_rows.padded(largest(total, most, rough=True), most)
        return items[self.moments], chances[self.moments]

    def describe(self, items: np.ndarray, latest: np.ndarray | None) -> tuple[list, list]:
        """The features [C, M] of the candidates, and those [C] of the carts.

        `latest` has the carts' items, the last first, unless the carts are empty.
        """
        memory, habits, (entry, bought) = self.memory, self.habits, self._entries(items)
        times, orders = (
            np.bitwise_count(memory.bits).astype(float),
            np.minimum(memory.orders, _ORDERS),
        )
        since = np.log(0.1 + memory.since / habits.pace)
        usual = np.exp(habits.items[INTERVAL, memory.faded.indices])
        due = since - np.log((memory.span / habits.pace + usual) / times)
        own = [np.ones(len(times)), np.log(times), times / orders[memory.keys // habits.size]]
        own += [
            memory.faded.data,
            np.sqrt(memory.shares),
            memory.age == 0,
            np.log1p(memory.age),
            since,
            due,
            abs(due),
        ]
        features = [*np.array(own, np.float32).take(entry, axis=1) * bought]
        features += [*habits.items[:INTERVAL].take(items, axis=1)]
        rows = self.moments.repeat(items.shape[1])
        features += [
            np.log1p(200 * v[rows, items.ravel()]).reshape(items.shape) for v in self.votes
        ]
        distinct = np.diff(memory.faded.indptr)
        events = np.add.reduceat(times, memory.faded.indptr[:-1])
        context = [np.log(memory.orders), np.log(distinct), np.log(events / distinct)]
        context += [np.log(events / orders), np.log(0.1 + memory.idle / habits.pace)]
        context = [one[self.moments] for one in context]
        if latest is None:
            return features, context
        in_cart, was_bought = self._entries(latest)
        length = (latest != NO_ITEM).sum(axis=1)
        context += [np.log(length), was_bought[:, 0], was_bought.sum(axis=1) / length]
        is_new = (items[:, :, None] != latest[:, None]).all(axis=2)
        return [
            *features,
            is_new,
            *self._together(entry, bought & is_new, in_cart, was_bought),
        ], context

    def _entries(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each item's entry, and whether it has one."""
        keys, wanted = self.memory.keys, self.moments[:, None] * self.habits.size + items
        entry = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        return entry, (keys[entry] == wanted) & (items != NO_ITEM)

    def _together(
        self, entry: np.ndarray, bought: np.ndarray, in_cart: np.ndarray, was_bought: np.ndarray
    ) -> list[np.ndarray]:
        """How often this customer ordered each candidate with the cart's items, and how close."""
        memory, (cart, at) = self.memory, np.nonzero(bought)
        own, theirs = entry[cart, at, None], in_cart[cart, :_CART_ITEMS]
        weight = was_bought[cart, :_CART_ITEMS] * 0.6 ** np.arange(_CART_ITEMS)
        both, either = (
            memory.bits[own] & memory.bits[theirs],
            memory.bits[own] | memory.bits[theirs],
        )
        shared = weight * np.bitwise_count(both) / np.bitwise_count(either)
        step = memory.place[own] - memory.place[theirs]
        near = weight * (memory.age[own] == memory.age[theirs]) / np.maximum(abs(step), 1)
        found = np.zeros((5, *entry.shape), np.float32)
        found[:, cart, at] = (
            shared[:, 0],
            shared.sum(1),
            near[:, 0],
            near.sum(1),
            near[:, 0] * (step[:, 0] > 0),
        )
        return [*found]
