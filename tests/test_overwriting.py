"""A run replaces a folder's results whole or not at all, and nothing that it replaced remains."""

import errno
import stat
from pathlib import Path

import numpy as np
import pytest

import recsys_jax as rj
from recsys_jax import files

RATINGS = Path(__file__).parents[1] / "data" / "ratings.csv"
ORDERS = "order,sku,name\n" + "".join(
    f"{order},p{(order + line) % 5},Ann\n" for order in range(30) for line in range(3)
)
TRAIN = ("train", "--model=markov_last", "--data=orders.csv", "--out=model")


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("orders.csv").write_text(ORDERS + "99,secret1,Bob\n99,secret2,Bob\n")


def contents(folder, pattern="*"):
    return {path: path.read_bytes() for path in Path(folder).glob(pattern) if path.is_file()}


def test_a_full_disk_leaves_the_old_model_and_the_next_run_leaves_nothing_of_it(cli, monkeypatch):
    assert cli(*TRAIN)[0] == 0
    Path("model/notes.txt").write_text("mine")
    Path("model/cells/mine.npz").write_text("mine")
    before, cells = contents("model"), contents("model", "cells/?????*.npz")
    Path("orders.csv").write_text(ORDERS)
    write_json = files.write_json

    def fills_up(path, *arguments, **options):
        if path.name == "model.json":
            raise OSError(errno.ENOSPC, "No space left on device", str(path))
        write_json(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(files, "write_json", fills_up)
        status, _, errors = cli(*TRAIN, "--overwrite")
    assert (status, contents("model")) == (2, before) and "model/model.json: No space" in errors
    assert rj.load_model("model").recommend(["secret1"], 1)["item"].to_pylist() == ["secret2"]
    assert cli(*TRAIN, "--overwrite")[0] == 0
    after = contents("model", "**/*")
    assert cells and not cells.keys() & after.keys()
    assert not any(b"secret" in content for content in after.values())
    assert after[Path("model/notes.txt")] == after[Path("model/cells/mine.npz")] == b"mine"
    assert "already done" in cli(*TRAIN)[2]


def test_another_study_leaves_no_model_under_its_name(cli):
    assert cli(*TRAIN)[0] == cli("describe", *TRAIN[2:], "--overwrite")[0] == 0
    assert not contents("model", "**/*.npz") and not Path("model/model.json").exists()


def test_a_factorisation_that_diverges_leaves_the_old_results(cli):
    command = ("factorize", f"--data={RATINGS}", "--out=model", "--nosearch", "--factors=2")
    assert cli(*command)[0] == 0
    before = contents("model")
    status, _, errors = cli(*command, "--method=fixed", "--alpha=1", "--overwrite")
    assert (status, "diverged" in errors) == (2, True), errors
    assert contents("model") == before


def test_what_holds_sessions_is_private_and_what_is_passed_on_has_no_value_of_keep(cli):
    assert cli(*TRAIN, "--keep=name!=Bob,sku!~4670")[0] == 0
    assert cli("describe", "--data=orders.csv", "--export=out.csv", "--out=d")[0] == 0
    private = [*contents("model", "**/*.npz"), Path("model/model.json"), Path("out.csv")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in private} == {0o600}
    assert np.load(private[0]).files
    for name in ("run.json", "report.html", "report.json", "summary.json"):
        text = Path("model", name).read_text()
        assert "Bob" not in text and "~4670" not in text
    assert "name!=HIDDEN" in Path("model/run.json").read_text()
