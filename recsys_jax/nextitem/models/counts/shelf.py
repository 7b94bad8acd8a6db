"""The product list sorted by id, as one long shelf.

A shop gives the variants of a product, and the products of a range, codes that follow one another.

Shapes: C carts, M candidates a cart, V items.
"""

import dataclasses
import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from recsys_jax.nextitem.models.sparse_rows import NO_ITEM, from_padded

_CHARACTERS, _DIGITS = 48, 20
_NUMBERS = (r"^\D*(?P<number>\d{1,18})", r"(?P<number>\d{1,18})\D*$")  # An id's first and last.
_NEARLY_ALL = 0.9
_REACH = 6
_STEPS = np.r_[-_REACH:0, 1 : _REACH + 1]


@dataclasses.dataclass(frozen=True, eq=False)
class Shelf:
    ids: np.ndarray  # [V], as bytes. That of an item which is not listed is empty.

    @classmethod
    def of(cls, ids: pa.ChunkedArray) -> "Shelf | None":
        """None if the ids are no evidence: they only count, or their beginnings are all alike."""
        shelf, listed = cls(np.array([], bytes)).updated(ids), ids.drop_null()
        alike = len(np.unique(shelf.ids)) < _NEARLY_ALL * len(listed)
        return None if alike or any(_only_count(listed, one) for one in _NUMBERS) else shelf

    def updated(self, ids: pa.ChunkedArray) -> "Shelf":
        """Further ids add items, and a null leaves its item as it was."""
        short = pc.utf8_slice_codeunits(pc.utf8_lower(ids), 0, _CHARACTERS).fill_null("")
        given = np.array(short.cast(pa.binary()).to_pylist(), bytes)
        earlier = np.append(self.ids, np.zeros(len(given) - len(self.ids), self.ids.dtype))
        return Shelf(np.where(given == b"", earlier, given))

    @functools.cached_property
    def _in_order(self) -> np.ndarray:
        """The listed items. Numbers sort by their value, so that A9 comes before A10."""
        listed = np.flatnonzero(self.ids != b"")
        keys = pa.array(self.ids[listed].tolist(), pa.string())
        keys = pc.replace_substring_regex(keys, r"(\d+)", "0" * _DIGITS + r"\1")
        keys = pc.replace_substring_regex(keys, rf"0*(\d{{{_DIGITS}}})", r"\1")
        return listed[pc.sort_indices(keys).to_numpy()]

    @functools.cached_property
    def _places(self) -> np.ndarray:
        """[V + 1]: NaN for an item that is not listed, and last for `NO_ITEM`."""
        places = np.full(len(self.ids) + 1, np.nan, np.float32)
        places[self._in_order] = np.arange(len(self._in_order))
        return places

    def steps(self, start: np.ndarray, items: np.ndarray) -> np.ndarray:
        """[n, C, M]: from each of `start` [C, n] to `items` [C, M].

        It is infinite where either is not listed, and from an item to itself.
        """
        steps = self._places[items] - self._places[start].T[:, :, None]
        return np.where(np.abs(steps) > 0, steps, np.inf)

    def beside(self, start: np.ndarray, weights: np.ndarray) -> sparse.csr_array:
        """[C, V]: a vote for the items next to `start` [C, n], which have `weights` [n]."""
        places = self._places[start][:, :, None] + _STEPS
        inside = (places >= 0) & (places < len(self._in_order))
        items = np.where(inside, self._in_order[np.where(inside, places, 0).astype(int)], NO_ITEM)
        values = inside * weights[:, None] / np.sqrt(np.abs(_STEPS))
        rows = len(start), -1
        vote = from_padded(items.reshape(rows), values.reshape(rows), len(self.ids))
        vote.sum_duplicates()
        return vote


def _only_count(ids: pa.ChunkedArray, pattern: str) -> bool:
    """Whether the ids may just number the items, as 1, 2, 3 or P001, P002, P003 do.

    Published data is often numbered in the order of first sale. Ids that follow one another would
    then give away sessions, those of the test included.
    """
    numbers = pc.struct_field(pc.extract_regex(ids, pattern), "number")
    numbers = np.unique(numbers.drop_null().cast(pa.int64()).to_numpy())
    if len(numbers) < max(_NEARLY_ALL * len(ids), 2):
        return False
    # A few strays, such as GIFT10, must not decide.
    low, high = np.quantile(numbers, [0.05, 0.95])
    return low < len(ids) or high - low < 4 * len(ids) * np.gcd.reduce(np.diff(numbers))
