import re
import sys
import threading
import types

import numpy as np
import pytest

from recsys_jax import devices, files
from recsys_jax.errors import DivergedError, InputError
from recsys_jax.runs import progress, workers
from recsys_jax.runs.cell import Cell, CellStore, Grouping
from recsys_jax.runs.cluster import share_out
from recsys_jax.runs.runner import Run


def squares(numbers, calls):
    def compute(n):
        calls.append(n)
        return {"square": np.int64(n * n), "array": np.arange(n), "pair": (n, float("inf"))}

    return [Cell({"n": n}, lambda _, n=n: compute(n), cost=n) for n in numbers]


def test_finished_cells_are_reused_whatever_their_place(tmp_path):
    calls = []
    first = Run(tmp_path).compute(squares([1, 2, 3], calls))
    again = Run(tmp_path).compute(squares([4, 3, 1, 3], calls))
    assert sorted(calls) == [1, 2, 3, 4]
    assert [outcome["square"] for outcome in again] == [16, 9, 1, 9]
    np.testing.assert_equal(again[1], first[2])
    assert first[0]["pair"] == again[2]["pair"] == [1, float("inf")]


def test_a_damaged_cell_is_computed_again(tmp_path):
    calls = []
    Run(tmp_path).compute(squares([5], calls))
    (stored,) = (tmp_path / "cells").iterdir()
    stored.write_bytes(stored.read_bytes()[:100])
    assert Run(tmp_path).compute(squares([5], calls))[0]["square"] == 25
    assert calls == [5, 5]


def test_sibling_folders_are_used_only_when_asked(tmp_path):
    calls = []
    for name, reuse in (("a", False), ("b", True), ("c", False)):
        (tmp_path / name).mkdir()
        Run(tmp_path / name).compute(squares([2], calls), reuse_siblings=reuse)
    assert calls == [2, 2]


def test_a_diverged_cell_leaves_the_others_alone():
    def diverge(_):
        raise DivergedError("NaN")

    outcomes = Run().compute([Cell({"bad": 1}, diverge, cost=9), *squares([2], [])])
    assert outcomes[0] == {"diverged": "NaN"}
    assert outcomes[1]["square"] == 4


def test_a_failure_checkpoints_the_cells_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "cpu_cores", lambda: 2)
    running = threading.Event()

    def endless(monitor):
        if restored := monitor.restore():
            return {"from": restored["step"].item()}
        while True:
            running.set()
            monitor.update(0.5, lambda: {"step": np.array(7)})

    def fail(_):
        assert running.wait(30)
        raise OSError("No space left")

    with pytest.raises(OSError, match="No space"):
        Run(tmp_path).compute([Cell({"n": 1}, endless), Cell({"n": 2}, fail)])
    assert Run(tmp_path).compute([Cell({"n": 1}, endless)]) == [{"from": 7}]
    assert not list(tmp_path.glob("cells/*checkpoint*"))


def test_cells_are_shared_out_evenly_by_cost():
    costs = {str(n): n for n in range(1, 11)}
    shares = share_out(costs, 3)
    assert sorted(key for share in shares for key in share) == sorted(costs)
    assert sorted(sum(map(costs.get, share)) for share in shares) == [18, 18, 19]


def test_a_group_holds_one_family_as_far_as_memory_and_the_flag_allow(monkeypatch):
    def sizes(at_once, memory=1.0, **families):
        groupings = [Grouping(name, None, None) for name, n in families.items() for _ in range(n)]
        cells = [Cell({}, dict, memory=memory, grouping=one) for one in [None, *groupings]]
        return [len(group) for group in workers.groups_of(cells, at_once)]

    monkeypatch.setattr(devices, "memory_bytes", lambda: 16e9)
    assert sizes(None, lstm=23, gru=2) == [10, 10, 3, 2]
    assert sizes(3, lstm=7) == [3, 3, 1]
    assert sizes(None, memory=2e9, lstm=10) == [4, 4, 2]
    assert sizes(None) == []


@pytest.fixture
def now(monkeypatch):
    """The time, which the test sets."""
    now = [0.0]
    clock = types.SimpleNamespace(monotonic=lambda: now[0])
    monkeypatch.setattr(progress, "time", clock)
    monkeypatch.setattr(workers, "time", clock)
    return now


NETWORK, BASELINE = progress.CellKind("lstm", False, 1), progress.CellKind("markov", True, 2)


