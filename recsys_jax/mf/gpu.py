# mypy: allow-untyped-defs
"""An epoch as one Triton kernel, in which each model has a program that walks all the batches.

The users' and the items' rows lie in one table `[rows, arrays, columns]`, whose arrays are the
weights and what the rule remembers of them. Biases take two more columns: a user's row ends in
its bias and a fixed one, and an item's row in a fixed one and its bias.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import triton
import triton.language as tl

from recsys_jax import triton_calls
from recsys_jax.mf import model, rules
from recsys_jax.mf.methods import Rule
from recsys_jax.mf.model import Factors, Side
from recsys_jax.mf.ratings import Ratings, Triples, in_batches

_DSSA_CHANGE = tl.constexpr(rules.DSSA_CHANGE)
_IDBD_THETA = tl.constexpr(rules.IDBD_THETA)
_SMD_THETA = tl.constexpr(rules.SMD_THETA)
_SMD_DECAY = tl.constexpr(rules.SMD_DECAY)
_DAMPING_FULL_AT_RATE = tl.constexpr(rules.DAMPING_FULL_AT_RATE)

_WARPS = 16
_TILE = 8192  # Weights of one side that a program holds at once, under a rule without a memory.
_MOST_COLUMNS = 256
# A model has one of the card's cores. The plain form spreads a very wide batch over all of them.
_MOST_TILES_A_BATCH = 16


def overriding(plain: Callable, factors: Factors, ratings: Ratings, rule: Rule) -> Callable:
    """`plain`, which is `plain_epoch` under this rule, computed by the kernel if that can be.

    Derivatives are those of `plain`.
    """
    count, biases = factors.users.shape[1], factors.user_biases is not None
    name = f"an epoch of {rule.name} with {count} factors" + " and biases" * biases
    width, obstacle = ratings.users.size // len(ratings.users), None
    if rule not in rules.BUILT_IN:
        name, obstacle = "an epoch of your own rule", "knows only the built-in ones"
    elif count + 2 * biases > _MOST_COLUMNS:
        obstacle = f"holds at most {_MOST_COLUMNS} columns"
    elif width * count > _MOST_TILES_A_BATCH * _TILE:
        name, obstacle = f"{name} in batches of {width}", "is for narrower batches"
    elif factors.users.dtype != jnp.float32:
        name, obstacle = f"{name} in {factors.users.dtype}", "is for float32"
    elif 3 * (len(factors.users) + len(factors.items)) * (count + 2) > triton_calls.MOST_ELEMENTS:
        name, obstacle = f"{name} for {len(factors.users)} users", "cannot address so many rows"
    if not triton_calls.trusted(name, obstacle, lambda: _trial(rule, count, biases), 1e-4):
        return plain
    fast = jax.custom_jvp(triton_calls.on_card(functools.partial(epoch, rule=rule), plain))
    fast.defjvp(functools.partial(jax.jvp, plain))
    return fast


def epoch(
    ratings: Ratings,
    factors: Factors,
    rate: jax.Array,
    penalty: jax.Array,
    bias_penalties: Any,
    *,
    rule: Rule,
) -> tuple[Factors, jax.Array]:
    """As `plain_epoch`."""
    users, items = model.sides(factors, rule)
    table = jnp.concatenate([_packed(rule, users, 0), _packed(rule, items, 1)])
    (user_count, count), (rows, arrays, columns) = factors.users.shape, table.shape
    batches = [column.reshape(len(column), -1) for column in ratings[:3]]
    padded = triton.next_power_of_2(columns)
    on_biases = jnp.concatenate(bias_penalties) if bias_penalties else jnp.full(rows, penalty)
    table, squares = triton_calls.launch(
        _epoch,
        [table, rate, penalty, on_biases],
        [user_count, rows, *batches[0].shape],
        [table.shape, ()],
        shared=batches,
        RULE=rule.name,
        ARRAYS=arrays,
        FACTORS=count,
        COLUMNS=columns,
        PADDED=padded,
        RATINGS=min(512, _TILE // padded // min(arrays, 2)),
        num_warps=_WARPS,
    )
    sides = _unpacked(users, table[:user_count], 0), _unpacked(items, table[user_count:], 1)
    return model.joined(*(model.end_epoch(rule, side) for side in sides)), squares


def _packed(rule: Rule, side: Side, bias_place: int) -> jax.Array:
    columns = [jnp.stack(jax.tree.leaves(side.factors), axis=1)]
    if side.bias:
        bias = jnp.stack(jax.tree.leaves(side.bias), axis=1)[..., None]
        one = jnp.array([1, *jax.tree.leaves(rule.init(jnp.float32(1)))], bias.dtype)
        columns.append(jnp.broadcast_to(one[:, None], bias.shape))
        columns.insert(1 + bias_place, bias)
    return jnp.concatenate(columns, axis=2)


def _unpacked(like: Side, table: jax.Array, bias_place: int) -> Side:
    def of(columns: slice | int) -> Any:
        arrays = jnp.unstack(table[..., columns], axis=1)
        return jax.tree.unflatten(jax.tree.structure(like.factors), arrays)

    count = like.factors.weight.shape[1]
    return Side(of(slice(count)), like.bias and of(count + bias_place))


def _trial(rule: Rule, count: int, biases: bool) -> tuple:
    """Two models, on batches wider than a tile in which most rows were written just before."""
    rng, rows = np.random.default_rng(0), 600
    users, items = rng.permuted(np.tile(np.arange(rows), (2, 4, 1)), axis=2).reshape(2, -1)
    # No gradient comes near zero, where rounding would decide the sign that DSSA acts on.
    values = rng.choice([-2, -1.5, 2.5, 3], len(users)).astype(np.float32)
    ratings = in_batches([Triples(users, items, values)])[0]
    shapes = [(rows, count)] * 2 + [(rows,)] * 2 * biases
    drawn = (rng.uniform(0.4, 0.6, shape) / count**0.5 for shape in shapes)
    weights = Factors(*(jnp.asarray(one, jnp.float32) for one in drawn))

    def changes(run: Callable, rate: jax.Array) -> tuple:
        first = model.started(weights, rule)
        last, squares = run(ratings, first, rate, jnp.float32(0.05), None, rule=rule)
        return jax.tree.map(jnp.subtract, last[:4], first[:4]), last.state, squares

    forms = (functools.partial(changes, run) for run in (epoch, model.plain_epoch))
    return tuple(jax.jit(jax.vmap(form))(np.array([0.04, 0.08], "f")) for form in forms)


@triton.jit
def _epoch(
    users, items, values, sharing, first_table, rates, penalties, bias_penalties,
    user_count, rows, batches, width, table, all_squares,
    RULE: tl.constexpr, ARRAYS: tl.constexpr, FACTORS: tl.constexpr, COLUMNS: tl.constexpr,
    PADDED: tl.constexpr, RATINGS: tl.constexpr,
):  # fmt: skip
    lane = tl.program_id(0).to(tl.int64)
    rate, penalty = tl.load(rates + lane), tl.load(penalties + lane)
    size = rows * ARRAYS * COLUMNS
    first_table += lane * size
    table += lane * size
    bias_penalties += lane * rows
    # The kernel copies the table itself, since jax-triton 0.3 and 0.4 share buffers differently.
    for first in range(0, size, RATINGS * PADDED):
        at = first + tl.arange(0, RATINGS * PADDED)
        tl.store(table + at, tl.load(first_table + at, at < size), at < size)

    place, column = tl.arange(0, RATINGS)[:, None], tl.arange(0, PADDED)[None, :]
    start = (lane // sharing) * batches * width
    tiles = (width + RATINGS - 1) // RATINGS  # Of one batch.
    squares, lost = tl.zeros([RATINGS, 1], tl.float32), tl.zeros([RATINGS, 1], tl.float32)
    user, item, value = _ratings(users, items, values, start + place, place < width)
    for tile in range(1, batches * tiles + 1):
        # The next tile's ratings are fetched while this one's rows are.
        batch, within = tl.minimum(tile // tiles, batches - 1), tile % tiles * RATINGS + place
        ahead = start + batch.to(tl.int64) * width + within
        following = _ratings(users, items, values, ahead, within < width)

        has_user = (user >= 0) & (user < user_count)
        has_item = (item >= 0) & (item < rows - user_count)
        of_user = table + user * (ARRAYS * COLUMNS) + column
        of_item = table + (user_count + item) * (ARRAYS * COLUMNS) + column
        in_user, in_item = has_user & (column < COLUMNS), has_item & (column < COLUMNS)
        tl.debug_barrier()  # Other threads may have written these rows.
        p = _load_state(of_user, in_user, ARRAYS, COLUMNS)
        q = _load_state(of_item, in_item, ARRAYS, COLUMNS)
        on_user, on_item = penalty, penalty
        if COLUMNS > FACTORS:
            on_bias = tl.load(bias_penalties + user, has_user, 0.0)
            on_user = tl.where(column < FACTORS, penalty, on_bias)
            on_bias = tl.load(bias_penalties + user_count + item, has_item, 0.0)
            on_item = tl.where(column < FACTORS, penalty, on_bias)
        tl.debug_barrier()  # Triton may give a weight to several threads, and all need the old one.

        error = value - tl.sum(p[0] * q[0], 1, keep_dims=True)
        new_p = _moved(p, q, error, rate, on_user, RULE)
        new_q = _moved(q, p, error, rate, on_item, RULE)
        for array in tl.static_range(ARRAYS):
            # The fixed ones are written back, since a mask with a hole would narrow every store.
            for_user = tl.where(column == FACTORS + 1, p[array], new_p[array])
            for_item = tl.where(column == FACTORS, q[array], new_q[array])
            tl.store(of_user + array * COLUMNS, for_user, in_user)
            tl.store(of_item + array * COLUMNS, for_item, in_item)

        corrected = tl.where(user >= 0, error * error, 0.0) - lost  # As `model.Sum` adds.
        total = squares + corrected
        squares, lost = total, (total - squares) - corrected
        user, item, value = following
    tl.store(all_squares + lane, tl.sum(tl.sum(squares, 1), 0))


@triton.jit
def _ratings(users, items, values, at, real):
    return (
        tl.load(users + at, real, -1),
        tl.load(items + at, real, -1),
        tl.load(values + at, real, 0.0),
    )


@triton.jit
def _load_state(row, real, ARRAYS: tl.constexpr, COLUMNS: tl.constexpr):
    """Always three arrays, of which those that the rule lacks mean nothing."""
    weight = tl.load(row, real, 0.0)
    second, third = weight, weight
    if ARRAYS > 1:
        second = tl.load(row + COLUMNS, real, 0.0)
    if ARRAYS > 2:
        third = tl.load(row + 2 * COLUMNS, real, 0.0)
    return weight, second, third


@triton.jit
def _moved(own, partner, error, rate, penalty, RULE: tl.constexpr):
    """The updates of `rules.py`, where `second` and `third` are a state's further fields.

    They are written a second time because Triton cannot trace JAX. `_trial` compares the two.
    """
    weight, second, third = own
    direction = error * partner[0] - penalty * weight
    if RULE == "sgd":
        step = rate * direction
    elif RULE == "dssa":
        agreement = tl.where((direction > 0) == (third > 0), _DSSA_CHANGE, -_DSSA_CHANGE)
        second *= 1 + tl.where((direction == 0) | (third == 0), 0.0, agreement)
        step, third = rate * second * direction, direction
    elif RULE == "idbd":
        second += direction * _IDBD_THETA * third
        own_rate = rate * tl.exp(second)
        step = own_rate * direction
        third = third * tl.maximum(0.0, 1 - own_rate * (partner[0] * partner[0] + penalty)) + step
    elif RULE == "smd":
        total = tl.sum(partner[0] * third + weight * partner[2], 1, keep_dims=True)
        curved = total * partner[0] - error * partner[2] + penalty * third
        second *= tl.maximum(0.5, 1 + direction * _SMD_THETA * third)
        step = rate * second * direction
        third = third * _SMD_DECAY + rate * second * (direction - curved * _SMD_DECAY)
    else:
        squared = partner[0] * partner[0]
        second += squared
        share = rate / _DAMPING_FULL_AT_RATE
        total = tl.sum(squared, 1, keep_dims=True)
        damping = tl.minimum(1.0, share * share) * second + total + penalty
        step = rate / (1 + rate * damping) * direction
    return weight + step, second, third
