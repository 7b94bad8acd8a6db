"""Orders that are not one item a row under a plain header."""

import io
import json

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from made_up_orders import EXPECTED, NUMBERED, ORDERS, as_csv, day, export, lines, number

from recsys_jax.errors import InputError
from recsys_jax.readers import limits

NUMBERS = [list(map(number, order)) for order in ORDERS]


def padded(filler, orders=ORDERS):
    return [order + [filler] * (5 - len(order)) for order in orders]


def indexed(rows, index=lambda o: [o]):
    return [[*index(o), *row] for o, row in enumerate(rows)]


def names(word, start=1):
    return ",".join(f"{word}{n}" for n in range(start, start + 5))


WIDE = {
    "items": as_csv(names("Item "), padded("")),
    "short rows": as_csv(names("product_"), ORDERS),
    "a title": "Baskets of March\n\n" + as_csv(names("Item"), padded("")),
    "bare numbers": as_csv(names("", 0), padded("nan")),
    "bare numbers from 1": as_csv(names(""), padded("")),
    "an index": as_csv("," + names("", 0), indexed(padded("NaN"))),
    "an index saved twice": as_csv("Unnamed: 0," + names("", 0), indexed(padded(""))),
    "R's": as_csv('"",' + names("V"), indexed(padded("NA"))),
    "R's row names": as_csv(names("V"), indexed(padded("NA"))),
    "a named index": as_csv("row," + names(""), indexed(padded(""))),
    "another word": as_csv(names("slot"), padded("")),
    "a count": as_csv("Item(s)," + names("Item "), [[len(o), *o] for o in ORDERS]),
    "an id and a date": as_csv(
        "order_id,date," + names("sku"), indexed(padded(""), lambda o: [o, day(o)])
    ),
    "no header": as_csv("", padded("None")),
    "no header, and a last separator": as_csv("sep=,", padded("nan")).replace("\n", ",\n"),
    "columns in another order": as_csv(
        "p,Item 5,Item 4,Item 3,Item 2,Item 1", [[1, *row[::-1]] for row in padded("")]
    ),
    "no header but an index": as_csv("", indexed(ORDERS)),
    "no header but an id": as_csv("", indexed(ORDERS, lambda o: [f"T{o}"])),
    "items that are called like headers": as_csv("", [["order", "item", "jam"], *padded("")]),
}


@pytest.mark.parametrize("file_format", [None, "baskets"])
@pytest.mark.parametrize("case", WIDE)
def test_a_basket_on_each_row(items, case, file_format):
    found = items(WIDE[case], file_format=file_format)
    assert sorted(one for one in found if one[0] != "order") == EXPECTED


def test_wide_baskets_of_numbers_and_in_other_formats(items, tmp_path):
    frame = pd.DataFrame(padded(None, NUMBERS))
    frame.to_excel(tmp_path / "wide.xlsx")
    zeros = as_csv(names("item"), padded(0, NUMBERS))
    for source in (frame, frame.to_csv(), frame.to_csv(index=False), tmp_path / "wide.xlsx", zeros):
        assert sorted(items(source)) == NUMBERED


def test_a_first_basket_that_counts_is_no_header(items):
    for first in (["1", "2", "3"], ["item1", "item2", "item3"]):
        baskets = [first, first[1:], [first[2], first[0]]]
        assert items(as_csv("", baskets), file_format="baskets") == baskets
    with pytest.raises(InputError, match="--file_format=baskets"):
        items("item1,item2\nitem2,item3\nitem7,item1\n")


@pytest.mark.parametrize("header", ["", "0,1,2,3", "V1,V2,V3,V4"])
def test_a_log_without_names_is_no_list_of_baskets(items, header):
    def cells(o, n, i, r):
        return [f"s{o}", i, "view", "" if r % 2 else "sale"]

    with pytest.raises(InputError, match="--session_column"):
        items(export(header, cells))
    assert sorted(items(export("", cells), session_column="1", item_column="2")) == EXPECTED


@pytest.mark.parametrize(
    ("write_cell", "cure"),
    [
        (", ".join, ","),
        ("|".join, "'|'"),
        (" ".join, "' '"),
        ("\n".join, r"'\n'"),
        (lambda order: ";".join(order) + ";", "';'"),
        (str, ","),
        (json.dumps, ","),
    ],
)
@pytest.mark.parametrize("first", ["order_id", "customer"])
def test_items_in_one_cell(cured, first, write_cell, cure):
    text = as_csv(f"{first},products", [[o, write_cell(order)] for o, order in enumerate(ORDERS)])
    assert cured(text, f"--item_separator={cure}") == EXPECTED


