"""Customers' orders, and which of them lie before a cart. No saved model holds any of this.

Shapes: N orders, C carts.
"""

import dataclasses
import functools

import numpy as np

from recsys_jax.datasets.calendar_days import DAY, days_of, last_regular_day
from recsys_jax.datasets.session_data import NOBODY, SessionData
from recsys_jax.datasets.sessions import Sessions
from recsys_jax.datasets.vocabulary import Vocabulary
from recsys_jax.nextitem.carts import Carts
from recsys_jax.nextitem.protocol import FitInputs, Scorer

_FIRST_DATE = 1e6  # Earlier times would lie in January 1970, so they are mere numbers.


@dataclasses.dataclass(frozen=True, eq=False)
class Past:
    """Sorted by customer and then by the order's end. An order holds each of its items once."""

    orders: Sessions
    customers: np.ndarray  # [N]
    times: np.ndarray  # [N]: when each began
    ends: np.ndarray  # [N]

    @classmethod
    def of(
        cls,
        orders: Sessions,
        customers: np.ndarray | None,
        times: np.ndarray | None,
        ends: np.ndarray | None = None,
    ) -> "Past":
        """Unknown items are left out. So is an undated order, which lies before nothing."""
        customers = np.full(len(orders), NOBODY) if customers is None else customers
        times = np.full(len(orders), np.nan) if times is None else times
        ends = times if ends is None else np.maximum(times, np.fmax(times, ends))
        past = cls(orders.distinct(), customers.astype(np.int64), times, ends)
        order = np.lexsort((ends, customers))
        return past.take(order[~np.isnan(ends[order])])

    @classmethod
    def of_fit(cls, inputs: FitInputs) -> "Past":
        own = inputs.customers, inputs.times, inputs.end_times
        if (lone := inputs.one_item_orders) is None or lone.times is None:
            return cls.of(inputs.sessions, *own)
        single = Sessions.from_lengths(lone.items, np.ones(len(lone.items), int))
        joined = (
            None if first is None or second is None else np.concatenate([first, second])
            for first, second in zip(own, (lone.customers, lone.times, lone.times), strict=True)
        )
        return cls.of(Sessions.concatenate([inputs.sessions, single]), *joined)

    @classmethod
    def of_data(cls, data: SessionData, items: Vocabulary) -> "Past":
        """With the indices of `items`, and the numbers of the data's `persons`."""
        data = data.with_one_item_orders()
        orders = Sessions(items.encode(data.item_ids)[data.sessions.items], data.sessions.offsets)
        return cls.of(orders, data.persons, data.times, data.end_times)

    def take(self, chosen: np.ndarray) -> "Past":
        """`chosen` ascends."""
        arrays = (array[chosen] for array in (self.customers, self.times, self.ends))
        return Past(self.orders.take(chosen), *arrays)

    def before(self, carts: Carts) -> tuple[np.ndarray, np.ndarray]:
        """[C] each: the range of the customer's orders that had ended when the cart began."""
        if carts.customers is None or carts.times is None:
            return np.zeros(len(carts), int), np.zeros(len(carts), int)
        clock, keys = self._keys
        zero = carts.customers.astype(np.int64) * (len(clock) + 1)
        first = np.searchsorted(keys, zero)
        stop = np.searchsorted(keys, zero + np.searchsorted(clock, carts.times))
        return first, np.where((carts.customers < 0) | np.isnan(carts.times), first, stop)

    def knows(self, carts: Carts) -> np.ndarray:
        first, stop = self.before(carts)
        return self.orders.offsets[stop] > self.orders.offsets[first]

    @functools.cached_property
    def _keys(self) -> tuple[np.ndarray, np.ndarray]:
        clock, tick = np.unique(self.ends, return_inverse=True)
        return clock, self.customers * (len(clock) + 1) + tick

    @functools.cached_property
    def has_own_clocks(self) -> bool:
        """Whether times number each customer's orders, so that two customers' do not compare."""
        starts = self.times[np.unique(self.customers, return_index=True)[1]]
        numbered = len(starts) and self.ends.max() < _FIRST_DATE
        return bool(numbered and np.mean(starts == starts.min()) > 0.5)

    @functools.cached_property
    def pace(self) -> float:
        """The usual time between two of a customer's orders."""
        gaps = np.diff(self.ends)[(np.diff(self.customers) == 0) & (self.customers[1:] >= 0)]
        return float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0

    def soon_after(self, customers: np.ndarray) -> np.ndarray:
        """A time for carts that have none: the next day, or the next number."""
        if self._next_day is None:
            return self.latest(customers) + 1
        return np.full(len(customers), self._next_day)

    @functools.cached_property
    def _next_day(self) -> float | None:
        """A slip such as the year 2098 must not make every customer seem long gone."""
        if (last := self.ends.max(initial=0)) < _FIRST_DATE:
            return None
        return min(last, (last_regular_day(days_of(self.ends)) + 1) * DAY) + DAY

    def latest(self, customers: np.ndarray) -> np.ndarray:
        """The end of all that is known, on each of these customers' clocks."""
        if not self.has_own_clocks:
            return np.full(len(customers), self.ends.max(initial=-np.inf))
        return self.ends[np.searchsorted(self.customers, customers, "right") - 1]


NO_PAST = Past.of(Sessions.from_lists([]), None, None)


def with_a_past(scorer: Scorer, carts: Carts) -> np.ndarray:
    """[C]. A scorer that has a `past` can rank for these carts even if they are empty."""
    past = getattr(scorer, "past", None)
    return past.knows(carts) if isinstance(past, Past) else np.zeros(len(carts), bool)
