"""Real processes: killed, interrupted, on several devices, and under `jax.distributed`."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from made_up_sessions import SMALL_FLAGS, counting_sessions, write_csv
from pyarrow import compute, csv

pytestmark = pytest.mark.slow

# Checkpoints come after every block, and a worker that has saved one waits while $HOLD exists.
# Training leaves files named after its process. No figure is drawn, which would be slow.
_PROGRAM = """
import os, pathlib, signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # The parent may be ignoring it.
from recsys_jax.report import output
output.write_figure = lambda *_: ""
from recsys_jax.runs import cell, workers
from recsys_jax.cli.main import main
workers.CHECKPOINT_SECONDS = float(os.environ.get("SAVE_EVERY", 0))
workers.CHECKPOINT_BYTES_AN_HOUR = 1e20
update = workers._CellMonitor.update
def update_and_mark(self, done, snapshot=None):
    if snapshot:
        folder = pathlib.Path(os.environ["HOLD"]).parent
        (folder / f"training{os.getpid()}").touch()
    update(self, done, snapshot)
workers._CellMonitor.update = update_and_mark
save = cell.CellStore.save_checkpoint
def save_and_hold(*arguments):
    size = save(*arguments)
    while pathlib.Path(os.environ["HOLD"]).exists():
        time.sleep(0.02)
    return size
cell.CellStore.save_checkpoint = save_and_hold
main("saturation")
"""


class Study:
    def __init__(self, folder):
        self.folder, self.hold = folder, folder / "hold"
        data = write_csv(folder / "sessions.csv", counting_sessions(0, 500))
        self.flags = [f"--data={data}", "--models=lstm,markov", "--epochs=6", *SMALL_FLAGS]
        self.flags += ["--fractions=0.25,0.5,0.75,1", "--learning_rate=0.02"]

    @contextlib.contextmanager
    def started(self, out, *flags, held=False, **environment):
        if held:
            self.hold.touch()
        environment |= {"HOLD": str(self.hold if held else self.folder / "none")}
        environment |= {"JAX_PLATFORMS": "cpu", "no_proxy": "127.0.0.1"}
        environment |= {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}  # Compiling is most of the time.
        with subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *self.flags, f"--out={self.folder / out}", *flags],
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, out, *flags, **environment):
        with self.started(out, *flags, **environment) as process:
            return finish(process)

    def results(self, out):
        return (self.folder / out / "results.csv").read_text()

    def checkpoints(self, out):
        return list((self.folder / out).glob("cells/*.checkpoint.npz"))

    def cells(self, out):
        """Each finished cell, with the time at which it was written."""
        found = (self.folder / out).glob("cells/*.npz")
        return {path: path.stat().st_mtime_ns for path in found if "checkpoint" not in path.name}


def finish(process, status=0):
    _, errors = process.communicate(timeout=300)
    assert process.returncode == status, errors
    assert "Traceback" not in errors
    return errors


def wait_until(condition, *processes):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        for process in processes:
            assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)


def cluster_flags(count):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    common = [f"--coordinator={address}", f"--processes={count}"]
    return [[*common, f"--process_id={index}"] for index in range(count)]


def assert_close_to_unbroken(study, out):
    found, expected = (csv.read_csv(study.folder / name / "results.csv") for name in (out, "whole"))
    found = found.filter(compute.field("repeat") == 0)
    assert found["sessions"] == expected["sessions"]
    for metric in ("accuracy", "mrr", "novelty"):
        np.testing.assert_allclose(found[metric], expected[metric], atol=0.015)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    study = Study(tmp_path_factory.mktemp("study"))
    study.run("whole")
    return study


def test_a_second_run_compiles_nothing_and_gives_the_same_numbers(study):
    log = study.run("second", JAX_LOG_COMPILES="1", JAX_EXPLAIN_CACHE_MISSES="1")
    assert "Persistent compilation cache hit for 'jit_run_block'" in log
    assert "PERSISTENT COMPILATION CACHE MISS" not in log
    assert study.results("second") == study.results("whole")


def test_a_killed_run_ends_with_the_numbers_of_an_unbroken_one(study):
    with study.started("broken", held=True) as process:
        wait_until(lambda: study.checkpoints("broken"), process)
        with study.started("broken") as rival:
            assert "Another run is writing" in finish(rival, status=2)
    study.run("broken")
    assert study.results("broken") == study.results("whole")
    assert not study.checkpoints("broken")


@pytest.mark.parametrize("processes", [1, 2])
def test_ctrl_c_or_a_schedulers_signal_stops_cleanly_with_a_checkpoint(study, processes):
    out, stop = f"interrupted{processes}", signal.SIGINT if processes == 1 else signal.SIGTERM
    with contextlib.ExitStack() as stack:
        first, *others = (
            stack.enter_context(study.started(out, "--epochs=100000", *flags, SAVE_EVERY="1e9"))
            for flags in (cluster_flags(2) if processes == 2 else [[]])
        )
        wait_until((study.folder / f"training{first.pid}").exists, first, *others)
        assert not study.checkpoints(out)
        first.send_signal(stop)
        assert "The same command goes on" in finish(first, status=130)
        assert all("Process 0 stopped" in finish(other, status=2) for other in others)
    assert study.checkpoints(out)


def test_the_portable_engine_on_eight_devices_gives_the_results_of_one(study):
    study.run(
        "devices", "--engine=portable", "--repeats=2", SAVE_EVERY="60", JAX_NUM_CPU_DEVICES="8"
    )
    assert len(json.loads((study.folder / "devices/run.json").read_text())["devices"]) == 8
    assert_close_to_unbroken(study, "devices")


def test_a_cluster_that_lost_a_process_goes_on_with_any_number_and_repeats_no_cell(study):
    leader, follower = cluster_flags(2)
    with (
        study.started("cluster", *leader) as a,
        study.started("cluster", *follower, held=True) as b,
    ):
        # The follower is stuck in its first network, while the leader finishes its own share.
        wait_until(lambda: len(study.cells("cluster")) >= 2 and study.checkpoints("cluster"), a, b)
        b.kill()
    done = study.cells("cluster")
    assert 2 <= len(done) < 8
    with contextlib.ExitStack() as stack:
        again = [stack.enter_context(study.started("cluster", *f)) for f in cluster_flags(3)]
        logs = [finish(process) for process in again]
    assert all(f"{len(done)} of 8 cells are already done" in log for log in logs)
    assert ["Saved in" in log for log in logs] == [True, False, False]
    assert done.items() <= study.cells("cluster").items()
    assert_close_to_unbroken(study, "cluster")


def test_bad_input_on_one_host_stops_the_others(study):
    leader, follower = cluster_flags(2)
    with study.started("bad", *leader) as a, study.started("bad", *follower, "--market=no") as b:
        assert "Process 1 stopped" in finish(a, status=2)
        finish(b, status=2)


def test_processes_with_different_settings_stop_with_a_message(study):
    leader, follower = cluster_flags(2)
    with study.started("odd", *leader) as a, study.started("odd", *follower, "--seed=1") as b:
        assert all("differ in settings" in finish(process, status=2) for process in (a, b))
