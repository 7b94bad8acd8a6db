import itertools

import numpy as np
import pytest
from made_up_sessions import ITEMS, random_sessions, training_for

from recsys_jax.datasets.sessions import Sessions
from recsys_jax.nextitem.carts import Carts
from recsys_jax.nextitem.models import MODELS, baselines
from recsys_jax.nextitem.models.baselines import transition_counts


def dense_counts(sessions):
    table = np.zeros((ITEMS, ITEMS))
    for s in range(len(sessions)):
        for a, b in itertools.pairwise(sessions[s]):
            table[a, b] += 1
    return table


def test_the_walk_matches_its_expectation_with_dead_ends():
    sessions = random_sessions(0, 25)
    table = dense_counts(sessions)
    assert (table.sum(axis=1) == 0).any()
    step = table / np.maximum(table.sum(axis=1, keepdims=True), 1)
    transitions = transition_counts(sessions, ITEMS)
    visits = baselines.walk_visits(transitions, np.random.default_rng(0), walks=20_000)
    np.testing.assert_allclose(visits.toarray() / 20_000, step + step @ step, atol=0.02)


def test_the_walk_takes_500_walks_of_two_steps_from_every_item_in_the_cart():
    sessions = Sessions.from_lists([[0, 1, 2, 3], [5, 2], [9, 9], [9, 9]])
    scorer = MODELS["markov"].fit(training_for("markov", sessions))
    cart = Carts.whole(Sessions.from_lists([[0, 5, 3]]))
    (items,), (scores,) = scorer.rank(cart, 4, np.ones(ITEMS, bool))
    assert list(items) == [2, 1, 3, 9]
    np.testing.assert_allclose(scores, [0.5, 0.25, 0.25, 0], atol=1e-6)
    assert scorer.table[[0]].sum() == 1000


@pytest.mark.parametrize("name", ["markov", "markov_last", "popularity"])
@pytest.mark.parametrize("k", [1, 2, 5, 20])
def test_counts_rank_first_and_popularity_breaks_ties_and_fills(name, k):
    sessions = random_sessions(1, 30)
    scorer = MODELS[name].fit(training_for(name, sessions))
    carts, allowed = Carts.before_targets(random_sessions(2, 30)), np.arange(ITEMS) % 3 > 0
    table = scorer.table.toarray() if name == "markov" else dense_counts(sessions)
    popularity = np.bincount(sessions.items, minlength=ITEMS)
    for cart, items, scores in zip(carts, *scorer.rank(carts, k, allowed), strict=True):
        used = {"markov": cart, "markov_last": cart[-1:], "popularity": cart[:0]}[name]
        keys = list(zip(-table[used].sum(axis=0), -popularity, strict=True))
        expected = sorted(np.flatnonzero(allowed), key=keys.__getitem__)[:k]
        assert list(items) == expected
        ties = [keys[a] == keys[b] for a, b in itertools.pairwise(expected)]
        assert list(np.diff(scores) == 0) == ties
        assert (np.diff(scores) <= 0).all()
