"""The settings, and their check against the data."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from recsys_jax.datasets.session_data import SessionData
from recsys_jax.errors import InputError
from recsys_jax.nextitem import splits
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.protocol import Model
from recsys_jax.nextitem.splits import RANDOM, TEMPORAL
from recsys_jax.options import option
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.studies import learning_curves, session_inputs
from recsys_jax.studies.data_size.sufficiency import subsets
from recsys_jax.studies.data_size.sufficiency.subsets import (
    CUSTOMERS,
    RECENCY,
    SESSIONS,
    Subsets,
)
from recsys_jax.studies.data_size.sufficiency.verdicts import FEWEST_SIZES, NARROWEST_SPAN
from recsys_jax.studies.session_inputs import EvaluationConfig
from recsys_jax.studies.study import Inputs

FRACTIONS = (0.05, 0.1, 0.2, 0.3, 0.6, 1.0)
PILOT_SIZES, PILOT_RATIO = 7, 1.5
# Of the results, by the way of reducing.
FURTHER_COLUMNS = (
    ("customers", pa.int64()),
    *((name, pa.float64()) for name in ("days", "accuracy_stayed", "accuracy_left")),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SufficiencyConfig(EvaluationConfig):
    """The settings of `sufficiency`."""

    market: tuple[str, ...] = option(
        (), "The markets to study, or all. By default the data's only one, or simulated Sweden."
    )
    models: tuple[str | Model, ...] = option(
        ("counts", "markov_last"), "Each model gets its own verdict.", choices=MODELS
    )
    tolerance: float = option(
        0.05, "The share of accuracy that may be given up: 0.05 is 5% of it.", above=0, below=1
    )
    reduce_by: str = option(
        SESSIONS,
        "What is given up: random sessions, whole customers, or all but the most recent sessions. "
        "For how many days of orders to keep, use `retention`.",
        choices=(SESSIONS, CUSTOMERS, RECENCY),
    )
    split: str | None = option(
        None,
        "Validate on random sessions or on the latest. By default random, but temporal for "
        "--reduce_by=recency.",
        choices=(RANDOM, TEMPORAL),
    )
    pilot: float | None = option(
        None,
        "Train on no more than this share of the sessions, such as 0.3, and forecast the accuracy "
        "on all of them.",
        above=0,
        below=1,
    )
    fractions: tuple[float, ...] = option(
        (),
        "Shares of the training sessions, to which 1 (or the pilot's share) is added. By default "
        f"{','.join(f'{fraction:g}' for fraction in FRACTIONS)}, or with --pilot {PILOT_SIZES} "
        f"shares that grow by a factor of {PILOT_RATIO}. The verdict always rests on those.",
        above=0,
        at_most=1,
    )
    repeats: int = option(
        3, "Runs of each cell, each with a new split and new weights.", at_least=1, at_most=1000
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reduce_by == RECENCY and self.split == RANDOM:
            raise InputError(
                "--reduce_by=recency validates on the latest sessions, so it cannot go with "
                "--split=random. Leave out --split."
            )
        if self.pilot and (largest := max(self.fractions, default=0)) > self.pilot:
            raise InputError(
                f"--fractions has {largest:g}, but --pilot={self.pilot:g} trains on no more than "
                f"{self.pilot:g}. Lower --fractions, or leave one of the two out."
            )

    def usual_fractions(self) -> tuple[float, ...]:
        if not self.pilot:
            return FRACTIONS
        smaller = (self.pilot / PILOT_RATIO**step for step in range(1, PILOT_SIZES))
        return (*(float(f"{share:.2g}") for share in smaller), self.pilot)

    def filled_in(self) -> "SufficiencyConfig":
        """With the defaults that depend on other settings."""
        usual = self.usual_fractions()
        return dataclasses.replace(
            self,
            split=self.split or (TEMPORAL if self.reduce_by == RECENCY else RANDOM),
            fractions=tuple(sorted({*(self.fractions or usual), self.pilot or 1.0})),
        )


def prepare(
    config: SufficiencyConfig, sources: Sequence[Any], reading: ReadOptions
) -> Inputs[SufficiencyConfig, SessionData]:
    config = config.filled_in()
    config.require_free((*learning_curves.COLUMNS, *FURTHER_COLUMNS))
    config, data, markets = session_inputs.sessions_of(config, config.market, sources, reading)
    share, smallest = config.validation_share, config.fractions[0]
    data = session_inputs.splittable(data, markets, config.market, RANDOM, share, smallest)
    data = _reducible(config, data)
    for market in data.markets:
        session_inputs.require_memory(config, config.models, data.only([market]))
    config = dataclasses.replace(config, market=data.markets)
    return Inputs(config, data, data.fingerprint(), session_inputs.label(data))


def _reducible(config: SufficiencyConfig, data: SessionData) -> SessionData:
    def require(market: str) -> None:
        subsets_of(config, own := data.only([market]))
        session_inputs.require_longer_catalogue(market, len(own.vocabulary), config.k)

    lacking = (
        f"with too few items, or too few customers or dates for --reduce_by={config.reduce_by},"
    )
    return session_inputs.passing(data, data.markets, config.market, require, lacking)


def trained_fractions(config: SufficiencyConfig, reduced: Sequence[Subsets]) -> list[float]:
    """Those asked for and, if they are enough for a verdict, the usual ones that it rests on."""
    asked = config.fractions
    if len(asked) < FEWEST_SIZES or asked[-1] < NARROWEST_SPAN * asked[0]:
        return list(asked)
    usual = (f for f in config.usual_fractions() if all(len(one.fraction(f)) for one in reduced))
    return sorted({*asked, *usual})


def subsets_of(config: SufficiencyConfig, data: SessionData) -> list[Subsets]:
    """One for each repeat of a market, or an error that says what the data lacks."""
    assert config.split
    market, way, smallest = data.markets[0], (config.reduce_by, config.split), config.fractions[0]
    subsets.require_columns(data, *way)
    splits.require_split(data, config.split, config.validation_share, smallest)
    found = [
        subsets.reduce(data, *way, config.validation_share, config.seed, repeat)
        for repeat in range(config.repeats)
    ]
    if not all(len(one.fraction(smallest)) for one in found):
        raise InputError(
            f"Market {market!r} has too few customers, or too large ones: fraction {smallest:g} "
            "holds no whole customer. Use larger --fractions, or check --customer_column."
        )
    return found
