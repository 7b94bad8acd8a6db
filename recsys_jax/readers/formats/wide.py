"""A basket on each row, under a numbered header such as `Item 1, Item 2` or `0, 1, 2`."""

import contextlib
import csv
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.readers import columns
from recsys_jax.readers.cells import as_text, as_text_or_empty, flags
from recsys_jax.readers.formats import whole_rows
from recsys_jax.readers.formats.baskets import (
    Lines,
    is_matrix,
    is_number,
    is_table,
    items_move,
    padding,
)
from recsys_jax.readers.formats.delimited import SEPARATORS, delimited_table, records
from recsys_jax.readers.formats.table import DataFile, Format, RawBatch, RawTable
from recsys_jax.readers.read_options import ReadOptions

_LINES_JUDGED, _TITLE_LINES = 1000, 10
_OF_ITEMS = "(line)?(item|product|prod|article|sku|artikel|produkt|good)s?(id|no|code|name)?"
_NEUTRAL = "|v|x|c|f|col|column|var|field|unnamed"


class _NumberedHeader(NamedTuple):
    cells: list[str]
    separator: str
    line: int


def with_baskets_gathered(table: RawTable, options: ReadOptions) -> RawTable:
    """A table of any format, with its numbered columns as one more column, of lists."""
    headers = list(table.headers)
    if table.lists or not (numbered := _numbered(headers, options)):
        return table
    first = next(table.batches(numbered), RawBatch([], str)).columns
    cells = (as_text_or_empty(column[:_LINES_JUDGED]).fill_null("").to_pylist() for column in first)
    lines = [line for line in zip(*cells, strict=True) if any(line)]
    if not _holds_baskets(headers[numbered[0]], lines, options):
        return table
    fillers = pa.array(padding(lines), pa.string())

    def batches(wanted: Sequence[int]) -> Iterator[RawBatch]:
        needed = sorted({*wanted, *numbered} - {len(headers)})
        for batch in table.batches(needed):
            found = dict(zip(needed, batch.columns, strict=True))
            if len(headers) in wanted:
                own = {headers[i]: found[i] for i in numbered}
                found[len(headers)] = _lists(own, fillers)
            yield RawBatch([found[i] for i in wanted], batch.place)

    detail = f"a basket on each row, in {headers[numbered[0]]!r} to {headers[numbered[-1]]!r}"
    # A count of the row's items, such as `Item(s)`, must not be taken for them.
    rest = ["" if i in numbered or _names_items(h) else h for i, h in enumerate(headers)]
    return dataclasses.replace(
        table,
        headers=[*rest, "items"],
        batches=batches,
        lists=[len(headers)],
        stored=lambda: whole_rows.of(table),
        detail=", ".join(filter(None, [table.detail, detail])),
    )


def _names_items(header: str) -> bool:
    return "item" in columns.strengths(header)


def _numbered(headers: Sequence[str], options: ReadOptions) -> list[int]:
    """The columns whose headers are one word and the numbers from 0 or 1 up."""
    if options.item_column or options.rating_column or options.user_column:
        return []
    by_word: dict[str, dict[int, int]] = {}
    for i, header in enumerate(headers):
        match = re.fullmatch(r"(\D*)([0-9]{1,6})", columns.key(header.removesuffix(".0")))
        if match:
            by_word.setdefault(match[1], {})[i] = int(match[2])
    if any(_names_items(header) and columns.key(header) != "items" for header in headers):
        return []
    for word in sorted(by_word, key=lambda one: not re.fullmatch(_OF_ITEMS, one)):
        found = by_word[word]
        numbers = sorted(found.values())
        counts = numbers[0] in (0, 1) and set(np.diff(numbers)) == {1}
        if counts and (len(numbers) > 2 or re.fullmatch(f"{_OF_ITEMS}|{_NEUTRAL}", word)):
            return sorted(found, key=found.__getitem__)
    return []


def _holds_baskets(header: str, lines: Lines, options: ReadOptions) -> bool:
    """A header such as `V1` is given to any table, so there the cells must look like baskets."""
    if options.file_format in ("baskets", "wide"):
        return True
    if is_matrix(lines[:100]):
        return False
    if re.fullmatch(rf"{_OF_ITEMS}\d+", columns.key(header)):
        return True
    fillers = padding(lines)
    baskets = [[cell for cell in line if cell and cell.lower() not in fillers] for line in lines]
    uneven = len(set(map(len, baskets))) > 1
    if not re.fullmatch(rf"({_NEUTRAL})\d+", columns.key(header)):  # `Address 1` or `Slot 1`
        return uneven and items_move(baskets)
    words = not all(is_number(cell) for basket in baskets for cell in basket)
    return not is_table(baskets) and (uneven or (words and items_move(baskets)))


