"""A file of carts: one on each line, or a table in any form that sessions can have."""

import csv
import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recsys_jax.datasets import SESSIONS
from recsys_jax.errors import InputError
from recsys_jax.files import user_path
from recsys_jax.readers.cells import as_text
from recsys_jax.readers.events import drop_unwanted, read_events
from recsys_jax.readers.formats import recognise
from recsys_jax.readers.formats.delimited import find_header
from recsys_jax.readers.formats.table import DataFile
from recsys_jax.readers.loading import opened
from recsys_jax.readers.preparation import check_ids, in_order
from recsys_jax.readers.read_options import NO_COLUMN, ReadOptions
from recsys_jax.readers.sources import data_files

CountKnown = Callable[[list[str]], int]
_LINES_JUDGED = 100


class CartFile(NamedTuple):
    """In the order of the file."""

    names: pa.Array  # the lines' numbers, or the carts' ids
    carts: list[list[str]]
    unit: str  # what a name stands for: "Line" or "Cart"
    warnings: list[str]
    customers: list[str | None] | None = None  # where a table names them
    times: np.ndarray | None = None  # where it has dates


def read_carts(source: str, options: ReadOptions, count_known: CountKnown) -> CartFile:
    """`count_known` says how many ids the model knows, which tells a first cart from a header."""
    path = user_path(source)
    if not path.exists():
        raise InputError(f"There is no file {path}. Check --carts.")
    if path.is_dir() or path.is_file():
        with data_files(path, options.encoding) as (files, _):
            plain = len(files) == 1 and _has_a_cart_a_line(files[0], options, count_known)
            if plain:
                return _from_lines(files[0], options, count_known)
        return _from_table(source, options)
    return _from_lines(DataFile(path, source, path.name, options.encoding), options, count_known)


def carts_in(text: str, separator: str = ",") -> Iterator[tuple[int, list[str]]]:
    """Each line that holds ids, with its number."""
    for number, line in enumerate(text.splitlines(), 1):
        try:
            (cells,) = csv.reader(
                [line.strip()], delimiter=separator, skipinitialspace=True, strict=True
            )
        except csv.Error as error:
            raise InputError(
                f"Line {number} is not a list of ids: {error}. Check its quotes."
            ) from None
        if ids := [cell.strip() for cell in cells if cell.strip()]:
            plain = line.isascii() and "'" not in line  # which `as_text` would leave as it is
            yield number, ids if plain else as_text(pa.array(ids)).to_pylist()


def _has_a_cart_a_line(file: DataFile, options: ReadOptions, count_known: CountKnown) -> bool:
    if options.session_column or options.item_column or options.keep:
        return False
    if options.file_format:
        return options.file_format.lower() == "baskets"
    try:
        if recognise(file, options).name not in ("csv", "baskets", "headerless", "konect"):
            return False
    except InputError:  # Either reader names the fault.
        return True
    header = find_header(file.sample, options)
    return not (header and header.score) or count_known(header.cells) > 0


def _from_lines(file: DataFile, options: ReadOptions, count_known: CountKnown) -> CartFile:
    try:
        text = file.path.read_text(file.encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise InputError(f"Cannot read {file.label} as text ({error}). Set --encoding.") from None
    first = text.strip().split("\n", _LINES_JUDGED)[:_LINES_JUDGED]

    def known_with(separator: str) -> int:
        return count_known([cell.strip(' "') for line in first for cell in line.split(separator)])

    separator = options.separator_of_items() or max(",;\t|", key=known_with)
    if len(separator) > 1:
        raise InputError("For a cart on each line, --item_separator is one character.")
    if not options.item_separator and not known_with(separator) and known_with(" "):
        separator = " "
    if not (found := list(carts_in(text, separator))):
        raise InputError(
            f"{file.label} holds no carts. Write one a line, with commas between its ids."
        )
    lines, carts = zip(*found, strict=True)
    return CartFile(pa.array(lines, pa.int64()), list(carts), "Line", [])


def _from_table(source: str, options: ReadOptions) -> CartFile:
    # Only the model knows whether 0 is an item.
    options = dataclasses.replace(options, deleted_items=options.deleted_items or (NO_COLUMN,))
    with opened(source, options, SESSIONS) as tables:
        events = read_events(tables, records=True)
    if len(events.ids.get("customer", ())):  # A customer's line without an item is an empty cart.
        codes, ids = events.arrays["item"].astype(np.int32), events.ids["item"]
        is_empty = (codes < 0) & (events.arrays["customer"] >= 0)
        events.arrays["item"] = np.where(is_empty, len(ids), codes)
        events.ids["item"] = pa.concat_arrays([ids, pa.array([""], ids.type)])
    drop_unwanted(events, tables)
    check_ids(events, tables)
    account, starts = tables.account, events.starts()
    if not len(starts):
        raise InputError(f"{tables.label} holds no carts. {account.why_nothing_is_left()}")
    account.warn_of_empty(tables.name, "item", "session")
    times = np.fmin.reduceat(events.arrays["time"], starts) if events.dated else None
    items, _ = in_order(events, starts, tables)
    offsets = np.append(starts, len(items))
    carts = pa.LargeListArray.from_arrays(offsets, events.ids["item"].take(items))
    order = np.argsort(np.minimum.reduceat(events.arrays["record"], starts), kind="stable")
    names = events.ids["session"].take(events.arrays["session"][starts[order]])
    customers = None
    if len(events.ids.get("customer", ())):
        codes = np.maximum.reduceat(events.arrays["customer"], starts)[order]
        customers = events.ids["customer"].take(pa.array(codes, mask=codes < 0)).to_pylist()
    lists = [list(filter(None, cart)) for cart in carts.take(order).to_pylist()]
    found = names.cast(pa.string()), lists, "Cart", account.warnings
    return CartFile(*found, customers, None if times is None else times[order])
