"""The file formats. To add one, make a `Format` and give it a line in `FORMATS`."""

from recsys_jax.datasets import RATINGS
from recsys_jax.errors import InputError
from recsys_jax.readers.formats.arrow import PARQUET
from recsys_jax.readers.formats.baskets import BASKETS
from recsys_jax.readers.formats.delimited import CSV
from recsys_jax.readers.formats.headerless import HEADERLESS, holds_pairs
from recsys_jax.readers.formats.json_text import JSON, JSON_LINES
from recsys_jax.readers.formats.publishers import (
    AMAZON_M2,
    KONECT,
    MATRIX_MARKET,
    NETFLIX,
    OTTO,
    YOOCHOOSE,
)
from recsys_jax.readers.formats.table import DataFile, Format, RawTable
from recsys_jax.readers.formats.wide import WIDE
from recsys_jax.readers.formats.workbook import WORKBOOK
from recsys_jax.readers.read_options import ReadOptions

# The first that recognises a file reads it. Binary formats come before those that look at text.
FORMATS = (
    PARQUET,
    WORKBOOK,
    JSON,
    NETFLIX,
    OTTO,
    JSON_LINES,
    KONECT,
    MATRIX_MARKET,
    YOOCHOOSE,
    AMAZON_M2,
    WIDE,
    HEADERLESS,
    BASKETS,
    CSV,
)


def recognise(file: DataFile, options: ReadOptions) -> Format:
    return next(one for one in FORMATS if one.recognises(file, options))


def open_table(
    file: DataFile, options: ReadOptions, kind: str | None = None
) -> tuple[Format, RawTable]:
    if options.file_format is None:
        chosen = recognise(file, options)
        if chosen is CSV and kind == RATINGS and holds_pairs(file, options):
            chosen = HEADERLESS
    elif named := [one for one in FORMATS if one.name == options.file_format.lower()]:
        chosen = named[0]
    else:
        names = ", ".join(one.name for one in FORMATS)
        raise InputError(f"--file_format has no value {options.file_format!r}. Use: {names}.")
    if chosen is BASKETS and WIDE.recognises(file, options):
        return chosen, WIDE.open(file, options)
    return chosen, chosen.open(file, options)
