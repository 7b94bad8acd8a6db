"""No model is scored on what it saw."""

import json

import chex
import numpy as np
import pyarrow as pa
import pytest

import recsys_jax as rj
from recsys_jax.datasets import copies
from recsys_jax.datasets.sessions import Sessions
from recsys_jax.nextitem import splits
from recsys_jax.studies import fits, session_inputs

HOUR, START = 3600.0, 1.7e9


def orders(count, seed=0, first=0):
    """(time, items), with nothing to learn: only a leak predicts them."""
    rng = np.random.default_rng(seed)
    return [
        (START + HOUR * (first + n), rng.integers(400, size=rng.integers(2, 7)).tolist())
        for n in range(count)
    ]


def table(some, prefix="s", **more):
    rows = [
        {"session_id": f"{prefix}{n}", "item_id": f"p{item}", "time": time + at}
        | {name: values[n] for name, values in more.items()}
        for n, (time, items) in enumerate(some)
        for at, item in enumerate(items)
    ]
    return pa.Table.from_pylist(rows)


def prefixes(some):
    return [(time, items[:end]) for time, items in some for end in range(2, len(items) + 1)]


def evaluate(data, **flags):
    return rj.evaluate(rj.EvaluateConfig(**{"models": "markov_last", "k": 4} | flags), data)


def accuracy(result):
    return max(result.results["accuracy"].to_pylist())


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    rj.train(rj.TrainConfig(model="markov_last"), table(orders(300))).model.save(folder)
    return folder


@pytest.mark.parametrize("repeated", [lambda some: some * 2, prefixes])
@pytest.mark.parametrize("split", splits.KINDS)
def test_copies_stay_on_one_side_of_every_split(repeated, split):
    data = table(repeated(orders(300)))
    result = evaluate(data, split=split, validation_share=0.3)
    assert accuracy(result) < 0.05
    assert any("are copies" in text for text in result.summary["warnings"])
    config = rj.SaturationConfig(models="markov_last", split=split, fractions=1)
    assert accuracy(rj.saturation(config, data)) < 0.05


def test_copies_do_not_narrow_an_interval():
    some = orders(300)
    once, thrice = (evaluate(table(some * n), split="temporal").results for n in (1, 3))
    assert thrice["accuracy_high"][0].as_py() == pytest.approx(once["accuracy_high"][0].as_py())


def test_a_source_lends_no_copy_of_the_targets_validation():
    some = orders(300)
    data = table(some * 2, market=["home"] * 300 + ["other"] * 300)
    config = rj.TransferConfig(target="home", models="markov_last", fractions=1)
    assert accuracy(rj.transfer(config, data)) < 0.1


@pytest.mark.parametrize("seed", range(5))
def test_copies_are_those_that_a_comparison_of_every_pair_finds(seed):
    rng = np.random.default_rng(seed)
    lists = [rng.integers(30, size=5).tolist() for _ in range(40)]
    chosen = rng.integers(40, size=90)
    lists = [lists[n][: rng.integers(2, 6)] for n in chosen]
    times = np.where(rng.random(90) < 0.1, np.nan, chosen + 100 * (rng.random(90) < 0.2))
    persons = (rng.random(90) < 0.2).astype(int)
    found = copies.originals(Sessions.from_lists(lists), times, persons)
    keys = list(zip(times.tolist(), persons, lists, strict=True))
    same = [
        [a is b or (a[0] - b[0] == 0 and a[1] == b[1] and a[2][:2] == b[2][:2]) for b in keys]
        for a in keys
    ]
    chex.assert_trees_all_equal(found[:, None] == found, np.array(same))


def test_equal_orders_of_a_cafe_on_one_day_or_on_no_day_are_not_copies():
    rng = np.random.default_rng(0)
    sessions = Sessions.from_lists(rng.integers(6, size=(2000, 2)).tolist())
    for times in (86_400.0 * rng.integers(30, size=2000), np.arange(2000.0), None):
        assert (copies.originals(sessions, times, None) == np.arange(2000)).all()


def test_copies_of_the_test_file_are_not_learned_from():
    some = orders(300)
    result = evaluate(table(some), test_data=table(prefixes(some[200:]), "renamed"))
    assert accuracy(result) < 0.05
    assert any("100 of 300 sessions of --data" in text for text in result.summary["warnings"])
    with pytest.raises(rj.InputError, match="nothing is left to learn from"):
        evaluate(table(some), test_data=table(some, "renamed"))
    later = [(time + 1000 * HOUR, items) for time, items in some]
    assert accuracy(evaluate(table(some), test_data=table(later, "again"))) > 0.5


