"""The one cell of Paper B's studies: some lanes of a method, trained on every fold."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from recsys_jax.mf import memory
from recsys_jax.mf.folds import make_folds
from recsys_jax.mf.settings import FactorOptions, SweepOptions
from recsys_jax.mf.stopping import Curve, curves
from recsys_jax.monitor import Monitor
from recsys_jax.runs.cell import Cell
from recsys_jax.runs.cell_store import Outcome
from recsys_jax.studies.ratings.rating_sets import RatingSet


def identity(rated: RatingSet, options: FactorOptions, **more: Any) -> dict[str, Any]:
    """The engine is left out, since every stored cell records its own."""
    names = {field.name for field in dataclasses.fields(FactorOptions)} - {"engine"}
    return {
        "ratings": rated.fingerprint,
        **{name: getattr(options, name) for name in names},
        **more,
    }


def bytes_needed(
    rated: RatingSet, options: FactorOptions, folds: int, method: str, lanes: int
) -> float:
    needs = rated.footprint(options, folds, method)
    return needs.total(memory.groups(lanes, needs, options.chosen_engine().name)[0])


def lanes_cell(
    rated: RatingSet, config: SweepOptions, repeat: int, method: str, betas: Iterable[float]
) -> Cell:
    """Its outcome is a `training.Log`, with the `betas` of its lanes."""
    config, betas = dataclasses.replace(config, seed=config.seed + repeat), sorted(set(betas))

    def compute(monitor: Monitor) -> Outcome:
        from recsys_jax.mf.methods import BY_NAME
        from recsys_jax.mf.training import train

        folds = make_folds(rated.data, config.folds, config.seed)
        lanes = [config.lane(beta) for beta in betas]
        return {**train(folds, BY_NAME[method], lanes, config, monitor), "betas": betas}

    return Cell(
        identity(rated, config, method=method, folds=config.folds, betas=betas),
        compute,
        cost=len(rated.data) * (len(betas) + 4),
        memory=bytes_needed(rated, config, config.folds, method, len(betas)),
    )


def curves_by_beta(outcome: Outcome, config: SweepOptions) -> dict[float, Curve]:
    found = curves(outcome, config.max_epochs, config.stop_tolerance)
    return dict(zip(outcome["betas"], found, strict=True))
