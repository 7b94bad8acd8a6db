"""What every next-item study starts from: its config's fields, its data and its learners."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import pyarrow as pa

from recsys_jax import devices
from recsys_jax.datasets import products, simulated_markets
from recsys_jax.datasets.checks import session_warnings
from recsys_jax.datasets.session_data import ALL_MARKETS, SessionData, market_key, match_markets
from recsys_jax.datasets.simulated_shop import simulate_orders
from recsys_jax.engines import Engine, EngineOptions
from recsys_jax.errors import InputError, listed
from recsys_jax.nextitem.models import model_of
from recsys_jax.nextitem.protocol import Model, Size, asked_for
from recsys_jax.nextitem.settings import LARGE_CATALOGUE, LARGE_FOR_HYBRID, ModelSettings
from recsys_jax.nextitem.splits import RANDOM, VALIDATION_SHARE, require_split
from recsys_jax.options import option
from recsys_jax.readers import product_list
from recsys_jax.readers.loading import load_sessions
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.runs.runner import Run
from recsys_jax.studies.fits import NO_LOSS, Learner
from recsys_jax.studies.held_out import OFFERED_TO_METRICS
from recsys_jax.studies.product_lists import with_list

DEFAULT_SIMULATED_MARKET = "sweden"
SIMULATED_MARKETS = tuple(sorted(simulated_markets.MARKETS))
CPU_SCALE = 0.02  # Small enough for `transfer`, which trains on all the markets.
_WELL_COVERED = 0.5  # Of the sold items, by a product list.
DEFAULT_LOSS: str = (
    f"By default cross_entropy, or sampled_softmax above {LARGE_CATALOGUE:,} items "
    f"({LARGE_FOR_HYBRID:,} for hybrid)."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SessionConfig(ModelSettings, EngineOptions):
    seed: int = option(0, "Sets the splits and the initial weights.")
    scale: float | None = option(
        None,
        "Shrinks simulated markets' sessions and catalogues. By default 1 on an accelerator, and "
        f"{CPU_SCALE} on a CPU.",
        at_least=simulated_markets.SMALLEST_SCALE,
        at_most=1,
    )
    products: Any = option(  # noqa: RUF009
        None, f"{product_list.HELP} By default that in a folder from `minimize`, unless it is none."
    )

    def __post_init__(self) -> None:
        if isinstance(self.products, os.PathLike):
            object.__setattr__(self, "products", os.fspath(self.products))
        if isinstance(self.products, str) and not self.products:
            raise InputError("--products is empty. Give it a file, or leave it out.")
        super().__post_init__()


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScoringConfig(SessionConfig):
    metrics: Mapping[str, Callable] | None = option(
        None,
        "Metrics of your own: a mapping from a column's name to `f(recommended, targets)`, which "
        "gets item indices `[N, k]` and `[N]` and returns a number.",
        flag=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(metrics := {} if self.metrics is None else self.metrics, Mapping):
            raise InputError("`metrics` maps names to functions, as in {'mine': mine}.")
        for name, metric in metrics.items():
            if not (isinstance(name, str) and name and callable(metric)):
                raise InputError(f"`metrics` maps names to functions, not {name!r} to {metric!r}.")
            asked_for(metric, 2, OFFERED_TO_METRICS, f"The metric {name!r}")

    def require_free(self, columns: Sequence[tuple[str, Any]]) -> None:
        """Refuses a metric that has the name of one of the study's `columns`."""
        if taken := [name for name, _ in columns if name in (self.metrics or ())]:
            raise InputError(f"The results have a column {taken[0]!r}. Name your metric otherwise.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluationConfig(ScoringConfig):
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
    if not sources and config.products is not None:
        raise InputError(
            "--products describes the items of --data, and there is none. Give --data."
        )
    if not sources:
        return None
    if config.scale not in (None, 1):
        raise InputError(
            "--scale shrinks simulated markets only, and your data is used whole. Leave it out; "
            "--fractions trains on a part."
        )
    source = sources[0]
    data = (
        cut(source, reading) if isinstance(source, SessionData) else load_sessions(source, reading)
    )
    return with_list(data, config.products, source, reading)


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
    left_out = f"Markets {failing} are left out: {listed(refusals)}."
    return warned(data, left_out) if refusals else data


def simulate(
    config: Config, markets: Sequence[str], reading: ReadOptions
) -> tuple[Config, SessionData]:
    """The config with its scale filled in, and the markets at that scale."""
    scale = config.scale or (CPU_SCALE if devices.on_cpu() else 1.0)
    data = cut(simulated_markets.simulate_markets(markets, scale), reading)
    return dataclasses.replace(config, scale=scale), data


def sessions_of(
    config: Config, wanted: Sequence[str], sources: Sequence[Any], reading: ReadOptions
) -> tuple[Config, SessionData, tuple[str, ...]]:
    """The user's data or else simulated data, and the `wanted` among its markets."""
    data = real_sessions(config, sources, reading)
    markets = chosen_markets(wanted, data)
    if data is None:
        config, data = simulate(config, markets, reading)
    return config, data, markets


def models_of(given: Sequence[str | Model]) -> list[Model]:
    models = list(map(model_of, given))
    if len({model.name for model in models}) < len(models):
        raise InputError("Two of the models have the same name. Give each its own.")
    return models


def first_with_customers(given: Sequence[str | Model]) -> str | None:
    """The name of a model that needs to know whose each order is."""
    return next((model.name for model in map(model_of, given) if model.uses_customers), None)


def simulated_shop(reading: ReadOptions) -> SessionData:
    """Unlike the simulated markets, it has dates and customers."""
    data = load_sessions(simulate_orders(), ReadOptions(max_length=reading.max_length))
    return dataclasses.replace(data, name="a made-up shop", simulated=True)


def learners_of(
    config: SessionConfig, models: Sequence[str | Model], items: int, losses: Sequence[str] = ()
) -> list[Learner]:
    """Each network with each loss, and each other model once."""

    def losses_of(model: Model) -> Sequence[str]:
        if model.loss or not model.is_network:
            return [model.loss or NO_LOSS]
        return losses or ["sampled_softmax" if items > model.large_catalogue else "cross_entropy"]

    def engine_of(model: Model) -> Engine:
        return Engine() if model.on_host else config.chosen_engine()

    return [
        Learner(model, loss, model.settings_from(config), engine_of(model))
        for model in models_of(models)
        for loss in losses_of(model)
    ]


def require_memory(
    config: SessionConfig,
    models: Sequence[str | Model],
    data: SessionData,
    losses: Sequence[str] = (),
) -> None:
    """Refuses, before any training, a model that could not train on all of `data`."""
    size = Size(len(data.sessions), data.sessions.target_count, len(data.vocabulary))
    for learner in learners_of(config, models, size.items, losses):
        devices.require_memory(
            learner.demand(size).memory,
            f"Training {learner.label} on {size.items:,} items",
            "Lower --embedding_size, --hidden_size or --batch_size, use the sampled_softmax loss, "
            "or keep fewer items.",
            learner.model.on_host,
        )


def warned(data: SessionData, *warnings: str) -> SessionData:
    return dataclasses.replace(data, warnings=(*data.warnings, *warnings))


def results_table(
    rows: Sequence[Mapping[str, Any]], columns: Sequence[tuple[str, Any]], config: ScoringConfig
) -> pa.Table:
    """The user's metrics come after the study's own `columns`."""
    own = [(name, pa.float64()) for name in config.metrics or ()]
    return pa.Table.from_pylist(rows, pa.schema([*columns, *own]))


def announce(config: SessionConfig, data: SessionData, run: Run) -> None:
    """Says whether the data is simulated, and warns of what it cannot support."""
    if data.simulated and config.scale:
        size = "full size" if config.scale == 1 else f"{config.scale:.1%} of full size"
        run.say(f"No --data, so the markets are simulated, at --scale={config.scale:g} ({size}).")
    run.warn(*data.warnings, *session_warnings(data))
    given = getattr(config, "models", [getattr(config, "model", "popularity")])
    if (name := first_with_customers(given)) and (data.persons is None or data.times is None):
        run.warn(
            f"The data does not say who ordered and when, so to {name} everyone is a stranger."
        )
    if data.products:
        covered, text = products.coverage(data.products, data.vocabulary)
        (run.warn if covered < _WELL_COVERED else run.say)(text)
        if config.products is not None and not any(
            m.uses_products or "products" in m.asks for m in map(model_of, given)
        ):
            run.warn("No model here learns from the product list. `counts` does.")


def short_catalogue_warnings(market: str, items: int, k: int) -> list[str]:
    text = f"a list of {k} holds all {items} items, so every model is always right. Lower --k."
    return [f"{in_market(market)}, {text}"] if k >= items else []


def require_longer_catalogue(market: str, items: int, k: int) -> None:
    """For a study whose answer is a verdict."""
    for text in short_catalogue_warnings(market, items, k):
        raise InputError(text)


def label(data: SessionData) -> str:
    """For the name of a run folder."""
    source = "simulated" if data.simulated else data.name
    return f"{source} {data.markets[0]}" if len(data.markets) == 1 else source


def in_market(market: str) -> str:
    """The start of a sentence."""
    return "In this data" if market == ALL_MARKETS else f"In {market}"
