"""The driver for CPUs: one compiled loop over the ratings, with the folds shared among cores."""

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
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from recsys_jax import devices
from recsys_jax.mf import model
from recsys_jax.mf.folds import Folds, Ratings
from recsys_jax.mf.memory import in_huge_pages
from recsys_jax.mf.model import EpochTotals, Sum, Tables
from recsys_jax.mf.rules import Rule

# An epoch runs in stretches, so that two cores can share five folds evenly.
_STRETCHES = 4
_SHORTEST_STRETCH = 20_000
_SCORED_TOGETHER = 256
# Tables larger than a typical last-level cache are read this many ratings ahead.
_CACHE_BYTES, _READ_AHEAD, _FLOATS_A_CACHE_LINE = 32e6, 5, 16


def _read(array: jax.Array, index: jax.Array) -> jax.Array:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def _write(array: jax.Array, row: jax.Array, index: jax.Array) -> jax.Array:
    return lax.dynamic_update_index_in_dim(array, row, index, 0, allow_negative_indices=False)


def _fetch(tables: Tables, user: jax.Array, item: jax.Array) -> jax.Array:
    """Touches every cache line of a rating's rows, since XLA has no prefetch instruction."""
    rows = [_read(table, user) for table in tables.users]
    rows += [_read(table, item) for table in tables.items]
    places = [*range(0, len(rows[0]), _FLOATS_A_CACHE_LINE), len(rows[0]) - 1]
    return functools.reduce(jnp.add, [row[at : at + 1] for row in rows for at in places])


def train_stretch(
    tables: Tables,
    shuffled: Ratings,
    span: jax.Array,
    fold: jax.Array,
    mean: jax.Array,
    rates: jax.Array,
    regularization: jax.Array,
    *,
    rule: Rule,
    parts: int,
    watch: bool,
) -> tuple[Tables, jax.Array, jax.Array]:
    """Applies the fold's training ratings span[0] to span[1].

    With `watch` it also sums their squared errors, which slows it when there are many lanes.
    The last result means nothing. It only keeps XLA from removing the reads ahead.
    """
    uncached = sum(table.nbytes for table in jax.tree.leaves(tables)) > _CACHE_BYTES

    def rating(count: jax.Array) -> list[jax.Array]:
        # Stepping over the held-out positions lets all folds share one copy of the ratings.
        position = count + (count + (parts - 1) - fold) // (parts - 1)
        return [_read(column, position) for column in shuffled]  # type: ignore[arg-type]

    def prepare(tables: Tables, user: jax.Array, item: jax.Array, value: jax.Array) -> tuple:
        user_row = jax.tree.map(lambda table: _read(table, user), tables.users)
        item_row = jax.tree.map(lambda table: _read(table, item), tables.items)
        return model.update_rows(rule, user_row, item_row, value - mean, rates, regularization)

    def step(count: jax.Array, carry: tuple) -> tuple:
        # Writing first and reading afterwards keeps XLA from copying a table for each rating.
        tables, (user_row, item_row, error), (user, item, _), following, squares, fetched = carry
        tables = Tables(
            jax.tree.map(lambda table, row: _write(table, row, user), tables.users, user_row),
            jax.tree.map(lambda table, row: _write(table, row, item), tables.items, item_row),
        )
        rows = prepare(tables, *following)
        squares = squares.add(error**2) if watch else squares
        fetched = _fetch(tables, *rating(count + _READ_AHEAD)[:2]) if uncached else fetched
        return tables, rows, following, rating(count + 2), squares, fetched

    first, second = rating(span[0]), rating(span[0] + 1)
    start = tables, prepare(tables, *first), first, second, Sum.zero(len(rates)), rates[:1]
    # On jax 0.12.2 a loop becomes one routine only if its step has no operations side by side.
    tables, *_, squares, fetched = lax.fori_loop(span[0], span[1], _as_one_call(step), start)
    return tables, squares.total, fetched


def score_held_out(
    users: jax.Array,
    items: jax.Array,
    held_out: Ratings,
    size: jax.Array,
    mean: jax.Array,
    *,
    lanes: int,
) -> jax.Array:
    """The summed squared error [L] of the first `size` ratings."""

    def add_rating(position: jax.Array, total: jax.Array) -> jax.Array:
        user, item, value = (_read(column, position) for column in held_out)  # type: ignore[arg-type]
        rows = _read(users, user), _read(items, item)
        return total + model.squared_error(*rows, value, mean, lanes)

    def add_block(block: jax.Array, squares: Sum) -> Sum:
        start = block * _SCORED_TOGETHER
        stop = jnp.minimum(start + _SCORED_TOGETHER, size)
        return squares.add(lax.fori_loop(start, stop, add_rating, jnp.zeros(lanes, jnp.float32)))

    blocks = (size + _SCORED_TOGETHER - 1) // _SCORED_TOGETHER
    return lax.fori_loop(jnp.zeros_like(blocks), blocks, add_block, Sum.zero(lanes)).total


