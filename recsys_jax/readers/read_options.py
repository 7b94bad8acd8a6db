"""How to read a file: the settings that every command shares."""

import dataclasses

from recsys_jax.datasets.sessions import MAX_LENGTH, MIN_LENGTH
from recsys_jax.errors import InputError
from recsys_jax.options import Options, option
from recsys_jax.readers import limits

NO_COLUMN = "none"
DAY_FIRST, MONTH_FIRST = "day_first", "month_first"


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
    rating_column: str | None = option(None, _column_help("the rating"))
    keep: tuple[str, ...] = option(
        (), "Conditions that a row must all meet, such as 'event=purchase,date>=2024-03-01'."
    )
    date_order: str | None = option(
        None, "How to read a date such as 03/04/2024.", choices=(DAY_FIRST, MONTH_FIRST)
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
        if self.item_separator == "":
            raise InputError("--item_separator is empty. Quote it, as in --item_separator=';'.")

    def separator_of_items(self) -> str:
        given = self.item_separator or ""
        return {"\\n": "\n", "\\t": "\t"}.get(given, given)

    def column_for(self, role: str) -> str | None:
        return getattr(self, f"{role}_column")
