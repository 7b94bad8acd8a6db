"""Matches a new export with the folder's rows, so that nothing counts twice or is lost."""

import collections
import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recsys_jax.datasets.calendar_days import DAY, days_of
from recsys_jax.datasets.session_data import market_key
from recsys_jax.errors import InputError
from recsys_jax.minimization.order_rows import OrderRows
from recsys_jax.minimization.policy import MinimizeConfig
from recsys_jax.readers.formats.whole_rows import names_of
from recsys_jax.readers.ids import MISSING, combined
from recsys_jax.readers.kept_folder import Reading

_FEWEST = 3  # Fewer moments or orders may be equal by chance, as where exports meet within a day.
_LONGEST_ORDER = 30  # days


class Overlap(NamedTuple):
    """An entry for each row."""

    key: np.ndarray  # the same for all versions of an order. Its refunds have another.
    replaced: np.ndarray  # the folder's rows that the export has again
    in_its_place: np.ndarray  # the export's rows that update an order of the folder
    moved_to: np.ndarray  # the markets that orders were moved into
    shortened: int  # how many orders now have fewer rows


class _Versions(NamedTuple):
    """The orders of the folder, or of the export, by key."""

    rows: np.ndarray
    begins: np.ndarray
    ends: np.ndarray
    contents: np.ndarray
    customer: np.ndarray

    @classmethod
    def of(
        cls, orders: OrderRows, key: np.ndarray, marks: np.ndarray, own: np.ndarray
    ) -> "_Versions":
        count, key = key.max(initial=0) + 1, key[own]
        begins, ends = np.full((2, count), np.nan)
        contents, customer = (
            np.zeros(count, np.int64),
            np.full(count, MISSING, orders.customer.dtype),
        )
        np.fmin.at(begins, key, orders.time[own])
        np.fmax.at(ends, key, orders.time[own])
        np.add.at(contents, key, marks[own])
        np.maximum.at(customer, key, orders.customer[own])
        return cls(np.bincount(key, minlength=count), begins, ends, contents, customer)


def match(
    config: MinimizeConfig, orders: OrderRows, reading: Reading, old: np.ndarray, new: np.ndarray
) -> Overlap:
    """The export's version of an order replaces the rows of the stretch of time that it covers.

    Rows outside that stretch stay, since two exports may each hold a part of a session.
    """
    key, marks = _keys(orders)
    if not (old.any() and new.any()):
        return Overlap(key, np.zeros_like(old), np.zeros_like(old), key[:0], 0)
    was, now = (_Versions.of(orders, key, marks, side) for side in (old, new))
    first_row = np.unique(key, return_index=True)[1]
    moves = _other_markets(orders, first_row, was, now, np.unique(orders.market[new]))
    if moves:
        renamed = np.arange(len(first_row))
        renamed[list(moves)] = list(moves.values())
        key = renamed[key]
        was, now = (_Versions.of(orders, key, marks, side) for side in (old, new))
        first_row = first_row[: len(was.rows)]
    both = (was.rows > 0) & (now.rows > 0)
    replaced = old & both[key] & ~(orders.time < now.begins[key]) & ~(orders.time > now.ends[key])
    replaced &= ~_cut_in_two(orders, key, old, new)

    # An order whose date was corrected has the same items, at one other moment. So has a second
    # refund, a refund without a negative quantity, or an order of another till.
    apart = both & ((now.begins > was.ends) | (now.ends < was.begins)) & ~orders.refund[first_row]
    redated = apart & (now.begins == now.ends) & (was.begins == was.ends)
    redated &= now.contents == was.contents
    lacking = (was.begins >= np.fmin.reduce(now.begins)) & (was.ends <= np.fmax.reduce(now.ends))
    lacking &= (was.customer == now.customer) & (was.customer != MISSING) & (both & ~apart).any()
    redated &= lacking | _says_the_same(orders, reading, key, redated[key] * (1 * new - old))
    of_event, stored = key[orders.row], old[orders.row]
    lines = of_event.astype(np.int64) * len(orders.ids["item"]) + orders.item
    absent = stored & ~np.isin(lines, lines[new[orders.row]])
    changed = np.bincount(of_event[absent], minlength=len(both)) > 0
    _refuse_reused_ids(config, was, now, both & ~orders.refund[first_row], apart, changed)
    _refuse_renamed(was, now, both, np.bincount(of_event[stored], minlength=len(both)))
    replaced |= old & redated[key]
    in_its_place = new & both[key] & (redated[key] | ~(orders.time < was.begins[key]))
    shortened = np.count_nonzero(np.bincount(key[replaced], minlength=len(both)) > now.rows)
    moved_to = np.unique(orders.market[new & np.isin(key, list(moves.values()))])
    return Overlap(key, replaced, in_its_place, moved_to, int(shortened))


