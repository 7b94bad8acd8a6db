"""A customer's past, through `train`, `recommend` and `evaluate --task=next_basket`."""

import csv
import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pytest
from made_up_regulars import CUSTOMERS, regulars
from made_up_regulars import trained_on_regulars as model

import recsys_jax as rj
from recsys_jax.errors import UnknownItemsWarning

SHOP, STAPLES = regulars()


@pytest.fixture
def recommend(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    model().save("model")
    pa.csv.write_csv(SHOP, "orders.csv")

    def run(*flags):
        status, out, errors = cli("recommend", "--model_dir=model", "--k=2", *flags)
        return status, list(csv.DictReader(out.splitlines())), errors

    return run


def items(rows):
    return {row["item"] for row in rows}


def test_an_erasure_counts_at_once_and_the_model_holds_no_customer(recommend, cli, tmp_path):
    cli("minimize", "--data=orders.csv", "--out=kept", "--keep_days=365")
    _, rows, errors = recommend("--user=C1", "--history=kept")
    assert (items(rows), errors) == (STAPLES[1], "")
    (tmp_path / "erased.txt").write_text("C1\n")
    assert cli("minimize", "--forget=erased.txt", "--out=kept")[0] == 0
    _, rows, errors = recommend("--user=C1", "--history=kept")
    assert rows == recommend("--items=")[1] and items(rows) != STAPLES[1] and "'C1'" in errors
    arrays = np.load(tmp_path / "model/model.npz")
    sizes = {size for name in arrays for size in arrays[name].shape}
    assert not sizes & {len(set(SHOP["customer_id"].to_pylist())), len(SHOP) // 4, len(SHOP)}
    assert "C1" not in (tmp_path / "model/model.json").read_text()


def test_a_file_of_carts_may_name_customers_and_dates(recommend, tmp_path):
    (tmp_path / "carts.csv").write_text(
        "cart_id,customer_id,item_id,date\n"
        + "".join(
            f"{cart},{customer},{item},{date}\n"
            for cart, customer, date in [
                ("own", "C1", "2023-07-21"),
                ("guest", "", "2023-07-21"),
                ("early", "C1", "2022-12-31"),
            ]
            for item in ("P20", "P23")
        )
    )
    rows = recommend("--carts=carts.csv", "--history=orders.csv")[1]
    own, guest, early = (items(rows[at : at + 2]) for at in (0, 2, 4))
    assert (
        own
        == STAPLES[1]
        == items(recommend("--items=P20,P23", "--user=C1", "--history=orders.csv")[1])
    )
    assert guest == early == items(recommend("--items=P20,P23")[1]) != own
    assert "strangers" in recommend("--carts=carts.csv")[2]


@pytest.mark.parametrize(
    "text",
    [
        "cart_id,customer_id,item_id\nA,C1,\nB,C2,P1\n",
        "cart_id,customer_id,item_id\nA,C1,\nB,C2,\n",
    ],
)
def test_a_customers_line_without_an_item_is_an_empty_cart(recommend, tmp_path, text):
    (tmp_path / "carts.csv").write_text(text)
    _, rows, errors = recommend("--carts=carts.csv", "--history=orders.csv")
    assert ([row["cart"] for row in rows], errors) == (["A", "A", "B", "B"], "")
    assert items(rows[:2]) == STAPLES[1]


def test_a_slip_in_a_date_changes_nobody_elses_list():
    slip = SHOP.slice(0, 2).to_pydict() | {"order_id": ["Z"] * 2, "customer_id": ["Z"] * 2}
    slip["order_date"] = np.array(["2098-01-01"] * 2, "datetime64[s]")
    histories = SHOP, pa.concat_tables([SHOP, pa.table(slip)])
    sound, slipped = (model().recommend(user="C1", history=one)["score"] for one in histories)
    np.testing.assert_allclose(sound, slipped, rtol=0.05)


def test_every_customer_gets_a_list_of_their_own(recommend):
    table = model().recommend_many(k=2, history=rj.load_sessions(SHOP))
    lists = table.group_by("user").aggregate([("item", "list")]).to_pylist()
    assert (
        sum(set(one["item_list"]) == STAPLES[int(one["user"][1:])] for one in lists)
        > 0.85 * CUSTOMERS
    )
    assert items(recommend("--user=all", "--history=orders.csv")[1]) == set(
        table["item"].to_pylist()
    )
    staple, other = sorted(STAPLES[1])
    with pytest.warns(UnknownItemsWarning, match="'nobody'"):
        table = model().recommend_many(
            {"a": [], "b": []}, 1, users={"b": "C1", "a": "nobody"}, history=SHOP, exclude=[staple]
        )
    assert table["item"].to_pylist()[1] == other


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--user=C1"], "--history"),
        (["--items=P1", "--history=orders.csv"], "--user"),
        (["--user=C1", "--history=nameless.csv"], "--customer_column"),
        (["--user=C1", "--history=other.csv"], "--item_column"),
        (["--carts=nameless.csv", "--history=orders.csv"], "names no customers"),
    ],
)
def test_a_past_that_cannot_be_used_is_refused(recommend, flags, words):
    pa.csv.write_csv(SHOP.slice(0, 40).drop("customer_id"), "nameless.csv")
    pa.csv.write_csv(SHOP.set_column(3, "sku", pc.utf8_lower(SHOP["sku"])), "other.csv")
    status, _, errors = recommend(*flags)
    assert status == 2 and words in errors


