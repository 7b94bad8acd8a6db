"""Which order of day, month and year a column's dates have, and which dates stand for none.

One check on the result decides: a wrong order scatters the dates over far more time.
"""

import itertools
import math
import shlex
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from recsys_jax.datasets.calendar_days import YEAR, day_of_iso, today
from recsys_jax.readers.dates import Date
from recsys_jax.readers.read_options import DATE_ORDERS, YEAR_FIRST

FAR = 5 * YEAR
_MONTH = 31
_FEWEST_DATES, _DATES_IN_ORDER = 3, 20
# The ends of SQL Server's smalldatetime and of 32-bit seconds. Others lie at the turn of a year.
_LAST_DAYS = [day_of_iso("2079-06-06"), day_of_iso("2038-01-19")]


class DoubtfulDatesError(Exception):
    """Its text follows the words "the dates"."""


def is_placeholder(days: np.ndarray) -> np.ndarray:
    """Days such as 1753-01-01, 1899-12-30 and 9999-12-31, if years part them from the others."""
    shifted = (days.astype(np.int64) + 2).astype("datetime64[D]")
    new_year = (shifted - shifted.astype("datetime64[Y]")).astype(int) < 4
    likely = new_year | (days < _MONTH) | (days > 130 * YEAR) | np.isin(days, _LAST_DAYS)
    regular = days[~likely | (np.abs(days - today()) < FAR)]
    if not len(regular):
        return np.zeros(len(days), bool)
    return likely & ((days < regular.min() - FAR) | (days > regular.max() + FAR))


def orders_of(date: Date) -> set[str]:
    """The orders that a date can have without a flag. With dots, the month is never first."""
    orders = ["ymd"] if date.year_leads else ["dmy", "ymd", *["mdy"] * (date.mark != ".")]
    return {order for order in orders if not math.isnan(date.read(order))}


def choose(dates: Sequence[Date], travel: Callable[[str], float]) -> list[str]:
    """The values of --date_order that are left: one, or day first and month first.

    Compactness never decides between those two, since monthly data looks compact when misread.
    `travel` adds up the days between each row and the next, under such a value.
    """
    kinds: dict[tuple[bool, str], set[str]] = {}  # the orders that each way of writing may have
    for date in (date for date in dates if date.mark):
        kind = date.year_leads, date.mark
        kinds[kind] = orders_of(date) & kinds.get(kind, orders_of(date))
    days = _Days(dates)
    shared = [orders for (year_leads, _), orders in kinds.items() if not year_leads]
    fit_all = [name for name, order in DATE_ORDERS.items() if all(order in own for own in shared)]
    plain = days.different(fit_all if shared else [YEAR_FIRST])
    if YEAR_FIRST in plain and len(plain) > 1:
        plain = _year_first_or_last(plain, days)
    mixed = days.different([*plain, *_mixtures(kinds)])[len(plain) :]
    if not mixed or (shared and plain == [YEAR_FIRST]):
        return plain

    sure = [date for date in dates if _swapped(date) is None and date.mark]
    sure_forms = {date.form for date in sure}
    doubtful_forms = {date.form for date in dates if _swapped(date)}
    # A spreadsheet converts just the dates that it can misread, and leaves the others as text.
    half_converted = len(dates) >= 5 and sure and not sure_forms & doubtful_forms
    # Without sure dates, the first of each month would pass for twelve days in a row.
    anchored = len(sure) >= max(_FEWEST_DATES, len(dates) / 5)
    rivals = [*plain, *(one for one in mixed if half_converted or one.count("+") < len(kinds))]
    if plain and not half_converted:
        best = min(mixed, key=days.span)
        if not anchored:
            return plain
        if not all(days.far_tighter(best, other) for other in plain):
            # A whole year spans as much either way, but its rows are in order in only one.
            best = min(mixed, key=travel)
            if len(dates) < _DATES_IN_ORDER or 3 * travel(best) >= min(map(travel, plain)):
                return plain
        rivals = [best]
    left = [one for one in rivals if not any(days.far_tighter(other, one) for other in rivals)]
    if len(left) > 1:
        shortest = min(map(travel, left))
        left = [one for one in left if travel(one) <= 3 * shortest]
    if len(left) > 1:
        raise _doubt("are written in several ways, whose days and months may differ", *left[:2])
    if plain and left[0] in mixed and not (anchored and len(sure_forms | doubtful_forms) > 1):
        raise _doubt("would lie far closer together with day and month swapped", *left, plain[0])
    return left


