"""The replay, its evidence and its verdicts."""

import dataclasses
import html
import json
import re
import shlex

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import recsys_jax as rj
from recsys_jax.datasets import aggregate
from recsys_jax.datasets.calendar_days import day_of_iso, iso
from recsys_jax.datasets.simulated_shop import simulate_orders
from recsys_jax.monitor import UNMONITORED
from recsys_jax.nextitem.models import MODELS
from recsys_jax.studies.aggregates import with_aggregate
from recsys_jax.studies.data_size.retention import evidence
from recsys_jax.studies.data_size.retention import replay as replaying
from recsys_jax.studies.data_size.retention.evidence import Change, Measurement, Standing
from recsys_jax.studies.data_size.retention.history import Period

SHOP = simulate_orders(days=200, orders_a_day=10, items=120)  # To 2023-07-19.
QUICK = {"models": "markov_last", "periods": 2, "days": (5, 130, 160, 365)}


def before(table, date):
    return table.filter(pc.field("order_date") < np.datetime64(date, "s"))


def fits_of(table, **settings):
    """All that each fit is given, with a model that says it uses the aggregate."""
    seen, popularity = [], MODELS["popularity"]

    def fit(training):
        older = training.aggregate and training.aggregate.fingerprint()
        parts = training.sessions.items, training.sessions.offsets, training.times
        alone = [part.tolist() for part in training.one_item_orders[:2]]
        seen.append(
            (
                [part.tolist() for part in parts],
                training.catalogue_size,
                training.seed,
                older,
                alone,
            )
        )
        return popularity.fit(dataclasses.replace(training, monitor=UNMONITORED))

    spy = dataclasses.replace(popularity, name="spy", fit=fit, learns_from_aggregate=True)
    result = rj.retention(rj.RetentionConfig(models=spy, periods=1, days=30, **settings), table)
    return sorted(seen, key=str), result


def test_nothing_from_the_period_on_reaches_a_model():
    start = "2023-06-22"
    past, future = before(SHOP, start), SHOP.slice(len(before(SHOP, start)))
    other = future.set_column(3, "sku", pa.array([f"{i % 7}" for i in range(len(future))]))
    other = other.set_column(2, "customer_id", pa.repeat("A0", len(other)))
    # An order that begins on the evening before goes on into the period.
    times = np.array(["2023-06-21T23:59", f"{start}T00:01"], "datetime64[s]")
    late = pa.table([["Z"] * 2, times, ["C0001"] * 2, ["P001", "late"], [""] * 2], SHOP.schema)
    fits, _ = fits_of(SHOP)
    again, result = fits_of(pa.concat_tables([past, other, late]))
    assert len(fits) == 4 and fits == again
    assert set(result.results["period"].to_pylist()) == {start}
    assert max(time for (_, _, times), *_ in fits for time in times) < day_of_iso(start) * 86_400
    assert set(result.results["accuracy"].drop_null().to_pylist()) == {0}  # All items are new.


@pytest.mark.parametrize(("every", "sort"), [(28, False), (11, True)])
def test_the_replayed_aggregate_is_what_a_model_gets_from_minimize(tmp_path, every, sort):
    lengths = SHOP.group_by("order_id").aggregate([([], "count_all")])
    shop = SHOP.filter(pc.is_in(SHOP["order_id"], lengths.filter(pc.field("count_all") > 1)[0]))
    shop = shop.sort_by([("order_id", "ascending"), *[("sku", "ascending")] * sort])
    config = rj.RetentionConfig(periods=1, days=30)
    replay = replaying.prepare(config, [shop], rj.ReadOptions()).data
    (history,), start = replay.histories, replay.periods[0].start
    for day in range(start - 5 * every, start + 1, every):
        policy = rj.MinimizeConfig(keep_days=30, aggregate=True)
        rj.minimize(policy, before(shop, iso(day)), out=tmp_path)
    data = with_aggregate([tmp_path], rj.load_sessions(tmp_path), ["counts"])
    replayed = history.aggregate_on(start, 30, 0, 3)
    ours, theirs = (
        aggregate.as_rows({"all": one}, vocabulary)
        for one, vocabulary in (
            (data.aggregate, data.vocabulary),
            (replayed, history.data.vocabulary),
        )
    )
    assert ours.drop("nearness") == theirs.drop("nearness") and len(replayed.pair_keys) > 100
    np.testing.assert_allclose(ours["nearness"], theirs["nearness"])
    assert data.session_ids == history.data.take(history.kept(start, 30)).session_ids


