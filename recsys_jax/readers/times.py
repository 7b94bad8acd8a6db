"""A time column, read a batch at a time. One unit and one order of day and month hold for all."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets.calendar_days import DAY
from recsys_jax.errors import InputError
from recsys_jax.readers.cells import as_numbers, flags, without_placeholders
from recsys_jax.readers.dates import (
    seconds_of_stamps,
    seconds_of_text,
    to_microseconds,
    units_a_second,
)
from recsys_jax.readers.read_options import DAY_FIRST, MONTH_FIRST
from recsys_jax.readers.rows import Rows

DATE_ORDER_CURE = f"Give --date_order={DAY_FIRST} or --date_order={MONTH_FIRST}."
_USE_THE_ROWS = "give --time_column=none to use the order of the rows"
_SPREADSHEET_DAYS = (32_874, 54_789)  # 1990 to 2049
_SPREADSHEET_1970 = 25_569
_SPREADSHEET_CLOCK = r"^(1899-12-3[01]|1904-01-01) "


class Times(NamedTuple):
    readings: list[np.ndarray]  # two if day and month cannot be told apart; NaN where empty
    meaning: str
    dated: bool = True


class TimeColumn:
    def __init__(self, date_order: str | None, way_out: str = _USE_THE_ROWS) -> None:
        """`way_out` ends the message on a cell that cannot be read."""
        self._way_out = way_out
        self._order_given = date_order is not None
        self._readings: dict[str, list[np.ndarray]] = {
            order: [] for order in (DAY_FIRST, MONTH_FIRST) if date_order in (None, order)
        }
        self._numeric: bool | None = None
        self._dated = False
        self._order_matters = False
        self.order = date_order  # `finish` sets it, if the dates show it.

    def add(self, rows: Rows, needed: np.ndarray) -> None:
        """A cell that cannot be read is an error only in a row that is `needed`."""
        cells = _joined(rows)
        if pa.types.is_string(cells.type):
            cells = without_placeholders(cells)
            needed = needed & flags(cells.is_valid())
            if self._numeric is None and needed.any():
                self._numeric = not np.isnan(as_numbers(cells.slice(needed.argmax(), 1))[0][0])
            if self._numeric:
                both = (as_numbers(cells)[0],) * 2
            else:
                both = seconds_of_text(cells, self._order_given)
        else:
            both, needed = (seconds_of_stamps(cells),) * 2, needed & rows.filled("time")
        by_order = dict(zip((DAY_FIRST, MONTH_FIRST), both, strict=True))
        failed = {order: needed & ~np.isfinite(by_order[order]) for order in self._readings}
        if all(rows_failed.any() for rows_failed in failed.values()):
            shown = dataclasses.replace(rows, cells={"time": cells})
            raise self._unreadable(shown, max(one.argmax() for one in failed.values()), both)
        same = np.array_equal(*both, equal_nan=True)
        self._order_matters |= not np.array_equal(both[0][needed], both[1][needed])
        for order, rows_failed in failed.items():
            if rows_failed.any():
                del self._readings[order]
            else:
                self._readings[order].append(both[0] if same else by_order[order])
        self._dated |= bool(np.any(np.abs(both[0][needed]) > 2 * DAY))

    def finish(self) -> Times:
        orders = list(self._readings)[: 2 if self._order_matters else 1]
        readings = [np.concatenate(self._readings[order]) for order in orders]
        self._readings = {}
        if self._order_matters and len(orders) == 1:
            self.order = orders[0]
        if self._numeric:
            return _from_numbers(readings[0])
        if not self._dated and not self._order_matters:
            return Times(readings, "time of day", dated=False)
        which = " or ".join(order.replace("_", " ") for order in orders)
        return Times(readings, f"dates, {which}" if self._order_matters else "dates")

    def _unreadable(self, rows: Rows, row: int, both: tuple[np.ndarray, ...]) -> InputError:
        if any(np.isfinite(reading[row]) for reading in both):
            source = "--date_order" if self._order_given else "the dates before it"
            problem = f"has its day and month in another order than {source}."
            return rows.error("time", row, f"{problem} Write all dates alike, as 2024-03-31.")
        return rows.error(
            "time",
            row,
            "cannot be read as a time like the others. Write it as 2024-03-31 14:05:00, set "
            f"--date_order if it starts with a day or a month, or {self._way_out}.",
        )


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
    low, high = np.nanmin(values), np.nanmax(values)
    for scale, pattern in ((1, "%Y%m%d"), (1e4, "%Y%m%d%H%M"), (1e6, "%Y%m%d%H%M%S")):
        if low >= 1970_01_01 * scale and high <= 2100_00_00 * scale:
            text = pa.array(values, from_pandas=True).cast(pa.int64(), safe=False).cast(pa.string())
            stamps = pc.strptime(text, pattern, "s", error_is_null=True)
            if stamps.null_count == text.null_count:
                return Times([seconds_of_stamps(stamps)], "dates written as digits")
    if _SPREADSHEET_DAYS[0] <= low and high <= _SPREADSHEET_DAYS[1]:
        return Times([np.round((values - _SPREADSHEET_1970) * DAY, 3)], "a spreadsheet's days")
    per_second, unit = units_a_second(high)
    return Times([to_microseconds(values / per_second)], f"{unit} since 1970")
