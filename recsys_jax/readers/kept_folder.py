"""Reads the folder that `minimize` writes: the kept rows, the aggregate and the receipt."""

import dataclasses
import functools
import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from recsys_jax import files
from recsys_jax.datasets import SESSIONS
from recsys_jax.errors import InputError
from recsys_jax.readers import columns
from recsys_jax.readers.cells import as_numbers, as_text_or_empty
from recsys_jax.readers.formats import whole_rows
from recsys_jax.readers.formats.arrow import memory_table
from recsys_jax.readers.formats.table import Part
from recsys_jax.readers.formats.wide import with_baskets_gathered
from recsys_jax.readers.layout import SCOPE, Layout
from recsys_jax.readers.read_options import NO_COLUMN, ReadOptions
from recsys_jax.readers.rows import Account, Tables

# Version 2 added `STATE` and `OVERLAP`, and an apostrophe before a formula in `KEPT_CSV`.
FORMAT_VERSION = 2
RECEIPT, STATE = "receipt.json", "state.json"
AGGREGATE, OVERLAP = "aggregate.parquet", "overlap.parquet"
KEPT_CSV, KEPT_PARQUET = "kept.csv", "kept.parquet"
PRODUCTS = "product_list.parquet"
FILES = (RECEIPT, STATE, AGGREGATE, OVERLAP, KEPT_CSV, KEPT_PARQUET, PRODUCTS)
AGGREGATE_UNUSED = (
    "Only the folder's kept orders are read here. `train` and `evaluate` use its aggregate too."
)
_CURE = "Restore the folder from a copy, or delete it and run `minimize` on all your orders."


@dataclasses.dataclass(frozen=True)
class Reading:
    """How the export was read. The kept rows are too few to be sure of guessing the same."""

    columns: Mapping[str, whole_rows.Name]  # by the roles of `Layout`
    days: tuple[str, ...]
    date_order: str | None
    item_separator: str | None
    position_first: bool  # whether the position counts for more than the time
    shuffled: bool
    guest_ids: tuple[str, ...] | None = None  # None where they are still to be found
    deleted_items: tuple[str, ...] | None = None

    @classmethod
    def of(cls, tables: Tables, first: Part, **found: Any) -> "Reading":
        """`found` has the fields that the events show."""
        names, layout = whole_rows.names_of(first.table.headers), tables.layout
        return cls(
            {role: names[i] for role, i in layout.columns.items() if not role.startswith(SCOPE)},
            tuple(sorted(layout.days)),
            item_separator=tables.options.item_separator,
            position_first=bool(tables.options.position_column),
            shuffled=tables.options.shuffle_within_sessions,
            **found,
        )

    def tables(self, rows: pa.Table, name: str, label: str, options: ReadOptions) -> Tables:
        """Of `options`, only those count that say what to do with the rows, such as `keep`."""
        table = memory_table(rows)
        if self.columns["item"] not in whole_rows.names_of(table.headers):
            table = with_baskets_gathered(table, ReadOptions(file_format="wide"))
        names = whole_rows.names_of(table.headers)
        places = {role: names.index(own) for role, own in self.columns.items()}
        rules = {role: "as `minimize` read it" for role in places if role.isalpha()}
        guests, deleted = (
            () if ids is None else ids or (NO_COLUMN,)
            for ids in (self.guest_ids, self.deleted_items)
        )
        options = dataclasses.replace(
            options,
            date_order=self.date_order,
            item_separator=self.item_separator,
            position_column=self.columns["position"][0] if self.position_first else None,
            shuffle_within_sessions=self.shuffled or options.shuffle_within_sessions,
            guest_ids=guests,
            deleted_items=deleted,
        )
        layout = Layout(places, rules, days=set(self.days), published=True)
        part = Part(label, "the rows that `minimize` kept", table)
        return Tables([part], SESSIONS, layout, name, label, options, Account())


