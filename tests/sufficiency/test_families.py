import numpy as np
import pytest
from scipy import optimize
from sufficiency.made_up_curves import ALL, PILOT, observe

from recsys_jax.studies.data_size.sufficiency import extrapolation
from recsys_jax.studies.data_size.sufficiency.extrapolation import extrapolate

BY_NAME = {family.name: family for family in extrapolation.FAMILIES}
SHARES = np.geomspace(0.05, 1, 8)
MEMBERS = {
    "power law": lambda s: 0.2 * s**0.3,
    "logarithm": lambda s: 0.3 + 0.04 * np.log(s),
    "saturating power law": lambda s: 0.5 - 0.1 * s**-0.43,
    "piecewise power law": lambda s: 0.3 * np.minimum((s / 0.3) ** 0.5, (s / 0.3) ** 0.1),
    "power law above a floor": lambda s: 0.1 + 0.05 * s**0.77,
    "exponential": lambda s: 0.4 - 0.3 * np.exp(-2.2 * s),
    "stretched exponential": lambda s: 0.4 - 0.3 * np.exp(-np.sqrt(3 * s)),
    "logistic above a floor": lambda s: 0.2 + 0.3 * s / (s + 0.7),
    "Gompertz": lambda s: 0.5 * np.exp(-0.4 * s**-0.37),
    "Hill": lambda s: 0.5 / (1 + 0.6 * s**-0.9),
}


@pytest.mark.parametrize("name", BY_NAME)
def test_a_family_extrapolates_its_own_member(name):
    truth, beyond = MEMBERS[name], np.array([2.0, 4.0])
    fit = extrapolation.fit_family(
        BY_NAME[name], np.log(SHARES), np.log(truth(SHARES))[None], np.ones(8)
    )
    np.testing.assert_allclose(np.exp(fit.log_accuracy(np.log(beyond))[0]), truth(beyond), 2e-3)


def test_the_search_finds_the_least_squares_fit():
    def form(share, ceiling, gap, exponent):
        return ceiling - gap * share**-exponent

    noisy = form(SHARES, 0.5, 0.1, 0.4) + 0.004 * np.random.default_rng(0).standard_normal(8)
    slow, _ = optimize.curve_fit(form, SHARES, noisy, (0.5, 0.1, 0.4), sigma=noisy)
    family = BY_NAME["saturating power law"]
    fit = extrapolation.fit_family(family, np.log(SHARES), np.log(noisy)[None], np.ones(8))
    assert np.exp(fit.log_accuracy(np.log([3.0]))).item() == pytest.approx(form(3, *slow), rel=1e-3)


@pytest.mark.parametrize("name", ["power law", "Hill"])
def test_the_family_that_predicts_best_weighs_most(name):
    rng = np.random.default_rng(0)
    measured = observe(lambda s: MEMBERS[name](s / 0.3), PILOT, rng)
    exact = MEMBERS[name](PILOT / ALL / 0.3)
    measured.accuracy[:], measured.draws[:] = exact, exact
    weights = extrapolate(measured, rng).family_weights()
    assert max(weights, key=weights.get) == name
    assert sum(weights.values()) == pytest.approx(1)
