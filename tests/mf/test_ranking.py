"""Factors for ranking, and the lists that a saved model gives with them."""

import csv
import dataclasses
import functools
import warnings
from pathlib import Path

import chex
import jax
import numpy as np
import pyarrow as pa
import pytest
from mf.reference import ENGINES

import recsys_jax as rj
from recsys_jax import mf
from recsys_jax.mf import lists
from recsys_jax.mf.lists import Histories

STORED = Path(__file__).parents[1] / "stored"
USERS, ITEMS, EACH, GENRES = 200, 60, 10, 4
QUICK = {"factors": 3, "search": False}


@functools.cache
def made_up(in_genre=20.0, seed=0):
    """Users choose items of their own genre so much more often. The shape is always the same."""
    rng, genres = np.random.default_rng(seed), np.arange(USERS)[:, None] % GENRES
    odds = np.where(np.arange(ITEMS) % GENRES == genres, in_genre, 1) / (np.arange(ITEMS) + 20)
    items = np.argsort(rng.exponential(size=odds.shape) / odds)[:, :EACH].ravel()
    users = np.repeat(np.arange(USERS), EACH)
    ratings = rng.integers(1, 6, len(users))
    table = {"user": [f"u{u}" for u in users], "item": [f"i{i}" for i in items], "rating": ratings}
    return rj.load_ratings(pa.table(table)).split(0.2)


@functools.cache
def fitted():
    training, test = made_up()
    return rj.factorize(rj.FactorizeConfig(**QUICK, test_data=test), training)


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    fitted().model.save(folder := tmp_path_factory.mktemp("model"))
    return "recommend", f"--model_dir={folder}"


def by_user(data, lowest=0):
    found = {}
    for user, item, rating in zip(data.users, data.items, data.ratings, strict=True):
        if rating >= lowest:
            found.setdefault(data.user_ids[user], {})[data.item_ids[item]] = rating
    return found


def listed(table):
    found = {}
    for row in table.to_pylist():
        found.setdefault(row["user"], []).append(row["item"])
    return found


def plain_recall(lists_by_user, test, lowest=4):
    liked = by_user(test, lowest)
    return np.mean([len(set(lists_by_user[u]) & set(own)) / len(own) for u, own in liked.items()])


def rows_of(printed):
    return list(csv.DictReader(printed.splitlines()))


