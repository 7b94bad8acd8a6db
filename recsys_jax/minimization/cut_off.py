"""The first day whose orders are kept."""

from typing import NamedTuple

import numpy as np

from recsys_jax.datasets.calendar_days import (
    YEAR,
    day_of_iso,
    first_regular_day,
    iso,
    last_regular_day,
    today,
)
from recsys_jax.errors import InputError

_TRICKLE = 0.05  # Of the orders of two windows. Fewer in the later one suggest stray dates.
_MONTH = 31  # A first run with no more days than this to expire may be a later one by mistake.


class CutOff(NamedTuple):
    day: int
    as_of: int
    warnings: list[str]


def choose(days: np.ndarray, keep_days: int, given: str | None, last_time: int | None) -> CutOff:
    """`days` has the day of each dated order, and `last_time` is the last run's cut-off."""
    last, regular, warnings = int(days.max()), last_regular_day(days), []
    if given is None and last < YEAR:
        raise InputError(
            "The times are small numbers, which as seconds since 1970 give no date after "
            f"{iso(last)}. Write them as 2024-03-31, or name another column with --time_column."
        )
    if regular < last:
        strays = (
            f"The orders run until {iso(regular)}, and then {np.count_nonzero(days > regular):,} "
            f"follow after a long gap, up to {iso(last)}."
        )
        if given is None:
            lost = np.count_nonzero((days > regular - keep_days) & (days <= last - keep_days))
            raise InputError(
                f"{strays} If that date is a slip, {lost:,} orders would expire too early. Correct "
                f"it, or say what day it is, as in --as_of={iso(regular + 1)}."
            )
        warnings.append(f"{strays} If those dates are wrong, the orders will not expire in time.")
    as_of = last + 1 if given is None else day_of_iso(given)
    day = as_of - keep_days
    if given is None and last > (now := today()) + 1:
        ahead = np.count_nonzero(days > now + 1)
        early = (
            f"{ahead:,} orders are dated in the future, up to {iso(last)}, which makes others "
            f"expire {last - now:,} days early. To count from today, give --as_of={iso(now + 1)}."
        )
        if 2 * ahead < len(days):
            raise InputError(early)
        warnings.append(early)
    inside, before = (np.count_nonzero(days >= start) for start in (day, day - keep_days))
    if 0 < inside < _TRICKLE * before:
        warnings.append(
            f"Only {inside:,} orders are dated from {iso(day)} on, against {before - inside:,} in "
            f"the {keep_days:,} days before. If the last dates are slips, correct them or give "
            "--as_of, and run again before you delete the export."
        )
    if last_time is not None and day < last_time:
        warnings.append(
            f"The cut-off stays at {iso(last_time)}, and does not move back to {iso(day)}, since "
            "the orders before it have expired."
        )
        day = last_time
    newest = int(days[days <= max(regular, as_of)].max())
    if newest < day:
        raise InputError(
            f"Every order would expire: the cut-off is {iso(day)}, and the last order is of "
            f"{iso(newest)}. Check --as_of and --keep_days, and that the export is a recent one."
        )
    if as_of - newest > max(7, keep_days / 2):
        warnings.append(
            f"The last order is of {iso(newest)}, long before {iso(as_of)}, so only "
            f"{newest + 1 - day:,} days of orders are kept."
        )
    if last_time is None and days.min() >= day - _MONTH:
        warnings.append(
            f"This export only begins on {iso(days.min())}, and the result holds nothing older. If "
            "it follows an earlier run, run again with that folder as --previous before you "
            "delete it."
        )
    if (first := first_regular_day(days)) > days.min():
        warnings.append(
            f"{np.count_nonzero(days < first):,} orders are dated years before all the others, "
            f"from {iso(days.min())}. They have expired. If that stands for no date, correct it "
            "and run again before you delete the export."
        )
    return CutOff(day, as_of, warnings)
