"""Learning curves: fits at several training sizes, as the rows of `results.csv` and as plots."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recsys_jax.datasets.checks import validation_warnings
from recsys_jax.datasets.session_data import SessionData
from recsys_jax.nextitem.metrics import METRICS
from recsys_jax.report.result import Series, Table
from recsys_jax.report.wording import percent
from recsys_jax.runs.runner import Run
from recsys_jax.studies import intervals, session_inputs
from recsys_jax.studies.fits import FitTask, Learner
from recsys_jax.studies.held_out import FitResult, HeldOut, Ranks
from recsys_jax.studies.intervals import Estimate
from recsys_jax.studies.session_inputs import EvaluationConfig, short_catalogue_warnings

COLUMNS = (
    *((name, pa.string()) for name in ("market", "model", "loss")),
    *(("repeat", pa.int64()), ("fraction", pa.float64()), ("sessions", pa.int64())),
    *((name, pa.float64()) for name in METRICS),
    ("status", pa.string()),
)


class Point(NamedTuple):
    fraction: float
    task: FitTask
    result: FitResult

    def value(self, name: str) -> float:
        """A metric or `seconds`, and NaN if training diverged."""
        return (self.result.outcome | self.result.metrics()).get(name, np.nan)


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
        return self._grid(lambda point: len(point.task.training)).mean(axis=0).round().astype(int)

    def values(self, metric: str) -> np.ma.MaskedArray:
        """[repeats, fractions], masked where training diverged."""
        return np.ma.masked_invalid(self._grid(lambda point: point.value(metric)))

    def mean(self, metric: str) -> np.ndarray:
        return self.values(metric).mean(axis=0).filled(np.nan)

    def series(self, metric: str, label: str) -> Series:
        """The mean, in a band that spans the repeats. A lone accuracy has its interval."""
        series = Series(label, self.sessions.tolist(), self.mean(metric).tolist())
        values = self.values(metric)
        if len(self.points) > 1:
            low, high = values.min(axis=0), values.max(axis=0)
        elif metric == "accuracy":
            low, high = np.ma.masked_invalid(self._intervals())
        else:
            return series
        return dataclasses.replace(series, low=low.tolist(), high=high.tolist())

    def _intervals(self) -> np.ndarray:
        """[2, fractions]: of the first repeat's accuracy."""
        results = (point.result for point in self.points[0])
        found = (Estimate() if one.diverged else intervals.mean([one.ranks()]) for one in results)
        return np.array([one[1:] for one in found], float).T

    def _grid(self, read: Callable[[Point], float]) -> np.ndarray:
        return np.array([[read(point) for point in repeat] for repeat in self.points], float)


def tasks_of(
    data: SessionData,
    config: EvaluationConfig,
    wanted: Sequence[tuple[Learner, float]],
    drawn: Sequence[Any],
    run: Run,
) -> list[tuple[float, FitTask]]:
    """Each learner at its fraction, in one market. `drawn` has a `Split` or its like a repeat."""
    (market,), tasks = data.markets, []
    run.warn(*short_catalogue_warnings(market, len(data.vocabulary), config.k))
    run.warn(*validation_warnings(market, len(drawn[0].validation)))
    for repeat, split in enumerate(drawn):
        test = HeldOut(
            data, split.validation, (config.k,), split.last_item, own_metrics=config.metrics
        )
        for learner, fraction in wanted:
            training = split.fraction(fraction)
            task = FitTask(
                learner=learner,
                data=data,
                training=training,
                one_item_orders=split.one_item_orders(data, fraction),
                seed=learner.seed(config.seed, market, repeat, training),
                market=market,
                repeat=repeat,
                test=test,
            )
            tasks.append((fraction, task))
    return tasks


def curves_of(
    tasks: Sequence[tuple[float, FitTask]], results: Sequence[FitResult]
) -> dict[tuple[str, str], LearningCurve]:
    """By market and label. Each task comes with its fraction."""
    grouped: dict[tuple[str, str], dict[int, list[Point]]] = {}
    for (fraction, task), result in zip(tasks, results, strict=True):
        repeats = grouped.setdefault((task.market, task.learner.label), {})
        repeats.setdefault(task.repeat, []).append(Point(fraction, task, result))
    curves = {}
    for key, repeats in grouped.items():
        points = [sorted(row, key=lambda point: point.fraction) for row in repeats.values()]
        curves[key] = LearningCurve(key[0], points[0][0].task.learner, points)
    return curves


def results_table(points: Iterable[Point], config: EvaluationConfig) -> pa.Table:
    rows = [
        {"market": task.market, "model": task.learner.model.name, "loss": task.learner.loss}
        | {"repeat": task.repeat, "fraction": fraction, "sessions": len(task.training)}
        | {**result.metrics(), "status": "diverged" if result.diverged else "ok"}
        for fraction, task, result in points
    ]
    return session_inputs.results_table(rows, COLUMNS, config)


def ranks_of(points: Iterable[Point]) -> list[Ranks | None]:
    return [None if point.result.diverged else point.result.ranks() for point in points]


def mean_tables(curves: Sequence[LearningCurve], config: EvaluationConfig) -> list[Table]:
    """One table for each market."""
    rows: dict[str, list[dict[str, Any]]] = {}
    for curve in curves:
        names = (*METRICS, *(config.metrics or ()))
        means: dict[str, Any] = {name: curve.mean(name) for name in names}
        means["seconds"] = [round(s) if np.isfinite(s) else None for s in curve.mean("seconds")]
        rows.setdefault(curve.market, []).extend(
            {"model": curve.learner.label, "fraction": percent(fraction)}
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
        f"{point.task.repeat}: {point.result.diverged}. Try a lower --learning_rate."
        for curve in curves
        for point in curve.all_points
        if point.result.diverged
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
