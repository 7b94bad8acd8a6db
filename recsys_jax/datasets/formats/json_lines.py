"""JSON Lines: one object on each line. Numbers are read as text, since they may be ids."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from recsys_jax.datasets.formats.table import (
    Batch,
    Block,
    DataFile,
    Format,
    RawTable,
    list_array,
    on_lines,
    text_array,
)
from recsys_jax.datasets.read_options import ReadOptions
from recsys_jax.errors import InputError

_DECODER = json.JSONDecoder(
    parse_int=str,
    parse_float=lambda text: text.removesuffix(".0"),
    parse_constant=lambda text: None if text == "NaN" else text,
)


def objects(block: Block, label: str) -> tuple[list[int], list[dict[str, Any]]]:
    """A block's objects, and the line of each."""
    lines, found = [], []
    for number, line in block.numbered_lines():
        line = line.strip()
        try:
            value, end = _DECODER.raw_decode(line)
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


def column(cells: list[Any], lines: Sequence[int], label: str, lists: bool = False) -> pa.Array:
    try:
        if lists:
            return list_array([cell if isinstance(cell, list) else [cell] for cell in cells])
        return text_array(cells)
    except (pa.ArrowException, AttributeError):
        pass
    for line, cell in zip(lines, cells, strict=True):
        parts = cell if lists and isinstance(cell, list) else [cell]
        if any(
            isinstance(part, list | dict) or (lists and isinstance(part, bool)) for part in parts
        ):
            raise InputError(
                f"{label}, line {line:,} has a list or an object where text or a number should "
                "be. Save the data with plain values."
            )
    return text_array([json.dumps(cell) if isinstance(cell, bool) else cell for cell in cells])


def _recognises(file: DataFile, options: ReadOptions) -> bool:
    return bool(re.match(r'\s*((//|#|```).*\n\s*)*(\[\s*)?\{\s*["}]', file.sample.text()))


def _open(file: DataFile, options: ReadOptions) -> RawTable:
    _, first = objects(next(file.blocks(), file.sample), file.label)
    headers = list(dict.fromkeys(name for one in first for name in one))
    listed = {name for one in first for name, cell in one.items() if isinstance(cell, list)}

    def batches(wanted: Sequence[int]) -> Iterator[Batch]:
        names = [headers[i] for i in wanted]
        for block in file.blocks():
            lines, rows = objects(block, file.label)
            columns = [
                column([r.get(n) for r in rows], lines, file.label, n in listed) for n in names
            ]
            yield Batch(columns, on_lines(lines))

    return RawTable(headers, batches, lists=[headers.index(name) for name in listed])


FORMAT = Format("jsonl", _recognises, _open)
