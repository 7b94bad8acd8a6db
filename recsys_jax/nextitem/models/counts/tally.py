"""What is counted. Two tallies add up to the tally of both their sets of sessions.

Shapes: V items, P pairs.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_jax.datasets.sessions import Sessions
from recsys_jax.monitor import prefixed, within

# Of the pair (a, b): how often b comes directly after a, two places after, and directly before;
# the sums of 1 / distance with b after a, and with b before a; and the sum with b after a again,
# with each session weighted by its freshness.
NEXT, AFTER_NEXT, PREVIOUS, AHEAD, BEHIND, FRESH = KINDS = range(6)
# Up to so many items, a table with an entry for every possible pair is quicker than a search.
FEW_ITEMS = 5000
FRESH_SHARES = (0.05, 0.25)  # Freshness falls by a factor of e over this share of the sessions.
_MANY_PAIRS = 50_000  # Above this, a pair's freshness is stored in one byte.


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
        repeated = np.unique((first + gap)[a == b])
        return cls(
            sessions.item_counts(size).astype(np.float32),
            np.bincount(items[repeated], minlength=size).astype(np.float32),
            np.array([np.bincount(items, weights, size) for weights in fresh], np.float32),
            *_both_ways(keys, size, following, after_next, ahead, lately),
        )

    @classmethod
    def of_aggregate(cls, aggregate: Any) -> "Tally":
        """Nothing in it is fresh."""
        size = len(aggregate.events)
        keys, pairs = _both_ways(aggregate.pair_keys, size, *aggregate.pairs, 0)
        fresh = np.zeros((len(FRESH_SHARES), size), np.float32)
        events, repeats = aggregate.events.astype(np.float32), aggregate.repeats.astype(np.float32)
        return cls(events, repeats, fresh, keys, pairs)

    def packed(self) -> dict[str, np.ndarray]:
        """Each pair in the order in which it occurred, with a code for its set of counts."""
        forward = np.flatnonzero(self.pairs[AHEAD])
        counts = np.ascontiguousarray(self.pairs[np.c_[[NEXT, AFTER_NEXT, AHEAD]], forward].T)
        rows = pa.Array.from_buffers(pa.binary(12), len(counts), [None, pa.py_buffer(counts)])
        coded, fresh = rows.dictionary_encode(), self.pairs[FRESH, forward]
        distinct = np.frombuffer(b"".join(coded.dictionary.to_pylist()), np.float32)
        if len(forward) > _MANY_PAIRS:
            fresh = np.rint(255 * np.sqrt(fresh / counts[:, 2])).astype(np.uint8)
        return {
            **{name: getattr(self, name) for name in ("items", "repeats", "fresh_items")},
            **prefixed("keys/", packed_keys(self.pair_keys[forward])),
            "counts": distinct.reshape(-1, 3),
            "codes": narrow(coded.indices.to_numpy()),
            "fresh": fresh,
        }

    @classmethod
    def unpacked(cls, arrays: Mapping[str, np.ndarray]) -> "Tally":
        counts, fresh = arrays["counts"][arrays["codes"]].T, arrays["fresh"]
        if fresh.dtype == np.uint8:
            fresh = (fresh / np.float32(255)) ** 2 * counts[2]
        keys, items = unpacked_keys(within("keys/", arrays)), arrays["items"]
        pairs = _both_ways(keys, len(items), *counts, fresh)
        return cls(items, arrays["repeats"], arrays["fresh_items"], *pairs)

    def widened(self, size: int) -> "Tally":
        more = size - len(self.items)
        return Tally(
            np.pad(self.items, (0, more)),
            np.pad(self.repeats, (0, more)),
            np.pad(self.fresh_items, ((0, 0), (0, more))),
            self.pair_keys + self.pair_keys // len(self.items) * more,
            self.pairs,
        )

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


def _both_ways(keys: np.ndarray, size: int, *counts: Any) -> tuple[np.ndarray, np.ndarray]:
    """A tally's keys and pairs, from the counts NEXT, AFTER_NEXT, AHEAD and FRESH."""
    pair_keys, place = _distinct(np.append(keys, keys % size * size + keys // size), size)
    pairs = np.zeros((len(KINDS), len(pair_keys)), np.float32)
    forward, backward = np.split(place, 2)
    for kind, values in zip((NEXT, AFTER_NEXT, AHEAD, FRESH), counts, strict=True):
        pairs[kind, forward] = values
    pairs[PREVIOUS, backward], pairs[BEHIND, backward] = counts[0], counts[2]
    return pair_keys, pairs


def narrow(whole: np.ndarray) -> np.ndarray:
    """Whole numbers from 0, in the smallest type that holds them."""
    return whole.astype(np.min_scalar_type(int(whole.max(initial=0))))


def packed_keys(keys: np.ndarray) -> dict[str, np.ndarray]:
    """Ascending keys as their steps, with the 16 low bits apart from the seldom needed rest."""
    steps = np.diff(keys, prepend=0).view(np.uint64)
    high = steps >> np.uint64(16)
    far = high > 0
    return {"low": steps.astype(np.uint16), "far": np.packbits(far), "high": narrow(high[far])}


def unpacked_keys(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    steps = arrays["low"].astype(np.int64)
    far = np.unpackbits(arrays["far"], count=len(steps)).view(bool)
    steps[far] += arrays["high"].astype(np.int64) << 16
    return np.cumsum(steps)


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
