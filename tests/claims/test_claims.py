"""Each claim's test on made-up results: it can give all three answers, and noise seldom passes."""

import collections
import itertools

import numpy as np
import pyarrow as pa
import pytest

from recsys_jax.errors import InputError
from recsys_jax.studies.claims import paper_a, paper_b
from recsys_jax.studies.claims.judging import FAILS, HOLDS, UNKNOWN, Claim, Evidence, judge

CLAIMS = {claim.name: claim for claim in (*paper_a.CLAIMS, *paper_b.CLAIMS)}
TEN, FIVE = np.arange(1, 11) / 10, np.array([0.05, 0.1, 0.2, 0.5, 1])
BETAS = np.linspace(0.01, 0.1, 19)
LEARNERS = {
    "lstm": ("lstm", "cross_entropy"),
    "bpr": ("lstm", "bpr"),
    "walk": ("markov", "none"),
    "popular": ("popularity", "none"),
}


def flat(level):
    return lambda x: level


def levelling(x):
    return 0.43 * (1 - np.exp(-12 * x))


def curves(rng, noise, repeats=3, sizes=TEN, **shapes):
    """All three metrics of a learner follow its shape."""
    return [
        {"market": "m", "model": LEARNERS[name][0], "loss": LEARNERS[name][1], "repeat": repeat}
        | {"fraction": x, "sessions": int(1e4 * x), "accuracy_error": noise}
        | {m: shape(x) + rng.normal(0, noise) for m in ("accuracy", "coverage", "novelty")}
        | {"paper_set": "yoochoose"}
        for name, shape in shapes.items()
        for repeat in range(repeats)
        for x in sizes
    ]


def similarities(rng, noise, between, own=1.5):
    rows = []
    for a, b in itertools.product("abcd", repeat=2):
        value = own if a == b else between + rng.normal(0, noise)
        rows.append(
            {"market_a": a, "market_b": b, "measure": "centroid", "similarity": value}
            | {"low": value - 1.96 * noise, "high": value + 1.96 * noise}
        )
    return rows


def sources(rng, noise, near, far, centroids=(0.9, 0.3)):
    rows = []
    for role, gain, centroid in zip(paper_a.ROLES, (near, far), centroids, strict=True):
        gain += rng.normal(0, noise)
        rows.append(
            {"target": "m", "source": role, "role": role, "strategy": "source_only", "repeat": 0}
            | {"model": "lstm", "sessions": 500, "centroid": centroid, "gain": gain}
            | {"gain_low": gain - 1.96 * noise, "gain_high": gain + 1.96 * noise}
        )
    return rows


def lanes(rng, noise, slope, fixed=21, repeats=3):
    """Each beta is also a predictor. Every count of epochs is noisy, the fixed rate's too."""
    rows = []
    for repeat in range(repeats):
        baseline, *stops = np.maximum(
            1, np.round(fixed * (1 - slope * np.r_[0, BETAS - 0.01] + rng.normal(0, noise, 20)))
        )
        rows += [
            {"dataset": "d", "test": "d", "train": f"{beta}", "paper_set": "ml-100k", "beta": beta}
            | {"repeat": repeat, "status": "converged", "epochs": epochs}
            | {"reduction": 1 - epochs / baseline}
            for beta, epochs in zip(BETAS, stops, strict=True)
        ]
    return rows


def methods(rng, noise, epochs, rmse):
    def row(method, repeat):
        stop, error = (epochs, rmse) if method == "lre" else (20, 0.9)
        stop, error = stop * np.exp(rng.normal(0, noise)), error + rng.normal(0, noise)
        found = {"epochs": stop, "mean_epochs": stop, "rmse": error, "mean_rmse": error}
        return {"dataset": "d", "method": method, "repeat": repeat} | found

    return [row(method, repeat) for method in ("lre", *paper_b.RULES) for repeat in range(3)]


def of_lstm(true, false, null=None):
    return curves, {"lstm": true}, {"lstm": false}, {"lstm": null or flat(0.3)}


def of_two(first, second):
    return curves, *({first: flat(v), second: flat(0.3)} for v in (0.35, 0.25, 0.3))


def of(make, name, *values, **others):
    return make, *({name: value} | others for value in values)


