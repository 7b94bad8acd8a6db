"""A product list, from `simulate` through `retention` and `minimize` to serving."""

import csv
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import recsys_jax as rj
from recsys_jax.datasets.calendar_days import DAY, day_of_iso
from recsys_jax.datasets.simulated_shop import simulate_export, simulate_products
from recsys_jax.datasets.vocabulary import Vocabulary
from recsys_jax.nextitem.carts import Ranking
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.protocol import Model

ORDERS, PRODUCTS = simulate_export(60, 12, 40, 0), simulate_products(60, 40, 0)


def with_product(sku, name):
    row = {"sku": sku, "product_name": name, "category": "Tea"}
    return pa.concat_tables([PRODUCTS, pa.Table.from_pylist([row], PRODUCTS.schema)])


@pytest.fixture(scope="module")
def model():
    config = rj.TrainConfig(products=with_product("OLD", "Fern teapot lid"))
    return rj.train(config, ORDERS.drop("product_name")).model


def items(table):
    return table["item"].to_pylist()


def test_a_saved_model_takes_a_newer_list(model, tmp_path, cli):
    assert "OLD" in items(model.recommend(["P000"], 41))
    newer = model.with_products(with_product("NEW", "Fern teapot stand"))
    listed = newer.recommend(["P000"], 50)
    assert {*items(listed)} == {"NEW", *PRODUCTS["sku"].to_pylist()}
    assert listed["name"][items(listed).index("NEW")].as_py() == "Fern teapot stand"
    assert all(name.startswith("P00") for name in items(newer.recommend(["NEW"], 3, True)))
    newer.save(tmp_path / "newer")
    assert rj.load_model(tmp_path / "newer").recommend(["P000"], 50) == listed
    model.save(tmp_path / "model")
    (tmp_path / "list.csv").write_text("sku,name\nP000,Fern teapot\nNEW,Fern teapot stand\n")
    flags = f"--model_dir={tmp_path}/model", f"--products={tmp_path}/list.csv"
    status, out, errors = cli("recommend", *flags, "--items=P000", "--include=NEW,P001,P01")
    assert (status, errors.count("to include: P01.")) == (0, 1)
    assert sorted(row["item"] for row in csv.DictReader(io.StringIO(out))) == ["NEW", "P001"]


def test_a_new_product_leads_to_its_range_although_every_item_in_training_had_sold():
    orders, products = simulate_export(20, 150, 150, 0), simulate_products(20, 150, 0)
    new = pa.table({"sku": ["NEW"], "product_name": ["Harbour gravy boat"], "category": ["Dining"]})
    orders = orders.take(np.flatnonzero(pc.less(orders["order_id"], "A02000")))
    model = rj.train(rj.TrainConfig(products=products), orders).model
    model = model.with_products(pa.concat_tables([products, new], promote_options="default"))
    harbour_dining = {f"P{number:03}" for number in range(60, 70)}
    assert len(harbour_dining.intersection(items(model.recommend(["NEW"], 4, True)))) == 4


def test_a_model_without_a_list_refuses_a_newer_one(capsys):
    plain = rj.train(rj.TrainConfig(model="popularity", products=PRODUCTS), ORDERS).model
    assert "No model here learns from the product list" in capsys.readouterr().err
    with pytest.raises(rj.InputError, match="with --products"):
        plain.with_products(PRODUCTS)


def test_a_long_filter_is_prepared_once_and_follows_changes(model, monkeypatch):
    whole, gone = items(model.recommend(["P000"], 41)), ["P001", "P002"] * 200
    only = {"P001", "P003", "P020", "OLD"}
    found = model.recommend(["P000"], 9, exclude=gone, include=only)
    assert items(found) == [one for one in whole if one in only - {"P001"}]
    asked, encode = [], Vocabulary.encode
    monkeypatch.setattr(Vocabulary, "encode", lambda v, i: encode(v, asked.extend(i := [*i]) or i))
    model.recommend(["P000"], exclude=list(gone))
    assert asked == ["P000"]
    gone[0] = whole[0]
    assert whole[0] not in items(model.recommend(["P000"], exclude=gone))
    assert not len(model.recommend(["P000"], include=[]))


