"""Kinds of export that were once misread, each in several forms, and their innocent look-alikes."""

import csv
import datetime
import io
import json
import shlex
import zipfile

import numpy as np
import openpyxl
import py7zr
import pyarrow as pa
import pyarrow.parquet
import pytest

from recsys_jax.errors import InputError
from recsys_jax.readers.formats.table import DataFile
from recsys_jax.readers.loading import load
from recsys_jax.readers.read_options import ReadOptions

FORMS = ["csv", "semicolons", "xlsx", "parquet", "json", "memory"]
EPOCH = datetime.datetime(1970, 1, 1)


def shop(count=80, days=100, start=datetime.datetime(2024, 3, 2, 9, 30)):
    """Each order's number, time, customer and items."""
    rng = np.random.default_rng(count)
    return [
        (
            500 + n,
            start + datetime.timedelta(n * days // count),
            1 + int(rng.integers(30)),
            (210 + rng.choice(25, rng.integers(2, 5), replace=False)).tolist(),
        )
        for n in range(count)
    ]


SHOP = shop()
BASKETS = [list(map(str, items)) for *_, items in SHOP]


def lines(orders=SHOP, **columns):
    """A row for each item. A column is a function of the order, time, customer and item."""
    columns = {"order_id": lambda o, *_: o, "sku": lambda o, t, c, i: i} | columns
    return [
        {name: cell(order, time, customer, item) for name, cell in columns.items() if cell}
        for order, time, customer, items in orders
        for item in items
    ]


def as_csv(rows, separator=",", header=True):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator)
    writer.writerows([rows[0].keys()] * header + [row.values() for row in rows])
    return text.getvalue()


def as_book(rows, header=True):
    book = openpyxl.Workbook()
    for row in [rows[0].keys()] * header + [row.values() for row in rows]:
        book.active.append(list(row))
    return book


def saved(book):
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def source(rows, form="csv"):
    if form in ("csv", "semicolons"):
        return as_csv(rows, "," if form == "csv" else ";")
    if form in ("xlsx", "json"):
        return saved(as_book(rows)) if form == "xlsx" else json.dumps(rows, default=str)
    if form == "memory":
        return pa.Table.from_pylist(rows)
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), stream := io.BytesIO())
    return stream.getvalue()


def seconds(orders=SHOP):
    return [(time - EPOCH).total_seconds() for _, time, *_ in orders]


def cures(read, content):
    with pytest.raises(InputError) as refusal:
        read(content)
    words = shlex.split(str(refusal.value).partition(" give ")[2].rstrip("."))
    return [word.partition("=")[2] for word in words if word.startswith("--date_order=")]


def dated(write, orders=SHOP):
    return lines(orders, date=lambda o, time, *_: write(time))


@pytest.mark.parametrize("pattern", ["%y/%m/%d", "%y-%m-%d", "%y.%m.%d", "%d/%m/%y", "%m-%d-%y"])
@pytest.mark.parametrize(("count", "days"), [(80, 100), (9, 9), (150, 900), (30, 210)])
def test_a_year_of_two_digits_may_stand_first_or_last(read, pattern, count, days):
    orders = shop(count, days, datetime.datetime(2023, 3, 8, 9, 30))
    rows = dated(lambda time: time.strftime(f"{pattern} %H:%M"), orders)
    assert read(source(rows)).times.tolist() == seconds(orders)


def test_one_day_cannot_show_where_its_year_stands(read):
    content = source(dated(lambda time: "24/03/02 09:30"))
    assert cures(read, content) == ["year_first", "day_first"]
    assert set(read(content, date_order="year_first").times) == {seconds()[0]}


