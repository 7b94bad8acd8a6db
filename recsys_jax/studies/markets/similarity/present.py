"""The comparisons in tables, words and heat maps."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from recsys_jax.datasets.session_data import SessionData
from recsys_jax.errors import listed
from recsys_jax.report.result import Curves, Figure, HeatMap, Presentation, Series, Table
from recsys_jax.studies import catalogues
from recsys_jax.studies.markets import similarity_measures
from recsys_jax.studies.markets.similarity.analyse import Findings
from recsys_jax.studies.markets.similarity.comparison import Comparison
from recsys_jax.studies.markets.similarity.config import SimilarityConfig
from recsys_jax.studies.study import Analysis

_POINTS_A_CURVE, _MOST_CURVES, _MOST_CLUSTERS = 200, 20, 20
_NOTES = (
    "A market's similarity with itself, the diagonal, compares two disjoint samples of it: the "
    "ceiling that noise allows. A market too small for two full samples is cut in halves, so its "
    "ceiling comes out too low.",
    "Intervals are 95%, from resampling whole sessions.",
)


def present(
    config: SimilarityConfig, data: SessionData, analysis: Analysis[Findings]
) -> Presentation:
    markets, (comparisons, order) = data.markets, analysis.findings
    return Presentation(
        title="How alike the markets are",
        answer=list(_findings(markets, comparisons[0], analysis.summary["clusters"])),
        data=[data.summary()],
        tables=[
            Table("The markets (Paper A, Table 1)", analysis.summary["markets"]),
            *(_neighbours(markets, comparison, order) for comparison in comparisons),
        ],
        figures=[*_heat_maps(markets, comparisons, order), _popularity(data, order)],
        notes=[
            *(similarity_measures.NOTES[comparison.measure] for comparison in comparisons),
            *_NOTES,
        ],
    )


def _neighbours(markets: Sequence[str], comparison: Comparison, order: Sequence[int]) -> Table:
    def value(a: int, b: int) -> str | None:
        middle, low, high = (
            v[a, b] for v in (comparison.similarity, comparison.low, comparison.high)
        )
        return None if np.isnan(middle) else f"{middle:.3f} ({low:.3f} to {high:.3f})"

    rows = []
    for market in order:
        others = comparison.others_by_similarity(market)
        rows.append(
            {"market": markets[market], "with itself": value(market, market)}
            | {"nearest": markets[others[0]], "with the nearest": value(market, others[0])}
            | {"farthest": markets[others[-1]], "with the farthest": value(market, others[-1])}
        )
    return Table(f"Similarity by {comparison.measure}", rows)


def _findings(
    markets: Sequence[str], lead: Comparison, groups: Sequence[Sequence[str]]
) -> Iterator[str]:
    pairs = sorted(itertools.combinations(range(len(markets)), 2), key=lambda p: lead.similarity[p])
    least, most = (
        f"{markets[a]} and {markets[b]} ({lead.similarity[a, b]:.2f})"
        for a, b in (pairs[0], pairs[-1])
    )
    if len(pairs) == 1:
        yield f"By {lead.measure}, there is one pair to compare: {most}."
    else:
        yield f"By {lead.measure}, the most alike are {most}, and the least alike are {least}."
    if len(groups) > 1:
        shown = "; ".join(map(listed, groups[:_MOST_CLUSTERS]))
        rest = " summary.json has the rest." * (len(groups) > _MOST_CLUSTERS)
        yield f"The markets fall in {len(groups)} clusters: {shown}.{rest}"
    yield "To learn whose data would help a market, run `transfer`: a source's size counts too."


def _heat_maps(
    markets: Sequence[str], comparisons: Sequence[Comparison], order: Sequence[int]
) -> Iterator[Figure]:
    labels = [markets[index] for index in order]
    for comparison in comparisons:
        name, values = comparison.measure, comparison.similarity[np.ix_(order, order)]
        from_paper = name == similarity_measures.CENTROID
        yield Figure(
            "figure6_similarity" if from_paper else f"similarity_by_{name}",
            f"The similarity of each row's market with each column's, by {name}"
            f"{' (Paper A, Figure 6)' * from_paper}, in the order of the clusters. The diagonal "
            "compares two disjoint samples of one market.",
            [HeatMap(f"Similarity by {name}", "Similarity", labels, values.tolist())],
        )


def _popularity(data: SessionData, order: Sequence[int]) -> Figure:
    series = []
    largest = np.argsort(-np.bincount(data.market_of), kind="stable")[:_MOST_CURVES]
    which = f" The {_MOST_CURVES} largest markets are shown." * (len(order) > _MOST_CURVES)
    for market in (data.markets[index] for index in order if index in largest):
        counts = catalogues.item_counts(data, market)
        counts = np.sort(counts[counts > 0])[::-1]
        ranks = np.unique(np.geomspace(1, len(counts), _POINTS_A_CURVE).round().astype(int))
        popularity = counts[ranks - 1] / counts[0]
        series.append(Series(market, ranks.tolist(), popularity.tolist(), style="smooth"))
    return Figure(
        "figure1_popularity",
        "Each item's purchases as a share of the best seller's (Paper A, equation 1 and Figure 1)."
        + which,
        [Curves("Popularity", "Item, by rank", "Share of the best seller", series, True, True)],
    )
