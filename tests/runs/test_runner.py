import threading

import numpy as np
import proclimits
import pytest

from recsys_jax import devices, files
from recsys_jax.errors import DivergedError, InputError
from recsys_jax.runs import progress, workers
from recsys_jax.runs.cell import Cell, Grouping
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
    monkeypatch.setattr("jax.local_device_count", lambda: 1)
    assert sizes(None, lstm=23, gru=2) == [10, 10, 3, 2]
    assert sizes(3, lstm=7) == [3, 3, 1]
    assert sizes(None, memory=2e9, lstm=10) == [4, 4, 2]
    assert sizes(None) == []


def test_time_left_ignores_compiling_and_earlier_runs(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    shown = progress.Progress({"a": 1.0, "b": 1.0}, already_done=3)
    now[0] = 50.0
    shown.advance("a", 0.5, resumed=True)
    now[0] = 60.0
    shown.finish("a")
    assert shown.line() == "4 of 5 cells, 50%, 60 s so far, about 20 s left"


def test_a_slow_start_is_not_taken_for_the_speed(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    shown, lines = progress.Progress({"a": 1.0}, already_done=0), {}
    for now[0] in range(1, 101):  # It compiles for 20 seconds, and then takes 200.
        shown.advance("a", max(now[0] / 1000, (now[0] - 20) / 200))
        lines[now[0]] = shown.line()
    assert "left" not in lines[15]
    assert lines[100].endswith("about 2 min left")


def test_warnings_that_read_alike_are_capped():
    run = Run()
    run.warn(*(f"Market m{n} has only {n} sessions, so its figures are noise." for n in range(999)))
    run.warn("Something else is wrong.")
    assert [text[:9] for text in run.warnings[9:]] == ["Market m9", "Where man", "Something"]


@pytest.mark.parametrize(
    ("mount", "limits"),
    [
        ("cgroup2 cgroup2 rw", {"cpu.max": "50000 100000", "memory.max": "1000000000"}),
        (
            "cgroup cgroup rw,cpu,memory",
            {"cpu.cfs_quota_us": "50000", "cpu.cfs_period_us": "100000"}
            | {"memory.limit_in_bytes": "1000000000"},
        ),
    ],
    ids=["v2", "v1"],
)
def test_the_limits_of_an_enclosing_cgroup_hold(mount, limits, tmp_path, monkeypatch):
    (tmp_path / "pod" / "job").mkdir(parents=True)
    usage = {"memory.current": "1", "memory.usage_in_bytes": "1"}
    for name, text in (
        limits | usage | {"memory.stat": "inactive_file 0\ntotal_inactive_file 0"}
    ).items():
        (tmp_path / "pod" / name).write_text(text)
    (tmp_path / "own").write_text("0::/pod/job" if "cpu.max" in limits else "1:cpu,memory:/pod/job")
    (tmp_path / "mounts").write_text(f"1 0 0:1 / {tmp_path} rw - {mount}")
    monkeypatch.setattr("proclimits._cgroup._PROC_SELF_CGROUP", tmp_path / "own")
    monkeypatch.setattr("proclimits._cgroup._PROC_SELF_MOUNTINFO", tmp_path / "mounts")
    proclimits.clear_cache()
    try:
        assert (devices.cpu_cores(), devices.memory_bytes()) == (1, 10**9)
    finally:
        proclimits.clear_cache()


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
