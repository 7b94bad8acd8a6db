"""Exact ranking of a whole catalogue, a chunk of carts at a time.

Shapes: C carts, V items, F features. Items come first, as the products are faster that way.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from recsys_jax.engines import EXACT
from recsys_jax.nextitem.trainer import kernels

_BLOCK = 32  # Tables are padded to whole blocks, which a fast top-k can rely on.
_LOWEST = float(np.finfo(np.float32).min)


def ranking_table(table: jax.Array, bias: jax.Array) -> jax.Array:
    """[V, F + 1] in whole blocks, with the bias as its last column."""
    spare = -len(table) % _BLOCK
    bias = jnp.pad(bias.astype(jnp.float32), (0, spare), constant_values=_LOWEST)
    return jnp.column_stack([jnp.pad(table, ((0, spare), (0, 0))), bias])


def _scores(table: jax.Array, features: jax.Array) -> jax.Array:
    features = jnp.pad(features, ((0, 0), (0, 1)), constant_values=1)
    return jnp.matmul(table, features.T, precision=EXACT)


def _normaliser(scores: jax.Array) -> jax.Array:
    if scores.shape[1] == 1:  # XLA's CPU code vectorises across columns, and one has none to spare.
        scores = jax.nn.logsumexp(scores.reshape(-1, _BLOCK), axis=0)[:, None]
    return jax.nn.logsumexp(scores, axis=0)


def _for_chunks(function: Callable[..., tuple], chunks: jax.Array, *stacked: jax.Array) -> tuple:
    """`lax.map` over the first `chunks` entries only, which is a run-time number."""
    if len(stacked[0]) == 1:  # A loop would take as long as a lone cart's ranking.
        return tuple(result[None] for result in function(*(array[0] for array in stacked)))

    def one(index: jax.Array, found: tuple) -> tuple:
        results = function(*(array[index] for array in stacked))
        return tuple(all_.at[index].set(new) for all_, new in zip(found, results, strict=True))

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(jax.vmap(function), *stacked))
    return jax.lax.fori_loop(0, chunks, one, blank)


@functools.partial(jax.jit, static_argnames=("k", "normalised"))
def best_items(
    table: jax.Array,
    chunks: jax.Array,
    features: jax.Array,
    allowed: jax.Array,
    k: int,
    normalised: bool = False,
) -> tuple[jax.Array, ...]:
    """The best allowed items and their scores [N, C, k], for `features` [N, C, F].

    If `normalised`, also the log of each cart's softmax normaliser, over all items.
    """
    allowed = jnp.pad(allowed, (0, len(table) - len(allowed)))
    # Barring through the bias copies the table once, and spares every chunk a pass.
    through_bias = features.shape[1] > 1 and not normalised
    if through_bias:
        table = table.at[:, -1].set(jnp.where(allowed, table[:, -1], _LOWEST))

    top_k = kernels.for_ranking().top_k

    def rank(features: jax.Array) -> tuple:
        scores = _scores(table, features)
        best = top_k(scores if through_bias else jnp.where(allowed[:, None], scores, _LOWEST), k)
        return (*best, _normaliser(scores)) if normalised else best

    return _for_chunks(rank, chunks, features)


@jax.jit
def standing(
    table: jax.Array, chunks: jax.Array, features: jax.Array, items: jax.Array
) -> tuple[jax.Array, ...]:
    """The cross entropy and the rank of each cart's one item in `items` [N, C]."""

    def measure(features: jax.Array, items: jax.Array) -> tuple:
        scores = _scores(table, features)
        own = scores[items, jnp.arange(len(items))]
        ranks = (scores >= own).astype(scores.dtype).sum(axis=0)
        return jax.nn.logsumexp(scores, axis=0) - own, ranks

    return _for_chunks(measure, chunks, features, items)
