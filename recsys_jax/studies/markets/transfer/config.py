"""The settings, and their check against the data."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recsys_jax.datasets.session_data import ALL_MARKETS, SessionData, market_key, match_markets
from recsys_jax.errors import InputError, listed
from recsys_jax.nextitem import splits
from recsys_jax.nextitem.metrics import METRICS
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.protocol import Model
from recsys_jax.options import option
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.studies import session_inputs
from recsys_jax.studies.markets import borrowing, inputs
from recsys_jax.studies.markets.borrowing import (
    BORROWING,
    FINE_TUNED,
    OWN,
    SOURCE_ONLY,
    STRATEGIES,
    can_fine_tune,
)
from recsys_jax.studies.session_inputs import EvaluationConfig
from recsys_jax.studies.study import Inputs, flags_to_read

LEAST_VALIDATION_SESSIONS = 20
COLUMNS = (
    *((name, pa.string()) for name in ("target", "source", "strategy", "model")),
    *(("repeat", pa.int64()), ("fraction", pa.float64()), ("sessions", pa.int64())),
    *((name, pa.float64()) for name in (*METRICS, "gain", "gain_low", "gain_high")),
    *(("source_sessions", pa.int64()), ("status", pa.string())),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TransferConfig(EvaluationConfig):
    """The settings of `transfer`."""

    target: tuple[str, ...] = option(
        (), "The markets that borrow data, or all. On simulated data, Sweden by default."
    )
    sources: tuple[str, ...] = option(
        (),
        "The markets to borrow from, or all. By default all are ranked, and the most similar, the "
        "least similar and the first-ranked are tried.",
    )
    strategies: tuple[str, ...] = option(
        STRATEGIES,
        f"Train {borrowing.ABOUT}.",
        choices=STRATEGIES,
    )
    models: tuple[str | Model, ...] = option(
        ("lstm", "markov_last"), "The models to try each strategy with.", choices=MODELS
    )
    fractions: tuple[float, ...] = option(
        (),
        "Shares of the target's training sessions. By default 0.1, 0.2, ... 1, but only 1 where a "
        "network is pooled or fine-tuned.",
        above=0,
        at_most=1,
    )
    centroid: bool | None = option(
        None,
        "Include the paper's measure, which takes a network trained on all markets. On if --models "
        "has a network, and a similar source is to be told from a dissimilar one.",
    )

    @property
    def all_fractions(self) -> tuple[float, ...]:
        return tuple(sorted(self.fractions)) or splits.TEN_FRACTIONS

    def fractions_for(self, strategy: str, model: Model) -> tuple[float, ...]:
        """Empty where the strategy is not wanted, or has no meaning for the model."""
        if strategy not in self.strategies or (strategy == FINE_TUNED and not can_fine_tune(model)):
            return ()
        costly = strategy in BORROWING and model.is_network
        return (1.0,) if costly and not self.fractions else self.all_fractions


class Markets(NamedTuple):
    data: SessionData
    unmeasured: tuple[str, ...]  # Targets too small to validate. Their sources are only ranked.
    reading_flags: dict[str, Any]  # Those that make another command read the same data.


def sources_of(target: str, config: TransferConfig, markets: Sequence[str]) -> list[str]:
    return [market for market in config.sources or markets if market != target]


def prepare(
    config: TransferConfig, sources: Sequence[Any], reading: ReadOptions
) -> Inputs[TransferConfig, Markets]:
    config.require_free(COLUMNS)
    data = session_inputs.real_sessions(config, sources, reading)
    known = data.markets if data else session_inputs.SIMULATED_MARKETS
    every_target = ALL_MARKETS in map(market_key, config.target)
    asked_for_centroid = config.centroid
    config = _with_defaults(config, known, simulated=data is None)
    involved = {*config.target, *(config.sources or known)}
    markets = [market for market in known if market in involved]
    if data is None:
        config, data = session_inputs.simulate(config, markets, reading)
    data = data.only(markets)
    small = tuple(target for target in config.target if _too_small(config, data, target))
    if small == config.target:
        config = dataclasses.replace(config, centroid=bool(asked_for_centroid))
    elif small and every_target:
        data = session_inputs.warned(
            data,
            f"These markets have fewer than {LEAST_VALIDATION_SESSIONS} validation sessions, so "
            f"they are sources only: {listed(small)}. Name one with --target to rank its sources.",
        )
        large = tuple(target for target in config.target if target not in small)
        config, small = dataclasses.replace(config, target=large), ()
    for target in config.target:
        if target not in small:
            count, items = len(data.sessions_in(target)), np.count_nonzero(data.item_counts(target))
            splits.require_sessions(count, config.validation_share, config.all_fractions[0], target)
            session_inputs.require_longer_catalogue(target, int(items), config.k)
        lenders = sources_of(target, config, data.markets)
        data = borrowing.with_checked_catalogues(data, target, lenders)
    session_inputs.require_memory(config, config.models, data)
    if config.centroid:
        session_inputs.require_memory(config, [inputs.CENTROID_MODEL], data)
    label = f"{session_inputs.label(data)} {config.target[0]}"
    found = Markets(data, small, flags_to_read(sources, reading))
    return Inputs(config, found, data.fingerprint(), label)


def _with_defaults(config: TransferConfig, known: Sequence[str], simulated: bool) -> TransferConfig:
    inputs.require_several(known)
    if not config.target and not simulated:
        raise InputError(f"Choose the market that borrows data with --target: {listed(known)}.")
    config = dataclasses.replace(
        config,
        target=match_markets(config.target or [session_inputs.DEFAULT_SIMULATED_MARKET], known),
        sources=match_markets(config.sources, known),
        fractions=tuple(sorted(config.fractions)),
    )
    borrowing.require_another(config.sources, config.target, known)
    models = session_inputs.models_of(config.models)
    if {*config.strategies} - {OWN} == {FINE_TUNED}:
        borrowing.require_network(models, "--models")
    if config.centroid is not None:
        return config
    several = any(len(sources_of(target, config, known)) > 1 for target in config.target)
    tells_apart = several and (not config.sources or SOURCE_ONLY in config.strategies)
    return dataclasses.replace(config, centroid=tells_apart and any(m.is_network for m in models))


def _too_small(config: TransferConfig, data: SessionData, target: str) -> bool:
    held_out = splits.share_of(len(data.sessions_in(target)), config.validation_share)
    return held_out < LEAST_VALIDATION_SESSIONS
