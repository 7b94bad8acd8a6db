import dataclasses

import jax
import numpy as np
import pytest
from mf.reference import ENGINES, LAMBDA, cross_validated, plain_rmse, small_data, small_folds

from recsys_jax import devices
from recsys_jax.mf import biases, curves, settings, threads
from recsys_jax.mf.curves import fit_line, mean_interval
from recsys_jax.mf.driver import Driver
from recsys_jax.mf.folds import make_folds
from recsys_jax.mf.model import Factors
from recsys_jax.mf.ratings import Triples
from recsys_jax.mf.rules import BY_NAME
from recsys_jax.mf.settings import FactorOptions, Lane
from recsys_jax.mf.training import Extras, train
from recsys_jax.monitor import UNMONITORED, Monitor

OPTIONS = FactorOptions(factors=3, alpha=0.04, max_epochs=60)
BOTH_ENGINES = pytest.mark.parametrize("engine", ENGINES)
SIX_BETAS = [0.02, 0.2, 0.06, 50.0, 0.1, 0.15]


def sweep(betas, monitor=UNMONITORED, folds=None, **changes):
    options = dataclasses.replace(OPTIONS, **changes)
    lanes = [Lane(options.regularization, options.alpha, beta) for beta in betas]
    log = train(folds or small_folds(), BY_NAME["fixed"], lanes, options, monitor)
    return curves.curves(log, options.max_epochs, options.stop_tolerance)


def until_stop(record):
    """The curve of a lane that had this record, up to an epoch limit at its end."""
    rmse = np.array(record)[:, None]
    length = np.append(curves.stops(rmse, 0.001)[:-1], True).argmax() + 1
    log = {"rmse": rmse, "seconds": np.full_like(rmse, 0.5), "lengths": [length]}
    return curves.curves(log, len(record), 0.001)[0]


def assert_same(found, expected, atol=0):
    for one, other in zip(found, expected, strict=True):
        assert one.status == other.status
        np.testing.assert_allclose(one.rmse, other.rmse, rtol=0, atol=atol)


class Interrupting(Monitor):
    """Stops a training after so many epochs, and gives its snapshot to the next."""

    def __init__(self, epochs):
        self.epochs, self.seen, self.saved = epochs, 0, None

    def restore(self):
        return self.saved

    def update(self, done, snapshot=None):
        self.seen += 1
        if self.seen == self.epochs:
            self.saved = {name: np.array(array) for name, array in snapshot().items()}
            raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("record", "status", "epochs", "best"),
    [
        ([1.0, 0.9, 0.9006, 0.9012, 0.5], "converged", 4, 0.9),
        ([1.0, 0.99999, 0.99998], "epoch_limit", 3, 0.99998),
        ([1.0, 1.1, np.nan], "converged", 2, 1.0),
        ([1.0, np.nan, 0.5], "diverged", None, 1.0),
        ([np.inf], "diverged", None, None),
    ],
)
def test_the_stop_is_the_first_rise_above_the_best_and_counts(record, status, epochs, best):
    curve = until_stop(record)
    assert (curve.status, curve.epochs, curve.best_rmse) == (status, epochs, best)


def test_reduction_and_passes_to_the_target():
    baseline = until_stop([1.0, 0.95, 0.9005, 0.9, 0.91])
    quick, poor = (until_stop([low, 0.99]) for low in (0.9009, 0.902))
    assert quick.reduction(baseline) == pytest.approx(0.6)
    assert [c.epochs_to_target(baseline) for c in (baseline, quick, poor)] == [3, 1, None]
    assert [c.seconds_to_target(baseline) for c in (baseline, quick, poor)] == [1.5, 0.5, None]


def test_a_lane_is_hopeful_while_its_slope_would_soon_win():
    flat_best, closing, too_slow = [0.9] * 3, [0.93, 0.92, 0.91], [0.952, 0.951, 0.95]
    rmse = np.array([flat_best, closing, too_slow, [1.0, np.nan, np.nan]]).T
    assert curves.hopeful(rmse).tolist() == [False, True, False, False]


