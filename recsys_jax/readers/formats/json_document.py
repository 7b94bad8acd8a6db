"""A JSON array of records, bare or inside an object as an API returns it. It is read whole."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from recsys_jax.errors import InputError
from recsys_jax.readers import columns, limits
from recsys_jax.readers.formats.json_records import DECODER, cells_at, column, paths_in
from recsys_jax.readers.formats.table import Batch, DataFile, Format, RawTable, counted_from
from recsys_jax.readers.read_options import ReadOptions

_SPACE = re.compile(r"\s*")


def _text(file: DataFile, characters: int = -1) -> str:
    try:
        with file.path.open(encoding=file.encoding, errors="surrogateescape") as stream:
            return stream.read(characters).removeprefix("\ufeff")
    except UnicodeError:
        raise file.wrong_encoding() from None


def _recognises(file: DataFile, options: ReadOptions) -> bool:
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


def _open(file: DataFile, options: ReadOptions) -> RawTable:
    records = _records(file)
    listed = paths_in(records)
    paths, place = list(listed), counted_from(1, "record")

    def batches(wanted: Sequence[int]) -> Iterator[Batch]:
        cells = [
            column(cells_at(path, records), lambda row: f"{file.label}, {place(row)}", listed[path])
            for path in (paths[i] for i in wanted)
        ]
        yield Batch(cells, place)

    lists = [i for i, path in enumerate(paths) if listed[path]]
    return RawTable([".".join(path) for path in paths], batches, lists)


FORMAT = Format("json", _recognises, _open)