HALF_CONVERTED = {
    "shown month first": ("{0.month}/{0.day}/{0.year} 9:30", "%d-%m-%Y 09:30"),
    "shown as typed": ("{0.day}/{0.month}/{0.year} 9:30", "%d-%m-%Y 09:30"),
    "short years": ("{0.month}/{0.day}/{0:%y} 9:30", "%d/%m/%Y 09:30"),
    "dots": ("{0.month}/{0.day}/{0.year} 9:30", "%d.%m.%Y 09:30"),
    "swapped for good": ("{0:%Y-%d-%m} 09:30:00", "%d/%m/%Y 09:30"),
    "of a month-first file": ("{0:%d.%m.%Y} 09:30", "%m/%d/%Y 09:30"),
    "not swapped": ("{0:%Y-%m-%d} 09:30:00", "%d/%m/%Y 09:30"),
}


@pytest.mark.parametrize("kind", HALF_CONVERTED)
@pytest.mark.parametrize("days", [100, 730])
def test_half_converted_dates(read, kind, days):
    converted, left = HALF_CONVERTED[kind]
    orders = shop(80, days, datetime.datetime(2023, 1, 2, 9, 30))
    rows = dated(lambda t: converted.format(t) if t.day <= 12 else t.strftime(left), orders)
    assert read(source(rows)).times.tolist() == seconds(orders)


@pytest.mark.parametrize(("first", "days"), [(1, 14), (11, 18), (12, 9), (5, 20)])
def test_a_short_half_converted_export_is_read_right_or_refused(read, first, days):
    orders = shop(40, days, datetime.datetime(2024, 2, first))
    content = source(dated(lambda t: f"{t:%m/%d/%Y}" if t.day <= 12 else f"{t:%d-%m-%Y}", orders))
    cure = cures(read, content)[0] if first == 1 else None  # Two sure dates are too few.
    assert read(content, date_order=cure).times.tolist() == seconds(orders)


def swapped(time):
    return time.replace(day=time.month, month=time.day)


def test_a_workbook_that_converted_half_its_dates(read):
    rows = dated(lambda t: swapped(t) if t.day <= 12 else t.strftime("%d/%m/%Y %H:%M"))
    assert read(source(rows, "xlsx")).times.tolist() == seconds()


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_dates_that_were_swapped_without_a_trace_are_refused(read, form):
    content = source(dated(lambda time: swapped(time) if time.day <= 12 else time), form)
    mended, as_written = cures(read, content)
    assert read(content, date_order=mended).times.tolist() == seconds()
    assert np.ptp(read(content, date_order=as_written).times) > 300 * 86_400


def test_a_shuffled_year_of_half_converted_dates_is_refused(read):
    orders = shop(120, 364, datetime.datetime(2023, 1, 1))
    rows = dated(lambda t: t.strftime("%m/%d/%Y" if t.day <= 12 else "%d-%m-%Y"), orders)
    content = source([rows[i] for i in np.random.default_rng(0).permutation(len(rows))])
    readings = [read(content, date_order=cure).times.tolist() for cure in cures(read, content)]
    assert seconds(orders) in readings


def test_two_systems_may_each_have_their_order(read):
    rows = dated(lambda t: t.strftime("%m/%d/%Y %H:%M" if t.day % 2 else "%d-%m-%Y %H:%M"))
    assert read(source(rows)).times.tolist() == seconds()


