"""A shop's product list: a table of distinct ids in `item`, and columns of text that describe them.

It may have a column `LAUNCH`, with each product's first day on sale, in days since 1970.
"""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets.aggregate import widened
from recsys_jax.datasets.calendar_days import days_of
from recsys_jax.datasets.session_data import SessionData
from recsys_jax.datasets.vocabulary import UNKNOWN, Vocabulary

LAUNCH = "launch_day"


def rows_of(products: pa.Table, items: Vocabulary) -> np.ndarray:
    """Each item's row in the list, or `UNKNOWN`."""
    own, rows = items.encode(products["item"].to_pylist()), np.full(len(items) + 1, UNKNOWN)
    rows[own] = np.arange(len(own))
    return rows[:-1]


def aligned(products: pa.Table, items: Vocabulary) -> pa.Table:
    """As a model gets it: a row for each item, with nulls for one that is not listed."""
    rows = rows_of(products, items)
    described = products.select([name for name in products.column_names if name != LAUNCH])
    return described.take(pa.array(rows, mask=rows == UNKNOWN))


def with_unsold(data: SessionData) -> SessionData:
    """The vocabulary gains the products that never sold, at its end."""
    if data.products is None:
        return data
    items, old = widened(data.vocabulary, data.products), np.arange(len(data.vocabulary))
    older = data.aggregate and data.aggregate.renumbered(old, len(items))
    return dataclasses.replace(data, vocabulary=items, aggregate=older)


def coverage(products: pa.Table, sold: Vocabulary) -> tuple[float, str]:
    """The share of the sold items that are listed, and a sentence on it."""
    covered = int(np.count_nonzero(rows_of(products, sold) != UNKNOWN))
    words = ", ".join(name for name in products.column_names[1:] if name != LAUNCH)
    return covered / max(len(sold), 1), (
        f"The product list covers {covered:,} of the {len(sold):,} sold items, and has "
        f"{len(products) - covered:,} other products. It describes them by: {words}."
    )


def with_launches(data: SessionData) -> pa.Table:
    """The list, where a product without a launch date has the day after its first sale.

    One that never sold either has none, and so is on the list of no day.
    """
    products = data.products
    assert products is not None
    first = np.full(len(products) + 1, np.nan)
    for part in (data, data.one_item_orders):
        if part and part.times is not None:
            days = days_of(part.times if part.end_times is None else part.end_times)
            rows = rows_of(products, part.vocabulary)[part.sessions.items]
            np.fmin.at(first, rows, days[part.sessions.session_of_events()])
    days = pa.array(first[:-1] + 1, from_pandas=True)
    if LAUNCH in products.column_names:
        products, days = products.drop(LAUNCH), pc.coalesce(products[LAUNCH], days)
    return products.append_column(LAUNCH, days)


def launched(products: pa.Table, after: float, until: float) -> pa.Table:
    """Those that joined the list after the one day, up to and on the other."""
    return products.filter((pc.field(LAUNCH) > after) & (pc.field(LAUNCH) <= until))