def test_the_report_has_the_command_for_its_verdict(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    pa.parquet.write_table(SHOP.rename_columns(["nr", *SHOP.column_names[1:]]), "my shop.parquet")
    flags = ["--data=my shop.parquet", "--session_column=nr", "--keep=time>=2023-01-05"]
    _, shown, _ = cli(
        "retention", *flags, "--models=markov_last", "--periods=1", "--days=130", "--out=run"
    )
    command = "recsys-jax minimize '--data=my shop.parquet' --out=kept --session_column=nr "
    command += "--keep_days=130"
    assert command in shown.splitlines()
    assert command in html.unescape((tmp_path / "run/report.html").read_text())
    assert cli(*shlex.split(command)[1:])[0] == 0
    replay = replaying.prepare(
        rj.RetentionConfig(periods=1), [SHOP], rj.ReadOptions(keep="sku!=P7")
    ).data
    overall = {"window": evidence.SafeWindow(None, {}), "aggregate": evidence.SafeWindow(30, {})}
    assert evidence.commands(rj.RetentionConfig(min_customers=5), replay, overall) == {
        "aggregate": "recsys-jax minimize --data=YOUR_EXPORT --out=kept '--keep=sku!=HIDDEN' "
        "--keep_days=30 --aggregate --min_customers=5"
    }


def test_without_customers_totals_are_tried_only_if_orders_may_be_counted():
    for allowed in (False, True):
        fits, result = fits_of(SHOP.drop("customer_id"), count_orders=allowed)
        assert any(older for _, _, _, older, _ in fits) == allowed
        assert ("aggregate" in result.results["policy"].to_pylist()) == allowed
        assert any("--count_orders" in text for text in result.summary["warnings"]) != allowed


def test_a_run_gives_its_table_verdicts_and_a_plain_first_screen(tmp_path):
    result = rj.retention(rj.RetentionConfig(**QUICK), SHOP, out=tmp_path)
    rows = result.results.to_pylist()
    names = "market model period policy days group predictions accuracy change"
    assert " ".join(result.results.column_names[:9]) == names
    assert {row["period"] for row in rows} == {"2023-05-25", "2023-06-22"}
    whole = {(r["period"], r["group"]): r for r in rows if r["policy"] == "all"}
    for row in (row for row in rows if row["change"] is not None):
        reference = whole[row["period"], row["group"]]
        assert row["change"] == pytest.approx(row["accuracy"] / reference["accuracy"] - 1)
    for period in ("2023-05-25", "2023-06-22"):
        counts = [whole[period, g]["predictions"] for g in ("new_customers", "returning_customers")]
        assert sum(counts) == whole[period, "everyone"]["predictions"] and min(counts) > 0
    verdict = json.loads((tmp_path / "summary.json").read_text())["verdicts"][0]
    assert (verdict["policy"], verdict["days"]) == ("window", 130)
    assert list(verdict["windows"].values()) == ["loses_too_much", "holds", "untested", "untested"]
    assert any("lose over twice the limit" in text for text in result.summary["warnings"])
    page = (tmp_path / "report.html").read_text()
    first_screen = page[page.index("<h1>") : page.index("<h2>")]
    for words in ("Keep orders for 130 days", "25 May 2023 to 19 July 2023", "a whole year"):
        assert words in first_screen
    assert not re.search("--|markov|counts", first_screen)
    assert not re.search(r"\b(C0\d{3}|A0\d{4})\b|anonym|complian", re.sub('src=".*?"', "", page))


def test_opting_out_removes_customers_from_every_fit_and_from_no_test(tmp_path, capsys):
    leaving = [f"C{number:04}" for number in range(40)]
    (tmp_path / "list").write_text("\n".join([*leaving, "GHOST"]))
    fits, result = fits_of(SHOP, opt_out=tmp_path / "list")
    past = before(SHOP, "2023-06-22")
    others = past.filter(~pc.field("customer_id").isin(leaving))
    assert fits == fits_of(pa.concat_tables([others, SHOP.slice(len(past))]))[0]
    assert result.results["predictions"][0] == fits_of(SHOP)[1].results["predictions"][0]
    assert "GHOST" in capsys.readouterr().err and "GHOST" not in str(result.summary)


def test_a_model_whose_fits_differ_by_luck_gets_no_safe_window():
    """Each seed decides how well it does, whatever is kept."""
    markov, seeds = MODELS["markov_last"], {}

    def fit(training):
        lucky = seeds.setdefault(training.seed, len(seeds)) == 0
        few = training.sessions.take(np.arange(100))
        return markov.fit(training if lucky else dataclasses.replace(training, sessions=few))

    def days(model):
        config = rj.RetentionConfig(models=model, periods=1, days=130, tolerance=0.1)
        return rj.retention(config, SHOP).summary["verdicts"][0]["days"]

    assert (days(markov), days(dataclasses.replace(markov, name="lucky", fit=fit))) == (130, None)


def test_one_early_order_is_no_year_of_history_and_tests_no_window():
    times = np.array(["2021-03-01"] * 2, "datetime64[s]")
    early = pa.table([["Z"] * 2, times, ["C0001"] * 2, ["P001", "P002"], [""] * 2], SHOP.schema)
    config = rj.RetentionConfig(models="markov_last", periods=1, days=365)
    summary = rj.retention(config, pa.concat_tables([early, SHOP])).summary
    assert (summary["history_days"], summary["saw_a_whole_year"]) == (172, False)
    assert [(v["days"], v["reason"]) for v in summary["verdicts"]] == [(None, "untested")] * 2


def test_thin_data_gives_no_window_and_small_markets_are_named():
    markets = ["tiny" if order.endswith("00") else "main" for order in SHOP["order_id"].to_pylist()]
    shop = SHOP.append_column("market", [markets])
    summary = rj.retention(rj.RetentionConfig(**QUICK), shop).summary
    assert summary["markets_left_out"] == ["tiny"] and "tiny has too few" in summary["answer"][-1]
    summary = rj.retention(rj.RetentionConfig(**QUICK, market="tiny", tolerance=0.9), shop).summary
    assert [(v["days"], v["reason"]) for v in summary["verdicts"]] == [(None, "too_few_orders")] * 2


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (SHOP.drop("order_date"), "--time_column"),
        (before(SHOP, "2023-02-01"), "--period_days"),
        (
            SHOP.set_column(
                1, "date", [["2098-03-05"] * 9 + SHOP[1][9:].cast("string").to_pylist()]
            ),
            "2098",
        ),
    ],
)
def test_dates_that_allow_no_replay_are_refused(table, words):
    with pytest.raises(rj.InputError, match=words):
        rj.retention(rj.RetentionConfig(**QUICK), table)


