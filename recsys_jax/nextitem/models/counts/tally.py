"""What is counted. Two tallies add up to the tally of both their sets of sessions.

Shapes: V items, P pairs.
"""

import dataclasses
from typing import Any

import numpy as np

from recsys_jax.datasets.sessions import Sessions

# Of the pair (a, b): how often b comes directly after a, two places after, and directly before;
# the sums of 1 / distance with b after a, and with b before a; and the sum with b after a again,
# with each session weighted by its freshness.
NEXT, AFTER_NEXT, PREVIOUS, AHEAD, BEHIND, FRESH = KINDS = range(6)
# Up to so many items, a table with an entry for every possible pair is quicker than a search.
FEW_ITEMS = 5000
FRESH_SHARES = (0.05, 0.25)  # Freshness falls by a factor of e over this share of the sessions.


@dataclasses.dataclass(frozen=True, eq=False)
class Tally:
    """It holds no session, customer or time. With the pair (a, b) it also holds (b, a)."""

    items: np.ndarray  # [V]: events
    repeats: np.ndarray  # [V]: events that repeat an item within the window
    fresh_items: np.ndarray  # [FRESH_SHARES, V]: events, weighted by their session's freshness
    pair_keys: np.ndarray  # [P]: a * V + b, ascending
    pairs: np.ndarray  # [KINDS, P]

    @classmethod
    def of(
        cls, sessions: Sessions, size: int, window: int, times: np.ndarray | None = None
    ) -> "Tally":
        """Without `times`, no session is fresh."""
        items = sessions.items.astype(np.int64)
        fresh = freshness(times, len(sessions))[:, sessions.session_of_events()]
        first, gap = sessions.pairs(window)
        a, b = items[first], items[first + gap]
        keys, pair = _distinct(a * size + b, size)
        following, after_next, ahead, lately = (
            np.bincount(pair, weights, len(keys))
            for weights in (gap == 1, gap == 2, 1 / gap, fresh[-1, first] / gap)
        )
        pair_keys, place = _distinct(
            np.concatenate([keys, keys % size * size + keys // size]), size
        )
        pairs = np.zeros((len(KINDS), len(pair_keys)), np.float32)
        forward, backward = np.split(place, 2)
        pairs[NEXT, forward], pairs[AFTER_NEXT, forward] = following, after_next
        pairs[AHEAD, forward], pairs[FRESH, forward] = ahead, lately
        pairs[PREVIOUS, backward], pairs[BEHIND, backward] = following, ahead
        repeated = np.unique((first + gap)[a == b])
        return cls(
            sessions.item_counts(size).astype(np.float32),
            np.bincount(items[repeated], minlength=size).astype(np.float32),
            np.array([np.bincount(items, weights, size) for weights in fresh], np.float32),
            pair_keys,
            pairs,
        )

    @classmethod
    def of_aggregate(cls, aggregate: Any) -> "Tally":
        """Nothing in it is fresh."""
        size = len(aggregate.events)
        a, b = np.divmod(aggregate.pair_keys, size)
        keys, places = _distinct(np.append(aggregate.pair_keys, b * size + a), size)
        forward, backward = np.split(places, 2)
        pairs = np.zeros((len(KINDS), len(keys)), np.float32)
        pairs[np.c_[[NEXT, AFTER_NEXT, AHEAD]], forward] = aggregate.pairs
        pairs[np.c_[[PREVIOUS, BEHIND]], backward] = aggregate.pairs[[0, 2]]
        fresh = np.zeros((len(FRESH_SHARES), size), np.float32)
        events, repeats = aggregate.events.astype(np.float32), aggregate.repeats.astype(np.float32)
        return cls(events, repeats, fresh, keys, pairs)

    def __add__(self, other: "Tally") -> "Tally":
        both = np.concatenate([self.pair_keys, other.pair_keys])
        pair_keys, place = _distinct(both, len(self.items))
        pairs = np.zeros((len(KINDS), len(pair_keys)), np.float32)
        pairs[:, place[: len(self.pair_keys)]] = self.pairs
        pairs[:, place[len(self.pair_keys) :]] += other.pairs
        return Tally(
            self.items + other.items,
            self.repeats + other.repeats,
            self.fresh_items + other.fresh_items,
            pair_keys,
            pairs,
        )


def freshness(times: np.ndarray | None, count: int) -> np.ndarray:
    """[FRESH_SHARES, sessions]. Only the times' order matters, so ranks serve as dates do."""
    if times is None:
        return np.zeros((len(FRESH_SHARES), count))
    dated = np.sort(times[~np.isnan(times)])
    newer = (len(dated) - np.searchsorted(dated, times, "right")) / count
    return np.exp(-newer / np.array(FRESH_SHARES)[:, None]) * ~np.isnan(times)


def places_of(pair_keys: np.ndarray, size: int) -> np.ndarray:
    """[V * V]: each pair's place among `pair_keys` from 1, or else 0."""
    places = np.zeros(size * size, np.int32)
    places[pair_keys] = np.arange(1, len(pair_keys) + 1)
    return places


def _distinct(keys: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys, and each key's place among them."""
    if size > FEW_ITEMS:
        return np.unique(keys, return_inverse=True)
    occurs = np.zeros(size * size, bool)
    occurs[keys] = True
    distinct = np.flatnonzero(occurs)
    return distinct, places_of(distinct, size)[keys] - 1
