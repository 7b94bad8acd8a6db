"""Lists of items from factors, and their recall. All of it is NumPy, so serving needs no JAX."""

from typing import NamedTuple

import numpy as np

NO_ITEM = -1
# What a model knows of a rating: that it was not trained on, is given, or is a good one.
UNSEEN, RATED, LIKED = 0, 1, 2
_SCORES_AT_ONCE = 2**22
_HEAD = 256


def lowest_liked(ratings: np.ndarray) -> float:
    """4 of 5, or 8 of 10. Where few reach that, as with counts of plays, the top fifth is liked."""
    low, high = float(ratings.min()), float(ratings.max())
    return min(low + 0.75 * (high - low), float(np.quantile(ratings, 0.8, method="lower")))


def graded(ratings: np.ndarray, liked_from: float) -> np.ndarray:
    return np.where(ratings >= np.float32(liked_from), LIKED, RATED).astype(np.int8)


class Histories(NamedTuple):
    """User u has rated `items[starts[u] : starts[u + 1]]`, and each rating has a grade."""

    starts: np.ndarray
    items: np.ndarray
    grades: np.ndarray

    @classmethod
    def of(cls, users: np.ndarray, items: np.ndarray, grades: np.ndarray, size: int) -> "Histories":
        order, counts = np.argsort(users, kind="stable"), np.bincount(users, minlength=size)
        return cls(np.append(0, counts.cumsum()), items[order], grades[order].astype(np.int8))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    @property
    def users(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def take(self, users: np.ndarray) -> "Histories":
        """A user of -1 has rated nothing."""
        lengths = np.where(users < 0, 0, self.starts[users + 1] - self.starts[users])
        starts = np.append(0, lengths.cumsum())
        at = np.repeat(self.starts[users] - starts[:-1], lengths) + np.arange(starts[-1])
        return Histories(starts, self.items[at], self.grades[at])

    def trained_on(self) -> "Histories":
        kept = self.grades != UNSEEN
        return Histories.of(
            self.users[kept], self.items[kept], self.grades[kept], len(self.lengths)
        )


class Ranker(NamedTuple):
    """Factors for ranking V items. A user's are computed from what they rated, and not stored.

    The F factors are those of a few views of the ratings, and then four of popularity.
    """

    items: np.ndarray  # [V, F]
    widths: np.ndarray  # [views]: how many of the factors each has.
    weights: np.ndarray  # [views, V, 3]: what a rating of an item counts for, by its grade.
    # [3, F]: a gain for each factor, its slope in the log of a user's number of ratings, and the
    # factors of a user who has none.
    gains: np.ndarray
    tuned_counts: np.ndarray  # [2]: the fewest and the most ratings for which the gains hold.

    def codes(self, histories: Histories) -> tuple[np.ndarray, np.ndarray]:
        """Each user's factors before the gains, [U, F], and number of ratings trained on."""
        import scipy.sparse  # Slow to import, and --help loads this module.

        shape = len(histories.lengths), len(self.items)
        counts = np.bincount(histories.users[histories.grades != UNSEEN], minlength=shape[0])
        codes, ends = np.ones((shape[0], self.items.shape[1]), np.float32), self.widths.cumsum()
        for weights, start, end in zip(self.weights, ends - self.widths, ends, strict=True):
            values = weights[histories.items, histories.grades]
            rated = scipy.sparse.csr_array((values, histories.items, histories.starts), shape)
            codes[:, start:end] = rated @ self.items[:, start:end] / (counts[:, None] + 2)
        codes[:, -1] = 1 / (np.clip(counts, *self.tuned_counts) + 2)
        return codes, counts

    def activity(self, counts: np.ndarray) -> np.ndarray:
        return np.log1p(np.clip(counts, *self.tuned_counts), dtype=np.float32)

    def users(self, histories: Histories) -> np.ndarray:
        """[U, F]. A user's score of an item is the product of their factors."""
        (codes, counts), (gain, slope, newcomer) = self.codes(histories), self.gains
        codes *= gain + slope * self.activity(counts)[:, None]
        return np.where(counts[:, None] > 0, codes, newcomer)


def best_items(
    users: np.ndarray, items: np.ndarray, order: np.ndarray, rated: Histories, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each user's k unrated items of the largest product, and those products, [U, k].

    Only the items of `order` are allowed, and the earlier wins a tie. A list that is
    short ends in `NO_ITEM`.
    """
    k, place = min(k, len(order)), np.full(len(items), NO_ITEM)
    place[order] = np.arange(len(order))
    best, best_scores = np.full((len(users), k), NO_ITEM), np.zeros((len(users), k), users.dtype)
    table, step = items[order], max(_SCORES_AT_ONCE // max(len(order), 1), 128)
    for start in range(0, len(users) if k else 0, step):
        scores = users[start : start + step] @ table.T
        own = rated.take(start + np.arange(len(scores)))
        allowed = place[own.items] != NO_ITEM
        scores[own.users[allowed], place[own.items[allowed]]] = -np.inf
        rows, columns = _contenders(scores, k)
        ranked = np.lexsort((-scores[rows, columns], rows))
        rows, columns = rows[ranked], columns[ranked]
        ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
        rows, columns, ranks = (column[ranks < k] for column in (rows, columns, ranks))
        best[start + rows, ranks] = order[columns]
        best_scores[start + rows, ranks] = scores[rows, columns]
    return best, best_scores


def _contenders(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Two bounds on the kth best score are far quicker to find than that score.

    One is the kth best of the first few items, which also settles ties. The other is the kth best
    of the maxima of groups of items.
    """
    few = max(_HEAD, 4 * k)
    head, groups = scores[:, :few], scores[:, : scores.shape[1] // few * few]
    bar = np.partition(head, -k, axis=1)[:, -k, None]
    if groups.shape[1] > few:
        maxima = groups.reshape(len(scores), -1, few).max(axis=1)
        bar = np.maximum(bar, np.nextafter(np.partition(maxima, -k)[:, -k, None], -np.inf))
    contending = scores > bar
    contending[:, : head.shape[1]] |= (head == bar) & (bar > -np.inf)
    return np.divmod(np.flatnonzero(contending), scores.shape[1])


def pairs(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    return (users.astype(np.int64) << 32) + items


def shares_found(lists: np.ndarray, wanted: Histories) -> np.ndarray:
    """[U, k]: the share of a user's wanted items that each entry is. Its sum is their recall."""
    listed = pairs(np.arange(len(lists))[:, None], lists)
    found = np.isin(listed, pairs(wanted.users, wanted.items)) & (lists != NO_ITEM)
    return found / wanted.lengths[:, None]


def recalls(
    users: np.ndarray,
    items: np.ndarray,
    order: np.ndarray,
    rated: Histories,
    wanted: Histories,
    k: int = 10,
) -> np.ndarray:
    """[2, U]: each user's recall with these factors, and with the first items of `order`."""
    enough = order[: k + rated.lengths.max(initial=0)]
    lists = (
        best_items(users, items, order, rated, k)[0],
        best_items(0 * users[:, :1], items[:, :1], enough, rated, k)[0],
    )
    return np.array([shares_found(one, wanted).sum(axis=1) for one in lists])
