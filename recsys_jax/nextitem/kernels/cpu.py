"""A CPU's overrides of the recurrence, of dropout and of top-k."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from recsys_jax.nextitem.kernels import plain

_BLOCK = 32
_FEW_ITEMS, _FEW_ROUNDS = 1024, 16

# A pass of a loop costs a CPU nothing, and a position of padding does.
recur = functools.partial(plain.recur, unroll=1)
recur_in_rows = functools.partial(plain.recur_in_rows, unroll=1)


def dropout_from_bytes(call: Callable, arguments: tuple, keywords: dict, context: Any) -> Any:
    """Intercepts `nn.Dropout`, to draw a byte for each unit where it would draw four.

    A rate that is no multiple of 1/256 takes the plain form, so the distribution is the same. The
    masks are not, so a seed gives other figures here than with the plain kernels.
    """
    layer = context.module
    if (
        type(layer) is not nn.Dropout
        or context.method_name != "__call__"
        or layer.broadcast_dims
        or len(arguments) != 1
        or keywords.keys() - {"deterministic"}
        or keywords.get("deterministic", layer.deterministic) is not False
        or 256 * layer.rate not in range(1, 256)
    ):
        return call(*arguments, **keywords)
    (values,), key = arguments, layer.make_rng(layer.rng_collection)
    words = jax.random.bits(key, (-(-values.size // 4),), jnp.uint32)
    draws = jax.lax.bitcast_convert_type(words, jnp.uint8).ravel()[: values.size]
    return values * (draws.reshape(values.shape) >= int(256 * layer.rate)) / (1 - layer.rate)


def top_k(scores: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """`lax.top_k` of each column of [V, C], V being a multiple of 32; results are [C, k].

    The best k items lie in the k blocks with the largest maxima, and a maximum is far cheaper
    than a sort. Blocks are put back in order, so that ties still go to the lower index.
    """
    if len(scores) <= _FEW_ITEMS and k <= _FEW_ROUNDS:
        return _top_k_by_rounds(scores, k)
    blocks = scores.reshape(-1, _BLOCK, scores.shape[1])
    _, chosen = jax.lax.top_k(blocks.max(axis=1).T, min(k, len(blocks)))
    items = (jnp.sort(chosen)[:, :, None] * _BLOCK + jnp.arange(_BLOCK)).reshape(len(chosen), -1)
    best, places = jax.lax.top_k(scores[items, jnp.arange(len(items))[:, None]], k)
    return jnp.take_along_axis(items, places, axis=1), best


def _top_k_by_rounds(scores: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """In a small catalogue, k passes over all carts at once cost less than a sort for each."""
    places, items, best = jnp.arange(len(scores), dtype=scores.dtype)[:, None], [], []
    for _ in range(k):
        best.append(scores.max(axis=0))
        items.append(jnp.where(scores < best[-1], len(scores), places).min(axis=0))
        scores = jnp.where(places == items[-1], -jnp.inf, scores)
    return jnp.stack(items, axis=1).astype(jnp.int32), jnp.stack(best, axis=1)
