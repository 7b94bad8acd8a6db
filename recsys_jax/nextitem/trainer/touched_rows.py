"""Row-wise training: a step reads and writes only the items that it touches.

Those items' rows, of the weights and of the optimiser's moments, are lifted into a small network
of the same kind. That takes an ordinary step, and the rows go back. Under Adam an untouched row
therefore stands still, where the dense form would let its momentum run on.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from recsys_jax.nextitem import training
from recsys_jax.nextitem.negatives import Negatives
from recsys_jax.nextitem.trainer.layout import Packed
from recsys_jax.nextitem.trainer.output_layer import NO_TARGET
from recsys_jax.nextitem.training import State, Trainer


def descend(
    ordinary: Callable[[Trainer, State, Packed, Negatives], tuple[State, jax.Array]],
    trainer: Trainer,
    state: State,
    packed: Packed,
    drawn: Negatives,
) -> tuple[State, jax.Array]:
    """The network needs a field `catalogue_size`, which sets the first axis of its tables."""
    nothing, real = trainer.network.catalogue_size, packed.targets != NO_TARGET
    read = jnp.zeros_like(real).at[packed.positions].max(real)
    touched = jnp.concatenate(
        [
            jnp.where(read, packed.inputs.items, nothing),
            jnp.where(real, packed.targets, nothing),
            drawn.items,
        ]
    )
    # A table is known by a shape that changes, so the two sizes must differ.
    size = len(touched) + (len(touched) == nothing)
    rows, local = jnp.unique(touched, return_inverse=True, size=size, fill_value=nothing)
    inputs, targets, negatives = jnp.split(local.astype(jnp.int32), [len(real), 2 * len(real)])
    small = dataclasses.replace(trainer, network=trainer.network.clone(catalogue_size=size))

    def lift(whole: jax.Array, blank: jax.ShapeDtypeStruct) -> jax.Array:
        return whole if whole.shape == blank.shape else whole.at[rows].get(mode="clip")

    def put_back(whole: jax.Array, part: jax.Array) -> jax.Array:
        return part if whole.shape == part.shape else whole.at[rows].set(part, mode="drop")

    stepped, loss = ordinary(
        small,
        jax.tree.map(
            lift, state, jax.eval_shape(functools.partial(training.init, small), state.key)
        ),
        packed._replace(
            inputs=packed.inputs._replace(items=inputs), targets=jnp.where(real, targets, NO_TARGET)
        ),
        drawn._replace(items=negatives),
    )
    return jax.tree.map(put_back, state, stepped), loss
