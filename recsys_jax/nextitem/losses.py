"""The losses, each for one target, and the items that they compare it with.

Those are all the other items, or a sample of them.
"""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from recsys_jax.errors import InputError

Loss = Callable[[jax.Array, jax.Array], jax.Array]

_NO_RIVAL = -1e9  # Far below any score, and still finite when squared.


def cross_entropy(target_score: ArrayLike, other_scores: ArrayLike) -> jax.Array:
    """The softmax cross entropy of one target, which is Paper A's equation 2.

    With t the target's score and z the other scores, it is `log(1 + sum(exp(z - t)))`.

    Args:
        target_score: The score of the item that came next, a scalar.
        other_scores: The scores `[N]` of N other items. The target is not among them.

    Returns:
        The loss, a scalar.
    """
    target, others = _checked(target_score, other_scores)
    return jax.nn.logsumexp(jnp.append(others - target, 0))


def bpr_max(
    target_score: ArrayLike, other_scores: ArrayLike, penalty: ArrayLike = 0.0
) -> jax.Array:
    """The BPR-max ranking loss of one target, which is Paper A's equation 5.

    With t the target's score, z the other scores and s their softmax, it is
    `-log(sum(s * sigmoid(t - z))) + penalty * sum(s * z**2)`.

    Args:
        target_score: The score of the item that came next, a scalar.
        other_scores: The scores `[N]` of N other items. The target is not among them.
        penalty: The weight of the term that keeps the other scores small.

    Returns:
        The loss, a scalar.
    """
    target, others = _checked(target_score, other_scores)
    log_shares = jax.nn.log_softmax(others)
    ranked_above = jax.nn.logsumexp(log_shares + jax.nn.log_sigmoid(target - others))
    return -ranked_above + penalty * jnp.sum(jnp.exp(log_shares) * others * others)


def _checked(target_score: ArrayLike, other_scores: ArrayLike) -> tuple[jax.Array, jax.Array]:
    target, others = jnp.asarray(target_score), jnp.asarray(other_scores)
    chex.assert_rank([target, others], [0, 1])
    return target * 1.0, others * 1.0  # Whole numbers become floats, and floats keep their width.


class Proposal(NamedTuple):
    """A distribution over V items to draw negatives from. `Proposal.from_counts` makes one.

    A drawn item's score is lowered by the log of its expected number of draws. This log-Q
    correction turns `cross_entropy` into the sampled softmax.

    Attributes:
        shares: Each item's probability, float32 `[V]`.
        bounds: The cumulative probabilities times `2**32`, uint32 `[V - 1]`.
    """

    shares: jax.Array  # [V]
    bounds: jax.Array  # uint32 [V - 1]. float32 is too coarse for the rare items of a large V.

    @classmethod
    def from_counts(cls, counts: np.typing.ArrayLike) -> "Proposal":
        """Returns the proposal that draws items in proportion to `(counts + 1) ** 0.75`.

        `counts` `[V]` says how often each item occurs. This runs on the host, outside `jit`.
        """
        weights = (np.asarray(counts) + 1.0) ** 0.75
        shares = weights / weights.sum()
        bounds = (np.cumsum(shares[:-1]) * 2**32).astype(np.uint32)
        return jax.device_put(cls(shares.astype(np.float32), bounds))


class Negatives(NamedTuple):
    """One step's sample, which all its targets share."""

    items: jax.Array  # [N]
    correction: jax.Array | float  # Subtracted from their scores.


def draw_negatives(
    key: jax.Array, count: int | None, catalogue_size: int, proposal: Proposal | None
) -> Negatives | None:
    """None stands for the whole catalogue. Without a proposal the draw is uniform.

    With one, each score is lowered by the log of its item's expected number of draws (the log-Q
    correction). The exponentials then sum, on average, to those of the whole catalogue.
    """
    if count is None:
        return None
    if proposal is None:
        return Negatives(jax.random.randint(key, (count,), 0, catalogue_size, jnp.int32), 0.0)
    if len(proposal.shares) != catalogue_size:
        raise InputError(
            f"The proposal has counts of {len(proposal.shares):,} items, and the network has "
            f"{catalogue_size:,}. Give Proposal.from_counts one count for each item."
        )
    bits = jax.random.bits(key, (count,), jnp.uint32)
    items = jnp.searchsorted(proposal.bounds, bits, side="right")
    return Negatives(items, jnp.log(count * jnp.asarray(proposal.shares)[items]))


def output_rows(
    table: jax.Array, bias: jax.Array, negatives: Negatives | None
) -> tuple[jax.Array, jax.Array]:
    """The part of the output layer that scores a target's rivals."""
    if negatives is None:
        return table, bias
    return table[negatives.items], bias[negatives.items] - negatives.correction


def loss_of_target(
    loss: Loss,
    drawn: jax.Array | None,
    target: jax.Array,
    target_score: jax.Array,
    scores: jax.Array,
) -> jax.Array:
    """`scores` are those of the `drawn` items, or of all. A target is no rival of its own."""
    if drawn is None:
        others = jnp.where(jnp.arange(len(scores) - 1) < target, scores[:-1], scores[1:])
        return _one_number(loss(target_score, others))
    is_rival = drawn != target
    return _one_number(loss(target_score, jnp.where(is_rival, scores, _NO_RIVAL))) * is_rival.any()


def _one_number(value: jax.Array) -> jax.Array:
    """Any other shape would be broadcast against the positions, and give a wrong sum."""
    if not jax.tree_util.all_leaves([value]) or jnp.shape(value) != ():
        raise InputError(
            "A loss must give one number, of shape (), from the target's score and a vector of "
            f"other scores. This one gave the shape {jax.tree.map(jnp.shape, value)}."
        )
    return value
