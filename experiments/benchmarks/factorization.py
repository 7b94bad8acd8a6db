"""Times the 19-beta, five-fold sweep beside Cornac's MF and Surprise's SVD, on the same cores.

python experiments/benchmarks/factorization.py --data=ml-1m [--quick]

The peers get our folds and initial factors, and are told at which epoch each fit stops. So they
are timed on training alone, while our time includes scoring the held-out ratings every epoch.
The last line times `jax.jit(jax.vmap(mf.epoch, (0, None, 0)))` alone, on one fold and one core.
"""

import dataclasses
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from absl import flags
from harness import in_processes, peak_bytes, run

from recsys_jax import devices
from recsys_jax.benchmarks.sweep import FOLDS, simulated_ratings
from recsys_jax.mf.curves import curves
from recsys_jax.mf.folds import HIGHEST, LOWEST, Folds, make_folds
from recsys_jax.mf.settings import PAPER_BETAS, SweepOptions
from recsys_jax.readers.loading import load_ratings

_DATA = flags.DEFINE_string("data", None, "Ratings. Without it, simulated ones of ml-1m's size.")
_QUICK = flags.DEFINE_bool("quick", False, "The peers make a sample of the fits.")
_PEER_NAMES = ["cornac", "surprise"]
_PEERS = flags.DEFINE_multi_enum("peer", _PEER_NAMES, _PEER_NAMES, "A peer to run.")

_VMAP_EPOCHS = 10
_OPTIONS = SweepOptions()
_QUICK_FITS_A_CORE = {"cornac": 10, "surprise": 1}

Factors = tuple[np.ndarray, np.ndarray]
Trainer = Callable[[Factors, float, int], Factors]


class Fit(NamedTuple):
    fold: int
    beta: float
    epochs: int


@dataclasses.dataclass
class Timing:
    """Of one process."""

    fits: Sequence[Fit]
    updates: int
    seconds: float
    cpu_seconds: float
    whole_seconds: float
    rmse: float
    compile_seconds: float = 0.0
    peak: int = dataclasses.field(default_factory=peak_bytes)


def _folds(source: str | None) -> Folds:
    data = load_ratings(source) if source else simulated_ratings()
    return make_folds(data, FOLDS, seed=0)


def _updates(folds: Folds, fits: Sequence[Fit]) -> int:
    sizes = [len(folds.training(fold).values) for fold in range(folds.count)]
    return sum(fit.epochs * sizes[fit.fold] for fit in fits)


