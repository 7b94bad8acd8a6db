"""Fits factors for ranking: which items will a user rate next, and rate well?

A predicted rating says nothing of the first half of that question, so these factors come from the
matrix of who rated what. Its largest singular vectors are found in a few views, which damp busy
users and popular items more or less. A score mixes bands of those vectors with popularity, and
the mix is a least-squares fit to held-out ratings. So nothing is searched.

The mix varies with a user's number of ratings. To judge it, each user is scored under the mix that
other users gave. Unless it then clearly beats the most rated items, those are recommended. The
views' constants were chosen on training ratings of ml-100k, ml-1m and MovieTweetings.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import lax

from recsys_jax.mf import lists
from recsys_jax.mf.lists import LIKED, RATED, UNSEEN, Histories, Ranker
from recsys_jax.mf.model import Factors
from recsys_jax.mf.ratings import EMPTY, Ratings, Triples, in_order
from recsys_jax.seeds import generator, seed_of


class View(NamedTuple):
    """An entry is divided by (its user's ratings + padding) ** power, and likewise for its item."""

    powers: tuple[float, float]
    paddings: tuple[float, float]
    knees: tuple[int, ...]  # A band fades out around the singular value of each of these ranks.
    of_taste: bool = (
        False  # Whether a user liked an item more than is usual, not only that they rated it.
    )


VIEWS = (
    View((0.5, 0.5), (5, 10), (3, 10, 40)),
    View((0.35, 0.25), (10, 50), (3, 10, 40)),
    View((0.5, 0.5), (10, 30), (5,), of_taste=True),
)
_MOST_FACTORS, _FEWEST_FACTORS, _TASTE_FACTORS = 160, 16, 16
_WEIGHT_OF_GRADE = np.array([0, 0.5, 1], np.float32)
_STEEPNESS = 5
_ROUNDS, _RATINGS_AT_ONCE = 3, 1024

_SHORTLIST, _RIDGE, _GROUPS = 80, 300, 5
_MOST_USERS, _FEWEST_USERS, _SCORES_TO_TUNE_ON = 6000, 500, 2**25
# The gain over the most rated items must be this many standard errors, or those are recommended.
_STANDARD_ERRORS = 2


@functools.partial(jax.jit, static_argnames=("users", "items", "factors"))
def decompose(key: jax.Array, ratings: Ratings, users: int, items: int, factors: int) -> Factors:
    """The truncated SVD of the matrix that holds the ratings, and zero for every other pair.

    `factorize` ranks items with these. They are found by three rounds of subspace iteration, so
    the largest are the most exact.

    Args:
        key: A JAX random key.
        ratings: `Ratings` from `prepare`. Give each a value of 1 to rank by who rated what.
        users: The number of users, U. Like the next two, it is static under `jit`.
        items: The number of items, V.
        factors: How many to find, K. There are at most U, and at most V.

    Returns:
        `Factors` for `predict`, largest first. The `items` have orthonormal columns, and those of
        the `users` are as long as the singular values. If a rating names a row past U or V, they
        hold NaN.
    """
    spare = -ratings.values.size % _RATINGS_AT_ONCE
    values = jnp.where(ratings.users == EMPTY, 0, ratings.values)
    rows, columns, values = (
        jnp.pad(column.ravel(), (0, spare)).reshape(-1, _RATINGS_AT_ONCE)
        for column in (jnp.maximum(ratings.users, 0), jnp.maximum(ratings.items, 0), values)
    )

    def times(table: jax.Array, to: jax.Array, of: jax.Array, size: int) -> jax.Array:
        def add(total: jax.Array, some: tuple) -> tuple[jax.Array, None]:
            return total.at[some[0]].add(some[2][:, None] * table[some[1]]), None

        return lax.scan(add, jnp.zeros((size, table.shape[1]), table.dtype), (to, of, values))[0]

    def iterate(_: jax.Array, basis: jax.Array) -> jax.Array:
        return jnp.linalg.qr(times(times(basis, rows, columns, users), columns, rows, items))[0]

    with jax.default_matmul_precision("float32"):
        start = jax.random.normal(key, (items, min(factors, users, items)), values.dtype)
        basis = lax.fori_loop(0, _ROUNDS, iterate, start)
        projected = times(basis, rows, columns, users)
        turn = jnp.linalg.eigh(projected.T @ projected)[1][:, ::-1]
        turn = jnp.where((ratings.rows <= jnp.array([users, items])).all(), turn, jnp.nan)
        return Factors(projected @ turn, basis @ turn)


class Ranked(NamedTuple):
    """A ranker, and how it did on the held-out ratings before it was refitted on them."""

    ranker: Ranker
    personal: bool  # If not, it recommends the most rated items.
    recalls: np.ndarray  # [2, users]: of the mix, and of the most rated items.


def fit(graded: Triples, held_out: np.ndarray, users: int, items: int, seed: int) -> Ranked:
    """Tunes the mix on the ratings that are `held_out`, and refits the factors on them all."""
    key = jax.random.key(seed_of("ranking", seed))
    wanted = Histories.of(*graded.take(held_out & (graded.values == LIKED)), users)
    most = np.clip(_SCORES_TO_TUNE_ON // items, _FEWEST_USERS, _MOST_USERS)
    chosen = generator("ranking", seed).permutation(np.flatnonzero(wanted.lengths))[:most]
    mix, recalls, tuned_counts = np.zeros(0), np.zeros((2, 0)), np.zeros(2, int)
    if len(chosen):
        # The held-out ratings stay in place with no weight, so both fits share one program.
        training = graded._replace(values=np.where(held_out, UNSEEN, graded.values))
        ranker, bands = _unmixed(key, training, users, items)
        rated = Histories.of(*graded.take(~held_out), users).take(chosen)
        tuned_counts = np.array([rated.lengths.min(), rated.lengths.max()])
        order = np.argsort(-np.bincount(graded.items, ~held_out, items), kind="stable")
        ranker = ranker._replace(tuned_counts=tuned_counts)
        mix, recalls = _tuned(ranker, bands, order, rated, wanted.take(chosen))
    gains = recalls[0] - recalls[1]
    personal = len(gains) > 1 and gains.sum() > _STANDARD_ERRORS * np.sqrt(gains @ gains)
    ranker, bands = _unmixed(key, graded, users, items)
    if personal:
        ranker = _mixed(ranker, bands, mix)._replace(tuned_counts=tuned_counts)
    return Ranked(ranker, bool(personal), recalls)


def _unmixed(key: jax.Array, graded: Triples, users: int, items: int) -> tuple[Ranker, np.ndarray]:
    """A ranker that gives the most rated items, and the bands to mix a better from, [J, F]."""
    grades = graded.values
    counts = [np.bincount(graded[s], grades != UNSEEN, n) for s, n in enumerate((users, items))]
    likes = np.bincount(graded.items, grades == LIKED, items)
    usual = (likes + 5 * likes.sum() / counts[1].sum()) / (counts[1] + 5)
    # Memory and time grow with the rows, so very many rows with few ratings get fewer factors.
    width = max(2**23, 8 * len(grades)) // (users + items)
    width = int(np.clip(width, _FEWEST_FACTORS, _MOST_FACTORS))
    tables, weights, bands = [], [], []
    for view in VIEWS if (grades == RATED).any() else VIEWS[:2]:
        on_user, on_item = ((counts[s] + view.paddings[s]) ** -view.powers[s] for s in (0, 1))
        weight = _WEIGHT_OF_GRADE
        if view.of_taste:
            weight = np.column_stack([0 * usual, -usual, 1 - usual])
        weight = on_item[:, None] * weight
        values = (on_user[graded.users] * weight[graded.items, grades]).astype(np.float32)
        matrix = in_order(graded._replace(values=values))
        found = decompose(key, matrix, users, items, _TASTE_FACTORS if view.of_taste else width)
        sizes = np.linalg.norm(found.users, axis=0)
        sizes /= max(sizes[0], 1e-12)
        tables.append(np.asarray(found.items) * sizes / on_item[:, None].astype(np.float32))
        weights.append(weight * on_item[:, None])
        knees = sizes[np.minimum(view.knees, len(sizes) - 1), None]
        # A product of two rows has the square of each size already.
        bands.append(sizes ** (_STEEPNESS - 2) / (sizes**_STEEPNESS + knees**_STEEPNESS + 1e-12))
    rated, liked = counts[1] / counts[1].sum(), likes / max(likes.sum(), 1)
    table = np.column_stack([*tables, rated, np.sqrt(liked), liked, liked]).astype(np.float32)
    gains = np.zeros((3, table.shape[1]), np.float32)
    gains[::2, -4] = 1
    widths = np.array([one.shape[1] for one in tables])
    ranker = Ranker(table, widths, np.array(weights, np.float32), gains, np.zeros(2, int))
    return ranker, scipy.linalg.block_diag(*bands, np.eye(4)).astype(np.float32)


def _mixed(ranker: Ranker, bands: np.ndarray, mix: np.ndarray) -> Ranker:
    """A user without ratings gets the items that most people like."""
    gains = np.vstack([mix.reshape(2, -1) @ bands, bands[-1]])
    return ranker._replace(gains=gains.astype(np.float32))


def _tuned(
    ranker: Ranker, bands: np.ndarray, order: np.ndarray, rated: Histories, wanted: Histories
) -> tuple[np.ndarray, np.ndarray]:
    """The mix, and each user's `lists.recalls` under a mix that the other users gave.

    Only the top of a list matters, so the mix is fitted on each user's likeliest items. An item's
    target is the recall that it would bring.
    """
    codes, counts = ranker.codes(rated)
    first_guess = codes * (bands[[1, 2, 4, 5]].mean(axis=0) + 2 * bands[-1])
    shortlists = lists.best_items(first_guess, ranker.items, order, rated, _SHORTLIST)[0]
    pieces = np.array_split(np.arange(len(codes)), len(codes) // 16 + 1)
    scores = [ranker.items[shortlists[at]] @ (codes[at, :, None] * bands.T) for at in pieces]
    features, real = np.concatenate(scores, dtype=float), shortlists[..., None] != lists.NO_ITEM
    # Each user has an intercept of their own, since only the order of their items counts.
    features -= (features * real).sum(1, keepdims=True) / real.sum(1, keepdims=True).clip(1)
    activity = ranker.activity(counts).astype(float)
    usual = activity.mean()
    features = np.dstack([features, features * (activity - usual)[:, None, None]]) * real
    spreads = features.std(axis=(0, 1))
    spreads[spreads < 1e-12] = np.inf
    features /= spreads
    targets, group = lists.shares_found(shortlists, wanted), np.arange(len(codes)) % _GROUPS

    def mix_of(users: np.ndarray) -> np.ndarray:
        x = features[users].reshape(-1, len(spreads))
        mix = np.linalg.solve(x.T @ x + _RIDGE * np.eye(len(spreads)), targets[users].ravel() @ x)
        level, slope = (mix / spreads).reshape(2, -1)
        return np.array([level - usual * slope, slope])

    for one in range(_GROUPS):
        others = _mixed(ranker, bands, mix_of(group != one))
        codes[group == one] = others.users(rated.take(np.flatnonzero(group == one)))
    return mix_of(group >= 0), lists.recalls(codes, ranker.items, order, rated, wanted)