def test_time_left_ignores_earlier_runs(now):
    shown = progress.Progress({"a": 1.0, "b": 1.0}, dict.fromkeys("ab", NETWORK), already_done=3)
    now[0] = 50.0
    shown.start("a")
    shown.advance("a", 0.5, inherited=True)
    now[0] = 60.0
    shown.finish("a")
    assert shown.status() == (0.5, "4 of 5 cells, 50%, 60 s so far, about 20 s left")


def test_a_slow_start_is_not_taken_for_the_speed(now):
    shown, lines = progress.Progress({"a": 1.0}, {"a": NETWORK}), {}
    shown.start("a")
    for now[0] in range(1, 101):  # It compiles for 20 seconds, and then takes 80.
        shown.advance("a", (now[0] - 20) / 80)
        lines[now[0]] = shown.status()[1]
    assert "left" not in lines[21]
    assert all(lines[second].endswith(f"about {100 - second} s left") for second in (22, 50, 90))


def test_a_fast_device_says_nothing_about_the_time_of_the_hosts_cells(now):
    """By their costs the baselines are 1% of the work. They take 10 seconds each, in pairs."""
    costs = {"net": 1000.0} | dict.fromkeys("abcdefghij", 1.0)
    shown = progress.Progress(costs, dict.fromkeys(costs, BASELINE) | {"net": NETWORK})
    for key in ("net", "a", "b"):
        shown.start(key)
    for now[0] in range(1, 6):
        shown.advance("net", now[0] / 8)
        line = shown.status()[1]
    assert line.endswith("at least 3 s left")
    now[0] = 10
    for key in ("net", "a", "b"):
        shown.finish(key)
    assert shown.status()[1] == "3 of 11 cells, 20%, 10 s so far, about 40 s left"
    shown.start("c")
    now[0] = 130  # The next one hangs.
    assert "about 5 min left" in shown.status()[1]


def test_a_terminal_gets_a_bar_and_a_log_plain_lines(capsys, monkeypatch):
    Run().compute(squares([1, 2], []))
    assert re.fullmatch(r"(.*\n)*2 of 2 cells, 100%, \d+ s so far\n", capsys.readouterr().err)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    Run().compute(squares([1, 2], []))
    assert re.search("━.*2 of 2 cells, 100%", capsys.readouterr().err)


@pytest.mark.parametrize(("fits", "seconds"), [(1, 7200), (5, 7200), (5, 90)])
def test_checkpoints_stay_under_a_gigabyte_an_hour(fits, seconds, now, monkeypatch):
    """Each fit has 13 MB, as the LSTM of full-size Sweden. Short ones follow one another."""
    saved, weights = [], {"weights": np.zeros(13_000_000, np.uint8)}
    monkeypatch.setattr(CellStore, "save_checkpoint", lambda _, key, __: saved.append(key) or 13e6)

    def train(members, monitors):
        for _ in range(seconds):
            now[0] += 1
            for monitor in monitors:
                monitor.update(0.5, weights.copy)
        yield from ((index, {"done": True}) for index in range(len(members)))

    cells = [
        Cell({"n": n}, dict, grouping=Grouping(str(n // fits), n, train))
        for n in range(fits * 7200 // seconds)
    ]
    Run().compute(cells)
    assert len(saved) * 13e6 < 2e9
    if seconds == 7200:  # The allowance is used, and shared fairly.
        assert min(saved.count(cell.key) for cell in cells) * fits * 13e6 > 1.6e9


def test_warnings_that_read_alike_are_capped():
    run = Run()
    run.warn(*(f"Market m{n} has only {n} sessions, so its figures are noise." for n in range(999)))
    run.warn("Something else is wrong.")
    assert [text[:9] for text in run.warnings[9:]] == ["Market m9", "Where man", "Something"]


def test_a_failed_write_keeps_the_old_file_and_names_it(tmp_path):
    path = tmp_path / "results.csv"
    path.write_text("old")
    with pytest.raises(OSError) as caught, files.atomic_write(path) as stream:
        stream.write(b"new")
        raise OSError(28, "No space left on device")
    assert (caught.value.filename, path.read_text()) == (str(path), "old")
    assert list(tmp_path.iterdir()) == [path]


def test_work_that_cannot_fit_is_refused_with_a_cure():
    with pytest.raises(InputError, match=r"1,000,000\.0 GB.*Use less"):
        devices.require_memory(1e15, "This", "Use less.")
