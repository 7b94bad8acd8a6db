"""The output layer and its loss, on real targets only, in chunks of a few fixed sizes.

A step's loss and gradient are computed together, so only one chunk's scores exist at a time.
The chunks are chosen at run time, so all steps share one program.

Shapes: P places in the target list, C targets a chunk, N scored items, F features.
The bias is the table's last column, and meets a feature that is always 1.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from recsys_jax.nextitem import negatives
from recsys_jax.nextitem.lengths import LengthProfile

NO_TARGET = -1
_SIZES = 4
_MOST_SCORES = 6_000_000  # In one chunk: about what a CPU's last cache holds.
_MOST_TARGETS = 320  # In one chunk. Larger ones make the products no faster.


class Chunks(NamedTuple):
    """A step's first chunk has one of four sizes, `grain` apart and ending at `largest`.

    Most steps need no other, which spares adding up gradients as large as the table. Further
    chunks have four grains each, so some first size always fits the rest to within one grain.
    """

    grain: int
    largest: int

    @classmethod
    def for_profile(cls, profile: LengthProfile, batch_size: int, scored: int) -> "Chunks":
        typical, most = (
            profile.mean * batch_size,
            max(64, min(_MOST_SCORES // scored, _MOST_TARGETS)),
        )
        grain = 2 ** int(math.log2(max(1, min(typical / 4, most / _SIZES, 128))))
        spread = math.sqrt(batch_size) * profile.deviation
        # Up to a heavy step, unless the smallest size would then be too large for a light one.
        heavy, light = typical + 1.5 * spread, typical - 0.5 * spread
        grains = min(round(min(heavy, most) / grain), int(light / grain) + _SIZES - 1)
        return cls(grain, grain * max(_SIZES, grains))

    @property
    def first_sizes(self) -> range:
        return range(self.largest - (_SIZES - 1) * self.grain, self.largest + 1, self.grain)

    @property
    def further_size(self) -> int:
        return _SIZES * self.grain

    def plan(self, targets: Any) -> tuple[jax.Array, jax.Array]:
        """The index of the first chunk's size, and the number of further chunks."""
        further = jnp.maximum(0, -((self.largest - targets) // self.further_size))
        rest = targets - further * self.further_size
        return jnp.maximum(0, -((self.first_sizes[0] - rest) // self.grain)), further

    def scored(self, targets: jax.Array) -> jax.Array:
        """The places that a step with so many targets scores, padding included."""
        first, further = self.plan(targets)
        return self.first_sizes[0] + first * self.grain + further * self.further_size


class Gradients(NamedTuple):
    """The gradient for the scores is `d_scores * scale`. Scaling is left to the small arrays."""

    values: jax.Array  # [C]: the losses
    d_scores: jax.Array  # [N, C]
    scale: jax.Array  # [C]
    d_target_scores: jax.Array  # [C]


Rule = Callable[[jax.Array, jax.Array, jax.Array, Any], Gradients]
"""From `scores` [N, C], `target_scores` [C], `targets` [C] and the drawn items [N] or None."""


def by_autodiff(
    loss: negatives.Loss,
    scores: jax.Array,
    target_scores: jax.Array,
    targets: jax.Array,
    drawn: Any,
) -> Gradients:
    """With its first argument bound, the `Rule` of any loss."""
    one = jax.value_and_grad(functools.partial(negatives.loss_of_target, loss, drawn), (1, 2))
    values, (d_own, d_scores) = jax.vmap(one)(jnp.maximum(targets, 0), target_scores, scores.T)
    return Gradients(values, d_scores.T, jnp.ones_like(values), d_own)


class Targets(NamedTuple):
    items: jax.Array  # [P], padded with `NO_TARGET`
    real: jax.Array  # []: every place from here on is padding
    drawn: jax.Array | None  # [N]: the items of the table, unless it is the whole catalogue's


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def summed_loss(
    rule: Rule,
    chunks: Chunks,
    features: jax.Array,
    target_scores: jax.Array,
    table: jax.Array,
    targets: Targets,
) -> jax.Array:
    """The loss of all targets, from their `features` [P, F] and their rivals' `table` [N, F]."""
    return _forward(rule, chunks, features, target_scores, table, targets)[0]


def _forward(rule: Rule, chunks: Chunks, *arrays: Any) -> tuple[jax.Array, tuple]:
    # Under vmap the members take turns here. These products are large enough alone, and side by
    # side each would be padded to the step with the most targets.
    in_turns = jax.custom_batching.sequential_vmap(
        lambda *arrays: _loss_and_gradients(rule, chunks, *arrays)
    )
    return in_turns(*arrays)


def _loss_and_gradients(
    rule: Rule,
    chunks: Chunks,
    features: jax.Array,
    target_scores: jax.Array,
    table: jax.Array,
    targets: Targets,
) -> tuple[jax.Array, tuple]:
    places = len(features)
    spare = max(chunks.grain, chunks.largest - places)
    features = jnp.pad(features, ((0, spare), (0, 0)))
    target_scores = jnp.pad(target_scores, (0, spare))
    items = jnp.pad(targets.items, (0, spare), constant_values=NO_TARGET)

    def add_chunk(size: int, carry: tuple) -> tuple:
        start, total, d_features, d_target_scores, d_table = carry
        some_features, some_scores, some_items = (
            jax.lax.dynamic_slice_in_dim(array, start, size)
            for array in (features, target_scores, items)
        )
        found = rule(table @ some_features.T, some_scores, some_items, targets.drawn)
        real = some_items != NO_TARGET
        scale = jnp.where(real, found.scale, 0)
        d_some_table = found.d_scores @ (some_features * scale[:, None])
        put = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return (
            start + size,
            total + jnp.where(real, found.values, 0).sum(),
            put(d_features, (table.T @ found.d_scores * scale).T),
            put(d_target_scores, jnp.where(real, found.d_target_scores, 0)),
            d_some_table if d_table is None else d_table + d_some_table,
        )

    blank = jax.tree.map(jnp.zeros_like, (features[0, 0], features, target_scores))
    (first, further), size = chunks.plan(targets.real), chunks.further_size
    branches = [functools.partial(add_chunk, size) for size in chunks.first_sizes]
    carry = jax.lax.switch(first, branches, (0, *blank, None))
    carry = jax.lax.fori_loop(0, further, lambda _, so_far: add_chunk(size, so_far), carry)
    _, total, d_features, d_target_scores, d_table = carry
    return total, (d_features[:places], d_target_scores[:places], d_table)


def _backward(_: Rule, __: Chunks, gradients: tuple, d_total: jax.Array) -> tuple:
    return *(d_total * gradient for gradient in gradients), None


summed_loss.defvjp(_forward, _backward)
