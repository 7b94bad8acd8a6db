"""Verdicts on made-up curves, whose answers are known."""

import functools
from unittest import mock

import numpy as np
import pytest
from sufficiency.made_up_curves import ALL, FULL, PILOT, RISING, SATURATED, observe

from recsys_jax.seeds import generator
from recsys_jax.studies.data_size.sufficiency.noise import MeasuredCurve
from recsys_jax.studies.data_size.sufficiency.verdicts import Trend, judge

CURVES = SATURATED | RISING
SIZES = {"full": FULL, "pilot": PILOT}
CONDITIONS = {
    "usual": {},
    "one repeat": {"repeats": 1},
    "few sessions": {"sessions": 60},
    "noisy training": {"training_noise": 0.012},
}


@functools.cache
@mock.patch(
    "recsys_jax.studies.data_size.sufficiency.verdicts._MORE_EVIDENCE", ()
)  # Slow, and not judged.
def verdicts(name, sizes="full", condition="usual", count=6):
    rng = generator(name, sizes, condition)
    seen = (observe(CURVES[name], SIZES[sizes], rng, **CONDITIONS[condition]) for _ in range(count))
    return [judge(measured, ALL, 0.05, seed) for seed, measured in enumerate(seen)]


def true_enough(truth):
    sizes = np.arange(1, ALL + 1)
    return sizes[np.argmax(truth(sizes / ALL) >= 0.95 * truth(1.0))]


def holds(estimate, truth):
    return estimate.low <= truth <= estimate.high


def exact(sizes, accuracy):
    accuracy = np.array(accuracy, float)
    return MeasuredCurve(np.array(sizes, float), accuracy, np.tile(accuracy, (200, 1)))


@pytest.mark.parametrize("condition", CONDITIONS)
def test_intervals_cover_and_a_rising_curve_is_never_saturated(condition):
    cases = [(name, verdict) for name in CURVES for verdict in verdicts(name, "full", condition)]
    assert np.mean([holds(v.enough, true_enough(CURVES[name])) for name, v in cases]) >= 0.82
    gains = {name: truth(2.0) / truth(1.0) - 1 for name, truth in CURVES.items()}
    assert np.mean([holds(v.gain, gains[name]) for name, v in cases]) >= 0.82
    assert all(v.state != Trend.SATURATED for name, v in cases if name in RISING)


def test_intervals_are_narrow_enough_to_decide():
    saturated = [v.state for name in SATURATED for v in verdicts(name, "full", "usual")]
    rising = [v for name in RISING for v in verdicts(name, "full", "usual")]
    assert saturated.count(Trend.SATURATED) >= 0.75 * len(saturated)
    assert Trend.STILL_RISING not in saturated
    assert np.mean([v.state == Trend.STILL_RISING for v in rising]) >= 0.5
    assert np.median([v.enough.high / v.enough.low for v in rising]) < 1.3


def test_forecasts_cover_and_beat_the_last_value():
    # The other two turn only beyond the pilot, which no pilot can see.
    names = [name for name in CURVES if name not in ("tanh", "late start")]
    cases = [(name, verdict) for name in names for verdict in verdicts(name, "pilot")]
    assert np.mean([holds(v.forecast, CURVES[name](1.0)) for name, v in cases]) >= 0.82
    assert np.mean([holds(v.enough, true_enough(CURVES[name])) for name, v in cases]) >= 0.82
    rising = [(CURVES[name], v) for name, v in cases if name in RISING]
    assert all(v.state != Trend.SATURATED for name in RISING for v in verdicts(name, "pilot"))
    errors = [abs(v.forecast.value / truth(1.0) - 1) for truth, v in rising]
    assert np.median(errors) < 0.5 * np.median([1 - truth(0.3) / truth(1.0) for truth, _ in rising])


def test_enough_is_exact_without_noise():
    truth = RISING["slowly saturating"]
    verdict = judge(exact(FULL, truth(FULL / ALL)), ALL, 0.05, 0)
    assert verdict.enough.value == pytest.approx(true_enough(truth), rel=0.015)
    assert verdict.gain.value == pytest.approx(truth(2.0) / truth(1.0) - 1, abs=0.002)
    # Its gain falls to 5% at 5.9 times the data.
    assert verdict.state == Trend.STILL_RISING
    assert 5.5 * ALL < verdict.levels_off_at < 9 * ALL


