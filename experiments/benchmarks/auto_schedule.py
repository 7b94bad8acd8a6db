"""Tries `auto` against the fixed rate and `lre`, on simulated rating sets of random shapes.

python experiments/benchmarks/auto_schedule.py [--sets=8] [--seed=0]

`lre` takes its beta from the shipped line, so that no method needs a sweep.
"""

import statistics
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from absl import app, flags

from recsys_jax import api, devices
from recsys_jax.datasets.ratings import RatingData
from recsys_jax.datasets.simulated_ratings import RatingShape, simulate_ratings
from recsys_jax.readers.cache import cache_folder
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.seeds import generator
from recsys_jax.studies.ratings.adaptive_rates import STUDY, AdaptiveRatesConfig

_SETS = flags.DEFINE_integer("sets", 8, "Data sets of each family.", lower_bound=1)
_SEED = flags.DEFINE_integer("seed", 0, "Decides the shapes and the ratings.", lower_bound=0)
_ALLOWED_EXCESS = 0.002
_SCALES = (((1, 5), 1), ((0.5, 5), 0.5), ((1, 10), 1), ((-10, 10), 0), ((0, 100), 1), ((0, 1), 1))

Draw = Callable[[float, float], float]


def _dense(ratings: int, draw: Draw) -> dict[str, Any]:
    items = int(draw(15, 150))
    users = int(ratings / (items * draw(0.3, 0.85)))
    return {"users": users, "items": items, "user_skew": 0.4, "item_skew": draw(0.1, 1)}


def _middling(ratings: int, draw: Draw) -> dict[str, Any]:
    users, items = int(ratings / draw(20, 120)), int(ratings / draw(20, 120))
    return {"users": users, "items": items, "user_skew": draw(0.5, 1.2), "item_skew": draw(1, 1.6)}


def _sparse(ratings: int, draw: Draw) -> dict[str, Any]:
    users, items = int(ratings / draw(2, 10)), int(ratings / draw(2, 15))
    return {"users": users, "items": items, "user_skew": draw(1, 1.6), "item_skew": draw(1.4, 2)}


_FAMILIES = {"dense": _dense, "middling": _middling, "sparse": _sparse}


def random_set(family: str, number: int, seed: int) -> RatingData:
    rng = generator("random rating shape", family, number, seed)

    def draw(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    ratings, (scale, step) = int(draw(30_000, 120_000)), _SCALES[rng.integers(len(_SCALES))]
    shape = RatingShape(
        ratings=ratings,
        **_FAMILIES[family](ratings, draw),
        mean=draw(3, 4),
        user_effect=draw(0.2, 0.7),
        item_effect=draw(0.2, 0.7),
        taste=draw(0.3, 0.9),
        rank=int(draw(2, 30)),
        noise=draw(0.4, 1.1),
        scale=scale,
        step=step,
    )
    return simulate_ratings(f"simulated_{family}_{number}", shape, seed)


def _summary(label: str, figures: Sequence[tuple[float, float, float]]) -> str:
    seconds, passes, excesses = zip(*figures, strict=True)
    worse = sum(excess > _ALLOWED_EXCESS for excess in excesses)
    return (
        f"{label}: a median of {statistics.median(seconds):.0%} less time and "
        f"{statistics.median(passes):.0%} fewer passes; best RMSE at worst "
        f"{max(excesses):+.4f}, and over {_ALLOWED_EXCESS} worse on {worse} of {len(excesses)}"
    )


def main(_: Sequence[str]) -> None:
    devices.configure_process(cache_folder())
    sets = [random_set(family, n, _SEED.value) for family in _FAMILIES for n in range(_SETS.value)]
    config = AdaptiveRatesConfig(methods=("fixed", "lre", "auto"), seed=_SEED.value)
    figures: dict[str, list] = {"lre": [], "auto": []}
    print("Simulated data. Time and passes to the target; a miss counts as no saving.")
    print(f"{'':29}{'users':>7}{'items':>7}{'ratings':>9}  time saved  fixed   own  best RMSE")
    for data in sets:
        fixed, *rows = api.execute(STUDY, config, [data], ReadOptions(), None).results.to_pylist()
        for own in rows:
            baseline, passes = fixed["epochs_to_target"], own["epochs_to_target"]
            saved = 1 - own["seconds_to_target"] / fixed["seconds_to_target"] if passes else 0.0
            excess = (own["best_rmse"] or np.inf) - fixed["best_rmse"]
            figures[own["method"]].append((saved, 1 - passes / baseline if passes else 0.0, excess))
            print(
                f"{data.name:24}{own['method']:5}{len(data.user_vocabulary):7}"
                f"{len(data.item_vocabulary):7}{len(data):9}{saved:12.0%}{baseline:7}"
                f"{passes or '-':>6}  {excess:+.4f}"
            )
    for method, found in figures.items():
        for at, family in enumerate(_FAMILIES):
            print(_summary(f"{method}, {family}", found[at * _SETS.value : (at + 1) * _SETS.value]))
        print(_summary(f"{method}, all", found))


if __name__ == "__main__":
    app.run(main)
