import dataclasses
import statistics

import numpy as np
import pytest
from mf.reference import small_data

from recsys_jax import api, devices, mf
from recsys_jax.datasets.simulated_ratings import SHAPES, simulated_rating_sets
from recsys_jax.errors import InputError
from recsys_jax.mf.curves import SHIPPED_LINE, SHIPPED_LINE_DATA
from recsys_jax.readers.loading import load_ratings
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.studies.ratings import adaptive_rates, beta_prediction, beta_sweep

QUICK = {"factors": 3, "alpha": 0.04}
SWEEP = {**QUICK, "folds": 3, "betas": (0.1, 0.2)}


def run(module, *sets, out=None, **settings):
    return api.execute(module.STUDY, module.STUDY.config(**settings), sets, ReadOptions(), out)


def three_sets():
    """They share one shape, so that they share compilations."""
    data = small_data()
    noise = np.random.default_rng(0).normal(0, 0.2, (3, len(data))).astype(np.float32)
    return [
        dataclasses.replace(data, name=name, ratings=data.ratings + extra)
        for name, extra in zip("abc", noise, strict=True)
    ]


def test_a_sweep_measures_from_the_fixed_rate_and_reports_divergence():
    result = run(beta_sweep, small_data(), **SWEEP | {"betas": (0.2, 50, 0.1)})
    (found,), rows = result.summary["datasets"], result.results.to_pylist()
    assert result.results.column_names[:6] == [
        *("dataset", "beta", "status", "epochs", "reduction", "rmse")
    ]
    assert [(row["beta"], row["status"]) for row in rows] == [
        *((0.1, "converged"), (0.2, "converged"), (50, "diverged"))
    ]
    assert (rows[2]["epochs"], rows[2]["reduction"], rows[2]["rmse"]) == (None, None, None)
    for row in rows[:2]:
        assert row["reduction"] == pytest.approx(1 - row["epochs"] / found["baseline_epochs"])
        assert row["reduction"] == pytest.approx(found["intercept"] + found["slope"] * row["beta"])
    assert found["max_reduction"] == rows[1]["reduction"] > 0
    assert any("beta = 50 diverged" in warning for warning in result.summary["warnings"])


@pytest.mark.parametrize(
    ("change", "cure"), [({"max_epochs": 2}, "--max_epochs"), ({"alpha": 9}, "--alpha")]
)
def test_a_baseline_that_does_not_converge_gives_no_line(change, cure):
    summary = run(beta_sweep, small_data(), **SWEEP | change).summary
    assert summary["datasets"][0]["slope"] is None
    assert any(cure in warning for warning in summary["warnings"])


def test_predictions_invert_the_other_lines_and_reuse_finished_sweeps(tmp_path, capsys):
    swept = run(beta_sweep, *three_sets(), out=tmp_path / "sweep", **SWEEP).summary["datasets"]
    result = run(beta_prediction, *three_sets(), out=tmp_path / "next", reduction=0.2, **SWEEP)
    assert "3 of 3 cells are already done" in capsys.readouterr().err
    betas = {s["dataset"]: (0.2 - s["intercept"]) / s["slope"] for s in swept}
    rows = result.results.to_pylist()
    assert [row["test"] + row["train"] for row in rows] == ["ab", "ac", "ba", "bc", "ca", "cb"]
    assert [row["beta"] for row in rows] == pytest.approx([betas[row["train"]] for row in rows])
    mean = statistics.fmean(row["reduction"] for row in rows[:2])
    assert result.summary["tests"][0]["mean_reduction"] == pytest.approx(mean)
    assert (tmp_path / "next" / "rmse_by_epoch.png").exists()


def test_a_line_that_does_not_rise_predicts_nothing():
    flat = SWEEP | {"betas": (0.040001, 0.040002)}
    result = run(beta_prediction, *three_sets()[:2], **flat)
    assert result.results.num_rows == 0
    assert any("a is left out as a predictor" in text for text in result.summary["warnings"])


def test_lre_takes_the_best_other_predictor_and_shows_the_mean():
    settings = SWEEP | {"reduction": 0.2}
    predicted = run(beta_prediction, *three_sets(), **settings).results.to_pylist()[:2]
    lre = run(adaptive_rates, *three_sets(), methods="lre", **settings).results.to_pylist()[0]
    assert lre["epochs"] == min(row["epochs"] for row in predicted)
    assert lre["mean_rmse"] == pytest.approx(statistics.fmean(row["rmse"] for row in predicted))
    assert lre["predictor"] in ("b", "c")


