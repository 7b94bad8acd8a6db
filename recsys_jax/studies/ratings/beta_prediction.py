"""Paper B, section 5.2: one data set's line predicts the first learning rate for another."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from recsys_jax.errors import InputError
from recsys_jax.mf.curves import DIVERGED, mean_interval
from recsys_jax.mf.settings import PredictionOptions
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.report.result import Curves, Presentation, Table
from recsys_jax.runs.cell import Cell, Outcome
from recsys_jax.runs.runner import Run
from recsys_jax.studies.ratings.sets import RatingSet, data_summary, prepare_sets, warn_of_data
from recsys_jax.studies.ratings.sweeps import (
    LANE_COLUMNS,
    Key,
    Sweep,
    at_a_worse_error,
    best_prediction,
    figure,
    over_repeats,
    prediction_cells,
    protocol_notes,
    read_predictions,
    rmse_series,
    shown,
    sweep_warnings,
)
from recsys_jax.studies.study import Analysis, Inputs, Study

_SCHEMA = pa.schema({"test": pa.string(), "train": pa.string(), **LANE_COLUMNS})


@dataclasses.dataclass(frozen=True, kw_only=True)
class BetaPredictionConfig(PredictionOptions):
    """The settings of `beta_prediction`."""


def prepare(
    config: BetaPredictionConfig, sources: Sequence[Any], reading: ReadOptions
) -> Inputs[BetaPredictionConfig, list[RatingSet]]:
    if len(sources) == 1:
        raise InputError(
            "beta_prediction predicts each data set from the others, so it needs at least two: "
            "--data=FIRST,SECOND. For one, `adaptive_rates` uses the line that ships with it."
        )
    if len(config.betas) < 2:
        raise InputError("A line needs at least two values in --betas.")
    return prepare_sets(config, sources, reading)


def plan(config: BetaPredictionConfig, sets: Sequence[RatingSet], run: Run) -> dict[Key, Cell]:
    warn_of_data(sets, run)
    return prediction_cells(config, sets, run)


def analyse(
    config: BetaPredictionConfig, sets: Sequence[RatingSet], outcomes: Mapping[Key, Outcome]
) -> Analysis[list[Sweep]]:
    sweeps = read_predictions(config, outcomes)
    rows = [
        {"test": sweep.dataset, "train": train, **sweep.row(beta, curve)}
        for sweep in sweeps
        for train, beta, curve in sweep.predictions
    ]
    tests = over_repeats(map(_findings, sweeps), "test")
    summary = {"data": data_summary(sets), "tests": tests}
    return Analysis(pa.Table.from_pylist(rows, _SCHEMA), summary, sweeps)


def _findings(sweep: Sweep) -> dict[str, Any]:
    curves = [prediction.curve for prediction in sweep.predictions]
    reductions = (curve.reduction(sweep.baseline) for curve in curves)
    mean, low, high = mean_interval([share for share in reductions if share is not None])
    return {
        "test": sweep.dataset,
        "baseline_epochs": sweep.baseline.epochs,
        "predictors": len(curves),
        "diverged": sum(curve.status == DIVERGED for curve in curves),
        "mean_reduction": mean,
        "low": low,
        "high": high,
        "rmse": mean_interval([curve.final_rmse for curve in curves if curve.final_rmse])[0],
        "baseline_rmse": sweep.baseline.final_rmse,
    }


def present(
    config: BetaPredictionConfig, sets: Sequence[RatingSet], analysis: Analysis[list[Sweep]]
) -> Presentation:
    each = [
        {
            "test": row["test"],
            "train": row["train"],
            "predicted beta": shown(row, "beta", ".3f"),
            "reduction": shown(row, "reduction", ".1%"),
            "epochs": shown(row, "epochs"),
            "RMSE": shown(row, "rmse", ".4f"),
            "status": row["status"],
        }
        for row in over_repeats(analysis.results.to_pylist(), "test", "train")
    ]
    intervals = [
        {
            "test": found["test"],
            "epochs at the fixed rate": shown(found, "baseline_epochs"),
            "its RMSE": shown(found, "baseline_rmse", ".4f"),
            "predictors": f"{found['predictors']:.3g}",
            "diverged": f"{found['diverged']:.3g}",
            "mean RMSE": shown(found, "rmse", ".4f"),
            "mean reduction": shown(found, "mean_reduction", ".1%"),
            "low": shown(found, "low", ".1%"),
            "high": shown(found, "high", ".1%"),
        }
        for found in analysis.summary["tests"]
    ]
    caption = (
        "Held-out RMSE at the fixed rate, and after the predicted beta that did best on each data "
        "set (the paper's Figure 3)."
    )
    panels = [_panel(sweep) for sweep in analysis.findings if sweep.repeat == 0]
    return Presentation(
        title="Predicting the first learning rate",
        answer=[_sentence(found, config) for found in analysis.summary["tests"]],
        data=[rated.data.summary() for rated in sets],
        tables=[
            Table("Predictions (Table III)", each, "table3"),
            Table("95% intervals", intervals, "table3_intervals"),
        ],
        figures=[figure("rmse_by_epoch", caption, panels)],
        notes=[
            *protocol_notes(config),
            "An interval is the mean over predictors +- 1.96 sd / sqrt(n), without those that "
            "diverged. A predicted beta is not clamped to the range that was swept.",
        ],
        warnings=sweep_warnings(analysis.findings, config),
    )


def _sentence(found: Mapping[str, Any], config: BetaPredictionConfig) -> str:
    if found["mean_reduction"] is None:
        why = "training diverged" if found["predictors"] else "no other data set has a rising line"
        return f"{found['test']}: no saving can be measured, because {why}."
    runs, lost = (round(found[name] * config.repeats) for name in ("predictors", "diverged"))
    return (
        f"{found['test']}: asked to save {config.reduction:.0%} of the epochs, the predicted "
        f"rates save {shown(found, 'mean_reduction', '.0%')} on average{at_a_worse_error(found)}."
        + f" Of {runs}, {lost} diverged."
        * (lost > 0)
    )


def _panel(sweep: Sweep) -> Curves:
    title, series = sweep.dataset, [rmse_series("fixed rate", sweep.baseline)]
    if sweep.predictions:
        best = best_prediction(sweep.predictions)
        title = f"{title}, beta = {best.beta:.3f} from {best.train}"
        series.append(rmse_series("predicted beta", best.curve))
    return Curves(title, "epoch", "held-out RMSE", series)


STUDY: Study = Study(
    "beta_prediction",
    "Predicts each rating set's first learning rate from the other sets.",
    BetaPredictionConfig,
    prepare,
    plan,
    analyse,
    present,
    several_data_sets=True,
    reuses_siblings=True,
)
