"""`minimize`, on exports as shops make them."""

import csv
import datetime
import io
import json
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recsys_jax as rj
from recsys_jax.datasets.calendar_days import day_of_iso, last_regular_day
from recsys_jax.minimization import cut_off, output

HEADER = ["order_id", "date", "customer_id", "country", "sku", "quantity", "note"]
NOTES = ["", " padded ", '"quoted", too', "=1+1", "+44 20", "two\nlines", "grün;", "007"]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def date(day):
    return str(datetime.date(2024, 1, 1) + datetime.timedelta(day))


def shop(seed=0, days=120):
    """Customers come and go, so that those of old orders have no later ones."""
    rng, rows = random.Random(seed), []
    for order in range(days * 3):
        day = order // 3
        about = [f"ORD{order:04}", f"{date(day)} {9 + order % 3:02}:30:00"]
        about += [f"CUST{day // 3 + rng.randrange(6):03}", rng.choice(["UK", "UK", "France"])]
        for _ in range(rng.choice([1, 2, 3, 5])):
            item = f"p{int(rng.paretovariate(0.5)) % 90}"
            rows.append(
                [*about, item, rng.choice("1122") if order % 9 else "-1", rng.choice(NOTES)]
            )
    return rows


def between(rows, first, end):
    return [row for row in rows if date(first) <= row[1] < date(end)]


def write(name, rows, header=HEADER):
    with Path(name).open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows([header, *rows])
    return name


def kept(folder):
    return list(csv.reader(io.StringIO(Path(folder, "kept.csv").read_text("utf-8"))))[1:]


def run(data, out="out", reading=None, **policy):
    receipt = rj.minimize(rj.MinimizeConfig(**policy), data, out=out, reading=reading).summary
    rows = receipt["rows"]
    assert rows["in_the_export"] + rows["kept_last_time"] == sum(
        rows[fate] for fate in ("kept", "folded", "dropped")
    )
    assert rows["dropped"] == sum(receipt["dropped_rows"].values())
    return receipt


def everything_in(folder):
    """Parquet is compressed, so its cells are read too."""
    paths = list(Path(folder).iterdir())
    tables = [pq.read_table(path) for path in paths if path.suffix == ".parquet"]
    text = "".join(path.read_bytes().decode(errors="replace") for path in paths)
    return text + "".join(
        f"{table.to_pylist()}{table.to_string(preview_cols=9)}" for table in tables
    )


def warned(receipt, words):
    return any(words in text for text in receipt["warnings"])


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
    monthly, once = (pq.read_table(f"{n}/aggregate.parquet") for n in ("1-120", "once"))
    assert monthly.drop("nearness") == once.drop("nearness")
    assert sum(once["events"].drop_null().to_pylist()) == len(between(others, 0, 95))
    baskets = {}
    for order, _, customer, market, item, *_ in others:
        baskets.setdefault((order, customer, market), {None}).add(item)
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
    cancelled = [[*row[:5], "-1", "cancelled"] for row in old if row[0] == "ORD0352"]
    reading = rj.ReadOptions(keep=["note!=cancelled"])
    run(write("a.csv", old + first), "a", keep_days=60)
    run(write("b.csv", second + redated + cancelled), "b", reading, previous="a")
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
    for changed in (no_zeros, renamed):
        with pytest.raises(rj.InputError, match="count twice"):
            run(write("b.csv", changed), "b", previous="a")
    run(write("b.csv", between(no_zeros, 90, 120)), "b", previous="a", keep_days=60)
    assert kept("b") == kept("a") + between(no_zeros, 90, 120)


def test_a_filter_that_is_not_given_again_is_warned_of():
    reading = rj.ReadOptions(keep=["quantity>0"])
    run(write("in.csv", shop()), "a", reading, keep_days=30, market="UK")
    receipt = run("in.csv", None, previous="a")
    assert warned(receipt, "last run had --market") and warned(receipt, "last run had --keep")
    assert not warned(run("in.csv", None, reading, previous="a", market="UK"), "last run had")


def test_times_that_would_expire_orders_early_do_not_pass_in_silence(monkeypatch):
    rows = [[row[0], "{2}{1}{0}".format(*row[1][:10].split("-")), *row[2:]] for row in shop()]
    with pytest.raises(rj.InputError, match="small numbers"):
        run(write("in.csv", rows), keep_days=30)
    assert not run(write("in.csv", shop()), None, keep_days=30)["warnings"]
    late = [[f"L{day}", date(day), "CUST001", "UK", "p1", "1", ""] for day in (131, 143, 154)]
    assert warned(run(write("in.csv", shop() + late), None, keep_days=30), "Only 3 orders")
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
    assert warned(receipt, "3 rows have no date")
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


