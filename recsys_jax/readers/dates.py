"""Written dates and times as seconds since 1970, with every order of day, month and year.

A column is cut at each cell's first colon. Both halves have few different values, so each of those
is parsed once, however long the file is.
"""

import datetime
import functools
import math
import re
import unicodedata
import zoneinfo
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets.calendar_days import DAY, YEAR
from recsys_jax.readers.read_options import DATE_ORDERS

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
    r"(\d+|[a-z]+)(?:st|nd|rd|th)?([-/., ]+)(\d+|[a-z]+)(?:st|nd|rd|th)?[-/., ]+(\d+)\.?"
)
_DATE_AND_HOUR = re.compile(r"(?:(.*?)(?:t|,? +(?:at )?))?(\d{1,2}):")
_AFTER_HOUR = re.compile(
    r"([0-5]\d)(?::([0-6]\d(?:[.,]\d+)?))? *(?:([ap])\.?m\.?(?![a-z]))? *"
    r"(?:(?:z|utc|gmt)(?![a-z]))? *(?:([+-])(\d\d?):?(\d\d)?)?"
    r" *(?:[\[(]?([a-z][\w/+ -]*)[\])]?)?"
)
# Wed Mar 13 09:00:00 CET 2024
_YEAR_LAST = r"^([A-Za-z]{3} [A-Za-z]{3}) +(\d\d?) (\d\d:\d\d:\d\d.*) (\d{4})$"
_UNITS = ((1e17, 1e9, "nanoseconds"), (1e14, 1e6, "microseconds"), (1e11, 1e3, "milliseconds"))


ORDERS = ("dmy", "mdy", "ymd", "ydm")


class Date(NamedTuple):
    """A written date, with the day since 1970 that each of `ORDERS` makes of it, or NaN."""

    mark: str  # between its numbers; empty if it has only one meaning, as 3 Feb 2025 has
    year_leads: bool  # whether it starts with a year of four digits
    days: tuple[float, ...]
    short: bool = False  # whether its year has two digits

    @property
    def form(self) -> tuple[str, bool, bool]:
        return self.mark, self.year_leads, self.short

    def read(self, order: str) -> float:
        return self.days[ORDERS.index(order)]

    def day(self, date_order: str) -> float:
        """By a value of --date_order. A date that starts with its whole year needs none."""
        for mark, order in _patterns(date_order):
            if mark in ("", self.mark) and not math.isnan(self.read(order)):
                return self.read(order)
        return self.read("ymd") if self.year_leads or not self.mark else math.nan


_NO_DATE, _DAY_ZERO = Date("", False, (math.nan,) * 4), Date("", False, (0.0,) * 4)


class Written(NamedTuple):
    """Cells whose times of day are read, while the order of day and month is still open."""

    dates: list[Date]
    date_of: np.ndarray  # each cell's place in `dates`
    clock: np.ndarray  # seconds after midnight; NaN if unreadable
    zones: dict[str, np.ndarray]  # the cells that name each time zone

    def every(self, step: int) -> "Written":
        return Written(self.dates, self.date_of[::step], self.clock[::step], {})

    def unknown_zones(self) -> list[str]:
        return [name for name in self.zones if name not in _HOURS and name not in _regions()]

    def seconds(self, date_order: str) -> np.ndarray:
        midnights = DAY * np.array([date.day(date_order) for date in self.dates])
        seconds = midnights[self.date_of] + self.clock
        for name, rows in self.zones.items():
            seconds[rows] -= _zone_offsets(name, seconds[rows])
        return to_microseconds(seconds)


def units_a_second(largest: float) -> tuple[float, str]:
    """And their name, for numbers that count from 1970."""
    return next(((n, unit) for least, n, unit in _UNITS if largest >= least), (1, "seconds"))


def seconds_of_stamps(stamps: pa.Array) -> np.ndarray:
    zone = getattr(stamps.type, "tz", None)
    microseconds = stamps.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())
    return microseconds.to_numpy(zero_copy_only=False) / 1e6


