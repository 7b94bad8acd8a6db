"""Training in its plain form: `init`, `step` and `epoch`, pure functions of a state."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from recsys_jax.engines import EXACT
from recsys_jax.errors import InputError
from recsys_jax.nextitem import losses, networks
from recsys_jax.nextitem.batches import NO_SESSION, Batch, in_catalogue
from recsys_jax.nextitem.losses import Loss, Proposal
from recsys_jax.nextitem.networks import Params

_FOR_EACH_EXAMPLE = (
    "This optimiser wants a gradient for each example, as optax.contrib.dpsgd does, and training "
    "gives it one gradient for a whole batch. Choose another, such as optax.adam."
)


@dataclasses.dataclass(frozen=True, eq=False)
class Trainer:
    """What is trained, and how. It is no pytree: close over it, or make it static under `jit`.

    Args:
        network: A flax linen module with an `item_table()`, such as `Lstm`.
        optimizer: Any optax gradient transformation that takes the gradient of a whole batch.
        loss: A function from a target's score and the scores `[N]` of other items to a scalar.
        negatives: How many items to draw in each step, as those other items. With None, they are
            the whole catalogue but the target.

    Raises:
        TypeError: The network has no `item_table()`. `with_output_layer` adds one.
    """

    network: nn.Module
    optimizer: optax.GradientTransformation
    loss: Loss = losses.cross_entropy
    negatives: int | None = None

    def __post_init__(self) -> None:
        if not hasattr(self.network, "item_table"):
            raise TypeError(
                f"{type(self.network).__name__} has no method item_table(). Give it one, or pass "
                "nextitem.with_output_layer(module, catalogue_size)."
            )
        if self.negatives is not None and self.negatives < 1:
            raise InputError("`negatives` is at least 1, or None for the whole catalogue.")


class State(NamedTuple):
    """All that training needs to go on, as a pytree. `init` makes the first one.

    Attributes:
        params: The network's weights.
        optimizer: The optimiser's state.
        key: The random key, which never changes. Every draw depends only on it and on `steps`.
        steps: How many steps have been taken, an int32 scalar.
    """

    params: Params
    optimizer: optax.OptState
    key: jax.Array
    steps: jax.Array


def init(trainer: Trainer, key: jax.Array) -> State:
    """Draws the network's first weights.

    Args:
        trainer: The `Trainer`.
        key: A JAX random key. It also decides the later shuffles, dropout and negatives.

    Returns:
        The `State` before the first step.

    Raises:
        InputError: The optimiser wants a gradient for each example, as `optax.contrib.dpsgd` does.
    """
    params = networks.initial_variables(trainer.network, key)["params"]
    optimizer = trainer.optimizer.init(params)
    if any(map(_is_private, jax.tree.leaves(optimizer, is_leaf=_is_private))):
        raise InputError(_FOR_EACH_EXAMPLE)
    return State(params, optimizer, key, jnp.zeros((), jnp.int32))


def _is_private(state: optax.OptState) -> bool:
    return isinstance(state, optax.contrib.DifferentiallyPrivateAggregateState)


def batch_loss(
    trainer: Trainer, params: Params, batch: Batch, key: jax.Array, proposal: Proposal | None = None
) -> jax.Array:
    """The training loss of a batch, which is Paper A's equation 3. Dropout is on.

    Products are in full float32 on every device, unless `jax.default_matmul_precision` is set.

    Args:
        trainer: The `Trainer`.
        params: The network's weights, such as `state.params`.
        batch: A `Batch` of B sessions.
        key: A JAX random key, for dropout and negatives.
        proposal: The `Proposal` to draw `trainer.negatives` from. With None, all items are
            equally likely.

    Returns:
        A scalar: the sum of `trainer.loss` over all the batch's targets, divided by B.

    Raises:
        InputError: The loss gives no scalar, or an item is not in the network's catalogue. Where
            the items are traced, as an argument of `jit` is, the loss and its gradient are NaN.
    """
    dropout_key, negatives_key = jax.random.split(key)
    table, bias = networks.output_layer(trainer.network, params)
    is_valid = _is_valid(batch, len(table))
    drawn = losses.draw_negatives(negatives_key, trainer.negatives, len(table), proposal)
    rival_table, rival_bias = losses.output_rows(table, bias, drawn)
    loss = functools.partial(losses.loss_of_target, trainer.loss, drawn and drawn.items)

    def of_target(features: jax.Array, target: jax.Array) -> jax.Array:
        own_score = table[target] @ features + bias[target]
        return loss(target, own_score, rival_table @ features + rival_bias)

    def of_session(items: jax.Array, length: jax.Array, key: jax.Array) -> jax.Array:
        features = networks.features(trainer.network, params, items[:-1], key)
        each = jax.vmap(of_target)(features, items[1:])
        return jnp.where(jnp.arange(1, len(items)) < length, each, 0).sum()

    with jax.default_matmul_precision(jax.config.values["jax_default_matmul_precision"] or EXACT):
        each = jax.vmap(of_session)(*batch, jax.random.split(dropout_key, len(batch.items)))
    return each.mean() * jnp.where(is_valid, 1, jnp.nan)


def _is_valid(batch: Batch, catalogue_size: int) -> jax.Array:
    if not isinstance(batch, Batch):
        raise InputError(
            f"The sessions must be a Batch, and not a {type(batch).__name__}. Pass "
            "nextitem.pad(sessions)."
        )
    items, lengths = (getattr(array, "shape", None) for array in batch)
    if not items or len(items) != 2 or lengths != items[:1] or not items[0]:
        raise InputError(
            f"A Batch has arrays of items [B, T] and of lengths [B], for one session or more. "
            f"These have the shapes {items} and {lengths}. Pass nextitem.pad(sessions)."
        )
    return in_catalogue(batch.items, catalogue_size, batch.lengths).all()


def step(
    trainer: Trainer, state: State, batch: Batch, proposal: Proposal | None = None
) -> tuple[State, jax.Array]:
    """Updates the weights once, with the gradient of `batch_loss`.

    Args:
        trainer: The `Trainer`.
        state: The `State` from `init` or from the last step.
        batch: A `Batch` of sessions.
        proposal: As in `batch_loss`.

    Returns:
        The new `State`, and the batch's loss before the update, a scalar.
    """
    key = step_key(state)
    return descend(trainer, state, lambda params: batch_loss(trainer, params, batch, key, proposal))


def epoch(
    trainer: Trainer,
    state: State,
    sessions: Batch,
    batch_size: int = 64,
    proposal: Proposal | None = None,
) -> tuple[State, jax.Array]:
    """Shuffles the sessions and takes one pass over them, as a `scan` of `step`.

    Args:
        trainer: The `Trainer`.
        state: The `State` from `init` or from the last epoch.
        sessions: A `Batch` of all S training sessions.
        batch_size: The sessions in a step. Under `jit` it must be static. The last step is filled
            up with empty sessions.
        proposal: As in `batch_loss`.

    Returns:
        The new `State`, and each step's loss, `[ceil(S / batch_size)]`.
    """
    table, _ = networks.output_layer(trainer.network, state.params)
    _is_valid(sessions, len(table))  # Within the scan, their values are no longer known.
    count = len(sessions.items)
    order = jnp.argsort(shuffling_draws(state.key, state.steps, count))
    order = jnp.pad(order, (0, -count % batch_size), constant_values=NO_SESSION)

    def one(state: State, chosen: jax.Array) -> tuple[State, jax.Array]:
        return step(trainer, state, sessions.take(chosen), proposal)

    return jax.lax.scan(one, state, order.reshape(-1, batch_size))


def descend(
    trainer: Trainer, state: State, loss_of: Callable[[Params], jax.Array]
) -> tuple[State, jax.Array]:
    """One update of the optimiser. The studies' trainer takes its steps through this too."""
    loss, gradients = jax.value_and_grad(loss_of)(state.params)
    # Line searches and some step sizes need more than the gradients.
    updates, optimizer = optax.with_extra_args_support(trainer.optimizer).update(
        gradients, state.optimizer, state.params, value=loss, grad=gradients, value_fn=loss_of
    )
    if list(map(jnp.shape, jax.tree.leaves(updates))) != list(
        map(jnp.shape, jax.tree.leaves(gradients))
    ):
        raise InputError(_FOR_EACH_EXAMPLE)
    params = optax.apply_updates(state.params, updates)
    return State(params, optimizer, state.key, state.steps + 1), loss


def step_key(state: State) -> jax.Array:
    return jax.random.fold_in(state.key, state.steps)


def shuffling_draws(key: jax.Array, steps: jax.Array, count: int) -> jax.Array:
    """An epoch that begins after so many steps takes its sessions in the order of these numbers.

    The first of them do not depend on `count`, so the trainer can draw more than it needs.
    """
    shuffle_key = jax.random.split(jax.random.fold_in(key, steps), 3)[2]  # A step uses the others.
    return jax.random.bits(shuffle_key, (count,), jnp.uint32)
