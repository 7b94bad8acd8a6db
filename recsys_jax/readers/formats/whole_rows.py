"""A table with every one of its columns, as `minimize` keeps it.

Parquet keeps its types. The cells of any other format are bytes, or lists of them.
"""

import collections
import json
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from recsys_jax.readers.cells import as_text
from recsys_jax.readers.columns import printable
from recsys_jax.readers.csv_output import BYTES, without_formula_guard
from recsys_jax.readers.formats.table import RawTable

Name = tuple[str, int]  # A header, and how many equal ones stand before it.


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
        pieces.append([_bytes_or_lists(column) for column in cells])
    kinds = [pa.large_list(BYTES) if i in table.lists else BYTES for i in every]
    columns = [pa.chunked_array([piece[i] for piece in pieces], kinds[i]) for i in every]
    return pa.table(columns, names=list(map(printable, table.headers)))


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    """End to end, with the columns of all. Raises `pa.ArrowException` where their types clash."""
    apart = [t.rename_columns(list(map(json.dumps, names_of(t.column_names)))) for t in tables]
    rows = pa.concat_tables(apart, promote_options="permissive")
    return rows.rename_columns([json.loads(name)[0] for name in rows.column_names])


def as_bytes(rows: pa.Table) -> pa.Table:
    """Each cell as it stands in a CSV file. A list is JSON."""
    columns = [_cell_bytes(column.combine_chunks()) for column in rows.columns]
    return pa.table(columns, names=rows.column_names)


def is_blank(column: pa.ChunkedArray) -> np.ndarray:
    cells = _cell_bytes(column.combine_chunks())
    return pc.match_substring_regex(cells, r"^(\s*|\[\])$").to_numpy(zero_copy_only=False)


def undecodable(rows: pa.Table) -> list[str]:
    """The columns with bytes that are not UTF-8."""
    found = []
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        cells = pc.list_flatten(column) if column.type == pa.large_list(BYTES) else column
        try:
            if cells.type == BYTES:
                cells.cast(pa.large_string())
        except pa.ArrowInvalid:
            found.append(name)
    return found


def read_csv(content: bytes, width: int, lists: Collection[int], guarded: bool) -> pa.Table:
    """What was written of `as_bytes`. In a `guarded` file, a formula has an apostrophe."""
    names = [str(i) for i in range(width)]
    rows = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(column_names=names, block_size=1 << 26),
        pyarrow.csv.ParseOptions(newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, BYTES)),
    )
    columns = [without_formula_guard(column) if guarded else column for column in rows.columns]
    headers = [column[0].as_py().decode() for column in columns]
    columns = [column[1:] for column in columns]
    for i in lists:
        cells = [json.loads(cell or "[]") for cell in columns[i].to_pylist()]
        columns[i] = pa.array(cells, pa.large_list(BYTES))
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


def _bytes_or_lists(cells: pa.Array) -> pa.Array:
    if isinstance(cells.type, pa.ListType | pa.LargeListType):
        offsets = np.append(0, np.cumsum(pc.list_value_length(cells).fill_null(0).to_numpy()))
        return pa.LargeListArray.from_arrays(offsets, _bytes_or_lists(cells.flatten()))
    return _cell_bytes(cells)


def _cell_bytes(cells: pa.Array) -> pa.Array:
    """A nested cell is written as JSON."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_nested(cells.type):
        cells = pa.array([_json(cell) for cell in cells.to_pylist()], pa.large_string())
    elif not any(word in str(cells.type) for word in ("string", "binary")):
        cells = as_text(cells)
    return cells.cast(BYTES).fill_null(b"")


def _json(cell: Any) -> str:
    def text(value: Any) -> str:
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)

    return "" if cell is None else json.dumps(cell, ensure_ascii=False, default=text)
