"""Prepared sessions, with their vocabulary, markets and origin."""

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets import copies
from recsys_jax.datasets.sessions import Sessions
from recsys_jax.datasets.vocabulary import POINT_ZERO, Vocabulary
from recsys_jax.errors import InputError, listed
from recsys_jax.seeds import digest

ALL_MARKETS = "all"
NOBODY = -1  # The customer of an order that names none.


def market_key(name: str) -> str:
    """Names match whatever their case, with space or underscore, in full width or with a period."""
    name = unicodedata.normalize("NFKC", name).strip()
    return re.sub(r"[\s_]+", "_", re.sub(r"(?<=\w)\.$", "", name)).casefold()


def match_markets(wanted: Sequence[str], known: Sequence[str]) -> tuple[str, ...]:
    """The known names that `wanted` means. `all` means every one."""
    by_key = {market_key(name): name for name in known}
    if market_key(whole := ", ".join(wanted)) in by_key:  # One name that a list flag split.
        wanted = [whole]
    found: list[str] = []
    for name in wanted:
        if market_key(name) in by_key:
            found.append(by_key[market_key(name)])
        elif market_key(name) == ALL_MARKETS:
            found.extend(known)
        else:
            raise InputError(f"There is no market {name!r}. The markets are: {listed(known)}.")
    return tuple(dict.fromkeys(found))


def spelt_alike(ids: pa.Array) -> pa.Array:
    """Of customers. An e-mail address has no case, and a whole number no `.0`."""
    ids = pc.replace_substring_regex(ids.cast(pa.string()), f"^([0-9]+)({POINT_ZERO})$", r"\1")
    return pc.if_else(pc.match_substring(ids, "@"), pc.utf8_lower(ids), ids)


