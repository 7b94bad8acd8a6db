"""The sampled losses, each for one target. Shapes: N negatives.

`counted` is false for a negative that happens to be the target.
"""

import chex
import jax
import jax.numpy as jnp

_MASKED = -1e30  # Finite, so that gradients stay finite when every negative is masked.


def bpr_max(
    target: jax.Array, negatives: jax.Array, counted: jax.Array, penalty: float = 0.0
) -> jax.Array:
    """Equation 5, with its softmax over the negatives alone, in a form that cannot underflow."""
    chex.assert_rank([target, negatives, counted], [0, 1, 1])
    log_weights = jax.nn.log_softmax(jnp.where(counted, negatives, _MASKED))
    loss = -jax.nn.logsumexp(log_weights + jax.nn.log_sigmoid(target - negatives))
    if penalty:
        loss += penalty * jnp.sum(jnp.exp(log_weights) * negatives**2)
    return jnp.where(counted.any(), loss, 0.0)


def sampled_softmax(target: jax.Array, negatives: jax.Array, counted: jax.Array) -> jax.Array:
    """Cross entropy against a sample of the other items.

    Each negative's score must already be lowered by the log of its expected number of draws (the
    log-Q correction). Their exponentials then sum, on average, to those of all the other items.
    """
    chex.assert_rank([target, negatives, counted], [0, 1, 1])
    others = jax.nn.logsumexp(jnp.where(counted, negatives, _MASKED))
    return jax.nn.softplus(others - target)
