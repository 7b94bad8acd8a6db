"""The model, what one rating does to it, and the plain form of an epoch.

A rating is predicted as p . q, plus the user's and the item's bias if there are any. A bias is
learned like a factor whose partner is fixed at one. There is no matrix product here, so no device
can lower the precision. The plain form runs on any device, and is what autodiff sees.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import lax

from recsys_jax.mf.methods import Rule, Step
from recsys_jax.mf.ratings import EMPTY, Ratings
from recsys_jax.mf.rules import BUILT_IN, SGD

# A prediction this many times the scale's width outside it comes from a model that has diverged.
_WILD = 250


class Factors(NamedTuple):
    """The weights of one rating model, as a pytree. `init` makes the first ones.

    Attributes:
        users: K factors for each of U users, `[U, K]`.
        items: K factors for each of V items, `[V, K]`.
        user_biases: `[U]`, or None for a model without biases.
        item_biases: `[V]`, or None for a model without biases.
        state: What a step rule remembers of each weight. Under `SGD` it is empty.
    """

    users: jax.Array
    items: jax.Array
    user_biases: Any = None
    item_biases: Any = None
    state: Any = ()


class WeightState(NamedTuple):
    """Weights, and what the rule remembers of them: a pytree of arrays of their shape."""

    weight: Any
    state: Any


class Side(NamedTuple):
    """All users, all items, or one of them."""

    factors: WeightState
    bias: WeightState | None


class Shared(NamedTuple):
    """What the updates of one rating have in common. A total is `Step.total`, or None."""

    error: jax.Array
    user_total: Any
    item_total: Any


class Sum(NamedTuple):
    """A compensated (Kahan) sum: plain float32 would lose a million squared errors."""

    total: jax.Array
    lost: jax.Array

    @classmethod
    def zero(cls, like: jax.Array) -> "Sum":
        return cls(jnp.zeros_like(like), jnp.zeros_like(like))

    def add(self, value: jax.Array) -> "Sum":
        corrected = value - self.lost
        total = self.total + corrected
        return Sum(total, (total - self.total) - corrected)


def init(
    key: jax.Array,
    users: int,
    items: int,
    factors: int = 10,
    *,
    biases: bool = False,
    rule: Rule = SGD,
    sd: float = 0.1,
) -> Factors:
    """Draws the first weights of a rating model.

    Args:
        key: A JAX random key.
        users: The number of users, U.
        items: The number of items, V.
        factors: The number of factors that each has, K.
        biases: Whether each user and item also has a bias, which starts at zero.
        rule: The step rule that `epoch` will be given.
        sd: The standard deviation of the factors, which are normal with a mean of zero.

    Returns:
        `Factors` whose `users` are `[U, K]` and whose `items` are `[V, K]`.
    """
    user_key, item_key = jax.random.split(key)
    drawn = Factors(
        sd * jax.random.normal(user_key, (users, factors)),
        sd * jax.random.normal(item_key, (items, factors)),
        *((jnp.zeros(users), jnp.zeros(items)) if biases else ()),
    )
    return started(drawn, rule)


def started(factors: Factors, rule: Rule) -> Factors:
    """The same weights, with the rule's first state."""
    users, items, user_biases, item_biases = jax.tree.map(lambda w: _fresh(rule, w), factors[:4])
    return joined(Side(users, user_biases), Side(items, item_biases))


def sides(factors: Factors, rule: Rule) -> tuple[Side, Side]:
    first = jax.eval_shape(rule.init, 0.0)
    states = factors.state or (first if not jax.tree.leaves(first) else (),) * 4
    if not _alike(states[0], first):
        raise ValueError("These factors were made for another rule. Give `init` the same `rule`.")
    users, items, user_biases, item_biases = (
        None if weight is None else WeightState(weight, state)
        for weight, state in zip(factors[:4], states, strict=True)
    )
    return Side(users, user_biases), Side(items, item_biases)  # type: ignore[arg-type]


def joined(users: Side, items: Side) -> Factors:
    """Undoes `sides`."""
    all_four = users.factors, items.factors, users.bias, items.bias
    weights, states = zip(*(one or (None, ()) for one in all_four), strict=True)
    return Factors._make([*weights, states if jax.tree.leaves(states) else ()])


