"""JSON: one document, which is read whole, or JSON Lines, with an object on each line.

A key inside an object, or inside a list of them, is a column such as `items.sku`. A key may hold
numbers in some records and text in others.
"""

import dataclasses
import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from recsys_jax.errors import InputError
from recsys_jax.readers import columns, limits
from recsys_jax.readers.formats import whole_rows
from recsys_jax.readers.formats.table import (
    DataFile,
    Format,
    RawBatch,
    RawTable,
    TextBlock,
    counted_from,
    list_array,
    on_lines,
    text_array,
)
from recsys_jax.readers.read_options import ReadOptions

# Numbers stay as they are written, so that a long id loses no digit.
DECODER = json.JSONDecoder(
    parse_int=str,
    parse_float=lambda text: text.removesuffix(".0"),
    parse_constant=lambda text: None if text == "NaN" else text,
)
Path = tuple[str, ...]
_DEEPEST = 4
_MOST_KEYS_WITHIN = 200  # An object with more is a mapping of ids, and no record.


def paths_in(records: Iterable[dict[str, Any]]) -> dict[Path, bool]:
    """The path to each plain value, and whether it leads through a list."""
    return _paths((), list(records), listed=False)


def cells_at(path: Path, records: Sequence[Any]) -> list[Any]:
    if len(path) == 1:
        return [record.get(path[0]) for record in records]
    return [_at(path, record) for record in records]


def column(cells: list[Any], place: Callable[[int], str], lists: bool = False) -> pa.Array:
    """`place` names the file and the record of a cell."""
    try:
        if lists:
            return list_array([cell if isinstance(cell, list) else [cell] for cell in cells])
        return text_array(cells)
    except (pa.ArrowException, AttributeError):
        pass

    def text(row: int, cell: Any) -> str | None:
        if isinstance(cell, list | dict):
            raise InputError(
                f"{place(row)} has a list or an object where text or a number should be. Save "
                "the data with plain values."
            )
        return json.dumps(cell) if isinstance(cell, bool) else cell

    if not lists:
        return text_array([text(row, cell) for row, cell in enumerate(cells)])
    wrapped = (cell if isinstance(cell, list) else [cell] for cell in cells)
    return list_array([[text(row, cell) for cell in one] for row, one in enumerate(wrapped)])


def _paths(path: Path, values: list[Any], listed: bool) -> dict[Path, bool]:
    if not listed and any(isinstance(value, list) for value in values):
        entries = [e for value in values for e in (value if isinstance(value, list) else [value])]
        return _paths(path, entries, listed=True)
    values = [value for value in values if value is not None]
    if path and (len(path) == _DEEPEST or not all(isinstance(value, dict) for value in values)):
        return {path: listed}
    within: dict[str, list[Any]] = {}
    for record in values:
        for name, value in record.items():
            within.setdefault(name, []).append(value)
    if path and not 0 < len(within) <= _MOST_KEYS_WITHIN:
        return {path: listed}
    return {
        found: through_list
        for name, own in within.items()
        for found, through_list in _paths((*path, name), own, listed).items()
    }


def _at(path: Path, value: Any) -> Any:
    for step, name in enumerate(path):
        if isinstance(value, list):
            return [_at(path[step:], entry) for entry in value]
        value = value.get(name) if isinstance(value, dict) else None
    return value


_SPACE = re.compile(r"\s*")


def _text(file: DataFile, characters: int = -1) -> str:
    try:
        with file.path.open(encoding=file.encoding, errors="surrogateescape") as stream:
            return stream.read(characters).removeprefix("\ufeff")
    except UnicodeError:
        raise file.wrong_encoding() from None


def _is_json(file: DataFile, options: ReadOptions) -> bool:
    start = _text(file, 4096)
    if re.match(r'\s*\[\s*(\{\s*["}]|\[|\]\s*$)', start):
        return True
    if not re.match(r'\s*\{\s*"', start):
        return False
    line, _, rest = _text(file, limits.LINE_CHARACTERS).strip().partition("\n")
    if rest:  # JSON Lines has a whole object on its first line.
        return not line.rstrip(", \t").endswith("}") and not rest.startswith("{")
    try:
        return _records_within(DECODER.decode(line)) is not None
    except (ValueError, RecursionError):
        return len(line) > limits.LINE_CHARACTERS // 2


def _records_within(value: Any, depth: int = 3) -> list[Any] | None:
    """The longest list of records in an object that is not itself an order."""
    if isinstance(value, list):
        return value if value and isinstance(value[0], dict) else None
    if not isinstance(value, dict) or not depth:
        return None
    plain = [name for name, one in value.items() if isinstance(one, str)]
    if columns.candidates("session", plain):
        return None
    found = (_records_within(one, depth - 1) for one in value.values())
    return max(filter(None, found), key=len, default=None)


