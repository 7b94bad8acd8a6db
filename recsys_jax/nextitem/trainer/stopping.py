"""When training stops, judged on a slice of the training sessions, and what a fit records."""

from typing import NamedTuple

import numpy as np

from recsys_jax.datasets.sessions import Sessions
from recsys_jax.seeds import generator

HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 5_000
PATIENCE_EPOCHS, PATIENCE_STEPS = 3, 150
# Smaller improvements are kept, but prolong training only once they add up to these. They were
# set on Online Retail UK, where stricter ones took three times as long for the same accuracy.
_LEAST_FALL, _LEAST_RISE = 0.02, 1.01  # Of the loss, in nats; and of the gain, as a factor.
_STILL_FALLING = 0.001  # Of the training loss, over the last epoch.
_BEYOND_POPULARITY, _LONGEST_PLATEAU = 1.25, 6000  # As a factor of its gain; and in steps.


class History(NamedTuple):
    loss: np.ndarray  # The mean training loss of a target, in each epoch.
    gain: np.ndarray  # On the held-out sessions, or NaN without them: see `NetworkScorer.judge`.
    cut_short: bool  # It reached its epoch limit while it was still improving.
    seconds: float  # In a group, the fit's share of the time.


class Record(NamedTuple):
    """The best held-out gain so far, and the figures that would count as progress."""

    gain: float = -np.inf
    loss_to_beat: float = np.inf
    gain_to_beat: float = -np.inf
    epochs_since_progress: int = 0


def held_out_count(sessions: int) -> int:
    return min(MOST_HELD_OUT, max(1, round(HELD_OUT_SHARE * sessions)))


def held_out_first(sessions: int, seed: int) -> np.ndarray:
    return generator("held out", seed).permutation(sessions)


def set_aside(sessions: Sessions, seed: int) -> tuple[Sessions, Sessions]:
    """The sessions to train on and those to judge on. A lone session has to serve as both."""
    if len(sessions) == 1:
        return sessions, sessions
    order = held_out_first(len(sessions), seed)
    count = held_out_count(len(sessions))
    return sessions.take(order[count:]), sessions.take(order[:count])


def updated(record: Record, loss: float, gain: float) -> Record:
    """Either figure counts as progress: the loss falls first, and the ranking peaks last."""
    best = max(gain, record.gain)
    if loss < record.loss_to_beat or gain > record.gain_to_beat:
        return Record(best, min(loss - _LEAST_FALL, record.loss_to_beat), best * _LEAST_RISE)
    return record._replace(gain=best, epochs_since_progress=record.epochs_since_progress + 1)


def has_converged(record: Record, steps_an_epoch: int, patience: int | None = None) -> bool:
    """By default patience counts steps too, since an epoch of a small sample is only a few."""
    waited = record.epochs_since_progress
    if patience:
        return waited >= patience
    return waited >= PATIENCE_EPOCHS and waited * steps_an_epoch >= PATIENCE_STEPS


def popularity_gain(sessions: Sessions, held_out: Sessions, catalogue_size: int) -> float:
    """The held-out gain of ranking the items by their counts in `sessions`."""
    counts, targets = sessions.item_counts(catalogue_size), held_out.events_with_a_next() + 1
    ranks = catalogue_size - np.searchsorted(np.sort(counts), counts[held_out.items[targets]])
    return float((1 / np.log2(1 + ranks)).sum() / max(len(ranks), 1))


def is_on_first_plateau(record: Record, of_popularity: float, loss: np.ndarray, steps: int) -> bool:
    """An LSTM first learns popularity, and then seems to stand still for hundreds of steps.

    Only its training `loss` shows that it is on its way, so stopping there would be far too early.
    """
    is_beyond = record.gain > _BEYOND_POPULARITY * of_popularity
    return not is_beyond and steps < _LONGEST_PLATEAU and still_falling(loss)


def is_improving(record: Record, patience: int | None = None) -> bool:
    """Whether one of the last few epochs made progress."""
    return record.epochs_since_progress < (patience or PATIENCE_EPOCHS)


def still_falling(loss: np.ndarray) -> bool:
    """One epoch cannot show that the loss has stopped falling."""
    return len(loss) < 2 or bool(loss[-2] - loss[-1] > _STILL_FALLING * abs(loss[-2]))
