"""Parquet files, and tables in memory: Arrow, pandas, Polars, or a dict of columns.

Columns of records, or of lists of records, become plain columns such as `items.sku`.
"""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from recsys_jax.errors import InputError, is_out_of_memory
from recsys_jax.readers.formats.table import (
    BATCH_ROWS,
    DataFile,
    Format,
    RawBatch,
    RawTable,
    counted_from,
    first_bytes,
)
from recsys_jax.readers.read_options import ReadOptions


@contextlib.contextmanager
def _opened(file: DataFile) -> Iterator[pyarrow.parquet.ParquetFile]:
    try:
        with pyarrow.parquet.ParquetFile(file.path, pre_buffer=False) as parquet:
            yield parquet
    except (pa.ArrowException, OSError) as error:
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"{file.label} is truncated or damaged ({error}). Download or save it again."
        ) from None


def _open_parquet(file: DataFile, options: ReadOptions) -> RawTable:
    with _opened(file) as parquet:
        schema = parquet.schema_arrow
    found = leaves(schema)

    def batches(wanted: Sequence[int]) -> Iterator[RawBatch]:
        names, first = list(dict.fromkeys(found[i].path[0] for i in wanted)), 1
        if repeated := [name for name in names if schema.names.count(name) > 1]:
            raise InputError(f"{file.label} has several columns {repeated[0]!r}. Rename them.")
        with _opened(file) as parquet:
            for batch in parquet.iter_batches(BATCH_ROWS, columns=names):
                yield RawBatch(
                    [found[i].of(batch[found[i].path[0]]) for i in wanted], counted_from(first)
                )
                first += len(batch)

    def stored() -> pa.Table:
        with _opened(file) as parquet:
            return parquet.read()

    lists = [i for i, leaf in enumerate(found) if leaf.listed]
    return RawTable([leaf.header for leaf in found], batches, lists, stored=stored)


PARQUET = Format(
    "parquet", lambda file, _: first_bytes(file.path).startswith(b"PAR1"), _open_parquet
)


def memory_table(source: Any) -> RawTable:
    try:
        table = _from_pandas(source) if hasattr(source, "reset_index") else _from_arrow(source)
    except MemoryError:
        raise
    except (TypeError, ValueError, AttributeError, pa.ArrowException) as error:
        raise InputError(
            f"Data of the type {type(source).__name__} cannot be read ({error}). Give a path, a "
            "public set's name, or an Arrow, pandas or Polars table."
        ) from None

    found = leaves(table.schema)

    def batches(wanted: Sequence[int]) -> Iterator[RawBatch]:
        first = 1
        for batch in table.to_batches(BATCH_ROWS):
            yield RawBatch(
                [found[i].of(batch.column(found[i].column)) for i in wanted], counted_from(first)
            )
            first += len(batch)

    return RawTable(
        [leaf.header for leaf in found], batches, [i for i, leaf in enumerate(found) if leaf.listed]
    )


def _from_arrow(source: Any) -> pa.Table:
    return pa.table(source.to_arrow() if hasattr(source, "to_arrow") else source)


def _from_pandas(frame: Any) -> pa.Table:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    columns = []
    for _, series in frame.items():
        try:
            columns.append(pa.array(series, from_pandas=True))
        except (pa.ArrowException, OverflowError):  # numbers among text, as read_excel gives
            cells = (int(c) if isinstance(c, float) and c.is_integer() else c for c in series)
            columns.append(pa.array(list(map(str, cells)), mask=series.isna().to_numpy()))
    return pa.table(columns, names=[str(name) for name in frame.columns])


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
