"""The commands that are no study and need few lines: datasets, simulate, report and benchmark."""

import dataclasses
import gzip
import io
import sys

import pyarrow as pa
import pyarrow.parquet

from recsys_jax import devices, files
from recsys_jax.benchmarks.block import BenchmarkConfig, benchmark
from recsys_jax.cli.command import Command
from recsys_jax.datasets import SIMULATED_MARK, public_sets
from recsys_jax.datasets.simulated_shop import simulate_export, simulate_products
from recsys_jax.errors import InputError
from recsys_jax.guard import Guard
from recsys_jax.options import Options, option
from recsys_jax.readers import cache
from recsys_jax.readers.csv_output import write_csv
from recsys_jax.report.output import build_report
from recsys_jax.report.result import CURE
from recsys_jax.report.tables import print_presentation
from recsys_jax.runs import folder as run_folder


@dataclasses.dataclass(frozen=True, kw_only=True)
class DatasetsOptions(Options):
    data: tuple[str, ...] = option((), "The sets to download. Without it, all are listed.")


def _show(entry: public_sets.Entry) -> None:
    missing = (
        "downloaded on first use" if entry.sha256 else f"you supply it, since it {entry.withheld}"
    )
    facts = {
        "credit": entry.credit,
        "terms": entry.terms,
        "address": entry.address,
        "keeps": ", ".join(entry.keep),
        "state": "in the cache" if cache.is_cached(entry) else missing,
    }
    print(f"{entry.name} ({entry.kind}): {entry.about}")
    print(*(f"  {name:<9}{text}" for name, text in facts.items() if text), sep="\n", end="\n\n")


def _datasets(options: DatasetsOptions) -> None:
    wanted = []
    for name in options.data:
        if not (entry := public_sets.entry_named(name)):
            raise InputError(f"No public set is called {name!r}. There are: {public_sets.names()}.")
        wanted.append(entry)
    for entry in wanted:
        cache.fetch(entry)
    for entry in wanted or public_sets.PUBLIC_SETS:
        _show(entry)
    print(f"The cache is {cache.cache_folder()} (move it with {cache.CACHE_VARIABLE}).")
    print("Give a name to any command as --data. A file put in the cache's NAME/ folder is used.")


DATASETS = Command(
    "datasets", "List the public data sets, or download some.", (DatasetsOptions,), _datasets
)

_ENDINGS = (".csv", ".csv.gz", ".parquet")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SimulateOptions(Options):
    out: str | None = option(None, "The file to write: .csv, .csv.gz or .parquet.")
    products: str | None = option(None, "Also write the shop's product list, to this file.")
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


def _simulate(options: SimulateOptions) -> None:
    if not options.out or not options.out.lower().endswith(_ENDINGS):
        raise InputError("Name the file with --out. It must end in .csv, .csv.gz or .parquet.")
    path = files.user_path(options.out)
    table = simulate_export(options.days, options.orders_a_day, options.items, options.seed)
    contents = {path: _encoded(table, options.out.lower())}
    if options.products is not None:
        second = files.user_path(options.products)
        if not second.name.lower().endswith(_ENDINGS) or second.resolve() == path.resolve():
            raise InputError("--products needs a file of its own: .csv, .csv.gz or .parquet.")
        products = simulate_products(options.days, options.items, options.seed)
        contents[second] = _encoded(products, second.name.lower())
    for file in contents:
        Guard(overwrite=options.overwrite).check(file, lambda f: f.read_bytes() == contents[f])
    for file, content in contents.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        with files.atomic_write(file) as stream:
            stream.write(content)
    orders, customers, items = (len(table[n].unique()) for n in ("order_id", "customer_id", "sku"))
    first, last = (table["order_date"][row].as_py().date() for row in (0, -1))
    print(
        f"Simulated data: {orders:,} made-up orders of {items:,} products by {customers:,} "
        f"customers, from {first} to {last}.\n"
        f"Its {len(table):,} rows are in {path}. The column {SIMULATED_MARK} marks them, so "
        "reports on them say that they are simulated."
    )
    if options.products is not None:
        print(f"The product list is in {second}.")


SIMULATE = Command(
    "simulate",
    "Write a made-up shop's dated orders, to try things on.",
    (SimulateOptions,),
    _simulate,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReportOptions(Options):
    out: str | None = option(None, "The folder of a finished run.")
    overwrite: bool = option(False, "Replace a file of your own that has a figure's name.")


def _report(options: ReportOptions) -> None:
    if not options.out:
        raise InputError("Name the run folder with --out.")
    folder = files.user_path(options.out)
    run_folder.read_manifest(folder)
    with files.locked(folder):
        try:
            print_presentation(build_report(folder, Guard(overwrite=options.overwrite)))
        except InputError:
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            # These same files were drawn when they were written, so they have changed since.
            raise InputError(
                f"{folder / run_folder.PRESENTATION} or the {run_folder.MANIFEST} beside it is "
                f"damaged ({type(error).__name__}: {error}). {CURE}"
            ) from error
    print(f"\nWrote {folder / run_folder.REPORT}", file=sys.stderr)


REPORT = Command(
    "report",
    "Rebuild a run's report and figures, without data or training.",
    (ReportOptions,),
    _report,
)


def _benchmark(config: BenchmarkConfig) -> None:
    devices.configure_process()  # Without the cache of programs, since compiling is timed.
    print(benchmark(config))


BENCHMARK = Command(
    "benchmark",
    "Time training and ranking on this device, on simulated data.",
    (BenchmarkConfig,),
    _benchmark,
)
