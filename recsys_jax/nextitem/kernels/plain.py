"""The kernels that run on any device, and that a TPU uses. They score padding, and never branch.

On an accelerator, a branch costs more in launches and waits than the padding does in arithmetic.

A step's sessions lie end to end on P flat positions. Shapes: B sessions, R rows of at most T
positions, V items, F features, E input width, H state width.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from recsys_jax.nextitem import losses, ranking
from recsys_jax.nextitem.losses import Loss, Negatives
from recsys_jax.nextitem.networks import Gates, Recurrence

NO_TARGET = -1
UNROLL = 8  # Positions in one pass of a loop. An accelerator waits for the host after each pass.
_MOST_SCORES = 2**25  # At once, unless 64 targets have more.


class Spans(NamedTuple):
    """Where the sessions lie. Runs of whole sessions form rows, of about equal length."""

    starts: Any  # int32 [B], in no order
    lengths: Any  # int32 [B], which may be 0
    along: Any  # int32 [P]: the position within its session, or -1 in the padding at the end
    rows: Any  # int32 [R + 1]: row r is `rows[r]:rows[r + 1]`
    depth: Any  # int32 []: no row is longer. Under `vmap`, all members share it.
    longest: int  # T: no depth is greater. It is a multiple of `UNROLL`.


class Targets(NamedTuple):
    items: jax.Array  # int32 [P], padded with `NO_TARGET`
    real: jax.Array  # int32 []: every position from here on is padding


SummedLoss = Callable[[jax.Array, jax.Array, jax.Array, Targets, Negatives | None], jax.Array]
"""The loss of all targets, from `features` [P, F] and the output layer's `table` and `bias`."""


def any_loss(
    loss: Loss,
    features: jax.Array,
    table: jax.Array,
    bias: jax.Array,
    targets: Targets,
    drawn: Negatives | None,
) -> jax.Array:
    """With its first argument bound, the `SummedLoss` of any loss."""
    rival_table, rival_bias = losses.output_rows(table, bias, drawn)

    def of_target(features: jax.Array, target: jax.Array) -> jax.Array:
        own, scores = table[target] @ features + bias[target], rival_table @ features + rival_bias
        return losses.loss_of_target(loss, drawn and drawn.items, target, own, scores)

    return _summed(of_target, len(rival_table), features, targets.items)


def cross_entropy(
    features: jax.Array, table: jax.Array, bias: jax.Array, targets: jax.Array, real: jax.Array
) -> jax.Array:
    """Equation 2 over the whole catalogue, summed. Its gradient needs no scatter."""

    def of_target(features: jax.Array, target: jax.Array) -> jax.Array:
        scores = table @ features + bias
        return jax.nn.logsumexp(scores) - scores.sum(where=jnp.arange(len(table)) == target)

    return _summed(of_target, len(table), features, targets)


