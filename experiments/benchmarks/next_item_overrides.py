"""What each fast path of the trainer buys, and what it wastes, on simulated sessions.

python experiments/benchmarks/next_item_overrides.py [--cases=cpu,rows,packing]

`cpu` leaves out each of the CPU's overrides in turn. `rows` times a sampled step at two catalogue
sizes, under Adam and under row-wise Adam. `packing` times the host's part of the full Swedish
study, and counts its padding.
"""

import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from absl import flags
from harness import run

from recsys_jax import devices, nextitem
from recsys_jax.datasets.sessions import Sessions
from recsys_jax.datasets.simulated_markets import simulate_markets
from recsys_jax.engines import Engine
from recsys_jax.nextitem import kernels
from recsys_jax.nextitem.kernels import cpu_losses
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.protocol import FitInputs
from recsys_jax.nextitem.settings import ModelSettings
from recsys_jax.nextitem.trainer import fitting, packing
from recsys_jax.nextitem.trainer.jobs import Job

_CASES = flags.DEFINE_list("cases", ["cpu", "rows", "packing"], "The cases to run.")
_STEPS = 24


def _fastest(work: Callable[[], Any]) -> float:
    seconds = []
    for _ in range(7):
        started = time.perf_counter()
        jax.block_until_ready(work())
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def _job(name: str, sessions: Sessions, items: int, loss: str, **settings: Any) -> Job:
    model = MODELS[name]
    assert model.job
    filled = model.settings_from(ModelSettings(converge=False, **settings))
    return model.job(FitInputs(sessions=sessions, catalogue_size=items, settings=filled, loss=loss))


def _step_seconds(name: str, items: int, loss: str, plain: str = "", **settings: Any) -> float:
    """With Sweden's session lengths, and items drawn evenly. `plain` names a part to leave so."""
    lengths = simulate_markets(["sweden"], 0.01).sessions.lengths
    drawn = np.random.default_rng(0).integers(items, size=lengths.sum())
    job = _job(name, Sessions.from_lengths(drawn, lengths), items, loss, **settings)
    slots = fitting.Slots([dataclasses.replace(job, engine=Engine("cpu"))], jax.local_devices())
    program: Any = slots.program
    if plain == "chunks":
        whole = kernels.summed_loss(kernels.PLAIN, job.trainer.loss, items, False, job.profile, 64)
        program = program._replace(summed_loss=whole)
    elif plain == "loss":
        rule = functools.partial(cpu_losses.by_autodiff, job.trainer.loss)
        program = program._replace(summed_loss=program.summed_loss._replace(rule=rule))
    elif plain:
        part: Any = {plain: getattr(kernels.PLAIN, plain)}
        program = program._replace(kernels=kernels.CPU._replace(**part))
    slots.program, init = program, jax.jit(nextitem.init, static_argnums=0)
    slots.load(0, init(job.trainer, jax.random.PRNGKey(0)), job.proposal())
    chosen = packing.Shuffle(job.sessions, 0, 64).steps(0, _STEPS)
    block = slots.packed([chosen], _STEPS)
    return _fastest(lambda: slots.run(*block)) / _STEPS


def _overrides() -> None:
    fast = functools.cache(_step_seconds)
    for name, items, loss, part in (
        ("lstm", 217, "cross_entropy", "recur"),
        ("gru", 217, "cross_entropy", "intercept"),
        ("sasrec", 217, "cross_entropy", "intercept"),
        ("lstm", 11_000, "cross_entropy", "chunks"),
        ("lstm", 11_000, "cross_entropy", "loss"),
        ("lstm", 11_000, "sampled_softmax", "loss"),
        ("lstm", 11_000, "bpr", "loss"),
    ):
        slowdown = _step_seconds(name, items, loss, part) / fast(name, items, loss)
        print(
            f"{name}, {loss}, {items:,} items: without the override of {part}, a step takes "
            f"{slowdown:.2f} times as long.",
            flush=True,
        )
    scores = jax.random.normal(jax.random.key(0), (11_008, 64))
    slow, quick = (
        _fastest(functools.partial(jax.jit(kind.top_k, static_argnums=1), scores, 5))
        for kind in (kernels.PLAIN, kernels.CPU)
    )
    print(f"The best 5 of 11,008 items: the plain top-k takes {slow / quick:.2f} times as long.")


def _rows() -> None:
    for optimizer in ("rowwise_adam", "adam"):
        small, large = (
            _step_seconds("gru", items, "sampled_softmax", optimizer=optimizer)
            for items in (20_000, 500_000)
        )
        print(
            f"gru, sampled_softmax, {optimizer}: a step takes {1e3 * small:.1f} ms at 20,000 "
            f"items, and {large / small:.2f} times that at 500,000.",
            flush=True,
        )


def _packing() -> None:
    """One epoch of ten fractions, each packed alone, which five slots at once only make cheaper."""
    sweden = simulate_markets(["sweden"], 1.0).only(["sweden"])
    job = _job("lstm", sweden.sessions, len(sweden.vocabulary), "cross_entropy")
    engine = Engine("portable", kernels="plain")
    slots = fitting.Slots([dataclasses.replace(job, engine=engine)], jax.local_devices())
    seconds, real, scored = 0.0, 0, 0
    for tenths in (10, *range(1, 11)):  # The first compiles.
        sessions = sweden.sessions.take(np.arange(len(sweden.sessions) * tenths // 11))
        shuffle, steps = packing.Shuffle(sessions, tenths, 64), -(-len(sessions) // 64)
        seconds, started = seconds * (tenths > 1), time.process_time()
        for first in range(0, steps, 256):
            chosen = shuffle.steps(first, min(256, steps - first))
            layout, block = packing.pack(slots.program.layout, [chosen], 256)
            real, scored = real + chosen.lengths.sum(), scored + block.steps * layout.positions
        seconds += time.process_time() - started
    print(
        f"Shuffling and packing 25 epochs of Sweden's ten fractions takes {25 * seconds:.1f} s of "
        f"CPU time. Of the positions that the plain kernels score, {real / scored:.0%} are real."
    )


def main() -> None:
    devices.configure_process()
    if "cpu" in _CASES.value and devices.on_cpu():
        _overrides()
    if "rows" in _CASES.value:
        _rows()
    if "packing" in _CASES.value:
        _packing()


if __name__ == "__main__":
    run(main)
