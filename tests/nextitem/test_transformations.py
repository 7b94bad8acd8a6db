"""Every public function at a realistic size, with its data closed over and under JAX's transforms.

XLA treats large constants differently from small ones, and has aborted the process on them.
"""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from made_up_sessions import random_params, random_sessions

from recsys_jax import nextitem

ITEMS, KEY = 300, jax.random.PRNGKey(0)
SESSIONS = nextitem.pad(random_sessions(0, 4000, longest=6, items=ITEMS))
COUNTS = np.bincount(np.ravel(SESSIONS.items), minlength=ITEMS)
TRAINER = nextitem.Trainer(nextitem.Lstm(ITEMS, 4, 4), optax.sgd(0.1), nextitem.bpr_max, 16)
METRICS = nextitem.accuracy, nextitem.coverage, nextitem.novelty, nextitem.mrr, nextitem.ndcg


def of_scores(scale, data):
    scores, targets, counts = scale * data[0], *data[1:]
    made = nextitem.predictions(scores, targets, counts)
    own = scores[0, 0]
    return [
        nextitem.cross_entropy(own, scores.ravel()),
        nextitem.bpr_max(own, scores.ravel(), 0.1),
        nextitem.top_k(scores, 3)[1].mean(),
        nextitem.rank(scores.ravel(), targets[0]),
        *(metric(made) for metric in METRICS),
    ]


def of_training(scale, data):
    sessions, proposal = data
    state = nextitem.init(TRAINER, KEY)
    state = state._replace(params=jax.tree.map(lambda leaf: scale * leaf, state.params))
    stepped, loss = nextitem.step(TRAINER, state, sessions, proposal)  # Of `batch_loss`.
    return [loss, nextitem.epoch(TRAINER, stepped, sessions, 1024, proposal)[1].mean()]


def of_networks(scale, data):
    def mean_score(network, params):
        params = jax.tree.map(lambda leaf: scale * leaf, params)
        return jax.vmap(functools.partial(nextitem.scores, network, params))(data[0]).mean()

    return list(map(mean_score, NETWORKS, data[1]))


NETWORKS = nextitem.Gru(ITEMS, 4, 4), nextitem.SasRec(ITEMS, 4, blocks=1)
CASES = {
    of_scores: lambda: (
        np.random.default_rng(0).normal(size=(200, ITEMS)).astype("f"),
        SESSIONS.items[:200, 0],
        COUNTS,
    ),
    of_training: lambda: (SESSIONS, nextitem.Proposal.from_counts(COUNTS)),
    of_networks: lambda: (SESSIONS.items, [random_params(one, 0) for one in NETWORKS]),
}


@pytest.mark.optimised
@pytest.mark.parametrize(
    "function",
    [of_scores, *(pytest.param(one, marks=pytest.mark.slow) for one in (of_training, of_networks))],
)
def test_data_may_be_closed_over_or_passed_in_under_vmap_scan_and_grad(function):
    data, scales = jax.device_put(CASES[function]()), jnp.array([1.0, 0.5])

    def stacked(scale, data=data):
        return jnp.array(function(scale, data), float)

    def with_slope(scale):
        return jax.grad(lambda s: ((found := stacked(s))[:2].sum(), found), has_aux=True)(scale)

    passed_in = jax.jit(stacked)
    expected = np.array([passed_in(scale, data) for scale in scales])
    closed_over = jax.jit(stacked)(scales[0])
    mapped = jax.jit(jax.vmap(stacked))(scales)
    slopes, scanned = jax.jit(lambda: jax.lax.map(with_slope, scales))()
    chex.assert_trees_all_close(expected, mapped, scanned, rtol=1e-3, atol=1e-5)
    np.testing.assert_allclose(closed_over, expected[0], rtol=1e-3, atol=1e-5)
    above, below = (passed_in(scales[0] + nudge, data)[:2].sum() for nudge in (0.02, -0.02))
    np.testing.assert_allclose(slopes[0], (above - below) / 0.04, rtol=0.02, atol=1e-3)
