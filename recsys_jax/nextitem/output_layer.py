"""The output layer and its loss, on real targets only, in chunks of fixed size.

A step's loss and gradient are computed together, chunk by chunk, so only one chunk's scores
exist at a time. The number of chunks is a run-time value, so all steps share one program.

Shapes: P places in the target list, C targets a chunk, N scored items, F features.
The bias is the table's last column, and meets a feature that is always 1.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from recsys_jax.nextitem.protocol import LengthProfile


class Chunks(NamedTuple):
    """Large chunks are efficient, and small ones finish a step with little padding."""

    large: int
    small: int

    @classmethod
    def for_profile(cls, profile: LengthProfile, batch_size: int) -> "Chunks":
        small = 1
        while small < 32 and 2 * small <= 0.25 * profile.mean * batch_size:
            small *= 2
        return cls(2 * small if small == 32 else 4 * small, small)

    def counts(self, targets: jax.Array) -> tuple[jax.Array, jax.Array]:
        """How many large and small chunks cover this many targets."""
        return divmod(-(-targets // self.small), self.large // self.small)


class Scored(NamedTuple):
    """The items whose scores the loss sees, besides the target's."""

    table: jax.Array  # [N, F]
    items: jax.Array | None  # [N], or None for the whole catalogue


class ChunkLoss(NamedTuple):
    """The gradient for the scores is `d_scores * scale`. Scaling is left to the small arrays."""

    losses: jax.Array  # [C]
    d_scores: jax.Array  # [N, C]
    scale: jax.Array  # [C]
    d_target_scores: jax.Array  # [C]


ChunkRule = Callable[[jax.Array, jax.Array, jax.Array | None], ChunkLoss]
"""From scores [N, C], the targets' scores [C], and which scored items are not the target [N, C]."""


def cross_entropy(scores: jax.Array, target_scores: jax.Array, _: jax.Array | None) -> ChunkLoss:
    """Equation 2, over the whole catalogue."""
    top = scores.max(axis=0)
    weights = jnp.exp(scores - top)
    total = weights.sum(axis=0)
    losses = jnp.log(total) + top - target_scores
    return ChunkLoss(losses, weights, 1 / total, -jnp.ones_like(total))


def by_autodiff(loss: Callable[[jax.Array, jax.Array, jax.Array], jax.Array]) -> ChunkRule:
    """The rule for a loss that is written for one target."""

    def rule(scores: jax.Array, target_scores: jax.Array, counted: jax.Array | None) -> ChunkLoss:
        each = jax.vmap(jax.value_and_grad(loss, (0, 1)), (0, 1, 1), (0, (0, 1)))
        losses, (d_target_scores, d_scores) = each(target_scores, scores, counted)
        return ChunkLoss(losses, d_scores, jnp.ones_like(losses), d_target_scores)

    return rule


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def summed_loss(
    rule: ChunkRule,
    chunks: Chunks,
    features: jax.Array,
    target_scores: jax.Array,
    scored: Scored,
    targets: jax.Array,
    count: jax.Array,
) -> jax.Array:
    """The loss of the first `count` of the P targets, from `features` [P, F]."""
    return _loss_and_gradients(rule, chunks, features, target_scores, scored, targets, count)[0]


def _loss_and_gradients(
    rule: ChunkRule,
    chunks: Chunks,
    features: jax.Array,
    target_scores: jax.Array,
    scored: Scored,
    targets: jax.Array,
    count: jax.Array,
) -> tuple[jax.Array, tuple]:
    places, transposed = len(targets), scored.table.T
    spare = -places % chunks.large
    features = jnp.pad(features, ((0, spare), (0, 0)))
    target_scores, targets = jnp.pad(target_scores, (0, spare)), jnp.pad(targets, (0, spare))

    def add_chunk(size: int, _: jax.Array, carry: tuple) -> tuple:
        start, total, d_features, d_target_scores, d_table = carry
        some_features, some_scores, some_targets = (
            jax.lax.dynamic_slice_in_dim(array, start, size)
            for array in (features, target_scores, targets)
        )
        counted = None if scored.items is None else scored.items[:, None] != some_targets
        chunk = rule(scored.table @ some_features.T, some_scores, counted)
        real = start + jnp.arange(size) < count
        scale = jnp.where(real, chunk.scale, 0)
        put = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return (
            start + size,
            total + jnp.where(real, chunk.losses, 0).sum(),
            put(d_features, (transposed @ chunk.d_scores * scale).T),
            put(d_target_scores, jnp.where(real, chunk.d_target_scores, 0)),
            d_table + chunk.d_scores @ (some_features * scale[:, None]),
        )

    blank = jax.tree.map(jnp.zeros_like, (features, target_scores, scored.table))
    carry = (jnp.zeros_like(count), jnp.zeros((), features.dtype), *blank)
    for size, number in zip(chunks, chunks.counts(count), strict=True):
        carry = jax.lax.fori_loop(0, number, functools.partial(add_chunk, size), carry)
    _, total, d_features, d_target_scores, d_table = carry
    return total, (d_features[:places], d_target_scores[:places], d_table)


def _scale_gradients(_: ChunkRule, __: Chunks, gradients: tuple, d_total: jax.Array) -> tuple:
    d_features, d_target_scores, d_table = (d_total * gradient for gradient in gradients)
    return d_features, d_target_scores, Scored(d_table, None), None, None


summed_loss.defvjp(_loss_and_gradients, _scale_gradients)
