"""The folder knows its policy and its forgotten, and gives nobody away."""

import json
import shutil
import stat
from pathlib import Path

import pytest
from made_up_exports import (
    HEADER,
    between,
    contents,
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
from recsys_jax import files
from recsys_jax.studies.aggregates import with_aggregate

ROWS = shop(days=150)
RELEASED = Path(__file__).parents[1] / "stored" / "v1" / "minimized_with_filters"


def month(number, rows=ROWS, header=HEADER):
    """Month 3 has the whole history until then."""
    return write("in.csv", between(rows, 30 * (number - 1) * (number > 3), 30 * number), header)


def listing(text, name="list.txt"):
    Path(name).write_text(text, "utf-8")
    return name


def test_every_setting_carries_over_but_a_condition_on_the_time():
    header = ["nr", "when", "who", "where", "what", "quantity", "note"]
    columns = dict(zip(("session", "time", "customer", "market", "item"), header, strict=False))
    reading = rj.ReadOptions(
        **{f"{role}_column": name for role, name in columns.items()},
        keep=["who!=CUST031|cust040", "note!~lines", f"when<{date(90)}"],
        shuffle_within_sessions=True,
    )
    policy = {"keep_days": 40, "aggregate": True, "min_customers": 2, "market": "uk"}
    first = run(write("in.csv", ROWS, header), reading=reading, **policy)
    receipt = run(month(4, header=header))
    wanted = [r for r in ROWS if r[3] == "UK" and r[2] not in ("CUST031", "CUST040")]
    assert kept("out") == [row for row in between(wanted, 80, 120) if "lines" not in row[6]]
    assert receipt["policy"] == first["policy"] | {"keep": ["who!=HIDDEN", "note!~HIDDEN"]}
    assert receipt["aggregate"]["orders_folded_in_random_order"] > 0
    assert "cust031" not in everything_in("out").lower() and "lines" not in json.dumps(first)
    run(
        write("in.csv", between(ROWS, 100, 120), header),
        reading=rj.ReadOptions(keep=f"time>={date(115)}"),
    )
    assert len(kept("out")) == receipt["rows"]["kept"]


def test_the_columns_carry_over_when_a_likelier_one_appears():
    header = [*HEADER[:4], "product_name", *HEADER[5:]]
    run(month(3, header=header), keep_days=30)
    rows = [[*row, "all the same"] for row in ROWS]
    run(month(4, rows, [*header, "sku"]))
    assert kept("out") == between(rows, 90, 120) and len(rj.load_sessions("out").vocabulary) > 9


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--market=UK", "holds of France"),
        ("--noaggregate", "delete the folder's aggregate"),
        ("--keep_days=10", "rows early"),
        ("--undated=drop", "rows that are kept"),
        ("--keep=quantity>1", "delete rows"),
        ("--keep=note!=other", "conditions on note"),
        ("--keep=none", "conditions on note"),
    ],
)
def test_a_change_that_would_destroy_something_needs_confirming(cli, flag, words):
    write("in.csv", between(ROWS, 0, 90) + order("U", "", "CUST001", "ab"))
    run("in.csv", reading=rj.ReadOptions(keep="note!=007"), keep_days=30, aggregate=True)
    before, command = contents("out"), ("minimize", "--data=in.csv", "--out=out", flag)
    status, _, errors = cli(*command)
    assert (status, contents("out")) == (2, before) and words in errors and "--confirm" in errors
    assert cli(*command, "--confirm")[0] == cli(*command)[0] == 0
    assert contents("out")["state.json"] != before["state.json"]
    assert ("aggregate.parquet" in contents("out")) == (flag != "--noaggregate")


def test_an_export_of_which_the_policy_leaves_nothing_stops_it():
    run(month(3), keep_days=30, market="UK")
    for overlap in ([], between(ROWS, 60, 90)):
        april = [[*row[:3], "GB", *row[4:]] for row in between(ROWS, 90, 120)]
        with pytest.raises(rj.InputError, match="in another market"):
            run(write("in.csv", overlap + april))


def test_a_condition_on_a_column_of_months_holds_for_one_run():
    rows, header = [[*row[:6], row[1][5:7]] for row in ROWS], [*HEADER[:6], "Order Month"]
    run(month(3, rows, header), reading=rj.ReadOptions(keep="Order Month=03"), keep_days=30)
    run(month(4, rows, header))
    assert kept("out") == between(rows, 90, 120)


