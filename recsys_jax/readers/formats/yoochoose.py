"""The RecSys Challenge 2015's buys and clicks, which have no header."""

import dataclasses
import re

from recsys_jax.readers.formats.delimited import delimited_table
from recsys_jax.readers.formats.headerless import shape_of
from recsys_jax.readers.formats.table import DataFile, Format, RawTable
from recsys_jax.readers.read_options import ReadOptions

_BUYS = ("session", "time", "item", "price", "quantity")
_CLICKS = ("session", "time", "item", "category")
_ROW = re.compile(r"\d+,\d{4}-\d\d-\d\d[T ]\d[^,]+,\d{9,10}(,\w*){1,3}")


def _recognises(file: DataFile, options: ReadOptions) -> bool:
    return any(_ROW.fullmatch(",".join(row)) for row in shape_of(file.sample).rows[:1])


def _open(file: DataFile, options: ReadOptions) -> RawTable:
    shape = shape_of(file.sample)
    headers = _BUYS if shape.width == len(_BUYS) else _CLICKS
    table = delimited_table(file, headers, shape.separator[0], shape.first_line)
    return dataclasses.replace(table, published=True)


FORMAT = Format("yoochoose", _recognises, _open, (r"yoochoose-buys\.dat",))
