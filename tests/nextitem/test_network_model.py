"""A user's own network, loss and optimiser, through public names alone."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pyarrow as pa
import pytest
from made_up_sessions import SMALL, counting_sessions
from pyarrow import csv

import recsys_jax as rj

SESSIONS = counting_sessions(0, 400)
DATA = pa.table(
    {"session": SESSIONS.session_of_events(), "item": [f"i{n}" for n in SESSIONS.items]}
)
QUICK = SMALL | {"epochs": 3}


class Mixing(nn.Module):
    """Embeds the items, and then does what `mix` says."""

    size: int
    mix: object = None
    width: int = 16

    @nn.compact
    def __call__(self, items, train=False):
        x = nn.Dropout(0.1, deterministic=not train)(nn.Embed(self.size, self.width)(items))
        return self.mix(self, x, train) if self.mix else x


class Tied(Mixing):
    def item_table(self):
        return self.variables["params"]["Embed_0"]["embedding"]


def hinge(target, others):
    return jax.nn.relu(1 + others - target).mean()


def train(model, **settings):
    return rj.train(rj.TrainConfig(model=model, **QUICK | settings), DATA)


@pytest.fixture(scope="module")
def mine():
    def with_positions(module, x, _):  # Its weights fix the length.
        return nn.Dense(16)(x + module.param("positions", nn.initializers.zeros, x.shape))

    optimizer = optax.chain(optax.add_noise(1e-9, 0.5, key=0), optax.adamw(0.03))
    return rj.network_model(
        "mine", lambda n: Tied(n, with_positions), loss=hinge, optimizer=optimizer
    )


def test_it_is_trained_saved_and_loaded_with_the_same_model(mine, tmp_path, monkeypatch):
    monkeypatch.setattr("recsys_jax.runs.workers.CHECKPOINT_SECONDS", 0)
    result = rj.train(rj.TrainConfig(model=mine, **QUICK), DATA, out=tmp_path)
    best = result.model.recommend(["i1", "i4"])
    assert best["item"][0].as_py() == "i7"
    assert rj.load_model(tmp_path, model=mine).recommend(["i1", "i4"]) == best
    assert result.model.recommend(["i9"] * 99 + ["i1"] * 63) == result.model.recommend(["i1"] * 63)
    assert csv.read_csv(tmp_path / "training_history.csv")["epoch"].to_pylist() == [1, 2, 3]
    assert (tmp_path / "training_history.png").exists()
    assert any("mine was still improving" in text for text in result.summary["warnings"])
    for other, words in (
        (None, r"load_model\(folder, model=mine\)"),
        (rj.network_model("other", Mixing), "of that name"),
        (rj.network_model("mine", Mixing), "do not fit"),
    ):
        with pytest.raises(rj.InputError, match=words):
            rj.load_model(tmp_path, model=other)


def test_a_study_takes_it_on_the_portable_engine_and_adds_the_output_layer():
    model = rj.network_model("last", Mixing, loss=hinge, negatives=8)
    settings = {"fractions": [0.5, 1], "losses": ["bpr", "cross_entropy"], "learning_rate": 0.05}
    config = rj.SaturationConfig(models=[model], engine="portable", **QUICK | settings)
    results = rj.saturation(config, DATA).results.to_pydict()
    assert results["loss"] == ["own", "own"]
    assert min(results["accuracy"]) > 0.6


@pytest.mark.slow
def test_sasrec_is_a_network_model_like_any_other():
    from made_up_sessions import fitted, training_for

    own = rj.network_model("own", lambda size: rj.nextitem.SasRec(size, 6))
    found = own.fit(training_for("sasrec", SESSIONS)).arrays()
    np.testing.assert_equal(found, fitted("sasrec").arrays())


@pytest.mark.parametrize(
    ("mix", "words"),
    [
        (lambda _, x, train: x + x.mean(axis=0), "later items"),
        (lambda _, x, train: nn.Conv(16, (3,))(x), "later items"),
        (lambda _, x, train: x + train * jnp.roll(x, -1, axis=0), "later items"),
        (
            lambda m, x, train: x + m.param("gate", nn.initializers.zeros, ()) * x[::-1],
            "later items",
        ),
        (lambda _, x, train: nn.BatchNorm(not train)(x), "LayerNorm"),
        (lambda _, x, train: x[-1], r"features \[T, F\]"),
        (lambda _, x, train: x + nn.Embed(20, 16)(jnp.arange(len(x))), "63 positions"),
    ],
)
def test_a_module_that_cannot_be_trained_honestly_is_refused(mix, words):
    with pytest.raises(rj.InputError, match=words):
        train(rj.network_model("bad", lambda size: Mixing(size, mix)))


def test_a_variant_of_a_built_in_network_is_checked_too():
    class Pooled(rj.nextitem.Gru):
        def __call__(self, items, train=False, recur=None):
            found = super().__call__(items, train, *filter(None, [recur]))
            return found + found.mean(axis=0)

    with pytest.raises(rj.InputError, match="later items"):
        train(rj.network_model("bad", lambda size: Pooled(size, 4, 4)))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"build": lambda size: Tied(size + 1)}, "a row for each item"),
        ({"build": Mixing(40)}, "is a function"),
        ({"build": lambda size: Mixing}, "flax.linen module"),
        ({"loss": lambda target, others: others - target}, "one number"),
        ({"loss": "bpr"}, "is a function"),
        ({"optimizer": optax.adam}, "optax transformation"),
        ({"negatives": 5}, "goes with"),
        ({"name": "gru"}, "name other than"),
    ],
)
def test_a_mistaken_argument_is_named(arguments, words):
    with pytest.raises(rj.InputError, match=words):
        train(rj.network_model(**{"name": "bad", "build": Mixing} | arguments))


def test_a_name_that_was_free_before_a_built_in_model_took_it_stays_free():
    assert rj.custom_model("sasrec", lambda *_: None).name == "sasrec"


@pytest.mark.parametrize("setting", ["learning_rate", "hidden_size", "negatives"])
def test_a_grid_over_a_setting_that_cannot_reach_the_model_is_refused(setting):
    own = rj.network_model("own", Mixing, loss=hinge, optimizer=optax.adam(0.1))
    with pytest.raises(rj.InputError, match=r"no setting of the --models.*epochs"):
        rj.evaluate(rj.EvaluateConfig(models=[own], grid={setting: [1, 2]}), DATA)


def test_a_saved_one_is_scored_when_its_code_is_given(tmp_path):
    own = rj.network_model("own", Mixing)
    train(own).model.save(tmp_path)
    with pytest.raises(rj.InputError, match=r"models=\[mine\]"):
        rj.evaluate(rj.EvaluateConfig(model_dir=tmp_path), DATA)
    config = rj.EvaluateConfig(model_dir=tmp_path, models=[own], k=4, **QUICK)
    results = rj.evaluate(config, DATA.slice(0, len(DATA) * 9 // 10)).results
    assert results["model"].to_pylist() == ["own", "own (saved)"]
    assert results["accuracy"][1].as_py() > 0.5  # Chance is 0.1.
