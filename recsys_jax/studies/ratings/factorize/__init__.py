"""Fits a rating model for use: it tunes on a tenth of the ratings, and then refits on them all."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_jax.datasets.ratings import RatingData
from recsys_jax.datasets.vocabulary import UNKNOWN
from recsys_jax.mf.curves import Curve
from recsys_jax.mf.folds import Scale
from recsys_jax.mf.settings import Lane
from recsys_jax.options import settings_of
from recsys_jax.runs.cell_store import Outcome
from recsys_jax.serving.rating_model import RatingModel
from recsys_jax.studies.ratings.factorize import plan, present
from recsys_jax.studies.ratings.factorize.plan import (
    ChosenLane,
    FactorizeConfig,
    RatingSplit,
    candidates,
    choose,
    require_finite,
)
from recsys_jax.studies.study import Analysis, Study


def analyse(
    config: FactorizeConfig, split: RatingSplit, outcomes: Mapping[str, Outcome]
) -> Analysis[ChosenLane]:
    choice, lanes, baselines = choose(config, outcomes), candidates(config), outcomes["baselines"]
    curve, scale = choice.curves[choice.lane], Scale.of(split.training.data.ratings)
    rmse = float(curve.rmse.min()) if choice.epochs else baselines["biases_rmse"]
    chosen = {"factors": config.options().factors, **_settings(config, lanes[choice.lane])}

    def model_of(outcome: Outcome) -> RatingModel:
        """That of the baselines has no factors."""
        count, given = config.options().factors, split.given
        users = outcome.get("users", np.zeros((len(given.user_vocabulary), count), np.float32))
        items = outcome.get("items", np.zeros((len(given.item_vocabulary), count), np.float32))
        biases = {name: outcome[name] for name in ("user_biases", "item_biases") if name in outcome}
        require_finite(users, items, *biases.values())
        model = RatingModel.of(given, users, items, outcome["mean"], settings_of(config) | chosen)
        return dataclasses.replace(model, scale=scale, noise=rmse, **biases)

    model = model_of(outcomes.get("refit", baselines) if config.refits else outcomes["search"])
    epochs = len(curve.rmse)
    results = {
        "dataset": [split.given.name] * epochs,
        "method": [config.method] * epochs,
        "epoch": np.arange(1, epochs + 1),
        "rate": outcomes["search"]["rates"][:epochs, choice.lane],
        "rmse": curve.rmse,
        "rmse_original_scale": curve.rmse * scale.stretch,
    }
    summary = {
        "data": split.given.summary(),
        "method": config.method,
        "status": curve.status,
        "epochs": epochs,
        "best_epoch": choice.epochs,
        "rmse": rmse,
        "rmse_original_scale": rmse * scale.stretch,
        "rmse_of_mean": baselines["mean_rmse"],
        "rmse_of_biases": baselines["biases_rmse"],
        "seconds": sum(sum(outcome.get("total_seconds", ())) for outcome in outcomes.values()),
        "settings": chosen,
        "search": [
            _settings(config, a) | _record(b) for a, b in zip(lanes, choice.curves, strict=True)
        ],
    }
    if split.test is not None:
        summary["test"] = _test(split.test, split.training.data, model, model_of(baselines))
    return Analysis(pa.table(results), summary, choice, model)


def _settings(config: FactorizeConfig, lane: Lane) -> dict[str, float]:
    rate = {"pace": lane.pace} if config.method == "auto" else {"alpha": lane.alpha}
    return {"regularization": lane.penalty, **rate}


def _record(curve: Curve) -> dict[str, Any]:
    best_epoch = int(curve.rmse.argmin()) + 1 if len(curve.rmse) else None
    return {"epochs": curve.epochs, "best_epoch": best_epoch, "rmse": curve.best_rmse}


def _test(
    test: RatingData, training: RatingData, model: RatingModel, biases_alone: RatingModel
) -> dict[str, Any]:
    """On the data's own scale. Every rating counts, those of unknown users and items too."""
    users = model.users.encode(test.user_vocabulary.ids.to_pylist())[test.users]
    items = model.items.encode(test.item_vocabulary.ids.to_pylist())[test.items]

    def rmse(predicted: Any) -> float:
        return float(np.sqrt(np.mean((predicted - test.ratings.astype(float)) ** 2)))

    def pairs(users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return users.astype(np.int64) * (len(model.items) + 1) + items - UNKNOWN

    known = np.isin(users, training.users) & np.isin(items, training.items)
    trained = np.isin(pairs(users, items), pairs(training.users, training.items))
    return {
        "rmse": rmse(model.predict_indices(users, items)),
        "biases_rmse": rmse(biases_alone.predict_indices(users, items)),
        "mean_rmse": rmse(training.ratings.mean(dtype=float)),
        "ratings": len(test),
        "unknown": int(np.count_nonzero(~known)),
        "also_in_training": int(np.count_nonzero(trained)),
        "off_scale": int(np.count_nonzero(test.ratings != test.ratings.clip(*model.scale))),
    }


STUDY = Study(
    "factorize",
    "Fits a rating model and saves it in --out, for `recommend --user`.",
    FactorizeConfig,
    plan.prepare,
    plan.plan,
    analyse,
    present.present,
)
