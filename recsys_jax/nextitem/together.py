"""Trains several cells in one call under `vmap`, since one small model cannot fill an accelerator.

The call always has the same width, and the output layer one fixed chunk. So a cell's numbers do
not depend on its company, and the device never waits for the host to choose a branch.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from recsys_jax import devices
from recsys_jax.gathering import Gathering
from recsys_jax.nextitem.packing import DEPTH, Batch, Lanes
from recsys_jax.nextitem.steps import (
    Program,
    Proposal,
    TrainState,
    take_step,
    train_stretch,
    train_stretch_on_cpu,
)

_BY_CELL = Batch(Lanes(0, 0, None), 0, 0, 0)  # A batched depth would make the loops copy buffers.
_COPIES_OF_SCORES = 3


@contextlib.contextmanager
def stretch_trainer(
    program: Program, lanes: int, gathering: Gathering | None
) -> Iterator[Callable[..., tuple[TrainState, Any]]]:
    """Yields `train_stretch` for this program: shared with other cells, where they fit."""
    if gathering is None or not _fits(program, lanes, gathering.width):
        yield functools.partial(
            train_stretch_on_cpu if devices.on_cpu() else train_stretch, program
        )
        return
    serve = functools.partial(_serve, dataclasses.replace(program, chunks=None), gathering.width)

    def train(*arguments: Any) -> tuple[TrainState, Any]:
        return gathering.call((program, arguments[1].slots.shape), serve, arguments)

    with gathering.member():
        yield train


def _fits(program: Program, lanes: int, width: int) -> bool:
    scores = 4 * width * DEPTH * lanes * program.scored
    return _COPIES_OF_SCORES * scores < devices.memory_bytes() / 2


def _serve(program: Program, width: int, requests: Sequence[tuple]) -> list[tuple]:
    spare = [requests[0]] * (width - len(requests))
    states, batches, steps, seeds, proposals = zip(*requests, *spare, strict=True)
    stacked = jax.tree.map(lambda *parts: np.stack(parts), *batches)
    stacked = stacked._replace(lanes=stacked.lanes._replace(depth=stacked.lanes.depth.max(axis=0)))
    states, losses = train_together(
        program, states, stacked, np.array(steps, np.int32), np.array(seeds, np.int32), proposals
    )
    return list(zip(states, np.asarray(losses), strict=True))[: len(requests)]


@functools.partial(jax.jit, static_argnums=0)
def train_together(
    program: Program,
    states: Sequence[TrainState],
    batches: Batch,
    steps: jax.Array,
    seeds: jax.Array,
    proposals: Sequence[Proposal],
) -> tuple[list[TrainState], jax.Array]:
    """`train_stretch` for each cell. All arrays of `batches` but the depth have a cell axis."""
    longest = steps.max()

    def one_cell(
        state: TrainState, batches: Batch, steps: jax.Array, seed: jax.Array, proposal: Proposal
    ) -> tuple[TrainState, jax.Array]:
        def step(index: jax.Array, carry: tuple) -> tuple:
            stepped = take_step(program, batches, seed, proposal, index, carry)
            return jax.tree.map(functools.partial(jnp.where, index < steps), stepped, carry)

        return jax.lax.fori_loop(0, longest, step, (state, jnp.zeros((), jnp.float32)))

    state, proposal = (
        jax.tree.map(lambda *p: jnp.stack(p), *trees) for trees in (states, proposals)
    )
    state, losses = jax.vmap(one_cell, (0, _BY_CELL, 0, 0, 0))(
        state, batches, steps, seeds, proposal
    )
    return [jax.tree.map(lambda a, i=cell: a[i], state) for cell in range(len(states))], losses