GOOD, DOUBTFUL, BAD = (
    Change(value, value - 0.02, value + 0.02, False) for value in (0, -0.04, -0.1)
)


@pytest.mark.parametrize(
    ("windows", "days", "reason"),
    [
        ([(GOOD, BAD), (GOOD, GOOD), (GOOD, GOOD)], 2, Standing.HOLDS),
        ([(GOOD, GOOD), (DOUBTFUL, GOOD), (GOOD, GOOD)], 3, Standing.HOLDS),
        ([(GOOD, GOOD), (GOOD, None), (None, None)], 1, Standing.HOLDS),
        ([(GOOD, GOOD), (BAD, None), (None, None)], None, Standing.LOSES),
        ([(BAD, BAD), (DOUBTFUL, GOOD), (GOOD, None)], None, Standing.UNCERTAIN),
        ([(GOOD, GOOD._replace(is_thin=True))], None, Standing.THIN),
        ([(None, None)], None, Standing.UNTESTED),
    ],
)
def test_the_verdict(windows, days, reason):
    """None stands for a period in which the window removes nothing."""
    measured = [
        Measurement("", "", Period(p, p), "", length, "", 1, 1, change or GOOD, float(bool(change)))
        for length, periods in enumerate(windows, 1)
        for p, change in enumerate(periods)
    ]
    verdict = evidence.judge(measured, 0.05)
    assert (verdict.days, verdict.reason) == (days, reason)


def test_a_loss_at_the_limit_is_seldom_called_safe_though_customers_differ():
    rng, units = np.random.default_rng(0), np.repeat(np.arange(200), 20)
    lows = []
    for _ in range(300):
        reference = rng.random(len(units)) < 0.25
        lost = rng.random(len(units)) < 0.5 * (rng.random(200) < 0.2)[units]
        lows.append(evidence.compare(reference & ~lost, reference, units).low)
    assert 0.005 < np.mean(np.array(lows) > -0.1) < 0.08