def test_forgetting_reports_who_matches_nobody(capsys):
    rows = between(shop(), 100, 120)
    rows[0][2], rows[-1][6] = "Ann@Example.org", "CUST038"
    Path("forget.txt").write_text(' "CUST038" \n\nann@example.org\nGHOST\ncust039\n')
    receipt = run(write("in.csv", rows), "a", keep_days=99, forget=Path("forget.txt"))
    assert kept("a") == [row for row in rows if row[2] not in ("CUST038", "Ann@Example.org")]
    assert receipt["forget"] == {"listed": 4, "match_nobody": 2}
    assert warned(receipt, "line 4, 5") and warned(receipt, "line 5 of the list differs")
    assert warned(receipt, "column 'note'")
    assert "GHOST" in capsys.readouterr().err and "GHOST" not in everything_in("a")
    assert warned(run("in.csv", "b", previous="a"), "The last run had --forget")
    Path("nobody.txt").write_text("")
    assert run("in.csv", "d", keep_days=99, forget="nobody.txt")["rows"]["kept"] == len(rows)
    run(None, "c", previous="b", forget="forget.txt")
    assert sorted(kept("c")) == sorted(kept("a"))


def test_without_customers_it_says_that_orders_are_counted():
    write("in.csv", [row[:2] + row[3:] for row in shop()], HEADER[:2] + HEADER[3:])
    receipt = run("in.csv", keep_days=30, aggregate=True)
    assert receipt["aggregate"]["threshold_counts"] == "orders"
    assert warned(receipt, "orders are counted instead")
    assert "not on differential privacy" in " ".join(receipt["limits"])
    with pytest.raises(rj.InputError, match="--customer_column"):
        run("in.csv", "other", keep_days=30, forget="in.csv")


@pytest.mark.parametrize(
    ("dates", "flags", "words"),
    [
        (["2099-01-01"], [], "--as_of=2024-04-30"),
        ([date(150)], [], "after a long gap"),
        ([], ["--as_of=2099-01-01"], "Every order would expire"),
        (["2099-01-01"], ["--as_of=2034-04-30"], "Every order would expire"),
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
        lines = (dict(zip([*header, "items"], order, strict=True)) for order in orders)
        Path("in").write_text("\n".join(map(json.dumps, lines)))
    elif shape == "wide":
        write("in", [[*o[:3], *o[3]] for o in orders], [*header, "Item 1", "Item 2"])
    else:
        write("in", [[*o[:3], "|".join(o[3])] for o in orders], [*header, "items"])
    run("in", "a", reading, keep_days=20, aggregate=True)
    receipt = run("in", "b", reading, previous="a", keep_days=10)
    assert (receipt["rows"]["kept"], receipt["aggregate"]["events_added"]) == (10, 20)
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
        ["--data=in", "--previous=a", "--out=a", "--overwrite"],
        ["--data=a/kept.csv", "--out=in", "--overwrite"],
        ["--data=a", "--out=b"],
        ["--data=in", "--out=a"],
    ):
        assert cli("minimize", "--keep_days=20", *flags)[0] == 2
        assert (everything_in("a"), everything_in("in")) == before
    assert cli("minimize", "--keep_days=20", "--data=in", "--out=a", "--overwrite")[0] == 0
    write("in/again.csv", shop()[-200:])
    assert "count twice" in cli("minimize", "--keep_days=20", "--data=in", "--out=b")[2]
    Path("a/kept.csv").write_text("changed")
    assert "was changed" in cli("minimize", "--previous=a", "--out=b")[2]


def test_at_every_step_of_the_writing_the_result_is_whole_or_absent(monkeypatch):
    """What a kill would leave is what is there before each rename."""
    run(write("in.csv", shop()), keep_days=30, aggregate=True)
    seen = []

    def watched(step):
        def call(*arguments):
            seen.append(Path("out").exists() and len(rj.load_sessions("out").sessions))
            return step(*arguments)

        return call

    for name in ("rename", "replace"):
        monkeypatch.setattr(Path, name, watched(getattr(Path, name)))
    Path(".out.partial").mkdir()
    Path(".out.partial/kept.csv").write_text("from a killed run")
    rj.minimize(rj.MinimizeConfig(keep_days=9, aggregate=True), "in.csv", out="out", overwrite=True)
    assert seen == [seen[0]] * 4 + [False] and seen[0] > len(rj.load_sessions("out").sessions)
    monkeypatch.setattr(output, "write_data", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run("in.csv", "other", keep_days=9)
    assert sorted(map(str, Path().iterdir())) == ["in.csv", "out"]


@pytest.mark.parametrize("name", ["counts", "hybrid"])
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


def test_a_later_month_without_the_last_run_is_warned_of():
    rows = shop()
    assert not run(write("old.csv", between(rows, 0, 89)), "a", keep_days=30)["warnings"]
    month = write("new.csv", between(rows, 89, 120))
    assert "--previous" in run(month, "b", keep_days=30)["warnings"][0]
    assert not run(month, "c", previous="a")["warnings"]
