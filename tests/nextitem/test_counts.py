"""The parts of `counts`, each against plain loops, and what the whole learns."""

import collections
import dataclasses
import itertools

import numpy as np
import pytest
from made_up_sessions import (
    ITEMS,
    accuracy,
    counting_sessions,
    fitted,
    random_sessions,
    training_for,
)
from scipy import sparse

from recsys_jax.datasets.aggregate import Aggregate, Orders
from recsys_jax.datasets.sessions import Sessions
from recsys_jax.nextitem.carts import Carts
from recsys_jax.nextitem.models import shortlists, sparse_rows
from recsys_jax.nextitem.models.counts import evidence, model, tally
from recsys_jax.nextitem.models.counts.tables import CountsConfig, CountTables
from recsys_jax.nextitem.models.counts.tally import Tally
from recsys_jax.nextitem.models.sparse_rows import NO_ITEM

EVERYTHING = np.ones(ITEMS, bool)


def fit(sessions, **others):
    return model.fit(dataclasses.replace(training_for("counts", sessions), **others))


@pytest.mark.parametrize("size", [9, tally.FEW_ITEMS + 1])
def test_the_counts_match_plain_loops(size):
    sessions, window = random_sessions(8, 40, longest=12, items=9), 4
    times = np.random.default_rng(0).integers(20, size=40).astype(float)
    pairs, repeats, fresh_items = np.zeros((6, 9, 9)), np.zeros(9), np.zeros(9)
    triples = collections.Counter()
    for index, time in enumerate(times):
        session, fresh = sessions[index], np.exp(-np.mean(times > time) / tally.FRESH_SHARES[-1])
        triples.update(zip(session, session[1:], session[2:], strict=False))
        for i, item in enumerate(session):
            repeats[item] += item in session[max(0, i - window) : i]
            fresh_items[item] += fresh
        for (i, a), (j, b) in itertools.permutations(enumerate(session), 2):
            if abs(gap := j - i) <= window:
                ahead, behind = (gap > 0) / abs(gap), (gap < 0) / abs(gap)
                pairs[:, a, b] += [gap == 1, gap == 2, gap == -1, ahead, behind, fresh * ahead]
    tables = CountTables.of(CountsConfig(), Tally.of(sessions, size, window, times), sessions)
    np.testing.assert_allclose(tables.pair_counts(*np.indices((9, 9))), pairs, rtol=1e-5)
    np.testing.assert_array_equal(tables.tally.repeats[:9], repeats)
    np.testing.assert_allclose(tables.tally.fresh_items[-1, :9], fresh_items, rtol=1e-5)
    assert not tables.pair_counts(np.array([NO_ITEM, 3]), np.array([3, NO_ITEM])).any()
    expected = [triples[key] for key in np.ndindex(9, 9, 9)]
    assert list(tables.triple_counts(*np.indices((9, 9, 9)).reshape(3, -1))) == expected


def test_tallies_add_up_to_the_tally_of_all_their_sessions():
    parts = random_sessions(1, 15), random_sessions(2, 25)
    added = Tally.of(parts[0], ITEMS, 6) + Tally.of(parts[1], ITEMS, 6)
    for name, expected in vars(Tally.of(Sessions.concatenate(parts), ITEMS, 6)).items():
        np.testing.assert_allclose(getattr(added, name), expected, rtol=1e-6)


def test_an_older_tally_teaches_what_the_recent_sessions_are_too_few_for():
    recent, asked = counting_sessions(1, 4), counting_sessions(2, 200)
    expired = Orders(counting_sessions(3, 300), np.arange(300), np.zeros(300))
    older = Aggregate.of(expired, ITEMS)
    assert accuracy(fit(recent, aggregate=older), asked, 1) > accuracy(fit(recent), asked, 1) + 0.2