def test_a_saved_model_is_scored_on_later_sessions_alone(saved):
    seen, later = orders(300)[100:], orders(120, seed=1, first=300)
    with pytest.raises(rj.InputError, match="only 1 of the 201 to score"):
        evaluate(table(seen + later[:1]), models=(), model_dir=saved)
    mixed, clean = (evaluate(table(s), models=(), model_dir=saved) for s in (seen + later, later))
    for name in ("predictions", "accuracy", "mrr"):
        assert mixed.results[name] == clean.results[name]
    with pytest.raises(rj.InputError, match="only 0 of the"):
        evaluate(table(orders(300)), model_dir=saved)
    both = evaluate(table(orders(300)), model_dir=saved, test_data=table(later, "later"))
    assert "cannot be told" in both.summary["answer"][0]


def test_a_saved_model_records_a_fingerprint_and_a_time_and_no_more(saved):
    record = json.loads((saved / "model.json").read_text())["config"]["trained_on"]
    time, items = orders(300)[-1]
    assert record == {
        "fingerprints": record["fingerprints"][:1],
        "last_time": time + len(items) - 1,
    }


def test_a_test_file_whose_ids_match_nothing_stops(saved):
    test = table(orders(50, first=300))
    test = test.set_column(1, "item_id", pa.array([s.upper() for s in test[1].to_pylist()]))
    for flags in ({}, {"models": (), "model_dir": saved}):
        with pytest.raises(rj.InputError, match=r"ids such as 'P\d+', against 'p\d+'"):
            evaluate(table(orders(300)), test_data=test, **flags)


def test_no_verdict_is_given_at_a_k_that_covers_the_catalogue():
    data = table([(time, [item % 9 for item in items]) for time, items in orders(300)])
    assert "top-4 accuracy" in evaluate(data, k=[4, 20]).summary["answer"][0]
    assert "no model can be judged" in evaluate(data, k=9).summary["answer"][0]
    with pytest.raises(rj.InputError, match="Lower --k"):
        rj.retention(rj.RetentionConfig(k=9, periods=1, period_days=2, days=2), data)


def test_copies_to_the_second_may_have_another_customer():
    data = table(orders(300) * 2, customer_id=range(1, 601))
    assert accuracy(evaluate(data, validation_share=0.3)) < 0.05


def test_copies_do_not_decide_the_ranking_of_sources():
    some = orders(100)
    for home, other in ((some * 2, orders(100, 1, 500)), (some, some)):
        data = table(home + other, market=["home"] * len(home) + ["other"] * len(other))
        config = rj.TransferConfig(target="home", models="markov_last", fractions=1)
        (source,) = rj.transfer(config, data).summary["choices"][0]["sources"]
        assert abs(source["predicted_gain"]) < 0.03


def test_reading_is_for_a_test_table_beside_loaded_data():
    test = table(orders(100, 1, 500)).rename_columns(["session_id", "what", "time"])
    config = rj.EvaluateConfig(models="markov_last", k=4, test_data=test)
    data, reading = rj.load_sessions(table(orders(300))), rj.ReadOptions(item_column="what")
    assert rj.evaluate(config, data, reading=reading).summary["test_data"]["sessions"] == 100


def test_test_ratings_whose_items_match_nothing_stop():
    rows = [{"user": n // 10, "item": f"f{n % 17}", "rating": 1 + n % 5} for n in range(200)]
    test = pa.Table.from_pylist([row | {"item": row["item"].upper()} for row in rows])
    with pytest.raises(rj.InputError, match="match none"):
        rj.factorize(rj.FactorizeConfig(test_data=test), pa.Table.from_pylist(rows))


def test_a_network_is_not_stopped_by_copies_of_what_it_learns():
    data = rj.load_sessions(table(orders(300) * 2))
    (learner,) = session_inputs.learners_of(rj.TrainConfig(converge=True), ["gru"], 400)
    task = fits.FitTask(learner=learner, data=data, training=np.arange(600), seed=0, market="all")
    learned, watched = (set(part % 300) for part in fits._learned_and_watched(task))
    assert watched and len(learned) > 200 and not learned & watched
