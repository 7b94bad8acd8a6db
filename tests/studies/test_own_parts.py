"""What a user's model, metric and loop can get from a study, and that it is right."""

import dataclasses

import flax.linen as nn
import numpy as np
import pyarrow as pa
import pytest
from made_up_sessions import SMALL
from pyarrow import csv

import recsys_jax as rj
from recsys_jax import nextitem
from recsys_jax.errors import DivergedError
from recsys_jax.nextitem.trainer import fitting

START, DAY, ORDERS = 1_700_006_400, 86_400, 1200


def order(number):
    """Every fourth has one item. An item's id tells its market, and the time tells the order."""
    market = "b" if number % 3 else "a"
    first = np.random.default_rng(number).integers(12)
    items = [f"{market}{(first + step) % 12:02}" for step in range(1 if number % 4 == 0 else 3)]
    customer = f"{'Cc'[number % 2]}{number % 53}@shop.example"
    return {"items": items, "market": market, "customer": customer}


def shop(numbers=range(ORDERS)):
    rows = [
        {"order_id": number, "item_id": item, "time": START + number * DAY // 6}
        | {"market": one["market"], "customer": one["customer"]}
        for number, one in ((number, order(number)) for number in numbers)
        for item in one["items"]
    ]
    return pa.Table.from_pylist(rows)


SHOP = shop()
STUDIES = {
    "saturation": {"market": "all", "fractions": [0.5, 1], "k": 2},
    "sufficiency": {"market": "a", "fractions": [0.5], "repeats": 1, "k": 2},
    "evaluate": {"market": "all", "k": [1, 2]},
    "retention": {"periods": 1, "days": 30, "k": 2},
}


def run(study, data=SHOP, **settings):
    config = getattr(rj, f"{study.title()}Config")(**STUDIES.get(study, {}) | settings)
    return getattr(rj, study)(config, data)


def numbers_of(times):
    return np.round((times - START) * 6 / DAY).astype(int)


def spy(seen):
    def fit(sessions, size, seed, item_ids, market, *, times, customers, one_item_orders):
        given = {"sessions": sessions, "ids": item_ids, "market": market, "asked": []}
        given |= {"orders": numbers_of(times), "customers": customers, "alone": one_item_orders}
        seen.append(given)

        def score(carts, times, customers):
            given["asked"] += zip(carts, numbers_of(times), customers, strict=True)
            return np.tile(np.arange(size), (len(carts), 1))

        return score

    return rj.custom_model("spy", fit)


@pytest.fixture(scope="module")
def shared_items():
    """Both markets sell the same items, as `transfer` needs, and one has further ones."""
    ids = [one if one.endswith("0") else one[1:] for one in SHOP["item_id"].to_pylist()]
    return SHOP.set_column(1, "item_id", [ids])


@pytest.mark.parametrize("study", STUDIES)
def test_a_model_gets_the_true_ids_market_times_and_customers(study):
    run(study, models=spy(seen := []))
    assert {fit["market"] for fit in seen} == set("a" if study == "sufficiency" else "ab")
    for fit in seen:
        ids, alone = fit["ids"], fit["alone"]
        single = zip(alone.items[:, None], numbers_of(alone.times), alone.customers, strict=True)
        learned = [*zip(fit["sessions"], fit["orders"], fit["customers"], strict=True), *single]
        assert len(learned) > len(fit["sessions"]) and fit["asked"]
        for items, number, _ in learned + fit["asked"]:
            assert list(ids[items]) == order(number)["items"][: len(items)]
            assert order(number)["market"] == fit["market"]
        persons = {(number % 53, code) for _, number, code in learned + fit["asked"]}
        assert len(persons) == len(dict(persons)) == len({code for _, code in persons})


def test_a_model_in_transfer_is_told_its_target_and_gets_its_sources_one_item_orders(shared_items):
    settings = {"target": "a", "strategies": "source_only", "fractions": 1, "centroid": False}
    run("transfer", shared_items, models=spy(seen := []), **settings)
    assert [fit["market"] for fit in seen] == ["a", "a"]
    markets = [
        {order(n)["market"] for n in (*fit["orders"], *numbers_of(fit["alone"].times))}
        for fit in seen
    ]
    assert sorted(map(sorted, markets)) == [["a"], ["b"]]


@pytest.mark.parametrize(
    ("study", "settings"),
    [
        ("saturation", {"split": "temporal"}),
        ("evaluate", {"split": "temporal"}),
        ("sufficiency", {"reduce_by": "recency"}),
        ("sufficiency", {"reduce_by": "customers", "split": "temporal"}),
        ("retention", {}),
    ],
)
def test_one_item_orders_are_given_up_with_the_others_and_none_is_from_the_future(study, settings):
    run(study, models=spy(seen := []), **settings)
    for fit in seen:
        alone = numbers_of(fit["alone"].times)
        assert max(alone) < min(number for _, number, _ in fit["asked"])
        assert len(alone) == pytest.approx(len(fit["orders"]) / 3, rel=0.15)
        if settings.get("reduce_by") == "customers":
            assert set(alone % 53) <= set(fit["orders"] % 53)
        if settings.get("reduce_by") == "recency" or study == "retention":
            assert min(alone) > min(fit["orders"]) - 4


def test_a_parameter_with_a_default_is_the_users_own_and_an_unknown_one_is_refused():
    def fit(products, market, times, customers=3):
        assert (type(products), market, customers) == (list, 12, 3)
        return lambda carts: np.ones((len(carts), market))

    run("saturation", models=rj.custom_model("old", fit))
    with pytest.raises(rj.InputError, match=r"'prices' that nothing fills.*item_ids"):
        rj.custom_model("mine", lambda sessions, size, seed, prices: None)


def test_the_product_list_comes_in_the_order_of_the_items():
    data, seen = rj.load_sessions(SHOP), []
    listed = pa.table({"item": ["b01", "a02", "zzz", "a00"], "name": list("wxyz")})

    def fit(sessions, size, seed, products):
        seen.append(products["name"].to_pylist())
        return lambda carts: np.ones((len(carts), size))

    data = dataclasses.replace(data, products=listed)
    run("evaluate", data, market="a", models=rj.custom_model("mine", fit))
    assert seen == [["z", None, "x", *[None] * 9, "w", "y"]]


@pytest.mark.parametrize("study", [*STUDIES, "transfer"])
def test_a_metric_of_ones_own_and_the_ranks_agree_with_the_accuracy(study, shared_items):
    def hit(recommended, targets):
        return (recommended == targets[:, None]).any(axis=1).mean()

    def known(recommended, targets, item_ids, market):
        return all(one[0] in (market, "0", "1") for one in item_ids[recommended.ravel()])

    more = {"target": "a", "fractions": 1, "k": 2} if study == "transfer" else {}
    metrics = {"hit": hit, "known": known}
    result = run(study, shared_items, models="markov_last", metrics=metrics, **more)
    rows = result.results.to_pylist()
    assert len(rows) == len(result.ranks) > 1
    for row, (ranks, sessions) in zip(rows, result.ranks, strict=True):
        assert len(ranks) == len(sessions)
        if row["accuracy"] is not None:
            assert row["hit"] == row["accuracy"] == pytest.approx(np.isfinite(ranks).mean())
            assert row["known"] == 1
    assert any(row["accuracy"] for row in rows)


@pytest.mark.parametrize(
    ("metrics", "words"),
    [
        ([len], "maps names to functions"),
        ({"mine": 3}, "maps names to functions"),
        ({"accuracy": lambda a, b: 0}, "have a column 'accuracy'"),
        ({"mine": lambda a, b, prices: 0}, "'prices' that nothing fills"),
        ({"mine": lambda a, b: b}, "one number, and gave an array"),
        ({"mine": lambda a, b: None}, "one number, and gave None"),
    ],
)
def test_a_bad_metric_is_named(metrics, words):
    with pytest.raises(rj.InputError, match=words):
        run("saturation", models="popularity", metrics=metrics)


@pytest.mark.parametrize("kind", ["random", "temporal", "last_item"])
def test_the_public_split_is_that_of_the_studies(kind):
    training, validation = nextitem.split(rj.load_sessions(SHOP), kind, seed=3, market="A")
    run("evaluate", market="a", split=kind, seed=3, models=spy(seen := []))
    assert list(map(list, training.sessions)) == list(map(list, seen[0]["sessions"]))
    assert list(training.item_ids) == list(validation.item_ids) == list(seen[0]["ids"])
    assert set(numbers_of(validation.times)) == {number for _, number, _ in seen[0]["asked"]}
    assert list(training.sessions[-1]) == list(training.sessions[-2:][1])
    assert len(nextitem.pad(training.sessions).items) == len(training.persons)


def test_a_visit_that_goes_on_into_validation_is_not_trained_on():
    late = pa.Table.from_pylist([SHOP.to_pylist()[1] | {"time": START + 199 * DAY}])
    data = rj.load_sessions(
        pa.concat_tables([SHOP, late]), rj.ReadOptions(session_column="order_id")
    )
    training, _ = nextitem.split(data, "temporal", market="b")
    assert min(numbers_of(training.times)) == 2


def test_test_data_may_be_anything_that_data_may(tmp_path):
    import pandas as pd
    import polars as pl

    test = shop(range(2000, 2100)).append_column("name", pa.repeat("x", 250))
    csv.write_csv(test, path := tmp_path / "test.csv")
    kinds = [test, path, str(path), [path], rj.load_sessions(test)]
    kinds += [pd.DataFrame(test.to_pydict()), pl.DataFrame(test.to_pydict())]
    config = {"market": "a", "models": "markov_last", "k": 1}
    found = [
        rj.evaluate(rj.EvaluateConfig(**config, test_data=kind), SHOP, out=tmp_path / f"{at}")
        for at, kind in enumerate(kinds)
    ]
    assert {one.results["predictions"][0].as_py() for one in found} == {50}


class Table(nn.Module):
    ids: tuple[str, ...]

    @nn.compact
    def __call__(self, items, train=False):
        return nn.Embed(len(self.ids), 4)(items)


def test_a_network_is_built_from_its_ids_again_when_it_is_loaded_and_gives_its_params(tmp_path):
    mine = rj.network_model("mine", lambda size, item_ids: Table(tuple(item_ids)))
    rj.train(rj.TrainConfig(model=mine, market="b", epochs=1, **SMALL), SHOP).model.save(tmp_path)
    model = rj.load_model(tmp_path, mine)
    assert list(model.item_ids) == [f"b{item:02}" for item in range(12)]
    scores = nextitem.scores(model.network, model.params, np.array([3, 4]))[-1]
    best = model.recommend(["b03", "b04"], k=12)
    assert best["item"].to_pylist() == list(model.item_ids[np.argsort(-scores)])
    timed = rj.network_model("timed", lambda size, times: Table(()))
    with pytest.raises(rj.InputError, match="built from `times`"):
        rj.train(rj.TrainConfig(model=timed, market="b"), SHOP)


@pytest.mark.parametrize(("model", "said"), [("vsknn", True), ("stan", True), ("markov", False)])
def test_train_says_when_a_model_stores_whole_orders(model, said):
    result = rj.train(rj.TrainConfig(model=model, market="a"), SHOP)
    assert ("stores whole orders" in " ".join(result.summary["answer"])) == said
    assert result.model.params is result.model.network is None


def test_networks_that_are_built_from_their_own_sessions_do_not_train_as_one_group(monkeypatch):
    groups = []

    def fit_together(jobs, devices):
        groups.append([job.checked.network for job in jobs])
        return ((at, DivergedError("not trained")) for at in range(len(jobs)))

    monkeypatch.setattr(fitting, "fit_together", fit_together)
    by_ids = rj.network_model("ids", lambda size, item_ids: Table(tuple(item_ids)))
    by_times = rj.network_model("times", lambda size, times: Table(("",) * len(times)))
    run("saturation", market="a", models=[by_ids, by_times], engine="portable")
    assert sorted(map(len, groups)) == [1, 1, 2]
    assert len({id(network) for group in groups for network in group}) == 3
