"""Training steps, compiled a whole stretch at a time."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from recsys_jax import devices
from recsys_jax.nextitem import losses, output_layer
from recsys_jax.nextitem.network import Network, Params
from recsys_jax.nextitem.output_layer import Chunks, Scored
from recsys_jax.nextitem.packing import Batch

PRECISION = "float32"
"""Of matrix products. Unless asked, a TPU would use bfloat16 and a recent GPU TF32."""


@dataclasses.dataclass(frozen=True)
class Program:
    """All that a compiled step depends on, besides the shapes of its arguments."""

    network: Network
    loss: str
    batch_size: int
    learning_rate: float
    negatives: int
    bpr_lambda: float
    chunks: Chunks | None = None  # Without them, one chunk covers all the lanes.

    @property
    def scored(self) -> int:
        """The items that a step scores."""
        return self.network.items if self.loss == "cross_entropy" else self.negatives

    @property
    def optimiser(self) -> optax.GradientTransformation:
        return optax.adam(self.learning_rate)


class Proposal(NamedTuple):
    """The distribution that `sampled_softmax` draws its negatives from."""

    shares: jax.Array  # [V]
    bounds: jax.Array  # uint32 [V - 1]. float32 is too coarse for the rare items of a large V.

    @classmethod
    def from_counts(cls, counts: np.ndarray) -> "Proposal":
        weights = (counts + 1.0) ** 0.75
        shares = weights / weights.sum()
        bounds = (np.cumsum(shares[:-1]) * 2**32).astype(np.uint32)
        return jax.device_put(cls(shares.astype(np.float32), bounds))


class TrainState(NamedTuple):
    params: Params
    optimiser: optax.OptState


def batch_loss(
    program: Program, params: Params, batch: Batch, key: jax.Array, proposal: Proposal
) -> jax.Array:
    """The sum over the step's targets, divided by the batch size even when the step is short."""
    network, (dropout_key, negatives_key) = program.network, jax.random.split(key)
    features = network.features(params, batch.lanes, dropout_key)[batch.slots]
    table, bias = network.output_layer(params)
    target_scores = (features * table[batch.targets]).sum(axis=1) + bias[batch.targets]
    rule: losses.Rule
    if program.loss == "cross_entropy":
        rule, items = losses.cross_entropy, jnp.arange(network.items)
    else:
        rule, items, correction = _draw(program, negatives_key, proposal)
        table, bias = table[items], bias[items] - correction
    total = output_layer.summed_loss(
        rule,
        program.chunks,
        jnp.pad(features, ((0, 0), (0, 1)), constant_values=1),
        target_scores,
        Scored(jnp.column_stack([table, bias]), items),
        batch.targets,
        batch.count,
    )
    return total / program.batch_size


def _draw(
    program: Program, key: jax.Array, proposal: Proposal
) -> tuple[losses.Rule, jax.Array, jax.Array | float]:
    """A sampled loss's rule, the step's negatives, and what to subtract from their scores."""
    shape, items = (program.negatives,), program.network.items
    if program.loss == "bpr":
        rule = functools.partial(losses.bpr_max, penalty=program.bpr_lambda)
        return rule, jax.random.randint(key, shape, 0, items), 0.0
    drawn = jnp.searchsorted(proposal.bounds, jax.random.bits(key, shape, jnp.uint32), side="right")
    return losses.sampled_softmax, drawn, jnp.log(program.negatives * proposal.shares[drawn])


def take_step(
    program: Program,
    batches: Batch,
    seed: jax.Array,
    proposal: Proposal,
    index: jax.Array,
    carry: tuple[TrainState, jax.Array],
) -> tuple[TrainState, jax.Array]:
    """One step of Adam on `batches[index]`. `carry` is the state and the sum of the losses."""
    state, total = carry
    batch = jax.tree.map(lambda stacked: stacked[index], batches)
    key = jax.random.fold_in(jax.random.key(seed), optax.tree.get(state.optimiser, "count"))
    with jax.default_matmul_precision(PRECISION):
        loss, gradients = jax.value_and_grad(batch_loss, 1)(
            program, state.params, batch, key, proposal
        )
    updates, optimiser = program.optimiser.update(gradients, state.optimiser)
    return TrainState(optax.apply_updates(state.params, updates), optimiser), total + loss


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def train_stretch(
    program: Program,
    state: TrainState,
    batches: Batch,
    steps: jax.Array,
    seed: jax.Array,
    proposal: Proposal,
) -> tuple[TrainState, jax.Array]:
    """Takes the first `steps` of the stacked batches, and returns the sum of their losses."""
    step = functools.partial(take_step, program, batches, seed, proposal)
    return jax.lax.fori_loop(0, steps, step, (state, jnp.zeros((), jnp.float32)))


_CPU_OPTIONS: dict[str, int | str] = {**devices.WIDE_CPU_VECTORS}
if jax.__version_info__[:2] == (0, 12):
    # There a step is a quarter slower through YNNPACK. A release without the option would fail.
    _CPU_OPTIONS["xla_cpu_experimental_ynn_fusion_type"] = ""
train_stretch_on_cpu = jax.jit(
    train_stretch, static_argnums=0, donate_argnums=1, compiler_options=_CPU_OPTIONS
)
