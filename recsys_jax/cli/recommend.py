"""`recommend`: prints a saved model's recommendations as CSV."""

import contextlib
import dataclasses
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from recsys_jax import devices
from recsys_jax.cli.command import Command
from recsys_jax.datasets import RATINGS
from recsys_jax.datasets.vocabulary import UNKNOWN, Vocabulary
from recsys_jax.errors import InputError, UnknownItemsWarning
from recsys_jax.files import user_path
from recsys_jax.options import Options, option
from recsys_jax.readers.cache import cache_folder
from recsys_jax.readers.cart_files import CartFile, carts_in, read_carts
from recsys_jax.readers.csv_output import write_csv
from recsys_jax.readers.id_lists import read_ids
from recsys_jax.readers.loading import opened
from recsys_jax.readers.ratings import read_ratings
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.serving.histories import read_history
from recsys_jax.serving.loading import model_from
from recsys_jax.serving.next_item_model import NextItemModel
from recsys_jax.serving.rating_model import RatingModel
from recsys_jax.serving.saved_model import SavedModel


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecommendOptions(Options):
    model_dir: str | None = option(None, "The folder that `train` or `factorize` wrote.")
    items: str | None = option(None, "A cart: ids between commas, in the order they were added.")
    carts: str | None = option(
        None,
        "A file with one cart a line, written like --items, or a table such as cart_id,item_id, "
        "which is read like --data. The output gains a column `cart`: the line's number or the id. "
        "With --history, the table may name each cart's customer and date.",
    )
    user: str | None = option(
        None,
        "For `personal`, or a model from `factorize`: a user's id, or all for every user. With "
        "--items it says whose cart that is.",
    )
    history: str | None = option(
        None,
        "For `personal`: an export, or a folder from `minimize`, that has the customers' orders. "
        "It is read like --data.",
    )
    ratings: str | None = option(
        None, "A new user's ratings, for a model from `factorize`, as in film-3=5,film-8=2."
    )
    like: str | None = option(None, "For a model from `factorize`: list the items like this one.")
    pairs: str | None = option(
        None,
        "For a model from `factorize`: a file of users and items, which is read like --data. "
        "Prints the predicted rating of each row.",
    )
    k: int = option(4, "How many items to recommend.", at_least=1)
    exclude_cart: bool = option(False, "Leave out the items that are already in the cart.")
    exclude: str | None = option(
        None,
        "Items never to recommend, such as those out of stock: ids between commas, or a file "
        "with an id on each line.",
    )
    include: str | None = option(None, "The only items to recommend, written like --exclude.")
    products: str | None = option(
        None, "A newer product list, for a model that was trained with one. It is not saved."
    )
    names: bool = option(True, "Add a column `name`, if the training data had items' names.")


def _run(options: RecommendOptions, reading: ReadOptions) -> None:
    if not options.model_dir:
        raise InputError("Name the model's folder with --model_dir.")
    asked = options.items, options.carts, options.user, options.ratings, options.like, options.pairs
    is_own_cart = options.items is not None and options.user is not None
    if len(asked) - asked.count(None) - is_own_cart != 1:
        raise InputError(
            "Give exactly one of --items, --carts, --user, --ratings, --like and --pairs. Only "
            "--items and --user go together."
        )
    saved = SavedModel.read(user_path(options.model_dir))
    devices.configure_process(cache_folder(), on_host=True)
    model = model_from(saved)
    if saved.config["simulated"]:
        print("Warning: this model was trained on simulated data.", file=sys.stderr)
    items = saved.vocabularies["items"]
    if options.products is not None:
        if not isinstance(model, NextItemModel):
            raise InputError("This model is from `factorize`, and takes no --products.")
        model = model.with_products(options.products, reading)
        items = Vocabulary.of(model.item_ids)
    limits = {"exclude": _listed_items(options.exclude or "", "--exclude", items, reading.encoding)}
    if options.include is not None:
        limits["include"] = _listed_items(options.include, "--include", items, reading.encoding)
        if (items.encode(limits["include"]) == UNKNOWN).all():
            raise InputError("The model knows none of the items in --include, so it can list none.")
    if not isinstance(model, NextItemModel):
        if options.history is not None or is_own_cart:
            raise InputError("This model is from `factorize`, and takes no --history or --items.")
        with _warnings_shown():
            table = _from_ratings(model, options, reading, **limits)
    else:
        table = _from_carts(model, items, options, reading, **limits)
    if not options.names and "name" in table.column_names:
        table = table.drop("name")
    sys.stdout.flush()
    write_csv(table, sys.stdout.buffer)