@dataclasses.dataclass(frozen=True, eq=False)
class KeptFolder:
    """Its files as they were at one moment, each checked against the receipt."""

    path: Path
    receipt: Mapping[str, Any]
    contents: Mapping[str, bytes]

    @classmethod
    def read(cls, path: Path) -> "KeptFolder":
        kinds = dict.fromkeys(("policy", "checksums", "reading"), dict)
        with files.opened_together(path, FILES) as streams:
            receipt = files.read_versioned(
                streams[RECEIPT], FORMAT_VERSION, _CURE, cut_off=str, **kinds
            )
            streams[RECEIPT].seek(0)
            contents = {RECEIPT: streams[RECEIPT].read()}
            try:
                _reading(receipt)
                written = {n: receipt["checksums"]["written"][n] for n in _written(receipt)}
            except (KeyError, TypeError, AttributeError):
                raise InputError(f"{path / RECEIPT} is damaged. {_CURE}") from None
            contents |= {name: streams[name].read() for name in written if name in streams}
        for name, expected in written.items():
            if name not in contents or checksum(contents[name]) != expected:
                raise InputError(
                    f"{path / name} is missing, or was changed after `minimize` wrote it. {_CURE}"
                )
        return cls(path, receipt, contents)

    @property
    def is_parquet(self) -> bool:
        return KEPT_PARQUET in self.contents

    @functools.cached_property
    def rows(self) -> pa.Table:
        if self.is_parquet:
            return self.parquet(KEPT_PARQUET)
        shape, guarded = self.receipt["reading"], self.receipt["format_version"] > 1
        return whole_rows.read_csv(self.contents[KEPT_CSV], shape["width"], shape["lists"], guarded)

    @functools.cached_property
    def reading(self) -> Reading:
        reading = _reading(self.receipt)
        if self.receipt["format_version"] > 1:
            return reading
        names = whole_rows.names_of(self.rows.column_names)  # Version 1 knew no refunds.
        for i in columns.named_like(columns.QUANTITY, self.rows.column_names):
            counts = as_numbers(as_text_or_empty(self.rows.column(i).combine_chunks()))[0]
            if np.mean(counts > 0) > 0.5:
                return dataclasses.replace(
                    reading, columns={**reading.columns, "quantity": names[i]}
                )
        return reading

    def parquet(self, name: str) -> pa.Table | None:
        if name not in self.contents:
            return None
        return pyarrow.parquet.ParquetFile(pa.BufferReader(self.contents[name])).read()

    def tables(self, options: ReadOptions) -> Tables:
        found = self.reading.tables(self.rows, self.path.resolve().name, str(self.path), options)
        if AGGREGATE in self.contents:
            found.account.warnings.append(AGGREGATE_UNUSED)
        return found


def is_one(source: Any) -> bool:
    """By the receipt's first two keys, so that a damaged one is named as such."""
    if not isinstance(source, str | os.PathLike) or not source:
        return False
    folder = files.user_path(source)
    if not os.path.isfile(files.located(folder, RECEIPT)):  # noqa: PTH113 (long text)
        return False
    with files.opened_together(folder, [RECEIPT]) as streams:
        start = streams[RECEIPT].read(100)
    return bool(re.match(rb'\s*{\s*"format_version": *\d+,\s*"made_by"', start))


def checksum(source: Path | bytes) -> str:
    if isinstance(source, bytes):
        return "sha256:" + hashlib.sha256(source).hexdigest()
    with source.open("rb") as stream:
        return "sha256:" + hashlib.file_digest(stream, "sha256").hexdigest()


def _reading(receipt: Mapping[str, Any]) -> Reading:
    how: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in receipt["reading"].items()
        if name not in ("width", "lists")
    }
    how["columns"] = {role: tuple(name) for role, name in how["columns"].items()}
    return Reading(**how)


def _written(receipt: Mapping[str, Any]) -> list[str]:
    names = [KEPT_PARQUET if KEPT_PARQUET in receipt["checksums"]["written"] else KEPT_CSV]
    names += [PRODUCTS] * (PRODUCTS in receipt["checksums"]["written"])
    folds, later = receipt["policy"]["aggregate"], receipt["format_version"] > 1
    return names + [AGGREGATE] * folds + [STATE] * later + [OVERLAP] * (folds and later)
