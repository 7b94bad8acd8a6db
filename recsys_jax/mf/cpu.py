"""An epoch and a score as one native loop over the ratings, for all lanes at once.

Two habits make XLA compile it well. Every array ends in an axis of length 1, since XLA unrolls
the innermost loop into scalars, and vectorises the one around it. And whatever a step computes
is written into a scratch array, at an index that XLA cannot know: it is then computed once, and
before the tables change, so that they are updated in place.

Each gives the result of the plain form, to rounding. `as_one_call` is all that `mf` uses of JAX's
and XLA's internals. Without them it is slower, but still right.
"""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from recsys_jax.mf import model
from recsys_jax.mf.methods import Rule
from recsys_jax.mf.model import Factors, Side, Sum
from recsys_jax.mf.ratings import Ratings
from recsys_jax.mf.rules import SGD
from recsys_jax.mf.settings import cpu_groups, cpu_width

try:
    from jax.experimental.xla_metadata import set_xla_metadata
except ImportError:
    set_xla_metadata = None  # type: ignore[assignment]

_HUGE_PAGE_BYTES, _MADV_COLLAPSE = 2**21, 25


def as_one_call(function: Callable) -> Callable:
    """Compiles `function` to one native routine.

    Otherwise XLA's runtime dispatches every operation of every step, at several times the cost
    of the arithmetic. The attributes are those that XLA puts on loops that it finds small.
    """

    @functools.wraps(function)
    def marked(*arrays: Any, **settings: Any) -> Any:
        result = jax.jit(functools.partial(function, **settings))(*arrays)
        return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")

    return marked


def in_huge_pages(tables: Any) -> Any:
    """Asks Linux to back the arrays with 2 MB pages, and returns them unchanged.

    With small pages nearly every rating's rows miss the address cache. It is only advice, so a
    kernel that declines it (before 6.1) is no error.
    """
    for table in jax.tree.leaves(jax.block_until_ready(tables)):
        address = getattr(table, "unsafe_buffer_pointer", None)
        if address and sys.platform == "linux" and table.nbytes >= _HUGE_PAGE_BYTES:
            before = address() % _HUGE_PAGE_BYTES
            length = before + table.nbytes + -(before + table.nbytes) % _HUGE_PAGE_BYTES
            start = ctypes.c_void_p(address() - before)
            ctypes.CDLL(None).madvise(start, ctypes.c_size_t(length), _MADV_COLLAPSE)
    return tables


def overriding(plain: Callable, kernel: Callable) -> Any:
    """`plain(ratings, *arrays)`, computed by `kernel`, where every array has lanes too.

    A `vmap` becomes lanes: a last axis, along which the CPU's vectors run. JAX's own batching would
    put a model's rows far from the next model's, and gather them. Derivatives are those of `plain`.
    """

    @jax.custom_batching.custom_vmap
    def in_lanes(ratings: Any, *arrays: Any) -> Any:
        results, start = [], 0
        for size in cpu_groups(jax.tree.leaves(arrays)[0].shape[-1]):
            group = jax.tree.map(lambda a, at=start, n=size: _widened(a[..., at : at + n]), arrays)
            results.append(jax.tree.map(lambda a, n=size: a[..., :n], kernel(ratings, *group)))
            start += size
        return jax.tree.map(lambda *groups: jnp.concatenate(groups, axis=-1), *results)

    @jax.custom_batching.custom_vmap
    def one_model(ratings: Any, *arrays: Any) -> Any:
        result = in_lanes(ratings, *jax.tree.map(lambda a: a[..., None], arrays))
        return jax.tree.map(lambda a: a[..., 0], result)

    def in_two_axes(ratings: Any, *arrays: Any) -> Any:
        """For a `vmap` around another."""
        axes = jax.tree.leaves(arrays)[0].shape[-2:]
        result = in_lanes(ratings, *jax.tree.map(lambda a: lax.collapse(a, a.ndim - 2), arrays))
        return jax.tree.map(lambda a: a.reshape(*a.shape[:-1], *axes), result)

    one_model.def_vmap(functools.partial(_batched, one_model, in_lanes))
    in_lanes.def_vmap(functools.partial(_batched, in_lanes, in_two_axes))
    differentiable = jax.custom_jvp(lambda *arguments: one_model(*arguments))
    differentiable.defjvp(functools.partial(jax.jvp, plain))
    return differentiable


