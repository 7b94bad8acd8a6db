"""One market's dated orders: what each policy had kept on a day, and what came next."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recsys_jax.datasets import aggregate
from recsys_jax.datasets.aggregate import Aggregate, Orders
from recsys_jax.datasets.calendar_days import DAY, days_of, iso
from recsys_jax.datasets.checks import sorted_by_id
from recsys_jax.datasets.products import launched
from recsys_jax.datasets.session_data import NOBODY, SessionData
from recsys_jax.nextitem import splits
from recsys_jax.seeds import generator

ALL, WINDOW, AGGREGATE = "all", "window", "aggregate"
EVERYONE = "everyone"
FEWEST = 30  # Customers or orders, and right predictions. Fewer support no verdict.


class Period(NamedTuple):
    """In days since 1970. `end` is the day after its last."""

    start: int
    end: int

    @property
    def name(self) -> str:
        return iso(self.start)


@dataclasses.dataclass(frozen=True, eq=False)
class OrderHistory:
    data: SessionData
    opted_out: np.ndarray  # [sessions]
    one_item_opted_out: np.ndarray  # [one-item orders]
    by_customer: bool  # If not, a threshold counts orders.
    most_predictions: int  # In a period.
    seed: int

    @property
    def market(self) -> str:
        return self.data.markets[0]

    @functools.cached_property
    def first_days(self) -> np.ndarray:
        assert self.data.times is not None
        return days_of(self.data.times)

    @functools.cached_property
    def last_days(self) -> np.ndarray:
        ends = self.data.end_times
        return self.first_days if ends is None else days_of(ends)

    @functools.cached_property
    def buyers(self) -> np.ndarray:
        persons = self.data.persons
        return np.arange(len(self.data.sessions)) if persons is None else persons

    def between(self, start: float, end: float) -> np.ndarray:
        """The sessions that may be learned from, and whose last event is on one of these days."""
        ended = splits.ended_between(self.data, start * DAY, end * DAY)
        return np.flatnonzero(ended & ~self.opted_out)

    def kept(self, day: int, days: int | None) -> np.ndarray:
        return self.between(-np.inf if days is None else day - days, day)

    def data_kept(self, day: int, days: int | None) -> SessionData:
        """All that a policy had kept on that day, with the same vocabulary."""
        if orders := self.data.one_item_orders:
            start = -np.inf if days is None else (day - days) * DAY
            usable = splits.ended_between(orders, start, day * DAY) & ~self.one_item_opted_out
            orders = orders.take(np.flatnonzero(usable))
        listed = self.data.products and launched(self.data.products, -np.inf, day)
        kept = self.data.take(self.kept(day, days))
        return dataclasses.replace(kept, one_item_orders=orders, products=listed or None)

    def launches(self, period: Period) -> pa.Table | None:
        """The products that join the list after the period's first day."""
        return self.data.products and launched(self.data.products, period.start, period.end - 1)

    def removed_share(self, day: int, days: int) -> float:
        return 1 - len(self.kept(day, days)) / len(self.kept(day, None))

    def asked(self, period: Period) -> np.ndarray:
        """The sessions to predict. Those who opted out still shop, and are still served."""
        return np.flatnonzero(splits.begun_between(self.data, period.start * DAY, period.end * DAY))

    def sample(self, period: Period) -> np.ndarray:
        """The places of the predictions that are made, which are the same for every policy."""
        count = int((self.data.sessions.lengths[self.asked(period)] - 1).sum())
        drawn = generator("predictions", self.seed, period.start).permutation(count)
        return np.sort(drawn[: self.most_predictions])

    def aggregate_on(self, day: int, days: int, fold_days: int, min_customers: int) -> Aggregate:
        """What a model would have got from the folder of `minimize`, however often that had run.

        It folds only the orders that training reads, so that it has no advantage over `all`.
        """
        ids, earlier = self.data.vocabulary.ids, self.kept(day, None)
        orders = Orders(self.data.sessions, self.buyers, self.last_days).take(earlier)
        orders = orders.shuffled(sorted_by_id(orders.sessions, ids), ids)
        stretch = aggregate.stretch_days(days, fold_days, min_customers)
        done = aggregate.fold(Aggregate.empty(len(ids)), orders, day - days, stretch, min_customers)
        return done.total - done.of_kept

    def groups(self, period: Period) -> dict[str, np.ndarray]:
        """Which of the period's predictions belong to each group, by what was known before it."""
        data, asked, size = self.data, self.asked(period), len(self.data.vocabulary)
        sessions, before = data.sessions.take(asked), self.last_days < period.start
        targets = sessions.items[sessions.events_with_a_next() + 1]
        counts = data.sessions.take(np.flatnonzero(before)).item_counts(size)
        rare = (counts > 0) & (counts <= np.median(counts[counts > 0]))
        earlier = np.flatnonzero(self.last_days < 2 * period.start - period.end)
        new = data.sessions.take(earlier).item_counts(size) == 0
        found = {EVERYONE: np.ones(len(targets), bool)}
        found |= {"rare_items": rare[targets], "new_items": new[targets]}
        if self.by_customer:
            buyers = np.repeat(self.buyers[asked], sessions.lengths - 1)
            seen = np.isin(buyers, self.buyers[before])
            found["new_customers"] = ~seen & (buyers != NOBODY)
            found["returning_customers"] = seen & (buyers != NOBODY)
        sample = self.sample(period)
        return {group: member[sample] for group, member in found.items()}

    def units(self, period: Period) -> np.ndarray:
        """For each prediction, its customer or else its order, from 0. A unit's go together."""
        asked = self.asked(period)
        codes = np.unique(self.data.buyers[asked], return_inverse=True)[1]
        return np.repeat(codes, self.data.sessions.lengths[asked] - 1)[self.sample(period)]
