"""Separated text with a header: CSV, TSV, RecBole's .inter, GRU4Rec's and MovieLens' tables.

The header is found under any title. Rows are parsed block by block, with the line of any row at
hand for messages.
"""

import collections
import contextlib
import csv
import dataclasses
import functools
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from recsys_jax.errors import InputError
from recsys_jax.readers import limits
from recsys_jax.readers.columns import header_score
from recsys_jax.readers.formats.table import (
    DataFile,
    Format,
    RawBatch,
    RawTable,
    TextBlock,
    on_lines,
    text_array,
)
from recsys_jax.readers.read_options import ReadOptions

SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "pipes", " ": "spaces"}


def records(block: TextBlock, separator: str) -> Iterator[tuple[int, int, list[str]]]:
    """Each row with its first and last line."""
    lines = io.StringIO(block.text(), newline="\n")
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), block.first_line
    for cells in reader:
        yield line, block.first_line + reader.line_num - 1, cells
        line = block.first_line + reader.line_num


def delimited_table(
    file: DataFile,
    headers: Sequence[str],
    separator: str,
    first_line: int = 1,
    rewrite: Callable[[bytes], bytes] | None = None,
    short_rows: bool = False,
) -> RawTable:
    """The rows from `first_line` on. `rewrite` may change a block's lines, but not their number.

    With `short_rows`, a row may end before the last header.
    """
    needed = [headers[0] or " ", *[""] * (len(headers) - 1)] if short_rows else headers

    def batches(wanted: Sequence[int]) -> Iterator[RawBatch]:
        blocks = _from_line(file.blocks(), first_line)
        if rewrite:
            blocks = (TextBlock(block.first_line, rewrite(block.data)) for block in blocks)
        if separator == " ":
            blocks = (TextBlock(block.first_line, _single_spaced(block.data)) for block in blocks)
        for block in _whole_records(blocks, separator, file.label):
            yield parse(block, separator, needed, wanted, file.label)

    return RawTable(headers, batches, detail=f"separated by {SEPARATORS[separator]}")


def parse(
    block: TextBlock, separator: str, headers: Sequence[str], wanted: Sequence[int], label: str
) -> RawBatch:
    quote_after_space = rf'{re.escape(separator)} +"[^"\n{separator}]'.encode()
    if b' "' in block.data and re.search(quote_after_space, block.data):  # no quote to pyarrow
        return _parse_row_by_row(block, separator, headers, wanted, label)
    names = [str(i) for i in range(len(headers))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block.data),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(block.data) + 1
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.binary()),
                include_columns=[names[i] for i in wanted],
            ),
        )
    except pa.ArrowInvalid:
        return _parse_row_by_row(block, separator, headers, wanted, label)
    columns = [column.combine_chunks() for column in table.columns]
    return RawBatch(columns, functools.partial(_place, block, separator))


def _place(block: TextBlock, separator: str, row: int) -> str:
    try:
        lines = (line for line, _, cells in records(block, separator) if cells)
        return f"line {next(itertools.islice(lines, row, None)):,}"
    except (csv.Error, StopIteration):
        return f"after line {block.first_line:,}"


def _parse_row_by_row(
    block: TextBlock, separator: str, headers: Sequence[str], wanted: Sequence[int], label: str
) -> RawBatch:
    """For a block with uneven rows: passes blank rows and spare empty cells, names any other."""
    width = len(headers)
    named = max((i + 1 for i, header in enumerate(headers) if header), default=width)
    lines, last = [], block.first_line - 1
    columns: list[list[str | None]] = [[] for _ in wanted]
    try:
        for line, last, cells in records(block, separator):  # noqa: B007
            if not "".join(cells).strip():
                continue
            if len(cells) < named or "".join(cells[width:]).strip():
                raise InputError(
                    f"{label}, line {line:,} is broken: {width} cells were expected, and it has "
                    f"{len(cells)}. Mend or delete the line; a cell that holds {separator!r} "
                    "needs double quotes around it. If each line is a basket, and the first is no "
                    "header, give --file_format=baskets."
                )
            lines.append(line)
            for column, position in zip(columns, wanted, strict=True):
                column.append(cells[position] if position < len(cells) else None)
    except csv.Error as error:
        raise InputError(f"{label}, line {last + 1:,} is broken: {error}. Mend it.") from None
    return RawBatch([text_array(column) for column in columns], on_lines(lines))


