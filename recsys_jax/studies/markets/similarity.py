"""Paper A, section 3.4: how alike the purchases of each pair of markets are."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recsys_jax.datasets.session_data import ALL_MARKETS, SessionData, market_key, match_markets
from recsys_jax.errors import InputError, listed
from recsys_jax.monitor import Monitor
from recsys_jax.nextitem import splits
from recsys_jax.options import option
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.report.result import Curves, Figure, HeatMap, Presentation, Series, Table
from recsys_jax.report.wording import with_interval
from recsys_jax.runs.cell import Cell, Outcome
from recsys_jax.runs.runner import Run
from recsys_jax.seeds import digest, generator
from recsys_jax.studies import session_inputs
from recsys_jax.studies.claims import paper_a
from recsys_jax.studies.markets import inputs, measures
from recsys_jax.studies.markets.measures import (
    CENTROID_SESSIONS,
    LARGE_ENOUGH,
    Comparison,
    Measure,
    compare_markets,
)
from recsys_jax.studies.study import Analysis, Inputs, Study

MOST_MARKETS = 250
_POINTS_A_CURVE, _MOST_CURVES, _MOST_CLUSTERS = 200, 20, 20
_NOTES = (
    "A market's similarity with itself, the diagonal, compares two disjoint samples of it: the "
    "ceiling that noise allows. A market too small for two full samples is cut in halves, so its "
    "ceiling comes out too low.",
    "Intervals are 95%, from resampling whole sessions.",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SimilarityConfig(session_inputs.SessionConfig):
    """The settings of `similarity`."""

    market: tuple[str, ...] = option(
        (), f"The markets to compare. By default all that have {LARGE_ENOUGH} sessions or more."
    )
    centroid: bool = option(
        True, "Include the paper's measure, the only one that needs a network trained."
    )
    repeats: int = option(
        1, "Runs to average, each with new samples and new weights.", at_least=1, at_most=1000
    )
    validation_share: float = option(
        splits.VALIDATION_SHARE,
        "Share of each market's sessions that the network is not trained on.",
        at_least=0,
        below=1,
    )


def prepare(
    config: SimilarityConfig, sources: Sequence[Any], reading: ReadOptions
) -> Inputs[SimilarityConfig, SessionData]:
    data = session_inputs.real_sessions(config, sources, reading)
    known = data.markets if data else session_inputs.SIMULATED_MARKETS
    inputs.require_several(known)
    markets = match_markets(config.market or known, known)
    if len(markets) == 1:
        raise InputError(
            f"--market names a single market, {markets[0]}, and a comparison takes two or more. "
            f"The markets are: {listed(known)}."
        )
    if data is None:
        config, data = session_inputs.simulate(config, markets, reading)
    everything = not config.market or ALL_MARKETS in map(market_key, config.market)
    data = _large_enough(data) if everything else data.only(markets)
    if len(data.markets) > MOST_MARKETS:
        raise InputError(
            f"There are {len(data.markets):,} markets to compare, and the limit is {MOST_MARKETS}, "
            "since every pair is resampled. Name fewer with --market, or a coarser --market_column."
        )
    if len(inputs.isolated(data)) == len(data.markets):
        raise InputError(
            f"The markets {listed(data.markets)} have no item in common, so nothing relates "
            f"them. {inputs.SAME_IDS}"
        )
    if config.centroid:
        session_inputs.require_memory(config, [inputs.CENTROID_MODEL], data)
    config = dataclasses.replace(config, market=() if everything else markets)
    return Inputs(config, data, data.fingerprint(), session_inputs.label(data))


def _large_enough(data: SessionData) -> SessionData:
    small = [market for market in data.markets if len(data.sessions_in(market)) < LARGE_ENOUGH]
    large = [market for market in data.markets if market not in small]
    if len(large) < 2:
        raise InputError(
            f"A comparison takes two markets of {LARGE_ENOUGH} sessions or more, and the data has "
            f"{'a single one' if large else 'none'}. Give more data, or name smaller markets with "
            f"--market: {listed(data.markets)}."
        )
    left_out = (
        f"Markets with fewer than {LARGE_ENOUGH} sessions are left out, unless --market names "
        f"them: {listed(small)}."
    )
    return session_inputs.warned(data.only(large), left_out) if small else data


def plan(config: SimilarityConfig, data: SessionData, run: Run) -> dict[tuple[Measure, int], Cell]:
    """A cell for each measure and repeat, after the network that the centroid needs."""
    session_inputs.announce(config, data, run)
    _warn_of_weak_markets(data, run)
    repeats = range(config.repeats)
    planned: list[tuple[Measure, int, str | None]] = []
    if config.centroid:
        training = [_training_sessions(config, data, repeat) for repeat in repeats]
        planned += [
            (measures.centroid(table), repeat, digest(table))
            for repeat, table in enumerate(inputs.embeddings(data, config, training, run))
            if table is not None
        ]
    planned += [(measure, r, None) for measure in measures.WITHOUT_TRAINING for r in repeats]
    shared = {"cell": "similarity", "data": data.fingerprint(), "seed": config.seed}
    return {
        (one, repeat): Cell(
            shared | {"repeat": repeat, "measure": one.name, "embedding": weights},
            functools.partial(_compared, data, config.seed, one, repeat),
            on_host=True,
        )
        for one, repeat, weights in planned
    }


def _warn_of_weak_markets(data: SessionData, run: Run) -> None:
    counts = {market: len(data.sessions_in(market)) for market in data.markets}
    if short := [f"{market} ({n})" for market, n in counts.items() if n < CENTROID_SESSIONS]:
        run.warn(
            f"Markets with fewer than {CENTROID_SESSIONS} sessions use all that they have, so "
            f"their similarities are lower and less certain: {listed(short)}."
        )
    if isolated := inputs.isolated(data):
        run.warn(
            "These markets have no item in common with any other, so their centroid similarities "
            f"say nothing of taste: {listed(isolated)}. {inputs.SAME_IDS}"
        )


def _training_sessions(config: SimilarityConfig, data: SessionData, repeat: int) -> np.ndarray:
    return np.concatenate(
        [
            splits.random_split(data, market, config.validation_share, config.seed, repeat).training
            for market in data.markets
        ]
    )


def _compared(
    data: SessionData, seed: int, measure: Measure, repeat: int, monitor: Monitor
) -> Outcome:
    shuffled = [data.sessions.take(inputs.shuffled(data, m, seed, repeat)) for m in data.markets]
    return compare_markets(measure, shuffled, generator("resamples", seed, repeat), monitor)


class Clustered(NamedTuple):
    comparisons: list[Comparison]  # The first sets the clusters.
    order: list[int]  # Of the markets, cluster by cluster, and then those in none.


def analyse(
    config: SimilarityConfig, data: SessionData, outcomes: Mapping[tuple[Measure, int], Outcome]
) -> Analysis[Clustered]:
    by_measure: dict[str, tuple[Measure, list[Outcome]]] = {}
    for (measure, _), outcome in outcomes.items():
        by_measure.setdefault(measure.name, (measure, []))[1].append(outcome)
    comparisons = [Comparison.of_repeats(*measured) for measured in by_measure.values()]
    groups = comparisons[0].sound_clusters()
    placed = list(itertools.chain.from_iterable(groups))
    unplaced = [index for index in range(len(data.markets)) if index not in placed]
    order = placed + unplaced
    described = {data.markets[index]: sizes_of(data, data.markets[index]) for index in order}
    summary = {
        "data": data.summary(),
        "scale": config.scale,
        "markets": [
            {"market": market} | sizes | {"sampled": min(sizes["sessions"], CENTROID_SESSIONS)}
            for market, sizes in described.items()
        ],
        "clusters": [[data.markets[index] for index in group] for group in groups],
        "unplaced": [data.markets[index] for index in unplaced],
        "clustered_by": comparisons[0].measure,
    }
    return Analysis(
        _results_table(data.markets, comparisons), summary, Clustered(comparisons, order)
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


def sizes_of(data: SessionData, market: str) -> dict[str, Any]:
    counts, sessions = data.item_counts(market), len(data.sessions_in(market))
    return {
        "sessions": sessions,
        "items": int(np.count_nonzero(counts)),
        "mean_length": float(counts.sum() / sessions),
    }


def present(
    config: SimilarityConfig, data: SessionData, analysis: Analysis[Clustered]
) -> Presentation:
    markets, (comparisons, order) = data.markets, analysis.findings
    return Presentation(
        title="How alike the markets are",
        answer=list(_findings(markets, comparisons[0], analysis.summary)),
        data=[data.summary()],
        tables=[
            Table("The markets (Paper A, Table 1)", analysis.summary["markets"], "table1"),
            *(_neighbours(markets, comparison, order) for comparison in comparisons),
        ],
        figures=[
            *_heat_maps(data, comparisons, order),
            popularity({markets[index]: data.item_counts(markets[index]) for index in order}),
        ],
        notes=[
            *(measures.NOTES[comparison.measure] for comparison in comparisons),
            *_NOTES,
        ],
    )


def _neighbours(markets: Sequence[str], comparison: Comparison, order: Sequence[int]) -> Table:
    def value(a: int, b: int) -> str | None:
        middle, low, high = (
            v[a, b] for v in (comparison.similarity, comparison.low, comparison.high)
        )
        return None if np.isnan(middle) else with_interval(middle, low, high)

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
    markets: Sequence[str], lead: Comparison, summary: Mapping[str, Any]
) -> Iterator[str]:
    groups, unplaced = summary["clusters"], summary["unplaced"]
    placed = [index for index, market in enumerate(markets) if market not in unplaced]
    compared = placed if len(placed) > 1 else range(len(markets))
    pairs = sorted(itertools.combinations(compared, 2), key=lambda pair: lead.similarity[pair])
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
    else:
        yield "The sample does not divide the markets into clusters."
    if unplaced:
        yield (
            f"The sample cannot place {listed(unplaced)}: each is not clearly more like itself "
            "than like the markets of another cluster."
        )
    yield "To learn whose data would help a market, run `transfer`: a source's size counts too."


def _heat_maps(
    data: SessionData, comparisons: Sequence[Comparison], order: Sequence[int]
) -> Iterator[Figure]:
    labels, sizes = [data.markets[index] for index in order], np.bincount(data.market_of)[order]
    for comparison in comparisons:
        name, values = comparison.measure, comparison.similarity[np.ix_(order, order)]
        from_paper = name == measures.CENTROID
        yield Figure(
            "figure6_similarity" if from_paper else f"similarity_by_{name}",
            f"The similarity of each row's market with each column's, by {name}"
            f"{' (Paper A, Figure 6)' * from_paper}, in the order of the clusters. The diagonal "
            "compares two disjoint samples of one market. Each row has its sessions in brackets.",
            [
                HeatMap(
                    "Markets (sessions)",
                    f"Similarity by {name}",
                    labels,
                    values.tolist(),
                    sizes.tolist(),
                )
            ],
        )


def popularity(item_counts: Mapping[str, np.ndarray]) -> Figure:
    """Of the markets with these names and counts."""
    series = []
    largest = sorted(item_counts, key=lambda market: -item_counts[market].sum())[:_MOST_CURVES]
    which = f" The {_MOST_CURVES} largest markets are shown." * (len(item_counts) > _MOST_CURVES)
    for market in (market for market in item_counts if market in largest):
        counts = np.sort(item_counts[market][item_counts[market] > 0])[::-1]
        ranks = np.unique(np.geomspace(1, len(counts), _POINTS_A_CURVE).round().astype(int))
        popularity = counts[ranks - 1] / counts[0]
        series.append(Series(market, ranks.tolist(), popularity.tolist(), style="smooth"))
    return Figure(
        "figure1_popularity",
        "Each item's purchases as a share of the best seller's (Paper A, equation 1 and Figure 1)."
        + which,
        [Curves("Popularity", "Item, by rank", "Share of the best seller", series, True, True)],
    )


STUDY: Study[SimilarityConfig, SessionData] = Study(
    "similarity",
    "How alike the markets' purchases are, by the paper's measure and three others.",
    SimilarityConfig,
    prepare,
    plan,
    analyse,
    present,
    claims=paper_a.CLAIMS,
)
