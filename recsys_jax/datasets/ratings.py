"""Prepared ratings, with their vocabularies and origin."""

import dataclasses
from typing import Any

import numpy as np

from recsys_jax.datasets.vocabulary import Vocabulary
from recsys_jax.errors import InputError
from recsys_jax.seeds import digest, generator


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class RatingData:
    """Loaded ratings, from `load_ratings`. The three arrays are what `mf.prepare` takes.

    Attributes:
        name: The name of the file or data set.
        users: Who gave each of the N ratings, `[N]`, as an int32 index into `user_ids`.
        items: What each is of, `[N]`, as an int32 index into `item_ids`.
        ratings: The ratings, float32 `[N]`, in the file's order and on its scale.
        simulated: Whether the ratings are made up.
        warnings: What to know of the data, as a tuple of sentences.
    """

    name: str
    users: np.ndarray
    items: np.ndarray
    ratings: np.ndarray
    user_vocabulary: Vocabulary
    item_vocabulary: Vocabulary
    simulated: bool = False
    warnings: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.ratings)

    @property
    def user_ids(self) -> list[str]:
        """The users' ids, in the order of their indices."""
        return self.user_vocabulary.ids.to_pylist()

    @property
    def item_ids(self) -> list[str]:
        """The items' ids, in the order of their indices."""
        return self.item_vocabulary.ids.to_pylist()

    def split(self, test_share: float = 0.2, seed: int = 0) -> tuple["RatingData", "RatingData"]:
        """Divides the ratings at random, as `factorize` does for the same `test_share` and `seed`.

        Returns:
            The training and the test ratings. Both keep every id, so their indices agree.
        """
        if not 0 < test_share < 1:
            raise InputError(f"test_share must be above 0 and below 1, not {test_share}.")
        places = generator("test ratings", seed).permutation(len(self))
        tested = places < round(test_share * len(self))

        def part(kept: np.ndarray) -> RatingData:
            return dataclasses.replace(
                self, users=self.users[kept], items=self.items[kept], ratings=self.ratings[kept]
            )

        return part(~tested), part(tested)

    def summary(self) -> dict[str, Any]:
        """Returns the data's name, whether it is simulated, and its sizes."""
        return {
            "name": self.name,
            "simulated": self.simulated,
            "ratings": len(self),
            "users": len(self.user_vocabulary),
            "items": len(self.item_vocabulary),
        }

    def fingerprint(self) -> str:
        return digest(
            self.users,
            self.items,
            self.ratings,
            self.user_vocabulary.fingerprint(),
            self.item_vocabulary.fingerprint(),
        )
