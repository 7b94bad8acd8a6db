"""`simulate`: writes a made-up shop's export."""

import dataclasses
import gzip
import io

import pyarrow as pa
import pyarrow.parquet

from recsys_jax.cli.command import Command
from recsys_jax.datasets import SIMULATED_MARK
from recsys_jax.datasets.simulated_shop import simulate_export
from recsys_jax.errors import InputError
from recsys_jax.files import atomic_write, user_path
from recsys_jax.guard import Guard
from recsys_jax.options import Options, option
from recsys_jax.readers.csv_output import write_csv

_ENDINGS = (".csv", ".csv.gz", ".parquet")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SimulateOptions(Options):
    out: str | None = option(None, "The file to write: .csv, .csv.gz or .parquet.")
    days: int = option(365, "Days of orders, from 1 January 2023.", at_least=1, at_most=1095)
    orders_a_day: int = option(60, "Orders a day, on average.", at_least=1, at_most=1000)
    items: int = option(300, "Products. Some go on sale later.", at_least=10, at_most=10_000)
    seed: int = option(0, "Another seed gives another shop.", at_least=0)
    overwrite: bool = option(False, "Replace a file that holds something else.")


def _encoded(table: pa.Table, name: str) -> bytes:
    stream = io.BytesIO()
    write = pyarrow.parquet.write_table if name.endswith(".parquet") else write_csv
    write(table, stream)
    return (
        gzip.compress(stream.getvalue(), 6, mtime=0) if name.endswith(".gz") else stream.getvalue()
    )


def _run(options: SimulateOptions) -> None:
    if not options.out or not options.out.lower().endswith(_ENDINGS):
        raise InputError("Name the file with --out. It must end in .csv, .csv.gz or .parquet.")
    path = user_path(options.out)
    table = simulate_export(options.days, options.orders_a_day, options.items, options.seed)
    content = _encoded(table, options.out.lower())
    Guard(overwrite=options.overwrite).check(path, lambda own: own.read_bytes() == content)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as stream:
        stream.write(content)
    orders, customers, items = (len(table[n].unique()) for n in ("order_id", "customer_id", "sku"))
    first, last = (table["order_date"][row].as_py().date() for row in (0, -1))
    print(
        f"Simulated data: {orders:,} made-up orders of {items:,} products by {customers:,} "
        f"customers, from {first} to {last}.\n"
        f"Its {len(table):,} rows are in {path}. The column {SIMULATED_MARK} marks them, so "
        "reports on them say that they are simulated."
    )


COMMAND = Command(
    "simulate", "Write a made-up shop's dated orders, to try things on.", (SimulateOptions,), _run
)
