"""The digest of a cell's code covers all that computes it, and no words."""

import os
import sys
from pathlib import Path

import pytest

import recsys_jax as rj
from recsys_jax.runs import code_digest, workers

DATA = Path(__file__).parents[2] / "data"
STUDY = '''
"""A study in one file."""
import math
from recsys_jax.nextitem import losses
from recsys_jax.report.wording import percent
from recsys_jax.tools import shifted
from recsys_jax import tools

LIMIT = 3
TITLE = "Lengths"
ABOUT = "the kinds of length"

class Config:
    above: int = option(2, f"Which of {ABOUT}", at_least=1)

def compute(config: Config, monitor):
    """Says how it works."""
    if config.above > LIMIT:
        raise InputError("too many")
    warn(f"There are {config.above} of them.")
    seed = generator("held out orders"), einsum("... i, i -> ...")
    return shifted(tools.scaled(math.pi)), losses, seed  # A comment.

def present(outcome):
    return TITLE, percent(outcome), tools.unused
'''
PACKAGE = {
    "study.py": STUDY,
    "tools.py": "from .deep import shifted\ndef scaled(x): return 2 * x\ndef unused(): return 5\n",
    "deep.py": "TABLE = {}\nTABLE['a'] = 1\ndef shifted(x):\n    from .lazy import f\n    f(x)\n",
    "lazy.py": "from math import sin as f",
    "nextitem/losses.py": "ABOUT = 'the losses'\nNAME = 'hinge'\ndef loss(): return NAME",
    "nextitem/models/by_name.py": "def fit(): return 1",
    "mf/rules.py": "def rule(): return 1",
    "report/wording.py": "def percent(x): return 100 * x",
}


@pytest.mark.parametrize(
    ("file", "old", "new", "counts"),
    [
        ("study.py", "LIMIT = 3", "LIMIT = 4", True),
        ("study.py", "import math", "import cmath as math", True),
        ("study.py", "held out orders", "held out carts", True),
        ("study.py", "i, i ->", "i, j ->", True),
        ("tools.py", "2 * x", "3 * x", True),
        ("deep.py", "= 1", "= 2", True),
        ("lazy.py", "sin", "cos", True),
        ("nextitem/losses.py", "hinge", "square", True),
        ("nextitem/models/by_name.py", "1", "2", True),
        ("study.py", "A comment.", "Another.\n\n", False),
        ("study.py", "Says how", "Tells how", False),
        ("study.py", "Which of", "One of", False),
        ("study.py", "the kinds", "the sorts", False),
        ("study.py", "too many", "far too many", False),
        ("study.py", "There are", "We found", False),
        ("study.py", '"Lengths"', '"Sizes"', False),
        ("study.py", "return TITLE,", "return 1, TITLE,", False),
        ("study.py", "import percent", "import percent, counted", False),
        ("tools.py", "5", "6", False),
        ("nextitem/losses.py", "the losses", "all losses", False),
        ("mf/rules.py", "1", "2", False),
        ("report/wording.py", "100", "99", False),
    ],
)
def test_only_code_that_computes_counts(tmp_path, monkeypatch, file, old, new, counts):
    def digests(name, files):
        package = tmp_path / name / "recsys_jax"
        for path, text in files.items():
            (package / path).parent.mkdir(parents=True, exist_ok=True)
            (package / path).write_text(text)
            os.utime(package / path, (0, 0))  # As if it was written before this process began.
        monkeypatch.setattr(code_digest, "PACKAGE", package)
        return code_digest.code_digests([(package / "study.py", "compute")])

    assert old in PACKAGE[file]
    edited = PACKAGE | {file: PACKAGE[file].replace(old, new, 1)}
    before, after = digests("before", PACKAGE), digests("after", edited)
    assert {name for name, _ in before.items() ^ after.items()} == ({file} if counts else set())


QUICK = {"models": "markov_last"}


@pytest.mark.parametrize(
    ("study", "data", "settings"),
    [
        ("saturation", "orders.csv", QUICK | {"market": "sweden", "fractions": 1}),
        ("evaluate", "orders.csv", QUICK | {"market": "sweden"}),
        ("train", "baskets.txt", {"model": "markov"}),
        ("retention", "shop.csv.gz", {"models": "counts", "days": 30, "periods": 1}),
        ("sufficiency", None, QUICK | {"scale": 0.005, "repeats": 1}),
        ("similarity", None, {"scale": 0.002, "epochs": 1}),
        ("transfer", None, QUICK | {"target": "sweden", "scale": 0.005, "epochs": 1}),
        ("beta_sweep", "ratings.csv", {"betas": (0.01, 0.05), "folds": 2}),
        ("adaptive_rates", "ratings.csv", {"folds": 2, "max_epochs": 3}),
        ("factorize", "ratings.csv", {"max_epochs": 3}),
    ],
    ids=lambda value: value if isinstance(value, str) and "." not in value else "",
)
@pytest.mark.slow
def test_every_function_that_runs_in_a_cell_is_in_its_digest(study, data, settings, monkeypatch):
    finish, called = workers.Workers._finish, {}

    def traced(self, cell, compute):
        codes = called.setdefault(code_digest.starts_of(cell), set())
        sys.settrace(lambda frame, *_: codes.add(frame.f_code))
        try:
            finish(self, cell, compute)
        finally:
            sys.settrace(None)

    monkeypatch.setattr(workers.Workers, "_finish", traced)
    getattr(rj, study)(getattr(rj, _config_name(study))(**settings), data and DATA / data)
    assert called
    for starts, codes in called.items():
        covered = code_digest.reached(starts)
        ours = {
            (path, code.co_firstlineno, code.co_qualname)
            for code in codes
            if (path := Path(code.co_filename)).is_relative_to(code_digest.PACKAGE)
            and path.parent.name != "runs"
            and path.name not in ("files.py", "errors.py")
            and code.co_name != "<module>"
        }
        left_out = {
            (path.name, name)
            for path, line, name in ours
            if not any(line in one.lines for one in covered.get(path, ()))
        }
        assert ours and not left_out
        names = {name for statements in covered.values() for s in statements for name in s.binds}
        assert not names & {"present", "STUDY"}


def _config_name(study):
    return study.title().replace("_", "") + "Config"
