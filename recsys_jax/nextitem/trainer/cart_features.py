"""A network's features for any carts, through a few compiled shapes.

Carts are laid out in a grid [T, R] of positions and rows. For a recurrent network a row holds
several carts end to end, and for any other network one.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from recsys_jax.datasets.sessions import ranges
from recsys_jax.engines import EXACT
from recsys_jax.nextitem import kernels, networks
from recsys_jax.nextitem.carts import Carts
from recsys_jax.nextitem.kernels import Kernels
from recsys_jax.nextitem.networks import Gates, Params, Recurrence
from recsys_jax.nextitem.trainer.checks import CheckedNetwork

_ROWS, _ROW_LENGTH = 32, 64
_BUCKET_LENGTHS = (4, 16)

# The shape of a grid, the carts that go into such grids, and each one's row and first position.
_Placed = tuple[tuple[int, int], np.ndarray, np.ndarray, np.ndarray]


@functools.partial(jax.jit, static_argnums=(0, 1))
def of_grid(
    checked: CheckedNetwork, using: Kernels, params: Params, items: Any, fresh: Any, depth: Any
) -> jax.Array:
    """[T * R, F]. A cart starts where `fresh` is true, and none reaches beyond `depth`."""

    def recur(recurrence: Recurrence, gates: Gates, inputs: jax.Array) -> jax.Array:
        laid = inputs.reshape(*items.shape, -1)
        return using.recur_in_rows(recurrence, gates, laid, fresh, depth).reshape(items.size, -1)

    features = functools.partial(networks.features, checked.network, params)
    with jax.default_matmul_precision(EXACT):
        if checked.is_recurrent:
            found = features(items.ravel(), recur=recur)
        else:
            found = jax.vmap(features, 1, 1)(items)
    return found.reshape(items.size, -1).astype(np.float32)


def of_carts(checked: CheckedNetwork, params: Params, carts: Carts) -> np.ndarray:
    """[carts, F]. Carts with the same start are read once."""
    of_items = functools.partial(of_grid, checked, kernels.for_ranking(), params)
    if checked.longest_cart:
        carts = carts.latest(checked.longest_cart)
    if len(carts) == 1:  # For `recommend`, where the packing below would be felt.
        (cart,) = carts
        items = np.zeros((checked.longest_cart or _row_length(len(cart)), 1), np.int32)
        items[: len(cart), 0] = cart
        found = of_items(items, np.zeros(items.shape, bool), np.int32(len(cart)))
        return np.asarray(found)[len(cart) - 1, None]
    starts, read_with = np.unique(carts.starts, return_inverse=True)
    lengths = np.zeros(len(starts), np.int64)
    np.maximum.at(lengths, read_with, carts.lengths)
    parts, order = [], []
    for (length, rows), chosen, row, position in (
        _in_rows(lengths) if checked.is_recurrent else _in_buckets(checked, lengths)
    ):
        shape = row.max() // rows + 1, length, rows
        grids, fresh = np.zeros(shape, np.int32), np.zeros(shape, bool)
        first = np.ravel_multi_index((row // rows, position, row % rows), shape)
        along = ranges(np.zeros_like(chosen), lengths[chosen])
        places = np.repeat(first, lengths[chosen]) + along * rows
        grids.ravel()[places] = carts.items[ranges(starts[chosen], lengths[chosen])]
        fresh.ravel()[first] = True
        depth = np.int32((position + lengths[chosen]).max())
        stacked = np.concatenate([of_items(*one, depth) for one in zip(grids, fresh, strict=True)])
        first_of = np.full(len(starts), -1)
        first_of[chosen] = first
        order.append(mine := np.flatnonzero(first_of[read_with] >= 0))
        parts.append(stacked[first_of[read_with[mine]] + (carts.lengths[mine] - 1) * rows])
    return parts[0] if len(parts) == 1 else np.concatenate(parts)[np.argsort(np.concatenate(order))]


def _row_length(longest: int) -> int:
    return max(_ROW_LENGTH, 2 ** math.ceil(math.log2(longest)))


def _in_rows(lengths: np.ndarray) -> Iterator[_Placed]:
    """Equal lengths share a row."""
    (row, position), used = np.zeros((2, len(lengths)), np.int64), 0
    room = _row_length(lengths.max())
    for length in np.unique(lengths):
        equal = np.flatnonzero(lengths == length)
        further, turn = np.divmod(np.arange(len(equal)), room // length)
        row[equal], position[equal] = used + further, turn * length
        used += further[-1] + 1
    yield (room, _ROWS), np.arange(len(lengths)), row, position


def _in_buckets(checked: CheckedNetwork, lengths: np.ndarray) -> Iterator[_Placed]:
    assert checked.longest_cart
    shorter = _BUCKET_LENGTHS if checked.takes_any_length else ()
    limits = [*(limit for limit in shorter if limit < checked.longest_cart), checked.longest_cart]
    bucket = np.searchsorted(limits, lengths)
    for index in np.unique(bucket):
        chosen, length = np.flatnonzero(bucket == index), limits[index]
        rows = max(1, _ROWS * _ROW_LENGTH // length)
        yield (length, rows), chosen, np.arange(len(chosen)), np.zeros_like(chosen)
