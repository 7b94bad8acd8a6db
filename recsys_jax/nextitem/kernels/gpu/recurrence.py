# mypy: allow-untyped-defs
"""The recurrence of `lstm` and `gru` as one Triton kernel each way, with a program a session.

Shapes: P positions, B sessions, H units. The products with the inputs, and the gradient of the
state's weights, are left to XLA, which takes each for all positions at once. The products with
the state are in float32 at every precision.

Triton cannot trace JAX, so the cells are written a second time here. If an edit makes the two
differ, the trial fails and the plain form runs.
"""

import functools
from typing import Any

import jax
import triton
import triton.language as tl

from recsys_jax import triton_calls

CELLS = ("lstm_tanh", "lstm_sigmoid", "gru")
MOST_UNITS = 128
_HELD_UNITS = tl.constexpr(64)  # Up to here, the state's weights stay in registers.
CLEARED = 16  # Positions that one program clears, where they are padding.


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def states(cell: str, from_inputs: jax.Array, weights: jax.Array, places: tuple) -> jax.Array:
    """Outputs [P, H], from the inputs' part of the gates [P, 4H] and the state's weights [H, 4H].

    `places` are the sessions' starts and lengths [B], and each position's place in its session
    [P], which is negative for padding. There, the outputs and the gradient are zero.
    """
    return _states_and_kept(cell, from_inputs, weights, places)[0]


def _states_and_kept(cell: str, from_inputs: jax.Array, weights: jax.Array, places: tuple) -> tuple:
    outputs, previous, kept = _launch(_forward, cell, places, weights, [from_inputs], [1, 1, 5])
    return outputs, (previous, kept, weights, places)


def _gradients(cell: str, saved: tuple, d_outputs: jax.Array) -> tuple:
    previous, kept, weights, places = saved
    (d_gates,) = _launch(_backward, cell, places, weights, [kept, d_outputs], [4])
    return d_gates, previous.T @ d_gates, None


states.defvjp(_states_and_kept, _gradients)


def _launch(
    kernel: Any, cell: str, places: tuple, weights: jax.Array, arrays: list, widths: list[int]
) -> list[jax.Array]:
    """The results are [P, width * H]. The programs after the first B clear the padding."""
    sessions, positions, units = len(places[0]), len(places[2]), len(weights)
    padded = triton.next_power_of_2(units)
    return triton_calls.launch(
        kernel,
        [*places, weights, *arrays],
        [sessions, positions],
        [(positions, width * units) for width in widths],
        grid=(sessions + triton.cdiv(positions, CLEARED),),
        CELL=cell,
        H=units,
        PADDED=padded,
        CLEARED=CLEARED,
        num_warps=4 if padded <= _HELD_UNITS.value else 16,
    )


@triton.jit
def _forward(
    starts, lengths, along, weights, from_inputs, sessions, positions, outputs, previous, kept,
    CELL: tl.constexpr, H: tl.constexpr, PADDED: tl.constexpr, CLEARED: tl.constexpr,
):  # fmt: skip
    """Keeps four values of the gates for `_backward`, and the part of the state that they met."""
    model, session = tl.program_id(0).to(tl.int64), tl.program_id(1)
    if session >= sessions:
        _clear(outputs, along, session - sessions, positions, H, PADDED, CLEARED)
        _clear(previous, along, session - sessions, positions, H, PADDED, CLEARED)
    else:
        unit = tl.arange(0, PADDED)
        real = unit < H
        first, count = _span(starts, lengths, sessions, positions)
        weights += model * (4 * H * H)
        held = _hold(weights, H, PADDED)
        state, memory = tl.zeros([PADDED], tl.float32), tl.zeros([PADDED], tl.float32)
        for step in range(count):
            position = model * positions + first + step
            given, saved = from_inputs + position * (4 * H) + unit, kept + position * (5 * H) + unit
            a, b = tl.load(given, real, 0.0), tl.load(given + H, real, 0.0)
            c, d = tl.load(given + 2 * H, real, 0.0), tl.load(given + 3 * H, real, 0.0)
            a += tl.sum(state[:, None] * _gate(held, weights, 0, H, PADDED), 0)
            b += tl.sum(state[:, None] * _gate(held, weights, 1, H, PADDED), 0)
            c += tl.sum(state[:, None] * _gate(held, weights, 2, H, PADDED), 0)
            d += tl.sum(state[:, None] * _gate(held, weights, 3, H, PADDED), 0)
            tl.store(previous + position * H + unit, state, real)
            tl.store(saved + 4 * H, state if CELL == "gru" else memory, real)
            a, b = tl.sigmoid(a), tl.sigmoid(b)
            if (
                CELL == "gru"
            ):  # The gates reset and keep, the candidate, and the state's part of it.
                c = _tanh(c + a * d)
                state = c + b * (state - c)
            else:  # The gates admit and keep, the candidate, and the gate emit.
                c, d = _tanh(c) if CELL == "lstm_tanh" else tl.sigmoid(c), tl.sigmoid(d)
                memory = b * memory + a * c
                state = d * _tanh(memory)
            tl.store(outputs + position * H + unit, state, real)
            _store_gates(saved, a, b, c, d, real, H)


