"""The policy: what the user gives, and the rest as the folder has it from the last run."""

import dataclasses
import datetime
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets.aggregate import COUNT_ORDERS_HELP, FOLD_DAYS_HELP, MIN_CUSTOMERS_HELP
from recsys_jax.datasets.session_data import spelt_alike
from recsys_jax.errors import InputError, listed
from recsys_jax.minimization.state import FolderState, keyed_hashes
from recsys_jax.options import Options, changed_in, given_in, option
from recsys_jax.readers import columns, product_list
from recsys_jax.readers.conditions import HIDDEN, Condition
from recsys_jax.readers.kept_folder import KeptFolder
from recsys_jax.readers.read_options import NO_COLUMN, ReadOptions
from recsys_jax.readers.rows import Rows

CARRIED = (
    "keep_days",
    "aggregate",
    "min_customers",
    "fold_days",
    "count_orders",
    "market",
    "undated",
)
CONFIRM = "If you mean it, add --confirm."


@dataclasses.dataclass(frozen=True, kw_only=True)
class MinimizeConfig(Options):
    """The settings of `minimize`. One that is left out stays as the folder has it."""

    keep_days: int | None = option(
        None,
        "Keep the orders of this many days before --as_of, and any later ones. The first run "
        "needs it.",
        at_least=1,
        at_most=36_500,
    )
    aggregate: bool | None = option(
        None, "Fold orders into counts of items and pairs before they expire, or else drop them."
    )
    min_customers: int = option(3, MIN_CUSTOMERS_HELP, at_least=1)
    fold_days: int = option(0, FOLD_DAYS_HELP, at_least=0, at_most=36_500)
    count_orders: bool = option(False, COUNT_ORDERS_HELP)
    market: tuple[str, ...] = option(
        (), "The markets to keep, or all. The rows of others are dropped and counted."
    )
    products: Any = option(  # noqa: RUF009
        None,
        f"{product_list.HELP} The folder keeps it for `train`, until you give another or none.",
    )
    undated: str = option(
        "keep",
        "Keep rows without a date for --keep_days from the run that first sees them, or drop them.",
        choices=("keep", "drop"),
    )
    as_of: str | None = option(
        None, "A date such as 2024-03-01, for this run. By default the day after the last order."
    )
    forget: str | None = option(
        None, "A list of customers. Their rows are removed, now and from every later export."
    )
    unforget: str | None = option(None, "A list of forgotten customers who may be kept again.")
    previous: str | None = option(
        None, "A folder to go on from and leave unchanged, so as to write the result elsewhere."
    )
    confirm: bool = option(False, "Go on with a change that stopped the last try and asked for it.")
    anew: bool = option(False, "Start a new folder, although one of the same shop is beside it.")

    def __post_init__(self) -> None:
        for name in ("as_of", "forget", "unforget", "previous", "products"):
            if isinstance(value := getattr(self, name), os.PathLike | datetime.date):
                object.__setattr__(self, name, str(value))
            if isinstance(value, str) and not value:  # As an unset variable of a shell gives.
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

    def require_confirmation(self, problem: str) -> None:
        if not self.confirm:
            raise InputError(f"{problem} {CONFIRM}")


def completed(config: MinimizeConfig, last: KeptFolder | None) -> MinimizeConfig:
    stored: dict[str, Any] = {}
    if last:
        by_orders = last.receipt.get("aggregate", {}).get("threshold_counts") == "orders"
        stored = {"count_orders": by_orders} | last.receipt["policy"]
    given = {name for name in given_in(config) if getattr(config, name) != ()}
    taken = {n: stored[n] for n in CARRIED if n not in given and stored.get(n) is not None}
    config = dataclasses.replace(config, **taken)
    if config.keep_days is None:
        raise InputError(
            "Say how many days to keep with --keep_days. `retention` finds how many. To go on "
            "from an earlier result, give its folder as --out, without --overwrite."
        )
    if stored.get("aggregate") and not config.aggregate:
        config.require_confirmation("--noaggregate would delete the folder's aggregate for good.")
    elif stored.get("aggregate") and stored["min_customers"] != config.min_customers:
        raise InputError(
            f"The folder's aggregate has a threshold of {stored['min_customers']} customers, "
            f"which cannot change. Leave the flag out, or give --min_customers="
            f"{stored['min_customers']}."
        )
    if last and last.receipt["format_version"] == 1 and stored["forget"] and not config.forget:
        config.require_confirmation(
            f"{last.path} was made with --forget, and does not hold that list yet. Give it once "
            "more, or those customers may come back."
        )
    return dataclasses.replace(config, aggregate=bool(config.aggregate))


