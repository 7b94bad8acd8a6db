import csv
import json
import runpy
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from sufficiency.made_up_shops import DAY, START, pairs, study, watched

from recsys_jax import SufficiencyConfig
from recsys_jax.errors import InputError


def only_verdict(result):
    (verdict,) = result.summary["verdicts"]
    return verdict


def numbers_in(result):
    names = "enough_sessions", "enough_interval", "gain_from_doubling", "gain_interval", "at_enough"
    return [name for name in names if only_verdict(result)[name] is not None]


def warned(result, text):
    return any(text in warning for warning in result.summary["warnings"])


def test_defaults():
    config = SufficiencyConfig().filled_in()
    assert (config.models, config.repeats, config.tolerance) == (("counts", "markov_last"), 3, 0.05)
    assert (config.split, config.fractions[-1]) == ("random", 1)
    pilot = SufficiencyConfig(pilot=0.3).filled_in()
    assert pilot.fractions == (0.026, 0.04, 0.059, 0.089, 0.13, 0.2, 0.3)
    assert pilot.filled_in() == pilot


@pytest.mark.parametrize(
    "settings", [{"tolerance": 5}, {"pilot": 30}, {"pilot": 0.3, "fractions": [0.1, 0.5]}]
)
def test_bad_settings_name_their_flag(settings):
    with pytest.raises(InputError, match=f"--{next(iter(settings))}"):
        SufficiencyConfig(**settings)


def test_a_shop_that_is_learnt_early_is_saturated():
    verdict = only_verdict(study(pairs(5500, 400)))
    assert (verdict["verdict"], verdict["saturated"]) == ("saturated", True)
    low, high = verdict["enough_interval"]
    assert 0.7 * high < low <= -400 * np.log(0.05) <= high
    assert verdict["at_enough"]["accuracy"] == pytest.approx(0.95, abs=0.003)
    # The 500 validation orders ask for 400 * (1 - exp(-500 / 400)) partners, of 800 items.
    assert verdict["at_enough"]["coverage"] == pytest.approx(0.95 * 285 / 800, abs=0.02)


def test_a_shop_that_is_not_learnt_yet_is_still_rising():
    result = study(pairs(5500, 5000))
    verdict = only_verdict(result)
    assert (verdict["verdict"], verdict["saturated"]) == ("still_rising", False)
    low, high = verdict["gain_interval"]
    assert low <= np.exp(-1) <= high
    assert "still rising" in result.presentation.answer[0]


@pytest.mark.parametrize("way", ["sessions", "customers", "recency"])
def test_a_pilot_trains_on_no_more_than_its_share(way):
    seen = []
    table = pairs(5500, 1500, customer=np.arange(5500) % 700, time=START + DAY * np.arange(5500))
    result = study(table, models=[watched(seen)], pilot=0.3, reduce_by=way, repeats=2)
    assert len(seen) == 14
    assert 1490 < max(map(len, seen)) <= 1500
    forecast = only_verdict(result)["forecast"]
    assert forecast["sessions"] == 5000
    assert forecast["low"] <= 1 - np.exp(-5000 / 1500) <= forecast["high"]
    assert forecast["low"] <= forecast["accuracy"] <= forecast["high"] <= 1


def test_a_size_that_diverges_is_left_out():
    model = watched([], lambda training: len(training.sessions) == 200)
    result = study(pairs(1100, 30), models=[model])
    assert result.results["status"].to_pylist().count("diverged") == 3
    assert only_verdict(result)["saturated"]
    assert warned(result, "3 of 3 repeats and 5 of 6 sizes")


def test_a_repeat_that_diverges_at_the_largest_size_is_left_out():
    failures = iter([True])
    model = watched([], lambda t: len(t.sessions) == 1000 and next(failures, False))
    result = study(pairs(1100, 30), models=[model])
    assert only_verdict(result)["enough_sessions"] < 200
    assert warned(result, "2 of 3 repeats and 6 of 6 sizes")


