"""JSON Lines: one object on each line. A key may hold numbers on some lines and text on others."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from recsys_jax.errors import InputError
from recsys_jax.readers.formats.json_records import DECODER, cells_at, column, paths_in
from recsys_jax.readers.formats.table import (
    Batch,
    Block,
    DataFile,
    Format,
    RawTable,
    counted_from,
    on_lines,
)
from recsys_jax.readers.read_options import ReadOptions


def objects(block: Block, label: str) -> tuple[list[int], list[dict[str, Any]]]:
    """A block's objects, and the line of each."""
    lines, found = [], []
    for number, line in block.numbered_lines():
        line = line.strip()
        try:
            value, end = DECODER.raw_decode(line)
        except (ValueError, RecursionError):
            value, end = None, 0
        if end < len(line) or not isinstance(value, dict):
            raise InputError(
                f"{label}, line {number:,} is not one whole JSON object. JSON Lines has an object "
                "on each line, with no commas or brackets between them."
            )
        lines.append(number)
        found.append(value)
    return lines, found


def parsed_at_once(block: Block, schema: pa.Schema | None = None) -> pa.RecordBatch | None:
    """Row `i` is the block's line `i`. None where the block needs `objects`, which is slower."""
    lines = block.data.count(b"\n")
    if not block.data.startswith(b"{") or block.data.count(b"\n{") != lines - 1:
        return None
    unexpected = "infer" if schema is None else "ignore"
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(block.data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(block.data) + 1),
            pyarrow.json.ParseOptions(schema, unexpected_field_behavior=unexpected),
        )
    except pa.ArrowException:  # a broken line, or numbers among text
        return None
    floats = (column for column in table.columns if pa.types.is_floating(column.type))
    rounded = any((pc.max(pc.abs(column)).as_py() or 0) >= 2**53 for column in floats)
    return (
        None
        if rounded or len(table) != lines or not table.columns
        else table.combine_chunks().to_batches()[0]
    )


def _plain_schema(sample: Block, names: Sequence[str]) -> pa.Schema | None:
    """Numbers where the sample has them, and else text, which a date must stay."""
    parsed = parsed_at_once(sample)
    if parsed is None or re.search("[\ud800-\udfff]", sample.text()):
        return None
    types = dict(zip(parsed.schema.names, parsed.schema.types, strict=True))
    if any(pa.types.is_nested(types.get(name, pa.null())) for name in names):
        return None
    numbers = (pa.int64(), pa.float64())
    return pa.schema(
        [(n, types[n] if n in types and types[n] in numbers else pa.string()) for n in names]
    )


def _recognises(file: DataFile, options: ReadOptions) -> bool:
    return bool(re.match(r'\s*((//|#|```).*\n\s*)*(\[\s*)?\{\s*["}]', file.sample.text()))


def _open(file: DataFile, options: ReadOptions) -> RawTable:
    _, first = objects(next(file.blocks(), file.sample), file.label)
    listed = paths_in(first)
    paths = list(listed)

    def batches(wanted: Sequence[int]) -> Iterator[Batch]:
        chosen = [paths[i] for i in wanted]
        plain = all(len(path) == 1 and not listed[path] for path in chosen)
        schema = _plain_schema(file.sample, [path[0] for path in chosen]) if plain else None
        for block in file.blocks():
            if schema is not None and (parsed := parsed_at_once(block, schema)) is not None:
                columns = [c.cast(pa.binary()) if c.type == "string" else c for c in parsed.columns]
                yield Batch(columns, counted_from(block.first_line, "line"))
                continue
            lines, rows = objects(block, file.label)
            place = functools.partial(_place, file.label, lines)
            columns = [column(cells_at(path, rows), place, listed[path]) for path in chosen]
            yield Batch(columns, on_lines(lines))

    lists = [i for i, path in enumerate(paths) if listed[path]]
    return RawTable([".".join(path) for path in paths], batches, lists)


def _place(label: str, lines: Sequence[int], row: int) -> str:
    return f"{label}, line {lines[row]:,}"


FORMAT = Format("jsonl", _recognises, _open)
