"""Text without a header: user, item and rating, or any columns that flags give by number.

MovieLens' u.data and ratings.dat, MovieTweetings, Epinions and Yahoo are of this kind.
"""

import collections
import functools
import re
from typing import NamedTuple

from recsys_jax.readers.formats.delimited import (
    ROWS_SEARCHED,
    cells_of,
    delimited_table,
    find_header,
)
from recsys_jax.readers.formats.table import Block, DataFile, Format, RawTable
from recsys_jax.readers.read_options import ReadOptions

_NUMBER = re.compile(r"[+-]?\d{1,3}([.,]\d+)?")
_COMMENT = re.compile(rb"(?m)^(%|# ).*")


class Shape(NamedTuple):
    separator: str
    width: int  # without columns at the end that are always empty
    rows: list[list[str]]
    first_line: int


@functools.lru_cache(maxsize=1)
def shape_of(sample: Block) -> Shape:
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
        shape = Shape(separator, width, rows[top:], lines[top][0] if lines else 1)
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
    if _by_number(options):
        return True
    _, width, rows, _ = shape_of(file.sample)
    even = [row for row in rows if len(row) >= width >= 3 and not any(row[width:])]
    rated = [row for row in even if _NUMBER.fullmatch(row[2])]
    if not rated or len(even) < 0.65 * len(rows) or 2 * len(rated) < len(even):
        return False
    return rows[0] in rated or all(cell.isdecimal() for cell in rows[0][:2])  # so no header


def without_comments(data: bytes) -> bytes:
    return _COMMENT.sub(b"", data) if b"%" in data or b"#" in data else data


def _open(file: DataFile, options: ReadOptions) -> RawTable:
    separator, width, rows, first_line = shape_of(file.sample)
    width = max([width, *(len(row) for row in rows if len(row) == len(rows[0]))])
    headers = [str(i + 1) for i in range(width)]
    if not (options.session_column and _by_number(options)):
        headers[:3] = ["user", "item", "rating"][:width]

    def rewrite(data: bytes) -> bytes:
        return without_comments(data.replace(b"::", b"\t") if separator == "::" else data)

    table = delimited_table(file, headers, separator.replace("::", "\t"), first_line, rewrite)
    return RawTable(headers, table.batches, detail=f"separated by {separator!r}")


HEADERLESS = Format(
    "headerless",
    _recognises,
    _open,
    (r"u\.data", r"ratings\.dat", r"ratings_data\.txt", r"ydata-ymovies-user-movie-ratings-.*"),
)
