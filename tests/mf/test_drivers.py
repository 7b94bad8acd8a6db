import functools
import re
from unittest import mock

import chex
import jax
import numpy as np
import pytest
from jax import export
from mf.reference import LAMBDA, plain_sgd, small_data, small_folds

from recsys_jax.mf import levels, model, rules, sequential
from recsys_jax.mf.folds import Ratings, make_folds
from recsys_jax.mf.methods import Method
from recsys_jax.mf.settings import FactorOptions
from recsys_jax.mf.training import make_driver

RULES = ["SGD", "DSSA", "IDBD", "SMD", "DAMPED"]
FACTORS = 3
# Large, so that the adaptive rules drift measurably from plain SGD.
RATES = np.array([[0.15, 0.04]] * 3, np.float32)


def started(folds, rule, by_levels):
    method = Method(getattr(rules, rule), schedule=None, lanes=2, watches=True)
    driver = make_driver(folds, method, FactorOptions(factors=FACTORS), by_levels)
    driver.start([folds.initial_factors(fold, FACTORS) for fold in range(folds.count)], lanes=2)
    return driver


@pytest.mark.parametrize("by_levels", [False, True], ids=["sequential", "levels"])
@pytest.mark.parametrize("rule", RULES)
def test_each_driver_gives_the_result_of_a_plain_loop(rule, by_levels):
    folds = make_folds(small_data(ratings=604), 3, seed=0)
    driver = started(folds, rule, by_levels)
    driver.compile(RATES)
    driver.epoch(RATES)
    totals = driver.epoch(RATES)
    for fold, lane in [(0, 0), (1, 1), (2, 0)]:
        rate = float(RATES[fold, lane])
        *expected, etas, traces = plain_sgd(folds, fold, rule, [rate, rate], FACTORS)
        users, items = jax.tree.map(lambda t, at=lane: t[:, at::2], driver.tables()[fold])
        found = users.weight, items.weight, totals.training[fold, lane], totals.held_out[fold, lane]
        for ours, plain in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, plain, rtol=2e-5, atol=2e-5)
        if rule != "SGD":
            np.testing.assert_allclose(users[-1], traces, atol=5e-5)
        if rule in ("DSSA", "IDBD", "SMD"):
            gain = np.exp(users.log_gain) if rule == "IDBD" else users.gain
            assert np.abs(etas / rate - 1).max() > 5e-5
            np.testing.assert_allclose(gain, etas / rate, atol=3e-6)


def test_cutting_an_epoch_into_stretches_changes_nothing(monkeypatch):
    whole = started(small_folds(), "SGD", by_levels=False)
    monkeypatch.setattr(sequential, "_SHORTEST_STRETCH", 1)
    cut = started(small_folds(), "SGD", by_levels=False)
    chex.assert_trees_all_close(whole.epoch(RATES)[:2], cut.epoch(RATES)[:2], rtol=1e-6)
    chex.assert_trees_all_close(whole.tables(), cut.tables(), atol=1e-6)


class KernelTest(chex.TestCase):
    @chex.variants(with_jit=True, with_device=True)
    def test_the_loop_is_right_without_the_compilers_hint_and_when_it_reads_ahead(self):
        self.enterContext(mock.patch.object(sequential, "_CACHE_BYTES", 0))
        folds = small_folds()
        tables = model.initial_tables(*folds.initial_factors(1, FACTORS), rule=rules.SGD, lanes=1)
        train = functools.partial(sequential.train_stretch, rule=rules.SGD, parts=3, watch=True)
        span = np.array([0, folds.training_sizes[1]], np.uint32)
        mean, rate = np.float32(folds.means[1]), np.array([0.1], np.float32)
        tables, *_ = self.variant(train)(
            tables, folds.shuffled, span, np.uint32(1), mean, rate, np.float32(LAMBDA)
        )
        expected = plain_sgd(folds, 1, "SGD", [0.1], FACTORS)[0]
        np.testing.assert_allclose(tables.users.weight, expected, atol=1e-5)


@pytest.mark.parametrize("rows", [(1, 1), (3, 200), (25, 25), (1000, 1000)])
def test_levels_follow_their_definition(rows):
    users, items = (np.random.default_rng(size).integers(size, size=500) for size in rows)
    items = np.roll(items, 7)
    of_user, of_item, expected = {}, {}, []
    for user, item in zip(users, items, strict=True):
        of_user[user] = of_item[item] = 1 + max(of_user.get(user, -1), of_item.get(item, -1))
        expected.append(of_user[user])
    assert levels.rating_levels(users, items).tolist() == expected


def test_a_batch_names_no_row_twice_and_padding_stays_within_the_estimate():
    folds = make_folds(small_data(users=300, items=200, ratings=9000), 3, seed=0)
    batches = levels.training_batches(folds)
    for rows in batches[:2]:
        assert (np.diff(np.sort(rows, axis=-1), axis=-1) > 0).all()
    assert (batches.users < folds.user_count).sum() == folds.training_sizes.sum()
    assert batches.users.size < 3 * folds.training_sizes.sum()


def shaped(*shape, dtype="float32"):
    return jax.ShapeDtypeStruct(shape, np.dtype(dtype))


def shaped_ratings(*shape):
    return Ratings(shaped(*shape, dtype="int32"), shaped(*shape, dtype="int32"), shaped(*shape))


def shaped_tables(rule, lanes, *folds):
    start = functools.partial(model.initial_tables, rule=rule, lanes=lanes)
    return jax.eval_shape(start, shaped(*folds, 6000, 10), shaped(*folds, 4000, 10))


@pytest.mark.parametrize("rule", RULES)
def test_the_accelerator_kernel_lowers_for_tpu_and_cuda_without_a_matrix_product(rule):
    rule = getattr(rules, rule)
    batches = shaped_ratings(50, 5, 128)
    exporter = export.export(
        jax.jit(lambda *a: jax.tree.leaves(levels.epoch_kernel(*a, rule=rule))),
        platforms=["tpu", "cuda"],
    )
    tables = shaped_tables(rule, 19, 5)
    text = exporter(tables, batches, batches, shaped(5), shaped(5, 19), shaped()).mlir_module()
    assert "scatter" in text
    assert not re.search("dot_general|convolution|bf16|callback", text)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="inspects a program compiled for a CPU")
@pytest.mark.parametrize(
    ("rule", "lanes"), [("SGD", 24), ("SGD", 96), *((rule, 1) for rule in RULES)]
)
def test_the_cpu_loop_is_one_kernel_that_copies_no_table(rule, lanes):
    rule, index = getattr(rules, rule), shaped(dtype="uint32")
    tables = shaped_tables(rule, lanes)
    arrays = shaped_ratings(10**6), shaped(2, dtype="uint32"), index, shaped(), shaped(lanes)
    compiled = sequential.train_kernel.lower(
        tables, *arrays, shaped(), rule=rule, parts=5, watch=lanes == 1
    ).compile()
    text = compiled.as_text()
    entry = text[text.index("\nENTRY") :]
    assert 'xla_cpu_small_call="true"' in entry
    assert " while(" not in entry
    assert len(re.findall(r' call\(.*inlineable="false"', text)) == 2  # The loop, and its step.
    assert not re.search(r"= f32\[[46]000,\d+\]\S* copy\(", text)
    assert compiled.memory_analysis().temp_size_in_bytes < 100_000
