"""The files in `examples/` run, and show what they say that they show."""

import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
CHECKS = {
    "network_with_categories": lambda names: all(
        mine > popular + 0.2
        for mine, popular in names["results"]["accuracy"].to_numpy().reshape(-1, 2)
    ),
    "new_metric": lambda names: all(
        row["accuracy"] <= row["same_category"] <= 1 for row in names["results"].to_pylist()
    ),
    "new_rule": lambda names: (
        names["result"].summary["method"] == "adagrad"
        and names["result"].summary["datasets"][0]["slope"] > 0
    ),
    "new_loss": lambda names: min(names["results"]["accuracy"].to_pylist()) > 0.6,
    "new_network": lambda names: all(
        item.startswith("TEA") for item in names["best"]["item"].to_pylist()
    ),
    "vmap_over_learning_rates": lambda names: (
        names["accuracies"][0] < 0.2 < 0.9 < names["accuracies"][-1]
    ),
    "vmap_over_betas": lambda names: (names["history"][-1] < names["history"][0]).all(),
}


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_an_example_runs(path, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert CHECKS[path.stem](runpy.run_path(str(path), run_name="__main__"))