def test_an_aggregate_that_is_turned_on_later_gets_the_history_that_the_export_has():
    run(month(3), "late", keep_days=30)
    run("in.csv", "late", aggregate=True)
    run("in.csv", keep_days=30, aggregate=True)
    assert counts_in("late") == counts_in("out")


def test_the_forgotten_stay_forgotten_until_they_are_taken_off_the_list():
    rows = [[*row[:2], f"c{int(row[0][3:]) % 7}@example.org", *row[3:]] for row in ROWS]

    def customers():
        return {row[2][:2] for row in kept("out")}

    run(month(3, rows), keep_days=30, aggregate=True)
    before = counts_in("out")
    run(None, forget=listing("C1@Example.org\nc9@example.org"))
    assert "c1" not in customers() and counts_in("out") == before
    run(month(4, rows + order("N", 110, "c9@example.org", "ab")), forget=listing("c2@example.org"))
    run(month(5, rows), forget=listing(""))
    assert customers() == {"c0", "c3", "c4", "c5", "c6"}
    assert not any(f"c{n}@" in everything_in("out").lower() for n in (1, 2, 9))
    receipt = run(month(5, rows), unforget=listing("c1@example.org"))
    assert receipt["forgotten_customers"] == 2 and "c1" in customers() and "c2" not in customers()


def test_everyone_can_be_forgotten_and_the_folder_goes_on():
    run(month(3), keep_days=5, aggregate=True)
    run(None, forget=listing("\n".join(row[2] for row in kept("out"))))
    assert kept("out") == []
    assert run(month(4))["rows"]["kept"] == len(between(ROWS, 115, 120))


@pytest.mark.parametrize(
    "text",
    [
        "customer_id\r\nCUST030\r\nCUST031",
        "CUST030, CUST031\n",
        "Requests in March\n\nreferred by,customer\nCUST029,CUST030\nCUST028,CUST031",
        "\ufeffrequest;Customer No;asked\n1;CUST030;2024-03-20\n2;CUST031;2024-03-21",
        '2024-03-20\t"CUST030"\tby phone, urgent\n2024-03-21\tCUST031\t',
        "CUST030,\nCUST031,",
    ],
)
def test_a_list_is_read_as_the_list_that_it_is(text):
    receipt = run(month(3), keep_days=30, forget=listing(text))
    assert receipt["forget"] == {"listed": 2, "match_nobody": 0}
    assert kept("out") == [r for r in between(ROWS, 60, 90) if r[2] not in ("CUST030", "CUST031")]


def test_a_list_that_is_ambiguous_or_misspelt_stops_it_and_an_unknown_id_is_named(capsys):
    rows = [[*row[:2], row[2].removeprefix("CUST"), *row[3:]] for row in ROWS]
    run(month(3, rows), keep_days=30)
    for text, words in (("030,021\n031,022", "several columns"), ("031\n30", "line 2")):
        with pytest.raises(rj.InputError, match=words):
            run(None, forget=listing(text))
    receipt = run(None, forget=listing("031\n30\nGHOST\npadded"), confirm=True)
    assert receipt["forget"] == {"listed": 4, "match_nobody": 3}
    assert warned(receipt, "line 2, 3, 4") and warned(receipt, "column 'note'")
    assert "GHOST" in capsys.readouterr().err and "GHOST" not in everything_in("out")
    assert {row[2] for row in kept("out")} & {"030", "031"} == {"030"}


@pytest.mark.parametrize("request_", ["CUST022", "Ann Lee <CUST022@example.org>"])
def test_a_guest_order_with_the_customers_address_goes_too_but_not_one_with_the_shops(request_):
    def guest(name, day, address):
        return [[*row[:6], address] for row in order(name, day, "", "ab")]

    rows = [
        [*row[:6], f"{row[2]}@example.org" if int(row[0][3:]) % 2 else "till@shop.example"]
        for row in ROWS
    ]
    theirs = guest("G1", 80, "cust022@example.org") + guest("G2", 110, "Cust022@Example.org")
    rows += theirs + guest("G3", 81, "till@shop.example") + guest("G4", 82, "CUST023@example.org")
    header = [*HEADER[:6], "Billing E-mail"]
    run(month(3, rows, header), keep_days=60, forget=listing(request_))
    run(month(4, rows, header))
    stay = [row for row in between(rows, 60, 120) if row[2] != "CUST022" and row not in theirs]
    assert sorted(kept("out")) == sorted(stay) and "cust022" not in everything_in("out").lower()


