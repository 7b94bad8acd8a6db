"""What every next-item model is: a `fit` that returns a scorer."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from recsys_jax.datasets.sessions import Sessions
from recsys_jax.engines import Engine, EngineOptions
from recsys_jax.monitor import UNMONITORED, Monitor
from recsys_jax.nextitem.carts import Carts, Ranking
from recsys_jax.nextitem.lengths import LengthProfile
from recsys_jax.nextitem.settings import LARGE_CATALOGUE, ModelSettings
from recsys_jax.options import Options

MOST_EPOCHS = 200  # When training to convergence.


class Scorer(Protocol):
    def rank(self, carts: Carts, k: int, allowed: np.ndarray) -> Ranking:
        """The exact best `k` of the items where `allowed` is true. There are at least `k`."""

    def arrays(self) -> dict[str, np.ndarray]:
        """All that the model's `restore` needs, besides its settings."""


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Training:
    """Everything that one fit may see. Items are indices below `catalogue_size`."""

    sessions: Sessions
    catalogue_size: int
    times: np.ndarray | None = None  # [sessions]: when each began, in seconds, if that is known.
    seed: int = 0
    settings: ModelSettings = dataclasses.field(default_factory=ModelSettings)
    loss: str = "cross_entropy"
    monitor: Monitor = UNMONITORED
    engine: Engine = dataclasses.field(default_factory=lambda: EngineOptions().chosen_engine())
    profile: LengthProfile | None = None  # Of a whole market, so that its fits share shapes.
    start: Scorer | None = None  # An earlier fit of the same model, to fine-tune.
    # If given, early stopping is judged on these, and all of `sessions` train the weights.
    watched: Sessions | None = None
    config: Any = None  # The model's own config, if it has one.
    older: Any = None  # The `counts.tally.Tally` of an aggregate, which adds to every count.


class Begun(NamedTuple):
    """A fit up to the training of its network, which the engine may do together with others."""

    job: Any  # An `engine.jobs.Job`.
    finish: Callable[[Any], Scorer]  # From the trained network's scorer to the model's.

    def alone(self) -> Scorer:
        from recsys_jax.nextitem.trainer import fitting

        return self.finish(fitting.fit(self.job))


class Demand(NamedTuple):
    """Rough needs of one fit and its evaluation, for scheduling and for refusing in time."""

    seconds: float
    memory: float


class Size(NamedTuple):
    sessions: int
    targets: int
    items: int


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    name: str
    fit: Callable[[Training], Scorer]
    demand: Callable[[Size, ModelSettings, str], Demand]
    restore: Callable[[Mapping[str, np.ndarray], ModelSettings], Scorer] | None = None
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    is_network: bool = False  # It takes a loss and the settings, and can be fine-tuned.
    version: str = ""  # Of a user's model, whose code no digest covers.
    reusable: bool = True  # A user's model without a version is fitted anew in every run.
    config: Options | None = None  # Its own settings, which `fit` finds in `Training`.
    learns_from_aggregate: bool = False  # Whether `fit` uses `Training.older`.
    begin: Callable[[Training], Begun] | None = None  # If `fit` is `begin(training).alone()`.
    loss: str | None = None  # The name of a loss of its own, which a study's losses leave alone.
    large_catalogue: int = LARGE_CATALOGUE  # Above so many items, its default loss is sampled.
    ignores: tuple[str, ...] = ()  # The networks' settings that have no effect on it.

    def settings_from(self, settings: ModelSettings) -> ModelSettings:
        """The settings that this model's result depends on, with its defaults filled in."""
        if not self.is_network:
            return ModelSettings()
        given = dataclasses.asdict(settings.model_settings())
        filled = given | {name: v for name, v in self.defaults.items() if given[name] is None}
        if settings.epochs is None and filled["converge"]:
            filled["epochs"] = MOST_EPOCHS
        return ModelSettings(**filled)