@pytest.mark.parametrize("pattern", ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%y", "%Y-%m-%d"])
def test_sparse_trade_keeps_its_dates(read, pattern):
    rng = np.random.default_rng(0)
    weekly = [7 * np.arange(weeks) + first for weeks in (6, 30, 120) for first in (0, 40, 300)]
    scattered = [np.sort(rng.choice(days, 14, replace=False)) for days in [40, 200, 365, 900] * 4]
    for days in weekly + scattered:
        start = datetime.datetime(2022, 1, 3)
        orders = [(n, start + datetime.timedelta(int(d)), 1, [1, 2]) for n, d in enumerate(days)]
        rows = dated(lambda time: time.strftime(pattern), orders)
        assert read(source(rows, "memory")).times.tolist() == seconds(orders)


def test_the_first_of_each_month_is_not_taken_for_twelve_days(read):
    orders = [(n, datetime.datetime(2024, n, 1), 1, [1, 2]) for n in range(1, 13)]
    assert read(source(dated(str, orders))).times.tolist() == seconds(orders)
    assert read(source(dated(lambda time: f"{time:%d/%m/%Y}", orders))).times is None


@pytest.mark.parametrize(
    ("write_time", "placeholder"),
    [
        (str, "1753-01-01 00:00:00"),
        (str, "0001-01-01 00:00:00"),
        (str, "9999-12-31 23:59:59"),
        (str, "1969-12-31 19:00:00"),
        (str, "2000-01-01"),
        (str, "0000-00-00"),
        (str, "1858-11-17"),
        (lambda time: f"{time:%d/%m/%Y %H:%M}", "00/01/1900"),
        (lambda time: f"{time:%m/%d/%Y %H:%M}", "12/30/1899"),
        (lambda time: f"{time:%d.%m.%y %H:%M}", "01.01.70 01:00"),
        (lambda time: f"{time:%y/%m/%d %H:%M}", "70/01/01 00:00"),
        (lambda time: time, EPOCH),
        (lambda time: int((time - EPOCH).total_seconds()), 0),
        (lambda time: int((time - EPOCH).total_seconds()), 253402300799),
        (lambda time: int(f"{time:%Y%m%d%H%M}"), 0),
        (lambda time: int(f"{time:%Y%m%d%H%M}"), 175301010000),
        (lambda time: (time - EPOCH).total_seconds() / 86_400 + 25_569, 0),
        (lambda time: (time - EPOCH).total_seconds() / 86_400 + 25_569, 25_569),
    ],
)
def test_a_placeholder_is_a_missing_date(read, write_time, placeholder):
    rows = lines(date=lambda order, time, *_: write_time(time) if order % 5 else placeholder)
    expected = np.where(np.arange(80) % 5, seconds(), np.nan)
    np.testing.assert_array_equal(read(source(rows, "memory")).times, expected)


def test_old_orders_and_new_years_day_are_dates(read):
    days = [(2009, 6, 3), (2023, 12, 31), (2024, 1, 1), (2024, 5, 5)]
    orders = [(n, datetime.datetime(*day), 1, [1, 2]) for n, day in enumerate(days)]
    assert read(source(dated(str, orders))).times.tolist() == seconds(orders)


def customers_of(data):
    return [None if c < 0 else data.customer_ids[c].as_py() for c in data.customers]


@pytest.mark.parametrize(
    ("guest", "spell"),
    [
        (0, int),
        (0, lambda c: 17_800 + c),
        (-1, int),
        ("0.0", lambda c: f"{c}.0"),
        ("00000", "{:05}".format),
        ("0", "c{}@example.com".format),
        ("Guest", "C{}".format),
        ("WALK-IN CUSTOMER", "Person {}".format),
        ("Laufkunde", str),
    ],
)
def test_guests_are_no_customer(read, guest, spell):
    content = source(lines(customer_id=lambda o, t, c, i: spell(c) if o % 3 else guest))
    assert [c is None for c in customers_of(read(content))] == [not o % 3 for o, *_ in SHOP]
    assert None not in customers_of(read(content, guest_ids="none"))


def test_guests_can_be_named_and_share_no_session(read):
    content = source(lines(customer=lambda o, t, c, i: c if o % 3 else 77, day=lambda *_: 1))
    assert customers_of(read(content)).count("77") == 27  # One large customer is no guest.
    assert customers_of(read(content, guest_ids="77")).count(None) == 27
    by_day = read(content, session_column="customer+day", guest_ids="77")
    assert "77+1" not in by_day.session_ids.to_pylist()


@pytest.mark.parametrize("numbering", ["at random", "by popularity", "by first appearance"])
@pytest.mark.parametrize("seed", range(4))
def test_research_data_may_count_from_zero(read, numbering, seed):
    rng, table = np.random.default_rng(seed), {"session": np.arange(3000) // 3}
    for name, repeats in (("user", 3), ("item", 1)):
        weights = np.ones(60) if numbering == "at random" else np.arange(1.0, 61) ** -1.3
        ids = rng.choice(60, 3000 // repeats, p=weights / weights.sum()).repeat(repeats)
        first_seen = pa.array(ids).dictionary_encode().indices
        table[name] = first_seen if numbering == "by first appearance" else ids
    data = read(table | {"quantity": np.ones(3000)})
    assert len(data.sessions.items) == 3000 and "0" in customers_of(data)


@pytest.mark.parametrize("other", ["email", "customer_id", "customer.id", "Customer Name"])
@pytest.mark.parametrize("staff", [lambda o: 900 + o % 3, lambda o: 900 if o % 2 else None])
def test_staff_are_no_customers(read, other, staff):
    rows = lines(user_id=lambda o, *_: staff(o), **{other: lambda o, t, c, i: f"c{c}@example.com"})
    assert customers_of(read(source(rows))) == [f"c{c}@example.com" for _, _, c, _ in SHOP]


def test_a_user_who_is_the_customer_stays(read):
    rows = lines(user_id=lambda o, t, c, i: c, email=lambda o, t, c, i: f"c{c}@example.com")
    assert customers_of(read(source(rows))) == [str(c) for _, _, c, _ in SHOP]


@pytest.mark.parametrize("who", ["household_id", "Account No", "Sell-to Customer No.", "HSHD_NUM"])
def test_more_headers_of_customers_and_times(read, who):
    data = read(source(lines(**{who: lambda o, t, c, i: c, "Posting Date": lambda o, t, *_: t})))
    assert customers_of(data) == [str(c) for _, _, c, _ in SHOP]
    assert data.times.tolist() == seconds()


def with_refunds(header="quantity", minus=-1, own_id=True):
    rows = lines(**{header: lambda *_: "1" if isinstance(minus, str) else 1})
    back = [row | {"order_id": row["order_id"] + 900 * own_id, header: minus} for row in rows[:60]]
    return back + rows


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("own_id", [True, False])
def test_refunds_are_no_orders(items, form, own_id):
    assert items(source(with_refunds(own_id=own_id), form)) == BASKETS


@pytest.mark.parametrize(
    ("header", "minus"),
    [("Menge", "-1,000"), ("Qty", "(2)"), ("Lineitem quantity", "1-"), ("Quantité", "\u22121")],
)
def test_refunds_however_they_are_written(items, header, minus):
    content = source(with_refunds(header, minus))
    assert items(content) == BASKETS
    assert len(items(content, quantity_column="none")) > len(BASKETS)


def test_a_ledger_of_negative_sales_loses_nothing(read):
    data = read(source(lines(quantity=lambda *_: -1)))
    assert len(data.sessions) == 80 and "mostly negative" in data.warnings[0]


def packed(*parts):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for number, part in enumerate(parts):
            archive.writestr(f"export {number}", part)
    return stream.getvalue()


@pytest.mark.parametrize("form", ["csv", "xlsx", "parquet", "json"])
@pytest.mark.parametrize("cuts", [[(0, 150), (100, None)], [(0, None)] * 2, [(0, 91), (91, None)]])
def test_rows_in_two_parts_count_once(items, form, cuts):
    orders = [(o, t, c, [*basket, basket[0]]) for o, t, c, basket in SHOP]
    rows = dated(str, orders)
    content = packed(*(source(rows[slice(*cut)], form) for cut in cuts))
    assert items(content) == [[*basket, basket[0]] for basket in BASKETS]


def test_overlap_of_joined_files_and_of_lists(items):
    rows = lines()
    assert items(as_csv(rows[:150]) + as_csv(rows[100:])) == BASKETS
    records = [{"created_at": str(time), "items": basket} for _, time, _, basket in SHOP]
    assert items(packed(json.dumps(records[:50]), json.dumps(records[40:]))) == BASKETS


def test_parts_that_share_sessions_need_not_overlap(read):
    rng = np.random.default_rng(0)
    rows = [{"session": n // 6, "item": rng.integers(12)} for n in range(600)]
    assert len(read(packed(as_csv(rows[::2]), as_csv(rows[1::2]))).sessions.items) == 600


@pytest.mark.parametrize("name", ["Basket", "Item", "Gift Card,Order", "Product"])
@pytest.mark.parametrize("row", [0, 17])
@pytest.mark.parametrize("form", ["csv", "xlsx"])
def test_a_product_named_like_a_header(items, name, row, form):
    rows = lines(sku=lambda o, t, c, i: f"Bun {i}", day=lambda o, t, *_: f"{t:%d.%m.%Y}")
    rows[row]["sku"] = name
    content = as_csv(rows, ";", header=False) if form == "csv" else saved(as_book(rows, False))
    found = items(content, session_column="1", item_column="2")
    assert [item for basket in found for item in basket] == [one["sku"] for one in rows]


def test_a_row_of_numbers_is_no_repeated_header(items):
    assert items("1,2\n1,5\n", session_column="1", item_column="2") == [["2", "5"]]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("header", ["Lineitem name", "Description"])
def test_a_blank_id_takes_the_name(items, form, header):
    def sku(order, time, customer, item):  # One product got its id only later.
        return None if item % 4 == 0 or (item == 213 and order < 540) else f"T{item}"

    content = source(lines(sku=sku, **{header: lambda o, t, c, i: f"Tea {i}"}), form)
    expected = [[f"T{i}" if i % 4 else f"Tea {i}" for i in basket] for *_, basket in SHOP]
    assert items(content) == items(content, item_column="sku") == expected


def test_a_blank_id_far_down_takes_the_name_but_a_blank_brand_does_not(items, monkeypatch):
    blocks = DataFile.blocks
    monkeypatch.setattr(DataFile, "blocks", lambda file, size=900: blocks(file, size))
    rows = lines(product_name=lambda o, t, c, i: f"Tea {i}", brand=lambda o, t, c, i: i % 3)
    rows[-1] |= {"sku": "", "product_name": "Gift box", "brand": ""}
    assert items(source(rows))[-1][-1] == "Gift box"
    assert "Gift box" not in items(source(rows), item_column="brand")[-1]


@pytest.mark.parametrize("order", ["order_id", "id", "Number", "Order", "Invoice No"])
@pytest.mark.parametrize("unpaid", ["", "pending", None])
def test_a_payment_is_no_order(items, order, unpaid):
    def payment(number, *_):
        return f"pay{9999 - number}" if number % 4 or unpaid is None else unpaid

    rows = lines(**{"order_id": None, "transaction_id": payment} | {order: lambda o, *_: o})
    assert items(source(rows)) == BASKETS


def test_unpaid_lists_stay_and_a_tills_transaction_is_an_order(items):
    records = [{"transaction_id": o if o % 4 else None, "items": b} for o, _, _, b in SHOP]
    assert items(json.dumps(records)) == BASKETS
    rows = lines(order_id=None, transaction_id=lambda o, *_: o, id=lambda o, t, c, i: 1000 * o + i)
    assert items(source(rows)) == BASKETS


def test_an_id_of_each_sold_line_is_no_order(items):
    rows = "Transaction ID,Order ID,SKU\n71,1,a\n72,1,b\n73,2,a\n74,2,c\n"
    assert items(rows) == [["a", "b"], ["a", "c"]]


@pytest.mark.parametrize(
    "cell",
    [
        "{n}\xd7 {name}",
        "{n} x {name}",
        "{name} \xd7 {n}",
        "{name} x{n}",
        "{name} ({n})",
        "{name} (Qty: {n})",
        "name:Green tea|product_id:0|sku:{name}|quantity:{n}|total:8.00",
    ],
)
@pytest.mark.parametrize("separator", [";", None])
def test_quantities_in_the_item_cell(items, cell, separator):
    def written(order, time, customer, item):
        return cell.format(n=1 + (order + item) % 3, name=f"Tea {item}")

    rows = lines(sku=written)
    if separator:
        rows = [
            {"order": o, "items": "; ".join(written(o, t, c, i) for i in b)} for o, t, c, b in SHOP
        ]
    expected = [[f"Tea {item}" for item in basket] for basket in BASKETS]
    assert items(source(rows), item_separator=separator) == expected


def test_counted_items_with_commas_refunds_and_bare_ones(items):
    text = 'order,items\n1,"2\xd7 Cap - Blue, Large, 1\xd7 Mug"\n2,"-1\xd7 Mug, -1\xd7 Pot"\n'
    assert items(text, item_separator=",") == [["Cap - Blue, Large", "Mug"]]
    text = "order,items\n1,2 x Tea;Mug;3 x Pot\n2,Tea;2 x Mug;Pot\n"
    assert items(text, item_separator=";") == [["Tea", "Mug", "Pot"]] * 2


def test_sizes_and_packs_are_no_quantities(items):
    for names in (
        ["4 x 6 Frame", "5 x 7 Frame"],
        ["Phone X1", "Phone X2"],
        ["6 x Cola", "Cola", "1 x 2 Brick", "Vase (1)"],
    ):
        assert items({"items": [names]}) == [names]


def test_a_cell_that_packs_several_items_is_refused(items):
    with pytest.raises(InputError, match=r"pack several fields.*--item_column"):
        items("order,item\n1,sku:a|quantity:1;sku:b|quantity:2\n1,sku:c|quantity:1\n")


@pytest.mark.parametrize("spell", [int, lambda i: i - 209, "T{}".format])
@pytest.mark.parametrize("form", ["csv", "json"])
def test_a_deleted_product_is_no_item(items, spell, form):
    orders = [(o, t, c, [*basket, *[0] * (o % 2)]) for o, t, c, basket in SHOP]
    content = source(lines(orders, sku=lambda o, t, c, i: i and spell(i), qty=lambda *_: 1), form)
    assert items(content) == [[str(spell(item)) for item in basket] for *_, basket in SHOP]
    assert items(content, deleted_items="none")[1][-1] == "0"


@pytest.mark.parametrize("error", ["#SPILL!", "#CALC!", "#FIELD!"])
def test_a_workbook_with_a_newer_error(items, error):
    book = as_book(lines(total=lambda *_: 1))
    book.active["C5"], book.active["C5"].data_type = error, "e"
    assert items(saved(book)) == BASKETS


@pytest.mark.parametrize("state", ["hidden", "veryHidden", "a macro's"])
def test_a_hidden_sheet_is_no_rival(items, state):
    book = as_book(lines())
    book.copy_worksheet(book.active).sheet_state = state.replace("a macro's", "veryHidden")
    content = saved(book)
    if state == "a macro's":  # It has a name, and no file.
        with (
            zipfile.ZipFile(io.BytesIO(content)) as old,
            zipfile.ZipFile(s := io.BytesIO(), "w") as new,
        ):
            for name in old.namelist():
                new.writestr(name, old.read(name).replace(b'r:id="rId2"', b'r:id=""'))
        content = s.getvalue()
    assert items(content) == BASKETS


@pytest.mark.parametrize("hidden_names", [False, True])
def test_a_password_is_no_damage(read, hidden_names):
    with py7zr.SevenZipFile(
        s := io.BytesIO(), "w", password="x", header_encryption=hidden_names
    ) as z:
        z.writestr(as_csv(lines()), "orders.csv")
    with pytest.raises(InputError, match="has a password"):
        read(s.getvalue())


def test_describe_shows_what_was_set_aside(cli, write, tmp_path):
    rows = lines(
        customer_id=lambda o, t, c, i: c if o % 3 else "Guest",
        date=lambda o, t, *_: t if o % 5 else EPOCH,
        quantity=lambda *_: 1,
    )
    path = write(as_csv([*rows, rows[0] | {"quantity": -1}]))
    status, out, _ = cli("describe", f"--data={path}", f"--out={tmp_path / 'run'}")
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["customers"] == len({c for o, _, c, _ in SHOP if o % 3})
    assert (summary["sessions_without_customer"], summary["first_day"]) == (27, "2024-03-03")
    assert status == 0 and all(word in out for word in ("refund", "any guest", "1970-01-01"))


def test_loaded_data_warns_of_sorted_ids_in_one_market(read):
    rng = np.random.default_rng(0)
    baskets = [rng.choice(99, 4, replace=False) for _ in range(4000)]
    baskets[:1000] = map(np.sort, baskets[:1000])
    (warning,) = read({"items": baskets, "market": ["SE"] * 1000 + ["DE"] * 3000}).warnings
    assert warning.startswith("In SE, 100%") and "sorted by id" in warning


def test_the_real_misreads(real_data):
    folder = real_data / "misreads"
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        data = load(folder / name, ReadOptions(**expected["flags"])).data
        days = np.array([np.nanmin(data.times), np.nanmax(data.times)]).astype("datetime64[s]")
        found = data.summary() | {"first": str(days[0])[:10], "last": str(days[1])[:10]}
        if "customers" in expected:
            found["customers"] = len({*customers_of(data)} - {None})
        assert all(found[key] == expected[key] for key in found.keys() & expected.keys()), name


def test_overlapping_parts_may_differ_in_status_and_seconds(items):
    def export(status, pattern, orders):
        late = datetime.timedelta(seconds=17)
        return as_csv(lines(orders, time=lambda o, t, *_: f"{t + late:{pattern}}", status=status))

    early = export(lambda o, *_: "paid" if o < 545 else "open", "%Y-%m-%d %H:%M:%S", SHOP[:50])
    late = export(lambda *_: "paid", "%d/%m/%Y %H:%M", SHOP[40:])
    assert items(packed(early, late), keep="status=paid") == BASKETS


def test_names_and_quantities_under_other_headers(items):
    other = {"Färg": lambda o, t, c, i: "red", "Benämning": lambda o, t, c, i: f"Te {i}"}
    rows = lines(sku=lambda o, t, c, i: i if i % 4 else "", QtyShipped=lambda *_: 1, **other)
    rows.append(rows[0] | {"QtyShipped": -1})
    assert items(source(rows)) == [[str(i) if i % 4 else f"Te {i}" for i in b] for *_, b in SHOP]


def test_one_odd_id_among_text_is_an_item(items):
    basket = [*"abcdefghijkl", "-1", "0"]
    assert items({"items": [basket]}) == [basket]


def test_a_rare_zero_among_a_shops_scattered_ids(items):
    rows = lines(sku=lambda o, t, c, i: 13 * (i - 208), qty=lambda *_: 1)
    assert items(source([*rows, rows[0] | {"sku": 0}])) == items(source(rows))


def test_counted_items_suggest_their_separator(cured):
    rows = [
        {"order": o, "products": ", ".join(f"{1 + o % 2}\xd7 T{i}" for i in b)}
        for o, _, _, b in SHOP
    ]
    found = cured(source(rows), "--item_separator=,")
    assert found == sorted([f"T{item}" for item in basket] for basket in BASKETS)


@pytest.mark.parametrize("pattern", ["%y%m%d", "%d%m%y", "%y-%b-%d", "%d-%b-%y"])
def test_two_digit_years_without_marks_or_beside_a_months_name(read, pattern):
    found = read(as_csv(dated(lambda time: time.strftime(pattern)))).times
    assert found.tolist() == [one // 86400 * 86400 for one in seconds()]


def test_six_digits_that_are_ranks_or_months_keep_their_order(read):
    for number in (lambda o: 99_700 + o, lambda o: 201_101 + (o - 500) // 7):
        found = read(as_csv(lines(time=lambda o, *_, number=number: number(o)))).times
        assert found.tolist() == [number(order) for order, *_ in SHOP]


def test_whole_years_of_swapped_dates_show_in_the_order_of_the_rows(read):
    orders = shop(120, 730, datetime.datetime(2023, 1, 1))
    content = as_csv(dated(lambda t: t.strftime("%Y-%m-%d" if t.day > 12 else "%Y-%d-%m"), orders))
    assert read(content, date_order=cures(read, content)[0]).times.tolist() == seconds(orders)


@pytest.mark.parametrize("spell", ["{}", "c{}@example.org"])
def test_a_word_among_numbers_or_addresses_is_a_guest(read, spell):
    data = read(as_csv(lines(customer_id=lambda o, t, c, i: spell.format(c) if o % 2 else "散客")))
    assert (data.persons < 0).tolist() == [order % 2 == 0 for order, *_ in SHOP]


def test_guests_among_customers_who_are_numbered_as_they_come(read):
    seen = {}
    rows = lines(customer_id=lambda o, t, c, i: o % 4 // 3 and seen.setdefault(c, len(seen) + 1))
    assert np.count_nonzero(read(as_csv(rows)).persons < 0) == 60


def test_an_id_with_many_names_is_no_product(items):
    named = {"product_name": lambda o, t, c, i: f"Tea {i}"}
    found = items(as_csv(lines(sku=lambda o, t, c, i: i if i % 4 else "NULL", **named)))
    assert found == [[i if int(i) % 4 else f"Tea {i}" for i in basket] for basket in BASKETS]
    for first, gone in ((210, 0), (212, 3)):  # The first numbers its products from 0.
        rows = lines(sku=lambda o, t, c, i, first=first: max(0, i - first), **named)
        assert len({item for basket in items(as_csv(rows)) for item in basket}) == 25 - gone


def test_numbered_titles_beside_a_quantity_are_names(items):
    rows = lines(sku=lambda o, t, c, i: f"Saga {i // 3} ({1 + i % 3})", quantity=lambda *_: 1)
    assert len({item for basket in items(as_csv(rows)) for item in basket}) == 25


@pytest.mark.parametrize(
    ("scale", "stray"),
    [([1] * 12 + [2] * 5 + [3, 3, 4, 5], 99), ([-2, -1, 0, 1, 2], -9), ([0, 1], -99)],
)
def test_a_stray_rating_beside_a_skewed_or_signed_scale(ratings, scale, stray):
    rows = [{"user": n, "item": n % 9, "rating": value} for n, value in enumerate(scale * 20)]
    assert len(ratings(as_csv(rows))) == len(rows)
    with pytest.raises(InputError, match=f"the rating is {stray} in 1 of"):
        ratings(as_csv([*rows, {"user": 1, "item": 7, "rating": stray}]))


@pytest.mark.parametrize("pairs", [[("196", "242")], [("1", "2"), ("3", "4")]])
def test_a_few_pairs_have_no_header(ratings, pairs):
    assert [one[:2] for one in ratings("".join(f"{u},{i}\n" for u, i in pairs))] == pairs


@pytest.mark.parametrize("header", ["rated_at", "Review Date", "Date Rated"])
def test_the_latest_rating_is_found_under_other_headers(ratings, header):
    content = f"user,item,rating,{header}\na,x,5,2024-03-02\na,x,1,2023-01-20\nb,x,3,2023-01-20\n"
    assert ratings(content) == [("a", "x", 5), ("b", "x", 3)]


def test_overlap_of_long_visits_and_of_a_part_without_hours(items):
    visits = lines(order_id=None, session_id=lambda o, *_: o % 5, time=lambda o, t, *_: str(t))
    flags = {"session_column": "session_id"}
    found = items(packed(as_csv(visits[:140]), as_csv(visits[110:])), **flags)
    assert found == items(as_csv(visits), **flags)
    days = dated(lambda time: time.date().isoformat(), SHOP[40:])
    assert items(packed(as_csv(dated(str, SHOP[:50])), as_csv(days))) == BASKETS
