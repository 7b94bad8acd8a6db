"""Times the LSTM's training and ranking beside PyTorch, on the same batches and cores.

python experiments/benchmarks/next_item.py [--data=FILE --market=NAME] [--steps=N] [--engine=NAME]

Without --data it uses simulated Sweden at full size (11,000 items). Each arrangement runs alone,
in fresh processes, and its workers start each timed round together.
"""

import functools
import multiprocessing
import os
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from absl import flags
from harness import in_processes, peak_bytes, run

from recsys_jax import devices
from recsys_jax.benchmarks.next_item import (
    BATCH,
    Arrangement,
    K,
    Work,
    accuracy,
    time_ranking,
    time_training,
)
from recsys_jax.benchmarks.timing import Rate, seconds_of
from recsys_jax.datasets.sessions import Sessions
from recsys_jax.datasets.simulated_markets import simulate_markets
from recsys_jax.engines import Engine, EngineOptions
from recsys_jax.readers.loading import load_sessions
from recsys_jax.studies.session_inputs import chosen_markets

_DATA = flags.DEFINE_string("data", None, "Sessions. Without it, simulated Sweden.")
_MARKET = flags.DEFINE_string("market", None, "The market to use.")
_STEPS = flags.DEFINE_integer("steps", 128, "Training steps in a timed round.", lower_bound=1)
_ROUNDS = flags.DEFINE_integer("rounds", 3, "Timed rounds. The fastest counts.", lower_bound=1)
_ENGINE = flags.DEFINE_enum("engine", "auto", ["auto", "cpu", "portable"], "Our engine.")
_PEER = flags.DEFINE_bool("peer", True, "Run PyTorch too.")

_HIDDEN = 50


class Timing(NamedTuple):
    """Of one process."""

    training: Rate
    ranking: Rate
    accuracy: float
    peak_bytes: int


def _time_ours(work: Work, loss: str, engine: Engine) -> Timing:
    """The studies' own trainer, with a fit on each core, or with a group of ten on each device."""
    devices.configure_process()
    arrangement = Arrangement.of_a_study(engine)
    trained, scorer = time_training(work, loss, engine, arrangement)
    ranked = time_ranking(work, scorer, arrangement.threads)
    return Timing(trained, ranked, accuracy(work, scorer), peak_bytes())


def _time_torch(
    work: Work, orders: Sequence[np.ndarray], form: str, threads: int, barrier: Any
) -> Timing:
    """`orders` has, for each epoch of a round, the sessions of each step."""
    import torch
    from torch_lstm import TorchLstm

    torch.set_num_threads(threads)
    torch.backends.cudnn.allow_tf32 = False  # Both sides multiply in float32.
    device, fits = "cuda" if torch.cuda.is_available() else "cpu", []

    def rate(run: Callable[[], Any], amount: int) -> Rate:
        seconds = []
        for _ in range(1 + work.rounds):
            barrier.wait()
            seconds.append(seconds_of(run))
        return Rate.of(amount, seconds)

    def fit() -> None:
        fits.append(TorchLstm(work.items, form, device))
        for order in orders:
            fits[-1].train_steps(work.training, order)

    trained = rate(fit, work.targets)
    with torch.inference_mode():
        states = torch.cat([states for states, _ in fits[-1].all_features(work.validation)])
    ranked = max(
        rate(functools.partial(fits[-1].top_k, states, K + 1, chunk), work.validation.target_count)
        for chunk in (64, 512)
    )
    return Timing(trained, ranked, fits[-1].accuracy(work.validation, K), peak_bytes())


def _survey(
    sessions: Sessions, epochs: int, engine: str
) -> tuple[list[np.ndarray], str, Engine, float]:
    """Our trainer's batches, the hardware, our engine, and its FLOP a second."""
    import jax

    from recsys_jax.nextitem.trainer.packing import Shuffle

    square = jax.numpy.ones((2048, 2048) if devices.on_cpu() else (8192, 8192))
    product, seconds = jax.jit(functools.partial(jax.numpy.dot, precision="float32")), []
    for _ in range(8):
        started = time.perf_counter()
        product(square, square).block_until_ready()
        seconds.append(time.perf_counter() - started)
    steps, shuffle = -(-len(sessions) // BATCH), Shuffle(sessions, 0, BATCH)
    orders = [shuffle.epoch(epoch * steps) for epoch in range(epochs)]
    chosen = EngineOptions(engine=engine).chosen_engine()
    return (
        orders,
        ", ".join(devices.describe_devices()),
        chosen,
        2 * len(square) ** 3 / min(seconds),
    )


def _compare(sessions: Sessions, items: int, name: str) -> None:
    work = Work.of(sessions, items, _STEPS.value, _ROUNDS.value)
    ((orders, hardware, engine, peak),) = in_processes(
        _survey, (work.training, work.epochs, _ENGINE.value)
    )
    print(f"{name}: {items:,} items, on {hardware}; {peak / 1e9:.0f} GFLOP/s at best.")
    print(f"{'':38}targets/s    carts/s  compile s  whole s  peak MB  accuracy")

    def rates(label: str, side: Callable, *calls: tuple) -> tuple[float, float]:
        started = time.perf_counter()
        timings = in_processes(side, *calls)
        whole = time.perf_counter() - started
        train, compiling = Rate.together([t.training for t in timings])
        rank = sum(t.ranking.per_second for t in timings)
        print(
            f"{label:38}{train:9,.0f}{rank:11,.0f}{compiling:11.1f}{whole:9.0f}"
            f"{sum(t.peak_bytes for t in timings) / 1e6:9.0f}{timings[0].accuracy:10.3f}",
            flush=True,
        )
        return train, rank

    ours = rates("recsys-jax", _time_ours, (work, "cross_entropy", engine))
    bpr = rates("recsys-jax, BPR", _time_ours, (work, "bpr", engine))
    print(f"BPR: {bpr[0] / ours[0]:.2f} times our cross entropy.")
    flop = 6 * (_HIDDEN * items + (20 + _HIDDEN) * 4 * _HIDDEN)
    print(f"Training reaches {ours[0] * flop / peak:.0%} of the matrix-product limit.")
    if not _PEER.value:
        return
    peers, cores = [], devices.cpu_cores() if hardware.startswith("cpu") else 1
    with multiprocessing.get_context("spawn").Manager() as manager:
        for form in ("packed", "padded"):
            for processes in dict.fromkeys((1, cores)):
                arguments = work, orders, form, cores // processes, manager.Barrier(processes)
                label = f"PyTorch, {form}, {processes} x {cores // processes} threads"
                peers.append(rates(label, _time_torch, *[arguments] * processes))
    best = np.max(peers, axis=0)
    print(f"Training: {ours[0] / best[0]:.2f} times PyTorch at its best.")
    print(f"Ranking: {ours[1] / best[1]:.2f} times PyTorch at its best.")


def main() -> None:
    # Keeps glibc from returning PyTorch's large buffers to the system after every step.
    os.environ.update(MALLOC_MMAP_THRESHOLD_=str(2**25), MALLOC_TRIM_THRESHOLD_=str(2**30))
    data = load_sessions(_DATA.value) if _DATA.value else None
    markets = chosen_markets([_MARKET.value] if _MARKET.value else [], data)
    data = (data or simulate_markets(markets)).only(markets)
    _compare(data.sessions, len(data.vocabulary), data.name)


if __name__ == "__main__":
    run(main)
