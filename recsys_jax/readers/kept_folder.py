"""The folder that `minimize` writes: the kept rows, the aggregate and the receipt."""

import dataclasses
import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from recsys_jax.datasets import SESSIONS
from recsys_jax.errors import InputError
from recsys_jax.files import user_path
from recsys_jax.readers.formats import whole_rows
from recsys_jax.readers.formats.arrow import memory_table
from recsys_jax.readers.formats.table import Part
from recsys_jax.readers.formats.wide import with_baskets_gathered
from recsys_jax.readers.layout import SCOPE, Layout
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.readers.rows import Account, Tables
from recsys_jax.versions import read_versioned

FORMAT_VERSION = 1
RECEIPT, AGGREGATE = "receipt.json", "aggregate.parquet"
KEPT_CSV, KEPT_PARQUET = "kept.csv", "kept.parquet"
FILES = (RECEIPT, AGGREGATE, KEPT_CSV, KEPT_PARQUET)
AGGREGATE_UNUSED = (
    "Only the folder's kept orders are read here. `train` and `evaluate` use its aggregate too."
)
_CURE = "Restore the folder from a copy, or run `minimize` again."


@dataclasses.dataclass(frozen=True)
class Reading:
    """How the export was read. The kept rows are too few to be sure of guessing the same."""

    columns: Mapping[str, whole_rows.Name]  # by the roles of `Layout`
    days: tuple[str, ...]
    date_order: str | None
    item_separator: str | None
    position_first: bool  # whether the position counts for more than the time
    shuffled: bool

    @classmethod
    def of(cls, tables: Tables, first: Part, date_order: str | None) -> "Reading":
        names, layout, options = (
            whole_rows.names_of(first.table.headers),
            tables.layout,
            tables.options,
        )
        return cls(
            {role: names[i] for role, i in layout.columns.items() if not role.startswith(SCOPE)},
            tuple(sorted(layout.days)),
            date_order,
            options.item_separator,
            bool(options.position_column),
            options.shuffle_within_sessions,
        )

    def tables(self, rows: pa.Table, name: str, label: str, options: ReadOptions) -> Tables:
        """Of `options`, only those count that say what to do with the rows, such as `keep`."""
        table = memory_table(rows)
        if self.columns["item"] not in whole_rows.names_of(table.headers):
            table = with_baskets_gathered(table, ReadOptions(file_format="wide"))
        names = whole_rows.names_of(table.headers)
        columns = {role: names.index(own) for role, own in self.columns.items()}
        rules = {role: "as `minimize` read it" for role in columns if role.isalpha()}
        options = dataclasses.replace(
            options,
            date_order=self.date_order,
            item_separator=self.item_separator,
            position_column=self.columns["position"][0] if self.position_first else None,
            shuffle_within_sessions=self.shuffled or options.shuffle_within_sessions,
        )
        layout = Layout(columns, rules, days=set(self.days), published=True)
        part = Part(label, "the rows that `minimize` kept", table)
        return Tables([part], SESSIONS, layout, name, label, options, Account())


@dataclasses.dataclass(frozen=True, eq=False)
class KeptFolder:
    path: Path
    receipt: Mapping[str, Any]
    reading: Reading

    @classmethod
    def read(cls, path: Path) -> "KeptFolder":
        kinds = dict.fromkeys(("policy", "checksums", "reading"), dict) | {"cut_off": str}
        receipt = read_versioned(path / RECEIPT, FORMAT_VERSION, _CURE, **kinds)
        try:
            how = {f.name: receipt["reading"][f.name] for f in dataclasses.fields(Reading)}
            how["columns"] = {role: tuple(name) for role, name in how["columns"].items()}
            written = {name: receipt["checksums"]["written"][name] for name in _written(receipt)}
        except (KeyError, TypeError, AttributeError):
            raise InputError(f"{path / RECEIPT} is damaged. {_CURE}") from None
        for name, expected in written.items():
            if not (path / name).is_file() or checksum(path / name) != expected:
                raise InputError(
                    f"{path / name} is missing, or was changed after `minimize` wrote it. {_CURE}"
                )
        return cls(path, receipt, Reading(**how))

    @property
    def is_parquet(self) -> bool:
        return KEPT_PARQUET in _written(self.receipt)

    def rows(self) -> pa.Table:
        if self.is_parquet:
            return pyarrow.parquet.ParquetFile(self.path / KEPT_PARQUET).read()
        shape = self.receipt["reading"]
        return whole_rows.read_csv(self.path / KEPT_CSV, shape["width"], shape["lists"])

    def aggregate(self) -> pa.Table | None:
        if AGGREGATE not in _written(self.receipt):
            return None
        return pyarrow.parquet.ParquetFile(self.path / AGGREGATE).read()

    def tables(self, options: ReadOptions) -> Tables:
        found = self.reading.tables(self.rows(), self.path.resolve().name, str(self.path), options)
        if self.receipt["policy"]["aggregate"]:
            found.account.warnings.append(AGGREGATE_UNUSED)
        return found


def is_one(source: Any) -> bool:
    """By the receipt's first two keys, so that a damaged one is named as such."""
    if not isinstance(source, str | os.PathLike) or not source:
        return False
    if not os.path.isfile(path := user_path(source) / RECEIPT):  # noqa: PTH113 (long text)
        return False
    with path.open("rb") as stream:
        return bool(re.match(rb'\s*{\s*"format_version": *\d+,\s*"made_by"', stream.read(100)))


def checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return "sha256:" + hashlib.file_digest(stream, "sha256").hexdigest()


def _written(receipt: Mapping[str, Any]) -> list[str]:
    kept = KEPT_PARQUET if KEPT_PARQUET in receipt["checksums"]["written"] else KEPT_CSV
    return [kept, AGGREGATE] if receipt["policy"]["aggregate"] else [kept]