class DecomposeTest(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_it_is_the_truncated_svd(self):
        rng = np.random.default_rng(0)
        matrix = rng.normal(size=(50, 3)) * [3, 2, 1] @ rng.normal(size=(3, 30))
        matrix *= rng.random(matrix.shape) < 0.98
        left, sizes, right = np.linalg.svd(matrix)
        decompose = self.variant(mf.decompose, static_argnums=(2, 3, 4))
        for engine in ENGINES:
            ratings = mf.prepare(*matrix.nonzero(), matrix[matrix != 0], engine=engine)
            found = decompose(jax.random.key(0), ratings, 50, 30, 6)
            np.testing.assert_allclose(np.linalg.norm(found.users, axis=0)[:3], sizes[:3], 1e-4)
            expected = left[:, :3] * sizes[:3] @ right[:3]
            np.testing.assert_allclose(
                found.users[:, :3] @ found.items[:, :3].T, expected, atol=0.01
            )
        too_few = ratings._replace(rows=ratings.rows + 1)
        assert np.isnan(decompose(jax.random.key(0), too_few, 50, 30, 6).items).all()


@pytest.mark.parametrize(("items", "k"), [(5, 8), (700, 3), (700, 100), (3000, 10)])
def test_the_best_items_are_those_of_a_full_sort_with_ties_to_the_earlier(items, k):
    rng = np.random.default_rng(k)
    users, table = rng.integers(-2, 3, (20, 4)) * 1.0, rng.integers(-2, 3, (items, 4)) * 1.0
    seen, order = rng.random((20, items)) < rng.random((20, 1)), rng.permutation(items)[1:]
    users[0], seen[1], seen[2, order[:-2]] = 0, True, True
    rated = Histories.of(*seen.nonzero(), seen[seen], 20)
    best, scores = lists.best_items(users, table, order, rated, k)
    for user, row, own in zip(range(20), best, scores, strict=True):
        products = table @ users[user]
        expected = sorted(order[~seen[user, order]], key=lambda item: -products[item])[:k]
        assert row.tolist() == expected + [lists.NO_ITEM] * (len(row) - len(expected))
        assert own[: len(expected)].tolist() == products[expected].tolist()


@pytest.mark.parametrize(
    ("ratings", "liked"),
    [
        ([1, 3, 4, 5], 2),
        ([0, 7, 8, 10], 2),
        ([0.5, 3.5, 4, 5], 2),
        ([0, 1, 1], 2),
        ([*range(9), 900], 3),
    ],
)
def test_what_counts_as_liked(ratings, liked):
    ratings = np.float32(ratings)
    assert (lists.graded(ratings, lists.lowest_liked(ratings)) == lists.LIKED).sum() == liked


def test_the_reported_recall_is_that_of_the_served_lists_and_beats_the_most_rated():
    (training, test), found = made_up(), fitted().summary["test"]
    served, rated = listed(fitted().model.recommend_many()), by_user(training)
    assert found["recall"] == pytest.approx(plain_recall(served, test))
    order = [
        training.item_ids[at] for at in np.argsort(-np.bincount(training.items), kind="stable")
    ]
    popular = {user: [item for item in order if item not in rated[user]][:10] for user in rated}
    assert found["most_rated_recall"] == pytest.approx(plain_recall(popular, test))
    assert found["recall"] > 2 * found["most_rated_recall"]
    assert all(len(own) == 10 and not rated[user].keys() & own for user, own in served.items())
    assert f"{found['recall']:.3f}, against" in fitted().summary["answer"][-1]


@pytest.mark.parametrize("seed", range(3))
def test_without_personal_taste_the_lists_are_the_most_rated(seed):
    training, test = made_up(1.0, seed)
    summary = rj.factorize(rj.FactorizeConfig(**QUICK, test_data=test), training).summary
    assert summary["test"]["recall"] == summary["test"]["most_rated_recall"] > 0
    assert (summary["ranking"]["personal"], "did not clearly beat" in str(summary["warnings"])) == (
        False,
        True,
    )


def test_one_user_many_users_and_a_new_user_get_the_same_list_with_predicted_ratings():
    model, rated = fitted().model, by_user(made_up()[0])
    many = model.recommend_many(["u7", "u2", "u7"], 3)
    assert many.column_names == ["user", "rank", "item", "score"]
    assert many["rank"].to_pylist() == [1, 2, 3] * 3
    assert many["score"].to_numpy() == pytest.approx(model.predict(many["user"], many["item"]))
    assert many.slice(3, 3).drop("user") == model.recommend("u2", 3)
    assert model.recommend_new(rated["u2"], 3)["item"] == model.recommend("u2", 3)["item"]
    assert model.recommend_many([], 3).schema == many.schema
    with pytest.warns(rj.UnknownItemsWarning, match="without ratings: nobody"):
        assert model.recommend_many(["nobody"], 3).num_rows == 3


def test_similar_items_and_a_single_rating_stay_in_the_genre():
    model = fitted().model
    for table in (model.similar_items("i5", 5), model.recommend_new({"i5": 5}, 5)):
        items = [int(item[1:]) for item in table["item"].to_pylist()]
        assert ({item % GENRES for item in items}, 5 in items, len(items)) == ({1}, False, 5)
    with pytest.raises(rj.InputError, match="no item 'nothing'"):
        model.similar_items("nothing")


def test_an_item_of_one_rating_is_not_the_most_similar():
    model = fitted().model
    twin, original = model.items.encode(["i6", "i5"])
    table, grades = model.ranker.items.copy(), model.rated.grades.copy()
    table[twin] = table[original]
    model = dataclasses.replace(model, ranker=model.ranker._replace(items=table))
    assert model.similar_items("i5", 1)["item"].to_pylist() == ["i6"]
    grades[np.flatnonzero(model.rated.items == twin)[1:]] = lists.UNSEEN
    model = dataclasses.replace(model, rated=model.rated._replace(grades=grades))
    assert "i6" not in model.similar_items("i5", 3)["item"].to_pylist()


@pytest.mark.parametrize(
    ("method", "about"),
    [
        ("recommend", "u1"),
        ("recommend_many", ["u1"]),
        ("recommend_new", {"i1": 4}),
        ("similar_items", "i1"),
    ],
)
def test_items_are_excluded_or_included_and_unknown_ones_are_named(method, about):
    def items(k, **limits):
        return getattr(fitted().model, method)(about, k, **limits)["item"].to_pylist()

    first = items(5)
    assert items(4, exclude=first[0]) == first[1:]
    assert items(5, include=first[::-2], exclude=[first[2]]) == [first[0], first[4]]
    with pytest.warns(rj.UnknownItemsWarning, match="to exclude are skipped: typo"):
        assert items(3, exclude=[*first[:2], "typo"]) == first[2:]
    with pytest.raises(rj.InputError, match="at least 1"):
        items(0)


def test_two_ids_give_one_rating_and_unknown_ones_are_named():
    model = fitted().model
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert np.shape(model.predict("u12", "i34")) == ()
        assert model.predict("u12", "i34") == model.predict(["u12"], ["i34"])[0]
        assert model.predict("u12", ["i1", "i34"])[1] == model.predict("u12", "i34")
    for pair, message in ((("x", "i1"), "users count.*: x"), (("u1", "y"), "items count.*: y")):
        with pytest.warns(rj.UnknownItemsWarning, match=message):
            model.predict(*pair)
    with pytest.raises(rj.InputError, match="one item for each user"):
        model.predict(["u1"], ["i1", "i2"])


def test_the_command_lists_all_users_and_similar_items(cli, ask):
    model = fitted().model
    status, printed, errors = cli(*ask, "--user=all", "--k=2", "--exclude=i0,typo")
    expected = model.recommend_many(k=2, exclude=["i0"]).select(["user", "item"]).to_pylist()
    assert [{"user": row["user"], "item": row["item"]} for row in rows_of(printed)] == expected
    assert (status, len(expected), "typo" in errors) == (0, 2 * USERS, True)
    like = [row["item"] for row in rows_of(cli(*ask, "--like=i5", "--include=i9,i2,i5")[1])]
    assert like == ["i9", "i2"]
    assert (
        cli(*ask, "--like=i5", "--include=typo")[0] == cli(*ask, "--like=i5", "--user=u1")[0] == 2
    )


@pytest.mark.parametrize("more", [("", ""), (",rating", ",")], ids=["alone", "empty ratings"])
def test_the_command_predicts_every_row_of_a_file_in_its_order(cli, ask, tmp_path, more):
    pairs = [("u9", "i3"), ("u1", "i4"), ("new", "i4"), ("u9", "i3")]
    lines = [f"user,item{more[0]}", *(",".join(pair) + more[1] for pair in pairs)]
    (tmp_path / "pairs.csv").write_text("\n".join(lines))
    status, printed, errors = cli(*ask, f"--pairs={tmp_path}/pairs.csv")
    rows = rows_of(printed)
    assert (status, [(row["user"], row["item"]) for row in rows], "new" in errors) == (
        0,
        pairs,
        True,
    )
    assert float(rows[1]["score"]) == pytest.approx(fitted().model.predict("u1", "i4"))


@pytest.mark.parametrize("more", [("", ""), (",rating", ",5")], ids=["no ratings", "equal ratings"])
def test_users_and_items_alone_give_a_model_that_only_ranks(cli, tmp_path, more):
    training, test = made_up()
    for name, data in (("train", training), ("test", test)):
        lines = [f"{user},{item}{more[1]}" for user, own in by_user(data).items() for item in own]
        (tmp_path / f"{name}.csv").write_text("\n".join([f"user,item{more[0]}", *lines]))
    files = f"--data={tmp_path}/train.csv", f"--test_data={tmp_path}/test.csv"
    status, printed, _ = cli("factorize", *files, f"--out={tmp_path}/model")
    assert (status, "only ranks" in printed, "RMSE" in printed) == (0, True, False)
    model, results = (
        rj.load_model(tmp_path / "model"),
        rows_of((tmp_path / "model/results.csv").read_text()),
    )
    recall = plain_recall(listed(model.recommend_many()), test, lowest=0)
    assert float(results[1]["recall"]) == pytest.approx(recall)
    assert recall > 2 * float(results[1]["most_rated_recall"])
    scores = model.recommend("u1")["score"].to_pylist()
    assert scores == sorted(set(scores), reverse=True)
    printed = cli("recommend", f"--model_dir={tmp_path}/model", "--ratings=i1,i5")[1]
    assert {int(row["item"][1:]) % GENRES for row in rows_of(printed)} == {1}
    with pytest.raises(rj.InputError, match="only ranks"):
        model.predict("u1", "i1")
    with pytest.raises(rj.InputError, match="nothing to predict"):
        rj.factorize(rj.FactorizeConfig(ranking=False), tmp_path / "train.csv")


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_an_earlier_model_lists_all_users_by_predicted_rating_and_saves_again(version, tmp_path):
    model = rj.load_model(STORED / version / "ratings")
    model.save(tmp_path)
    table = rj.load_model(tmp_path).recommend_many(k=5)
    assert table == model.recommend_many(k=5)
    assert (np.diff(table["score"].to_numpy().reshape(-1, 5)) <= 1e-6).all()


def test_loaded_ratings_split_into_arrays_for_ones_own_loop():
    training, test = made_up()
    assert (len(training), len(test), training.item_ids) == (1600, 400, test.item_ids)
    assert not set(zip(training.users, training.items, strict=True)) & set(
        zip(test.users, test.items, strict=True)
    )
    with pytest.raises(rj.InputError, match="below 1"):
        training.split(20)


@pytest.mark.parametrize(
    ("name", "target"), [("ml-100k", 0.30), ("ml-1m", 0.22), ("movietweetings", 0.23)]
)
def test_recall_on_a_random_fifth_of_real_ratings(real_data, name, target):
    config = rj.FactorizeConfig(test_share=0.2, search=False, max_epochs=1)
    found = rj.factorize(config, real_data / "ratings" / f"{name}.parquet").summary["test"]
    assert found["recall"] >= target > found["most_rated_recall"]