def test_the_tolerance_moves_both_answers():
    measured = exact(FULL, RISING["power law"](FULL / ALL))
    strict, loose = (judge(measured, ALL, tolerance, 0) for tolerance in (0.01, 0.2))
    assert strict.enough.value == pytest.approx(ALL * 0.99 ** (1 / 0.12), rel=0.015)
    assert loose.enough.value == pytest.approx(ALL * 0.8 ** (1 / 0.12), rel=0.015)
    assert (strict.state, loose.state) == (Trend.STILL_RISING, Trend.SATURATED)


@pytest.mark.parametrize("name", ["flat", "falling"])
def test_the_smallest_size_is_only_an_upper_bound(name):
    verdict = judge(exact(FULL, CURVES[name](FULL / ALL)), ALL, 0.05, 0)
    assert verdict.state == Trend.SATURATED
    assert verdict.enough == (500, 1, 500)


def test_enough_comes_after_a_dip():
    verdict = judge(exact(FULL, [0.2, 0.3, 0.3, 0.2, 0.3, 0.3]), ALL, 0.05, 0)
    assert 3000 < verdict.enough.value <= 6000


def test_a_curve_that_has_only_begun_to_rise_is_not_saturated():
    verdict = judge(exact(FULL, 0.3 + 0.002 * FULL / ALL), ALL, 0.05, 0)
    assert verdict.gain.high < 0.05
    assert verdict.state == Trend.TOO_NOISY
    assert verdict.may_start_rising


def test_a_pilot_must_see_a_rise_and_its_end():
    def state(name):
        return judge(exact(PILOT, CURVES[name](PILOT / ALL)), ALL, 0.05, 0).state

    assert (state("flat"), state("levelling power law")) == (Trend.TOO_NOISY, Trend.SATURATED)


def test_a_jump_at_the_largest_size_is_not_saturated():
    assert judge(exact(FULL, [0.1] * 5 + [0.12]), ALL, 0.05, 0).state != Trend.SATURATED


def test_a_handful_of_sessions_that_agree_settle_nothing():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        measured = observe(lambda s: 1 + 0 * s, FULL, rng, sessions=4, training_noise=0)
        assert judge(measured, ALL, 0.05, seed).state == Trend.TOO_NOISY


def test_noise_that_more_repeats_would_remove_is_told_from_a_gain_at_the_tolerance():
    luck = np.random.default_rng(0).standard_normal((400, len(FULL)))

    def noisy(accuracy):
        return judge(MeasuredCurve(FULL, accuracy, accuracy * (1 + 0.04 * luck)), ALL, 0.05, 0)

    flat, borderline = noisy(0.3 + 0 * FULL), noisy(0.3 * (FULL / ALL) ** np.log2(1.05))
    assert flat.state == borderline.state == Trend.TOO_NOISY
    assert flat.evidence_needed in (2, 4, 8)
    assert borderline.evidence_needed is None


@pytest.mark.parametrize(
    ("sizes", "accuracy", "state"),
    [
        ([ALL], [0.3], Trend.TOO_FEW_SIZES),
        ([5000, ALL], [0.3, 0.3], Trend.TOO_FEW_SIZES),
        ([8000, 9000, ALL], [0.3, 0.3, 0.3], Trend.TOO_FEW_SIZES),
        ([2500, 5000, ALL], [0, 0, 0.3], Trend.TOO_FEW_SIZES),
        ([2500, 5000, ALL], [0.3, 0.3, 0.3], Trend.SATURATED),
        ([2500, 5000, ALL], [0.1, 0.2, 0.3], Trend.STILL_RISING),
        ([1000, 2500, 5000, ALL], [1, 1, 1, 1], Trend.SATURATED),
        ([1000, 2500, 5000, ALL], [0, 1e-4, 2e-4, 4e-4], Trend.STILL_RISING),
    ],
)
def test_few_sizes(sizes, accuracy, state):
    verdict = judge(exact(sizes, accuracy), ALL, 0.05, 0)
    assert verdict.state == state
    assert 1 <= verdict.enough.low <= verdict.enough.value <= verdict.enough.high <= ALL


def test_a_curve_at_zero_has_no_answer():
    verdict = judge(exact(FULL, 0 * FULL), ALL, 0.05, 0)
    assert (verdict.state, verdict.enough, verdict.gain) == (Trend.NOT_LEARNING, None, None)
