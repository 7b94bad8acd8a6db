"""The models' answers as figures with intervals: overall, by kind of target, and in pairs."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_jax.runs.cell_store import Outcome
from recsys_jax.studies.scoring.evaluate import intervals
from recsys_jax.studies.scoring.evaluate.cells import Entry
from recsys_jax.studies.scoring.evaluate.config import EvaluateConfig
from recsys_jax.studies.scoring.evaluate.exams import Material
from recsys_jax.studies.scoring.evaluate.intervals import Estimate, Totals
from recsys_jax.studies.scoring.evaluate.plan import best_trials
from recsys_jax.studies.study import Analysis

Answered = tuple[Entry, Outcome]
Row = dict[str, Any]

# What a prediction adds, from its target's rank. That is infinite for a miss.
GAINS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "accuracy": np.isfinite,
    "mrr": np.reciprocal,
    "ndcg": lambda ranks: 1 / np.log2(1 + ranks),
}
METRICS = (*GAINS, "coverage", "novelty")
GROUPS: dict[str, Callable[[Outcome], np.ndarray]] = {
    "repeated": lambda o: o["repeated"],
    "new": lambda o: ~o["repeated"],
    "rare": lambda o: (o["target_counts"] > 0) & (o["target_counts"] <= o["median_count"]),
    "popular": lambda o: o["target_counts"] > o["median_count"],
    "unseen": lambda o: o["target_counts"] == 0,
}
_SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("market", "model", "loss")]
    + [(name, pa.int64()) for name in ("repeat", "k", "predictions")]
    + [(name, pa.float64()) for name in (*METRICS, "seconds", "fit_seconds")]
    + [(f"{name}_{end}", pa.float64()) for name in METRICS for end in ("low", "high")]
    + [("unseen_targets", pa.int64()), ("status", pa.string())]
)


def analyse(
    config: EvaluateConfig, material: Material, outcomes: Mapping[Entry, Outcome]
) -> Analysis[list[Answered]]:
    """The findings are the fits that diverged."""
    finals = [(entry, outcome) for entry, outcome in outcomes.items() if not entry.is_trial]
    rows = [_row(config, one, k) for one in finals for k in config.k]
    finished: dict[tuple[str, str], list[Answered]] = {}
    for entry, outcome in finals:
        if "diverged" not in outcome:
            finished.setdefault((entry.exam.market, entry.label), []).append((entry, outcome))
    by_k = list(itertools.product(config.k, finished.values()))
    summary = {
        "data": material.data and material.data.summary(),
        "test_data": material.test and material.test.summary(),
        "split": config.split,
        "scale": config.scale,
        "means": [_named(some[0][0]) | _figures(config, some, k) for k, some in by_k],
        "groups": [row for k, some in by_k for row in _groups(some, k)],
        "differences": [
            row
            for k in config.k
            for first, second in itertools.combinations(finished.values(), 2)
            for row in _differences(first, second, k)
        ],
        "trials": list(_trials(config, outcomes)),
    }
    diverged = [one for one in outcomes.items() if "diverged" in one[1]]
    return Analysis(pa.Table.from_pylist(rows, _SCHEMA), summary, diverged)


def _named(entry: Entry) -> Row:
    names = {"model": entry.model, "loss": entry.loss, "label": entry.label}
    return {"market": entry.exam.market, **names}


def _row(config: EvaluateConfig, answered: Answered, k: int) -> Row:
    entry, outcome = answered
    row = _named(entry) | {"repeat": entry.exam.repeat, "k": k}
    if "diverged" in outcome:
        return row | {"status": "diverged"}
    return row | _figures(config, [answered], k) | {"status": "ok"}


def _figures(config: EvaluateConfig, repeats: Sequence[Answered], k: int) -> Row:
    """Counts and seconds are a repeat's, on average."""
    at, outcomes = config.k.index(k), [outcome for _, outcome in repeats]
    found = {
        name: intervals.mean([_totals(one, name, k) for one in repeats], is_share=True)
        for name in GAINS
    }
    found["coverage"] = intervals.coverage(
        [o["coverage"][at] for o in outcomes], [o["sole_coverage"][at] for o in outcomes]
    )
    found["novelty"] = intervals.mean(
        [Totals(e.exam.test, o["novelty"][at], np.bincount(o["sessions"])) for e, o in repeats]
    )
    fit_seconds = np.mean([o.get("seconds", 0.0) for o in outcomes])
    return {
        "k": k,
        "sessions": len(repeats[0][0].exam.test),
        "predictions": round(np.mean([len(o["ranks"]) for o in outcomes])),
        "unseen_targets": round(np.mean([GROUPS["unseen"](o).sum() for o in outcomes])),
        **{key: v for name, estimate in found.items() for key, v in _flat(name, estimate).items()},
        "seconds": float(fit_seconds + np.mean([o["score_seconds"] for o in outcomes])),
        "fit_seconds": float(fit_seconds),
    }


def _flat(name: str, estimate: Estimate) -> Row:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))


def _totals(answered: Answered, metric: str, k: int, group: str | None = None) -> Totals:
    entry, outcome = answered
    gains = GAINS[metric](np.where(outcome["ranks"] <= k, outcome["ranks"], np.inf).astype(float))
    counted = GROUPS[group](outcome) if group else np.ones(len(gains))
    by_session = (np.bincount(outcome["sessions"], values) for values in (gains * counted, counted))
    return Totals(entry.exam.test, *by_session)


def _groups(repeats: Sequence[Answered], k: int) -> Iterator[Row]:
    for group in GROUPS:
        totals = [_totals(one, "accuracy", k, group) for one in repeats]
        predictions = round(np.mean([one.predictions.sum() for one in totals]))
        row = _named(repeats[0][0]) | {"k": k, "group": group, "predictions": predictions}
        yield row | _flat("accuracy", intervals.mean(totals, is_share=True))


def _differences(first: Sequence[Answered], second: Sequence[Answered], k: int) -> Iterator[Row]:
    """The first less the second, in the exams that both finished."""
    by_exam = {one[0].exam: one for one in second}
    if pairs := [(one, by_exam[one[0].exam]) for one in first if one[0].exam in by_exam]:
        entry, other = first[0][0], second[0][0]
        row = {"market": entry.exam.market, "model": entry.label, "other": other.label, "k": k}
        for metric in GAINS:
            totals = [(_totals(a, metric, k), _totals(b, metric, k)) for a, b in pairs]
            paired = [a._replace(sums=a.sums - b.sums) for a, b in totals]
            row |= _flat(metric, intervals.mean(paired))
        yield row


def _trials(config: EvaluateConfig, outcomes: Mapping[Entry, Outcome]) -> Iterator[Row]:
    chosen = best_trials(outcomes).values()
    for entry, outcome in outcomes.items():
        if entry.is_trial:
            row = _row(config, (entry, outcome), max(config.k))
            yield row | {"settings": dict(entry.settings), "chosen": entry in chosen}