def _time_ours(source: str | None, cache: Path) -> tuple[Timing, list[str]]:
    began = time.perf_counter()
    import jax

    from recsys_jax.mf.training import train

    devices.configure_process(cache)
    compiling = []

    def note(event: str, duration_secs: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            compiling.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(note)
    folds = _folds(source)
    lanes = [_OPTIONS.lane(beta) for beta in PAPER_BETAS]
    for count in (1, 4, 8, 16):  # Each width that a sweep narrows to is compiled.
        train(folds, "fixed", lanes[:count], dataclasses.replace(_OPTIONS, max_epochs=1))
    started, cpu_started = time.perf_counter(), time.process_time()
    log = train(folds, "fixed", lanes, _OPTIONS)
    ended, cpu = time.perf_counter(), time.process_time() - cpu_started
    stopped = curves(log, _OPTIONS.max_epochs, _OPTIONS.stop_tolerance)
    fits = [
        Fit(fold, beta, len(curve.rmse))
        for fold in range(FOLDS)
        for beta, curve in zip(PAPER_BETAS, stopped, strict=True)
    ]
    reached = float(np.mean([curve.rmse[-1] for curve in stopped]))
    seconds = ended - started, cpu, ended - began
    timing = Timing(fits, _updates(folds, fits), *seconds, reached, sum(compiling))
    return timing, devices.describe_devices()


def _time_vmap(source: str | None) -> float:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    import jax

    from recsys_jax import mf

    folds, betas = _folds(source), np.array(PAPER_BETAS, np.float32)
    ratings = mf.prepare(*folds.training(0))
    first = mf.init(jax.random.key(0), folds.user_count, folds.item_count)
    sweep = jax.jit(jax.vmap(mf.epoch, (0, None, 0)))
    factors = jax.tree.map(lambda table: np.stack([table] * len(betas)), first)
    factors, started = jax.block_until_ready(sweep(factors, ratings, betas)), time.perf_counter()
    for _ in range(_VMAP_EPOCHS):
        factors = sweep(factors, ratings, np.full_like(betas, _OPTIONS.alpha))
    jax.block_until_ready(factors)
    return _VMAP_EPOCHS * len(betas) * int(ratings.size) / (time.perf_counter() - started)


def _cornac(folds: Folds, fold: int, threads: int) -> Trainer:
    import cornac

    users, items, values = folds.training(fold)
    ratings = users.astype(np.int64), items.astype(np.int64), values
    ids = [{n: n for n in range(count)} for count in (folds.user_count, folds.item_count)]
    dataset = cornac.data.Dataset(folds.user_count, folds.item_count, *ids, ratings)

    def train(factors: Factors, rate: float, epochs: int) -> Factors:
        model = cornac.models.MF(
            k=_OPTIONS.factors,
            max_iter=epochs,
            learning_rate=rate,
            lambda_reg=_OPTIONS.regularization,
            use_bias=False,
            num_threads=threads,
            init_params=dict(zip("UV", factors, strict=True)),
        ).fit(dataset)
        return model.u_factors, model.i_factors

    return train


class _Dealer(np.random.RandomState):
    """Surprise cannot start from given factors, but it draws them from a given generator."""

    def __init__(self, factors: Factors) -> None:
        super().__init__()
        self._tables = iter(factors)

    def normal(self, *args: Any, **kwargs: Any) -> Any:
        return next(self._tables).astype(np.float64)


def _surprise(folds: Folds, fold: int, threads: int) -> Trainer:
    import surprise

    users, items, values = folds.training(fold)
    by_user: dict[int, list] = {user: [] for user in range(folds.user_count)}
    for user, item, value in zip(users.tolist(), items.tolist(), values.tolist(), strict=True):
        by_user[user].append((item, value))
    sizes = folds.user_count, folds.item_count, len(values)
    trainset = surprise.Trainset(by_user, {}, *sizes, (LOWEST, HIGHEST), {}, {})

    def train(factors: Factors, rate: float, epochs: int) -> Factors:
        model = surprise.SVD(
            n_factors=_OPTIONS.factors,
            n_epochs=epochs,
            biased=False,
            lr_all=rate,
            reg_all=_OPTIONS.regularization,
            random_state=_Dealer(factors),
        ).fit(trainset)
        return model.pu, model.qi

    return train


_TRAINERS = {"cornac": _cornac, "surprise": _surprise}


def _time_peer(peer: str, source: str | None, fits: Sequence[Fit], threads: int) -> Timing:
    began, seconds, cpu_seconds, errors = time.perf_counter(), 0.0, 0.0, []
    folds = _folds(source)
    for fold in sorted({fit.fold for fit in fits}):
        train, held_out = _TRAINERS[peer](folds, fold, threads), folds.held_out(fold)
        for fit in (fit for fit in fits if fit.fold == fold):
            factors = folds.initial_factors(fold, _OPTIONS.factors)
            started, cpu_started = time.perf_counter(), time.process_time()
            users, items = train(train(factors, fit.beta, 1), _OPTIONS.alpha, fit.epochs - 1)
            seconds += time.perf_counter() - started
            cpu_seconds += time.process_time() - cpu_started
            products = np.sum(users[held_out.users] * items[held_out.items], axis=1)
            predicted = np.clip(products, LOWEST - folds.means[fold], HIGHEST - folds.means[fold])
            errors.append(np.sqrt(np.mean((predicted - held_out.values) ** 2)))
    whole = time.perf_counter() - began
    return Timing(fits, _updates(folds, fits), seconds, cpu_seconds, whole, float(np.mean(errors)))


def _rate(timings: Sequence[Timing]) -> float:
    return sum(timing.updates / timing.seconds for timing in timings)


def _cpu_rate(timings: Sequence[Timing]) -> float:
    return sum(t.updates for t in timings) / sum(t.cpu_seconds for t in timings)


def _print_row(name: str, timings: Sequence[Timing], ours: Timing) -> None:
    print(
        f"{name:26}{sum(len(t.fits) for t in timings):5}{_rate(timings) / 1e6:11.1f}"
        f"{ours.updates / _rate(timings):9.1f}{timings[0].compile_seconds:11.1f}"
        f"{max(t.whole_seconds for t in timings):9.1f}"
        f"{sum(t.peak for t in timings) / 1e6:9.0f}"
        f"{np.mean([t.rmse for t in timings]):8.4f}",
        flush=True,
    )


def _compare(source: str | None, peers: Sequence[str], quick: bool) -> None:
    with tempfile.TemporaryDirectory() as empty_cache:
        ((ours, hardware),) = in_processes(_time_ours, (source, Path(empty_cache)))
    print(f"{source or 'Simulated data'} on {', '.join(hardware)}: {ours.updates:,} updates.")
    print(f"{'':26} fits  M updates  sweep s  compile s  whole s  peak MB    RMSE")
    _print_row("recsys-jax", [ours], ours)
    cores, verdicts = min(devices.cpu_cores(), len(ours.fits)), []
    for peer in peers:
        count = min(_QUICK_FITS_A_CORE[peer] * cores, len(ours.fits)) if quick else len(ours.fits)
        fits = [ours.fits[at] for at in np.linspace(0, len(ours.fits) - 1, count, dtype=int)]
        arrangements = {"a process a core": [(fits[at::cores], 1) for at in range(cores)]}
        if peer == "cornac":  # Surprise has no threads.
            arrangements["threads"] = [(fits, cores)]
        tried = []
        for name, shares in arrangements.items():
            tried.append(in_processes(_time_peer, *((peer, source, *share) for share in shares)))
            _print_row(f"{peer}, {name}", tried[-1], ours)
        best = max(tried, key=_rate)
        verdicts.append(
            f"recsys-jax is {_rate([ours]) / _rate(best):.2f} times as fast as {peer} at its best "
            f"({_cpu_rate([ours]) / max(map(_cpu_rate, tried)):.2f} by CPU time)."
        )
    print("Updates are a second's. `sweep s` is all fits at that rate; `whole s`, the fits made.")
    print(*verdicts, sep="\n")
    (rate,) = in_processes(_time_vmap, (source,))
    print(
        f"The public vmap over {len(PAPER_BETAS)} betas makes {rate / 1e6:.1f} M updates a second."
    )


if __name__ == "__main__":
    run(lambda: _compare(_DATA.value, _PEERS.value, _QUICK.value))
