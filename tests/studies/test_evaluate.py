"""`evaluate`: what it asks, what it keeps from the models, and its intervals."""

import csv
import json

import numpy as np
import pyarrow as pa
import pytest
from made_up_sessions import counting_sessions, write_csv

import recsys_jax as rj
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.protocol import Model
from recsys_jax.studies import intervals

LETTERS = ["ab", "ab", "ac", "bc", "cd", "dea", "ea"]


def table(sessions, **columns):
    """Each further column has one value for a session."""
    rows = [
        {"session_id": f"s{index:04}", "item_id": str(item)}
        | {name: values[index] for name, values in columns.items()}
        for index, session in enumerate(sessions)
        for item in session
    ]
    return pa.Table.from_pylist(rows)


def counting(seed, count):
    sessions = counting_sessions(seed, count)
    return [[f"i{item:02}" for item in sessions[index]] for index in range(count)]


def evaluate(data, reading=None, **flags):
    return rj.evaluate(
        rj.EvaluateConfig(**{"models": "markov_last"} | flags), data, reading=reading
    )


def spy(seen):
    """`markov_last`, which notes what it learns from and the carts that it is given."""

    class Noting:
        def __init__(self, scorer):
            self.scorer = scorer

        def rank(self, carts, k, allowed):
            seen.setdefault("carts", []).extend(list(cart) for cart in carts)
            return self.scorer.rank(carts, k, allowed)

    def fit(training):
        seen["training"] = training
        return Noting(MODELS["markov_last"].fit(training))

    return Model("spy", fit, MODELS["markov_last"].demand, reusable=False)


def test_a_test_file_is_scored_as_by_hand_and_an_unseen_target_is_a_miss():
    # b follows a at rank 1, and c at rank 2. The cart [x] has no known item, so it gets a.
    result = evaluate(table(LETTERS), test_data=table(["ab", "axc", "xa", "b", "aba"]), k=[2, 1])
    one, two = result.results.to_pylist()
    assert (one["k"], one["predictions"], one["unseen_targets"]) == (1, 6, 1)
    assert [one["accuracy"], two["accuracy"], two["mrr"]] == pytest.approx([3 / 6, 5 / 6, 4 / 6])
    assert two["ndcg"] == pytest.approx((3 + 2 / np.log2(3)) / 6)
    assert one["coverage"] == pytest.approx(3 / 5)
    assert one["novelty"] == pytest.approx(5 / 6 * np.log(5 / 3))
    groups = {g["group"]: (g["predictions"], g["accuracy"]) for g in result.summary["groups"][:5]}
    assert groups == {
        "repeated": (1, 0),
        "new": (5, 0.6),
        "rare": (3, pytest.approx(2 / 3)),
        "popular": (2, 0.5),
        "unseen": (1, 0),
    }
    assert "1 of those targets" in result.summary["answer"][1]


def test_max_length_shortens_carts_and_removes_no_target():
    seen, reading = {}, rj.ReadOptions(max_length=3)
    result = evaluate(table(LETTERS), reading, models=spy(seen), test_data=table(["abcde"]), k=1)
    assert result.results["predictions"].to_pylist() == [4]
    assert seen["carts"] == [[0], [0, 1], [1, 2], [2, 3]]


def test_a_session_of_hundreds_of_items_is_scored_whole_by_every_model_that_counts():
    test, models = table([list("abcde") * 60]), ["counts", "stan", "vsknn", "markov"]
    result = evaluate(table(LETTERS), rj.ReadOptions(max_length=200), models=models, test_data=test)
    assert set(result.results["predictions"].to_pylist()) == {299}


@pytest.mark.parametrize("split", ["random", "temporal", "last_item"])
def test_a_split_gives_what_saturation_gives_on_all_the_training_data(split):
    data = table(counting(0, 150), time=[1.6e9 + 3600 * (i * 7 % 150) for i in range(150)])
    flags = {"models": ["markov"], "split": split, "repeats": 2, "k": 3}
    ours = rj.evaluate(rj.EvaluateConfig(**flags), data).results
    theirs = rj.saturation(rj.SaturationConfig(**flags, fractions=1), data).results
    for metric in ("accuracy", "mrr", "ndcg", "coverage", "novelty"):
        np.testing.assert_allclose(ours[metric], theirs[metric], rtol=1e-6)


