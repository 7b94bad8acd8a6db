"""The claims of Paper A, tested on the results of `saturation`, `similarity` and `transfer`."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recsys_jax.studies.claims.judging import (
    FAILS,
    HOLDS,
    UNKNOWN,
    Claim,
    Evidence,
    estimate,
    grouped,
)

SIMILAR_ABOVE, DISSIMILAR_BELOW = 0.85, 0.65
_LSTM, _BPR, _WALK = ("lstm", "cross_entropy"), ("lstm", "bpr"), ("markov", "none")
_LEVEL = 0.05  # Of the final score: the most that doubling the data adds to a level curve.
Z = 1.96  # Standard errors from a figure to each end of its 95% interval.


class _Scores(NamedTuple):
    """One learner's mean scores by size, with standard errors of so many degrees of freedom."""

    sizes: np.ndarray
    means: np.ndarray
    errors: np.ndarray
    freedom: float

    def sum(self, weights: Mapping[int, float], among: int = 1) -> Evidence:
        """The sum of the scores at these places, each times its weight."""
        places, by = list(weights), np.array(list(weights.values()))
        error = math.hypot(*(by * self.errors[places]))
        return estimate(by @ self.means[places], error, self.freedom, among)

    def nearest(self, share: float) -> int:
        """The place, before the last, whose size is nearest to this share of the largest."""
        return int(np.abs(np.log(self.sizes[:-1] / self.sizes[-1] / share)).argmin())

    def relative_gain(self, since: int, per: float = 1) -> Evidence:
        scale = 1 / (per * self.means[-1]) if self.means[-1] else math.nan
        return self.sum({-1: scale, since: -scale})


def _scores(results: pa.Table, learner: tuple[str, str], metric: str) -> _Scores | None:
    """The noise is that between repeats or, with one, the scatter about a smooth curve.

    Accuracy's is at least that of sampling the validation sessions, and with one repeat is just
    that. It counts in full, though the scores share those sessions: this leaves room for the luck
    of training.
    """
    rows = [row for row in results.to_pylist() if (row["model"], row["loss"]) == learner]
    repeats = [sorted(r, key=lambda row: row["fraction"]) for r in grouped(rows, "repeat").values()]
    if not (repeats := [r for r in repeats if all(row[metric] is not None for row in r)]):
        return None
    sizes, values, sampling = (
        np.array([[row.get(name) for row in repeat] for repeat in repeats], float)
        for name in ("sessions", metric, f"{metric}_error")
    )
    (count, points), means, sizes = values.shape, values.mean(axis=0), sizes.mean(axis=0)
    sampling = sampling.mean(axis=0) / math.sqrt(count)
    if count > 1:
        # Each size has its own variance, or the pooled one if that is larger.
        variances = values.var(axis=0, ddof=1)
        errors = np.sqrt(np.maximum(variances, variances.mean()) / count)
        return _Scores(sizes, means, np.fmax(errors, sampling), (count - 1) * min(points, 3))
    if np.isfinite(sampling).all():
        return _Scores(sizes, means, sampling, math.inf)
    degree = 2 if points < 8 else 3
    if (freedom := len(set(sizes)) - degree - 1) < 2:
        return _Scores(sizes, means, np.full(points, np.nan), math.nan)
    misses = means - np.polynomial.Polynomial.fit(np.log(sizes), means, degree)(np.log(sizes))
    return _Scores(sizes, means, np.full(points, math.sqrt(misses @ misses / freedom)), freedom)


def _noted(found: Evidence, note: str = "") -> Evidence:
    if math.isnan(found.low) and not found.note:
        found = found._replace(note="It takes five sizes, or --repeats, to know the noise.")
    return found._replace(note=f"{found.note} {note}".strip())


