"""How to read a file: the settings that every command shares."""

import dataclasses
import re

from recsys_jax.datasets.sessions import MAX_LENGTH, MIN_LENGTH
from recsys_jax.errors import InputError
from recsys_jax.options import Options, option
from recsys_jax.readers import limits

NO_COLUMN = "none"
DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "day_first", "month_first", "year_first"
DATE_ORDERS = {DAY_FIRST: "dmy", MONTH_FIRST: "mdy", YEAR_FIRST: "ymd"}
_DATE_PATTERN = r"(d[-/. ]m[-/. ]y|m[-/. ]d[-/. ]y|y[-/. ]m[-/. ]d|y[-/. ]d[-/. ]m)"


def _column_help(holds: str, optional: bool = False) -> str:
    ignore = f" Give '{NO_COLUMN}' to use no such column." if optional else ""
    return f"The column that holds {holds}, if it is not recognised.{ignore}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReadOptions(Options):
    """How to read a file or a table: its columns, its format and the rows to keep."""

    encoding: str = option("utf-8", "The encoding of a text file, such as cp1252 or utf-16.")
    session_column: str | None = option(
        None,
        _column_help("the session or order id")
        + " Join several with +, as in store+receipt, or customer+time:day for a customer's day.",
    )
    item_column: str | None = option(None, _column_help("the item id"))
    item_separator: str | None = option(
        None, "What stands between the items of one cell, such as ';'. A line break is \\n."
    )
    market_column: str | None = option(None, _column_help("the market", optional=True))
    time_column: str | None = option(None, _column_help("the time of an event", optional=True))
    position_column: str | None = option(
        None, _column_help("an event's place in its session, as a number", optional=True)
    )
    customer_column: str | None = option(None, _column_help("the customer id", optional=True))
    user_column: str | None = option(None, _column_help("the id of the user who rated"))
    rating_column: str | None = option(None, _column_help("the rating", optional=True))
    quantity_column: str | None = option(
        None, _column_help("the quantity, which is negative in a refund", optional=True)
    )
    guest_ids: tuple[str, ...] = option(
        (), f"Customer ids that stand for any guest, if they are not recognised, or '{NO_COLUMN}'."
    )
    deleted_items: tuple[str, ...] = option(
        (), f"Item ids that stand for any product, if they are not recognised, or '{NO_COLUMN}'."
    )
    rating_scale: tuple[float, ...] = option(
        (), "The lowest and the highest rating, as in 1,5, if a true one is taken for a slip."
    )
    keep: tuple[str, ...] = option(
        (), "Conditions that a row must all meet, such as 'event=purchase,date>=2024-03-01'."
    )
    date_order: str | None = option(
        None,
        f"How to read a date such as 03/04/24: {', '.join(DATE_ORDERS)}, or patterns to try in "
        "turn, such as m/d/y+d-m-y.",
    )
    shuffle_within_sessions: bool = option(
        False, "Put each session's items in random order, for a file that sorts them by id."
    )
    max_length: int = option(
        MAX_LENGTH,
        "How many of a session's first items are kept.",
        at_least=MIN_LENGTH,
        at_most=limits.ROWS,
    )
    sheet: str | None = option(None, "The sheet of a workbook, if several hold data.")
    file_format: str | None = option(
        None, "The format of the file, such as 'baskets', if it is not recognised."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            "a".encode(self.encoding)
        except (LookupError, ValueError):
            raise InputError(
                f"--encoding has no value {self.encoding!r}. Use a name such as utf-8, cp1252, "
                "shift_jis or utf-16."
            ) from None
        order = self.date_order
        if order not in (None, *DATE_ORDERS) and not re.fullmatch(
            rf"{_DATE_PATTERN}(\+{_DATE_PATTERN})*", order or ""
        ):
            raise InputError(
                f"--date_order has no value {order!r}. Use: {', '.join(DATE_ORDERS)}, or "
                "patterns such as m/d/y+d-m-y."
            )
        if len(self.rating_scale) not in (0, 2):
            raise InputError("--rating_scale takes the lowest and the highest rating, as in 1,5.")
        if self.item_separator == "":
            raise InputError("--item_separator is empty. Quote it, as in --item_separator=';'.")

    def separator_of_items(self) -> str:
        given = self.item_separator or ""
        return {"\\n": "\n", "\\t": "\t"}.get(given, given)

    def column_for(self, role: str) -> str | None:
        return getattr(self, f"{role}_column")
