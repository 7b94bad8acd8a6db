"""Fits each model, after any trials of --grid, and gives its figures with intervals."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from recsys_jax.datasets.checks import validation_warnings
from recsys_jax.monitor import Monitor
from recsys_jax.nextitem.metrics import GAINS
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.protocol import Model
from recsys_jax.runs.cell import Cell, Outcome
from recsys_jax.runs.runner import Run
from recsys_jax.serving import next_item_model
from recsys_jax.serving.saved_model import SavedModel
from recsys_jax.studies import fits, intervals, session_inputs
from recsys_jax.studies.fits import FitTask, Learner
from recsys_jax.studies.held_out import FitResult, HeldOut
from recsys_jax.studies.intervals import Estimate, Terms
from recsys_jax.studies.scoring.evaluate.config import EvaluateConfig, combinations, with_settings
from recsys_jax.studies.scoring.evaluate.material import (
    Division,
    Material,
    columns_of,
    gains_of,
    own_model,
)
from recsys_jax.studies.study import Analysis


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Entrant:
    """One model in one division."""

    division: Division
    model: str
    loss: str
    label: str
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # From --grid.
    is_trial: bool = False


Answered = tuple[Entrant, FitResult]
Row = dict[str, Any]


def measure(config: EvaluateConfig, material: Material, run: Run) -> dict[Entrant, FitResult]:
    _announce(config, material, run)

    def learners(division: Division) -> list[Learner]:
        items = len(division.data.vocabulary) if division.data else 0
        return session_inputs.learners_of(config, config.models, items, config.losses)

    def fitted(planned: list[tuple[Entrant, FitTask]]) -> dict[Entrant, FitResult]:
        results = fits.fit_many([task for _, task in planned], run)
        return {entry: result for (entry, _), result in zip(planned, results, strict=True)}

    trials = fitted(
        [
            _planned(config, division, learner, settings, is_trial=True)
            for division in material.tuning
            for learner in learners(division)
            for settings in combinations(config.grid, learner.model)
        ]
    )
    chosen = {key: entry.settings for key, entry in best_trials(trials).items()}
    finals = fitted(
        [
            _planned(
                config, division, one, chosen.get((division.market, division.repeat, one.label), {})
            )
            for division in material.divisions
            for one in learners(division)
        ]
    )
    if material.saved:
        finals |= _of_saved(config, material.saved, material.divisions, run)
    return trials | dict(
        sorted(finals.items(), key=lambda one: material.divisions.index(one[0].division))
    )


def _planned(
    config: EvaluateConfig,
    division: Division,
    learner: Learner,
    settings: Mapping[str, Any],
    is_trial: bool = False,
) -> tuple[Entrant, FitTask]:
    """On a split, it fits as `saturation` does at the fraction 1."""
    assert division.data
    model, tuned = with_settings(settings, learner.model, config)
    learner = dataclasses.replace(learner, model=model, settings=model.settings_from(tuned))
    named = {"model": model.name, "loss": learner.loss, "label": learner.label}
    # Such a model has nothing to go by in an empty cart, so fitting it would change nothing.
    if config.whole_orders and not model.uses_customers:
        learner = dataclasses.replace(learner, model=MODELS["popularity"])
    task = FitTask(
        learner=learner,
        data=division.data,
        training=division.drawn.training,
        one_item_orders=division.drawn.one_item_orders(division.data),
        seed=learner.seed(config.seed, division.market, division.repeat, division.drawn.training),
        market=division.market,
        repeat=division.repeat,
        test=division.test,
    )
    return Entrant(division=division, settings=settings, is_trial=is_trial, **named), task


def _of_saved(
    config: EvaluateConfig, saved: SavedModel, divisions: Sequence[Division], run: Run
) -> dict[Entrant, FitResult]:
    own, name = own_model(saved, config), saved.config["model"]
    label, shared = saved_label(saved), {"cell": "saved", "saved": saved.fingerprint()}
    if name in {model.name for model in session_inputs.models_of(config.models)}:
        name = label
    cells = [
        Cell(
            shared | {"test": division.test.identity},
            functools.partial(_score_saved, saved, own, division.test),
            reusable=own is None,
        )
        for division in divisions
    ]
    return {
        Entrant(division=division, model=name, loss=saved.config["loss"], label=label): FitResult(
            outcome, division.test, saved.vocabularies["items"], division.market
        )
        for division, outcome in zip(divisions, run.compute(cells), strict=True)
    }


def saved_label(saved: SavedModel) -> str:
    return f"{saved.config['model']} (saved)"


def _score_saved(saved: SavedModel, own: Model | None, test: HeldOut, monitor: Monitor) -> Outcome:
    scorer, counts = next_item_model.restored(saved, own), saved.arrays["item_counts"]
    questions = test.questions(saved.vocabularies["items"], None)
    offered = np.maximum(counts, saved.arrays.get(next_item_model.LISTED, 0))
    return fits.score(scorer, test, questions, offered, counts, monitor)


def best_trials(results: Mapping[Entrant, FitResult]) -> dict[tuple[str, int, str], Entrant]:
    """For each market, repeat and label: by accuracy (or recall) and MRR, and then the first."""

    def merit(entry: Entrant) -> tuple[float, float]:
        measured = results[entry].metrics()
        if entry.division.test.whole_orders:
            return _terms(results[entry], None, "recall").above.mean(), measured["mrr"]
        return measured["accuracy"], measured["mrr"]

    finished = [entry for entry in results if entry.is_trial and not results[entry].diverged]
    best: dict[tuple[str, int, str], Entrant] = {}
    for entry in sorted(finished, key=merit, reverse=True):
        best.setdefault((entry.division.market, entry.division.repeat, entry.label), entry)
    return best


def _announce(config: EvaluateConfig, material: Material, run: Run) -> None:
    if material.data:
        session_inputs.announce(config, material.data, run)
    run.warn(*(material.test.warnings if material.test else ()), *material.warnings)
    for division in (division for division in material.divisions if division.repeat == 0):
        run.warn(*validation_warnings(division.market, len(division.test.sessions)))
        items = material.fewest_items(division)
        run.warn(*session_inputs.short_catalogue_warnings(division.market, items, max(config.k)))


def analyse(
    config: EvaluateConfig, material: Material, results: Mapping[Entrant, FitResult]
) -> Analysis[list[Answered]]:
    """The findings are the fits that diverged."""
    finals = [(entry, result) for entry, result in results.items() if not entry.is_trial]
    rows = [_row(config, one, k) for one in finals for k in config.k]
    finished: dict[tuple[str, str], list[Answered]] = {}
    for entry, result in finals:
        if not result.diverged:
            finished.setdefault((entry.division.market, entry.label), []).append((entry, result))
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
            for row in _differences(config, first, second, k)
        ],
        "trials": list(_trials(config, results)),
    }
    diverged = [one for one in results.items() if one[1].diverged]
    ranks = [None if one.diverged else one.ranks(k) for _, one in finals for k in config.k]
    table = session_inputs.results_table(rows, columns_of(config), config)
    return Analysis(table, summary, diverged, ranks=ranks)


def _named(entry: Entrant) -> Row:
    names = {"model": entry.model, "loss": entry.loss, "label": entry.label}
    return {"market": entry.division.market, **names}


def _row(config: EvaluateConfig, answered: Answered, k: int) -> Row:
    entry, result = answered
    row = _named(entry) | {"repeat": entry.division.repeat, "k": k}
    if result.diverged:
        return row | {"status": "diverged"}
    return row | _figures(config, [answered], k) | {"status": "ok"}


def _figures(config: EvaluateConfig, repeats: Sequence[Answered], k: int) -> Row:
    """Counts and seconds are a repeat's, on average."""
    at, results = config.k.index(k), [result for _, result in repeats]
    outcomes, measured = [one.outcome for one in results], [one.metrics(k) for one in results]
    means = {name: float(np.mean([one[name] for one in measured])) for name in measured[0]}
    terms = {name: [_terms(one, k, name) for one in results] for name in gains_of(config)}
    found = {name: intervals.ratio(some, is_share=True) for name, some in terms.items()}
    found["coverage"] = intervals.coverage(
        [one["coverage"] for one in measured], [one["sole_coverage"][at] for one in outcomes]
    )
    tests = [entry.division.test for entry, _ in repeats]
    found["novelty"] = intervals.ratio(
        [
            Terms(test.data.originals[test.sessions], outcome["novelty"][at], test.lists)
            for test, outcome in zip(tests, outcomes, strict=True)
        ]
    )
    fit_seconds = np.mean([o.get("seconds", 0.0) for o in outcomes])
    if config.whole_orders:
        del means["mrr"]
    return means | {
        "k": k,
        "sessions": len(tests[0].sessions),
        "predictions": round(np.mean([test.lists.sum() for test in tests])),
        "targets": round(np.mean([len(o["ranks"]) for o in outcomes])),
        "unseen_targets": round(np.mean([np.sum(~o["seen"]) for o in outcomes])),
        **{key: v for name, estimate in found.items() for key, v in _flat(name, estimate).items()},
        "seconds": float(fit_seconds + np.mean([o["score_seconds"] for o in outcomes])),
        "fit_seconds": float(fit_seconds),
    }


