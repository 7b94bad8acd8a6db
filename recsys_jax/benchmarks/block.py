"""Runs every benchmark, and words the figures as one block of text."""

import dataclasses
import importlib.metadata
import platform
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from recsys_jax import devices
from recsys_jax.benchmarks import next_item, sweep
from recsys_jax.benchmarks.next_item import Arrangement, Work
from recsys_jax.benchmarks.timing import Rate
from recsys_jax.datasets.ratings import RatingData
from recsys_jax.datasets.simulated_markets import SMALLEST_SCALE, simulate_markets
from recsys_jax.engines import Engine, EngineOptions
from recsys_jax.errors import InputError
from recsys_jax.mf.settings import PAPER_BETAS
from recsys_jax.options import option

_ROUNDS, _CPU_STEPS, _ACCELERATOR_STEPS = 3, 48, 512
_LOSSES = ("cross_entropy", "bpr")
_PACKAGES = ("recsys-jax", "jax", "jaxlib", "libtpu", "flax", "optax", "numpy")


@dataclasses.dataclass(frozen=True, kw_only=True)
class BenchmarkConfig(EngineOptions):
    """The settings of `benchmark`. Figures compare only at the same `scale`."""

    scale: float = option(
        1.0,
        "Shrinks the simulated data. At 1 it has 11,000 items to rank, and a million ratings.",
        at_least=SMALLEST_SCALE,
        at_most=1,
    )
    steps: int | None = option(
        None,
        f"The LSTM's training steps in a timed round. By default {_CPU_STEPS} on a CPU, and "
        f"{_ACCELERATOR_STEPS} on an accelerator.",
        at_least=1,
        at_most=100_000,
    )


def benchmark(config: BenchmarkConfig | None = None) -> str:
    """Times training and ranking on this process's devices, and returns a block of text.

    The block names the devices and the versions, and gives the speed of the LSTM's trainer, of
    exact ranking and of the beta sweep. All data is simulated, and nothing is written or sent.

    Args:
        config: A `BenchmarkConfig`. With None, it has the defaults.
    """
    if not isinstance(config, BenchmarkConfig | None):
        raise InputError("The argument of benchmark is a BenchmarkConfig.")
    config = config or BenchmarkConfig()
    engine = config.chosen_engine()
    steps = config.steps or (_CPU_STEPS if devices.on_cpu() else _ACCELERATOR_STEPS)
    sweden = simulate_markets(["sweden"], config.scale).only(["sweden"])
    work = Work.of(sweden.sessions, len(sweden.vocabulary), steps, _ROUNDS)
    ratings = sweep.simulated_ratings(config.scale)
    lines = [
        "recsys-jax benchmark, on simulated data",
        f"device:    {_devices()}",
        f"host:      {_processor()}, {devices.cpu_cores()} cores",
        f"versions:  {', '.join(_versions())}",
        f"settings:  engine {engine.name}, kernels {engine.kernels}, "
        f"precision {engine.precision}, scale {config.scale:g}, steps {steps}",
        f"sessions:  {work.items:,} items; a fit trains on {work.targets:,} targets in a round",
        f"ratings:   {len(ratings.ratings):,}, in {sweep.FOLDS} folds, for {sweep.EPOCHS} epochs",
        "",
        f"{'':34}{'a second':>21}{'compiling':>11}  result",
    ]
    for name, rate, unit, result in _measurements(work, ratings, engine):
        print(f"Measured: {name}", file=sys.stderr, flush=True)
        figures = f"{rate.per_second:13,.0f} {unit:7}{rate.compile_seconds:9.1f} s"
        lines.append(f"{name:34}{figures}  {result}".rstrip())
    return "\n".join(lines)


def _measurements(
    work: Work, ratings: RatingData, engine: Engine
) -> Iterator[tuple[str, Rate, str, str]]:
    """Each has a result if it can, to show that a fast device also computes the right thing."""
    study = Arrangement.of_a_study(engine)
    for loss in _LOSSES:
        for arrangement in dict.fromkeys((Arrangement(), study)):
            rate, scorer = next_item.time_training(work, loss, engine, arrangement)
            fits = arrangement.threads * arrangement.group
            name = f"LSTM, {loss}, {fits} {'fit' if fits == 1 else 'fits'}"
            yield name, rate, "targets", f"accuracy {next_item.accuracy(work, scorer):.4f}"
    rate = next_item.time_ranking(work, scorer, study.threads)
    yield f"exact top {next_item.K + 1}", rate, "carts", ""
    rate, rmse = sweep.time_sweep(ratings, engine)
    yield f"sweep of {len(PAPER_BETAS)} betas", rate, "updates", f"RMSE {rmse:.4f}"


def _devices() -> str:
    counts = Counter(devices.describe_devices())
    return ", ".join(f"{count} x {name}" for name, count in counts.items())


def _processor() -> str:
    """`platform.processor` gives no model on Linux."""
    cpus = Path("/proc/cpuinfo")
    named = cpus.exists() and re.search(r"model name\s*: (.*)", cpus.read_text())
    return named[1] if named else platform.machine()


def _versions() -> Iterator[str]:
    yield f"Python {platform.python_version()}"
    for name in _PACKAGES:
        if found := next(iter(importlib.metadata.distributions(name=name)), None):
            yield f"{name} {found.version}"
