"""The one reading path: from a file, a folder, a public set or a table to prepared data.

Its steps are `opened`, `read_events`, `drop_unwanted`, `check_ids` and `prepare`.
"""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple, cast
from urllib.parse import unquote

import pyarrow as pa

from recsys_jax.datasets import RATINGS, SESSIONS, public_sets
from recsys_jax.datasets.ratings import RatingData
from recsys_jax.datasets.session_data import SessionData
from recsys_jax.errors import InputError, is_out_of_memory
from recsys_jax.files import user_path
from recsys_jax.readers import kept_folder
from recsys_jax.readers.cache import fetch
from recsys_jax.readers.columns import kind_of
from recsys_jax.readers.events import drop_unwanted, read_events
from recsys_jax.readers.formats import open_table, whole_rows
from recsys_jax.readers.formats.arrow import memory_table
from recsys_jax.readers.formats.headerless import with_ratings_by_place
from recsys_jax.readers.formats.table import DataFile, Part, RawBatch, RawTable
from recsys_jax.readers.formats.wide import with_baskets_gathered
from recsys_jax.readers.layout import choose_layout
from recsys_jax.readers.preparation import check_ids, prepare
from recsys_jax.readers.ratings import read_ratings
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.readers.rows import Account, Tables
from recsys_jax.readers.sources import data_files, name_of

_DEFAULTS = ReadOptions()


class Loaded(NamedTuple):
    data: SessionData | RatingData
    account: Account


def load_sessions(source: Any, options: ReadOptions = _DEFAULTS) -> SessionData:
    """Reads orders or visits once, so that several studies can use them as their `data`.

    Args:
        source: A file or folder, a name that `recsys-jax datasets` lists, or an Arrow, pandas or
            Polars table.
        options: `ReadOptions`, for columns and filters. By default the columns are recognised.

    Returns:
        The loaded data. Its `summary()` is a dict of `name`, `simulated` and the numbers of
        `sessions`, `events` and `items`. Its `warnings` are a tuple of sentences. Its `sessions`
        are a sequence of arrays of item indices, `item_ids` has the id of each index, and
        `item_counts()` how often it occurs. `times` has each session's start in seconds since
        1970, and `persons` a number for its customer, or -1. Those two are None if unknown.

    Raises:
        InputError: The source cannot be read as sessions.
    """
    return cast(SessionData, load(source, options, SESSIONS).data)


def load_whole_sessions(source: Any, options: ReadOptions = _DEFAULTS) -> SessionData:
    """As `load_sessions`, but no session is cut, and those of one item stay."""
    return cast(SessionData, load(source, options, SESSIONS, whole=True).data)


def load_ratings(source: Any, options: ReadOptions = _DEFAULTS) -> RatingData:
    """Reads ratings once, so that several studies can use them as their `data`.

    Args:
        source: A file or folder, a name that `recsys-jax datasets` lists, or an Arrow, pandas or
            Polars table.
        options: `ReadOptions`, for columns and filters. By default the columns are recognised.

    Returns:
        The loaded data. Its `summary()` is a dict of `name`, `simulated` and the numbers of
        `ratings`, `users` and `items`. Its `warnings` are a tuple of sentences. Its arrays `users`,
        `items` and `ratings`, `[N]` each, are what `mf.prepare` takes. The first two are indices
        into the lists `user_ids` and `item_ids`. `split(test_share=0.2, seed=0)` gives the training
        and the test data that `factorize` makes with those settings, and both keep every id.

    Raises:
        InputError: The source cannot be read as ratings.
    """
    return cast(RatingData, load(source, options, RATINGS).data)


def load(
    source: Any, options: ReadOptions = _DEFAULTS, kind: str | None = None, whole: bool = False
) -> Loaded:
    """The data, and how it was read. Without `kind`, the columns decide."""
    with opened(source, options, kind) as tables:
        if tables.kind == RATINGS:
            return Loaded(read_ratings(tables), tables.account)
        events = read_events(tables)
    drop_unwanted(events, tables)
    check_ids(events, tables)
    return Loaded(prepare(events, tables, whole), tables.account)


