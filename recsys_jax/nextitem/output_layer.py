"""The output layer and its loss, on real targets only, in chunks of a few fixed sizes.

A step's loss and gradient are computed together, so only one chunk's scores exist at a time.
The chunks are chosen at run time, so all steps share one program.

Shapes: P places in the target list, C targets a chunk, N scored items, F features.
The bias is the table's last column, and meets a feature that is always 1.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from recsys_jax.nextitem.losses import Rule
from recsys_jax.nextitem.packing import NO_TARGET
from recsys_jax.nextitem.protocol import LengthProfile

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


class Scored(NamedTuple):
    """The items whose scores the loss sees, besides the target's."""

    table: jax.Array  # [N, F]
    items: Any  # [N]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def summed_loss(
    rule: Rule,
    chunks: Chunks | None,
    features: jax.Array,
    target_scores: jax.Array,
    scored: Scored,
    targets: jax.Array,
    count: jax.Array,
) -> jax.Array:
    """The loss of `targets` [P], from `features` [P, F]. None after the first `count` is real."""
    return _loss_and_gradients(rule, chunks, features, target_scores, scored, targets, count)[0]


def _loss_and_gradients(
    rule: Rule,
    chunks: Chunks | None,
    features: jax.Array,
    target_scores: jax.Array,
    scored: Scored,
    targets: jax.Array,
    count: jax.Array,
) -> tuple[jax.Array, tuple]:
    places = len(targets)
    spare = max(chunks.grain, chunks.largest - places) if chunks else 0
    features = jnp.pad(features, ((0, spare), (0, 0)))
    target_scores = jnp.pad(target_scores, (0, spare))
    targets = jnp.pad(targets, (0, spare), constant_values=NO_TARGET)

    def add_chunk(size: int, carry: tuple) -> tuple:
        start, total, d_features, d_target_scores, d_table = carry
        some_features, some_scores, some_targets = (
            jax.lax.dynamic_slice_in_dim(array, start, size)
            for array in (features, target_scores, targets)
        )
        counted = scored.items[:, None] != some_targets
        loss = rule(scored.table @ some_features.T, some_scores, counted)
        real = some_targets != NO_TARGET
        scale = jnp.where(real, loss.scale, 0)
        d_some_table = loss.d_scores @ (some_features * scale[:, None])
        put = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return (
            start + size,
            total + jnp.where(real, loss.values, 0).sum(),
            put(d_features, (scored.table.T @ loss.d_scores * scale).T),
            put(d_target_scores, jnp.where(real, loss.d_target_scores, 0)),
            d_some_table if d_table is None else d_table + d_some_table,
        )

    blank = jax.tree.map(jnp.zeros_like, (features[0, 0], features, target_scores))
    carry = (0, *blank, None)
    if chunks is None:
        carry = add_chunk(places, carry)
    else:
        (first, further), size = chunks.plan(count), chunks.further_size
        branches = [functools.partial(add_chunk, size) for size in chunks.first_sizes]
        carry = jax.lax.switch(first, branches, carry)
        carry = jax.lax.fori_loop(0, further, lambda _, so_far: add_chunk(size, so_far), carry)
    _, total, d_features, d_target_scores, d_table = carry
    return total, (d_features[:places], d_target_scores[:places], d_table)


def _scale_gradients(_: Rule, __: Chunks | None, gradients: tuple, d_total: jax.Array) -> tuple:
    d_features, d_target_scores, d_table = (d_total * gradient for gradient in gradients)
    return d_features, d_target_scores, Scored(d_table, None), None, None


summed_loss.defvjp(_loss_and_gradients, _scale_gradients)
