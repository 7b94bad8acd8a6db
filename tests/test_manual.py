"""The manual's examples, run on the example files, and its links. The tutorials have their own."""

import os
import re
import runpy
import shlex
import shutil
import string
import subprocess
import sys
from pathlib import Path

import pytest
from manual_pages import ROOT, blocks, missing_lines

from recsys_jax.cli import main
from recsys_jax.cli.command import parse

PAGES = [ROOT / "README.md", ROOT / "BUILD_NOTES.md", *sorted((ROOT / "docs").glob("*.md"))]
_PROGRAM = re.compile(
    r"^(?:(?:time )?recsys-jax |python experiments/)(\w+)(?:\.py)?(.*)", re.MULTILINE
)


@pytest.fixture(autouse=True)
def beside_the_examples(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "tutorial" not in page.name], ids=lambda page: page.name
)
def test_a_pages_examples_work(page, cli, capsys):
    """A command that needs real data or minutes of training is only checked for its flags."""
    names, variables, printed = {}, {}, ""
    for language, code in blocks(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            printed = capsys.readouterr().out
            continue
        if language == "output":
            assert missing_lines(code, printed) == []
            continue
        variables |= dict(re.findall(r'^(\w+)="?([^"(\n]*)"?$', code, re.M))
        code = string.Template(code.replace("\\\n", " ")).safe_substitute(variables)
        for name, rest in _PROGRAM.findall(code):
            if name not in main.COMMANDS:
                assert list((ROOT / "experiments").glob(f"{name}*"))
            elif " > " in rest:  # It writes a file from a model of real data.
                parse(main._command(name).options, shlex.split(rest.partition(" > ")[0]))
            elif "=data/" in rest or name in ("simulate", "recommend") or _trains(name, rest):
                small = ["--orders_a_day=2"] * (name == "simulate")
                status, printed, errors = cli(name, *shlex.split(rest, comments=True), *small)
                assert status == 0, errors
            else:
                parse(main._command(name).options, shlex.split(rest, comments=True))


def _trains(name, rest):
    """Whether it saves a model of the orders that `simulate` wrote, which `recommend` needs."""
    return name == "train" and "=orders.csv" in rest and Path("orders.csv").exists()


def _prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def _anchors(page):
    """As GitHub makes them. A heading that comes again gets a number."""
    found = []
    for heading in re.findall(r"^#+ (.*)", _prose(page), re.M):
        words = re.sub(r"\]\(.*?\)|[^\w -]", "", heading.lower())
        found.append(words.replace(" ", "-"))
    return {f"{one}-{n}" if n else one for one in found for n in range(found.count(one))}


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "data" / "README.md"], ids=lambda page: str(page.relative_to(ROOT))
)
def test_a_pages_links_lead_somewhere(page):
    broken = []
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", _prose(page)):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in _anchors(target)):
            broken.append((name, anchor))
    assert broken == []


def test_the_study_in_the_build_notes_runs_and_resumes(cli, monkeypatch):
    (code,) = re.findall(
        r"^```python\n(import dataclasses.*?)^```", PAGES[1].read_text(), re.M | re.S
    )
    Path("lengths.py").write_text(code)
    study = runpy.run_path("lengths.py")["STUDY"]
    monkeypatch.setitem(main.COMMANDS, "lengths", main.study_command(study))
    status, out, _ = cli("lengths", "--data=data/orders.csv", "--longer_than=2")
    assert (status, "largest share of long sessions" in out) == (0, True)
    assert "already done" in cli("lengths", "--data=data/orders.csv", "--longer_than=2")[2]


@pytest.mark.slow
def test_the_script_for_results_runs_a_sections_commands_and_reports_a_failure(tmp_path):
    shutil.copytree(ROOT / "experiments", "experiments")
    Path("docs").mkdir()
    pages = {
        "results": "# Two words\n\n```sh\nA=$DATA/a\necho one \\\n$A\n```\n",
        "paper_a": "## Broken\n\n```sh\nfalse\necho after\n```\n",
        "paper_b": "# No commands\n",
    }
    for name, text in pages.items():
        Path(f"docs/{name}.md").write_text(text)
    script, data = [sys.executable, "experiments/results.py"], os.environ | {"DATA": "data"}
    assert subprocess.run([*script, "--only=two-words"], env=data).returncode == 0
    assert f"one {tmp_path}/data/a\nDone in" in Path("runs/results/two-words.txt").read_text()
    assert subprocess.run(script, env=data).returncode == 1
    assert re.search("Failed in.*after\nDone", Path("runs/results/broken.txt").read_text(), re.S)
