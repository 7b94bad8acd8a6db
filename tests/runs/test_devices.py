"""An accelerator, played by stand-ins: the host works beside it, and only its users take it."""

import json
import os
import subprocess
import sys
import threading
import types
from pathlib import Path

import jax
import proclimits
import pytest

import recsys_jax as rj
from recsys_jax import devices, triton_calls
from recsys_jax.errors import DivergedError, InputError
from recsys_jax.runs import workers
from recsys_jax.runs.cell import Cell, Grouping
from recsys_jax.runs.runner import Run

DATA = Path(__file__).parents[2] / "data"
# As users have reported them from two kinds of TPU.
HELD = [
    "ABORTED: The TPU is already in use by process with pid 27. Not attempting to load libtpu.so",
    "UNKNOWN: TPU initialization failed: open(/dev/vfio/1): Device or resource busy",
]


@pytest.fixture
def tpu(monkeypatch):
    """JAX lists a TPU of 1 GB, beside a host of four cores and 100 GB."""
    stats, real = {"bytes_limit": 10**9}, jax.local_devices
    chip = types.SimpleNamespace(platform="tpu", device_kind="v5e", memory_stats=stats.copy)
    chip.client = types.SimpleNamespace(platform_version="PJRT C API, TFRT TPU v5 lite")
    monkeypatch.setattr(jax, "local_devices", lambda **on: real(**on) if on else [chip])
    monkeypatch.setattr(jax, "devices", lambda: [chip])
    monkeypatch.setattr(devices, "cpu_cores", lambda: 4)
    monkeypatch.setattr(devices, "host_memory_bytes", lambda: 10**11)


def grouped(compute, count=1):
    return [Cell({"fit": n}, dict, grouping=Grouping("", n, compute)) for n in range(count)]


def test_the_hosts_cells_use_its_cores_and_memory_while_the_device_trains(tpu):
    all_at_work = threading.Barrier(4 + 1, timeout=30)

    def where(_):
        all_at_work.wait()
        return {"cpu": devices.on_cpu(), "memory": devices.memory_bytes()}

    def train(members, monitors):
        yield 0, where(None)

    cells = [Cell({"n": n}, where, memory=5e9, on_host=True) for n in range(4)]
    *counted, trained = Run().compute(cells + grouped(train))
    assert counted == [{"cpu": True, "memory": 10**11}] * 4
    assert trained == {"cpu": False, "memory": 10**9}


def test_fewer_of_them_run_at_once_if_the_hosts_memory_is_short(tpu):
    threads = [workers.host_threads([Cell({}, dict, memory=gb * 1e9)]) for gb in (5, 30, 200)]
    assert threads == [4, 2, 1]
    devices.require_memory(5e9, "Counting", "", on_host=True)
    with pytest.raises(InputError, match=r"5\.0 GB, and there is 1\.0 GB\. Use less"):
        devices.require_memory(5e9, "Training", "Use less.")


def test_a_network_is_scored_while_the_rest_of_its_group_trains(tpu):
    both = threading.Barrier(2, timeout=30)

    def diverge():
        raise DivergedError("NaN")

    def train(members, monitors):
        yield 0, lambda: {"scored": both.wait() >= 0}
        both.wait()
        yield 1, diverge

    assert Run().compute(grouped(train, 2)) == [{"scored": True}, {"diverged": "NaN"}]


def test_a_run_names_its_device(capsys, request):
    config = rj.SaturationConfig(scale=0.001, fractions=1, models="popularity")
    rj.saturation(config)
    assert "Device: 1 x cpu (" in capsys.readouterr().err
    request.getfixturevalue("tpu")
    rj.saturation(config)
    assert "Device: 1 x tpu (v5e), engine portable, kernels plain" in capsys.readouterr().err


def test_a_run_on_a_gpu_records_which_kernels_ran_also_when_it_is_resumed(tmp_path, monkeypatch):
    config = rj.SaturationConfig(scale=0.001, fractions=1, models="popularity", kernels="gpu")
    for verdicts in ({"the softmax": "triton"}, {}):  # The second run traces nothing.
        monkeypatch.setattr(triton_calls, "verdicts", verdicts.copy)
        rj.saturation(config, out=tmp_path)
        recorded = json.loads((tmp_path / "run.json").read_text())
        assert recorded["gpu_kernels"] == {"the softmax": "triton"}


@pytest.mark.parametrize("reason", [*HELD, "INTERNAL: no driver"])
def test_a_device_that_does_not_start_gets_its_cause_and_cure(cli, monkeypatch, reason):
    def fail():
        advice = "(set JAX_PLATFORMS='' to automatically choose an available backend)"
        raise RuntimeError(f"Unable to initialize backend 'tpu': {reason} {advice}")

    monkeypatch.setattr(jax, "local_devices", fail)
    status, _, error = cli("saturation", "--market=sweden")
    assert (status, reason in error, "JAX_PLATFORMS=cpu" in error) == (2, True, True)
    assert ("restart its session" in error) == (reason in HELD)
    assert "automatically" not in error


@pytest.mark.slow
def test_only_a_command_that_computes_on_the_device_asks_for_it(tmp_path):
    """JAX starts as it does on a TPU's machine, but with a backend that only says it is held."""
    program = f"""
import jax, jax.extend.backend
from recsys_jax.cli import main
def held():
    raise RuntimeError({HELD[0]!r})
jax.extend.backend.register_backend_factory("tpu", held, priority=300, fail_quietly=False)
def status(command):
    jax.extend.backend.clear_backends()
    jax.config.update("jax_platforms", "tpu,cpu")
    return main.run(command.split())
for command in (
    "simulate --days=90 --orders_a_day=5 --items=20 --out=shop.csv",
    "describe --data=shop.csv --out=described",
    "report --out=described",
    "datasets",
    "minimize --data=shop.csv --keep_days=30 --aggregate --out=kept",
    "train --data=shop.csv --model=counts --out=model",
    "recommend --model_dir=model --items=P001",
):
    assert status(command) == 0, command
assert status("saturation --market=sweden") == 2
"""
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=tmp_path,
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Another process holds the TPU") == 1
    assert "Traceback" not in done.stderr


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
        assert (devices.cpu_cores(), devices.host_memory_bytes(), devices.memory_bytes()) == (
            1,
            10**9,
            10**9,
        )
    finally:
        proclimits.clear_cache()
