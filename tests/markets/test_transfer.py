import csv
import dataclasses
import json

import numpy as np
import pytest

from recsys_jax import TransferConfig, api
from recsys_jax.datasets.sessions import Sessions
from recsys_jax.errors import DivergedError
from recsys_jax.nextitem import splits
from recsys_jax.nextitem.models import MODELS, baselines, lstm
from recsys_jax.nextitem.protocol import FitInputs
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.studies.markets.transfer import STUDY
from recsys_jax.studies.markets.transfer.gains import Gain

COUNTS = MODELS["markov_last"]
QUICK = {"target": "home", "models": "markov_last", "validation_share": 0.5, "centroid": False}


def study(data, **settings):
    return api.execute(STUDY, TransferConfig(**QUICK | settings), [data], ReadOptions(), None)


def rows_of(result, **wanted):
    rows = result.results.to_pylist()
    return [row for row in rows if all(row[name] == value for name, value in wanted.items())]


def as_set(sessions):
    return {tuple(sessions[n]) for n in range(len(sessions))}


@dataclasses.dataclass(frozen=True)
class Remembering:
    """A stand-in for a network. It counts, and fine-tuning adds to the counts."""

    sessions: Sessions
    size: int

    def arrays(self):
        after = self.sessions.item_counts(self.size)
        embedding = np.column_stack([np.cos(after), np.sin(after)])
        return {
            "items": self.sessions.items,
            "offsets": self.sessions.offsets,
            "embedding": embedding,
        }

    def rank(self, carts, k, allowed):
        scorer = COUNTS.fit(FitInputs(sessions=self.sessions, catalogue_size=self.size))
        return scorer.rank(carts, k, allowed)


@pytest.fixture
def fits(monkeypatch):
    """Puts the stand-in in the place of the LSTM, and lists each fit's sessions and start."""
    seen = []

    def fit(training):
        start = training.start and restore(training.start, None).sessions
        seen.append((as_set(training.sessions), start and as_set(start)))
        earlier = [start] if start else []
        return Remembering(
            Sessions.concatenate([*earlier, training.sessions]), training.catalogue_size
        )

    def restore(arrays, settings):
        return Remembering(Sessions(arrays["items"], arrays["offsets"]), len(arrays["embedding"]))

    monkeypatch.setattr(
        lstm, "LSTM", dataclasses.replace(MODELS["lstm"], fit=fit, restore=restore, job=None)
    )
    return seen


def test_the_ranking_weighs_habits_and_size_and_the_measures_are_judged(data_of, neighbours):
    result = study(data_of(neighbours), sources="all", fractions=0.2)
    assert result.summary["ranking"] == ["twin", "small twin", "loud"]
    (own,) = rows_of(result, strategy="own")
    pooled = {row["source"]: row for row in rows_of(result, strategy="pooled")}
    sizes = {"twin": 410, "small twin": 20, "loud": 3010, "all": 3420}
    assert {source: row["sessions"] for source, row in pooled.items()} == sizes
    for row in pooled.values():
        assert row["gain"] == pytest.approx(row["accuracy"] - own["accuracy"])
        assert row["gain_low"] < row["gain"] < row["gain_high"]
    judged = {row["measure"]: row for row in result.summary["measures"]}
    assert set(judged) == {"predicted_gain", "frequency", "transitions", "overlap", "size"}
    best, size = judged["predicted_gain"], judged["size"]
    assert (best["rank_correlation"], best["accuracy_lost"]) == (1, 0)
    assert (size["rank_correlation"], size["first_choice"]) == (-0.5, "loud")
    assert size["accuracy_lost"] == pytest.approx(pooled["twin"]["gain"] - pooled["loud"]["gain"])
    answer = " ".join(result.presentation.answer)
    assert "Borrowing hurts markov_last in home: pooled with loud" in answer
    assert "Borrowing helps markov_last in home" in answer


def test_a_source_alone_is_tried_at_equal_sizes(data_of, neighbours):
    data = data_of(neighbours)
    result = study(data, sources=["twin", "small_twin"], fractions=[0.1, 0.2, 1])
    for source, sizes in {"home": [5, 10, 50], "twin": [5, 10, 50], "small twin": [5, 10]}.items():
        rows = [row for row in rows_of(result, source=source) if row["strategy"] != "pooled"]
        assert [row["sessions"] for row in rows] == sizes
    assert any("stop early: small twin (10)" in text for text in result.summary["warnings"])
    (row,) = rows_of(study(data, sources="small twin", fractions=1), strategy="source_only")
    assert (row["fraction"], row["sessions"]) == (0.2, 10)
    assert row["gain"] == rows_of(result, source="small twin", strategy="source_only")[1]["gain"]


def test_recommendations_keep_to_the_targets_catalogue(data_of, walks):
    """The source's best sellers would fill every list, and the target sells none of them."""
    other = walks(10, 1, 1, items=5) + walks(500, 1, 2, first_item=5, items=10)
    data = data_of({"home": walks(100, 1, 0, items=5), "other": other})
    for row in rows_of(study(data, fractions=1, models=["popularity", "markov"])):
        assert row["coverage"] in (pytest.approx(0.8), 1)


