import dataclasses

import numpy as np
import pytest
from mf.reference import small_data, small_folds

from recsys_jax.mf import methods
from recsys_jax.mf.curves import curves
from recsys_jax.mf.folds import make_folds
from recsys_jax.mf.ratings import Triples
from recsys_jax.mf.rules import BY_NAME
from recsys_jax.mf.settings import FactorOptions, Lane
from recsys_jax.mf.training import train

AUTO, FIXED, LANES = BY_NAME["auto"], BY_NAME["fixed"], [Lane(0.015, 0.01, 0.01)]
EVEN = {"user_skew": 0.3, "item_skew": 0.3, "user_effect": 0.4, "noise": 0.8}


def compared(data):
    folds = make_folds(data, 5, seed=0)
    logs = (train(folds, method, LANES, FactorOptions()) for method in (FIXED, AUTO))
    return (curves(log, 200, 0.001)[0] for log in logs)


@pytest.mark.optimised
@pytest.mark.parametrize(
    "shape",
    [
        {"users": 1500, "items": 25, "ratings": 25_000, "scale": (-10, 10), "step": 0, **EVEN},
        {"users": 4000, "items": 3000, "ratings": 30_000, "user_skew": 1.4, "item_skew": 1.8},
    ],
    ids=["dense", "sparse"],
)
def test_auto_needs_far_fewer_passes_and_ends_no_worse(shape):
    fixed, auto = compared(small_data(**shape))
    assert auto.epochs_to_target(fixed) <= 0.3 * fixed.epochs_to_target(fixed)
    assert auto.best_rmse <= fixed.best_rmse + 0.002


def test_auto_does_no_harm_on_pure_noise():
    data = small_data(users=300, items=200, ratings=20_000, **EVEN)
    coins = np.random.default_rng(0).integers(2, size=len(data)).astype(np.float32)
    fixed, auto = compared(dataclasses.replace(data, ratings=coins))
    assert auto.best_rmse <= fixed.best_rmse + 0.002


def test_the_held_out_ratings_have_no_say_in_the_rates():
    folds = make_folds(small_data(), 10, seed=0, count=1)
    spoilt = Triples(*(column.copy() for column in folds.shuffled))
    spoilt.values[::10], spoilt.users[::10] = 1, 0
    options = FactorOptions(factors=3, max_epochs=8, stop_tolerance=9)
    honest, other = (
        train(dataclasses.replace(folds, shuffled=ratings), AUTO, LANES, options)
        for ratings in (folds.shuffled, spoilt)
    )
    np.testing.assert_array_equal(honest["rates"], other["rates"])
    assert (honest["rmse"] != other["rmse"]).all()


def test_a_fold_backs_off_when_its_rate_stops_paying():
    def rates(*errors_by_fold):
        mse = np.array(errors_by_fold).T[:, :, None]
        return methods.next_rates(AUTO, small_folds(), LANES, mse, live=[True])[:, 0]

    paying = [1.0, 0.8, 0.6]
    cut = rates(paying, [1.0, 0.601, 0.6], [0.5, 0.55, 0.6]) / rates(paying, paying, paying)
    assert cut == pytest.approx([1, 0.8, 0.64])
    assert rates(*[[0.6] * 50] * 3) == pytest.approx([0.01] * 3)
