"""What holds for every model, and for the trainer that the networks share."""

import dataclasses

import chex
import jax
import numpy as np
import pytest
import reference_networks as reference
from made_up_sessions import (
    ITEMS,
    Recorder,
    accuracy,
    counting_sessions,
    fitted,
    random_sessions,
    training_for,
)

from recsys_jax.datasets.sessions import Sessions
from recsys_jax.errors import DivergedError
from recsys_jax.nextitem.carts import Carts
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.models.counts.tables import CountsConfig
from recsys_jax.nextitem.trainer import fitting, stopping
from recsys_jax.studies.session_inputs import SessionConfig, learners_of

EVERYTHING = np.ones(ITEMS, bool)
NETWORKS = [name for name, model in MODELS.items() if model.is_network]


def fit(name, sessions, settings=None, **others):
    return MODELS[name].fit(training_for(name, sessions, settings, **others))


@pytest.mark.parametrize("name", MODELS)
def test_no_prediction_sees_its_target_or_anything_later(name):
    sessions = counting_sessions(1, 30)
    carts = Carts.before_targets(sessions)
    alone = Carts.whole(Sessions.from_lists(list(carts)))
    together, apart = (fitted(name).rank(asked, 5, EVERYTHING) for asked in (carts, alone))
    np.testing.assert_allclose(together.scores, apart.scores, rtol=1e-4, atol=1e-5)
    assert accuracy(fitted(name), random_sessions(2, 300)) < 0.15  # Chance is 0.1.


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"popularity", "most_bought"}))
def test_a_plain_pattern_is_learned(name):
    assert accuracy(fitted(name), counting_sessions(1, 200)) > 0.6


@pytest.mark.parametrize("name", MODELS)
def test_a_short_list_is_the_top_of_the_whole_ranking_of_allowed_items(name):
    carts, allowed = Carts.before_targets(counting_sessions(3, 10)), np.arange(ITEMS) % 4 > 0
    short, whole = (fitted(name).rank(carts, k, allowed) for k in (5, allowed.sum()))
    np.testing.assert_array_equal(short.items, whole.items[:, :5])
    assert (np.sort(whole.items) == np.flatnonzero(allowed)).all()


