"""One basket on each line with no header, and what tells such lines from a table's rows."""

import collections
import csv
import itertools
import re
from collections.abc import Iterator, Sequence

from recsys_jax.errors import InputError
from recsys_jax.readers.formats.delimited import ROWS_SEARCHED, SEPARATORS, find_header, records
from recsys_jax.readers.formats.table import (
    DataFile,
    Format,
    RawBatch,
    RawTable,
    TextBlock,
    list_array,
    on_lines,
    text_array,
)
from recsys_jax.readers.read_options import ReadOptions

Lines = Sequence[Sequence[str]]
_FILLERS = ("nan", "na", "n/a", "<na>", "#n/a", "null", "none", "-", "?", "0", "0.0", "-1")
_TIME = re.compile(r"\d{4}[-/]\d\d[-/]\d\d([T ]\d.*)?|\d\d?[/.]\d\d?[/.]\d{4}( .*)?")


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"-?\d+(\.\d+)?", cell))


def padding(lines: Lines) -> set[str]:
    """The words, in lower case, that fill lines up to one width."""
    widths = collections.Counter(map(len, lines)).most_common(1)
    if not lines or widths[0][1] < 0.8 * len(lines):  # The others may be a title.
        return set()
    lowered = [[cell.lower() for cell in line] for line in lines if len(line) == widths[0][0]]
    found = set()
    for word in {cell for line in lowered for cell in line} & {*_FILLERS}:
        after = [line[line.index(word) :] for line in lowered if word in line]
        only_at_ends = all({*rest} <= {word, ""} for rest in after)
        repeats = any(rest.count(word) > 1 for rest in after)
        # A number is an item unless it repeats, and `nan` that repeats fills wherever it stands.
        if (only_at_ends and (repeats or not is_number(word))) or (repeats and word == "nan"):
            found.add(word)
    return found


def items_move(lines: Lines) -> bool:
    """Whether the second cells of lines are mostly found in other places too, as items are."""
    elsewhere = {cell for line in lines for i, cell in enumerate(line) if i != 1}
    seconds = [line[1] for line in lines if len(line) > 1 and line[1]]
    return 2 * sum(cell in elsewhere for cell in seconds) > len(seconds)


def is_table(lines: Lines) -> bool:
    """A column of times, or two columns whose values recur there and nowhere else."""
    columns = [[c for c in column if c] for column in itertools.zip_longest(*lines, fillvalue="")]
    places = collections.Counter(cell for column in columns for cell in set(column))
    own = 0
    for column in (column for column in columns if len(column) >= max(5, 0.9 * len(lines))):
        if sum(bool(_TIME.fullmatch(cell)) for cell in column) >= 0.8 * len(column):
            return True
        recurs = 1 < len(set(column)) <= 0.7 * len(column)
        own += recurs and sum(places[cell] > 1 for cell in column) < 0.1 * len(column)
    return own >= 2


def is_matrix(lines: Lines) -> bool:
    """Users by items: after a first cell, all hold one short scale, with repeats or with gaps."""
    if len(lines) < 5 or len({len(line) for line in lines[1:]}) > 1 or len(lines[1]) < 5:
        return False
    rows = [
        ["" if c.lower() in _FILLERS else c.replace(",", ".") for c in one[1:]] for one in lines[1:]
    ]
    values = {cell for row in rows for cell in row} - {""}
    if not values or not all(is_number(cell) and abs(float(cell)) <= 100 for cell in values):
        return False
    if sum(float(cell) % 1 > 0 for cell in values) > max(10, len(values) / 2):
        return any(float(row[0] or 0) % 1 for row in rows)  # Then that is no column of items.
    filled = [[cell for cell in row if cell] for row in rows]
    unlike_a_basket = [
        len({*cells}) < len(cells) or row[: len(cells)] != cells
        for row, cells in zip(rows, filled, strict=True)
        if cells
    ]
    first_alike = {row[0] for row in rows} <= {"", *(cell for row in rows for cell in row[1:])}
    return len(values) <= 21 and first_alike and sum(unlike_a_basket) > 0.6 * len(unlike_a_basket)


def starts_with_an_index(lines: Lines) -> bool:
    """A first cell that numbers the lines, or that is new on each while the others recur."""
    firsts = [line[0] for line in lines]
    seconds = [line[1] for line in lines if len(line) > 1]
    if len(lines) < 10 or len(set(firsts)) < len(firsts) or len(set(seconds)) == len(seconds):
        return False
    numbers = [int(cell) for cell in firsts if cell.isdecimal() and len(cell) < 19]
    if numbers and numbers == list(range(numbers[0], numbers[0] + len(firsts))):
        return True
    counts = collections.Counter(cell for line in lines for cell in line[1:])
    recurring = sum(counts[cell] > 1 for cell in seconds)
    return len(lines) >= 20 and recurring > 0.8 * len(seconds) and not {*firsts} & {*counts}


