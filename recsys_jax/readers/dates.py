"""Written dates and times as seconds since 1970, read both day first and month first.

A column is cut at each cell's first colon. Both halves have few different values, so each of those
is parsed once, however long the file is.
"""

import datetime
import functools
import math
import re
import unicodedata
import zoneinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets.calendar_days import DAY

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
_YEAR_LAST = r"^([A-Za-z]{3} [A-Za-z]{3}) +(\d\d?) (\d\d:\d\d:\d\d.*) (\d{4})$"
_UNITS = ((1e17, 1e9, "nanoseconds"), (1e14, 1e6, "microseconds"), (1e11, 1e3, "milliseconds"))


def units_a_second(largest: float) -> tuple[float, str]:
    """And their name, for numbers that count from 1970."""
    return next(((n, unit) for least, n, unit in _UNITS if largest >= least), (1, "seconds"))


def seconds_of_stamps(stamps: pa.Array) -> np.ndarray:
    zone = getattr(stamps.type, "tz", None)
    microseconds = stamps.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())
    return microseconds.to_numpy(zero_copy_only=False) / 1e6


def seconds_of_text(text: pa.Array, order_given: bool) -> tuple[np.ndarray, np.ndarray]:
    """Day first and month first; NaN where a cell cannot be read so. A bare clock is on day 0."""
    for zone in (None, "UTC"):
        try:
            text.drop_null()[:1].cast(pa.timestamp("us", zone))  # a failure is slow on many cells
            seconds = seconds_of_stamps(text.cast(pa.timestamp("us", zone)))
            return seconds, seconds
        except pa.ArrowInvalid:
            continue
    if re.match(
        _YEAR_LAST, "".join(text.drop_null()[:1].to_pylist())
    ):  # Wed Mar 13 09:00:00 CET 2024
        text = pc.replace_substring_regex(text, _YEAR_LAST, r"\1 \2 \4 \3")
    halves = pc.split_pattern(
        pc.binary_join_element_wise(text.fill_null(""), ":", ""), ":", max_splits=1
    )
    left, right = (pc.list_element(halves, i).dictionary_encode() for i in (0, 1))
    timed = pc.match_substring(text, ":").fill_null(False).to_numpy(zero_copy_only=False)
    starts = [
        [_date_and_hour(_plain(cell), has_hour, order_given) for has_hour in (False, True)]
        for cell in left.dictionary.to_pylist()
    ]
    day_first, month_first, hour = np.array(starts)[left.indices.to_numpy(), timed.astype(int)].T
    ends = [_after_hour(_plain(cell[:-1])) for cell in right.dictionary.to_pylist()]
    end_of = right.indices.to_numpy()
    rest, half_of_day = np.array([end[:2] for end in ends])[end_of].T
    clock = 3600 * np.where(np.isnan(half_of_day), hour, hour % 12 + half_of_day) + rest
    both = day_first + clock, month_first + clock
    for name in {end[2] for end in ends} - {""}:
        rows = np.array([end[2] == name for end in ends])[end_of]
        for seconds in both:
            seconds[rows] -= _zone_offsets(name, seconds[rows])
    return to_microseconds(both[0]), to_microseconds(both[1])


def _plain(cell: str) -> str:
    """In lower case, with plain spaces and digits."""
    return unicodedata.normalize("NFKC", cell).lower()


def to_microseconds(seconds: np.ndarray) -> np.ndarray:
    """So that one moment is the same float, whichever way it was written."""
    return np.round(seconds * 1e6) / 1e6


@functools.lru_cache(maxsize=1 << 17)
def _date_and_hour(cell: str, has_hour: bool, order_given: bool) -> tuple[float, float, float]:
    if not has_hour:
        return *_date(cell, order_given), 0
    match = _DATE_AND_HOUR.fullmatch(cell + ":")
    if not match or int(match[2]) > 24:
        return math.nan, math.nan, 0
    day_first, month_first = _date(match[1], order_given) if match[1] else (0.0, 0.0)
    return day_first, month_first, int(match[2])


def _date(cell: str, order_given: bool) -> tuple[float, float]:
    match = _DATE.fullmatch(cell)
    if not match:
        return math.nan, math.nan
    first, mark, second, last = match.groups()
    if len(first) == 4 and first.isdigit():
        return (_midnight(first, second, last),) * 2
    if first.isalpha():
        return (_midnight(last, first, second),) * 2
    if second.isalpha() or ("." in mark and not order_given):  # dots are always day first
        return (_midnight(last, second, first),) * 2
    if "-" in mark and len(last) == 2 and not order_given:  # 24-03-04 may start with its year
        return math.nan, math.nan
    return _midnight(last, second, first), _midnight(last, first, second)


def _midnight(year: str, month: str, day: str) -> float:
    try:
        number = _MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
        century = {2: 2000 if int(year) < 69 else 1900, 4: 0}[len(year)]
        date = datetime.date(century + int(year), number, int(day))
    except (ValueError, KeyError, OverflowError):
        return math.nan
    return (date - datetime.date(1970, 1, 1)).days * DAY


@functools.lru_cache(maxsize=1 << 17)
def _after_hour(cell: str) -> tuple[float, float, str]:
    """The seconds to add to the hour; 0 for AM, 12 for PM or NaN; and a zone still to apply."""
    match = _AFTER_HOUR.fullmatch(cell or "00")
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
