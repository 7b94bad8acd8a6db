import csv
import json

import numpy as np
import pytest

from recsys_jax import SimilarityConfig, api
from recsys_jax.datasets.simulated_markets import MARKETS
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.studies.markets import measures
from recsys_jax.studies.markets.similarity import STUDY


def study(data=None, **settings):
    sources = [data] if data else []
    return api.execute(STUDY, SimilarityConfig(**settings), sources, ReadOptions(), None)


@pytest.mark.optimised
@pytest.mark.slow
def test_the_planted_regions_are_recovered(monkeypatch):
    monkeypatch.setattr(measures, "RESAMPLES", 2)
    result = study(scale=0.03, epochs=2)
    regions = {plan.region for plan in MARKETS.values()}
    planted = [sorted(m for m, plan in MARKETS.items() if plan.region == r) for r in regions]
    assert sorted(map(sorted, result.summary["clusters"])) == sorted(planted)
    assert result.summary["clustered_by"] == "centroid" and result.summary["data"]["simulated"]
    rows = result.results.to_pylist()
    assert len(rows) == 4 * 13 * 13
    for measure in ("centroid", "frequency"):
        for market, plan in MARKETS.items():
            row = [r for r in rows if (r["measure"], r["market_a"]) == (measure, market)]
            itself, nearest, *_ = sorted(row, key=lambda r: -r["similarity"])
            assert itself["market_b"] == market and itself["similarity"] < 1
            assert MARKETS[nearest["market_b"]].region == plan.region
    figure = next(f for f in result.presentation.figures if f.name == "figure6_similarity")
    order = [market for cluster in result.summary["clusters"] for market in cluster]
    value = {(r["market_a"], r["market_b"]): r["similarity"] for r in rows[: 13 * 13]}
    assert figure.panels[0].labels == order
    np.testing.assert_allclose(
        figure.panels[0].values, [[value[a, b] for b in order] for a in order]
    )


def test_the_command_reports_small_markets_and_resumes(cli, csv_of, neighbours, tmp_path):
    out = tmp_path / "run"
    command = "similarity", f"--data={csv_of(neighbours)}", "--nocentroid", f"--out={out}"
    status, printed, progress = cli(*command)
    assert status == 0 and "Table 1" in printed
    assert "use all that they have" in progress and "home (100), twin (400)" in progress
    assert "left out, unless --market names them: small twin" in progress
    described = {m["market"]: m for m in json.loads((out / "summary.json").read_text())["markets"]}
    assert [described[name]["sampled"] for name in ("home", "loud")] == [100, 850]
    assert (out / "figure1_popularity.png").exists()
    first = (out / "results.csv").read_text()
    rows = list(csv.DictReader(first.splitlines()))
    assert list(rows[0])[:4] == ["market_a", "market_b", "measure", "similarity"]
    value = {(r["measure"], r["market_a"], r["market_b"]): float(r["similarity"]) for r in rows}
    assert value["transitions", "home", "twin"] > 0.3 > 0 > value["transitions", "home", "loud"]
    assert "3 of 3 cells are already done" in cli(*command)[2]
    assert (out / "results.csv").read_text() == first


def test_named_markets_may_be_tiny_or_apart(data_of, walks):
    data = data_of({"a": [[0, 0, 0, 1], [0, 1, 2]], "b": [[1, 2]], "far": walks(30, 1, 0, 50)})
    result = study(data, market=["A", "b", "far"], centroid=False, repeats=2)
    empty = {
        (r["market_a"], r["market_b"])
        for r in result.results.to_pylist()
        if r["similarity"] is None
    }
    assert empty == {("b", "b")}
    assert any(
        "no item in common" in text and ": far." in text for text in result.summary["warnings"]
    )
    curves = {series.label: series for series in result.presentation.figures[-1].panels[0].series}
    assert (curves["a"].x, curves["a"].y) == ([1, 2, 3], [1, 0.5, 0.25])


@pytest.mark.parametrize(
    ("first_items", "count", "flags", "cause"),
    [
        ([0], 30, [], "single market"),
        ([0, 0], 30, ["--market=m0"], "single market"),
        ([0, 50], 30, [], "no item in common"),
        ([0, 0], 5, [], "two markets of 20 sessions"),
        ([0, 0], 30, ["--market=m0,m9"], "no market 'm9'"),
        ([0] * 251, 20, [], "Name fewer with --market"),
        ([0] * 251, 2, [], "and 201 more"),
    ],
)
def test_unusable_markets_are_refused(
    cli, csv_of, walks, tmp_path, first_items, count, flags, cause
):
    path = csv_of({f"m{n}": walks(count, 1, n, first) for n, first in enumerate(first_items)})
    status, _, message = cli("similarity", f"--data={path}", f"--out={tmp_path / 'run'}", *flags)
    assert status == 2 and cause in message
    assert not (tmp_path / "run").exists()


def test_a_market_that_is_only_small_makes_no_cluster(data_of, walks):
    markets = {"a": walks(400, 1, 0), "b": walks(400, 1, 1), "tiny": walks(4, 1, 2)}
    result = study(data_of(markets), market=list(markets), centroid=False)
    assert (result.summary["clusters"], result.summary["unplaced"]) == ([["a", "b"]], ["tiny"])
    assert any("cannot place tiny" in sentence for sentence in result.summary["answer"])
    assert result.presentation.figures[0].panels[0].sizes == [400, 400, 4]
    markets["far"] = walks(400, 1, 3, first_item=30)
    apart = study(data_of(markets), market=list(markets), centroid=False).summary["clusters"]
    assert ["far"] in apart
    assert ["tiny"] not in apart
