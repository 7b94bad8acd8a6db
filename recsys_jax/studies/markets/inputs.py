"""What both studies of markets start from: each market's part of the data, and one network."""

from collections.abc import Sequence

import numpy as np

from recsys_jax.datasets.session_data import ALL_MARKETS, SessionData, market_key
from recsys_jax.errors import InputError
from recsys_jax.runs.runner import Run
from recsys_jax.seeds import generator
from recsys_jax.studies import session_inputs
from recsys_jax.studies.fits import FitTask, fit_many

CENTROID_MODEL = "lstm"
SAME_IDS = "Give a product the same id in every market, or name such a column with --item_column."


def require_several(markets: Sequence[str]) -> None:
    if len(markets) < 2:
        which = "" if markets[0] == ALL_MARKETS else f" ({markets[0]})"
        raise InputError(
            f"The data has a single market{which}, and this study needs two or more. If a column "
            "tells the markets apart, name it with --market_column."
        )


def isolated(data: SessionData) -> list[str]:
    """The markets that have no item in common with any other."""
    sold = np.array([data.item_counts(market) > 0 for market in data.markets])
    shared = sold.sum(axis=0) > 1
    return [market for market, own in zip(data.markets, sold, strict=True) if not own[shared].any()]


def shuffled(data: SessionData, market: str, seed: int, repeat: int) -> np.ndarray:
    """All the market's sessions, so that every prefix is a random sample."""
    rng = generator("sample", seed, market_key(market), repeat)
    return rng.permutation(data.sessions_in(market))


def embeddings(
    data: SessionData,
    config: session_inputs.SessionConfig,
    training: Sequence[np.ndarray],
    run: Run,
) -> list[np.ndarray | None]:
    """For the centroid measure: one for each repeat's training sessions, or None if it diverged."""
    run.say("Training one network on all markets, for the centroid. --nocentroid leaves it out.")
    (learner,) = session_inputs.learners_of(config, [CENTROID_MODEL], len(data.vocabulary))
    tasks = [
        FitTask(
            learner=learner,
            data=data,
            training=np.sort(chosen),
            seed=learner.seed(config.seed, None, repeat, chosen),
            market=ALL_MARKETS,
            repeat=repeat,
        )
        for repeat, chosen in enumerate(training)
    ]
    results = fit_many(tasks, run, reuse_siblings=True)
    for repeat, result in enumerate(results):
        if result.diverged:
            run.warn(
                f"The network on all markets diverged in repeat {repeat}, which so has no "
                f"centroid: {result.diverged}. Try a lower --learning_rate."
            )
    return [result.arrays.get("embedding") for result in results]
