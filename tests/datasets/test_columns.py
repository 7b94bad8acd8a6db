"""A header counts only as far as the values under it bear it out."""

import pytest
from made_up_orders import EXPECTED, NUMBERED, ORDERS, day, export, number

from recsys_jax.datasets.vocabulary import Vocabulary
from recsys_jax.errors import InputError
from recsys_jax.readers.formats.table import DataFile
from recsys_jax.readers.loading import load

MISLEADING = {
    "an empty order id": ("order_id,order,sku", lambda o, n, i, r: ["", o, i]),
    "an empty sku": ("order,sku,product name", lambda o, n, i, r: [o, "", i]),
    "a sku that is not set": ("order,sku,product", lambda o, n, i, r: [o, "(not set)", i]),
    "a sku of NULL": ("order,sku,product", lambda o, n, i, r: [o, "NULL", i]),
    "a session of 0": ("session_id,order,sku", lambda o, n, i, r: [0, o, i]),
    "a rare barcode": ("order,ean,product", lambda o, n, i, r: [o, r if r < 9 else "", i]),
    "receipts of some orders": (
        "Name,Lineitem sku,Receipt Number",
        lambda o, n, i, r: [f"#{o}", i, o if o % 4 and not n else ""],
    ),
    "receipts on most lines": (
        "Name,Lineitem sku,Receipt Number",
        lambda o, n, i, r: [f"#{o}", i, o if o % 4 else ""],
    ),
    "an id and a number": ("order_id,order_no,sku", lambda o, n, i, r: [o, f"N{o}", i]),
    "a row id as the session": ("transaction_id,basket,sku", lambda o, n, i, r: [r, o, i]),
    "a line number as the session": ("order_no,cart,sku", lambda o, n, i, r: [n + 1, o, i]),
    "a row id as the item": ("order,item_id,sku", lambda o, n, i, r: [o, 3 * r, i]),
    "a random row id": ("order,item_id,product", lambda o, n, i, r: [o, f"{r * 7919 % 997:x}z", i]),
    "lines from 0": ("order,item,product name", lambda o, n, i, r: [o, n, i]),
    "lines in tens": ("order,item no,article", lambda o, n, i, r: [o, f"{10 * n + 10:06}", i]),
}


@pytest.mark.parametrize("case", MISLEADING)
def test_a_column_that_its_values_rule_out_gives_way(read, items, case):
    text = export(*MISLEADING[case])
    assert sorted(items(text)) == EXPECTED
    assert read(text).warnings == ()


@pytest.mark.parametrize(
    ("header", "cells", "cure"),
    [
        ("order,item_id,title", lambda o, n, i, r: [o, r, i], "--item_column=title"),
        ("order,item,What for", lambda o, n, i, r: [o, n + 1, i], "--item_column='What for'"),
    ],
)
def test_with_no_known_header_to_give_way_to_it_stops(cured, header, cells, cure):
    assert cured(export(header, cells), cure) == EXPECTED


def test_a_line_number_alone_is_no_session_and_no_item(read):
    with pytest.raises(InputError, match=r"'order' counts 1, 2, 3.*--session_column"):
        read(export("token,order,sku", lambda o, n, i, r: [o, n + 1, i]))
    with pytest.raises(InputError, match=r"'order' counts 1, 2, 3.*--session_column"):
        read(export("token,order,sku", lambda o, n, i, r: [o, n + 1, i], shuffled=True))
    with pytest.raises(InputError, match=r"nothing but words such as NULL.*--item_column"):
        read(export("order,sku", lambda o, n, i, r: [o, "NULL"]))
    with pytest.raises(InputError, match=r"'Item #' numbers each order's lines.*--item_column"):
        read(export("order,Item #", lambda o, n, i, r: [o, n + 1]))


def test_sound_columns_that_resemble_those_are_taken(read, items):
    turns = "session,item\n" + "".join(f"{s},i{(s + n) % 7}\n" for n in range(9) for s in range(5))
    assert len(items(turns)) == 5
    rare = export("order,sku,quantity", lambda o, n, i, r: [o, r, 1 + r % 6])
    assert len(items(rare)) == len(ORDERS)
    same = export("order,item_id,product name", lambda o, n, i, r: [o, n + 1, "abcde"[n]])
    assert items(same)[0][:2] == ["1", "2"]


@pytest.mark.parametrize(("none", "cure"), [("", "parent_id="), ("NULL", "'parent_id=|NULL'")])
def test_child_rows_would_count_twice(cured, read, none, cure):
    text = "order_id,item_id,parent_id,sku\n"
    for r, (o, i) in enumerate((o, i) for o, order in enumerate(ORDERS) for i in order):
        text += f"{o},{2 * r + 1},{none},{i}\n" + f"{o},{2 * r + 2},{2 * r + 1},{i}-s\n" * (r % 2)
    assert cured(text, f"--keep={cure}") == EXPECTED
    assert "count twice" in read(text, item_column="sku").warnings[0]


