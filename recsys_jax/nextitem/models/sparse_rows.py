"""Sparse matrices, row by row: building and storing them, and each row's largest entries."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from recsys_jax.datasets.sessions import ranges

NO_ITEM = -1
_MOST_ROUGH_BITS = 11
_PARTS = ("data", "indices", "indptr", "shape")


def from_rows(
    values: np.ndarray, columns: np.ndarray, lengths: np.ndarray, width: int
) -> sparse.csr_array:
    """With 32-bit indices, since SciPy would convert a whole table to multiply it with others."""
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    parts = values.astype(np.float32, copy=False), columns.astype(np.int32, copy=False), offsets
    return sparse.csr_array(parts, shape=(len(lengths), width))


def from_padded(columns: np.ndarray, values: np.ndarray, width: int) -> sparse.csr_array:
    """From arrays [rows, n], in which the column `NO_ITEM` is no entry."""
    present = columns != NO_ITEM
    return from_rows(values[present], columns[present], present.sum(axis=1), width)


def padded(matrix: sparse.csr_array, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Undoes `from_padded`. No row has more than `width` entries."""
    filled = np.arange(width) < np.diff(matrix.indptr)[:, None]
    columns, values = np.full(filled.shape, NO_ITEM, np.int32), np.zeros(filled.shape, np.float32)
    columns[filled], values[filled] = matrix.indices, matrix.data
    return columns, values


def row_of_entries(matrix: sparse.csr_array) -> np.ndarray:
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def leading(matrix: sparse.csr_array, most: int) -> sparse.csr_array:
    """Keeps the first `most` entries of each row, in their stored order."""
    kept = np.minimum(np.diff(matrix.indptr), most)
    entries = ranges(matrix.indptr[:-1], kept)
    return from_rows(matrix.data[entries], matrix.indices[entries], kept, matrix.shape[1])


def largest(
    matrix: sparse.csr_array, most: int, rough: bool = False, by: np.ndarray | None = None
) -> sparse.csr_array:
    """Keeps `most` entries of each row, largest first. None may be negative.

    Equal values keep their stored order. If `rough`, so may values within 1 part in 4,096, which
    makes it several times faster. A row's result never depends on the other rows. `by` has a whole
    number for each entry, to order them in place of their values.
    """
    lengths = np.diff(matrix.indptr)
    kept = np.minimum(lengths, most)
    starts, chosen = np.cumsum(kept) - kept, np.empty(kept.sum(), np.int32)
    order = matrix.data.view(np.int32) if by is None else by
    place_bits = np.maximum(np.frexp(lengths)[1], 4)
    for bits in np.unique(place_bits).tolist():  # Rows of like length are sorted side by side.
        rows = np.flatnonzero(place_bits == bits)
        places = np.arange(lengths[rows].max(), dtype=np.int32)
        if not len(places):
            continue
        # A float's bits order as it does, so one integer can hold the value and then the place.
        first = matrix.indptr[rows, None]
        keys = order.take(first + places, mode="clip")
        keys *= places < lengths[rows, None]
        keys = keys >> bits if rough and bits <= _MOST_ROUGH_BITS else keys.astype(np.int64)
        keys = places - (keys << bits)
        keys.sort(axis=1)
        best = first + (keys[:, :most] & (1 << bits) - 1)
        chosen[ranges(starts[rows], kept[rows])] = best[places[:most] < kept[rows, None]]
    return from_rows(matrix.data[chosen], matrix.indices[chosen], kept, matrix.shape[1])


def normalised(matrix: sparse.csr_array) -> sparse.csr_array:
    """Each row that has entries sums to 1."""
    lengths = np.diff(matrix.indptr)
    values = matrix.data / np.repeat(matrix.sum(axis=1), lengths)
    return from_rows(values, matrix.indices, lengths, matrix.shape[1])


def count_pairs(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows), np.int32), (rows, columns)), shape=shape)


def sparse_to_arrays(name: str, table: sparse.csr_array) -> dict[str, np.ndarray]:
    return {f"{name}/{part}": np.asarray(getattr(table, part)) for part in _PARTS}


def sparse_from_arrays(name: str, arrays: Mapping[str, np.ndarray]) -> sparse.csr_array:
    *parts, shape = (arrays[f"{name}/{part}"] for part in _PARTS)
    return sparse.csr_array(tuple(parts), shape=tuple(shape))
