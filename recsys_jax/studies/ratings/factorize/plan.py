"""The settings, the search on nine tenths of the ratings, the choice of a lane, and the refit."""

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from recsys_jax.datasets.ratings import RatingData
from recsys_jax.datasets.simulated_ratings import default_rating_set
from recsys_jax.datasets.vocabulary import UNKNOWN
from recsys_jax.errors import InputError
from recsys_jax.mf import biases
from recsys_jax.mf.curves import SHIPPED_LINE, TARGET_MARGIN, Curve, curves
from recsys_jax.mf.folds import HIGHEST, LOWEST, Folds, check_ratings, make_folds, shuffle
from recsys_jax.mf.lists import graded, lowest_liked
from recsys_jax.mf.ratings import Triples
from recsys_jax.mf.settings import METHODS, PAPER_REDUCTION, FactorOptions, Lane, TrainingOptions
from recsys_jax.monitor import Monitor, prefixed
from recsys_jax.options import option, settings_of
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.runs.cell import Cell, Outcome
from recsys_jax.runs.runner import Run
from recsys_jax.seeds import digest
from recsys_jax.studies.ratings.sets import (
    RatingSet,
    bytes_needed,
    identity,
    read_set,
    warn_of_data,
)
from recsys_jax.studies.study import Inputs

PARTS = 10
# Once the penalty is searched, more factors cost time and hardly ever accuracy.
_FACTORS_IN_A_SEARCH = 32
# These and the paces were chosen on the manual's seven sets, so those are no independent test.
PENALTIES = (0.025, 0.045, 0.07, 0.11, 0.2)
_PACES = (0.5, 1.0, 2.0)
_PATIENCE = 8
# At a fixed rate, small factors take about this sum of rates to grow, and RMSE waits for them.
_RATES_TO_GROW = 0.3


@dataclasses.dataclass(frozen=True, kw_only=True)
class FactorizeConfig(TrainingOptions):
    """The settings of `factorize`."""

    method: str = option("auto", "The way to set the learning rate.", choices=METHODS)
    biases: bool = option(True, "Learn a bias for each user and item. --nobiases does not.")
    search: bool = option(
        True, "Tune the penalty and the rate, unless they are given. --nosearch does not."
    )
    factors: int | None = option(
        None,
        f"Latent factors for each user and item: {_FACTORS_IN_A_SEARCH}, or 10 with --nosearch.",
        at_least=1,
        at_most=256,
    )
    regularization: float | None = option(
        None, "The weight penalty: searched, or 0.015 with --nosearch.", at_least=0, at_most=100
    )
    alpha: float | None = option(
        None,
        "The learning rate of the methods other than auto: searched, or 0.01 with --nosearch.",
        above=0,
        at_most=10,
    )
    ranking: bool = option(
        True, "Fit factors for ranking too. With --noranking, lists go by predicted rating."
    )
    test_data: Any = option(  # noqa: RUF009
        None, "Ratings on which to score the finished model, read like --data."
    )
    test_share: float | None = option(
        None, "The share of --data to keep from the model, and score it on.", above=0, below=1
    )

    def __post_init__(self) -> None:
        if isinstance(self.test_data, os.PathLike):
            object.__setattr__(self, "test_data", os.fspath(self.test_data))
        super().__post_init__()
        if self.test_data is not None and self.test_share is not None:
            raise InputError("Give --test_data or --test_share, not both.")

    @property
    def refits(self) -> bool:
        """Without either addition, the fit is the paper's, and is kept at its best epoch."""
        return self.biases or self.search

    def options(self) -> FactorOptions:
        """With a default for all that the user has not set."""
        names = {field.name for field in dataclasses.fields(FactorOptions)}
        given = {k: v for k, v in settings_of(self).items() if k in names and v is not None}
        return FactorOptions(**{"factors": _FACTORS_IN_A_SEARCH} | given if self.search else given)


class RatingSplit(NamedTuple):
    given: RatingData  # All of --data.
    training: RatingSet
    test: RatingData | None


