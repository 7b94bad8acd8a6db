"""Times a warm call of `recommend` for one cart, for every model, at 20,000 simulated items.

With a file of sessions, it times `recommend_many` with `counts` on 10,000 of its carts instead.

python experiments/benchmarks/recommending.py [FILE]
"""

import sys
import time

import numpy as np
import pyarrow as pa
from harness import run

import recsys_jax as rj
from recsys_jax.nextitem.models import MODELS

_ITEMS, _SESSIONS, _LENGTH, _CALLS = 20_000, 4_000, 20, 200
_CARTS = (1, 10, 500)


def many(source: str) -> None:
    data = rj.load_sessions(source)
    model = rj.train(rj.TrainConfig(model="counts", market=("all",)), data).model
    drawn = np.random.default_rng(0).integers(len(data.sessions), size=10_000)
    carts = [data.vocabulary.decode(data.sessions[session]) for session in drawn]
    for exclude_cart in (False, True):
        started = time.perf_counter()
        model.recommend_many(carts, exclude_cart=exclude_cart)
        print(f"10,000 carts, {exclude_cart=}: {time.perf_counter() - started:.2f} s")


def main() -> None:
    if sys.argv[1:]:
        many(sys.argv[1])
        return
    rng = np.random.default_rng(0)
    items = rng.permutation(np.arange(_SESSIONS * _LENGTH) % _ITEMS)
    data = rj.load_sessions(pa.table({"session": np.arange(len(items)) // _LENGTH, "item": items}))
    print(
        f"Median milliseconds a call, at {_ITEMS:,} simulated items, for carts of {_CARTS} items."
    )
    for name in (name for name, model in MODELS.items() if not model.uses_customers):
        model = rj.train(rj.TrainConfig(model=name, epochs=1, loss="sampled_softmax"), data).model
        medians = []
        for length in _CARTS:
            seconds = []
            for cart in rng.integers(_ITEMS, size=(_CALLS, length)).astype(str).tolist():
                started = time.perf_counter()
                model.recommend(cart, exclude_cart=True)
                seconds.append(time.perf_counter() - started)
            medians.append(f"{1000 * np.median(seconds):8.2f}")
        print(f"{name:12}", *medians, flush=True)


if __name__ == "__main__":
    run(main)
