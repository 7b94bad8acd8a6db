import csv
import dataclasses
import functools
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from mf.reference import small_data

import recsys_jax as rj
from recsys_jax.mf.folds import make_folds
from recsys_jax.studies.ratings.factorize.plan import candidates

ROOT = Path(__file__).parents[2]
# One shape, so that the tests share compilations.
DATA = small_data(users=150, items=60, ratings=5000, taste=0.9, rank=2, noise=0.3, user_effect=0.4)
TRAINING, TEST = DATA.split(0.2, seed=0)


def fit(data=TRAINING, **settings):
    return rj.factorize(rj.FactorizeConfig(**{"factors": 3} | settings), data)


@functools.cache
def scored():
    return fit(DATA, test_share=0.2)


def ids(data):
    return data.user_vocabulary.decode(data.users), data.item_vocabulary.decode(data.items)


def rmse(predicted, actual):
    return np.sqrt(np.mean((predicted - np.asarray(actual)) ** 2))


def write_csv(path, data, *more):
    with path.open("w", newline="") as stream:
        rows = zip(*ids(data), data.ratings, strict=True)
        csv.writer(stream).writerows([("user", "item", "rating"), *rows, *more])
    return path


def test_the_test_ratings_score_the_saved_model_and_have_no_say_in_it():
    test, model = scored().summary["test"], scored().model
    assert test["rmse"] == pytest.approx(rmse(model.predict(*ids(TEST)), TEST.ratings))
    assert test["mean_rmse"] == pytest.approx(rmse(TRAINING.ratings.mean(), TEST.ratings))
    assert test["rmse"] + 0.1 < test["biases_rmse"] < test["mean_rmse"] - 0.05
    untested = fit()
    np.testing.assert_array_equal(untested.model.user_factors, model.user_factors)
    assert "test" not in untested.summary


def test_a_test_file_counts_unknown_users_and_items_and_warns_of_leaks(tmp_path):
    seen = [column[0] for column in ids(TRAINING)]
    more = [("new", "item_0", 1), ("user_0", "new", 5), ("new", "new", 5.5), (*seen, 3)]
    result = fit(test_data=write_csv(tmp_path / "test.csv", TEST, *more))
    users, items, ratings = zip(*zip(*ids(TEST), TEST.ratings, strict=True), *more, strict=True)
    test, model = result.summary["test"], result.model
    with pytest.warns(rj.UnknownItemsWarning, match="new"):
        assert test["rmse"] == pytest.approx(rmse(model.predict(users, items), ratings))
        predicted = model.predict(users[-4:-1], items[-4:-1])
    counts = [test[name] for name in ("ratings", "unknown", "also_in_training", "off_scale")]
    assert counts == [1004, 3, 1, 1]
    assert "flatters" in str(result.summary["warnings"])
    (item,), (user,) = model.items.encode(["item_0"]), model.users.encode(["user_0"])
    expected = model.mean + np.array([model.item_biases[item], model.user_biases[user], 0])
    assert predicted == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["loaded", "arrow", "pandas"])
def test_the_test_data_is_of_any_kind_that_the_data_is(kind):
    table = pa.table(dict(zip(("user", "item", "rating"), (*ids(TEST), TEST.ratings), strict=True)))
    if kind == "pandas":
        table = pytest.importorskip("pandas").DataFrame(table.to_pydict())
    found = fit(test_data=TEST if kind == "loaded" else table).summary["test"]
    assert found == pytest.approx(scored().summary["test"])


def test_the_best_lane_is_refitted_on_the_tenth_too():
    summary = scored().summary
    best = min(summary["search"], key=lambda tried: tried["rmse"])
    assert (len(summary["search"]), best["rmse"]) == (15, summary["rmse"])
    assert best["regularization"] == scored().model.settings["regularization"]
    assert min(scored().results["rmse"].to_pylist()) == summary["rmse"]
    users, items, values = make_folds(TRAINING, 10, 0, count=1).shuffled.take(slice(0, None, 10))
    assert rmse(scored().model.predict_indices(users, items), values) < summary["rmse"] - 0.02


@pytest.mark.parametrize(
    ("given", "penalties", "rates"),
    [
        ({"regularization": 0.3}, 1, 3),
        ({"method": "fixed", "alpha": 0.01}, 5, 1),
        ({"method": "fixed"}, 5, 3),
        ({"search": False}, 1, 1),
    ],
)
def test_what_the_user_gives_is_not_searched(given, penalties, rates):
    lanes = candidates(rj.FactorizeConfig(**given))
    assert len(set(lanes)) == penalties * rates
    assert len({lane.penalty for lane in lanes}) == penalties
    assert all(lane.penalty == given.get("regularization", lane.penalty) for lane in lanes)
    assert all(lane.alpha == given.get("alpha", lane.alpha) for lane in lanes)


def test_without_biases_and_search_the_fit_is_that_of_version_1():
    stored = rj.load_model(ROOT / "tests/stored/v1/ratings")
    config = rj.FactorizeConfig(**stored.settings, biases=False, search=False, ranking=False)
    model = rj.factorize(config, ROOT / "data/ratings.csv").model
    np.testing.assert_allclose(model.user_factors, stored.user_factors, atol=1e-5)
    assert model.user_biases is stored.user_biases is None


