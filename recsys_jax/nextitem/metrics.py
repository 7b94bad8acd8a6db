"""Accuracy, coverage and novelty (Paper A, section 3.3), with MRR and NDCG."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Array = Any  # Of JAX or NumPy. Naming the first would import it.


class Predictions(NamedTuple):
    """What the metrics need to know of C predictions, each a list of k out of V items.

    `predictions` makes one from scores. The arrays may be JAX's or NumPy's.

    Attributes:
        shown: How many of the lists held each item, `[V]`.
        ranks: Each target's place in its list, `[C]`. It is 1 for the best, and inf beyond k.
        item_counts: How often each item occurs in the market, `[V]`. The items above 0 are its
            catalogue.
    """

    shown: Array
    ranks: Array
    item_counts: Array


# What one prediction adds to a metric, from its target's rank. Intervals are made from these.
GAINS: dict[str, Callable[[Array], Array]] = {
    "accuracy": lambda ranks: ranks < np.inf,
    "mrr": lambda ranks: 1 / ranks,
    "ndcg": lambda ranks: 1 / ranks.__array_namespace__().log2(1 + ranks),
}


def surprise(item_counts: Array) -> Array:
    """Minus the log of each item's popularity."""
    xp = item_counts.__array_namespace__()
    return xp.log(item_counts.max() / xp.maximum(item_counts, 1))


def accuracy(made: Predictions) -> Array:
    """Returns the share of the targets that were among the k recommended items.

    `made` is a `Predictions`, and the result a scalar. It is also known as the hit rate, HR@k.
    """
    return GAINS["accuracy"](made.ranks).mean()


def coverage(made: Predictions) -> Array:
    """Returns the share of the catalogue that was ever recommended (Paper A's equation 6).

    `made` is a `Predictions`, and the result a scalar.
    """
    return (made.shown > 0).sum() / (made.item_counts > 0).sum()


def novelty(made: Predictions) -> Array:
    """Returns minus the mean log popularity of the recommended items (Paper A's equation 7).

    An item's popularity is its count divided by the largest count (equation 1), so rarer items
    give a higher value. `made` is a `Predictions`, and the result a scalar.
    """
    return (surprise(made.item_counts) * made.shown).sum() / made.shown.sum()


def mrr(made: Predictions) -> Array:
    """Returns the mean reciprocal rank: the mean of `1 / rank`, with 0 for a target beyond k.

    `made` is a `Predictions`, and the result a scalar.
    """
    return GAINS["mrr"](made.ranks).mean()


def ndcg(made: Predictions) -> Array:
    """Returns NDCG: the mean of `1 / log2(1 + rank)`, with 0 for a target beyond k.

    `made` is a `Predictions`, and the result a scalar.
    """
    return GAINS["ndcg"](made.ranks).mean()


METRICS: dict[str, Callable[[Predictions], Array]] = {
    metric.__name__: metric for metric in (accuracy, coverage, novelty, mrr, ndcg)
}
