"""From scores to the predictions that the metrics read. Shapes: C carts, V items."""

import chex
import jax
import jax.numpy as jnp

from recsys_jax.nextitem.batches import in_catalogue
from recsys_jax.nextitem.metrics import Predictions


def rank(scores: jax.Array, target: jax.Array) -> jax.Array:
    """Finds the target's place among the scores of one cart.

    Args:
        scores: The scores `[V]` of all V items.
        target: The index of the item that came next, a scalar.

    Returns:
        An integer scalar, which is 1 for the best. Every item that ties with the target, or whose
        score is NaN, comes before it.

    Raises:
        InputError: The target is not one of the V items. If it is traced, it ranks last.
    """
    chex.assert_rank([scores, target], [1, 0])
    scores = jnp.asarray(scores)
    own = jnp.where(in_catalogue(target, len(scores)), scores[target], jnp.nan)
    return jnp.sum(~(scores < own))  # So a NaN counts against the target too.


def top_k(scores: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """Finds the k items with the highest scores. Of two that tie, the lower index comes first.

    Args:
        scores: The scores `[..., V]` of all V items.
        k: How many to return. Under `jit` it must be static.

    Returns:
        The items `[..., k]`, best first, and their scores `[..., k]`. `jax.lax.top_k` returns
        these two the other way round.
    """
    best, items = jax.lax.top_k(scores, k)
    return items, best


def predictions(
    scores: jax.Array, targets: jax.Array, item_counts: jax.Array, k: int = 4
) -> Predictions:
    """Recommends k items to each of C carts, and records what the metrics need.

    Args:
        scores: The scores `[C, V]` of all V items for each cart.
        targets: The item that came after each cart, `[C]`.
        item_counts: How often each item occurs, `[V]`. One with a count of 0 is never recommended.
        k: The length of a list of recommendations. Under `jit` it must be static.

    Returns:
        `Predictions`, to give to `accuracy`, `mrr`, `ndcg`, `coverage` or `novelty`.
    """
    item_counts = jnp.asarray(item_counts)
    scores = jnp.where(item_counts > 0, scores, -jnp.inf)
    shown = jnp.bincount(top_k(scores, k)[0].ravel(), length=len(item_counts)) * (item_counts > 0)
    known = in_catalogue(targets, len(item_counts))
    ranks = jax.vmap(rank)(scores, jnp.asarray(targets))
    return Predictions(shown, jnp.where(known & (ranks <= k), ranks, jnp.inf), item_counts)
