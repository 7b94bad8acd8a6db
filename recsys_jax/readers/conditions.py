"""The conditions of `--keep`."""

import dataclasses
import operator
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets.calendar_days import DAY
from recsys_jax.errors import InputError
from recsys_jax.readers.cells import (
    AMBIGUOUS_COMMA,
    as_numbers,
    flags,
    without_placeholders,
    without_point_zero,
)
from recsys_jax.readers.dates import moments
from recsys_jax.readers.read_options import DATE_ORDERS, DAY_FIRST, MONTH_FIRST
from recsys_jax.readers.rows import KEEP, Rows
from recsys_jax.readers.times import DATE_ORDER_CURE, TimeColumn

_NO_NUMBER = "is no number, as --keep needs. Mend it, or compare with a date such as 2024-03-01."
_COMPARE = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
FAILS = "fails "
HIDDEN = "HIDDEN"
_ISO_DAY = r"\d{4}-\d\d-\d\d"
_FORMS = (
    "Write COLUMN=a|b, COLUMN!=a|b, COLUMN!= (not empty), COLUMN~pattern, COLUMN!~pattern, "
    "or COLUMN>0 or COLUMN>=2024-03-01 with >, >=, < or <=. Quote the flag in a shell."
)


@dataclasses.dataclass(frozen=True)
class Condition:
    column: str
    sign: str
    value: str

    @classmethod
    def parse(cls, text: str) -> "Condition":
        match = re.fullmatch(r"(?s)\s*(.+?)\s*(>=|<=|!=|!~|==?|[<>~])\s*(.*?)\s*", text)
        if not match:
            raise InputError(f"--keep cannot read {text!r}. {_FORMS}")
        column, sign, value = match.groups()
        if value == HIDDEN:
            raise InputError(f"In --keep, {text!r} is as a report shows it. Put its value back.")
        if sign in _COMPARE and not _is_number(value) and not len(moments(value, DATE_ORDERS)):
            raise InputError(f"--keep needs a number or a date after {sign} in {text!r}. {_FORMS}")
        if "~" in sign:
            try:
                pc.match_substring_regex(pa.array([""]), value)
            except pa.ArrowInvalid as error:
                raise InputError(f"--keep cannot read the pattern in {text!r}: {error}.") from None
        return cls(column, sign.replace("==", "="), value)

    @property
    def role(self) -> str:
        return KEEP + self.column

    @property
    def needs_dates(self) -> bool:
        if self.sign in _COMPARE:
            return not _is_number(self.value)
        return "=" in self.sign and bool(
            re.fullmatch(rf"{_ISO_DAY}( *\| *{_ISO_DAY})*", self.value)
        )

    @property
    def reason(self) -> str:
        return f"{FAILS}{self}"

    def __str__(self) -> str:
        return f"{self.column}{self.sign}{self.value}"

    def without_values(self) -> "Condition":
        """As what is passed on may show it. A bound of one digit, as in `qty>0`, names nobody."""
        harmless = not self.value or (self.sign in _COMPARE and len(self.value) == 1)
        return self if harmless else Condition(self.column, self.sign, HIDDEN)

    def holds(self, rows: Rows) -> np.ndarray:
        text = rows.cells[self.role]
        if self.sign in _COMPARE:
            return self._compared(rows, without_placeholders(text))
        if "~" in self.sign:
            found = pc.match_substring_regex(text.fill_null(""), self.value)
        else:
            values = pa.array([value.strip() for value in self.value.split("|")])
            found = pc.or_(
                pc.is_in(pc.utf8_lower(text.fill_null("")), pc.utf8_lower(values)),
                pc.is_in(without_point_zero(text), without_point_zero(values)),
            )
        return flags(found) != self.sign.startswith("!")

    def _compared(self, rows: Rows, text: pa.Array) -> np.ndarray:
        bound = as_numbers(pa.array([self.value]))[0][0]
        readings = as_numbers(text)
        one, other = (_COMPARE[self.sign](values, bound) for values in readings)
        unread = np.isnan(readings[0]) & flags(text.is_valid()) & rows.filled("item")
        if unread.any():
            raise rows.error(self.role, unread.argmax(), _NO_NUMBER)
        if (one != other).any():
            raise rows.error(self.role, (one != other).argmax(), AMBIGUOUS_COMMA)
        return one


class Test:
    """A condition on all the rows of a file. One on dates is settled only by the last of them."""

    def __init__(self, condition: Condition, date_order: str | None) -> None:
        self.condition, self._date_order = condition, date_order
        self._verdicts: list[np.ndarray] = []
        self._times = None
        if condition.needs_dates:
            self._times = TimeColumn(
                date_order, f"drop the condition {condition.column!r} of --keep"
            )

    def add(self, rows: Rows) -> np.ndarray:
        """Where the condition may hold."""
        role, equality = self.condition.role, self.condition.sign not in _COMPARE
        if self._times is None or equality:
            self._verdicts.append(self.condition.holds(rows))
        if self._times is None:
            return self._verdicts[-1]
        dates = Rows(
            {"time": rows.cells[role]}, {"time": rows.headers[role]}, rows.place, rows.records
        )
        try:
            self._times.add(dates, rows.filled("item"))
        except InputError:
            if not equality:
                raise
            self._times = None  # The column holds other text too, and is compared as text.
        return np.ones(len(rows), bool)

    def finish(self, label: str) -> np.ndarray:
        if self._times is None:
            return np.concatenate(self._verdicts)
        readings, _, dated, _ = self._times.finish(label)
        one, *others = (self._holds(times, dated, label) for times in readings)
        if any((one != other).any() for other in others):
            raise InputError(
                f"In {label}, the dates in {self.condition.column!r} can be read day first or "
                f"month first, and the rows that --keep leaves depend on it. {DATE_ORDER_CURE}"
            )
        return one

    def _holds(self, times: np.ndarray, dated: bool, label: str) -> np.ndarray:
        """A date without a time of day stands for that whole day."""
        sign, value = self.condition.sign, self.condition.value
        if sign not in _COMPARE:
            days = [self._bound(day.strip()) // DAY for day in value.split("|")]
            return np.isin(times // DAY, days) != (sign == "!=")
        bound = self._bound(value)
        if dated != (abs(bound) > 2 * DAY) and not np.isnan(times).all():
            held, example = ("dates", "2024-03-01") if dated else ("times of day", "09:00")
            raise InputError(
                f"In {label}, {self.condition.column!r} holds {held}, so --keep cannot compare it "
                f"with {value!r}. Give a value such as {example}, or name another column."
            )
        return _COMPARE[sign](times if ":" in value else times // DAY * DAY, bound)

    def _bound(self, value: str) -> float:
        possible = moments(value, [self._date_order]) if self._date_order else np.empty(0)
        if not len(possible):
            possible = moments(value, [DAY_FIRST, *[MONTH_FIRST] * ("." not in value[:3])])
        if len(possible) != 1:
            raise InputError(f"--keep cannot tell which date {value!r} is. Write it as 2024-03-31.")
        return possible[0]


def _is_number(value: str) -> bool:
    return bool(np.isfinite(as_numbers(pa.array([value]))[0][0]))