def _summed(of_target: Callable, scored: int, features: jax.Array, targets: jax.Array) -> jax.Array:
    """One product, unless its scores would be too many. Then each part's are computed twice."""

    def of_part(features: jax.Array, targets: jax.Array) -> jax.Array:
        each = jax.vmap(of_target)(features, jnp.maximum(targets, 0))
        return each.sum(where=targets != NO_TARGET)

    size = 64 * max(1, _MOST_SCORES // scored // 64)
    if len(targets) <= size:
        return of_part(features, targets)
    spare = -len(targets) % size
    parts = (
        jnp.pad(features, ((0, spare), (0, 0))).reshape(-1, size, features.shape[1]),
        jnp.pad(targets, (0, spare), constant_values=NO_TARGET).reshape(-1, size),
    )
    return jax.lax.map(jax.checkpoint(lambda part: of_part(*part)), parts).sum()


def top_k(scores: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """The best items and their scores [C, k], in each column of [V, C]."""
    return ranking.top_k(scores.T, k)


def recur(
    recurrence: Recurrence, gates: Gates, inputs: jax.Array, spans: Spans, unroll: int = UNROLL
) -> jax.Array:
    """`networks.recur` of each session in `inputs` [P, E]. Outputs are zero in the padding."""
    firsts, ends, flat = spans.rows[:-1], spans.rows[1:], jnp.arange(len(inputs))
    grid = firsts + jnp.arange(spans.longest)[:, None]
    to_grid = jnp.where(grid < ends, grid, len(flat)).ravel()
    row = (flat[:, None] >= ends[:-1]).sum(axis=1)
    to_flat = jnp.where(spans.along >= 0, (flat - firsts[row]) * len(firsts) + row, grid.size)
    laid = _moved(inputs, to_grid, to_flat).reshape(*grid.shape, -1)
    fresh = jnp.take(spans.along, grid, mode="clip") == 0
    outputs = recur_in_rows(recurrence, gates, laid, fresh, spans.depth, unroll)
    return _moved(outputs.reshape(grid.size, -1), to_flat, to_grid)


@jax.custom_vjp
def _moved(values: jax.Array, there: jax.Array, back: jax.Array) -> jax.Array:
    """`values[there]`, or zero beyond the end. `back` undoes it, so the gradient is no scatter."""
    return jnp.take(values, there, axis=0, mode="fill", fill_value=0)


_moved.defvjp(
    lambda values, there, back: (_moved(values, there, back), (there, back)),
    lambda saved, d_moved: (_moved(d_moved, saved[1], saved[0]), None, None),
)


def recur_in_rows(
    recurrence: Recurrence,
    gates: Gates,
    inputs: jax.Array,
    fresh: jax.Array,
    depth: jax.Array,
    unroll: int = UNROLL,
) -> jax.Array:
    """Outputs [T, R, H] of `inputs` [T, R, E], as far as `depth`. A `fresh` position starts anew.

    Reverse-mode autodiff cannot pass a loop of run-time length, so the backward loop is written
    out. A position takes one product each way, and the weights' gradient is one product after.
    """

    def in_passes(array: jax.Array) -> jax.Array:
        return array.reshape(-1, unroll, *array.shape[1:])

    weights = jnp.vstack(gates)
    with_ones = jnp.pad(inputs.astype(weights.dtype), ((0, 0), (0, 0), (0, 1)), constant_values=1)
    carried = 1 - fresh[..., None].astype(weights.dtype)
    passes = (depth + unroll - 1) // unroll
    outputs = _loop(recurrence, weights, in_passes(with_ones), in_passes(carried), passes)
    return outputs.reshape(*fresh.shape, -1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _loop(recurrence: Recurrence, *arrays: jax.Array) -> jax.Array:
    return _forward(recurrence, *arrays)[0]


def _read(tape: Any, index: jax.Array) -> list:
    """What one pass needs, as an entry for each of its positions."""
    at = functools.partial(jax.lax.dynamic_index_in_dim, allow_negative_indices=False)
    found = jax.tree.map(lambda array: at(array, index, keepdims=False), tape)
    return [jax.tree.map(lambda array, n=n: array[n], found) for n in range(len(found[0]))]


def _write(tape: Any, index: jax.Array, entries: list) -> Any:
    put = functools.partial(jax.lax.dynamic_update_index_in_dim, allow_negative_indices=False)
    return jax.tree.map(lambda array, *new: put(array, jnp.stack(new), index, 0), tape, *entries)


def _forward(
    recurrence: Recurrence,
    weights: jax.Array,
    inputs: jax.Array,
    carried: jax.Array,
    passes: jax.Array,
) -> tuple[jax.Array, tuple]:
    def advance(index: jax.Array, carry: tuple) -> tuple:
        (state, tape), entries = carry, []
        for one, kept in _read((inputs, carried), index):
            entering = tuple(part * kept for part in state)
            seen = jnp.concatenate([one, entering[0]], axis=1)
            gates = seen @ weights
            state = recurrence.update(gates, entering)
            entries.append((state[0], seen, gates, entering[1:]))
        return state, _write(tape, index, entries)

    def blank(width: int) -> jax.Array:
        return jnp.zeros((*inputs.shape[:-1], width), inputs.dtype)

    outputs, others = blank(len(weights) - inputs.shape[-1]), recurrence.state_arrays - 1
    tape = (outputs, blank(len(weights)), blank(weights.shape[1]), (outputs,) * others)
    start = (outputs[0, 0],) * recurrence.state_arrays
    _, (outputs, *tape) = jax.lax.fori_loop(0, passes, advance, (start, tape))
    return outputs, (weights, carried, passes, *tape)


def _backward(recurrence: Recurrence, saved: tuple, d_outputs: jax.Array) -> tuple:
    weights, carried, passes, all_seen, all_gates, all_others = saved
    width, transposed = len(weights) - d_outputs.shape[-1], weights.T

    def retreat(passes_back: jax.Array, carry: tuple) -> tuple:
        (d_state, tape), entries, index = carry, [], passes - 1 - passes_back
        taped = _read((all_seen, all_gates, all_others, carried, d_outputs), index)
        for seen, gates, others, kept, d_output in reversed(taped):
            _, pull = jax.vjp(recurrence.update, gates, (seen[:, width:], *others))
            d_gates, d_state = pull((d_state[0] + d_output, *d_state[1:]))
            d_input, d_before = jnp.split(d_gates @ transposed, [width], axis=1)
            d_state = tuple(part * kept for part in (d_state[0] + d_before, *d_state[1:]))
            entries.append((d_input, d_gates))
        return d_state, _write(tape, index, entries[::-1])

    d_last = (jnp.zeros_like(d_outputs[0, 0]),) * recurrence.state_arrays
    tape = jnp.zeros_like(all_seen[..., :width]), jnp.zeros_like(all_gates)
    _, (d_inputs, d_gates) = jax.lax.fori_loop(0, passes, retreat, (d_last, tape))
    return jnp.einsum("purs,purg->sg", all_seen, d_gates), d_inputs, None, None


_loop.defvjp(_forward, _backward)
