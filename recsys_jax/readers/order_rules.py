"""Rules that find what orders a session's events, besides the time column."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from recsys_jax.readers import columns, signs
from recsys_jax.readers.sample import Sample

_NUMBER = "(id|no|nr|num|number|index|idx)"
_UNIT = "(seconds?|secs?|s|milli(second)?s?|msecs?|ms|minutes?|mins?)"
_WHAT = "(addtocart|cart|basket|session|click|event|hit|item|line|lineitem|orderline|scan|view)"
# Headers that can mean nothing else.
_SURE = (
    f"{_WHAT}?(seq|sequence){_NUMBER}?|(addtocart|click|event|hit|scan|view)(order|rank)"
    f"|(order|invoice|receipt)?line(no|nr|num|number|index)|(event|hit|click)(no|nr|num|number|index)"
    "|(cart|basket|line|session)(position|pos)|(position|pos|order|step)in(cart|basket|order|session)"
    f"|timeframe|({_UNIT}|time|day)?offset{_UNIT}?|{_UNIT}(of|into|in|since|from|after)"
    f"(the)?(day|midnight|start|session(start)?)|(timeofday|timesince(session)?start){_UNIT}?"
)
# These may as well be a place in a list of results, or the time spent on a page.
_DOUBTFUL = (
    f"{_WHAT}?(position|pos|step|order){_NUMBER}?|(order)?line(item)?id|t?{_UNIT}"
    "|(?!.*(dwell|duration|spent|load|watch|play)).*(elapsed|milli|msec|seconds|offset|since).*"
)
_ANY = "(?!.*(qty|quantity|price|amount|rating)).*"
_LOOSE = r".*(order|seq|pos|line|step|rank|index|idx|item|hit|sort|no$|nr$|num).*|n|i"
_PARTS_OF_A_CLOCK = ("hours?|hourofday|hh", "minutes?|min", "seconds?|sec")
_CLOCK_CELL = r"^(1899-12-3[01] |1904-01-01 )?\d\d?:\d\d"


class TimeOfDay(NamedTuple):
    date: int
    time_of_day: int
    is_clock: bool  # or else a number of any unit


def date_and_time_of_day(sample: Sample, time: int, taken: Collection[int]) -> TimeOfDay | None:
    """Where the column `time` is one half of the time, and another column the other."""
    headers, taken = sample.headers, {*taken, time}
    twin = re.sub("time$", "date", columns.key(headers[time]))
    twins = [i for i, h in enumerate(headers) if columns.key(h) == twin and i != time]
    dates = twins or list(columns.candidates("time", headers, taken))
    if dates and _is_offset(sample.numbers(time)) and sample.filled(dates[0]).any():
        return TimeOfDay(dates[0], time, is_clock=False)
    if twins or (len(dates) == 1 and sample.share_matching(time, _CLOCK_CELL) > 0.9):
        return TimeOfDay(dates[0], time, is_clock=True)
    if sample.numbers(time) is None and not sample.share_matching(time, r"[1-9]\d?:|:\d?[1-9]"):
        for other in columns.named_like(columns.CLOCK, headers, taken):
            if sample.share_matching(other, _CLOCK_CELL) > 0.9:
                return TimeOfDay(time, other, is_clock=True)
    return None


def position(
    sample: Sample, sessions: np.ndarray, taken: Collection[int], ties: bool
) -> tuple[list[int], str] | None:
    """The columns that give an event's place in its session, and the rule that found them.

    `ties` says that the time leaves most of the order open. Then any column is looked at.
    """

    def numeric(pattern: str) -> dict[int, np.ndarray]:
        named = columns.named_like(pattern, sample.headers, taken)
        sample.load(named)
        return {i: numbers for i in named if (numbers := sample.numbers(i)) is not None}

    for column, numbers in numeric(_SURE).items():
        if signs.share_that_differs(numbers, sessions) > 0.5:
            return [column], "its header, and numbers that differ within a session"
    for pattern, fewest in [(_LOOSE, 3), *[(_ANY, 10)] * ties]:
        for column, numbers in numeric(pattern).items():
            if signs.numbers_lines(numbers, sessions, fewest):
                return [column], "it counts 1, 2, 3 in each session"
    clock = [min(found) for found in map(numeric, _PARTS_OF_A_CLOCK) if found]
    if len(clock) > 1 and numeric(_PARTS_OF_A_CLOCK[0]):
        return clock, "the parts of a time of day"
    for column in possible_positions(sample, sessions, taken):
        if signs.scattered(sessions):
            return [column], "its header, and rows that are not grouped by session"
        if not signs.falls_within(-numeric(_DOUBTFUL)[column], sessions):
            return [column], "its header, and numbers that fall in every session"
    return None


def possible_positions(sample: Sample, sessions: np.ndarray, taken: Collection[int]) -> list[int]:
    """Columns that may be a position, and that would change the order."""
    return [
        column
        for column in columns.named_like(_DOUBTFUL, sample.headers, taken)
        if (numbers := sample.numbers(column)) is not None
        and signs.share_that_differs(numbers, sessions) > 0.98
        and signs.falls_within(numbers, sessions)
    ]


def _is_offset(numbers: np.ndarray | None) -> bool:
    """Too small for seconds since 1970, and not a spreadsheet's days with their fractions."""
    if numbers is None:
        return False
    known = numbers[np.isfinite(numbers)]
    return known.max() < 1e8 and not (
        known.min() > 30_000 and np.ptp(known) < 9_000 and any(known % 1)
    )