def test_an_erasure_takes_no_order_of_a_till_or_of_another_customer_with_the_same_id():
    def sold(name, customer, address, day=80):
        return [[*row[:6], address] for row in order(name, day, customer, "ab")]

    theirs = sold("A", "ann", "ann@example.org") + sold("B", "", "ann@example.org")
    theirs += sold("C", "ann", "till@shop.example")
    others = [row for n in range(25) for row in sold(f"T{n}", "", "till@shop.example")]
    others += sold("A", "bob", "bob@example.org", 81)
    run(write("in.csv", theirs + others, [*HEADER[:6], "E-mail zákazníka"]), keep_days=30)
    run(None, forget=listing("ann@example.org"))
    assert kept("out") == others


@pytest.mark.parametrize(("listed", "later"), [("031", "31"), ("41", "041")])
def test_the_forgotten_do_not_return_when_a_spreadsheet_changes_their_ids(listed, later):
    rows = [[*row[:2], row[2].removeprefix("CUST"), *row[3:]] for row in ROWS]
    run(month(3, rows), keep_days=30, forget=listing(listed))
    april = between(rows, 90, 95)
    run(write("in.csv", april + order("N", 94, later, "ab")))
    assert "N" not in {row[0] for row in kept("out")} and april[-1] in kept("out")
    with pytest.raises(rj.InputError, match="rounded them"):
        run(write("in.csv", april + order("N", 94, "6.12346E+12", "ab")))
    run(write("in.csv", order("N", 94, later, "ab")), unforget=listing(listed))
    assert kept("out")[-1][0] == "N"


def test_starting_anew_beside_or_over_an_earlier_result_stops(cli):
    run(month(3), keep_days=30, aggregate=True)
    policy = ("minimize", "--data=in.csv", "--keep_days=30", "--aggregate")
    assert cli(*policy, "--out=same")[0] == cli(*policy, "--out=same", "--overwrite")[0] == 0
    write("in.csv", between(ROWS, 45, 120))
    status, _, errors = cli(*policy, "--out=new")
    assert (
        status == 2 and "--previous" in errors and "--anew" in errors and not Path("new").exists()
    )
    assert "lose its aggregate" in cli(*policy, "--out=out", "--overwrite")[2]
    assert cli(*policy, "--out=new", "--anew")[0] == 0
    write("in.csv", [[*row[:2], f"other {row[2]}", *row[3:]] for row in between(ROWS, 90, 120)])
    assert cli(*policy, "--out=other")[0] == 0
    run(month(3), "lists/a", keep_days=30, forget=listing("CUST030"))
    for place in ({"out": "lists/b"}, {"out": "lists/a", "overwrite": True}):
        with pytest.raises(rj.InputError, match="list of the forgotten"):
            rj.minimize(rj.MinimizeConfig(keep_days=30), "in.csv", **place)


def test_two_folders_can_take_turns():
    run(month(3), "a", keep_days=30, aggregate=True, forget=listing("CUST030"))
    for _ in range(2):
        run(month(4), "b", previous="a")
    with pytest.raises(rj.InputError, match="--overwrite"):
        run(month(5), "a", previous="b")
    rj.minimize(rj.MinimizeConfig(previous="b"), "in.csv", out="a", overwrite=True)
    assert kept("a") == between(ROWS, 120, 150)


def test_its_files_are_private_a_users_own_stay_and_one_run_writes_at_a_time(cli):
    Path("out").mkdir()
    listing("mine", "out/notes.txt")
    run(month(3), keep_days=30, aggregate=True)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in Path("out").iterdir()}
    private = {name for name, mode in modes.items() if mode == 0o600}
    assert private >= {"kept.csv", "state.json", "aggregate.parquet", "overlap.parquet"}
    with files.locked(Path("out")):
        assert "Another run" in cli("minimize", f"--data={month(4)}", "--out=out")[2]
    run("in.csv")
    assert Path("out/notes.txt").read_text() == "mine"


def test_a_fold_adds_nothing_that_too_few_of_its_own_customers_bought():
    secret = ["tea", "test", "folic", "soap"]
    early = [row for n in range(3) for row in order(f"N{n}", 4 + n, f"n{n}", secret, "Norway")]
    rare = [row for n in range(3) for row in order(f"R{n}", 4 + 40 * n, f"r{n}", "xy", "Norway")]
    rows = ROWS + early + rare + order("V", 80, "victim", secret, "Norway")

    def norway():
        return {
            k: n
            for c in ("events", "nearness")
            for k, n in counts_in("out", c).items()
            if "Norway" in k
        }

    run(month(3, rows), keep_days=30, aggregate=True)
    before = norway()
    assert before["Norway", "tea", "test"] == 3 and ("Norway", "x") not in before
    run(month(4, rows))
    assert norway() == before


