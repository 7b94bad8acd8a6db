"""The output layer and its loss for a CPU: on real targets only, in chunks that suit its cache.

A step's loss and gradient are computed together, so only one chunk's scores exist at a time.
The chunks are chosen at run time, so all steps share one program. The built-in losses have their
gradients written out, which takes one exponential a score.

Shapes: P positions, C targets a chunk, N scored items, F features. Scores are laid out as [N, C],
and the bias is the table's last column, since XLA's products are fastest that way.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from recsys_jax.nextitem import losses
from recsys_jax.nextitem.kernels.plain import NO_TARGET, Targets
from recsys_jax.nextitem.lengths import LengthProfile
from recsys_jax.nextitem.losses import Loss, Negatives

_SIZES = 4
_MOST_SCORES = 6_000_000  # In one chunk: about what a CPU's last cache holds.
_MOST_TARGETS = 320  # In one chunk. Larger ones make the products no faster.
_MASKED = -1e30  # Finite, so that nothing turns NaN when every negative is masked.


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


class Gradients(NamedTuple):
    """The gradient for the scores is `d_scores * scale`. Scaling is left to the small arrays."""

    values: jax.Array  # [C]: the losses
    d_scores: jax.Array  # [N, C]
    scale: jax.Array  # [C]
    d_target_scores: jax.Array  # [C]


Rule = Callable[[jax.Array, jax.Array, jax.Array, Any], Gradients]
"""From `scores` [N, C], `target_scores` [C], `targets` [C] and the drawn items [N] or None."""


def by_autodiff(
    loss: Loss,
    scores: jax.Array,
    target_scores: jax.Array,
    targets: jax.Array,
    drawn: Any,
) -> Gradients:
    """With its first argument bound, the `Rule` of any loss."""
    one = jax.value_and_grad(functools.partial(losses.loss_of_target, loss, drawn), (1, 2))
    values, (d_own, d_scores) = jax.vmap(one)(jnp.maximum(targets, 0), target_scores, scores.T)
    return Gradients(values, d_scores.T, jnp.ones_like(values), d_own)


class InChunks(NamedTuple):
    """A `SummedLoss`."""

    rule: Rule
    chunks: Chunks

    def __call__(
        self,
        features: jax.Array,
        table: jax.Array,
        bias: jax.Array,
        targets: Targets,
        drawn: Negatives | None,
    ) -> jax.Array:
        return _summed(
            *self,
            jnp.pad(features, ((0, 0), (0, 1)), constant_values=1),
            (features * table[targets.items]).sum(axis=1) + bias[targets.items],
            jnp.column_stack(losses.output_rows(table, bias, drawn)),
            targets,
            drawn and drawn.items,
        )


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _summed(rule: Rule, chunks: Chunks, *arrays: Any) -> jax.Array:
    return _forward(rule, chunks, *arrays)[0]


def _forward(
    rule: Rule,
    chunks: Chunks,
    features: jax.Array,
    target_scores: jax.Array,
    table: jax.Array,
    targets: Targets,
    drawn: jax.Array | None,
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
        found = rule(table @ some_features.T, some_scores, some_items, drawn)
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
    return *(d_total * gradient for gradient in gradients), None, None


_summed.defvjp(_forward, _backward)


def rule_for(loss: Loss, scored: int, sampled: bool) -> Rule:
    """A hand-written gradient stands in only while it agrees with `loss`, which may be edited."""
    plain, fast = functools.partial(by_autodiff, loss), written_out(loss, sampled)
    return fast if fast and _agree(plain, fast, scored, sampled) else plain


def _agree(plain: Rule, fast: Rule, scored: int, sampled: bool) -> bool:
    rng = np.random.default_rng(0)
    scores = (rng.normal(size=(scored, 4)) * [0.1, 1, 3, 8]).astype(np.float32)
    targets = rng.integers(scored, size=4, dtype=np.int32)
    own, drawn = (targets, np.arange(4)), np.arange(scored, dtype=np.int32) if sampled else None
    both = jax.jit(lambda *arguments: (plain(*arguments), fast(*arguments)))
    results = []
    for found in jax.device_get(both(scores, scores[own], targets, drawn)):
        gradient = found.d_scores * found.scale
        gradient[own] += found.d_target_scores
        results.append(np.vstack([found.values, gradient]))
    return np.allclose(results[0], results[1], rtol=5e-5, atol=2e-5)


def written_out(loss: Loss, sampled: bool) -> Rule | None:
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
