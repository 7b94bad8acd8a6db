"""A measure for every pair of markets, with intervals, ceilings and clusters."""

import dataclasses
from collections.abc import Callable, Sequence
from statistics import NormalDist

import numpy as np

from recsys_jax.datasets.sessions import Sessions
from recsys_jax.monitor import UNMONITORED, Monitor
from recsys_jax.runs.cell_store import Outcome
from recsys_jax.studies import resampling
from recsys_jax.studies.markets.similarity_measures import Measure, Samples

RESAMPLES = 100  # Enough for a standard error.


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
        resampled.append(matrix(lambda count: resampling.times_drawn(count, rng)))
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
        reach = NormalDist().inv_cdf((1 + resampling.CONFIDENCE) / 2) * np.sqrt(variance)
        mean = values.mean(axis=0)
        return cls(measure.name, mean, *np.clip([mean - reach, mean + reach], measure.lowest, 1))

    def others_by_similarity(self, market: int) -> list[int]:
        order = np.argsort(-self.similarity[market], kind="stable")
        return [int(other) for other in order if other != market]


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
