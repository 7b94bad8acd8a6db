"""The layouts in which publishers ship their data sets."""

import dataclasses
import re
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.errors import InputError
from recsys_jax.readers.columns import find, key
from recsys_jax.readers.formats.delimited import delimited_table, find_header, open_csv, parse
from recsys_jax.readers.formats.headerless import shape_of, without_comments
from recsys_jax.readers.formats.json_text import column, objects, parsed_at_once
from recsys_jax.readers.formats.table import (
    DataFile,
    Format,
    RawBatch,
    RawTable,
    TextBlock,
    on_lines,
)
from recsys_jax.readers.read_options import ReadOptions

# The Netflix Prize: a line `film:`, then `user,rating,date` lines; one film a file, or many.


_NETFLIX_HEADERS = ("movie", "user", "rating", "date")


def _is_netflix(file: DataFile, options: ReadOptions) -> bool:
    return bool(re.fullmatch(r"\d+:", file.first_line))


def _open_netflix(file: DataFile, options: ReadOptions) -> RawTable:
    def batches(wanted: Sequence[int]) -> Iterator[RawBatch]:
        """Puts the film before each of its lines. Its own line is left blank."""
        film = b""
        for block in file.blocks():
            parts = []
            for piece in block.data.replace(b": \n", b":\n").split(b":\n"):
                ratings, ended, next_film = piece.rpartition(b"\n")
                if ended:
                    rows = (b"\n" + ratings + b"\n").replace(b"\n", b"\n" + film + b",")
                    rows = rows[1 : -len(film) - 1]
                    if b",\n" in rows or b" \n" in rows or b"\t" in rows:
                        rows = re.sub(rb"(?m)^[^,\n]*,[ \t]*$", b"", rows)
                    parts.append(rows)
                if next_film:
                    film = next_film.strip()
                    parts.append(b"\n")
            yield parse(
                TextBlock(block.first_line, b"".join(parts)),
                ",",
                _NETFLIX_HEADERS,
                wanted,
                file.label,
            )

    return RawTable(_NETFLIX_HEADERS, batches, published=True)


NETFLIX = Format(
    "netflix",
    _is_netflix,
    _open_netflix,
    (r"mv_\d+\.txt", r"combined_data_\d+\.txt", r"training_set\.tar"),
)


# OTTO's sessions: JSON Lines, each with a `session` and its list of `events`.


_OTTO_HEADERS = ("session", "aid", "ts", "type")
_EVENT = pa.struct({"aid": pa.int64(), "ts": pa.int64(), "type": pa.string()})
_SCHEMA = pa.schema({"session": pa.int64(), "events": pa.list_(_EVENT)})


def _is_otto(file: DataFile, options: ReadOptions) -> bool:
    line = file.first_line
    return line.startswith("{") and '"aid"' in line and bool(re.search(r'"events"\s*:\s*\[', line))


def _otto_batch(block: TextBlock, wanted: Sequence[int], label: str) -> RawBatch:
    parsed = parsed_at_once(block, _SCHEMA)
    if parsed is not None and not parsed["events"].null_count:
        parents = parsed["events"].value_parent_indices()
        aid, ts, kind = parsed["events"].flatten().flatten()
        columns = [parsed["session"].take(parents), aid, ts, kind.cast(pa.binary())]
        return RawBatch(
            [columns[i] for i in wanted], on_lines(parents.to_numpy() + block.first_line)
        )
    lines, sessions, events = [], [], []
    for line, one in zip(*objects(block, label), strict=True):
        own = one.get("events")
        if not isinstance(own, list) or not all(isinstance(event, dict) for event in own):
            raise InputError(f"{label}, line {line:,} has no list of events. Mend it.")
        lines += [line] * len(own)
        sessions += [one.get("session")] * len(own)
        events += own
    cells = ([event.get(_OTTO_HEADERS[i]) for event in events] if i else sessions for i in wanted)
    return RawBatch(
        [column(one, lambda row: f"{label}, line {lines[row]:,}") for one in cells], on_lines(lines)
    )


