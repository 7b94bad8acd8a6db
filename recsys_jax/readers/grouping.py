"""Array steps on rows that stand together by session. `starts` holds each session's first row."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np

_ROWS_SORTED_AT_ONCE = 1 << 14


def stable_order(codes: np.ndarray) -> np.ndarray:
    """A stable argsort of 32-bit codes. Sorting them with their row numbers is faster."""
    keys = codes.astype(np.int64)
    keys <<= 32
    keys |= np.arange(len(codes), dtype=np.int32)
    keys.sort()
    return keys.astype(np.int32)


def group_starts(*keys: np.ndarray) -> np.ndarray:
    new = np.zeros(len(keys[0]), bool)
    new[:1] = True
    for key in keys:
        new[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(new)


def lengths_of(starts: np.ndarray, rows: int) -> np.ndarray:
    return np.diff(starts, append=rows)


def filled(values: np.ndarray, known: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """A row without a value takes the last one above it in its session, or else the first."""
    if known.all():
        return values
    rows, lengths = np.arange(len(values), dtype=np.int32), lengths_of(starts, len(values))
    first = np.minimum.reduceat(np.where(known, rows, len(values)), starts)
    first = np.repeat(np.where(first < len(values), first, starts).astype(np.int32), lengths)
    return values[np.maximum(np.maximum.accumulate(np.where(known, rows, 0)), first)]


def order_within(starts: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """Sorts each session by the keys, ties as they stand. Short stretches stay in the cache."""
    rows = len(keys[0])
    order = np.arange(rows, dtype=np.int32)
    group = np.repeat(np.arange(len(starts), dtype=np.int32), lengths_of(starts, rows))

    def sort(stretch: slice) -> None:
        own = [key[stretch] for key in (group, *keys)]
        packed = _packed(*own) if len(keys) == 1 else None
        places = np.lexsort(own[::-1]) if packed is None else np.sort(packed) % len(packed)
        order[stretch] = stretch.start + places

    cuts = [*np.unique(starts[group[::_ROWS_SORTED_AT_ONCE]]), rows]
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(sort, itertools.starmap(slice, itertools.pairwise(cuts))))
    return order


def _packed(groups: np.ndarray, values: np.ndarray) -> np.ndarray | None:
    """Group, value and place as one integer, which sorts many times faster. None if it cannot."""
    values, groups = values - values.min(), groups - groups[0]
    span = values.max() + 1
    if not (
        span * (groups[-1] + 1) * len(values) < 2**62 and np.array_equal(values, values.round())
    ):
        return None
    keys = groups.astype(np.int64) * int(span) + values.astype(np.int64)
    return keys * len(values) + np.arange(len(values))
