import errno
import json
import re
import shlex

import numpy as np
import pyarrow as pa
import pytest
from made_up_sessions import SMALL_FLAGS, counting_sessions, write_csv
from pyarrow import csv

import recsys_jax as rj
from recsys_jax import devices
from recsys_jax.datasets import simulated_markets
from recsys_jax.report import output
from recsys_jax.studies.data_size import saturation

BASELINES = "--models=markov,markov_last,popularity"


@pytest.fixture
def data(tmp_path):
    return f"--data={write_csv(tmp_path / 'orders.csv', counting_sessions(0, 330))}"


def test_the_run_folder_has_everything_and_says_simulated(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = ["--market=Sweden,south korea", "--scale=0.002", "--repeats=2", BASELINES]
    status, out, errors = cli("saturation", *flags)
    assert status == 0
    assert "Simulated data" in out
    assert "--scale=0.002" in errors
    (folder,) = (tmp_path / "runs").iterdir()
    results = csv.read_csv(folder / "results.csv")
    columns = "market model loss repeat fraction sessions accuracy coverage novelty mrr ndcg"
    assert results.column_names[:11] == columns.split()
    assert len(results) == 2 * 3 * 2 * 10
    assert results["accuracy"][:10] != results["accuracy"][10:20]
    summary, run = (
        json.loads((folder / f"{name}.json").read_text()) for name in ("summary", "run")
    )
    assert summary["data"]["simulated"]
    assert summary["data"]["sessions"] == 772 + 600
    assert run.keys() >= {"format_version", "config", "data_fingerprint", "versions", "devices"}
    assert (folder / "figure4_saturation.png").read_bytes().startswith(b"\x89PNG")
    page = (folder / "report.html").read_text()
    assert "about simulated data" in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    status, _, errors = cli(*shlex.split(run["command"])[1:])
    assert "120 of 120 cells are already done" in errors


def test_a_cell_does_not_depend_on_what_else_is_in_the_run():
    def rows(**settings):
        return rj.saturation(rj.SaturationConfig(scale=0.002, **settings)).results.to_pylist()

    (alone,) = rows(market="spain", models="markov", fractions=0.5)
    assert alone in rows(market=["italy", "spain"], models=["popularity", "markov"], repeats=2)


@pytest.mark.slow
def test_both_losses_are_drawn_and_a_nan_ends_only_its_own_cell(cli, data, tmp_path):
    flags = [data, "--models=lstm,popularity", "--fractions=0.5,1", "--epochs=2", *SMALL_FLAGS]
    # The penalty overflows, and only BPR has it.
    flags += ["--losses=cross_entropy,bpr", "--bpr_lambda=1e39", "--negatives=8"]
    status, _, errors = cli("saturation", *flags, f"--out={tmp_path / 'run'}")
    assert status == 0
    assert "lstm (bpr) diverged in all at fraction 0.5" in errors
    results = csv.read_csv(tmp_path / "run" / "results.csv").to_pydict()
    assert results["loss"] == ["cross_entropy"] * 2 + ["bpr"] * 2 + ["none"] * 2
    assert [value is None for value in results["accuracy"]] == [0, 0, 1, 1, 0, 0]
    assert (tmp_path / "run" / "figure5_losses.png").exists()


def test_changed_settings_or_data_are_refused_until_overwrite(cli, data, tmp_path):
    out = tmp_path / "run"
    command = ["saturation", data, BASELINES, "--fractions=1", f"--out={out}"]
    assert cli(*command)[0] == 0
    before = (out / "results.csv").read_text()
    status, _, errors = cli(*command, "--k=2")
    assert (status, "--k was 4, and is now 2" in errors) == (2, True)
    write_csv(tmp_path / "orders.csv", counting_sessions(1, 330))
    status, _, errors = cli(*command)
    assert (status, "the data is different" in errors) == (2, True)
    assert (out / "results.csv").read_text() == before
    assert (
        cli(*command, "--overwrite")[0] == cli(*command[:-1], f"--out={tmp_path / 'new'}")[0] == 0
    )
    assert (out / "results.csv").read_text() == (tmp_path / "new/results.csv").read_text() != before


def test_a_users_own_files_are_not_replaced(cli, data, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    assert cli("saturation", data, BASELINES, f"--out={tmp_path}")[0] == 2
    assert (tmp_path / "results.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--market=narnia"], "austria, canada"),
        (["--models=lsmt"], "Use: lstm"),
        (["--fractions=10,20"], "at most 1"),
        (["--fractions=half"], "takes numbers"),
        (["--epochs=0"], "at least 1"),
        (["--learning_rate=nan"], "finite"),
        (["--epoch=3"], "Did you mean: epochs"),
        (["--market=south", "korea"], "quotes around spaces"),
        (["--data="], "--data is empty"),
        (["DATA", "--scale=0.1"], "simulated markets only"),
        (["DATA", "--fractions=0.001"], "too few sessions: 330"),
        (["DATA", "--validation_share=0.001"], "--validation_share"),
        (["DATA", "--hidden_size=1000000"], "Lower --embedding_size"),
        (["DATA", "--coordinator=127.0.0.1:1"], "go together"),
        (["DATA", BASELINES, "--out=taken"], "is a file"),
        (["DATA", BASELINES, "--out=taken/run"], "Not a directory"),
    ],
)
def test_bad_input_names_its_cause_and_makes_no_folder(
    cli, data, tmp_path, monkeypatch, flags, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken").touch()
    status, out, errors = cli("saturation", *(data if flag == "DATA" else flag for flag in flags))
    assert (status, out) == (2, "")
    assert message in errors
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("market", ["=1+1", "<b>x", "$x^$", "../a", "_[red]"])
@pytest.mark.draws
def test_a_markets_name_stays_text(cli, tmp_path, monkeypatch, market):
    monkeypatch.chdir(tmp_path)
    write_csv(tmp_path / "orders.csv", counting_sessions(0, 120), market)
    status, out, _ = cli("saturation", "--data=orders.csv", "--models=popularity", "--fractions=1")
    assert (status, market in out) == (0, True)
    (folder,) = (tmp_path / "runs").iterdir()
    assert "<b>" not in (folder / "report.html").read_text()
    assert not re.search(r'^"?=', (folder / "results.csv").read_text(), re.MULTILINE)


def test_the_report_is_rebuilt_without_data_and_holds_no_ids(cli, tmp_path):
    sessions, out = counting_sessions(0, 120), tmp_path / "run"
    ids = [f"secret{session}" for session in sessions.session_of_events()]
    table = pa.table({"session_id": ids, "item_id": sessions.items, "customer": ids})
    rj.saturation(rj.SaturationConfig(models="markov"), table, out=out)
    page = (out / "report.html").read_text()
    assert "secret" not in page
    for drawn in ("report.html", "figure4_saturation.png"):
        (out / drawn).unlink()
    assert cli("report", f"--out={out}")[0] == 0
    assert (out / "report.html").read_text() == page


@pytest.mark.parametrize("study", ["saturation", "describe"])
@pytest.mark.parametrize("column", ["customer", "Order ID", "3", "E-mail"])
def test_ids_in_keep_stay_out_of_the_report(study, column, tmp_path):
    sessions = counting_sessions(0, 120)
    ids = [f"secret{session}" for session in sessions.session_of_events()]
    table = pa.table({"Order ID": ids, "sku": sessions.items, "Client": ids, "E-mail": ids})
    config = rj.SaturationConfig(models="markov", fractions=1) if study == "saturation" else None
    reading = rj.ReadOptions(keep=[f"{column}!=secret7", "sku!=3"])
    getattr(rj, study)(config, table, reading=reading, out=tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert ("secret" in page, f"{column}!=HIDDEN" in page, "sku!=3" in page) == (False, True, False)
    assert "secret7" not in (tmp_path / "run.json").read_text()


def test_a_full_disk_gets_a_message_and_advice_that_resumes(cli, data, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device", "results.csv")

    out = f"--out={tmp_path / 'my run'}"
    with monkeypatch.context() as patch:
        patch.setattr(output, "write_csv", full)
        status, _, errors = cli("saturation", data, "--models=markov", out)
    assert (status, "results.csv: No space left on device" in errors) == (2, True)
    advice = cli("report", out)[2].partition("Resume it with: recsys-jax")[2]
    status, _, errors = cli(*shlex.split(advice))
    assert (status, "10 of 10 cells are already done" in errors) == (0, True)


def test_an_edited_metric_of_ones_own_is_computed_anew_from_the_stored_lists(
    data, tmp_path, capsys
):
    def run(metric):
        config = rj.SaturationConfig(models="markov", fractions=1, metrics={"answer": metric})
        return rj.saturation(config, data.removeprefix("--data="), out=tmp_path / "run")

    run(lambda recommended, targets: 1)
    assert run(lambda recommended, targets: 42).presentation.tables[0].rows[0]["answer"] == 42
    assert "1 of 1 cells are already done" in capsys.readouterr().err


def test_one_repeat_has_the_interval_of_its_validation_sessions():
    first, second = np.random.default_rng(0).integers(8, size=(2, 11_000))
    items = np.stack([first, second], axis=1).ravel()
    table = pa.table({"session_id": np.arange(len(items)) // 2, "item_id": items})
    result = rj.saturation(rj.SaturationConfig(models="popularity", fractions=1), table)
    (series,) = result.presentation.figures[0].panels[0].series
    assert series.low[0] < series.y[0] < series.high[0]
    assert series.high[0] - series.low[0] == pytest.approx(
        2 * 1.96 * (0.25 / 1000) ** 0.5, rel=0.15
    )


def test_a_users_own_model_sees_training_sessions_alone():
    sessions, seen = counting_sessions(0, 110), []
    table = pa.table({"session_id": sessions.session_of_events(), "item_id": sessions.items})

    def fit(training, catalogue_size, seed):
        seen.append(len(training))
        counts = np.bincount(np.concatenate(training), minlength=catalogue_size)
        return lambda carts: np.tile(counts, (len(carts), 1))

    config = rj.SaturationConfig(
        models=[rj.custom_model("mine", fit), "popularity"], fractions=[0.3, 1]
    )
    results = rj.saturation(config, table).results.drop_columns("model").to_pylist()
    assert sorted(seen) == [30, 100]
    assert results[:2] == results[2:]


def test_the_default_scale_is_full_on_an_accelerator_and_one_value_on_a_cpu(monkeypatch):
    def scale(**settings):
        return saturation.STUDY.prepare(
            rj.SaturationConfig(**settings), [], rj.ReadOptions()
        ).config.scale

    simulate = simulated_markets.simulate_markets
    monkeypatch.setattr(devices, "on_cpu", lambda: True)
    assert 0.02 == scale() == scale(models=["hybrid", "sasrec"], repeats=9)
    monkeypatch.setattr(devices, "on_cpu", lambda: False)
    monkeypatch.setattr(
        simulated_markets, "simulate_markets", lambda names, _: simulate(names, 0.01)
    )
    assert scale() == 1


@pytest.mark.parametrize(
    ("file", "market", "counts", "expected"),
    [
        (
            "online_retail.parquet",
            "united_kingdom",
            (15_371, 324_849, 3_630),
            (0.019, 0.097, 0.238),
        ),
        ("eshop_clothing.csv.gz", "poland", (15_645, 128_737, 217), (0.064, 0.178, 0.313)),
        ("yoochoose_clicks_21k.tsv.gz", "all", (21_210, 83_832, 2_933), (0.028, 0.441, 0.462)),
        ("amazon_m2.parquet", "es", (16_353, 61_985, 9_450), (0.009, 0.476, 0.446)),
    ],
)
def test_real_baselines_agree_with_an_independent_implementation(
    real_data, file, market, counts, expected
):
    models = ("popularity", "markov", "markov_last")
    config = rj.SaturationConfig(market=market, models=models, fractions=1, repeats=3)
    result = rj.saturation(config, real_data / "sessions" / file)
    assert tuple(result.summary["data"][key] for key in ("sessions", "events", "items")) == counts
    found = result.results["accuracy"].to_numpy().reshape(3, 3).mean(axis=1)
    np.testing.assert_allclose(found, expected, atol=0.03)


def test_the_real_lstm_agrees_with_an_independent_implementation(real_data):
    config = rj.SaturationConfig(market="poland", models="lstm", fractions=[0.1, 0.3])
    result = rj.saturation(config, real_data / "sessions" / "eshop_clothing.csv.gz")
    np.testing.assert_allclose(result.results["accuracy"], [0.214, 0.281], atol=0.04)


def test_a_users_model_is_resumed_only_under_the_same_version(tmp_path):
    fits = []

    def run(*versions):
        def fit(sessions, catalogue_size, seed):
            fits.append(seed)
            return lambda carts: np.ones((len(carts), catalogue_size))

        models = [rj.custom_model("mine", fit, version) for version in versions]
        rj.saturation(rj.SaturationConfig(models=models, scale=0.002, fractions=1), out=tmp_path)
        return len(fits)

    assert [run(version) for version in (None, None, "1", "1", "2")] == [1, 2, 3, 3, 4]
    with pytest.raises(rj.InputError, match="same name"):
        run("1", "2")


def test_all_leaves_out_small_markets_and_a_name_may_hold_a_comma(cli, tmp_path):
    sessions = counting_sessions(0, 120).session_of_events()
    markets = ["Malta" if session < 3 else "Korea, Republic of" for session in sessions]
    items = np.arange(len(sessions)) % 3
    table = pa.table({"session_id": sessions, "item_id": items, "market": markets})
    csv.write_csv(table, tmp_path / "orders.csv")
    command = ["saturation", f"--data={tmp_path}/orders.csv", BASELINES, f"--out={tmp_path}/~run"]
    status, _, errors = cli(*command, "--market=all")
    assert (status, "left out: Malta." in errors, "Lower --k" in errors) == (0, True, True)
    assert cli(*command, "--market=Korea, Republic of")[0] == 0
    status, _, errors = cli(*command, "--market=all\nmalta")
    assert (status, "'Malta' has too few sessions" in errors) == (2, True)


def test_a_lead_within_the_noise_is_called_so():
    config = rj.SaturationConfig(
        models=["markov", "markov_last", "popularity"], scale=0.01, fractions=[1]
    )
    doubt = rj.saturation(config).summary["answer"][0].partition("Its lead over")[2]
    assert "markov" in doubt and "popularity" not in doubt
