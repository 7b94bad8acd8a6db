"""Properties of the compiled programs, which catch a lost fast path without a clock."""

import functools
import re

import jax
import numpy as np
import pytest
from jax import export
from made_up_sessions import random_sessions

from recsys_jax import nextitem
from recsys_jax.engines import Engine
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.models.counts import mixer
from recsys_jax.nextitem.protocol import FitInputs
from recsys_jax.nextitem.settings import ModelSettings
from recsys_jax.nextitem.trainer import cart_features, catalogue, layout, slots


def shape(*dimensions, dtype=np.float32):
    return jax.ShapeDtypeStruct(dimensions, dtype)


def block_of(name, items, loss, engine, **settings):
    """The compiled trainer, its arguments, and its job. The portable engine's has two slots."""
    settings = MODELS[name].settings_from(ModelSettings(converge=False, **settings))
    training = FitInputs(
        sessions=random_sessions(0, 256),
        catalogue_size=items,
        settings=settings,
        loss=loss,
        engine=engine,
    )
    job = MODELS[name].job(training)
    state = jax.eval_shape(functools.partial(nextitem.init, job.trainer), jax.random.PRNGKey(0))
    arguments, mesh = (state, job.data(job.profile), np.int32(4)), None
    if engine.name == "portable":
        arguments = jax.tree.map(lambda one: shape(2, *one.shape, dtype=one.dtype), arguments)
        mesh = slots.Slots(2, jax.local_devices()[:1])._mesh
    return slots.compiled(job.program(job.profile), mesh), arguments, job


def scratch_bytes(function, *arguments, **static):
    return function.lower(*arguments, **static).compile().memory_analysis().temp_size_in_bytes


def lowered_for_accelerators(function, *arguments, exact=True, **static):
    exported = export.export(function, platforms=["tpu", "cuda"])(*arguments, **static)
    text = exported.mlir_module()
    assert exported.platforms == ("tpu", "cuda")
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    assert all(("HIGHEST" in product) == exact for product in products)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="The limits are for XLA's CPU code.")
@pytest.mark.optimised
class TestMemory:
    def test_a_step_never_scores_padded_positions(self):
        block, arguments, _ = block_of("lstm", 11_000, "cross_entropy", Engine("cpu"))
        assert scratch_bytes(block, *arguments) < 64 * 63 * 11_000 * 4 / 4

    def test_a_row_wise_step_at_500_000_items_copies_no_table(self):
        block, arguments, _ = block_of("gru", 500_000, "sampled_softmax", Engine("cpu"))
        assert scratch_bytes(block, *arguments) < 500_000 * 63 * 4 / 2

    def test_ranking_500_000_items_holds_one_chunk_of_scores(self):
        arguments = shape(500_000, 64), 64, shape(64, 64, 63), shape(500_000, dtype=bool)
        assert scratch_bytes(catalogue.best_items, *arguments, k=5) < 4 * 500_000 * 64 * 4


@pytest.mark.parametrize(
    ("name", "loss", "items", "precision"),
    [
        ("lstm", "cross_entropy", 300, "float32"),
        ("sasrec", "bpr", 300, "float32"),
        ("gru", "sampled_softmax", 200_000, "bfloat16"),
    ],
)
def test_training_lowers_for_tpu_and_cuda_in_the_precision_asked_for(name, loss, items, precision):
    block, arguments, job = block_of(name, items, loss, Engine("portable", precision))
    lowered_for_accelerators(block, *arguments, exact=precision == "float32")
    laid = job.program(job.profile).layout
    inputs = layout.Inputs(shape(laid.size, dtype=np.int32), shape(laid.size, dtype=bool), 3)
    params = job.forward.variables["params"]
    lowered_for_accelerators(cart_features.of_inputs, job.forward, laid, params, inputs)


@pytest.mark.parametrize("items", [320, 3200])
def test_ranking_and_mixing_lower_for_tpu_and_cuda_in_full_precision(items):
    arguments = shape(items, 64), 4, shape(4, 64, 63)
    for normalised in (False, True):
        allowed = shape(items - 20, dtype=bool)
        lowered_for_accelerators(
            catalogue.best_items, *arguments, allowed, k=5, normalised=normalised
        )
    lowered_for_accelerators(catalogue.standing, *arguments, shape(4, 64, dtype=np.int32))
    weights = mixer._initial(9, 3, 4, np.random.default_rng(0))
    scales = {"features": (shape(9), shape(9)), "context": (shape(3), shape(3))}
    batch = mixer.Inputs(shape(9, 8, 5), shape(8, 3), shape(8, 6)), shape(8, dtype=np.int32)
    moments = mixer._ADAM.init(weights)
    lowered_for_accelerators(mixer._step, weights, moments, scales, *batch, 0.1, 0.1)
