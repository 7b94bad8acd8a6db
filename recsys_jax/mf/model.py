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

from recsys_jax.mf.ratings import EMPTY, Ratings
from recsys_jax.mf.rules import SGD, Rule, State, Step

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


class Side(NamedTuple):
    """The rule's state for all users, all items, or one of them."""

    factors: State
    bias: State | None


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
    users, items, user_biases, item_biases = jax.tree.map(rule.init, factors[:4])
    return joined(Side(users, user_biases), Side(items, item_biases))


def sides(factors: Factors, rule: Rule) -> tuple[Side, Side]:
    kind = type(jax.eval_shape(rule.init, 0.0))
    kept = factors.state or ((),) * 4
    if 1 + len(kept[0]) != len(kind._fields):
        raise ValueError("These factors were made for another rule. Give `init` the same `rule`.")
    users, items, user_biases, item_biases = (
        None if weight is None else kind(weight, *rest)
        for weight, rest in zip(factors[:4], kept, strict=True)
    )
    return Side(users, user_biases), Side(items, item_biases)


def joined(users: Side, items: Side) -> Factors:
    """Undoes `sides`."""
    states: list[Any] = [users.factors, items.factors, users.bias, items.bias]
    weights, kept = [s and s.weight for s in states], tuple(s[1:] if s else () for s in states)
    return Factors._make([*weights, kept if kept[0] else ()])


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
        terms = _over_factors(rule.term, own.factors, partner.factors)
        if own.bias:
            one = _one(rule, own.bias)
            terms += rule.term(own.bias, one) + rule.term(one, partner.bias)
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
        step = Step(shared.error, total, rate, penalty)
        factors = rule.update(own.factors, partner.factors, step)
        if own.bias is None:
            return Side(factors, None)
        step = step._replace(regularization=bias_penalty)
        return Side(factors, rule.update(own.bias, _one(rule, own.bias), step))

    on_user, on_item = bias_penalties or (penalty, penalty)
    return (
        moved(user, item, shared.user_total, on_user),
        moved(item, user, shared.item_total, on_item),
    )


def end_epoch(rule: Rule, side: Side) -> Side:
    return Side(*(s and rule.end_epoch(s) for s in side)) if rule.end_epoch else side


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


def _one(rule: Rule, bias: State) -> State:
    return rule.init(jnp.ones_like(bias.weight))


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