def test_a_column_is_empty_only_if_it_is_to_the_end(write, monkeypatch):
    blocks = DataFile.blocks
    monkeypatch.setattr(DataFile, "blocks", lambda file, size=200: blocks(file, size))
    text = export("order,sku,customer,email", lambda o, n, i, r: [o, i, o if o > 25 else "", o])
    assert load(write(text)).account.columns["customer"] == "customer"


def test_the_first_part_of_a_folder_decides_for_all(write, items):
    first = export("order,sku,product name", lambda o, n, i, r: [o, "", i])
    write(first, "parts/1.csv")
    folder = write("product name,order,sku\njam,x,1\nice,x,2\n", "parts/2.csv").parent
    assert sorted(items(folder)) == sorted([*ORDERS, ["jam", "ice"]])


def test_the_account_names_the_rule(write):
    account = load(write(export(*MISLEADING["a row id as the item"]))).account
    assert account.rules == {
        "session": "its header",
        "item": "its header; 'item_id' is new on every row",
    }


@pytest.mark.parametrize(
    "market",
    ["Country/Region", "Country or region", "Billing Country / Region", "Country Code (Shipping)"],
)
def test_spellings_of_the_market(read, market):
    text = export(f"order,sku,{market}", lambda o, n, i, r: [o, i, ["NO", "SE"][o % 2]])
    assert read(text).markets == ("NO", "SE")


@pytest.mark.parametrize("missing", ["(not set)", "(none)", "<NA>", "#N/A", "\\N"])
def test_spellings_of_nothing(read, items, ratings, missing):
    text = f"order,sku,country\n1,a,UK\n1,{missing},\n1,b,\n2,a,{missing}\n2,b,\n{missing},a,\n"
    assert items(text) == [["a", "b"]] * 2
    assert read(text).markets == ("UK", "unknown")
    assert ratings(f"user,item,rating\n1,a,3\n1,{missing},4\n") == [("1", "a", 3)]


def test_a_whole_number_loses_its_point_only_among_whole_numbers(items, monkeypatch):
    blocks = DataFile.blocks
    monkeypatch.setattr(DataFile, "blocks", lambda file, size=50: blocks(file, size))

    def cells(o, n, i, r):
        return [f"{o}.0" if r > 60 else o, f"{number(i)}.0" if r > 60 else number(i)]

    assert sorted(items(export("order,sku", cells))) == NUMBERED
    for written, read in [
        ("7.0 8.0 nan", "7 8"),
        ("7 \uff18 8", "7 8 8"),
        ("007 7 7.0", "007 7 7"),
        ("7 7.0 7.5", "7 7.0 7.5"),
        ("7 7.0 A7", "7 7.0 A7"),
        ("7.0 7.1 7.10", "7.0 7.1 7.10"),
    ]:
        assert items("order,sku\n" + "".join(f"1,{i}\n" for i in written.split())) == [read.split()]


def test_both_spellings_find_an_item_and_a_row(read, items):
    assert Vocabulary.of(["7.0", "8.0"]).encode(["8", "7.0", "07"]).tolist() == [1, 0, -1]
    assert Vocabulary.of(["7", "8"]).encode(["8.0"]).tolist() == [1]
    assert Vocabulary.of(["7", "a"]).encode(["7.0"]).tolist() == [-1]
    assert items("order,sku,user\n1,a,5.0\n1,b,5.0\n2,c,6\n2,d,6\n", keep="user=5") == [["a", "b"]]


@pytest.mark.parametrize(
    "ids",
    [
        ["10", "9", "007", "0", "00", "999999999999999999"],
        ["A-10", "A-9", "A-010", "A-"],
        ["é1", "é20", "é3", "e3"],
        ["5", "6", "1" * 25, "0x1", "-1"],
    ],
)
def test_ids_are_in_one_order_however_they_are_held(read, monkeypatch, ids):
    blocks = DataFile.blocks
    monkeypatch.setattr(DataFile, "blocks", lambda file, size=1: blocks(file, size))
    data = read("order,sku\n1,\n" + "".join(f"1,{one}\n" for one in ids))
    assert data.vocabulary.ids.to_pylist() == sorted(ids, key=lambda i: (len(i.encode()), i))
    assert data.vocabulary.decode(data.sessions[0]) == ids