def test_a_model_that_needs_customers_is_refused_without_them():
    for study, config in (
        (rj.train, rj.TrainConfig(model="personal")),
        (rj.retention, rj.RetentionConfig(models="personal")),
        (rj.evaluate, rj.EvaluateConfig(task="next_basket")),
    ):
        with pytest.raises(rj.InputError, match="--customer_column"):
            study(config, SHOP.drop("customer_id"))


def orders(*lines):
    rows = [
        {"order_id": f"{who}{day}", "customer_id": who, "date": f"2024-01-0{day}", "sku": item}
        for who, day, bought in lines
        for item in bought
    ]
    return pa.Table.from_pylist(rows)


EARLIER = [("ann", 1, "ab"), ("ann", 2, "a"), ("bob", 1, "cd"), ("bob", 2, "dc"), ("cy", 1, "ce")]
LAST = [("ann", 3, "bxaa"), ("bob", 3, "d"), ("cy", 3, "b")]


@pytest.mark.parametrize(
    ("data", "test"),
    [
        (orders(*EARLIER, *LAST), None),
        (orders(*EARLIER), orders(*LAST)),
        (orders(*EARLIER), orders(*LAST).drop("date")),
    ],
)
def test_whole_orders_are_scored_as_by_hand(data, test):
    """The lists are ab, cd and ce."""
    config = rj.EvaluateConfig(task="next_basket", models="most_bought", k=2, test_data=test)
    (row,) = rj.evaluate(config, data).results.to_pylist()
    second = 1 / math.log2(3)
    assert (row["predictions"], row["unseen_targets"]) == (3, 1)
    assert (row["recall"], row["accuracy"]) == pytest.approx((5 / 9, 2 / 3))
    assert row["ndcg"] == pytest.approx(((1 + second) / (1.5 + second) + second) / 3)


@pytest.mark.parametrize("split", ["random", "temporal"])
def test_whole_orders_take_the_other_splits_and_any_model(split):
    config = rj.EvaluateConfig(
        task="next_basket", models=["most_bought", "lstm", "popularity"], k=2, split=split
    )
    result = rj.evaluate(config, SHOP)
    own, blind, popular = result.results["recall"].to_pylist()
    assert own > 0.3 and blind == popular < 0.1
    assert any("lstm are those of popularity" in text for text in result.summary["warnings"])