def _open_otto(file: DataFile, options: ReadOptions) -> RawTable:
    return RawTable(
        _OTTO_HEADERS,
        lambda wanted: (_otto_batch(b, wanted, file.label) for b in file.blocks()),
        published=True,
    )


OTTO = Format("otto", _is_otto, _open_otto, (r"(otto-recsys-)?train\.jsonl",))


# KONECT's networks: comments after `%`, then two nodes and a weight on each line.


def _is_konect(file: DataFile, options: ReadOptions) -> bool:
    return bool(re.match(r"% *(bip|asym|sym)\b", file.first_line))


def _open_konect(file: DataFile, options: ReadOptions) -> RawTable:
    edges = (line for _, line in file.sample.numbered_lines() if not line.startswith("%"))
    headers = ["user", "item", "rating", "time"][: len(next(edges, "").split())]
    return delimited_table(file, headers, " ", rewrite=without_comments)


KONECT = Format("konect", _is_konect, _open_konect, (r"out\.(?!csv|tsv|txt|json|parquet|xlsx).*",))


# Matrix Market: comments after `%`, a line of sizes, then a row, a column and a value on each line.


def _is_matrix_market(file: DataFile, options: ReadOptions) -> bool:
    return file.first_line.lower().startswith("%%matrixmarket")


def _open_matrix_market(file: DataFile, options: ReadOptions) -> RawTable:
    banner = file.first_line.lower().split()
    sizes = next((n for n, line in file.sample.numbered_lines() if not line.startswith("%")), 1)
    if "coordinate" not in banner or "general" not in banner:
        raise file.error(
            "is a dense or a symmetric matrix. Save it as `coordinate` and `general`, with a line "
            "for each rating."
        )
    headers = ["user", "item", "rating"][: 2 if "pattern" in banner else 3]
    table = delimited_table(file, headers, " ", sizes + 1, without_comments)
    return dataclasses.replace(table, named_by="its place: rows are users, and columns are items")


MATRIX_MARKET = Format("mtx", _is_matrix_market, _open_matrix_market)


# The RecSys Challenge 2015's buys and clicks, which have no header.


_BUYS = ("session", "time", "item", "price", "quantity")
_CLICKS = ("session", "time", "item", "category")
_ROW = re.compile(r"\d+,\d{4}-\d\d-\d\d[T ]\d[^,]+,\d{9,10}(,\w*){1,3}")


def _is_yoochoose(file: DataFile, options: ReadOptions) -> bool:
    return any(_ROW.fullmatch(",".join(row)) for row in shape_of(file.sample).rows[:1])


def _open_yoochoose(file: DataFile, options: ReadOptions) -> RawTable:
    shape = shape_of(file.sample)
    headers = _BUYS if shape.width == len(_BUYS) else _CLICKS
    table = delimited_table(file, headers, shape.separator[0], shape.first_line)
    return dataclasses.replace(table, published=True)


YOOCHOOSE = Format("yoochoose", _is_yoochoose, _open_yoochoose, (r"yoochoose-buys\.dat",))


# Amazon-M2: a session a row, as a printed list `prev_items`, with `next_item` if it is known.


def _is_amazon_m2(file: DataFile, options: ReadOptions) -> bool:
    header = find_header(file.sample, options)
    return header is not None and "previtems" in map(key, header.cells)


def _open_amazon_m2(file: DataFile, options: ReadOptions) -> RawTable:
    table = open_csv(file, options)
    listed = find("prev_items", table.headers, file.label, "the format amazon_m2")
    parts = [listed, *(i for i, name in enumerate(table.headers) if key(name) == "nextitem")]

    def batches(wanted: Sequence[int]) -> Iterator[RawBatch]:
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
            yield RawBatch([columns[i] for i in wanted], batch.place)

    headers = ["items" if i == listed else name for i, name in enumerate(table.headers)]
    return RawTable(headers, batches, lists=[listed])


AMAZON_M2 = Format("amazon_m2", _is_amazon_m2, _open_amazon_m2, (r"sessions_train\.csv",))
