"""Intervals from resampling whole sessions, since the predictions of one session go together."""

from collections.abc import Sequence

import numpy as np

RESAMPLES = 1000
CONFIDENCE = 0.95
_DRAWS_AT_ONCE = 2_000_000


def times_drawn(sessions: int, rng: np.random.Generator) -> np.ndarray:
    """How often each session occurs in one resample of the same size."""
    return np.bincount(rng.integers(sessions, size=sessions), minlength=sessions)


def resampled_accuracies(
    hits: Sequence[np.ndarray] | np.ndarray,
    targets: np.ndarray,
    rng: np.random.Generator,
    resamples: int = RESAMPLES,
) -> np.ndarray:
    """[resamples, trials], from `hits` [trials, sessions] and each session's number of `targets`.

    All trials see the same resampled sessions, so the difference of two columns is paired.
    The draws depend on `rng` and the number of sessions alone, not on the trials.
    """
    counted = np.vstack([*hits, targets], dtype=np.float64).T
    at_once = max(1, _DRAWS_AT_ONCE // len(targets))
    blocks = (range(resamples)[first : first + at_once] for first in range(0, resamples, at_once))
    totals = np.concatenate(
        [np.array([times_drawn(len(targets), rng) for _ in b], float) @ counted for b in blocks]
    )
    return totals[:, :-1] / totals[:, -1:]


def interval(resampled: np.ndarray) -> np.ndarray:
    """The low and the high end [2, ...] of the central 95% along the first axis."""
    return np.quantile(resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)
