"""What is held out for validation, and nested fractions of the rest (Paper A, section 3.1)."""

import dataclasses
from typing import NamedTuple

import numpy as np

from recsys_jax.datasets.session_data import ALL_MARKETS, SessionData, market_key, match_markets
from recsys_jax.errors import InputError, listed
from recsys_jax.seeds import generator

VALIDATION_SHARE = 1 / 11
RANDOM, TEMPORAL, LAST_ITEM = KINDS = ("random", "temporal", "last_item")
ABOUT = "random sessions, the latest sessions, or the last item of every session"
LAST_ORDER = "last_order"  # Of each customer who has an earlier one.
TEN_FRACTIONS = tuple(tenths / 10 for tenths in range(1, 11))
_FEW_SPANNING = 0.01  # Of the sessions. Some visits are always under way when validation begins.


class Split(NamedTuple):
    """Indices of sessions. Every fraction is a prefix of `training`."""

    training: np.ndarray
    validation: np.ndarray
    last_item: bool = False  # Training lacks each session's last item, and validation asks for it.
    begins: float = np.inf  # The time at which validation does, if the split is by time.

    def fraction(self, fraction: float) -> np.ndarray:
        return self.training[: share_of(len(self.training), fraction)]

    def one_item_orders(self, data: SessionData, fraction: float = 1) -> np.ndarray:
        return one_item_orders_beside(data, self.fraction(fraction), self.begins)


def share_of(count: int, share: float) -> int:
    return int(count * share + 1e-6)  # 0.7 * 10 is a little under 7.


def random_split(data: SessionData, market: str, share: float, seed: int, repeat: int) -> Split:
    """Of one of the data's markets. It is the same whichever others the data holds."""
    order = generator("split", seed, market_key(market), repeat).permutation(
        data.sessions_in(market)
    )
    # Copies follow their original, so that no cut of the order parts them.
    place = np.arange(len(data.sessions))
    place[order] = np.arange(len(order))
    order = order[np.argsort(place[data.originals[order]], kind="stable")]
    held_out = share_of(len(order), share)
    parted = np.isin(data.originals[order], data.originals[order[:held_out]])
    return Split(order[~parted], order[parted])


def ended_between(data: SessionData, start: float, end: float) -> np.ndarray:
    """Whether each session may be learned from at the time `end`, by one who keeps from `start`.

    A session that goes on past `end` is no part of what came before it. Nor is an undated one.
    """
    if data.times is None:
        return np.zeros(len(data.sessions), bool)
    ends = data.times if data.end_times is None else np.fmax(data.times, data.end_times)
    return (ends >= start) & (ends < end)


def begun_between(data: SessionData, start: float, end: float) -> np.ndarray:
    """Whether each session is among those to predict in this time."""
    assert data.times is not None
    return (data.times >= start) & (data.times < end)


def split_of(data: SessionData, kind: str, share: float, seed: int, repeat: int) -> Split:
    """`data` is one market. Only a random split's validation sessions differ between repeats."""
    market, lengths = data.markets[0], data.sessions.lengths
    if kind == RANDOM:
        return random_split(data, market, share, seed, repeat)
    rng = generator("split", seed, market_key(market), repeat)
    if kind == LAST_ITEM:  # A session of two items has nothing left to teach.
        longest = np.zeros_like(lengths)
        np.maximum.at(longest, data.originals, lengths)
        unseen = lengths == longest[data.originals]  # A longer copy would teach the last item.
        return Split(rng.permutation(np.flatnonzero(lengths > 2)), np.flatnonzero(unseen), True)
    assert data.times is not None
    if kind == LAST_ORDER:
        person = np.unique(data.buyers, return_inverse=True)[1]
        first, last = np.full((2, person.max() + 1), np.nan)
        np.fmin.at(first, person, data.times)
        np.fmax.at(last, person, data.times)
        is_last = (data.times == last[person]) & (data.times > first[person])
        return Split(rng.permutation(np.flatnonzero(~is_last)), np.flatnonzero(is_last))
    dated = np.sort(data.times[~np.isnan(data.times)])
    # Sessions of the same time stay together, so that all of training comes first.
    start = max(dated[-max(1, share_of(len(dated), share))], dated[dated > dated[0]][0])
    earlier, later = ended_between(data, -np.inf, start), begun_between(data, start, np.inf)
    return Split(rng.permutation(np.flatnonzero(earlier)), np.flatnonzero(later), begins=start)


def one_item_orders_beside(
    data: SessionData, training: np.ndarray, before: float = np.inf
) -> np.ndarray:
    """As large a random share of each market's one-item orders as `training` is of its sessions.

    Both are counted among those that ended `before` that time.
    """
    if (orders := data.one_item_orders) is None:
        return np.zeros(0, int)

    def usable(some: SessionData) -> np.ndarray:
        every = np.arange(len(some.sessions))
        return every if before == np.inf else every[ended_between(some, -np.inf, before)]

    used, had = (
        np.bincount(data.market_of[chosen], minlength=len(data.markets))
        for chosen in (training, usable(data))
    )
    order, parts = generator("one-item orders").permutation(usable(orders)), [np.zeros(0, int)]
    for market in np.flatnonzero(used):
        own = order[orders.market_of[order] == market]
        parts.append(own[: share_of(len(own), used[market] / had[market])])
    return np.sort(np.concatenate(parts))


