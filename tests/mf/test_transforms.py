"""Every public function at a size where XLA takes other paths than on a few ratings.

A fault here may abort the process, since XLA checks its own routines with assertions.
"""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from recsys_jax import mf

pytestmark = pytest.mark.optimised
USERS, ITEMS, SIZE = 943, 1682, 20_000
_RNG = np.random.default_rng(0)
TRIPLES = *_RNG.integers([[USERS], [ITEMS]], size=(2, SIZE)), _RNG.normal(size=SIZE)
# It does not read the penalty, and only XLA finds out that it does not read the rate.
DEAF = mf.Rule(lambda weight: (), lambda _, state, step: (0.01 * step.rate**0, state))

# Each is a function of factors, ratings and a scalar. Some use only a part of their result.
FUNCTIONS = {
    "rmse": lambda f, r, x: mf.rmse(f._replace(item_biases=f.item_biases + x), r, -x),
    "epoch": lambda f, r, x: mf.epoch(f, r, x).users,
    "epoch_and_error": lambda f, r, x: mf.epoch_and_error(f, r, 0.1, x, bias_penalties=(x, 1))[1],
    "own rule": lambda f, r, x: x * mf.epoch(f, r, x, rule=DEAF).items,
    "predict": lambda f, r, x: x * mf.predict(f, *TRIPLES[:2]),
    "decompose": lambda f, r, x: (
        mf.decompose(jax.random.key(0), r._replace(values=r.values + x), USERS, ITEMS, 2).users ** 2
    ),
    "init": lambda f, r, x: mf.init(jax.random.key(1), USERS, ITEMS, sd=x).users,
}
# Each gives the results at two values of the scalar, or their slopes.
WAYS = {
    "closed over": lambda g, f, r, xs: jax.jit(lambda: [g(f, r, float(x)) for x in xs])(),
    "ratings closed over": lambda g, f, r, xs: map(jax.jit(lambda x: g(f, r, x)), xs),
    "passed in": lambda g, f, r, xs: map(functools.partial(jax.jit(g), f, r), xs),
    "vmap": lambda g, f, r, xs: jax.jit(jax.vmap(lambda x: g(f, r, x)))(xs),
    "scan": lambda g, f, r, xs: jax.lax.scan(lambda _, x: (None, g(f, r, x)), None, xs)[1],
}
SCALARS = np.array([0.05, 0.1], np.float32)


@functools.cache
def inputs(engine="auto"):
    factors = mf.init(jax.random.key(0), USERS, ITEMS, 3, biases=True)
    return factors, mf.prepare(*TRIPLES, engine=engine)


@functools.cache
def expected(name):
    return [FUNCTIONS[name](*inputs("portable"), x) for x in SCALARS]


def test_ratings_that_are_constants_of_a_compiled_function():
    a = np.arange(20_000)
    ratings, factors = mf.prepare(a % 30, a % 20, np.sin(a)), mf.init(jax.random.key(0), 30, 20)
    errors = np.sum(np.array(factors.users)[a % 30] * np.array(factors.items)[a % 20], 1) - np.sin(
        a
    )
    found = jax.jit(lambda f: mf.rmse(f, ratings))(factors)
    assert found == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_transformation_changes_no_result(name, way):
    found = list(WAYS[way](FUNCTIONS[name], *inputs(), SCALARS))
    chex.assert_trees_all_close(found, expected(name), rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_gradient_is_the_slope_between_two_close_results(name):
    def total(x):
        return jnp.sum(FUNCTIONS[name](*inputs(), x) ** 2)

    at_once = jax.jit(jax.value_and_grad(total))
    (low, _), (_, slope), (high, _) = map(at_once, (0.045, 0.05, 0.055))
    assert slope == pytest.approx(float(high - low) / 0.01, rel=0.02, abs=1e-4)
