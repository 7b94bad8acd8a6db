import numpy as np
import pytest
from sufficiency.made_up_shops import DAY, START, orders, pairs, study

from recsys_jax.errors import InputError
from recsys_jax.readers.loading import load_sessions
from recsys_jax.studies.data_size.sufficiency import subsets

RNG = np.random.default_rng(0)
TIMES = START + DAY * RNG.permutation(1100)
CUSTOMERS = RNG.integers(200, size=1100)


@pytest.fixture(scope="module")
def shop():
    return load_sessions(pairs(1100, 50, time=TIMES, customer=CUSTOMERS))


@pytest.mark.parametrize("split", ["random", "temporal"])
def test_customers_leave_whole_and_for_good(shop, split):
    drawn = subsets.reduce(shop, "customers", split, 1 / 11, 0, 0)
    before = set()
    for fraction in (0.1, 0.5, 1):
        kept = drawn.fraction(fraction)
        stayed = set(shop.customers[kept])
        gone = set(shop.customers[np.setdiff1d(drawn.training, kept)])
        assert before < stayed
        assert not stayed & gone
        assert 1000 * fraction - 15 < len(kept) <= 1000 * fraction
        assert drawn.customers(len(kept)) == len(stayed)
        marked = drawn.stayed(drawn.validation, fraction)
        assert not gone & set(shop.customers[drawn.validation[marked]])
        assert not stayed & set(shop.customers[drawn.validation[~marked]])
        before = stayed


@pytest.mark.parametrize("way", ["sessions", "customers", "recency"])
def test_a_temporal_split_trains_on_the_past(shop, way):
    first, second = (subsets.reduce(shop, way, "temporal", 1 / 11, 0, r) for r in range(2))
    assert shop.times[first.training].max() < shop.times[first.validation].min()
    assert (len(first.training), len(first.validation)) == (1000, 100)
    assert np.array_equal(first.fraction(0.5), second.fraction(0.5)) == (way == "recency")


def test_a_window_keeps_the_newest(shop):
    drawn = subsets.reduce(shop, "recency", "temporal", 1 / 11, 0, 0)
    assert sorted((shop.times[drawn.fraction(0.1)] - START) / DAY) == list(range(900, 1000))
    assert (drawn.days(100), drawn.days(1000)) == (100, 1000)


def test_a_window_is_found_in_sessions_and_no_number_of_days_is_named():
    # Ten orders a day, and an item is learnt once seen: 95% of 100 items take 300 orders.
    result = study(
        pairs(3300, 100, time=START + DAY // 10 * np.arange(3300)), reduce_by="recency", repeats=1
    )
    (verdict,) = result.summary["verdicts"]
    assert result.summary["split"] == "temporal"
    assert verdict["enough_interval"][0] <= 300 <= verdict["enough_interval"][1] < 600
    assert result.results["days"].to_pylist() == [15, 30, 60, 90, 180, 300]
    assert "day" not in f"{result.summary} {result.presentation}".lower()


@pytest.mark.parametrize("way", ["sessions", "customers", "recency"])
def test_no_order_of_the_first_validation_date_is_trained_on(way):
    data = load_sessions(
        pairs(1100, 50, time=START + DAY * (np.arange(1100) // 300), customer=CUSTOMERS)
    )
    drawn = subsets.reduce(data, way, "temporal", 1 / 11, 0, 0)
    assert (len(drawn.training), len(drawn.validation)) == (900, 200)


def test_all_spellings_of_a_customer_leave_together():
    spelt = [f"{'Cc'[index % 2]}{one}@shop.example" for index, one in enumerate(CUSTOMERS)]
    result = study(pairs(1100, 10, customer=spelt), reduce_by="customers", repeats=1)
    assert 190 < result.summary["verdicts"][0]["all_customers"] <= 200


def test_those_who_left_are_served_worse_when_tastes_are_personal():
    owner = np.random.default_rng(1).integers(150, size=2200)
    result = study(orders(owner, owner + 1000, customer=owner), reduce_by="customers")
    rows = result.results.to_pylist()
    assert all(row["accuracy_stayed"] == 1 for row in rows)
    assert all(row["accuracy_left"] == (0 if row["fraction"] < 1 else None) for row in rows)
    assert "those who left are served worse" in result.presentation.answer[0]
    assert result.summary["verdicts"][0]["enough_customers"] == pytest.approx(142, abs=5)


def test_those_who_left_lose_nothing_when_tastes_are_shared():
    result = study(pairs(1100, 10, customer=CUSTOMERS), reduce_by="customers", fractions=[0.3, 0.5])
    assert "+0.000 (+0.000 to +0.000), which chance could explain" in result.presentation.answer[0]


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"time": TIMES}, {"reduce_by": "customers"}, "customer column.*--customer_column"),
        ({"customer": [""] * 1100}, {"reduce_by": "customers"}, "--customer_column"),
        ({"customer": ["C7"] * 1100}, {"reduce_by": "customers"}, "no whole customer"),
        ({"customer": CUSTOMERS}, {"reduce_by": "recency"}, "time column.*--time_column"),
        ({}, {"split": "temporal"}, "--split=temporal needs a time column"),
        ({"time": [START] * 1100}, {"split": "temporal"}, "the same time"),
        ({"time": TIMES}, {"reduce_by": "recency", "split": "random"}, "Leave out --split"),
    ],
)
def test_what_is_missing_is_named(columns, settings, message):
    with pytest.raises(InputError, match=message):
        study(pairs(1100, 10, **columns), **settings)


def test_sessions_without_a_time_or_a_customer_are_owned_up_to():
    times = [str(time) if index >= 110 else "" for index, time in enumerate(TIMES)]
    customers = [f"c{one}" if index % 4 else "" for index, one in enumerate(CUSTOMERS)]
    table = pairs(1100, 10, time=times, customer=customers)
    summary = study(table, reduce_by="customers", split="temporal", repeats=1).summary
    assert summary["verdicts"][0]["all_sessions"] == 900
    for text in ("110 of 1,100 sessions have no time, so", "275 of 1,100 sessions name no cust"):
        assert any(text in warning for warning in summary["warnings"])
