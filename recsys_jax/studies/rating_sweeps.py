"""Sweeps over beta, their lines, and the betas that one data set's line predicts for another."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from recsys_jax.mf.lines import Line, fit_line
from recsys_jax.mf.settings import PAPER_REDUCTION
from recsys_jax.mf.stopping import CONVERGED, DIVERGED, EPOCH_LIMIT, Curve, until_stop
from recsys_jax.options import option
from recsys_jax.runs.cell_store import Outcome
from recsys_jax.runs.runner import Run
from recsys_jax.studies.rating_cells import RatingSet, SweepOptions, sweep_cell
from recsys_jax.studies.result import Series

LANE_COLUMNS = {
    "beta": pa.float64(),
    "status": pa.string(),
    "epochs": pa.int64(),
    "reduction": pa.float64(),
    "rmse": pa.float64(),
    "best_rmse": pa.float64(),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictionOptions(SweepOptions):
    reduction: float = option(
        PAPER_REDUCTION, "The share of the epochs that beta should save.", above=0, below=1
    )


@dataclasses.dataclass(frozen=True, eq=False)
class Sweep:
    rated: RatingSet
    baseline: Curve  # at the fixed rate
    curves: dict[float, Curve]  # by beta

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


class Prediction(NamedTuple):
    """A test set's run at the beta that the line of `train` gave."""

    train: str
    beta: float
    curve: Curve


def run_sweeps(
    sets: Sequence[RatingSet], config: SweepOptions, run: Run, reuse: bool
) -> list[Sweep]:
    cells = [sweep_cell(rated, config, [config.alpha, *config.betas]) for rated in sets]
    sweeps = []
    for rated, outcome in zip(sets, run.compute(cells, reuse_siblings=reuse), strict=True):
        curves = _curves(outcome, config)
        sweep = Sweep(rated, curves[config.alpha], {b: curves[b] for b in sorted(config.betas)})
        run.warn(*_sweep_warnings(sweep, config))
        sweeps.append(sweep)
    return sweeps


def run_predictions(
    sweeps: Sequence[Sweep], config: PredictionOptions, run: Run
) -> list[list[Prediction]]:
    """For each data set, its runs at the beta predicted by each of the others."""
    predicted = {}
    for sweep in sweeps:
        if sweep.line and sweep.line.slope > 0:
            predicted[sweep.rated.name] = sweep.line.beta_for(config.reduction)
        else:
            why = f"its slope is {sweep.line.slope:.2f}" if sweep.line else "it has no line"
            run.warn(f"{sweep.rated.name} is left out as a predictor, because {why}.")
    others = {
        sweep: betas
        for sweep in sweeps
        if (betas := {name: b for name, b in predicted.items() if name != sweep.rated.name})
    }
    cells = [sweep_cell(sweep.rated, config, [*betas.values()]) for sweep, betas in others.items()]
    found = {}
    for sweep, outcome in zip(others, run.compute(cells, reuse_siblings=True), strict=True):
        curves = _curves(outcome, config)
        found[sweep] = [Prediction(name, b, curves[b]) for name, b in others[sweep].items()]
    return [found.get(sweep, []) for sweep in sweeps]


def best_prediction(predictions: Sequence[Prediction]) -> Prediction:
    """The paper's choice: the fewest epochs on the test set itself. Lower RMSE breaks a tie."""

    def rank(prediction: Prediction) -> tuple:
        curve = prediction.curve
        return curve.status == DIVERGED, curve.epochs or 0, curve.final_rmse or 0

    return min(predictions, key=rank)


def lane_row(beta: float, curve: Curve, baseline: Curve) -> dict[str, Any]:
    return {
        "beta": beta,
        "status": curve.status,
        "epochs": curve.epochs,
        "reduction": curve.reduction(baseline),
        "rmse": curve.final_rmse,
        "best_rmse": curve.best_rmse,
    }


def rmse_series(label: str, curve: Curve) -> Series:
    return Series(label, range(1, len(curve.rmse) + 1), curve.rmse.tolist())


def percent(share: float | None) -> float | None:
    return None if share is None else 100 * share


def _curves(outcome: Outcome, config: SweepOptions) -> dict[float, Curve]:
    lanes = zip(outcome["betas"], outcome["rmse"].T, strict=True)
    return {beta: until_stop(rmse, config.stop_tolerance) for beta, rmse in lanes}


def _sweep_warnings(sweep: Sweep, config: SweepOptions) -> list[str]:
    name = sweep.rated.name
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
