"""A time column, read a batch at a time. One unit and one --date_order hold for all of it."""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets.calendar_days import DAY
from recsys_jax.errors import InputError
from recsys_jax.readers import date_orders
from recsys_jax.readers.cells import as_numbers, flags, without_placeholders
from recsys_jax.readers.dates import (
    Date,
    Written,
    as_written,
    of_six_digits,
    read_text,
    seconds_of_stamps,
    to_microseconds,
    units_a_second,
)
from recsys_jax.readers.read_options import DAY_FIRST, MONTH_FIRST, YEAR_FIRST
from recsys_jax.readers.rows import Rows

DATE_ORDER_CURE = f"Give --date_order={DAY_FIRST} or --date_order={MONTH_FIRST}."
_USE_THE_ROWS = "give --time_column=none to use the order of the rows"
_SPREADSHEET_DAYS = (32_874, 54_789)  # 1990 to 2049
_SPREADSHEET_1970 = 25_569
_SPREADSHEET_NO_DATES = (-53_688, _SPREADSHEET_1970, 73_050, 2_958_465)  # 1753, 1970, 2099, 9999
_ROWS_JUDGED = 200_000
_SPREADSHEET_CLOCK = r"^(1899-12-3[01]|1904-01-01) "


class Times(NamedTuple):
    readings: list[np.ndarray]  # two if day and month cannot be told apart; NaN where empty
    meaning: str
    dated: bool = True
    placeholders: int = 0  # rows whose date stands for none


