"""Separated text as people save it: headers, separators, ids, broken rows and encodings."""

import pytest

from recsys_jax.errors import InputError
from recsys_jax.readers import limits
from recsys_jax.readers.formats.table import DataFile
from recsys_jax.readers.loading import load, load_ratings

CLEAN = "session_id,item_id,market\n1,a,UK\n1,b,UK\n2,b,DE\n2,c,DE\n2,b,DE\n"
HEADER, BODY = CLEAN.split("\n", 1)
RESAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "  "),
    "padded": CLEAN.replace(",", " , "),
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "empty rows": "\n\n" + CLEAN.replace("1,b", "\n,,\n  \n1,b") + ",,\n\n",
    "title": "Orders of March, by country\n\n" + CLEAN,
    "padded title": "Order report,,\nCountry,UK,\n,,\n" + CLEAN,
    "title with another separator": "Orders, items, markets\n" + CLEAN.replace(",", ";"),
    "title of one known word": "Invoice\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "other case": " Session ID ,ITEM-ID,Market\n" + BODY,
    "shop": "Invoice No.,StockCode,Country\n" + BODY,
    "order number": "Order #,SKU,locale\n" + BODY,
    "basket": "basket_id,ProductID,market\n" + BODY,
    "transaction": "Transaction ID,product_id,Shipping Country\n" + BODY,
    "quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "quoted and padded": '"' + CLEAN.replace(",", '", "').replace("\n", '"\n"')[:-1],
    "empty last column": CLEAN.replace("\n", ",\n"),
    "separator after the data alone": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "joined files": CLEAN.replace("2,b,DE\n2,c", f"\ufeff{HEADER}\n2,b,DE\n2,c"),
    "interleaved": HEADER + "\n2,b,DE\n1,a,UK\n2,c,DE\n1,b,UK\n2,b,DE\n",
    "market in another case": CLEAN.replace("2,c,DE", "2,c,de"),
}


def test_the_clean_file_keeps_a_repeated_item(read, items):
    assert items(CLEAN) == [["a", "b"], ["b", "c", "b"]]
    data = read(CLEAN)
    assert [data.markets[m] for m in data.market_of] == ["UK", "DE"]
    assert (data.name, data.warnings) == ("data", ())


@pytest.mark.parametrize("form", RESAVED)
def test_a_resaved_file_is_the_same_data(read, form):
    data = read(RESAVED[form])
    assert (data.fingerprint(), data.warnings) == (read(CLEAN).fingerprint(), ())


def test_ids_are_text(items):
    ids = ["007", "7", "NA", "null", "1e5", "7.0", "true"]
    assert items("session,item\n" + "".join(f"1,{one}\n" for one in ids)) == [ids]
    assert items("session,item\n01,a\n1,b\n01,c\n1,d\n") == [["b", "d"], ["a", "c"]]


def test_an_accent_is_the_same_however_it_is_stored(items):
    assert items("session,item\n1,caf\u00e9\n1,cafe\u0301\n") == [["caf\u00e9"] * 2]


def test_ids_that_a_spreadsheet_rounded_are_warned_of(read):
    (warning,) = read("order,ean\n1,4.00638E+12\n1,4.00638E+12\n").warnings
    assert "rounded" in warning


def test_one_item_sessions_go_and_long_ones_are_cut(write):
    text = "session,item\n1,alone\n" + "".join(f"2,{i}\n" for i in range(70))
    data, account = load(write(text))
    assert data.vocabulary.decode(data.sessions[0]) == [str(i) for i in range(64)]
    assert (len(data.vocabulary), data.markets) == (64, ("all",))
    assert account.dropped == {"alone in its session": 1, "after a session's first 64": 6}


def test_an_empty_item_is_dropped_and_counted(read, items):
    text = "session,item\nsecret,a\nsecret, \nsecret,b\n,c\n"
    assert items(text) == [["a", "b"]]
    first, second = read(text).warnings
    assert "1 of 4 rows" in first and "empty item" in first and "empty session" in second
    assert "secret" not in first + second


