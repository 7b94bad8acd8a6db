"""The settings, and their check against the data."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from recsys_jax.datasets.ratings import RatingData
from recsys_jax.datasets.session_data import SessionData, match_markets
from recsys_jax.datasets.simulated_markets import MARKETS, simulate_markets
from recsys_jax.datasets.simulated_ratings import SHAPES, simulate_ratings
from recsys_jax.errors import InputError
from recsys_jax.files import user_path
from recsys_jax.options import Options, option
from recsys_jax.readers.account import Account
from recsys_jax.readers.columns import RATINGS, SESSIONS
from recsys_jax.readers.conditions import Condition
from recsys_jax.readers.export import check_export_name
from recsys_jax.readers.loading import load
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.studies.session_inputs import cut
from recsys_jax.studies.study import Inputs

SIMULATED_SCALE = 0.02


@dataclasses.dataclass(frozen=True, kw_only=True)
class DescribeConfig(Options):
    """The settings of `describe`."""

    market: tuple[str, ...] = option((), "The markets to describe and export. By default, all.")
    kind: str | None = option(
        None, "What the data holds, if its columns leave a doubt.", choices=(SESSIONS, RATINGS)
    )
    export: str | None = option(None, "A CSV file to write the prepared data to.")
    seed: int = option(0, "The seed of simulated ratings.", at_least=0)


Loaded = tuple[SessionData | RatingData, Account | None]


def prepare(
    config: DescribeConfig, sources: Sequence[Any], reading: ReadOptions
) -> Inputs[DescribeConfig, Loaded]:
    if config.export is not None:
        check_export_name(user_path(config.export))
    data: SessionData | RatingData
    account = None
    if sources and isinstance(sources[0], SessionData | RatingData):
        data = sources[0]
    elif sources:
        data, account = load(sources[0], reading, config.kind)
        for condition in map(Condition.parse, reading.keep):
            account.rename(condition.reason, condition.without_ids(reading).reason)
    elif config.kind == RATINGS:
        data = simulate_ratings("simulated_films", SHAPES["films"], config.seed)
    else:
        names = match_markets(config.market or ["all"], list(MARKETS))
        data = cut(simulate_markets(names, SIMULATED_SCALE), reading)
    if config.market:
        if isinstance(data, RatingData):
            raise InputError(f"{data.name} holds ratings, which have no market. Drop --market.")
        data = data.only(match_markets(config.market, data.markets))
    return Inputs(config, (data, account), data.fingerprint(), data.name)
