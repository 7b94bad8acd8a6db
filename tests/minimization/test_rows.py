"""Which rows `minimize` keeps, of exports as shops make them."""

import datetime
import json
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from made_up_exports import (
    HEADER,
    between,
    counts_in,
    date,
    everything_in,
    kept,
    order,
    run,
    shop,
    warned,
    write,
)

import recsys_jax as rj
from recsys_jax.datasets.calendar_days import day_of_iso, last_regular_day
from recsys_jax.minimization import cut_off
from recsys_jax.readers.kept_folder import KeptFolder


def test_the_kept_rows_keep_their_text_and_the_input_is_unchanged():
    rows = shop()
    rows += [["LONG", date(119), "CUST001", "UK", f"q{i}", "1", ""] for i in range(100)]
    rows += [["", date(119), "", "UK", "p1", "1", "no id"], ["X", date(118), "", "UK", "", "1", ""]]
    before = Path(write("in.csv", rows)).read_bytes()
    receipt = run("in.csv", keep_days=30)
    assert kept("out") == between(rows, 90, 120)
    assert (receipt["cut_off"], receipt["as_of"]) == (date(90), date(120))
    assert receipt["dropped_rows"] == {"expired": len(between(rows, 0, 90))}
    assert Path("in.csv").read_bytes() == before
    assert sorted(map(str, Path().iterdir())) == ["in.csv", "out"]
    run("in.csv", "earlier", keep_days=10, as_of=date(50))
    assert kept("earlier") == between(rows, 40, 120)


@pytest.mark.parametrize("seed", range(2))
def test_monthly_runs_count_nothing_twice_and_name_nobody_who_is_gone(seed):
    rows, rng = shop(seed), random.Random(seed)
    forgotten = rng.sample(sorted({row[2] for row in rows}), 5)
    Path("forget.txt").write_text("\r\n".join(forgotten), encoding="utf-8-sig")
    others = [row for row in rows if row[2] not in forgotten]
    policy = {"keep_days": 25, "aggregate": True, "forget": "forget.txt"}
    for least in (1, 3):
        last = None
        for end in (60, 90, 120):
            export = write("in.csv", between(rows, rng.randint(0, end - 30) if last else 0, end))
            out = f"{least}-{end}"
            run(export, out, previous=last, as_of=date(end), min_customers=least, **policy)
            assert sorted(kept(out)) == sorted(between(others, end - 25, end))
            text, stay = everything_in(last := out), {cell for row in kept(out) for cell in row}
            assert [
                c for row in rows for c in (row[0], row[2]) if c not in stay and c in text
            ] == []
    run(write("in.csv", rows), "once", min_customers=1, **policy)
    assert pq.read_table("1-120/aggregate.parquet") == pq.read_table("once/aggregate.parquet")
    assert sum(counts_in("once").values()) == len(between(others, 0, 95))
    baskets = {}
    for name, _, customer, market, item, *_ in others:
        baskets.setdefault((name, customer, market), {None}).add(item)
    for entry in pq.read_table("3-120/aggregate.parquet").to_pylist():
        both = {entry["item"], entry["later_item"]}
        buyers = {
            c for (_, c, m), items in baskets.items() if m == entry["market"] and both <= items
        }
        assert len(buyers) >= 3


def test_the_cut_off_never_moves_back_and_the_policy_carries_on():
    rows = shop()
    run(write("in.csv", rows), "a", keep_days=20, aggregate=True)
    receipt = run("in.csv", "b", previous="a", keep_days=60)
    assert (receipt["cut_off"], kept("b")) == (date(100), kept("a"))
    assert receipt["dropped_rows"]["skipped: before the last cut-off"] == len(between(rows, 0, 100))
    assert Path("b/aggregate.parquet").read_bytes() == Path("a/aggregate.parquet").read_bytes()
    with pytest.raises(rj.InputError, match="--min_customers=3"):
        run("in.csv", "c", previous="a", min_customers=5)


