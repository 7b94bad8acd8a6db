"""Warnings for data that cannot support a study's conclusion. They hold no ids."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets.session_data import SessionData
from recsys_jax.datasets.sessions import MAX_LENGTH, Sessions

FEW_VALIDATION_SESSIONS = 100
_SESSIONS_LOOKED_AT = 50_000
# The share is chosen to suit the manual's data sets, so they are no independent test of it.
_LONG_SESSION, _LONG_SORTED_SHARE = 7, 0.08
MARKETS_CHECKED, _LARGE_MARKET = 20, 10 * FEW_VALIDATION_SESSIONS


def order_warnings(data: SessionData) -> list[str]:
    """Of sessions that are sorted by id: in each large market, or else in all together."""
    sizes = np.bincount(data.market_of, minlength=len(data.markets))
    largest = np.argsort(-sizes, kind="stable")[:MARKETS_CHECKED] if len(sizes) > 1 else ()
    found = [
        warning
        for market in largest
        if sizes[market] >= _LARGE_MARKET
        for warning in _sorted(data, np.flatnonzero(data.market_of == market), data.markets[market])
    ]
    return found or _sorted(data, np.arange(len(data.sessions)), _where(data))


def session_warnings(data: SessionData) -> list[str]:
    if not len(data.sessions):
        return []
    where, every = _where(data), np.arange(len(data.sessions))
    found = _sorted(data, every, where)
    if (share := _share_of_repeats(_sample(data, every))) > 0.5:
        found.append(
            f"In {where}, {share:.0%} of the items to predict repeat an earlier item of their "
            "session, so accuracy mostly measures repetition."
        )
    counts = data.sessions.item_counts(len(data.vocabulary))
    if (share := np.sum(counts == 1) / np.count_nonzero(counts)) > 0.5:
        found.append(
            f"In {where}, {share:.0%} of the items are seen only once, which is too little to "
            "learn them from. Use more data, or coarser ids with --item_column."
        )
    return found


def validation_warnings(market: str, validation_sessions: int) -> list[str]:
    if validation_sessions >= FEW_VALIDATION_SESSIONS:
        return []
    return [
        f"The validation set of market {market} is tiny (sessions: {validation_sessions}), so its "
        "figures are mostly noise. Use more data, a larger --validation_share or more --repeats."
    ]


def _share_of_repeats(sessions: Sessions) -> float:
    pairs = np.sort(sessions.session_of_events().astype(np.int64) << 32 | sessions.items)
    return np.count_nonzero(pairs[1:] == pairs[:-1]) / sessions.target_count


def _where(data: SessionData) -> str:
    return data.markets[0] if len(data.markets) == 1 and data.markets != ("all",) else data.name


def _sample(data: SessionData, chosen: np.ndarray) -> Sessions:
    return data.sessions.take(chosen[:: math.ceil(len(chosen) / _SESSIONS_LOOKED_AT)])


def _sorted(data: SessionData, chosen: np.ndarray, where: str) -> list[str]:
    sample = _sample(data, chosen)
    targets = (sample.lengths - 1)[sorted_by_id(sample, data.vocabulary.ids)].sum()
    if not targets:
        return []
    return [
        f"In {where}, {targets / sample.target_count:.0%} of the items to predict are in sessions "
        "that are sorted by id. That order is probably an artefact of the export, and a model "
        "that learns it scores too well. Give the true order with --time_column, or add "
        "--shuffle_within_sessions."
    ]


def sorted_by_id(sessions: Sessions, ids: pa.Array) -> np.ndarray:
    """Whether each session is sorted, as text or as numbers, up or down. None is if by chance."""
    events, used = sessions.events_with_a_next(), np.flatnonzero(sessions.item_counts(len(ids)))
    session = sessions.session_of_events()[events]
    before, after = sessions.items[events], sessions.items[events + 1]
    keys = pa.table({"length": pc.utf8_length(ids.take(used)), "text": ids.take(used)})
    changes = np.bincount(session[before != after], minlength=len(sessions))
    targets, best = sessions.lengths - 1, np.zeros(len(sessions), bool)
    rank = np.zeros(len(ids), np.int32)
    for order in (["text"], ["length", "text"]):
        places = pc.sort_indices(keys, [(key, "ascending") for key in order]).to_numpy()
        rank[used[places]] = np.arange(len(used))
        falls = np.bincount(session, rank[after] < rank[before], len(sessions))
        for against in (falls, changes - falls):
            # A long session counts even if a few lines, such as postage, were added at its end.
            long_and_sorted = (changes >= _LONG_SESSION) & (against <= 0.1 * changes)
            in_order = (changes > 0) & (against == 0)
            some_long = targets[long_and_sorted].sum() > _LONG_SORTED_SHARE * targets.sum()
            if (some_long and long_and_sorted.sum() >= 3) or _mostly(in_order, changes):
                best = max(best, long_and_sorted | in_order, key=lambda one: targets[one].sum())
    return best


def _mostly(in_order: np.ndarray, changes: np.ndarray) -> bool:
    """Whether most sessions are sorted that chance would not sort: it sorts 1 in n! of n items."""
    one_in = np.cumprod(np.arange(1.0, MAX_LENGTH + 1))
    chance = 1 / one_in[np.minimum(changes[changes > 0], MAX_LENGTH - 1)]
    excess = np.count_nonzero(in_order) - chance.sum()
    return excess > max(3 * math.sqrt(np.sum(chance * (1 - chance))), 0.5 * np.sum(1 - chance))
