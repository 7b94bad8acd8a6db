"""A fitted rating model: it predicts and recommends without JAX, and saves without pickle."""

import dataclasses
import functools
import numbers
import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_jax.datasets.vocabulary import UNKNOWN, Vocabulary
from recsys_jax.errors import InputError, UnknownItemsWarning, listed
from recsys_jax.mf import lists
from recsys_jax.mf.folds import Scale
from recsys_jax.mf.lists import Histories, Ranker
from recsys_jax.monitor import prefixed, within
from recsys_jax.serving.saved_model import SavedModel

KIND = "ratings"
_WEIGHTS = ("user_factors", "item_factors", "user_biases", "item_biases")
_FIGURES = ("mean", "noise", "liked_from", "simulated", "settings")
_LEAST_NOISE, _SLACK = 1e-4, 1e-6
_AT_ONCE = 2**14
_RATINGS_FOR_HALF_TRUST = 10


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class RatingModel:
    """A trained model that predicts ratings and recommends items, by the ids of your data.

    Get one from `load_model`, or as the `model` of the `Result` of `factorize`. A rating is the
    mean rating, plus the user's and the item's bias, plus the product of their factors. That sum
    is on a scale of 1 to 5, and the methods convert it to the scale of your data.

    Lists come from a second set of factors, which say what a user is likely to rate, and rate
    well. A model without those lists items by predicted rating. One whose data had no ratings, or
    only equal ones, has nothing else, and only ranks.
    """

    users: Vocabulary
    items: Vocabulary
    user_factors: np.ndarray
    item_factors: np.ndarray
    mean: float
    scale: Scale
    rated: Histories
    simulated: bool
    settings: Mapping[str, Any]
    user_biases: np.ndarray | None = None
    item_biases: np.ndarray | None = None
    noise: float = 1.0  # The RMSE on held-out ratings, on [1, 5]. Version 1 did not keep it.
    ranker: Ranker | None = None  # Since version 3, like the next.
    liked_from: float = 0.0  # The lowest good rating, on the data's own scale.

    @classmethod
    def from_saved(cls, saved: SavedModel) -> "RatingModel":
        config, arrays = saved.config, saved.arrays
        ranker, rated = within("ranker/", arrays), arrays["rated_items"]
        grades = arrays.get("rated_grades", np.full(len(rated), lists.RATED, np.int8))
        weights: dict[str, Any] = {name: arrays[name] for name in _WEIGHTS if name in arrays}
        return cls(
            users=saved.vocabularies["users"],
            items=saved.vocabularies["items"],
            scale=Scale(*config["scale"]),
            rated=Histories(arrays["rated_starts"], rated, grades),
            ranker=Ranker(**ranker) if ranker else None,
            **{name: config[name] for name in _FIGURES if name in config},
            **weights,
        )

    def save(self, folder: str | os.PathLike, overwrite: bool = False) -> None:
        """Writes `model.json` and `model.npz` into `folder`, for `load_model`.

        It replaces a saved model, but other files of those names only with `overwrite`.
        """
        config = {name: getattr(self, name) for name in _FIGURES}
        config |= {"scale": list(self.scale), "settings": dict(self.settings)}
        arrays = {name: table for name in _WEIGHTS if (table := getattr(self, name)) is not None}
        arrays |= prefixed("rated_", self.rated._asdict())
        arrays |= prefixed("ranker/", self.ranker._asdict() if self.ranker else {})
        vocabularies = {"users": self.users, "items": self.items}
        SavedModel(KIND, config, vocabularies, arrays).write(Path(folder), overwrite)

    @property
    def only_ranks(self) -> bool:
        return self.scale.low == self.scale.high

    def predict(self, users: Any, items: Any) -> Any:
        """Predicts the rating of a user and an item, or of N such pairs.

        If one of a pair is unknown, the prediction is the mean plus the other's bias, and an
        `UnknownItemsWarning` names it.

        Args:
            users: A user's id as the data had it, or N of them.
            items: An item's id, or N of them. One id goes with each of the other's N.

        Returns:
            A number, or a NumPy array `[N]`, on the data's own scale.

        Raises:
            InputError: The two lengths differ, or the model only ranks.
        """
        if self.only_ranks:
            raise InputError(
                "This model only ranks, since its data had no ratings, or only equal ones. Ask it "
                "for lists, or run `factorize` again with --rating_column."
            )
        user_ids, item_ids = _ids(users), _ids(items)
        if len(user_ids) != len(item_ids) and not (_is_one(users) or _is_one(items)):
            raise InputError(
                f"Give one item for each user, not {len(item_ids)} for {len(user_ids)}."
            )
        rows = _encoded(self.users, user_ids, "Unknown users count as average ones")
        columns = _encoded(self.items, item_ids, "Unknown items count as average ones")
        predicted = self.predict_indices(*np.broadcast_arrays(rows, columns))
        return predicted[0] if _is_one(users) and _is_one(items) else predicted

    def predict_indices(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Does what `predict` does, for `users` and `items` as `[N]` row numbers in place of ids.

        A row number is an id's place in the `vocabularies` of `model.json`, or -1 if it is unknown.
        """
        products = [
            np.sum(self.user_factors[users[some]] * self.item_factors[items[some]], axis=1)
            for some in _pieces(len(users))
        ]
        centred = np.where((users == UNKNOWN) | (items == UNKNOWN), 0, np.concatenate(products))
        for biases, rows in ((self.user_biases, users), (self.item_biases, items)):
            if biases is not None:
                centred = centred + np.where(rows == UNKNOWN, 0, biases[rows])
        return self.scale.to_original(self.mean + centred)

    def recommend(
        self, user: Any, k: int = 10, *, exclude: Any = (), include: Any = None
    ) -> pa.Table:
        """Recommends the k best items that a user has not rated, or all if there are fewer.

        Args:
            user: The id of a user whom the model was trained on.
            k: How many items to return.
            exclude: Ids never to recommend. An `UnknownItemsWarning` names those that are unknown.
            include: If given, only these ids may be recommended.

        Returns:
            An Arrow table of `rank`, `item` and `score`, best first. The more rated wins a tie.
            `score` is the predicted rating, which need not fall with the rank. For a model that
            only ranks, it is the number that the items are ranked by.

        Raises:
            InputError: The user is unknown, or `k` is below 1.
        """
        rows = _known(self.users, user, "user", "Check --user, or give a new user's --ratings.")
        return self._lists(rows, _checked(k), self._allowed(exclude, include)).drop("user")

    def recommend_many(
        self, users: Any = None, k: int = 10, *, exclude: Any = (), include: Any = None
    ) -> pa.Table:
        """Does what `recommend` does for each user, but far faster.

        Args:
            users: Their ids, or None for all. An unknown one gets the list of a user without
                ratings, and an `UnknownItemsWarning` names them.
            k: As in `recommend`.
            exclude: As in `recommend`.
            include: As in `recommend`.

        Returns:
            The table of `recommend`, with a first column `user`.
        """
        ids = self.users.ids.to_pylist() if users is None else _ids(users)
        rows = _encoded(self.users, ids, "Unknown users get the list of a user without ratings")
        table = self._lists(rows, _checked(k), self._allowed(exclude, include))
        return table.set_column(0, "user", pa.array(ids, pa.string()).take(table["user"]))

    def recommend_new(
        self, ratings: Any, k: int = 10, *, exclude: Any = (), include: Any = None
    ) -> pa.Table:
        """Does what `recommend` does, for a user whom the model was not trained on.

        The list is the one that a known user with these ratings would get. For the predicted
        ratings, the user's factors and bias are their most probable values, if users vary as the
        trained ones do. So one rating moves them a little from the average, and many move them far.

        Args:
            ratings: The user's ratings by item id, on the data's own scale. A model that only ranks
                also takes a list of ids. Unknown items are skipped with an `UnknownItemsWarning`.
            k: As in `recommend`.
            exclude: As in `recommend`.
            include: As in `recommend`.

        Returns:
            The table of `recommend`.

        Raises:
            InputError: A rating is outside the scale, or none of the items is known.
        """
        if not hasattr(ratings, "keys"):
            if not self.only_ranks:
                raise InputError("Give each item a rating, as in {'film-3': 5, 'film-8': 2}.")
            ratings = dict.fromkeys(_ids(ratings), self.scale.low)
        ids, values = _ids(ratings.keys()), self._on_scale(ratings)
        if not (known := self.items.encode(ids) != UNKNOWN).any():
            raise InputError(
                f"None of the rated items is in the model. Its {len(self.items):,} items have ids "
                f"such as {self.items.ids[0].as_py()!r}. Check --ratings."
            )
        items, values = _encoded(self.items, ids, "Unknown items are skipped")[known], values[known]
        rated = Histories(np.array([0, len(items)]), items, lists.graded(values, self.liked_from))
        row = np.zeros((1, 1)) if self.only_ranks else self._most_probable(items, values)[None]
        alone = dataclasses.replace(
            self, user_factors=row[:, :-1], user_biases=row[:, -1], rated=rated
        )
        table = alone._lists(np.zeros(1, int), _checked(k), self._allowed(exclude, include))
        return table.drop("user")

    def similar_items(
        self, item: Any, k: int = 10, *, exclude: Any = (), include: Any = None
    ) -> pa.Table:
        """Lists the k items that are most like one item: those that the same users rate and like.

        Args:
            item: The item's id.
            k: As in `recommend`.
            exclude: As in `recommend`.
            include: As in `recommend`.

        Returns:
            An Arrow table of `rank`, `item` and `score`, which is the cosine of their factors,
            times n / (n + 10) for an item with n ratings.

        Raises:
            InputError: The item is unknown, or the model has no factors for it.
        """
        row = _known(self.items, item, "item", "Check --like.")
        table = self.ranker.items[:, : self.ranker.widths[0]] if self.ranker else self.item_factors
        lengths = np.linalg.norm(table, axis=1, keepdims=True)
        if not (placed := lengths[:, 0] > _SLACK * lengths.max())[row]:
            raise InputError(
                f"The model learned nothing of who rates {str(item)!r}, or what is like it."
            )
        directions = table / np.where(placed[:, None], lengths, 1)
        # An item that one fan has rated would otherwise be the most like a film with thousands.
        trust = (self._counts / (self._counts + _RATINGS_FOR_HALF_TRUST)).astype(np.float32)
        order, itself = self._allowed(exclude, include), Histories(np.array([0, 1]), row, row)
        best, scores = lists.best_items(
            directions[row], directions * trust[:, None], order[placed[order]], itself, _checked(k)
        )
        found = best != lists.NO_ITEM
        return self._table(found, best[found], scores[found]).drop("user")

    def _lists(self, rows: np.ndarray, k: int, order: np.ndarray) -> pa.Table:
        """Its column `user` has places in `rows`."""
        parts = [self._best(rows[some], k, order) for some in _pieces(len(rows))]
        best, scores = map(np.concatenate, zip(*parts, strict=True))
        found = best != lists.NO_ITEM
        if self.only_ranks:
            return self._table(found, best[found], scores[found])
        predicted = self.predict_indices(np.repeat(rows, found.sum(axis=1)), best[found])
        return self._table(found, best[found], predicted)

    def _best(self, rows: np.ndarray, k: int, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rated = self.rated.take(rows)
        return lists.best_items(*self.ranking_factors(rows, rated), order, rated, k)

    def ranking_factors(self, rows: np.ndarray, rated: Histories) -> tuple[np.ndarray, np.ndarray]:
        if self.ranker:
            return self.ranker.users(rated), self.ranker.items
        users = np.where(rows[:, None] == UNKNOWN, 0, self.user_factors[rows])
        if self.item_biases is None:
            return users, self.item_factors
        ones = np.ones(len(users), users.dtype)
        return np.column_stack([users, ones]), np.column_stack(
            [self.item_factors, self.item_biases]
        )

    def _table(self, found: np.ndarray, items: np.ndarray, scores: np.ndarray) -> pa.Table:
        users, places = np.nonzero(found)
        ids = self.items.ids.take(items)
        return pa.table({"user": users, "rank": places + 1, "item": ids, "score": scores})

    @functools.cached_property
    def _counts(self) -> np.ndarray:
        return np.bincount(self.rated.items, self.rated.grades != lists.UNSEEN, len(self.items))

    @property
    def most_rated_first(self) -> np.ndarray:
        return np.argsort(-self._counts, kind="stable")

    def _allowed(self, exclude: Any, include: Any) -> np.ndarray:
        """The items that may be recommended, the most rated first."""
        order = self.most_rated_first
        for given, name in ((exclude, "exclude"), (include, "include")):
            if given is not None:
                named = _encoded(self.items, _ids(given), f"Unknown items to {name} are skipped", 4)
                order = order[np.isin(order, named, invert=name == "exclude")]
        return order

    def _on_scale(self, ratings: Mapping[Any, float]) -> np.ndarray:
        low, high = self.scale
        for item, value in ratings.items():
            if not isinstance(value, numbers.Real) or not low - _SLACK <= value <= high + _SLACK:
                raise InputError(
                    f"The rating of {str(item)!r} is {value!r}. The model's ratings are numbers "
                    f"from {low:g} to {high:g}."
                )
        return np.array([value for _, value in ratings.items()], float)

    def _most_probable(self, items: np.ndarray, ratings: np.ndarray) -> np.ndarray:
        """The factors, and then the bias, of a user who gave these ratings."""
        biases = np.zeros(len(self.users)) if self.user_biases is None else self.user_biases
        trained = np.column_stack([self.user_factors, biases])
        average, covariance = trained.mean(axis=0), np.cov(trained.T, ddof=0)
        partners = np.column_stack([self.item_factors[items], np.ones(len(items))])
        surprise = self.scale.to_standard(ratings) - self.mean - partners @ average
        surprise -= 0 if self.item_biases is None else self.item_biases[items]
        weighted, noise = covariance @ partners.T, max(self.noise**2, _LEAST_NOISE)
        system = weighted @ partners + noise * np.eye(len(average))
        return average + np.linalg.solve(system, weighted @ surprise)


def _is_one(ids: Any) -> bool:
    several = isinstance(ids, Iterable) and not isinstance(ids, str | bytes)
    return not several or getattr(ids, "ndim", 1) == 0


def _ids(given: Any) -> list[str]:
    if _is_one(given):
        return [str(given)]
    return [str(one) for one in (given.to_pylist() if hasattr(given, "to_pylist") else given)]


def _encoded(vocabulary: Vocabulary, ids: list[str], if_unknown: str, depth: int = 3) -> np.ndarray:
    rows = vocabulary.encode(ids)
    if unknown := dict.fromkeys(ids[at] for at in np.flatnonzero(rows == UNKNOWN)):
        warnings.warn(f"{if_unknown}: {listed(unknown, 20)}.", UnknownItemsWarning, depth)
    return rows


def _known(vocabulary: Vocabulary, given: Any, kind: str, cure: str) -> np.ndarray:
    if (rows := vocabulary.encode([str(given)]))[0] == UNKNOWN:
        raise InputError(
            f"The model has no {kind} {str(given)!r}. Its {len(vocabulary):,} {kind}s have ids "
            f"such as {vocabulary.ids[0].as_py()!r}. {cure}"
        )
    return rows


def _checked(k: Any) -> int:
    if not isinstance(k, numbers.Integral) or k < 1:
        raise InputError(f"--k must be a whole number of at least 1, not {k!r}.")
    return int(k)


def _pieces(size: int) -> list[slice]:
    """There is always one, so that no result needs a case of its own for being empty."""
    return [slice(start, start + _AT_ONCE) for start in range(0, max(size, 1), _AT_ONCE)]