def test_a_session_in_two_exports_is_whole_and_a_changed_order_is_replaced():
    old = between(shop(), 100, 120)
    first = [["S", f"{date(119)} 23:58:00", "CUST1", "UK", item, "1", ""] for item in "ab"]
    second = [["S", f"{date(120)} 00:02:00", "CUST1", "UK", item, "1", ""] for item in "ac"]
    redated = [[row[0], date(120), *row[2:]] for row in old if row[0] == "ORD0350"]
    cancelled = [[*row[:6], "cancelled"] for row in old if row[0] == "ORD0352"]
    reading = rj.ReadOptions(keep=["note!=cancelled"])
    run(write("a.csv", old + first), "a", reading, keep_days=60)
    run(write("b.csv", second + redated + cancelled), "b", previous="a")
    stay = [row for row in old if row[0] not in ("ORD0350", "ORD0352")]
    assert kept("b") == stay + first + second + redated
    reused = [["ORD0350", date(125), "CUST999", "UK", item, "1", ""] for item in "xy"]
    reused += [["ORD0350", date(125), "CUST999", "France", item, "1", ""] for item in "xy"]
    with pytest.raises(rj.InputError, match="used again"):
        run(write("c.csv", reused), "c", previous="a")
    run("c.csv", "c", rj.ReadOptions(session_column="order_id+date:day"), previous="a")
    assert kept("c") == kept("a") + reused


def test_orders_that_come_again_under_another_id_or_market_are_not_doubled():
    rows = [[row[0].removeprefix("ORD"), *row[1:]] for row in shop()]
    run(write("a.csv", between(rows, 0, 90)), "a", keep_days=30)
    no_zeros = [[row[0].lstrip("0"), *row[1:]] for row in rows]
    renamed = [[*row[:3], row[3].replace("UK", "GB"), *row[4:]] for row in rows]
    with pytest.raises(rj.InputError, match="count twice"):
        run(write("b.csv", no_zeros), "b", previous="a")
    run(write("b.csv", renamed), "c", previous="a", keep_days=60)
    assert kept("c") == between(renamed, 60, 120)
    run(write("b.csv", between(no_zeros, 90, 120)), "b", previous="a", keep_days=60)
    assert kept("b") == kept("a") + between(no_zeros, 90, 120)


def test_times_that_would_expire_orders_early_do_not_pass_in_silence(monkeypatch):
    rows = [[row[0], "{2}{1}{0}".format(*row[1][:10].split("-")), *row[2:]] for row in shop()]
    with pytest.raises(rj.InputError, match="small numbers"):
        run(write("in.csv", rows), keep_days=30)
    assert not run(write("in.csv", shop()), None, keep_days=30)["warnings"]
    late = [[f"L{day}", date(day), "CUST001", "UK", "p1", "1", ""] for day in (131, 143, 154)]
    assert run(write("in.csv", shop() + late), None, keep_days=30)["orders"]["kept"] == 93
    monkeypatch.setattr(cut_off, "today", lambda: day_of_iso(date(119)))
    with pytest.raises(rj.InputError, match="35 days early"):
        run("in.csv", keep_days=30)
    assert run("in.csv", keep_days=30, as_of=date(120))["orders"]["kept"] == 93


def test_rows_without_an_id_or_a_date_are_neither_lost_nor_doubled():
    rows = between(shop(), 60, 120)
    odd = [
        ["", date(61), "CUST900", "UK", "p1", "1", "expires"],
        ["", date(118), "CUST901", "UK", "p1", "1", ""],
        ["", "", "", "UK", "p2", "1", "no date"],
        ["UNDATED", "", "CUST902", "UK", "p2", "1", ""],
        ["", "", "", "", "", "", "total: 12"],
    ]
    write("in.csv", [*rows, *odd, HEADER, [""] * 7])
    receipt = run("in.csv", "a", keep_days=30)
    assert kept("a") == between(rows, 90, 120) + odd[1:]
    assert warned(receipt, "3 kept rows have no date")
    run("in.csv", "b", previous="a")
    assert kept("b") == kept("a")
    assert run("in.csv", "c", keep_days=30, undated="drop")["dropped_rows"]["undated"] == 3


