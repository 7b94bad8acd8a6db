"""A cell for each measure and repeat, after the network that the centroid needs."""

import numpy as np

from recsys_jax.datasets.session_data import SessionData
from recsys_jax.errors import listed
from recsys_jax.monitor import Monitor
from recsys_jax.runs.cell import Cell
from recsys_jax.runs.cell_store import Outcome
from recsys_jax.runs.runner import Run
from recsys_jax.seeds import digest, generator
from recsys_jax.studies import catalogues, session_cells, session_inputs
from recsys_jax.studies.markets import centroid_network, similarity_measures
from recsys_jax.studies.markets.similarity.comparison import compare_markets
from recsys_jax.studies.markets.similarity.config import SimilarityConfig
from recsys_jax.studies.markets.similarity_measures import CENTROID_SESSIONS, Measure


def plan(config: SimilarityConfig, data: SessionData, run: Run) -> dict[tuple[Measure, int], Cell]:
    session_inputs.announce(config, data, run)
    _warn_of_weak_markets(data, run)
    corpus, repeats = session_cells.Corpus(data), range(config.repeats)
    planned: list[tuple[Measure, int, str | None]] = []
    if config.centroid:
        training = [_training_sessions(config, data, repeat) for repeat in repeats]
        planned += [
            (similarity_measures.centroid(table), repeat, digest(table))
            for repeat, table in enumerate(
                centroid_network.embeddings(corpus, config, training, run)
            )
            if table is not None
        ]
    planned += [
        (measure, r, None) for measure in similarity_measures.WITHOUT_TRAINING for r in repeats
    ]
    return {one[:2]: _cell(corpus, config.seed, *one) for one in planned}


def _warn_of_weak_markets(data: SessionData, run: Run) -> None:
    counts = {market: len(data.sessions_in(market)) for market in data.markets}
    if short := [f"{market} ({n})" for market, n in counts.items() if n < CENTROID_SESSIONS]:
        run.warn(
            f"Markets with fewer than {CENTROID_SESSIONS} sessions use all that they have, so "
            f"their similarities are lower and less certain: {listed(short)}."
        )
    if isolated := catalogues.isolated(data):
        run.warn(
            "These markets have no item in common with any other, so their centroid similarities "
            f"say nothing of taste: {listed(isolated)}. {catalogues.SAME_IDS}"
        )


def _training_sessions(config: SimilarityConfig, data: SessionData, repeat: int) -> np.ndarray:
    return np.concatenate(
        [
            catalogues.split(data, market, config.validation_share, config.seed, repeat).training
            for market in data.markets
        ]
    )


def _cell(
    corpus: session_cells.Corpus, seed: int, measure: Measure, repeat: int, weights: str | None
) -> Cell:
    def compute(monitor: Monitor) -> Outcome:
        data = corpus.data
        shuffled = [
            data.sessions.take(catalogues.shuffled(data, market, seed, repeat))
            for market in data.markets
        ]
        return compare_markets(measure, shuffled, generator("resamples", seed, repeat), monitor)

    identity = {"cell": "similarity", "data": corpus.fingerprint, "seed": seed, "repeat": repeat}
    return Cell(identity | {"measure": measure.name, "embedding": weights}, compute)
