"""The RecSys Challenge 2015's buys and clicks, which have no header."""

import re

from recsys_jax.datasets.formats.delimited import delimited_table
from recsys_jax.datasets.formats.table import DataFile, Format, RawTable
from recsys_jax.datasets.read_options import ReadOptions

_BUYS = ("session", "time", "item", "price", "quantity")
_CLICKS = ("session", "time", "item", "category")


def _recognises(file: DataFile, options: ReadOptions) -> bool:
    return bool(re.fullmatch(r"\d+,[\d-]{10}T[\d:.]+Z,\d+,\w+(,\d+)?", file.first_line))


def _open(file: DataFile, options: ReadOptions) -> RawTable:
    return delimited_table(file, _BUYS if file.first_line.count(",") == 4 else _CLICKS, ",")


FORMAT = Format("yoochoose", _recognises, _open, (r"yoochoose-buys\.dat",))
