"""The one compiled trainer: it shuffles, packs and takes a block of steps, all on the device."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from recsys_jax.engines import Engine
from recsys_jax.nextitem import batches, negatives, networks, training
from recsys_jax.nextitem.negatives import Negatives, Proposal
from recsys_jax.nextitem.networks import Params
from recsys_jax.nextitem.trainer import kernels, layout, output_layer, touched_rows
from recsys_jax.nextitem.trainer.layout import Layout, Packed
from recsys_jax.nextitem.trainer.output_layer import Chunks, Rule, Targets
from recsys_jax.nextitem.training import State, Trainer


@dataclasses.dataclass(frozen=True)
class Program:
    """All that a compiled block depends on, besides the shapes of its arguments."""

    trainer: Trainer
    catalogue_size: int
    batch_size: int
    steps: int  # In a block.
    layout: Layout
    chunks: Chunks
    rule: Rule
    engine: Engine
    row_wise: bool = False

    def roomier(self) -> "Program":
        return dataclasses.replace(self, layout=self.layout.roomier(self.batch_size))


class Data(NamedTuple):
    """One fit's sessions, flat and padded to the size that all its market's fits share."""

    items: Any  # int32 [events]
    offsets: Any  # int32 [sessions + 1]
    sessions: Any  # int32 []: the real ones
    proposal: Proposal | None


class Report(NamedTuple):
    """An entry for each step of a block."""

    taken: jax.Array  # bool
    losses: jax.Array  # Summed over the step's targets.
    targets: jax.Array
    scored: jax.Array  # Places that the output layer scored, for real targets or not.


def packed_loss(
    program: Program,
    trainer: Trainer,
    packed: Packed,
    drawn: Negatives | None,
    key: jax.Array,
    params: Params,
) -> jax.Array:
    """`training.batch_loss`, with the output layer on real targets only."""
    recur = kernels.for_training(program.engine.name).recur
    features = program.layout.features(trainer.network, params, packed.inputs, key, recur)
    table, bias = networks.output_layer(trainer.network, params)
    features = features[packed.positions].astype(table.dtype)
    total = output_layer.summed_loss(
        program.rule,
        program.chunks,
        jnp.pad(features, ((0, 0), (0, 1)), constant_values=1),
        (features * table[packed.targets]).sum(axis=1) + bias[packed.targets],
        jnp.column_stack(negatives.output_rows(table, bias, drawn)),
        Targets(packed.targets, packed.real, None if drawn is None else drawn.items),
    )
    return total / program.batch_size


def take_step(
    program: Program, proposal: Proposal | None, state: State, packed: Packed
) -> tuple[State, jax.Array]:
    """`training.step`, on a packed batch."""
    dropout_key, negatives_key = jax.random.split(training.step_key(state))
    drawn = negatives.draw(
        negatives_key, program.trainer.negatives, program.catalogue_size, proposal
    )

    def descend(
        trainer: Trainer, state: State, packed: Packed, drawn: Negatives | None
    ) -> tuple[State, jax.Array]:
        loss_of = functools.partial(packed_loss, program, trainer, packed, drawn, dropout_key)
        return training.descend(trainer, state, loss_of)

    if program.row_wise and drawn:
        return touched_rows.descend(descend, program.trainer, state, packed, drawn)
    return descend(program.trainer, state, packed, drawn)


def _pack_block(program: Program, state: State, data: Data, steps: jax.Array) -> Packed:
    def pack_step(index: jax.Array) -> Packed:
        chosen = batches.sessions_of_step(
            state.key, state.steps + index, data.sessions, program.batch_size
        )
        chosen = jnp.where(index < steps, chosen, batches.NO_SESSION)
        return layout.pack(program.layout, data.items, data.offsets, chosen)

    return jax.vmap(pack_step)(jnp.arange(program.steps, dtype=jnp.int32))


def _scan_block(
    program: Program, taken: jax.Array, state: State, proposal: Proposal | None, block: Packed
) -> tuple[State, Report]:
    def step(state: State, packed: Packed) -> tuple[State, jax.Array]:
        state, loss = take_step(program, proposal, state, packed)
        return state, loss.astype(jnp.float32) * program.batch_size

    def skip(state: State, _: Packed) -> tuple[State, jax.Array]:
        return state, jnp.zeros((), jnp.float32)

    state, losses = jax.lax.scan(
        lambda state, one: jax.lax.cond(one[0], step, skip, state, one[1]), state, (taken, block)
    )
    return state, Report(taken, losses, block.real, program.chunks.scored(block.real))


def run_block(
    program: Program, each: Callable, state: State, data: Data, steps: jax.Array
) -> tuple[State, Report]:
    """Takes `steps` steps of the block, or stops before one that does not fit the layout.

    For a group, `each` is `jax.vmap`, and the members' `steps` are equal, or zero where idle.
    All then skip the same steps, so skipping stays a branch and costs nothing.
    """
    block = each(functools.partial(_pack_block, program))(state, data, steps)
    fits = block.fits.reshape(-1, program.steps).all(axis=0)
    taken = (jnp.arange(program.steps) < steps.max()) & (jnp.cumsum(~fits) == 0)
    with jax.default_matmul_precision(program.engine.precision):
        return each(functools.partial(_scan_block, program, taken))(state, data.proposal, block)
