"""A trained next-item model with its vocabulary: what `train` saves and `recommend` loads."""

import copy
import dataclasses
import functools
import itertools
import numbers
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets.aggregate import widened
from recsys_jax.datasets.products import aligned
from recsys_jax.datasets.sessions import Sessions
from recsys_jax.datasets.vocabulary import UNKNOWN, Vocabulary
from recsys_jax.errors import InputError, UnknownItemsWarning, listed
from recsys_jax.monitor import prefixed, within
from recsys_jax.nextitem.carts import Carts
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.past import with_a_past
from recsys_jax.nextitem.protocol import Model, Scorer
from recsys_jax.nextitem.settings import ModelSettings
from recsys_jax.readers.product_list import names_in, read_products
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.serving import batches
from recsys_jax.serving.histories import CustomerHistory, read_history
from recsys_jax.serving.saved_model import SavedModel

KIND = "next_item"
STORED = ("item_ids", "market")  # Of what a user's network may be built from.
LISTED = "listed"  # The array that says which items are on the product list, if the model uses one.
_MOST_WARNINGS = 10
_LONG_FILTER, _FILTERS_KEPT = 200, 16


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class NextItemModel:
    """A trained model that recommends the next item for a cart, by the ids of your data.

    Get one from `load_model`, or as the `model` of the `Result` of `train`.
    """

    _saved: SavedModel
    _scorer: Any
    # The latest long lists to include or exclude, each with what `_filter` made of it.
    _filters: list[tuple[Any, str, tuple[np.ndarray, str]]] = dataclasses.field(
        default_factory=list
    )

    @classmethod
    def from_saved(cls, saved: SavedModel, own: Model | None = None) -> "NextItemModel":
        return cls(saved, restored(saved, own))

    @classmethod
    def from_fit(
        cls,
        config: Mapping[str, Any],
        arrays: Mapping[str, np.ndarray],
        vocabulary: Vocabulary,
        item_counts: np.ndarray,
        own: Model | None = None,
        names: Vocabulary | None = None,
        products: pa.Table | None = None,
    ) -> "NextItemModel":
        arrays = {**prefixed("scorer/", arrays), "item_counts": item_counts}
        config = {**config, "own": True} if own else config
        vocabularies = {"items": vocabulary} | ({"names": names} if names else {})
        saved = SavedModel(KIND, config, vocabularies, arrays)
        if products:
            saved = _with_list(saved, products, (own or MODELS[config["model"]]).uses_products)
        return cls.from_saved(saved, own)

    def __repr__(self) -> str:
        return f"<NextItemModel {self._saved.config['model']}, {len(self._items):,} items>"

    @property
    def item_ids(self) -> np.ndarray:
        """The id of each of the model's items, as text, in the order of their indices."""
        return self._items.ids.to_numpy(zero_copy_only=False)

    @property
    def params(self) -> Any:
        """The trained parameters of `network`, as a nested dict, or None if there is none."""
        return self._trained and self._trained.params

    @property
    def network(self) -> Any:
        """The flax module, or None. With `params`, it is what `nextitem.scores` takes.

        That of `hybrid` is its GRU.
        """
        return self._trained and self._trained.network

    @property
    def is_personal(self) -> bool:
        """Whether it takes a `user` and a `history`."""
        return hasattr(self._scorer, "past")

    @property
    def _trained(self) -> Any:
        scorer = self._scorer
        return scorer if hasattr(scorer, "params") else getattr(scorer, "network", None)

    def save(self, folder: str | os.PathLike, overwrite: bool = False) -> None:
        """Writes `model.json` and `model.npz` into `folder`, for `load_model`.

        It replaces a saved model, but other files of those names only with `overwrite`.
        """
        self._saved.write(Path(folder), overwrite)

    def with_products(self, products: Any, reading: ReadOptions | None = None) -> "NextItemModel":
        """Returns this model with a newer product list, without training it again.

        It recommends the new products, and recommends from them. A product that never sold is
        dropped if the list no longer has it. Nothing is written until you call `save`.

        Args:
            products: The whole list: a file, or an Arrow, pandas or Polars table.
            reading: `ReadOptions`, for a file's encoding.

        Raises:
            InputError: The model was not trained with a list, or this one cannot be used.
        """
        if LISTED not in self._saved.arrays:
            raise InputError(
                "This model has not learned from a product list, so it cannot take a newer one. "
                "Train `counts`, `personal` or `hybrid` with --products."
            )
        table = read_products(products, reading or ReadOptions(), self._items)
        saved = _with_list(self._saved, table, True)
        scorer = self._scorer.with_products(aligned(table, saved.vocabularies["items"]))
        arrays = {**saved.arrays, **prefixed("scorer/", scorer.arrays())}
        return NextItemModel(dataclasses.replace(saved, arrays=arrays), scorer)

    def recommend(
        self,
        cart: Iterable[str] = (),
        k: int = 4,
        exclude_cart: bool = False,
        *,
        exclude: Iterable[str] = (),
        include: Iterable[str] | None = None,
        user: Any = None,
        history: Any = None,
    ) -> pa.Table:
        """Recommends the k likeliest next items for one cart.

        Args:
            cart: Item ids as the data had them, in the order that they were added. Unknown ones
                are skipped with an `UnknownItemsWarning`. If none is known, the most popular
                items are recommended.
            k: How many items to return.
            exclude_cart: Whether to leave out the items that are in the cart.
            exclude: Ids never to recommend, such as those that are out of stock.
            include: If given, only these ids may be recommended. The model remembers the latest
                lists to include or exclude, so a long one is slow only the first time.
            user: For `personal`, the id of the customer whose cart it is. The cart may then be
                empty. One who is not in `history` is served as a stranger, with a warning.
            history: Where to find their past: a folder from `minimize`, or anything else that
                `load_sessions` takes. It is read on every call, so an erasure counts at once.
                Data that is already loaded is far quicker.

        Returns:
            An Arrow table with a row for each item, best first. Its columns are `rank`, `item`
            and `score`, and `name` if the data named its items.

        Raises:
            InputError: `k` is below 1, or `cart`, `exclude` or `include` is one id and not a list.
                Or `history` cannot be used, or `user` has none.
        """
        past = self._history(history, user is not None)
        table, notes = self._recommend([cart], k, exclude_cart, exclude, include, past, [user])
        for text in notes.values():
            warnings.warn(text, UnknownItemsWarning, stacklevel=2)
        return table.drop("cart")

    def recommend_many(
        self,
        carts: Iterable[Iterable[str]] | Mapping[Any, Iterable[str]] | None = None,
        k: int = 4,
        exclude_cart: bool = False,
        *,
        exclude: Iterable[str] = (),
        include: Iterable[str] | None = None,
        users: Iterable[Any] | Mapping[Any, Any] | None = None,
        history: Any = None,
        times: Iterable[float] | None = None,
    ) -> pa.Table:
        """Does what `recommend` does for each cart, but far faster and with one warning for all.

        Args:
            carts: A list of carts, or a mapping from your own keys to carts. With None, each of
                `users` has an empty one, and without `users` each customer in `history`.
            k: As in `recommend`.
            exclude_cart: As in `recommend`.
            exclude: As in `recommend`.
            include: As in `recommend`.
            users: Each cart's customer or None: in the carts' order, or by their keys.
            history: As in `recommend`.
            times: When each cart was begun, in seconds since 1970. Only earlier orders are its
                past. By default it is the day after the history ends.

        Returns:
            The table of `recommend` with a first column `cart`, which holds the cart's place in
            the list, from 0, or its key. Without `carts`, that column is `user`.
        """
        past, label = self._history(history, users is not None or carts is None), "cart"
        if isinstance(users, str):
            raise InputError(f"`users` is a list of ids, such as [{users!r}].")
        if carts is None:
            assert past
            users = past.everyone() if users is None else list(dict.fromkeys(_unwrapped(users)))
            carts, label = dict.fromkeys(users, ()), "user"
        keys = list(carts) if isinstance(carts, Mapping) else None
        lists = list(carts.values() if isinstance(carts, Mapping) else _unwrapped(carts))
        names = keys or range(len(lists))
        if isinstance(users, Mapping):
            users = list(map(users.get, names))
        users = [None] * len(lists) if users is None else list(_unwrapped(users))
        when = np.full(len(lists), np.nan) if times is None else np.array(list(times), float)
        if not len(lists) == len(users) == len(when):
            raise InputError(f"`users` and `times` need an entry for each of {len(lists):,} carts.")
        table, notes = self._recommend(lists, k, exclude_cart, exclude, include, past, users, when)
        if texts := _summarised(notes, names):
            warnings.warn("\n".join(texts), UnknownItemsWarning, stacklevel=2)
        named = pa.array(keys).take(table["cart"]) if keys else table["cart"]
        return table.set_column(0, label, named)

    def _history(self, source: Any, is_needed: bool) -> CustomerHistory | None:
        if source is None and not is_needed:
            return None
        if not self.is_personal:
            raise InputError(
                f"This model is {self._saved.config['model']}, which takes a cart (--items or "
                "--carts), and no customer or history. For those, train with --model=personal."
            )
        if source is None:
            raise InputError(
                "The model holds no customer's past. Give it as --history (in Python, `history`): "
                "an export, or a folder from `minimize`."
            )
        data = read_history(source, ReadOptions())
        # The loaded data holds it, so that the model never outlives an erasure with a copy.
        prepared = vars(data).setdefault("_histories", {})
        if self._items not in prepared:
            prepared[self._items] = CustomerHistory.of(data, self._items)
        return prepared[self._items]

    def _recommend(
        self,
        carts: Iterable[Iterable[str]],
        k: int,
        exclude_cart: bool,
        exclude: Any,
        include: Any,
        history: CustomerHistory | None,
        users: Sequence[Any],
        times: Any = None,
    ) -> tuple[pa.Table, dict[int | None, str]]:
        """Also what to warn of, by the cart's place."""
        if not isinstance(k, numbers.Integral) or k < 1:
            raise InputError(f"k must be a whole number of at least 1, not {k!r}.")
        lists = [_ids(cart, "A cart") for cart in carts]
        excluded, note = self._filter(exclude, "exclude")
        allowed = self._on_offer & ~excluded
        if include is not None:
            included, second = self._filter(include, "include")
            allowed, note = allowed & included, f"{note} {second}".strip()
        notes: dict[int | None, str] = {None: note} if note else {}
        encoded = self._items.encode(itertools.chain.from_iterable(lists))
        given = Sessions.from_lengths(encoded, np.array(list(map(len, lists)), int))
        lengths = np.bincount(given.session_of_events()[encoded != UNKNOWN], minlength=len(lists))
        scorer, whose = self._scorer, Carts.empty(len(lists), None, None)
        if history:
            scorer = dataclasses.replace(scorer, past=history.past)
            whose = history.carts_of(users, times)
        returning = with_a_past(scorer, whose)
        if strangers := [
            u for u, known in zip(users, returning, strict=True) if u is not None and not known
        ]:
            named = listed([repr(str(user)) for user in dict.fromkeys(strangers)], 5)
            text = f"The history has no earlier order of {named}, so they are served as strangers."
            notes[None] = f"{note} {text}".strip()
        is_named = np.array([user is not None for user in users], bool)
        for place in np.flatnonzero(
            (lengths < given.lengths) | (lengths == 0) & ~is_named
        ).tolist():
            unknown = list(itertools.compress(lists[place], given[place] == UNKNOWN))
            notes[place] = _skipping(unknown, lengths[place] or returning[place])
        known, counts = (
            Sessions.from_lengths(encoded[encoded != UNKNOWN], lengths),
            self._saved.arrays["item_counts"],
        )
        best = batches.best_items(scorer, counts, known, int(k), allowed, exclude_cart, whose)
        columns = {"cart": best.carts, "rank": best.ranks, "item": self._items.ids.take(best.items)}
        columns["score"] = best.scores
        if names := self._saved.vocabularies.get("names"):
            columns["name"] = names.ids.take(best.items)
        return pa.table(columns), notes

    def _filter(self, given: Any, name: str) -> tuple[np.ndarray, str]:
        """Which items a list names, and what to warn of. Comparing lists is far quicker."""
        if not isinstance(given, list | tuple | set | frozenset | pa.Array):
            given = _ids(given, name)
        for earlier, own, found in (kept := self._filters[:]):
            if (
                own == name
                and type(earlier) is type(given)
                and (earlier is given or earlier == given)
            ):
                return found
        ids, named = _ids(given, name), np.zeros(len(self._items) + 1, bool)
        named[indices := self._items.encode(ids)] = True
        strange = list(dict.fromkeys(itertools.compress(ids, indices == UNKNOWN)))
        which = "does not know some" if named[:-1].any() else "knows none"
        note = f"The model {which} of the items to {name}: {listed(strange, 5)}."
        found = named[:-1], note if strange else ""
        if len(ids) >= _LONG_FILTER:
            same = given if isinstance(given, pa.Array) else copy.copy(given)  # Theirs may change.
            self._filters[:] = [(same, name, found), *kept][:_FILTERS_KEPT]
        return found

    @functools.cached_property
    def _on_offer(self) -> np.ndarray:
        """It understands the items of its sources and of older lists, but recommends its own."""
        arrays = self._saved.arrays
        return (arrays["item_counts"] > 0) | arrays.get(
            LISTED, not self._saved.config.get("target")
        )

    @property
    def _items(self) -> Vocabulary:
        return self._saved.vocabularies["items"]