def _of_curve(
    test: Callable[[_Scores], Evidence], metric: str
) -> Callable[[pa.Table], Evidence | None]:
    """Tests the paper's LSTM or, without it, the first learner."""

    def tested(results: pa.Table) -> Evidence:
        learners = [(row["model"], row["loss"]) for row in results.to_pylist()]
        learner = _LSTM if _LSTM in learners else learners[0]
        if (scores := _scores(results, learner, metric)) is None:
            return Evidence(note="Training diverged.")
        if len(set(scores.sizes)) < max(3, len(scores.sizes)):
            return Evidence(note="It takes three different sizes to see a curve's shape.")
        name = learner[0] + f" ({learner[1]})" * (learner[1] not in ("none", _LSTM[1]))
        return _noted(test(scores), f"This is {name}, not the paper's model." * (learner != _LSTM))

    return tested


def _diminishes(scores: _Scores) -> Evidence:
    half = max(1, scores.nearest(0.5))
    along = (scores.sizes[half] - scores.sizes[0]) / (scores.sizes[-1] - scores.sizes[0])
    return _if_it_rose(scores.sum({half: 1, 0: along - 1, -1: -along}).between(0), scores, half)


def _levels_off(scores: _Scores) -> Evidence:
    half = max(1, scores.nearest(0.5))
    doublings = math.log2(scores.sizes[-1] / scores.sizes[half])
    found = scores.relative_gain(half, doublings).between(-_LEVEL, _LEVEL)
    if doublings > 2 and found.verdict == FAILS:
        return found._replace(verdict=UNKNOWN, note="No size is near half of the largest.")
    return _if_it_rose(found, scores, half)


def _if_it_rose(found: Evidence, scores: _Scores, until: int) -> Evidence:
    if found.verdict == HOLDS and not scores.sum({until: 1, 0: -1}).low > 0:
        return found._replace(verdict=UNKNOWN, note="The curve never clearly rose.")
    return found


def _peaks(scores: _Scores) -> Evidence:
    inner = len(scores.means) - 2
    top = 1 + int(scores.means[1:-1].argmax())
    rise, fall = (scores.sum({top: 1, end: -1}, among=inner).between(0) for end in (0, -1))
    verdicts = {rise.verdict, fall.verdict}
    verdict = FAILS if FAILS in verdicts else UNKNOWN if UNKNOWN in verdicts else HOLDS
    note = "It falls from the start." * (rise.verdict == FAILS)
    return fall._replace(verdict=verdict, note=note)


def _falls(scores: _Scores) -> Evidence:
    return scores.sum({-1: 1, scores.nearest(0.1): -1}).between(most=0)


def _lead(
    results: pa.Table, first: tuple[str, str], second: tuple[str, str], metric: str
) -> Evidence | None:
    """Of one learner over another, at the largest size."""
    one, other = (_scores(results, learner, metric) for learner in (first, second))
    if one is None or other is None:
        return None
    error, freedom = math.hypot(one.errors[-1], other.errors[-1]), min(one.freedom, other.freedom)
    return _noted(estimate(one.means[-1] - other.means[-1], error, freedom))


def _leads(
    results: pa.Table, first: tuple[str, str], second: tuple[str, str], metric: str, sign: int = 1
) -> Evidence | None:
    found = _lead(results, first, second, metric)
    return found and (found.between(least=0) if sign > 0 else found.between(most=0))


def _walk_is_flat(results: pa.Table) -> Evidence | None:
    scores = _scores(results, _WALK, "accuracy")
    if scores is None or len(scores.sizes) < 2 or scores.sizes[0] > 0.2 * scores.sizes[-1]:
        return None
    found = _noted(scores.relative_gain(scores.nearest(0.1)).between(most=0.15))
    learned = _leads(results, _WALK, ("popularity", "none"), "accuracy")
    if found.verdict == HOLDS and not (learned and learned.verdict == HOLDS):
        note = "The walk is not shown to beat the model popularity, so it may have learned nothing."
        return found._replace(verdict=UNKNOWN, note=note)
    return found


def _yoochoose_accuracy(results: pa.Table) -> Evidence | None:
    scores = _scores(results, _LSTM, "accuracy")
    if scores is None or results.to_pylist()[0].get("paper_set") != "yoochoose":
        return None
    return scores.sum({-1: 1}).between(0.40, 0.46)


def _error(row: Mapping[str, Any], low: str, high: str) -> float:
    return math.nan if row[low] is None else (row[high] - row[low]) / (2 * Z)