class _Days:
    """What each value of --date_order makes of some dates."""

    def __init__(self, dates: Sequence[Date]) -> None:
        self._dates, self._days = dates, dict[str, np.ndarray]()

    def __getitem__(self, date_order: str) -> np.ndarray:
        if date_order not in self._days:
            days = np.array([date.day(date_order) for date in self._dates])
            self._days[date_order] = days[~is_placeholder(days)]
        return self._days[date_order]

    def different(self, date_orders: Iterable[str]) -> list[str]:
        first: dict[bytes, str] = {}
        for one in date_orders:
            first.setdefault(self[one].tobytes(), one)
        return list(first.values())

    def span(self, date_order: str) -> float:
        return float(np.ptp(self[date_order])) + 1

    def far_tighter(self, one: str, other: str) -> bool:
        """Several dates fall well outside, and chance would hardly put them all so close."""
        low, high = self[one].min() - _MONTH, self[one].max() + _MONTH
        outside = np.count_nonzero((self[other] < low) | (self[other] > high))
        evidence = len(self[one]) * math.log(self.span(other) / self.span(one))
        return bool(outside >= _FEWEST_DATES and evidence >= 10)


def _year_first_or_last(plain: list[str], days: _Days) -> list[str]:
    """For dates such as 25/02/03. An export is neither of the future nor, if in doubt, old."""
    last = [one for one in plain if one != YEAR_FIRST]
    ratio = min(map(days.span, last)) / days.span(YEAR_FIRST)
    newest, otherwise = days[YEAR_FIRST].max(), days[last[0]].max()
    future, otherwise_future = (day > today() + _MONTH for day in (newest, otherwise))
    if ratio >= 5 and (newest > otherwise or days.span(last[0]) > 12 * YEAR):
        return [YEAR_FIRST]
    if ratio > 1 / 5 and otherwise_future and not future:
        return [YEAR_FIRST]
    if ratio >= 5 or (ratio > 1 / 5 and newest > otherwise and not future):
        raise _doubt("may start with their year, or end with it", YEAR_FIRST, *last)
    return last


def _mixtures(kinds: dict[tuple[bool, str], set[str]]) -> list[str]:
    """An order for each way of writing, or the opposite one wherever that gives a date."""
    choices = []
    for (year_leads, mark), orders in kinds.items():
        own = [[order] for order in sorted(orders - {"ymd"} or orders)]
        if len(own) == 1 and (year_leads or own != [["ymd"]]):
            own.append([{"dmy": "mdy", "mdy": "dmy", "ymd": "ydm"}[own[0][0]], *own[0]])
        choices.append([[mark.join(order) for order in one] for one in own])
    every = sorted(([*itertools.chain(*one)] for one in itertools.product(*choices)), key=len)
    return ["+".join(patterns) for patterns in every if patterns]


def _swapped(date: Date) -> bool | None:
    """Whether swapping day and month gives another day. None if it gives no date."""
    one, other = date.days[2:] if date.year_leads else date.days[:2]
    return None if math.isnan(one + other) else one != other


def _doubt(problem: str, *date_orders: str) -> DoubtfulDatesError:
    flags = " or ".join(f"--date_order={shlex.quote(one)}" for one in date_orders)
    return DoubtfulDatesError(f"{problem}. Compare some with their orders, and give {flags}.")
