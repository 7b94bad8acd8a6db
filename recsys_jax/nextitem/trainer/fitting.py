"""The host's part of training: between blocks it judges, stops, checkpoints and refills slots."""

import functools
import time
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from recsys_jax.errors import DivergedError
from recsys_jax.nextitem.lengths import LengthProfile
from recsys_jax.nextitem.trainer.fit_progress import Fit
from recsys_jax.nextitem.trainer.jobs import Job
from recsys_jax.nextitem.trainer.scorer import NetworkScorer
from recsys_jax.nextitem.trainer.slots import OneSlot, Slots, slot_count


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

    A call ends where the first fit has to be judged or is done, so no slot runs on in vain.
    """
    room = functools.reduce(LengthProfile.covering, (job.profile for job in jobs))
    usual = program = jobs[0].program(room)
    work, devices = [job.most_steps for job in jobs], devices[: len(jobs)]
    on_cpu = program.engine.name == "cpu"
    slots = OneSlot() if on_cpu else Slots(slot_count(work, len(devices)), devices)
    waiting = sorted(range(len(jobs)), key=work.__getitem__)
    running: dict[int, tuple[int, Fit]] = {}
    while waiting or running:
        for slot in range(slots.count):
            if waiting and slot not in running:
                job = jobs[index := waiting.pop()]
                running[slot] = index, Fit(job, functools.partial(slots.state, slot))
                slots.load(slot, running[slot][1].starting_state(), job.data(room))
        fits = {slot: one for slot, (_, one) in running.items()}
        if steps := min(program.steps, *(one.steps_to_pause for one in fits.values())):
            steps = steps if program is usual else 1
            began, busy = time.monotonic(), np.isin(np.arange(slots.count), list(fits))
            report = slots.run(program, (steps * busy).astype(np.int32))
            seconds = (time.monotonic() - began) / len(fits)
            for slot, one in fits.items():
                one.advance(jax.tree.map(lambda entries, slot=slot: entries[slot], report), seconds)
            # A step that is too heavy for the layout ends a call, and the next call is its own.
            stuck = not report.taken[busy].any(axis=1).all()
            program = program.roomier() if stuck else usual
            _report(list(fits.values()))
        for slot, one in fits.items():
            if not one.steps_to_pause:
                yield running.pop(slot)[0], one.result()


def _report(fits: Sequence[Fit]) -> None:
    """A monitor raises to interrupt the run, and every fit must still save its checkpoint."""
    if fits:
        try:
            fits[0].report()
        finally:
            _report(fits[1:])
