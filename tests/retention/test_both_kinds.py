"""A period is called safe only if it is so for a recommender that uses a customer's past, too."""

import dataclasses

import numpy as np
import pytest
from made_up_regulars import regulars

import recsys_jax as rj
from recsys_jax.studies.data_size.retention import replay

SHOP = regulars()[0]
QUICK = rj.RetentionConfig(periods=1, days=30, k=2, tolerance=0.15)


@pytest.mark.slow
def test_a_window_that_only_counts_can_bear_is_not_called_safe():
    both, alone = (rj.retention(dataclasses.replace(QUICK, models=m), SHOP) for m in ((), "counts"))
    assert alone.summary["recommended_days"] == {"window": 30, "aggregate": 30}
    assert "earlier orders was not tried" in alone.summary["answer"][-1]
    nothing = {"window": None, "aggregate": None}
    assert (both.summary["recommended_days"], both.summary["commands"]) == (nothing, {})
    assert both.summary["recommended_days_by_kind"] == {
        "cart_only": alone.summary["recommended_days"],
        "with_the_past": nothing,
    }
    # One fit serves both models, and gives what `counts` gives by itself.
    rows = both.results.to_pylist()
    assert [row for row in rows if row["model"] == "counts"] == alone.results.to_pylist()
    plain, personal = (
        r["accuracy"] for r in rows if (r["policy"], r["group"]) == ("all", "everyone")
    )
    (cost,) = both.summary["not_linking"]
    assert cost["change"] == pytest.approx(plain / personal - 1) and cost["change_high"] < -0.3
    text = " ".join(both.summary["answer"])
    for words in ("only at the cart: keep 30 days", "earlier orders: no period", "not linked"):
        assert words in text


def test_both_kinds_are_replayed_where_customers_come_back():
    once = SHOP.set_column(2, "customer_id", SHOP["order_id"])
    for table, models in [
        (SHOP, ("counts", "personal")),
        (SHOP.drop("customer_id"), ("counts",)),
        (once, ("counts",)),
    ]:
        assert replay.prepare(QUICK, [table], rj.ReadOptions()).config.models == models


def test_each_kind_gets_its_verdict_and_no_group_repeats_everyones_warning():
    result = rj.retention(
        dataclasses.replace(QUICK, models=("markov_last", "most_bought"), days=(10, 150)), SHOP
    )
    assert result.summary["recommended_days_by_kind"]["with_the_past"]["window"] == 150
    heavy = [
        text for text in result.summary["warnings"] if "deleted" in text and "(most_bought)" in text
    ]
    assert len(heavy) == 1 and "everyone" in heavy[0] and "returning" not in heavy[0]
    assert result.presentation.figures[0].same_scale


def test_a_sample_of_the_predictions_widens_the_interval_and_keeps_the_groups():
    config = dataclasses.replace(QUICK, models="most_bought", period_days=90)
    whole, some = (
        rj.retention(dataclasses.replace(config, most_predictions=n), SHOP) for n in (9000, 1000)
    )
    rows = [
        [r for r in one.results.to_pylist() if r["policy"] == "window"] for one in (whole, some)
    ]
    (every, *_), (drawn, *_, new, returning) = rows
    assert every["predictions"] > 2000 and drawn["predictions"] == 1000
    assert new["predictions"] + returning["predictions"] == 1000
    assert returning["change"] < -0.5 < new["change"]
    assert drawn["change_low"] < every["change"] < drawn["change_high"]
    assert np.subtract(*(r["change_high"] - r["change_low"] for r in (drawn, every))) > 0


def test_a_group_that_is_hardly_predicted_with_all_data_is_called_so():
    result = rj.retention(dataclasses.replace(QUICK, models="most_bought", period_days=90), SHOP)
    row = result.presentation.tables[1].rows[0]
    assert (row["new customers"], row["new items"]) == ("hardly predicted", "too few")
