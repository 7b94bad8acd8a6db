import math

import chex
import jax
import numpy as np
import pytest
from absl.testing import parameterized
from made_up_sessions import scored

from recsys_jax import nextitem
from recsys_jax.datasets.session_data import SessionData
from recsys_jax.datasets.sessions import Sessions
from recsys_jax.datasets.vocabulary import Vocabulary
from recsys_jax.errors import InputError
from recsys_jax.nextitem import kernels, metrics, splits
from recsys_jax.nextitem.models.custom import custom_model
from recsys_jax.nextitem.protocol import FitInputs


def evaluate(table, sessions, counts, k):
    """With a model whose scores are the last item's row of `table`."""
    model = custom_model("rows", lambda *_: lambda carts: [table[cart[-1]] for cart in carts])
    sessions = Sessions.from_lists(sessions)
    scorer = model.fit(FitInputs(sessions=sessions, catalogue_size=len(counts)))
    found = scored(scorer, sessions, k, counts)
    return found._replace(metrics=found.metrics[0])


def random_split(count, seed, market, repeat):
    data = SessionData(
        name="",
        sessions=Sessions.from_lists([[0, 0]] * count),
        vocabulary=Vocabulary.of("a"),
        markets=(market,),
        market_of=np.zeros(count, int),
    )
    return splits.random_split(data, market, 1 / 11, seed, repeat)


def test_a_case_worked_by_hand():
    table = {0: [0, 5, 4, 1, 0], 1: [9, 0, 0, 8, 1], 2: [0, 2, 1, 0, 0]}
    # Lists (1, 2), (0, 3), (1, 2), (1, 2) for the targets 1, 3, 4, 2: ranks 1, 2, none, 2.
    found = evaluate(table, [[0, 1, 3], [2, 4], [0, 2]], [8, 4, 2, 1, 1], k=2)
    assert found.metrics == pytest.approx(
        {
            "accuracy": 3 / 4,
            "coverage": 4 / 5,
            "novelty": (3 * (math.log(2) + math.log(4)) + math.log(8)) / 8,
            "mrr": (1 + 1 / 2 + 1 / 2) / 4,
            "ndcg": (1 + 2 / math.log2(3)) / 4,
        }
    )
    assert list(found.ranks) == [1, 2, np.inf, 2]


def test_equal_scores_never_favour_the_target():
    found = evaluate({0: [1.0] * 6}, [[0, 0], [0, 1], [0, 5]], [1] * 6, k=4).metrics
    assert (found["accuracy"], found["mrr"], found["coverage"]) == (0, 0, 4 / 6)
    tied = evaluate({0: [3, 2, 2, 0]}, [[0, 1], [0, 2]], [1] * 4, k=3).metrics
    assert (tied["accuracy"], tied["mrr"]) == (1, pytest.approx(1 / 3))
    assert evaluate({0: [3, 2, 2, 0]}, [[0, 1]], [1] * 4, k=2).metrics["accuracy"] == 0


def test_items_outside_the_market_are_neither_recommended_nor_counted():
    found = evaluate({0: [1, 9, 2, 9]}, [[0, 2]], [1, 0, 1, 0], k=1).metrics
    assert (found["accuracy"], found["coverage"]) == (1, 1 / 2)


def test_a_catalogue_smaller_than_k_is_recommended_whole():
    found = evaluate({0: [1, 1]}, [[0, 1]], [1, 1], k=4).metrics
    assert (found["accuracy"], found["coverage"], found["mrr"]) == (1, 1, 1 / 2)


def test_scores_of_the_wrong_shape_are_named():
    with pytest.raises(InputError, match="one column an item"):
        evaluate({0: [1, 1]}, [[0, 1]], [1, 1, 1], k=1)


@pytest.mark.optimised
class TopKTest(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    @parameterized.parameters(
        (1, 1000, 320), (5, 3, 320), (12, 200, 320), (40, 20, 320), (1, 9000, 1280), (5, 3, 1280)
    )
    def test_top_k_is_a_stable_sort(self, k, distinct, size):
        scores = np.random.default_rng(k).integers(distinct, size=(size, 7)).astype(np.float32)
        both = self.variant(lambda s: [kind.top_k(s, k) for kind in (kernels.PLAIN, kernels.CPU)])
        for items, best in both(jax.numpy.array(scores)):
            np.testing.assert_array_equal(items, np.argsort(-scores.T, kind="stable")[:, :k])
            np.testing.assert_array_equal(best, -np.sort(-scores.T)[:, :k])


def test_the_pure_metrics_agree_with_the_evaluator_under_jit_and_vmap():
    rng, counts = np.random.default_rng(0), np.array([5, 0, 2, 9, 1, 1, 3])
    tables = rng.integers(4, size=(2, 7, 7)).astype(np.float32)  # With many ties.
    pairs = rng.choice(np.flatnonzero(counts), (30, 2))

    def measure(table):
        made = nextitem.predictions(table[pairs[:, 0]], pairs[:, 1], counts, k=2)
        return {name: getattr(nextitem, name)(made) for name in metrics.METRICS}

    found = jax.jit(jax.vmap(measure))(tables)
    for index, table in enumerate(tables):
        expected = evaluate(dict(enumerate(table)), pairs, counts, k=2).metrics
        assert {name: found[name][index] for name in found} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("count", [11, 110, 1234])
def test_fractions_are_nested_and_disjoint_from_validation(count):
    split = random_split(count, 0, "sweden", 0)
    assert len(split.validation) == count // 11
    assert sorted([*split.validation, *split.fraction(1.0)]) == list(range(count))
    for tenths, fraction in enumerate(splits.TEN_FRACTIONS, 1):
        assert list(split.fraction(fraction)) == list(
            split.training[: len(split.training) * tenths // 10]
        )


def test_a_split_depends_on_seed_and_repeat_but_not_on_the_markets_spelling():
    def drawn(*identity):
        return tuple(random_split(110, *identity).validation)

    assert drawn(0, "South Korea", 0) == drawn(0, "south_korea", 0)
    assert len({drawn(0, "a", 0), drawn(1, "a", 0), drawn(0, "a", 1)}) == 3
