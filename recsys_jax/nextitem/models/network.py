"""What makes a network into a model: a built-in one, or a user's own."""

import functools
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from recsys_jax.errors import InputError
from recsys_jax.nextitem.models import require_own_name
from recsys_jax.nextitem.protocol import (
    OF_THE_MARKET,
    OF_THE_SESSIONS,
    Demand,
    FitInputs,
    Model,
    Scorer,
    Size,
    asked_for,
)
from recsys_jax.nextitem.settings import ModelSettings
from recsys_jax.nextitem.trainer import fitting, jobs
from recsys_jax.nextitem.trainer.jobs import Recipe
from recsys_jax.seeds import digest

# With the bias, a row of the output layer is 64 wide, which suits vector units.
DEFAULTS = {"embedding_size": 63, "hidden_size": 63, "learning_rate": 3e-3, "dropout": 0.25}
DEFAULTS |= {"epochs": 12, "converge": True}
_USUAL_EPOCHS = 15  # Of a fit that stops by itself.
_COPIES_OF_WEIGHTS = 9  # Adam's moments, gradients, the best weights, and tables in passing.


def network_demand(size: Size, settings: ModelSettings, loss: str) -> Demand:
    assert settings.epochs and settings.embedding_size and settings.hidden_size
    epochs = min(settings.epochs, _USUAL_EPOCHS) if settings.converge else settings.epochs
    weights = size.items * (settings.embedding_size + settings.hidden_size)
    weights += 4 * settings.hidden_size * (settings.embedding_size + settings.hidden_size)
    scored = 3 * settings.negatives if loss in ("bpr", "sampled_softmax") else size.items
    a_target = 5e-6 + 7e-11 * scored * settings.hidden_size
    seconds = epochs * (
        size.targets * a_target + size.sessions / settings.batch_size * 2e-9 * weights
    )
    activations = 64 * settings.batch_size * 40 * settings.hidden_size + 512 * scored
    memory = 4.0 * (_COPIES_OF_WEIGHTS * weights + activations) + 40 * size.targets
    return Demand(seconds + 1e-10 * size.targets * size.items, memory)


def as_model(
    name: str,
    job: Callable[[FitInputs], jobs.Job],
    restore: Callable[..., Scorer],
    finish: Callable[[FitInputs, Any], Scorer] | None = None,
    **more: Any,
) -> Model:
    """A model that trains the network of `job`. `more` are further fields of `Model`."""

    def fit(inputs: FitInputs) -> Scorer:
        network = fitting.fit(job(inputs))
        return finish(inputs, network) if finish else network

    more.setdefault("demand", network_demand)
    more.setdefault("defaults", DEFAULTS)
    return Model(name, fit, restore=restore, is_network=True, job=job, finish=finish, **more)


def of_recipe(recipe: Recipe, **more: Any) -> Model:
    job, restore = functools.partial(jobs.job_for, recipe), functools.partial(jobs.restore, recipe)
    return as_model(recipe.name, job, restore, **more)


def network_model(
    name: str,
    build: Callable[..., Any],
    *,
    loss: Callable[[Any, Any], Any] | None = None,
    optimizer: Any = None,
    negatives: int | None = None,
    version: str | None = None,
) -> Model:
    """Makes a model from a flax linen module, for the `models` or `model` of a study's config.

    A module whose output at one position depends on later items is refused before it trains.

    Args:
        name: Its name in the results, which must not be that of a built-in model.
        build: `build(catalogue_size)` returns a module whose `__call__(items, train=False)` maps
            one session's item indices `[T]` to features `[T, F]`. T is at most 63, or the
            module's attribute `longest_cart`. Shorter sessions are padded on the right, and a
            longer cart keeps its last items. An output layer is added, unless the module has a
            method `item_table()` that returns `[catalogue_size, F]`. Like the `fit` of
            `custom_model`, `build` may ask for more by a parameter's name, such as `item_ids`.
        loss: `loss(target_score, other_scores)` maps a scalar and `[N]` to a scalar. With None,
            the study's losses are used.
        optimizer: Any optax gradient transformation. With None, it is Adam at the config's
            `learning_rate`.
        negatives: How many items to draw uniformly in each step, as the other items of `loss`.
            With None, `loss` sees the whole catalogue but the target.
        version: Text that you change whenever the code changes. A run folder's stored results
            are reused only under the same name and version, and never without a version.

    Returns:
        A value to put in a config, in place of a model's name.

    Raises:
        InputError: The name is empty or taken, an argument is of the wrong kind, or `negatives`
            is given without `loss`.
    """
    require_own_name(name)
    if not callable(build) or (hasattr(build, "scope") and not isinstance(build, type)):
        raise InputError("`build` is a function from the catalogue's size to a flax module.")
    if loss is not None and not callable(loss):
        raise InputError(f"`loss` is a function, such as nextitem.bpr_max, and not {loss!r}.")
    if optimizer is not None and not hasattr(optimizer, "update"):
        raise InputError("`optimizer` is an optax transformation, such as optax.adam(0.001).")
    if negatives is not None and not (
        loss and isinstance(negatives, numbers.Integral) and negatives > 0
    ):
        raise InputError("`negatives` is a whole number above 0, and goes with a `loss`.")
    asks = asked_for(build, 1, OF_THE_MARKET + OF_THE_SESSIONS, "`build`")
    recipes: dict[str, Recipe] = {}

    def recipe_for(asked: Mapping[str, Any]) -> Recipe:
        """One for all the fits that ask for the same values, which therefore compile once."""
        recipe = Recipe(name, lambda items, _: build(items, **asked), loss, optimizer, negatives)
        return recipes.setdefault(digest(*(_plain(asked[one]) for one in asks)), recipe)

    def job(inputs: FitInputs) -> jobs.Job:
        return jobs.job_for(recipe_for({one: getattr(inputs, one) for one in asks}), inputs)

    def restore(arrays: Mapping[str, np.ndarray], settings: ModelSettings, **asked: Any) -> Scorer:
        return jobs.restore(recipe_for(asked), arrays, settings)

    ignores = ["embedding_size", "hidden_size", "dropout", "candidate", "optimizer"]
    ignores += ["learning_rate"] * (optimizer is not None)
    ignores += ["negatives", "bpr_lambda"] * (loss is not None)
    return as_model(
        name,
        job,
        restore,
        version=version or "",
        reusable=bool(version),
        loss=loss and "own",
        ignores=tuple(ignores),
        asks=asks,
    )


def _plain(value: Any) -> Any:
    """A field of `FitInputs` in the types of JSON."""
    if isinstance(value, tuple):
        return list(map(_plain, value))
    if isinstance(value, np.ndarray):
        return value.tolist()
    return repr(value.to_pydict()) if hasattr(value, "to_pydict") else value