def read_text(text: pa.Array) -> Written | np.ndarray:
    """Seconds, if all the cells are in the form of ISO 8601. A bare clock is on day 0."""
    for zone in (None, "UTC"):
        try:
            text.drop_null()[:1].cast(pa.timestamp("us", zone))  # a failure is slow on many cells
            return seconds_of_stamps(text.cast(pa.timestamp("us", zone)))
        except pa.ArrowInvalid:
            continue
    if re.match(_YEAR_LAST, "".join(text.drop_null()[:1].to_pylist())):
        text = pc.replace_substring_regex(text, _YEAR_LAST, r"\1 \2 \4 \3")
    halves = pc.split_pattern(
        pc.binary_join_element_wise(text.fill_null(""), ":", ""), ":", max_splits=1
    )
    left, right = (pc.list_element(halves, i).dictionary_encode() for i in (0, 1))
    timed = pc.match_substring(text, ":").fill_null(False).to_numpy(zero_copy_only=False)
    starts = [
        _date_and_hour(c, hour) for c in left.dictionary.to_pylist() for hour in (False, True)
    ]
    start_of, places = 2 * left.indices.to_numpy() + timed, dict[Date, int]()
    date_of = np.array([places.setdefault(date, len(places)) for date, _ in starts], np.int32)
    hour = np.array([hour for _, hour in starts], float)[start_of]
    ends = [_after_hour(cell[:-1]) for cell in right.dictionary.to_pylist()]
    end_of = right.indices.to_numpy()
    rest, half_of_day = np.array([end[:2] for end in ends])[end_of].T
    clock = 3600 * np.where(np.isnan(half_of_day), hour, hour % 12 + half_of_day) + rest
    names = {end[2] for end in ends} - {""}
    zones = {name: np.array([end[2] == name for end in ends])[end_of] for name in names}
    return Written(list(places), date_of[start_of], clock, zones)


