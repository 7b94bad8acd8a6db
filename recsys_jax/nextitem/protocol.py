"""What every next-item model is: a `fit` from plain data to a scorer."""

import dataclasses
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from recsys_jax.datasets.session_data import ALL_MARKETS, Folded
from recsys_jax.datasets.sessions import Sessions
from recsys_jax.engines import Engine, EngineOptions
from recsys_jax.errors import InputError
from recsys_jax.monitor import UNMONITORED, Monitor
from recsys_jax.nextitem.carts import Carts, Ranking
from recsys_jax.nextitem.lengths import LengthProfile
from recsys_jax.nextitem.settings import LARGE_CATALOGUE, ModelSettings
from recsys_jax.options import Options

MOST_EPOCHS = 200  # When training to convergence.
# The fields of `FitInputs` that a user's function may ask for.
OF_THE_MARKET = ("item_ids", "market", "products")
OF_THE_SESSIONS = ("times", "customers", "one_item_orders")


class OneItemOrders(NamedTuple):
    """They teach no next item, but belong to a customer's past. Each array is [orders]."""

    items: np.ndarray  # -1 for an item that is not in the catalogue.
    times: np.ndarray | None
    customers: np.ndarray | None


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class FitInputs:
    """Everything that one fit may see. Items are indices below `catalogue_size`.

    What the data lacks is None.
    """

    sessions: Sessions
    catalogue_size: int
    item_ids: np.ndarray | None = None  # [items], as text.
    market: str = ALL_MARKETS  # The one that the model is to serve.
    products: pa.Table | None = None  # A row for each item, with nulls for one that is not listed.
    times: np.ndarray | None = None  # [sessions]: when each began, in seconds, or NaN.
    end_times: np.ndarray | None = None  # [sessions]: when each ended, if that is known.
    customers: np.ndarray | None = None  # [sessions]: a number for each person, or -1.
    one_item_orders: OneItemOrders | None = None
    aggregate: Folded | None = None  # Counts of expired orders.
    # If given, early stopping is judged on these, and all of `sessions` train the weights.
    watched: Sessions | None = None
    start: Mapping[str, np.ndarray] | None = None  # The `arrays()` of a fit to fine-tune.
    whole_orders: bool | None = None  # Whether its test asks for those. None if it has no test.

    seed: int = 0
    settings: ModelSettings = dataclasses.field(default_factory=ModelSettings)
    config: Any = None  # The model's own config, if it has one.
    loss: str = "cross_entropy"
    engine: Engine = dataclasses.field(default_factory=lambda: EngineOptions().chosen_engine())
    profile: LengthProfile | None = None  # Of a whole market, so that its fits share shapes.
    monitor: Monitor = UNMONITORED


class Scorer(Protocol):
    def rank(self, carts: Carts, k: int, allowed: np.ndarray) -> Ranking:
        """The exact best `k` of the items where `allowed` is true. There are at least `k`."""

    def arrays(self) -> dict[str, np.ndarray]:
        """All that the model's `restore` needs, besides its settings."""


class Demand(NamedTuple):
    """Rough needs of one fit and its evaluation, for scheduling and for refusing in time."""

    seconds: float
    memory: float


class Size(NamedTuple):
    sessions: int
    targets: int
    items: int


def counting_demand(size: Size, settings: ModelSettings, loss: str) -> Demand:
    return Demand(0.02 + 1e-6 * size.targets, 60.0 * size.targets)


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """One that trains a network also has `job`, so that several can train together.

    Its `fit` then does the same as training `job(inputs)`, and giving the network to `finish`.
    """

    name: str
    fit: Callable[[FitInputs], Scorer]
    demand: Callable[[Size, ModelSettings, str], Demand] = counting_demand
    restore: Callable[..., Scorer] | None = None  # From arrays, settings and what it `asks` for.
    config: Options | None = None  # Its own settings, which `fit` finds in `FitInputs`.
    learns_from_aggregate: bool = False
    # Its items include those of the product list that never sold. A scorer that can take a newer
    # list has `with_products(products)`, where further rows add items, and empty ones change none.
    uses_products: bool = False
    # Its scorer has a field `past`, which is never saved, and serves those customers' empty carts.
    uses_customers: bool = False
    stores_sessions: bool = False  # Its arrays hold the training sessions themselves.
    on_host: bool = False  # It has no use for an accelerator.

    is_network: bool = False  # It takes a loss and the settings, and can be fine-tuned.
    job: Callable[[FitInputs], Any] | None = None
    finish: Callable[[FitInputs, Any], Scorer] | None = None  # If the network is only a part.
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # Of the settings.
    ignores: tuple[str, ...] = ()  # The settings that have no effect on it.
    loss: str | None = None  # The name of a loss of its own, which a study's losses leave alone.
    large_catalogue: int = LARGE_CATALOGUE  # Above so many items, its default loss is sampled.

    version: str = ""  # Of a user's model, whose code no digest covers.
    reusable: bool = True  # A user's model without a version is fitted anew in every run.
    asks: tuple[str, ...] = ()  # The fields of `FitInputs` that a user's function asks for.

    def settings_from(self, settings: ModelSettings) -> ModelSettings:
        """The settings that this model's result depends on, with its defaults filled in."""
        if not self.is_network:
            return ModelSettings()
        given = dataclasses.asdict(settings.model_settings())
        filled = given | {name: v for name, v in self.defaults.items() if given[name] is None}
        if settings.epochs is None and filled["converge"]:
            filled["epochs"] = MOST_EPOCHS
        return ModelSettings(**filled)


def asked_for(
    function: Callable, given: int, offered: Collection[str], what: str
) -> tuple[str, ...]:
    """A user's function asks for a value by a parameter of its name, after the `given` ones.

    A parameter that has a default is the user's own, and is left alone.
    """
    try:
        signature = inspect.signature(function)
        taken = signature.bind_partial(*[None] * given).arguments
    except (TypeError, ValueError):  # It has no signature, or calling it will say what is wrong.
        return ()
    names = tuple(
        name
        for name, one in signature.parameters.items()
        if name not in taken
        and one.default is one.empty
        and one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
    )
    if unknown := [name for name in names if name not in offered]:
        raise InputError(
            f"{what} has a parameter {unknown[0]!r} that nothing fills. After its first {given}, "
            f"it may ask for: {', '.join(offered)}."
        )
    return names