REUSED = {
    "store+receipt": ("store,receipt,sku", lambda o, n, i, r: [o % 3, o // 3, i]),
    "store+till+receipt": (
        "store,till,receipt,sku",
        lambda o, n, i, r: [o % 3, o // 3 % 2, o // 6, i],
    ),
    "user+order_no": (
        "user,order_no,date,sku",
        lambda o, n, i, r: [o // 2, o % 2, day(o % 9), i],
    ),
    "'Filial Nr+receipt'": ("Filial Nr,receipt,sku", lambda o, n, i, r: [o % 3, o // 3, i]),
    "user_pseudo_id+ga_session_id": (
        "user_id,user_pseudo_id,ga_session_id,sku",
        lambda o, n, i, r: [o if o < 9 else "", o, min(o, 28), i],
    ),
    "date+receipt": ("date,receipt,sku", lambda o, n, i, r: [day(o // 5), o % 5, i]),
    "time:day+receipt": (
        "time,receipt,sku",
        lambda o, n, i, r: [f"{day(o // 5)} 09:0{n}", o % 5, i],
    ),
    "ts:day+order": (
        "ts,order,sku",
        lambda o, n, i, r: [1000 * (1_700_000_000 + o // 5 * 86_400 + n), o % 5, i],
    ),
    "'Client ID+web_session_id'": (
        "Client ID,web_session_id,sku",
        lambda o, n, i, r: [o, min(o, 28), i],
    ),
    "customer+date": ("customer,date,sku", lambda o, n, i, r: [o % 4, day(o // 4), i]),
    "customer+time:day": (
        "customer,time,sku",
        lambda o, n, i, r: [o % 4, f"{day(o // 4)}T10:0{n}:00Z", i],
    ),
}


@pytest.mark.parametrize("key", REUSED)
def test_an_id_that_is_used_again_stops_and_names_the_key(cured, key):
    assert cured(export(*REUSED[key]), f"--session_column={key}") == EXPECTED


def test_a_named_column_or_a_few_such_sessions_get_a_warning(read):
    (warning,) = read(export(*REUSED["store+receipt"]), session_column="receipt").warnings
    assert "--session_column=store+receipt" in warning
    (warning,) = read(export("order,user,sku", lambda o, n, i, r: [min(o, 28), o, i])).warnings
    assert "several customers" in warning


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("order,time,sku", lambda o, n, i, r: [o, 1_700_006_398 + 86_400 * o + n, i]),  # midnight
        ("order,date,sku", lambda o, n, i, r: [o, day(n), i]),
        ("order,store,sku", lambda o, n, i, r: [o, n, i]),
        ("order,user,sku", lambda o, n, i, r: [o, o if n else "NULL", i]),
    ],
)
def test_sessions_that_only_seem_to_span_pass(read, items, header, cells):
    assert sorted(items(export(header, cells))) == EXPECTED
    assert read(export(header, cells)).warnings == ()


def test_keeping_one_store_cures_it_too(items):
    assert items(export(*REUSED["store+receipt"]), keep="store=1") == ORDERS[1::3]


def test_spellings_of_a_store_are_one_store(items):
    text = "store,receipt,sku\nNorth,1,a\nnorth.,1,b\n\uff2e\uff2f\uff32\uff34\uff28,1,c\n"
    assert items(text, session_column="store+receipt") == items(text) == [["a", "b", "c"]]


def test_a_key_of_several_columns(read, items):
    text = "a,b,a+b,sku\n1,23,x,p\n1,23,x,q\n12,3,x,r\n12,3,x,s\n1+,2,y,t\n1,+2,y,u\n,3,z,v\n"
    assert items(text, session_column="b+a") == [["p", "q"], ["r", "s"]]
    assert items(text, session_column="A + B") == [list("pqrs"), list("tu")]
    assert items(text, session_column="a+b+a") == [["p", "q"], ["r", "s"]]
    with pytest.raises(InputError, match="no column 'c', which --session_column"):
        read(text, session_column="a+c")
    data = read(export(*REUSED["customer+date"]), session_column="customer+date")
    assert data.session_ids[0].as_py() == "0+2024-03-01"
    assert len(set(data.customers)) == 4 and data.times is not None


def first(value, line):
    return "" if line else value


@pytest.mark.parametrize(
    ("header", "cells", "options"),
    [
        ("order,sku,qty", lambda o, n, i, r: [first(o, n), i, 1], {}),
        (
            "Order Reference,Date,Order Lines/Product",
            lambda o, n, i, r: [first(o, n), first(day(o), n), i],
            {},
        ),
        (
            "store,receipt,sku",
            lambda o, n, i, r: [first(o % 2, n), first(o // 2, n), i],
            {"session_column": "store+receipt"},
        ),
    ],
)
def test_an_id_on_the_first_line_is_filled_down(items, header, cells, options):
    assert sorted(items(export(header, cells), **options)) == EXPECTED


def test_an_id_is_not_filled_into_a_row_of_another_order(items):
    def cells(o, n, i, r):
        return ["" if n or o == 3 else o, first("paid", n), i]

    assert items(export("order,status,sku", cells)) == ORDERS[:3] + ORDERS[4:]
    assert items(export("order,sku", lambda o, n, i, r: ["" if o == 3 else o, i])) == (
        ORDERS[:3] + ORDERS[4:]
    )
    with pytest.raises(InputError, match="too few sessions"):
        items(export("order,user,sku", lambda o, n, i, r: [first(o, n), r, i]))
