"""JSON objects as columns. A key inside an object, or inside a list of them, is `items.sku`."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyarrow as pa

from recsys_jax.errors import InputError
from recsys_jax.readers.formats.table import list_array, text_array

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
