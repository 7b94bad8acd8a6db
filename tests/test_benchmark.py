"""The benchmark's arithmetic, under a clock that the test sets. The notebook's test runs it too."""

import itertools
import re
import types

import jax
import pytest

import recsys_jax as rj
from recsys_jax.benchmarks import block, timing


def test_the_first_round_is_compiling_and_the_fastest_other_counts():
    assert timing.Rate.of(100, [9, 4, 2, 5]) == (50, 7)
    assert timing.Rate.of(100, [1, 2]) == (50, 0)
    assert timing.Rate.together([timing.Rate(50, 7), timing.Rate(20, 6)]) == (70, 7)


@pytest.mark.slow
def test_the_accelerators_engine_counts_the_work_of_every_fit(cli, monkeypatch):
    """Every round takes one second here, so a rate is the amount of work in a round."""
    clock = types.SimpleNamespace(perf_counter=itertools.count().__next__)
    monkeypatch.setattr(timing, "time", clock)
    monkeypatch.setattr(block, "_LOSSES", ("cross_entropy",))  # Each takes long to compile.
    status, out, _ = cli("benchmark", "--engine=portable", "--scale=0.002", "--steps=2")
    out = re.sub(r"(?<=\d),(?=\d)", "", out)
    assert (status, "on simulated data" in out, "engine portable" in out) == (0, True, True)
    targets, fits = int(re.search(r"trains on (\d+)", out)[1]), 10 * jax.local_device_count()
    rows = re.findall(r"LSTM, (\w+), (\d+) fits? +(\d+) targets.* accuracy (\S+)", out)
    assert [row[:3] for row in rows] == [
        ("cross_entropy", str(count), str(count * targets)) for count in (1, fits)
    ]
    assert float(rows[0][3]) == pytest.approx(float(rows[1][3]), abs=0.01)
    # Each of 2,000 ratings trains four folds of five, for 19 betas and 10 epochs.
    assert f" {2000 * 4 * 19 * 10} updates" in out


def test_bad_settings_are_explained(cli):
    assert cli("benchmark", "--steps=0")[0] == 2
    with pytest.raises(rj.InputError, match="BenchmarkConfig"):
        rj.benchmark({"scale": 0.1})
