"""A column of ids as integer codes, built a batch at a time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets import limits
from recsys_jax.errors import InputError

MISSING = -1
_ROWS_AT_ONCE = 1 << 21


class IdColumn:
    """Codes follow the ids' own order, so that they do not depend on the order of the rows."""

    def __init__(self, role: str, label: str) -> None:
        self._role, self._label = role, label
        self._known = pa.array([], pa.large_string())
        self._waiting: list[pa.Array] = []
        self._waiting_rows = 0
        self._codes: list[np.ndarray] = []

    def add(self, text: pa.Array) -> None:
        self._waiting.append(text.cast(pa.large_string()))
        self._waiting_rows += len(text)
        # Encoding hashes the known ids again, so it waits for at least as many new rows.
        if self._waiting_rows >= max(_ROWS_AT_ONCE, len(self._known)):
            self._encode()

    def finish(self) -> tuple[np.ndarray, pa.Array]:
        """Each row's code or `MISSING`, and the ids: shorter first, so numbers are in order."""
        self._encode()
        keys = pa.table({"length": pc.binary_length(self._known), "text": self._known})
        order = pc.sort_indices(keys, [("length", "ascending"), ("text", "ascending")]).to_numpy()
        rank = np.full(len(order) + 1, MISSING, np.int32)
        rank[order] = np.arange(len(order), dtype=np.int32)
        codes, self._codes = np.concatenate(self._codes), []
        return rank[codes], self._known.take(order)

    def _encode(self) -> None:
        encoded = pa.concat_arrays([self._known, *self._waiting]).dictionary_encode()
        self._codes.append(encoded.indices[len(self._known) :].fill_null(MISSING).to_numpy().copy())
        self._known, self._waiting, self._waiting_rows = encoded.dictionary, [], 0
        if self._role == "item" and len(self._known) > limits.CATALOGUE_ITEMS:
            raise InputError(
                f"{self._label} has more than the limit of {limits.CATALOGUE_ITEMS:,} different "
                "items. Check that --item_column names the product, and not an id of each row."
            )


def renumbered(codes: np.ndarray, ids: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """The same with only the ids that occur. `MISSING` stays."""
    used = np.zeros(len(ids) + 1, bool)
    used[codes] = True
    new_code = np.cumsum(used, dtype=np.int32) - 1
    new_code[MISSING] = MISSING
    return new_code[codes], ids.filter(used[:-1]).cast(pa.string())