def _lists(cells: dict[str, pa.Array], fillers: pa.Array) -> pa.Array:
    rows, texts, kept = len(next(iter(cells.values()))), [], []
    for header, column in cells.items():
        try:
            text = as_text(column)
            blank = pc.or_kleene(text.is_null(), pc.is_in(pc.ascii_lower(text), fillers))
            blank = pc.or_kleene(blank, pc.equal(text, header) if not header.isdecimal() else False)
        except pa.ArrowInvalid:  # Left as bytes, for the reader to name the row.
            text, blank = column, pc.equal(pc.binary_length(column).fill_null(0), 0)
        texts.append(text.cast(pa.binary()))
        kept.append(~flags(blank))
    row, place = np.nonzero(np.stack(kept, axis=1))
    offsets = np.append(0, np.cumsum(np.bincount(row, minlength=rows)))
    return pa.LargeListArray.from_arrays(offsets, pa.concat_arrays(texts).take(place * rows + row))


def _header(file: DataFile, options: ReadOptions) -> _NumberedHeader | None:
    for separator in SEPARATORS:
        rows: list[tuple[int, list[str]]] = []
        with contextlib.suppress(csv.Error):
            every = (
                (e, [c.strip() for c in cells]) for _, e, cells in records(file.sample, separator)
            )
            filled = (row for row in every if any(row[1]))
            rows.extend(itertools.islice(filled, _TITLE_LINES))
            if not any(_numbered(cells, options) for _, cells in rows):
                continue
            rows.extend(itertools.islice(filled, _LINES_JUDGED))
        for at, (line, cells) in enumerate(rows[:_TITLE_LINES]):
            below = [other for _, other in rows[at + 1 :]]
            if (numbered := _numbered(cells, options)) and _is_header(cells, numbered, below):
                return _NumberedHeader(cells, separator, line)
            if 2 * sum(map(bool, cells)) > max(2, *(sum(map(bool, other)) for other in below), 0):
                break  # A row as full as the data is no title.
    return None


def _is_header(cells: list[str], numbered: list[int], below: Lines) -> bool:
    """`item1, item2` or `1, 2, 3` could as well be the first basket."""
    if not below or any(any(line[len(cells) + 1 :]) for line in below):
        return False
    names = {cells[i] for i in numbered}
    items = [cell for line in below if line != cells for cell in line[min(numbered) :] if cell]
    padded = {len(line) for line in below} == {len(cells)}
    if not items:
        return False
    if not cells[numbered[0]].isdecimal():
        word = re.sub(r"\d+", "", cells[numbered[0]])
        alike = sum(re.sub(r"\d+", "", cell) == word for cell in items)
        others = [cell for cell in cells if re.sub(r"\d+", "", cell) != word]
        if not re.fullmatch(f"{_OF_ITEMS}|{_NEUTRAL}", columns.key(word)):
            return padded and not alike
        return 2 * alike < len(items) or (padded and bool(others) and not names & {*items})
    indexed = padded and len({line[0] for line in below}) == len(below)
    if numbered[0] == 1 and not cells[0].isdecimal() and (indexed or not cells[0]):
        return True
    if len(numbered) < len(cells):
        return columns.header_score(cells, ReadOptions()) > 0
    fillers = {"", *padding(below)}
    words = sum(not is_number(c) and c.lower() not in fillers for c in items)
    gaps = padded and any(line[-1].lower() in fillers for line in below)
    return 2 * words > len(items) or (gaps and cells[0] == "0")


def _open(file: DataFile, options: ReadOptions) -> RawTable:
    header = _header(file, options)
    if header is None:
        raise file.error("has no numbered header, such as `Item 1, Item 2`. Drop --file_format.")
    cells = header.cells
    widths = {
        len(row) for _, end, row in records(file.sample, header.separator) if end > header.line
    }
    if widths - {0} == {len(cells) + 1} and _has_row_names(file, header):
        cells = ["", *cells]
    return delimited_table(file, cells, header.separator, header.line + 1, short_rows=True)


def _has_row_names(file: DataFile, header: _NumberedHeader) -> bool:
    """R writes the rows' names first, with no header above them."""
    rows = records(file.sample, header.separator)
    return any(row and row[-1].strip() for _, end, row in rows if end > header.line)


WIDE = Format("wide", lambda file, options: _header(file, options) is not None, _open)
