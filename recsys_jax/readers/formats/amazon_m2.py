"""Amazon-M2: a session a row, as a printed list `prev_items`, with `next_item` if it is known."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.readers.columns import find, key
from recsys_jax.readers.formats.csv_text import open_csv
from recsys_jax.readers.formats.header import find_header
from recsys_jax.readers.formats.table import Batch, DataFile, Format, RawTable
from recsys_jax.readers.read_options import ReadOptions


def _recognises(file: DataFile, options: ReadOptions) -> bool:
    header = find_header(file.sample, options)
    return header is not None and "previtems" in map(key, header.cells)


def _open(file: DataFile, options: ReadOptions) -> RawTable:
    table = open_csv(file, options)
    listed = find("prev_items", table.headers, file.label, "the format amazon_m2")
    parts = [listed, *(i for i, name in enumerate(table.headers) if key(name) == "nextitem")]

    def batches(wanted: Sequence[int]) -> Iterator[Batch]:
        needed = list(dict.fromkeys([*wanted, *parts]))
        for batch in table.batches(needed):
            columns = dict(zip(needed, batch.columns, strict=True))
            cells = [columns[i].cast(pa.binary()).fill_null(b"") for i in parts]
            text = pc.binary_join_element_wise(*cells, b" ").view(pa.string())
            for mark in "[]',\"\xa0":
                text = pc.replace_substring(text, mark, " ")
            text = pc.ascii_trim_whitespace(text)
            lists = pc.ascii_split_whitespace(pc.if_else(pc.equal(text, ""), None, text))
            columns[listed] = lists.cast(pa.list_(pa.binary()))
            yield Batch([columns[i] for i in wanted], batch.place)

    headers = ["items" if i == listed else name for i, name in enumerate(table.headers)]
    return RawTable(headers, batches, lists=[listed])


FORMAT = Format("amazon_m2", _recognises, _open, (r"sessions_train\.csv",))