@pytest.mark.parametrize(
    ("name", "slow"),
    [
        ("lstm", reference.lstm_scores),
        ("gru", reference.gru_scores),
        ("sasrec", reference.sasrec_scores),
    ],
)
def test_a_network_ranks_by_its_equations(name, slow):
    lengths = np.array([3, 100, 17, 3, 64, 5])
    sessions = Sessions.from_lengths(np.random.default_rng(4).integers(ITEMS, size=192), lengths)
    carts = Carts.before_targets(sessions).take(slice(None, None, 5))
    params, seen = jax.device_get(fitted(name).params), 63 if name == "sasrec" else 100
    expected = np.array([slow(params, cart[-seen:])[-1] for cart in carts])
    for asked, rows in ((carts, expected), (carts.take(slice(18, 19)), expected[18:19])):
        items, scores = fitted(name).rank(asked, 5, EVERYTHING)
        np.testing.assert_allclose(scores, -np.sort(-rows)[:, :5], atol=1e-4)
        np.testing.assert_allclose(scores, np.take_along_axis(rows, items, 1), atol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_a_lone_cart_is_ranked_as_it_is_among_others(name):
    carts = Carts.whole(random_sessions(6, 5, longest=64))
    among_others = fitted(name).rank(carts, 5, EVERYTHING).scores
    alone = [fitted(name).rank(cart, 5, EVERYTHING).scores[0] for cart in carts.pieces(1)]
    np.testing.assert_allclose(alone, among_others, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("items", "loss"), [(15_000, "cross_entropy"), (15_001, "sampled_softmax")]
)
def test_the_hybrid_alone_samples_its_loss_and_updates_rows_in_a_middling_catalogue(items, loss):
    hybrid, gru = learners_of(SessionConfig(), ["hybrid", "gru"], items)
    assert (hybrid.loss, gru.loss) == (loss, "cross_entropy")
    training = training_for("hybrid", counting_sessions(0, 20), loss=loss)
    job = MODELS["hybrid"].job(dataclasses.replace(training, catalogue_size=items))
    assert job.row_wise == (loss == "sampled_softmax")


def test_the_hybrid_is_no_worse_than_either_part():
    asked = counting_sessions(1, 600)
    hybrid, *parts = (accuracy(fitted(name), asked, k=1) for name in ("hybrid", "counts", "gru"))
    assert hybrid > max(parts) - 0.01


def test_the_hybrid_gives_a_distribution_over_the_whole_catalogue():
    carts = Carts.before_targets(counting_sessions(5, 10))
    scores = fitted("hybrid").rank(carts, ITEMS, EVERYTHING).scores
    np.testing.assert_allclose(scores.sum(axis=1), 1, atol=2e-3)


def test_the_hybrid_leaves_what_is_no_candidate_to_popularity():
    """The GRU's favourites among those would push better candidates off a long list."""
    sessions, config = counting_sessions(0, 100), CountsConfig(candidates=24)
    hybrid = fit("hybrid", sessions, {"epochs": 1}, config=config)
    items, scores = hybrid.rank(Carts.before_targets(sessions).take(slice(5)), ITEMS, EVERYTHING)
    for ratios in scores / hybrid.counts.tables.popularity[items]:
        assert np.isclose(ratios, ratios[:, None]).sum(axis=1).max() >= ITEMS - 24


def test_the_hybrid_learns_repeats_that_counts_between_items_cannot_see():
    def there_and_back(seed, count):
        pairs = np.random.default_rng(seed).integers(ITEMS, size=(count, 2))
        return Sessions.from_lists([[a, b, a, b, a] for a, b in pairs])

    assert accuracy(fit("hybrid", there_and_back(0, 60)), there_and_back(1, 100), k=1) > 0.7


def test_the_hybrid_does_not_trust_counts_that_only_memorise():
    sessions = random_sessions(6, 60)
    carts = Carts.before_targets(random_sessions(7, 50))
    assert np.median(fit("hybrid", sessions).rank(carts, 5, EVERYTHING).scores[:, 0]) < 0.1


@pytest.mark.parametrize("name", MODELS)
def test_one_short_session_is_enough_to_fit(name):
    ranking = fit(name, Sessions.from_lists([[3, 4]])).rank(
        Carts.before_targets(counting_sessions(1, 5)), 5, EVERYTHING
    )
    assert np.isfinite(ranking.scores).all()


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.slow
def test_going_on_from_a_checkpoint_gives_the_weights_of_an_unbroken_fit(name):
    sessions, unbroken = counting_sessions(0, 2500), Recorder()
    quick = {"settings": {"epochs": 2}, "config": CountsConfig(mixer_carts=1000)}
    expected = fit(name, sessions, monitor=unbroken, **quick).arrays()
    blocks = len(unbroken.snapshots)
    assert blocks >= 3  # So the first ends inside an epoch.
    for taken in (1, 2, blocks):
        resumed = Recorder(unbroken.snapshots[taken - 1])
        found = fit(name, sessions, monitor=resumed, **quick).arrays()
        chex.assert_trees_all_equal(found, expected)
        assert len(resumed.snapshots) == blocks - taken


def test_convergence_stops_early_and_keeps_the_best_weights():
    sessions = counting_sessions(0, 200, noise=0.6)
    scorer = fit("gru", sessions, {"epochs": 200})
    gains = scorer.history.gain
    assert 3 < len(gains) < 100
    trained_on, held_out = stopping.set_aside(sessions, 0)
    assert (len(trained_on), len(held_out)) == (180, 20)
    assert scorer.judge(held_out)[1] == max(gains) > gains[-1]
    assert not scorer.history.cut_short


@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_the_history_has_each_epochs_mean_loss_and_knows_when_training_was_cut_short(name):
    history = fit(name, counting_sessions(0, 400), {"epochs": 2}).history
    assert np.log(ITEMS) + 0.5 > history.loss[0] > history.loss[1] > 1
    assert history.cut_short
    assert list(np.isnan(history.gain)) == [name == "lstm"] * 2


def test_a_loss_that_has_stopped_falling_was_not_cut_short():
    sessions = Sessions.from_lists([[1, 2], [1, 3]] * 8)
    history = fit("lstm", sessions, {"epochs": 300}).history
    assert history.loss[-1] == pytest.approx(np.log(2), abs=0.01)
    assert not history.cut_short


@pytest.mark.parametrize(
    ("fall", "rise", "steps_an_epoch", "epochs"),
    [
        (0, 1.002, 200, 4),
        (0, 1.002, 10, None),  # Small gains add up within the patience of a small sample.
        (0, 1.006, 200, None),
        (0.004, 1, 200, 4),
        (0.011, 1, 200, None),
        (0, 1, 10, 16),
    ],
)
def test_training_goes_on_while_small_improvements_add_up(fall, rise, steps_an_epoch, epochs):
    record, stopped = stopping.Record(), None
    for epoch in range(1, 40):
        record = stopping.updated(record, 6 - fall * epoch, 0.2 * rise**epoch)
        if stopping.has_converged(record, steps_an_epoch):
            stopped = stopped or epoch
    assert stopped == epochs


def test_defaults_are_the_papers_for_the_lstm_and_convergence_for_the_others():
    settings = type(training_for("lstm", None).settings)
    lstm = MODELS["lstm"].settings_from(settings())
    assert (lstm.epochs, lstm.converge, lstm.embedding_size, lstm.hidden_size) == (
        25,
        False,
        20,
        50,
    )
    assert (lstm.batch_size, lstm.learning_rate, lstm.dropout, lstm.negatives) == (
        64,
        1e-3,
        0,
        1024,
    )
    assert MODELS["lstm"].settings_from(settings(converge=True)).epochs == 200
    assert all(MODELS[name].settings_from(settings()).converge for name in ("gru", "hybrid"))


@pytest.mark.parametrize("name", NETWORKS)
def test_fine_tuning_starts_from_the_given_fit_and_leaves_it_whole(name):
    before, few = fitted(name).arrays(), counting_sessions(9, 3)
    tuned, cold = (fit(name, few, {"epochs": 1}, start=s) for s in (before, None))
    test = counting_sessions(1, 200)
    assert accuracy(tuned, test) > accuracy(cold, test) + 0.2
    chex.assert_trees_all_equal(fitted(name).arrays(), before)


def test_a_loss_that_turns_nan_is_reported():
    with pytest.raises(DivergedError, match="epoch 1"):
        fit("lstm", counting_sessions(0, 400), {"learning_rate": 1e38})


def test_all_fractions_and_seeds_share_one_compiled_program(monkeypatch):
    used, compiled = set(), fitting.compiled
    monkeypatch.setattr(
        fitting, "compiled", lambda *key: used.add(compiled(*key)) or compiled(*key)
    )
    for count in (5, 150, 900):
        fit("lstm", counting_sessions(count, count), {"epochs": 1}, seed=count)
    assert [block._cache_size() for block in used] == [1]
