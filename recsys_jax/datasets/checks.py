"""Warnings for data that cannot support a study's conclusion. They hold no ids."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets.ratings import RatingData
from recsys_jax.datasets.session_data import SessionData
from recsys_jax.datasets.sessions import MAX_LENGTH, Sessions

FEW_VALIDATION_SESSIONS = 100
_SESSIONS_LOOKED_AT = 50_000
_LONG_SESSION, _LONG_SORTED_SHARE = 7, 0.08
_STRAY_SHARE = 0.01


def session_warnings(data: SessionData) -> list[str]:
    if not len(data.sessions):
        return []
    where = data.markets[0] if len(data.markets) == 1 and data.markets != ("all",) else data.name
    step = math.ceil(len(data.sessions) / _SESSIONS_LOOKED_AT)
    sample = data.sessions.take(np.arange(0, len(data.sessions), step))
    found = []
    if share := _share_sorted_by_id(sample, data.vocabulary.ids):
        found.append(
            f"In {where}, {share:.0%} of the items to predict are in sessions that are sorted by "
            "id. That order is probably an artefact of the export, and a model that learns it "
            "scores too well. Give the true order with --time_column, or add "
            "--shuffle_within_sessions."
        )
    if (share := _share_of_repeats(sample)) > 0.5:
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


def rating_warnings(data: RatingData) -> list[str]:
    if not len(data):
        return []
    found = []
    low, high = _usual_range(data.ratings)
    if strays := np.count_nonzero((data.ratings < low) | (data.ratings > high)):
        found.append(
            f"In {data.name}, stray ratings ({strays:,} of {len(data):,}) stretch the scale to "
            f"{data.ratings.min():g} to {data.ratings.max():g}, while the rest lie between "
            f"{low:g} and {high:g}. Correct them, or leave them out with "
            f"--keep='rating>={low:g},rating<={high:g}'."
        )
    if repeats := repeated_pairs(data):
        found.append(
            f"In {data.name}, {repeats:,} of {len(data):,} ratings repeat an earlier user-item "
            "pair. All are kept, so a pair may be both trained on and scored."
        )
    return found


def repeated_pairs(data: RatingData) -> int:
    pairs = data.users.astype(np.int64)
    pairs *= len(data.item_vocabulary)
    pairs += data.items
    pairs.sort()
    return int(np.count_nonzero(pairs[1:] == pairs[:-1]))


def _usual_range(ratings: np.ndarray) -> tuple[float, float]:
    """The scale without the few ratings that a wide gap parts from all the others."""
    values, counts = np.unique(ratings, return_counts=True)
    values, below = values.astype(np.float64), np.cumsum(counts)
    few = max(1, int(_STRAY_SHARE * len(ratings))) if len(ratings) >= 10 else 0
    low, high = np.searchsorted(below, [few, len(ratings) - 1 - few], side="right")
    if low == high:
        return values[0], values[-1]
    # On a short scale, such as 4 and 5 with a rare 1, a gap of a few points is no sign of a slip.
    widest = max(values[high] - values[low], 0.75 * abs(values[high]))
    gaps = np.flatnonzero(np.diff(values) > widest)
    first = max(gaps[gaps < low] + 1, default=0)
    last = min(gaps[gaps >= high], default=len(values) - 1)
    return values[first], values[last]


def _share_of_repeats(sessions: Sessions) -> float:
    pairs = np.sort(sessions.session_of_events().astype(np.int64) << 32 | sessions.items)
    return np.count_nonzero(pairs[1:] == pairs[:-1]) / sessions.target_count


def _share_sorted_by_id(sessions: Sessions, ids: pa.Array) -> float:
    """The share of targets in sessions sorted as text or as numbers, up or down; 0 if by chance."""
    events = sessions.events_with_a_next()
    session = sessions.session_of_events()[events]
    keys = pa.table({"length": pc.utf8_length(ids), "text": ids})
    targets, best = sessions.lengths - 1, 0.0
    for order in (["text"], ["length", "text"]):
        rank = np.argsort(pc.sort_indices(keys, [(key, "ascending") for key in order]).to_numpy())
        steps = rank[sessions.items[events + 1]] - rank[sessions.items[events]]
        changes = np.bincount(session[steps != 0], minlength=len(sessions))
        for wrong_way in (steps < 0, steps > 0):
            against = np.bincount(session[wrong_way], minlength=len(sessions))
            # A long session counts even if a few lines, such as postage, were added at its end.
            long_and_sorted = (changes >= _LONG_SESSION) & (against <= 0.1 * changes)
            in_order = (changes > 0) & (against == 0)
            share = targets[long_and_sorted | in_order].sum() / targets.sum()
            some_long = targets[long_and_sorted].sum() > _LONG_SORTED_SHARE * targets.sum()
            if (some_long and long_and_sorted.sum() >= 3) or _mostly(in_order, changes):
                best = max(best, share)
    return best


def _mostly(in_order: np.ndarray, changes: np.ndarray) -> bool:
    """Whether most sessions are sorted that chance would not sort: it sorts 1 in n! of n items."""
    one_in = np.cumprod(np.arange(1.0, MAX_LENGTH + 1))
    chance = 1 / one_in[np.minimum(changes[changes > 0], MAX_LENGTH - 1)]
    excess = np.count_nonzero(in_order) - chance.sum()
    return excess > max(3 * math.sqrt(np.sum(chance * (1 - chance))), 0.5 * np.sum(1 - chance))