def reading_flags(options: ReadOptions, state: FolderState) -> dict[str, Any]:
    """The flags that say how to read an export, apart from --keep: given now, or earlier."""
    given = {name: getattr(options, name) for name in given_in(options)}
    flags = changed_in(ReadOptions(**state.reading | {n: v for n, v in given.items() if v != ()}))
    return {name: value for name, value in flags.items() if name != "keep"}


@dataclasses.dataclass(frozen=True)
class HashedCondition(Condition):
    """A condition with `=` or `!=` that holds keyed hashes, since its values may be people."""

    key: str = ""

    def holds(self, rows: Rows) -> np.ndarray:
        coded = rows.cells[self.role].fill_null("").dictionary_encode()
        wanted = set(self.value.split("|"))
        found = np.array([one in wanted for one in _hashed(coded.dictionary, self.key)], bool)
        return found[coded.indices.to_numpy()] != (self.sign == "!=")


@dataclasses.dataclass(frozen=True)
class Conditions:
    """Those of --keep that hold in this run."""

    carried: Sequence[Condition]
    added: Sequence[Condition]
    key: str

    @classmethod
    def of(cls, config: MinimizeConfig, keep: Sequence[str], state: FolderState) -> "Conditions":
        """New ones join the folder's. On a column that has some, they take their place."""
        given = [Condition.parse(text) for text in keep if text.lower() != NO_COLUMN]
        stored = [
            HashedCondition(column, sign, value, state.key)
            if hashed
            else _stored(Condition(column, sign, value), state.key)
            for column, sign, value, hashed in state.conditions
        ]
        again = {_stored(one, state.key) for one in given}
        named = {columns.key(one.column) for one in given}
        replaced = [c for c in stored if columns.key(c.column) in named or len(given) < len(keep)]
        if lapsed := [c.column for c in replaced if c not in again and c.value != HIDDEN]:
            config.require_confirmation(
                f"--keep would end the folder's conditions on {listed(lapsed)}, so rows that they "
                "left out could come in. Give those conditions too."
            )
        carried = [one for one in stored if one not in replaced or one in again]
        return cls(carried, [c for c in given if _stored(c, state.key) not in stored], state.key)

    def all(self) -> list[Condition]:
        if unknown := [one.column for one in self.carried if one.value == HIDDEN]:
            raise InputError(
                f"The folder was made with --keep on {listed(unknown)}, and does not hold those "
                f"values yet. Give them once more, or end them with --keep={NO_COLUMN}."
            )
        return list(dict.fromkeys([*self.carried, *self.added]))

    def to_store(self, on_time: Sequence[Condition]) -> list[list[Any]]:
        """Without those on the time, which would leave every later export out."""
        added = (_stored(one, self.key) for one in self.added if one not in on_time)
        return [
            [one.column, one.sign, one.value, isinstance(one, HashedCondition)]
            for one in dict.fromkeys([*self.carried, *added])
        ]


def _stored(condition: Condition, key: str) -> Condition:
    plain = condition.value in ("", HIDDEN) or condition.needs_dates
    if plain or condition.sign not in ("=", "!="):
        return condition
    values = pa.array([value.strip() for value in condition.value.split("|")])
    value = "|".join(sorted(set(_hashed(values, key))))
    return HashedCondition(condition.column, condition.sign, value, key)


def _hashed(values: pa.Array, key: str) -> list[str]:
    return keyed_hashes(spelt_alike(pc.utf8_lower(values)).to_pylist(), key)