@pytest.mark.parametrize("pilot", [None, 0.3])
def test_a_model_that_always_diverges_spoils_no_other(pilot):
    table = pairs(1100, 10, customer=np.arange(1100) % 300)
    models = [watched([], lambda training: True), "markov_last"]
    result = study(table, models=models, pilot=pilot, reduce_by="customers", repeats=1)
    failed, other = result.summary["verdicts"]
    assert (failed["verdict"], failed["saturated"]) == ("diverged", False)
    assert failed["enough_sessions"] is None
    assert ("forecast" in failed) == bool(pilot)
    assert other["enough_sessions"] < 100


def test_a_network_that_is_no_better_than_popularity_is_not_saturated():
    stuck = watched([], base="popularity", is_network=True, defaults={"epochs": 2})
    result = study(pairs(2200, 5), models=[stuck], k=4)
    assert only_verdict(result)["verdict"] == "not_learning"
    assert numbers_in(result) == []
    assert set(result.results["model"].to_pylist()) == {"own"}
    assert warned(result, "stops after at most 2 epochs")


def test_a_lone_pilot_size_near_popularity_is_not_said_to_score_zero():
    stuck = watched([], base="popularity", is_network=True, defaults={"epochs": 2})
    result = study(pairs(2200, 5), models=[stuck], k=4, pilot=0.3, fractions=[0.3])
    assert "not clearly better" in result.presentation.answer[0]


def test_no_verdict_is_given_at_a_k_that_covers_the_catalogue():
    with pytest.raises(ValueError, match="every model is always right"):
        study(pairs(2200, 5), models=["markov_last"], k=10)


def test_a_market_without_customers_is_left_out_unless_it_is_named():
    market = np.repeat(["known", "guests"], 550)
    table = pairs(1100, 30, market=market, customer=[*map(str, range(550)), *[""] * 550])
    result = study(table, market="all", reduce_by="customers")
    assert (only_verdict(result)["market"], warned(result, "left out: guests")) == ("known", True)
    with pytest.raises(InputError, match="needs a customer column"):
        study(table, market="guests", reduce_by="customers")


@pytest.mark.parametrize(("start", "unit"), [(0, 1), (START, DAY)])
def test_a_window_over_day_numbers_gets_a_warning(start, unit):
    result = study(pairs(1100, 30, time=start + unit * np.arange(1100)), reduce_by="recency")
    assert warned(result, "read as seconds") == (start == 0)


def test_a_window_names_its_one_period_and_points_to_retention():
    result = study(pairs(1100, 30, time=START + DAY * np.arange(1100)), reduce_by="recency")
    assert only_verdict(result)["period"] == ["2026-08-10", "2026-11-17"]
    assert "one period, 2026-08-10 to 2026-11-17" in result.presentation.answer[0]
    assert "`retention`" in result.presentation.answer[0]


def test_the_verdict_does_not_depend_on_the_fractions():
    table, seen = pairs(1100, 330), set()
    for fractions in ([], [0.01, 0.02], [0.5, 0.9, 0.95]):
        result = study(table, fractions=fractions)
        seen.add((only_verdict(result)["verdict"], *only_verdict(result)["gain_interval"]))
    assert len(seen) == 1
    assert result.results["fraction"].to_pylist() == [0.5, 0.9, 0.95, 1] * 3


def test_thin_evidence_says_what_it_needs():
    result = study(pairs(1100, 30), fractions=[0.5], repeats=1)
    assert result.results["fraction"].to_pylist() == [0.5, 1]
    assert only_verdict(result)["verdict"] == "too_few_sizes"
    assert "Give more --fractions" in result.presentation.answer[0]
    assert warned(result, "Use --repeats=3")


