"""V-SKNN and STAN against their papers' equations, written as plain loops."""

import math

import numpy as np
import pytest
from made_up_sessions import ITEMS, random_sessions

from recsys_jax.datasets.sessions import Sessions
from recsys_jax.nextitem.carts import Carts
from recsys_jax.nextitem.models import neighbours
from recsys_jax.nextitem.models.neighbours import StanConfig, VsknnConfig
from recsys_jax.nextitem.protocol import FitInputs


def places(session):
    return {item: place for place, item in enumerate(session, 1)}


def slow_scores(config, sessions, times, cart):
    stan, own, length = isinstance(config, StanConfig), places(cart), len(cart)
    sharing = [s for s in np.argsort(-times) if own.keys() & set(sessions[s])][: config.sample]

    def similarity(s):
        shared = [own[item] for item in own.keys() & set(sessions[s])]
        if not stan:
            return sum(shared) / length
        cosine = sum(math.exp((place - length) / config.cart_span) for place in shared)
        age = (times.max() - times[s]) / np.ptp(times)
        return cosine / math.sqrt(length * len(sessions[s])) * math.exp(-age / config.time_span)

    scores = np.zeros(ITEMS)
    for s in sorted(sharing, key=similarity, reverse=True)[: config.nearest]:
        theirs = places(sessions[s])
        shared = max(own.keys() & theirs.keys(), key=own.get)
        latest, decay = theirs[shared], 1 / (1 + list(cart)[::-1].index(shared))
        for item, place in theirs.items():
            nearness = math.exp(-abs(place - latest) / config.session_span) if stan else decay
            scores[item] += similarity(s) * nearness
    return scores


@pytest.mark.parametrize("kind", [VsknnConfig, StanConfig])
def test_the_scores_follow_the_paper(kind):
    config, sessions = kind(nearest=6, sample=15), random_sessions(0, 120)
    times = np.random.default_rng(1).random(120)
    scorer = neighbours.fit(config, FitInputs(sessions=sessions, catalogue_size=ITEMS, times=times))
    carts = Carts.before_targets(random_sessions(2, 40, longest=9))
    carts = carts.take(np.isin(carts.lengths, [1, 2, 4, 8]))  # Equal sums are then exactly equal.
    expected = np.array([slow_scores(config, sessions, times, cart) for cart in carts])
    items, scores = neighbours.restore(scorer.arrays(), None).rank(carts, 9, np.ones(ITEMS, bool))
    np.testing.assert_allclose(scores, -np.sort(-expected)[:, :9], rtol=1e-5, atol=1e-12)
    np.testing.assert_allclose(scores, np.take_along_axis(expected, items, 1), 1e-5, 1e-12)


@pytest.mark.parametrize("kind", [VsknnConfig, StanConfig])
def test_popularity_settles_ties_and_answers_a_cart_that_has_no_neighbour(kind):
    sessions = Sessions.from_lists([[1, 0, 2], [2, 3], [3, 2], [3, 3]])
    scorer = neighbours.fit(kind(), FitInputs(sessions=sessions, catalogue_size=5))
    allowed = np.arange(5) > 0
    for cart, expected in (([0], [2, 1, 3]), ([4], [3, 2, 1])):
        ranking = scorer.rank(Carts.whole(Sessions.from_lists([cart])), 3, allowed)
        assert list(ranking.items[0]) == expected
        assert (np.diff(ranking.scores) < 0).all()


def test_a_vsknn_that_was_saved_without_a_decay_has_none():
    inputs = FitInputs(sessions=Sessions.from_lists([[0, 2], [1, 3]]), catalogue_size=4)
    arrays, cart = neighbours.VSKNN.fit(inputs).arrays(), Carts.whole(Sessions.from_lists([[0, 1]]))
    older = {name: array for name, array in arrays.items() if name != "config/decay"}
    for stored, expected in ((arrays, [1, 1 / 4]), (older, [1, 1 / 2])):
        ranking = neighbours.restore(stored, None).rank(cart, 2, np.arange(4) > 1)
        np.testing.assert_allclose(ranking.scores[0], expected, rtol=1e-6)