def _separator(file: DataFile) -> str:
    """The one on most lines. Spaces come last, since names of items hold them."""
    lines = [line.strip() for _, line in file.sample.numbered_lines()]
    lines_with = {mark: sum(mark in line for line in lines) for mark in "\t;|,"}
    best = max(lines_with, key=lines_with.__getitem__)
    return best if lines_with[best] > 0.1 * len(lines) else " "


def _lines(block: TextBlock, separator: str, label: str) -> tuple[list[int], list[list[str]]]:
    """The lines that are not blank, as their numbers and their trimmed cells."""
    numbers, lines, last = [], [], block.first_line - 1
    try:
        for line, last, cells in records(block, separator):
            if last > line:
                raise InputError(f"{label}, line {line:,} has a quote that is not closed. Mend it.")
            if any(cells := [cell.strip() for cell in cells]):
                numbers.append(line)
                lines.append(cells)
    except csv.Error as error:
        raise InputError(f"{label}, line {last + 1:,} is broken: {error}. Mend it.") from None
    return numbers, lines


def _baskets(lines: Lines, fillers: set[str]) -> list[list[str]]:
    return [[cell for cell in line if cell and cell.lower() not in fillers] for line in lines]


def _named_so(file: DataFile) -> bool:
    return file.name.lower().endswith((".basket", ".baskets"))


def _recognises(file: DataFile, options: ReadOptions) -> bool:
    """Lines that differ in length, and a first line that can be a basket like the others."""
    if _named_so(file):
        return True
    header = find_header(file.sample, options)
    if header is None or options.session_column or options.item_column:
        return False
    try:
        lines = _lines(file.sample, _separator(file), file.label)[1]
    except InputError:
        if header.score:  # A table's cell may span lines.
            return False
        raise
    baskets = _baskets(lines[:ROWS_SEARCHED], padding(lines))
    lengths = [len(basket) for basket in baskets]
    if not lengths or max(map(lengths.count, lengths)) > 0.8 * len(lengths):
        return False
    if is_matrix(lines[:ROWS_SEARCHED]):
        return False
    if is_table(lines[:ROWS_SEARCHED]) or (header.score and options.item_separator):
        return False
    if header.score > 2:  # Items may be called Basket and Product, but then they move like items.
        words = [[c for c in basket if not is_number(c)] for basket in baskets]
        recurs = any({*header.cells} & {*line} - {""} for line in lines if line != header.cells)
        return recurs and len(lines) >= 10 and items_move(words)
    # A table with empty cells also has uneven rows, but no header stands among its cells again.
    recurs = any({*baskets[0]} & {*basket} for basket in baskets[1:])
    return recurs or (len(set(map(len, lines))) > 1 and not header.score)


def _open(file: DataFile, options: ReadOptions) -> RawTable:
    given = options.separator_of_items()
    separator = given if given in SEPARATORS else _separator(file)
    first = _lines(file.sample, separator, file.label)[1]
    fillers = padding(first)
    named = options.session_column == "1"
    indexed = named or starts_with_an_index(_baskets(first, fillers))

    def batches(wanted: Sequence[int]) -> Iterator[RawBatch]:
        for block in file.blocks():
            numbers, lines = _lines(block, separator, file.label)
            baskets = _baskets([line[1:] for line in lines] if indexed else lines, fillers)
            cells = [text_array([line[0] for line in lines])] if named else []
            cells.append(list_array(baskets))
            yield RawBatch([cells[i] for i in wanted], on_lines(numbers))

    warnings = []
    if not options.file_format and not _named_so(file):
        warnings.append(
            "The file was read as one basket a line, since it has no known header and its lines "
            "differ in length. Confirm that with --file_format=baskets, or name the columns."
        )
    if indexed and not named:
        warnings.append(
            "Each line's first cell was taken for its number, and not for an item, since it never "
            "repeats. Confirm that with --file_format=baskets --session_column=1."
        )
    detail = f"separated by {SEPARATORS[separator]}"
    detail += f", padded with {' or '.join(sorted(fillers))}" if fillers else ""
    headers = ["1", "items"] if named else ["items"]
    return RawTable(headers, batches, [len(headers) - 1], detail, warnings)


BASKETS = Format("baskets", _recognises, _open)