def test_lines_and_intervals():
    line = fit_line([(0.0, 0.0), (0.1, 0.3), (0.2, 0.3)])
    assert line == pytest.approx((0.05, 1.5, 0.75))
    assert line.beta_for(0.5) == pytest.approx(0.3)
    assert fit_line([(0.1, 0.2)]) is None
    assert fit_line([(0.1, 0.2), (0.2, 0.2)]) == (0.2, 0.0, None)
    assert fit_line([(0.1, 0.0), (0.2, 0.1), (0.3, 0.0)]).slope == 0
    # The Amazon rows of the paper's Table III, and the interval that it prints for them.
    interval = mean_interval([43.7, 37.5, 62.5, 37.5, 43.7, 38.4])[1:]
    assert interval == pytest.approx((36.2, 51.5), abs=0.07)


def test_folds_partition_the_ratings_on_the_standard_scale():
    data = small_data(scale=(-10, 10), users=300)
    folds = make_folds(data, 5, seed=0)
    assert (folds.shuffled.values.min(), folds.shuffled.values.max()) == (1, 5)
    pairs = [set(zip(*folds.held_out(fold)[:2], strict=True)) for fold in range(5)]
    assert len(set.union(*pairs)) == sum(map(len, pairs)) == len(data)
    assert not pairs[2] & set(zip(*folds.training(2)[:2], strict=True))
    users, _ = folds.initial_factors(2, 10)
    trained = np.isin(np.arange(len(users)), folds.training(2).users)
    assert not trained.all()
    assert (users.any(axis=1) == trained).all()
    assert users[trained].std() == pytest.approx(0.1, abs=0.005)


@BOTH_ENGINES
@pytest.mark.parametrize("with_biases", [False, True])
def test_beta_lasts_one_epoch_and_rmse_is_the_mean_over_folds(engine, with_biases):
    folds = make_folds(small_data(ratings=604), 3, seed=0)  # They differ in size.
    _, curve = sweep([0.04, 0.1], folds=folds, max_epochs=3, engine=engine, biases=with_biases)
    expected = cross_validated(folds, [0.1, 0.04, 0.04], 3, with_biases)
    assert curve.rmse[2:] == pytest.approx([expected], abs=1e-5)


@pytest.mark.parametrize(
    ("users", "items", "ratings", "factors"), [(1, 50, 6, 10), (50, 1, 6, 2), (3, 4, 2, 1)]
)
def test_the_tiniest_data_trains(users, items, ratings, factors):
    data = small_data(users=users, items=items, ratings=ratings)
    folds = make_folds(dataclasses.replace(data, ratings=np.arange(ratings, dtype="f4")), 2, seed=0)
    (curve,) = sweep([0.1], folds=folds, factors=factors, max_epochs=1)
    assert curve.rmse == pytest.approx([cross_validated(folds, [0.1], factors)], abs=1e-5)


@BOTH_ENGINES
@pytest.mark.parametrize(("other", "status"), [(50.0, "diverged"), (0.2, "converged")])
def test_a_lane_that_diverges_or_finishes_changes_no_other(engine, other, status):
    alone, _ = sweep([0.04, 0.04], engine=engine)
    beside, ended = sweep([0.04, other], engine=engine)
    assert (beside.status, ended.status) == ("converged", status)
    assert len(ended.rmse) < len(beside.rmse)
    assert_same([beside], [alone], atol=1e-6)


@pytest.mark.skipif("cpu" not in ENGINES, reason="needs a CPU")
def test_stopped_lanes_are_dropped_and_neither_that_nor_stretches_change_a_curve(monkeypatch):
    widths, epoch = [], threads.ThreadedDriver.epoch
    monkeypatch.setattr(threads, "_SHORTEST_STRETCH", 1)
    monkeypatch.setattr(
        threads.ThreadedDriver, "epoch", lambda *a: widths.append(len(a[2])) or epoch(*a)
    )
    found = sweep(SIX_BETAS)
    assert_same(found, sweep(SIX_BETAS, engine="portable"), atol=1e-5)
    for done, width in enumerate(widths):
        assert width == settings.cpu_width(sum(len(curve.seconds) > done for curve in found))
    assert set(widths) >= {8, 4}


