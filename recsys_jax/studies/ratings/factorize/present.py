"""What `factorize` says of its model."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from recsys_jax.mf.curves import DIVERGED, EPOCH_LIMIT, TARGET_MARGIN
from recsys_jax.mf.folds import Scale
from recsys_jax.report.result import Curves, Figure, Presentation, Series, Table
from recsys_jax.studies.ratings.factorize.plan import (
    PENALTIES,
    ChosenLane,
    FactorizeConfig,
    RatingSplit,
)
from recsys_jax.studies.ratings.sweeps import rmse_series
from recsys_jax.studies.study import Analysis


def present(
    config: FactorizeConfig, split: RatingSplit, analysis: Analysis[ChosenLane | None]
) -> Presentation:
    summary, test = analysis.summary, analysis.summary.get("test")
    if analysis.findings:
        shown = _of_ratings(config, split, analysis)
    else:
        answer = "The data has no ratings, or only equal ones, so the model only ranks."
        shown = Presentation("A model that ranks", [answer], [summary["data"]], [])
    scored: dict[str, Any] = {"the tenth": summary.get("ranking"), "test": test}
    scored = {name: found for name, found in scored.items() if found and found["recall_users"]}
    rows = [
        {
            "ratings": name,
            "model": f"{found['recall']:.4f}",
            "the most rated": f"{found['most_rated_recall']:.4f}",
            "users": found["recall_users"],
        }
        for name, found in scored.items()
    ]
    liked = f" that they rated {summary['liked_from']:g} or more" * bool(analysis.findings)
    sentences = [
        f"On {name}, the lists have a recall at 10 of {found['recall']:.3f}, against "
        f"{found['most_rated_recall']:.3f} for the most rated items."
        for name, found in zip(
            ("the test ratings", "the tenth"),
            (scored.get("test"), scored.get("the tenth")),
            strict=True,
        )
        if found
    ]
    note = (
        f"Recall at 10 is the share of a user's held-out items{liked} which are among their first "
        "ten, as a mean over users."
    )
    return dataclasses.replace(
        shown,
        answer=[*shown.answer, *sentences[:1]],
        tables=[*[Table("Recall at 10", rows)] * bool(rows), *shown.tables],
        notes=[*shown.notes, note],
        warnings=[
            *shown.warnings,
            *_list_warnings(summary),
            *(_test_warnings(split, test) if test else ()),
        ],
    )


def _list_warnings(summary: Mapping[str, Any]) -> Iterator[str]:
    ranking, test = summary.get("ranking"), summary.get("test")
    if ranking and not ranking["personal"]:
        yield (
            "On the tenth, personal lists did not clearly beat the most rated items, so every user "
            "is recommended those. It needs more ratings for each user and item."
        )
    elif test and test["recall_users"] and test["recall"] < test["most_rated_recall"]:
        cure = "Are they like the training ratings?" if ranking else "Leave out --noranking."
        yield f"On the test ratings, the lists are worse than the most rated items. {cure}"


def _of_ratings(config: FactorizeConfig, split: RatingSplit, analysis: Analysis) -> Presentation:
    summary, choice, scale = analysis.summary, analysis.findings, analysis.model.scale
    curve, test = choice.curves[choice.lane], summary.get("test")
    on_tenth = [
        summary[name] * scale.stretch for name in ("rmse", "rmse_of_biases", "rmse_of_mean")
    ]
    scores = {"the tenth": on_tenth}
    if test:
        scores["test"] = [test[name] for name in ("rmse", "biases_rmse", "mean_rmse")]
    rows = [
        {"ratings": name, "model": f"{a:.4f}", "biases alone": f"{b:.4f}", "the mean": f"{c:.4f}"}
        for name, (a, b, c) in scores.items()
    ]
    tables = [Table(f"RMSE on ratings from {scale.low:g} to {scale.high:g}", rows)]
    if len(summary["search"]) > 1:
        tables.append(
            Table("The search, on the tenth", [_tried(t, scale) for t in summary["search"]])
        )
    ends = [1, len(curve.rmse)]
    alone = Series("biases alone", ends, [summary["rmse_of_biases"]] * 2, style="dashed")
    panel = Curves(split.given.name, "epoch", "RMSE", [rmse_series(config.method, curve), alone])
    caption = "RMSE on the tenth that was set aside, with ratings mapped onto [1, 5]."
    notes = ["A tenth of the ratings both tuned and stopped the fit, so its RMSE is optimistic."]
    if not test:
        notes.append("--test_share or --test_data gives an RMSE that had no say in the fit.")
    return Presentation(
        title="A rating model",
        answer=list(_answer(config, summary, scale)),
        data=[summary["data"]],
        tables=tables,
        figures=[Figure("rmse_by_epoch", caption, [panel])],
        notes=notes,
        warnings=list(_fit_warnings(config, analysis)),
    )


def _tried(tried: Mapping[str, Any], scale: Scale) -> dict[str, Any]:
    settings = {
        name: f"{tried[name]:g}" for name in ("regularization", "pace", "alpha") if name in tried
    }
    rmse = tried["rmse"] and f"{tried['rmse'] * scale.stretch:.4f}"
    return settings | {"best epoch": tried["best_epoch"], "RMSE": rmse or DIVERGED}


def _answer(config: FactorizeConfig, summary: Mapping[str, Any], scale: Scale) -> Iterator[str]:
    epochs, settings = summary["best_epoch"], summary["settings"]
    on_scale = f"on ratings from {scale.low:g} to {scale.high:g}"
    if test := summary.get("test"):
        yield (
            f"The test RMSE is {test['rmse']:.3f} {on_scale}, against {test['biases_rmse']:.3f} "
            f"for biases alone and {test['mean_rmse']:.3f} for the mean. Of {test['ratings']:,} "
            f"test ratings, {test['unknown']:,} have a user or item that was not trained on."
        )
    score = f"an RMSE of {summary['rmse_original_scale']:.3f} {on_scale}"
    if not config.refits:
        yield f"The model is that of epoch {epochs}, with {score}."
        return
    model = (
        f"has {settings['factors']} factors and a penalty of {settings['regularization']:g}, and "
        f"was refitted on all the training ratings up to epoch {epochs}"
    )
    yield f"The model {model if epochs else 'is the biases alone'}. On the tenth it had {score}."


def _fit_warnings(config: FactorizeConfig, analysis: Analysis[ChosenLane]) -> Iterator[str]:
    summary, choice, model = analysis.summary, analysis.findings, analysis.model
    curve, gain = choice.curves[choice.lane], summary["rmse_of_biases"] - summary["rmse"]
    if summary["rmse"] > summary["rmse_of_mean"] - TARGET_MARGIN:
        yield (
            "The model predicts ratings no better than the mean rating. It needs more "
            "ratings for each user and item."
        )
    elif not choice.epochs:
        yield (
            "Factors add nothing to the biases on these ratings, so its predictions have only "
            "biases. It needs more ratings for each user and item."
        )
    elif gain < -TARGET_MARGIN:
        yield "Biases alone predict better than this model. Leave out --nobiases and --nosearch."
    if curve.status == DIVERGED:
        yield f"Training diverged after epoch {len(curve.rmse)}. Lower --alpha."
    if curve.status == EPOCH_LIMIT and curve.final_rmse == curve.best_rmse:
        yield f"RMSE was still falling at epoch {config.max_epochs}. Raise --max_epochs."
    if config.search and config.method == "auto" and config.alpha is not None:
        yield "auto sets its own rates, so it ignores --alpha. Add --method=fixed to use it."
    lowest = config.regularization is None and summary["settings"]["regularization"] == PENALTIES[0]
    if lowest and choice.epochs:
        yield f"The lowest penalty did best. Try --regularization={PENALTIES[0] / 2:g} too."
    if not config.refits and (untrained := np.count_nonzero(~model.user_factors.any(axis=1))):
        yield (
            f"{untrained:,} of {len(model.users):,} users have all their ratings set aside. Their "
            "predicted ratings are the mean."
        )


def _test_warnings(split: RatingSplit, test: Mapping[str, Any]) -> Iterator[str]:
    if split.test is not None and split.test.warnings != split.given.warnings:
        yield from split.test.warnings
    of_all = f"of {test['ratings']:,} test ratings"
    if test["also_in_training"]:
        yield (
            f"{test['also_in_training']:,} {of_all} have a user-item pair that was trained on too, "
            "which flatters the test RMSE and lowers recall."
        )
    if test["unknown"] > test["ratings"] / 2:
        yield f"{test['unknown']:,} {of_all} have an unknown user or item. Do the ids match?"
    if test.get("off_scale"):
        yield f"{test['off_scale']:,} {of_all} lie outside the scale of the training ratings."
