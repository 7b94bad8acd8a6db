"""Whether a session id stands for several sessions, as when each store starts again at 1."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from recsys_jax.readers.dates import DAY
from recsys_jax.readers.grouping import lengths_of
from recsys_jax.readers.ids import MISSING
from recsys_jax.readers.session_keys import combined

MOST = 0.5
DATES = "dates"
_WORTH_A_WARNING = 0.02
_SESSIONS_LOOKED_AT = 100_000
_OVERNIGHT = DAY / 4  # A shorter session that runs past midnight is one session.


class Scope(NamedTuple):
    """A column within which an id may be unique."""

    noun: str  # such as "customers"
    codes: np.ndarray
    sure: bool  # whether one session never has two values


class Reuse(NamedTuple):
    share: float  # of the sessions with several rows
    noun: str
    columns: list[str]  # those that tell the sessions apart
    leaves_baskets: bool  # whether adding them to the id leaves sessions of several rows


def days_within(times: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Codes for the days, all the same in a session that is over by the next morning."""
    long = np.fmax.reduceat(times, starts) - np.fmin.reduceat(times, starts) >= _OVERNIGHT
    days = np.zeros(len(times), np.int32)
    if long.any():
        rows = np.repeat(long, lengths_of(starts, len(times))) & np.isfinite(times)
        days[rows] = np.minimum(times[rows] // DAY - np.nanmin(times) // DAY, 2**31 - 1)
    return days


def find_reuse(scopes: Mapping[str, Scope], starts: np.ndarray, any_share: bool) -> Reuse | None:
    """`scopes` are by header, the likeliest first. `any_share` counts even one odd session."""
    found: Reuse | None = None
    scopes = {name: scope for name, scope in scopes.items() if _varies(scope.codes, starts)}
    if not scopes:
        return None
    lengths = lengths_of(starts, len(next(iter(scopes.values())).codes))
    looked_at = np.arange(len(starts)) % -(-len(starts) // _SESSIONS_LOOKED_AT) == 0
    rows = np.flatnonzero(np.repeat(looked_at, lengths))
    sessions = np.repeat(np.arange(looked_at.sum()), lengths[looked_at])
    while scopes:
        parts = {name: combined([sessions, s.codes[rows] + 1]) for name, s in scopes.items()}
        name = max(parts, key=lambda one: parts[one].max())
        scope = scopes.pop(name)
        share, baskets = _split(sessions, parts[name], scope.sure)
        least = 0 if any_share and scope.sure else _WORTH_A_WARNING
        if share <= (MOST if scope.noun == DATES and not found else least):
            continue
        if found and baskets:
            found.columns.append(name)
        elif not found and (baskets or scope.sure):
            found = Reuse(share, scope.noun, [name], baskets)
        else:
            continue
        sessions = parts[name]
    return found


def _varies(codes: np.ndarray, starts: np.ndarray) -> bool:
    changes = np.append(False, (codes[1:] != codes[:-1]) & (codes[1:] != MISSING))
    changes[starts] = False
    return bool(changes.any())


def _split(sessions: np.ndarray, parts: np.ndarray, sure: bool) -> tuple[float, bool]:
    """The share of sessions that fall into parts, and whether those look like sessions too."""
    owner = np.zeros(parts.max() + 1, np.int64)
    owner[parts] = sessions
    rows, sizes, split = np.bincount(sessions), np.bincount(parts), np.bincount(owner) > 1
    if not split.any():
        return 0.0, False
    # By rows too: a few ids that everyone uses can hold most of a file.
    share = max(split[rows > 1].mean(), rows[split].sum() / rows[rows > 1].sum())
    baskets = split[owner] & (sizes > 1)
    surplus = baskets.sum() - len(np.unique(owner[baskets]))
    enough = surplus >= (1 if sure else 2) and 3 * sizes[baskets].sum() > rows[split].sum()
    return float(share), bool(enough)
