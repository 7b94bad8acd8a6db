"""A shop whose customers come back every month or two for the same two items."""

import functools

import numpy as np
import pyarrow as pa

import recsys_jax as rj
from recsys_jax.datasets.calendar_days import DAY, day_of_iso

ITEMS, CUSTOMERS, DAYS = 40, 400, 200


@functools.cache
def regulars():
    """An order is any item, the one that goes with it, and then two more. Also each one's two."""
    rng, count = np.random.default_rng(0), 5 * CUSTOMERS
    staples = rng.permuted(np.tile(np.arange(ITEMS), (CUSTOMERS, 1)), axis=1)[:, :2]
    customer, first = rng.integers(CUSTOMERS, size=count), rng.integers(ITEMS, size=count)
    own = rng.permuted(staples[customer], axis=1)
    items = np.column_stack([first, (first + 3) % ITEMS, own])
    seconds = np.sort(rng.integers(DAYS * DAY, size=count)) + day_of_iso("2023-01-01") * DAY
    columns = {
        "order_id": [f"A{order}" for order in np.arange(count).repeat(4)],
        "order_date": seconds.repeat(4).astype("datetime64[s]"),
        "customer_id": [f"C{one}" for one in customer.repeat(4)],
        "sku": [f"P{item}" for item in items.ravel()],
    }
    return pa.table(columns), [{f"P{item}" for item in two} for two in staples]


@functools.cache
def trained_on_regulars():
    return rj.train(rj.TrainConfig(model="personal"), regulars()[0]).model