@BOTH_ENGINES
def test_a_sweep_resumes_in_its_second_group_and_repeats_no_epoch(monkeypatch, engine):
    monkeypatch.setattr(settings, "lane_groups", lambda lanes, *_: [2] * (lanes // 2))
    betas, counting = [0.02, 0.06, 0.04, 0.2], Interrupting(epochs=0)
    unbroken = sweep(betas, counting, engine=engine)
    monitor = Interrupting(epochs=counting.seen - 1)
    with pytest.raises(KeyboardInterrupt):
        sweep(betas, monitor, engine=engine)
    assert_same(sweep(betas, monitor, engine=engine), unbroken)
    assert monitor.seen == counting.seen
    assert_same(unbroken[2:], sweep(betas[2:], engine=engine))


def test_the_best_epoch_and_the_state_of_auto_survive_an_interruption():
    folds = make_folds(small_data(), 10, 0, count=1)

    def fit(monitor=UNMONITORED):
        lanes = [Lane(LAMBDA, 0.01, 0.01)]
        return train(folds, BY_NAME["auto"], lanes, OPTIONS, monitor, Extras(keep="best"))

    unbroken = fit()["rmse"]
    with pytest.raises(KeyboardInterrupt):
        fit(monitor := Interrupting(epochs=len(unbroken) - 1))
    resumed, mean = fit(monitor), folds.means[0]
    np.testing.assert_array_equal(resumed["rmse"], unbroken)
    rmse = plain_rmse([resumed["users"], resumed["items"]], folds.held_out(0), 1 - mean, 5 - mean)
    assert rmse == pytest.approx(unbroken.min(), abs=1e-5)
    assert rmse < unbroken[-1, 0] - 0.0009


@BOTH_ENGINES
def test_one_compilation_serves_all_folds_epochs_and_rates(engine, caplog):
    sweep([0.01, 0.1], engine=engine, max_epochs=1)
    with jax.log_compiles():
        sweep([0.02, 0.05], engine=engine, max_epochs=3, regularization=0.1)
        assert "XLA compilation" not in caplog.text
        jax.jit(lambda: 1 + jax.numpy.ones(1))()
        assert "XLA compilation" in caplog.text


def test_a_steady_portable_epoch_moves_no_data_unasked():
    folds = small_folds()
    driver = Driver(folds, BY_NAME["fixed"], [None] * 3)
    first = (Factors(*(t[..., None] for t in folds.initial_factors(f, 3))) for f in range(3))
    driver.start(first, np.zeros(2, int))
    rates, penalties = np.full((3, 2), 0.04, np.float32), np.full(2, LAMBDA, np.float32)
    driver.epoch(rates, penalties)
    with jax.transfer_guard("disallow"):
        rmse = driver.epoch(rates, penalties).rmse
    assert rmse.mean() == pytest.approx(cross_validated(folds, [0.04] * 2, 3), abs=1e-5)


def test_biases_alone_find_their_shrinkages_and_solve_that_ridge_regression():
    rng = np.random.default_rng(0)
    users, items = rng.integers([[5000], [3000]], size=(2, 50_000))
    values = rng.normal(0, 0.3, 5000)[users] + rng.normal(0, 0.7, 3000)[items]
    values += rng.normal(size=50_000)
    found = biases.estimate(Triples(users, items, values - values.mean()), 5001, 3000)
    errors = values - values.mean() - found.users[users] - found.items[items]
    for rows, own, penalties, sd in zip((users, items), found, found[2], (0.3, 0.7), strict=False):
        assert np.median(penalties[rows] * np.bincount(rows)[rows]) == pytest.approx(sd**-2, 0.25)
        slopes = np.bincount(rows, errors - (penalties * own)[rows]) / np.bincount(rows).clip(1)
        assert np.abs(slopes).max() < 0.01
    assert found.users[5000] == 0


@pytest.mark.parametrize("machine", [8e9, 16e9, 500e9])
def test_the_amazon_shape_is_planned_within_8_gb_on_any_cpu(monkeypatch, machine):
    monkeypatch.setattr(devices, "on_cpu", lambda: True)
    monkeypatch.setattr(devices, "memory_bytes", lambda: machine)
    amazon = settings.footprint(5_744_088, 2_146_276 + 1_231_018, 5, 1, FactorOptions())
    assert settings.lane_groups(19, amazon, "cpu") == [4, 4, 4, 4, 3]
    assert amazon.total(4) < 6.5e9
    assert settings.lane_groups(
        19, settings.footprint(10**6, 10**4, 5, 1, FactorOptions()), "cpu"
    ) == [
        16,
        3,
    ]
