"""Follows each tutorial in an empty folder, and compares the output that it shows."""

import pickle
import re
import shlex
import subprocess
from pathlib import Path

import pyarrow.parquet
import pytest
from manual_pages import ROOT, blocks, missing_lines

import recsys_jax as rj

pytestmark = pytest.mark.slow


def sections(name):
    """The page's text under each heading, but for "Install", which `.ci/wheel` covers."""
    parts = re.split(r"^#{2,} (.*)\n", (ROOT / "docs" / name).read_text(), flags=re.M)
    return dict(zip(parts[1::2], parts[2::2], strict=True)) | {"Install": ""}


@pytest.fixture
def follow(cli, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "tutorial"}

    def command(line):
        if line.startswith("git clone"):  # The tests are offline, and put the files there.
            return ""
        if not line.startswith("recsys-jax "):
            return subprocess.check_output(line, shell=True, text=True)
        line, _, saved = line.partition(" > ")
        status, out, errors = cli(*shlex.split(line)[1:])
        assert status == 0, errors
        if saved:
            Path(saved).write_text(out)
        return errors + out * (not saved)

    def run(text, compare=True):
        printed = ""
        for language, code in blocks(text):
            if language == "python":
                exec(compile(code, "tutorial", "exec"), names)
                printed = capsys.readouterr().out
            elif language == "sh":
                printed = "".join(map(command, code.replace("\\\n", " ").splitlines()))
            elif language == "output" and compare:
                assert missing_lines(code, printed, trained=True) == [], printed
        return printed

    return run


@pytest.mark.optimised
def test_the_analysts_tutorial(follow):
    page = sections("tutorial_analyst.md")
    follow("".join(page.values()))
    assert "simulated data" in Path("runs/retention/report.html").read_text()
    assert not re.search("C0023|C0107", Path("kept/kept.csv").read_text())


def _pickle_as_published(train, test):
    """Each test session becomes its carts, the longest first, and their targets."""
    folder = Path("GCE-GNN/datasets/diginetica")
    folder.mkdir(parents=True)
    cuts = [(one[:end], one[end]) for one in test for end in range(len(one) - 1, 0, -1)]
    (folder / "all_train_seq.txt").write_bytes(pickle.dumps(train))
    (folder / "test.txt").write_bytes(pickle.dumps(tuple(map(list, zip(*cuts, strict=True)))))


def _sessions(path):
    table = pyarrow.parquet.read_table(path).group_by("session_id", use_threads=False)
    return table.aggregate([("item_id", "list")]).sort_by("session_id")["item_id_list"].to_pylist()


def test_the_researchers_tutorial(follow):
    """Made-up sessions stand where the published split would be, so its figures go unchecked."""
    page = sections("tutorial_researcher.md")
    published = page.pop("Get the split"), page.pop("Score the network")
    follow("".join(page.values()))
    assert Path("runs/figure4/figure4_saturation.png").exists()

    made_up = [[(first + step) % 30 for step in range(2 + first % 3)] for first in range(330)]
    _pickle_as_published(made_up[:300], made_up[300:])
    printed = follow("".join(published), compare=False)
    converted = pyarrow.parquet.read_table("splits/diginetica_test.parquet")
    assert converted["item_id"].to_pylist() == made_up[300:]
    assert re.search(r"fading_mean +accuracy", printed)


def test_the_researchers_tutorial_rebuilds_the_published_split(follow, real_data):
    paths = [real_data / "splits" / f"diginetica_{part}.parquet" for part in ("train", "test")]
    _pickle_as_published(*map(_sessions, paths))
    follow(sections("tutorial_researcher.md")["Get the split"])
    assert rj.load_sessions("splits/diginetica_train.parquet").summary()["items"] == 43_097