def _as_one_call(function: Callable) -> Callable:
    """Compiles `function` to one native routine.

    Otherwise XLA's runtime dispatches every operation of every step, at several times the cost
    of the arithmetic. The attributes are those that XLA puts on loops that it finds small.
    """

    @functools.wraps(function)
    def marked(*arrays: Any, **settings: Any) -> Any:
        result = jax.jit(functools.partial(function, **settings))(*arrays)
        return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")

    return marked


def _as_one_kernel(function: Callable, static: tuple[str, ...], donate: tuple[int, ...]) -> Any:
    return jax.jit(
        _as_one_call(function),
        static_argnames=static,
        donate_argnums=donate,
        compiler_options=devices.WIDE_CPU_VECTORS,
    )


train_kernel = _as_one_kernel(train_stretch, ("rule", "parts", "watch"), donate=(0,))
score_kernel = _as_one_kernel(score_held_out, ("lanes",), donate=())
end_epoch_kernel = jax.jit(model.end_epoch, static_argnames="rule", donate_argnums=0)


class SequentialDriver:
    """Holds each fold's tables, and runs an epoch's folds on all cores."""

    def __init__(
        self, folds: Folds, rule: Rule, regularization: float, watch: bool, device: jax.Device
    ) -> None:
        self._folds, self._rule, self._watch = folds, rule, watch
        self._regularization = np.float32(regularization)
        self._means = folds.means.astype(np.float32)
        self._put = functools.partial(jax.device_put, device=device)
        self._shuffled = self._put(folds.shuffled)
        # Folds differ in size by one rating. Padding them lets one program serve all.
        padded = np.arange(folds.held_out_sizes[0])
        self._held_out = [
            self._put(folds.held_out(fold).take(padded % size))
            for fold, size in enumerate(folds.held_out_sizes)
        ]
        stretches = np.clip(folds.training_sizes[0] // _SHORTEST_STRETCH, 1, _STRETCHES)
        self._bounds = np.arange(stretches + 1)[:, None] * folds.training_sizes // stretches
        self._tables: list[Tables] = []

    def start(self, factors: Iterable[tuple[np.ndarray, np.ndarray]], lanes: int) -> None:
        self._tables = [
            in_huge_pages(model.initial_tables(*self._put(pair), rule=self._rule, lanes=lanes))
            for pair in factors
        ]

    def restore(self, tables: Iterable[Tables]) -> None:
        # A copy, since the kernel overwrites its tables and a CPU array may share NumPy's memory.
        self._tables = [in_huge_pages(jax.tree.map(jnp.copy, self._put(fold))) for fold in tables]

    def tables(self) -> Sequence[Tables]:
        return jax.tree.map(np.asarray, self._tables)

    def compile(self, rates: np.ndarray) -> None:
        def empty_epoch(fold: int) -> None:
            self._train(fold, rates[fold], span=np.zeros(2))
            self._score(fold, rates.shape[1], size=0)
            if self._rule.end_epoch:
                end_epoch_kernel.lower(self._tables[fold], rule=self._rule).compile()

        # On a worker, since JAX's settings are per thread and are part of its cache's key.
        _run_chains([empty_epoch], chains=1)

    def epoch(self, rates: np.ndarray) -> EpochTotals:
        trained, scored = np.zeros(rates.shape), np.zeros(rates.shape)

        def train(fold: int, stretch: int) -> None:
            trained[fold] += self._train(fold, rates[fold], self._bounds[stretch:, fold][:2])

        def finish(fold: int) -> None:
            if self._rule.end_epoch:
                self._tables[fold] = end_epoch_kernel(self._tables[fold], rule=self._rule)
            scored[fold] = self._score(fold, rates.shape[1], self._folds.held_out_sizes[fold])

        stretches = range(len(self._bounds) - 1)
        stages = [functools.partial(train, stretch=stretch) for stretch in stretches]
        return EpochTotals(trained, scored, _run_chains([*stages, finish], self._folds.count))

    def _train(self, fold: int, rates: np.ndarray, span: np.ndarray) -> np.ndarray:
        self._tables[fold], squares, _ = train_kernel(
            self._tables[fold],
            self._shuffled,
            span.astype(np.uint32),
            np.uint32(fold),
            self._means[fold],
            rates,
            self._regularization,
            rule=self._rule,
            parts=self._folds.parts,
            watch=self._watch,
        )
        return np.asarray(squares)

    def _score(self, fold: int, lanes: int, size: int) -> np.ndarray:
        users, items = (state.weight for state in self._tables[fold])
        held_out, mean = self._held_out[fold], self._means[fold]
        return np.asarray(score_kernel(users, items, held_out, np.uint32(size), mean, lanes=lanes))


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
