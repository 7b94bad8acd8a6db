"""Paper B, section 5.3: the predicted first rate against adaptive rules, and against `auto`."""

import dataclasses
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from recsys_jax.errors import InputError
from recsys_jax.mf.curves import DIVERGED, SHIPPED_LINE, SHIPPED_LINE_DATA, TARGET_MARGIN, Curve
from recsys_jax.mf.methods import Method, Rule
from recsys_jax.mf.settings import METHODS, PredictionOptions
from recsys_jax.options import option
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.report.result import Curves, Presentation, Table
from recsys_jax.runs.cell import Cell, Outcome
from recsys_jax.runs.runner import Run
from recsys_jax.studies.ratings.sets import (
    RatingSet,
    curves_by_beta,
    data_summary,
    lanes_cell,
    name_of,
    prepare_sets,
    warn_of_data,
)
from recsys_jax.studies.ratings.sweeps import (
    Key,
    Prediction,
    Sweep,
    best_prediction,
    computed,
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdaptiveRatesConfig(PredictionOptions):
    """The settings of `adaptive_rates`."""

    methods: tuple[str | Rule | Method, ...] = option(
        METHODS,
        "The ways to set the rate. In Python one may be your own `mf.Rule` or `mf.Method`.",
        choices=METHODS,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for own in (method for method in self.methods if not isinstance(method, str)):
            if self.names.count(own.name) > 1 or own.name in _RESERVED_NAMES:
                raise InputError(
                    f"The name {own.name!r} is taken. Give your method another `name`."
                )

    @property
    def names(self) -> list[str]:
        return [name_of(method) for method in self.methods]


def prepare(
    config: AdaptiveRatesConfig, sources: Sequence[Any], reading: ReadOptions
) -> Inputs[AdaptiveRatesConfig, list[RatingSet]]:
    return prepare_sets(config, sources, reading, config.methods)


def plan(config: AdaptiveRatesConfig, sets: Sequence[RatingSet], run: Run) -> dict[Key, Cell]:
    warn_of_data(sets, run)
    predicts = "lre" in config.methods and len(sets) > 1
    cells = prediction_cells(config, sets, run) if predicts else {}
    predicted = {
        (sweep.dataset, sweep.repeat): best_prediction(sweep.predictions).beta
        for sweep in read_predictions(config, computed(cells, run))
        if sweep.predictions
    }
    for rated in sets:
        for repeat in range(config.repeats):
            beta = predicted.get((rated.name, repeat), SHIPPED_LINE.beta_for(config.reduction))
            # The fixed rate sets the target, so it runs even when it is not shown.
            for method in ("fixed", *config.methods):
                betas = [beta if method == "lre" else config.alpha]
                cell = lanes_cell(rated, config, repeat, method, betas)
                cells[Key(name_of(method), rated.name, repeat)] = cell
    return cells


_RESERVED_NAMES = ("fixed", "lre", "auto", "sweep", "predicted")
SHIPPED = "the shipped line"
_SCHEMA = pa.schema(
    {
        "dataset": pa.string(),
        "method": pa.string(),
        "status": pa.string(),
        "epochs": pa.int64(),
        "rmse": pa.float64(),
        "best_rmse": pa.float64(),
        "epochs_to_target": pa.int64(),
        "seconds": pa.float64(),
        "beta": pa.float64(),
        "predictor": pa.string(),
        "mean_epochs": pa.float64(),
        "mean_rmse": pa.float64(),
        "seconds_to_target": pa.float64(),
        "repeat": pa.int64(),
    }
)


class MethodCurves(NamedTuple):
    curves: dict[Key, Curve]
    sweeps: list[Sweep]  # Those from which `lre` took its beta.


def analyse(
    config: AdaptiveRatesConfig, sets: Sequence[RatingSet], outcomes: Mapping[Key, Outcome]
) -> Analysis[MethodCurves]:
    sweeps = read_predictions(config, outcomes)
    predictions = {Key("lre", sweep.dataset, sweep.repeat): sweep.predictions for sweep in sweeps}
    curves = {
        key: curve
        for key, outcome in outcomes.items()
        if key.kind in ("fixed", *config.names)
        for curve in curves_by_beta(outcome, config).values()
    }
    repeats = range(config.repeats)
    pairs = {
        key: (curves[key], curves[key._replace(kind="fixed")])
        for key in (Key(m, s.name, r) for s in sets for r in repeats for m in config.names)
    }
    rows = [
        {"dataset": key.dataset, "method": key.kind, "repeat": key.repeat, **_scores(*pair)}
        | (_lre(outcomes[key], predictions.get(key, ())) if key.kind == "lre" else {})
        for key, pair in pairs.items()
    ]
    methods = []
    for name in config.names:
        each = [_savings([pairs[Key(name, s.name, r)] for s in sets]) for r in repeats]
        own = [pair for key, pair in pairs.items() if key.kind == name]
        at_best = [a.best_rmse - b.best_rmse for a, b in own if a.best_rmse and b.best_rmse]
        at_stop = [a.final_rmse - b.final_rmse for a, b in own if a.final_rmse and b.final_rmse]
        worst = {
            "worst_rmse_excess": max(at_best, default=None),
            "worst_final_rmse_excess": max(at_stop, default=None),
        }
        methods.append({"method": name} | over_repeats(each)[0] | worst)
    summary = {"data": data_summary(sets), "methods": methods}
    return Analysis(pa.Table.from_pylist(rows, _SCHEMA), summary, MethodCurves(curves, sweeps))


def _scores(curve: Curve, fixed: Curve) -> dict[str, Any]:
    return {
        "status": curve.status,
        "epochs": curve.epochs,
        "rmse": curve.final_rmse,
        "best_rmse": curve.best_rmse,
        "epochs_to_target": curve.epochs_to_target(fixed),
        "seconds": curve.seconds.sum(),
        "seconds_to_target": curve.seconds_to_target(fixed),
    }


def _lre(outcome: Outcome, predictions: Sequence[Prediction]) -> dict[str, Any]:
    predictor = best_prediction(predictions).train if predictions else SHIPPED
    columns = {"beta": outcome["betas"][0], "predictor": predictor}
    if stopped := [p.curve for p in predictions if p.curve.status != DIVERGED]:
        columns["mean_epochs"] = statistics.fmean(len(curve.rmse) for curve in stopped)
        columns["mean_rmse"] = statistics.fmean(curve.rmse[-1] for curve in stopped)
    return columns


def _savings(pairs: Sequence[tuple[Curve, Curve]]) -> dict[str, Any]:
    """Over the data sets. One on which the target is never reached counts as no saving."""

    def median_saved(to_target: Any) -> float:
        costs = [(to_target(curve, fixed), to_target(fixed, fixed)) for curve, fixed in pairs]
        return statistics.median(1 - own / fixed if own and fixed else 0.0 for own, fixed in costs)

    return {
        "reached_target": sum(curve.epochs_to_target(fixed) is not None for curve, fixed in pairs),
        "median_seconds_saved": median_saved(Curve.seconds_to_target),
        "median_passes_saved": median_saved(Curve.epochs_to_target),
    }


def present(
    config: AdaptiveRatesConfig, sets: Sequence[RatingSet], analysis: Analysis[MethodCurves]
) -> Presentation:
    (curves, sweeps), rows = analysis.findings, analysis.results.to_pylist()
    panels = [
        Curves(
            rated.name,
            "epoch",
            "held-out RMSE",
            [rmse_series(name, curves[Key(name, rated.name, 0)]) for name in config.names],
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
        figures=[figure("rmse_by_method", caption, panels)],
        notes=_notes(config, {row["predictor"] for row in rows} - {None}),
        warnings=sweep_warnings(sweeps, config) + unpredicted,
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
    if (at_stop := found["worst_final_rmse_excess"] or 0) > TARGET_MARGIN:
        worse = f"training ends at a worse RMSE than fixed's, by up to {at_stop:.4f}"
        reach += f", {'but' if reached else 'and'} {worse}"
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
        Table("To the stop (Table IV)", stops, "table4"),
        Table("The beta of lre", predictors, "table4_lre"),
    ]


def _notes(config: AdaptiveRatesConfig, predictors: set[str]) -> list[str]:
    notes = [
        *protocol_notes(config),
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


STUDY: Study = Study(
    "adaptive_rates",
    "Compares a fixed rate, a predicted first rate, adaptive rules and `auto`.",
    AdaptiveRatesConfig,
    prepare,
    plan,
    analyse,
    present,
    several_data_sets=True,
)
