"""The data sets of a rating study, and the cell that trains some lanes on one of them."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from recsys_jax import devices
from recsys_jax.datasets.ratings import RatingData
from recsys_jax.datasets.simulated_ratings import simulated_rating_sets
from recsys_jax.mf.curves import Curve, curves
from recsys_jax.mf.folds import check_ratings, make_folds
from recsys_jax.mf.methods import Method, Rule
from recsys_jax.mf.settings import FactorOptions, Footprint, SweepOptions, footprint, lane_groups
from recsys_jax.monitor import Monitor
from recsys_jax.readers.loading import load_ratings
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.runs.cell import Cell, Outcome
from recsys_jax.runs.runner import Run
from recsys_jax.seeds import digest
from recsys_jax.studies.study import Inputs

_FEW_RATINGS = 5_000

AnyMethod = str | Rule | Method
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

    def footprint(self, options: FactorOptions, folds: int, method: AnyMethod) -> Footprint:

        from recsys_jax.mf.rules import numbers_kept

        rows = len(self.data.user_vocabulary) + len(self.data.item_vocabulary)
        return footprint(len(self.data), rows, folds, numbers_kept(method), options)

    def require_memory(self, options: FactorOptions, folds: int, method: AnyMethod) -> None:
        cures = ["fewer --factors", "less data"] + ["fewer --folds"] * (folds > 2)
        cures += ["only the methods fixed and lre"] * (method not in ("fixed", "lre"))
        needed = self.footprint(options, folds, method).total(lanes=1)
        devices.require_memory(needed, f"Factorising {self.name}", f"Use {', or '.join(cures)}.")


def read_set(source: Any, reading: ReadOptions) -> RatingData:
    return source if isinstance(source, RatingData) else load_ratings(source, reading)


def prepare_sets(
    config: Config,
    sources: Sequence[Any],
    reading: ReadOptions,
    methods: Sequence[AnyMethod] = ("fixed",),
) -> Inputs[Config, list[RatingSet]]:
    loaded = [read_set(source, reading) for source in sources]
    sets: list[RatingSet] = []
    for data in loaded or simulated_rating_sets(config.seed):
        rated = RatingSet(_renamed(data, taken=[earlier.name for earlier in sets]))
        check_ratings(rated.data, config.folds)
        for method in methods:
            rated.require_memory(config, config.folds, method)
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
        run.warn(*rated.data.warnings)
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


def name_of(method: AnyMethod) -> str:
    return method if isinstance(method, str) else method.name


def identity(rated: RatingSet, options: FactorOptions, **more: Any) -> dict[str, Any]:
    """The engine is left out, since every stored cell records its own."""
    names = {field.name for field in dataclasses.fields(FactorOptions)} - {"engine"}
    return {
        "ratings": rated.fingerprint,
        **{name: getattr(options, name) for name in names},
        **more,
    }


def bytes_needed(
    rated: RatingSet, options: FactorOptions, folds: int, method: AnyMethod, lanes: int
) -> float:
    needs = rated.footprint(options, folds, method)
    return needs.total(lane_groups(lanes, needs, options.chosen_engine().name)[0])


def lanes_cell(
    rated: RatingSet, config: SweepOptions, repeat: int, method: AnyMethod, betas: Iterable[float]
) -> Cell:
    """Its outcome is a `training.Log`, with the `betas` of its lanes."""
    config, betas = dataclasses.replace(config, seed=config.seed + repeat), sorted(set(betas))
    name, built_in = name_of(method), isinstance(method, str)

    def compute(monitor: Monitor) -> Outcome:
        from recsys_jax.mf.training import train

        folds = make_folds(rated.data, config.folds, config.seed)
        lanes = [config.lane(beta) for beta in betas]
        return {**train(folds, method, lanes, config, monitor), "betas": betas}

    return Cell(
        identity(
            rated, config, method=name if built_in else [name], folds=config.folds, betas=betas
        ),
        compute,
        cost=len(rated.data) * (len(betas) + 4),
        memory=bytes_needed(rated, config, config.folds, method, len(betas)),
        reusable=built_in,
    )


def curves_by_beta(outcome: Outcome, config: SweepOptions) -> dict[float, Curve]:
    found = curves(outcome, config.max_epochs, config.stop_tolerance)
    return dict(zip(outcome["betas"], found, strict=True))