def predict(factors: Factors, users: Any, items: Any) -> jax.Array:
    """Predicts ratings: the product of a user's and an item's factors, plus any biases.

    Args:
        factors: The model's `Factors`.
        users: A user's index, or N of them, `[N]`.
        items: An item's index, or one for each of those users, `[N]`.

    Returns:
        A scalar or `[N]`, without clipping. An index past the end gives NaN.
    """

    def rows(table: jax.Array, index: Any) -> jax.Array:
        return jnp.take(table, jnp.asarray(index), axis=0)

    products = jnp.sum(rows(factors.users, users) * rows(factors.items, items), axis=-1)
    if factors.user_biases is None:
        return products
    return products + rows(factors.user_biases, users) + rows(factors.item_biases, items)


def prediction(user: Side, item: Side) -> jax.Array:
    """For one row of each side. Here and below, the factors are the first axis."""
    chex.assert_equal_shape([user.factors.weight, item.factors.weight])
    product = _over_factors(jnp.multiply, user.factors.weight, item.factors.weight)
    return product + user.bias.weight + item.bias.weight if user.bias and item.bias else product


def shared_terms(rule: Rule, user: Side, item: Side, value: jax.Array) -> Shared:
    def total(own: Side, partner: Side) -> jax.Array | None:
        if rule.term is None:
            return None
        term = functools.partial(_weight_by_weight, rule, rule.term)
        terms = _over_factors(term, own.factors, partner.factors)
        if own.bias:
            one = _one(rule, own.bias)
            terms += term(own.bias, one) + term(one, partner.bias)
        return terms

    return Shared(value - prediction(user, item), total(user, item), total(item, user))


def update_rows(
    rule: Rule,
    user: Side,
    item: Side,
    shared: Shared,
    rate: jax.Array,
    penalty: jax.Array,
    bias_penalties: Sequence[jax.Array] | None = None,
) -> tuple[Side, Side]:
    """Both rows after their rating, each from the old value of the other."""

    def moved(own: Side, partner: Side, total: jax.Array, bias_penalty: jax.Array) -> Side:
        def learned(one: WeightState, other: WeightState, penalty: jax.Array) -> WeightState:
            return _learned(
                rule, one.state, Step(rate, penalty, shared.error, one.weight, *other, total)
            )

        bias = own.bias and learned(own.bias, _one(rule, own.bias), bias_penalty)
        return Side(learned(own.factors, partner.factors, penalty), bias)

    on_user, on_item = bias_penalties or (penalty, penalty)
    return (
        moved(user, item, shared.user_total, on_user),
        moved(item, user, shared.item_total, on_item),
    )


def _learned(rule: Rule, state: Any, step: Step) -> WeightState:
    """The gradient is that of (error^2 + penalty * weight^2) / 2."""
    gradient = -(step.error * step.partner - step.penalty * step.weight)
    answer = _weight_by_weight(rule, rule.update, gradient, state, step)
    if not _alike(answer, (gradient, state)) or any(
        jnp.shape(leaf) != gradient.shape for leaf in jax.tree.leaves(answer)
    ):
        raise ValueError(
            "A rule's `update` returns a pair: a scalar to add to the weight, and a state like "
            "the one that it was given."
        )
    change, state = jax.tree.map(lambda new, old: new.astype(old.dtype), answer, (gradient, state))
    return WeightState(step.weight + change, state)


def end_epoch(rule: Rule, side: Side) -> Side:
    def ended(one: WeightState) -> WeightState:
        return one._replace(state=_weight_by_weight(rule, lambda _, s: rule.end_epoch(s), *one))  # type: ignore[misc]

    return Side(ended(side.factors), side.bias and ended(side.bias)) if rule.end_epoch else side


def squared_error(predicted: jax.Array, value: jax.Array, low: Any, high: Any) -> jax.Array:
    """After clipping. It is NaN for a model that has diverged, which clipping would hide."""
    clipped = jnp.clip(predicted, low, high)
    tame = jnp.abs(predicted - clipped) < _WILD * (high - low)
    return jnp.where(tame, (clipped - value) ** 2, jnp.nan)


