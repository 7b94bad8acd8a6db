"""A run that was begun goes on with the settings that it recorded."""

import json
from pathlib import Path

import pytest

import recsys_jax as rj
from recsys_jax import devices
from recsys_jax.runs.runner import Run

DATA = Path(__file__).parents[2] / "data"
QUICK = {"models": "popularity", "fractions": 1}


def recorded(folder):
    return json.loads((folder / "run.json").read_text())["config"]


def test_a_setting_that_is_left_out_is_kept_and_one_that_is_named_must_match(tmp_path, capsys):
    rj.saturation(rj.SaturationConfig(scale=0.001, k=3, **QUICK), out=tmp_path)
    rj.saturation(rj.SaturationConfig(**QUICK), out=tmp_path)
    said = capsys.readouterr().err
    assert "--scale=0.001" in said and "--k=3" in said and "1 of 1 cells are already done" in said
    with pytest.raises(rj.InputError, match="--k was 3, and is now 4"):
        rj.saturation(rj.SaturationConfig(k=4, **QUICK), out=tmp_path)  # The default, but named.
    with pytest.raises(rj.InputError, match=r"--scale shrinks.*keeps.*--overwrite"):
        rj.saturation(rj.SaturationConfig(**QUICK), DATA / "baskets.txt", out=tmp_path)
    rj.saturation(rj.SaturationConfig(scale=0.001, **QUICK), out=tmp_path, overwrite=True)
    assert recorded(tmp_path)["k"] == 4


def test_the_same_command_finds_its_unfinished_run_on_another_device(cli, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path)
    command = "saturation", "--models=popularity", "--fractions=1"
    with monkeypatch.context() as patch:
        patch.setattr(Run, "compute", interrupt)
        assert cli(*command)[0] == 130
    (folder,) = Path("runs").iterdir()
    scale = recorded(folder)["scale"]
    monkeypatch.setattr(devices, "on_cpu", lambda: False)  # Where the default is the full size.
    status, _, errors = cli(*command)
    assert (status, f"Saved in {folder}" in errors, recorded(folder)["scale"]) == (0, True, scale)
    assert scale < 1


@pytest.mark.parametrize(
    ("study", "load", "file"),
    [("describe", "load_sessions", "orders.csv"), ("beta_sweep", "load_ratings", "ratings.csv")],
)
def test_options_for_reading_are_refused_where_nothing_is_read(study, load, file):
    reading = rj.ReadOptions(keep="price>3")
    with pytest.raises(rj.InputError, match=r"already loaded.*keep"):
        getattr(rj, study)(None, getattr(rj, load)(DATA / file), reading=reading)
    with pytest.raises(rj.InputError, match="--keep says how to read --data"):
        getattr(rj, study)(reading=reading)
