"""Exact ranking of a whole catalogue, a chunk of carts at a time.

Shapes: C carts, V items, F features. Items come first, as the products are faster that way.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from recsys_jax.nextitem.steps import PRECISION

BLOCK = 32


def top_k(scores: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """`lax.top_k` of each column of [V, C], V being a multiple of `BLOCK`; results are [C, k].

    The best k items lie in the k blocks with the largest maxima, and a maximum is far cheaper
    than a sort. Blocks are put back in order, so that ties still go to the lower index.
    """
    blocks = scores.reshape(-1, BLOCK, scores.shape[1])
    _, chosen = jax.lax.top_k(blocks.max(axis=1).T, min(k, len(blocks)))
    items = (jnp.sort(chosen)[:, :, None] * BLOCK + jnp.arange(BLOCK)).reshape(len(chosen), -1)
    best, places = jax.lax.top_k(scores[items, jnp.arange(len(items))[:, None]], k)
    return jnp.take_along_axis(items, places, axis=1), best


@jax.jit
def ranking_table(table: jax.Array, bias: jax.Array) -> jax.Array:
    """[V, F + 1] in whole blocks, with the bias as its last column."""
    return jnp.pad(jnp.column_stack([table, bias]), ((0, -len(table) % BLOCK), (0, 0)))


def _scorer(table: jax.Array, allowed: jax.Array, carts: int) -> Callable[[jax.Array], jax.Array]:
    """From features [C, F] to scores [V, C], the lowest there is for items that are barred."""
    allowed = jnp.pad(allowed, (0, len(table) - len(allowed)))
    lowest = jnp.finfo(table.dtype).min
    if carts > 1:  # Barring through the bias copies the table once, and spares every chunk a pass.
        table = table.at[:, -1].set(jnp.where(allowed, table[:, -1], lowest))

    def score(features: jax.Array) -> jax.Array:
        features = jnp.pad(features, ((0, 0), (0, 1)), constant_values=1)
        scores = jnp.matmul(table, features.T, precision=PRECISION)
        return scores if carts > 1 else jnp.where(allowed[:, None], scores, lowest)

    return score


@functools.partial(jax.jit, static_argnames="k")
def best_items(
    table: jax.Array, allowed: jax.Array, features: jax.Array, chunks: jax.Array, k: int
) -> tuple[jax.Array, jax.Array]:
    """Items and scores [N, C, k] for the first `chunks` of `features` [N, C, F]."""
    score = _scorer(table, allowed, features.shape[1])

    def rank_chunk(index: jax.Array, found: tuple) -> tuple:
        best = top_k(score(features[index]), k)
        return tuple(all_.at[index].set(one) for all_, one in zip(found, best, strict=True))

    shape = (*features.shape[:2], k)
    blank = jnp.zeros(shape, jnp.int32), jnp.zeros(shape, table.dtype)
    return jax.lax.fori_loop(0, chunks, rank_chunk, blank)


@jax.jit
def standing(
    table: jax.Array, allowed: jax.Array, features: jax.Array, chunks: jax.Array, items: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Each cart's log normaliser, and the rank of its one item in `items` [N, C]."""
    score = _scorer(table, allowed, features.shape[1])

    def measure_chunk(index: jax.Array, found: tuple) -> tuple:
        scores = score(features[index])
        own = scores[items[index], jnp.arange(scores.shape[1])]
        measured = jax.nn.logsumexp(scores, axis=0), (scores >= own).astype(table.dtype).sum(axis=0)
        return tuple(all_.at[index].set(one) for all_, one in zip(found, measured, strict=True))

    blank = jnp.zeros(items.shape, table.dtype)
    return jax.lax.fori_loop(0, chunks, measure_chunk, (blank, blank))
