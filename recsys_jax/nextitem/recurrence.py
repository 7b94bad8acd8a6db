"""A recurrent layer over packed lanes that stops at the last real position.

Reverse-mode autodiff cannot pass a loop of run-time length, so the backward loop is written out.
Only what must be sequential is inside the loops: the weights' gradient is one product afterwards.

Shapes: T positions, L lanes, H state width, G width of all gates.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

State = tuple[jax.Array, ...]
"""Arrays [L, H]. The first is the output, and the one that the recurrent weights see."""


class Cell(NamedTuple):
    """`update(from_input [L, G], from_state [L, G], state)` is element-wise, and has no weights."""

    update: Callable[[jax.Array, jax.Array, State], State]
    state_arrays: int


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def recur(
    cell: Cell, weights: jax.Array, inputs: jax.Array, fresh: jax.Array, depth: jax.Array
) -> jax.Array:
    """Outputs [T, L, H], from `weights` [H, G] and `inputs` [T, L, G]; zero from `depth` on."""
    return _forward(cell, weights, inputs, fresh, depth)[0]


def _at(array: jax.Array, position: jax.Array) -> jax.Array:
    return jax.lax.dynamic_index_in_dim(
        array, position, keepdims=False, allow_negative_indices=False
    )


def _put(array: jax.Array, position: jax.Array, value: jax.Array) -> jax.Array:
    return jax.lax.dynamic_update_index_in_dim(
        array, value, position, 0, allow_negative_indices=False
    )


def _reset(state: State, fresh: jax.Array) -> State:
    return tuple(jnp.where(fresh[..., None], 0, part) for part in state)


def _forward(
    cell: Cell, weights: jax.Array, inputs: jax.Array, fresh: jax.Array, depth: jax.Array
) -> tuple[jax.Array, tuple]:
    def advance(position: jax.Array, carry: tuple) -> tuple:
        state, states, from_states = carry
        state = _reset(state, _at(fresh, position))
        from_state = state[0] @ weights
        state = cell.update(_at(inputs, position), from_state, state)
        states = tuple(_put(all_, position, one) for all_, one in zip(states, state, strict=True))
        return state, states, _put(from_states, position, from_state)

    blank = jnp.zeros((*fresh.shape, len(weights)), inputs.dtype)
    start = (blank[0],) * cell.state_arrays, (blank,) * cell.state_arrays, jnp.zeros_like(inputs)
    _, states, from_states = jax.lax.fori_loop(0, depth, advance, start)
    return states[0], (weights, inputs, fresh, depth, states, from_states)


def _backward(cell: Cell, saved: tuple, d_outputs: jax.Array) -> tuple:
    weights, inputs, fresh, depth, states, from_states = saved
    shifted = tuple(jnp.pad(part[:-1], ((1, 0), (0, 0), (0, 0))) for part in states)
    entering = _reset(shifted, fresh)
    transposed = weights.T

    def retreat(steps_back: jax.Array, carry: tuple) -> tuple:
        d_state, d_inputs, d_from_states = carry
        position = depth - 1 - steps_back
        state = tuple(_at(part, position) for part in entering)
        _, pull = jax.vjp(cell.update, _at(inputs, position), _at(from_states, position), state)
        d_input, d_from_state, d_state = pull((d_state[0] + _at(d_outputs, position), *d_state[1:]))
        d_state = (d_state[0] + d_from_state @ transposed, *d_state[1:])
        return (
            _reset(d_state, _at(fresh, position)),
            _put(d_inputs, position, d_input),
            _put(d_from_states, position, d_from_state),
        )

    blank = jnp.zeros_like(inputs)
    start = (jnp.zeros_like(d_outputs[0]),) * cell.state_arrays, blank, blank
    _, d_inputs, d_from_states = jax.lax.fori_loop(0, depth, retreat, start)
    return jnp.einsum("tlh,tlg->hg", entering[0], d_from_states), d_inputs, None, None


recur.defvjp(_forward, _backward)
