"""Reads a product list: finds its ids, its columns of words, and any launch date."""

import functools
import html
import os
import re
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets import SIMULATED_MARK
from recsys_jax.datasets.calendar_days import days_of
from recsys_jax.datasets.products import LAUNCH
from recsys_jax.datasets.vocabulary import UNKNOWN, Vocabulary
from recsys_jax.errors import InputError
from recsys_jax.files import user_path
from recsys_jax.readers import columns
from recsys_jax.readers.cells import as_ids, as_text, flags, without_placeholders
from recsys_jax.readers.formats import open_table, recognise
from recsys_jax.readers.formats.arrow import memory_table
from recsys_jax.readers.formats.table import RawTable, counted_from
from recsys_jax.readers.read_options import NO_COLUMN, ReadOptions
from recsys_jax.readers.rows import Rows
from recsys_jax.readers.sources import data_files
from recsys_jax.readers.times import TimeColumn

HELP = (
    "The shop's product list: a table with the items' ids, and columns of words such as name, "
    "category, brand and tags."
)
_OWN_FORMATS = ("parquet", "xlsx", "json", "jsonl")
_FEWEST_MATCHES = 0.05  # Of the listed or of the sold items, whichever are fewer.
_ROWS_JUDGED = 5000
_LAUNCH = (
    "(product|item)?(launch(ed)?(day)?|(date)?(launch(ed)?|released?|introduc(ed|tion)|first"
    "available)(date|at|on)?|(available|onsale|published|listed)(date|at|on|from|since))",
    "(product|item)?(created|creation|added)(date|at|on)|date(added|created)",
)
_GROUP = (
    ".*(categor|brand|group|class|department|aisle|family|tags?$).*"  # A number is a name here.
)
_NAME = (*columns.NAMES[:1], "name|title|titel|nom|nombre|namn|naam", *columns.NAMES[1:])
# A number with any currency or unit, a date, an address on the web, or a yes or no.
_NO_WORDS = (
    r"(?i)^((\pL{3} |[^\pL\pN]*|R\$|kr\.? ?)[\pN.,'\pZ]*\pN[^\pL\pN]*\pL{0,3}\.?"
    r"|\d+[-/.]\d+[-/.]\d+([ T].*)?|(https?://|www\.).*|true|false|yes|no)$"
)
_ENTITY = r"&#?\w+;"
_SUM_ROW = r"(?i)^((grand |sub)?totals?|sum|summe|summa|gesamt):?$"


def read_products(source: Any, options: ReadOptions, sold: Vocabulary) -> pa.Table:
    """The table of `datasets.products`, with the names first. Other columns are left out."""
    label = os.fspath(source) if isinstance(source, str | os.PathLike) else "The product list"
    try:
        rows = _rows(source, ReadOptions())
    except InputError:  # The list seldom comes from the program that wrote the orders.
        rows = _rows(source, ReadOptions(encoding=options.encoding))
    headers, cells = rows.column_names, [one.combine_chunks() for one in rows.columns]
    item = _column_of_ids(headers, cells, sold, options, label)
    ids = as_ids(cells[item], placeholders=False)
    personal = [i for role in ("session", "customer") for i in _columns_of(role, headers, options)]
    if personal and len(pc.unique(ids.drop_null())) < len(ids.drop_null()):
        raise InputError(
            f"{label} has a column {headers[min(personal)]!r} and repeats its items, so it holds "
            "orders, whose text may be personal. Give --products a row for each product."
        )
    dates = [i for one in _LAUNCH for i in columns.named_like(one, headers, {item})]
    names = [i for one in _NAME for i in columns.named_like(one, headers)]
    found = {"item": ids}
    for i in dict.fromkeys([*names, *range(len(headers))]):
        # An item's id may be its name, and then describes it too.
        unwanted = i in (*personal, *dates) or (i == item and i not in names)
        unwanted |= headers[i] == SIMULATED_MARK
        if not unwanted and (words := _words(headers[i], cells[i], i in names)) is not None:
            found[headers[i] if headers[i] not in found else f"{headers[i]} {i + 1}"] = words
    if len(found) == 1:
        raise InputError(
            f"{label} has no column of words, such as a name or a category, beside the ids in "
            f"{headers[item]!r}. {columns.listing(headers)}"
        )
    if dates and (days := _days(headers[dates[0]], cells[dates[0]], options, label)) is not None:
        found[LAUNCH] = days
    is_sum = flags(pc.match_substring_regex(ids, _SUM_ROW))
    is_sum[is_sum] = sold.encode(ids.filter(is_sum).to_pylist()) == UNKNOWN
    return _once_each(pa.table(found).filter(~is_sum))


def is_declined(source: Any) -> bool:
    return isinstance(source, str) and source.lower() == NO_COLUMN


def names_in(products: pa.Table) -> pa.Array | None:
    headers = products.column_names
    found = [i for one in _NAME for i in columns.named_like(one, headers, {0})]
    return products.column(found[0]).combine_chunks() if found else None


def _rows(source: Any, options: ReadOptions) -> pa.Table:
    if not isinstance(source, str | os.PathLike):
        return _as_text(memory_table(source), "The product list")
    if not (path := user_path(source)).exists():
        raise InputError(f"There is no file {source}. Check --products.")
    parts = []
    try:
        with data_files(path, options.encoding) as (files, _):
            for file in files:
                own = recognise(file, options).name in _OWN_FORMATS
                how = options if own else ReadOptions(encoding=options.encoding, file_format="csv")
                parts.append(_as_text(open_table(file, how)[1], file.label))
    except OSError as error:
        raise InputError(f"{source} cannot be read: {error.strerror}. Check --products.") from None
    if len({tuple(part.column_names) for part in parts}) > 1:
        raise InputError(f"The files in {source} have different columns. Give --products one.")
    return pa.concat_tables(parts)


