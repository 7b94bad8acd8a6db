"""Separated text with a header: CSV, TSV, RecBole's .inter, GRU4Rec's and MovieLens' tables."""

import dataclasses
import functools
import re

from recsys_jax.readers.formats.delimited import delimited_table
from recsys_jax.readers.formats.header import COMMENT, find_header
from recsys_jax.readers.formats.table import DataFile, Format, RawTable
from recsys_jax.readers.read_options import ReadOptions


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


FORMAT = Format("csv", lambda file, options: True, open_csv, (r"ratings\.csv", r".*\.inter"))