def test_the_same_order_number_in_two_markets_is_two_sessions(items):
    text = "order,sku,country\n1,a,UK\n1,c,NA\n1,b,UK\n1,d,NA\n"
    assert items(text) == [["c", "d"], ["a", "b"]]


SHOP = (
    "Name,Email,Status,Created at,Lineitem quantity,Lineitem name,Lineitem sku,Billing Country\n"
    "#1,a@example.com,paid,2024-01-02 10:00:00 +0100,0,Cup,a,SE\n"
    "#1,,,,1,Pot,b,\n#1,,,,1,Lid,c,\n"
    "#1,b@example.com,open,2024-01-01 10:00:00 +0100,1,Cup,a,DE\n#1,,,,1,Jug,d,\n"
)


def test_an_orders_first_line_speaks_for_the_whole_order(read, items):
    data = read(SHOP)
    assert items(SHOP) == [["a", "d"], ["a", "b", "c"]]
    assert data.markets == ("DE", "SE")
    assert data.times.tolist() == [1704099600, 1704186000]
    assert data.customers.tolist() == [1, 0]


def test_it_does_so_even_when_it_is_dropped(read, items):
    assert items(SHOP, keep="Lineitem quantity>0") == [["a", "d"], ["b", "c"]]
    assert read(SHOP, keep="Lineitem quantity>0").markets == ("DE", "SE")
    assert items(SHOP, keep="status=paid") == items(SHOP, keep="market=se") == [["a", "b", "c"]]


def test_sessions_without_a_market_or_a_customer(read):
    data = read("order,sku,country,customer\n1,a,UK,NULL\n1,b,,\n2,a,,7\n2,b,,7\n")
    assert (data.markets, data.customers.tolist()) == (("UK", "unknown"), [-1, 0])
    assert "name no market" in data.warnings[0]


@pytest.mark.parametrize(
    ("keep", "kept"),
    [
        (["event=Buy"], "acd"),
        (["event=view|cart"], "be"),
        (["event!=buy|view", "item!=x"], None),
        (["qty>0"], "abde"),
        (["qty>=1.5", "event=buy"], "ad"),
        (["code!="], "abc"),
        ([r"code~^\d"], "ab"),
        ([r"code!~^\d"], "cde"),
    ],
)
def test_keep(items, keep, kept):
    text = (
        "session;item;event;qty;code\n1;a;buy;1,5;1x\n1;b;view;1;2\n1;c;buy;-1;x\n"
        "1;d;buy;1.200,5;\n1;e;cart;2 €;\n"
    )
    if kept:
        assert items(text, keep=keep, quantity_column="none") == [list(kept)]
    else:
        with pytest.raises(InputError, match=r"too few sessions.*fails event!=buy\|view: 4"):
            items(text, keep=keep)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "is empty"),
        ("\n \n", {}, "is empty"),
        ("session,item\n", {}, "is empty"),
        ("session,item\n1,a\n2,b\n", {}, "too few sessions"),
        ("session,thing\n1,a\n1,b\n", {}, "--item_column.*'session', 'thing'"),
        ("foo,bar\n1,a\n1,b\n", {}, "--session_column.*'foo', 'bar'"),
        ("session,sku,product_id\n1,a,b\n", {}, "'sku' or 'product_id'.*--item_column"),
        ("session_id,order_id,item\n1,a,b\n", {}, "--session_column"),
        ("order,item,country,locale\n1,a,b,c\n", {}, "--market_column=none"),
        ("order,item,item\n1,a,b\n", {"item_column": "item"}, "2 or 3"),
        (CLEAN, {"time_column": "when"}, "no column 'when', which --time_column"),
        (CLEAN, {"item_column": "1", "session_column": "1"}, "different column"),
        (CLEAN, {"keep": "price>0"}, "no column 'price', which --keep"),
        (CLEAN, {"keep": "market"}, "--keep cannot read"),
        (CLEAN, {"keep": "market>x"}, "needs a number"),
        (CLEAN, {"keep": "market~("}, "pattern"),
        (CLEAN, {"keep": "market>1"}, "line 2: 'UK'"),
        (CLEAN, {"encoding": "hex"}, "--encoding has no value"),
        (CLEAN, {"file_format": "pdf"}, "Use: parquet"),
        (CLEAN + "\n3,a\n", {}, r"data\.csv, line 8 is broken"),
        (CLEAN + "3,a,UK,extra\n", {}, "line 7 is broken"),
        (CLEAN.replace("1,b,UK", '1,b,"UK'), {}, "line 3 is broken.*quote"),
        ('order,item,note\n1,a,"12 inch\n1,b,"x"\n1,c,y\n', {}, "line 2 is broken.*quote"),
        ('order,item,note\n1,a,"two\nlines"\n1,b\n', {}, "line 4 is broken"),
        (b"session,item\n1,a\n\n1,caf\xe9\n", {}, "line 4.*--encoding"),
        (CLEAN.encode("utf-16"), {}, "--encoding"),
        (b"order,N\xfcmmer\n1,a\n", {"item_column": "Nümmer"}, "--encoding"),
    ],
)
def test_bad_input_names_its_cause(read, text, options, message):
    with pytest.raises(InputError, match=message):
        read(text, **options)


