"""A shop's monthly exports, and ways to look into the folder of `minimize`."""

import csv
import datetime
import io
import random
import re
from pathlib import Path

import pyarrow.parquet as pq

import recsys_jax as rj

HEADER = ["order_id", "date", "customer_id", "country", "sku", "quantity", "note"]
NOTES = ["", " padded ", '"quoted", too', "=1+1", "+44 20", "two\nlines", "grün;", "007"]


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
            rows.append([*about, item, rng.choice("1122"), rng.choice(NOTES)])
    return rows


def between(rows, first, end):
    return [row for row in rows if date(first) <= row[1] < date(end)]


def write(name, rows, header=HEADER):
    with Path(name).open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows([header, *rows])
    return name


def kept(folder):
    """Without the apostrophe that keeps a formula text."""
    rows = list(csv.reader(io.StringIO(Path(folder, "kept.csv").read_text("utf-8"))))[1:]
    return [[re.sub("^'(?=[=+])", "", cell) for cell in row] for row in rows]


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


def order(name, day, customer, items, market="UK", quantity="1"):
    when = day if isinstance(day, str) else f"{date(day)} 12:00:00"
    return [[name, when, customer, market, item, quantity, ""] for item in items]


def counts_in(folder, column="events"):
    """By market and item, or by market and pair."""
    rows = pq.read_table(Path(folder, "aggregate.parquet")).to_pylist()
    return {
        tuple(filter(None, (row["market"], row["item"], row["later_item"]))): row[column]
        for row in rows
        if row[column]
    }


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}