def _as_text(table: RawTable, label: str) -> pa.Table:
    """A list, such as of tags, becomes its entries between spaces."""

    def text(cells: pa.Array) -> pa.Array:
        try:
            if not isinstance(cells, pa.ListArray | pa.LargeListArray):
                return as_text(cells).cast(pa.string())
            entries = text(cells.values).fill_null("")
            return as_text(pc.binary_join(type(cells).from_arrays(cells.offsets, entries), " "))
        except pa.ArrowNotImplementedError:
            return pa.nulls(len(cells), pa.string())
        except pa.ArrowInvalid:
            raise InputError(
                f"{label} is not text in UTF-8. Give its encoding, such as --encoding=cp1252."
            ) from None

    headers = list(map(columns.printable, table.headers))
    batches = table.batches(range(len(headers))) if headers else ()
    parts = [pa.table(list(map(text, batch.columns)), headers) for batch in batches]
    if not sum(map(len, parts)):
        raise InputError(f"{label} is empty: it lists no product. Check --products.")
    return pa.concat_tables(parts)


def _columns_of(role: str, headers: Sequence[str], options: ReadOptions) -> list[int]:
    """Those that a flag for the orders names, then those whose header fits, the surest first."""
    signs, flag = columns.candidates(role, headers), columns.key(options.column_for(role) or "")
    named = columns.named_like(re.escape(flag), headers) if flag else []
    return named + sorted(signs, key=signs.__getitem__)


def _column_of_ids(
    headers: Sequence[str],
    cells: list[pa.Array],
    sold: Vocabulary,
    options: ReadOptions,
    label: str,
) -> int:
    """The one that has the most sold items. Numbers may match by chance, and so need a header."""
    signs = _columns_of("item", headers, options)
    named = signs + columns.named_like(columns.BARE_ID, headers) + [0] * (not signs)
    others = [i for i, one in enumerate(cells) if not pc.all(pc.utf8_is_decimal(one)).as_py()]
    ids = {i: pc.unique(as_ids(cells[i], False)).drop_null() for i in dict.fromkeys(named + others)}
    found = {i: np.count_nonzero(sold.encode(one.to_pylist()) != UNKNOWN) for i, one in ids.items()}
    best = max(found, key=found.__getitem__)
    if found[best] <= _FEWEST_MATCHES * min(len(cells[best]), len(sold)) and len(sold):
        shown = best if best in signs else named[0]
        strange = (one for one in ids[shown].to_pylist() if sold.encode([one])[0] == UNKNOWN)
        listed = set(ids[shown].to_pylist())
        missing = (one for one in sold.ids.to_pylist() if one not in listed)
        raise InputError(
            f"{label} lists {found[shown]:,} of the {len(sold):,} sold items. Its column "
            f"{headers[shown]!r} has ids such as {next(strange, '')!r}, and the orders have ids "
            f"such as {next(missing, '')!r}. Give --products a list with the ids of the orders."
        )
    return best


def _words(header: str, cells: pa.Array, is_name: bool) -> pa.Array | None:
    cells = without_placeholders(_without_markup(cells))
    if not len(some := cells.drop_null()[:: len(cells) // _ROWS_JUDGED + 1]):
        return None
    if re.fullmatch(_GROUP, key := columns.key(header)):
        return pc.replace_substring_regex(cells, r"^(\d+)$", rf"{key}\1")
    if not is_name and flags(pc.match_substring_regex(some, _NO_WORDS)).mean() > 0.5:
        return None
    return cells


def _without_markup(cells: pa.Array) -> pa.Array:
    """A web shop exports its texts as HTML."""
    cells = pc.replace_substring_regex(cells, r"</?[a-zA-Z][^<>]*>", " ")
    if pc.any(pc.match_substring_regex(cells, _ENTITY)).as_py():
        plain = functools.partial(re.compile(_ENTITY).sub, lambda match: html.unescape(match[0]))
        cells = pa.array([text and plain(text) for text in cells.to_pylist()], pa.string())
    return as_text(cells)


def _days(header: str, cells: pa.Array, options: ReadOptions, label: str) -> pa.Array | None:
    """Where day and month cannot be told apart, the later reading counts."""
    rows = Rows({"time": cells}, {"time": header}, counted_from(1), np.arange(len(cells)))
    for order in dict.fromkeys((options.date_order, None)) if cells.null_count < len(cells) else ():
        try:
            times = TimeColumn(order, "leave the cell empty")
            times.add(rows, np.ones(len(cells), bool))
            found = times.finish(label)
            days = days_of(np.max(found.readings, axis=0))
            if np.nanmax(days, initial=0) > 365:  # A bare year or a flag would read as 1970.
                return pa.array(days, pa.float64(), from_pandas=True)
        except InputError as error:
            if order is None:
                print(f"Warning: {label} is read without launch dates. {error}", file=sys.stderr)
    return None


def _once_each(products: pa.Table) -> pa.Table:
    """A repeated id has the first text in each column, and its earliest launch."""
    names = products.column_names[1:]
    known = products.filter(products["item"].is_valid()).group_by("item", use_threads=False)
    first = known.aggregate([(name, "min" if name == LAUNCH else "first") for name in names])
    return first.rename_columns(["item", *names])