@triton.jit
def _backward(
    starts, lengths, along, weights, kept, d_outputs, sessions, positions, d_gates,
    CELL: tl.constexpr, H: tl.constexpr, PADDED: tl.constexpr, CLEARED: tl.constexpr,
):  # fmt: skip
    model, session = tl.program_id(0).to(tl.int64), tl.program_id(1)
    if session >= sessions:
        _clear(d_gates, along, session - sessions, positions, 4 * H, 4 * PADDED, CLEARED)
    else:
        unit = tl.arange(0, PADDED)
        real = unit < H
        first, count = _span(starts, lengths, sessions, positions)
        weights += model * (4 * H * H)
        held = _hold(weights, H, PADDED)
        d_state, d_memory = tl.zeros([PADDED], tl.float32), tl.zeros([PADDED], tl.float32)
        for step in range(count):
            position = model * positions + first + (count - 1 - step)
            saved = kept + position * (5 * H) + unit
            a, b = tl.load(saved, real, 0.0), tl.load(saved + H, real, 0.0)
            c, d = tl.load(saved + 2 * H, real, 0.0), tl.load(saved + 3 * H, real, 0.0)
            before = tl.load(saved + 4 * H, real, 0.0)
            d_state += tl.load(d_outputs + position * H + unit, real, 0.0)
            if CELL == "gru":
                d_c = d_state * (1 - b) * (1 - c * c)
                d_a, d_b, d_d = d_c * d, d_state * (before - c), d_c * a
                d_state *= b
            else:
                squashed = _tanh(b * before + a * c)
                d_memory += d_state * d * (1 - squashed * squashed)
                d_a, d_b, d_d = d_memory * c, d_memory * before, d_state * squashed * d * (1 - d)
                d_c = d_memory * a * (1 - c * c if CELL == "lstm_tanh" else c * (1 - c))
                d_state, d_memory = tl.zeros([PADDED], tl.float32), d_memory * b
            d_a, d_b = d_a * a * (1 - a), d_b * b * (1 - b)
            _store_gates(d_gates + position * (4 * H) + unit, d_a, d_b, d_c, d_d, real, H)
            terms = _gate(held, weights, 0, H, PADDED) * d_a[None, :]
            terms += _gate(held, weights, 1, H, PADDED) * d_b[None, :]
            terms += _gate(held, weights, 2, H, PADDED) * d_c[None, :]
            terms += _gate(held, weights, 3, H, PADDED) * d_d[None, :]
            d_state += tl.sum(terms, 1)


@triton.jit
def _span(starts, lengths, sessions, positions):
    """This program's first position, and how many it has. They never pass the arrays' end."""
    at = tl.program_id(0).to(tl.int64) * sessions + tl.program_id(1)
    first = tl.load(starts + at)
    return first, tl.minimum(tl.load(lengths + at), positions - first)


@triton.jit
def _hold(weights, H: tl.constexpr, PADDED: tl.constexpr):
    """The compiler drops these loads where `_gate` does not use them."""
    a, b = _load_gate(weights, H, PADDED), _load_gate(weights + H, H, PADDED)
    return a, b, _load_gate(weights + 2 * H, H, PADDED), _load_gate(weights + 3 * H, H, PADDED)


@triton.jit
def _gate(held, weights, GATE: tl.constexpr, H: tl.constexpr, PADDED: tl.constexpr):
    return held[GATE] if PADDED <= _HELD_UNITS else _load_gate(weights + GATE * H, H, PADDED)


@triton.jit
def _load_gate(weights, H: tl.constexpr, PADDED: tl.constexpr):
    row, column = tl.arange(0, PADDED)[:, None], tl.arange(0, PADDED)[None, :]
    return tl.load(weights + row * (4 * H) + column, (row < H) & (column < H), 0.0)


@triton.jit
def _store_gates(at, a, b, c, d, real, H: tl.constexpr):
    tl.store(at, a, real)
    tl.store(at + H, b, real)
    tl.store(at + 2 * H, c, real)
    tl.store(at + 3 * H, d, real)


@triton.jit
def _clear(
    array, along, block, positions, WIDTH: tl.constexpr, PADDED: tl.constexpr, ROWS: tl.constexpr
):
    row, column = block * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, PADDED)[None, :]
    position = tl.program_id(0).to(tl.int64) * positions + row
    padding = tl.load(along + position, row < positions, 0) < 0
    tl.store(array + position * WIDTH + column, 0.0, padding & (column < WIDTH))


@triton.jit
def _tanh(x):
    """Near zero, where the first weights put the gates, the difference would lose most digits."""
    series = x * (1 + x * x * (x * x * (2 / 15) - 1 / 3))
    return tl.where(tl.abs(x) < 0.1, series, 2 * tl.sigmoid(2 * x) - 1)