def test_left_out_rows_are_counted_and_first_lines_leave_their_cells_behind():
    rows = between(shop(), 100, 120)
    for i, row in enumerate(rows):
        row[5] = "0" if i % 4 == 0 else "1"
    first_lines = [
        ["", "", "", "", *row[4:]] if i and rows[i - 1][0] == row[0] else row
        for i, row in enumerate(rows)
    ]
    reading = rj.ReadOptions(keep=["quantity>0", "customer_id!=CUST036"])
    receipt = run(write("in.csv", first_lines), reading=reading, keep_days=99, market="uk")
    uk = [row for row in rows if row[3] == "UK"]
    assert receipt["dropped_rows"]["in another market"] == len(rows) - len(uk)
    assert receipt["dropped_rows"]["fails quantity>0"] == sum(row[5] == "0" for row in uk)
    assert "CUST036" not in everything_in("out")
    wanted = [row for row in uk if row[5] == "1" and row[2] != "CUST036"]
    expected = rj.load_sessions(write("expected.csv", wanted))
    assert rj.load_sessions("out").fingerprint() == expected.fingerprint()


@pytest.mark.parametrize(
    ("dates", "flags", "words"),
    [
        (["2098-03-05"], [], "--as_of=2024-04-30"),
        ([date(150)], [], "after a long gap"),
        ([], ["--as_of=2098-03-05"], "Every order would expire"),
        (["2098-03-05"], ["--as_of=2034-04-30"], "Every order would expire"),
        ([], ["--as_of=01/02/2024"], "a date such as"),
        ([], ["--time_column=none"], "No dates"),
        ([], ["--forget="], "is empty"),
        ([], ["--forget=missing.txt"], "missing.txt"),
        ([], ["--previous=."], "--previous"),
        ([], ["--market=Spain"], "no market"),
    ],
)
def test_what_would_expire_the_wrong_orders_stops_it(cli, dates, flags, words):
    write("in.csv", shop() + [["Z", day, "CUST001", "UK", "p1", "1", ""] for day in dates])
    out = Path.cwd().with_name(Path.cwd().name + "-out")
    status, _, errors = cli("minimize", "--data=in.csv", "--keep_days=30", f"--out={out}", *flags)
    assert (status, words in errors, out.exists()) == (2, True, False), errors


@pytest.mark.parametrize(
    ("days", "last"),
    [
        ([*range(30), 200], 29),
        ([-20_000, *range(300), 340, 370, 400], 299),
        ([*range(1000), *range(1021, 1035)], 1034),  # A shop that was closed for three weeks.
        ([0, 45, 90], 90),
        ([7], 7),
    ],
)
def test_strays_are_told_from_a_pause(days, last):
    assert last_regular_day(np.array(days)) == last


def test_ambiguous_dates_stop_it_but_not_in_the_rows_that_it_kept():
    rows = [
        [row[0], "{2}/{1}/{0}".format(*row[1][:10].split("-")), *row[2:]] for row in shop(0, 99)
    ]
    with pytest.raises(rj.InputError, match="--date_order"):
        run(write("few.csv", rows[:40]), keep_days=5)
    run(write("in.csv", rows), keep_days=5)
    assert (
        rj.load_sessions("out").times.min()
        == datetime.datetime(2024, 4, 4, tzinfo=datetime.UTC).timestamp()
    )


def test_parquet_keeps_its_types_and_no_dictionary_names_those_who_are_gone():
    table = pa.table(list(zip(*shop(), strict=True)), names=HEADER)
    table = table.set_column(1, "date", table["date"].cast(pa.timestamp("ms")))
    table = table.set_column(2, "customer_id", table["customer_id"].dictionary_encode())
    pq.write_table(table, "in.parquet")
    run("in.parquet", "a", keep_days=30, aggregate=True)
    Path("forget.txt").write_text("CUST002")
    run("in.parquet", "b", previous="a", forget="forget.txt")
    assert pq.read_schema("b/aggregate.parquet").metadata == {b"format_version": b"1"}
    expected = [row for row in table.to_pylist() if str(row["date"]) >= date(90)]
    assert pq.read_table("b/kept.parquet").to_pylist() == expected
    assert "CUST001" not in everything_in("b")


