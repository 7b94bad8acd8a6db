# mypy: allow-untyped-defs
"""The cross entropy over the catalogue in three Triton kernels, which never store the scores.

Shapes: P positions, F features, V items. As in `losses.cross_entropy`, a target is kept apart
from the other items, so that no digits are lost where the network is nearly sure of it.
"""

import functools
from typing import Any

import jax
import triton
import triton.language as tl

from recsys_jax import triton_calls

MOST_FEATURES = 128
TILE = 64  # The positions, or the items, that a program holds while it walks the others.
_PARTS = 32  # Of the catalogue, at most. Each has its own sums, which bounds the memory.
# Tensor cores have no float32. Three TF32 products together keep about 21 of its 24 bits.
_PRODUCTS = {"float32": "tf32x3", "tensorfloat32": "tf32", "bfloat16": "bf16"}


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def summed_loss(
    precision: str,
    features: jax.Array,
    table: jax.Array,
    bias: jax.Array,
    targets: jax.Array,
    real: jax.Array,
) -> jax.Array:
    """Of the first `real` of `features` [P, F] and `targets` [P], against `table` [V, F]."""
    return _loss_and_kept(precision, features, table, bias, targets, real)[0]


def _loss_and_kept(precision: str, *arrays: jax.Array) -> tuple:
    (positions, width), items = arrays[0].shape, len(arrays[1])
    span = TILE * triton.cdiv(items, TILE * _PARTS)
    parts, constants = triton.cdiv(items, span), _constants(width, precision)
    sums = triton_calls.launch(
        _sum_others,
        arrays,
        [positions, items, span],
        [(positions, parts), (positions, parts), (positions, parts, width)],
        grid=(triton.cdiv(positions, TILE), parts),
        **constants,
    )
    losses, log_totals, misses, d_features = triton_calls.launch(
        _join_parts,
        [*arrays, *sums],
        [positions, items, parts],
        [(positions,)] * 3 + [(positions, width)],
        grid=(positions,),
        F=width,
        PADDED=constants["PADDED"],
        PARTS=_PARTS,
        num_warps=2,
    )
    return losses.sum(), (arrays, log_totals, misses, d_features)


def _gradients(precision: str, saved: tuple, d_loss: jax.Array) -> tuple:
    arrays, log_totals, misses, d_features = saved
    (positions, width), items = arrays[0].shape, len(arrays[1])
    d_table, d_bias = triton_calls.launch(
        _item_gradients,
        [*arrays, log_totals, misses],
        [positions, items],
        [(items, width), (items,)],
        grid=(triton.cdiv(items, TILE),),
        **_constants(width, precision),
    )
    return d_loss * d_features, d_loss * d_table, d_loss * d_bias, None, None


summed_loss.defvjp(_loss_and_kept, _gradients)


def _constants(width: int, precision: str) -> dict[str, Any]:
    padded = max(16, triton.next_power_of_2(width))  # The least that a product may have.
    wide = padded > 64
    # Wide rows, and the two halves of a float32, leave registers for fewer scores at once.
    stride = TILE >> (wide + (precision == "float32"))
    sizes = {"F": width, "PADDED": padded, "TILE": TILE, "STRIDE": stride}
    return sizes | {"PRODUCT": _PRODUCTS[precision], "num_warps": 8 if wide else 4}


@triton.jit
def _sum_others(
    features, table, bias, targets, real, positions, items, span, tops, totals, pulls,
    F: tl.constexpr, PADDED: tl.constexpr, TILE: tl.constexpr, STRIDE: tl.constexpr,
    PRODUCT: tl.constexpr,
):  # fmt: skip
    """For a tile of positions, over the items of one part but the target: the top score, the sum
    of `exp(score - top)`, and the sum of the items' rows with those weights.
    """
    model, part = tl.program_id(0).to(tl.int64), tl.program_id(2)
    count, first_position = tl.minimum(tl.load(real + model), positions), tl.program_id(1) * TILE
    if first_position < count:
        position = first_position + tl.arange(0, TILE)
        own = _rows(features + model * positions * F, position, count, F, PADDED)
        target = tl.load(targets + model * positions + position, position < count, -1)
        # A finite start, since minus infinity less itself is no number.
        top, total = tl.full([TILE], -1e30, tl.float32), tl.zeros([TILE], tl.float32)
        pull = tl.zeros([TILE, PADDED], tl.float32)
        for first in range(part * span, tl.minimum(part * span + span, items), STRIDE):
            item = first + tl.arange(0, STRIDE)
            rows = _rows(table + model * items * F, item, items, F, PADDED)
            biases = tl.load(bias + model * items + item, item < items, -float("inf"))
            scores = _product(own, tl.trans(rows), PRODUCT) + biases[None, :]
            scores = tl.where(item[None, :] == target[:, None], -float("inf"), scores)
            higher = tl.maximum(top, tl.max(scores, 1))
            weights, fading = tl.exp(scores - higher[:, None]), tl.exp(top - higher)
            top, total = higher, total * fading + tl.sum(weights, 1)
            pull = pull * fading[:, None] + _product(weights, rows, PRODUCT)
        at = (model * positions + position) * tl.num_programs(2) + part
        tl.store(tops + at, top, position < count)
        tl.store(totals + at, total, position < count)
        column = tl.arange(0, PADDED)[None, :]
        tl.store(pulls + at[:, None] * F + column, pull, (position < count)[:, None] & (column < F))


