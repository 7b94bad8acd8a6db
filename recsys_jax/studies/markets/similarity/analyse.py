"""Each measure over the repeats, and the clusters of markets."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recsys_jax.datasets.session_data import SessionData
from recsys_jax.runs.cell_store import Outcome
from recsys_jax.studies import catalogues
from recsys_jax.studies.markets import similarity_measures
from recsys_jax.studies.markets.similarity.comparison import Comparison, clusters
from recsys_jax.studies.markets.similarity.config import SimilarityConfig
from recsys_jax.studies.markets.similarity_measures import Measure
from recsys_jax.studies.study import Analysis


class Findings(NamedTuple):
    comparisons: list[Comparison]  # The first sets the clusters.
    order: list[int]  # Of the markets, cluster by cluster.


def analyse(
    config: SimilarityConfig, data: SessionData, outcomes: Mapping[tuple[Measure, int], Outcome]
) -> Analysis[Findings]:
    by_measure: dict[str, tuple[Measure, list[Outcome]]] = {}
    for (measure, _), outcome in outcomes.items():
        by_measure.setdefault(measure.name, (measure, []))[1].append(outcome)
    comparisons = [Comparison.of_repeats(*measured) for measured in by_measure.values()]
    groups = clusters(comparisons[0].similarity)
    order = list(itertools.chain.from_iterable(groups))
    summary = {
        "data": data.summary(),
        "scale": config.scale,
        "markets": [_described(data, data.markets[index]) for index in order],
        "clusters": [[data.markets[index] for index in group] for group in groups],
        "clustered_by": comparisons[0].measure,
    }
    return Analysis(
        _results_table(data.markets, comparisons), summary, Findings(comparisons, order)
    )


def _results_table(markets: Sequence[str], comparisons: Sequence[Comparison]) -> pa.Table:
    pairs = list(itertools.product(markets, repeat=2)) * len(comparisons)
    columns = {
        "market_a": [first for first, _ in pairs],
        "market_b": [second for _, second in pairs],
        "measure": [c.measure for c in comparisons for _ in range(c.similarity.size)],
    }
    for name in ("similarity", "low", "high"):
        values = np.ravel([getattr(comparison, name) for comparison in comparisons])
        columns[name] = pa.array(values, mask=np.isnan(values))
    return pa.table(columns)


def _described(data: SessionData, market: str) -> dict[str, Any]:
    counts, sessions = catalogues.item_counts(data, market), len(data.sessions_in(market))
    return {
        "market": market,
        "sessions": sessions,
        "items": int(np.count_nonzero(counts)),
        "mean_length": float(counts.sum() / sessions),
        "sampled": min(sessions, similarity_measures.CENTROID_SESSIONS),
    }