def test_one_data_set_runs_every_method_and_uses_the_shipped_line():
    result = run(adaptive_rates, small_data(), **SWEEP)
    rows = {row["method"]: row for row in result.results.to_pylist()}
    assert list(rows) == ["fixed", "lre", "dssa", "idbd", "smd", "auto"]
    assert rows["lre"]["beta"] == SHIPPED_LINE.beta_for(0.4)
    assert len({row["best_rmse"] for row in rows.values()}) == 6
    assert rows["auto"]["epochs_to_target"] < rows["fixed"]["epochs_to_target"]
    auto, fixed = (rows[name]["seconds_to_target"] for name in ("auto", "fixed"))
    assert 0 < auto < rows["auto"]["seconds"]
    assert result.summary["methods"][-1]["median_seconds_saved"] == pytest.approx(1 - auto / fixed)
    assert result.summary["answer"][-1].index("time") < result.summary["answer"][-1].index("passes")


def test_a_rule_and_a_schedule_of_ones_own_are_swept_and_compared():
    twice = mf.Rule(mf.SGD.init, lambda g, state, step: (-2 * step.rate * g, state), "twice")
    halved = mf.Method(twice, lambda r: (r.alpha if r.epoch else r.beta) / 2, "halved")
    plain = run(beta_sweep, small_data(), **SWEEP).results
    own = run(beta_sweep, small_data(), method=halved, **SWEEP)
    assert own.results["rmse"].to_pylist() == pytest.approx(plain["rmse"].to_pylist(), abs=1e-5)
    assert (own.summary["method"], "halved" in own.summary["answer"][0]) == ("halved", True)
    rows = run(adaptive_rates, small_data(), methods=["fixed", halved, twice], **SWEEP).results
    assert rows["method"].to_pylist() == ["fixed", "halved", "twice"]
    epochs = rows["epochs"].to_pylist()
    assert epochs[0] == epochs[1] > epochs[2]


def test_an_edited_schedule_is_computed_again_and_sees_the_training_errors(tmp_path):
    seen = []

    def epochs(rate):
        method = mf.Method(mf.SGD, lambda record: seen.append(record.errors) or rate)
        result = run(adaptive_rates, small_data(), out=tmp_path, methods=method, **SWEEP)
        return result.results["epochs"][0].as_py()

    assert epochs(0.04) > epochs(0.1)
    assert len(seen[0]) == 0 < seen[-1][-1] < seen[-1][0]


@pytest.mark.parametrize("names", [["fixed"], ["own", "own"]])
def test_methods_of_ones_own_need_names_of_their_own(names):
    with pytest.raises(InputError, match="another `name`"):
        run(adaptive_rates, methods=[mf.Method(mf.SGD, lambda r: 1, name) for name in names])


@pytest.mark.parametrize("worse", [True, False])
def test_a_saving_that_ends_at_a_worse_error_says_so_in_its_sentence(worse, monkeypatch):
    def made_up(folds, method, lanes, config, monitor):
        """A larger beta, and `auto`, stop sooner. Each ends with a rise to its last RMSE."""
        lengths = [4 if method == "auto" else round(12 - 30 * lane.beta) for lane in lanes]
        rmse = np.ones((12, len(lanes)))
        rmse[0] = 1.2
        for lane, length in enumerate(lengths):
            rmse[length - 1, lane] = 1.311 if worse and length < 11 else 1.29
        return {"rmse": rmse, "seconds": np.ones_like(rmse), "lengths": np.array(lengths)}

    monkeypatch.setattr("recsys_jax.mf.training.train", made_up)
    for module, more, words in [
        (beta_sweep, {}, "1.311 against the fixed rate's 1.290"),
        (beta_prediction, {}, "1.311 against the fixed rate's 1.290"),
        (adaptive_rates, {"methods": ("lre", "auto")}, "by up to 0.0210"),
    ]:
        for line in run(module, *three_sets(), **SWEEP, **more).summary["answer"][:3]:
            sentence = line.split(". ")[0]
            assert ("worse RMSE" in sentence, words in sentence) == (worse, worse)


def test_equal_names_and_repeated_pairs_are_reported():
    data = small_data()
    rows = [*range(len(data)), 0]
    table = {"user": data.users[rows], "item": data.items[rows], "rating": data.ratings[rows]}
    twice = dataclasses.replace(load_ratings(table), name=data.name)
    result = run(beta_sweep, data, twice, **SWEEP)
    assert [found["dataset"] for found in result.summary["datasets"]] == ["small", "small_2"]
    assert any("rated the same item again" in text for text in result.summary["warnings"])


