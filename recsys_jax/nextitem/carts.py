"""What a scorer is asked, and what it answers."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from recsys_jax.datasets.sessions import MAX_LENGTH, Sessions

LONGEST_CART = MAX_LENGTH - 1


@dataclasses.dataclass(frozen=True, eq=False)
class Carts:
    """Cart `c` is `items[starts[c]:stops[c]]`. The carts of one session share their start."""

    items: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    # Of each cart's session, as in `FitInputs`, where they are known.
    times: np.ndarray | None = None
    customers: np.ndarray | None = None

    @classmethod
    def before_targets(cls, sessions: Sessions, last_only: bool = False) -> "Carts":
        """One cart for each target, which is `items[stops]` and so outside the cart."""
        if last_only:
            return cls(sessions.items, sessions.offsets[:-1], sessions.offsets[1:] - 1)
        starts = np.repeat(sessions.offsets[:-1], sessions.lengths - 1)
        return cls(sessions.items, starts, sessions.events_with_a_next() + 1)

    @classmethod
    def whole(cls, sessions: Sessions) -> "Carts":
        """One cart for each session. A long one keeps its latest items."""
        stops = sessions.offsets[1:]
        return cls(sessions.items, np.maximum(sessions.offsets[:-1], stops - LONGEST_CART), stops)

    @classmethod
    def empty(cls, count: int, times: np.ndarray | None, customers: np.ndarray | None) -> "Carts":
        nowhere = np.zeros(count, int)
        return cls(np.zeros(0, np.int32), nowhere, nowhere, times, customers)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """One cart for each customer and time, and each cart's place among those."""
        assert self.times is not None and self.customers is not None
        ticks = np.unique(self.times, return_inverse=True)[1]
        keys = self.customers.astype(np.int64) * len(self) + ticks
        return np.unique(keys, return_index=True, return_inverse=True)[1:]

    def __len__(self) -> int:
        return len(self.stops)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.items[a:b] for a, b in zip(self.starts, self.stops, strict=True))

    @property
    def lengths(self) -> np.ndarray:
        return self.stops - self.starts

    def take(self, chosen: np.ndarray | slice) -> "Carts":
        times, customers = (None if a is None else a[chosen] for a in (self.times, self.customers))
        return Carts(self.items, self.starts[chosen], self.stops[chosen], times, customers)

    def latest(self, most: int) -> "Carts":
        return dataclasses.replace(self, starts=np.maximum(self.starts, self.stops - most))

    def pieces(self, size: int) -> Iterator["Carts"]:
        return (self.take(slice(at, at + size)) for at in range(0, len(self), size))


class Ranking(NamedTuple):
    """The best items for each cart, best first. Among equal scores the lower index comes first."""

    items: np.ndarray  # [carts, k]
    scores: np.ndarray  # [carts, k]

    @classmethod
    def concatenate(cls, parts: Iterable["Ranking"]) -> "Ranking":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))
