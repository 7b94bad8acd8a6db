"""The built-in losses with their gradients written out, which takes one exponential a score.

Each is a `Rule` of the output layer. Shapes: N scored items, C targets.
"""

import functools

import jax
import jax.numpy as jnp

from recsys_jax.nextitem import losses
from recsys_jax.nextitem.negatives import Loss
from recsys_jax.nextitem.trainer.output_layer import Gradients, Rule

_MASKED = -1e30  # Finite, so that nothing turns NaN when every negative is masked.


def rule_for(loss: Loss, sampled: bool) -> Rule | None:
    """The hand-written form of `loss`, if there is one."""
    function, keywords = getattr(loss, "func", loss), getattr(loss, "keywords", {})
    if function is losses.cross_entropy:
        return sampled_softmax if sampled else cross_entropy
    if function is losses.bpr_max and sampled:
        return functools.partial(bpr_max, penalty=keywords.get("penalty", 0.0))
    return None


def cross_entropy(
    scores: jax.Array, target_scores: jax.Array, targets: jax.Array, drawn: jax.Array
) -> Gradients:
    """Equation 2. The scores are the whole catalogue's, the target's among them."""
    top = scores.max(axis=0)
    weights = jnp.exp(scores - top)
    total = weights.sum(axis=0)
    return Gradients(
        jnp.log(total) + top - target_scores, weights, 1 / total, -jnp.ones_like(total)
    )


def sampled_softmax(
    scores: jax.Array, target_scores: jax.Array, targets: jax.Array, drawn: jax.Array
) -> Gradients:
    """Cross entropy against a sample of the other items."""
    counted = drawn[:, None] != targets
    scores = jnp.where(counted, scores, _MASKED)
    top = jnp.maximum(scores.max(axis=0), target_scores)
    weights = jnp.exp(scores - top)
    others = weights.sum(axis=0)
    total = others + jnp.exp(target_scores - top)
    return Gradients(jnp.log(total) + top - target_scores, weights, 1 / total, -others / total)


def bpr_max(
    scores: jax.Array,
    target_scores: jax.Array,
    targets: jax.Array,
    drawn: jax.Array,
    penalty: float = 0.0,
) -> Gradients:
    """Equation 5: -log sum_j softmax_j * sigmoid(target - z_j), over the negatives j alone."""
    counted = drawn[:, None] != targets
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
    return Gradients(values, d_scores, jnp.ones_like(values), d_target_scores)
