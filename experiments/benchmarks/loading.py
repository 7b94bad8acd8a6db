"""Time and peak memory of loading made-up files, each in a fresh process.

python experiments/benchmarks/loading.py [--rows=10000000] [--cases=csv,parquet]
"""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from absl import app, flags
from harness import in_processes, peak_bytes

from recsys_jax.readers.loading import load

_ROWS_AT_ONCE = 1_000_000


def _events(rows: int) -> Iterator[pa.Table]:
    """Sessions of five events on average, in random order, with 50,000 items and five markets."""
    rng = np.random.default_rng(0)
    for start in range(0, rows, _ROWS_AT_ONCE):
        size = min(_ROWS_AT_ONCE, rows - start)
        session = rng.integers(rows // 5, size=size)
        seconds = 1_700_000_000 + session + rng.integers(3600, size=size)
        yield pa.table(
            {
                "order_id": session,
                "sku": (50_000 * rng.random(size) ** 3).astype(int),
                "country": pa.array(["DE", "FR", "SE", "PL", "ES"]).take(session % 5),
                "time": pa.array(seconds, pa.timestamp("s")),
                "customer_id": session // 3,
            }
        )


def _write_lines(path: Path, rows: int, header: str, parts: Callable[[pa.Table], list]) -> None:
    with path.open("w") as stream:
        stream.write(header)
        for table in _events(rows):
            cells = [p if isinstance(p, str) else p.cast(pa.string()) for p in parts(table)]
            stream.write("".join(pc.binary_join_element_wise(*cells, "\n", "").to_pylist()))


def _joined(columns: list, separator: str) -> list:
    return [part for column in columns for part in (separator, column)][1:]


def _csv(path: Path, rows: int) -> None:
    _write_lines(
        path, rows, "order_id,sku,country,time,customer_id\n", lambda t: _joined(t.columns, ",")
    )


def _quoted_csv(path: Path, rows: int) -> None:
    """Every cell in quotes, and dates that are day first."""

    def parts(table: pa.Table) -> list:
        dated = table.set_column(3, "time", pc.strftime(table["time"], "%d/%m/%Y %H:%M:%S"))
        return ['"', *_joined(dated.columns, '";"'), '"']

    _write_lines(path, rows, "order_id;sku;country;time;customer_id\n", parts)


def _text_ids_csv(path: Path, rows: int) -> None:
    """Ids that are not one prefix and digits, so that they must be hashed."""

    def parts(table: pa.Table) -> list:
        for name in ("order_id", "sku", "customer_id"):
            text = pc.replace_substring(table[name].cast(pa.string()), "1", "f-")
            table = table.set_column(table.column_names.index(name), name, text)
        return _joined(table.columns, ",")

    _write_lines(path, rows, "order_id,sku,country,time,customer_id\n", parts)


def _jsonl(path: Path, rows: int) -> None:
    def parts(table: pa.Table) -> list:
        pairs = [part for name in table.column_names for part in (f'","{name}":"', table[name])]
        return ['{"order_id":"', *pairs[1:], '"}']

    _write_lines(path, rows, "", parts)


def _parquet(path: Path, rows: int) -> None:
    with pyarrow.parquet.ParquetWriter(path, next(_events(5)).schema) as writer:
        for table in _events(rows):
            writer.write_table(table)


def _netflix(path: Path, rows: int) -> None:
    """With Netflix's numbers of users and films."""
    rng = np.random.default_rng(0)
    plain = pyarrow.csv.WriteOptions(include_header=False)
    with path.open("wb") as stream:
        for film, size in enumerate(rng.multinomial(rows, np.full(17_770, 1 / 17_770)), 1):
            stream.write(b"%d:\n" % film)
            days = pa.array(rng.integers(11_000, 13_000, size, np.int32)).cast(pa.date32())
            columns = [5 * rng.integers(480_189, size=size), rng.integers(1, 6, size), days]
            pyarrow.csv.write_csv(pa.table(columns, ["user", "rating", "date"]), stream, plain)


CASES = {
    "csv": _csv,
    "quoted_csv": _quoted_csv,
    "text_ids_csv": _text_ids_csv,
    "parquet": _parquet,
    "jsonl": _jsonl,
    "netflix": _netflix,
}
_ROWS = flags.DEFINE_integer("rows", 10_000_000, "Events or ratings in each file.", lower_bound=100)
_CASES = flags.DEFINE_list("cases", list(CASES), "The kinds of file.")
flags.register_validator(_CASES, lambda cases: {*cases} <= {*CASES}, f"Use: {', '.join(CASES)}.")


def _measure(path: Path) -> str:
    wall, cpu = time.perf_counter(), time.process_time()
    rows = load(path).account.rows
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return f"{rows:,} rows, {wall:.1f} s, {cpu:.1f} s of CPU, peak {peak_bytes() / 1e9:.2f} GB"


def main(_: Sequence[str]) -> None:
    for case in _CASES.value:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / case
            in_processes(CASES[case], (path, _ROWS.value))
            size = path.stat().st_size / 1e6
            print(f"{case} ({size:,.0f} MB): {in_processes(_measure, (path,))[0]}", flush=True)


if __name__ == "__main__":
    app.run(main)
