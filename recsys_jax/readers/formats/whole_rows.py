"""A table with every one of its columns, as `minimize` keeps it, and its two files.

Parquet keeps its types. The cells of any other format are bytes, or lists of them.
"""

import collections
import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from recsys_jax.readers.cells import as_text
from recsys_jax.readers.columns import printable
from recsys_jax.readers.formats.table import RawTable

Name = tuple[str, int]  # A header, and how many equal ones stand before it.
_BYTES = pa.large_binary()
_ROWS_AT_ONCE = 1 << 16


def names_of(headers: Sequence[str]) -> list[Name]:
    seen = collections.Counter[str]()
    names = []
    for header in map(printable, headers):
        names.append((header, seen[header]))
        seen[header] += 1
    return names


def of(table: RawTable, merged: Collection[int] = ()) -> pa.Table:
    """The merged cells of the columns at `merged` are written out on each of their rows."""
    if table.stored:
        rows = table.stored()
        return rows.cast(pa.schema(map(_plain, rows.schema)))
    every, pieces = range(len(table.headers)), []
    for batch in table.batches(every):
        cells = [
            table.unmerge(i, column) if table.unmerge and i in merged else column
            for i, column in enumerate(batch.columns)
        ]
        pieces.append([_as_bytes(column) for column in cells])
    kinds = [pa.large_list(_BYTES) if i in table.lists else _BYTES for i in every]
    columns = [pa.chunked_array([piece[i] for piece in pieces], kinds[i]) for i in every]
    return pa.table(columns, names=list(map(printable, table.headers)))


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    """End to end, with the columns of all. Raises `pa.ArrowException` where their types clash."""
    apart = [t.rename_columns(list(map(json.dumps, names_of(t.column_names)))) for t in tables]
    rows = pa.concat_tables(apart, promote_options="permissive")
    return rows.rename_columns([json.loads(name)[0] for name in rows.column_names])


def texts(rows: pa.Table) -> pa.Array:
    """Each row as a line of CSV."""
    cells = [_quoted(_cell_bytes(column.combine_chunks())) for column in rows.columns]
    return _join(*cells, separator=b",")


def is_blank(column: pa.ChunkedArray) -> np.ndarray:
    cells = _cell_bytes(column.combine_chunks())
    return pc.match_substring_regex(cells, r"^(\s*|\[\])$").to_numpy(zero_copy_only=False)


def write_csv(rows: pa.Table, stream: IO[bytes]) -> None:
    """No cell is changed, not even one that a spreadsheet would take for a formula."""
    headers = _quoted(pa.array(rows.column_names).cast(_BYTES))
    stream.write(b",".join(headers.to_pylist()) + b"\n")
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        stream.write(b"\n".join(texts(rows.slice(start, _ROWS_AT_ONCE)).to_pylist()) + b"\n")


def read_csv(path: Path, width: int, lists: Collection[int]) -> pa.Table:
    """What `write_csv` wrote."""
    names = [str(i) for i in range(width)]
    rows = pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(column_names=names, block_size=1 << 26),
        pyarrow.csv.ParseOptions(newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, _BYTES)),
    )
    headers = [column[0].as_py().decode() for column in rows.columns]
    columns = rows.slice(1).columns
    for i in lists:
        cells = [json.loads(cell or "[]") for cell in columns[i].to_pylist()]
        columns[i] = pa.array(cells, pa.large_list(_BYTES))
    return pa.table(columns, names=headers)


def _plain(field: pa.Field) -> pa.Field:
    """Without dictionaries: one would be written whole, with the ids of rows that are gone."""
    kind = field.type
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    elif pa.types.is_string_view(kind):  # Arrow cannot filter views.
        kind = pa.large_string()
    elif pa.types.is_binary_view(kind):
        kind = pa.large_binary()
    elif pa.types.is_struct(kind):
        kind = pa.struct(map(_plain, kind))
    elif pa.types.is_map(kind):
        kind = pa.map_(_plain(kind.key_field), _plain(kind.item_field))
    elif pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        kind = pa.list_(_plain(kind.value_field))
    elif pa.types.is_large_list(kind):
        kind = pa.large_list(_plain(kind.value_field))
    return field.with_type(kind).with_nullable(True)


def _as_bytes(cells: pa.Array) -> pa.Array:
    if isinstance(cells.type, pa.ListType | pa.LargeListType):
        offsets = np.append(0, np.cumsum(pc.list_value_length(cells).fill_null(0).to_numpy()))
        return pa.LargeListArray.from_arrays(offsets, _as_bytes(cells.flatten()))
    return _cell_bytes(cells)


def _cell_bytes(cells: pa.Array) -> pa.Array:
    """A nested cell is written as JSON."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_nested(cells.type):
        cells = pa.array([_json(cell) for cell in cells.to_pylist()], pa.large_string())
    elif not any(word in str(cells.type) for word in ("string", "binary")):
        cells = as_text(cells)
    return cells.cast(_BYTES).fill_null(b"")


def _json(cell: Any) -> str:
    def text(value: Any) -> str:
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)

    return "" if cell is None else json.dumps(cell, ensure_ascii=False, default=text)


def _quoted(cells: pa.Array) -> pa.Array:
    mark = pa.scalar(b'"', _BYTES)
    quoted = _join(mark, pc.replace_substring(cells, '"', '""'), mark, separator=b"")
    return pc.if_else(pc.match_substring_regex(cells, '[",;\t\r\n]'), quoted, cells)


def _join(*cells: Any, separator: bytes) -> pa.Array:
    return pc.binary_join_element_wise(*cells, pa.scalar(separator, _BYTES))
