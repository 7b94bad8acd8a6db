from collections.abc import Mapping, Sequence
from typing import Any

from recsys_jax.mf.lines import SHIPPED_LINE_DATA
from recsys_jax.mf.stopping import TARGET_MARGIN
from recsys_jax.report.result import Curves, Presentation, Table
from recsys_jax.studies.ratings import rating_repeats, rating_sweeps
from recsys_jax.studies.ratings.adaptive_rates.analyse import SHIPPED, Findings
from recsys_jax.studies.ratings.adaptive_rates.config import AdaptiveRatesConfig
from recsys_jax.studies.ratings.rating_repeats import over_repeats, rmse_series, shown
from recsys_jax.studies.ratings.rating_sets import RatingSet
from recsys_jax.studies.ratings.rating_sweeps import Key
from recsys_jax.studies.study import Analysis


def present(
    config: AdaptiveRatesConfig, sets: Sequence[RatingSet], analysis: Analysis[Findings]
) -> Presentation:
    (curves, sweeps), rows = analysis.findings, analysis.results.to_pylist()
    panels = [
        Curves(
            rated.name,
            "epoch",
            "held-out RMSE",
            [rmse_series(name, curves[Key(name, rated.name, 0)]) for name in config.methods],
        )
        for rated in sets
    ]
    caption = "Held-out RMSE after each epoch, until each method stops."
    unpredicted = [
        f"No other data set predicts a beta for {sweep.dataset}, so {SHIPPED} does."
        for sweep in sweeps
        if not sweep.predictions
    ]
    return Presentation(
        title="Ways to set the learning rate",
        answer=[_sentence(found, len(sets)) for found in analysis.summary["methods"]],
        data=[rated.data.summary() for rated in sets],
        tables=_tables(over_repeats(rows, "dataset", "method")),
        figures=[rating_repeats.figure("rmse_by_method", caption, panels)],
        notes=_notes(config, {row["predictor"] for row in rows} - {None}),
        warnings=rating_sweeps.warnings(sweeps, config) + unpredicted,
    )


def _sentence(found: Mapping[str, Any], data_sets: int) -> str:
    def saved(name: str, less: str, noun: str) -> str:
        share = shown({**found, name: abs(found[name])}, name, ".0%")
        return f"{share} {less if found[name] >= 0 else 'more'} {noun}"

    name, excess, reached = found["method"], found["worst_rmse_excess"], found["reached_target"]
    if excess is None:
        return f"{name}: nothing to compare, since it or the fixed rate diverged at once."
    if name == "fixed":
        return f"fixed sets the target: its best RMSE plus {TARGET_MARGIN}."
    time = saved("median_seconds_saved", "less", "time")
    saving = f"{time} than fixed, and {saved('median_passes_saved', 'fewer', 'passes')}"
    if not reached:
        reach = "misses the target"
    elif data_sets == reached == 1:
        reach = f"reaches the target in {saving}"
    else:
        where = f"on {reached:.3g} of {data_sets} data sets"
        reach = f"reaches the target {where}, with a median of {saving}"
    return f"{name} {reach}. At worst its best RMSE differs from fixed's by {excess:+.4f}."


def _tables(rows: Sequence[Mapping[str, Any]]) -> list[Table]:
    savings = [
        {
            "data set": row["dataset"],
            "method": row["method"],
            "seconds": shown(row, "seconds_to_target", ".3f"),
            "epochs": shown(row, "epochs_to_target"),
            "best RMSE": shown(row, "best_rmse", ".4f"),
        }
        for row in rows
    ]
    stops = [
        {
            "data set": row["dataset"],
            "method": row["method"],
            "seconds": shown(row, "seconds", ".3f"),
            "epochs": shown(row, "epochs"),
            "RMSE": shown(row, "rmse", ".4f"),
            "status": row["status"],
        }
        for row in rows
    ]
    predictors = [
        {
            "data set": row["dataset"],
            "predictor": row["predictor"],
            "beta": shown(row, "beta", ".3f"),
            "epochs": shown(row, "epochs"),
            "mean epochs over predictors": shown(row, "mean_epochs"),
            "mean RMSE": shown(row, "mean_rmse", ".4f"),
        }
        for row in rows
        if row["method"] == "lre"
    ]
    return [
        Table("To the target", savings),
        Table("To the stop (Table IV)", stops),
        Table("The beta of lre", predictors),
    ]


def _notes(config: AdaptiveRatesConfig, predictors: set[str]) -> list[str]:
    notes = [
        *rating_repeats.notes(config),
        "Seconds are those of setting the rates, training and scoring, without compiling. On a "
        "CPU they are summed over the cores.",
    ]
    if predictors - {SHIPPED}:
        notes.append(
            "As in the paper, lre takes the predictor that did best on the test set itself, which "
            "flatters it. The mean over predictors is the fairer figure. Its seconds leave out "
            "the sweeps."
        )
    if SHIPPED in predictors:
        notes.append(f"The shipped line was fitted on {' and '.join(SHIPPED_LINE_DATA)}.")
    if {"dssa", "idbd", "smd"}.intersection(config.methods):
        notes.append("DSSA, IDBD and SMD are reconstructed from the paper's description of them.")
    if "auto" in config.methods:
        notes.append("auto sets its rates from the training ratings alone, and makes no probes.")
    return notes
