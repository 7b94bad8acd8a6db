"""Tables without a header: user, item and rating, or any columns that flags give by number.

MovieLens' u.data and ratings.dat, MovieTweetings, Epinions and Yahoo are of this kind.
"""

import collections
import dataclasses
import functools
import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from recsys_jax.readers import columns
from recsys_jax.readers.cells import as_text_or_empty
from recsys_jax.readers.formats.baskets import Lines, is_matrix
from recsys_jax.readers.formats.delimited import (
    ROWS_SEARCHED,
    cells_of,
    delimited_table,
    find_header,
    is_like_the_others,
)
from recsys_jax.readers.formats.table import DataFile, Format, RawTable, TextBlock
from recsys_jax.readers.read_options import ReadOptions

_NUMBER = re.compile(r"[+-]?\d{1,3}([.,]\d+)?")
_TIME = re.compile(r"\d{9,19}(\.\d+)?|\d{1,4}[-/.]\d\d?[-/.]\d{2,4}([T ].*)?")
_ROLES = ("user", "item", "rating")
_PUBLISHED = (
    r"u\.data",
    r"ratings\.dat",
    r"ratings_data\.txt",
    r"ydata-ymovies-user-movie-ratings-.*",
)
_COMMENT = re.compile(rb"(?m)^(%|# ).*")


class TextShape(NamedTuple):
    separator: str
    width: int  # without columns at the end that are always empty
    rows: list[list[str]]
    first_line: int


@functools.lru_cache(maxsize=1)
def shape_of(sample: TextBlock) -> TextShape:
    """The separator that splits the rows evenly. Half-empty rows at the top are a title."""
    lines = [one for one in sample.numbered_lines() if not re.match("%|# ", one[1])]
    lines = [one for one in lines[:ROWS_SEARCHED] if one[1].strip(",;|\t ")]
    shapes = []
    for separator in ("::", "\t", ";", "|", ",", " "):
        rows = [_split(line, separator) for _, line in lines]
        rows = [[cell.strip(' "') for cell in row] for row in rows]
        widths = [max((i + 1 for i, cell in enumerate(row) if cell), default=0) for row in rows]
        width, count = (collections.Counter(widths).most_common(1) or [(1, 0)])[0]
        top = next((i for i, row in enumerate(rows) if not _is_title(row, widths[i], width)), 0)
        shape = TextShape(separator, width, rows[top:], lines[top][0] if lines else 1)
        shapes.append(((width > 1 and 2 * count > len(rows), width > 2), shape))
    return max(shapes, key=lambda one: one[0])[1]


def _split(line: str, separator: str) -> list[str]:
    if '"' in line and separator in ("\t", ";", "|", ","):
        return cells_of(line, separator)
    return line.split(None if separator == " " else separator)


def _is_title(cells: list[str], width: int, usual_width: int) -> bool:
    """A short row is a title if it starts with words, and a broken row if with an id."""
    return width < min(3, usual_width) and not re.search(r"^\S*\d\S*$", cells[0])


def _by_number(options: ReadOptions) -> bool:
    return (options.item_column or "").isdecimal()


def _recognises(file: DataFile, options: ReadOptions) -> bool:
    header = find_header(file.sample, options)
    if header is None or header.score:
        return False
    _, width, rows, _ = shape_of(file.sample)
    if _is_counting_header(rows):
        return False
    if _by_number(options):
        return True
    if _starts_with_row_numbers(rows):
        width, rows = width - 1, [row[1:] for row in rows]
    even = [row for row in rows if len(row) >= width >= 3 and not any(row[width:])]
    rated = [row for row in even if _NUMBER.fullmatch(row[2])]
    if not rated or len(even) < 0.65 * len(rows) or 2 * len(rated) < len(even):
        return False
    return rows[0] in rated or all(cell.isdecimal() for cell in rows[0][:2])  # so no header


def holds_pairs(file: DataFile, options: ReadOptions) -> bool:
    """Two columns and no header, which is enough where users and items are asked for."""
    header, (_, width, rows, _) = find_header(file.sample, options), shape_of(file.sample)
    plain = header is not None and not header.score and not _is_counting_header(rows)
    plain = plain and width == 2
    return plain and (all(map(str.isdecimal, rows[0])) or is_like_the_others(rows[0], rows))


def _is_counting_header(rows: Lines) -> bool:
    """pandas' `0,1,2`, unless it is user 0's rating of item 1, which others of theirs follow."""
    first = list(rows[0][rows[0][:1] == [""] :]) if len(rows) > 1 else []
    if len(first) < 2 or first != [str(i) for i in range(len(first))]:
        return False
    below = rows[1]
    own = [
        int(row[1]) for row in rows if row[0] == "0" and all(map(str.isdecimal, row[1:2] or "-"))
    ]
    goes_on = below[0] == "0" and all(map(str.isdecimal, below)) and own == sorted({*own})
    return not (goes_on and len(rows[0]) <= 3 == len(below) and rows[0][0])


