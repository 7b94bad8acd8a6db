"""How alike two markets are: the centroid of Paper A, section 3.4, and three that need no training.

Each measure adds up its sessions' features, so a sample or a resample is a weighting of sessions.
Shapes: S sessions, F features, V items, A markets as rows, B markets as columns.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from recsys_jax.datasets.sessions import MAX_LENGTH, Sessions

CENTROID = "centroid"
CENTROID_SESSIONS = 850
COUNTED_SESSIONS = 20_000
LARGE_ENOUGH = 20  # Sessions. A smaller market's similarities are little but noise.

Matrix = Any  # A NumPy array or a SciPy sparse array.
Compare = Callable[[Matrix, Matrix], np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False)
class Measure:
    """`read` gives the features [S, F], and a function from sums [A, F] and [B, F] to [A, B]."""

    name: str
    sample_size: int
    read: Callable[[Sessions], tuple[Matrix, Compare]]
    lowest: float = 0  # The highest is always 1.


class Samples:
    """Some sessions of each of several markets, read once and then weighted in many ways."""

    def __init__(self, measure: Measure, markets: Sequence[Sessions]):
        self._features, self._compare = measure.read(Sessions.concatenate(markets))
        self._offsets = np.cumsum([0, *map(len, markets)])

    def sums(self, weights: Sequence[np.ndarray]) -> Matrix:
        """[markets, F], from a weight for each session of each market."""
        from scipy import sparse

        flat = np.concatenate(weights, dtype=np.float64)
        by_market = sparse.csr_array((flat, np.arange(len(flat)), self._offsets.copy()))
        by_market.eliminate_zeros()
        return by_market @ self._features

    def compare(self, rows: Matrix, columns: Matrix) -> np.ndarray:
        """NaN where a sample is empty."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return self._compare(rows, columns)


def similarities(measure: Measure, market: Sessions, others: Sequence[Sessions]) -> np.ndarray:
    """Of one market with each of the others, from their first sessions: so shuffle them."""
    sampled = [s.take(np.arange(min(len(s), measure.sample_size))) for s in (market, *others)]
    samples = Samples(measure, sampled)
    sums = samples.sums([np.ones(len(sessions)) for sessions in sampled])
    return samples.compare(sums[:1], sums[1:])[0]


def cosines(rows: Matrix, columns: Matrix) -> np.ndarray:
    lengths = (np.sqrt((side * side).sum(axis=1)) for side in (rows, columns))
    return np.clip(_dense(rows @ columns.T) / np.outer(*lengths), -1, 1)


def centroid(embedding: np.ndarray) -> Measure:
    """Equation 8 and its cosine, which is the same for a sum as for a mean.

    A session's vector is its 64 embeddings end to end, with zeros after its last item. So it is
    enough to count the items at each position, and to embed the counts.
    """

    def read(sessions: Sessions) -> tuple[Matrix, Compare]:
        from recsys_jax.nextitem.models.transitions import count_pairs

        sessions = sessions.first(MAX_LENGTH)
        seen, items = np.unique(sessions.items, return_inverse=True)
        session, table = sessions.session_of_events(), embedding[seen].astype(np.float64)
        position = np.arange(len(items)) - sessions.offsets[session]
        shape = (len(sessions), MAX_LENGTH * len(seen))

        def embedded(counts: Matrix) -> np.ndarray:
            return (counts.reshape(-1, len(seen)) @ table).reshape(counts.shape[0], -1)

        features = count_pairs(session, position * len(seen) + items, shape)
        return features, lambda rows, columns: cosines(embedded(rows), embedded(columns))

    return Measure(CENTROID, CENTROID_SESSIONS, read, lowest=-1)


def _item_counts(sessions: Sessions) -> Matrix:
    """[S, V], over just the items that occur."""
    from recsys_jax.nextitem.models.transitions import count_pairs

    seen, items = np.unique(sessions.items, return_inverse=True)
    return count_pairs(sessions.session_of_events(), items, (len(sessions), len(seen)))


def _shares_also_sold(rows: Matrix, columns: Matrix) -> np.ndarray:
    rows, columns = rows.sign(), columns.sign()
    return _dense(rows @ columns.T) / rows.sum(axis=1)[:, None]


def _read_transitions(sessions: Sessions) -> tuple[Matrix, Compare]:
    """1 - H / log V, where H is the cross entropy of a row's transitions under a column's counts.

    With Witten and Bell's smoothing, P(j | i) = (n_ij + d_i q_j) / (n_i + d_i): d_i is the number
    of distinct items seen after i, at least 1, and q_j is j's add-one share of next items.
    Its logarithm is log q_j + log(d_i / (n_i + d_i)) + log(1 + n_ij / (d_i q_j)). The first two
    terms depend on one item each, and the last is sparse.
    """
    from recsys_jax.nextitem.models.transitions import count_pairs

    seen, items = np.unique(sessions.items, return_inverse=True)
    events, size = sessions.events_with_a_next(), len(seen)
    pairs, pair = np.unique(items[events] * size + items[events + 1], return_inverse=True)
    before, after = np.divmod(pairs, size)
    leaves, reaches = (
        count_pairs(np.arange(len(pairs)), end, (len(pairs), size)) for end in (before, after)
    )

    def compare(scored: Matrix, counts: Matrix) -> np.ndarray:
        distinct = np.maximum(_dense(counts.sign() @ leaves), 1)
        fallback = _dense(counts @ reaches) + 1
        fallback /= fallback.sum(axis=1, keepdims=True)
        held_back = distinct / (_dense(counts @ leaves) + distinct)
        boost = counts.tocoo(copy=True)
        expected = distinct[boost.row, before[boost.col]] * fallback[boost.row, after[boost.col]]
        boost.data = np.log1p(boost.data / expected)
        likelihood = (scored @ reaches) @ np.log(fallback).T + _dense(scored @ boost.T)
        likelihood += (scored @ leaves) @ np.log(held_back).T
        return 1 + likelihood / scored.sum(axis=1)[:, None] / np.log(max(size, 2))

    return count_pairs(
        sessions.session_of_events()[events], pair, (len(sessions), len(pairs))
    ), compare


def _dense(matrix: Matrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


FREQUENCY = Measure("frequency", COUNTED_SESSIONS, lambda s: (_item_counts(s), cosines))
TRANSITIONS = Measure("transitions", COUNTED_SESSIONS, _read_transitions, lowest=-np.inf)
OVERLAP = Measure("overlap", COUNTED_SESSIONS, lambda s: (_item_counts(s), _shares_also_sold))
WITHOUT_TRAINING = (FREQUENCY, TRANSITIONS, OVERLAP)

NOTES = {
    CENTROID: "centroid is the paper's measure: the cosine of two markets' mean session vectors. "
    "Through its padding it reflects the length of sessions too.",
    FREQUENCY.name: "frequency is the cosine of two markets' item counts.",
    TRANSITIONS.name: "transitions is the likelihood of one market's transitions under the "
    "other's counts, from 0 for a blind guess to 1 for certainty.",
    OVERLAP.name: "overlap is the share of one market's items that the other sold too.",
}
