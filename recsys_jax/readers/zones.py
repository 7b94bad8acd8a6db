"""Time zones that are written as names."""

import datetime
import functools
import zoneinfo

import numpy as np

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


def offsets(name: str, local_seconds: np.ndarray) -> np.ndarray:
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