def split(
    data: SessionData,
    kind: str = RANDOM,
    validation_share: float = VALIDATION_SHARE,
    seed: int = 0,
    market: str | None = None,
) -> tuple[SessionData, SessionData]:
    """Divides loaded sessions as the studies do in their first repeat. It runs on the host.

    Args:
        data: What `load_sessions` returned.
        kind: `"random"` holds out random sessions, `"temporal"` the latest, and `"last_item"` the
            last item of each. Of the validation sessions, only that item is then new.
            `"last_order"` holds out the last order of each customer who has an earlier one.
        validation_share: The share of the sessions that a random or temporal split holds out.
        seed: As in a study's config.
        market: The market to divide, if the data has several.

    Returns:
        The training and the validation sessions, each as loaded data with the market's
        `item_ids`. The training sessions are shuffled, so their first n are a random sample.

    Raises:
        InputError: An argument is not valid, or the data cannot be divided so.
    """
    if not isinstance(data, SessionData):
        raise InputError("`split` takes loaded data. Give it `load_sessions(data)`.")
    if kind not in (kinds := (*KINDS, LAST_ORDER)) or not 0 < validation_share < 1:
        raise InputError(f"`kind` is one of {listed(kinds)}, and `validation_share` is in (0, 1).")
    markets = match_markets([market], data.markets) if market else data.markets
    if len(markets) > 1:
        raise InputError(f"The data has several markets. Choose with `market`: {listed(markets)}.")
    data = data.only(markets)
    require_split(data, kind, validation_share)
    drawn = split_of(data, kind, validation_share, seed, 0)
    validation = dataclasses.replace(data.take(drawn.validation), one_item_orders=None)
    return training_data(data, drawn), validation


def training_data(data: SessionData, drawn: Split) -> SessionData:
    """All that a fit on the whole of this split may see."""
    some, orders = data.take(drawn.training), data.one_item_orders
    return dataclasses.replace(
        some,
        sessions=some.sessions.without_last() if drawn.last_item else some.sessions,
        one_item_orders=orders and orders.take(drawn.one_item_orders(data)),
    )


def can_order(data: SessionData) -> bool:
    return data.times is not None and len(np.unique(data.times[~np.isnan(data.times)])) > 1


def require_times(data: SessionData, flag: str) -> None:
    where = (
        data.name
        if data.markets == (ALL_MARKETS,)
        else f"market {data.markets[0]!r} of {data.name}"
    )
    if data.times is None or np.isnan(data.times).all():
        hints = "".join(f" {text}" for text in data.warnings if "--date_order" in text)
        raise InputError(
            f"{flag} needs a time column with dates, and {where} has none that dates its "
            f"sessions. Name it with --time_column, or leave out {flag}.{hints}"
        )
    if not can_order(data):
        raise InputError(
            f"{flag} needs a time column that tells sessions apart, and in {where} all have the "
            f"same time. Name another with --time_column, or leave out {flag}."
        )


def require_customers(data: SessionData, what: str) -> None:
    """Some must have come back, and times must say which of their orders was first."""
    if data.persons is None or (data.persons < 0).all():
        raise InputError(
            f"{what} needs to know whose each order is, and {data.name} names no customers. Name "
            "their column with --customer_column."
        )
    require_times(data, what)
    if not len(split_of(data, LAST_ORDER, 0, 0, 0).validation):
        raise InputError(
            f"{what} needs customers who order again, and in {data.name} none has orders at two "
            "different times. Check --customer_column and --time_column."
        )


def require_split(data: SessionData, kind: str, share: float, smallest_fraction: float = 1) -> None:
    """`data` is one market."""
    if kind == RANDOM:
        require_sessions(len(data.sessions), share, smallest_fraction, data.markets[0])
        if len(np.unique(data.originals)) < 2:
            raise InputError(f"All sessions of market {data.markets[0]!r} are copies of one.")
        return
    if kind == TEMPORAL:
        require_times(data, "--split=temporal")
    if kind == LAST_ORDER:
        require_customers(data, "--split=last_order")
    if not len((drawn := split_of(data, kind, share, 0, 0)).fraction(smallest_fraction)):
        which = "of three or more items" if drawn.last_item else "that end before the latest begin"
        raise InputError(
            f"Market {data.markets[0]!r} has too few sessions for --split={kind}: "
            f"{len(drawn.training):,} {which} are left to train on. Give more data"
            f"{', or use larger --fractions' if len(drawn.training) else ''}."
        )


def split_warnings(data: SessionData, drawn: Split) -> list[str]:
    found = []
    if copies := len(data.sessions) - len(np.unique(data.originals)):
        found.append(
            f"In market {data.markets[0]}, {copies:,} of {len(data.sessions):,} sessions are "
            "copies: they repeat another's time and items, or its first items. No model is scored "
            "on a copy of what it learned."
        )
    if drawn.begins == np.inf or data.times is None:
        return found
    count, undated = len(data.sessions), np.isnan(data.times).sum()
    spanning = count - undated - len(drawn.training) - len(drawn.validation)
    left_out = {"have no time": undated}
    if spanning > _FEW_SPANNING * count:
        left_out["begin before validation does and end after it"] = spanning
    return found + [
        f"In market {data.markets[0]}, {some:,} of {count:,} sessions {why}, so the temporal "
        "split leaves them out."
        for why, some in left_out.items()
        if some
    ]


def require_sessions(count: int, share: float, smallest_fraction: float, market: str) -> None:
    held_out = share_of(count, share)
    if not held_out:
        lack, cure = "none is left for validation", "raise --validation_share"
    elif not share_of(count - held_out, smallest_fraction):
        lack, cure = f"fraction {smallest_fraction:g} holds none", "use larger --fractions"
    else:
        return
    raise InputError(
        f"Market {market!r} has too few sessions: {count:,} with two or more items, so {lack}. "
        f"Give more data, or {cure}."
    )