def _from_line(blocks: Iterable[TextBlock], first_line: int) -> Iterator[TextBlock]:
    for block in blocks:
        skip = first_line - block.first_line
        if skip <= 0:
            yield block
        elif rest := b"".join(block.data.split(b"\n", skip)[skip:]):
            yield TextBlock(first_line, rest)


def _single_spaced(data: bytes) -> bytes:
    data = data.replace(b"\t", b" ")
    while b"  " in data:
        data = data.replace(b"  ", b" ")
    return data.replace(b" \n", b"\n").replace(b"\n ", b"\n").removeprefix(b" ")


def _whole_records(blocks: Iterable[TextBlock], separator: str, label: str) -> Iterator[TextBlock]:
    """Moves a row that a block cuts inside quotes to the next block.

    The parsers let a quote that is never closed swallow the following rows in silence. Here a
    quoted cell may span lines only if its closing quote also ends the cell.
    """
    edge = separator + r"\n"
    one_line, many_lines = r'"(?:[^"\n]++|"")*+"', rf'"(?:[^"]++|"")*+"(?=[{edge}])'
    quote = rf'(?<=[^{edge}])"|{one_line}|{many_lines}'
    complete = re.compile(rf'(?:[^"\n]*+(?:(?:{quote})[^"\n]*+)*+\n)*+'.encode())
    # Most blocks are regular, which pyarrow's engine sees many times faster.
    regular = rf'\A((?:"(?:[^"]|"")*"|[^"{edge}][^{edge}]*)?[{edge}])*\z'
    rest = TextBlock(1, b"")
    for block in blocks:
        line, data = (rest.first_line, rest.data + block.data) if rest.data else block
        plain = b'"' not in data or pc.match_substring_regex(pa.scalar(data), regular).as_py()
        match = None if plain else complete.match(data)
        end = match.end() if match else len(data)
        if end:
            yield TextBlock(line, data[:end])
        rest = TextBlock(line + data.count(b"\n", 0, end) if end < len(data) else 0, data[end:])
        if len(rest.data) > limits.LINE_CHARACTERS:
            break
    if rest.data:
        raise InputError(
            f"{label}, line {rest.first_line:,} is broken: a double quote opens a cell and is not "
            "closed at the cell's end. Close or delete the quote."
        )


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
        if score >= RECOGNISED and is_like_the_others(row, rows, score // RECOGNISED):
            score = 0
        ranks.append((score if score >= RECOGNISED else 0, full, -i))
    score, _, position = max(ranks)
    return score, -position


def is_like_the_others(row: Sequence[str], rows: Sequence[Sequence[str]], cells: int = 1) -> bool:
    """Whether that many cells look like data: they recur, or have their column's form of digits.

    So a row whose product is called `Basket` is no header.
    """
    others = [other for other in rows if len(other) == len(row) and other != row]
    alike = 0
    for i, cell in enumerate(cell.strip() for cell in row[:100]):
        column, form = [other[i].strip() for other in others], re.sub(r"\d+", "9", cell)
        same_form = "9" in form and sum(re.sub(r"\d+", "9", one) == form for one in column)
        alike += bool(cell) and (column.count(cell) > 1 or same_form > max(1, len(column) / 2))
    return alike >= cells


@functools.lru_cache(maxsize=1)  # several formats ask about the same file
def find_header(sample: TextBlock, options: ReadOptions) -> Header | None:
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


def _in_a_comment(sample: TextBlock, options: ReadOptions, plain: Header | None) -> Header | None:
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


def open_csv(file: DataFile, options: ReadOptions) -> RawTable:
    header = find_header(file.sample, options)
    if header is None:
        return RawTable((), lambda wanted: iter(()))
    cells = header.cells[:-1] if header.separator == " " and not header.cells[-1] else header.cells
    rewrite = None
    if header.comment:  # Files that were joined repeat it.
        own = re.escape(header.comment.encode(errors="surrogateescape"))
        rewrite = functools.partial(
            re.compile(rb"(?m)^(%s|%s.*)$" % (own, COMMENT.encode())).sub, b""
        )
    table = delimited_table(file, cells, header.separator, header.last_line + 1, rewrite)
    return dataclasses.replace(table, detail=f"{table.detail}, header on line {header.last_line}")


CSV = Format("csv", lambda file, options: True, open_csv, (r"ratings\.csv", r".*\.inter"))
