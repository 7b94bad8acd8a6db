"""The settings, and their check against the data."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from recsys_jax.datasets.session_data import ALL_MARKETS, SessionData, market_key, match_markets
from recsys_jax.errors import InputError, listed
from recsys_jax.nextitem import splits
from recsys_jax.options import option
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.studies import catalogues, session_cells, session_inputs
from recsys_jax.studies.markets import centroid_network
from recsys_jax.studies.markets.similarity_measures import LARGE_ENOUGH
from recsys_jax.studies.study import Inputs

MOST_MARKETS = 250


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
    catalogues.require_several(known)
    markets = match_markets(config.market or known, known)
    if len(markets) == 1:
        raise InputError(
            f"--market names a single market, {markets[0]}, and a comparison takes two or more. "
            f"The markets are: {listed(known)}."
        )
    if data is None:
        config, data = session_inputs.simulate(
            config, markets, lambda scale: _estimated_seconds(config, markets, scale), reading
        )
    everything = not config.market or ALL_MARKETS in map(market_key, config.market)
    data = _large_enough(data) if everything else data.only(markets)
    if len(data.markets) > MOST_MARKETS:
        raise InputError(
            f"There are {len(data.markets):,} markets to compare, and the limit is {MOST_MARKETS}, "
            "since every pair is resampled. Name fewer with --market, or a coarser --market_column."
        )
    if len(catalogues.isolated(data)) == len(data.markets):
        raise InputError(
            f"The markets {listed(data.markets)} have no item in common, so nothing relates "
            f"them. {catalogues.SAME_IDS}"
        )
    if config.centroid:
        size = catalogues.size(data)
        session_cells.require_memory(centroid_network.learner(size.items), size, config)
    config = dataclasses.replace(config, market=() if everything else markets)
    return Inputs(config, data, data.fingerprint(), session_inputs.label(data))


def _estimated_seconds(config: SimilarityConfig, markets: Sequence[str], scale: float) -> float:
    size = centroid_network.simulated_size(markets, scale)
    return config.repeats * config.centroid * centroid_network.estimated_seconds(config, size)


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
    return catalogues.warned(data.only(large), left_out) if small else data