def test_flags_name_columns_by_header_or_number(items):
    assert items("Report\nwho;what\n1;a\n1;b\n", session_column="WHO", item_column="what") == [
        ["a", "b"]
    ]
    assert items("a,1\nb,1\n", session_column="2", item_column="1") == [["a", "b"]]
    assert items("order,item,country\n1,a,UK\n1,b,DE\n", market_column="none") == [["a", "b"]]


def test_a_weak_header_gives_way_to_a_strong_one(items):
    assert items("order,session ID,product,sku\n1,9,Cup,a\n2,9,Pot,b\n") == [["a", "b"]]


def test_encodings(items):
    text = "session,item\n1,café\n1,b\n"
    for encoding in ("cp1252", "utf-16"):
        assert items(text.encode(encoding), encoding=encoding) == [["café", "b"]]
    assert items(b"session,item,d\xe9tail\n1,a,caf\xe9\n1,b,\n \n") == [["a", "b"]]


@pytest.mark.parametrize("size", [1, 7, 30])
def test_blocks_may_end_anywhere(read, items, monkeypatch, size):
    blocks = DataFile.blocks
    monkeypatch.setattr(DataFile, "blocks", lambda file, given=size: blocks(file, given))
    text = 'Title\n\norder,item,note\n1,12" pan,"a\n""b"",\nc"\n\n1,"x,y",5"\n1,"p\nq",\n'
    assert items(text) == [['12" pan', "x,y", "p\nq"]]
    with pytest.raises(InputError, match="line 11 is broken"):
        read(text + "2\n")


def test_limits(read, monkeypatch):
    with pytest.raises(InputError, match="line 3 is longer than the limit"):
        read("session,item\n1,a\n1," + "x" * limits.LINE_CHARACTERS)
    monkeypatch.setattr(limits, "CATALOGUE_ITEMS", 2)
    with pytest.raises(InputError, match="limit of 2 different items"):
        read(CLEAN)


def test_ratings_with_a_decimal_comma(ratings):
    assert ratings("user;item;rating\n1;a;3,5\n2;a;4\n2;b;4,125\n") == [
        ("1", "a", 3.5),
        ("2", "a", 4),
        ("2", "b", 4.125),
    ]
    with pytest.raises(InputError, match=r"line 3.*decimal comma"):
        ratings("user;item;rating\n1;a;3\n2;b;4,125\n")


@pytest.mark.parametrize("bad", ["", "good", "inf", "-Infinity", "NaN", "1e99", "3.5.1"])
def test_a_bad_rating_names_its_line(ratings, bad):
    text = f"Title\nuser,item,rating\n1,a,3\n\n1,,2\n2,a,{bad}\n"
    with pytest.raises(InputError, match=r"data\.csv, line 6"):
        ratings(text)
    assert ratings(text, keep="user=1") == [("1", "a", 3)]


def test_a_missing_file_lists_the_public_sets(tmp_path):
    with pytest.raises(InputError, match=r"no file or folder.*ml-100k"):
        load_ratings(tmp_path / "absent.csv")