class TimeColumn:
    def __init__(self, date_order: str | None, way_out: str = _USE_THE_ROWS) -> None:
        """`way_out` ends the message on a cell that cannot be read."""
        self._way_out, self._header = way_out, ""
        self._batches: list[Written | np.ndarray] = []
        self._dates: dict[Date, None] = {}  # those of the rows that are needed
        self._orders: dict[tuple[bool, str], set[str]] = {}  # that each way of writing may have
        self._numeric: bool | None = None
        self.order = date_order  # `finish` sets it, if the dates show it.

    def add(self, rows: Rows, needed: np.ndarray) -> None:
        """A cell that cannot be read is an error only in a row that is `needed`."""
        cells, self._header = _joined(rows), rows.headers["time"]
        times: Written | np.ndarray
        if pa.types.is_string(cells.type):
            cells = without_placeholders(cells)
            needed = needed & flags(cells.is_valid())
            if self._numeric is None and needed.any():
                self._numeric = not np.isnan(as_numbers(cells.slice(needed.argmax(), 1))[0][0])
            times = as_numbers(cells)[0] if self._numeric else read_text(cells)
        else:
            times, needed = seconds_of_stamps(cells), needed & rows.filled("time")
        rows = dataclasses.replace(rows, cells={"time": cells})
        if isinstance(times, Written):
            self._check(times, rows, needed)
        elif (failed := needed & ~np.isfinite(times)).any():
            raise self._unreadable(rows, int(failed.argmax()))
        self._batches.append(times)

    def finish(self, label: str) -> Times:
        if self._numeric and (written := of_six_digits(numbers := self._seconds(YEAR_FIRST))):
            self._numeric, self._batches = False, [written]
            self._dates = dict.fromkeys(written.dates)
        if self._numeric:
            times = _from_numbers(numbers)
        else:
            orders = [self.order] if self.order else self._choose(label)
            readings = [self._seconds(order) for order in orders]
            matters = "+" in orders[0] or any(_depends_on(orders[0], date) for date in self._dates)
            if matters and len(orders) == 1:
                self.order = orders[0]
            which = " or ".join(order.replace("_", " ") for order in orders)
            times = Times(readings, f"dates, {which}" if matters else "dates")
        self._batches = []
        low, high = np.fmin.reduce(times.readings[0]), np.fmax.reduce(times.readings[0])
        if not self._numeric and not max(-low, high) > 2 * DAY:
            return Times(times.readings, "time of day", dated=False)
        return _without_placeholders(times) if high - low > date_orders.FAR * DAY else times

    def _check(self, times: Written, rows: Rows, needed: np.ndarray) -> None:
        """Stops at the first date that no order can read along with those before it."""
        failed = np.isnan(times.clock)
        for name in times.unknown_zones():
            failed |= times.zones[name]
        if (failed := failed & needed).any():
            raise self._unreadable(rows, int(failed.argmax()))
        for place in pc.unique(pa.array(times.date_of[needed])).to_pylist():
            if (date := times.dates[place]) in self._dates:
                continue
            self._dates[date], own = None, date_orders.orders_of(date)
            left = self._orders.setdefault((date.year_leads, date.mark), own)
            left &= own
            if math.isnan(date.day(self.order)) if self.order else not (own and left):
                row = int(np.argmax(needed & (times.date_of == place)))
                if not own - {"ymd"}:
                    raise self._unreadable(rows, row)
                source = "--date_order" if self.order else "the dates before it"
                problem = f"has its day and month in another order than {source}."
                raise rows.error("time", row, f"{problem} Write all dates alike, as 2024-03-31.")

    def _choose(self, label: str) -> list[str]:
        step = -(-sum(map(_length, self._batches)) // _ROWS_JUDGED) or 1
        some = [
            one.every(step) if isinstance(one, Written) else one[::step] for one in self._batches
        ]
        stamps = np.concatenate([[], *(one for one in some if isinstance(one, np.ndarray))])
        of_stamps = as_written(stamps[np.isfinite(stamps)])
        texts = [one for one in some if isinstance(one, Written)]
        written = [*texts[:: len(texts) // 8 + 1], of_stamps]
        dates = [*self._dates, *of_stamps.dates]
        dates = [date for date in dict.fromkeys(dates) if date_orders.orders_of(date)]

        @functools.cache
        def travel(order: str) -> float:
            days = np.concatenate([one.seconds(order) // DAY for one in written])
            days = days[np.isfinite(days)]
            return float(np.abs(np.diff(days[~date_orders.is_placeholder(days)])).sum())

        try:
            return date_orders.choose(dates, travel) if dates else [YEAR_FIRST]
        except date_orders.DoubtfulDatesError as doubt:
            raise InputError(f"In {label}, the dates in {self._header!r} {doubt}") from None

    def _seconds(self, order: str) -> np.ndarray:
        """Times in the form of ISO 8601 are read again only if they may be swapped."""
        again = "y-d-m" in order and not self._numeric
        batches = (
            as_written(b) if again and isinstance(b, np.ndarray) else b for b in self._batches
        )
        return np.concatenate([b.seconds(order) if isinstance(b, Written) else b for b in batches])

    def _unreadable(self, rows: Rows, row: int) -> InputError:
        return rows.error(
            "time",
            row,
            "cannot be read as a time like the others. Write it as 2024-03-31 14:05:00, set "
            f"--date_order if it starts with a day or a month, or {self._way_out}.",
        )


def _depends_on(order: str, date: Date) -> bool:
    """04/04/2024 does not, and so says nothing about the dates of a later export."""
    return not date.year_leads and any(
        date.day(o) != date.day(order) for o in (DAY_FIRST, MONTH_FIRST)
    )


def _length(batch: Written | np.ndarray) -> int:
    return len(batch.clock if isinstance(batch, Written) else batch)


def _without_placeholders(times: Times) -> Times:
    for seconds in times.readings:
        days = np.floor(seconds / DAY)
        distinct = pc.unique(pa.array(days, from_pandas=True)).drop_null().to_numpy()
        missing = np.isin(days, distinct[date_orders.is_placeholder(distinct)])
        seconds[missing] = np.nan
    return times._replace(placeholders=int(np.count_nonzero(missing)))


def _joined(rows: Rows) -> pa.Array:
    """A date and a time of day as one. A second column that is no clock is a whole time itself."""
    cells = rows.cells.get("clock", rows.cells["time"])
    if not pa.types.is_string(cells.type):
        return cells
    if pc.any(pc.or_(pc.starts_with(cells, "1899"), pc.starts_with(cells, "1904"))).as_py():
        cells = pc.replace_substring_regex(cells, _SPREADSHEET_CLOCK, "")
    if "clock" not in rows.cells:
        return cells
    dates = pc.replace_substring_regex(rows.cells["time"], r"[ T]00:00:00(\.0+)?Z?$", "")
    is_clock = pc.match_substring_regex(cells, r"^\d\d?:")
    joined = pc.if_else(is_clock, pc.binary_join_element_wise(dates, cells, " "), cells)
    return pc.coalesce(joined, cells, dates)


def _from_numbers(values: np.ndarray) -> Times:
    """The unit is judged without the numbers that stand for no date, such as 0."""
    known = np.unique(values[:: -(-len(values) // _ROWS_JUDGED)])
    known = known[np.isfinite(known)]
    usual = known[len(known) // 2] if len(known) else np.nanmax(values)
    zero = (np.abs(values) <= 2) | (values == 9999_99_99) if usual > _SPREADSHEET_DAYS[0] else False
    dates = np.where(zero, np.nan, values) if np.any(zero) else values
    for scale, pattern in ((1, "%Y%m%d"), (1e4, "%Y%m%d%H%M"), (1e6, "%Y%m%d%H%M%S")):
        if 1970_01_01 * scale <= usual <= 2100_00_00 * scale:
            text = pa.array(dates, from_pandas=True).cast(pa.int64(), safe=False).cast(pa.string())
            text = pc.utf8_lpad(text, len(f"{usual:.0f}"), "0")
            stamps = pc.strptime(text, pattern, "s", error_is_null=True)
            if stamps.null_count == text.null_count:
                return Times(
                    [np.where(zero, 0, seconds_of_stamps(stamps))], "dates written as digits"
                )
    if _SPREADSHEET_DAYS[0] <= usual <= _SPREADSHEET_DAYS[1]:
        outside = (dates < _SPREADSHEET_DAYS[0]) | (dates > _SPREADSHEET_DAYS[1])
        if np.isin(dates[outside], _SPREADSHEET_NO_DATES).all():
            return Times([np.round((values - _SPREADSHEET_1970) * DAY, 3)], "a spreadsheet's days")
    per_second, unit = units_a_second(usual if usual > 1e8 else np.nanmax(values))
    return Times([to_microseconds(values / per_second)], f"{unit} since 1970")
