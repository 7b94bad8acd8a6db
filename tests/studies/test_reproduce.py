import csv
import json

import numpy as np
import pyarrow as pa
import pytest
from made_up_sessions import counting_sessions, write_csv

import recsys_jax as rj
from recsys_jax.studies import reproduce
from recsys_jax.studies.claims import paper_a, paper_b

SMALL = ["--paper=a", "--epochs=1", "--fractions=0.1,0.5,1"]


@pytest.fixture
def shops(tmp_path):
    """Two files of one name."""
    (tmp_path / "other").mkdir()
    places = (tmp_path / "orders.csv", tmp_path / "other/orders.csv")
    return [write_csv(path, counting_sessions(0, 330), "R&D_1") for path in places]


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.slow
def test_one_report_opens_with_the_claims_skips_with_reasons_and_resumes(cli, shops, tmp_path):
    out, secret = tmp_path / "run", tmp_path / "secret.csv"
    secret.write_text("user,item,rating\nann,1,5\n")
    data = f"--data={shops[0]},{shops[1]},otto,missing.csv,{secret}"
    status, printed, errors = cli("reproduce", *SMALL, data, f"--out={out}")
    assert status == 0, errors
    rows = rows_of(out / "results.csv")
    columns = ["claim", "where", "data", "paper", "ours", "low", "high", "verdict"]
    assert list(rows[0])[:8] == columns
    assert {row["claim"] for row in rows} == {claim.name for claim in paper_a.CLAIMS}
    assert {row["data"] for row in rows} == {"orders, R&D_1", "orders_2, R&D_1", "none"}
    assert len({(row["claim"], row["data"]) for row in rows}) == len(rows)
    walk = next(row for row in rows if row["claim"] == "The LSTM beats the walk")
    assert (walk["verdict"], float(walk["high"]) < 0) == ("does not hold", True)
    assert "--epochs=1. The paper trains it for 25" in printed
    summary = json.loads((out / "summary.json").read_text())
    skipped = {one["what"]: one["why"] for one in summary["skipped"]}
    assert "log-in" in skipped["otto"]
    assert "no file" in skipped["missing.csv"]
    assert {str(secret), "figure6 on orders", "figure7 on orders_2"} < skipped.keys()
    page = (out / "report.html").read_text()
    assert page.index("Accuracy levels off") < page.index('class="answer"')
    assert r"orders, R\&D\_1" in (out / "claims.tex").read_text()
    figures = {one["name"]: one for one in json.loads((out / "report.json").read_text())["figures"]}
    labels = {
        name: [s["label"] for s in one["panels"][0]["series"]] for name, one in figures.items()
    }
    assert labels["figure4_saturation"] == ["orders, R&D_1", "orders_2, R&D_1"]
    assert labels["figure5_losses"] == ["lstm (cross_entropy)", "lstm (bpr)"]

    # A user's claim is tested in the same folder, on what is already there.
    def is_accurate(results):
        accuracy = max(results["accuracy"].to_pylist())
        return rj.Evidence(accuracy, accuracy - 0.01, accuracy + 0.01).between(least=0.5)

    cells = {path: path.stat().st_mtime_ns for path in (out / "cells").iterdir()}
    mine = rj.Claim("Some model is mostly right", "Mine", "0.5", "saturation", is_accurate)
    config = rj.ReproduceConfig(paper="a", epochs=1, fractions=[0.1, 0.5, 1], claims=[mine])
    assert rj.reproduce(config, shops, out=out).results["verdict"].to_pylist()[-2:] == ["holds"] * 2
    assert cells == {path: path.stat().st_mtime_ns for path in (out / "cells").iterdir()}


def test_each_data_set_goes_to_its_paper(shops, tmp_path):
    rng = np.random.default_rng(0)
    pairs = rng.choice(2000, 600, replace=False)
    ratings = pa.table({"user": pairs // 40, "item": pairs % 40, "rating": rng.integers(1, 6, 600)})
    inputs = reproduce.prepare(rj.ReproduceConfig(), [ratings, shops[0]], rj.ReadOptions())
    assert [part.name for part in inputs.data.parts] == ["figure4", "figure5", "table2", "table4"]
    assert "at least two" in dict(inputs.data.skipped)["table3"]


def test_quick_samples_real_data_and_says_so(shops, monkeypatch):
    monkeypatch.setattr(reproduce, "_QUICK_SESSIONS", 200)
    inputs = reproduce.prepare(rj.ReproduceConfig(quick=True), shops[:1], rj.ReadOptions())
    part = inputs.data.parts[0]
    assert (part.data_name, len(part.inputs.data.sessions)) == ("orders (200 sessions)", 200)
    assert part.inputs.config.epochs is None


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--data=missing.csv"], "no file"),
        (["--data=netflix"], "log-in"),
        (["--paper=b", "--data=ORDERS"], "Nothing can be run"),
        (["--paper=b", "--only=figure4"], "other paper"),
        (["--paper=c"], "a, b"),
        (["--data=ORDERS", "--market=mars"], "no market"),
        (["--data=ORDERS", "--scale=0.1"], "--scale"),
    ],
)
def test_without_usable_data_nothing_is_simulated_in_its_place(cli, shops, tmp_path, flags, cause):
    flags = [flag.replace("ORDERS", str(shops[0])) for flag in flags]
    status, _, errors = cli("reproduce", *flags, f"--out={tmp_path}/run")
    assert (status, cause in errors, (tmp_path / "run").exists()) == (2, True, False)


@pytest.mark.slow
@pytest.mark.optimised
def test_the_quick_run_draws_both_papers_and_confirms_nothing(cli, tmp_path):
    assert cli("reproduce", "--quick", f"--out={tmp_path}")[0] == 0
    rows = rows_of(tmp_path / "results.csv")
    assert {row["claim"] for row in rows} == {c.name for c in (*paper_a.CLAIMS, *paper_b.CLAIMS)}
    assert {row["verdict"] for row in rows} == {"cannot tell"}
    figures = ["figure1_popularity", "figure6_similarity", "figure7_transfer", "reduction_by_beta"]
    for name in (*(f"{one}.pdf" for one in figures), *(f"table{n}.tex" for n in (1, 2, 3, 4))):
        assert (tmp_path / name).exists()