def _says_the_same(
    orders: OrderRows, reading: Reading, key: np.ndarray, side: np.ndarray
) -> np.ndarray:
    """For each key, whether its rows of the sides 1 and -1 differ only in when and where."""
    free = [reading.columns.get(role) for role in ("time", "clock", "position", "market")]
    compared = [name not in free for name in names_of(orders.rows.column_names)]
    rows, sums = np.flatnonzero(side), np.zeros(key.max() + 1, np.int64)
    said = [hash(tuple(itertools.compress(cells, compared))) for cells in orders.texts(rows)]
    np.add.at(sums, key[rows], side[rows] * np.array(said, np.int64))
    return sums == 0


def split_by_day(
    orders: OrderRows, key: np.ndarray, stays: np.ndarray, keep_days: int
) -> np.ndarray:
    """The keys, with one for each day of an id that is used for long, or by several customers.

    An order is as old as its last row, so the first rows of such an id might never expire.
    """

    def spread(values: np.ndarray, known: np.ndarray) -> np.ndarray:
        high, low = (greatest(key, np.where(stays & known, v, -np.inf)) for v in (values, -values))
        return high + low

    days, dated = days_of(orders.time), ~np.isnan(orders.time)
    reused = spread(days, dated) > min(keep_days, _LONGEST_ORDER)
    reused |= spread(orders.customer, orders.customer != MISSING) > 0
    if not reused.any():
        return key
    return combined([key, np.unique(np.where(reused, days, 0), return_inverse=True)[1]])


