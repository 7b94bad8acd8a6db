"""Triton kernels for a GPU. Each is tried once against its plain form, which else runs instead.

Only widths are compiled in, and no lengths, so that the small trial runs the kernel of the study.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from recsys_jax import triton_calls
from recsys_jax.engines import EXACT
from recsys_jax.nextitem.kernels import plain
from recsys_jax.nextitem.kernels.gpu import recurrence as cells
from recsys_jax.nextitem.kernels.gpu import softmax
from recsys_jax.nextitem.kernels.plain import NO_TARGET, Spans
from recsys_jax.nextitem.networks import Gates, Recurrence
from recsys_jax.triton_calls import MOST_ELEMENTS, MOST_PROGRAMS

# Of an array's largest element. Rounding alone gives at most a quarter of these.
_TOLERANCES = {EXACT: 1e-4, "tensorfloat32": 5e-3, "bfloat16": 4e-2}


def recur(recurrence: Recurrence, gates: Gates, inputs: jax.Array, spans: Spans) -> jax.Array:
    """As `plain.recur`."""
    units, width = gates.of_state.shape
    name, obstacle = f"the recurrence {recurrence.name} with {units} units", None
    if recurrence.name not in cells.CELLS or width != 4 * units:
        name, obstacle = "a recurrence of your own", "knows only the built-in ones"
    elif units > cells.MOST_UNITS:
        obstacle = f"holds at most {cells.MOST_UNITS} units"
    elif other := _other_type(inputs, *gates):
        name, obstacle = f"{name} in {other}", "is for float32"
    elif len(spans.starts) + len(inputs) // cells.CLEARED >= MOST_PROGRAMS:
        name, obstacle = f"{name} in batches of {len(spans.starts)}", "is for smaller batches"
    trial = functools.partial(_try_recurrence, recurrence, units)
    trusted = triton_calls.trusted(name, obstacle, trial, _TOLERANCES[EXACT])
    return (_recur if trusted else plain.recur)(recurrence, gates, inputs, spans)


def cross_entropy(
    features: jax.Array,
    table: jax.Array,
    bias: jax.Array,
    targets: jax.Array,
    real: jax.Array,
    *,
    precision: str,
) -> jax.Array:
    """As `plain.cross_entropy`."""
    (items, width), positions = table.shape, len(features)
    name, obstacle = f"the softmax of {width} features in {precision}", None
    if width > softmax.MOST_FEATURES:
        obstacle = f"holds at most {softmax.MOST_FEATURES} features"
    elif other := _other_type(features, table, bias):
        name, obstacle = f"{name} with weights in {other}", "is for float32"
    elif max(positions, items / softmax.TILE) > MOST_PROGRAMS or table.size > MOST_ELEMENTS:
        name, obstacle = f"{name} for {positions} targets and {items} items", "is for fewer"
    elif triton_calls.available() and triton_calls.compute_capability() < 80:
        obstacle = "needs the tensor cores of compute capability 8.0"
    trial = functools.partial(_try_softmax, width, precision)
    if not triton_calls.trusted(name, obstacle, trial, _TOLERANCES[precision]):
        return plain.cross_entropy(features, table, bias, targets, real)
    return softmax.summed_loss(precision, features, table, bias, targets, real)


def _recur(recurrence: Recurrence, gates: Gates, inputs: jax.Array, spans: Spans) -> jax.Array:
    from_inputs = inputs @ gates.of_input + gates.bias
    places = spans.starts, spans.lengths, spans.along
    return cells.states(recurrence.name, from_inputs, gates.of_state, places)


def _other_type(*arrays: jax.Array) -> str | None:
    return next((str(array.dtype) for array in arrays if array.dtype != jnp.float32), None)


def _try_recurrence(recurrence: Recurrence, units: int) -> tuple:
    """Two models, on sessions of 5, 1, 0 and 2 positions."""
    places = [2, 7, 0, 0], [5, 1, 0, 2], [0, 1, 0, 1, 2, 3, 4, 0] + [-1] * 12, [0, 8], 8
    spans = Spans._make([*(jnp.asarray(one, jnp.int32) for one in places), 8])
    *weights, of_state, inputs = _normal((3, 4 * units), (4 * units,), (units, 4 * units), (20, 3))

    def results(run: Callable, gates: Gates, inputs: jax.Array) -> tuple:
        outputs, pull = jax.vjp(lambda *given: run(recurrence, *given, spans), gates, inputs)
        return outputs, pull(jnp.sin(outputs))

    forms = _recur, functools.partial(plain.recur, unroll=1)
    return _both(results, forms, Gates._make([*weights, of_state / units**0.5]), inputs)


def _try_softmax(width: int, precision: str) -> tuple:
    """Two models, with so many items and targets that every loop turns, and ends within a tile."""
    positions, items, real = 128, 2100, np.array([70, 9], np.int32)
    features, table, bias = _normal((positions, width), (items, width), (items,))
    drawn = np.random.default_rng(0).integers(items, size=(2, positions), dtype=np.int32)
    targets = np.where(np.arange(positions) < real[:, None], drawn, NO_TARGET)

    def results(run: Callable, *arrays: jax.Array) -> tuple:
        return jax.value_and_grad(run, (0, 1, 2))(*arrays)

    forms = functools.partial(softmax.summed_loss, precision), plain.cross_entropy
    return _both(results, forms, features * (3 / width**0.5), table, bias, targets, real)


def _normal(*shapes: tuple[int, ...]) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [rng.standard_normal((2, *shape), np.float32) for shape in shapes]


def _both(results: Callable, forms: tuple, *arrays: object) -> tuple:
    with jax.default_matmul_precision(EXACT):
        return tuple(jax.jit(jax.vmap(functools.partial(results, one)))(*arrays) for one in forms)
