"""One rating's prediction and update, in every lane. Both drivers call these functions.

A row is flat, [K * L], because XLA's CPU code vectorises one long loop but not K short ones.
There is no matrix product here, so no device can lower the precision below float32.
"""

import functools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from recsys_jax.mf.folds import HIGHEST, LOWEST
from recsys_jax.mf.rules import Rule, State, Step

_WILDEST_PREDICTION = 1000.0


class Tables(NamedTuple):
    """A rule's state for every user and every item. Each array is [R, K * L]."""

    users: State
    items: State


class EpochTotals(NamedTuple):
    """Summed squared errors, [F, L]. A training error is taken just before its rating's update."""

    training: np.ndarray
    held_out: np.ndarray
    seconds: float  # on a CPU, summed over the cores


class Sum(NamedTuple):
    """A compensated (Kahan) sum: plain float32 would lose a million squared errors."""

    total: jax.Array
    lost: jax.Array

    @classmethod
    def zero(cls, lanes: int) -> "Sum":
        return cls(jnp.zeros(lanes, jnp.float32), jnp.zeros(lanes, jnp.float32))

    def add(self, value: jax.Array) -> "Sum":
        corrected = value - self.lost
        total = self.total + corrected
        return Sum(total, (total - self.total) - corrected)


@functools.partial(jax.jit, static_argnames=("rule", "lanes"))
def initial_tables(users: jax.Array, items: jax.Array, *, rule: Rule, lanes: int) -> Tables:
    """Gives every lane the same factors, [R, K]."""
    return Tables(*(rule.init(jnp.repeat(table, lanes, axis=-1)) for table in (users, items)))


def end_epoch(tables: Tables, *, rule: Rule) -> Tables:
    return Tables(*map(rule.end_epoch, tables)) if rule.end_epoch else tables


def sum_factors(row: jax.Array, lanes: int) -> jax.Array:
    """[K * L] to [L]. Spelt out, the sum fuses with its neighbours and has one order everywhere."""
    return functools.reduce(jnp.add, [row[at : at + lanes] for at in range(0, len(row), lanes)])


def update_rows(
    rule: Rule,
    user: State,
    item: State,
    centred: jax.Array,
    rates: jax.Array,
    regularization: jax.Array,
) -> tuple[State, State, jax.Array]:
    """Both rows after a rating of mean + `centred`, and the error [L] before it."""
    chex.assert_rank([centred, rates, user.weight], [0, 1, 1])
    chex.assert_trees_all_equal_shapes(user, item)
    lanes = len(rates)

    def spread(each_lane: jax.Array) -> jax.Array:
        return jnp.concatenate([each_lane] * (len(user.weight) // lanes))

    def moved(own: State, partner: State) -> State:
        total = jnp.zeros_like(error)
        if rule.term:
            total = sum_factors(jax.vmap(rule.term)(own, partner), lanes)
        step = Step(spread(error), spread(total), spread(rates), regularization)
        return jax.vmap(rule.update, in_axes=(0, 0, Step(0, 0, 0, None)))(own, partner, step)  # type: ignore[arg-type]

    error = centred - sum_factors(user.weight * item.weight, lanes)
    return moved(user, item), moved(item, user), error


def squared_error(
    user: jax.Array, item: jax.Array, value: jax.Array, mean: jax.Array, lanes: int
) -> jax.Array:
    """[L], for a held-out rating: NaN in a lane that has diverged, which clipping would hide."""
    chex.assert_equal_shape([user, item])
    prediction = mean + sum_factors(user * item, lanes)
    square = (jnp.clip(prediction, LOWEST, HIGHEST) - value) ** 2
    return jnp.where(jnp.abs(prediction) < _WILDEST_PREDICTION, square, jnp.nan)