def predicts(data: RatingData) -> bool:
    """Ratings that are all equal say only who rated what, and give a model that only ranks."""
    return bool(data.ratings.min() < data.ratings.max())


def prepare(
    config: FactorizeConfig, sources: Sequence[Any], reading: ReadOptions
) -> Inputs[FactorizeConfig, RatingSplit]:
    if config.test_data is not None and not sources:
        raise InputError("--test_data needs the ratings to train on. Give them with --data.")
    given = read_set(sources[0], reading) if sources else default_rating_set(config.seed)
    training, test = given, None
    if config.test_share is not None:
        training, test = given.split(config.test_share, config.seed)
    elif config.test_data is not None:
        test = read_set(config.test_data, reading)
    if test is not None and not len(test):
        raise InputError("There are no test ratings. Raise --test_share, or check --test_data.")
    check_ratings(training, PARTS, to_predict=not config.ranking)
    rated, options = RatingSet(training), config.options()
    if predicts(training):
        rated.require_memory(options, 1, config.method)
        if config.test_data is not None and test and (test.ratings == 1).all():
            raise InputError(
                "--test_data has no ratings, or only ones, while --data has ratings. Give it "
                "ratings too, or rank without them: --rating_column=none."
            )
    if test is not None and (given.item_vocabulary.encode(test.item_ids) == UNKNOWN).all():
        raise InputError(
            f"The items of --test_data match none of --data: it has ids such as "
            f"{test.item_ids[0]!r}, against {given.item_ids[0]!r}. Both need the same ids, spelt "
            "the same way. Check --item_column."
        )
    if not config.search:
        filled: Any = {k: getattr(options, k) for k in ("factors", "regularization", "alpha")}
        config = dataclasses.replace(config, **filled)
    fingerprint = rated.fingerprint
    fingerprint = fingerprint if test is None else digest(fingerprint, test.fingerprint())
    return Inputs(config, RatingSplit(given, rated, test), fingerprint, rated.name)


class ChosenLane(NamedTuple):
    lane: int
    curves: list[Curve]  # Of every lane, on the tenth.
    epochs: int  # 0 where the factors add nothing to the biases.


def plan(config: FactorizeConfig, split: RatingSplit, run: Run) -> dict[str, Cell]:
    rated, options, lanes = split.training, config.options(), candidates(config)
    warn_of_data([rated], run)
    cells = {"ranking": _ranking_cell(rated, config.seed)} if config.ranking else {}
    if not predicts(rated.data):
        return cells
    patience = _PATIENCE
    if config.method != "auto":
        patience = max(patience, math.ceil(_RATES_TO_GROW / lanes[-1].alpha))
    keep = None if config.refits else "best"
    cells |= {
        "search": _fit_cell(
            rated, config, options, lanes, keep, patience if config.search else None
        ),
        "baselines": _baselines_cell(rated, config.seed),
    }
    choice = choose(config, dict(zip(cells, run.compute(list(cells.values())), strict=True)))
    if config.refits and choice.epochs:
        # The tenth is now trained on, so it must stop nothing.
        options = dataclasses.replace(options, max_epochs=choice.epochs, stop_tolerance=HIGHEST)
        cells["refit"] = _fit_cell(rated, config, options, [lanes[choice.lane]], keep="last")
    return cells


def candidates(config: FactorizeConfig) -> list[Lane]:
    """What the user has set is the same in all of them."""
    options = config.options()
    penalties = PENALTIES if config.search and config.regularization is None else None
    paces = _PACES if config.search and config.alpha is None else (1.0,)

    def lane(penalty: float, pace: float) -> Lane:
        if config.method == "auto":
            return Lane(penalty, options.alpha, options.alpha, pace)
        alpha = pace * options.alpha
        beta = SHIPPED_LINE.beta_for(PAPER_REDUCTION) if config.method == "lre" else alpha
        return Lane(penalty, alpha, beta)

    return [lane(p, pace) for p in penalties or [options.regularization] for pace in paces]


