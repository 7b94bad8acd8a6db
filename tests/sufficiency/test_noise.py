import numpy as np
import pytest

from recsys_jax.studies.data_size.sufficiency import noise
from recsys_jax.studies.data_size.sufficiency.noise import Scored

SIZES = np.array([100.0, 200, 400, 800])


def spread(repeats, contrast=(0, 0, 0, 1)):
    return np.std(noise.measure(SIZES, repeats, np.random.default_rng(0)).draws @ contrast)


def all_or_nothing(rng, sessions, first_unit=0):
    """Each session has ten targets, and is hit on all of them or on none, at every size."""
    hits = np.tile(10 * (rng.random(sessions) < 0.5), (len(SIZES), 1))
    return Scored(hits, np.full(sessions, 10), first_unit + np.arange(sessions))


def test_whole_sessions_are_resampled_and_sizes_are_paired():
    scored = [all_or_nothing(np.random.default_rng(1), 2500)]
    assert spread(scored) == pytest.approx(0.5 / np.sqrt(2500), rel=0.07)
    assert spread(scored, (-1, 0, 0, 1)) < 0.1 * spread(scored)


def test_repeats_on_the_same_sessions_are_no_new_evidence():
    rng = np.random.default_rng(1)
    same = [all_or_nothing(rng, 2500)] * 4
    fresh = [all_or_nothing(rng, 2500, 2500 * repeat) for repeat in range(4)]
    assert spread(same) == pytest.approx(0.01, rel=0.07)
    assert spread(fresh) == pytest.approx(0.005, rel=0.07)


def test_repeats_that_disagree_widen_the_interval():
    def repeat(accuracies):
        hits = np.arange(5000) < 5000 * accuracies[:, None]
        return Scored(hits.astype(int), np.ones(5000, int), np.arange(5000))

    luck = np.random.default_rng(2).standard_normal((20, len(SIZES)))
    calm, wild = ([repeat(0.5 + scale * row) for row in luck] for scale in (0.001, 0.05))
    assert spread(wild, (0, 0, -1, 1)) == pytest.approx(0.05 * np.sqrt(2 / 20), rel=0.3)
    assert spread(calm, (0, 0, -1, 1)) < 0.001


def test_resampling_agrees_with_a_plain_bootstrap():
    rng = np.random.default_rng(3)
    targets = rng.geometric(0.2, 3000)
    hits = rng.binomial(targets, rng.random(3000))
    drawn = rng.integers(3000, size=(1000, 3000))
    plain = hits[drawn].sum(axis=1) / targets[drawn].sum(axis=1)
    ours = np.divide(*noise.resampled_totals([Scored(hits[None], targets, np.arange(3000))], rng))
    assert ours.std() == pytest.approx(plain.std(), rel=0.08)
    assert ours.mean() == pytest.approx(hits.sum() / targets.sum(), abs=1e-3)