class Folded(Protocol):
    """Counts of older sessions, which are not at hand. `aggregate.py` has the class."""

    @property
    def events(self) -> np.ndarray: ...
    def renumbered(self, new_index: np.ndarray, size: int) -> "Folded": ...
    def fingerprint(self) -> str: ...


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class SessionData:
    """Loaded sessions. The arrays beside `sessions` have one entry a session."""

    name: str
    sessions: Sessions
    vocabulary: Vocabulary
    markets: tuple[str, ...]
    market_of: np.ndarray  # int32, an index into `markets`
    session_ids: pa.Array | None = None
    times: np.ndarray | None = None  # float64 seconds since 1970, of the first event
    customers: np.ndarray | None = None  # int32, for each spelling of an id: see `persons`
    customer_ids: pa.Array | None = None  # what `customers` index
    end_times: np.ndarray | None = None  # as `times`, of the last event
    item_names: Vocabulary | None = None  # beside `vocabulary`; only `train` reads them
    aggregate: Folded | None = None  # of all the markets together
    # With a vocabulary of their own, and these `markets` and `customer_ids`.
    one_item_orders: "SessionData | None" = None
    products: pa.Table | None = None  # the product list: `item`, and columns that describe it
    simulated: bool = False
    warnings: tuple[str, ...] = ()
    # Every part that is taken of the data shares it, so the spellings are compared once.
    _persons_of: dict[int, tuple] = dataclasses.field(default_factory=dict, repr=False)

    @property
    def item_ids(self) -> np.ndarray:
        """Each item's id as text, in the order of the indices."""
        return self.vocabulary.ids.to_numpy(zero_copy_only=False)

    @functools.cached_property
    def persons(self) -> np.ndarray | None:
        """Each session's customer, however their id is spelt, or `NOBODY`."""
        if self.customers is None or (ids := self.customer_ids) is None:
            return self.customers
        if (known := self._persons_of.get(id(ids))) is None:
            numbers = np.append(spelt_alike(ids).dictionary_encode().indices.to_numpy(), NOBODY)
            known = self._persons_of[id(ids)] = ids, numbers  # Holding the ids keeps their `id`.
        return known[1][self.customers]

    @functools.cached_property
    def buyers(self) -> np.ndarray:
        """As `persons`, but a session that names nobody has a negative number of its own."""
        alone = -1 - np.arange(len(self.sessions))
        return alone if self.persons is None else np.where(self.persons < 0, alone, self.persons)

    @functools.cached_property
    def originals(self) -> np.ndarray:
        """For each session, one that stands for all its copies. They are one observation."""
        return copies.originals(self.sessions, self.times, self.persons)

    def persons_among(self, other: "SessionData") -> np.ndarray | None:
        """`persons` in the numbers of `other`, with `NOBODY` for those whom it does not know."""
        if self.customers is None or self.customer_ids is other.customer_ids:
            return self.persons
        if self.customer_ids is None or other.customer_ids is None:
            return None
        known = pc.unique(spelt_alike(other.customer_ids))
        numbers = pc.index_in(spelt_alike(self.customer_ids), known).fill_null(NOBODY).to_numpy()
        return np.append(numbers, NOBODY)[self.customers]

    def take(self, chosen: np.ndarray) -> "SessionData":
        """The sessions at the given indices, with the same vocabulary and one-item orders."""
        return dataclasses.replace(
            self,
            sessions=self.sessions.take(chosen),
            market_of=self.market_of[chosen],
            session_ids=None if self.session_ids is None else self.session_ids.take(chosen),
            times=None if self.times is None else self.times[chosen],
            end_times=None if self.end_times is None else self.end_times[chosen],
            customers=None if self.customers is None else self.customers[chosen],
        )

    def with_one_item_orders(self) -> "SessionData":
        """They follow the other sessions as their like. The vocabulary gains their items."""
        if not (lone := self.one_item_orders) or not len(lone.sessions):
            return self
        ids = pa.concat_arrays(
            [self.vocabulary.ids, lone.vocabulary.ids.cast(self.vocabulary.ids.type)]
        )
        coded = ids.dictionary_encode()
        items = coded.indices.to_numpy()[len(self.vocabulary) + lone.sessions.items]
        more = {"market_of": lone.market_of, "times": lone.times, "customers": lone.customers}
        joined: dict[str, Any] = {
            name: None if (own := getattr(self, name)) is None else np.concatenate([own, values])
            for name, values in (more | {"end_times": lone.times}).items()
        }
        return dataclasses.replace(
            self,
            sessions=Sessions.concatenate([self.sessions, Sessions(items, lone.sessions.offsets)]),
            vocabulary=Vocabulary(coded.dictionary),
            session_ids=None,
            item_names=None,
            one_item_orders=None,
            **joined,
        )

    def sessions_in(self, market: str) -> np.ndarray:
        return np.flatnonzero(self.market_of == self.markets.index(market))

    def only(self, markets: Sequence[str]) -> "SessionData":
        """These markets alone, with a vocabulary of just the items that they hold."""
        new_index = np.full(len(self.markets), -1, np.int32)
        new_index[[self.markets.index(market) for market in markets]] = np.arange(len(markets))
        kept = self.take(np.flatnonzero(new_index[self.market_of] >= 0))
        used = kept.item_counts() > 0
        item_index = np.cumsum(used, dtype=np.int32) - 1
        return dataclasses.replace(
            kept,
            sessions=Sessions(item_index[kept.sessions.items], kept.sessions.offsets),
            aggregate=self.aggregate and self.aggregate.renumbered(item_index, int(used.sum())),
            vocabulary=self.vocabulary.take(np.flatnonzero(used)),
            item_names=self.item_names and self.item_names.take(np.flatnonzero(used)),
            one_item_orders=self.one_item_orders and self.one_item_orders.only(markets),
            markets=tuple(markets),
            market_of=new_index[kept.market_of],
        )

    def item_counts(self, market: str | None = None) -> np.ndarray:
        """Each item's events, in one market or in all, with those in the aggregate."""
        whole = market is None or self.markets == (market,)
        sessions = self.sessions if whole else self.sessions.take(self.sessions_in(str(market)))
        counts = sessions.item_counts(len(self.vocabulary))
        return counts + self.aggregate.events if self.aggregate else counts

    def summary(self) -> dict[str, Any]:
        """Returns the data's name, whether it is simulated, and its sizes."""
        return {
            "name": self.name,
            "simulated": self.simulated,
            "sessions": len(self.sessions),
            "events": len(self.sessions.items),
            "items": len(self.vocabulary),
        }

    def fingerprint(self) -> str:
        """Run folders are matched by it, so what it covers stays the same in every release."""
        return digest(
            self.sessions.items,
            self.sessions.offsets,
            self.vocabulary.fingerprint(),
            self.markets,
            self.market_of,
            self.times,
            self.customers,
            *([self.aggregate.fingerprint()] if self.aggregate else []),
            *([repr(self.products.to_pydict())] if self.products else []),
        )
