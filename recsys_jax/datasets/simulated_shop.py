"""A made-up shop's dated orders, for trying `retention` and `minimize`. It mimics no real shop.

`data/shop.csv.gz` is `simulate_orders(days=365, orders_a_day=20, items=150)`.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recsys_jax.datasets import SIMULATED_MARK
from recsys_jax.datasets.calendar_days import DAY, day_of_iso
from recsys_jax.seeds import generator

_FIRST_DAY = "2023-01-01"
_PARTNERS, _FOLLOWS_A_PARTNER, _LONGEST_ORDER = 3, 0.7, 6
_PATTERNS = "Fern Harbour Meadow Slate Poppy Birch Coral Dune Ember Frost Heather Indigo"
_CATEGORIES = ("Tea", "Dining", "Bedroom", "Bathroom", "Study")
_ROOMS = (
    "teapot, mug, teacup, saucer, milk jug, sugar bowl, tray, caddy, tea cosy, cake stand",
    "plate, bowl, platter, napkin, tablecloth, tumbler, carafe, coaster, placemat, ladle",
    "duvet cover, pillowcase, sheet, quilt, throw, cushion, curtain, rug, lamp, lampshade",
    "towel, bath mat, flannel, robe, soap dish, mirror, basket, beaker, hook, wash bag",
    "notebook, diary, pen, pencil case, folder, card, envelope, bookmark, desk mat, letter rack",
)
_RANGE = 10  # The items of one room in one pattern.


class _Lines(NamedTuple):
    """One entry for each item of each order."""

    order: np.ndarray
    seconds: np.ndarray
    customer: np.ndarray
    item: np.ndarray


def simulate_orders(
    days: int = 540, orders_a_day: int = 12, items: int = 600, seed: int = 0
) -> pa.Table:
    """A row for each item of an order. Items go with a few others, and new ones keep arriving."""
    lines = _draw(days, orders_a_day, items, seed, range_size=items)
    return _table(lines, [f"Product {number}" for number in range(items)])


def simulate_export(days: int, orders_a_day: int, items: int, seed: int) -> pa.Table:
    """The same as a shop would export it, with a column that marks it as simulated.

    Items go with others of their range, so that a reader can judge a recommendation by its name.
    """
    lines = _draw(days, orders_a_day, items, seed, _RANGE)
    _, first, quantity = np.unique(
        lines.order * items + lines.item, return_index=True, return_counts=True
    )
    as_drawn = np.argsort(first)
    lines = _Lines(*(column[first[as_drawn]] for column in lines))
    prices = generator("prices", seed).integers(3, 60, size=items) + 0.5
    return (
        _table(lines, list(map(_name, range(items))))
        .append_column("quantity", pa.array(quantity[as_drawn]))
        .append_column("unit_price", pa.array(prices[lines.item]))
        .append_column(SIMULATED_MARK, pa.repeat("yes", len(first)))
    )


def simulate_products(days: int, items: int, seed: int) -> pa.Table:
    """The product list that goes with `simulate_export`."""
    launch = _launches(generator("shop", seed), days, items) + day_of_iso(_FIRST_DAY)
    return pa.table(
        {
            "sku": _ids("P{:03}", np.arange(items)),
            "product_name": list(map(_name, range(items))),
            "category": pa.array(_CATEGORIES).take(np.arange(items) // _RANGE % len(_ROOMS)),
            "launch_date": launch.astype("datetime64[D]"),
            SIMULATED_MARK: pa.repeat("yes", items),
        }
    )


def _launches(rng: np.random.Generator, days: int, items: int) -> np.ndarray:
    return np.where(rng.random(items) < 0.7, 0, rng.integers(days, size=items))


def _draw(days: int, orders_a_day: int, items: int, seed: int, range_size: int) -> _Lines:
    rng, count = generator("shop", seed), days * orders_a_day
    launch = _launches(rng, days, items)
    appeal = 1 / (10 + rng.permutation(items))
    range_start = (np.arange(items) // range_size * range_size)[:, None]
    range_items = np.minimum(range_size, items - range_start)
    partners = range_start + rng.integers(items, size=(items, _PARTNERS)) % range_items
    seconds = np.sort(rng.integers(days * DAY, size=count))
    on_sale = launch <= np.arange(days)[:, None]
    chances, day = np.cumsum(appeal * on_sale, axis=1), seconds // DAY

    def drawn() -> np.ndarray:
        by_day = np.split(rng.random(count), np.searchsorted(day, np.arange(1, days)))
        return np.concatenate(
            [own.searchsorted(luck * own[-1]) for own, luck in zip(chances, by_day, strict=True)]
        )

    lines = [drawn()]
    while len(lines) < _LONGEST_ORDER:
        partner = partners[lines[-1], rng.integers(_PARTNERS, size=count)]
        follows = (rng.random(count) < _FOLLOWS_A_PARTNER) & on_sale[day, partner]
        lines.append(np.where(follows, partner, drawn()))
    order, place = np.nonzero(np.arange(len(lines)) <= rng.integers(len(lines), size=(count, 1)))
    customer = rng.integers(50 + np.arange(count) // 4)
    return _Lines(order, seconds[order], customer[order], np.array(lines)[place, order])


def _table(lines: _Lines, names: list[str]) -> pa.Table:
    return pa.table(
        {
            "order_id": _ids("A{:05}", lines.order + 1),
            "order_date": (lines.seconds + day_of_iso(_FIRST_DAY) * DAY).astype("datetime64[s]"),
            "customer_id": _ids("C{:04}", lines.customer),
            "sku": _ids("P{:03}", lines.item),
            "product_name": pa.array(names).take(lines.item),
        }
    )


def _ids(pattern: str, numbers: np.ndarray) -> pa.Array:
    return pa.array(map(pattern.format, range(numbers.max() + 1))).take(numbers)


def _name(item: int) -> str:
    kinds, patterns = ", ".join(_ROOMS).split(", "), _PATTERNS.split()
    pattern, kind = divmod(item, len(kinds))
    edition, pattern = divmod(pattern, len(patterns))
    return f"{patterns[pattern]} {kinds[kind]}" + f" no. {edition + 1}" * (edition > 0)
