import dataclasses

import jax
import numpy as np
import pytest
from mf.reference import plain_sgd, small_data, small_folds

from recsys_jax import devices
from recsys_jax.mf import levels, memory, sequential
from recsys_jax.mf.folds import make_folds
from recsys_jax.mf.lines import fit_line, mean_interval
from recsys_jax.mf.methods import first_epoch_at, named_method
from recsys_jax.mf.settings import FactorOptions
from recsys_jax.mf.stopping import until_stop
from recsys_jax.mf.training import sweep, train
from recsys_jax.monitor import Monitor

OPTIONS = FactorOptions(factors=3, alpha=0.04, max_epochs=60)
BOTH_DRIVERS = pytest.mark.parametrize("by_levels", [False, True], ids=["sequential", "levels"])


def curves(rmse):
    return [until_stop(lane, OPTIONS.stop_tolerance) for lane in rmse.T]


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
    curve = until_stop(np.array(record), 0.001)
    assert (curve.status, curve.epochs, curve.best_rmse) == (status, epochs, best)


def test_reduction_and_passes_to_the_target():
    baseline = until_stop(np.array([1.0, 0.95, 0.9005, 0.9, 0.91]), 0.001)
    quick, poor = (until_stop(np.array([low, 0.99]), 0.001) for low in (0.9009, 0.902))
    assert quick.reduction(baseline) == pytest.approx(0.6)
    assert [c.epochs_to_target(baseline) for c in (baseline, quick, poor)] == [3, 1, None]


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


def test_beta_lasts_one_epoch_and_rmse_is_the_mean_over_folds():
    folds = small_folds()
    rmse = sweep(folds, [0.04, 0.1], dataclasses.replace(OPTIONS, max_epochs=3))
    squares = [plain_sgd(folds, fold, "SGD", [0.1, 0.04, 0.04], 3)[3] for fold in range(3)]
    assert rmse.shape == (3, 2)
    assert rmse[2, 1] == pytest.approx(np.sqrt(squares / folds.held_out_sizes).mean(), abs=1e-5)


@pytest.mark.parametrize(
    ("users", "items", "ratings", "factors"), [(1, 50, 6, 10), (50, 1, 6, 2), (3, 4, 2, 1)]
)
def test_the_tiniest_data_trains(users, items, ratings, factors):
    data = small_data(users=users, items=items, ratings=ratings)
    folds = make_folds(dataclasses.replace(data, ratings=np.arange(ratings, dtype="f4")), 2, seed=0)
    rmse = sweep(folds, [0.1], FactorOptions(factors=factors, max_epochs=1))
    squares = [plain_sgd(folds, fold, "SGD", [0.1], factors)[3] for fold in range(2)]
    assert rmse[0, 0] == pytest.approx(np.sqrt(squares / folds.held_out_sizes).mean(), abs=1e-5)


@BOTH_DRIVERS
@pytest.mark.parametrize(("other", "status"), [(50.0, "diverged"), (0.2, "converged")])
def test_a_lane_that_diverges_or_finishes_changes_no_other(by_levels, other, status):
    alone, _ = curves(sweep(small_folds(), [0.04, 0.04], OPTIONS, by_levels=by_levels))
    beside, ended = curves(sweep(small_folds(), [0.04, other], OPTIONS, by_levels=by_levels))
    assert (beside.status, ended.status) == ("converged", status)
    assert len(ended.rmse) < len(beside.rmse)
    np.testing.assert_array_equal(beside.rmse, alone.rmse)


def test_groups_and_padding_give_the_same_curves():
    betas = [0.02, 0.2, 0.06, 50.0, 0.1, 0.15]
    together, grouped = (sweep(small_folds(), betas, OPTIONS, most_lanes=n) for n in (8, 2))
    for one, other in zip(curves(together), curves(grouped), strict=True):
        assert one.status == other.status
        np.testing.assert_allclose(one.rmse, other.rmse, atol=1e-5)


@BOTH_DRIVERS
def test_a_sweep_resumes_in_its_second_group_and_repeats_no_epoch(by_levels):
    betas, options = [0.02, 0.04, 0.06, 0.1], dataclasses.replace(OPTIONS, max_epochs=4)
    arguments, keywords = (small_folds(), betas, options), {"by_levels": by_levels, "most_lanes": 2}
    monitor = Interrupting(epochs=6)
    with pytest.raises(KeyboardInterrupt):
        sweep(*arguments, monitor, **keywords)
    resumed = sweep(*arguments, monitor, **keywords)
    np.testing.assert_array_equal(resumed, sweep(*arguments, **keywords))
    assert monitor.seen == 8


def test_the_best_epoch_and_the_state_of_auto_survive_an_interruption():
    folds, method = make_folds(small_data(), 10, 0, count=1), named_method("auto", 0.01, 0.01)
    unbroken = train(folds, method, OPTIONS, keep_best=True)
    monitor = Interrupting(epochs=len(unbroken.rmse) - 1)
    with pytest.raises(KeyboardInterrupt):
        train(folds, method, OPTIONS, monitor, keep_best=True)
    resumed = train(folds, method, OPTIONS, monitor, keep_best=True)
    np.testing.assert_array_equal(resumed.rmse, unbroken.rmse)
    users, items, values = folds.held_out(0)
    products = np.sum(resumed.best_factors[0][users] * resumed.best_factors[1][items], axis=1)
    rmse = np.sqrt(np.mean((np.clip(folds.means[0] + products, 1, 5) - values) ** 2))
    assert rmse == pytest.approx(unbroken.rmse.min(), abs=1e-5)
    assert rmse < unbroken.rmse[-1, 0] - 0.0009


@BOTH_DRIVERS
def test_one_compilation_serves_all_folds_epochs_and_rates(by_levels):
    folds = make_folds(small_data(users=23, items=17, ratings=200), 3, seed=0)
    with jax.default_device(jax.devices()[0]):
        kernel = levels.epoch_kernel if by_levels else sequential.train_kernel
        before = kernel._cache_size()
        for betas, penalty in (([0.01, 0.1], 0.015), ([0.02, 0.05], 0.1)):
            options = dataclasses.replace(OPTIONS, max_epochs=3, regularization=penalty)
            train(folds, first_epoch_at(betas, 0.01), options, by_levels=by_levels)
    assert kernel._cache_size() == before + 1


@pytest.mark.parametrize("machine", [8e9, 16e9, 500e9])
def test_the_amazon_shape_is_planned_within_8_gb_on_any_cpu(monkeypatch, machine):
    monkeypatch.setattr(devices, "on_cpu", lambda: True)
    monkeypatch.setattr(devices, "memory_bytes", lambda: machine)
    amazon = memory.footprint(5_744_088, 2_146_276 + 1_231_018, folds=5, factors=10)
    lanes = memory.lanes_at_once(amazon)
    assert lanes > 1
    assert amazon.total(memory.padded_lanes(lanes, lanes)) < 6.5e9
    assert memory.lanes_at_once(memory.footprint(10**6, 10**4, folds=5, factors=10)) >= 19
