"""Sweeps over beta, the betas that one data set's line predicts for another, and their repeats."""

import dataclasses
import functools
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from recsys_jax.mf.curves import (
    CONVERGED,
    DIVERGED,
    EPOCH_LIMIT,
    TARGET_MARGIN,
    Curve,
    Line,
    fit_line,
)
from recsys_jax.mf.settings import PredictionOptions, SweepOptions
from recsys_jax.report.result import Curves, Figure, Series
from recsys_jax.runs.cell import Cell, Outcome
from recsys_jax.runs.runner import Run
from recsys_jax.studies.ratings.sets import AnyMethod, RatingSet, curves_by_beta, lanes_cell

LANE_COLUMNS = {
    "beta": pa.float64(),
    "status": pa.string(),
    "epochs": pa.int64(),
    "reduction": pa.float64(),
    "rmse": pa.float64(),
    "best_rmse": pa.float64(),
    "repeat": pa.int64(),
}


class Key(NamedTuple):
    """Of a cell. `kind` is `sweep`, `predicted` or the name of a method."""

    kind: str
    dataset: str
    repeat: int


class Prediction(NamedTuple):
    """A test set's run at the beta that the line of `train` gave."""

    train: str
    beta: float
    curve: Curve


@dataclasses.dataclass(frozen=True, eq=False)
class Sweep:
    """Of one data set, in one repeat."""

    dataset: str
    repeat: int
    baseline: Curve  # at the fixed rate
    curves: dict[float, Curve]  # by beta
    predictions: Sequence[Prediction] = ()

    @property
    def points(self) -> list[tuple[float, float]]:
        """(beta, reduction), where both counts are true stops and not the epoch limit."""
        return [
            (beta, reduction)
            for beta, curve in self.curves.items()
            if curve.status == self.baseline.status == CONVERGED
            and (reduction := curve.reduction(self.baseline)) is not None
        ]

    @functools.cached_property
    def line(self) -> Line | None:
        return fit_line(self.points)

    @property
    def predicts(self) -> bool:
        return self.line is not None and self.line.slope > 0

    def row(self, beta: float, curve: Curve) -> dict[str, Any]:
        reduction = curve.reduction(self.baseline)
        values = beta, curve.status, curve.epochs, reduction, curve.final_rmse, curve.best_rmse
        return dict(zip(LANE_COLUMNS, (*values, self.repeat), strict=True))


def sweep_cells(
    config: SweepOptions, sets: Sequence[RatingSet], method: AnyMethod = "fixed"
) -> dict[Key, Cell]:
    betas = [config.alpha, *config.betas]
    return {
        Key("sweep", rated.name, repeat): lanes_cell(rated, config, repeat, method, betas)
        for rated in sets
        for repeat in range(config.repeats)
    }


def prediction_cells(
    config: PredictionOptions, sets: Sequence[RatingSet], run: Run
) -> dict[Key, Cell]:
    """The sweeps, which it computes, and each set's runs at the betas that the others predict."""
    cells, by_name = sweep_cells(config, sets), {rated.name: rated for rated in sets}
    sweeps = read_sweeps(config, computed(cells, run))
    for sweep in sweeps:
        if betas := _predicted_betas(config, sweep, sweeps).values():
            cell = lanes_cell(by_name[sweep.dataset], config, sweep.repeat, "fixed", betas)
            cells[Key("predicted", sweep.dataset, sweep.repeat)] = cell
    return cells


def computed(cells: Mapping[Key, Cell], run: Run) -> dict[Key, Outcome]:
    return dict(zip(cells, run.compute(list(cells.values()), reuse_siblings=True), strict=True))


def read_sweeps(config: SweepOptions, outcomes: Mapping[Key, Outcome]) -> list[Sweep]:
    sweeps = []
    for key in (key for key in outcomes if key.kind == "sweep"):
        curves = curves_by_beta(outcomes[key], config)
        swept = {beta: curves[beta] for beta in sorted(config.betas)}
        sweeps.append(Sweep(key.dataset, key.repeat, curves[config.alpha], swept))
    return sweeps


def read_predictions(config: PredictionOptions, outcomes: Mapping[Key, Outcome]) -> list[Sweep]:
    def predictions(sweep: Sweep) -> list[Prediction]:
        betas = _predicted_betas(config, sweep, sweeps)
        key = Key("predicted", sweep.dataset, sweep.repeat)
        curves = curves_by_beta(outcomes[key], config) if betas else {}
        return [Prediction(train, beta, curves[beta]) for train, beta in betas.items()]

    sweeps = read_sweeps(config, outcomes)
    return [dataclasses.replace(sweep, predictions=predictions(sweep)) for sweep in sweeps]


