"""Batches of carts, items to exclude, and items' names."""

import warnings

import numpy as np
import pyarrow as pa
import pytest

import recsys_jax as rj
from recsys_jax.datasets.simulated_shop import simulate_orders

SHOP = simulate_orders(days=40, items=60)


@pytest.mark.parametrize("name", ["counts", "markov_last"])
def test_a_batch_gives_what_single_carts_give(name):
    model, rng = rj.train(rj.TrainConfig(model=name), SHOP).model, np.random.default_rng(0)
    items = SHOP["sku"].unique().to_pylist()
    carts = [list(rng.choice(items, size)) for size in (1, 3, 0, 9, 30)]
    carts += [["nothing"], ["nothing", items[0]], items[2:]]
    gone = [items[0], *model.recommend(carts[0])["item"].to_pylist()[:2]]
    for exclude_cart in (False, True):
        with pytest.warns(rj.UnknownItemsWarning, match="Cart 5: Unknown") as caught:
            batch = model.recommend_many(carts, 5, exclude_cart, exclude=gone).to_pylist()
        assert len(caught) == 1
        for place, cart in enumerate(carts):
            with warnings.catch_warnings(action="ignore"):
                every = model.recommend(cart, 999).to_pylist()
                alone = model.recommend(cart, 5, exclude_cart, exclude=gone)["item"].to_pylist()
            expected = [row for row in every if row["item"] not in gone + cart * exclude_cart][:5]
            own = [row for row in batch if row["cart"] == place]
            assert [row["item"] for row in own] == [row["item"] for row in expected] == alone
            assert [r["score"] for r in own] == pytest.approx([r["score"] for r in expected], 1e-4)
            assert [row["rank"] for row in own] == list(range(1, len(own) + 1))
    assert model.recommend_many({"x": carts[0]}, 2)["cart"].to_pylist() == ["x", "x"]
    assert len(model.recommend_many([])) == len(model.recommend(carts[0], exclude=items)) == 0
    with pytest.raises(rj.InputError, match="list of ids"):
        model.recommend_many(items)


def test_the_command_excludes_and_names(cli, tmp_path):
    names = SHOP["product_name"].to_pylist()
    names[0], top = "damaged", SHOP["sku"][0].as_py()
    shop = SHOP.set_column(4, "Description", pa.array(names))
    rj.train(rj.TrainConfig(model="popularity"), shop).model.save(tmp_path)
    ask = "recommend", f"--model_dir={tmp_path}", f"--items={top}", "--k=99"
    header, *rows = (line.split(",") for line in cli(*ask)[1].splitlines())
    assert header == ["rank", "item", "score", "name"]
    assert all(name == f"Product {int(item[1:])}" for _, item, _, name in rows)
    (tmp_path / "gone.txt").write_text(f"{rows[0][1]}\r\n{rows[2][1]}\r\n", "utf-8-sig")
    for flag in (tmp_path / "gone.txt", f"{rows[0][1]},{rows[2][1]}"):
        lines = cli(*ask, f"--exclude={flag}", "--nonames")[1].splitlines()
        assert lines[1:3] == [f"1,{rows[1][1]},{rows[1][2]}", f"2,{rows[3][1]},{rows[3][2]}"]
    assert "knows none of the items to exclude" in cli(*ask, "--exclude=nothing")[2]
    assert "some of the items to exclude: typo." in cli(*ask, f"--exclude={top},typo")[2]
    assert cli(*ask, "--exclude=missing.txt")[0] == 2
    unnamed = rj.train(rj.TrainConfig(model="popularity", name_column="none"), shop).model
    assert unnamed.recommend([top]).column_names == ["rank", "item", "score"]
