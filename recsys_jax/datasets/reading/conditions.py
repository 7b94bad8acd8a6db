"""The conditions of `--keep`."""

import dataclasses
import operator
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets.columns import may_identify
from recsys_jax.datasets.read_options import ReadOptions
from recsys_jax.datasets.reading.cells import (
    AMBIGUOUS_COMMA,
    as_numbers,
    flags,
    without_placeholders,
)
from recsys_jax.datasets.reading.rows import Rows
from recsys_jax.errors import InputError

_COMPARE = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_FORMS = (
    "Write COLUMN=a|b, COLUMN!=a|b, COLUMN!= (not empty), COLUMN~pattern, COLUMN!~pattern, "
    "or COLUMN>0 with >, >=, < or <=. Quote the flag in a shell."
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
        if sign in _COMPARE and not np.isfinite(as_numbers(pa.array([value]))[0][0]):
            raise InputError(f"--keep needs a number after {sign} in {text!r}. {_FORMS}")
        if "~" in sign:
            try:
                pc.match_substring_regex(pa.array([""]), value)
            except pa.ArrowInvalid as error:
                raise InputError(f"--keep cannot read the pattern in {text!r}: {error}.") from None
        return cls(column, sign.replace("==", "="), value)

    @property
    def role(self) -> str:
        return f"keep:{self.column}"

    @property
    def reason(self) -> str:
        return f"fails {self}"

    def __str__(self) -> str:
        return f"{self.column}{self.sign}{self.value}"

    def without_ids(self, options: ReadOptions) -> "Condition":
        """As a report may show it."""
        hide = self.value and may_identify(self.column, options)
        return dataclasses.replace(self, value="HIDDEN") if hide else self

    def holds(self, rows: Rows) -> np.ndarray:
        text = rows.cells[self.role]
        if self.sign in _COMPARE:
            return self._compared(rows, without_placeholders(text))
        if "~" in self.sign:
            found = pc.match_substring_regex(text.fill_null(""), self.value)
        else:
            values = pa.array([value.strip() for value in self.value.split("|")])
            found = pc.is_in(pc.utf8_lower(text.fill_null("")), pc.utf8_lower(values))
        return flags(found) != self.sign.startswith("!")

    def _compared(self, rows: Rows, text: pa.Array) -> np.ndarray:
        bound = as_numbers(pa.array([self.value]))[0][0]
        readings = as_numbers(text)
        one, other = (_COMPARE[self.sign](values, bound) for values in readings)
        unread = np.isnan(readings[0]) & flags(text.is_valid()) & rows.filled("item")
        if unread.any():
            raise rows.error(self.role, unread.argmax(), "is no number, as --keep needs. Mend it.")
        if (one != other).any():
            raise rows.error(self.role, (one != other).argmax(), AMBIGUOUS_COMMA)
        return one
