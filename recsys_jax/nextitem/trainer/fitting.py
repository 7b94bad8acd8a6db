"""The host's part of training. Between blocks of steps it judges, stops and checkpoints the fits.

A slot holds one fit's state on a device. The `cpu` engine has one slot, and a study runs several
such trainers in threads, since a step is too small to gain much from a second core. The `portable`
engine trains several slots at once, under `vmap`, since one network's recurrence is a long chain of
small operations that cannot fill an accelerator.
"""

import functools
import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from recsys_jax.errors import DivergedError
from recsys_jax.nextitem import kernels, training
from recsys_jax.nextitem.lengths import LengthProfile
from recsys_jax.nextitem.losses import Proposal
from recsys_jax.nextitem.trainer import packing, step
from recsys_jax.nextitem.trainer.jobs import Job, once
from recsys_jax.nextitem.trainer.packing import Buckets, Chosen, SessionRows, StepBlock, StepLayout
from recsys_jax.nextitem.trainer.progress import Fit
from recsys_jax.nextitem.trainer.scorer import NetworkScorer
from recsys_jax.nextitem.trainer.step import Program
from recsys_jax.nextitem.training import State

_ACCELERATOR_STEPS = 256  # In a block.
_BY_SLOT, _SHARED = PartitionSpec("slots"), PartitionSpec()


def fit(job: Job) -> NetworkScorer:
    """On the default device."""
    ((_, result),) = fit_together([job], list(jax.device_put(0).devices()))
    if isinstance(result, DivergedError):
        raise result
    return result


def fit_together(
    jobs: Sequence[Job], devices: Sequence[Any]
) -> Iterator[tuple[int, NetworkScorer | DivergedError]]:
    """Each job's index and result, as it ends. The jobs share a trainer and their settings.

    A block ends where the first fit has to be judged or is done, so no step is taken in vain.
    """
    slots = Slots(jobs, devices)
    waiting = sorted(range(len(jobs)), key=lambda index: jobs[index].most_steps)
    indices: dict[int, int] = {}
    fits: dict[int, Fit] = {}
    ahead: dict[_Plan, Future] = {}
    with ThreadPoolExecutor(1) as packer:
        while waiting or fits:
            for slot in range(slots.count):
                if waiting and slot not in fits:
                    indices[slot] = waiting.pop()
                    job = jobs[indices[slot]]
                    fits[slot] = Fit(job, functools.partial(slots.state, slot))
                    slots.load(slot, fits[slot].starting_state(), job.proposal())
            began, plan = time.monotonic(), _plan(fits, slots.room)
            if plan.steps:
                packed = ahead[plan].result() if plan in ahead else slots.pack(plan)
                # While the device works, the host packs what follows if no fit stops.
                likely = _plan(fits, slots.room, after=plan.steps)
                ahead = {likely: packer.submit(slots.pack, likely)} if likely.steps else {}
                losses = slots.run(*packed)[:, : plan.steps]
                seconds = (time.monotonic() - began) / len(fits)
                for slot, one in fits.items():
                    one.advance(losses[slot], seconds)
                _report(list(fits.values()))
            for slot in [slot for slot, one in fits.items() if not one.steps_to_pause()]:
                yield indices[slot], fits.pop(slot).result()


class _Plan(NamedTuple):
    steps: int
    starts: tuple[tuple[int, Fit, int], ...]  # Each busy slot, its fit, and that fit's first step.


def _plan(fits: dict[int, Fit], most: int, after: int = 0) -> _Plan:
    steps = min(most, *(one.steps_to_pause(after) for one in fits.values()))
    return _Plan(steps, tuple((slot, one, one.steps + after) for slot, one in fits.items()))


def _report(fits: Sequence[Fit]) -> None:
    """A monitor raises to interrupt the run, and every fit must still save its checkpoint."""
    if fits:
        try:
            fits[0].report()
        finally:
            _report(fits[1:])


