"""The search on nine tenths of the ratings, the choice among its lanes, and the refit."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from recsys_jax.errors import InputError
from recsys_jax.mf import biases
from recsys_jax.mf.folds import HIGHEST, LOWEST, Folds, make_folds
from recsys_jax.mf.lines import SHIPPED_LINE
from recsys_jax.mf.settings import PAPER_REDUCTION, FactorOptions, Lane
from recsys_jax.mf.stopping import TARGET_MARGIN, Curve, curves
from recsys_jax.monitor import Monitor
from recsys_jax.runs.cell import Cell
from recsys_jax.runs.cell_store import Outcome
from recsys_jax.runs.runner import Run
from recsys_jax.studies.ratings.factorize.config import PARTS, FactorizeConfig, Split
from recsys_jax.studies.ratings.rating_cells import bytes_needed, identity
from recsys_jax.studies.ratings.rating_sets import RatingSet, warn_of_data

PENALTIES = (0.025, 0.045, 0.07, 0.11, 0.2)
_PACES = (0.5, 1.0, 2.0)
_PATIENCE = 8
# At a fixed rate, small factors take about this sum of rates to grow, and RMSE waits for them.
_RATES_TO_GROW = 0.3


class Choice(NamedTuple):
    lane: int
    curves: list[Curve]  # Of every lane, on the tenth.
    epochs: int  # 0 where the factors add nothing to the biases.


def plan(config: FactorizeConfig, split: Split, run: Run) -> dict[str, Cell]:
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


def choose(config: FactorizeConfig, outcomes: Mapping[str, Outcome]) -> Choice:
    found = curves(outcomes["search"], config.max_epochs, config.stop_tolerance)
    bests = [curve.rmse.min(initial=np.inf) for curve in found]
    lane = int(np.argmin(bests))
    require_finite(bests[lane])
    # The best of many lanes and epochs beats the biases by a little even when it is only luck.
    useless = bests[lane] > outcomes["baselines"]["biases_rmse"] - TARGET_MARGIN
    if config.search and config.biases and useless:
        return Choice(lane, found, 0)
    return Choice(lane, found, int(found[lane].rmse.argmin()) + 1)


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
        from recsys_jax.mf.methods import BY_NAME
        from recsys_jax.mf.training import Extras, train

        folds = dataclasses.replace(_folds(rated, config.seed), whole=keep == "last")
        extras = Extras(_estimate(folds) if config.biases else None, patience, keep)
        log = train(folds, BY_NAME[config.method], lanes, options, monitor, extras)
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
