"""How alike two markets are: the centroid of Paper A, section 3.4, and three that need no training.

Each measure adds up its sessions' features, so a sample or a resample is a weighting of sessions.
Shapes: S sessions, F features, V items, A markets as rows, B markets as columns.
"""

import dataclasses
from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from recsys_jax.datasets.sessions import MAX_LENGTH, Sessions
from recsys_jax.monitor import UNMONITORED, Monitor
from recsys_jax.runs.cell import Outcome
from recsys_jax.studies.intervals import CONFIDENCE

CENTROID = "centroid"
CENTROID_SESSIONS = 850
COUNTED_SESSIONS = 20_000
LARGE_ENOUGH = 20  # Sessions. A smaller market's similarities are little but noise.
RESAMPLES = 100  # Enough for a standard error.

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

    It tells real markets apart poorly. On Online Retail it largely follows the sessions' lengths.
    """

    def read(sessions: Sessions) -> tuple[Matrix, Compare]:
        sessions = sessions.first(MAX_LENGTH)
        seen, items = np.unique(sessions.items, return_inverse=True)
        session, table = sessions.session_of_events(), embedding[seen].astype(np.float64)
        position = np.arange(len(items)) - sessions.offsets[session]
        shape = (len(sessions), MAX_LENGTH * len(seen))

        def embedded(counts: Matrix) -> np.ndarray:
            return (counts.reshape(-1, len(seen)) @ table).reshape(counts.shape[0], -1)

        features = _counted(session, position * len(seen) + items, shape)
        return features, lambda rows, columns: cosines(embedded(rows), embedded(columns))

    return Measure(CENTROID, CENTROID_SESSIONS, read, lowest=-1)


def _item_counts(sessions: Sessions) -> Matrix:
    """[S, V], over just the items that occur."""
    seen, items = np.unique(sessions.items, return_inverse=True)
    return _counted(sessions.session_of_events(), items, (len(sessions), len(seen)))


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
    seen, items = np.unique(sessions.items, return_inverse=True)
    events, size = sessions.events_with_a_next(), len(seen)
    pairs, pair = np.unique(items[events] * size + items[events + 1], return_inverse=True)
    before, after = np.divmod(pairs, size)
    leaves, reaches = (
        _counted(np.arange(len(pairs)), end, (len(pairs), size)) for end in (before, after)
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

    return _counted(
        sessions.session_of_events()[events], pair, (len(sessions), len(pairs))
    ), compare


def _counted(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> Matrix:
    from recsys_jax.nextitem.models.sparse_rows import count_pairs  # SciPy would slow --help.

    return count_pairs(rows, columns, shape)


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


def compare_markets(
    measure: Measure,
    shuffled: Sequence[Sessions],
    rng: np.random.Generator,
    monitor: Monitor = UNMONITORED,
) -> Outcome:
    """`similarity` [markets, markets], and its `variance` over resampled sessions.

    The diagonal compares two disjoint samples: halves, if a market cannot fill two whole ones.
    """
    kept = [s.take(np.arange(min(len(s), 2 * measure.sample_size))) for s in shuffled]
    samples = Samples(measure, kept)
    counts = np.array([len(sessions) for sessions in kept])
    starts, halves = np.zeros_like(counts), counts // 2

    def matrix(weigh: Callable[[int], np.ndarray]) -> np.ndarray:
        def sums(first: np.ndarray, stop: np.ndarray) -> np.ndarray:
            spans = zip(first, stop, counts, strict=True)
            return samples.sums([np.pad(weigh(b - a), (a, n - b)) for a, b, n in spans])

        whole = sums(starts, np.minimum(counts, measure.sample_size))
        between = samples.compare(whole, whole)
        within = samples.compare(sums(starts, halves), sums(halves, counts))
        np.fill_diagonal(between, within.diagonal())
        return between

    resampled = []
    for index in range(RESAMPLES):
        monitor.update(index / RESAMPLES)
        resampled.append(matrix(lambda count: _times_drawn(count, rng)))
    return {"similarity": matrix(np.ones), "variance": np.var(resampled, axis=0, ddof=1)}


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison:
    """One measure. The arrays are [markets, markets]."""

    measure: str
    similarity: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of_repeats(cls, measure: Measure, repeats: Sequence[Outcome]) -> "Comparison":
        """The mean, give or take 1.96 standard errors.

        A resample repeats sessions, which lowers every similarity, so the resamples' own
        percentiles would lie below the estimate. Only their spread is used. Repeats draw on the
        same sessions, so they do not shrink it; the noise of their weights adds to it.
        """
        values = np.array([outcome["similarity"] for outcome in repeats])
        variance = np.mean([outcome["variance"] for outcome in repeats], axis=0)
        if len(repeats) > 1:
            variance += values.var(axis=0, ddof=1) / len(repeats)
        reach = NormalDist().inv_cdf((1 + CONFIDENCE) / 2) * np.sqrt(variance)
        mean = values.mean(axis=0)
        return cls(measure.name, mean, *np.clip([mean - reach, mean + reach], measure.lowest, 1))

    def others_by_similarity(self, market: int) -> list[int]:
        order = np.argsort(-self.similarity[market], kind="stable")
        return [int(other) for other in order if other != market]

    def sound_clusters(self) -> list[list[int]]:
        """Of the markets that the sample can place. One cluster, if it shows no division.

        Noise makes a small market unlike all others, and unlike itself too. So a market is placed
        only if it is clearly more like itself than like each market outside its cluster.
        """
        own, reach = self.similarity.diagonal(), self.similarity - self.low
        clear = own[:, None] - self.similarity > np.hypot(reach.diagonal()[:, None], reach)
        placed = np.flatnonzero(np.isfinite(own))
        while len(placed) > 1:
            groups = [placed[group] for group in clusters(self.similarity[np.ix_(placed, placed)])]
            unclear = [m for g in groups for m in g if not clear[m, np.setdiff1d(placed, g)].all()]
            if not unclear:
                return [group.tolist() for group in groups]
            if len(unclear) == len(placed):
                break
            # The noisier half goes first, since the clusters of the rest may then change.
            placed = np.setdiff1d(placed, [m for m in unclear if own[m] <= np.median(own[unclear])])
        return [placed.tolist()] if len(placed) else []


def clusters(similarity: np.ndarray) -> list[list[int]]:
    """Average linkage, cut where the mean silhouette is highest. Neighbours stand together."""
    from scipy.cluster import hierarchy
    from scipy.spatial.distance import squareform

    distance = 1 - (similarity + similarity.T) / 2
    np.fill_diagonal(distance, 0)
    tree = hierarchy.linkage(squareform(distance), "average", optimal_ordering=True)
    # By height, since older SciPy's "maxclust" is wrong for two or three markets.
    cuts = [hierarchy.fcluster(tree, height, "distance") for height in tree[::-1, 2]]
    labels = max(cuts, key=lambda cut: _silhouette(distance, cut))
    grouped: dict[int, list[int]] = {}
    for market in hierarchy.leaves_list(tree):
        grouped.setdefault(labels[market], []).append(int(market))
    return list(grouped.values())


def _times_drawn(sessions: int, rng: np.random.Generator) -> np.ndarray:
    """How often each session occurs in one resample of the same size."""
    return np.bincount(rng.integers(sessions, size=sessions), minlength=sessions)


def _silhouette(distance: np.ndarray, labels: np.ndarray) -> float:
    """A market that is alone in its cluster counts 0, and so does a single cluster."""
    member = labels[:, None] == np.unique(labels)
    if member.shape[1] == 1:
        return 0.0
    summed, sizes = distance @ member, member.sum(axis=0)
    company = member @ sizes - 1
    inside = summed[member] / np.maximum(company, 1)
    outside = np.where(member, np.inf, summed / sizes).min(axis=1)
    widths = (outside - inside) / np.maximum(np.maximum(inside, outside), 1e-12)
    return float(np.where(company > 0, widths, 0).mean())
