"""Finding the header row and its separator, under any title."""

import collections
import contextlib
import csv
import functools
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from recsys_jax.readers.columns import header_score
from recsys_jax.readers.formats.delimited import SEPARATORS, records
from recsys_jax.readers.formats.table import Block
from recsys_jax.readers.read_options import ReadOptions

ROWS_SEARCHED = 100
RECOGNISED = 2  # the score of one main column
COMMENT = r"(#[ #=-]|#$|%|//)"  # not `#1001`, which is an order
_MARK = re.compile(r'(?i)"?(#+|%+|//|--) *((fields|columns|format|header) *: *)?(?=["<]?[^\W\d])')


class Header(NamedTuple):
    score: int
    cells: list[str]
    separator: str
    last_line: int
    comment: str = ""  # the whole line, if the header is written as a comment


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
    plain = max(found, key=lambda one: one[0])[1] if found else None
    return _in_a_comment(sample, options, plain) or plain


def _in_a_comment(sample: Block, options: ReadOptions, plain: Header | None) -> Header | None:
    """A comment above the data with a name for each column, such as `# session item`."""
    lines = sample.numbered_lines()[:ROWS_SEARCHED]
    is_comment = [bool(_MARK.match(line) or re.match(COMMENT, line)) for _, line in lines]
    comments = {at: mark.end() for at, (_, line) in enumerate(lines) if (mark := _MARK.match(line))}
    best = None
    for at, start in comments.items():
        number, line = lines[at]
        if sum(not comment for comment in is_comment[:at]) > 3:  # more than a title
            break
        below = [text for _, text in lines[at + 1 :] if not re.match(COMMENT, text)]
        for separator, own in itertools.product(SEPARATORS, repeat=2):
            cells = [cell.strip(' "<>') for cell in cells_of(line[start:].strip(" "), own)]
            score = header_score(cells, options)
            if score < 2 * RECOGNISED or (best and score <= best.score):
                continue
            widths = [len(cells_of(text.strip(" "), separator)) for text in below]
            if 2 * widths.count(len(cells)) > len(widths):
                best = Header(score, cells, separator, number, line)
    if best and plain and plain.score >= 2 * RECOGNISED:
        own_line = dict(lines).get(plain.last_line, "")
        return best if _MARK.match(own_line) else None  # A real header may follow the comments.
    return best


def cells_of(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
