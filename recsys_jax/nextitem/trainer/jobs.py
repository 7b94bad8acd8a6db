"""From a model's recipe and a fit's settings to a job for the trainer."""

import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import numpy as np
import optax

from recsys_jax.datasets.sessions import Sessions
from recsys_jax.engines import Engine
from recsys_jax.errors import InputError
from recsys_jax.monitor import Monitor
from recsys_jax.nextitem import losses, networks
from recsys_jax.nextitem.lengths import LengthProfile, in_pieces
from recsys_jax.nextitem.losses import Proposal
from recsys_jax.nextitem.protocol import FitInputs
from recsys_jax.nextitem.settings import LARGE_CATALOGUE, ModelSettings
from recsys_jax.nextitem.trainer import scorer, stopping
from recsys_jax.nextitem.trainer.checks import CheckedNetwork
from recsys_jax.nextitem.trainer.scorer import NetworkScorer
from recsys_jax.nextitem.training import Trainer


@dataclasses.dataclass(frozen=True, eq=False)
class Recipe:
    """What makes a network into a model, besides a fit's inputs."""

    name: str
    build: Callable[[int, ModelSettings], Any]  # From the catalogue's size to a flax module.
    loss: Callable | None = None  # Otherwise the study's.
    optimizer: Any = None  # Otherwise Adam, at the study's rate.
    negatives: int | None = None  # For its own loss.
    built_in: bool = False  # Its module has a field `catalogue_size`, as row-wise training needs.


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Job:
    """One network to train on `sessions`: until `held_out` stops improving, or for all epochs."""

    checked: CheckedNetwork
    trainer: Trainer
    row_wise: bool
    by_popularity: bool  # How negatives are drawn. Otherwise all items are equally likely.
    settings: ModelSettings
    sessions: Sessions
    held_out: Sessions | None
    profile: LengthProfile
    seed: int
    start: Mapping[str, np.ndarray] | None  # The arrays of an earlier fit, to fine-tune.
    engine: Engine
    monitor: Monitor

    @property
    def steps_an_epoch(self) -> int:
        return math.ceil(len(self.sessions) / self.settings.batch_size)

    @property
    def most_steps(self) -> int:
        assert self.settings.epochs
        return self.settings.epochs * self.steps_an_epoch

    def proposal(self) -> Proposal | None:
        if not self.by_popularity:
            return None
        return Proposal.from_counts(self.sessions.item_counts(self.checked.catalogue_size))


def once(make: Callable[..., Any]) -> Any:
    """Caches what compiled programs are looked up by. `lru_cache` could give two threads two."""
    cached, lock = functools.lru_cache(32)(make), threading.Lock()

    @functools.wraps(make)
    def get(*arguments: Any) -> Any:
        with lock:
            return cached(*arguments)

    return get


def job_for(recipe: Recipe, inputs: FitInputs) -> Job:
    """Stopping is judged on `inputs.watched`, or else on a slice that is set aside here."""
    sessions, held_out = inputs.sessions, inputs.watched
    if held_out is None and inputs.settings.converge:
        sessions, held_out = stopping.set_aside(sessions, inputs.seed)
    checked = _checked(recipe, inputs.catalogue_size, inputs.settings)
    if not recipe.built_in:
        checked = checked.trainable
    trainer = _trainer(recipe, checked, inputs.settings, inputs.loss)
    profile = inputs.profile or LengthProfile.of(sessions)
    if longest := checked.longest_cart:
        sessions, profile = in_pieces(sessions, longest), profile.cut(longest)
    return Job(
        checked=checked,
        trainer=trainer,
        row_wise=_is_row_wise(recipe, trainer, inputs),
        by_popularity=inputs.loss == "sampled_softmax",
        settings=inputs.settings,
        sessions=sessions,
        held_out=held_out,
        profile=profile.covering(LengthProfile.of(sessions)),
        seed=inputs.seed,
        start=inputs.start,
        engine=inputs.engine,
        monitor=inputs.monitor,
    )


def restore(
    recipe: Recipe, arrays: Mapping[str, np.ndarray], settings: ModelSettings
) -> NetworkScorer:
    checked = _checked(recipe, scorer.stored_catalogue_size(arrays), settings)
    return NetworkScorer.from_arrays(checked, arrays)


def _is_row_wise(recipe: Recipe, trainer: Trainer, inputs: FitInputs) -> bool:
    possible, asked = recipe.built_in and bool(trainer.negatives), inputs.settings.optimizer
    if asked == "rowwise_adam" and not possible:
        raise InputError(
            f"--optimizer=rowwise_adam is for a built-in network under a sampled loss, and this is "
            f"{recipe.name} under {inputs.loss}. Use the loss sampled_softmax or bpr."
        )
    return asked == "rowwise_adam" or (
        not asked and possible and inputs.catalogue_size > LARGE_CATALOGUE
    )


def _checked(recipe: Recipe, items: int, settings: ModelSettings) -> CheckedNetwork:
    shape = {
        name: getattr(settings, name)
        for name in ("embedding_size", "hidden_size", "dropout", "candidate")
    }
    return _built(recipe, items, ModelSettings(**shape))


@once
def _built(recipe: Recipe, items: int, settings: ModelSettings) -> CheckedNetwork:
    module = recipe.build(items, settings)
    if not isinstance(module, nn.Module):
        raise InputError(
            f"`build` of {recipe.name} must give a flax.linen module, not {type(module).__name__}."
        )
    return CheckedNetwork(recipe.name, networks.with_output_layer(module, items), items)


def _trainer(
    recipe: Recipe, checked: CheckedNetwork, settings: ModelSettings, loss: str
) -> Trainer:
    return _assembled(
        recipe, checked, loss, settings.learning_rate, settings.negatives, settings.bpr_lambda
    )


@once
def _assembled(
    recipe: Recipe, checked: CheckedNetwork, loss: str, rate: float, negatives: int, penalty: float
) -> Trainer:
    optimizer = recipe.optimizer or optax.adam(rate)
    if recipe.loss:
        return Trainer(checked.network, optimizer, recipe.loss, recipe.negatives)
    bpr = functools.partial(losses.bpr_max, penalty=penalty)
    sampled = None if loss == "cross_entropy" else negatives
    return Trainer(
        checked.network, optimizer, bpr if loss == "bpr" else losses.cross_entropy, sampled
    )