def test_where_factors_add_nothing_the_model_is_the_biases_alone():
    rng = np.random.default_rng(0)
    ratings = rng.normal(size=150)[DATA.users] + rng.normal(size=len(DATA))
    summary = fit(dataclasses.replace(DATA, ratings=ratings.astype("f4")), test_share=0.2).summary
    assert summary["test"]["rmse"] == summary["test"]["biases_rmse"] < summary["test"]["mean_rmse"]
    assert (summary["best_epoch"], "only biases" in str(summary["warnings"])) == (0, True)
    data = small_data(users=300, items=200, ratings=20_000)
    coins = dataclasses.replace(data, ratings=rng.integers(2, size=len(data)).astype("f4"))
    warnings = fit(coins, search=False, ranking=False).summary["warnings"]
    assert "no better than the mean" in str(warnings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"method": "fixed", "alpha": 9, "search": False, "ranking": False},
            "diverged, so there is no model",
        ),
        ({"test_share": 0.2, "test_data": "other.csv"}, "not both"),
        ({"test_data": pa.table({"user": ["a"], "item": ["b"]})}, "no ratings, or only ones"),
        ({"test_share": 1e-9}, "no test ratings"),
        ({"test_share": 0.9999}, "too few"),
    ],
)
def test_what_cannot_give_a_model_is_refused(settings, message):
    with pytest.raises(rj.InputError, match=message):
        fit(**settings)


def test_a_single_item_gives_a_model_with_nothing_to_recommend():
    model = fit(small_data(items=1, ratings=10), factors=1, search=False, biases=False).model
    assert model.item_factors.shape == (1, 1)
    assert model.recommend(model.users.decode([0])[0], 3).num_rows == 0


def test_a_few_ratings_place_a_new_user():
    errors, (users, items) = {1: [], 8: []}, map(np.array, ids(DATA))
    for user in np.unique(users)[:30]:
        rated = list(zip(items[users == user], DATA.ratings[users == user], strict=True))
        for count, found in errors.items():
            table = scored().model.recommend_new(dict(rated[:count]), 100).to_pydict()
            scores = dict(zip(table["item"], table["score"], strict=True))
            assert len(scores) == 60 - len(rated[:count])
            found += [scores[item] - rating for item, rating in rated[8:]]
    assert rmse(0, errors[8]) < 0.8 * rmse(0, errors[1])


@pytest.mark.parametrize(
    ("ratings", "status", "message"),
    [
        ("film-3=5, film-8 = 2,a=b=3", 0, "skipped: a=b"),
        ("film-3", 2, "ITEM=NUMBER"),
        ("film-3=4,5", 2, "ITEM=NUMBER"),
        ("film-3=4,film-3=4", 2, "twice"),
        ("film-3=nan", 2, "from 1 to 5"),
        ("film-3=9", 2, "from 1 to 5"),
        ("other=3", 2, "None of the rated items"),
    ],
)
def test_a_new_users_ratings_on_the_command_line(cli, ratings, status, message):
    folder = ROOT / "tests/stored/v1/ratings"
    found, printed, errors = cli("recommend", f"--model_dir={folder}", f"--ratings={ratings}")
    assert (found, message in errors, printed.count("film-")) == (status, True, 0 if status else 4)


def test_a_saved_model_recommends_unrated_items_on_the_original_scale(cli, tmp_path):
    data = dataclasses.replace(TRAINING, ratings=5 * TRAINING.ratings - 15)
    path = write_csv(tmp_path / "jokes.csv", data)
    status, *_ = cli("factorize", f"--data={path}", f"--out={tmp_path}/model", "--factors=3")
    summary = json.loads((tmp_path / "model" / "summary.json").read_text())
    assert (status, summary["method"]) == (0, "auto")
    assert summary["rmse_original_scale"] == pytest.approx(5 * summary["rmse"])

    model = rj.load_model(tmp_path / "model")
    users, items = data.user_vocabulary.decode(data.users), data.item_vocabulary.decode(data.items)
    errors = model.predict(users, items) - data.ratings
    assert np.sqrt(np.mean(errors**2)) < 0.7 * data.ratings.std()
    unrated = set(items) - {i for u, i in zip(users, items, strict=True) if u == "user_3"}
    everything = model.recommend("user_3", 1000).to_pydict()
    assert sorted(everything["item"]) == sorted(unrated)
    expected = model.predict(["user_3"] * len(unrated), everything["item"])
    assert everything["score"] == pytest.approx(expected, abs=1e-5)
    assert model.recommend("user_3", 2)["item"].to_pylist() == everything["item"][:2]
    status, printed, _ = cli("recommend", f"--model_dir={tmp_path}/model", "--user=user_3")
    assert [row["item"] for row in csv.DictReader(printed.splitlines())] == everything["item"][:4]
    status, _, errors = cli("recommend", f"--model_dir={tmp_path}/model", "--user=nobody")
    assert (status, "no user 'nobody'" in errors) == (2, True)


def test_without_a_ranker_scores_rank_unclipped_and_popularity_breaks_ties():
    data = TRAINING
    items = np.arange(len(data.item_vocabulary), dtype=np.float32)[:, None] + 10
    users = np.ones((len(data.user_vocabulary), 1), np.float32)
    users[1] = 0
    plain = {"user_biases": None, "item_biases": None, "ranker": None, "mean": 3.0}
    model = dataclasses.replace(scored().model, user_factors=users, item_factors=items, **plain)
    keen, blank = (model.recommend(f"user_{user}", 5).to_pydict() for user in (0, 1))
    assert (keen["score"], blank["score"]) == ([5] * 5, [3] * 5)
    assert (np.diff(model.items.encode(keen["item"])) < 0).all()
    assert (np.diff(np.bincount(data.items)[model.items.encode(blank["item"])]) <= 0).all()
    with pytest.warns(rj.UnknownItemsWarning):
        assert model.predict(["nobody", "user_0"], ["item_0", "nothing"]).tolist() == [3, 3]