def _batched(
    single: Callable, with_last_axis: Callable, size: int, mapped: list, *arguments: Any
) -> tuple[Any, Any]:
    def full(is_mapped: bool, array: jax.Array) -> jax.Array:
        return array if is_mapped else jnp.broadcast_to(array, (size, *array.shape))

    ratings, *arrays = jax.tree.map(full, tuple(mapped), arguments)
    if any(mapped[0]):  # Models that read different ratings have nothing to share.
        result = lax.map(lambda one: single(*one), (ratings, *arrays))
    else:
        last = jax.tree.map(lambda a: jnp.moveaxis(a, 0, -1), arrays)
        result = jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0), with_last_axis(arguments[0], *last))
    return result, jax.tree.map(lambda _: True, result)


def _widened(array: jax.Array) -> jax.Array:
    spare = cpu_width(array.shape[-1]) - array.shape[-1]
    return jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, spare)]) if spare else array


_BLOCK = 32
# Larger tables miss the caches, so a block's rows are fetched together before they are used.
_CACHED_BYTES = 1e6
_NUMBERS_A_CACHE_LINE, _MOST_LINES = 16, 16


def suit(factors: Factors, ratings: Ratings) -> bool:
    # The index into an array of one row is never read: see `_with_unit_axis`.
    roomy = min(len(factors.users), len(factors.items), len(ratings.users)) > 1
    return ratings.users.ndim == 1 and roomy and set_xla_metadata is not None


def _with_unit_axis(loop: Callable) -> Callable:
    """Makes `loop` a native routine. XLA aborts the process on one that leaves an argument unread.

    So the routine reads a number of each, and a barrier hides which arguments are constants, since
    XLA would move those into the loop that uses them.
    """

    @functools.wraps(loop)
    def reading_all(ratings: Ratings, *arrays: Any, **settings: Any) -> Any:
        firsts = [leaf[(0,) * leaf.ndim] for leaf in jax.tree.leaves((ratings, arrays))]
        nothing = jnp.isnan(model.add_up(firsts)) & (ratings.size < 0)
        return loop(ratings._replace(size=ratings.size + nothing), *arrays, **settings)

    @functools.wraps(loop)
    def call(ratings: Ratings, *arrays: Any, **settings: Any) -> Any:
        arrays = jax.tree.map(lambda array: array[..., None], arrays)
        result = as_one_call(reading_all)(*lax.optimization_barrier((ratings, *arrays)), **settings)
        return jax.tree.map(lambda array: array[..., 0], result)

    return call


@_with_unit_axis
def epoch(
    ratings: Ratings,
    factors: Factors,
    rate: jax.Array,
    penalty: jax.Array,
    bias_penalties: Any,
    *,
    rule: Rule,
    watch: bool,
) -> tuple[Factors, jax.Array]:
    """`model.plain_epoch`. Without `watch`, the errors are not summed."""

    def step(position: jax.Array, tables: tuple[Side, Side], scratch: dict) -> tuple:
        *places, value = _rating(ratings, position)
        user, item = map(_by_factor, tables, places)
        found = *map(_read, tables, places), model.shared_terms(rule, user, item, value)
        (user, item, shared), scratch = _through(scratch, found, zero=position >> 31)
        own_penalties = bias_penalties and tuple(map(_read, bias_penalties, places))
        rows = model.update_rows(rule, user, item, shared, rate, penalty, own_penalties)
        return tuple(map(_write, tables, rows, places)), scratch, shared.error**2 if watch else None

    tables, squares = _each_rating(step, ratings, model.sides(factors, rule), rate)
    return model.joined(*(model.end_epoch(rule, side) for side in tables)), squares


@_with_unit_axis
def squares(ratings: Ratings, factors: Factors, low: jax.Array, high: jax.Array) -> jax.Array:
    """`model.plain_squares`."""

    def step(position: jax.Array, tables: tuple[Side, Side], scratch: dict) -> tuple:
        *places, value = _rating(ratings, position)
        predicted = model.prediction(*map(_by_factor, tables, places))
        return tables, scratch, model.squared_error(predicted, value, low, high)

    return _each_rating(step, ratings, model.sides(factors, SGD), low)[1]


