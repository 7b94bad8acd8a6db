"""The public functions, on both engines, against a plain NumPy loop."""

import functools
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export
from mf.reference import ENGINES, LAMBDA, plain_rmse, plain_sgd, small_folds

from recsys_jax import InputError, mf
from recsys_jax.mf import cpu, driver, ratings, threads
from recsys_jax.mf.rules import BY_NAME

pytestmark = pytest.mark.optimised
BOTH_ENGINES = pytest.mark.parametrize("engine", ENGINES)
ON_A_CPU = pytest.mark.skipif("cpu" not in ENGINES, reason="inspects a program for a CPU")
TRIPLES = small_folds().training(0)
USERS, ITEMS, FACTORS = 40, 30, 3


def start(seed=0, **more):
    return mf.init(jax.random.key(seed), USERS, ITEMS, FACTORS, **more)


def stacked(trees):
    return jax.tree.map(lambda *each: np.stack(each), *trees)


def assert_close(factors, expected):
    weights = [table for table in factors[:4] if table is not None]
    chex.assert_trees_all_close(weights, expected, rtol=2e-5, atol=2e-5)


@BOTH_ENGINES
@pytest.mark.parametrize(
    ("name", "biases"),
    [
        ("SGD", False),
        ("SGD", True),
        ("DSSA", False),
        ("IDBD", False),
        ("SMD", True),
        ("DAMPED", True),
    ],
)
def test_each_rule_gives_the_result_of_a_plain_loop(name, biases, engine):
    rule, rate = getattr(mf, name), 0.15  # Large, so that the adaptive rules drift measurably.
    first, prepared = start(rule=rule, biases=biases), mf.prepare(*TRIPLES, engine=engine)
    own = (np.linspace(0, 2, USERS), np.linspace(1, 0, ITEMS)) if name == "DAMPED" else None
    epoch = functools.partial(mf.epoch_and_error, rule=rule, bias_penalties=own)
    factors, mse = epoch(epoch(first, prepared, rate)[0], prepared, rate)
    weights, expected_mse, etas, traces = plain_sgd(first, TRIPLES, [rate] * 2, name, LAMBDA, own)
    assert_close(factors, weights)
    assert mse == pytest.approx(expected_mse, rel=1e-5)
    assert mf.rmse(factors, prepared) == pytest.approx(plain_rmse(weights, TRIPLES), rel=1e-5)
    if name != "SGD":
        np.testing.assert_allclose(factors.state[0][-1], traces, atol=5e-5)
    if name in ("DSSA", "IDBD", "SMD"):
        gain = np.exp(factors.state[0][0]) if name == "IDBD" else factors.state[0][0]
        assert np.abs(etas / rate - 1).max() > 5e-5
        np.testing.assert_allclose(gain, etas / rate, atol=3e-6)


