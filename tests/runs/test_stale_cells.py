"""A stored cell is reused only under the engine, the precision and the code that computed it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from made_up_sessions import SMALL_FLAGS, counting_sessions, write_csv

import recsys_jax as rj
from recsys_jax.engines import Engine
from recsys_jax.runs import code_digest
from recsys_jax.runs.cell import Cell
from recsys_jax.runs.runner import Run
from recsys_jax.studies import session_inputs

PACKAGE = Path(rj.__file__).parent


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_csv(tmp_path / "orders.csv", counting_sessions(0, 120))
    return "saturation", "--data=orders.csv", "--models=popularity", "--fractions=0.5,1"


@pytest.fixture
def copy(tmp_path):
    """Of the package, to edit."""
    return shutil.copytree(PACKAGE, tmp_path / "recsys_jax")


@pytest.mark.slow
def test_an_edited_loss_gives_new_numbers(command, copy, tmp_path):
    def run():
        flags = "--models=lstm", "--fractions=1", "--epochs=3", "--learning_rate=0.05", "--out=run"
        program = "from recsys_jax.cli.main import main; main()"
        errors = subprocess.run(
            [sys.executable, "-c", program, *command[:2], *flags, *SMALL_FLAGS],
            env=os.environ | {"PYTHONPATH": str(tmp_path), "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"},
            capture_output=True,
            text=True,
            check=True,
        ).stderr
        return (tmp_path / "run" / "results.csv").read_text(), errors

    before, _ = run()
    with (copy / "nextitem" / "losses.py").open("a") as source:
        source.write(
            "\n_as_written = cross_entropy\n"
            "def cross_entropy(*scores, **more):\n"
            "    import jax\n"
            "    return jax.tree.map(lambda part: -part, _as_written(*scores, **more))\n"
        )
    after, errors = run()
    assert after != before
    assert errors.count("computed again, since the code has changed in nextitem/losses.py.") == 1


def test_code_that_was_edited_after_its_import_is_not_trusted(command, cli, monkeypatch):
    """A notebook would otherwise store the old code's numbers under the new code's digest."""
    with monkeypatch.context() as patch:
        patch.setattr(code_digest, "IMPORTED_AT", 0)
        for _ in range(2):
            errors = cli(*command)[2]
            assert "Restart Python" in errors and "already done" not in errors
    assert "already done" not in cli(*command)[2]


@pytest.mark.parametrize(
    ("flag", "why"),
    [
        ("--engine=portable", "the engine was cpu and is now portable"),
        ("--kernels=plain", "the choice of kernels was cpu and is now plain"),
        ("--precision=bfloat16", "the precision was float32 and is now bfloat16"),
    ],
)
def test_another_engine_or_precision_computes_again_in_the_same_folder(command, cli, flag, why):
    cli(*command, "--engine=cpu")
    status, _, errors = cli(*command, flag)
    assert (status, errors.count(why), "already done" in errors) == (0, 1, False)
    (folder,) = Path("runs").iterdir()
    assert (
        flag.partition("=")[2] in json.loads((folder / "run.json").read_text())["engine"].values()
    )
    assert f"2 of 2 cells are already done, and are reused: 2 from {folder}." in cli(*command)[2]


def test_a_users_model_leaves_no_cell_for_the_built_in_one_of_its_name():
    def identity(model):
        (learner,) = session_inputs.learners_of(rj.TrainConfig(), [model], 10)
        return learner.identity()

    assert identity(rj.network_model("sasrec", rj.nextitem.Gru)) != identity("sasrec")


def test_recompute_reuses_nothing(command, cli):
    cli(*command)
    errors = cli(*command, "--recompute")[2]
    assert "2 of 2 cells, 100%" in errors and "already done" not in errors


def test_neighbours_give_only_cells_of_the_same_provenance(tmp_path, capsys):
    def computed(name, **how):
        (tmp_path / name).mkdir()
        cell = Cell({}, lambda _: {"by": name})
        return Run(tmp_path / name, **how).compute([cell], reuse_siblings=True)[0]["by"]

    assert [computed(name, engine=Engine("cpu")) for name in "ab"] == ["a", "a"]
    assert f"1 from {tmp_path / 'a'}." in capsys.readouterr().err
    assert computed("c", engine=Engine("portable")) == "c"
    assert "the engine was cpu" in capsys.readouterr().err
    assert computed("d", engine=Engine("cpu"), recompute=True) == "d"


@pytest.mark.parametrize(
    ("how", "resumed"),
    [({}, True), ({"engine": Engine(precision="bfloat16")}, False), ({"recompute": True}, False)],
)
def test_a_checkpoint_is_held_to_the_same(tmp_path, monkeypatch, how, resumed):
    def killed(monitor):
        for done in (0.4, 0.5):
            monitor.update(done, lambda: {"step": np.array(7)})
        raise OSError

    monkeypatch.setattr("recsys_jax.runs.workers.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("recsys_jax.runs.workers.CHECKPOINT_BYTES_AN_HOUR", 1e20)
    with pytest.raises(OSError):
        Run(tmp_path).compute([Cell({}, killed)])
    cell = Cell({}, lambda monitor: {"resumed": monitor.restore() is not None})
    assert Run(tmp_path, **how).compute([cell]) == [{"resumed": resumed}]