@pytest.mark.parametrize(
    ("command", "ratings", "message"),
    [
        ("beta_sweep", [3] * 20, "Every rating in few is 3"),
        ("beta_sweep", [1, 2, 3], "too few to cut into 5"),
        ("factorize", [1, 2, 3, 4, 5, 1], "too few to cut into 10"),
        ("beta_prediction", [1, 2] * 10, "at least two"),
    ],
)
def test_unusable_data_is_refused_before_a_folder_is_made(cli, tmp_path, command, ratings, message):
    lines = [f"u{at},i{at},{rating}" for at, rating in enumerate(ratings)]
    (tmp_path / "few.csv").write_text("\n".join(["user,item,rating", *lines]))
    status, _, errors = cli(command, f"--data={tmp_path}/few.csv", f"--out={tmp_path}/out")
    assert (status, message in errors) == (2, True)
    assert not (tmp_path / "out").exists()


def test_work_that_cannot_fit_is_refused_with_a_cure(monkeypatch):
    monkeypatch.setattr(devices, "memory_bytes", lambda: 1000)
    with pytest.raises(InputError, match="fewer --factors"):
        run(beta_sweep, small_data())


def test_ratings_with_nothing_to_learn_are_called_so():
    data = small_data(users=300, items=200, ratings=20_000)
    coins = np.random.default_rng(0).integers(2, size=len(data)).astype(np.float32)
    for ratings, warned in ((coins, True), (data.ratings, False)):
        swept = run(beta_sweep, dataclasses.replace(data, ratings=ratings), **SWEEP)
        assert ("never improves" in str(swept.summary["warnings"])) == warned


def test_repeats_are_the_runs_of_the_next_seeds_with_their_spread():
    alone = [run(beta_sweep, small_data(), seed=seed, **SWEEP) for seed in (1, 2)]
    both = run(beta_sweep, small_data(), seed=1, repeats=2, **SWEEP)
    assert both.results.to_pylist() == [
        row | {"repeat": repeat} for repeat in (0, 1) for row in alone[repeat].results.to_pylist()
    ]
    (found,), each = both.summary["datasets"], [one.summary["datasets"][0] for one in alone]
    for name in ("baseline_epochs", "slope", "baseline_rmse"):
        assert found[name] == pytest.approx(statistics.fmean(one[name] for one in each))
        assert found["spread"][name] == pytest.approx(statistics.stdev(one[name] for one in each))
    assert (each[0]["spread"], "+-" in both.summary["answer"][0]) == ({}, True)


def test_a_repeat_predicts_from_its_own_lines():
    sets, settings = three_sets()[:2], SWEEP | {"reduction": 0.2}
    second = run(beta_prediction, *sets, seed=1, **settings).results["beta"].to_pylist()
    predicted = run(beta_prediction, *sets, repeats=2, **settings).results["beta"].to_pylist()
    assert predicted[1::2] == second != predicted[::2]
    lre = run(adaptive_rates, *sets, methods="lre", repeats=2, **settings)
    assert lre.results["beta"].to_pylist() == predicted
    assert "median_seconds_saved" in lre.summary["methods"][0]["spread"]


def test_the_portable_engine_gives_the_same_sweep_and_biases_give_another():
    def rmse(**settings):
        return run(beta_sweep, small_data(), **SWEEP, **settings).results["rmse"].to_pylist()

    assert rmse(engine="portable") == pytest.approx(rmse(), abs=1e-5)
    assert max(rmse(biases=True)) < min(rmse()) - 0.01


def test_simulated_sets_are_labelled_seeded_and_of_their_shapes():
    sets = simulated_rating_sets(0)
    for data, shape in zip(sets, SHAPES.values(), strict=True):
        assert data.simulated and data.name.startswith("simulated")
        assert len(np.unique(data.users * shape.items + data.items)) == len(data) == shape.ratings
        assert (data.ratings.min(), data.ratings.max()) == shape.scale
    assert small_data().fingerprint() == small_data().fingerprint()
    assert small_data().fingerprint() != small_data(seed=1).fingerprint()


def test_the_papers_rows_and_the_shipped_line_reproduce(real_data):
    paths = [real_data / "ratings" / f"{name}.parquet" for name in SHIPPED_LINE_DATA]
    summary = run(beta_sweep, *paths).summary
    for found, epochs in zip(summary["datasets"], (21, 22), strict=True):
        assert abs(found["baseline_epochs"] - epochs) <= 2
        assert found["r_squared"] > 0.95
    assert summary["pooled_line"] == pytest.approx(SHIPPED_LINE._asdict(), rel=0.02)


def test_the_sweep_answers_the_papers_claims_and_draws_its_figure_on_one_scale():
    result = run(beta_sweep, *three_sets(), **SWEEP)
    assert {row["data"] for row in result.summary["claims"]} == {"a", "b", "c"}
    assert result.summary["answer"][-1].endswith("cannot tell.")
    (figure,) = result.presentation.figures
    r_squared = result.summary["datasets"][0]["r_squared"]
    assert (figure.same_scale, figure.panels[0].title) == (True, f"a, R² = {r_squared:.2f}")
    assert not run(beta_sweep, *three_sets(), **SWEEP, method="dssa").summary["claims"]