def as_written(seconds: np.ndarray) -> Written:
    """As if the times had been written with the year first."""
    days, date_of = np.unique(np.nan_to_num(seconds // DAY), return_inverse=True)
    dates = [_date(str(np.datetime64(int(day), "D"))) for day in days]
    return Written(dates, date_of.astype(np.int32), seconds % DAY, {})


def of_six_digits(numbers: np.ndarray) -> Written | None:
    """Numbers such as 250203, if they are too many to be all dates by chance."""
    if not 1e5 <= np.nanmax(numbers) < 32e4 or np.any((numbers % 1 > 0) | (numbers % 1e4 > 3200)):
        return None
    if np.nanmax(numbers % 100) <= 12:  # Months, such as 201103.
        return None
    distinct, date_of = np.unique(np.nan_to_num(numbers).astype(int), return_inverse=True)
    dates = [_date(f"{n // 10**4:02}/{n // 100 % 100:02}/{n % 100:02}") for n in distinct]
    days = np.array([date.days[:3] for date in dates[int(distinct[0] == 0) :]])
    fit = len(days) > 3 and np.any(np.ptp(days, axis=0) < 15 * YEAR)
    return Written(dates, date_of, np.zeros(len(numbers)), {}) if fit else None


def moments(value: str, date_orders: Iterable[str]) -> np.ndarray:
    """The different times that one value can mean."""
    found = read_text(pa.array([value]))
    if isinstance(found, Written):
        found = np.concatenate([found.seconds(order) for order in date_orders])
    return np.unique(found[np.isfinite(found)])


@functools.cache
def _patterns(date_order: str) -> list[tuple[str, str]]:
    """Each one's mark, which is empty for any, and its order."""
    if date_order in DATE_ORDERS:
        return [("", DATE_ORDERS[date_order])]
    return [(pattern[1], pattern[::2]) for pattern in date_order.split("+")]


def _plain(cell: str) -> str:
    """In lower case, with plain spaces and digits."""
    return unicodedata.normalize("NFKC", cell).lower()


def to_microseconds(seconds: np.ndarray) -> np.ndarray:
    """So that one moment is the same float, whichever way it was written."""
    return np.round(seconds * 1e6) / 1e6


@functools.lru_cache(maxsize=1 << 17)
def _date_and_hour(cell: str, has_hour: bool) -> tuple[Date, int]:
    if not has_hour:
        return _date(_plain(cell)), 0
    match = _DATE_AND_HOUR.fullmatch(_plain(cell) + ":")
    if not match or int(match[2]) > 24:
        return _NO_DATE, 0
    return _date(match[1]) if match[1] else _DAY_ZERO, int(match[2])


@functools.lru_cache(maxsize=1 << 16)
def _date(cell: str) -> Date:
    match = _DATE.fullmatch(cell)
    if not match:
        return _NO_DATE
    first, marks, second, last = match.groups()
    year_leads = len(first) == 4 and first.isdigit()
    by_order = [(last, second, first), (last, first, second), (first, second, last)]
    days = tuple(_day(*parts) for parts in [*by_order, (first, last, second)])
    if second.isalpha() and len(first) == len(last) == 2 and not math.isnan(days[0] + days[2]):
        return Date("-", False, (days[0], days[0], days[2], math.nan), short=True)  # 25-Feb-03
    if first.isalpha() or second.isalpha():
        return Date("", False, (days[2 if year_leads else int(first.isalpha())],) * 4)
    mark = next((mark for mark in "-/." if mark in marks), " ")
    if all(map(math.isnan, days)):
        return _NO_DATE
    return Date(mark, year_leads, days, short=not year_leads and len(last) == 2)


def _day(year: str, month: str, day: str) -> float:
    try:
        number = _MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
        century = {2: 2000 if int(year) < 69 else 1900, 4: 0}[len(year)]
        date = datetime.date(century + int(year), number, int(day))
    except (ValueError, KeyError, OverflowError):
        return math.nan
    return (date - datetime.date(1970, 1, 1)).days


@functools.lru_cache(maxsize=1 << 17)
def _after_hour(cell: str) -> tuple[float, float, str]:
    """The seconds to add to the hour; 0 for AM, 12 for PM or NaN; and a zone still to apply."""
    match = _AFTER_HOUR.fullmatch(_plain(cell) or "00")
    if not match:
        return math.nan, math.nan, ""
    minutes, seconds, half, sign, zone_hours, zone_minutes, name = match.groups("")
    zone = 3600 * int(sign + zone_hours or 0) + 60 * int(sign + (zone_minutes or "0"))
    rest = 60 * int(minutes) + float(seconds.replace(",", ".") or 0) - zone
    return rest, {"a": 0, "p": 12}.get(half, math.nan), "" if sign else name.strip()


# Hours east of UTC. Where a name has several meanings, as CST and IST do, this is the commonest.
_HOURS = {
    "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "mez": 1, "mesz": 2, "eet": 2, "eest": 3,
    "msk": 3, "wat": 1, "cat": 2, "sast": 2, "eat": 3, "pkt": 5, "ist": 5.5, "ict": 7, "wib": 7,
    "hkt": 8, "sgt": 8, "awst": 8, "jst": 9, "kst": 9, "acst": 9.5, "acdt": 10.5, "aest": 10,
    "aedt": 11, "nzst": 12, "nzdt": 13, "brt": -3, "art": -3, "nst": -3.5, "ndt": -2.5, "ast": -4,
    "adt": -3, "est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8,
    "pdt": -7, "akst": -9, "akdt": -8, "hst": -10,
}  # fmt: skip
_REGIONS = {
    "et": "America/New_York",
    "ct": "America/Chicago",
    "mt": "America/Denver",
    "pt": "America/Los_Angeles",
}
_STEP = 900  # Clocks change on a quarter of an hour.


def _zone_offsets(name: str, local_seconds: np.ndarray) -> np.ndarray:
    """Seconds east of UTC at each local time; NaN for an unknown name. `name` is in lower case."""
    if name in _HOURS:
        return np.full(len(local_seconds), 3600.0 * _HOURS[name])
    found = np.full(len(local_seconds), np.nan)
    if region := _regions().get(name):
        known = np.isfinite(local_seconds)
        steps, step_of = np.unique(local_seconds[known] // _STEP, return_inverse=True)
        found[known] = np.array([_offset(region, step * _STEP) for step in steps])[step_of]
    return found


@functools.cache
def _regions() -> dict[str, str]:
    return {name.lower(): name for name in zoneinfo.available_timezones()} | _REGIONS


@functools.lru_cache(maxsize=1 << 17)
def _offset(region: str, local_seconds: float) -> float:
    try:
        local = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=local_seconds)
    except OverflowError:
        return np.nan
    return (zoneinfo.ZoneInfo(region).utcoffset(local) or datetime.timedelta()).total_seconds()