@contextlib.contextmanager
def opened(source: Any, options: ReadOptions, kind: str | None = None) -> Iterator[Tables]:
    """The source's tables, with the role of each column settled and no row read yet."""
    if not isinstance(source, str | os.PathLike):
        table = with_baskets_gathered(memory_table(source), options)
        table = with_ratings_by_place(table, options, "The table", sure=kind == RATINGS)
        part = Part("the table", "a table in memory", table)
        yield _tables(iter([part]), "table", part.label, options, kind, Account())
        return
    source = os.fspath(source)
    path, entry = user_path(source), public_sets.entry_named(source)
    wanted: Sequence[str] = ()
    try:
        if kind != RATINGS and kept_folder.is_one(source):
            yield kept_folder.KeptFolder.read(path).tables(options)
            return
        if source and path.exists():
            name, label = name_of(path), source
        elif entry:
            if kind not in (None, entry.kind):
                raise InputError(f"{entry.name} holds {entry.kind}, but {kind} are needed here.")
            name = label = entry.name
            path, kind, wanted = fetch(entry), entry.kind, entry.data_files
            options = dataclasses.replace(options, keep=entry.keep + options.keep)
        else:
            raise InputError(
                f"There is no file or folder {source!r}, and no public data set of that name "
                f"({public_sets.names()}). Check --data."
            )
        with data_files(path, options.encoding, wanted) as (files, warnings):
            parts = (_part(file, options, kind) for file in files)
            yield _tables(parts, name, label, options, kind, Account(warnings=warnings))
    except OSError as error:
        if is_out_of_memory(error):
            raise
        raise InputError(f"{error.filename or source} cannot be read: {error.strerror}.") from None


def _tables(
    parts: Iterator[Part],
    name: str,
    label: str,
    options: ReadOptions,
    kind: str | None,
    account: Account,
) -> Tables:
    parts = (part for part in parts if part.table.headers)
    first = next(parts, None)
    if first is None:
        raise InputError(f"{label} is empty: it has no rows of data. Export it again.")
    kind = kind or kind_of(first.table.headers, options, first.label)
    if kind == RATINGS and options.item_separator:
        raise InputError(f"{label} holds ratings, of one item each. Drop --item_separator.")
    layout = choose_layout(first, kind, options)
    return Tables(itertools.chain([first], parts), kind, layout, name, label, options, account)


def _part(file: DataFile, options: ReadOptions, kind: str | None) -> Part:
    format, table = open_table(file, options, kind)
    if format.name != "csv":  # Text with a numbered header is of the format `wide`.
        table = with_baskets_gathered(table, options)
    sure = format.name == "headerless" or kind == RATINGS
    table = with_ratings_by_place(table, options, file.name, sure)
    return Part(file.label, format.name, _with_partition_columns(table, file.name))


def _with_partition_columns(table: RawTable, name: str) -> RawTable:
    """Spark and its like keep a column in the names of folders: `country=UK/part-0.parquet`."""
    pairs = [unquote(folder).partition("=") for folder in PurePosixPath(name).parts[:-1]]
    values = {key: value for key, equals, value in pairs if equals and key not in table.headers}
    if not values or not table.headers:
        return table
    own = len(table.headers)
    constants = [value.replace("__HIVE_DEFAULT_PARTITION__", "") for value in values.values()]

    def batches(wanted: Sequence[int]) -> Iterator[RawBatch]:
        for columns, place in table.batches([i for i in wanted if i < own] or [0]):
            stored = iter(columns)
            rows = len(columns[0])
            yield RawBatch(
                [next(stored) if i < own else pa.repeat(constants[i - own], rows) for i in wanted],
                place,
            )

    def stored() -> pa.Table:
        rows = whole_rows.of(table)
        for key, constant in zip(values, constants, strict=True):
            rows = rows.append_column(key, pa.repeat(constant, len(rows)))
        return rows

    headers = [*table.headers, *values]
    return dataclasses.replace(table, headers=headers, batches=batches, stored=stored)
