"""From a model's recipe and a fit's settings to a job for the engine."""

import dataclasses
import functools
import math
from collections.abc import Mapping

import flax.linen as nn
import jax
import numpy as np
import optax

from recsys_jax.datasets.sessions import Sessions
from recsys_jax.errors import InputError
from recsys_jax.nextitem import losses, networks
from recsys_jax.nextitem.lengths import LengthProfile, in_pieces
from recsys_jax.nextitem.negatives import Proposal
from recsys_jax.nextitem.protocol import Training
from recsys_jax.nextitem.recipe import Recipe
from recsys_jax.nextitem.settings import LARGE_CATALOGUE, ModelSettings
from recsys_jax.nextitem.trainer import kernels, scorer, stopping
from recsys_jax.nextitem.trainer.blocks import Data, Program
from recsys_jax.nextitem.trainer.forward import Forward
from recsys_jax.nextitem.trainer.layout import Buckets, Layout, Rows
from recsys_jax.nextitem.trainer.once import once
from recsys_jax.nextitem.trainer.output_layer import Chunks
from recsys_jax.nextitem.trainer.scorer import NetworkScorer
from recsys_jax.nextitem.training import Trainer

_BLOCK = 256


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """One network to train on `sessions`: until `held_out` stops improving, or for all epochs."""

    forward: Forward
    trainer: Trainer
    row_wise: bool
    training: Training
    sessions: Sessions
    held_out: Sessions | None
    profile: LengthProfile

    @property
    def steps_an_epoch(self) -> int:
        return math.ceil(len(self.sessions) / self.training.settings.batch_size)

    @property
    def most_steps(self) -> int:
        assert self.training.settings.epochs
        return self.training.settings.epochs * self.steps_an_epoch

    def data(self, room: LengthProfile) -> Data:
        def padded(values: np.ndarray, size: int) -> np.ndarray:
            return np.pad(values.astype(np.int32), (0, size - len(values)))

        by_popularity = self.training.loss == "sampled_softmax"
        counts = self.sessions.item_counts(self.forward.catalogue_size)
        return Data(
            padded(self.sessions.items, room.sessions + room.targets),
            padded(self.sessions.offsets, room.sessions + 1),
            np.int32(len(self.sessions)),
            Proposal.from_counts(counts) if by_popularity else None,
        )

    def program(self, room: LengthProfile) -> Program:
        """The same for all jobs of one trainer and `room`, which therefore compile once."""
        size, engine = self.training.settings.batch_size, self.training.engine
        items, negatives = self.forward.catalogue_size, self.trainer.negatives
        layout, steps = _layout(self.forward, room, size), _BLOCK
        if engine.name == "cpu":  # Enough to hide a call's overhead, few enough to stop promptly.
            steps = int(
                np.clip(
                    2**31 // ((negatives if self.row_wise and negatives else items) * layout.size),
                    4,
                    128,
                )
            )
        if self.held_out is not None:  # No call goes past the end of an epoch.
            steps = min(steps, math.ceil(room.sessions / size))
        return Program(
            self.trainer,
            items,
            size,
            steps,
            layout,
            Chunks.for_profile(room, size, negatives or items),
            kernels.rule_for(engine.name, self.trainer.loss, negatives or items, bool(negatives)),
            engine,
            self.row_wise,
        )


def _layout(forward: Forward, room: LengthProfile, batch_size: int) -> Layout:
    if forward.longest_cart is None:
        return Rows.for_profile(room, batch_size)
    if forward.takes_any_length:
        return Buckets.for_profile(room, batch_size)
    return Buckets((batch_size,), (forward.longest_cart,))


def job_for(recipe: Recipe, training: Training) -> Job:
    """Stopping is judged on `training.watched`, or else on a slice that is set aside here."""
    sessions, held_out = training.sessions, training.watched
    if held_out is None and training.settings.converge:
        sessions, held_out = stopping.set_aside(sessions, training.seed)
    forward = _forward(recipe, training.catalogue_size, training.settings).checked
    trainer = _trainer(recipe, forward, training.settings, training.loss)
    profile = training.profile or LengthProfile.of(sessions)
    if longest := forward.longest_cart:
        sessions, profile = in_pieces(sessions, longest), profile.cut(longest)
    profile = profile.covering(LengthProfile.of(sessions))
    return Job(
        forward,
        trainer,
        _is_row_wise(recipe, trainer, training),
        training,
        sessions,
        held_out,
        profile,
    )


def restore(
    recipe: Recipe, arrays: Mapping[str, np.ndarray], settings: ModelSettings
) -> NetworkScorer:
    forward = _forward(recipe, scorer.stored_catalogue_size(arrays), settings)
    return NetworkScorer.from_arrays(forward, arrays)


def _is_row_wise(recipe: Recipe, trainer: Trainer, training: Training) -> bool:
    possible, asked = recipe.built_in and bool(trainer.negatives), training.settings.optimizer
    if asked == "rowwise_adam" and not possible:
        raise InputError(
            f"--optimizer=rowwise_adam is for a built-in network under a sampled loss, and this is "
            f"{recipe.name} under {training.loss}. Use the loss sampled_softmax or bpr."
        )
    return asked == "rowwise_adam" or (
        not asked and possible and training.catalogue_size > LARGE_CATALOGUE
    )


def _forward(recipe: Recipe, items: int, settings: ModelSettings) -> Forward:
    shape = {
        name: getattr(settings, name)
        for name in ("embedding_size", "hidden_size", "dropout", "candidate")
    }
    return _built(recipe, items, ModelSettings(**shape))


@once
def _built(recipe: Recipe, items: int, settings: ModelSettings) -> Forward:
    module = recipe.build(items, settings)
    if not isinstance(module, nn.Module):
        raise InputError(
            f"`build` of {recipe.name} must give a flax.linen module, not {type(module).__name__}."
        )
    return Forward(recipe.name, networks.with_output_layer(module, items), items)


def _trainer(recipe: Recipe, forward: Forward, settings: ModelSettings, loss: str) -> Trainer:
    return _assembled(
        recipe, forward, loss, settings.learning_rate, settings.negatives, settings.bpr_lambda
    )


@once
def _assembled(
    recipe: Recipe, forward: Forward, loss: str, rate: float, negatives: int, penalty: float
) -> Trainer:
    optimizer = recipe.optimizer or optax.adam(rate)
    if recipe.loss:
        found = jax.eval_shape(recipe.loss, np.float32(0), np.zeros(3, np.float32))
        if getattr(found, "shape", None) != ():
            raise InputError(
                f"The loss of {recipe.name} must give one number, from the target's score and a "
                "vector of other scores."
            )
        return Trainer(forward.network, optimizer, recipe.loss, recipe.negatives)
    bpr = functools.partial(losses.bpr_max, penalty=penalty)
    sampled = None if loss == "cross_entropy" else negatives
    return Trainer(
        forward.network, optimizer, bpr if loss == "bpr" else losses.cross_entropy, sampled
    )
