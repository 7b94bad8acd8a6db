"""The account of how data was read."""

import dataclasses
from collections.abc import Mapping
from typing import SupportsInt

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.errors import InputError


@dataclasses.dataclass
class Account:
    """Holds no session or customer ids."""

    format: str = ""
    files: int = 0
    columns: dict[str, str] = dataclasses.field(default_factory=dict)  # the header of each role
    rules: dict[str, str] = dataclasses.field(default_factory=dict)  # what decided each role
    unused_columns: list[str] = dataclasses.field(default_factory=list)
    order: str = "file order"
    rows: int = 0  # events or ratings, before any is dropped
    dropped: dict[str, int] = dataclasses.field(default_factory=dict)  # rows, by reason
    warnings: list[str] = dataclasses.field(default_factory=list)

    def drop(self, reason: str, rows: SupportsInt) -> None:
        if rows:
            self.dropped[reason] = self.dropped.get(reason, 0) + int(rows)

    def keep(self, wanted: Mapping[str, np.ndarray]) -> np.ndarray:
        """Where all the masks hold. Each other row is dropped for the first that it fails."""
        kept = np.ones(len(next(iter(wanted.values()))), bool)
        for reason, holds in wanted.items():
            self.drop(reason, np.count_nonzero(kept & ~holds))
            kept &= holds
        return kept

    def rename(self, reason: str, new: str) -> None:
        dropped, self.dropped = self.dropped, {}
        for old, rows in dropped.items():
            self.drop(new if old == reason else old, rows)

    def warn_of_empty(self, name: str, *roles: str) -> None:
        for role in roles:
            if rows := self.dropped.get(empty(role)):
                self.warnings.append(
                    f"In {name}, {rows:,} of {self.rows:,} rows were dropped for an empty "
                    f"{role} cell (column {self.columns.get(role, role)!r})."
                )

    def warn_of_rounding(self, name: str, ids: Mapping[str, pa.Array]) -> None:
        for role, text in ids.items():
            suspects = text.filter(pc.match_substring(text, "E+"))  # much faster than the pattern
            if pc.any(pc.match_substring_regex(suspects, r"^\d[.,]\d+E\+\d\d$")).as_py():
                self.warnings.append(
                    f"In {name}, {role} ids look like 1.23457E+12. A spreadsheet has probably "
                    "rounded them, and so joined different ids. Export the column as text."
                )

    def require_rows(self, label: str) -> None:
        if not self.rows:
            raise InputError(f"{label} is empty: it has no rows of data. Export it again.")

    def why_nothing_is_left(self) -> str:
        reasons = "; ".join(f"{reason}: {rows:,}" for reason, rows in self.dropped.items())
        columns = ", ".join(f"{role} = {name!r}" for role, name in self.columns.items())
        return f"All {self.rows:,} rows were dropped ({reasons}). The columns read: {columns}."


def empty(role: str) -> str:
    return f"empty {role} cell"