def test_a_temporal_split_learns_only_from_before_its_first_test_session():
    seen, days = {}, [3, 1, 3, None, 2, 3, 1]
    data = table(LETTERS, time=[day and f"2024-01-{day:02}" for day in days])
    result = evaluate(data, models=spy(seen), split="temporal", validation_share=0.2)
    assert sorted(seen["training"].times - seen["training"].times.min()) == [0, 0, 86_400]
    assert seen["carts"] == [[0], [0], [3], [3, 4]]
    assert any("1 of 7 sessions have no time" in text for text in result.summary["warnings"])


def test_a_last_item_split_asks_for_each_last_item_and_learns_none():
    seen = {}
    evaluate(table(["abc", "ad", "bcae"]), models=spy(seen), split="last_item", k=1)
    learned = seen["training"].sessions
    assert sorted(list(learned[index]) for index in range(len(learned))) == [[0, 1], [1, 2, 0]]
    assert seen["carts"] == [[0, 1], [0], [1, 2, 0]]


def test_a_saved_model_scores_as_its_fit_does_and_its_own_data_is_noticed(tmp_path):
    data, test = table(counting(0, 100)), table(counting(1, 120))
    rj.train(rj.TrainConfig(model="stan"), data).model.save(tmp_path)
    both = evaluate(data, models="stan", model_dir=tmp_path, test_data=test, k=3)
    assert both.results["model"].to_pylist() == ["stan", "stan (saved)"]
    assert both.summary["differences"][0]["mrr"] == pytest.approx(0, abs=0.01)
    assert "compared with no other model" in both.summary["answer"][1]
    alone = evaluate(test, models=(), model_dir=tmp_path, k=3)
    assert alone.results["mrr"][0] == both.results["mrr"][1]
    assert not any("flatter" in text for text in alone.summary["warnings"])
    part = evaluate(table(counting(0, 100)[:90]), models=(), model_dir=tmp_path, k=3)
    assert any("flatter" in text for text in part.summary["warnings"])
    for flags in ({"models": ()}, {"split": "random"}):
        with pytest.raises(rj.InputError, match="The saved model was trained on"):
            evaluate(table(counting(0, 100)[::-1]), model_dir=tmp_path, k=3, **flags)


def test_a_test_file_that_repeats_the_training_data_is_noticed():
    warnings = evaluate(table(LETTERS), test_data=table(LETTERS), k=1).summary["warnings"]
    assert any("7 of 7 test sessions are also in --data" in text for text in warnings)


def test_each_market_is_tested_on_its_own_sessions():
    data = table(LETTERS, market=["x"] * 3 + ["y"] * 4)
    test = table(["ab", "cde", "bc"], market=["X", "Y", "z"])
    found = evaluate(data, test_data=test, market="all", k=1).results
    assert found.select(["market", "predictions"]).to_pydict() == {
        "market": ["x", "y"],
        "predictions": [1, 2],
    }


def test_a_grid_lists_every_trial_and_chooses_without_the_test_data():
    flags = {"models": ["stan", "popularity"], "grid": {"nearest": [1, 50], "cart_span": [0.5, 9]}}
    data = table(counting(0, 300))
    runs = [evaluate(data, test_data=table(counting(s, 30)), k=2, **flags) for s in (1, 2)]
    trials = [
        [(t["settings"], t["accuracy"], t["chosen"]) for t in r.summary["trials"]] for r in runs
    ]
    assert trials[0] == trials[1]
    assert len(trials[0]) == 4
    ((settings, accuracy, _),) = (trial for trial in trials[0] if trial[2])
    assert accuracy == max(trial[1] for trial in trials[0])
    flags |= {"grid": {name: [value] for name, value in settings.items()}}
    only = evaluate(data, test_data=table(counting(1, 30)), k=2, **flags)
    untuned = evaluate(data, test_data=table(counting(1, 30)), k=2, models=flags["models"])
    assert runs[0].results["mrr"] == only.results["mrr"] != untuned.results["mrr"]


