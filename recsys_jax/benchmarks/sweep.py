"""Times the studies' own sweep of Paper B's betas, on simulated ratings."""

import math

import numpy as np

from recsys_jax.benchmarks.timing import Rate, seconds_of
from recsys_jax.datasets.ratings import RatingData
from recsys_jax.datasets.simulated_ratings import RatingShape, simulate_ratings
from recsys_jax.engines import Engine
from recsys_jax.mf.folds import HIGHEST, make_folds
from recsys_jax.mf.settings import PAPER_BETAS, SweepOptions

FOLDS, EPOCHS = 5, 10


def simulated_ratings(scale: float = 1) -> RatingData:
    """At scale 1 they have the shape of ml-1m, and at any scale its density."""
    users, items = (round(count * math.sqrt(scale)) for count in (6_040, 3_706))
    shape = RatingShape(users=users, items=items, ratings=round(1e6 * scale), rank=20, noise=0.7)
    return simulate_ratings("simulated", shape)


def time_sweep(data: RatingData, engine: Engine) -> tuple[Rate, float]:
    """Updates a second, with laying out the folds and scoring each epoch; and the best RMSE."""
    from recsys_jax.mf.training import train

    # No beta stops early, so every device does the same work.
    options = SweepOptions(engine=engine.name, max_epochs=EPOCHS, stop_tolerance=HIGHEST)
    folds, lanes = make_folds(data, FOLDS, seed=0), [options.lane(beta) for beta in PAPER_BETAS]
    log: dict[str, np.ndarray] = {}

    def sweep() -> None:
        log.update(train(folds, "fixed", lanes, options))

    seconds = [seconds_of(sweep) for _ in range(2)]
    ratings = sum(len(folds.training(fold).values) for fold in range(FOLDS))
    return Rate.of(ratings * int(log["lengths"].sum()), seconds), float(np.nanmin(log["rmse"]))
