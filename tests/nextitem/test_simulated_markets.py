import itertools

import numpy as np
import pytest
from made_up_sessions import scored

from recsys_jax.datasets import simulated_markets as simulator
from recsys_jax.datasets.checks import session_warnings
from recsys_jax.nextitem.carts import Carts
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.models.custom import custom_model
from recsys_jax.nextitem.protocol import FitInputs


def test_sweden_at_full_size_has_the_papers_size_and_long_tails():
    data = simulator.simulate_markets(["sweden"]).only(["sweden"])
    assert data.simulated
    assert (len(data.sessions), len(data.vocabulary)) == (386_000, 11_000)
    lengths, counts = data.sessions.lengths, np.sort(data.sessions.item_counts(11_000))
    assert (lengths.min(), lengths.max()) == (2, 64)
    assert np.median(lengths) < lengths.mean()
    assert counts[-1100:].sum() > counts.sum() / 2
    assert not session_warnings(data)


def test_a_market_is_the_same_in_any_company_and_scale_shrinks_both_sizes():
    assert len(simulator.MARKETS) == 13
    alone = simulator.simulate_markets(["spain"], 0.01).only(["spain"])
    among = simulator.simulate_markets(list(simulator.MARKETS), 0.01).only(["spain"])
    np.testing.assert_array_equal(alone.sessions.items, among.sessions.items)
    assert (len(alone.sessions), len(alone.vocabulary)) == (3460, 110)


def test_tastes_are_shared_within_regions_by_the_stated_amount():
    tastes = {name: simulator.simulated_market(name).taste for name in simulator.MARKETS}
    for a, b in itertools.combinations(tastes, 2):
        same = simulator.MARKETS[a].region == simulator.MARKETS[b].region
        found = np.corrcoef(tastes[a], tastes[b])[0, 1]
        assert found == pytest.approx(same * simulator.REGIONAL_SHARE, abs=0.06)


def test_the_stated_truth_is_calibrated_and_beats_the_last_item():
    market = simulator.simulated_market("sweden", 0.03)
    sessions = simulator.simulate_markets(["sweden"], 0.03).sessions
    training, test = sessions.take(np.arange(3000, len(sessions))), sessions.take(np.arange(3000))
    carts = Carts.before_targets(test)
    truth = np.array([market.next_item_probabilities(cart) for cart in carts])
    np.testing.assert_allclose(truth.sum(axis=1), 1)
    of_target = truth[np.arange(len(carts)), carts.items[carts.stops]]
    # Under the true distribution, the target's probability averages the sum of the squares.
    assert of_target.mean() == pytest.approx((truth**2).sum(axis=1).mean(), rel=0.03)

    def accuracy(model):
        scorer = model.fit(FitInputs(sessions=training, catalogue_size=truth.shape[1]))
        return scored(scorer, test, 4, sessions.item_counts(600)).metrics[0]["accuracy"]

    def knowing(remembered):
        def score(carts):
            return [market.next_item_probabilities(cart[-remembered:]) for cart in carts]

        return custom_model("truth", lambda *_: score)

    ceiling = accuracy(knowing(64))
    assert ceiling == pytest.approx(np.sort(truth)[:, -4:].sum(axis=1).mean(), abs=0.015)
    assert ceiling > accuracy(knowing(1)) + 0.02
    assert ceiling > accuracy(MODELS["markov_last"]) + 0.02
