"""Spreadsheets: xlsx, and xls and ods too. Cells are read as text, so 17850 stays 17850."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa

from recsys_jax.errors import InputError
from recsys_jax.readers.formats.delimited import ROWS_SEARCHED, header_row, is_like_the_others
from recsys_jax.readers.formats.table import (
    DataFile,
    Format,
    RawBatch,
    RawTable,
    counted_from,
    first_bytes,
    is_workbook,
)
from recsys_jax.readers.read_options import ReadOptions

_ERROR = re.compile(
    rb'(t="e"[^>]*>\s*(?:<(?:\w+:)?f[^<]*(?:</(?:\w+:)?f>)?\s*)?<(?:\w+:)?v>)#[^<]*'
)
_VERY_HIDDEN = re.compile(rb'(?i)<(?:\w+:)?sheet [^>]*state="very ?hidden"[^>]*/>')


class _Worksheet(NamedTuple):
    name: str
    score: int
    hidden: bool
    headers: list[str]
    first_row: int
    rows: pa.RecordBatch


def _recognises(file: DataFile, options: ReadOptions) -> bool:
    return first_bytes(file.path).startswith(b"\xd0\xcf\x11\xe0") or is_workbook(file.path)


def _sheet(book: Any, name: str, options: ReadOptions) -> _Worksheet | None:
    loaded = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
    cells, hidden = loaded.to_arrow(), loaded.visible != "visible"
    top = [[c or "" for c in row.values()] for row in cells.slice(0, ROWS_SEARCHED).to_pylist()]
    if not any(map(any, top)):
        return None
    score, row = header_row(top, options)
    headers = [cell.strip() for cell in top[row]]
    counted = [cell for cell in headers if cell] in (
        [str(i + first) for i in range(sum(map(bool, headers)))] for first in (0, 1)
    )
    if not (score or counted) and is_like_the_others(top[row], top, max(1, len(headers) // 2)):
        headers, row = [str(i + 1) for i in range(len(headers))], row - 1
    return _Worksheet(name, score, hidden, headers, row + 2, cells.slice(row + 1))


def _sheets(file: DataFile, options: ReadOptions) -> list[_Worksheet]:
    import fastexcel

    def read(content: bytes) -> list[_Worksheet]:
        book = fastexcel.read_excel(content)
        names = book.sheet_names
        if options.sheet is not None:
            names = [name for name in names if name.casefold() == options.sheet.casefold()]
            if not names:
                known = ", ".join(map(repr, book.sheet_names))
                raise InputError(f"{file.label} has no --sheet {options.sheet!r}. It has {known}.")
        return [sheet for name in names if (sheet := _sheet(book, name, options))]

    try:
        try:
            return read(file.path.read_bytes())
        except fastexcel.FastExcelError:
            return read(_simplified(file.path))
    except fastexcel.FastExcelError as error:
        raise InputError(
            f"{file.label} cannot be read as a workbook ({str(error).splitlines()[0]}). Save it "
            "again as xlsx, without a password."
        ) from None


def _simplified(path: Path) -> bytes:
    """Without what fastexcel stumbles on: newer errors such as #SPILL!, and macros' own sheets."""
    plain = io.BytesIO()
    try:
        with zipfile.ZipFile(path) as book, zipfile.ZipFile(plain, "w") as copy:
            for name in book.namelist():
                content = book.read(name)
                if name.endswith(".xml"):
                    content = _VERY_HIDDEN.sub(b"", _ERROR.sub(rb"\1#N/A", content))
                copy.writestr(name, content)
    except (zipfile.BadZipFile, zlib.error):
        return path.read_bytes()
    return plain.getvalue()


def _open(file: DataFile, options: ReadOptions) -> RawTable:
    sheets = _sheets(file, options)
    if not sheets:
        return RawTable((), lambda wanted: iter(()))
    # Two main columns make a table of data, whatever else another sheet has.
    enough = min(max(one.score for one in sheets), 4)
    tables = [one for one in sheets if one.score >= enough]
    tables = [one for one in tables if not one.hidden] or tables
    sheet, rivals = tables[0], [one.name for one in tables]
    if len(rivals) > 1:
        raise InputError(
            f"{file.label} has data on the sheets {', '.join(map(repr, rivals))}. "
            "Choose one with --sheet."
        )

    def batches(wanted: Sequence[int]) -> Iterator[RawBatch]:
        yield RawBatch([sheet.rows.column(i) for i in wanted], counted_from(sheet.first_row))

    def unmerge(column: int, cells: pa.Array) -> pa.Array:
        if not cells.null_count:
            return cells
        source = np.arange(len(cells))
        for top, end in merged_rows(file.path, sheet.name, column):
            if top >= sheet.first_row:
                source[top - sheet.first_row : end - sheet.first_row + 1] = top - sheet.first_row
        return cells.take(source)

    detail = f"sheet {sheet.name!r}, data from row {sheet.first_row}"
    return RawTable(sheet.headers, batches, detail=detail, unmerge=unmerge)


WORKBOOK = Format("xlsx", _recognises, _open)


_MERGED = re.compile(rb'<(?:\w+:)?mergeCell [^>]*?ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
_FILLED = re.compile(rb'<(?:\w+:)?c [^>]*?r="([A-Z]+)\d+"[^>]*(?<!/)>\s*<(?:\w+:)?(?:v>|is>|f)')


def merged_rows(path: Path, sheet: str, column: int) -> list[tuple[int, int]]:
    """Each merge's first and last row, from 1, since fastexcel leaves merged cells empty.

    Column 0 is the first that is used.
    """
    try:
        with zipfile.ZipFile(path) as book:
            cells = book.read(_member(book, sheet))
    except (zipfile.BadZipFile, KeyError, ElementTree.ParseError):  # xls and ods
        return []
    if b"mergeCell " not in cells:
        return []
    used = {match[1] for match in _FILLED.finditer(cells)}
    wanted = min(map(_number, used), default=1) + column
    merges = _MERGED.findall(cells)
    return [(int(top), int(end)) for letters, top, end in merges if _number(letters) == wanted]


def _member(book: zipfile.ZipFile, sheet: str) -> str:
    sheets = ElementTree.fromstring(book.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
    link_of = {s.get("name"): v for s in sheets for k, v in s.items() if k.endswith("}id")}
    target = {link.get("Id"): link.get("Target", "") for link in links}[link_of[sheet]]
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(letters)))