class Slots:
    """The fits' states, stacked and in equal parts on the devices. The `cpu` engine stacks none."""

    def __init__(self, jobs: Sequence[Job], devices: Sequence[Any]):
        devices, self._home = devices[: len(jobs)], devices[0]
        profile = functools.reduce(LengthProfile.covering, (job.profile for job in jobs))
        self.program, self.count, self._mesh = _program(jobs[0], profile, self._home), 1, None
        if jobs[0].engine.name != "cpu":
            self.count = slot_count([job.most_steps for job in jobs], len(devices))
            self._mesh = Mesh(np.array(devices), ("slots",))
        self.room = _ACCELERATOR_STEPS
        if self._home.platform == "cpu":  # Enough to hide a call's cost, and to stop promptly.
            program = self.program
            scored = program.trainer.negatives if program.row_wise else program.catalogue_size
            a_step = (scored or 1) * program.layout.positions * self.count // len(devices)
            self.room = int(np.clip(2**31 // max(1, a_step), 4, 128))
        if jobs[0].held_out is not None:  # No block goes past the end of an epoch.
            self.room = min(self.room, math.ceil(profile.sessions / jobs[0].settings.batch_size))
        self._held: Any = None  # The states and the proposals.

    def load(self, slot: int, state: State, proposal: Proposal | None) -> None:
        one = jax.device_put((state, proposal), self._placed(_SHARED))
        if self._mesh is None:
            self._held = one
            return
        by_slot, index = self._placed(_BY_SLOT), jax.device_put(slot, self._placed(_SHARED))
        if self._held is None:
            self._held = _stacked(one, self.count, by_slot)
        else:
            self._held = _with_slot(self._held, one, index, by_slot)

    def state(self, slot: int) -> State:
        """Valid until the next `run`."""
        if self._mesh is None:
            return self._held[0]
        index = jax.device_put(slot, self._placed(_SHARED))
        return jax.device_put(_of_slot(self._held[0], index), self._home)

    def pack(self, plan: _Plan) -> tuple[StepLayout, StepBlock]:
        chosen = {slot: one.shuffle.steps(first, plan.steps) for slot, one, first in plan.starts}
        return self.packed([chosen.get(slot) for slot in range(self.count)], self.room)

    def packed(self, chosen: list[Chosen | None], room: int) -> tuple[StepLayout, StepBlock]:
        """A block of each slot's chosen sessions, on the devices."""
        layout, block = packing.pack(self.program.layout, chosen, room)
        if self._mesh is None:
            block = block._replace(packed=jax.tree.map(lambda array: array[0], block.packed))
        return layout, jax.device_put(block, self._block_places())

    def run(self, layout: StepLayout, block: StepBlock) -> np.ndarray:
        """Takes the block's steps, and returns their summed losses, [slots, room]."""
        program = self.program._replace(layout=layout)
        state, losses = compiled(program, self._mesh, self._home)(*self._held, block)
        self._held = state, self._held[1]
        return jax.device_get(losses).reshape(self.count, -1)

    def _placed(self, spec: PartitionSpec) -> Any:
        return self._mesh and NamedSharding(self._mesh, spec)

    def _block_places(self) -> StepBlock:
        return StepBlock(self._placed(_BY_SLOT), self._placed(_SHARED), self._placed(_SHARED))


def first_call(jobs: Sequence[Job], device: Any) -> tuple[Any, tuple]:
    """The jitted function that would train these jobs, and its arguments' shapes. Nothing runs."""
    slots, job = Slots(jobs, [device]), jobs[0]
    chosen = packing.Shuffle(job.sessions, job.seed, job.settings.batch_size).steps(0, 1)
    layout, block = packing.pack(slots.program.layout, [chosen], slots.room)
    state = jax.eval_shape(functools.partial(training.init, job.trainer), jax.random.PRNGKey(0))
    stacked = (slots.count,) if slots._mesh else ()
    state, proposal, packed = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(stacked + leaf.shape, leaf.dtype),
        (state, job.proposal(), jax.tree.map(lambda array: array[0], block.packed)),
    )
    function = compiled(slots.program._replace(layout=layout), slots._mesh, device)
    return function, (state, proposal, block._replace(packed=packed))


def _program(job: Job, room: LengthProfile, device: Any) -> Program:
    """The same for all jobs of one trainer and `room`, which therefore compile once."""
    size, checked, negatives = job.settings.batch_size, job.checked, job.trainer.negatives
    groups: SessionRows | Buckets
    if checked.longest_cart is None:
        groups = SessionRows.for_profile(room, size)
    elif checked.takes_any_length:
        groups = Buckets.for_profile(room, size)
    else:
        groups = Buckets((size,), (checked.longest_cart,))
    using, scored = _kernels_for(job.engine), negatives or checked.catalogue_size
    return Program(
        job.trainer,
        checked.catalogue_size,
        StepLayout.of(groups, room, size, using.deviations),
        using,
        _summed_loss(using, job.trainer.loss, scored, bool(negatives), room, size),
        kernels.products(job.engine.precision, device),
        job.row_wise,
    )


_kernels_for, _summed_loss = once(kernels.for_training), once(kernels.summed_loss)


@once
def compiled(program: Program, mesh: Mesh | None, device: Any) -> Any:
    """`step.run_block` for one fit, or under `vmap` for the slots of each device of a mesh."""

    def run_block(
        state: State, proposal: Proposal | None, block: StepBlock
    ) -> tuple[State, jax.Array]:
        return step.run_block(program, state, proposal, block)

    run: Any = run_block
    if mesh:
        run = jax.shard_map(
            jax.vmap(run_block, (0, 0, StepBlock(0, None, None))),
            mesh=mesh,
            in_specs=(_BY_SLOT, _BY_SLOT, StepBlock(_BY_SLOT, _SHARED, _SHARED)),
            out_specs=_BY_SLOT,
            check_vma=False,
        )
    options = kernels.compiler_options(program.kernels, device)
    return jax.jit(run, donate_argnums=0, compiler_options=options)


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
