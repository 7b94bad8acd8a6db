"""The compiled trainer: `training.step` on packed sessions, and a loop over a block of steps."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from recsys_jax.nextitem import losses, networks, training
from recsys_jax.nextitem.kernels import Kernels
from recsys_jax.nextitem.kernels.plain import NO_TARGET, Spans, SummedLoss, Targets
from recsys_jax.nextitem.losses import Negatives, Proposal
from recsys_jax.nextitem.networks import Params
from recsys_jax.nextitem.trainer.packing import Buckets, Packed, StepBlock, StepLayout
from recsys_jax.nextitem.training import State, Trainer

_FROM_ZERO = {"allow_negative_indices": False}


class Program(NamedTuple):
    """All that a compiled block depends on, besides the shapes of its arguments."""

    trainer: Trainer
    catalogue_size: int
    layout: StepLayout
    kernels: Kernels
    summed_loss: SummedLoss
    precision: str  # As `jax.default_matmul_precision` takes it.
    row_wise: bool = False


def run_block(
    program: Program, state: State, proposal: Proposal | None, block: StepBlock
) -> tuple[State, jax.Array]:
    """One slot's steps, and the summed loss of each. Under `vmap`, all slots share one loop."""

    def one(index: jax.Array, carry: tuple) -> tuple:
        packed, depth = jax.tree.map(
            lambda array: jax.lax.dynamic_index_in_dim(array, index, 0, False, **_FROM_ZERO),
            (block.packed, block.depths),
        )
        state, loss = take_step(program, carry[0], proposal, packed, depth)
        summed = loss.astype(jnp.float32) * len(packed.lengths)
        return state, jax.lax.dynamic_update_index_in_dim(carry[1], summed, index, 0, **_FROM_ZERO)

    # With a run-time length, blocks of all lengths share one program and take no empty steps.
    return jax.lax.fori_loop(0, block.steps, one, (state, jnp.zeros(len(block.depths), "float32")))


def take_step(
    program: Program, state: State, proposal: Proposal | None, packed: Packed, depth: jax.Array
) -> tuple[State, jax.Array]:
    """`training.step`, on a packed batch."""
    dropout_key, negatives_key = jax.random.split(training.step_key(state))
    count = program.trainer.negatives
    drawn = losses.draw_negatives(negatives_key, count, program.catalogue_size, proposal)

    def descend(
        trainer: Trainer, state: State, packed: Packed, drawn: Negatives | None
    ) -> tuple[State, jax.Array]:
        def batch_loss(params: Params) -> jax.Array:
            features = _features(program, trainer.network, params, packed, depth, dropout_key)
            table, bias = networks.output_layer(trainer.network, params)
            targets = Targets(packed.targets, packed.rows[-1])
            summed = program.summed_loss(features.astype(table.dtype), table, bias, targets, drawn)
            return summed / len(packed.lengths)

        return training.descend(trainer, state, batch_loss)

    with jax.default_matmul_precision(program.precision):
        if program.row_wise and drawn:
            return _on_touched_rows(descend, program.trainer, state, packed, drawn)
        return descend(program.trainer, state, packed, drawn)


def _features(
    program: Program,
    network: nn.Module,
    params: Params,
    packed: Packed,
    depth: jax.Array,
    key: jax.Array,
) -> jax.Array:
    """[P, F], with dropout."""
    groups, intercept = program.layout.groups, program.kernels.intercept
    with nn.intercept_methods(intercept) if intercept else contextlib.nullcontext():
        if isinstance(groups, Buckets):
            return _in_buckets(groups, network, params, packed, key)
        spans = Spans(
            packed.starts, packed.lengths, packed.along, packed.rows, depth, groups.length
        )
        return networks.features(
            network,
            params,
            packed.items,
            key,
            recur=lambda *layer: program.kernels.recur(*layer, spans),
        )


def _in_buckets(
    buckets: Buckets, network: nn.Module, params: Params, packed: Packed, key: jax.Array
) -> jax.Array:
    of_sessions = jax.vmap(functools.partial(networks.features, network, params))
    keys, parts, first = jax.random.split(key, len(packed.starts)), [], 0
    for count, length in zip(buckets.counts, buckets.lengths, strict=True):
        some, along = slice(first, first := first + count), jnp.arange(length)
        items = jnp.take(packed.items, packed.starts[some, None] + along, mode="clip")
        items = jnp.where(along < packed.lengths[some, None], items, 0)
        parts.append(of_sessions(items, keys[some]).reshape(count * length, -1))
    session = jnp.cumsum(packed.along == 0) - 1
    places = jnp.asarray(np.cumsum(buckets.room) - buckets.room)[session] + packed.along
    return jnp.concatenate(parts)[jnp.where(packed.along < 0, 0, places)]


def _on_touched_rows(
    descend: Callable[[Trainer, State, Packed, Negatives], tuple[State, jax.Array]],
    trainer: Trainer,
    state: State,
    packed: Packed,
    drawn: Negatives,
) -> tuple[State, jax.Array]:
    """Row-wise training: the step reads and writes only the items that it touches.

    Those items' rows, of the weights and of the optimiser's moments, are lifted into a small
    network of the same kind. That takes an ordinary step, and the rows go back. Under Adam an
    untouched row therefore stands still, where the dense form would let its momentum run on.

    The network needs a field `catalogue_size`, which sets the first axis of its tables.
    """
    nothing, real = trainer.network.catalogue_size, packed.targets != NO_TARGET
    read = (jnp.where(real, items, nothing) for items in (packed.items, packed.targets))
    touched = jnp.concatenate([*read, drawn.items])
    # A table is known by a shape that changes, so the two sizes must differ.
    size = len(touched) + (len(touched) == nothing)
    rows, local = jnp.unique(touched, return_inverse=True, size=size, fill_value=nothing)
    items, targets, negatives = jnp.split(local.astype(jnp.int32), [len(real), 2 * len(real)])
    small = dataclasses.replace(trainer, network=trainer.network.clone(catalogue_size=size))

    def lift(whole: jax.Array, blank: jax.ShapeDtypeStruct) -> jax.Array:
        return whole if whole.shape == blank.shape else whole.at[rows].get(mode="clip")

    def put_back(whole: jax.Array, part: jax.Array) -> jax.Array:
        return part if whole.shape == part.shape else whole.at[rows].set(part, mode="drop")

    blank = jax.eval_shape(functools.partial(training.init, small), state.key)
    stepped, loss = descend(
        small,
        jax.tree.map(lift, state, blank),
        packed._replace(items=items, targets=jnp.where(real, targets, NO_TARGET)),
        drawn._replace(items=negatives),
    )
    return jax.tree.map(put_back, state, stepped), loss
