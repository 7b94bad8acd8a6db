"""The driver for GPUs and TPUs: ratings that commute are applied together.

Two ratings that share neither user nor item commute. A rating's level is one more than the
levels of its user's and its item's previous ratings, so applying level after level gives the
result of sequential SGD. All folds and lanes advance in one program, on data that stays on the
device.
"""

import functools
import time
from collections.abc import Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from recsys_jax.mf import model
from recsys_jax.mf.folds import Folds, Ratings
from recsys_jax.mf.model import EpochTotals, Sum, Tables
from recsys_jax.mf.rules import Rule

_WIDEST_BATCH = 8192


def rating_levels(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Each rating's level, from 0. One round of NumPy calls a level, not one a rating."""
    size = len(users)
    # Entry `size` stands for "no later rating", and waits for ever.
    waiting_for = np.zeros(size + 1, np.int32)
    waiting_for[size] = -1
    successors = []
    for rows in (users, items):
        order = np.argsort(rows, kind="stable")
        same_row = rows[order[1:]] == rows[order[:-1]]
        successor = np.full(size, size)
        successor[order[:-1][same_row]] = order[1:][same_row]
        waiting_for[order[1:][same_row]] += 1
        successors.append(successor)

    levels = np.empty(size, np.int32)
    ready, level = np.flatnonzero(waiting_for == 0), 0
    while len(ready):
        levels[ready] = level
        freed = []
        for successor in successors:
            following = successor[ready]
            waiting_for[following] -= 1
            freed.append(following[waiting_for[following] == 0])
        ready, level = np.concatenate(freed), level + 1
    return levels


def _slots(levels: np.ndarray, width: int) -> np.ndarray:
    """Each rating's place in batches of `width`, where every level starts a new batch."""
    sizes = np.bincount(levels)
    padding = -sizes % width
    slots = np.empty(len(levels), np.int64)
    padding_before = np.repeat(padding.cumsum() - padding, sizes)
    slots[np.argsort(levels, kind="stable")] = np.arange(len(levels)) + padding_before
    return slots


def _batches(folds: Folds, ratings: Iterable[Ratings], levels: Sequence[np.ndarray]) -> Ratings:
    """[batches, F, width]. An empty slot names rows past the tables' ends, each slot its own."""
    mean_level = len(levels[0]) / (levels[0].max() + 1)
    width = min(8 * int(np.ceil(1.25 * mean_level / 8)), _WIDEST_BATCH)
    slots = [_slots(fold_levels, width) for fold_levels in levels]
    shape = max(fold_slots.max() for fold_slots in slots) // width + 1, folds.count, width
    empty = np.broadcast_to(np.arange(width, dtype=np.int32), shape)
    batches = Ratings(empty + folds.user_count, empty + folds.item_count, np.zeros(shape, "f4"))
    for fold, (fold_ratings, fold_slots) in enumerate(zip(ratings, slots, strict=True)):
        batch, slot = np.divmod(fold_slots, width)
        for column, values in zip(batches, fold_ratings, strict=True):
            column[batch, fold, slot] = values
    return batches


def training_batches(folds: Folds) -> Ratings:
    levels = [rating_levels(*folds.training(fold)[:2]) for fold in range(folds.count)]
    return _batches(folds, map(folds.training, range(folds.count)), levels)


def held_out_batches(folds: Folds) -> Ratings:
    levels = [np.zeros(size, np.int32) for size in folds.held_out_sizes]
    return _batches(folds, map(folds.held_out, range(folds.count)), levels)


def _gather(table: jax.Array, rows: jax.Array) -> jax.Array:
    return table.at[rows].get(mode="fill", fill_value=0)


def _scatter(table: jax.Array, values: jax.Array, rows: jax.Array) -> jax.Array:
    return table.at[rows].set(values, mode="drop", unique_indices=True)


def _fold_epoch(
    tables: Tables,
    training: Ratings,
    held_out: Ratings,
    mean: jax.Array,
    rates: jax.Array,
    regularization: jax.Array,
    rule: Rule,
) -> tuple[Tables, jax.Array, jax.Array]:
    lanes, user_count = len(rates), len(tables.users.weight)
    update = jax.vmap(functools.partial(model.update_rows, rule), (0, 0, 0, None, None))
    score = jax.vmap(functools.partial(model.squared_error, lanes=lanes), (0, 0, 0, None))

    def total(squares: jax.Array, users: jax.Array) -> jax.Array:
        return jnp.where((users < user_count)[:, None], squares, 0).sum(axis=0)

    def train(carry: tuple[Tables, Sum], batch: tuple) -> tuple[tuple[Tables, Sum], None]:
        (tables, squares), (users, items, values) = carry, batch
        user_rows = jax.tree.map(lambda table: _gather(table, users), tables.users)
        item_rows = jax.tree.map(lambda table: _gather(table, items), tables.items)
        user_rows, item_rows, errors = update(
            user_rows, item_rows, values - mean, rates, regularization
        )
        tables = Tables(
            jax.tree.map(functools.partial(_scatter, rows=users), tables.users, user_rows),
            jax.tree.map(functools.partial(_scatter, rows=items), tables.items, item_rows),
        )
        return (tables, squares.add(total(errors**2, users))), None

    def evaluate(squares: Sum, batch: tuple) -> tuple[Sum, None]:
        users, items, values = batch
        rows = _gather(tables.users.weight, users), _gather(tables.items.weight, items)
        return squares.add(total(score(*rows, values, mean), users)), None

    (tables, trained), _ = lax.scan(train, (tables, Sum.zero(lanes)), tuple(training))
    scored, _ = lax.scan(evaluate, Sum.zero(lanes), tuple(held_out))
    return model.end_epoch(tables, rule=rule), trained.total, scored.total


@functools.partial(jax.jit, static_argnames="rule", donate_argnums=0)
def epoch_kernel(
    tables: Tables,
    training: Ratings,
    held_out: Ratings,
    means: jax.Array,
    rates: jax.Array,
    regularization: jax.Array,
    *,
    rule: Rule,
) -> tuple[Tables, jax.Array, jax.Array]:
    """One epoch of every fold: tables [F, R, K * L], and training and held-out squares [F, L]."""
    each_fold = jax.vmap(functools.partial(_fold_epoch, rule=rule), (0, 1, 1, 0, 0, None))
    return each_fold(tables, training, held_out, means, rates, regularization)


class LevelDriver:
    """Holds the tables of all folds as one stack on the device."""

    def __init__(self, folds: Folds, rule: Rule, regularization: float, device: jax.Device) -> None:
        self._rule, self._count = rule, folds.count
        self._put = functools.partial(jax.device_put, device=device)
        self._regularization = self._put(np.float32(regularization))
        self._data = self._put(
            (training_batches(folds), held_out_batches(folds), folds.means.astype(np.float32))
        )

    def start(self, factors: Iterable[tuple[np.ndarray, np.ndarray]], lanes: int) -> None:
        stacked = self._put([np.stack(tables) for tables in zip(*factors, strict=True)])
        self._tables = model.initial_tables(*stacked, rule=self._rule, lanes=lanes)

    def restore(self, tables: Iterable[Tables]) -> None:
        self._tables = jax.tree.map(lambda *folds: jnp.stack(self._put(folds)), *tables)

    def tables(self) -> Sequence[Tables]:
        stacked = jax.tree.map(np.asarray, self._tables)
        return [jax.tree.map(lambda t, f=fold: t[f], stacked) for fold in range(self._count)]

    def compile(self, rates: np.ndarray) -> None:
        epoch_kernel.lower(*self._arguments(rates), rule=self._rule).compile()

    def epoch(self, rates: np.ndarray) -> EpochTotals:
        started = time.perf_counter()
        self._tables, *squares = epoch_kernel(*self._arguments(rates), rule=self._rule)
        trained, scored = np.asarray(squares, np.float64)
        return EpochTotals(trained, scored, time.perf_counter() - started)

    def _arguments(self, rates: np.ndarray) -> tuple:
        return self._tables, *self._data, self._put(rates), self._regularization