def _markets_differ(results: pa.Table) -> Evidence | None:
    """Noise alone makes a small market unlike all others, and unlike itself too."""
    rows = [row for row in results.to_pylist() if row["measure"] == "centroid"]
    own = (row for row in rows if row["market_a"] == row["market_b"])
    steady = {row["market_a"] for row in own if (row["low"] or 0) > SIMILAR_ABOVE}
    pairs = [r for r in rows if r["market_a"] < r["market_b"]]
    if not (pairs := [r for r in pairs if {r["market_a"], r["market_b"]} <= steady]):
        return Evidence(note="No two markets are large enough to measure.") if rows else None
    found = [estimate(r["similarity"], _error(r, "low", "high"), among=len(pairs)) for r in pairs]
    return _any([one.between(most=DISSIMILAR_BELOW) for one in found], min(found))


def _any(found: Sequence[Evidence], shown: Evidence) -> Evidence:
    """Holds if any of them does, and does not if none can."""
    verdicts = {one.verdict for one in found}
    return shown._replace(verdict=next(v for v in (HOLDS, UNKNOWN, FAILS) if v in verdicts))


def _alone(results: pa.Table) -> tuple[list[Mapping[str, Any]], str]:
    """The LSTM's or else the first model's rows with a source alone, and a note on the model."""
    rows = [r for r in results.to_pylist() if r["strategy"] == "source_only"]
    by_model = grouped((row for row in rows if row["gain"] is not None), "model")
    model = "lstm" if "lstm" in by_model else next(iter(by_model), "lstm")
    return by_model.get(model, []), f"This is {model}, not the paper's model." * (model != "lstm")


def _mean_of(values: Sequence[float], errors: Sequence[float], among: int = 1) -> Evidence:
    """Repeats draw on the same sessions, so they add their own spread and shrink nothing."""
    spread = np.var(values, ddof=1) / len(values) if len(values) > 1 else 0
    error = math.sqrt(np.mean(np.square(errors)) + spread)
    return estimate(float(np.mean(values)), error, among=among)


def _similar_source_wins(results: pa.Table) -> Evidence | None:
    rows, note = _alone(results)
    pairs = []
    for repeat in grouped(rows, "repeat").values():
        both = itertools.product(*([r for r in repeat if r["role"] == role] for role in ROLES))
        if equal := [(near, far) for near, far in both if near["sessions"] == far["sessions"]]:
            pairs.append(max(equal, key=lambda pair: pair[0]["sessions"]))
    if not pairs:
        return Evidence(note="It takes two sources that can fill the same size.") if rows else None
    errors = [math.hypot(*(_error(r, "gain_low", "gain_high") for r in pair)) for pair in pairs]
    found = _mean_of([near["gain"] - far["gain"] for near, far in pairs], errors)
    if pairs[0][0]["centroid"] is None:
        return _noted(found, f"{note} The paper's measure of similarity needs --centroid.".strip())
    near, far = (np.mean([pair[end]["centroid"] for pair in pairs]) for end in (0, 1))
    if near > SIMILAR_ABOVE and far < DISSIMILAR_BELOW:
        return _noted(found.between(0), note)
    unmet = (
        f"The similar source scores {near:.2f} and the dissimilar one {far:.2f}, where the paper "
        f"asks for above {SIMILAR_ABOVE} and below {DISSIMILAR_BELOW}."
    )
    return _noted(found, f"{note} {unmet}".strip())


def _own_data_wins(results: pa.Table) -> Evidence | None:
    rows, note = _alone(results)
    sources, found = grouped(rows, "source"), []
    for tried in sources.values():
        largest = [
            max(r, key=lambda row: row["sessions"]) for r in grouped(tried, "repeat").values()
        ]
        errors = [_error(row, "gain_low", "gain_high") for row in largest]
        found.append(_mean_of([-row["gain"] for row in largest], errors, len(sources)))
    if not found:
        return None
    beaten = _any([one.between(most=0) for one in found], min(found))
    verdict = {HOLDS: FAILS, FAILS: HOLDS}.get(beaten.verdict, UNKNOWN)
    return _noted(beaten._replace(verdict=verdict), note)


