"""What a model has learned from, so that it is never scored on that."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from recsys_jax.datasets import copies
from recsys_jax.datasets.calendar_days import DAY, YEAR, days_of, iso
from recsys_jax.datasets.session_data import SessionData
from recsys_jax.datasets.sessions import Sessions
from recsys_jax.errors import InputError
from recsys_jax.seeds import digest
from recsys_jax.serving.saved_model import SavedModel

_FEWEST_LATER = 20  # Sessions, where others had to be left out.


def record_of(data: SessionData) -> dict[str, Any]:
    """What a saved model keeps of its data. It tells nothing of a single order's contents."""
    parts = [part for part in (data, data.one_item_orders) if part]
    times = [t for part in parts for t in (part.times, part.end_times) if t is not None]
    last = np.fmax.reduce(np.concatenate([[np.nan], *times]))
    markets = [np.arange(len(data.sessions)), *map(data.sessions_in, data.markets)]
    return {
        "fingerprints": sorted({_fingerprint(data, some) for some in markets}),
        "last_time": None if np.isnan(last) else float(last),
    }


def _fingerprint(data: SessionData, chosen: np.ndarray) -> str:
    """Of the sessions' first two items, which neither their order nor --max_length changes."""
    starts = data.sessions.offsets[chosen]
    used, pairs = np.unique(data.sessions.items[[starts, starts + 1], ...], return_inverse=True)
    first, second = pairs.reshape(2, -1).astype(np.int64)
    return digest(data.vocabulary.take(used).fingerprint(), np.sort(first << 32 | second))


def is_verified(saved: SavedModel, data: SessionData) -> bool:
    """Whether times can show which sessions of `data` the model never saw."""
    dated = data.times is not None and not np.isnan(data.times).all()
    return dated and saved.config.get("trained_on", {}).get("last_time") is not None


def unseen_by(saved: SavedModel, data: SessionData, asked: np.ndarray, market: str) -> np.ndarray:
    """Those of the `asked` sessions that the model may be scored on."""
    record = saved.config.get("trained_on", {})
    if not is_verified(saved, data):
        whole = [
            np.arange(len(data.sessions)),
            data.sessions_in(market) if market in data.markets else asked,
        ]
        if any(_fingerprint(data, some) in record.get("fingerprints", ()) for some in whole):
            raise InputError(
                f"The saved model was trained on {data.name}, so a score on it would mean nothing. "
                "Give other sessions, or leave out --model_dir to fit and score on a split."
            )
        return asked
    assert data.times is not None
    later = asked[data.times[asked] > (last := record["last_time"])]
    if len(later) < min(len(asked), _FEWEST_LATER):
        ended = iso(days_of(np.array(last)).item()) if last > YEAR * DAY else f"time {last:g}"
        raise InputError(
            f"The saved model was trained on sessions up to {ended}, and only {len(later):,} of "
            f"the {len(asked):,} to score in {data.name} are later, which is too few. Give later "
            "sessions, or leave out --model_dir to fit and score on a split."
        )
    return later


def may_have_learned(saved: SavedModel, data: SessionData, market: str, max_length: int) -> bool:
    """A saved model keeps no sessions, but it counted at least their items, and some exactly."""
    sessions = data.sessions.first(max_length)
    if market in data.markets:
        sessions = sessions.take(data.sessions_in(market))
    counts = sessions.item_counts(len(data.vocabulary))
    own = saved.vocabularies["items"].encode(data.vocabulary.ids.to_pylist())
    learned = np.append(saved.arrays["item_counts"], 0)[own]
    return bool((counts <= learned).all() and (counts == learned)[counts > 0].any())


def copies_of_test(data: SessionData, test: SessionData) -> np.ndarray:
    """Whether each training session is a copy of a test session."""
    if data.times is None or test.times is None:
        return np.zeros(len(data.sessions), bool)
    both = Sessions.concatenate([data.sessions, _in_items_of(data, test)])
    theirs, persons = test.persons_among(data), None
    if data.persons is not None and theirs is not None:
        persons = np.append(data.persons, theirs)
    originals = copies.originals(both, np.append(data.times, test.times), persons)
    return np.isin(originals[: len(data.sessions)], originals[len(data.sessions) :])


def count_twins(data: SessionData, test: SessionData, asked: np.ndarray) -> int:
    """Test sessions that are in `data` with the same id and items, which only hints at a copy."""
    if data.session_ids is None or test.session_ids is None:
        return 0
    twins = pc.index_in(test.session_ids, data.session_ids).fill_null(-1).to_numpy()
    tested = _in_items_of(data, test)
    pairs = ((data.sessions[twins[s]], tested[s]) for s in asked if twins[s] >= 0)
    return sum(np.array_equal(learned, whole[: len(learned)]) for learned, whole in pairs)


def _in_items_of(data: SessionData, test: SessionData) -> Sessions:
    own = data.vocabulary.encode(test.vocabulary.ids.to_pylist())
    return Sessions(own[test.sessions.items], test.sessions.offsets)
