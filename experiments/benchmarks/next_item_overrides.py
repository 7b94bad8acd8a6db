"""What each fast path of the next-item engine buys, on simulated sessions and one fit at a time.

python experiments/benchmarks/next_item_overrides.py [--cases=cpu,rows]

`cpu` leaves out each of the CPU's overrides in turn. `rows` times a sampled step at two catalogue
sizes, under Adam and under row-wise Adam.
"""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
import numpy as np
from absl import flags
from harness import run

from recsys_jax import devices, nextitem
from recsys_jax.datasets.sessions import Sessions
from recsys_jax.datasets.simulated_markets import simulate_markets
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.protocol import FitInputs
from recsys_jax.nextitem.settings import ModelSettings
from recsys_jax.nextitem.trainer import kernels, slots

_CASES = flags.DEFINE_list("cases", ["cpu", "rows"], "The cases to run.")
_STEPS = 24


def _fastest(work: Callable[[], Any]) -> float:
    seconds = []
    for _ in range(5):
        started = time.perf_counter()
        jax.block_until_ready(work())
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def _step_seconds(name: str, items: int, loss: str, plain: str = "", **settings: Any) -> float:
    """With Sweden's session lengths, and items drawn evenly. `plain` names a part to leave so."""
    lengths = simulate_markets(["sweden"], 0.01).sessions.lengths
    sessions = Sessions.from_lengths(
        np.random.default_rng(0).integers(items, size=lengths.sum()), lengths
    )
    model = MODELS[name]
    assert model.job
    filled = model.settings_from(ModelSettings(converge=False, **settings))
    job = model.job(FitInputs(sessions=sessions, catalogue_size=items, settings=filled, loss=loss))
    program = dataclasses.replace(job.program(job.profile), steps=_STEPS)
    if plain == "loss":
        rule = kernels.rule_for("portable", job.trainer.loss, items, loss != "cross_entropy")
        program = dataclasses.replace(program, rule=rule)
    # A rule of its own keeps this program apart from any that is already compiled.
    program = dataclasses.replace(program, rule=functools.partial(program.rule))
    slot = slots.OneSlot()
    slot.load(
        0,
        jax.jit(nextitem.init, static_argnums=0)(job.trainer, jax.random.PRNGKey(0)),
        job.data(job.profile),
    )
    with (
        mock.patch.object(kernels, "CPU", kernels.PLAIN)
        if plain == "recurrence"
        else contextlib.nullcontext()
    ):
        return _fastest(lambda: slot.run(program, np.array([_STEPS], np.int32))) / _STEPS


def _overrides() -> None:
    for items, loss, part in (
        (217, "cross_entropy", "recurrence"),
        (11_000, "cross_entropy", "loss"),
        (11_000, "sampled_softmax", "loss"),
        (11_000, "bpr", "loss"),
    ):
        fast = _step_seconds("lstm", items, loss)
        slowdown = _step_seconds("lstm", items, loss, part) / fast
        print(
            f"lstm, {loss}, {items:,} items: with the plain {part}, a step takes "
            f"{slowdown:.2f} times as long.",
            flush=True,
        )
    scores = jax.random.normal(jax.random.key(0), (11_008, 64))
    plain, fast = (
        _fastest(functools.partial(jax.jit(kind.top_k, static_argnums=1), scores, 5))
        for kind in (kernels.PLAIN, kernels.CPU)
    )
    print(f"The best 5 of 11,008 items: the plain top-k takes {plain / fast:.2f} times as long.")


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


def main() -> None:
    devices.configure_process()
    if "cpu" in _CASES.value and devices.on_cpu():
        _overrides()
    if "rows" in _CASES.value:
        _rows()


if __name__ == "__main__":
    run(main)