def test_a_small_markets_model_recommends_its_own_list():
    small = pc.and_(pc.less(ORDERS["sku"], "P010"), pc.less(ORDERS["order_id"], "A00300"))
    orders = ORDERS.append_column("market", pc.if_else(small, "small", "large"))
    orders = orders.set_column(
        0, "order_id", pc.binary_join_element_wise(orders["order_id"], orders["market"], "")
    )
    own = with_product("NEW", "Fern teapot stand").take([*range(20), 40])
    found = rj.train(rj.TrainConfig(target="small", products=own), orders).model
    assert sorted(items(found.recommend(["P030"], 50))) == sorted(own["sku"].to_pylist())


def test_minimize_keeps_the_list_and_train_finds_it(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shop = "--days=60", "--orders_a_day=12", "--items=40"
    assert cli("simulate", "--out=orders.csv", "--products=list.csv", *shop)[0] == 0
    first = "--data=orders.csv", "--keep_days=2", "--products=list.csv"
    assert "other products" in cli("minimize", *first, "--out=kept")[1]
    assert cli("minimize", "--data=orders.csv", "--out=kept")[0] == 0
    assert len(rj.load_sessions("kept").item_ids) < 40
    assert len(rj.train(rj.TrainConfig(), "kept").model.item_ids) == 40
    assert cli("minimize", "--out=kept", "--products=orders.csv")[0] == 2
    assert cli("minimize", "--out=kept", "--products=none")[0] == 0
    assert not list(tmp_path.glob("kept/product*"))


class Newest:
    """It recommends whatever it heard of last, and checks that against the day of each cart."""

    def __init__(self, joins, listed):
        self.joins, self.listed = joins, listed

    def with_products(self, products):
        rows = enumerate(products["item"].to_pylist())
        return Newest(self.joins, self.listed | {at: one for at, one in rows if one})

    def rank(self, carts, k, allowed):
        for day in set(carts.times // DAY):
            assert {*self.listed.values()} == {i for i, at in self.joins.items() if at <= day}
        assert {*np.flatnonzero(allowed), *np.concatenate(list(carts))} <= self.listed.keys()
        best = np.tile(np.flatnonzero(allowed)[::-1][:k], (len(carts), 1))
        return Ranking(best, best.astype(float))


@pytest.mark.parametrize("dated", [False, True])
def test_retention_shows_a_model_each_days_list_and_no_more(dated):
    first = ORDERS.group_by("sku").aggregate([("order_date", "min")]).to_pylist()
    joins = {row["sku"]: day_of_iso(f"{row['order_date_min']:%F}") + 1 for row in first}
    if dated:
        joins = {r["sku"]: day_of_iso(str(r["launch_date"])) for r in PRODUCTS.to_pylist()}
    known = []

    def fit(inputs):
        known.append(inputs.products and {*inputs.item_ids})
        if not inputs.products:
            return MODELS["popularity"].fit(inputs)
        return Newest(joins, {}).with_products(inputs.products)

    spy = Model("spy", fit, restore=fit, uses_products=True, on_host=True)
    listed = PRODUCTS if dated else PRODUCTS.drop("launch_date")
    config = rj.RetentionConfig(models=spy, products=listed, days=3, periods=1, k=20)
    result = rj.retention(config, ORDERS)
    start = day_of_iso(result.summary["periods"][0]["first"])
    assert max(joins.values()) > start
    assert all(one == {i for i, at in joins.items() if at <= start} for one in known if one)
    worth = json.loads(json.dumps(result.summary["product_list"]))
    assert [row["days"] for row in worth] == [None, 3]
    assert f"{worth[0]['everyone']:+.1%}" in " ".join(result.summary["answer"])
