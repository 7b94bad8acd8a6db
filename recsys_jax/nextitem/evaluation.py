"""The one evaluator: the predictions that test sessions ask for, and how a scorer answers them.

Shapes: P predictions, S test sessions, K lengths of a list, V items of the model. Each prediction
has a cart of its own, unless whole orders are asked for: then each order has one, which is empty.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from recsys_jax.datasets.session_data import NOBODY
from recsys_jax.datasets.sessions import Sessions, ranges
from recsys_jax.datasets.vocabulary import UNKNOWN
from recsys_jax.monitor import UNMONITORED, Monitor
from recsys_jax.nextitem import metrics
from recsys_jax.nextitem.carts import Carts, Ranking
from recsys_jax.nextitem.past import with_a_past
from recsys_jax.nextitem.protocol import Scorer

_ENTRIES_AT_ONCE = 200_000


class Questions(NamedTuple):
    carts: Carts  # Of known items alone, so some may be empty.
    targets: np.ndarray  # [P]: `UNKNOWN` for an item that the model does not know
    sessions: np.ndarray  # [P], ascending

    @classmethod
    def of(
        cls,
        sessions: Sessions,
        last_only: bool = False,
        longest_cart: int | None = None,
        times: np.ndarray | None = None,
        customers: np.ndarray | None = None,
    ) -> "Questions":
        """`sessions` hold the model's indices, and `UNKNOWN` for the items that it lacks."""
        asked, items = Carts.before_targets(sessions, last_only), sessions.items
        session = sessions.session_of_events()[asked.stops]
        known_before = np.concatenate([[0], np.cumsum(items != UNKNOWN)])
        carts = Carts(
            items[items != UNKNOWN],
            known_before[asked.starts],
            known_before[asked.stops],
            *(None if values is None else values[session] for values in (times, customers)),
        )
        carts = carts.latest(longest_cart) if longest_cart else carts
        return cls(carts, items[asked.stops], session)

    @classmethod
    def of_orders(
        cls, orders: Sessions, times: np.ndarray | None, customers: np.ndarray | None
    ) -> "Questions":
        carts = Carts.empty(len(orders), times, customers)
        return cls(carts, orders.items, orders.session_of_events())

    @property
    def cart_of(self) -> np.ndarray:
        """[P], ascending."""
        count = len(self.targets)
        return np.arange(count) if len(self.carts) == count else self.sessions

    def take(self, chosen: np.ndarray) -> "Questions":
        return Questions(self.carts.take(chosen), self.targets[chosen], self.sessions[chosen])

    def also_of_strangers(self) -> "Questions":
        """Each is asked twice in a row, and the second time without its customer."""
        twice = self.take(np.arange(len(self.targets)).repeat(2))
        if twice.carts.customers is not None:
            twice.carts.customers[1::2] = NOBODY
        return twice


class Evaluation(NamedTuple):
    ranks: np.ndarray  # [P]: the target's place from 1, and inf beyond the longest list
    lists: np.ndarray  # [carts, the largest k]: the recommended items, best first
    metrics: list[dict[str, float]]  # [K]


def evaluate(
    scorer: Scorer,
    questions: Questions,
    item_counts: np.ndarray,
    ks: Sequence[int],
    training_counts: np.ndarray | None = None,
    monitor: Monitor = UNMONITORED,
) -> Evaluation:
    """Ranks all items whose count is not zero. A stranger's empty cart gets the best sellers."""
    allowed, count, longest = item_counts > 0, len(questions.carts), max(ks)
    popularity = item_counts if training_counts is None else training_counts
    items = int(allowed.sum())
    ranks, targets = (
        np.empty(len(questions.targets)),
        np.bincount(questions.cart_of, minlength=count),
    )
    first_target = np.cumsum(targets) - targets
    lists = np.empty((count, min(longest, items)), np.min_scalar_type(len(allowed)))
    depth = min(longest + 1, items)
    for asked, ranking in _rankings(scorer, questions.carts, depth, allowed, popularity):
        monitor.update(asked[0] / count)
        own = ranges(first_target[asked], targets[asked])
        each = Ranking(*(array.repeat(targets[asked], axis=0) for array in ranking))
        ranks[own] = _target_ranks(each, questions.targets[own], longest)
        lists[asked] = ranking.items[:, :longest]

    def measured(k: int) -> dict[str, float]:
        shown = sum(np.bincount(column, minlength=len(allowed)) for column in lists.T[:k])
        made = metrics.Predictions(shown, within(ranks, k), item_counts)
        return {name: float(metric(made)) for name, metric in metrics.METRICS.items()}

    return Evaluation(ranks, lists, [measured(k) for k in ks])


def within(ranks: np.ndarray, k: int) -> np.ndarray:
    """The ranks that a list of `k` would give."""
    return np.where(ranks <= k, ranks, np.inf)


def by_session(
    lists: np.ndarray, sessions: np.ndarray, item_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """[S] each: a session's summed novelty, and the part of the coverage that it alone adds.

    Intervals need them, since they treat each test session as one draw.
    """
    count, surprise = sessions[-1] + 1, metrics.surprise(item_counts)
    novelty = np.zeros(count)
    # The first and the last session in which each item was shown.
    first, last = np.full(len(item_counts), count), np.full(len(item_counts), -1)
    for shown in lists.T:
        novelty += np.bincount(sessions, surprise[shown], count)
        np.minimum.at(first, shown, sessions)
        np.maximum.at(last, shown, sessions)
    sole = np.bincount(first[first == last], minlength=count)
    return novelty / lists.shape[1], sole / np.count_nonzero(item_counts)


def _target_ranks(ranking: Ranking, targets: np.ndarray, k: int) -> np.ndarray:
    """The target comes after every item that ties with it, which takes the best k + 1 to see."""
    is_target = ranking.items == targets[:, None]
    own = np.where(is_target, ranking.scores, -np.inf).max(axis=1, keepdims=True)
    ranks = (ranking.scores >= own).sum(axis=1)
    return np.where(is_target.any(axis=1) & (ranks <= k), ranks, np.inf)


def _rankings(
    scorer: Scorer, carts: Carts, k: int, allowed: np.ndarray, training_counts: np.ndarray
) -> Iterator[tuple[np.ndarray, Ranking]]:
    popular = np.argsort(np.where(allowed, -training_counts, 1), kind="stable")[:k]
    at_once = max(512, _ENTRIES_AT_ONCE // k // 512 * 512)
    for start in range(0, len(carts), at_once):
        asked = np.arange(start, min(start + at_once, len(carts)))
        some = carts.take(asked)
        is_empty = (some.lengths == 0) & ~with_a_past(scorer, some)
        if len(filled := asked[~is_empty]):
            yield filled, scorer.rank(carts.take(filled), k, allowed)
        if len(empty := asked[is_empty]):
            items = np.tile(popular, (len(empty), 1))
            yield empty, Ranking(items, training_counts[items])