@pytest.mark.parametrize(
    "given", [["a=1", "2", "b=1", "2"], "a=1,2;b=1,2", "a=1, 2 b=1,2", {"a": [1, 2], "b": (1, 2)}]
)
def test_a_grid_is_read_as_people_write_it(given):
    assert rj.EvaluateConfig(grid=given).grid == ("a=1,2", "b=1,2")


def test_intervals_hold_95_times_in_100_though_a_sessions_predictions_go_together():
    rng, held = np.random.default_rng(0), []
    for _ in range(400):
        counts = rng.integers(1, 20, 150)
        hits = rng.binomial(counts, rng.beta(0.3, 0.9, 150))
        for is_share in (False, True):
            _, low, high = intervals.ratio(
                [intervals.Terms(np.arange(150), hits, counts)], is_share=is_share
            )
            held.append(low < 0.25 < high)
    assert 0.92 < np.mean(held) < 0.98
    none = intervals.Terms(np.arange(30), np.zeros(30), np.ones(30))
    assert intervals.ratio([none], is_share=True).high > 0.1
    assert intervals.ratio([none] * 5, is_share=True) == intervals.ratio([none], is_share=True)


def test_coverages_interval_is_as_wide_as_its_spread_between_test_sets():
    rng = np.random.default_rng(0)
    data = rj.load_sessions(table([[item, item + 1] for item in range(600)]))
    tests = (table([[item, 0] for item in rng.integers(600, size=300)]) for _ in range(25))
    rows = [evaluate(data, test_data=test, k=1).results.to_pylist()[0] for test in tests]
    width = np.mean([row["coverage_high"] - row["coverage_low"] for row in rows])
    assert 0.8 < width / (2 * 1.96 * np.std([row["coverage"] for row in rows])) < 2


def test_the_command_writes_its_files_and_a_difference_is_paired(cli, tmp_path):
    data = write_csv(tmp_path / "train.csv", counting_sessions(0, 200))
    test = write_csv(tmp_path / "test.csv", counting_sessions(1, 150))
    flags = f"--data={data}", f"--test_data={test}", "--models=markov_last,markov", "--k=1,5"
    status, out, _ = cli("evaluate", *flags, f"--out={tmp_path / 'run'}")
    assert (status, "Paired differences" in out) == (0, True)
    rows = list(csv.DictReader((tmp_path / "run" / "results.csv").read_text().splitlines()))
    names = "market model loss repeat k predictions accuracy mrr ndcg coverage novelty seconds"
    assert list(rows[0])[:12] == names.split()
    paired = json.loads((tmp_path / "run" / "summary.json").read_text())["differences"][1]
    assert paired["accuracy"] == pytest.approx(
        float(rows[1]["accuracy"]) - float(rows[3]["accuracy"])
    )
    own_width = float(rows[1]["accuracy_high"]) - float(rows[1]["accuracy_low"])
    assert 0 < paired["accuracy_high"] - paired["accuracy_low"] < own_width
    assert (tmp_path / "run" / "scores.png").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--test_data=nowhere.csv"], "Check --test_data"),
        (["--test_data=x", "--split=random"], "cannot go with --test_data"),
        (["--split=temporal"], "--time_column"),
        (["--model_dir=nowhere"], "holds no saved model"),
        (["--grid=0.1,0.2"], "--grid takes settings with values"),
        (["--grid=learning_rate=0.1"], "no setting of the --models"),
        (["--grid=window=4,wide"], "window takes a whole number"),
        (["--grid=fading=0.5,2"], "fading must be"),
        ([f"--grid=reach={','.join(map(str, range(1, 99)))};window=2,3,4"], "294 combinations"),
        (["--k=0"], "--k must be"),
    ],
)
def test_bad_input_is_refused_with_its_cause(flags, words, cli, tmp_path):
    data = write_csv(tmp_path / "train.csv", counting_sessions(0, 40))
    status, _, errors = cli("evaluate", f"--data={data}", f"--out={tmp_path / 'run'}", *flags)
    assert (status, words in errors, (tmp_path / "run").exists()) == (2, True, False), errors
