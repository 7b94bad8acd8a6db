"""What the rating studies share: their settings, their data sets and their cells."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, TypeVar

from recsys_jax import devices
from recsys_jax.datasets.checks import rating_warnings
from recsys_jax.datasets.loading import load_ratings
from recsys_jax.datasets.ratings import RatingData
from recsys_jax.datasets.read_options import ReadOptions
from recsys_jax.datasets.simulated_ratings import simulated_rating_sets
from recsys_jax.mf import memory
from recsys_jax.mf.folds import check_ratings, make_folds
from recsys_jax.mf.settings import PAPER_BETAS, FactorOptions
from recsys_jax.monitor import Monitor
from recsys_jax.options import option
from recsys_jax.runs.cell import Cell
from recsys_jax.runs.cell_store import Outcome
from recsys_jax.runs.runner import Run
from recsys_jax.seeds import digest
from recsys_jax.studies.study import Inputs

# Raise it when a change to the engine changes results, so that no stored cell is reused.
_ENGINE_VERSION = 1
_FEW_RATINGS = 5_000

SAME_FOLDS_NOTE = (
    "As in the paper, the same held-out folds both stop the training and score it. "
    "RMSE is on ratings mapped onto [1, 5]."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RatingOptions(FactorOptions):
    seed: int = option(0, "Decides the folds, the order and the initial factors.", at_least=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SweepOptions(RatingOptions):
    betas: tuple[float, ...] = option(
        PAPER_BETAS, "The learning rates to try in the first epoch.", above=0
    )
    folds: int = option(5, "Folds of cross-validation.", at_least=2, at_most=100)


Config = TypeVar("Config", bound=SweepOptions)


@dataclasses.dataclass(frozen=True, eq=False)
class RatingSet:
    """A data set of a study, under a name that no other set of the study has."""

    data: RatingData

    @property
    def name(self) -> str:
        return self.data.name

    @functools.cached_property
    def fingerprint(self) -> str:
        return self.data.fingerprint()

    def footprint(self, options: FactorOptions, folds: int, arrays: int = 1) -> memory.Footprint:
        rows = len(self.data.user_vocabulary) + len(self.data.item_vocabulary)
        return memory.footprint(len(self.data), rows, folds, options.factors, arrays)

    def require_memory(self, options: FactorOptions, folds: int, arrays: int) -> None:
        cures = ["fewer --factors", "less data"]
        cures += ["fewer --folds"] * (folds > 2) + ["only the methods fixed and lre"] * (arrays > 1)
        needed = self.footprint(options, folds, arrays).total(lanes=1)
        devices.require_memory(needed, f"Factorising {self.name}", f"Use {', or '.join(cures)}.")

    def identity(self, options: RatingOptions, **more: Any) -> dict[str, Any]:
        settings = {f.name: getattr(options, f.name) for f in dataclasses.fields(RatingOptions)}
        return {"ratings": self.fingerprint, "engine": _ENGINE_VERSION, **settings, **more}


def read_set(source: Any, reading: ReadOptions) -> RatingData:
    return source if isinstance(source, RatingData) else load_ratings(source, reading)


def prepare_sets(
    config: Config, sources: Sequence[Any], reading: ReadOptions, arrays: int = 1
) -> Inputs[Config, list[RatingSet]]:
    """`arrays` is the size of the largest rule's state that the study will use."""
    loaded = [read_set(source, reading) for source in sources]
    sets: list[RatingSet] = []
    for data in loaded or simulated_rating_sets(config.seed):
        rated = RatingSet(_renamed(data, taken=[earlier.name for earlier in sets]))
        check_ratings(rated.data, config.folds)
        rated.require_memory(config, config.folds, arrays)
        sets.append(rated)
    fingerprint = digest([(rated.name, rated.fingerprint) for rated in sets])
    label = "_".join(rated.name for rated in sets) if sources else "simulated"
    return Inputs(config, sets, fingerprint, label)


def _renamed(data: RatingData, taken: Sequence[str]) -> RatingData:
    """Publishers like to call every file `ratings`. The second becomes `ratings_2`."""
    if data.name not in taken:
        return data
    numbered = (f"{data.name}_{number}" for number in range(2, len(taken) + 2))
    name = next(name for name in numbered if name not in taken)
    warning = f"Several data sets are called {data.name}. Number {len(taken) + 1} shows as {name}."
    return dataclasses.replace(data, name=name, warnings=(*data.warnings, warning))


def warn_of_data(sets: Sequence[RatingSet], run: Run) -> None:
    first_with: dict[str, str] = {}
    for rated in sets:
        run.warn(*rated.data.warnings, *rating_warnings(rated.data))
        if len(rated.data) < _FEW_RATINGS:
            run.warn(
                f"{rated.name} has only {len(rated.data):,} ratings, so the epoch at which "
                "training stops is mostly noise. Compare a few values of --seed."
            )
        if (first := first_with.setdefault(rated.fingerprint, rated.name)) != rated.name:
            run.warn(f"{first} and {rated.name} hold the same ratings.")


def data_summary(sets: Sequence[RatingSet]) -> dict[str, Any]:
    """The sets' counts added up, for `summary.json`."""
    each = [rated.data.summary() for rated in sets]
    totals = {key: sum(one[key] for one in each) for key in ("ratings", "users", "items")}
    return {"simulated": any(one["simulated"] for one in each), **totals}


def sweep_cell(rated: RatingSet, config: SweepOptions, betas: Sequence[float]) -> Cell:
    """Its outcome has `betas`, sorted and distinct, and their `rmse` [epochs, betas]."""
    lanes = sorted(set(betas))

    def compute(monitor: Monitor) -> Outcome:
        from recsys_jax.mf.training import sweep

        folds = make_folds(rated.data, config.folds, config.seed)
        return {"betas": lanes, "rmse": sweep(folds, lanes, config, monitor)}

    needs = rated.footprint(config, config.folds)
    return Cell(
        rated.identity(config, cell="sweep", folds=config.folds, betas=lanes),
        compute,
        cost=len(rated.data) * (len(lanes) + 8),
        memory=needs.total(min(len(lanes), memory.lanes_at_once(needs))),
    )


def method_cell(
    rated: RatingSet,
    config: RatingOptions,
    name: str,
    beta: float,
    parts: int,
    keep_model: bool = False,
) -> Cell:
    """Its outcome has `rmse` and `rates` for each epoch, and `seconds`.

    With `keep_model`, only one of the parts is held out, and `users` and `items` hold the best
    epoch's factors, unless the first epoch diverged.
    """
    from recsys_jax.mf.methods import named_method
    from recsys_jax.mf.training import train

    method, count = named_method(name, config.alpha, beta), 1 if keep_model else parts

    def compute(monitor: Monitor) -> Outcome:
        folds = make_folds(rated.data, parts, config.seed, count)
        done = train(folds, method, config, monitor, keep_best=keep_model)
        outcome = {"rmse": done.rmse[:, 0], "rates": done.rates[:, 0], "seconds": done.seconds}
        if done.best_factors:
            users, items = done.best_factors
            outcome |= {"users": users, "items": items, "mean": folds.means[0]}
        return outcome

    own = {"method": name, "beta": beta if name == "lre" else None, "parts": parts, "count": count}
    return Cell(
        rated.identity(config, cell="method", **own),
        compute,
        cost=len(rated.data) * method.arrays,
        memory=rated.footprint(config, count, method.arrays).total(lanes=1),
    )
