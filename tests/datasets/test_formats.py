"""Each tabular format gives back what was saved in it, and each publisher's layout is read."""

import bz2
import csv
import datetime
import decimal
import gzip
import io
import json
import lzma
import tempfile
import unicodedata
from pathlib import Path

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recsys_jax.errors import InputError
from recsys_jax.readers.export import export
from recsys_jax.readers.formats.table import DataFile
from recsys_jax.readers.loading import load, load_sessions


def as_csv(table, separator=","):
    text = io.StringIO()
    rows = [table.column_names, *(row.values() for row in table.to_pylist())]
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue().encode()


def as_workbook(*sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for number, rows in enumerate(sheets, 1):
        sheet = book.create_sheet(f"Page {number}")
        for row in rows:
            sheet.append(list(row))
        for cell in (cell for row in sheet for cell in row if cell.data_type in "fe"):
            cell.data_type = "s"
    book.save(content)
    return content.getvalue()


def saved(encode):
    def save(table, path):
        path.write_bytes(encode(table))
        return path

    return save


def parquet_parts(table, path):
    path.mkdir()
    (path / "_SUCCESS").touch()
    pq.write_table(table.slice(0, 3), path / "part-9.parquet")
    pq.write_table(table.slice(3), path / "part-10.parquet")
    return path


def partitioned(table, path):
    pq.write_to_dataset(table, path, partition_cols=["market"], use_threads=False)
    return path


SAVE = {
    "csv": saved(as_csv),
    "tsv.gz": saved(lambda table: gzip.compress(as_csv(table, "\t"))),
    "csv.bz2": saved(lambda table: bz2.compress(as_csv(table, ";"))),
    "csv.xz": saved(lambda table: lzma.compress(as_csv(table, "|"), preset=0)),
    "csv.zst": saved(lambda table: pa.compress(as_csv(table), "zstd", asbytes=True)),
    "jsonl": saved(lambda t: "\n".join(json.dumps(r, default=str) for r in t.to_pylist()).encode()),
    "xlsx": saved(lambda t: as_workbook([t.column_names, *(r.values() for r in t.to_pylist())])),
    "parquet": lambda table, path: pq.write_table(table, path) or path,
    "parts": parquet_parts,
    "partitioned": partitioned,
    "arrow": lambda table, path: table,
    "pandas": lambda table, path: table.to_pandas(),
    "polars": lambda table, path: pl.from_arrow(table),
}
IDS = st.sampled_from(["007", "7", "NA", "null", "1e5", "-5", "=1+1", "a,b", '"q"', "x\ny"]) | (
    st.text("ab1 ,;|\"'é漢.-", min_size=1, max_size=5)
    .map(lambda text: unicodedata.normalize("NFC", text))
    .filter(lambda text: text == text.strip() and not text.startswith("'"))
)
SESSIONS = st.dictionaries(
    st.tuples(IDS, st.sampled_from(["UK", "NA", "=1+1", "<b>", "../a"])),
    st.lists(IDS, min_size=2, max_size=5),
    min_size=1,
    max_size=6,
)


def contents(data):
    return {
        (session, data.markets[data.market_of[s]]): data.vocabulary.decode(data.sessions[s])
        for s, session in enumerate(data.session_ids.to_pylist())
    }


@pytest.mark.parametrize("form", SAVE)
@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(sessions=SESSIONS, random=st.randoms(use_true_random=True))
def test_sessions_survive_every_format_and_the_export(form, sessions, random):
    start = datetime.datetime(2001, 9, 9, 1, 46, 38)
    rows = [
        {"order_id": order, "sku": item, "market": market, "time": start + datetime.timedelta(0, i)}
        for (order, market), items in sessions.items()
        for i, item in enumerate(items)
    ]
    in_order = load_sessions(pa.Table.from_pylist(rows))
    random.shuffle(rows)
    with tempfile.TemporaryDirectory() as folder:
        data = load_sessions(SAVE[form](pa.Table.from_pylist(rows), Path(folder) / f"a.{form}"))
        export(data, Path(folder) / "export.csv")
        exported = load_sessions(Path(folder) / "export.csv")
    assert contents(data) == contents(exported) == sessions
    assert data.fingerprint() == in_order.fingerprint()


def test_a_workbook(read, items, write):
    day = datetime.date(2024, 3, 4)
    rows = [[], ["Sales"], ["Invoice", "StockCode", "Date", "Time"]]
    rows += [[1, 17850.0, day, datetime.time(9)], [], [1, "007", day, datetime.time(8)]]
    assert items(as_workbook([["Notes"], ["None"]], rows)) == [["007", "17850"]]
    with pytest.raises(InputError, match=r"'Page 1', 'Page 2'.*--sheet"):
        read(as_workbook(rows, rows))
    assert read(as_workbook(rows, rows), sheet="page 2").times.tolist() == [1709539200]
    with pytest.raises(InputError, match="no --sheet 'x'"):
        read(as_workbook(rows), sheet="x")
    with pytest.raises(InputError, match="row 4: 'x'"):
        load(write(as_workbook([[], ["user", "item", "rating"], [1, 2, 3], [1, 3, "x"]])))
    with pytest.raises(InputError, match="truncated"):
        read(as_workbook(rows)[:-200])


@pytest.mark.parametrize(
    "table",
    [
        pa.table({"order": [1, 1, 1], "item": [17850.0, float("nan"), 7.0]}),
        pa.table({"order": [1, 1], "item": [decimal.Decimal("17850.00"), decimal.Decimal(7)]}),
        pa.table({"items": [[17850, 7], None, []]}),
        pd.DataFrame({"order": [1, 1, 1], "item": [17850, None, "7"]}).set_index("order"),
        pd.DataFrame({"order": [1, 1], "item": pd.Categorical([17850, 7]), 5: [{}, 1]}),
        pl.DataFrame({"order": [1, 1], "item": pl.Series(["17850", "7"], dtype=pl.Categorical)}),
        {"order": ["a", "a"], "item": [17850, 7]},
        pa.table({"order": [1], "items": [[7, 17850]], "time": [[2, 1]]}),
    ],
)
def test_typed_columns(items, table):
    assert items(table) == [["17850", "7"]]


def test_what_is_no_table(read):
    with pytest.raises(InputError, match="type int"):
        read(5)
    with pytest.raises(InputError, match="not plain text"):
        read({"order": [1, 1], "item": [[["a"]], [["b"]]]})


def test_json_lines(items):
    text = '{"session":1,"item":7.0,"ok":true}\n\n{"item":"007","session":"1","ok":true}\n'
    assert items(text, keep="ok=true") == [["7", "007"]]
    assert items('{"items":["a",2]}\n{"items":["b","c"]}\n') == [["a", "2"], ["b", "c"]]
    for broken in ('{"session":1,"it', "[1]", '{"session":1,"item":{}}', "{},"):
        with pytest.raises(InputError, match="line 4"):
            items(text + broken)


@pytest.mark.parametrize(
    "text",
    [
        "1\t10\t3\t881250949\n2\t011\t4.5\t891717742\n",
        "1::10::3::978300760\n2::011::4.5::978302109\n",
        "userId,movieId,rating,timestamp\r\n1,10,3.0,1147880044\r\n2,011,4.5,1147868817\r\n",
        "user_id:token\titem_id:token\trating:float\n1\t10\t3\n2\t011\t4.5\n",
        " 1 10 3\n 2  011 4.5 \n\n",
        "My ratings\n1;10;3\n2;011;4,5\n",
        "% bip weighted\n% 2 2 2\n1 10  3 99\n2\t011\t4.5\t99\n",
        "% asym weighted\n1 10 3 \n2 011 4.5 \n",
        "10:\n1,3,2005-09-06\n \n011:\n2,4.5,2005-05-13",
    ],
)
def test_publishers_ratings(write, ratings, text):
    assert ratings(text) == [("1", "10", 3), ("2", "011", 4.5)]
    assert load(write(text)).data.summary()["ratings"] == 2


@pytest.mark.parametrize("size", [1, 20, 1000])
def test_netflix_in_blocks_and_in_files(write, ratings, monkeypatch, size):
    blocks = DataFile.blocks
    monkeypatch.setattr(DataFile, "blocks", lambda file, given=size: blocks(file, given))
    films = ["1:\n7,3,2005-09-06\n8,5,2005-05-13\n", "2:\n", "3:\n7,1,2004-10-09\n"]
    for number, film in enumerate(films, 1):
        folder = write(film, f"set/training_set/mv_000000{number}.txt").parent.parent
    write("1,2003,A title\n", "set/movie_titles.txt")
    assert (
        ratings("".join(films)) == ratings(folder) == [("7", "1", 3), ("8", "1", 5), ("7", "3", 1)]
    )
    with pytest.raises(InputError, match="line 7: 'x'"):
        ratings("".join(films) + "9,x,2004-10-09\n")


A, B = "214500001", "214500002"


@pytest.mark.parametrize(
    "text",
    [
        f"5,2014-04-06T18:44:58.325Z,{B},10,1\n5,2014-04-06T18:44:58.314Z,{A},12,1\n",
        f"5,2014-04-06T18:44:58.314Z,{A},0\n5,2014-04-06T18:45:58.325Z,{B},S\n",
        f"5;2014-04-06 18:44:58;{A};0\n5;2014-04-06 18:45:58;{B};S\n",
        f"SessionId\tItemId\tTime\n1\t{B}\t1396860669.278\n1\t{A}\t1396860669.277\n",
        f"session_id:token\titem_id:token\ttimestamp:float\n1\t{B}\t2\n1\t{A}\t1\n",
        f'{{"session":0,"events":[{{"aid":{A},"ts":1,"type":"a"}},{{"aid":{B},"ts":2}}]}}\n',
        f"prev_items,locale\n\"['{A}'\n '{B}']\",ES\n[],ES\n",
        f"prev_items,next_item,locale\n['{A}'],{B},ES\n",
    ],
)
def test_publishers_sessions(items, text):
    assert items(text) == [[A, B]]


def test_otto_by_event_type(items):
    events = [{"aid": i, "ts": i, "type": kind} for i, kind in enumerate(["orders", "clicks"] * 2)]
    assert items(json.dumps({"session": 1, "events": events}), keep="type=orders") == [["0", "2"]]


def test_baskets(read, items):
    baskets = [["whole milk", "tea"], ["tea", "jam", "whole milk", "tea"]]
    assert items("whole milk,tea\njam\n\ntea,jam,whole milk,tea\n") == baskets
    assert items("whole milk;tea;;\njam;;;\ntea;jam;whole milk;tea\n") == baskets
    assert items("1 2 3\n4 5\n6 7 8 9\n") == [list("123"), list("45"), list("6789")]
    assert "one basket a line" in read("a b\nc d e\n").warnings[0]
    with pytest.raises(InputError, match="--file_format=baskets"):
        read("1 2 3\n4 5 6\n")
    assert items("1 2 3\n4 5 6\n", file_format="baskets") == [list("123"), list("456")]


def test_a_table_with_unknown_headers_and_empty_cells_is_no_list_of_baskets(read):
    with pytest.raises(InputError, match="--session_column"):
        read("x,y,z\n1,a,UK\n1,b,\n2,a,UK\n2,c,\n")


@pytest.mark.parametrize(
    ("name", "counts"),
    {
        "yoochoose-clicks.dat": (260, 988, 565),
        "yoochoose-buys.dat": (1, 2, 2),
        "otto-train.jsonl": (20, 348, 219),
        "amazon-m2-sessions.csv": (1500, 5726, 3722),
        "u.data": (2000, 296, 780),
        "ml-100k.inter": (1999, 296, 780),
        "ml-1m-ratings.dat": (10000, 70, 2159),
        "ml-25m-ratings.csv": (9999, 75, 3287),
        "movietweetings-ratings.dat": (2000, 369, 1018),
        "epinions-ratings_data.txt": (2000, 26, 1953),
        "konect-out.unicodelang": (1255, 254, 614),
        "netflix-mv_0000001.txt": (9, 9, 1),
        "netflix-mv_0000544.txt": (153, 153, 1),
    }.items(),
)
def test_real_samples(real_data, name, counts):
    assert tuple(load(real_data / "native" / name).data.summary().values())[2:] == counts


def test_real_retailrocket(real_data, read):
    data = read(real_data / "native" / "retailrocket-events.csv", session_column="visitorid")
    assert tuple(data.summary().values())[2:] == (7, 14, 12)


def test_json_lines_read_alike_with_and_without_a_blank_line(read, items):
    """A blank line sends a block down the slow path."""
    flat = [{"session": 1, "item": 7.0, "time": "2024-01-02"}, {"session": 1, "item": 8.5}]
    otto = [{"session": 3, "events": [{"aid": 5, "ts": 2, "type": "a"}, {"aid": 6, "ts": 1}]}]
    huge = [{"session": 1, "item": item} for item in (2**53, 2**53 + 1, 0.5)]
    expected = ["7", "8.5"], ["6", "5"], [str(2**53), str(2**53 + 1), "0.5"]
    for rows, ids in zip((flat, otto, huge), expected, strict=True):
        text = "".join(json.dumps(row) + "\n" for row in rows)
        assert items(text) == [ids]
        assert read(text).fingerprint() == read("\n" + text).fingerprint()
    with pytest.raises(InputError, match=r"line 5,001.*--encoding"):
        read(b'{"session":1,"item":"a"}\n' * 5000 + b'{"session":1,"item":"\xe9"}\n')


def test_a_bad_rating_on_the_first_line_does_not_make_it_a_header(ratings):
    with pytest.raises(InputError, match="line 1: 'x'"):
        ratings("1 2 x\n1 3 4\n1 4 4\n")