def _predicted_betas(
    config: PredictionOptions, test: Sweep, sweeps: Sequence[Sweep]
) -> dict[str, float]:
    return {
        other.dataset: other.line.beta_for(config.reduction)
        for other in sweeps
        if other.repeat == test.repeat and other is not test and other.line and other.predicts
    }


def best_prediction(predictions: Sequence[Prediction]) -> Prediction:
    """The paper's choice: the fewest epochs on the test set itself. Lower RMSE breaks a tie."""

    def rank(prediction: Prediction) -> tuple:
        curve = prediction.curve
        return curve.status == DIVERGED, curve.epochs or 0, curve.final_rmse or 0

    return min(predictions, key=rank)


def at_a_worse_error(found: Mapping[str, Any]) -> str:
    """The rest of a sentence about a saving, from its `rmse` and the `baseline_rmse`."""
    own, fixed = found["rmse"], found["baseline_rmse"]
    if own is None or fixed is None or own <= fixed + TARGET_MARGIN:
        return ""
    return f", but training ends at a worse RMSE: {own:.3f} against the fixed rate's {fixed:.3f}"


def sweep_warnings(sweeps: Iterable[Sweep], config: SweepOptions) -> list[str]:
    found = []
    for sweep in sweeps:
        name = sweep.dataset + f" (repeat {sweep.repeat})" * (config.repeats > 1)
        found += _warnings_of(name, sweep, config)
        if isinstance(config, PredictionOptions) and not sweep.predicts:
            why = f"its slope is {sweep.line.slope:.2f}" if sweep.line else "it has no line"
            found.append(f"{name} is left out as a predictor, because {why}.")
    return found


def _warnings_of(name: str, sweep: Sweep, config: SweepOptions) -> list[str]:
    if sweep.baseline.status == DIVERGED:
        return [f"On {name} the fixed rate diverged, so there are no reductions. Lower --alpha."]
    if sweep.baseline.status == EPOCH_LIMIT:
        return [
            f"On {name} the fixed rate had not stopped after {config.max_epochs} epochs, so the "
            "reductions are measured from that limit and no line is fitted. Raise --max_epochs."
        ]
    found = []
    if sweep.baseline.epochs_to_target(sweep.baseline) == 1:
        found.append(
            f"On {name} the fixed rate never improves on its first epoch, so the epochs measure "
            "only how soon it overfits."
        )
    for status, words in ((DIVERGED, "diverged"), (EPOCH_LIMIT, "reached the epoch limit")):
        if betas := [f"{b:g}" for b, curve in sweep.curves.items() if curve.status == status]:
            found.append(f"On {name}, beta = {', '.join(betas)} {words}, and is not in the line.")
    return found


def over_repeats(rows: Iterable[Mapping[str, Any]], *by: str) -> list[dict[str, Any]]:
    """One row for those that agree in `by`: numbers as their mean, and differing words as a list.

    `spread` has the standard deviation of each number that more than one repeat gave.
    """
    groups: dict[tuple, list[Mapping[str, Any]]] = {}
    for row in rows:
        groups.setdefault(tuple(row[name] for name in by), []).append(row)
    return [_merged(group) for group in groups.values()]


def _merged(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    merged, spread = {}, {}
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [row[name] for row in rows if row.get(name) is not None]
        if len(values) < 2:
            merged[name] = values[0] if values else None
        elif isinstance(values[0], str):
            merged[name] = ", ".join(dict.fromkeys(values))
        else:
            merged[name], spread[name] = (
                statistics.fmean(values),
                statistics.stdev(map(float, values)),
            )
    return merged | {"spread": spread}


def shown(found: Mapping[str, Any], name: str, form: str | None = None) -> str | None:
    """A figure of `over_repeats` with its spread. Without `form` it is a count: `21.3 +- 0.6`."""
    numbers = [n for n in (found.get(name), found["spread"].get(name)) if n is not None]
    return " +- ".join(f"{n:{form}}" if form else f"{round(n, 1):g}" for n in numbers) or None


def rmse_series(label: str, curve: Curve) -> Series:
    return Series(label, range(1, len(curve.rmse) + 1), curve.rmse.tolist())


def figure(name: str, caption: str, panels: Sequence[Curves]) -> Figure:
    return Figure(name, caption, panels, columns=2 if len(panels) == 4 else 3)


def protocol_notes(config: SweepOptions) -> list[str]:
    found = [
        "As in the paper, the same held-out folds both stop the training and score it. "
        "RMSE is on ratings mapped onto [1, 5]."
    ]
    if config.biases:
        found.append("The model has a bias for each user and item, which the paper's has not.")
    if config.repeats == 1:
        return [*found, "The epochs vary with the seed. --repeats=5 shows by how much."]
    return [
        *found,
        f"A figure is the mean of {config.repeats} repeats +- their standard deviation, without "
        "those that have none. Curves by epoch are those of the first repeat.",
    ]