@triton.jit
def _join_parts(
    features, table, bias, targets, real, tops, totals, pulls, positions, items, parts,
    losses, log_totals, misses, d_features,
    F: tl.constexpr, PADDED: tl.constexpr, PARTS: tl.constexpr,
):  # fmt: skip
    """For one position. Its miss is the probability of all the items but its target."""
    model, position = tl.program_id(0).to(tl.int64), tl.program_id(1)
    at, part, column = model * positions + position, tl.arange(0, PARTS), tl.arange(0, PADDED)
    if position < tl.load(real + model):
        target = model * items + tl.minimum(tl.maximum(tl.load(targets + at), 0), items - 1)
        row = tl.load(table + target * F + column, column < F, 0.0)
        own = tl.load(features + at * F + column, column < F, 0.0)
        score = tl.sum(own * row, 0) + tl.load(bias + target)
        part_tops = tl.load(tops + at * parts + part, part < parts, -float("inf"))
        top = tl.maximum(tl.max(part_tops, 0), score)
        fading = tl.exp(part_tops - top)
        others = tl.sum(fading * tl.load(totals + at * parts + part, part < parts, 0.0), 0)
        pull = tl.sum(fading[:, None] * _rows(pulls + at * parts * F, part, parts, F, PADDED), 0)
        total = others + tl.exp(score - top)
        tl.store(losses + at, tl.log(total) + (top - score))
        tl.store(log_totals + at, tl.log(total) + top)
        tl.store(misses + at, others / total)
        tl.store(d_features + at * F + column, (pull - others * row) / total, column < F)
    else:
        tl.store(losses + at, 0.0)
        tl.store(d_features + at * F + column, 0.0, column < F)


@triton.jit
def _item_gradients(
    features, table, bias, targets, real, log_totals, misses, positions, items, d_table, d_bias,
    F: tl.constexpr, PADDED: tl.constexpr, TILE: tl.constexpr, STRIDE: tl.constexpr,
    PRODUCT: tl.constexpr,
):  # fmt: skip
    """For a tile of items, which it scores again at every position, so no addition is atomic."""
    model, item = tl.program_id(0).to(tl.int64), tl.program_id(1) * TILE + tl.arange(0, TILE)
    count = tl.minimum(tl.load(real + model), positions)
    rows = _rows(table + model * items * F, item, items, F, PADDED)
    biases = tl.load(bias + model * items + item, item < items, -float("inf"))
    d_rows, d_biases = tl.zeros([TILE, PADDED], tl.float32), tl.zeros([TILE], tl.float32)
    for first in range(0, count, STRIDE):
        position = first + tl.arange(0, STRIDE)
        at, counted = model * positions + position, position < count
        own = _rows(features + model * positions * F, position, count, F, PADDED)
        target, miss = tl.load(targets + at, counted, -1), tl.load(misses + at, counted, 0.0)
        log_total = tl.load(log_totals + at, counted, float("inf"))
        scores = _product(rows, tl.trans(own), PRODUCT) + biases[:, None]
        shares = tl.exp(scores - log_total[None, :])
        d_scores = tl.where(item[:, None] == target[None, :], -miss[None, :], shares)
        d_rows += _product(d_scores, own, PRODUCT)
        d_biases += tl.sum(d_scores, 1)
    at, column = model * items + item, tl.arange(0, PADDED)[None, :]
    tl.store(d_table + at[:, None] * F + column, d_rows, (item < items)[:, None] & (column < F))
    tl.store(d_bias + at, d_biases, item < items)


@triton.jit
def _rows(matrix, row, count, F: tl.constexpr, PADDED: tl.constexpr):
    """Rows from `count` on, and columns from F on, are zero."""
    column = tl.arange(0, PADDED)[None, :]
    return tl.load(matrix + row[:, None] * F + column, (row[:, None] < count) & (column < F), 0.0)


@triton.jit
def _product(left, right, PRODUCT: tl.constexpr):
    if PRODUCT == "bf16":
        product = tl.dot(left.to(tl.bfloat16), right.to(tl.bfloat16))
    else:
        product = tl.dot(left, right, input_precision=PRODUCT)
    return product
