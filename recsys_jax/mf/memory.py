"""How much memory a factorisation needs, how many lanes fit in it, and how it is paged."""

import ctypes
import sys
from typing import Any, NamedTuple

from recsys_jax import devices

_WORD_BYTES = 4
# Besides the loaded data: the shuffled copy, the held-out copy and one fold's working arrays.
_BYTES_A_RATING = 52
# An accelerator holds every fold's ratings, padded to whole batches.
_BYTES_A_RATING_AND_FOLD = 24
# Restoring a checkpoint holds the tables twice.
_TABLE_COPIES = 2
# Tables this large miss every cache, so on a CPU wider groups would save little time.
_CPU_TABLE_BYTES = 3e9
_CPU_MOST_LANES = 32
_CPU_VECTOR = 4
_HUGE_PAGE_BYTES, _MADV_COLLAPSE = 2**21, 25


class Footprint(NamedTuple):
    """In bytes."""

    ratings: float
    lane: float

    def total(self, lanes: int) -> float:
        return self.ratings + _TABLE_COPIES * lanes * self.lane


def footprint(ratings: int, rows: int, folds: int, factors: int, arrays: int = 1) -> Footprint:
    """`rows` counts users and items, and `arrays` those in the rule's state."""
    per_rating = _BYTES_A_RATING if devices.on_cpu() else _BYTES_A_RATING_AND_FOLD * folds
    return Footprint(per_rating * ratings, _WORD_BYTES * rows * factors * arrays * folds)


def lanes_at_once(needs: Footprint) -> int:
    room = (0.8 * devices.memory_bytes() - needs.ratings) / _TABLE_COPIES
    if not devices.on_cpu():
        return max(1, int(room / needs.lane))
    lanes = min(int(min(room, _CPU_TABLE_BYTES) / needs.lane), _CPU_MOST_LANES)
    return max(1, lanes if lanes < _CPU_VECTOR else lanes - lanes % _CPU_VECTOR)


def padded_lanes(lanes: int, most: int) -> int:
    """On a CPU, whole vectors of lanes run faster than a few lanes fewer."""
    if not devices.on_cpu() or lanes <= _CPU_VECTOR // 2:
        return lanes
    return min(lanes + -lanes % _CPU_VECTOR, most)


def in_huge_pages(tables: Any) -> Any:
    """Asks Linux to back a CPU's tables with 2 MB pages, and returns them unchanged.

    With small pages nearly every rating's rows miss the address cache. It is only advice, so a
    kernel that declines it (before 6.1) is no error.
    """
    import jax

    for table in jax.tree.leaves(jax.block_until_ready(tables)):
        if sys.platform == "linux" and devices.on_cpu() and table.nbytes >= _HUGE_PAGE_BYTES:
            before = table.unsafe_buffer_pointer() % _HUGE_PAGE_BYTES
            length = before + table.nbytes + -(before + table.nbytes) % _HUGE_PAGE_BYTES
            start = ctypes.c_void_p(table.unsafe_buffer_pointer() - before)
            ctypes.CDLL(None).madvise(start, ctypes.c_size_t(length), _MADV_COLLAPSE)
    return tables
