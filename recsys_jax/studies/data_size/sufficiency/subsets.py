"""The ways in which data is given up. Each orders the training sessions, and keeps a prefix."""

import dataclasses

import numpy as np

from recsys_jax.datasets.calendar_days import DAY, YEAR
from recsys_jax.datasets.session_data import NOBODY, SessionData, market_key
from recsys_jax.errors import InputError
from recsys_jax.nextitem import splits
from recsys_jax.seeds import generator

SESSIONS, CUSTOMERS, RECENCY = "sessions", "customers", "recency"
_DOMINANT_CUSTOMER = 0.1


@dataclasses.dataclass(frozen=True, eq=False)
class Subsets:
    """One repeat in one market, used like a `Split`. Sessions are indices into its data."""

    training: np.ndarray  # The first is the last to be given up.
    validation: np.ndarray
    begins: float = np.inf  # As in `Split`.
    owners: np.ndarray | None = None  # Each session's customer. Higher numbers opt out sooner.
    ages: np.ndarray | None = None  # Of `training`, in days before validation begins.
    last_item = False

    def fraction(self, fraction: float) -> np.ndarray:
        """Never more than that share of the training sessions."""
        if self.owners is None:
            return self.training[: splits.share_of(len(self.training), fraction)]
        return self.training[self.stayed(self.training, fraction)]

    def one_item_orders(self, data: SessionData, fraction: float) -> np.ndarray:
        """Those that are kept along with that fraction of the sessions."""
        kept, orders = self.fraction(fraction), data.one_item_orders
        beside = splits.one_item_orders_beside(data, kept, self.begins)
        if orders is None or not len(kept):
            return beside
        if self.ages is not None:
            assert data.times is not None
            return np.flatnonzero(splits.ended_between(orders, data.times[kept[-1]], self.begins))
        if self.owners is None or orders.persons is None or data.persons is None:
            return beside
        # Whoever has a longer order stays or leaves with it. The others are a random share.
        every = splits.one_item_orders_beside(data, self.training, self.begins)
        stayed = data.persons[self.stayed(np.arange(len(data.sessions)), fraction)]
        known = np.isin(orders.buyers[every], data.persons[data.persons != NOBODY])
        others = generator("one-item buyers").permutation(np.unique(orders.buyers[every][~known]))
        staying = np.append(
            stayed[stayed != NOBODY], others[: splits.share_of(len(others), fraction)]
        )
        return every[np.isin(orders.buyers[every], staying)]

    def stayed(self, sessions: np.ndarray, fraction: float) -> np.ndarray:
        """Whether each session's customer stays. The one who would not fit whole leaves."""
        assert self.owners is not None
        count = splits.share_of(len(self.training), fraction)
        first_to_leave = self.owners[self.training[count]] if count < len(self.training) else np.inf
        return self.owners[sessions] < first_to_leave

    def customers(self, sessions: int) -> int:
        """Those whose data the first so many training sessions are."""
        assert self.owners is not None
        return len(np.unique(self.owners[self.training[:sessions]]))

    def days(self, sessions: int) -> float:
        """The window that holds so many sessions, rounded up."""
        assert self.ages is not None
        age = self.ages[sessions - 1]
        steps = 1 if age >= 10 else 100
        return float(max(1, np.ceil(age * steps - 1e-6)) / steps)


def reduce(
    data: SessionData, reduce_by: str, split: str, validation_share: float, seed: int, repeat: int
) -> Subsets:
    """`data` is one market that has passed `require_columns`."""
    training, validation, _, begins = splits.split_of(data, split, validation_share, seed, repeat)
    if reduce_by == SESSIONS:
        return Subsets(training, validation, begins)
    if reduce_by == RECENCY:
        assert data.times is not None
        training = np.sort(training)
        training = training[np.argsort(data.times[training], kind="stable")][::-1]
        return Subsets(training, validation, begins, ages=(begins - data.times[training]) / DAY)
    rng = generator("reduction", seed, market_key(data.markets[0]), repeat)
    customers = customers_of(data)
    owners = rng.permutation(customers.max() + 1)[customers]
    by_owner = training[np.argsort(owners[training], kind="stable")]
    return Subsets(by_owner, validation, begins, owners)


def customers_of(data: SessionData) -> np.ndarray:
    """Numbered from 0. A session without a customer is a customer of its own."""
    return np.unique(data.buyers, return_inverse=True)[1]


def require_columns(data: SessionData, reduce_by: str, split: str) -> None:
    where = data.name if data.markets == ("all",) else f"market {data.markets[0]!r} of {data.name}"
    if reduce_by == CUSTOMERS and (data.customers is None or data.customers.max() < 0):
        raise InputError(
            f"--reduce_by=customers needs a customer column, and {where} has none that is filled. "
            "Name it with --customer_column, or use --reduce_by=sessions."
        )
    if split == splits.TEMPORAL:
        flag = "--reduce_by=recency" if reduce_by == RECENCY else "--split=temporal"
        splits.require_times(data, flag)


def data_warnings(data: SessionData, reduce_by: str, first: Subsets) -> list[str]:
    found = splits.split_warnings(
        data, splits.Split(first.training, first.validation, begins=first.begins)
    )
    count, market = len(data.sessions), data.markets[0]
    if reduce_by == RECENCY and first.begins < YEAR * DAY:
        found.append(
            "The times are small numbers, and were read as seconds. If they count anything else, "
            "the column `days` is wrong: give a --time_column with dates."
        )
    if reduce_by == CUSTOMERS and data.customers is not None:
        if unknown := np.count_nonzero(data.customers < 0):
            found.append(
                f"In market {market}, {unknown:,} of {count:,} sessions name no customer. Each "
                "counts as a customer of its own."
            )
        if (share := np.bincount(customers_of(data)).max() / count) > _DOMINANT_CUSTOMER:
            found.append(
                f"In market {market}, one customer has {share:.0%} of the sessions, so the answer "
                "hangs on when that one opts out. If the id stands for guests, empty it in the "
                "export, or leave it out with --keep."
            )
    return found
