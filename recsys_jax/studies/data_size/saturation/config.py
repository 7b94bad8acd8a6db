"""The settings, and their check against the data."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from recsys_jax.datasets.session_data import SessionData
from recsys_jax.nextitem import splits
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.protocol import Model
from recsys_jax.nextitem.settings import LOSSES
from recsys_jax.options import option
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.studies import session_cells, session_inputs
from recsys_jax.studies.study import Inputs


@dataclasses.dataclass(frozen=True, kw_only=True)
class SaturationConfig(session_inputs.EvaluationConfig):
    """The settings of `saturation`."""

    market: tuple[str, ...] = option(
        (), "The markets to study, or all. By default the data's only one, or simulated Sweden."
    )
    models: tuple[str | Model, ...] = option(
        ("lstm", "markov", "markov_last", "popularity"), "The models to compare.", choices=MODELS
    )
    losses: tuple[str, ...] = option(
        (),
        f"Each network is trained with each loss. {session_cells.DEFAULT_LOSS}",
        choices=LOSSES,
    )
    fractions: tuple[float, ...] = option(
        splits.TEN_FRACTIONS, "Shares of the training sessions.", above=0, at_most=1
    )
    split: str = option(splits.RANDOM, f"What is held out: {splits.ABOUT}.", choices=splits.KINDS)


def prepare(
    config: SaturationConfig, sources: Sequence[Any], reading: ReadOptions
) -> Inputs[SaturationConfig, SessionData]:
    data = session_inputs.real_sessions(config, sources, reading)
    markets = session_inputs.chosen_markets(config.market, data)
    if data is None:
        config, data = session_inputs.simulate(
            config, markets, lambda scale: estimated_seconds(config, markets, scale), reading
        )
    data = session_inputs.splittable(
        data, markets, config.market, config.split, config.validation_share, min(config.fractions)
    )
    for market in data.markets:
        session_cells.require_memory_for(config.models, config.losses, config, data.only([market]))
    config = dataclasses.replace(
        config, market=data.markets, fractions=tuple(sorted(config.fractions))
    )
    return Inputs(config, data, data.fingerprint(), session_inputs.label(data))


def estimated_seconds(config: SaturationConfig, markets: Sequence[str], scale: float) -> float:
    whole = session_cells.simulated_seconds(config.models, config.losses, config, markets, scale)
    return whole * config.repeats * sum(config.fractions)
