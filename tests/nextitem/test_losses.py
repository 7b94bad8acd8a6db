"""The plain losses against their equations, and the CPU's gradients against the plain losses."""

import functools

import chex
import jax
import numpy as np
import pytest
import reference_networks as reference
from absl.testing import parameterized
from scipy.special import softmax

from recsys_jax import nextitem
from recsys_jax.nextitem import kernels
from recsys_jax.nextitem.kernels import cpu_losses, plain

_LOSSES = {
    "cross_entropy": (nextitem.cross_entropy, reference.sampled_softmax),
    "bpr": (nextitem.bpr_max, reference.bpr_max),
    "penalised_bpr": tuple(
        functools.partial(f, penalty=0.3) for f in (nextitem.bpr_max, reference.bpr_max)
    ),
}
_in_float64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64


@pytest.mark.parametrize("name", _LOSSES)
def test_a_loss_and_its_derivatives_match_the_equation_in_float64(name):
    loss, slow = (lambda x, f=f: f(x[0], x[1:]) for f in _LOSSES[name])
    scores = np.random.default_rng(0).normal(0, 3, (2, 6))

    def derivatives(x):
        return loss(x), jax.grad(loss)(x), jax.jvp(loss, (x,), (x,))[1], jax.hessian(loss)(x)

    with _in_float64(True):
        found = jax.device_get(jax.jit(jax.vmap(derivatives))(scores))
    for x, value, gradient, along, hessian in zip(scores, *found, strict=True):
        expected = reference.gradient(slow, x)
        second = [
            reference.gradient(lambda y, i=i: reference.gradient(slow, y, 1e-4)[i], x, 1e-4)
            for i in range(6)
        ]
        np.testing.assert_allclose(value, slow(x), rtol=1e-12)
        np.testing.assert_allclose([*gradient, along], [*expected, expected @ x], atol=1e-7)
        np.testing.assert_allclose(hessian, second, atol=1e-5)


def test_bpr_is_equation_5_and_both_stay_finite_far_from_the_target():
    others, own = np.array([0.5, -1.0, 2.0]), np.array([1.0, 300.0, -300.0])
    printed = -np.log(np.sum(softmax(others) / (1 + np.exp(others - 1.0))))
    assert nextitem.bpr_max(1, [0.5, -1, 2]) == pytest.approx(printed, rel=1e-5)
    for loss, slow in _LOSSES.values():
        values, slopes = jax.jit(jax.vmap(jax.value_and_grad(loss), (0, None)))(own, others)
        np.testing.assert_allclose(values, [slow(t, others) for t in own], rtol=1e-5, atol=1e-6)
        np.testing.assert_allclose(slopes[1:], [0, -1], atol=1e-4)


def test_a_loss_refuses_a_batch():
    with pytest.raises(AssertionError, match="rank"):
        nextitem.cross_entropy(np.zeros(2), np.zeros((2, 3)))


@pytest.mark.optimised
class OverrideTest(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    @parameterized.parameters(*_LOSSES)
    def test_a_hand_written_gradient_is_that_of_the_plain_loss(self, name):
        loss, rng = _LOSSES[name][0], np.random.default_rng(1)
        spreads = np.array([1, 1, 1, 12, 12, 12])
        scores, own = ((rng.normal(size=s) * spreads).astype(np.float32) for s in ((9, 6), 6))
        targets, slow = np.arange(6), jax.jit(functools.partial(cpu_losses.by_autodiff, loss))
        # In the second case the first target is every negative, and so has no loss.
        for drawn in (rng.integers(6, size=9), np.zeros(9, int)):
            found = self.variant(cpu_losses.written_out(loss, True))(scores, own, targets, drawn)
            found = found._replace(d_scores=found.d_scores * found.scale, scale=np.ones(6, "f"))
            chex.assert_trees_all_close(
                found, slow(scores, own, targets, drawn), rtol=1e-3, atol=2e-4
            )
        np.testing.assert_allclose([found.values[0], found.d_target_scores[0]], 0, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "scored", "sampled"), [("cross_entropy", 11_000, False), ("penalised_bpr", 1024, True)]
)
def test_a_cpu_takes_the_override(name, scored, sampled):
    rule = cpu_losses.rule_for(_LOSSES[name][0], scored, sampled)
    assert getattr(rule, "func", rule) in (cpu_losses.cross_entropy, cpu_losses.bpr_max)


def test_an_override_gives_way_to_an_edited_loss(monkeypatch):
    def smoothed(target, others):
        return jax.nn.logsumexp(jax.numpy.append(others, target)) - 0.99 * target

    monkeypatch.setattr("recsys_jax.nextitem.losses.cross_entropy", smoothed)
    assert cpu_losses.written_out(smoothed, False) is cpu_losses.cross_entropy
    assert cpu_losses.rule_for(smoothed, 40, False).func is cpu_losses.by_autodiff
    assert kernels.summed_loss(kernels.PLAIN, smoothed, 40, False, None, 64).func is plain.any_loss
