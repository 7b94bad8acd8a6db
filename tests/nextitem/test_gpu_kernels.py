"""The GPU's recurrence and softmax against the public functions."""

import functools
import json
import subprocess
import sys
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import triton_kernels
from made_up_sessions import random_params, random_sessions, training_for

from recsys_jax import nextitem, triton_calls
from recsys_jax.engines import Engine
from recsys_jax.nextitem import networks
from recsys_jax.nextitem.kernels import gpu, plain
from recsys_jax.nextitem.kernels.gpu import recurrence, softmax
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.models.gru import Gru
from recsys_jax.nextitem.models.lstm import Lstm
from recsys_jax.nextitem.trainer import fitting

slow = functools.partial(pytest.param, marks=pytest.mark.slow)
# Sessions in no order, an empty one, and padding that ends within a program's share of it.
STARTS, LENGTHS = np.int32([5, 0, 9, 1]), np.int32([2, 1, 0, 4])
ALONG = np.int32([0, 0, 1, 2, 3, 0, 1] + [-1] * 12)


def _spans():
    return plain.Spans(*map(jnp.asarray, (STARTS, LENGTHS, ALONG, np.int32([0, 7]), 7)), 8)


@pytest.fixture(autouse=True)
def launches():
    with triton_kernels.running() as traced, jax.default_matmul_precision("float32"):
        yield traced


def _assert_close(found, expected, tolerance):
    for own, other in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(own, other, rtol=0, atol=tolerance * np.abs(other).max())


def _each_by_itself(cell, gates, inputs, spans):
    outputs = jnp.zeros((len(inputs), len(gates.of_state)))
    for start, length in zip(STARTS, LENGTHS, strict=True):
        own = slice(start, start + length)
        outputs = outputs.at[own].set(networks.recur(cell, gates, inputs[own]))
    return outputs


def _features_and_gradients(network, recur, params):
    def one(params):
        def features(params):
            items, layer = np.arange(len(ALONG)) % 7, functools.partial(recur, spans=_spans())
            return networks.features(network, params, items, recur=layer)

        found, pull = jax.vjp(features, params)
        return found, pull(jnp.cos(found))

    return jax.jit(jax.vmap(one))(params)


def _two_models(network, scale=1.0):
    each = random_params(network, 0), random_params(network, 1)
    return jax.tree.map(lambda *both: scale * np.stack(both), *each)


@pytest.mark.parametrize(
    ("network", "scale"),
    [
        (Lstm(7, 3, 5), 1.0),
        slow(Lstm(7, 3, 50), 0.01),  # As small as the first weights of a large catalogue.
        slow(Lstm(7, 3, 1, candidate="sigmoid"), 1.0),
        slow(Lstm(7, 3, 64, candidate="sigmoid"), 1.0),
        slow(Gru(7, 4, 4), 3.0),
        slow(Gru(7, 3, 70), 0.5),  # Its weights do not stay in registers.
    ],
)
def test_the_recurrence_is_that_of_each_session_by_itself(network, scale, launches):
    params = _two_models(network, scale)
    found = _features_and_gradients(network, gpu._recur, params)
    _assert_close(found, _features_and_gradients(network, _each_by_itself, params), 2e-5)
    assert launches[-1] == ("_backward", (2, 6))


def _public_loss(features, table, bias, targets, real):
    def of_target(features, target):
        scores = table @ features + bias
        others = jnp.where(jnp.arange(len(table)) == target, -jnp.inf, scores)
        return nextitem.cross_entropy(scores[target], others)

    return jax.vmap(of_target)(features, targets).sum(where=jnp.arange(len(targets)) < real)


def _losses_and_gradients(loss, *arrays):
    """Of models that share their features."""
    scaled = jax.value_and_grad(lambda *arrays: loss(*arrays) / 16, (0, 1, 2))
    return jax.jit(jax.vmap(scaled, (None, 0, 0, 0, 0)))(*arrays)


def _output_layers(positions, items, width, real, spread=2.0):
    rng, models = np.random.default_rng(0), len(real)
    features = rng.normal(0, spread / width**0.5, (positions, width))
    table, bias = rng.normal(size=(models, items, width)), rng.normal(size=(models, items))
    targets = rng.integers(items, size=(models, positions), dtype=np.int32)
    targets[:, :2] = 0, items - 1
    targets[np.arange(positions) >= np.c_[real]] = plain.NO_TARGET
    return *map(np.float32, (features, table, bias)), targets, np.int32(real)


@pytest.mark.parametrize(
    ("sizes", "precision", "errors"),
    [
        ((70, 65, 5, [70, 3, 0]), "float32", (0, 1e-5)),  # The last part holds only a target.
        slow((64, 1, 1, [5]), "float32", (0, 1e-5)),
        slow((64, 130, 100, [40], 60.0), "float32", (0, 2e-4)),  # Scores that overflow `exp`.
        slow((128, 2200, 64, [65]), "float32", (0, 1e-5)),
        slow((128, 150, 50, [90]), "tensorfloat32", (2e-5, 5e-3)),
        slow((128, 150, 63, [90]), "bfloat16", (1e-3, 3e-2)),
    ],
)
def test_the_softmax_is_the_public_cross_entropy_in_the_precision_asked(sizes, precision, errors):
    arrays = _output_layers(*sizes)
    found = _losses_and_gradients(functools.partial(softmax.summed_loss, precision), *arrays)
    expected = _losses_and_gradients(_public_loss, *arrays)
    _assert_close(found, expected, errors[1])
    d_table, exact = found[1][1], expected[1][1]
    assert np.abs(d_table - exact).max() >= errors[0] * np.abs(exact).max()


