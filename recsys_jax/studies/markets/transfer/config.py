"""The settings, and their check against the data."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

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
from recsys_jax.studies.markets import inputs
from recsys_jax.studies.session_inputs import EvaluationConfig
from recsys_jax.studies.study import Inputs

STRATEGIES = OWN, SOURCE_ONLY, POOLED, FINE_TUNED = "own", "source_only", "pooled", "fine_tuned"
BORROWING = (POOLED, FINE_TUNED)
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
        "Train on the target alone, on as many sessions of a source alone, on both together, or "
        "on the source and then the target.",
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


def can_fine_tune(model: Model) -> bool:
    return model.is_network and model.restore is not None


def sources_of(target: str, config: TransferConfig, markets: Sequence[str]) -> list[str]:
    return [market for market in config.sources or markets if market != target]


def prepare(
    config: TransferConfig, sources: Sequence[Any], reading: ReadOptions
) -> Inputs[TransferConfig, SessionData]:
    config.require_free(COLUMNS)
    data = session_inputs.real_sessions(config, sources, reading)
    known = data.markets if data else session_inputs.SIMULATED_MARKETS
    every_target = ALL_MARKETS in map(market_key, config.target)
    config = _with_defaults(config, known, simulated=data is None)
    involved = {*config.target, *(config.sources or known)}
    markets = [market for market in known if market in involved]
    if data is None:
        config, data = session_inputs.simulate(config, markets, reading)
    data = data.only(markets)
    if every_target:
        config, data = _without_small_targets(config, data)
    for target in config.target:
        _require_sessions(config, data, target)
        data = _with_checked_catalogues(config, data, target)
    session_inputs.require_memory(config, config.models, data)
    if config.centroid:
        session_inputs.require_memory(config, [inputs.CENTROID_MODEL], data)
    label = f"{session_inputs.label(data)} {config.target[0]}"
    return Inputs(config, data, data.fingerprint(), label)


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
    if len(config.sources) == 1 and config.sources[0] in config.target:
        raise InputError(
            f"--sources names only {config.sources[0]}, which cannot borrow from itself. Name "
            f"another market: {listed(sources_of(config.sources[0], TransferConfig(), known))}."
        )
    models = session_inputs.models_of(config.models)
    if {*config.strategies} - {OWN} == {FINE_TUNED} and not any(map(can_fine_tune, models)):
        raise InputError(
            "fine_tuned has a meaning only for networks, and --models has none. Add one, such as "
            "lstm, or use the strategy pooled."
        )
    if config.centroid is not None:
        return config
    several = any(len(sources_of(target, config, known)) > 1 for target in config.target)
    tells_apart = several and (not config.sources or SOURCE_ONLY in config.strategies)
    return dataclasses.replace(config, centroid=tells_apart and any(m.is_network for m in models))


def _validation_sessions(config: TransferConfig, data: SessionData, target: str) -> int:
    return splits.share_of(len(data.sessions_in(target)), config.validation_share)


def _without_small_targets(
    config: TransferConfig, data: SessionData
) -> tuple[TransferConfig, SessionData]:
    """If all are too small, the largest stays, to be refused with its figures."""
    counts = {target: _validation_sessions(config, data, target) for target in config.target}
    kept = [target for target, count in counts.items() if count >= LEAST_VALIDATION_SESSIONS]
    if small := [target for target in counts if target not in kept]:
        data = session_inputs.warned(
            data,
            f"These markets have fewer than {LEAST_VALIDATION_SESSIONS} validation sessions (see "
            f"--validation_share), so they are sources only: {listed(small)}.",
        )
    kept = kept or [max(counts, key=counts.__getitem__)]
    return dataclasses.replace(config, target=tuple(kept)), data


def _require_sessions(config: TransferConfig, data: SessionData, target: str) -> None:
    count, held_out = len(data.sessions_in(target)), _validation_sessions(config, data, target)
    if held_out < LEAST_VALIDATION_SESSIONS:
        enough = math.ceil(100 * LEAST_VALIDATION_SESSIONS / count) / 100
        cure = "No --validation_share leaves enough to train on: give more data"
        if enough <= 0.5:
            cure = f"Raise --validation_share to {enough:g} or more, or give more data"
        raise InputError(
            f"Target {target!r} has {held_out} validation sessions out of {count:,}, and it takes "
            f"{LEAST_VALIDATION_SESSIONS} to tell a gain from noise. {cure}."
        )
    splits.require_sessions(count, config.validation_share, config.all_fractions[0], target)


def _with_checked_catalogues(config: TransferConfig, data: SessionData, target: str) -> SessionData:
    sold = data.item_counts(target) > 0
    sources = sources_of(target, config, data.markets)
    apart = [s for s in sources if not data.item_counts(s)[sold].any()]
    if not apart:
        return data
    text = f"{target} has no item in common with {listed(apart)}, so there is nothing to borrow"
    if apart == sources:
        raise InputError(f"{text}. {inputs.SAME_IDS}")
    return session_inputs.warned(data, f"{text} from there.")
