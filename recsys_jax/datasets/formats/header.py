"""Finding the header row and its separator, under any title."""

import collections
import contextlib
import csv
import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from recsys_jax.datasets.columns import header_score
from recsys_jax.datasets.formats.delimited import SEPARATORS, records
from recsys_jax.datasets.formats.table import Block
from recsys_jax.datasets.read_options import ReadOptions

ROWS_SEARCHED = 100
RECOGNISED = 2  # the score of one main column


class Header(NamedTuple):
    score: int
    cells: list[str]
    separator: str
    last_line: int


def header_row(rows: Sequence[Sequence[str]], options: ReadOptions) -> tuple[int, int]:
    """The score and position of the likeliest header. Without known names: the first full row."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual_width = collections.Counter(map(len, rows)).most_common(1)[0][0]
    ranks = []
    for i, row in enumerate(rows):
        full = len(row) == usual_width and 2 * filled[i] > max(filled)
        score = header_score(row, options)
        ranks.append((score if score >= RECOGNISED else 0, full, -i))
    score, _, position = max(ranks)
    return score, -position


@functools.lru_cache(maxsize=1)  # several formats ask about the same file
def find_header(sample: Block, options: ReadOptions) -> Header | None:
    """None for a file without a cell."""
    found = []
    for separator in SEPARATORS:
        rows: list[tuple[int, list[str]]] = []
        with contextlib.suppress(csv.Error):
            filled = ((e, c) for _, e, c in records(sample, separator) if "".join(c).strip())
            rows.extend(itertools.islice(filled, ROWS_SEARCHED))
        if not rows:
            continue
        score, position = header_row([cells for _, cells in rows], options)
        last_line, cells = rows[position]
        alike = sum(len(other) == len(cells) > 1 for _, other in rows[position:])
        # Titles and the names of columns hold spaces, so spaces must split the rows evenly.
        even = 2 * alike > len(rows) - position
        if separator == " " and not even:
            score = 0
        rank = (
            even and score > 0 and separator != " " and alike > 1,
            score,
            even,
            separator != " ",
            alike,
        )
        found.append((rank, Header(score, [cell.strip() for cell in cells], separator, last_line)))
    return max(found, key=lambda one: one[0])[1] if found else None