def _share(pattern: re.Pattern[str], lines: Lines, column: int) -> float:
    return sum(len(one) > column and bool(pattern.fullmatch(one[column])) for one in lines) / max(
        1, len(lines)
    )


def _values(lines: Lines, column: int) -> int:
    return len({line[column] for line in lines if len(line) > column})


def _starts_with_row_numbers(lines: Lines) -> bool:
    """A number that is new on each line, with the ratings in the fourth place, not the third."""
    numbered = all(line[0].isdecimal() for line in lines) and _values(lines, 0) == len(lines) > 4
    if not numbered or _share(_NUMBER, lines, 3) < 0.9:
        return False
    counts = [int(line[0]) - i for i, line in enumerate(lines)] in (
        [0] * len(lines),
        [1] * len(lines),
    )
    return _values(lines, 2) > (_values(lines, 3) if counts else max(20, _values(lines, 3)))


def with_ratings_by_place(table: RawTable, options: ReadOptions, name: str, sure: bool) -> RawTable:
    """Names the columns of a table whose headers only count them. `sure`: it holds ratings."""
    headers = list(table.headers)
    start = int(headers[:1] in ([""], ["Unnamed: 0"]))
    counted = [[str(first + i) for i in range(len(headers) - start)] for first in (0, 1)]
    if table.lists or len(headers) < 2 or headers[start:] not in counted:
        return table
    if options.session_column and (_by_number(options) or not sure):
        return table
    batch = next(table.batches(range(min(len(headers), 200))), None)
    cells = (
        [as_text_or_empty(c[:ROWS_SEARCHED]).fill_null("").to_pylist() for c in batch.columns]
        if batch
        else []
    )
    lines = [line for line in zip(*cells, strict=True) if any(line)]
    start = start or int(_starts_with_row_numbers(lines))
    given = {role: options.column_for(role) or "" for role in (*_ROLES, "session", "time")}
    places = {
        r: columns.find(n, headers, name, f"--{r}_column")
        for r, n in given.items()
        if n.isdecimal()
    }
    if not places and (is_matrix(lines) or not (sure or _share(_NUMBER, lines, start + 2) > 0.5)):
        return table
    rated = [i for role, i in places.items() if role in _ROLES]
    free = [i for i in range(start, len(headers)) if i not in rated]
    found = dict(zip([role for role in _ROLES if role not in places], free, strict=False))
    times = [i for i in free if i not in found.values() and _share(_TIME, lines, i) > 0.9]
    for role, i in (found | dict(zip(["time"], times, strict=False))).items():
        headers[i] = role
    warnings = list(table.warnings)
    published = any(re.search(rf"\b{one}$", name) for one in _PUBLISHED)
    if not (
        published or "::" in table.detail or given["user"] or given["item"] or given["session"]
    ):
        user, item = found["user"], found.get("item", start)
        values = ", ".join(
            repr(cell[:30]) for cell in [*dict.fromkeys(one[user] for one in lines)][:3]
        )
        warnings.append(
            f"{PurePosixPath(name).name} does not name its columns, so column {user + 1} "
            f"({values}, ...) was taken for the users and column {item + 1} for the items. To "
            "swap them, give "
            f"--user_column={table.headers[item]} --item_column={table.headers[user]}."
        )
    return dataclasses.replace(table, headers=headers, warnings=warnings, named_by="its place")


def ratings_hint(first_row: Sequence[str], lines: Lines) -> str:
    """For a table whose first row is no header, and whose ratings are not in its third column."""
    every = range(len(first_row))
    rated = [
        i for i in every if _share(_NUMBER, [first_row], i) and _share(_NUMBER, lines, i) > 0.9
    ]
    rating = min(rated, key=lambda i: (_values(lines, i), -i), default=0)
    ids = [i + 1 for i in every if i != rating and _share(_TIME, lines, i) < 0.9]
    if not rated or not 2 <= len(ids) <= 3:
        return ""
    return (
        " If it holds ratings and has no header, give the columns' numbers, as in "
        f"--user_column={ids[0]} --item_column={ids[1]} --rating_column={rating + 1}."
    )


def without_comments(data: bytes) -> bytes:
    return _COMMENT.sub(b"", data) if b"%" in data or b"#" in data else data


def _open(file: DataFile, options: ReadOptions) -> RawTable:
    separator, width, rows, first_line = shape_of(file.sample)
    width = max([width, *(len(row) for row in rows if len(row) == len(rows[0]))])
    headers = [str(i + 1) for i in range(width)]

    def rewrite(data: bytes) -> bytes:
        return without_comments(data.replace(b"::", b"\t") if separator == "::" else data)

    table = delimited_table(file, headers, separator.replace("::", "\t"), first_line, rewrite)
    return RawTable(headers, table.batches, detail=f"separated by {separator!r}")


HEADERLESS = Format("headerless", _recognises, _open, _PUBLISHED)