def test_tiny_data_gets_no_firm_verdict_and_less_is_refused():
    result = study(pairs(24, 2), k=1)
    assert only_verdict(result)["verdict"] == "too_few_sessions"
    assert numbers_in(result) == []
    assert "At least 202 sessions" in result.presentation.answer[0]
    assert "--validation_share=0.34," in study(pairs(300, 2), k=1).presentation.answer[0]
    assert only_verdict(study(pairs(300, 2), k=1, validation_share=0.34))["enough_sessions"]
    with pytest.raises(InputError, match="too few sessions"):
        study(pairs(12, 2), k=1)


def test_the_command_writes_a_report_without_ids_and_reuses_cells(cli, tmp_path):
    customers = [f"person{index % 200}" for index in range(1100)]
    table = pairs(1100, 100, customer=customers)
    table = table.set_column(
        0, "order_id", pa.array([f"invoice{one}" for one in table["order_id"]])
    )
    pyarrow.csv.write_csv(table, tmp_path / "orders.csv")
    flags = f"--data={tmp_path / 'orders.csv'}", "--models=markov_last", "--reduce_by=customers"
    status, out, _ = cli("sufficiency", *flags, f"--out={tmp_path / 'a'}")
    assert status == 0
    (verdict,) = json.loads((tmp_path / "a/summary.json").read_text())["verdicts"]
    sentence = f"({verdict['enough_sessions']:,} of the 1,000 training sessions) to stay within 5%"
    assert sentence in out
    report = (tmp_path / "a/report.html").read_text()
    assert sentence in report
    assert report.count("data:image/png") == 3
    for name in ("report.html", "report.json", "summary.json", "results.csv"):
        text = (tmp_path / "a" / name).read_text()
        assert "person1" not in text
        assert "invoice1" not in text
    _, _, err = cli("sufficiency", *flags, "--tolerance=0.2", f"--out={tmp_path / 'b'}")
    assert "18 of 18 cells are already done" in err
    (looser,) = json.loads((tmp_path / "b/summary.json").read_text())["verdicts"]
    assert looser["enough_sessions"] < verdict["enough_interval"][0]


@pytest.fixture
def script():
    return runpy.run_path(str(Path(__file__).parents[2] / "experiments/forecast_backtest.py"))


def test_the_rivals_and_scores_of_the_back_test(script):
    sizes = np.array([10.0, 20, 40])
    assert script["plain_power_law"](sizes, 0.01 * sizes**0.5, 400) == pytest.approx(0.2)
    row = {"truth": 0.5, "forecast": 0.49, "low": 0.45, "high": 0.55}
    row |= {"last_value": 0.4, "power_law": 0.55}
    scores = script["scores_of"]([row, row, row | {"truth": 0.6}])
    assert (scores["held"], scores["forecasts"]) == (2, 3)
    expected = {"forecast": 0.02, "last_value": 0.2, "power_law": 0.1}
    assert scores["median_error"] == pytest.approx(expected)


def test_the_back_test_scores_the_pilot_against_all_the_data(script, tmp_path, capsys):
    table = pairs(2200, 500)
    pyarrow.csv.write_csv(table, tmp_path / "orders.csv")
    flags = [f"--real={tmp_path / 'orders.csv'}:all", "--simulated=japan", "--scale=0.003"]
    assert script["main"]([*flags, "--models=markov_last", f"--out={tmp_path / 'out'}"]) == 0
    with (tmp_path / "out/results.csv").open() as stream:
        real, simulated = csv.DictReader(stream)
    whole = study(table, fractions=[0.3]).results["accuracy"].to_numpy().reshape(3, 2).mean(axis=0)
    assert [float(real["last_value"]), float(real["truth"])] == pytest.approx(whole)
    forecast = only_verdict(study(table, pilot=0.3))["forecast"]
    assert float(real["forecast"]) == pytest.approx(forecast["accuracy"])
    assert simulated["data"] == "simulated japan"
    assert "Forecasts on simulated data" in capsys.readouterr().out
    assert script["main"](["--real=nowhere.csv", f"--out={tmp_path / 'out'}"]) == 2