def test_a_name_with_a_comma_is_one_item(items):
    assert items(export("order,product", lambda o, n, i, r: [o, f"{i}, fresh"]))[0] == [
        f"{item}, fresh" for item in ORDERS[0]
    ]


@pytest.mark.parametrize(
    ("header", "separator"),
    [
        ("#session_id\titem_id", "\t"),
        ("% session item", " "),
        ("# Orders of March\n# order, sku\n# ----", "\t"),
        ("#Fields: order sku", ","),
        ("// order;sku", ";"),
        ("# order and sku, as exported\norder,sku", ","),
    ],
)
def test_a_header_in_a_comment(items, header, separator):
    text = export("", lambda o, n, i, r: [f"#{o}", i]).replace(",", separator)
    assert sorted(items(f"{header}\n{text}")) == EXPECTED


def test_a_column_called_hash_is_no_comment(items):
    for separator in ", ":
        text = export("#,order,sku", lambda o, n, i, r: [r, o, i]).replace(",", separator)
        assert items(text) == ORDERS


RECORDS = [
    {
        "id": o,
        "created_at": day(o),
        "customer": {"id": o % 7, "name": "x"},
        "shipping_address": {"country": "SE"},
        "refunds": [{"order_id": o}] * (o % 2),
        "events": [{"market": "web"}],
        "line_items": [{"id": 9 * o + n, "sku": i, "quantity": 1} for n, i in enumerate(order)],
    }
    for o, order in enumerate(ORDERS)
]
NESTED = {
    "an array": json.dumps(RECORDS, indent=1),
    "on one line": json.dumps(RECORDS),
    "in an object": json.dumps({"count": 30, "data": {"orders": RECORDS}}),
    "pages": "".join(json.dumps({"orders": p}, indent=2) for p in (RECORDS[:9], RECORDS[9:])),
    "lines": "\n".join(map(json.dumps, RECORDS)),
    "arrow": pa.Table.from_pylist(RECORDS),
    "pandas": pd.DataFrame(RECORDS),
}


@pytest.mark.parametrize("case", NESTED)
def test_orders_with_a_list_of_item_records(read, items, case):
    data = read(NESTED[case], keep="quantity>0")
    assert items(NESTED[case]) == items(NESTED[case], item_column="sku") == ORDERS
    assert (data.markets, len(set(data.customers)), data.times[0]) == (("SE",), 7, 1709251200)


def test_other_nestings(items, tmp_path):
    pq.write_table(NESTED["arrow"], tmp_path / "nested.parquet")
    deep = [{"order": 1, "lines": [{"product": {"id": i}, "seq": -n} for n, i in enumerate("ab")]}]
    rows = lines(lambda o, n, i, r: {"order_id": o, "sku": i})
    assert items(tmp_path / "nested.parquet") == items(json.dumps(ORDERS)) == ORDERS
    assert items(json.dumps(rows)) == ORDERS
    assert items(json.dumps(deep)) == [["b", "a"]]


def test_bad_json(read, monkeypatch):
    for text, message in [
        (NESTED["an array"][:500], r"line \d+ is not valid JSON"),
        ("[]", "is empty"),
        ('[{"order": 1, "sku": "a"}, 5]', "record 2"),
        ("[" * 100_000, "nested too deeply"),
    ]:
        with pytest.raises(InputError, match=message):
            read(text)
    monkeypatch.setattr(limits, "JSON_DOCUMENT_BYTES", 100)
    with pytest.raises(InputError, match="JSON Lines"):
        read(NESTED["on one line"])


def test_a_merged_id_holds_beside_columns_that_are_filled(items):
    book, content = openpyxl.Workbook(), io.BytesIO()
    sheet = book.create_sheet("Orders")
    for row in [
        [],
        [None, "Date", "Order", "SKU"],
        *lines(lambda o, n, i, r: [None, day(o), o, i]),
    ]:
        sheet.append(row)
    top = 3
    for order in ORDERS:
        sheet.merge_cells(f"C{top}:C{top + len(order) - 1}")
        top += len(order)
    book.save(content)
    assert items(content.getvalue()) == ORDERS
