"""Raw ids and the indices that stand for them."""

import dataclasses
import functools
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from recsys_jax.seeds import digest

UNKNOWN = -1


@dataclasses.dataclass(frozen=True, eq=False)
class Vocabulary:
    """Distinct ids as text. An id's index is its position."""

    ids: pa.Array

    @classmethod
    def of(cls, ids: Iterable[str]) -> "Vocabulary":
        return cls(pa.array(list(ids), pa.string()))

    def __len__(self) -> int:
        return len(self.ids)

    def encode(self, ids: Iterable[str]) -> np.ndarray:
        """The index of each id, or `UNKNOWN`."""
        return np.array([self._index_of.get(raw, UNKNOWN) for raw in ids], np.int32)

    def decode(self, indices: np.ndarray) -> list[str]:
        return self.ids.take(indices).to_pylist()

    def take(self, indices: np.ndarray) -> "Vocabulary":
        return Vocabulary(self.ids.take(indices))

    def fingerprint(self) -> str:
        return digest(self.ids.to_pylist())

    @functools.cached_property
    def _index_of(self) -> dict[str, int]:
        return {raw: index for index, raw in enumerate(self.ids.to_pylist())}
