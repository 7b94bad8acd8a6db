"""The ways in which data is given up. Each orders the training sessions, and keeps a prefix."""

import dataclasses

import numpy as np

from recsys_jax.datasets.session_data import SessionData, market_key
from recsys_jax.errors import InputError
from recsys_jax.nextitem import splits
from recsys_jax.seeds import generator

SESSIONS, CUSTOMERS, RECENCY = "sessions", "customers", "recency"
RANDOM, TEMPORAL = "random", "temporal"
_DAY = 86_400.0
_DOMINANT_CUSTOMER = 0.1


@dataclasses.dataclass(frozen=True, eq=False)
class Subsets:
    """One repeat in one market. Sessions are indices into the market's data."""

    training: np.ndarray  # The first is the last to be given up.
    validation: np.ndarray
    owners: np.ndarray | None = None  # Each session's customer. Higher numbers opt out sooner.
    ages: np.ndarray | None = None  # Of `training`, in days before validation starts.

    def fraction(self, fraction: float) -> np.ndarray:
        """Never more than that share of the training sessions."""
        if self.owners is None:
            return self.training[: splits.share_of(len(self.training), fraction)]
        return self.training[self.stayed(self.training, fraction)]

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
    market = data.markets[0]
    rng = generator("reduction", seed, market_key(market), repeat)
    if split == RANDOM:
        training, validation, _ = splits.random_split(
            len(data.sessions), validation_share, seed, market, repeat
        )
    else:
        assert data.times is not None
        newest_first = np.argsort(data.times, kind="stable")[: usable_sessions(data, split)][::-1]
        held_out = splits.share_of(len(newest_first), validation_share)
        validation, training = np.split(newest_first, [held_out])
        if reduce_by == RECENCY:
            ages = (data.times[validation[-1]] - data.times[training]) / _DAY
            return Subsets(training, validation, ages=ages)
        training = rng.permutation(training)
    if reduce_by == SESSIONS:
        return Subsets(training, validation)
    customers = customers_of(data)
    owners = rng.permutation(customers.max() + 1)[customers]
    return Subsets(training[np.argsort(owners[training], kind="stable")], validation, owners)


def customers_of(data: SessionData) -> np.ndarray:
    """Numbered from 0. A session without a customer is a customer of its own."""
    assert data.customers is not None
    alone = -1 - np.arange(len(data.customers))
    return np.unique(np.where(data.customers < 0, alone, data.customers), return_inverse=True)[1]


def usable_sessions(data: SessionData, split: str) -> int:
    dated = split == TEMPORAL and data.times is not None
    return int(np.isfinite(data.times).sum()) if dated else len(data.sessions)  # type: ignore[arg-type]


def require_columns(data: SessionData, reduce_by: str, split: str) -> None:
    where = data.name if data.markets == ("all",) else f"market {data.markets[0]!r} of {data.name}"
    if reduce_by == CUSTOMERS and (data.customers is None or data.customers.max() < 0):
        raise InputError(
            f"--reduce_by=customers needs a customer column, and {where} has none that is filled. "
            "Name it with --customer_column, or use --reduce_by=sessions."
        )
    if split == TEMPORAL:
        flag = "--reduce_by=recency" if reduce_by == RECENCY else "--split=temporal"
        splits.require_times(data, flag)


def data_warnings(data: SessionData, reduce_by: str, split: str) -> list[str]:
    found, count, market = splits.split_warnings(data, split), len(data.sessions), data.markets[0]
    if reduce_by == RECENCY and data.times is not None and np.nanmax(data.times) < 365 * _DAY:
        found.append(
            "The times are small numbers, and were read as seconds. If they count days or anything "
            "else, the window in days is wrong: give a --time_column with dates."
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
