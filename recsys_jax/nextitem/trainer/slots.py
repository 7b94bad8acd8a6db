"""What lies on the devices while fits train. A slot holds one fit's state and data at a time."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from recsys_jax.nextitem.trainer import blocks, kernels
from recsys_jax.nextitem.trainer.blocks import Data, Program, Report
from recsys_jax.nextitem.trainer.once import once
from recsys_jax.nextitem.training import State

_BY_SLOT = PartitionSpec("slots")


@once
def compiled(program: Program, mesh: Mesh | None) -> Any:
    """`run_block` for one fit, or under `vmap` for the slots of each device of a mesh."""

    def run_block(state: State, data: Data, steps: jax.Array) -> tuple[State, Report]:
        return blocks.run_block(program, jax.vmap if mesh else lambda one: one, state, data, steps)

    run: Callable = run_block
    if mesh:
        run = jax.shard_map(run, mesh=mesh, in_specs=_BY_SLOT, out_specs=_BY_SLOT, check_vma=False)
    options = kernels.compiler_options(program.engine.name)
    return jax.jit(run, donate_argnums=0, compiler_options=options)


class OneSlot:
    """The CPU's engine: one fit, with no `vmap`."""

    count = 1

    def load(self, slot: int, state: State, data: Data) -> None:
        self._state, self._data = jax.device_put((state, data))

    def state(self, slot: int) -> State:
        """Valid until the next `run`."""
        return self._state

    def run(self, program: Program, steps: np.ndarray) -> Report:
        self._state, report = compiled(program, None)(self._state, self._data, steps[0])
        return jax.tree.map(lambda one: one[None], jax.device_get(report))


class Slots:
    """The portable engine: `count` fits under `vmap`, in equal parts on the devices."""

    def __init__(self, count: int, devices: Sequence[Any]):
        self.count, self._home = count, devices[0]
        self._mesh = Mesh(np.array(devices), ("slots",))
        self._sharding = NamedSharding(self._mesh, _BY_SLOT)
        self._everywhere = NamedSharding(self._mesh, PartitionSpec())
        self._all: Any = None

    def load(self, slot: int, state: State, data: Data) -> None:
        one = jax.device_put((state, data, np.int32(slot)), self._everywhere)
        if self._all is None:
            self._all = _stacked(one[:2], self.count, self._sharding)
        else:
            self._all = _with_slot(self._all, one[:2], one[2], self._sharding)

    def state(self, slot: int) -> State:
        index = jax.device_put(np.int32(slot), self._everywhere)
        return jax.device_put(_of_slot(self._all[0], index), self._home)

    def run(self, program: Program, steps: np.ndarray) -> Report:
        state, report = compiled(program, self._mesh)(
            *self._all, jax.device_put(steps, self._sharding)
        )
        self._all = state, self._all[1]
        return jax.device_get(report)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _stacked(one: Any, count: int, sharding: NamedSharding) -> Any:
    stacked = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (count, *leaf.shape)), one)
    return jax.lax.with_sharding_constraint(stacked, sharding)


@functools.partial(jax.jit, static_argnums=3, donate_argnums=0)
def _with_slot(stacked: Any, one: Any, slot: jax.Array, sharding: NamedSharding) -> Any:
    stacked = jax.tree.map(lambda leaves, leaf: leaves.at[slot].set(leaf), stacked, one)
    return jax.lax.with_sharding_constraint(stacked, sharding)


@jax.jit
def _of_slot(stacked: Any, slot: jax.Array) -> Any:
    return jax.tree.map(lambda leaves: leaves[slot], stacked)


def slot_count(work: Sequence[float], devices: int) -> int:
    """The most slots that stay busy, when each takes the largest fit that is left as it frees.

    Fractions 0.1 to 1.0 get five: 0.1 follows 1.0, 0.2 follows 0.9, and all end together.
    """

    def busy(count: int) -> float:
        loads = np.zeros(count)
        for one in sorted(work, reverse=True):
            loads[loads.argmin()] += one
        return loads.mean() / loads.max()

    counts = range(devices, len(work) + devices, devices)
    enough = 0.95 * max(map(busy, counts))
    return max(count for count in counts if busy(count) >= enough)
