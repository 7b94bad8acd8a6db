"""A recurrent layer over packed rows that stops at the last real position.

Reverse-mode autodiff cannot pass a loop of run-time length, so the backward loop is written out.
Each position takes one product each way, and the weights' gradient is one product afterwards.

Shapes: T positions, R rows, E input width, H state width, G width of all gates.
"""

import functools

import jax
import jax.numpy as jnp

from recsys_jax.nextitem.recurrence import Gates, Recurrence


def recur(
    recurrence: Recurrence, gates: Gates, inputs: jax.Array, fresh: jax.Array, depth: jax.Array
) -> jax.Array:
    """The plain `recur` on `inputs` [T, R, E], except that outputs are zero from `depth` on."""
    with_ones = jnp.pad(inputs, ((0, 0), (0, 0), (0, 1)), constant_values=1)
    carried = 1 - fresh[..., None].astype(inputs.dtype)
    return _recur(recurrence, jnp.vstack(gates), with_ones, carried, depth)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _recur(
    recurrence: Recurrence,
    weights: jax.Array,
    inputs: jax.Array,
    carried: jax.Array,
    depth: jax.Array,
) -> jax.Array:
    return _forward(recurrence, weights, inputs, carried, depth)[0]


_at = functools.partial(jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
_put = functools.partial(jax.lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)


def _forward(
    recurrence: Recurrence,
    weights: jax.Array,
    inputs: jax.Array,
    carried: jax.Array,
    depth: jax.Array,
) -> tuple[jax.Array, tuple]:
    def advance(position: jax.Array, carry: tuple) -> tuple:
        state, tape = carry
        entering = tuple(part * _at(carried, position) for part in state)
        seen = jnp.concatenate([_at(inputs, position), entering[0]], axis=1)
        gates = seen @ weights
        state = recurrence.update(gates, entering)
        written = (state[0], seen, gates, entering[1:])
        return state, jax.tree.map(lambda all_, one: _put(all_, one, position), tape, written)

    def blank(width: int) -> jax.Array:
        return jnp.zeros((*inputs.shape[:2], width), inputs.dtype)

    outputs, others = blank(len(weights) - inputs.shape[2]), recurrence.state_arrays - 1
    tape = (outputs, blank(len(weights)), blank(weights.shape[1]), (outputs,) * others)
    start = (outputs[0],) * recurrence.state_arrays
    _, (outputs, *tape) = jax.lax.fori_loop(0, depth, advance, (start, tape))
    return outputs, (weights, carried, depth, *tape)


def _backward(recurrence: Recurrence, saved: tuple, d_outputs: jax.Array) -> tuple:
    weights, carried, depth, seen, gates, others = saved
    width, transposed = len(weights) - d_outputs.shape[2], weights.T

    def retreat(steps_back: jax.Array, carry: tuple) -> tuple:
        d_state, d_inputs, all_d_gates = carry
        position = depth - 1 - steps_back
        entering = (_at(seen, position)[:, width:], *(_at(part, position) for part in others))
        _, pull = jax.vjp(recurrence.update, _at(gates, position), entering)
        d_gates, d_state = pull((d_state[0] + _at(d_outputs, position), *d_state[1:]))
        d_input, d_output = jnp.split(d_gates @ transposed, [width], axis=1)
        d_state = (d_state[0] + d_output, *d_state[1:])
        return (
            tuple(part * _at(carried, position) for part in d_state),
            _put(d_inputs, d_input, position),
            _put(all_d_gates, d_gates, position),
        )

    d_last = (jnp.zeros_like(d_outputs[0]),) * recurrence.state_arrays
    start = d_last, jnp.zeros_like(seen[..., :width]), jnp.zeros_like(gates)
    _, d_inputs, d_gates = jax.lax.fori_loop(0, depth, retreat, start)
    return jnp.einsum("tls,tlg->sg", seen, d_gates), d_inputs, None, None


_recur.defvjp(_forward, _backward)
