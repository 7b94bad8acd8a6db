"""The settings, the search on nine tenths of the ratings, the choice of a lane, and the refit."""

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from recsys_jax.datasets.ratings import RatingData
from recsys_jax.datasets.simulated_ratings import default_rating_set
from recsys_jax.errors import InputError
from recsys_jax.mf import biases
from recsys_jax.mf.curves import SHIPPED_LINE, TARGET_MARGIN, Curve, curves
from recsys_jax.mf.folds import HIGHEST, LOWEST, Folds, check_ratings, make_folds
from recsys_jax.mf.settings import METHODS, PAPER_REDUCTION, FactorOptions, Lane, TrainingOptions
from recsys_jax.monitor import Monitor
from recsys_jax.options import option, settings_of
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.runs.cell import Cell
from recsys_jax.runs.cell_store import Outcome
from recsys_jax.runs.runner import Run
from recsys_jax.seeds import digest, generator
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
    test_data: str | None = option(None, "A file of ratings on which to score the finished model.")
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


def prepare(
    config: FactorizeConfig, sources: Sequence[Any], reading: ReadOptions
) -> Inputs[FactorizeConfig, RatingSplit]:
    if config.test_data is not None and not sources:
        raise InputError("--test_data needs the ratings to train on. Give them with --data.")
    given = read_set(sources[0], reading) if sources else default_rating_set(config.seed)
    training, test = given, None
    if config.test_share is not None:
        training, test = split_ratings(given, config.test_share, config.seed)
    elif config.test_data is not None:
        test = read_set(config.test_data, reading)
    if test is not None and not len(test):
        raise InputError("There are no test ratings. Raise --test_share, or check --test_data.")
    check_ratings(training, PARTS)
    rated, options = RatingSet(training), config.options()
    rated.require_memory(options, 1, config.method)
    if not config.search:
        filled: Any = {k: getattr(options, k) for k in ("factors", "regularization", "alpha")}
        config = dataclasses.replace(config, **filled)
    fingerprint = rated.fingerprint
    fingerprint = fingerprint if test is None else digest(fingerprint, test.fingerprint())
    return Inputs(config, RatingSplit(given, rated, test), fingerprint, rated.name)


def split_ratings(data: RatingData, share: float, seed: int) -> tuple[RatingData, RatingData]:
    """The training and the test ratings, drawn at random. Both keep the whole vocabularies."""
    tested = generator("test ratings", seed).permutation(len(data)) < round(share * len(data))

    def part(kept: np.ndarray) -> RatingData:
        return dataclasses.replace(
            data, users=data.users[kept], items=data.items[kept], ratings=data.ratings[kept]
        )

    return part(~tested), part(tested)


PENALTIES = (0.025, 0.045, 0.07, 0.11, 0.2)
_PACES = (0.5, 1.0, 2.0)
_PATIENCE = 8
# At a fixed rate, small factors take about this sum of rates to grow, and RMSE waits for them.
_RATES_TO_GROW = 0.3


class ChosenLane(NamedTuple):
    lane: int
    curves: list[Curve]  # Of every lane, on the tenth.
    epochs: int  # 0 where the factors add nothing to the biases.


def plan(config: FactorizeConfig, split: RatingSplit, run: Run) -> dict[str, Cell]:
    rated, options, lanes = split.training, config.options(), candidates(config)
    warn_of_data([rated], run)
    patience = _PATIENCE
    if config.method != "auto":
        patience = max(patience, math.ceil(_RATES_TO_GROW / lanes[-1].alpha))
    keep = None if config.refits else "best"
    cells = {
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
    return Cell(named, compute, cost=len(rated.data) * 10)


def _folds(rated: RatingSet, seed: int) -> Folds:
    return make_folds(rated.data, PARTS, seed, count=1)


def _estimate(folds: Folds) -> biases.Biases:
    return biases.estimate(folds.training(0), folds.user_count, folds.item_count)
