"""Accuracy, coverage and novelty (Paper A, section 3.3), with MRR and NDCG."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from recsys_jax.datasets.sessions import Sessions
from recsys_jax.monitor import UNMONITORED, Monitor
from recsys_jax.nextitem.carts import Carts, Ranking
from recsys_jax.nextitem.protocol import Scorer

_CARTS_AT_ONCE = 16_384


class Predictions(NamedTuple):
    """Every next-item prediction of a validation set."""

    shown: np.ndarray  # [items]: how often each was recommended
    ranks: np.ndarray  # [predictions]: the target's place from 1, and inf beyond k
    item_counts: np.ndarray  # [items]: in the whole market; 0 outside its catalogue


def accuracy(made: Predictions) -> float:
    return float(np.isfinite(made.ranks).mean())


def coverage(made: Predictions) -> float:
    """Equation 6."""
    return float(np.count_nonzero(made.shown) / np.count_nonzero(made.item_counts))


def novelty(made: Predictions) -> float:
    """Equation 7, with the popularity of equation 1."""
    surprise = np.log(made.item_counts.max() / np.maximum(made.item_counts, 1))
    return float(np.average(surprise, weights=made.shown))


def mrr(made: Predictions) -> float:
    return float((1 / made.ranks).mean())


def ndcg(made: Predictions) -> float:
    return float((1 / np.log2(1 + made.ranks)).mean())


METRICS: dict[str, Callable[[Predictions], float]] = {
    metric.__name__: metric for metric in (accuracy, coverage, novelty, mrr, ndcg)
}


def target_ranks(ranking: Ranking, targets: np.ndarray, k: int) -> np.ndarray:
    """The target comes after every item that ties with it, which takes the best k + 1 to see."""
    is_target = ranking.items == targets[:, None]
    own = np.where(is_target, ranking.scores, -np.inf).max(axis=1, keepdims=True)
    ranks = (ranking.scores >= own).sum(axis=1)
    return np.where(is_target.any(axis=1) & (ranks <= k), ranks, np.inf)


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    metrics: dict[str, float]
    hits: np.ndarray  # uint8 [sessions]: kept so that intervals can resample whole sessions


def evaluate(
    scorer: Scorer,
    validation: Sessions,
    item_counts: np.ndarray,
    k: int,
    monitor: Monitor = UNMONITORED,
) -> Evaluation:
    """Ranks the market's whole catalogue: the items whose count is not zero."""
    allowed, carts = item_counts > 0, Carts.before_targets(validation)
    listed = min(k + 1, int(allowed.sum()))
    shown, ranks = np.zeros(len(allowed), np.int64), []
    for index, piece in enumerate(carts.pieces(_CARTS_AT_ONCE)):
        monitor.update(index * _CARTS_AT_ONCE / len(carts))
        ranking = scorer.rank(piece, listed, allowed)
        shown += np.bincount(ranking.items[:, :k].ravel(), minlength=len(allowed))
        ranks.append(target_ranks(ranking, piece.items[piece.stops], k))
    made = Predictions(shown, np.concatenate(ranks), item_counts)
    first_predictions = validation.offsets[:-1] - np.arange(len(validation))
    hits = np.add.reduceat(np.isfinite(made.ranks), first_predictions, dtype=np.uint8)
    return Evaluation({name: metric(made) for name, metric in METRICS.items()}, hits)
