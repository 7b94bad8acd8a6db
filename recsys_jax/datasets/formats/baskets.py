"""One basket on each line, its items in order, with no header."""

import csv
from collections.abc import Iterator, Sequence

from recsys_jax.datasets.formats.delimited import SEPARATORS, records
from recsys_jax.datasets.formats.header import ROWS_SEARCHED, find_header
from recsys_jax.datasets.formats.table import (
    Batch,
    Block,
    DataFile,
    Format,
    RawTable,
    list_array,
    on_lines,
)
from recsys_jax.datasets.read_options import ReadOptions
from recsys_jax.errors import InputError


def _separator(file: DataFile) -> str:
    """The one on most lines. Spaces come last, since names of items hold them."""
    lines = [line.strip() for _, line in file.sample.numbered_lines()]
    lines_with = {mark: sum(mark in line for line in lines) for mark in "\t;|,"}
    best = max(lines_with, key=lines_with.__getitem__)
    return best if lines_with[best] > 0.1 * len(lines) else " "


def _baskets(block: Block, separator: str, label: str) -> tuple[list[int], list[list[str]]]:
    lines, baskets, last = [], [], block.first_line - 1
    try:
        for line, last, cells in records(block, separator):
            if last > line:
                raise InputError(f"{label}, line {line:,} has a quote that is not closed. Mend it.")
            if basket := [cell for cell in cells if cell.strip()]:
                lines.append(line)
                baskets.append(basket)
    except csv.Error as error:
        raise InputError(f"{label}, line {last + 1:,} is broken: {error}. Mend it.") from None
    return lines, baskets


def _named_so(file: DataFile) -> bool:
    return file.name.lower().endswith((".basket", ".baskets"))


def _recognises(file: DataFile, options: ReadOptions) -> bool:
    """Lines that differ in length, and a first line that can be a basket like the others."""
    if _named_so(file):
        return True
    header = find_header(file.sample, options)
    if header is None or header.score > 2 or options.session_column or options.item_column:
        return False
    baskets = _baskets(file.sample, _separator(file), file.label)[1][:ROWS_SEARCHED]
    lengths = [len(basket) for basket in baskets]
    if not lengths or max(map(lengths.count, lengths)) > 0.8 * len(lengths):
        return False
    # A table with empty cells also has uneven rows, but no header stands among its cells again.
    widths = {len(cells) for _, _, cells in records(file.sample, _separator(file)) if cells}
    recurs = any({*baskets[0]} & {*basket} for basket in baskets[1:])
    return recurs or (len(widths) > 1 and not header.score)


def _open(file: DataFile, options: ReadOptions) -> RawTable:
    separator = _separator(file)

    def batches(wanted: Sequence[int]) -> Iterator[Batch]:
        for block in file.blocks():
            lines, baskets = _baskets(block, separator, file.label)
            yield Batch([list_array(baskets)], on_lines(lines))

    guess = (
        "The file was read as one basket a line, since it has no known header and its lines "
        "differ in length. Confirm that with --file_format=baskets, or name the columns."
    )
    warnings = () if options.file_format or _named_so(file) else (guess,)
    return RawTable(["items"], batches, [0], f"separated by {SEPARATORS[separator]}", warnings)


FORMAT = Format("baskets", _recognises, _open)