@pytest.mark.slow
def test_the_softmax_shows_a_divergence_and_ignores_what_lies_in_the_padding():
    features, table, *rest = _output_layers(64, 70, 5, [9, 9])
    features[9:], table[1, 33] = np.nan, np.nan
    loss = functools.partial(softmax.summed_loss, "float32")
    found = _losses_and_gradients(loss, features, table, *rest)
    chex.assert_tree_all_finite(jax.tree.map(lambda both: both[0], found))
    assert np.isnan(found[0][1])


def test_the_softmax_of_half_a_million_items_holds_nothing_larger_than_its_table():
    shapes = [(512, 64), (500_000, 64), (500_000,)]
    arrays = [jax.ShapeDtypeStruct(shape, "float32") for shape in shapes]
    gradient = jax.grad(functools.partial(softmax.summed_loss, "float32"), (0, 1, 2))
    traced = jax.make_jaxpr(gradient)(*arrays, np.zeros(512, np.int32), np.int32(300))
    assert max(one.aval.size for step in traced.eqns for one in step.outvars) == arrays[1].size


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings", "precision"),
    [
        ("lstm", {"candidate": "sigmoid"}, "float32"),
        ("gru", {}, "tensorfloat32"),
        ("lstm", {}, "bfloat16"),
    ],
)
def test_fits_on_the_kernels_pass_their_trials_and_learn_as_plain_ones(name, settings, precision):
    def histories(kernels):
        engine, sizes = Engine("portable", precision, kernels), (40, 40)
        inputs = [
            training_for(name, random_sessions(seed, size), settings | {"epochs": 1}, engine=engine)
            for seed, size in enumerate(sizes)
        ]
        fits = fitting.fit_together(list(map(MODELS[name].job, inputs)), jax.local_devices()[:1])
        return [scorer.history.loss for _, scorer in sorted(fits)]

    found = histories("gpu")
    assert list(triton_calls.verdicts().values()) == ["triton"] * 2
    np.testing.assert_allclose(found, histories("plain"), 1e-5 if precision == "float32" else 5e-3)


def test_a_softmax_with_a_wrong_gradient_is_found_out_once_and_the_plain_one_runs(monkeypatch):
    trials = []

    def forgets_the_bias(precision, features, table, bias, *rest):
        trials.append(len(table))
        return plain.cross_entropy(features, table, jax.lax.stop_gradient(bias), *rest)

    monkeypatch.setattr(softmax, "summed_loss", forgets_the_bias)
    arrays = _output_layers(64, 9, 3, [20])
    loss = functools.partial(gpu.cross_entropy, precision="float32")
    with pytest.warns(RuntimeWarning, match="does not give the plain form's numbers"):
        found = _losses_and_gradients(loss, *arrays)
    _assert_close(found, _losses_and_gradients(_public_loss, *arrays), 1e-5)
    jax.eval_shape(functools.partial(_losses_and_gradients, loss), *arrays)
    assert trials == [2100]
    assert triton_calls.verdicts()["the softmax of 3 features in float32"].startswith("plain")


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["wrong", "not a number", "does not compile"])
def test_a_faulty_recurrence_is_found_out_and_the_plain_one_runs(fault, monkeypatch):
    states = recurrence.states

    def stand_in(cell, *arrays):
        if fault == "does not compile":
            raise RuntimeError("Unsupported .version 9.4")
        return (
            states("lstm_sigmoid", *arrays) if fault == "wrong" else states(cell, *arrays) * np.nan
        )

    monkeypatch.setattr(recurrence, "states", stand_in)
    network, said = Lstm(7, 3, 5), "version 9.4" if fault == "does not compile" else "numbers"
    with pytest.warns(RuntimeWarning, match=said):
        found = _features_and_gradients(network, gpu.recur, _two_models(network))
    _assert_close(found, _features_and_gradients(network, plain.recur, _two_models(network)), 1e-6)


def test_the_kernels_decline_what_they_cannot_do(launches, monkeypatch):
    def trace_softmax(positions=64, width=8, kind="float32"):
        shapes = (positions, width), (9, width), (9,)
        arrays = [jax.ShapeDtypeStruct(shape, kind) for shape in shapes]
        loss = functools.partial(gpu.cross_entropy, precision="float32")
        jax.eval_shape(loss, *arrays, np.zeros(positions, np.int32), 1)

    def trace_recurrence(units, name):
        cell = networks.Recurrence(lambda gates, state: (gates[..., :units],), 1, name)
        gates = networks.Gates(*map(jnp.zeros, [(2, 4 * units), 4 * units, (units, 4 * units)]))
        jax.eval_shape(lambda: gpu.recur(cell, gates, jnp.zeros((len(ALONG), 2)), _spans()))

    trace_recurrence(3, None)
    trace_recurrence(129, "gru")
    trace_softmax(width=129)
    trace_softmax(kind="bfloat16")
    trace_softmax(positions=2**16)
    monkeypatch.setattr(triton_calls, "compute_capability", lambda: 75)
    trace_softmax()
    reasons = ["built-in", "128 units", "128 features", "float32", "fewer", "tensor cores"]
    for reason, verdict in zip(reasons, triton_calls.verdicts().values(), strict=True):
        assert verdict.startswith("plain") and reason in verdict
    assert not launches


@pytest.mark.slow
def test_the_studys_step_takes_at_most_fifty_launches_or_the_count_says_what_to_install():
    script = Path(__file__).parents[2] / "experiments/benchmarks/gpu_counts.py"
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    if done.returncode:
        assert done.returncode == 2 and "pip install -e '.[cuda]'" in done.stderr
        pytest.skip("Compiling for a GPU needs one of the CUDA extras.")
    counts = json.loads(done.stdout.splitlines()[-1])
    assert 10 < counts["launches"] <= 50 < counts["plain_launches"]
    assert list(counts["kernels"].values()) == ["triton"] * 2
