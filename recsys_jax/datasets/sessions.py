"""Sessions stored flat, with offsets."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

MIN_LENGTH = 2
MAX_LENGTH = 64  # the default of --max_length


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each pair, end to end."""
    ends = np.cumsum(lengths, dtype=np.int64)
    return np.repeat(starts - (ends - lengths), lengths) + np.arange(ends[-1] if len(ends) else 0)


@dataclasses.dataclass(frozen=True, eq=False)
class Sessions:
    """Session `s` is `items[offsets[s]:offsets[s + 1]]`: indices into a vocabulary, in order."""

    items: np.ndarray  # int32 [events]
    offsets: np.ndarray  # int64 [sessions + 1]

    @classmethod
    def from_lengths(cls, items: np.ndarray, lengths: np.ndarray) -> "Sessions":
        offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        return cls(np.asarray(items, np.int32), offsets)

    @classmethod
    def from_lists(cls, lists: Sequence[Sequence[int]]) -> "Sessions":
        items = np.fromiter(itertools.chain.from_iterable(lists), np.int32)
        return cls.from_lengths(items, np.array([len(one) for one in lists], np.int64))

    @classmethod
    def concatenate(cls, parts: Iterable["Sessions"]) -> "Sessions":
        items, lengths = zip(*((part.items, part.lengths) for part in parts), strict=True)
        return cls.from_lengths(np.concatenate(items), np.concatenate(lengths))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, session: int | slice) -> Any:
        if isinstance(session, slice):
            return self.take(np.arange(len(self))[session])
        session = range(len(self))[session]
        return self.items[self.offsets[session] : self.offsets[session + 1]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.items[a:b] for a, b in itertools.pairwise(self.offsets.tolist()))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def target_count(self) -> int:
        """Every event but a session's first is a target."""
        return len(self.items) - len(self)

    def take(self, chosen: np.ndarray) -> "Sessions":
        """The sessions at the given indices, in that order."""
        starts = self.offsets[chosen]
        lengths = self.offsets[chosen + 1] - starts
        return Sessions.from_lengths(self.items[ranges(starts, lengths)], lengths)

    def first(self, count: int) -> "Sessions":
        """Each session's first `count` items."""
        if self.lengths.max(initial=0) <= count:
            return self
        lengths = np.minimum(self.lengths, count)
        return Sessions.from_lengths(self.items[ranges(self.offsets[:-1], lengths)], lengths)

    def distinct(self) -> "Sessions":
        """Each item once, where it first stood. Negative ones, which are unknown, are left out."""
        session = self.session_of_events()
        keys = session * (int(self.items.max(initial=0)) + 2) + self.items
        kept = np.sort(np.unique(keys, return_index=True)[1])
        kept = kept[self.items[kept] >= 0]
        lengths = np.bincount(session[kept], minlength=len(self))
        return Sessions.from_lengths(self.items[kept], lengths)

    def without_last(self) -> "Sessions":
        return Sessions.from_lengths(self.items[self.events_with_a_next()], self.lengths - 1)

    def session_of_events(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), self.lengths)

    def events_with_a_next(self) -> np.ndarray:
        """The position in `items` of every event but a session's last."""
        return ranges(self.offsets[:-1], self.lengths - 1)

    def pairs(self, window: int) -> tuple[np.ndarray, np.ndarray]:
        """Every two events of a session within `window` places: the first's place, and the gap."""
        gaps = np.arange(1, window + 1)
        firsts = [ranges(self.offsets[:-1], np.maximum(self.lengths - gap, 0)) for gap in gaps]
        return np.concatenate(firsts), np.repeat(gaps, [len(first) for first in firsts])

    def item_counts(self, catalogue_size: int) -> np.ndarray:
        return np.bincount(self.items, minlength=catalogue_size)