class SweepTest(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_the_papers_sweep_is_a_vmap(self):
        betas, starts = np.linspace(0.01, 0.1, 19), [start(seed % 2) for seed in range(19)]
        prepared = mf.prepare(*TRIPLES)
        swept = self.variant(jax.vmap(mf.epoch, (0, None, 0)))(stacked(starts), prepared, betas)
        scores = jax.vmap(mf.rmse, (0, None, None, None))(swept, prepared, -1, 0.5)
        for lane in (0, 15, 18):
            weights = plain_sgd(starts[lane], TRIPLES, [betas[lane]])[0]
            assert_close(jax.tree.map(lambda table, at=lane: table[at], swept), weights)
            assert scores[lane] == pytest.approx(plain_rmse(weights, TRIPLES, -1, 0.5), rel=1e-5)


@BOTH_ENGINES
def test_nested_vmaps_over_ratings_rates_and_penalties(engine):
    sets = [TRIPLES, TRIPLES._replace(values=-TRIPLES.values)]
    rates, penalties = np.array([0.02, 0.1, 0.05]), np.array([0.0, 0.3])
    over_penalties = jax.vmap(mf.epoch, (None, None, None, 0))
    over_sets = jax.vmap(over_penalties, (None, 0, None, None))
    prepared = stacked([mf.prepare(*triples, engine=engine) for triples in sets])
    found = jax.jit(jax.vmap(over_sets, (None, None, 0, None)))(start(), prepared, rates, penalties)
    for at in [(0, 0, 1), (1, 1, 0), (2, 1, 1)]:
        expected = plain_sgd(start(), sets[at[1]], [rates[at[0]]], penalty=penalties[at[2]])[0]
        assert_close(jax.tree.map(lambda table, at=at: table[at], found), expected)


@BOTH_ENGINES
def test_the_score_can_be_differentiated_with_respect_to_the_rate(engine):
    prepared = mf.prepare(*TRIPLES, engine=engine)

    def score(rate):
        return mf.rmse(mf.epoch(start(), prepared, rate), prepared)

    def slope(rate):
        low, high = (plain_sgd(start(), TRIPLES, [rate + step])[0] for step in (-1e-6, 1e-6))
        return (plain_rmse(high, TRIPLES) - plain_rmse(low, TRIPLES)) / 2e-6

    found = jax.jit(jax.vmap(jax.grad(score)))(jnp.array([0.05, 0.2]))
    np.testing.assert_allclose(found, [slope(0.05), slope(0.2)], rtol=1e-3)


def test_a_scan_of_epochs_on_constants_that_uses_only_some_results():
    prepared = mf.prepare(*TRIPLES)

    @jax.jit
    def users_after(rates):
        return jax.lax.scan(lambda f, r: (mf.epoch(f, prepared, r, r), None), start(), rates)[0][0]

    expected = plain_sgd(start(), TRIPLES, [0.1, 0.1], penalty=0.1)[0][0]
    np.testing.assert_allclose(users_after(jnp.full(2, 0.1)), expected, atol=2e-5)


@pytest.mark.parametrize(("users", "items", "size"), [(1, 5, 4), (5, 1, 4), (2, 2, 1), (2, 2, 2)])
def test_the_tiniest_shapes(users, items, size):
    triples = np.arange(size) % users, np.arange(size) % items, np.arange(size) + 1
    first = mf.init(jax.random.key(0), users, items, 1)
    assert_close(mf.epoch(first, mf.prepare(*triples), 0.1), plain_sgd(first, triples, [0.1])[0])


@ON_A_CPU
@pytest.mark.parametrize(
    ("module", "name", "value"), [(cpu, "set_xla_metadata", None), (cpu, "_CACHED_BYTES", 0)]
)
def test_without_jaxs_internals_and_when_reading_ahead(monkeypatch, module, name, value):
    monkeypatch.setattr(module, name, value)
    triples = TRIPLES.take(slice(100 + len(name)))  # A shape of its own is traced anew.
    first, prepared = start(biases=True), mf.prepare(*triples)
    assert_close(mf.epoch(first, prepared, 0.1), plain_sgd(first, triples, [0.1])[0])
    native_loop = "xla_cpu_small_call" in jax.jit(mf.epoch).lower(first, prepared, 0.1).as_text()
    assert native_loop == (name == "_CACHED_BYTES")


def test_factors_with_too_few_rows_give_nan_and_no_wrong_number():
    prepared = mf.prepare(TRIPLES.users + 1, *TRIPLES[1:])
    assert np.isnan(mf.epoch_and_error(start(), prepared, 0.1)[1])
    assert np.isnan(mf.rmse(start(), prepared))
    assert np.isnan(mf.predict(start(), [0, USERS], [0, 0])).tolist() == [False, True]


@pytest.mark.parametrize(
    ("triples", "message"),
    [
        (([0, 1], [0], [1, 2]), "one length"),
        (([], [], []), "above 0"),
        ((["a"], [0], [1]), "np.unique"),
        (([0], [-1], [1]), "items must be indices"),
        (([0], [0], [np.nan]), "finite"),
    ],
)
def test_prepare_names_what_is_wrong(triples, message):
    with pytest.raises(InputError, match=message):
        mf.prepare(*triples)


@pytest.mark.parametrize(
    ("rate", "more", "message"),
    [
        (np.ones(2), {}, "jax.vmap"),
        (0.1, {"rule": mf.SMD}, "same `rule`"),
        (0.1, {"bias_penalties": (1, 1)}, "no biases"),
    ],
)
def test_epoch_names_what_is_wrong(rate, more, message):
    with pytest.raises(ValueError, match=message):
        mf.epoch(start(), mf.prepare(*TRIPLES), rate, **more)


@pytest.mark.parametrize("rows", [(1, 1), (3, 200), (25, 25), (1000, 1000)])
def test_levels_follow_their_definition(rows):
    users, items = (np.random.default_rng(size).integers(size, size=500) for size in rows)
    items = np.roll(items, 7)
    of_user, of_item, expected = {}, {}, []
    for user, item in zip(users, items, strict=True):
        of_user[user] = of_item[item] = 1 + max(of_user.get(user, -1), of_item.get(item, -1))
        expected.append(of_user[user])
    assert ratings.rating_levels(users, items).tolist() == expected


def test_a_batch_names_no_row_twice_and_padding_stays_within_the_estimate():
    users, items = np.random.default_rng(0).integers([[300], [200]], size=(2, 9000))
    batches = mf.prepare(users, items, np.ones(9000), engine="portable")
    for rows in map(np.sort, batches[:2]):
        assert ((np.diff(rows) > 0) | (rows[:, 1:] == ratings.EMPTY)).all()
    assert (batches.users != ratings.EMPTY).sum() == 9000 > batches.users.size / 2


def shaped(*shape, dtype="float32"):
    return jax.ShapeDtypeStruct(shape, np.dtype(dtype))


def shaped_ratings(folds, *shape):
    indices = shaped(*folds, *shape, dtype="int32")
    counts = shaped(*folds, dtype="int32"), shaped(*folds, 2, dtype="int32")
    return mf.Ratings(indices, indices, shaped(*folds, *shape), *counts)


def shaped_factors(method, before, after, factors=10, biases=False):
    make = functools.partial(mf.init, jax.random.key(0), 6000, 4000, factors, biases=biases)
    one = jax.eval_shape(functools.partial(make, rule=BY_NAME[method].rule))
    return jax.tree.map(lambda table: shaped(*before, *table.shape, *after), one)


@pytest.mark.parametrize("method", ["fixed", "dssa", "idbd", "smd", "auto"])
def test_the_portable_engine_lowers_for_tpu_and_cuda_without_a_matrix_product(method):
    batches, factors = shaped_ratings([5], 50, 128), shaped_factors(method, [5], [19], 3, True)
    leaves, structure = jax.tree.flatten(
        (factors, (batches, batches, shaped(5), None), shaped(5, 19), shaped(19))
    )

    def epoch(*leaves):
        return jax.tree.leaves(driver.epoch_of_folds(BY_NAME[method], *structure.unflatten(leaves)))

    text = export.export(jax.jit(epoch), platforms=["tpu", "cuda"])(*leaves).mlir_module()
    assert "scatter" in text
    assert not re.search("dot_general|convolution|bf16|callback|xla_cpu", text)


@ON_A_CPU
@pytest.mark.parametrize(
    ("method", "lanes", "factors", "biases"),
    [("fixed", 16, 10, False), ("auto", 1, 10, False), ("auto", 16, 32, True), ("smd", 1, 3, True)],
)
def test_the_cpu_loop_is_one_kernel_that_copies_no_table(method, lanes, factors, biases):
    held = shaped_factors(method, [], [lanes, 1], factors, biases)
    compiled = threads.train_kernel.lower(
        BY_NAME[method], held, shaped_ratings([], 10**6), shaped(lanes), shaped(lanes), None
    ).compile()
    text = compiled.as_text()
    entry = text[text.index("\nENTRY") :]
    assert 'xla_cpu_small_call="true"' in entry
    assert " while(" not in entry
    assert len(re.findall(r' call\(.*inlineable="false"', text)) == 2  # The loop, and its step.
    assert not re.search(r"= f32\[[46]000,\S* copy\(", text)
    assert compiled.memory_analysis().temp_size_in_bytes < 100_000


def test_the_size_at_which_jax_0_10_2_gets_a_sum_of_squares_wrong_on_a_cpu():
    """jax issue 39103 spoils the rows after 32,768, but only after a matrix product."""
    users, items = np.random.default_rng(0).integers([[USERS], [ITEMS]], size=(2, 40_000))
    first = start()
    expected = np.sum(np.asarray(first.users)[users] * np.asarray(first.items)[items], axis=1)
    np.testing.assert_allclose(jax.jit(mf.predict)(first, users, items), expected, atol=1e-6)
