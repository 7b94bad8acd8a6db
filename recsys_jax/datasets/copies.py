"""Sessions that stand in the data more than once, whole or as a beginning of one another."""

import numpy as np

from recsys_jax.datasets.sessions import MIN_LENGTH, Sessions
from recsys_jax.seeds import generator


def originals(
    sessions: Sessions, times: np.ndarray | None, persons: np.ndarray | None
) -> np.ndarray:
    """For each session, the index of one that stands for all its copies. Most are their own.

    Copies begin at the same time, and agree as far as the shorter goes. Unless the times are
    dates to the second, they also have the same customer.
    """
    alone = np.arange(len(sessions))
    if times is None or not len(alone):
        return alone
    if persons is None or np.mean((times > 1e8) & (times % 60 > 0)) > 0.5:
        persons = np.zeros(len(alone))
    found = _matched(sessions, times, persons)
    if not (count := np.count_nonzero(found != alone)):
        return alone
    # Where times are whole days, strangers place equal orders. As many do so on different days.
    by_chance = _matched(sessions, generator("copies").permutation(times), persons)
    expected = np.count_nonzero(by_chance != alone)
    return found if count > expected + 4 * np.sqrt(expected) else alone


def _matched(sessions: Sessions, times: np.ndarray, persons: np.ndarray) -> np.ndarray:
    found = np.arange(len(sessions))
    usable = np.flatnonzero((sessions.lengths >= MIN_LENGTH) & ~np.isnan(times))
    starts = sessions.offsets[usable]
    keys = np.stack([times[usable], persons[usable], *sessions.items[[starts, starts + 1], ...]])
    order = np.lexsort(keys)
    group = np.cumsum(np.diff(keys[:, order], prepend=np.nan).any(axis=0))
    shared = np.bincount(group)[group] > 1
    candidates = zip(group[shared].tolist(), usable[order[shared]].tolist(), strict=True)
    # Sorted, a session is followed at once by all those that begin with it.
    first = (-1, b"", -1)
    for one in sorted((g, sessions[index].tobytes(), index) for g, index in candidates):
        if one[0] != first[0] or not one[1].startswith(first[1]):
            first = one
        found[one[2]] = first[2]
    return found
