"""The file formats. To add one, write a module with a `FORMAT` and give it a line below."""

import importlib

from recsys_jax.errors import InputError
from recsys_jax.readers.formats.table import DataFile, Format, RawTable
from recsys_jax.readers.read_options import ReadOptions

# The first that recognises a file reads it. Binary formats come before those that look at text.
_MODULES = (
    "parquet",
    "workbook",
    "json_document",
    "netflix",
    "otto",
    "json_lines",
    "konect",
    "yoochoose",
    "amazon_m2",
    "wide",
    "headerless",
    "baskets",
    "csv_text",
)
FORMATS: tuple[Format, ...] = tuple(
    importlib.import_module(f"{__name__}.{module}").FORMAT for module in _MODULES
)


def recognise(file: DataFile, options: ReadOptions) -> Format:
    return next(one for one in FORMATS if one.recognises(file, options))


def open_table(file: DataFile, options: ReadOptions) -> tuple[Format, RawTable]:
    if options.file_format is None:
        chosen = recognise(file, options)
    elif named := [one for one in FORMATS if one.name == options.file_format.lower()]:
        chosen = named[0]
    else:
        names = ", ".join(one.name for one in FORMATS)
        raise InputError(f"--file_format has no value {options.file_format!r}. Use: {names}.")
    return chosen, chosen.open(file, options)