# What makes the results, and its arguments where the claim is true, false, and only just false.
CASES = {
    "Accuracy has diminishing returns": of_lstm(levelling, lambda x: x**3, lambda x: x / 2),
    "Accuracy levels off": of_lstm(levelling, np.sqrt),
    "Accuracy on yoochoose's buys": of_lstm(levelling, flat(0.35), flat(0.4)),
    "Coverage peaks, then falls": of_lstm(lambda x: 0.5 - (x - 0.4) ** 2, np.sqrt),
    "Novelty falls": of_lstm(lambda x: 1 - x / 5, np.sqrt),
    "Coverage levels off": of_lstm(levelling, np.sqrt),
    "BPR is more accurate": of_two("bpr", "lstm"),
    "BPR covers less": of_two("lstm", "bpr"),
    "The Markov walk gains little": of(
        curves, "walk", flat(0.3), np.sqrt, flat(0.2), popular=flat(0.2)
    ),
    "The LSTM beats the walk": of_two("lstm", "walk"),
    "Some markets are dissimilar": of(similarities, "between", 0.55, 0.8, 0.65),
    "A similar source beats a dissimilar one": of(sources, "near", -0.05, -0.15, -0.1, far=-0.1),
    "A market's own data beats a source's": of(sources, "near", -0.05, 0.05, 0, far=-0.1),
    "The saving rises linearly with beta": of(lanes, "slope", 4, -4, 0),
    "Epochs at the fixed rate": of(lanes, "fixed", 21, 30, 24.2, slope=4),
    "The largest saving": of(lanes, "slope", 4.2, 1, 0),
    "All lines ask for much the same beta": of(lanes, "slope", 4.2, 1.5, 0),
    "Another set's line saves epochs": of(lanes, "slope", 4, -4, 0),
    "Prediction stops before adaptive rules": of(methods, "epochs", 12, 25, 20, rmse=0.9),
    "Prediction ends at no worse an error": of(methods, "rmse", 0.895, 0.95, 0.91, epochs=12),
}


def answered(name, rows, simulated=False):
    (found,) = judge([CLAIMS[name]], pa.Table.from_pylist(rows), simulated)
    return found


def verdicts(name, noise, arguments, draws):
    rng, make = np.random.default_rng(0), CASES[name][0]
    found = (answered(name, make(rng, noise, **arguments)) for _ in range(draws))
    return collections.Counter(one["verdict"] for one in found)


@pytest.mark.parametrize("name", CLAIMS)
def test_a_claim_can_get_each_answer(name):
    _, true, false, _ = CASES[name]
    assert verdicts(name, 0.001, true, 3) == {HOLDS: 3}
    assert verdicts(name, 0.001, false, 3) == {FAILS: 3}
    assert verdicts(name, 0.2, true, 10)[UNKNOWN]


@pytest.mark.parametrize("name", CLAIMS)
def test_noise_alone_passes_at_most_one_time_in_twenty(name):
    make, *_, null = CASES[name]
    designs = {
        curves: [{}, {"repeats": 1}, {"repeats": 1, "sizes": FIVE}, {"repeats": 2, "sizes": FIVE}],
        lanes: [{}, {"repeats": 1}],
    }.get(make, [{}])
    found = [verdicts(name, 0.03, null | design, 240 // len(designs)) for design in designs]
    assert sum(one[HOLDS] for one in found) <= 12


@pytest.mark.parametrize("name", CLAIMS)
def test_simulated_data_never_confirms_a_claim(name):
    make, true, *_ = CASES[name]
    found = answered(name, make(np.random.default_rng(0), 0.001, **true), simulated=True)
    assert found["verdict"] == UNKNOWN
    assert "Simulated" in found["note"]
    assert found["low"] <= found["ours"] <= found["high"]


def test_a_level_curve_must_have_risen():
    rows = curves(np.random.default_rng(0), 0.0001, lstm=flat(0.3))
    assert answered("Accuracy levels off", rows)["note"] == "The curve never clearly rose."


@pytest.mark.parametrize("centroids", [(0.95, 0.95), (0.7, 0.3), (None, None)])
def test_sources_that_miss_the_papers_thresholds_test_nothing(centroids):
    rows = sources(np.random.default_rng(0), 0.001, -0.01, -0.2, centroids)
    found = answered("A similar source beats a dissimilar one", rows)
    assert (found["verdict"], found["low"] > 0) == (UNKNOWN, True)


def test_markets_that_are_unlike_themselves_are_not_dissimilar():
    rows = similarities(np.random.default_rng(0), 0.01, between=0.3, own=0.4)
    assert answered("Some markets are dissimilar", rows)["verdict"] == UNKNOWN


def test_too_few_sizes_and_diverged_fits_tell_nothing():
    rng = np.random.default_rng(0)
    short = curves(rng, 0.001, 1, [0.1, 0.5, 1], lstm=lambda x: 1 - x)
    assert "five sizes" in answered("Novelty falls", short)["note"]
    short[0]["novelty"] = None
    assert answered("Novelty falls", short)["note"] == "Training diverged."


def test_only_the_papers_own_data_is_compared_with_its_table():
    sizes = {"ratings": 100_000, "users": 943, "items": 1682}
    assert paper_b.published_as(sizes) == "ml-100k"
    assert paper_b.published_as(sizes | {"users": 16_554}) is None


def test_a_users_test_must_return_evidence():
    for returned in (True, Evidence(verdict="true")):
        claim = Claim("mine", "", "", "beta_sweep", lambda results, it=returned: it)
        with pytest.raises(InputError, match="must return"):
            judge([claim], pa.table({"dataset": ["d"]}), simulated=False)
