"""Training to convergence, judged on a slice of the training sessions."""

from typing import NamedTuple

import numpy as np

from recsys_jax.datasets.sessions import Sessions
from recsys_jax.nextitem.carts import Carts
from recsys_jax.nextitem.trainer.scorer import NetworkScorer
from recsys_jax.seeds import generator

HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 5_000
PATIENCE_EPOCHS, PATIENCE_STEPS = 3, 150
# Smaller improvements are kept, but prolong training only once they add up to these.
_LEAST_FALL, _LEAST_RISE = 0.02, 1.01  # Of the loss, in nats; and of the gain, as a factor.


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


def judge(scorer: NetworkScorer, held_out: Sessions) -> tuple[float, float]:
    """Mean cross entropy, and mean discounted gain 1 / log2(1 + rank) with no cut-off."""
    carts = Carts.before_targets(held_out)
    loss, ranks = scorer.standing(carts, carts.items[carts.stops])
    return float(loss.mean()), float((1 / np.log2(1 + np.maximum(ranks, 1))).mean())


def updated(record: Record, loss: float, gain: float) -> Record:
    """Either figure counts as progress: the loss falls first, and the ranking peaks last."""
    best = max(gain, record.gain)
    if loss < record.loss_to_beat or gain > record.gain_to_beat:
        return Record(best, min(loss - _LEAST_FALL, record.loss_to_beat), best * _LEAST_RISE)
    return record._replace(gain=best, epochs_since_progress=record.epochs_since_progress + 1)


def has_converged(record: Record, steps_an_epoch: int) -> bool:
    """Patience counts steps too, since an epoch of a small sample is only a few."""
    waited = record.epochs_since_progress
    return waited >= PATIENCE_EPOCHS and waited * steps_an_epoch >= PATIENCE_STEPS


def is_improving(record: Record) -> bool:
    """Whether one of the last few epochs made progress."""
    return record.epochs_since_progress < PATIENCE_EPOCHS
