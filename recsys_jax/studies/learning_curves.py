"""Learning curves: trials at several training sizes, as the rows of `results.csv` and as plots."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_jax.datasets.checks import validation_warnings
from recsys_jax.nextitem.metrics import METRICS
from recsys_jax.report.result import Series, Table
from recsys_jax.runs.cell import Cell
from recsys_jax.runs.cell_store import Outcome
from recsys_jax.runs.runner import Run
from recsys_jax.seeds import generator
from recsys_jax.studies import resampling
from recsys_jax.studies.session_cells import Corpus, Learner, Trial, suggest_counts
from recsys_jax.studies.session_inputs import EvaluationConfig, short_catalogue_warnings

_SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("market", "model", "loss")]
    + [("repeat", pa.int64()), ("fraction", pa.float64()), ("sessions", pa.int64())]
    + [(name, pa.float64()) for name in METRICS]
    + [("status", pa.string())]
)


@dataclasses.dataclass(frozen=True, eq=False)
class Point:
    fraction: float
    trial: Trial
    outcome: Outcome


@dataclasses.dataclass(frozen=True, eq=False)
class LearningCurve:
    """One learner in one market. `points[repeat][i]` is at the i-th smallest fraction."""

    market: str
    learner: Learner
    points: Sequence[Sequence[Point]]

    @property
    def all_points(self) -> list[Point]:
        return [point for repeat in self.points for point in repeat]

    @property
    def fractions(self) -> list[float]:
        return [point.fraction for point in self.points[0]]

    @property
    def sessions(self) -> np.ndarray:
        """Training sessions at each fraction, averaged over repeats."""
        return self._grid(lambda point: len(point.trial.training)).mean(axis=0).round().astype(int)

    def values(self, metric: str) -> np.ma.MaskedArray:
        """[repeats, fractions], masked where training diverged."""
        return np.ma.masked_invalid(self._grid(lambda point: point.outcome.get(metric, np.nan)))

    def mean(self, metric: str) -> np.ndarray:
        return self.values(metric).mean(axis=0).filled(np.nan)

    def series(self, metric: str, label: str) -> Series:
        """The mean, in a band that spans the repeats. A lone repeat's accuracy is resampled."""
        series = Series(label, self.sessions.tolist(), self.mean(metric).tolist())
        values = self.values(metric)
        if len(self.points) > 1:
            low, high = values.min(axis=0), values.max(axis=0)
        elif metric == "accuracy":
            low, high = np.ma.masked_invalid(self._resampled_interval())
        else:
            return series
        return dataclasses.replace(series, low=low.tolist(), high=high.tolist())

    def _resampled_interval(self) -> np.ndarray:
        trial = self.points[0][0].trial
        targets = trial.corpus.data.sessions.lengths[trial.validation] - 1
        targets = np.ones_like(targets) if trial.last_item else targets
        hits = [p.outcome.get("hits", np.full(len(targets), np.nan)) for p in self.points[0]]
        rng = generator("accuracy band", trial.config.seed)
        return resampling.interval(resampling.resampled_accuracies(hits, targets, rng))

    def _grid(self, read: Callable[[Point], float]) -> np.ndarray:
        return np.array([[read(point) for point in repeat] for repeat in self.points], float)


def plan_curves(
    corpus: Corpus,
    config: EvaluationConfig,
    wanted: Sequence[tuple[Learner, float]],
    splits: Sequence[Any],
    run: Run,
) -> dict[tuple[float, Trial], Cell]:
    """Each learner at its fraction, in one market. `splits` are like `Split`, one a repeat."""
    (market,), cells = corpus.data.markets, {}
    run.warn(*short_catalogue_warnings(market, corpus.items, config.k))
    run.warn(*validation_warnings(market, len(splits[0].validation)))
    for repeat, split in enumerate(splits):
        for learner, fraction in wanted:
            trial = Trial(
                corpus=corpus,
                config=config,
                learner=learner,
                market=market,
                repeat=repeat,
                training=split.fraction(fraction),
                validation=split.validation,
                last_item=getattr(split, "last_item", False),
            )
            cells[fraction, trial] = trial.cell()
    suggest_counts(cells.values(), run)
    return cells


def curves_of(outcomes: Mapping[tuple[float, Trial], Outcome]) -> list[LearningCurve]:
    """Groups the outcome of each (fraction, trial) by market and learner."""
    grouped: dict[tuple[str, str], dict[int, list[Point]]] = {}
    for (fraction, trial), outcome in outcomes.items():
        repeats = grouped.setdefault((trial.market, trial.learner.label), {})
        repeats.setdefault(trial.repeat, []).append(Point(fraction, trial, outcome))
    curves = []
    for (market, _), repeats in grouped.items():
        points = [sorted(row, key=lambda point: point.fraction) for row in repeats.values()]
        curves.append(LearningCurve(market, points[0][0].trial.learner, points))
    return curves


def results_table(curves: Iterable[LearningCurve]) -> pa.Table:
    rows = [
        {
            "market": curve.market,
            "model": curve.learner.model.name,
            "loss": curve.learner.loss,
            "repeat": point.trial.repeat,
            "fraction": point.fraction,
            "sessions": len(point.trial.training),
            **{name: point.outcome.get(name) for name in METRICS},
            "status": "diverged" if "diverged" in point.outcome else "ok",
        }
        for curve in curves
        for point in curve.all_points
    ]
    return pa.Table.from_pylist(rows, _SCHEMA)


def mean_tables(curves: Sequence[LearningCurve]) -> list[Table]:
    """One table for each market."""
    rows: dict[str, list[dict[str, Any]]] = {}
    for curve in curves:
        means: dict[str, Any] = {name: curve.mean(name) for name in METRICS}
        means["seconds"] = [round(s) if np.isfinite(s) else None for s in curve.mean("seconds")]
        rows.setdefault(curve.market, []).extend(
            {"model": curve.learner.label, "fraction": f"{100 * fraction:.3g}%"}
            | {"sessions": sessions, **{name: mean[index] for name, mean in means.items()}}
            for index, (fraction, sessions) in enumerate(
                zip(curve.fractions, curve.sessions, strict=True)
            )
        )
    repeats = len(curves[0].points)
    averaged = f", mean of {repeats} repeats" if repeats > 1 else ""
    if averaged and any(np.ma.is_masked(curve.values("accuracy")) for curve in curves):
        averaged += ", less those that diverged"
    return [Table(f"Market: {market}{averaged}", some) for market, some in rows.items()]


def divergences(curves: Iterable[LearningCurve]) -> list[str]:
    return [
        f"{curve.learner.label} diverged in {curve.market} at fraction {point.fraction:g}, repeat "
        f"{point.trial.repeat}: {point.outcome['diverged']}. Try a lower --learning_rate."
        for curve in curves
        for point in curve.all_points
        if "diverged" in point.outcome
    ]


def axis_label(metric: str, k: int) -> str:
    named = {
        "accuracy": f"Top-{k} accuracy",
        "coverage": "Catalogue coverage",
        "novelty": "Novelty",
    }
    return named.get(metric, metric)


def metric_notes(k: int) -> list[str]:
    return [
        f"Accuracy is how often the next item was among the {k} recommended, in sessions that no "
        "model was trained on.",
        "Coverage is the share of the catalogue that was ever recommended. Novelty is higher when "
        "less popular items are.",
    ]
