"""Simulated ratings: user and item effects, low-rank taste and noise, rounded to a scale."""

import dataclasses

import numpy as np

from recsys_jax.datasets.ratings import RatingData
from recsys_jax.datasets.vocabulary import Vocabulary
from recsys_jax.errors import InputError
from recsys_jax.seeds import generator

_MAX_DENSITY = 0.9
# Up to this many pairs, giving every pair a key costs less than redrawing repeated ones.
_ENUMERABLE_PAIRS = 2_000_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class RatingShape:
    """One simulated set. Effects, taste and noise are standard deviations on a 1 to 5 scale."""

    users: int
    items: int
    ratings: int
    user_skew: float = 1.0  # spread of the logarithm of a user's activity
    item_skew: float = 1.3  # and of an item's popularity
    mean: float = 3.6
    user_effect: float = 0.4
    item_effect: float = 0.45
    taste: float = 0.5
    rank: int = 5
    noise: float = 0.8
    scale: tuple[float, float] = (1.0, 5.0)
    step: float = 1.0  # between neighbouring ratings; 0 for a continuous scale


SHAPES = {
    "films": RatingShape(users=1_000, items=1_500, ratings=90_000),
    "shop": RatingShape(
        users=12_000, items=9_000, ratings=80_000, user_skew=1.4, item_skew=1.7, user_effect=0.6
    ),
    "jokes": RatingShape(
        users=1_500,
        items=80,
        ratings=70_000,
        user_skew=0.4,
        item_skew=0.5,
        mean=3.1,
        user_effect=0.5,
        item_effect=0.3,
        scale=(-10.0, 10.0),
        step=0.0,
    ),
    "books": RatingShape(
        users=3_000, items=1_500, ratings=70_000, item_skew=1.6, noise=0.6, scale=(1.0, 10.0)
    ),
}


def simulated_rating_sets(seed: int = 0) -> list[RatingData]:
    """The sets that the rating studies use when they are given no data."""
    return [simulate_ratings(f"simulated_{name}", shape, seed) for name, shape in SHAPES.items()]


def default_rating_set(seed: int = 0) -> RatingData:
    """For the commands that take one data set."""
    return simulate_ratings("simulated_films", SHAPES["films"], seed)


def simulate_ratings(name: str, shape: RatingShape, seed: int = 0) -> RatingData:
    """Draws distinct user-item pairs and rates them. Users and items never drawn are left out."""
    if shape.ratings > _MAX_DENSITY * shape.users * shape.items:
        raise InputError(
            f"{shape.ratings:,} ratings would fill more than {_MAX_DENSITY:.0%} of "
            f"{shape.users:,} users by {shape.items:,} items. Ask for fewer ratings."
        )
    rng = generator("simulated ratings", name, seed)
    users, items = np.divmod(rng.permutation(_distinct_pairs(shape, rng)), shape.items)
    values = _on_scale(_opinions(shape, users, items, rng), shape)
    user_ids, users = np.unique(users, return_inverse=True)
    item_ids, items = np.unique(items, return_inverse=True)
    return RatingData(
        name=name,
        users=users.astype(np.int32),
        items=items.astype(np.int32),
        ratings=values.astype(np.float32),
        user_vocabulary=Vocabulary.of(f"user_{index}" for index in user_ids.tolist()),
        item_vocabulary=Vocabulary.of(f"item_{index}" for index in item_ids.tolist()),
        simulated=True,
    )


def _distinct_pairs(shape: RatingShape, rng: np.random.Generator) -> np.ndarray:
    """Pairs as user * items + item, drawn by activity times popularity without replacement."""
    activity = rng.lognormal(0, shape.user_skew, shape.users)
    popularity = rng.lognormal(0, shape.item_skew, shape.items)
    possible = shape.users * shape.items
    if possible <= max(_ENUMERABLE_PAIRS, 10 * shape.ratings):
        keys = rng.exponential(size=possible) / np.outer(activity, popularity).ravel()
        return np.sort(np.argpartition(keys, shape.ratings)[: shape.ratings])
    pairs = np.empty(0, np.int64)
    while len(pairs) < shape.ratings:
        draws = shape.ratings - len(pairs) + shape.ratings // 10
        users = rng.choice(shape.users, draws, p=activity / activity.sum())
        items = rng.choice(shape.items, draws, p=popularity / popularity.sum())
        pairs = np.union1d(pairs, users * shape.items + items)
    return rng.choice(pairs, shape.ratings, replace=False)


def _opinions(
    shape: RatingShape, users: np.ndarray, items: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    opinions = rng.normal(shape.mean, shape.noise, len(users))
    opinions += rng.normal(0, shape.user_effect, shape.users)[users]
    opinions += rng.normal(0, shape.item_effect, shape.items)[items]
    strengths = 1 / np.sqrt(np.arange(1, shape.rank + 1))
    for strength in shape.taste * strengths / np.linalg.norm(strengths):
        liking, trait = rng.normal(size=shape.users), rng.normal(size=shape.items)
        opinions += strength * liking[users] * trait[items]
    return opinions


def _on_scale(opinions: np.ndarray, shape: RatingShape) -> np.ndarray:
    low, high = shape.scale
    above_low = (np.clip(opinions, 1, 5) - 1) / 4 * (high - low)
    return low + (np.round(above_low / shape.step) * shape.step if shape.step else above_low)
