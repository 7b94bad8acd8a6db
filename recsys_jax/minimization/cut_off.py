"""The first day whose orders are kept. No slip in a date may move it forward."""

from typing import NamedTuple

import numpy as np

from recsys_jax.datasets.calendar_days import YEAR, day_of_iso, iso, last_regular_day, today
from recsys_jax.errors import InputError
from recsys_jax.minimization.policy import MinimizeConfig

_LONGEST_PAUSE = 7  # Days between two exports that need no warning.
_LONGEST_LEAP = 300  # A longer one may be a wrong year.


class CutOff(NamedTuple):
    day: int
    as_of: int
    warnings: tuple[str, ...] = ()


def choose(
    config: MinimizeConfig, days: np.ndarray, fresh: np.ndarray, last: CutOff | None
) -> CutOff:
    """`days` has the day of each dated order, and `fresh` whether no earlier run has seen it."""
    keep_days, warnings = config.keep_days or 0, list[str]()
    if config.as_of is not None:
        as_of = day_of_iso(config.as_of)
    elif last and not fresh.any():
        as_of = last.as_of
    else:
        as_of = min(_day_after(days, fresh, keep_days, warnings), int(days[fresh].max()) + 1)
        as_of = max(as_of, last.as_of) if last else as_of
    if last and len(later := days[fresh & (days >= last.as_of)]):
        pause = f"The folder ends before {iso(last.as_of)}, and goes on from {iso(later.min())}."
        if config.as_of is None and later.min() - last.as_of > _LONGEST_LEAP:
            raise InputError(
                f"{pause} If that year is wrong, every kept order would expire early. Correct it, "
                f"or say what day it is, as in --as_of={iso(as_of)}."
            )
        if later.min() - last.as_of >= _LONGEST_PAUSE:
            warnings.append(f"{pause} If there were orders between, give an export with them too.")
    day = as_of - keep_days
    if last and day < last.day:
        warnings.append(
            f"The cut-off stays at {iso(last.day)}, and does not move back to {iso(day)}, since "
            "the orders before it have expired."
        )
        day = last.day
    if len(days) and not (last and day == last.day):
        newest = int(days[days <= max(last_regular_day(days), as_of)].max())
        if newest < day:
            config.require_confirmation(
                f"Every order would expire: the cut-off is {iso(day)}, and the last order is of "
                f"{iso(newest)}. Check --as_of and --keep_days, and that the export is recent."
            )
        elif as_of - newest > max(_LONGEST_PAUSE, keep_days / 2):
            warnings.append(
                f"The last order is of {iso(newest)}, long before {iso(as_of)}, so only "
                f"{newest + 1 - day:,} days of orders are kept."
            )
    return CutOff(day, as_of, tuple(warnings))


def _day_after(days: np.ndarray, fresh: np.ndarray, keep_days: int, warnings: list[str]) -> int:
    """After the last order. An odd date that an earlier run has let pass does not stop this one."""
    last, regular, now = int(days.max()), last_regular_day(days), today()
    if last < YEAR:
        raise InputError(
            "The times are small numbers, which as seconds since 1970 give no date after "
            f"{iso(last)}. Write them as 2024-03-31, or name another column with --time_column."
        )
    if (fresh & (days > regular)).any():
        lost = np.count_nonzero((days > regular - keep_days) & (days <= last - keep_days))
        raise InputError(
            f"The orders run until {iso(regular)}, and then {np.count_nonzero(days > regular):,} "
            f"follow after a long gap, up to {iso(last)}. If that date is a slip, {lost:,} orders "
            f"would expire too early. Correct it, or say what day it is, as in --as_of="
            f"{iso(regular + 1)}."
        )
    if ahead := np.count_nonzero(fresh & (days > now + 1)):
        raise InputError(
            f"{ahead:,} orders are dated in the future, up to {iso(last)}, which would make others "
            f"expire {last - now:,} days early. To count from today, give --as_of={iso(now + 1)}."
        )
    days = days[days <= max(min(regular, now + 1), days.min())]
    steady = last_regular_day(days, shortest_gap=2, usual_gaps=2)
    if strays := np.count_nonzero(days > steady):
        warnings.append(
            f"The orders run until {iso(steady)}, and then {strays:,} follow after a gap. They are "
            "kept, but their dates may be slips, so they make no other order expire."
        )
    return steady + 1