def _records(file: DataFile) -> list[dict[str, Any]]:
    if file.path.stat().st_size > limits.JSON_DOCUMENT_BYTES:
        raise InputError(
            f"{file.label} is past the limit of {limits.JSON_DOCUMENT_BYTES >> 20} MiB for one "
            "JSON document. Save it as JSON Lines, with an object on each line."
        )
    text, end = _text(file), 0
    records: list[Any] = []
    try:
        while (end := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            value, end = DECODER.raw_decode(text, end)  # Pages of an API may follow each other.
            records += value if isinstance(value, list) else _records_within(value) or [value]
    except json.JSONDecodeError as error:
        raise InputError(
            f"{file.label}, line {error.lineno:,} is not valid JSON ({error.msg}). The file may "
            "be truncated. Mend it, or export it again."
        ) from None
    except RecursionError:
        raise InputError(f"{file.label} is nested too deeply. Save it as plain records.") from None
    for number, record in enumerate(records):
        if isinstance(record, list):
            records[number] = {"items": record}
        elif not isinstance(record, dict):
            raise InputError(f"{file.label}, record {number + 1:,} is no JSON object. Mend it.")
    return records


def _open_json(file: DataFile, options: ReadOptions) -> RawTable:
    records = _records(file)
    listed = paths_in(records)
    paths, place = list(listed), counted_from(1, "record")

    def batches(wanted: Sequence[int]) -> Iterator[RawBatch]:
        cells = [
            column(cells_at(path, records), lambda row: f"{file.label}, {place(row)}", listed[path])
            for path in (paths[i] for i in wanted)
        ]
        yield RawBatch(cells, place)

    lists = [i for i, path in enumerate(paths) if listed[path]]
    return RawTable([".".join(path) for path in paths], batches, lists)


JSON = Format("json", _is_json, _open_json)


def objects(block: TextBlock, label: str) -> tuple[list[int], list[dict[str, Any]]]:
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


def parsed_at_once(block: TextBlock, schema: pa.Schema | None = None) -> pa.RecordBatch | None:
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


def _plain_schema(sample: TextBlock, names: Sequence[str]) -> pa.Schema | None:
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


def _is_json_lines(file: DataFile, options: ReadOptions) -> bool:
    return bool(re.match(r'\s*((//|#|```).*\n\s*)*(\[\s*)?\{\s*["}]', file.sample.text()))


def _open_json_lines(file: DataFile, options: ReadOptions) -> RawTable:
    _, first = objects(next(file.blocks(), file.sample), file.label)
    return dataclasses.replace(
        _table_of_lines(file, paths_in(first)),
        stored=lambda: whole_rows.of(_table_of_lines(file, _every_path(file))),
    )


def _every_path(file: DataFile) -> dict[Path, bool]:
    """Also of the keys that first appear far down the file, or are only null until then."""
    listed: dict[Path, bool] = {}
    filled = set()
    for block in file.blocks():
        _, records = objects(block, file.label)
        for path, in_list in paths_in(records).items():
            listed[path] = in_list or listed.get(path, False)
            if path not in filled and any(c not in (None, [], {}) for c in cells_at(path, records)):
                filled.add(path)
    parents = {path[:end] for path in listed for end in range(len(path))} - filled
    return {path: in_list for path, in_list in listed.items() if path not in parents}


def _table_of_lines(file: DataFile, listed: dict[Path, bool]) -> RawTable:
    paths = list(listed)

    def batches(wanted: Sequence[int]) -> Iterator[RawBatch]:
        chosen = [paths[i] for i in wanted]
        plain = all(len(path) == 1 and not listed[path] for path in chosen)
        schema = _plain_schema(file.sample, [path[0] for path in chosen]) if plain else None
        for block in file.blocks():
            if schema is not None and (parsed := parsed_at_once(block, schema)) is not None:
                columns = [c.cast(pa.binary()) if c.type == "string" else c for c in parsed.columns]
                yield RawBatch(columns, counted_from(block.first_line, "line"))
                continue
            lines, rows = objects(block, file.label)
            place = functools.partial(_place, file.label, lines)
            columns = [column(cells_at(path, rows), place, listed[path]) for path in chosen]
            yield RawBatch(columns, on_lines(lines))

    lists = [i for i, path in enumerate(paths) if listed[path]]
    return RawTable([".".join(path) for path in paths], batches, lists)


def _place(label: str, lines: Sequence[int], row: int) -> str:
    return f"{label}, line {lines[row]:,}"


JSON_LINES = Format("jsonl", _is_json_lines, _open_json_lines)