def restored(saved: SavedModel, own: Model | None = None) -> Scorer:
    """`own` is the user's model, since its code is never stored."""
    name = saved.config["model"]
    if own is not None and (not isinstance(own, Model) or own.name != name):
        raise InputError(
            f"The saved model is {name!r}, and `model` must be the network_model of that name."
        )
    if saved.config.get("own") and own is None:
        raise InputError(
            f"{name!r} is a network_model, and its code is not stored. In Python, pass the "
            "same model: load_model(folder, model=mine), or models=[mine] in `evaluate`."
        )
    model = own if saved.config.get("own") else MODELS.get(name)
    if model is None or model.restore is None:
        raise InputError(f"This recsys-jax has no model {name!r}. Upgrade recsys-jax.")
    settings = ModelSettings(**saved.config["settings"])
    stored = {
        "item_ids": saved.vocabularies["items"].ids.to_numpy(zero_copy_only=False),
        "market": ", ".join(saved.config.get("markets", ())),
    }
    asked = {name: stored.get(name) for name in model.asks}
    return model.restore(within("scorer/", saved.arrays), settings, **asked)


def _with_list(saved: SavedModel, products: pa.Table, is_used: bool) -> SavedModel:
    """It gains the list's names and, if its scorer uses the list, the products that never sold."""
    old, arrays = saved.vocabularies["items"], dict(saved.arrays)
    items = widened(old, products) if is_used else old
    rows, vocabularies, more = aligned(products, items), {"items": items}, len(items) - len(old)
    names = [names_in(rows)] * saved.config.get("names", True)
    if earlier := saved.vocabularies.get("names"):
        names.append(pa.concat_arrays([earlier.ids, pa.nulls(more, pa.string())]))
    if names := [one for one in names if one]:
        vocabularies["names"] = Vocabulary(pc.coalesce(*names))
    if is_used:
        arrays["item_counts"] = np.pad(arrays["item_counts"], (0, more))
        arrays[LISTED] = rows["item"].is_valid().to_numpy()
    return dataclasses.replace(
        saved, vocabularies={**saved.vocabularies, **vocabularies}, arrays=arrays
    )


def _summarised(notes: Mapping[int | None, str], names: Sequence[Any]) -> list[str]:
    """The first few warnings, each under its cart's name."""
    first = itertools.islice(notes.items(), _MOST_WARNINGS)
    texts = [text if place is None else f"Cart {names[place]}: {text}" for place, text in first]
    more = len(notes) - len(texts)
    return [*texts, f"{more:,} more carts hold unknown items."] if more else texts


def _unwrapped(values: Any) -> Any:
    """An Arrow array's own scalars would not print as plain ids."""
    return values.to_pylist() if hasattr(values, "to_pylist") else values


def _ids(values: Any, what: str) -> list[str]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"{what} is a list of ids, such as [{values!r}].")
    return [str(raw) for raw in _unwrapped(values)]


def _skipping(unknown: list[str], known: int) -> str:
    named = listed([repr(raw) for raw in dict.fromkeys(unknown)], 20)
    skipped = f"Unknown items were skipped: {named}." if unknown else "The cart is empty."
    return skipped if known else f"{skipped} With no known item, these are the most popular ones."
