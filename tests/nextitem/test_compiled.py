"""Properties of the compiled programs, which catch a lost fast path without a clock."""

import re
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import export
from made_up_sessions import random_params, random_sessions

from recsys_jax import nextitem
from recsys_jax.engines import Engine
from recsys_jax.errors import InputError
from recsys_jax.nextitem import kernels
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.models.counts import mixer
from recsys_jax.nextitem.protocol import FitInputs
from recsys_jax.nextitem.settings import ModelSettings
from recsys_jax.nextitem.trainer import cart_features, fitting, scorer
from recsys_jax.nextitem.trainer.checks import CheckedNetwork

CPU, PLAIN = Engine("cpu", kernels="cpu"), Engine("portable", kernels="plain")
TABLE_BYTES = 500_000 * 63 * 4


def shape(*dimensions, dtype=np.float32):
    return jax.ShapeDtypeStruct(dimensions, dtype)


def card(capability):
    return types.SimpleNamespace(platform="gpu", compute_capability=capability, device_kind="T4")


def job_for(name, items, loss, engine, **settings):
    settings = MODELS[name].settings_from(ModelSettings(converge=False, **settings))
    sessions = random_sessions(0, 256)
    return MODELS[name].job(
        FitInputs(
            sessions=sessions, catalogue_size=items, settings=settings, loss=loss, engine=engine
        )
    )


def block_of(job):
    """The compiled trainer and its arguments. The portable engine's has two slots."""
    function, arguments = fitting.first_call([job] * 2, jax.local_devices()[0])
    return function, *arguments


def scratch_bytes(function, *arguments, **static):
    return function.lower(*arguments, **static).compile().memory_analysis().temp_size_in_bytes


def lowered_for_accelerators(function, *arguments, each_product="HIGHEST", **static):
    exported = export.export(function, platforms=["tpu", "cuda"])(*arguments, **static)
    text = exported.mlir_module()
    assert exported.platforms == ("tpu", "cuda")
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    assert all(each_product in product for product in products)
    return text


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="The limits are for XLA's CPU code.")
@pytest.mark.optimised
class TestMemory:
    def test_a_step_never_scores_padded_positions(self):
        job = job_for("lstm", 11_000, "cross_entropy", CPU)
        assert scratch_bytes(*block_of(job)) < 64 * 63 * 11_000 * 4 / 4

    @pytest.mark.slow
    def test_a_row_wise_step_at_500_000_items_copies_no_table(self):
        job = job_for("gru", 500_000, "sampled_softmax", CPU)
        assert scratch_bytes(*block_of(job)) < TABLE_BYTES / 8

    def test_an_accelerators_softmax_over_500_000_items_holds_64_targets_scores(self):
        arrays = shape(1024, 63), shape(500_000, 63), shape(500_000)
        gradient = jax.jit(jax.grad(kernels.PLAIN.cross_entropy, (0, 1, 2)))
        found = scratch_bytes(gradient, *arrays, shape(1024, dtype=np.int32), 1024)
        assert found < 6 * TABLE_BYTES  # All the scores would be 16 times the table.

    def test_ranking_500_000_items_holds_one_chunk_of_scores(self):
        arguments = shape(500_000, 64), 64, shape(64, 64, 63), shape(500_000, dtype=bool)
        found = scratch_bytes(scorer.best_items, *arguments, k=5, top_k=kernels.CPU.top_k)
        assert found < 4 * 500_000 * 64 * 4


@pytest.mark.parametrize(
    ("name", "loss", "items", "precision", "each_product"),
    [
        ("lstm", "cross_entropy", 300, "float32", "HIGHEST"),
        ("sasrec", "bpr", 300, "float32", "HIGHEST"),
        ("gru", "sampled_softmax", 200_000, "bfloat16", "lhs_precision_type = bf16"),
    ],
)
@pytest.mark.slow
def test_training_lowers_for_tpu_and_cuda_in_the_precision_asked_for(
    name, loss, items, precision, each_product, monkeypatch
):
    products = kernels.products
    monkeypatch.setattr(kernels, "products", lambda asked, _: products(asked, card("9.0")))
    job = job_for(name, items, loss, PLAIN._replace(precision=precision))
    function, *arguments = block_of(job)
    lowered_for_accelerators(function, *arguments, each_product=each_product)
    assert " cond[" not in str(function.trace(*arguments).jaxpr)
    grid = shape(16, 4, dtype=np.int32), shape(16, 4, dtype=bool), 3
    params = job.checked.variables["params"]
    lowered_for_accelerators(cart_features.of_grid, job.checked, kernels.PLAIN, params, *grid)


def test_a_card_without_the_lower_precisions_refuses_them():
    assert kernels.products("float32", card("7.5")) == "float32"
    with pytest.raises(InputError, match=r"T4.*bfloat16"):
        kernels.products("bfloat16", card("7.5"))


def test_the_public_step_multiplies_in_float32_unless_told_otherwise():
    """With a device's default, a GPU's plain step took TF32 and the trainer's float32."""
    trainer, batch = nextitem.Trainer(nextitem.Lstm(9), optax.sgd(1)), nextitem.pad([[1, 2, 3]])
    state = jax.eval_shape(lambda: nextitem.init(trainer, jax.random.PRNGKey(0)))
    step = jax.jit(nextitem.step, static_argnums=0)
    lowered_for_accelerators(step, trainer, state, batch)
    with jax.default_matmul_precision("bfloat16"):
        assert "HIGHEST" not in step.lower(trainer, state, batch).as_text()


def test_ranking_and_mixing_lower_for_tpu_and_cuda_in_full_precision():
    arguments, allowed = (shape(3200, 64), 4, shape(4, 64, 63)), shape(3180, dtype=bool)
    for normalised in (False, True):
        how = {"k": 5, "top_k": kernels.PLAIN.top_k, "normalised": normalised}
        assert "top_k" in lowered_for_accelerators(scorer.best_items, *arguments, allowed, **how)
    lowered_for_accelerators(scorer.standing, *arguments, shape(4, 64, dtype=np.int32))
    weights = mixer._initial(9, 3, 4, np.random.default_rng(0))
    scales = {"features": (shape(9), shape(9)), "context": (shape(3), shape(3))}
    batch = mixer.MixerInputs(shape(9, 8, 5), shape(8, 3), shape(8, 6)), shape(8, dtype=np.int32)
    moments = mixer._ADAM.init(weights)
    lowered_for_accelerators(mixer._step, weights, moments, scales, *batch, 0.1, 0.1)


def test_ranking_stays_finite_when_products_are_summed_from_bfloat16_parts(monkeypatch):
    def in_parts(array):
        """As a TPU multiplies float32. An infinite part makes the next one NaN."""
        high = jax.lax.reduce_precision(array, exponent_bits=8, mantissa_bits=7)
        return high + (array - high)

    exact = scorer._scores
    monkeypatch.setattr(scorer, "_scores", lambda table, rest: exact(in_parts(table), rest))
    assert np.isnan(in_parts(jnp.finfo("float32").min))
    checked = CheckedNetwork("lstm", nextitem.Lstm(37, 3, 2), 37)
    table = scorer.ranking_table(checked, random_params(checked.network, 0))
    features, allowed = np.ones((1, 3, 2), "f"), np.arange(37) % 2 > 0
    for normalised in (False, True):
        found = scorer.best_items(table, 1, features, allowed, 18, kernels.PLAIN.top_k, normalised)
        assert allowed[found[0]].all()
        assert all(np.isfinite(array).all() for array in found)
    assert np.isfinite(scorer.standing(table, 1, features, np.zeros((1, 3), int))).all()