def add_up(terms: Any) -> jax.Array:
    """Sums the first axis in pairs. Spelt out, a sum fuses and has one order on every device."""
    terms = list(terms)
    while len(terms) > 1:
        terms = [functools.reduce(jnp.add, terms[at : at + 2]) for at in range(0, len(terms), 2)]
    return terms[0]


def _over_factors(term: Callable, *rows: Any) -> jax.Array:
    factors = range(jax.tree.leaves(rows)[0].shape[0])
    return add_up(term(*jax.tree.map(lambda a, k=k: a[k], rows)) for k in factors)


def _alike(*trees: Any) -> bool:
    return len({jax.tree.structure(tree) for tree in trees}) == 1


def _one(rule: Rule, bias: WeightState) -> WeightState:
    return _fresh(rule, jnp.ones_like(bias.weight))


def _fresh(rule: Rule, weight: jax.Array) -> WeightState:
    def spread(leaf: Any) -> jax.Array:
        dtype = weight.dtype if jnp.issubdtype(jnp.result_type(leaf), jnp.floating) else None
        return jnp.broadcast_to(jnp.asarray(leaf, dtype), weight.shape)

    if any(leaf.shape for leaf in jax.tree.leaves(jax.eval_shape(rule.init, 0.0))):
        raise ValueError("A rule's `init` is for one weight, and returns only scalars.")
    return WeightState(weight, jax.tree.map(spread, _weight_by_weight(rule, rule.init, weight)))


def _weight_by_weight(rule: Rule, function: Callable, *arguments: Any) -> Any:
    """A user's function sees scalars, so that a sum or a norm in it cannot mix models."""
    if rule in BUILT_IN:
        return function(*arguments)
    shape = jax.tree.leaves(arguments)[0].shape
    for _ in shape:
        function = jax.vmap(function)
    return function(*jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, shape), arguments))


def plain_epoch(
    ratings: Ratings,
    factors: Factors,
    rate: jax.Array,
    penalty: jax.Array,
    bias_penalties: Any,
    *,
    rule: Rule,
) -> tuple[Factors, jax.Array]:
    """The factors after every rating, and the sum of the squared errors that were met."""

    @jax.vmap
    def update(user: Side, item: Side, value: jax.Array, own_penalties: Any) -> tuple:
        shared = shared_terms(rule, user, item, value)
        rows = update_rows(rule, user, item, shared, rate, penalty, own_penalties)
        return rows, shared.error**2

    def apply_batch(carry: tuple, batch: tuple) -> tuple[tuple, None]:
        (tables, squares), (users, items, values) = carry, batch
        places = _places(users, len(factors.users)), _places(items, len(factors.items))
        own_penalties = bias_penalties and tuple(map(_gather, bias_penalties, places))
        user, item = map(_gather, tables, places)
        rows, square = update(user, item, values, own_penalties)
        tables = tuple(map(_scatter, tables, rows, places))
        return (tables, squares.add(jnp.sum(square, where=users != EMPTY))), None

    batches = tuple(column.reshape(len(column), -1) for column in ratings[:3])
    start = sides(factors, rule), Sum.zero(rate)
    (tables, squares), _ = lax.scan(apply_batch, start, batches)
    return joined(*(end_epoch(rule, side) for side in tables)), squares.total


def plain_squares(ratings: Ratings, factors: Factors, low: jax.Array, high: jax.Array) -> jax.Array:
    """The sum of the squared errors, with predictions clipped to [low, high]."""

    def of_batch(batch: tuple) -> jax.Array:
        users, items, values = batch
        errors = squared_error(predict(factors, users, items), values, low, high)
        return jnp.sum(errors, where=users != EMPTY)

    return lax.map(of_batch, tuple(map(jnp.atleast_2d, ratings[:3]))).sum()


def _places(rows: jax.Array, count: int) -> jax.Array:
    """Each empty slot gets a row of its own past the table's end, where writes vanish."""
    return jnp.where(rows == EMPTY, count + jnp.arange(len(rows), dtype=rows.dtype), rows)


def _gather(tables: Any, places: jax.Array) -> Any:
    return jax.tree.map(lambda table: table.at[places].get(mode="fill", fill_value=0), tables)


def _scatter(tables: Side, rows: Side, places: jax.Array) -> Side:
    return jax.tree.map(
        lambda table, new: table.at[places].set(new, mode="drop", unique_indices=True), tables, rows
    )