def _each_rating(step: Callable, ratings: Ratings, tables: Any, lanes: jax.Array) -> tuple:
    """`step(position, tables, scratch)` returns those two, and a square to be summed or None."""
    size = ratings.size.astype(jnp.uint32)
    uncached = sum(table.nbytes for table in jax.tree.leaves(tables)) > _CACHED_BYTES

    def run_block(block: jax.Array, carry: tuple) -> tuple:
        tables, scratch, total = carry
        start = block * _BLOCK
        stop = jnp.minimum(start + _BLOCK, size)

        def fetch(position: jax.Array, touched: jax.Array) -> jax.Array:
            return touched + model.add_up(map(_touch, tables, _rating(ratings, position)[:2]))

        # On jax 0.12.2 a loop becomes one routine only if its step has no operations side by side.
        @as_one_call
        def run_step(position: jax.Array, carry: tuple) -> tuple:
            tables, scratch, square = step(position, *carry[:2])
            squares = carry[2] if square is None else _write(carry[2], square, position % _BLOCK)
            return tables, scratch, squares

        if uncached:
            touched = lax.fori_loop(start, stop, fetch, jnp.zeros(1, lanes.dtype))
            # This adds nothing, but XLA cannot know that, and so it keeps the reads.
            start += jnp.isnan(touched[0]) & (block >> 31).astype(bool)
        blank = None if square is None else jnp.zeros((_BLOCK, *lanes.shape), lanes.dtype)
        tables, scratch, squares = lax.fori_loop(start, stop, run_step, (tables, scratch, blank))
        return tables, scratch, total if squares is None else total.add(squares.sum(axis=0))

    _, scratch, square = jax.eval_shape(step, size, tables, {})
    start = tables, jax.tree.map(jnp.zeros_like, scratch), Sum.zero(lanes)
    blocks = (size + _BLOCK - 1) // _BLOCK
    tables, _, total = lax.fori_loop(jnp.zeros_like(blocks), blocks, run_block, start)
    return tables, total.total


def _through(scratch: dict, values: Any, zero: jax.Array) -> tuple[Any, dict]:
    """Stores the values, in one scratch array for each shape and type, and reads them back."""
    leaves, structure = jax.tree.flatten(values)
    kinds = [(leaf.shape, leaf.dtype.name) for leaf in leaves]
    slots = [kinds[:at].count(kind) for at, kind in enumerate(kinds)]
    scratch = scratch or {k: jnp.zeros((kinds.count(k) + 1, *k[0]), k[1]) for k in kinds}
    for leaf, kind, slot in zip(leaves, kinds, slots, strict=True):
        scratch = scratch | {kind: _write(scratch[kind], leaf, zero + slot)}
    stored = [scratch[kind][slot] for kind, slot in zip(kinds, slots, strict=True)]
    return jax.tree.unflatten(structure, stored), scratch


class _Row:
    """Reads one factor at a time. XLA would copy a row that is sliced often, number by number."""

    def __init__(self, table: jax.Array, index: jax.Array) -> None:
        self._table, self._index, self.shape = table, index, table.shape[1:]

    def __getitem__(self, factor: int) -> jax.Array:
        start: list[Any] = [self._index, *map(np.uint32, (factor, 0, 0))]
        return lax.dynamic_slice(self._table, start, (1, 1, *self.shape[1:]))[0, 0]


def _by_factor(side: Side, index: jax.Array) -> Side:
    return Side(jax.tree.map(lambda t: _Row(t, index), side.factors), _read(side.bias, index))


def _touch(side: Side, index: jax.Array) -> jax.Array:
    """Reads a number from each cache line of a row, since XLA has no prefetch instruction."""
    rows, biases = map(jax.tree.leaves, _by_factor(side, index))
    factors, lanes, _ = rows[0].shape
    firsts = range(0, factors, _NUMBERS_A_CACHE_LINE // lanes)[:_MOST_LINES]
    touched = [row[k][0] for row in rows for k in firsts] + [row[factors - 1][-1] for row in rows]
    return model.add_up(touched + [bias[0] for bias in biases])


def _rating(ratings: Ratings, position: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    user, item, value = _read(ratings[:3], position)
    return user.astype(jnp.uint32), item.astype(jnp.uint32), value


def _read(arrays: Any, index: jax.Array) -> Any:
    return jax.tree.map(lambda array: lax.dynamic_index_in_dim(array, index, 0, False), arrays)


def _write(arrays: Any, rows: Any, index: jax.Array) -> Any:
    return jax.tree.map(
        lambda a, row: lax.dynamic_update_index_in_dim(a, row, index, 0), arrays, rows
    )