def test_parquet_whose_text_is_stored_as_views():
    table = pa.table(list(zip(*shop(), strict=True)), names=HEADER)
    try:
        pq.write_table(table.cast(pa.schema(dict.fromkeys(HEADER, pa.string_view()))), "in.parquet")
    except pa.ArrowNotImplementedError:
        pytest.skip("this pyarrow writes no views")
    run("in.parquet", keep_days=30)
    rows = pq.read_table("out/kept.parquet").to_pylist()
    assert [list(row.values()) for row in rows] == between(shop(), 90, 120)
    assert len(rj.load_sessions("in.parquet").sessions) > len(rj.load_sessions("out").sessions)


@pytest.mark.parametrize("shape", ["jsonl", "wide", "cell"])
def test_an_order_on_one_row(shape):
    orders = [(f"o{i}", date(i), f"c{i % 7}", ["ab"[i % 2], "cde"[i % 3]]) for i in range(60)]
    header, reading = HEADER[:3], rj.ReadOptions(item_separator="|" if shape == "cell" else None)
    if shape == "jsonl":
        orders[58][3].clear()
        lines = (dict(zip([*header, "items"], one, strict=True)) for one in orders)
        Path("in").write_text("\n".join(map(json.dumps, lines)))
    elif shape == "wide":
        write("in", [[*o[:3], *o[3]] for o in orders], [*header, "Item 1", "Item 2"])
    else:
        write("in", [[*o[:3], "|".join(o[3])] for o in orders], [*header, "items"])
    run("in", "a", reading, keep_days=20, aggregate=True, min_customers=1)
    receipt = run("in", "b", previous="a", keep_days=10, confirm=True)
    assert (receipt["rows"]["kept"], receipt["rows"]["folded"]) == (10, 10)
    assert receipt["aggregate"]["events_added"] == 20
    data = rj.load_sessions("b")
    assert data.vocabulary.decode(data.sessions[0]) == orders[50][3]


def test_it_writes_over_no_input_and_no_file_of_the_users(cli):
    Path("in").mkdir()
    write("in/kept.csv", shop())
    run("in/kept.csv", "a", keep_days=30)
    before = everything_in("a"), everything_in("in")
    for flags in (
        ["--data=in/kept.csv", "--out=in", "--overwrite"],
        ["--data=in", "--out=in/new", "--overwrite"],
        ["--data=a/kept.csv", "--out=a", "--overwrite"],
        ["--data=a/kept.csv", "--out=in", "--overwrite"],
        ["--data=a", "--out=b"],
        ["--data=in", "--out=a"],
    ):
        assert cli("minimize", "--keep_days=20", *flags)[0] == 2
        assert (everything_in("a"), everything_in("in")) == before
    assert cli("minimize", "--keep_days=20", "--data=in", "--out=a", "--overwrite")[0] == 0
    write("in/later.csv", between(shop(), 105, 120))
    assert cli("minimize", "--keep_days=20", "--data=in", "--out=twice")[0] == 0
    assert kept("twice") == kept("a")
    Path("a/kept.csv").write_text("changed")
    assert "was changed" in cli("minimize", "--previous=a", "--out=b")[2]


