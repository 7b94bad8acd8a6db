"""Ratings mapped onto [1, 5], shuffled once and cut into folds."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from recsys_jax.datasets.ratings import RatingData
from recsys_jax.errors import InputError
from recsys_jax.seeds import generator

LOWEST, HIGHEST = 1.0, 5.0
INITIAL_SD = 0.1
# XLA aborts on the CPU loop if a table has a single row. A spare row is never rated.
_FEWEST_ROWS = 2


class Ratings(NamedTuple):
    users: np.ndarray
    items: np.ndarray
    values: np.ndarray

    def take(self, positions: np.ndarray | slice) -> "Ratings":
        return Ratings(*(column[positions] for column in self))


class Scale(NamedTuple):
    """The smallest and the largest rating in the data."""

    low: float
    high: float

    @classmethod
    def of(cls, ratings: np.ndarray) -> "Scale":
        # Through text, so that a float32 0.1 comes back as 0.1.
        return cls(float(str(ratings.min())), float(str(ratings.max())))

    @property
    def stretch(self) -> float:
        """Original units for each unit of [1, 5]."""
        return (self.high - self.low) / (HIGHEST - LOWEST)

    def to_standard(self, ratings: np.ndarray) -> np.ndarray:
        return (LOWEST + (ratings.astype(np.float64) - self.low) / self.stretch).astype(np.float32)

    def to_original(self, standard: np.ndarray) -> np.ndarray:
        """Clips to the scale."""
        return np.interp(standard, (LOWEST, HIGHEST), self)


@dataclasses.dataclass(frozen=True, eq=False)
class Folds:
    """Fold f holds out the positions equal to f modulo `parts`, and trains on the rest in order.

    Only the first `count` folds are run.
    """

    shuffled: Ratings
    parts: int
    count: int
    user_count: int
    item_count: int
    scale: Scale
    seed: int

    def training(self, fold: int) -> Ratings:
        kept = np.ones(len(self.shuffled.values), bool)
        kept[fold :: self.parts] = False
        return self.shuffled.take(kept)

    def held_out(self, fold: int) -> Ratings:
        """Sorted by user, so that scoring reads the users' table in order."""
        ratings = self.shuffled.take(slice(fold, None, self.parts))
        return ratings.take(np.argsort(ratings.users, kind="stable"))

    @functools.cached_property
    def held_out_sizes(self) -> np.ndarray:
        size = len(self.shuffled.values)
        return np.array([len(range(fold, size, self.parts)) for fold in range(self.count)])

    @property
    def training_sizes(self) -> np.ndarray:
        return len(self.shuffled.values) - self.held_out_sizes

    @property
    def means(self) -> np.ndarray:
        return self._moments[0]

    @property
    def variances(self) -> np.ndarray:
        return self._moments[1]

    @functools.cached_property
    def densities(self) -> np.ndarray:
        """[F]: how many ratings a training rating's user and item have, as a geometric mean."""

        def company(rows: np.ndarray) -> float:
            return np.sum(np.bincount(rows) ** 2.0) / len(rows)

        folds = map(self.training, range(self.count))
        return np.sqrt([company(fold.users) * company(fold.items) for fold in folds])

    def initial_factors(self, fold: int, factors: int) -> tuple[np.ndarray, np.ndarray]:
        """[users, K] and [items, K]. A row with no training rating is zero, and stays so."""
        rng = generator("initial factors", self.seed, fold)
        training = self.training(fold)

        def draw(rows: int, rated: np.ndarray) -> np.ndarray:
            table = rng.standard_normal((rows, factors), np.float32)
            table *= np.float32(INITIAL_SD)
            table[np.bincount(rated, minlength=rows) == 0] = 0
            return table

        return draw(self.user_count, training.users), draw(self.item_count, training.items)

    @functools.cached_property
    def _moments(self) -> np.ndarray:
        """[2, F]: the mean and the variance of each fold's training ratings."""
        values = (self.training(fold).values for fold in range(self.count))
        return np.array([(v.mean(dtype=np.float64), v.var(dtype=np.float64)) for v in values]).T


def check_ratings(data: RatingData, parts: int) -> None:
    """Refuses data that cannot be cut into `parts` or mapped onto [1, 5]."""
    if len(data) < parts:
        raise InputError(
            f"{data.name} has {len(data):,} ratings, too few to cut into {parts} parts. "
            f"Give at least {parts}."
        )
    if data.ratings.min() == data.ratings.max():
        raise InputError(
            f"Every rating in {data.name} is {data.ratings[0]:g}, so there is nothing to predict. "
            "Name the column that holds the ratings with --rating_column."
        )


def make_folds(data: RatingData, parts: int, seed: int, count: int | None = None) -> Folds:
    """Cross-validation in `parts` folds or, with `count=1`, one part set aside."""
    check_ratings(data, parts)
    scale = Scale.of(data.ratings)
    ratings = Ratings(data.users, data.items, scale.to_standard(data.ratings))
    order = generator("rating order", seed).permutation(len(data))
    return Folds(
        shuffled=ratings.take(order),
        parts=parts,
        count=count or parts,
        user_count=max(len(data.user_vocabulary), _FEWEST_ROWS),
        item_count=max(len(data.item_vocabulary), _FEWEST_ROWS),
        scale=scale,
        seed=seed,
    )
