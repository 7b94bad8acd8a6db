"""The config fields and the data that every next-item study starts from."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from recsys_jax import devices
from recsys_jax.datasets import simulated_markets
from recsys_jax.datasets.checks import session_warnings
from recsys_jax.datasets.session_data import ALL_MARKETS, SessionData, market_key, match_markets
from recsys_jax.engines import EngineOptions
from recsys_jax.errors import InputError, listed
from recsys_jax.nextitem.protocol import Size
from recsys_jax.nextitem.settings import ModelSettings
from recsys_jax.nextitem.splits import RANDOM, VALIDATION_SHARE, require_split
from recsys_jax.options import option
from recsys_jax.readers.loading import load_sessions
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.runs.runner import Run

DEFAULT_SIMULATED_MARKET = "sweden"
SIMULATED_MARKETS = tuple(sorted(simulated_markets.MARKETS))
_UNCUT = ReadOptions()
_CPU_SCALES = (0.05, 0.03, 0.02, 0.01, 0.005, 0.002)
_CPU_BUDGET_SECONDS = 300.0  # Of one core's estimated work, which leaves room for slower cores.
_SIMULATED_TARGETS_A_SESSION = 3.5


@dataclasses.dataclass(frozen=True, kw_only=True)
class SessionConfig(ModelSettings, EngineOptions):
    seed: int = option(0, "Sets the splits and the initial weights.")
    scale: float | None = option(
        None,
        "Shrinks simulated markets' sessions and catalogues. By default 1 on an accelerator, and "
        "on a CPU a size that takes under five minutes.",
        at_least=simulated_markets.SMALLEST_SCALE,
        at_most=1,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluationConfig(SessionConfig):
    k: int = option(4, "Length of a list of recommendations.", at_least=1, at_most=1000)
    repeats: int = option(
        1, "Runs of each cell, each with a new split and new weights.", at_least=1, at_most=1000
    )
    validation_share: float = option(
        VALIDATION_SHARE, "Share of a market's sessions kept for validation.", above=0, below=1
    )


Config = TypeVar("Config", bound=SessionConfig)


def real_sessions(
    config: SessionConfig, sources: Sequence[Any], reading: ReadOptions
) -> SessionData | None:
    """The user's data, or None if there is none and it is to be simulated."""
    if not sources:
        return None
    if config.scale not in (None, 1):
        raise InputError(
            "--scale shrinks simulated markets only, and your data is used whole. Leave it out; "
            "--fractions trains on a part."
        )
    source = sources[0]
    return (
        cut(source, reading) if isinstance(source, SessionData) else load_sessions(source, reading)
    )


def cut(data: SessionData, reading: ReadOptions) -> SessionData:
    """For data that is simulated or already loaded, which only a given --max_length shortens."""
    if reading.max_length == ReadOptions.max_length:
        return data
    return dataclasses.replace(data, sessions=data.sessions.first(reading.max_length))


def chosen_markets(wanted: Sequence[str], real: SessionData | None) -> tuple[str, ...]:
    """The markets that the user named. With none named, the only one there is."""
    if real is None:
        return match_markets(wanted or [DEFAULT_SIMULATED_MARKET], SIMULATED_MARKETS)
    if not wanted and len(real.markets) > 1:
        raise InputError(
            f"The data has {len(real.markets)} markets. Choose with --market: "
            f"{listed(real.markets)}."
        )
    return match_markets(wanted or real.markets, real.markets)


def large_enough(
    data: SessionData,
    markets: Sequence[str],
    named: Sequence[str],
    config: EvaluationConfig,
    smallest_fraction: float,
) -> SessionData:
    return splittable(data, markets, named, RANDOM, config.validation_share, smallest_fraction)


def splittable(
    data: SessionData,
    markets: Sequence[str],
    named: Sequence[str],
    split: str,
    share: float,
    smallest_fraction: float = 1,
) -> SessionData:
    def require(market: str) -> None:
        require_split(data.only([market]), split, share, smallest_fraction)

    failing = "with too few sessions" if split == RANDOM else f"that --split={split} cannot divide"
    return passing(data, markets, named, require, failing)


def passing(
    data: SessionData,
    markets: Sequence[str],
    named: Sequence[str],
    require: Callable[[str], object],
    failing: str,
) -> SessionData:
    """These markets alone. One that is refused is an error if it was named, and else left out."""
    refusals = {}
    for market in markets:
        try:
            require(market)
        except InputError as error:
            refusals[market] = error
    by_name = set(map(market_key, named))
    for market, refusal in refusals.items():
        if market_key(market) in by_name or len(refusals) == len(markets):
            raise refusal
    data = data.only([market for market in markets if market not in refusals])
    if not refusals:
        return data
    left_out = f"Markets {failing} are left out: {listed(refusals)}."
    return dataclasses.replace(data, warnings=(*data.warnings, left_out))


def simulated_size(market: str, scale: float) -> Size:
    plan = simulated_markets.MARKETS[market]
    sessions = round(plan.sessions * scale)
    return Size(sessions, round(sessions * _SIMULATED_TARGETS_A_SESSION), round(plan.items * scale))


def simulate(
    config: Config,
    markets: Sequence[str],
    seconds_at: Callable[[float], float],
    reading: ReadOptions = _UNCUT,
) -> tuple[Config, SessionData]:
    """The config with its scale filled in, and the markets at that scale.

    `seconds_at(scale)` is the study's estimated work. It is a formula and no measurement, so the
    same command picks the same scale on every CPU.
    """
    scale = config.scale
    if scale is None and devices.on_cpu():
        affordable = (s for s in _CPU_SCALES if seconds_at(s) <= _CPU_BUDGET_SECONDS)
        scale = next(affordable, _CPU_SCALES[-1])
    scale = scale or 1.0
    data = cut(simulated_markets.simulate_markets(markets, scale), reading)
    return dataclasses.replace(config, scale=scale), data


def announce(config: SessionConfig, data: SessionData, run: Run) -> None:
    """Says whether the data is simulated, and warns of what it cannot support."""
    if data.simulated and config.scale:
        share = "full size" if config.scale == 1 else f"{config.scale:.1%} of full size"
        run.say(f"No --data, so the markets are simulated, at --scale={config.scale:g} ({share}).")
    run.warn(*data.warnings, *session_warnings(data))


def short_catalogue_warnings(market: str, items: int, k: int) -> list[str]:
    text = f"a list of {k} holds all {items} items, so every model is always right. Lower --k."
    return [f"{in_market(market)}, {text}"] if k >= items else []


def label(data: SessionData) -> str:
    """For the name of a run folder."""
    source = "simulated" if data.simulated else data.name
    return f"{source} {data.markets[0]}" if len(data.markets) == 1 else source


def in_market(market: str) -> str:
    """The start of a sentence."""
    return "In this data" if market == ALL_MARKETS else f"In {market}"
