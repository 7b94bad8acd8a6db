"""How much memory a factorisation needs, and how many lanes fit in it."""

from typing import NamedTuple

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
_CPU_VECTOR = 8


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