def greatest(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each value, the greatest in its group."""
    found = np.zeros(groups.max(initial=0) + 1, values.dtype)
    found[groups] = values
    np.maximum.at(found, groups, values)
    return found[groups]


def _keys(orders: OrderRows) -> tuple[np.ndarray, np.ndarray]:
    """For each row, a key for its order, and a number for its items that adds up over rows.

    A row without an id is known by what it says.
    """
    rng = np.random.default_rng(0)
    marks, weights = np.zeros(len(orders.rows), np.int64), rng.integers(2**62, size=3) * 2 + 1
    np.add.at(marks, orders.row, rng.integers(2**63, size=len(orders.ids["item"]))[orders.item])
    eventless = np.flatnonzero(orders.order == MISSING)
    marks[eventless] = [hash(tuple(filter(None, cells))) for cells in orders.texts(eventless)]
    place = 2 * orders.market.astype(np.int64) + orders.refund
    moment = np.round(np.nan_to_num(orders.time, nan=-1) * 1000).astype(np.int64)
    said = marks + moment * weights[0] + orders.customer * weights[1] + place * weights[2]
    named = orders.session.astype(np.int64) * 2 * len(orders.ids["market"]) + place
    keys = pa.array(np.where(orders.session == MISSING, said | -(2**63), named))
    return keys.dictionary_encode().indices.to_numpy(), marks


def _other_markets(
    orders: OrderRows, first_row: np.ndarray, was: _Versions, now: _Versions, exported: np.ndarray
) -> dict[int, int]:
    """The new key of each order whose market was corrected.

    Markets may use the same ids, so two more things must agree. Where the export does not have
    the old market at all, one of them must be the customer.
    """
    ids = np.where(orders.session == MISSING, MISSING, 2 * orders.session + orders.refund)[
        first_row
    ]
    absent, fresh = (now.rows == 0) & (was.rows > 0), (was.rows == 0) & (now.rows > 0)
    shared = (ids != MISSING) & np.isin(ids, np.intersect1d(ids[absent], ids[fresh]))
    arrivals, moves = collections.defaultdict(list), {}
    for b in np.flatnonzero(fresh & shared):
        arrivals[ids[b]].append(b)
    for a in np.flatnonzero(absent & shared):
        for b in arrivals[ids[a]]:
            known = MISSING not in (was.customer[a], now.customer[b])
            signs = [was.begins[a] == now.begins[b], was.contents[a] == now.contents[b]]
            if known:
                same = was.customer[a] == now.customer[b] and any(signs)
            else:
                same = all(signs) and orders.market[first_row[a]] in exported
            if same:
                moves[int(a)] = int(b)
    return moves


def _cut_in_two(orders: OrderRows, key: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The rows of the folder's last order, if the export begins with other items of it."""
    own = key == key[new.argmax()]
    before, after = (orders.item[(own & side)[orders.row]] for side in (old, new))
    goes_on = own[np.flatnonzero(old)[-1]] and not np.isin(after, before).any()
    return own & goes_on


def _refuse_reused_ids(
    config: MinimizeConfig,
    was: _Versions,
    now: _Versions,
    both: np.ndarray,
    apart: np.ndarray,
    changed: np.ndarray,
) -> None:
    """A `changed` order lacks an item that it had."""
    known = (was.customer != MISSING) & (now.customer != MISSING)
    others = np.count_nonzero((apart | changed) & known & (was.customer != now.customer))
    far = (now.begins > was.ends + DAY) | (now.ends < was.begins - DAY)
    at_once = (now.begins == was.begins) & (now.ends == was.ends)
    unlike = np.count_nonzero(both & changed & (far & ~known | at_once))
    if others or (unlike >= _FEWEST and 2 * unlike > np.count_nonzero(both)):
        config.require_confirmation(
            f"{others or unlike:,} of the folder's order ids come again with "
            f"{'another customer' if others else 'other items'}, and may be lost. If ids are used "
            "again, add the day, store or customer to them, as in --session_column=id+date:day. If "
            "files hold parts of orders, give them together, as a folder."
        )


def _refuse_renamed(was: _Versions, now: _Versions, both: np.ndarray, items: np.ndarray) -> None:
    """Stops if the export lacks the folder's orders, and has new ones just like most of them."""
    first, last = np.fmin.reduce(now.begins), np.fmax.reduce(now.ends)
    absent = (items > 1) & ~both & (was.begins >= first) & (was.ends <= last)
    fresh = (now.rows > 0) & ~both & np.isin(now.begins, was.begins[absent])
    known = set(zip(now.begins[fresh].tolist(), now.contents[fresh].tolist(), strict=True))
    lacking = zip(was.begins[absent].tolist(), was.contents[absent].tolist(), strict=True)
    again = [one for one in lacking if one in known]
    if 2 * len(again) > absent.sum() and len({time for time, _ in again}) >= _FEWEST:
        raise InputError(
            f"{len(again):,} orders have the time and items of ones that were kept last time, but "
            "another id or market, so they would count twice. A spreadsheet may have dropped the "
            "ids' leading zeros. Export ids and markets as then, or export only the later orders."
        )


class Totals(NamedTuple):
    """Orders by their last day, their number of rows and their market."""

    names: list[str]  # as in `FolderState.totals`
    counts: np.ndarray
    of_row: np.ndarray  # each row's place among them, or `MISSING`

    @classmethod
    def of(cls, orders: OrderRows, order: np.ndarray, chosen: np.ndarray) -> "Totals":
        """Of the `chosen` rows that are dated, and no refunds."""
        rows = np.flatnonzero(chosen & ~orders.refund & ~np.isnan(orders.time))
        _, first, own, sizes = np.unique(order[rows], True, True, True)
        days = np.full(len(first), -np.inf)
        np.maximum.at(days, own, days_of(orders.time[rows]))
        facts = np.stack([days.astype(np.int64), sizes, orders.market[rows[first]]], axis=1)
        distinct, place, counts = np.unique(facts, return_inverse=True, return_counts=True, axis=0)
        markets = list(map(market_key, orders.ids["market"].to_pylist()))
        of_row = np.full(len(chosen), MISSING)
        of_row[rows] = place.ravel()[own]
        return cls([f"{d} {n} {markets[m]}" for d, n, m in distinct.tolist()], counts, of_row)

    def beyond(self, seen: Mapping[str, int], since: int | None) -> tuple[np.ndarray, np.ndarray]:
        """For each name, how many orders were never seen, and whether none of its day was."""

        def day_and_market(name: str) -> list[str]:
            return name.split(" ", 2)[::2]

        days = {tuple(day_and_market(name)) for name in seen}
        own = list(map(day_and_market, self.names))
        counted = np.array([since is None or int(day) >= since for day, _ in own], bool)
        more = self.counts - np.array([seen.get(name, 0) for name in self.names], int)
        new_day = np.array([tuple(one) not in days for one in own], bool)
        return np.maximum(more, 0) * counted, new_day & counted
