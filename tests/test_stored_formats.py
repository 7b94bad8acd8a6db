"""What a release stored opens in every later one.

`stored/` holds folders as each format version wrote them, from the example files in `data/`.
They are never regenerated: a new version adds a folder.
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import recsys_jax as rj

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests" / "stored"


def test_a_folder_from_minimize_is_read_and_carried_on(tmp_path):
    folder = STORED / "v1" / "minimized"
    assert rj.load_sessions(folder).vocabulary.ids[0].as_py().startswith("P00")
    receipt = rj.minimize(rj.MinimizeConfig(previous=folder), out=tmp_path / "next").summary
    assert (receipt["cut_off"], receipt["aggregate"]["pairs"]) == ("2023-01-10", 40)
    assert (tmp_path / "next/kept.csv").read_bytes() == (folder / "kept.csv").read_bytes()


def test_a_folder_from_minimize_still_knows_its_policy_and_the_forgotten(tmp_path):
    folder = shutil.copytree(STORED / "v3" / "minimized", tmp_path / "kept")
    before = json.loads((folder / "receipt.json").read_text())
    (export := tmp_path / "next.csv").write_text(
        "order_id,order_date,customer_id,sku,product_name\n"
        "B1,2023-01-13 09:00:00,C0014,P001,Product 1\nB2,2023-01-13 10:00:00,C0001,P001,Product 1\n"
    )
    receipt = rj.minimize(rj.MinimizeConfig(), export, out=folder).summary
    assert (before["cut_off"], receipt["cut_off"]) == ("2023-01-10", "2023-01-11")
    assert receipt["aggregate"]["pairs"] >= before["aggregate"]["pairs"] > 0
    assert re.findall(r"^B\d", (folder / "kept.csv").read_text(), re.M) == ["B2"]


def test_a_finished_run_is_drawn_again_without_its_cells(cli, tmp_path):
    folder = shutil.copytree(STORED / "v3" / "finished", tmp_path / "run")
    assert cli("report", f"--out={folder}")[0] == 0
    assert (folder / "figure4_saturation.pdf").exists()
    assert "markov_last" in (folder / "report.html").read_text()


@pytest.mark.parametrize(
    "answer", sorted(STORED.glob("*/*/answer.json")), ids=lambda p: p.parent.name
)
def test_a_saved_model_gives_the_answer_that_it_gave(answer):
    expected = json.loads(answer.read_text())
    found = rj.load_model(answer.parent).recommend(expected["question"], 3)
    assert found["item"].to_pylist() == expected["item"]
    np.testing.assert_allclose(found["score"], expected["score"], rtol=1e-4)


@pytest.mark.parametrize(
    "version", [run.parent for run in STORED.glob("*/run")], ids=lambda path: path.name
)
def test_a_run_folder_gives_its_report_and_keeps_its_cells(version, cli, tmp_path):
    folder = shutil.copytree(version / "run", tmp_path / "run")
    assert cli("report", f"--out={folder}")[0] == 0
    assert "markov_last" in (folder / "report.html").read_text()
    flags = ["--market=sweden", "--models=markov_last", "--fractions=0.5,1", f"--out={folder}"]
    status, _, errors = cli("saturation", f"--data={ROOT / 'data' / 'orders.csv'}", *flags)
    assert (status, errors.count("computed again"), "already done" in errors) == (0, 1, False)
    for cell in (version / "run" / "cells").iterdir():
        assert (folder / "cells" / cell.name).read_bytes() == cell.read_bytes()
    assert (folder / "results.csv").read_text() == (version / "run" / "results.csv").read_text()


ORDERS, RATINGS = (f"--data={ROOT / 'data' / name}" for name in ("orders.csv", "ratings.csv"))
BEGUN = {
    "v1/begun_transfer": (
        f"{ORDERS} --target=sweden --models=markov_last --validation_share=0.4 --fractions=1",
        "--nocentroid",
    ),
    "v1/begun_factorize": (RATINGS, "--search"),
    "v2/begun_factorize": (RATINGS, "--nosearch"),
    "v2/begun_saturation": ("--market=sweden --models=markov_last,popularity", "--scale=0.002"),
    "v2/begun_sufficiency": (f"{ORDERS} --market=sweden --epochs=1", "--models=counts"),
    "v2/begun_train": (f"--data={ROOT / 'data' / 'baskets.txt'} --epochs=1", "--model=counts"),
}


def _interrupt(*_, **__):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("begun", "to_the_end"),
    [
        *((begun, False) for begun in BEGUN),
        *(
            pytest.param(begun, True, marks=pytest.mark.slow)
            for begun in ("v1/begun_transfer", "v1/begun_factorize", "v2/begun_train")
        ),
    ],
)
def test_a_run_goes_on_with_the_settings_that_it_recorded(
    begun, to_the_end, cli, tmp_path, monkeypatch
):
    folder, (flags, other) = shutil.copytree(STORED / begun, tmp_path / "run"), BEGUN[begun]
    before = json.loads((folder / "run.json").read_text())
    command = before["study"], *re.split(" (?=--)", flags), f"--out={folder}"
    if not to_the_end:
        monkeypatch.setattr("recsys_jax.runs.runner.Run.compute", _interrupt)
    for again in (False, True):
        status, _, errors = cli(*command)
        assert (status, "already done" in errors) == ((0, again) if to_the_end else (130, False))
        now = json.loads((folder / "run.json").read_text())["config"]
        assert {name: value for name, value in before["config"].items() if now[name] != value} == {}
    status, _, errors = cli(*command, other)
    assert (status, "holds another run" in errors) == (2, True)


def test_a_flag_that_a_run_did_not_have_makes_another_run(cli, tmp_path):
    folder = shutil.copytree(STORED / "v1" / "run", tmp_path / "run")
    flags = ["--market=sweden", "--models=markov_last", "--fractions=0.5,1", "--split=last_item"]
    data = f"--data={ROOT / 'data' / 'orders.csv'}"
    status, _, errors = cli("saturation", data, *flags, f"--out={folder}")
    assert (status, "--split was not set, and is now last_item" in errors) == (2, True)
    assert (folder / "results.csv").read_text() == (STORED / "v1/run/results.csv").read_text()


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("run.json", {"config": 3}),
        ("run.json", {"versions": None}),
        ("run.json", {"devices": 3}),
        ("report.json", {"answer": "text"}),
        ("report.json", {"figures": [3]}),
        ("report.json", {"tables": [{"title": "", "rows": [3]}]}),
        ("report.json", {"data": [{}]}),
        ("summary.json", {"warnings": None}),
    ],
)
def test_a_document_of_the_wrong_shape_is_named(name, changes, cli, tmp_path):
    path = shutil.copytree(STORED / "v1" / "run", tmp_path / "run") / name
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    status, _, errors = cli("report", f"--out={path.parent}")
    assert (status, name in errors, "damaged" in errors) == (2, True, True)


@pytest.mark.parametrize("text", ['{"format_version": 1, "stu', "[]", '{"format_version": 1}'])
def test_overwrite_frees_a_folder_whose_manifest_is_damaged(text, cli, tmp_path):
    folder = shutil.copytree(STORED / "v1" / "run", tmp_path / "run")
    for name in ("run.json", "report.json"):
        (folder / name).write_text(text)
    command = (
        "train",
        f"--data={ROOT / 'data' / 'baskets.txt'}",
        "--model=popularity",
        f"--out={folder}",
    )
    status, _, errors = cli(*command)
    assert (status, "run.json is damaged" in errors, "--overwrite" in errors) == (2, True, True)
    assert cli(*command, "--overwrite")[0] == cli("report", f"--out={folder}")[0] == 0
