import collections
import dataclasses
import itertools
import math

import numpy as np
import pytest
from made_up_sessions import scored

from recsys_jax.datasets.sessions import Sessions
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.protocol import FitInputs
from recsys_jax.studies.markets import measures
from recsys_jax.studies.markets.transfer import choice

EMBEDDING = np.random.default_rng(0).normal(size=(30, 20)).astype(np.float32)


def ragged(count, seed, items=range(3, 25)):
    rng = np.random.default_rng(seed)
    weights = rng.dirichlet(np.full(len(items), 0.5))
    return [rng.choice(items, n, p=weights).tolist() for n in rng.choice([2, 3, 9, 64], count)]


def cosine(a, b):
    return a @ b / math.sqrt((a @ a) * (b @ b))


def slow_centroid(a, b, _):
    def mean_vector(sessions):
        padded = [np.pad(EMBEDDING[s].ravel(), (0, 1280 - 20 * len(s))) for s in sessions[:850]]
        return np.mean(padded, axis=0, dtype=float)

    return cosine(mean_vector(a), mean_vector(b))


def slow_frequency(a, b, _):
    return cosine(*(np.bincount(np.concatenate(some), minlength=30) for some in (a, b)))


def slow_overlap(a, b, _):
    first, second = (set(np.concatenate(some)) for some in (a, b))
    return len(first & second) / len(first)


def slow_transitions(a, b, items):
    scored, counted = ([p for s in some for p in itertools.pairwise(s)] for some in (a, b))
    following, reached = collections.defaultdict(list), collections.Counter(j for _, j in counted)
    for i, j in counted:
        following[i].append(j)

    def probability(i, j):
        distinct, fallback = (
            len(set(following[i])) or 1,
            (reached[j] + 1) / (len(counted) + len(items)),
        )
        return (following[i].count(j) + distinct * fallback) / (len(following[i]) + distinct)

    assert sum(probability(scored[0][0], j) for j in items) == pytest.approx(1)
    return 1 + np.mean([math.log(probability(*pair)) for pair in scored]) / math.log(len(items))


@pytest.mark.parametrize(
    ("measure", "slow"),
    [
        (measures.centroid(EMBEDDING), slow_centroid),
        (measures.FREQUENCY, slow_frequency),
        (measures.TRANSITIONS, slow_transitions),
        (measures.OVERLAP, slow_overlap),
    ],
)
def test_each_measure_equals_its_definition(measure, slow):
    markets = [ragged(30, 1), ragged(900, 2, range(10, 30)), ragged(1, 3), ragged(5, 4, range(3))]
    items = {item for market in markets for session in market for item in session}
    first, *others = map(Sessions.from_lists, markets)
    expected = [slow(markets[0], other, items) for other in markets[1:]]
    np.testing.assert_allclose(measures.similarities(measure, first, others), expected, atol=1e-9)


def test_only_the_centroid_mistakes_length_for_taste():
    short, long = Sessions.from_lists([[1, 1]] * 5), Sessions.from_lists([[1] * 32] * 5)
    assert measures.similarities(measures.centroid(EMBEDDING), short, [long]) == pytest.approx(0.25)
    assert measures.similarities(measures.FREQUENCY, short, [long]) == pytest.approx(1)


def test_the_diagonal_compares_disjoint_samples_and_the_rest_whole_ones():
    markets = [ragged(40, 1), ragged(11, 2), ragged(1, 3)]
    measure = dataclasses.replace(measures.FREQUENCY, sample_size=15)
    sessions = [Sessions.from_lists(market) for market in markets]
    found = measures.compare_markets(measure, sessions, np.random.default_rng(0))["similarity"]
    assert found[0, 0] == pytest.approx(slow_frequency(markets[0][:15], markets[0][15:30], None))
    assert found[1, 1] == pytest.approx(slow_frequency(markets[1][:5], markets[1][5:], None))
    assert found[0, 1] == pytest.approx(slow_frequency(markets[0][:15], markets[1], None))
    assert np.isnan(found[2, 2])


def test_the_interval_has_the_width_that_fresh_samples_show():
    worlds = [Sessions.from_lists(ragged(4000, seed)) for seed in (1, 2)]
    rng, measure = np.random.default_rng(0), measures.centroid(EMBEDDING)

    def fresh():
        return [world.take(rng.choice(4000, 200)) for world in worlds]

    spread = np.std(
        [measures.similarities(measure, a, [b]) for a, b in (fresh() for _ in range(80))]
    )
    found = measures.Comparison.of_repeats(
        measure, [measures.compare_markets(measure, fresh(), rng)]
    )
    assert found.high[0, 1] - found.low[0, 1] == pytest.approx(2 * 1.96 * spread, rel=0.3)
    assert found.low[0, 1] < found.similarity[0, 1] < found.high[0, 1]


@pytest.mark.parametrize("groups", [[0, 1, 2, 0, 1, 2, 0], [0, 1, 0], [0, 0], [0, 0, 0]])
def test_clusters_are_the_planted_blocks(groups):
    similarity = np.where(np.equal.outer(groups, groups), 0.9, 0.3)
    expected = [np.flatnonzero(np.equal(groups, group)).tolist() for group in set(groups)]
    assert sorted(map(sorted, measures.clusters(similarity))) == expected


@pytest.mark.parametrize("used", [35, 12])
def test_the_predicted_gain_is_that_of_plain_cross_validation(used):
    own, sources = ragged(35, 1), [ragged(50, 2, range(10, 30)), ragged(3, 3), [[0, 1]]]
    training = Sessions.from_lists(own)

    def accuracy(source):
        hits = 0
        for fold in range(10):
            kept = [session for n, session in enumerate(own[:used]) if n % 10 != fold]
            pooled = FitInputs(sessions=Sessions.from_lists(kept + source), catalogue_size=30)
            scorer, held_out = MODELS["markov_last"].fit(pooled), Sessions.from_lists(own[fold::10])
            hits += np.isfinite(scored(scorer, held_out, 4, training.item_counts(30)).ranks).sum()
        return hits / training.target_count

    found = choice.predicted_gains(training, used, [*map(Sessions.from_lists, sources)], 4)
    np.testing.assert_allclose(found, [accuracy(s) - accuracy([]) for s in sources], atol=1e-12)
    assert found[0] != 0 and found[2] == 0
