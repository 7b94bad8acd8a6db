"""Arrow columns of records, or of lists of records, as plain columns such as `items.sku`."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


class Leaf(NamedTuple):
    column: int
    path: tuple[str, ...]  # the column's name, then those of the fields within it
    listed: bool

    @property
    def header(self) -> str:
        return ".".join(self.path)

    def of(self, cells: pa.Array) -> pa.Array:
        return _field(cells, self.path[1:])


def leaves(fields: Iterable[pa.Field]) -> list[Leaf]:
    return [
        leaf for i, f in enumerate(fields) for leaf in _leaves(Leaf(i, (f.name,), False), f.type)
    ]


def _leaves(leaf: Leaf, kind: pa.DataType) -> Iterator[Leaf]:
    if isinstance(kind, _LISTS) and not leaf.listed:
        yield from _leaves(leaf._replace(listed=True), kind.value_type)
    elif pa.types.is_struct(kind) and kind.num_fields:
        for field in kind:
            yield from _leaves(leaf._replace(path=(*leaf.path, field.name)), field.type)
    else:
        yield leaf


def _field(cells: pa.Array, path: tuple[str, ...]) -> pa.Array:
    if not path:
        return cells
    if not isinstance(cells.type, _LISTS):
        return _field(pc.struct_field(cells, [path[0]]), path[1:])
    offsets = np.append(0, np.cumsum(pc.list_value_length(cells).fill_null(0).to_numpy()))
    return pa.LargeListArray.from_arrays(offsets, _field(cells.flatten(), path))
