"""Each market's part of a data set with one vocabulary: its sessions and its items."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from recsys_jax.datasets.session_data import ALL_MARKETS, SessionData, market_key
from recsys_jax.errors import InputError
from recsys_jax.nextitem import splits
from recsys_jax.nextitem.protocol import Size
from recsys_jax.seeds import generator

SAME_IDS = "Give a product the same id in every market, or name such a column with --item_column."


def require_several(markets: Sequence[str]) -> None:
    if len(markets) < 2:
        which = "" if markets[0] == ALL_MARKETS else f" ({markets[0]})"
        raise InputError(
            f"The data has a single market{which}, and this study needs two or more. If a column "
            "tells the markets apart, name it with --market_column."
        )


def warned(data: SessionData, warning: str) -> SessionData:
    return dataclasses.replace(data, warnings=(*data.warnings, warning))


def size(data: SessionData) -> Size:
    return Size(len(data.sessions), data.sessions.target_count, len(data.vocabulary))


def item_counts(data: SessionData, market: str) -> np.ndarray:
    """Over all the market's sessions: its catalogue and its popularity."""
    return data.take(data.sessions_in(market)).item_counts()


def isolated(data: SessionData) -> list[str]:
    """The markets that have no item in common with any other."""
    sold = np.array([item_counts(data, market) > 0 for market in data.markets])
    shared = sold.sum(axis=0) > 1
    return [market for market, own in zip(data.markets, sold, strict=True) if not own[shared].any()]


def split(data: SessionData, market: str, share: float, seed: int, repeat: int) -> splits.Split:
    """The split that every study makes of this market, as indices of the whole data's sessions."""
    sessions = data.sessions_in(market)
    within = splits.random_split(len(sessions), share, seed, market, repeat)
    return splits.Split(sessions[within.training], sessions[within.validation])


def shuffled(data: SessionData, market: str, seed: int, repeat: int) -> np.ndarray:
    """All the market's sessions, so that every prefix is a random sample."""
    rng = generator("sample", seed, market_key(market), repeat)
    return rng.permutation(data.sessions_in(market))
