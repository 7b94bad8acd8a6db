"""Fits a rating model for use: it tunes on a tenth of the ratings, and then refits on them all."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_jax.datasets.ratings import RatingData
from recsys_jax.mf import lists
from recsys_jax.mf.curves import Curve
from recsys_jax.mf.folds import Scale
from recsys_jax.mf.lists import Histories, Ranker
from recsys_jax.mf.settings import Lane
from recsys_jax.monitor import within
from recsys_jax.options import settings_of
from recsys_jax.runs.cell import Outcome
from recsys_jax.seeds import generator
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

# Scoring takes every item for each user, so on a large catalogue a sample of the users is scored.
_SCORES_TO_TEST_ON, _FEWEST_USERS = 2**26, 1000
_RECALL = ("recall", "most_rated_recall", "recall_users")


def analyse(
    config: FactorizeConfig, split: RatingSplit, outcomes: Mapping[str, Outcome]
) -> Analysis[ChosenLane | None]:
    model = _without_weights(config, split, outcomes.get("ranking", {}))
    summary: dict[str, Any] = {"data": split.given.summary(), "liked_from": model.liked_from}
    results, choice = None, None
    if not model.only_ranks:
        results, of_ratings, choice, model = _ratings(config, split, outcomes, model)
        summary |= of_ratings
    if ranking := outcomes.get("ranking"):
        # Where the mix is not clearly better, the model is the most rated items.
        own = ranking["recalls"] if ranking["personal"] else ranking["recalls"][[1, 1]]
        summary["ranking"] = {"personal": ranking["personal"], **_recall(own)}
    if split.test is not None:
        summary["test"] = _test(split.test, split.training.data, model, config.seed) | summary.get(
            "test", {}
        )
    if results is None:
        scored = {"the tenth": summary["ranking"], "test": summary.get("test")}
        results = pa.Table.from_pylist(
            [
                {
                    "dataset": split.given.name,
                    "scored_on": name,
                    **{key: found[key] for key in _RECALL},
                }
                for name, found in scored.items()
                if found
            ]
        )
    return Analysis(results, summary, choice, model)


def _without_weights(config: FactorizeConfig, split: RatingSplit, ranking: Outcome) -> RatingModel:
    """A model that only ranks. What a user rated in the test share is known only as rated."""
    given, training = split.given, split.training.data
    parts = [training, *([split.test] if split.test and config.test_share else [])]
    liked_from, users = lists.lowest_liked(training.ratings), len(given.user_vocabulary)
    grades = np.full(len(given), lists.UNSEEN)
    grades[: len(training)] = lists.graded(training.ratings, liked_from)
    pairs = np.hstack([(part.users, part.items) for part in parts])
    return RatingModel(
        users=given.user_vocabulary,
        items=given.item_vocabulary,
        user_factors=np.zeros((users, 0), np.float32),
        item_factors=np.zeros((len(given.item_vocabulary), 0), np.float32),
        mean=0.0,
        scale=Scale.of(training.ratings),
        rated=Histories.of(pairs[0], pairs[1], grades, users),
        simulated=given.simulated,
        settings=settings_of(config),
        ranker=Ranker(**within("ranker/", ranking)) if ranking else None,
        liked_from=liked_from,
    )


def _ratings(
    config: FactorizeConfig, split: RatingSplit, outcomes: Mapping[str, Outcome], bare: RatingModel
) -> tuple[pa.Table, dict[str, Any], ChosenLane, RatingModel]:
    choice, lanes, baselines = choose(config, outcomes), candidates(config), outcomes["baselines"]
    curve, scale = choice.curves[choice.lane], bare.scale
    rmse = float(curve.rmse.min()) if choice.epochs else baselines["biases_rmse"]
    chosen = {"factors": config.options().factors, **_settings(config, lanes[choice.lane])}

    def model_of(outcome: Outcome) -> RatingModel:
        """That of the baselines has factors of zero."""
        weights: dict[str, Any] = {
            name: outcome[name] for name in ("user_biases", "item_biases") if name in outcome
        }
        for side, rows in (("user", bare.users), ("item", bare.items)):
            zeros = np.zeros((len(rows), config.options().factors), np.float32)
            weights[f"{side}_factors"] = outcome.get(f"{side}s", zeros)
        require_finite(*weights.values())
        settings = {**bare.settings, **chosen}
        return dataclasses.replace(
            bare, mean=outcome["mean"], noise=rmse, settings=settings, **weights
        )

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
        summary["test"] = _errors(split.test, split.training.data, model, model_of(baselines))
    return pa.table(results), summary, choice, model


def _settings(config: FactorizeConfig, lane: Lane) -> dict[str, float]:
    rate = {"pace": lane.pace} if config.method == "auto" else {"alpha": lane.alpha}
    return {"regularization": lane.penalty, **rate}


def _record(curve: Curve) -> dict[str, Any]:
    best_epoch = int(curve.rmse.argmin()) + 1 if len(curve.rmse) else None
    return {"epochs": curve.epochs, "best_epoch": best_epoch, "rmse": curve.best_rmse}


def _recall(recalls: np.ndarray) -> dict[str, Any]:
    means = recalls.mean(axis=1).tolist() if recalls.size else [None, None]
    return dict(zip(_RECALL, [*means, recalls.shape[1]], strict=True))


def _rows(test: RatingData, model: RatingModel) -> tuple[np.ndarray, np.ndarray]:
    return model.users.encode(test.user_ids)[test.users], model.items.encode(test.item_ids)[
        test.items
    ]


def _errors(
    test: RatingData, training: RatingData, model: RatingModel, biases_alone: RatingModel
) -> dict[str, Any]:
    """On the data's own scale. Every rating counts, those of unknown users and items too."""

    def rmse(predicted: Any) -> float:
        return float(np.sqrt(np.mean((predicted - test.ratings.astype(float)) ** 2)))

    rows = _rows(test, model)
    return {
        "rmse": rmse(model.predict_indices(*rows)),
        "biases_rmse": rmse(biases_alone.predict_indices(*rows)),
        "mean_rmse": rmse(training.ratings.mean(dtype=float)),
        "off_scale": int(np.count_nonzero(test.ratings != test.ratings.clip(*model.scale))),
    }


def _test(test: RatingData, training: RatingData, model: RatingModel, seed: int) -> dict[str, Any]:
    """Recall is over all who like a test item, and all those items, whether known or not."""
    users, items = _rows(test, model)
    known = np.isin(users, training.users) & np.isin(items, training.items)
    repeated = np.isin(lists.pairs(users, items), lists.pairs(training.users, training.items))
    liked = (lists.graded(test.ratings, model.liked_from) == lists.LIKED) | model.only_ranks
    wanted = Histories.of(test.users[liked], items[liked], liked[liked], len(test.user_vocabulary))
    most = max(_SCORES_TO_TEST_ON // len(model.items), _FEWEST_USERS)
    chosen = generator("tested users", seed).permutation(np.flatnonzero(wanted.lengths))[:most]
    rows = model.users.encode(test.user_vocabulary.decode(chosen))
    rated = model.rated.take(rows).trained_on()
    factors = model.ranking_factors(rows, rated)
    return {
        "ratings": len(test),
        "unknown": int(np.count_nonzero(~known)),
        "also_in_training": int(np.count_nonzero(repeated & known)),
        **_recall(lists.recalls(*factors, model.most_rated_first, rated, wanted.take(chosen))),
    }


STUDY: Study = Study(
    "factorize",
    "Fits a rating model and saves it in --out, for `recommend --user`.",
    FactorizeConfig,
    plan.prepare,
    plan.plan,
    analyse,
    present.present,
)
