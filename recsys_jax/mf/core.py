"""An epoch and a score. This is the one place that chooses between the plain form and a kernel."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from recsys_jax import triton_calls
from recsys_jax.engines import EngineChoice
from recsys_jax.errors import InputError
from recsys_jax.mf import cpu, model
from recsys_jax.mf.methods import Rule
from recsys_jax.mf.model import Factors
from recsys_jax.mf.ratings import Ratings, Triples, in_batches, in_order
from recsys_jax.mf.rules import SGD


def prepare(users: Any, items: Any, values: Any, *, engine: str = "auto") -> Ratings:
    """Checks N ratings and puts them on the device. It runs on the host, so call it outside `jit`.

    An epoch visits the ratings in the given order. Nothing is shuffled or centred.

    Args:
        users: Who gave each rating, `[N]`, as indices from 0.
        items: What each rating is of, `[N]`, as indices from 0.
        values: The ratings, `[N]`.
        engine: `"cpu"` lays them out for one loop. `"portable"` lays them out in batches that
            share no user or item, which suits an accelerator and derivatives. `"auto"` chooses by
            the device. Training gives the same result on both, to rounding.

    Returns:
        `Ratings`, for `epoch` and `rmse`.

    Raises:
        InputError: The lengths differ or are 0, an index is no whole number from 0, or a value is
            not finite.
    """
    triples = Triples(np.asarray(users), np.asarray(items), np.asarray(values))
    if {column.shape for column in triples} != {(triples.values.size,)} or not triples.values.size:
        shapes = ", ".join(str(column.shape) for column in triples)
        raise InputError(f"Give users, items and values of one length above 0, not {shapes}.")
    for name, rows in (("users", triples.users), ("items", triples.items)):
        if rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= 2**30:
            raise InputError(
                f"{name} must be indices from 0. Number them with "
                f"np.unique({name}, return_inverse=True)."
            )
    if triples.values.dtype.kind not in "biuf" or not np.isfinite(triples.values).all():
        raise InputError("Every value must be a finite number. Leave the other ratings out.")
    triples = triples._replace(values=triples.values.astype(float))
    on_cpu = EngineChoice(engine=engine).chosen_engine().name == "cpu"
    return jax.device_put(in_order(triples) if on_cpu else in_batches([triples])[0])


def epoch(
    factors: Factors,
    ratings: Ratings,
    rate: Any,
    penalty: Any = 0.015,
    *,
    rule: Rule = SGD,
    bias_penalties: Any = None,
) -> Factors:
    """Takes one pass of SGD over the ratings, one rating at a time.

    With e a rating's error and w its user's and item's weights, the update descends
    `(e**2 + penalty * sum(w**2)) / 2`. This trains one model. For several, use `jax.vmap`.

    Args:
        factors: The `Factors` of U users and V items, from `init` or from the last epoch.
        ratings: `Ratings` from `prepare`.
        rate: The learning rate, a scalar.
        penalty: The weight of the L2 penalty, a scalar.
        rule: A `Rule`, such as `SGD` or `DSSA`. It must be the one that `init` was given.
        bias_penalties: A pair of arrays, `[U]` and `[V]`, with a penalty for each user's and each
            item's bias. With None, the biases have `penalty` too.

    Returns:
        New `Factors` of the same shapes. If a rating names a row that they lack, they hold NaN.

    Raises:
        ValueError: `rate` or `penalty` is no scalar, or the factors are those of several models.
    """
    return _epoch(factors, ratings, rate, penalty, bias_penalties, rule=rule, watch=False)[0]


def epoch_and_error(
    factors: Factors,
    ratings: Ratings,
    rate: Any,
    penalty: Any = 0.015,
    *,
    rule: Rule = SGD,
    bias_penalties: Any = None,
) -> tuple[Factors, jax.Array]:
    """Takes an `epoch`, with the same arguments, and measures the training error on the way.

    Returns:
        The new `Factors`, and a scalar: the mean of the squared errors, each taken just before
        its rating's update.
    """
    return _epoch(factors, ratings, rate, penalty, bias_penalties, rule=rule, watch=True)


@jax.jit
def rmse(
    factors: Factors, ratings: Ratings, low: Any = -math.inf, high: Any = math.inf
) -> jax.Array:
    """The root mean squared error of one model's predictions.

    Args:
        factors: The model's `Factors`.
        ratings: The `Ratings` to predict, from `prepare`.
        low: Predictions below this scalar are raised to it.
        high: Predictions above this scalar are lowered to it.

    Returns:
        A scalar. It is NaN if the model has diverged, or lacks a row that a rating names.
    """
    factors, ratings = Factors(*factors[:4]), _like(factors, ratings)
    squares = model.plain_squares
    if cpu.suit(factors, ratings):
        squares = cpu.overriding(squares, cpu.squares)
    total = squares(ratings, factors, *_scalars(factors, low, high))
    return jnp.where(_fit(factors, ratings), jnp.sqrt(total / ratings.size), jnp.nan)


@functools.partial(jax.jit, static_argnames=("rule", "watch"))
def _epoch(
    factors: Factors,
    ratings: Ratings,
    rate: Any,
    penalty: Any,
    bias_penalties: Any,
    *,
    rule: Rule,
    watch: bool,
) -> tuple[Factors, jax.Array]:
    rate, penalty = _scalars(factors, rate, penalty)
    run: Callable = functools.partial(model.plain_epoch, rule=rule)
    if cpu.suit(factors, ratings):
        run = cpu.overriding(run, functools.partial(cpu.epoch, rule=rule, watch=watch))
    elif triton_calls.available():
        from recsys_jax.mf import gpu

        run = gpu.overriding(run, factors, ratings, rule)
    rate = jnp.where(_fit(factors, ratings), rate, jnp.nan)
    if bias_penalties is not None:
        if factors.user_biases is None:
            raise ValueError("These factors have no biases. Give `init` biases=True.")
        bias_penalties = tuple(
            jnp.broadcast_to(own, len(table)).astype(table.dtype)
            for own, table in zip(bias_penalties, factors[:2], strict=True)
        )
    factors, squares = run(_like(factors, ratings), factors, rate, penalty, bias_penalties)
    return factors, squares / ratings.size


def _like(factors: Factors, ratings: Ratings) -> Ratings:
    return ratings._replace(values=ratings.values.astype(factors.users.dtype))


def _scalars(factors: Factors, *numbers: Any) -> list[jax.Array]:
    if (factors.user_biases is None) != (factors.item_biases is None):
        raise ValueError("Give the factors both user_biases and item_biases, or neither.")
    if factors.users.ndim != 2 or any(jnp.ndim(number) for number in numbers):
        raise ValueError("This is for one model at one rate. For several, use jax.vmap.")
    return [jnp.asarray(number, factors.users.dtype) for number in numbers]


def _fit(factors: Factors, ratings: Ratings) -> jax.Array:
    """XLA would silently clip an index that is past a table's end."""
    return (ratings.rows[0] <= len(factors.users)) & (ratings.rows[1] <= len(factors.items))
