"""What a folder must remember besides its rows and its aggregate. It is `state.json`."""

import dataclasses
import hashlib
import json
import secrets
from collections.abc import Iterable
from dataclasses import field
from typing import Any

from recsys_jax.datasets.calendar_days import day_of_iso
from recsys_jax.readers import columns, kept_folder
from recsys_jax.readers.conditions import HIDDEN, Condition
from recsys_jax.readers.kept_folder import KeptFolder, Reading

NOT_FOLDED, FOLDED, FOLDED_SHUFFLED = range(3)
_PERIOD = "(order|sales?|invoice|fiscal)?(year|quarter|month|week|period)+"


@dataclasses.dataclass(frozen=True)
class FolderState:
    """It holds no id of a customer or an order. Days are counted from 1970."""

    key: str = field(default_factory=lambda: secrets.token_hex(32))  # of all hashes
    # The flags that say how to read an export.
    reading: dict[str, Any] = field(default_factory=dict)
    # Of --keep: column, sign, value, and if hashed.
    conditions: list[list[Any]] = field(default_factory=list)
    # Each forgotten customer's hash, with the hashes of their other id or e-mail addresses.
    forgotten: dict[str, list[str]] = field(default_factory=dict)
    # A digit for each kept row: `NOT_FOLDED`, and so on. One date for all rows would need special
    # cases for late orders, changed policies and older folders.
    folded: str = ""
    # The day, by the number of each undated kept row.
    first_seen: dict[str, int] = field(default_factory=dict)
    # Hashes, since no date can tell these from new ones.
    expired_undated: list[str] = field(default_factory=list)
    # How many orders have expired, by "day rows market": the order's number of rows tells a late
    # order from a repeated one more often than its day alone. No hash of its id is kept, since an
    # id may be made of the customer and the day.
    totals: dict[str, int] = field(default_factory=dict)
    totals_from: int | None = None  # The totals lack the days before this, if any.
    first_day: int | None = None  # of all orders ever seen, if that is known

    @classmethod
    def of(cls, folder: KeptFolder, new_key: str = "") -> "FolderState":
        """A folder of version 1 has none, but for its conditions. It gets the `new_key`."""
        if folder.receipt["format_version"] > 1:
            stored = json.loads(folder.contents[kept_folder.STATE])
            return cls(**{one.name: stored[one.name] for one in dataclasses.fields(cls)})
        conditions = []
        for text in folder.receipt["policy"]["keep"]:
            hidden = text.endswith(HIDDEN)
            one = Condition.parse(text.removesuffix(HIDDEN) + "0" * hidden)
            if not is_on_time(one, folder.reading, folder.rows.column_names):
                conditions.append([one.column, one.sign, HIDDEN if hidden else one.value, False])
        cut_off = day_of_iso(folder.receipt["cut_off"])
        return cls(new_key or cls().key, conditions=conditions, totals_from=cut_off)


def keyed_hashes(texts: Iterable[str], key: str) -> list[str]:
    secret = bytes.fromhex(key)
    return [hashlib.blake2b(one.encode(), key=secret, digest_size=16).hexdigest() for one in texts]


def is_on_time(condition: Condition, reading: Reading, headers: list[str]) -> bool:
    """Whether it is on the time's column, by any of its names, or on another date of the order."""
    name = condition.column
    if name.isdecimal() and name not in headers and 0 < int(name) <= len(headers):
        name = headers[int(name) - 1]
    own = [reading.columns[role][0] for role in ("time", "clock") if role in reading.columns]
    names = {"time", *map(columns.key, own), *(columns.path_of(one)[-1] for one in own)}
    on_dates = condition.needs_dates and "time" in columns.strengths(name)
    return on_dates or columns.key(name) in names or bool(columns.named_like(_PERIOD, [name]))
