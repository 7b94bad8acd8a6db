"""The customers' past that a personal model is given when it recommends."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets.session_data import NOBODY, SessionData, spelt_alike
from recsys_jax.datasets.vocabulary import Vocabulary
from recsys_jax.errors import InputError
from recsys_jax.nextitem.carts import Carts
from recsys_jax.nextitem.past import Past
from recsys_jax.readers.loading import load_whole_sessions
from recsys_jax.readers.read_options import ReadOptions


def read_history(source: Any, reading: ReadOptions) -> SessionData:
    if isinstance(source, SessionData):
        return source
    try:
        return load_whole_sessions(source, reading)
    except InputError as error:
        raise InputError(str(error).replace("--data", "--history")) from None


@dataclasses.dataclass(frozen=True, eq=False)
class CustomerHistory:
    past: Past
    ids: pa.Array  # Of the past's customers, by their numbers.
    spellings: pa.Array  # The same, as the data first wrote them.

    @classmethod
    def of(cls, data: SessionData, items: Vocabulary) -> "CustomerHistory":
        if data.customer_ids is None or data.times is None:
            lacks, flag = (
                ("customers", "customer") if data.customer_ids is None else ("times", "time")
            )
            raise InputError(
                f"A history must say who ordered and when, and {data.name} has no {lacks}. Name "
                f"their column with --{flag}_column."
            )
        past = Past.of_data(data, items)
        if not len(past.orders.items):
            raise InputError(
                f"No dated order of {data.name} has an item that the model knows: it has ids such "
                f"as {data.item_ids[0]!r}, against {items.ids[0].as_py()!r}. Check --item_column."
            )
        ids = pc.unique(every := spelt_alike(data.customer_ids))
        return cls(past, ids, data.customer_ids.take(pc.index_in(ids, every)))

    def everyone(self) -> list[str]:
        present = np.unique(self.past.customers[self.past.customers != NOBODY])
        return self.spellings.take(present).to_pylist()

    def carts_of(self, users: Sequence[Any], times: Any = None) -> Carts:
        """Empty ones. A cart without a time follows all the history."""
        ids = spelt_alike(
            pc.utf8_trim_whitespace(
                pa.array([None if user is None else str(user) for user in users], pa.string())
            )
        )
        customers = pc.index_in(ids, self.ids).fill_null(NOBODY).to_numpy()
        soon = self.past.soon_after(customers)
        return Carts.empty(
            len(users), soon if times is None else np.where(np.isnan(times), soon, times), customers
        )
