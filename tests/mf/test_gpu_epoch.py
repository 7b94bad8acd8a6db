"""The GPU's epoch against the plain form."""

import dataclasses
import functools
import json

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pytest
import triton_kernels

import recsys_jax as rj
from recsys_jax import mf, triton_calls
from recsys_jax.mf import core, gpu, model, rules
from recsys_jax.mf.ratings import Triples, in_batches

pytestmark = pytest.mark.optimised


@pytest.fixture(autouse=True)
def launches():
    core._epoch.clear_cache()  # What was traced without the kernel would be reused.
    with triton_kernels.running() as traced:
        yield traced
    core._epoch.clear_cache()


def _ratings(count, users, items, sets=1):
    rng = np.random.default_rng(0)
    drawn = (
        Triples(*rng.integers([users, items], size=(count, 2)).T, rng.normal(0, 2, count))
        for _ in range(sets)
    )
    return jax.tree.map(jnp.asarray, in_batches(list(drawn)))


def _factors(users, items, count, rule=mf.SGD, biases=False):
    """With a memory as after many epochs, so that each of a rule's terms has weight."""
    like = jax.eval_shape(
        lambda: mf.init(jax.random.key(0), users, items, count, biases=biases, rule=rule)
    )
    rng = np.random.default_rng(1)
    weights = jax.tree.map(lambda a: np.float32(rng.normal(0, count**-0.5, a.shape)), like[:4])
    low = 0.1 if rule is mf.DAMPED else -1.5
    state = jax.tree.map(lambda a: np.float32(rng.uniform(low, 1.5, a.shape)), like.state)
    return mf.Factors(*weights, state)


def _both(function, *arguments):
    return [jax.jit(function(run))(*arguments) for run in (gpu.epoch, model.plain_epoch)]


@pytest.mark.parametrize(
    ("rule", "count", "biases"),
    [
        (mf.SGD, 16, False),
        pytest.param(mf.SGD, 1, True, marks=pytest.mark.slow),
        pytest.param(mf.DSSA, 3, True, marks=pytest.mark.slow),
        pytest.param(mf.IDBD, 3, True, marks=pytest.mark.slow),
        pytest.param(mf.SMD, 3, True, marks=pytest.mark.slow),
        pytest.param(mf.DAMPED, 3, True, marks=pytest.mark.slow),
    ],
)
def test_each_rule_gives_the_plain_forms_numbers(rule, count, biases):
    (ratings,), factors = _ratings(30, 11, 9), _factors(12, 9, count, rule, biases)
    on_biases = (jnp.linspace(0, 1, 12), jnp.linspace(2, 0, 9)) if biases else None
    found, expected = _both(
        lambda run: functools.partial(run, rule=rule), ratings, factors, 0.06, 0.1, on_biases
    )
    chex.assert_trees_all_close(found, expected, rtol=1e-5, atol=2e-6)


@pytest.mark.slow
def test_batches_wider_than_a_tile_under_folds_and_lanes_take_one_launch(launches):
    folds = jax.tree.map(lambda *each: jnp.stack(each), *_ratings(400, 500, 450, sets=2))
    assert folds.users.shape[-1] > 64  # A tile has 64 ratings of 70 factors.

    def nested(run):
        def one(ratings, factors, rate):
            return run(ratings, factors, rate, jnp.float32(0.1), None, rule=mf.SGD)

        lanes = jax.vmap(one, (None, None, 0))
        return jax.vmap(jax.vmap(lanes, (0, None, None)), (None, None, 0))

    rates = jnp.array([[0.01, 0.02, 0.03], [0.04, 0.05, 0.06]])
    found, expected = _both(nested, folds, _factors(500, 450, 70), rates)
    chex.assert_trees_all_close(found, expected, rtol=1e-5, atol=2e-6)
    assert launches[-1] == ("_epoch", (12,))