def _terms(result: FitResult, k: int | None, metric: str) -> Terms:
    """A term for each list. Li et al. normalise an order's NDCG over all its items."""
    assert result.test
    (ranks, sessions), sizes = result.ranks(k), result.test.predictions
    gains = GAINS["accuracy" if metric == "recall" else metric](ranks).astype(float)
    if not result.test.whole_orders:
        return Terms(sessions, gains, np.ones(len(ranks)))
    starts = np.cumsum(sizes) - sizes
    summed = np.add.reduceat(gains, starts)
    ideal = np.cumsum(GAINS["ndcg"](np.arange(1.0, sizes.max() + 1)))[sizes - 1]
    values = {"recall": summed / sizes, "ndcg": summed / ideal, "accuracy": np.minimum(summed, 1)}
    return Terms(sessions[starts], values[metric], np.ones(len(sizes)))


def _flat(name: str, estimate: Estimate) -> Row:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))


def _groups(repeats: Sequence[Answered], k: int) -> Iterator[Row]:
    members = [_members(entry.division.test, result.outcome) for entry, result in repeats]
    for group in members[0]:
        ranks = [one.ranks(k).among(m[group]) for (_, one), m in zip(repeats, members, strict=True)]
        predictions = round(np.mean([len(one.ranks) for one in ranks]))
        row = _named(repeats[0][0]) | {"k": k, "group": group, "predictions": predictions}
        yield row | _flat("accuracy", intervals.mean(ranks))


