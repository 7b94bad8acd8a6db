"""Numbers and data sets in words, the same in the terminal and the report."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

from recsys_jax.report.result import Table

_COUNTS = ("sessions", "events", "ratings", "users", "items")


def percent(share: float) -> str:
    """0.05 is 5%, and 0.0125 is 1.25%."""
    return f"{100 * share:z.3g}%" if abs(share) < 9.99 else f"{share:,.0%}"


def signed_percent(share: float) -> str:
    """A relative change, such as -2.5%."""
    return f"{share:+z.1%}"


def with_interval(value: float, low: float, high: float, form: str = "z.3f") -> str:
    """Such as "0.412 (0.398 to 0.426)". An interval that is not known is left out."""
    if not (math.isfinite(low) and math.isfinite(high)):
        return f"{value:{form}}"
    return f"{value:{form}} ({low:{form}} to {high:{form}})"


def counted(count: float, noun: str) -> str:
    """Such as "1 day" and "1,200 days"."""
    return f"{count:,.15g} {noun}{'' if count == 1 else 's'}"


def cell_text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, numbers.Integral):
        return f"{value:,}"
    if isinstance(value, numbers.Real):
        return f"{value:z,.{3 if abs(float(value)) < 100 else 0}f}" if math.isfinite(value) else "-"
    return "-" if value is None else str(value)


def headings(table: Table) -> dict[str, bool]:
    """Each heading, and whether its column holds numbers."""
    names = dict.fromkeys(name for row in table.rows for name in row)
    return {
        name: any(
            isinstance(row.get(name), numbers.Real) and not isinstance(row[name], bool)
            for row in table.rows
        )
        for name in names
    }


def data_sentence(described: Mapping[str, Any]) -> str:
    counts = ", ".join(f"{described[name]:,} {name}" for name in _COUNTS if name in described)
    return (
        f"{'Simulated data' if described['simulated'] else 'Data'} ({described['name']}): {counts}."
    )