@pytest.mark.slow
def test_the_public_epoch_uses_the_kernel_and_has_the_plain_forms_derivative(launches):
    (ratings,), factors = _ratings(30, 11, 9), _factors(11, 9, 3)

    def plain(rate):
        return model.plain_epoch(ratings, factors, rate, jnp.float32(0.015), None, rule=mf.SGD)[0]

    def public(rate):
        return mf.epoch(factors, ratings, rate)

    rates = jnp.array([0.01, 0.03, 0.05])
    chex.assert_trees_all_close(jax.vmap(public)(rates), jax.vmap(plain)(rates), atol=2e-6)
    assert triton_calls.verdicts() == {"an epoch of sgd with 3 factors": "triton"}
    assert ("_epoch", (3,)) in launches
    slopes = [
        jax.grad(lambda rate, run=run: run(rate).users.sum())(0.05) for run in (public, plain)
    ]
    np.testing.assert_allclose(*slopes, rtol=1e-5)

    too_few = _factors(5, 4, 3)
    assert np.isnan(mf.epoch(too_few, ratings, 0.05).users).any()


@pytest.mark.slow
@pytest.mark.parametrize("rule", rules.BUILT_IN, ids=lambda rule: rule.name)
def test_each_rule_passes_its_trial(rule):
    assert (
        gpu.overriding(len, _factors(3, 3, 10, rule, True), _ratings(5, 3, 3)[0], rule) is not len
    )


def _forgets_the_penalty(ratings, factors, rate, penalty, on_biases, *, rule):
    return model.plain_epoch(ratings, factors, rate, 0 * penalty, on_biases, rule=rule)


def test_a_wrong_kernel_is_found_out_and_the_plain_form_runs(monkeypatch):
    monkeypatch.setattr(gpu, "epoch", _forgets_the_penalty)
    (ratings,), factors = _ratings(30, 11, 9), _factors(11, 9, 2)
    with pytest.warns(RuntimeWarning, match="does not give the plain form's numbers"):
        found = mf.epoch(factors, ratings, 0.05, 0.5)
    expected, _ = model.plain_epoch(ratings, factors, *jnp.array([0.05, 0.5]), None, rule=mf.SGD)
    chex.assert_trees_all_close(found, expected, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("wrong", [False, True])
def test_a_study_and_its_cells_record_which_ran(wrong, monkeypatch, tmp_path, recwarn):
    if wrong:
        monkeypatch.setattr(gpu, "epoch", _forgets_the_penalty)
    jax.clear_caches()
    rng = np.random.default_rng(0)
    pairs = np.divmod(rng.permutation(400)[:60], 20)
    data = pa.table({"user": pairs[0], "item": pairs[1], "rating": rng.integers(1, 6, 60)})
    settings = {"factors": 2, "folds": 2, "max_epochs": 2, "engine": "portable"}
    rj.beta_sweep(rj.BetaSweepConfig(betas=(0.01, 0.02, 0.03), **settings), data, out=tmp_path)
    jax.clear_caches()
    recorded = json.loads((tmp_path / "run.json").read_text())["gpu_kernels"]
    fell_back = "plain, as the kernel does not give the plain form's numbers"
    assert recorded == {"an epoch of sgd with 2 factors": fell_back if wrong else "triton"}
    assert any("The plain form runs" in str(one.message) for one in recwarn) == wrong
    (cell,) = (tmp_path / "cells").iterdir()
    assert (
        json.loads(np.load(cell)["__values__"].tobytes())["__provenance__"]["gpu_kernels"]
        == recorded
    )


@pytest.mark.parametrize(
    ("factors", "width", "rule", "reason"),
    [
        ((9, 3, "float32"), 8, dataclasses.replace(mf.SGD, update=print), "built-in"),
        ((9, 300, "float32"), 8, mf.SGD, "columns"),
        ((9, 100, "float32"), 8192, mf.SGD, "narrower"),
        ((9, 3, "bfloat16"), 8, mf.SGD, "float32"),
        ((2**28, 10, "float32"), 8, mf.SGD, "address"),
    ],
)
def test_the_kernel_declines_what_it_cannot_do(factors, width, rule, reason, launches):
    table = jax.ShapeDtypeStruct(factors[:2], factors[2])
    ratings = mf.Ratings(*np.zeros((3, 1, width), int), width, (1, 1))
    assert gpu.overriding(len, mf.Factors(table, table), ratings, rule) is len
    (verdict,) = triton_calls.verdicts().values()
    assert reason in verdict
    assert not launches
