"""Predicts the gain from pooling a source with the target, from the target's training sessions.

It cross-validates `markov_last` on pooled counts. That takes seconds, and it weighs a source's
size, range and habits together, in the unit that matters.
"""

from collections.abc import Sequence

import numpy as np

from recsys_jax.datasets.sessions import Sessions
from recsys_jax.monitor import UNMONITORED, Monitor
from recsys_jax.nextitem import metrics
from recsys_jax.nextitem.carts import Carts
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.protocol import Training

FOLDS = 10
ENOUGH_PREDICTIONS = 50_000  # No further fold is scored after these.


def predicted_gains(
    training: Sessions,
    used: int,
    sources: Sequence[Sessions],
    k: int,
    monitor: Monitor = UNMONITORED,
) -> np.ndarray:
    """For each source, the gain in top-k accuracy over the first `used` training sessions alone."""
    catalogue = np.unique(training.items)
    # Items that the target does not sell are never asked about nor recommended: one id does.
    training, *sources = (_renumbered(sessions, catalogue) for sessions in (training, *sources))
    allowed = np.arange(len(catalogue) + 1) < len(catalogue)
    folds = min(FOLDS, len(training))
    fold_of = np.arange(len(training)) % folds
    hits, predictions = np.zeros(1 + len(sources)), 0
    for fold in range(folds):
        held_out = training.take(np.flatnonzero(fold_of == fold))
        own = training.take(np.flatnonzero(fold_of[:used] != fold))
        for index, parts in enumerate([[own], *([own, source] for source in sources)]):
            monitor.update((fold + index / len(hits)) / folds)
            hits[index] += _hits(Sessions.concatenate(parts), held_out, allowed, k)
        predictions += held_out.target_count
        if predictions >= ENOUGH_PREDICTIONS:
            break
    return (hits[1:] - hits[0]) / predictions


def _renumbered(sessions: Sessions, catalogue: np.ndarray) -> Sessions:
    number = np.full(max(catalogue[-1], sessions.items.max()) + 1, len(catalogue), np.int32)
    number[catalogue] = np.arange(len(catalogue))
    return Sessions(number[sessions.items], sessions.offsets)


def _hits(counted: Sessions, held_out: Sessions, allowed: np.ndarray, k: int) -> int:
    if not len(counted):
        return 0
    scorer = MODELS["markov_last"].fit(Training(sessions=counted, catalogue_size=len(allowed)))
    carts = Carts.before_targets(held_out)
    ranking = scorer.rank(carts, min(k + 1, int(allowed.sum())), allowed)
    return int(np.isfinite(metrics.target_ranks(ranking, carts.items[carts.stops], k)).sum())
