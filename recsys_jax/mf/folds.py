"""Ratings mapped onto [1, 5], shuffled once and cut into folds."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from recsys_jax.datasets.ratings import RatingData
from recsys_jax.errors import InputError
from recsys_jax.mf.ratings import Triples
from recsys_jax.seeds import generator

LOWEST, HIGHEST = 1.0, 5.0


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

    Only the first `count` folds are run. With `whole`, they train on the held-out ratings too.
    """

    shuffled: Triples
    parts: int
    count: int
    user_count: int
    item_count: int
    scale: Scale
    seed: int
    whole: bool = False

    def training(self, fold: int) -> Triples:
        """Less their mean, as are the held-out ratings."""
        users, items, values = (self._kept(column, fold) for column in self.shuffled)
        return Triples(users, items, values - self.means[fold])

    def held_out(self, fold: int) -> Triples:
        """Sorted by user, so that scoring reads the users' table in order."""
        users, items, values = self.shuffled.take(slice(fold, None, self.parts))
        return Triples(users, items, values - self.means[fold]).take(np.argsort(users))

    @functools.cached_property
    def means(self) -> np.ndarray:
        return np.array([values.mean(dtype=float) for values in self._values()], np.float32)

    @functools.cached_property
    def variances(self) -> np.ndarray:
        return np.array([values.var(dtype=float) for values in self._values()])

    @functools.cached_property
    def densities(self) -> np.ndarray:
        """[F]: how many ratings a training rating's user and item have, as a geometric mean."""
        company = [[own @ own / own.sum() for own in counts] for counts in self._counts]
        return np.sqrt(np.prod(company, axis=0))

    def initial_factors(
        self, fold: int, factors: int, sd: float = 0.1
    ) -> tuple[np.ndarray, np.ndarray]:
        """[users, K] and [items, K]. A row with no training rating is zero, and stays so."""
        rng = generator("initial factors", self.seed, fold)

        def draw(counts: np.ndarray) -> np.ndarray:
            table = rng.standard_normal((len(counts), factors), np.float32)
            table *= np.float32(sd)
            table[counts == 0] = 0
            return table

        return draw(self._counts[0][fold]), draw(self._counts[1][fold])

    @functools.cached_property
    def _counts(self) -> list[np.ndarray]:
        """[F, users] and [F, items]: the training ratings of each."""
        found = []
        for rows, size in zip(self.shuffled, (self.user_count, self.item_count), strict=False):
            held_out = [np.bincount(rows[f :: self.parts], None, size) for f in range(self.count)]
            found.append(np.bincount(rows, None, size) - np.array(held_out) * (not self.whole))
        return found

    def _values(self) -> Iterator[np.ndarray]:
        return (self._kept(self.shuffled.values, fold) for fold in range(self.count))

    def _kept(self, column: np.ndarray, fold: int) -> np.ndarray:
        return column if self.whole else np.delete(column, slice(fold, None, self.parts))


def check_ratings(data: RatingData, parts: int, to_predict: bool = True) -> None:
    """Refuses data that cannot be cut into `parts` or, `to_predict` it, mapped onto [1, 5]."""
    if len(data) < parts:
        raise InputError(
            f"{data.name} has {len(data):,} ratings, too few to cut into {parts} parts. "
            f"Give at least {parts}."
        )
    if to_predict and data.ratings.min() == data.ratings.max():
        raise InputError(
            f"Every rating in {data.name} is {data.ratings[0]:g}, so there is nothing to predict. "
            "Name the column that holds the ratings with --rating_column."
        )


def shuffle(size: int, seed: int) -> np.ndarray:
    return generator("rating order", seed).permutation(size)


def make_folds(data: RatingData, parts: int, seed: int, count: int | None = None) -> Folds:
    """Cross-validation in `parts` folds or, with `count=1`, one part set aside."""
    check_ratings(data, parts)
    scale = Scale.of(data.ratings)
    ratings = Triples(data.users, data.items, scale.to_standard(data.ratings))
    return Folds(
        shuffled=ratings.take(shuffle(len(data), seed)),
        parts=parts,
        count=count or parts,
        user_count=len(data.user_vocabulary),
        item_count=len(data.item_vocabulary),
        scale=scale,
        seed=seed,
    )
