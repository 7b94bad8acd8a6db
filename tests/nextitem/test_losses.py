import functools

import chex
import numpy as np
import reference_networks as reference
from absl.testing import parameterized
from scipy.special import softmax

from recsys_jax.nextitem import losses

_SAMPLED = {
    "bpr": (losses.bpr_max, reference.bpr_max),
    "penalised_bpr": tuple(
        functools.partial(f, penalty=0.3) for f in (losses.bpr_max, reference.bpr_max)
    ),
    "sampled_softmax": (losses.sampled_softmax, reference.sampled_softmax),
}


class LossTest(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_cross_entropy_is_equation_2(self):
        scores = np.random.default_rng(0).normal(0, 3, (9, 5)).astype(np.float32)
        targets = np.array([0, 3, 3, 8, 1])
        loss = self.variant(losses.cross_entropy)(scores, scores[targets, range(5)], scores > 0)
        for column, target in enumerate(targets):
            slow = functools.partial(reference.cross_entropy, target=target)
            d_scores = np.array(loss.d_scores[:, column] * loss.scale[column])
            d_scores[target] += loss.d_target_scores[column]
            np.testing.assert_allclose(loss.values[column], slow(scores[:, column]), atol=1e-5)
            np.testing.assert_allclose(
                d_scores, reference.gradient(slow, scores[:, column]), atol=1e-5
            )

    @chex.variants(with_jit=True, without_jit=True)
    @parameterized.product(name=list(_SAMPLED), spread=[1.0, 12.0])
    def test_sampled_losses_and_gradients_match_the_equations(self, name, spread):
        fast, slow = _SAMPLED[name]
        rng = np.random.default_rng(1)
        scores, own = (rng.normal(0, spread, shape).astype(np.float32) for shape in ((9, 6), 6))
        counted = rng.random(scores.shape) > 0.2
        loss = self.variant(fast)(scores, own, counted)
        for column in range(6):

            def of(both, column=column):
                return slow(both[0], both[1:][counted[:, column]])

            both = np.append(own[column], scores[:, column]).astype(float)
            found = np.append(loss.d_target_scores[column], (loss.d_scores * loss.scale)[:, column])
            np.testing.assert_allclose(loss.values[column], of(both), rtol=1e-4, atol=1e-5)
            np.testing.assert_allclose(found, reference.gradient(of, both), rtol=1e-3, atol=2e-4)

    @chex.variants(with_jit=True, without_jit=True)
    @parameterized.parameters(*_SAMPLED)
    def test_no_loss_when_every_negative_is_the_target(self, name):
        scores = np.full((4, 2), 2.0, np.float32)
        loss = self.variant(_SAMPLED[name][0])(scores, scores[0], scores < 0)
        np.testing.assert_allclose([loss.values, loss.d_target_scores], 0, atol=1e-6)
        np.testing.assert_allclose(loss.d_scores, 0, atol=1e-6)


def test_bpr_is_equation_5_and_stays_finite_far_from_the_target():
    negatives = np.array([0.5, -1.0, 2.0], np.float32)
    own = np.array([1.0, 300.0, -300.0], np.float32)
    loss = losses.bpr_max(np.tile(negatives[:, None], 3), own, np.ones((3, 3), bool))
    printed = -np.log(np.sum(softmax(negatives) / (1 + np.exp(negatives - 1.0))))
    expected = [printed, 0, reference.bpr_max(-300.0, negatives)]
    np.testing.assert_allclose(loss.values, expected, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(loss.d_target_scores[1:], [0, -1], atol=1e-6)
