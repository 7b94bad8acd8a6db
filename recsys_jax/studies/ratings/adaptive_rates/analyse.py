"""Each method against the fixed rate: the seconds and passes to its best RMSE."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from recsys_jax.mf.stopping import DIVERGED, Curve
from recsys_jax.runs.cell_store import Outcome
from recsys_jax.studies.ratings import rating_sweeps
from recsys_jax.studies.ratings.adaptive_rates.config import AdaptiveRatesConfig
from recsys_jax.studies.ratings.rating_cells import curves_by_beta
from recsys_jax.studies.ratings.rating_repeats import over_repeats
from recsys_jax.studies.ratings.rating_sets import RatingSet, data_summary
from recsys_jax.studies.ratings.rating_sweeps import Key, Prediction, Sweep
from recsys_jax.studies.study import Analysis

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


class Findings(NamedTuple):
    curves: dict[Key, Curve]
    sweeps: list[Sweep]  # Those from which `lre` took its beta.


def analyse(
    config: AdaptiveRatesConfig, sets: Sequence[RatingSet], outcomes: Mapping[Key, Outcome]
) -> Analysis[Findings]:
    sweeps = rating_sweeps.read_predictions(config, outcomes)
    predictions = {Key("lre", sweep.dataset, sweep.repeat): sweep.predictions for sweep in sweeps}
    curves = {
        key: curve
        for key, outcome in outcomes.items()
        if key.kind in ("fixed", *config.methods)
        for curve in curves_by_beta(outcome, config).values()
    }
    repeats = range(config.repeats)
    pairs = {
        key: (curves[key], curves[key._replace(kind="fixed")])
        for key in (Key(m, s.name, r) for s in sets for r in repeats for m in config.methods)
    }
    rows = [
        {"dataset": key.dataset, "method": key.kind, "repeat": key.repeat, **_scores(*pair)}
        | (_lre(outcomes[key], predictions.get(key, ())) if key.kind == "lre" else {})
        for key, pair in pairs.items()
    ]
    methods = []
    for name in config.methods:
        each = [_savings([pairs[Key(name, s.name, r)] for s in sets]) for r in repeats]
        own = (pair for key, pair in pairs.items() if key.kind == name)
        excesses = [a.best_rmse - b.best_rmse for a, b in own if a.best_rmse and b.best_rmse]
        worst = {"worst_rmse_excess": max(excesses, default=None)}
        methods.append({"method": name} | over_repeats(each)[0] | worst)
    summary = {"data": data_summary(sets), "methods": methods}
    return Analysis(pa.Table.from_pylist(rows, _SCHEMA), summary, Findings(curves, sweeps))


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
    predictor = rating_sweeps.best_prediction(predictions).train if predictions else SHIPPED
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