def choose(config: FactorizeConfig, outcomes: Mapping[str, Outcome]) -> ChosenLane:
    found = curves(outcomes["search"], config.max_epochs, config.stop_tolerance)
    bests = [curve.rmse.min(initial=np.inf) for curve in found]
    lane = int(np.argmin(bests))
    require_finite(bests[lane])
    # The best of many lanes and epochs beats the biases by a little even when it is only luck.
    useless = bests[lane] > outcomes["baselines"]["biases_rmse"] - TARGET_MARGIN
    if config.search and config.biases and useless:
        return ChosenLane(lane, found, 0)
    return ChosenLane(lane, found, int(found[lane].rmse.argmin()) + 1)


def require_finite(*arrays: Any) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        cure = "Lower --alpha or --regularization, or use --method=auto"
        raise InputError(f"Training diverged, so there is no model. {cure}.")


def _fit_cell(
    rated: RatingSet,
    config: FactorizeConfig,
    options: FactorOptions,
    lanes: Sequence[Lane],
    keep: str | None,
    patience: int | None = None,
) -> Cell:
    """Its outcome is a `training.Log`, and the `mean`. The last epoch is kept only by a refit."""

    def compute(monitor: Monitor) -> Outcome:
        from recsys_jax.mf.training import Extras, train

        folds = dataclasses.replace(_folds(rated, config.seed), whole=keep == "last")
        extras = Extras(_estimate(folds) if config.biases else None, patience, keep)
        log = train(folds, config.method, lanes, options, monitor, extras)
        return {**log, "mean": folds.means[0]}

    return Cell(
        identity(rated, options, method=config.method, lanes=lanes, patience=patience, keep=keep),
        compute,
        cost=len(rated.data) * (len(lanes) + 1) * options.factors,
        memory=bytes_needed(rated, options, 1, config.method, len(lanes)),
    )


def _baselines_cell(rated: RatingSet, seed: int) -> Cell:
    """How the mean and the biases do on the tenth, and what they are on all the ratings."""

    def compute(monitor: Monitor) -> Outcome:
        folds = _folds(rated, seed)
        found, (users, items, values) = _estimate(folds), folds.held_out(0)
        scale = LOWEST - folds.means[0], HIGHEST - folds.means[0]
        errors = np.clip(found.users[users] + found.items[items], *scale) - values
        whole = dataclasses.replace(folds, whole=True)
        user_biases, item_biases, _ = _estimate(whole)
        return {
            "mean_rmse": math.sqrt(np.mean(values**2, dtype=float)),
            "biases_rmse": math.sqrt(np.mean(errors**2, dtype=float)),
            "mean": whole.means[0],
            "user_biases": user_biases,
            "item_biases": item_biases,
        }

    named = {"ratings": rated.fingerprint, "seed": seed, "method": "baselines"}
    return Cell(named, compute, cost=len(rated.data) * 10, on_host=True)


def _ranking_cell(rated: RatingSet, seed: int) -> Cell:
    """Its outcome is a `ranking.Ranked`, which is tuned on the same tenth as the search."""
    data, rows = rated.data, (len(rated.data.user_vocabulary), len(rated.data.item_vocabulary))

    def compute(monitor: Monitor) -> Outcome:
        from recsys_jax.mf import ranking

        grades = graded(data.ratings, lowest_liked(data.ratings))
        held_out = np.zeros(len(data), bool)
        held_out[shuffle(len(data), seed)[::PARTS]] = True
        found = ranking.fit(Triples(data.users, data.items, grades), held_out, *rows, seed)
        ranker = prefixed("ranker/", found.ranker._asdict())
        return {**ranker, "personal": found.personal, "recalls": found.recalls}

    named = {"ratings": rated.fingerprint, "seed": seed, "method": "ranking"}
    return Cell(
        named, compute, cost=len(data) * 100, memory=3e8 + 200 * len(data) + 500 * sum(rows)
    )


def _folds(rated: RatingSet, seed: int) -> Folds:
    return make_folds(rated.data, PARTS, seed, count=1)


def _estimate(folds: Folds) -> biases.Biases:
    return biases.estimate(folds.training(0), folds.user_count, folds.item_count)
