"""The cells of an xlsx sheet that are merged down a column, which fastexcel leaves empty."""

import re
import zipfile
from pathlib import Path
from xml.etree import ElementTree

_MERGED = re.compile(rb'<(?:\w+:)?mergeCell [^>]*?ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
_FILLED = re.compile(rb'<(?:\w+:)?c [^>]*?r="([A-Z]+)\d+"[^>]*(?<!/)>\s*<(?:\w+:)?(?:v>|is>|f)')


def merged_rows(path: Path, sheet: str, column: int) -> list[tuple[int, int]]:
    """Each merge's first and last row, from 1. Column 0 is the first that is used."""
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
