import numpy as np
import pytest

from recsys_jax.datasets.checks import session_warnings, validation_warnings


def baskets(length, sessions=300, catalogue=150):
    rng = np.random.default_rng(0)
    return [rng.choice(catalogue, length, replace=False).tolist() for _ in range(sessions)]


@pytest.mark.parametrize("length", [2, 3, 12])
@pytest.mark.parametrize("key", [int, str, lambda item: -item])
def test_sorted_sessions_are_warned_of_until_shuffled(read, length, key):
    assert session_warnings(read({"items": baskets(length)})) == []
    table = {"items": [sorted(one, key=key) for one in baskets(length)]}
    (warning,) = session_warnings(read(table))
    assert "100%" in warning and "--shuffle_within_sessions" in warning
    assert session_warnings(read(table, shuffle_within_sessions=True)) == []


def test_a_sorted_minority_of_long_sessions_is_warned_of(read):
    lists = baskets(12)
    lists[:60] = [[*sorted(one), 0] for one in lists[:60]]
    assert "sorted by id" in session_warnings(read({"items": lists}))[0]


def test_the_shuffle_is_repeatable_and_comes_before_the_cut(items):
    table = {"items": [list(range(100)), [200, 201, 202]]}
    long, short = items(table, shuffle_within_sessions=True)
    assert [long, short] == items(table, shuffle_within_sessions=True)
    assert len(set(long)) == 64 and 64 < max(map(int, long)) < 100
    assert sorted(short) == ["200", "201", "202"]


def test_repeats_and_rare_items(read):
    (warning,) = session_warnings(read({"items": [[a, b, a, b] for a, b in baskets(2)]}))
    assert "67% of the items to predict repeat" in warning
    (warning,) = session_warnings(read({"items": baskets(3, catalogue=100_000)}))
    assert "seen only once" in warning


def test_a_tiny_validation_set():
    assert "Sweden" in validation_warnings("Sweden", 99)[0]
    assert validation_warnings("Sweden", 100) == []
