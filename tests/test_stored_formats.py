"""What a release stored opens in every later one.

`stored/` holds folders as each format version wrote them, from the example files in `data/`.
They are never regenerated: a new version adds a folder.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import recsys_jax as rj

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests" / "stored"


@pytest.mark.parametrize(
    "answer", sorted(STORED.glob("*/*/answer.json")), ids=lambda p: p.parent.name
)
def test_a_saved_model_gives_the_answer_that_it_gave(answer):
    expected = json.loads(answer.read_text())
    found = rj.load_model(answer.parent).recommend(expected["question"], 3)
    assert found["item"].to_pylist() == expected["item"]
    np.testing.assert_allclose(found["score"], expected["score"], rtol=1e-4)


@pytest.mark.parametrize("version", sorted(STORED.glob("v*")), ids=lambda path: path.name)
def test_a_run_folder_gives_its_report_and_resumes(version, cli, tmp_path):
    folder = shutil.copytree(version / "run", tmp_path / "run")
    assert cli("report", f"--out={folder}")[0] == 0
    assert "markov_last" in (folder / "report.html").read_text()
    flags = ["--market=sweden", "--models=markov_last", "--fractions=0.5,1", f"--out={folder}"]
    status, _, errors = cli("saturation", f"--data={ROOT / 'data' / 'orders.csv'}", *flags)
    assert (status, "2 of 2 cells are already done" in errors) == (0, True)
    assert (folder / "results.csv").read_text() == (version / "run" / "results.csv").read_text()
