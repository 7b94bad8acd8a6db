"""The policy that `minimize` applies."""

import dataclasses
import datetime
import os
import re

from recsys_jax.errors import InputError
from recsys_jax.options import Options, option
from recsys_jax.studies.aggregates import MIN_CUSTOMERS_HELP


@dataclasses.dataclass(frozen=True, kw_only=True)
class MinimizeConfig(Options):
    """The settings of `minimize`."""

    keep_days: int | None = option(
        None,
        "Keep the orders of this many days before --as_of, and any later ones. It is needed, "
        "unless --previous supplies it.",
        at_least=1,
        at_most=36_500,
    )
    as_of: str | None = option(
        None, "A date such as 2024-03-01. By default the day after the last order."
    )
    aggregate: bool | None = option(
        None,
        "Fold expired orders into counts of items and pairs. By default as --previous did, and "
        "otherwise they are dropped. Successive aggregates can be subtracted, and one customer's "
        "part cannot be taken out later.",
    )
    min_customers: int = option(3, MIN_CUSTOMERS_HELP, at_least=1)
    forget: str | None = option(
        None,
        "A file with a customer's id on each line. Their rows are removed before anything is "
        "folded. Give it on every run, since no list is kept.",
    )
    previous: str | None = option(None, "The last run's folder, to go on from.")
    market: tuple[str, ...] = option(
        (), "The markets to keep; by default all. The rows of others are dropped and counted."
    )
    undated: str = option(
        "keep", "What becomes of rows without a date, which never expire.", choices=("keep", "drop")
    )

    def __post_init__(self) -> None:
        for name in ("as_of", "forget", "previous"):
            if isinstance(value := getattr(self, name), os.PathLike | datetime.date):
                object.__setattr__(self, name, str(value))
            if value == "":  # As an unset variable of a shell gives.
                raise InputError(f"--{name} is empty. Give it a value, or leave it out.")
        super().__post_init__()
        if self.as_of is not None:
            try:
                if not re.fullmatch(r"\d{4}-\d\d-\d\d", self.as_of):
                    raise ValueError
                datetime.date.fromisoformat(self.as_of)
            except ValueError:
                raise InputError(
                    f"--as_of takes a date such as 2024-03-01, not {self.as_of!r}."
                ) from None