def _members(test: HeldOut, outcome: Outcome) -> dict[str, np.ndarray]:
    """Which predictions have each kind of target."""
    seen, popular = outcome["seen"], outcome["popular"]
    kinds = {} if test.whole_orders else {"repeated": test.repeated, "new": ~test.repeated}
    return kinds | {"rare": seen & ~popular, "popular": popular, "unseen": ~seen}


def _differences(
    config: EvaluateConfig, first: Sequence[Answered], second: Sequence[Answered], k: int
) -> Iterator[Row]:
    """The first less the second, in the divisions that both finished."""
    by_exam = {one[0].division: one for one in second}
    if pairs := [(one, by_exam[one[0].division]) for one in first if one[0].division in by_exam]:
        entry, other = first[0][0], second[0][0]
        row = {"market": entry.division.market, "model": entry.label, "other": other.label, "k": k}
        for metric in gains_of(config):
            terms = [[_terms(result, k, metric) for _, result in pair] for pair in pairs]
            less = [a._replace(above=a.above - b.above) for a, b in terms]
            row |= _flat(metric, intervals.ratio(less))
        yield row


def _trials(config: EvaluateConfig, results: Mapping[Entrant, FitResult]) -> Iterator[Row]:
    chosen = best_trials(results).values()
    for entry, result in results.items():
        if entry.is_trial:
            row = _row(config, (entry, result), max(config.k))
            yield row | {"settings": dict(entry.settings), "chosen": entry in chosen}