def test_daily_runs_fold_what_one_run_folds_and_a_model_counts_each_order_once():
    rows = [
        row
        for n in range(90)
        for row in order(f"O{n}", n // 3, f"c{n % 11}", "abc" if n % 2 else "bad")
    ]
    run(write("in.csv", rows), "once", keep_days=10, aggregate=True)
    for day in range(5, 31):
        run(write("in.csv", between(rows, day - 5, day)), keep_days=10, aggregate=True)
        data = with_aggregate(["out"], rj.load_sessions("out"), ["counts"])
        assert data.item_counts().sum() == 9 * day
    assert contents("out")["aggregate.parquet"] == contents("once")["aggregate.parquet"]


def test_orders_that_are_sorted_by_id_are_folded_without_regard_to_that():
    rows = [
        row for n in range(600) for row in order(f"O{n}", n // 10, f"c{n}", "abcdefgh"[n % 5 :][:4])
    ]
    run(write("up.csv", rows), "up", keep_days=10, aggregate=True)
    run(write("down.csv", rows[::-1]), "down", keep_days=10, aggregate=True)
    following = counts_in("up", "next")
    assert following == counts_in("down", "next")
    rising = sum(count for (_, a, b), count in following.items() if a < b)
    assert rising / sum(following.values()) == pytest.approx(0.5, abs=0.06)


def test_without_customers_an_aggregate_needs_count_orders():
    rows, header = [row[:2] + row[3:] for row in ROWS], HEADER[:2] + HEADER[3:]
    with pytest.raises(rj.InputError, match="--count_orders"):
        run(month(3, rows, header), keep_days=30, aggregate=True)
    run("in.csv", keep_days=30, aggregate=True, count_orders=True)
    receipt = run(month(4, rows, header))
    assert receipt["aggregate"]["threshold_counts"] == "orders"
    assert warned(receipt, "orders are counted instead")
    assert "not on differential privacy" in " ".join(receipt["limits"])
    with pytest.raises(rj.InputError, match="--customer_column"):
        run(None, forget="in.csv")


def test_a_folder_of_version_1_goes_on_whole():
    """It was made of months 3 and 4 with --keep_days=40 --aggregate --market=UK, a list with
    CUST033, and --keep='note!=007,customer_id!=CUST036,date>=2024-01-05'.
    """
    shutil.copytree(RELEASED, "out")
    rows, counts = kept("out"), counts_in("out")
    with pytest.raises(rj.InputError, match="Give it once more"):
        run(month(5))
    run(None, forget=listing("CUST033"))
    assert (kept("out"), counts_in("out")) == (rows, counts) and "=1+1" in {r[6] for r in rows}
    with pytest.raises(rj.InputError, match="--keep on customer_id"):
        run("in.csv")
    receipt = run(
        write("in.csv", ROWS), reading=rj.ReadOptions(keep=["customer_id!=CUST036", "note!=007"])
    )
    wanted = [
        r for r in ROWS if r[3] == "UK" and r[6] != "007" and r[2] not in ("CUST033", "CUST036")
    ]
    assert kept("out") == between(wanted, 110, 150) and not receipt["warnings"]
    assert receipt["rows"]["folded"] == len(between(wanted, 80, 110))
    added = sum(counts_in("out").values()) - sum(counts.values())
    assert 0 < added <= len(between(wanted, 80, 150))
    assert all(counts_in("out")[entry] >= count for entry, count in counts.items())


def test_a_stock_list_is_read_as_a_table_and_a_missing_one_is_an_error(cli):
    rj.train(rj.TrainConfig(model="popularity", market="UK"), month(3)).model.save("model")
    command = ("recommend", "--model_dir=model", "--items=p9", "--k=2")
    best = [line.split(",")[1] for line in cli(*command)[1].splitlines()[1:]]
    listing(f"name;sku\nCup, large;{best[0]}\nPot;{best[1]}\n", "stock.csv")
    status, shown, _ = cli(*command, "--exclude=stock.csv")
    assert status == 0 and not {*best} & {line.split(",")[1] for line in shown.splitlines()}
    for missing in ("stok.csv", "lists/stock", "stock.XLSX"):
        assert "There is no file" in cli(*command, f"--exclude={missing}")[2]