@pytest.mark.parametrize("name", ["counts", pytest.param("hybrid", marks=pytest.mark.slow)])
def test_a_model_holds_no_more_of_the_old_orders_than_the_aggregate(cli, name):
    """Two pasts that differ below the threshold give one model, which knows what is above it."""
    recent, models = between(shop(), 90, 120), []
    shared = [[f"O{c}", date(c), f"c{c}", "UK", i, "1", ""] for c in range(3) for i in ("x", "y")]
    for secret in ("one", "other"):
        own = [[f"S{n}", date(n), "c9", "UK", i, "1", ""] for n in range(5) for i in (secret, "z")]
        run(write("in.csv", shared + own + recent), secret, keep_days=30, aggregate=True)
        flags = [f"--data={secret}", "--market=UK", f"--model={name}", f"--out=model-{secret}"]
        assert cli("train", *flags, "--epochs=1")[0] == 0
        models.append(json.loads(Path(f"model-{secret}/model.json").read_text()))
    assert models[0] == models[1]
    assert {"x", "y", "z"} & {*models[0]["vocabularies"]["items"]} == {"x", "y"}
    model = rj.load_model("model-one")
    assert "y" in model.recommend(["x"], k=999)["item"].to_pylist()
    write("test.csv", [["T", date(200), "c1", "UK", item, "1", ""] for item in "xy"])
    config = rj.EvaluateConfig(market="UK", models=name, test_data="test.csv", k=999, epochs=1)
    assert rj.evaluate(config, "one").results["accuracy"].to_pylist() == [1]
    assert "of no use to markov" in cli("train", "--data=one", "--market=UK", "--model=markov")[2]


def test_a_refund_replaces_no_sale_expires_by_its_own_date_and_is_never_folded():
    sale = order("S", 89, "CUST001", "abc")
    refunds = [row for n in range(4) for row in order(f"R{n}", 10, f"c{n}", "xy", quantity="-1")]
    run(write("a.csv", between(shop(), 0, 90) + sale + refunds), keep_days=60, aggregate=True)
    assert not {("UK", "x"), ("UK", "y")} & counts_in("out").keys()
    first, second = (order("S", day, "CUST001", "abc", quantity="-1") for day in (95, 99))
    run(write("b.csv", between(shop(), 90, 97) + first))
    run(write("c.csv", between(shop(), 97, 100) + second))
    assert [row for row in kept("out") if row[0] == "S"] == sale + first + second
    data = rj.load_sessions("out")
    assert len(data.sessions[data.session_ids.to_pylist().index("S")]) == 3
    run(write("d.csv", between(shop(days=160), 100, 157)))
    assert [row for row in kept("out") if row[0] == "S"] == second


@pytest.mark.parametrize("mark", [["-1", ""], ["1", "refund"]])
def test_an_export_of_refunds_alone_replaces_no_sale(mark):
    sales = between(shop(), 60, 90)
    run(write("in.csv", sales), keep_days=60)
    refunds = [[row[0], date(91), *row[2:5], *mark] for row in sales]
    receipt = run(write("in.csv", refunds))
    assert kept("out") == sales + refunds and not warned(receipt, "negative")
    assert receipt["kept_rows"]["refunds"] == len(refunds) * (mark[0] == "-1")


def test_an_order_that_the_export_has_only_under_a_new_date_is_there_once():
    rows = between(shop(), 60, 90)
    run(write("in.csv", rows), keep_days=60)
    rows = [[r[0], date(90), *r[2:6], "paid"] if r[0] == "ORD0260" else r for r in rows]
    run(write("in.csv", rows))
    assert kept("out") == rows


def test_an_id_that_is_used_again_keeps_no_old_row_alive():
    rows = shop(days=180) + order("TWO", 50, "ann", "ab") + order("TWO", 70, "bob", "cd")
    rows += [row for day in range(0, 180, 20) for row in order("TAB", day, "eve", [f"t{day}", "t"])]
    for start, end in ((0, 90), (90, 120), (0, 150), (140, 180)):
        run(
            write("in.csv", between(rows, start, end)),
            keep_days=30,
            aggregate=True,
            min_customers=1,
        )
        assert sorted(kept("out")) == sorted(between(rows, end - 30, end))
        assert sum(counts_in("out").values()) == len(between(rows, 0, end - 30))


