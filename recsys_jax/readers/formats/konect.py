"""KONECT's networks: comments after `%`, then two nodes and a weight on each line."""

import re

from recsys_jax.readers.formats.delimited import delimited_table
from recsys_jax.readers.formats.headerless import without_comments
from recsys_jax.readers.formats.table import DataFile, Format, RawTable
from recsys_jax.readers.read_options import ReadOptions


def _recognises(file: DataFile, options: ReadOptions) -> bool:
    return bool(re.match(r"% *(bip|asym|sym)\b", file.first_line))


def _open(file: DataFile, options: ReadOptions) -> RawTable:
    edges = (line for _, line in file.sample.numbered_lines() if not line.startswith("%"))
    headers = ["user", "item", "rating", "time"][: len(next(edges, "").split())]
    return delimited_table(file, headers, " ", rewrite=without_comments)


FORMAT = Format("konect", _recognises, _open, (r"out\.(?!csv|tsv|txt|json|parquet|xlsx).*",))