def test_no_targets_validation_reaches_any_training(data_of, walks, fits):
    markets = {name: walks(60, 1, seed, length=30) for seed, name in enumerate("abcd")}
    study(data_of(markets), target=["a", "b"], models="lstm", centroid=True, fractions=1, repeats=2)
    everything = {tuple(session) for some in markets.values() for session in some}
    assert len(everything) == 240

    def held_out(repeat):
        chosen = {
            m: splits.random_split(data_of({m: markets[m]}), m, 0.5, 0, repeat).validation
            for m in "ab"
        }
        return {tuple(markets[m][n]) for m, some in chosen.items() for n in some}

    for repeat in range(2):  # The network for the centroid.
        assert (everything - held_out(repeat), None) in fits[:2]
    assert any(start for _, start in fits)
    for sessions, start in fits:
        assert any((sessions | (start or set())).isdisjoint(held_out(r)) for r in range(2))


@pytest.mark.parametrize("repeat", [0, 1])
def test_no_targets_validation_reaches_a_choice(data_of, neighbours, walks, fits, repeat):
    changed = {name: list(sessions) for name, sessions in neighbours.items()}
    for target in ("home", "twin"):
        own = data_of({target: changed[target]})
        held_out = splits.random_split(own, target, 0.5, 0, repeat).validation
        for n, session in zip(held_out, walks(len(held_out), 7, 9, 20, length=5), strict=True):
            changed[target][n] = session
    settings = {"target": ["home", "twin"], "centroid": True, "repeats": 2, "strategies": "own"}
    before, after = (
        study(data_of(markets), fractions=1, **settings).summary["choices"]
        for markets in (neighbours, changed)
    )
    for old, new in zip(before, after, strict=True):
        assert (old == new) == (old["repeat"] == repeat)


def test_fine_tuning_starts_from_the_whole_source(data_of, neighbours, fits):
    result = study(data_of(neighbours), sources="twin", models=["lstm", "markov_last"])
    (tuned,) = rows_of(result, strategy="fine_tuned")
    (pooled,) = rows_of(result, strategy="pooled", model="lstm")
    assert (tuned["model"], tuned["fraction"], tuned["sessions"]) == ("lstm", 1, 450)
    assert tuned["accuracy"] == pooled["accuracy"] and tuned["mrr"] == pooled["mrr"]
    ((sessions, start),) = [fit for fit in fits if fit[1]]
    assert start == set(map(tuple, neighbours["twin"])) and sessions < set(
        map(tuple, neighbours["home"])
    )
    assert len(rows_of(result, strategy="pooled", model="markov_last")) == 10
    assert any("not for markov_last" in note for note in result.presentation.notes)


def test_repeats_that_share_validation_sessions_do_not_narrow_the_interval(
    data_of, neighbours, monkeypatch
):
    def fit_on_the_source(training):  # So that every repeat scores the same two models.
        lists = neighbours["twin"] if len(training.sessions) > 400 else [[0, 0]]
        return COUNTS.fit(dataclasses.replace(training, sessions=Sessions.from_lists(lists)))

    monkeypatch.setattr(baselines, "MARKOV", dataclasses.replace(COUNTS, fit=fit_on_the_source))
    settings = {"sources": "twin", "strategies": "pooled", "fractions": 1, "validation_share": 0.95}
    one, five = (
        study(data_of(neighbours), models="markov", repeats=repeats, **settings).summary["gains"][0]
        for repeats in (1, 5)
    )
    assert five["repeats"] == 5
    assert five["high"] - five["low"] == pytest.approx(one["high"] - one["low"], rel=0.2)


def test_divergence_is_a_result(data_of, neighbours, monkeypatch):
    def diverge(training):
        raise DivergedError("the loss turned nan")

    monkeypatch.setattr(lstm, "LSTM", dataclasses.replace(MODELS["lstm"], job=None, fit=diverge))
    result = study(data_of(neighbours), models=["lstm", "markov_last"], centroid=True, fractions=1)
    assert {(row["model"], row["status"]) for row in rows_of(result)} == {
        ("lstm", "diverged"),
        ("markov_last", "ok"),
    }
    assert result.summary["choices"][0]["chosen_by"] == "frequency"


def test_a_real_network_borrows_from_a_twin(data_of, neighbours):
    settings = {"models": "lstm", "epochs": 8, "learning_rate": 0.02, "fractions": 0.2}
    result = study(data_of(neighbours), sources="twin", **settings)
    for strategy in ("pooled", "fine_tuned"):
        assert rows_of(result, strategy=strategy)[0]["gain_low"] > 0.1


