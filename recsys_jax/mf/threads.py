"""The driver for a CPU: it shares the folds among the cores, and drops lanes that have stopped."""

import functools
import itertools
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from recsys_jax import devices
from recsys_jax.mf import driver
from recsys_jax.mf.cpu import in_huge_pages
from recsys_jax.mf.folds import Folds
from recsys_jax.mf.methods import Method
from recsys_jax.mf.model import Factors
from recsys_jax.mf.ratings import Ratings, Triples, in_order
from recsys_jax.mf.settings import cpu_width

# An epoch runs in stretches, so that two cores can share five folds evenly.
_STRETCHES = 4
_SHORTEST_STRETCH = 100_000


# The factors are held with the last axis of length 1 that `loops` gives them. XLA then sees no
# reshape, and updates them in place.
def _as_held(factors: Factors) -> Factors:
    return jax.tree.map(lambda table: table[..., None], factors)


def _as_lanes(held: Factors) -> Factors:
    return jax.tree.map(lambda table: table[..., 0], held)


@functools.partial(
    jax.jit, static_argnums=0, donate_argnums=1, compiler_options=devices.WIDE_CPU_VECTORS
)
def train_kernel(method: Method, held: Factors, *arguments: Any) -> tuple[Factors, jax.Array]:
    factors, mse = driver.epoch_of_lanes(method, _as_lanes(held), *arguments)
    return _as_held(factors), mse


@functools.partial(jax.jit, compiler_options=devices.WIDE_CPU_VECTORS)
def score_kernel(held: Factors, ratings: Ratings, mean: jax.Array) -> jax.Array:
    return driver.rmse_of_lanes(_as_lanes(held), ratings, mean)


@jax.jit
def _take_lanes(factors: Factors, lanes: jax.Array) -> Factors:
    return _as_held(driver.take_lanes(factors, lanes))


class ThreadedDriver(driver.Driver):
    def __init__(self, folds: Folds, method: Method, bias_penalties: Sequence[Any]) -> None:
        self._method, self._means = method, folds.means
        # A thread of the pool does not know this one's default device.
        self._put = functools.partial(jax.device_put, device=jnp.zeros(()).device)
        self._bias_penalties = self._put(list(bias_penalties))
        size = len(folds.shuffled.values)
        stretches = min(size // _SHORTEST_STRETCH + 1, _STRETCHES)
        if method.rule.end_epoch or folds.count == 1:  # The rule would end each stretch too.
            stretches = 1

        def laid_out(triples: Triples, pieces: int, most: int) -> list[Ratings]:
            split = zip(*(np.array_split(column, pieces) for column in triples), strict=True)
            return self._put([in_order(Triples(*piece), -(-most // pieces)) for piece in split])

        most = size if folds.whole else size - size // folds.parts
        self._training = [laid_out(folds.training(f), stretches, most) for f in range(folds.count)]
        most = -(-size // folds.parts)
        self._held_out = [laid_out(folds.held_out(f), 1, most)[0] for f in range(folds.count)]

    def width(self, lanes: int, before: int | None = None) -> int:
        return cpu_width(lanes)

    def start(self, factors: Iterable[Factors], lanes: np.ndarray) -> None:
        self._held = [in_huge_pages(_take_lanes(self._put(fold), lanes)) for fold in factors]
        self._kernels: Any = None

    def factors(self) -> Sequence[Factors]:
        return [_as_lanes(fold) for fold in jax.device_get(self._held)]

    def epoch(self, rates: np.ndarray, penalties: np.ndarray) -> driver.Errors:
        mse, rmse = np.zeros(rates.shape), np.zeros(rates.shape)

        def to_train(fold: int, stretch: int) -> tuple:
            ratings, on_biases = self._training[fold][stretch], self._bias_penalties[fold]
            return self._held[fold], ratings, rates[fold], penalties, on_biases

        def to_score(fold: int) -> tuple:
            return self._held[fold], self._held_out[fold], self._means[fold]

        def train(fold: int, stretch: int) -> None:
            self._held[fold], error = self._kernels[0](*to_train(fold, stretch))
            mse[fold] += np.asarray(error) / len(self._training[fold])

        def score(fold: int) -> None:
            rmse[fold] = self._kernels[1](*to_score(fold))

        self._kernels = self._kernels or (
            train_kernel.lower(self._method, *to_train(0, 0)).compile(),
            score_kernel.lower(*to_score(0)).compile(),
        )
        stages = [functools.partial(train, stretch=at) for at in range(len(self._training[0]))]
        return driver.Errors(mse, rmse, _run_chains([*stages, score], len(rates)))


@functools.cache
def _free_cores() -> threading.Semaphore:
    """Shared by all trainings, so that together they run one kernel a core and time it truly."""
    return threading.Semaphore(devices.cpu_cores())


def _run_chains(stages: Sequence[Callable[[int], None]], chains: int) -> float:
    """Calls each stage on each chain, and returns the seconds that they took, summed.

    Only the stages of one chain wait for each other.
    """

    def after(previous: Future | None, stage: Callable[[int], None], chain: int) -> float:
        earlier = previous.result() if previous else 0.0
        with _free_cores():
            started = time.perf_counter()
            stage(chain)
            return earlier + time.perf_counter() - started

    pool = ThreadPoolExecutor(min(chains, devices.cpu_cores()))
    try:
        latest: dict[int, Future] = {}
        for stage, chain in itertools.product(stages, range(chains)):
            latest[chain] = pool.submit(after, latest.get(chain), stage, chain)
        return sum(future.result() for future in latest.values())
    finally:
        pool.shutdown(cancel_futures=True)
