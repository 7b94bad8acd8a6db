"""Lays sessions end to end in lanes, so that little of a step is padding.

Shapes: S steps, B sessions a step, T positions along a lane, L lanes.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from recsys_jax.datasets.sessions import Sessions, ranges
from recsys_jax.nextitem.carts import LONGEST_CART, Carts
from recsys_jax.nextitem.protocol import LengthProfile

DEPTH = LONGEST_CART
NO_SESSION = NO_TARGET = -1


class Lanes(NamedTuple):
    items: Any  # int32 [T, L]
    fresh: Any  # bool [T, L]: a session starts here, so the state is reset
    depth: Any  # int32 []: every position from here on is padding


class Batch(NamedTuple):
    """One training step. Targets are listed apart from the lanes, with the real ones first."""

    lanes: Lanes
    slots: Any  # int32 [T * L]: the flat position that predicts each target
    targets: Any  # int32 [T * L], padded with `NO_TARGET`
    count: Any  # int32 []: every place from here on is padding


def lanes_for(profile: LengthProfile, batch_size: int) -> int:
    """Enough for all but the rarest steps, which `pack_steps` gives more."""
    heavy_step = batch_size * profile.mean + 5 * math.sqrt(batch_size) * profile.deviation
    return min(batch_size, 4 * math.ceil(heavy_step / DEPTH / 4))


def pack_steps(sessions: Sessions, chosen: np.ndarray, lanes: int) -> Batch:
    """Stacked batches for `chosen` [S, B], which holds session indices or `NO_SESSION`."""
    steps, batch_size = chosen.shape
    starts = sessions.offsets[chosen]
    lengths = np.where(chosen == NO_SESSION, 0, sessions.offsets[chosen + 1] - starts - 1)
    lane, position = _place_longest_first(lengths, lanes)
    depth = (position + lengths).max(axis=1)
    if depth.max() > DEPTH:
        return pack_steps(sessions, chosen, min(2 * lanes, batch_size))
    count, lengths, size = lengths.sum(axis=1), lengths.ravel(), DEPTH * lanes
    step_start = np.repeat(np.arange(steps) * size, count)
    events = ranges(starts.ravel(), lengths)
    along = ranges(np.zeros_like(lengths), lengths)
    slot = np.repeat((position * lanes + lane).ravel(), lengths) + along * lanes
    listed = ranges(np.arange(steps) * size, count)
    items, slots = np.zeros((2, steps * size), np.int32)
    targets = np.full(steps * size, NO_TARGET, np.int32)
    fresh = np.zeros(steps * size, bool)
    items[step_start + slot], fresh[step_start + slot] = sessions.items[events], along == 0
    slots[listed], targets[listed] = slot, sessions.items[events + 1]
    grid = (steps, DEPTH, lanes)
    return Batch(
        Lanes(items.reshape(grid), fresh.reshape(grid), depth.astype(np.int32)),
        slots.reshape(steps, size),
        targets.reshape(steps, size),
        count.astype(np.int32),
    )


def _place_longest_first(lengths: np.ndarray, lanes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each session goes to the emptiest lane, in all steps at once."""
    steps = np.arange(len(lengths))
    filled = np.zeros((len(lengths), lanes), np.int64)
    lane, position = np.zeros((2, *lengths.shape), np.int64)
    for session in np.argsort(-lengths, axis=1, kind="stable").T:
        emptiest = filled.argmin(axis=1)
        lane[steps, session], position[steps, session] = emptiest, filled[steps, emptiest]
        filled[steps, emptiest] += lengths[steps, session]
    return lane, position


def pack_carts(carts: Carts, lanes: int) -> tuple[list[Lanes], np.ndarray]:
    """Grids of `lanes` lanes, and the flat position of each cart's last item in them, stacked.

    Carts with the same start are read once. Sessions of equal length share a lane.
    """
    if len(carts) == lanes == 1:  # For `recommend`, where the packing below would be felt.
        (cart,), items = carts, np.zeros((DEPTH, 1), np.int32)
        items[: len(cart), 0] = cart
        return [Lanes(items, np.eye(DEPTH, 1, dtype=bool), np.int32(len(cart)))], carts.lengths - 1
    starts, session = np.unique(carts.starts, return_inverse=True)
    lengths = np.zeros(len(starts), np.int64)
    np.maximum.at(lengths, session, carts.lengths)
    lane, position = np.zeros((2, len(starts)), np.int64)
    used = 0
    for length in np.unique(lengths):
        equal = np.flatnonzero(lengths == length)
        further, turn = np.divmod(np.arange(len(equal)), DEPTH // length)
        lane[equal], position[equal] = used + further, turn * length
        used += further[-1] + 1
    first = (lane // lanes * DEPTH + position) * lanes + lane % lanes
    shape = (math.ceil(used / lanes), DEPTH, lanes)
    items, fresh = np.zeros(shape, np.int32), np.zeros(shape, bool)
    slots = np.repeat(first, lengths) + ranges(np.zeros_like(lengths), lengths) * lanes
    items.ravel()[slots], fresh.ravel()[first] = carts.items[ranges(starts, lengths)], True
    depth = np.int32((position + lengths).max())
    grids = [Lanes(*grid, depth) for grid in zip(items, fresh, strict=True)]
    return grids, first[session] + (carts.lengths - 1) * lanes