def test_the_command_draws_a_panel_a_target_and_resumes(cli, csv_of, neighbours, walks, tmp_path):
    out, path = tmp_path / "run", csv_of(neighbours | {"apart": walks(9, 1, 0, 50)})
    flags = "--target=HOME,twin", "--models=markov_last", "--nocentroid", "--validation_share=0.25"
    command = "transfer", f"--data={path}", f"--out={out}", "--fractions=0.5,1", *flags
    status, printed, progress = cli(*command)
    assert status == 0 and "twin ranks first" in printed
    assert "home has no item in common with apart" in progress
    summary = json.loads((out / "summary.json").read_text())
    assert (
        summary["ranking"] == summary["rankings"]["home"] and "home" in summary["rankings"]["twin"]
    )
    first = (out / "results.csv").read_text()
    columns = "target source strategy model repeat fraction sessions accuracy coverage novelty"
    assert next(csv.reader(first.splitlines()))[:10] == columns.split()
    assert len(json.loads((out / "report.json").read_text())["figures"][0]["panels"]) == 2
    assert (out / "figure7_transfer.png").exists()
    assert "so far" not in cli(*command)[2]
    assert (out / "results.csv").read_text() == first


@pytest.mark.parametrize(
    ("settings", "trained"),
    [
        ({"models": "markov_last"}, False),
        ({"models": "lstm"}, True),
        ({"models": "lstm", "sources": "twin"}, False),
        ({"models": "lstm", "sources": "all", "strategies": "pooled"}, False),
    ],
)
def test_the_centroids_network_is_trained_only_when_needed(
    data_of, neighbours, fits, settings, trained
):
    result = study(data_of(neighbours), centroid=None, fractions=1, **settings)
    assert ("centroid" in result.summary["choices"][0]["sources"][0]) == trained
    assert bool(fits) == (settings["models"] == "lstm")


def test_pooled_stops_early_on_the_targets_sessions(data_of, neighbours, monkeypatch):
    seen = []

    def fit(training):
        seen.append(training)
        return COUNTS.fit(FitInputs(sessions=training.sessions, catalogue_size=40))

    monkeypatch.setattr(lstm, "LSTM", dataclasses.replace(MODELS["lstm"], job=None, fit=fit))
    study(data_of(neighbours), models="lstm", converge=True, sources="loud", strategies="pooled")
    own, pooled = sorted(seen, key=lambda training: len(training.sessions))
    assert (own.watched, len(pooled.watched), len(pooled.sessions)) == (None, 5, 3045)
    assert as_set(pooled.watched) == as_set(own.sessions) - as_set(pooled.sessions)


def test_all_targets_means_those_that_are_large_enough(data_of, neighbours):
    result = study(data_of(neighbours), target="all", fractions=1, strategies="own")
    assert [row["target"] for row in rows_of(result)] == ["home", "loud", "twin"]
    assert any("sources only: small twin" in text for text in result.summary["warnings"])


@pytest.mark.parametrize(
    ("first_items", "flags", "cause"),
    [
        ([0], ["--target=m0"], "single market"),
        ([0, 0], [], "--target: m0, m1"),
        ([0, 0], ["--target=m0", "--validation_share=0.2", "--k=40"], "Lower --k"),
        ([0, 50], ["--target=m0", "--validation_share=0.2"], "m0 has no item in common with m1"),
        ([0, 0], ["--target=m0", "--sources=m0"], "cannot borrow from itself"),
        (
            [0, 0],
            ["--target=m0", "--strategies=fine_tuned", "--models=markov"],
            "only for networks",
        ),
    ],
)
def test_unusable_input_is_refused(cli, csv_of, walks, tmp_path, first_items, flags, cause):
    path = csv_of({f"m{n}": walks(100, 1, n, first) for n, first in enumerate(first_items)})
    status, _, message = cli("transfer", f"--data={path}", f"--out={tmp_path / 'run'}", *flags)
    assert status == 2 and cause in message
    assert not (tmp_path / "run").exists()


def test_a_gain_too_small_to_matter_is_neither_help_nor_harm():
    ends = [(0.0002, 0.0008), (0.0006, 0.002), (-0.002, -0.0006), (-0.002, -0.0002)]
    verdicts = [Gain(1, 50, 0.2, 0.2, (low + high) / 2, low, high).verdict for low, high in ends]
    assert verdicts == ["negligible", "helps", "hurts", "unclear"]


def test_the_papers_claims_are_answered_with_intervals(data_of, neighbours):
    result = study(data_of(neighbours), strategies=["source_only"], fractions=[1])
    similar, own = result.summary["claims"]
    assert similar["low"] < similar["ours"] < similar["high"]
    assert (similar["verdict"], "--centroid" in similar["note"]) == ("cannot tell", True)
    assert own["verdict"] == "cannot tell"  # The twin is as good as home.
    assert not any("expects" in sentence for sentence in result.summary["answer"])
    apart = study(data_of(neighbours), strategies=["source_only"], fractions=[1], sources="loud")
    assert apart.summary["answer"][-1].endswith("""beats a source's", holds.""")
