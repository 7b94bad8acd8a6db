"""A network's features for any carts, through a few compiled shapes."""

import functools
import math
from collections.abc import Iterator

import jax
import numpy as np

from recsys_jax.datasets.sessions import ranges
from recsys_jax.engines import EXACT
from recsys_jax.nextitem.carts import Carts
from recsys_jax.nextitem.networks import Params
from recsys_jax.nextitem.trainer import kernels
from recsys_jax.nextitem.trainer.forward import Forward
from recsys_jax.nextitem.trainer.layout import Buckets, Inputs, Layout, Rows

_ROWS, _ROW_LENGTH = 32, 64
_BUCKET_LENGTHS = (4, 16)


@functools.partial(jax.jit, static_argnums=(0, 1))
def of_inputs(forward: Forward, layout: Layout, params: Params, inputs: Inputs) -> jax.Array:
    with jax.default_matmul_precision(EXACT):
        found = layout.features(forward.network, params, inputs, None, kernels.for_ranking().recur)
    return found.astype(np.float32)


def of_carts(forward: Forward, params: Params, carts: Carts) -> np.ndarray:
    """[carts, F]. Carts with the same start are read once."""
    if forward.longest_cart:
        carts = carts.latest(forward.longest_cart)
    if len(carts) == 1:  # For `recommend`, where the packing below would be felt.
        return _of_one(forward, params, next(iter(carts)))
    starts, read_with = np.unique(carts.starts, return_inverse=True)
    lengths = np.zeros(len(starts), np.int64)
    np.maximum.at(lengths, read_with, carts.lengths)
    found, order = [], []
    for layout, chosen, first in (_in_rows if forward.is_recurrent else _in_buckets)(
        forward, lengths
    ):
        calls = first.max() // layout.size + 1
        items, fresh = (
            np.zeros((calls, layout.size), np.int32),
            np.zeros((calls, layout.size), bool),
        )
        along = ranges(np.zeros_like(chosen), lengths[chosen])
        positions = np.repeat(first, lengths[chosen]) + along * layout.stride
        items.ravel()[positions] = carts.items[ranges(starts[chosen], lengths[chosen])]
        fresh.ravel()[first] = True
        depth = np.int32((positions % layout.size).max() // layout.stride + 1)
        stacked = np.concatenate(
            [
                of_inputs(forward, layout, params, Inputs(*one, depth))
                for one in zip(items, fresh, strict=True)
            ]
        )
        first_of = np.full(len(starts), -1)
        first_of[chosen] = first
        order.append(mine := np.flatnonzero(first_of[read_with] >= 0))
        found.append(stacked[first_of[read_with[mine]] + (carts.lengths[mine] - 1) * layout.stride])
    return found[0] if len(found) == 1 else np.concatenate(found)[np.argsort(np.concatenate(order))]


def _of_one(forward: Forward, params: Params, cart: np.ndarray) -> np.ndarray:
    longest = forward.longest_cart
    layout = Buckets((1,), (longest,)) if longest else Rows(1, _row_length(len(cart)))
    items = np.zeros(layout.size, np.int32)
    items[: len(cart)] = cart
    inputs = Inputs(items, np.arange(layout.size) == 0, np.int32(len(cart)))
    return np.asarray(of_inputs(forward, layout, params, inputs))[len(cart) - 1, None]


def _row_length(longest: int) -> int:
    return max(_ROW_LENGTH, 2 ** math.ceil(math.log2(longest)))


def _in_rows(_: Forward, lengths: np.ndarray) -> Iterator[tuple[Layout, np.ndarray, np.ndarray]]:
    """A layout, the sessions in it, and their first positions. Equal lengths share a row."""
    layout = Rows(_ROWS, _row_length(lengths.max()))
    (row, position), used = np.zeros((2, len(lengths)), np.int64), 0
    for length in np.unique(lengths):
        equal = np.flatnonzero(lengths == length)
        further, turn = np.divmod(np.arange(len(equal)), layout.length // length)
        row[equal], position[equal] = used + further, turn * length
        used += further[-1] + 1
    yield (
        layout,
        np.arange(len(lengths)),
        row // _ROWS * layout.size + position * _ROWS + row % _ROWS,
    )


def _in_buckets(
    forward: Forward, lengths: np.ndarray
) -> Iterator[tuple[Layout, np.ndarray, np.ndarray]]:
    assert forward.longest_cart
    shorter = _BUCKET_LENGTHS if forward.takes_any_length else ()
    limits = [*(limit for limit in shorter if limit < forward.longest_cart), forward.longest_cart]
    bucket = np.searchsorted(limits, lengths)
    for index in np.unique(bucket):
        chosen, length = np.flatnonzero(bucket == index), limits[index]
        count = max(1, _ROWS * _ROW_LENGTH // length)
        yield Buckets((count,), (length,)), chosen, np.arange(len(chosen)) * length
