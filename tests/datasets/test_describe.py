import csv
import io
import json
from pathlib import Path

import pyarrow as pa
import pytest

from recsys_jax.readers.csv_output import write_csv
from recsys_jax.readers.export import export
from recsys_jax.readers.loading import load, load_ratings
from recsys_jax.readers.read_options import ReadOptions

EXAMPLES = Path(__file__).parents[2] / "data"


def rows_of(path):
    return list(csv.reader(io.StringIO(path.read_text("utf-8"))))


def test_describe_accounts_for_every_row(cli, write, tmp_path):
    markets = ["=1+1", "<b>", "$x$", "../a"]
    lines = [f"secret,{item},{market},hidden" for market in markets for item in ("007", "-5", "")]
    data = write("Invoice,SKU,Country,Customer\nlone,7,UK,\n" + "\n".join(lines))
    out, exported = tmp_path / "run", tmp_path / "new" / "events.csv"
    status, printed, warned = cli(
        "describe", f"--data={data}", f"--out={out}", f"--export={exported}"
    )
    summary = json.loads((out / "summary.json").read_text())
    assert status == 0 and "Invoice" in printed and "empty item cell" in warned
    assert summary["data"] == {
        "name": "data",
        "simulated": False,
        "sessions": 4,
        "events": 8,
        "items": 2,
    }
    assert summary["reading"]["rows"] == 13
    assert summary["reading"]["dropped"] == {"empty item cell": 4, "alone in its session": 1}
    assert any("validation" in warning for warning in summary["warnings"])
    assert {row[0] for row in rows_of(out / "results.csv")[1:]} == {"'=1+1", *markets[1:]}
    assert rows_of(exported)[:3] == [
        ["session_id", "item_id", "market"],
        ["secret", "007", "$x$"],
        ["secret", "-5", "$x$"],
    ]
    page = (out / "report.html").read_text("utf-8")
    assert "&lt;b&gt;" in page and "<b>" not in page and "secret" not in page
    assert (out / "popularity.png").exists()


def test_describe_tells_ratings_from_sessions(cli, tmp_path):
    source, exported = EXAMPLES / "ratings.csv", tmp_path / "out.csv"
    assert (
        cli("describe", f"--data={source}", f"--out={tmp_path / 'r'}", f"--export={exported}")[0]
        == 0
    )
    assert rows_of(exported) == rows_of(source)
    assert rows_of(tmp_path / "r" / "results.csv")[1][:4] == ["ratings", "720", "60", "30"]


def test_describe_without_data_is_labelled(cli, tmp_path):
    status, printed, _ = cli(
        "describe", "--market=Sweden", f"--out={tmp_path}", f"--export={tmp_path}/a.csv"
    )
    assert status == 0 and "Simulated data" in printed
    assert load(tmp_path / "a.csv").data.markets == ("sweden",)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--kind"),
        (["--kind=sessions", "--market=Mars"], "The markets are: UK"),
        (["--kind=ratings", "--market=UK"], "no market"),
        (["--kind=ratings", "--export={folder}/a.xlsx"], ".csv"),
        (["--kind=ratings", "--export={folder}/data.csv"], "would write into the data"),
    ],
)
def test_bad_flags_lose_nothing(cli, write, tmp_path, flags, message):
    text = "order,user,item,rating,country\n1,1,a,3,UK\n1,1,b,4,UK\n"
    flags = [flag.format(folder=tmp_path) for flag in flags]
    status, _, error = cli("describe", f"--data={write(text)}", f"--out={tmp_path / 'r'}", *flags)
    assert status == 2 and message in error
    assert [path.read_text() for path in tmp_path.iterdir()] == [text]


@pytest.mark.parametrize(
    ("name", "options", "rows"),
    [
        ("orders.csv", {"keep": "quantity>0"}, 696),
        ("events.jsonl", {"keep": "event=purchase"}, 166),
        ("baskets.txt", {"file_format": "baskets"}, 141),
    ],
)
def test_the_examples(name, options, rows):
    data, account = load(EXAMPLES / name, ReadOptions(**options))
    assert (account.rows, data.warnings) == (rows, ())
    assert len(data.sessions.items) == rows - sum(account.dropped.values())


def test_the_csv_writer():
    text = ["=1+1", "@a", "-a", "-5", "007", 'a,"b"', "a;=b", None]
    stream = io.BytesIO()
    write_csv(pa.table({"=name": text, "x": [-0.5, *[None] * 7]}), stream)
    assert stream.getvalue().decode().splitlines() == [
        "'=name,x",
        *["'=1+1,-0.5", "'@a,", "'-a,", "-5,", "007,", '"a,""b""",', '"a;=b",', ","],
    ]


def test_an_export_keeps_an_apostrophe_of_the_users_own(write, tmp_path):
    data = load_ratings(write("user,item,rating\n''=a,'b,0.1\n=a,+c,-2\n"))
    export(data, tmp_path / "out.csv")
    assert data.user_vocabulary.decode(data.users) == ["'=a", "=a"]
    assert load_ratings(tmp_path / "out.csv").fingerprint() == data.fingerprint()


def test_a_missing_time_or_customer_is_pointed_out_beside_unused_columns(cli, tmp_path):
    rows = (f"{n // 2},p{n % 7},2024-01-{1 + n // 2:02},A{n // 6}\n" for n in range(40))
    (tmp_path / "in.csv").write_text("order_id,sku,Booked,Konto\n" + "".join(rows))
    command = ["describe", f"--data={tmp_path / 'in.csv'}", f"--out={tmp_path / 'out'}"]
    assert "No time column" in cli(*command)[1]
    out = cli(*command, "--time_column=Booked")[1]
    assert ("No time column" in out, "No customer column" in out) == (False, True)
