"""One basket on each line, its items in order, with no header."""

import csv
from collections.abc import Iterator, Sequence

from recsys_jax.errors import InputError
from recsys_jax.readers.formats import basket_signs, wide
from recsys_jax.readers.formats.delimited import SEPARATORS, records
from recsys_jax.readers.formats.header import ROWS_SEARCHED, find_header
from recsys_jax.readers.formats.table import (
    Batch,
    Block,
    DataFile,
    Format,
    RawTable,
    list_array,
    on_lines,
    text_array,
)
from recsys_jax.readers.read_options import ReadOptions


def _separator(file: DataFile) -> str:
    """The one on most lines. Spaces come last, since names of items hold them."""
    lines = [line.strip() for _, line in file.sample.numbered_lines()]
    lines_with = {mark: sum(mark in line for line in lines) for mark in "\t;|,"}
    best = max(lines_with, key=lines_with.__getitem__)
    return best if lines_with[best] > 0.1 * len(lines) else " "


def _lines(block: Block, separator: str, label: str) -> tuple[list[int], list[list[str]]]:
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


def _baskets(lines: basket_signs.Lines, fillers: set[str]) -> list[list[str]]:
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
    baskets = _baskets(lines[:ROWS_SEARCHED], basket_signs.padding(lines))
    lengths = [len(basket) for basket in baskets]
    if not lengths or max(map(lengths.count, lengths)) > 0.8 * len(lengths):
        return False
    if basket_signs.is_table(lines[:ROWS_SEARCHED]) or (header.score and options.item_separator):
        return False
    if header.score > 2:  # Items may be called Basket and Product, but then they move like items.
        words = [[c for c in basket if not basket_signs.is_number(c)] for basket in baskets]
        recurs = any({*header.cells} & {*line} - {""} for line in lines if line != header.cells)
        return recurs and len(lines) >= 10 and basket_signs.items_move(words)
    # A table with empty cells also has uneven rows, but no header stands among its cells again.
    recurs = any({*baskets[0]} & {*basket} for basket in baskets[1:])
    return recurs or (len(set(map(len, lines))) > 1 and not header.score)


def _open(file: DataFile, options: ReadOptions) -> RawTable:
    if wide.FORMAT.recognises(file, options):
        return wide.FORMAT.open(file, options)
    given = options.separator_of_items()
    separator = given if given in SEPARATORS else _separator(file)
    first = _lines(file.sample, separator, file.label)[1]
    fillers = basket_signs.padding(first)
    named = options.session_column == "1"
    indexed = named or basket_signs.starts_with_an_index(_baskets(first, fillers))

    def batches(wanted: Sequence[int]) -> Iterator[Batch]:
        for block in file.blocks():
            numbers, lines = _lines(block, separator, file.label)
            baskets = _baskets([line[1:] for line in lines] if indexed else lines, fillers)
            cells = [text_array([line[0] for line in lines])] if named else []
            cells.append(list_array(baskets))
            yield Batch([cells[i] for i in wanted], on_lines(numbers))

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


FORMAT = Format("baskets", _recognises, _open)
