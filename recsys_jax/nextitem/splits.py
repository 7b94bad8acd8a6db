"""Validation sessions, and nested fractions of the rest (Paper A, section 3.1)."""

from typing import NamedTuple

import numpy as np

from recsys_jax.datasets.session_data import market_key
from recsys_jax.errors import InputError
from recsys_jax.seeds import generator

VALIDATION_SHARE = 1 / 11
TEN_FRACTIONS = tuple(tenths / 10 for tenths in range(1, 11))


class Split(NamedTuple):
    """Indices of sessions. Every fraction is a prefix of `training`."""

    training: np.ndarray
    validation: np.ndarray

    def fraction(self, fraction: float) -> np.ndarray:
        return self.training[: share_of(len(self.training), fraction)]


def share_of(count: int, share: float) -> int:
    return int(count * share + 1e-6)  # 0.7 * 10 is a little under 7.


def random_split(count: int, share: float, seed: int, market: str, repeat: int) -> Split:
    order = generator("split", seed, market_key(market), repeat).permutation(count)
    held_out = share_of(count, share)
    return Split(order[held_out:], order[:held_out])


def require_sessions(count: int, share: float, smallest_fraction: float, market: str) -> None:
    held_out = share_of(count, share)
    if not held_out:
        lack, cure = "none is left for validation", "raise --validation_share"
    elif not share_of(count - held_out, smallest_fraction):
        lack, cure = f"fraction {smallest_fraction:g} holds none", "use larger --fractions"
    else:
        return
    raise InputError(
        f"Market {market!r} has too few sessions: {count:,} with two or more items, so {lack}. "
        f"Give more data, or {cure}."
    )
