"""Text without a header: user, item and rating, or any columns that flags give by number.

MovieLens' u.data and ratings.dat, MovieTweetings, Epinions and Yahoo are of this kind.
"""

import collections
import re
from typing import NamedTuple

from recsys_jax.datasets.formats.delimited import delimited_table
from recsys_jax.datasets.formats.header import ROWS_SEARCHED, find_header
from recsys_jax.datasets.formats.table import DataFile, Format, RawTable
from recsys_jax.datasets.read_options import ReadOptions

_NUMBER = re.compile(r"[+-]?\d{1,3}([.,]\d+)?")
_COMMENT = re.compile(rb"(?m)^(%|# ).*")


class _Shape(NamedTuple):
    separator: str
    width: int
    rows: list[list[str]]
    first_line: int


def _shape(file: DataFile) -> _Shape:
    """The separator that splits the rows most evenly. Rows above the first even one are a title."""
    lines = [one for one in file.sample.numbered_lines() if not re.match("%|# ", one[1])]
    lines = [one for one in lines[:ROWS_SEARCHED] if one[1].strip(",;|\t ")]
    shapes = []
    for separator in ("::", "\t", ";", "|", ",", " "):
        rows = [line.split(None if separator == " " else separator) for _, line in lines]
        rows = [[cell.strip(' "') for cell in row] for row in rows]
        width, count = (collections.Counter(map(len, rows)).most_common(1) or [(1, 0)])[0]
        titles = 0
        while titles < len(rows) - 1 and separator != " " and sum(map(bool, rows[titles])) < 2:
            titles += 1
        shape = _Shape(separator, width, rows[titles:], lines[titles][0] if lines else 1)
        shapes.append(((width > 1 and 2 * count > len(rows), width > 2), shape))
    return max(shapes, key=lambda one: one[0])[1]


def _by_number(options: ReadOptions) -> bool:
    return (options.item_column or "").isdecimal()


def _recognises(file: DataFile, options: ReadOptions) -> bool:
    header = find_header(file.sample, options)
    if header is None or header.score:
        return False
    if _by_number(options):
        return True
    _, width, rows, _ = _shape(file)
    rated = [len(row) == width >= 3 and bool(_NUMBER.fullmatch(row[2])) for row in rows]
    return bool(rows) and rated[0] and sum(rated) >= 0.65 * len(rows)


def without_comments(data: bytes) -> bytes:
    return _COMMENT.sub(b"", data) if b"%" in data or b"#" in data else data


def _open(file: DataFile, options: ReadOptions) -> RawTable:
    separator, width, rows, first_line = _shape(file)
    width = max((i + 1 for row in rows for i, cell in enumerate(row[:width]) if cell), default=1)
    headers = [str(i + 1) for i in range(width)]
    if not options.session_column:
        headers[:3] = ["user", "item", "rating"][:width]

    def rewrite(data: bytes) -> bytes:
        return without_comments(data.replace(b"::", b"\t") if separator == "::" else data)

    table = delimited_table(file, headers, separator.replace("::", "\t"), first_line, rewrite)
    return RawTable(headers, table.batches, detail=f"separated by {separator!r}")


FORMAT = Format(
    "headerless",
    _recognises,
    _open,
    (r"u\.data", r"ratings\.dat", r"ratings_data\.txt", r"ydata-ymovies-user-movie-ratings-.*"),
)
