"""Trains and serves `counts` for a made-up shop: 500,000 listed products, 68,000 of which sell.

python experiments/benchmarks/large_shop.py
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from harness import peak_bytes, run

import recsys_jax as rj
from recsys_jax import devices

_LISTED, _SOLD, _ORDERS, _WORDS, _RANGE = 500_000, 68_000, 100_000, 40_000, 20


def _skewed(rng: np.random.Generator, among: int, count: int) -> np.ndarray:
    weights = 1 / (5 + np.arange(among))
    return rng.choice(among, count, p=weights / weights.sum())


def _products(rng: np.random.Generator) -> pa.Table:
    """Products come in ranges, which share a code, two words of their names, and a brand."""
    letters = list("aeioubcdfghklmnprstvaeio")
    words = pa.array("".join(rng.choice(letters, rng.integers(4, 10))) for _ in range(_WORDS))
    ranges = np.arange(_LISTED) // _RANGE
    brand, *shared = (words.take(_skewed(rng, _WORDS, _LISTED)[ranges]) for _ in range(3))
    own = (words.take(_skewed(rng, _WORDS, _LISTED)) for _ in range(3))
    codes = [f"R{item // _RANGE}-{item % _RANGE}" for item in range(_LISTED)]
    name = pc.binary_join_element_wise(*shared, *own, " ")
    return pa.table({"sku": codes, "name": name, "brand": brand})


def _orders(rng: np.random.Generator, codes: pa.ChunkedArray) -> pa.Table:
    """Two lines in five follow the line before with a product near it on the list."""
    order = np.repeat(np.arange(_ORDERS), rng.integers(2, 27, _ORDERS))
    item = rng.permutation(_SOLD)[_skewed(rng, _SOLD, len(order))]
    follows = (rng.random(len(order)) < 0.4) & (np.diff(order, prepend=-1) == 0)
    item = np.where(follows, (np.roll(item, 1) + rng.integers(1, 6, len(order))) % _SOLD, item)
    seconds = (1_700_000_000 + 300 * order).astype("datetime64[s]")
    return pa.table({"order_id": order, "sku": codes.take(2 * item), "time": seconds})


def main() -> None:
    devices.configure_process()
    products = _products(rng := np.random.default_rng(0))
    orders, began = _orders(rng, products["sku"]), time.perf_counter()
    model = rj.train(rj.TrainConfig(products=products), orders).model
    print(
        f"Simulated data: {len(orders):,} rows and {len(products):,} products train in "
        f"{time.perf_counter() - began:.0f} s and {peak_bytes() / 1e9:.1f} GB."
    )
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)
        size = sum(path.stat().st_size for path in Path(folder).iterdir())
    print(f"The saved model has {size / 1e6:.0f} MB.")
    for exclude in ((), products["sku"][-_SOLD:].to_pylist()):
        seconds = []
        for cart in np.reshape(orders["sku"][:150].to_pylist(), (-1, 5)):
            began = time.perf_counter()
            model.recommend(cart, exclude=exclude)
            seconds.append(time.perf_counter() - began)
        print(f"With {len(exclude):,} exclusions, a cart takes {1e3 * np.median(seconds):.0f} ms.")


if __name__ == "__main__":
    run(main)