ROLES = ("similar", "dissimilar")
_DOUBLING = (
    "What the last doubling of the data added, as a share of the final {}. It holds if that is "
    f"within {_LEVEL} of zero, and the curve rose before."
)
_AT_LARGEST = "{}, at the largest size. It holds if that is {} zero."
CLAIMS = (
    Claim(
        "Accuracy has diminishing returns",
        "Figure 4a",
        "yes",
        "saturation",
        _of_curve(_diminishes, "accuracy"),
        "Accuracy at half the data, less the straight line from the smallest size to the largest. "
        "It holds if that is above zero, and the curve rose.",
    ),
    Claim(
        "Accuracy levels off",
        "Figure 4a",
        "about 0",
        "saturation",
        _of_curve(_levels_off, "accuracy"),
        _DOUBLING.format("accuracy"),
    ),
    Claim(
        "Accuracy on yoochoose's buys",
        "Figure 4a",
        "0.43",
        "saturation",
        _yoochoose_accuracy,
        "Accuracy at the largest size. It holds if that is within 0.03 of the paper's.",
    ),
    Claim(
        "Coverage peaks, then falls",
        "Figure 4b",
        "above 0",
        "saturation",
        _of_curve(_peaks, "coverage"),
        "The best coverage between the ends, less that at the largest size. It holds if the best "
        "is above both ends. The paper finds this in the retailer's markets, not on yoochoose.",
    ),
    Claim(
        "Novelty falls",
        "Figure 4c",
        "below 0",
        "saturation",
        _of_curve(_falls, "novelty"),
        "Novelty at the largest size, less that at a tenth of it. It holds if that is below zero. "
        "The paper finds this in five markets of six, and no change on yoochoose.",
    ),
    Claim(
        "Coverage levels off",
        "Figure 4d",
        "about 0",
        "saturation",
        _of_curve(_levels_off, "coverage"),
        _DOUBLING.format("coverage") + " The paper finds this on yoochoose alone.",
    ),
    Claim(
        "BPR is more accurate",
        "Figure 5",
        "above 0",
        "saturation",
        functools.partial(_leads, first=_BPR, second=_LSTM, metric="accuracy"),
        _AT_LARGEST.format("BPR's accuracy less that of cross entropy", "above"),
    ),
    Claim(
        "BPR covers less",
        "Figure 5",
        "0.15 to 0.20 lower",
        "saturation",
        functools.partial(_leads, first=_BPR, second=_LSTM, metric="coverage", sign=-1),
        _AT_LARGEST.format("BPR's coverage less that of cross entropy", "below"),
    ),
    Claim(
        "The Markov walk gains little",
        "Section 4.1",
        "0.06",
        "saturation",
        _walk_is_flat,
        "What the walk gains from a tenth of the data to all, as a share of its final accuracy. It "
        "holds if that is below 0.15, and the walk beats the best sellers.",
    ),
    Claim(
        "The LSTM beats the walk",
        "Section 4.1",
        "0.04 or more",
        "saturation",
        functools.partial(_leads, first=_LSTM, second=_WALK, metric="accuracy"),
        _AT_LARGEST.format("The LSTM's accuracy less the walk's", "above")
        + " The paper's two figures are from different markets.",
    ),
    Claim(
        "Some markets are dissimilar",
        "Figure 6",
        "0.11",
        "similarity",
        _markets_differ,
        f"The lowest similarity of two markets, each above {SIMILAR_ABOVE} with itself. It holds "
        f"if any is below the paper's {DISSIMILAR_BELOW}.",
    ),
    Claim(
        "A similar source beats a dissimilar one",
        "Figure 7",
        "above 0 in 2 of 3",
        "transfer",
        _similar_source_wins,
        "Accuracy from the similar source less that from the dissimilar one, at the largest size "
        "that both fill. It holds if that is above zero, and they meet the paper's thresholds.",
    ),
    Claim(
        "A market's own data beats a source's",
        "Figure 7",
        "above 0",
        "transfer",
        _own_data_wins,
        "Accuracy from the market's own sessions, less that from as many of the best source's. It "
        "holds if that is above zero for every source.",
    ),
)
