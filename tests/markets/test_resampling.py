import tracemalloc

import numpy as np
import pytest

from recsys_jax.studies import resampling


def test_it_equals_drawing_sessions_one_resample_at_a_time(monkeypatch):
    monkeypatch.setattr(resampling, "_DRAWS_AT_ONCE", 90)
    rng = np.random.default_rng(0)
    targets = rng.integers(1, 64, 30)
    hits = rng.binomial(targets, [[0.2], [0.9]]).astype(np.uint8)
    found = resampling.resampled_accuracies(list(hits), targets, np.random.default_rng(1), 10)
    slow = np.random.default_rng(1)
    draws = [slow.integers(30, size=30) for _ in range(10)]
    expected = [[trial[drawn].sum() / targets[drawn].sum() for trial in hits] for drawn in draws]
    np.testing.assert_allclose(found, expected)


def test_intervals_cover_the_truth_although_a_sessions_predictions_go_together():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(100):
        targets = rng.integers(1, 20, 150)
        hits = targets * (rng.random(150) < 0.3)
        resampled = resampling.resampled_accuracies([hits], targets, rng, 200)
        low, high = resampling.interval(resampled)[:, 0]
        covered += low <= 0.3 <= high
    assert covered == pytest.approx(94, abs=5)


def test_memory_does_not_grow_with_the_resamples():
    targets = np.ones(50_000, int)
    tracemalloc.start()
    resampling.resampled_accuracies([targets], targets, np.random.default_rng(0), 400)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * 50_000 * 8 / 3
