"""`train --target` saves what `transfer` measured, and `transfer` says which command does so."""

import dataclasses
import json
import shlex

import numpy as np
import pytest

import recsys_jax as rj
from recsys_jax.nextitem import splits
from recsys_jax.studies.markets import inputs


@pytest.fixture(scope="module")
def markets(walks):
    """`home` sells the items 0 to 19. `wide` has those and 20 more, which are its best sellers."""
    wide = walks(150, 1, 1, items=20) + walks(300, 1, 2, first_item=20, items=20)
    return {"home": walks(60, 1, 0, items=20, length=3), "wide": wide}


@pytest.mark.parametrize("strategy", ["own", "source_only", "pooled"])
def test_the_model_recommends_only_the_targets_items(data_of, markets, strategy, tmp_path):
    data = data_of(markets)
    config = rj.TrainConfig(target="HOME", sources="wide", strategy=strategy, model="markov")
    rj.train(config, data).model.save(tmp_path)
    with pytest.warns(rj.UnknownItemsWarning):
        found = rj.load_model(tmp_path).recommend_many([[], *data.item_ids[:, None]], k=30)
    assert set(found["item"].to_pylist()) == set(data.item_ids[:20])


@pytest.mark.parametrize(("model", "strategy"), [("markov_last", "pooled"), ("lstm", "fine_tuned")])
@pytest.mark.slow
def test_train_fits_what_transfer_measured(data_of, markets, model, strategy, monkeypatch):
    """Given the sessions that `transfer` trained on, in its order, it ranks each target alike."""
    data = data_of(markets)
    flags = {"target": "home", "sources": "wide", "epochs": 2, "learning_rate": 0.03}
    config = rj.TransferConfig(
        **flags, models=model, strategies=strategy, fractions=1, validation_share=0.5
    )
    measured = rj.transfer(config, data).ranks[0].ranks
    split, shuffled = splits.random_split(data, "home", 0.5, 0, 0), inputs.shuffled
    monkeypatch.setattr(
        "recsys_jax.studies.markets.inputs.shuffled",
        lambda data, market, *more: (
            split.training if market == "home" else shuffled(data, market, *more)
        ),
    )
    trained = rj.train(rj.TrainConfig(**flags, model=model, strategy=strategy), data).model
    asked = [data.item_ids[data.sessions[n]] for n in split.validation]
    lists = trained.recommend_many([one[:end] for one in asked for end in (1, 2)])["item"]
    hits = np.reshape(lists, (-1, 4)) == np.concatenate([one[1:] for one in asked])[:, None]
    listed = np.isfinite(measured)  # In `transfer`, a tie counts against the target.
    assert listed.sum() > 5
    assert (hits.argmax(axis=1) + 1 == measured)[listed].mean() > 0.95


def test_a_market_too_small_to_validate_gets_a_command_that_runs(cli, csv_of, markets, tmp_path):
    path = csv_of(markets | {"lone": [[1, 2]]})
    status, out, _ = cli(
        "transfer", f"--data={path}", "--target=home,lone", f"--out={tmp_path / 'a'}"
    )
    assert (status, "could not be measured: home has 60 sessions" in out) == (0, True)
    advice = json.loads((tmp_path / "a" / "summary.json").read_text())["advice"][0]
    assert advice["command"] in out
    wanted = ["--target=home", "--sources=wide", "--strategy=pooled", "--model=counts"]
    words = shlex.split(advice["command"])[1:]
    assert words == ["train", f"--data={path}", *wanted]
    status, out, _ = cli(*words, "--model=markov_last", f"--out={tmp_path / 'b'}")
    assert (status, "recommends only its 20 items" in out) == (0, True)


def test_the_best_choice_is_own_where_borrowing_does_not_help(data_of, neighbours):
    config = rj.TransferConfig(target="home", models="markov_last", validation_share=0.8, seed=3)

    def advice(source):
        one = dataclasses.replace(config, sources=source, fractions=1)
        return rj.transfer(one, data_of(neighbours)).summary["advice"][0]["command"]

    assert advice("loud").endswith("--target=home --strategy=own --model=markov_last --seed=3")
    assert "--sources=twin --strategy=pooled" in advice("twin")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"sources": "wide"}, "need --target"),
        ({"target": "home", "market": "wide"}, "takes the place of --market"),
        ({"target": "all"}, "one --target"),
        ({"target": "home", "sources": "home"}, "cannot borrow from itself"),
        ({"target": "home", "strategy": "fine_tuned"}, "only for networks"),
    ],
)
def test_unusable_settings_are_refused(data_of, markets, flags, cause):
    with pytest.raises(rj.InputError, match=cause):
        rj.train(rj.TrainConfig(**flags), data_of(markets))