@pytest.mark.parametrize("named", [False, True])
def test_another_till_with_the_same_ids_replaces_nothing(named):
    north, south = (
        [
            [*row[:6], till]
            for n in range(40)
            for row in order(str(n), date(n // 4), f"{till}{n}" * named, ["a", f"{till}{n % 7}"])
        ]
        for till in "NS"
    )
    run(write("in.csv", north), keep_days=30)
    with pytest.raises(rj.InputError, match="used again"):
        run(write("in.csv", south))
    run("in.csv", reading=rj.ReadOptions(session_column="order_id+note"))
    assert kept("out") == north + south


@pytest.mark.parametrize(("ahead", "quantity"), [(3, "1"), (6, "1"), (13, "1"), (13, "-1")])
def test_a_date_a_few_days_ahead_makes_nothing_expire(ahead, quantity):
    slip = order("SLIP", 89 + ahead, "CUST001", "abcdefghijkl", quantity=quantity)
    rows = between(shop(), 0, 90) + slip
    receipt = run(write("in.csv", rows), keep_days=30)
    assert kept("out") == between(rows, 60, 120) and warned(receipt, "may be slips")
    assert run(write("in.csv", between(shop(), 90, 88 + ahead)))["as_of"] == date(88 + ahead)


def test_a_date_far_ahead_stops_one_run_and_then_expires_like_none():
    rows, slip = shop(days=160), order("SLIP", "2098-03-05 12:00:00", "CUST001", "ab")
    run(write("in.csv", between(rows, 0, 90) + slip), keep_days=30, as_of=date(90))
    run(write("in.csv", between(rows, 0, 119) + slip))
    assert kept("out") == between(rows, 89, 119) + slip
    for end in (120, 130):
        run(write("in.csv", between(rows, 0, end) + slip))
        assert kept("out") == between(rows, end - 30, end)


def test_an_export_of_the_wrong_year_expires_nothing():
    run(write("in.csv", between(shop(), 0, 90)), keep_days=30)
    wrong = [[row[0], row[1].replace("2024", "2025"), *row[2:]] for row in between(shop(), 90, 120)]
    with pytest.raises(rj.InputError, match="year is wrong"):
        run(write("in.csv", wrong))


@pytest.mark.parametrize(
    "when", ["", "0000-00-00 00:00:00", "1970-01-01 00:00:00", "2014-03-05 12:00:00"]
)
def test_an_undated_order_expires_after_the_run_that_first_saw_it_and_stays_gone(when):
    rows, undated = shop(days=160), order("U", when, "OLD", "ab")
    for end, stays in ((90, True), (119, True), (120, False), (150, False)):
        run(write("in.csv", between(rows, 0, end) + undated), keep_days=30)
        assert kept("out") == between(rows, end - 30, end) + undated * stays


def test_a_corrected_market_moves_the_order_but_markets_may_share_ids():
    rows = between(shop(), 0, 90)
    run(write("in.csv", rows), keep_days=60)
    moved = [[*row[:3], "Norway", *row[4:]] if row[0] == "ORD0260" else row for row in shop()]
    run(write("in.csv", between(moved, 80, 120)))
    assert kept("out") == between(moved, 60, 120)
    north, south = (
        [row for n in range(40) for row in order(str(n), n, "", "ab" + market * (n % 3), market)]
        for market in "NS"
    )
    for rows in (north, south):
        run(write("in.csv", rows), "tills", keep_days=30, aggregate=True, count_orders=True)
    assert kept("tills") == between(north + south, 10, 40)
    assert counts_in("tills")["N", "a"] == counts_in("tills")["S", "a"] >= 10


def test_an_order_that_two_exports_cut_in_two_stays_whole():
    rows, whole = between(shop(), 60, 90), order("CUT", 89, "CUST001", "abcd")
    run(write("in.csv", rows + whole[:2]), keep_days=60)
    run(write("in.csv", whole[2:] + between(shop(), 90, 120)))
    assert kept("out") == rows + whole + between(shop(), 90, 120)


def test_a_file_with_other_lines_of_the_same_orders_stops_it():
    rows = between(shop(), 60, 90)
    run(write("in.csv", rows[::2]), keep_days=30)
    with pytest.raises(rj.InputError, match="parts of orders"):
        run(write("in.csv", rows[1::2]))


def test_of_files_that_overlap_the_last_has_its_way():
    Path("in").mkdir()
    changed = [[*r[:3], "Norway", *r[4:6], "paid"] if r[0] == "ORD0260" else r for r in shop()]
    write("in/1.csv", between(shop(), 60, 90))
    write("in/2.csv", between(shop(), 80, 100))
    write("in/3.csv", between(changed, 85, 120))
    run("in", keep_days=60)
    assert kept("out") == between(changed, 60, 120)


def test_ids_that_start_again_without_customers_stop_it():
    first, second = (
        [row for n in range(20) for row in order(str(n), start + n, "", [f"p{start + n}", "b"])]
        for start in (0, 20)
    )
    run(write("in.csv", first), keep_days=30)
    with pytest.raises(rj.InputError, match="used again"):
        run(write("in.csv", second))


def test_late_orders_are_told_from_repeats_and_a_missed_month_can_be_given_later(cli):
    rows = shop(days=150)
    run(write("in.csv", between(rows, 0, 90)), keep_days=30, aggregate=True)
    late = [row for n in range(20) for row in order(f"L{n}", 40, f"c{n}", "wxyz")]
    for repeats in (between(rows, 0, 90), []):
        write("in.csv", repeats + late + between(rows, 80, 90))
        status, _, errors = cli("minimize", "--data=in.csv", "--out=out")
        receipt = json.loads(Path("out/receipt.json").read_text())
        assert (status, receipt["orders"]["never_seen"]) == (0, 20)
        assert "20 or more were never seen" in errors and warned(receipt, "never seen")
    assert not run(write("in.csv", between(rows, 0, 90)))["warnings"]
    assert warned(run(write("in.csv", between(rows, 120, 150))), "give an export with them")
    for folded in (len(between(rows, 90, 120)), 0):
        assert run(write("in.csv", between(rows, 85, 125)))["rows"]["folded"] == folded


def test_the_file_is_utf_8_and_a_formula_stays_text():
    notes = ["=1+1", "'=1+1", "@sum", "-x", "-1.5", "Café", "'tis"]
    rows = [[*row[:6], notes[n % 7]] for n, row in enumerate(between(shop(), 100, 120))]
    text = Path(write("in.csv", rows, [*HEADER[:6], "=note"])).read_text("utf-8")
    Path("in.csv").write_text(text, "cp1252")
    with pytest.raises(rj.InputError, match="--encoding"):
        run("in.csv", keep_days=30)
    run("in.csv", reading=rj.ReadOptions(encoding="cp1252"), keep_days=30)
    first = Path("out/kept.csv").read_bytes()
    cells = [line.rpartition(",")[2] for line in first.decode().splitlines()[:8]]
    assert cells == ["'=note", "'=1+1", "''=1+1", "'@sum", "'-x", "-1.5", "Café", "'tis"]
    for data in (None, "in.csv"):
        run(data)
        assert Path("out/kept.csv").read_bytes() == first
    assert [
        cell.decode() for cell in KeptFolder.read(Path("out")).rows["=note"][:7].to_pylist()
    ] == notes


def test_a_key_of_json_lines_that_first_appears_far_down_is_kept():
    lines = [dict(zip(HEADER, row, strict=True)) | {"gift": None} for row in shop(days=60)]
    for line in lines[:300]:
        line["note"] = "x" * 15_000
    lines[-1] |= {"coupon": "SPRING", "gift": {"to": "Ann"}}
    Path("in.jsonl").write_text("\n".join(map(json.dumps, lines)))
    run("in.jsonl", keep_days=5)
    assert Path("out/kept.csv").read_text().startswith(",".join([*HEADER, "gift.to", "coupon\n"]))
    assert kept("out")[-1][-2:] == ["Ann", "SPRING"]
