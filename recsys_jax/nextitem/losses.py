"""The losses, each with its gradient: written out, it takes one exponential a score.

Shapes: N scored items, C targets. `counted` [N, C] is false where a negative is the target.
"""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

_MASKED = -1e30  # Finite, so that nothing turns NaN when every negative is masked.


class Loss(NamedTuple):
    """The gradient for the scores is `d_scores * scale`. Scaling is left to the small arrays."""

    values: jax.Array  # [C]
    d_scores: jax.Array  # [N, C]
    scale: jax.Array  # [C]
    d_target_scores: jax.Array  # [C]


Rule = Callable[[jax.Array, jax.Array, jax.Array], Loss]
"""From `scores` [N, C], `target_scores` [C] and `counted`."""


def cross_entropy(scores: jax.Array, target_scores: jax.Array, counted: jax.Array) -> Loss:
    """Equation 2. The scores are the whole catalogue's, the target's among them."""
    chex.assert_shape(scores, (None, len(target_scores)))
    top = scores.max(axis=0)
    weights = jnp.exp(scores - top)
    total = weights.sum(axis=0)
    return Loss(jnp.log(total) + top - target_scores, weights, 1 / total, -jnp.ones_like(total))


def sampled_softmax(scores: jax.Array, target_scores: jax.Array, counted: jax.Array) -> Loss:
    """Cross entropy against a sample of the other items.

    Each negative's score must already be lowered by the log of its expected number of draws (the
    log-Q correction). Their exponentials then sum, on average, to those of all the other items.
    """
    chex.assert_shape([scores, counted], (None, len(target_scores)))
    scores = jnp.where(counted, scores, _MASKED)
    top = jnp.maximum(scores.max(axis=0), target_scores)
    weights = jnp.exp(scores - top)
    others = weights.sum(axis=0)
    total = others + jnp.exp(target_scores - top)
    return Loss(jnp.log(total) + top - target_scores, weights, 1 / total, -others / total)


def bpr_max(
    scores: jax.Array, target_scores: jax.Array, counted: jax.Array, penalty: float = 0.0
) -> Loss:
    """Equation 5: -log sum_j softmax_j * sigmoid(target - z_j), over the negatives j alone."""
    chex.assert_shape([scores, counted], (None, len(target_scores)))
    masked = jnp.where(counted, scores, _MASKED)
    top = masked.max(axis=0)
    weights = jnp.exp(masked - top)
    total = weights.sum(axis=0)
    # sigmoid(target - z_j) is own / (own + rival * weights_j), where no factor exceeds 1.
    deficit = jnp.maximum(top - target_scores, 0)
    own = jnp.maximum(jnp.exp(-deficit), 1e-35)
    rival = jnp.exp(jnp.minimum(top - target_scores, 0))
    inverse = 1 / (own + rival * weights)
    kept = (weights * inverse).sum(axis=0)
    values = jnp.log(total / kept) + deficit
    d_scores = weights * (1 / total - inverse * (own * inverse) / kept)
    d_target_scores = -d_scores.sum(axis=0)
    if penalty:
        softmax = weights * counted / total
        mean_square = (softmax * scores**2).sum(axis=0)
        values += penalty * mean_square
        d_scores += penalty * softmax * (2 * scores + scores**2 - mean_square)
    return Loss(values, d_scores, jnp.ones_like(values), d_target_scores)