@pytest.mark.parametrize("rough", [False, True])
def test_the_largest_entries_of_each_row_match_a_stable_sort(rough):
    rng = np.random.default_rng(0)
    shares = np.array([0, 0.001, 0.002, 0.01, 0.1, 1, 0])[:, None]
    dense = (rng.integers(1, 50, (7, 3000)) * (rng.random((7, 3000)) < shares)).astype(np.float32)
    columns, values = sparse_rows.padded(sparse_rows.largest(sparse.csr_array(dense), 5, rough), 5)
    expected = np.argsort(-dense, axis=1, kind="stable")[:, :5]
    np.testing.assert_array_equal(values, np.take_along_axis(dense, expected, axis=1))
    np.testing.assert_array_equal(columns, np.where(values > 0, expected, NO_ITEM))


@pytest.mark.parametrize("size", [12, 200_000])
def test_places_in_a_shortlist_match_a_search(size):
    rng = np.random.default_rng(0)
    listed = np.array([rng.permutation(np.arange(-1, 12))[:6] for _ in range(9)])
    wanted = rng.integers(-1, 12, (9, 20))
    expected = [
        [list(row).index(item) if item in row and item != NO_ITEM else 6 for item in items]
        for row, items in zip(listed, wanted, strict=True)
    ]
    np.testing.assert_array_equal(shortlists.places_in(listed, wanted, size), expected)


def test_the_votes_are_powers_of_the_neighbour_matrix():
    sessions, config = random_sessions(3, 30), CountsConfig(reach=ITEMS)
    tables = CountTables.of(config, Tally.of(sessions, ITEMS, config.window), sessions)
    near, following = tables.neighbours.toarray(), tables.followers.toarray()
    cart = (np.eye(ITEMS)[7] + config.fading * np.eye(ITEMS)[5]) / (1 + config.fading)
    expected = [cart @ np.linalg.matrix_power(near, power) for power in (1, 2, 3)]
    expected += [near[7] @ following, following[7] @ following]
    cast = evidence.cast(tables, evidence.latest_items(Carts.whole(Sessions.from_lists([[5, 7]]))))
    np.testing.assert_allclose([vote.toarray()[0] for vote in cast], expected, atol=1e-6)


def test_the_scores_are_a_distribution_even_beyond_the_candidates():
    scorer = fit(counting_sessions(0, 40), config=CountsConfig(candidates=8))
    carts, allowed = Carts.before_targets(counting_sessions(5, 10)), np.arange(ITEMS) % 3 > 0
    whole = scorer.rank(carts, ITEMS, EVERYTHING)
    np.testing.assert_allclose(whole.scores.sum(axis=1), 1, atol=1e-4)
    assert (np.sort(whole.items) == np.arange(ITEMS)).all()
    expected = whole.items[allowed[whole.items]].reshape(len(carts), -1)[:, :12]
    np.testing.assert_array_equal(scorer.rank(carts, 12, allowed).items, expected)


def test_repeats_are_learned_that_counts_between_items_cannot_see():
    def there_and_back(seed, count):
        pairs = np.random.default_rng(seed).integers(ITEMS, size=(count, 2))
        return Sessions.from_lists([[a, b, a, b, a] for a, b in pairs])

    assert accuracy(fit(there_and_back(0, 60)), there_and_back(1, 100), k=1) > 0.7


def test_counts_that_only_memorise_are_not_trusted():
    carts = Carts.before_targets(random_sessions(7, 50))
    assert np.median(fit(random_sessions(6, 60)).rank(carts, 5, EVERYTHING).scores[:, 0]) < 0.1


def test_with_times_a_new_habit_outweighs_an_old_one_and_undated_sessions_do_no_harm():
    firsts = np.random.default_rng(0).integers(20, size=600)
    steps = np.where(np.arange(600) < 400, 0, 7)
    sessions = Sessions.from_lists(np.column_stack([firsts, 20 + (firsts + steps) % 20]))
    times = np.where(np.arange(600) % 50, np.arange(600.0), np.nan)
    newest = sessions.take(np.arange(500, 600))
    config = CountsConfig(mixer_carts=56)  # As in large data, most are of the newest sessions.
    assert accuracy(fit(sessions, times=times, config=config), newest, k=1) > 0.8
    assert accuracy(fit(sessions, config=config), newest, k=1) < 0.3


def test_a_restored_model_keeps_its_own_config():
    arrays = fitted("counts").arrays() | {"config/fading": np.array(0.5)}
    assert model.restore(arrays, None).tables.config == CountsConfig(fading=0.5)
