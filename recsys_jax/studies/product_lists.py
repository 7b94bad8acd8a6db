"""A study's product list: where it comes from, and how it grows during a test."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_jax.datasets.calendar_days import days_of
from recsys_jax.datasets.products import LAUNCH, aligned, rows_of
from recsys_jax.datasets.session_data import SessionData
from recsys_jax.datasets.vocabulary import UNKNOWN, Vocabulary
from recsys_jax.files import user_path
from recsys_jax.nextitem.carts import Carts, Ranking
from recsys_jax.readers import kept_folder
from recsys_jax.readers.product_list import is_declined, read_products
from recsys_jax.readers.read_options import ReadOptions


def with_list(data: SessionData, given: Any, source: Any, reading: ReadOptions) -> SessionData:
    """The list that is `given`, or else that of the `source`, if it is a folder from `minimize`."""
    if is_declined(given):
        table = None
    elif given is not None:
        table = read_products(given, reading, data.vocabulary)
    elif kept_folder.is_one(source):
        table = kept_folder.KeptFolder.read(user_path(source)).parquet(kept_folder.PRODUCTS)
    else:
        return data
    return dataclasses.replace(data, products=table)


class DayByDay:
    """A scorer that gets each day's new products that morning, and is not trained again."""

    def __init__(self, scorer: Any, known: int, items: Vocabulary, launches: pa.Table) -> None:
        """The fit knew the first `known` of the `items`. `launches` are the later products."""
        rows = rows_of(launches, items)
        self._launches = np.where(rows == UNKNOWN, -np.inf, launches[LAUNCH].to_numpy()[rows])
        self.known_from = np.where(np.arange(len(items)) < known, -np.inf, self._launches)
        self._products = aligned(launches, items)
        self._first = scorer.with_products(self._only(np.zeros(len(items), bool)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._first, name)

    def rank(self, carts: Carts, k: int, allowed: np.ndarray) -> Ranking:
        assert carts.times is not None
        changes = np.unique(np.append(self._launches, -np.inf))
        states = changes[np.searchsorted(changes, days_of(carts.times), "right") - 1]
        found = Ranking(np.zeros((len(carts), k), int), np.zeros((len(carts), k)))
        scorer, last = self._first, -np.inf
        for day in np.unique(states):
            if (new := (self._launches > last) & (self._launches <= day)).any():
                scorer, last = scorer.with_products(self._only(new)), day
            at, offered = np.flatnonzero(states == day), allowed & (self.known_from <= day)
            most = min(k, int(offered.sum()))
            found.items[at, :most], found.scores[at, :most] = scorer.rank(
                carts.take(at), most, offered
            )
            found.items[at, most:], found.scores[at, most:] = found.items[at, :1], -np.inf
        return found

    def _only(self, chosen: np.ndarray) -> pa.Table:
        return self._products.take(pa.array(np.arange(len(chosen)), mask=~chosen))