def _from_ratings(
    model: RatingModel, options: RecommendOptions, reading: ReadOptions, **limits: Any
) -> pa.Table:
    if options.user == "all" and model.users.encode(["all"])[0] != UNKNOWN:
        _warn(["One user's id is `all`, so this is their list. For everyone's, use Python."])
    elif options.user == "all":
        return model.recommend_many(None, options.k, **limits)
    if options.user is not None:
        return model.recommend(options.user, options.k, **limits)
    if options.like is not None:
        return model.similar_items(options.like, options.k, **limits)
    if options.ratings is not None:
        given = [pair for _, pairs in carts_in(options.ratings) for pair in pairs]
        ids_alone = model.only_ranks and not all("=" in pair for pair in given)
        return model.recommend_new(given if ids_alone else _ratings(given), options.k, **limits)
    if options.pairs is None:
        raise InputError(
            "This model is from `factorize`, and takes --user or --ratings, --like or --pairs, not "
            "a cart."
        )
    if any(limits.values()):
        raise InputError("--pairs predicts every row, so leave out --exclude and --include.")
    reading = dataclasses.replace(reading, rating_column="none")
    with opened(options.pairs, reading, RATINGS) as tables:
        data = read_ratings(tables, keep_repeats=True)
    _warn(data.warnings)
    users, items = (
        data.user_vocabulary.ids.take(data.users),
        data.item_vocabulary.ids.take(data.items),
    )
    return pa.table({"user": users, "item": items, "score": model.predict(users, items)})


def _ratings(pairs: Sequence[str]) -> dict[str, float]:
    ratings: dict[str, float] = {}
    for pair in pairs:
        item, _, text = map(str.strip, pair.rpartition("="))
        try:
            rating = float(text if item else "")
        except ValueError:
            raise InputError(f"--ratings takes ITEM=NUMBER between commas, not {pair!r}.") from None
        if ratings.setdefault(item, rating) is not rating:
            raise InputError(f"--ratings has {item!r} twice. Give each item one rating.")
    return ratings


def _from_carts(
    model: NextItemModel,
    items: Vocabulary,
    options: RecommendOptions,
    reading: ReadOptions,
    **limits: Any,
) -> pa.Table:
    if options.items is None and options.carts is None and options.user is None:
        raise InputError("This model is from `train`, and takes --items, --carts or --user.")
    if options.history is not None:
        limits["history"] = read_history(options.history, reading)
    if options.carts is not None:
        return _for_file(model, items, options, reading, **limits)
    if options.history is not None and options.user is None:
        raise InputError("--history needs --user, to say whose cart it is.")
    cart = [i for _, ids in carts_in(options.items or "") for i in ids]
    with _warnings_shown():
        if options.user == "all" and options.items is None:
            return model.recommend_many(None, options.k, **limits)
        return model.recommend(cart, options.k, options.exclude_cart, user=options.user, **limits)


def _for_file(
    model: NextItemModel,
    items: Vocabulary,
    options: RecommendOptions,
    reading: ReadOptions,
    **limits: Any,
) -> pa.Table:
    def read(reading: ReadOptions) -> CartFile:
        return read_carts(
            str(options.carts), reading, lambda ids: sum(items.encode(ids) != UNKNOWN)
        )

    try:
        found = read(reading)
    except InputError:
        if options.history is None:
            raise
        found = read(ReadOptions(encoding=reading.encoding))  # The flags were the history's.
    _warn(found.warnings)
    if options.history is not None:
        if found.customers is None:
            raise InputError(
                f"--history needs to know whose each cart is, and {options.carts} names no "
                "customers. Give it the columns cart_id, customer_id and item_id."
            )
        limits |= {"users": found.customers, "times": found.times}
    elif found.customers and model.is_personal:
        _warn(["Without --history, the carts' customers are served as strangers."])
    with _warnings_shown(found):
        table = model.recommend_many(found.carts, options.k, options.exclude_cart, **limits)
    return table.set_column(0, "cart", found.names.take(table["cart"]))


def _listed_items(text: str, flag: str, items: Vocabulary, encoding: str) -> list[str]:
    def known(ids: list[str]) -> Any:
        return items.encode(ids) != UNKNOWN

    like_a_path = re.search(r"(?i)\.(txt|[ct]sv|xlsx?|json|dat|li?st)$|^[~.]*/|^[^,]*/[^,]*$", text)
    if (os.path.isfile(user_path(text)) or like_a_path) and not known([text])[0]:  # noqa: PTH113
        return list(read_ids(text, flag, encoding, "item", known))
    return [one for _, ids in carts_in(text) for one in ids]


@contextlib.contextmanager
def _warnings_shown(file: CartFile | None = None) -> Iterator[None]:
    """A cart is named as in its `file`, and not by its place."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UnknownItemsWarning)
        yield
    for line in (line for warning in caught for line in str(warning.message).split("\n")):
        if file and (match := re.match(r"Cart (\d+)(.*)", line)):
            line = f"{file.unit} {file.names[int(match[1])]}{match[2]}"
        _warn([line])


def _warn(texts: Sequence[str]) -> None:
    for text in texts:
        print(f"Warning: {text}", file=sys.stderr)


COMMAND = Command(
    "recommend",
    "Print a saved model's recommendations as CSV.",
    (RecommendOptions, ReadOptions),
    _run,
)
