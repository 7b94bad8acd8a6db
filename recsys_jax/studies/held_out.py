"""The sessions that a model is scored on, and how it did there. Shapes: P predictions."""

import dataclasses
import functools
import numbers
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recsys_jax.datasets.calendar_days import days_of
from recsys_jax.datasets.session_data import SessionData
from recsys_jax.datasets.sessions import Sessions
from recsys_jax.datasets.vocabulary import UNKNOWN, Vocabulary
from recsys_jax.errors import InputError
from recsys_jax.monitor import within
from recsys_jax.nextitem import evaluation
from recsys_jax.nextitem.carts import Carts
from recsys_jax.nextitem.protocol import (
    asked_for,
)
from recsys_jax.runs.cell import Outcome
from recsys_jax.seeds import digest

OFFERED_TO_METRICS = ("item_ids", "market")


@dataclasses.dataclass(frozen=True, eq=False)
class HeldOut:
    """The sessions that a model is scored on. They may hold items that it does not know."""

    data: SessionData
    sessions: np.ndarray  # Indices of the data's.
    ks: tuple[int, ...]  # The lengths of a list, ascending.
    last_item: bool = False  # Only that is asked for, and training lacks it in every session.
    longest_cart: int | None = None
    own_metrics: Mapping[str, Callable] | None = None
    detailed: bool = False  # Whether to keep what `evaluate` needs for its groups and intervals.
    whole_orders: bool = False  # All of a session's items are asked for, from an empty cart.
    also_unlinked: bool = False  # Each prediction is asked for again without its customer.
    sample: np.ndarray | None = None  # The places of the only predictions to ask for, ascending.
    launches: pa.Table | None = None  # The products that join the list during the test.

    @functools.cached_property
    def predictions(self) -> np.ndarray:
        """How many each session asks for."""
        lengths = self.data.sessions.lengths[self.sessions]
        return np.ones_like(lengths) if self.last_item else lengths - (not self.whole_orders)

    @property
    def lists(self) -> np.ndarray:
        """How many each session is given. One list serves all the items of a whole order."""
        return np.ones_like(self.predictions) if self.whole_orders else self.predictions

    @functools.cached_property
    def session_of(self) -> np.ndarray:
        """[P]: each prediction's session in the data. Copies are one session."""
        every = np.repeat(self.data.originals[self.sessions], self.predictions)
        return every if self.sample is None else every[self.sample]

    @functools.cached_property
    def repeated(self) -> np.ndarray:
        """[P]: whether the target came earlier in its session."""
        sessions = self.data.sessions.take(self.sessions)
        keys = sessions.session_of_events() * len(self.data.vocabulary) + sessions.items
        repeated = np.ones(len(keys), bool)
        repeated[np.unique(keys, return_index=True)[1]] = False
        return repeated[Carts.before_targets(sessions, self.last_item).stops]

    @functools.cached_property
    def identity(self) -> str:
        data = self.data.take(self.sessions)
        # A user's metrics are worked out from the stored lists, so their code plays no part.
        kept = bool(self.own_metrics), self.detailed
        asked = self.ks, self.last_item, self.longest_cart, self.whole_orders, self.also_unlinked
        later = self.launches and repr(self.launches.to_pydict())
        return digest(
            data.fingerprint(), data.persons, asked, self.sample, kept, *[later] * bool(later)
        )

    def questions(
        self, items: Vocabulary, known: SessionData | None, known_from: np.ndarray | None = None
    ) -> evaluation.Questions:
        """For a model of these `items`, which was fitted on a part of the `known` data."""
        data = self.data.take(self.sessions)
        sessions = data.sessions
        if items is not data.vocabulary:
            own = items.encode(data.vocabulary.ids.to_pylist())
            sessions = Sessions(own[sessions.items], sessions.offsets)
        if known_from is not None and data.times is not None:  # [items]: a day
            early = days_of(data.times)[sessions.session_of_events()] < known_from[sessions.items]
            sessions = Sessions(np.where(early, UNKNOWN, sessions.items), sessions.offsets)
        customers = data.persons_among(known) if known else None
        if self.whole_orders:
            return evaluation.Questions.of_orders(sessions, data.times, customers)
        asked = self.last_item, self.longest_cart, data.times, customers
        questions = evaluation.Questions.of(sessions, *asked)
        questions = questions if self.sample is None else questions.take(self.sample)
        return questions.also_of_strangers() if self.also_unlinked else questions


class Ranks(NamedTuple):
    """Where a model ranked each of its P targets."""

    ranks: np.ndarray  # [P]: 1 for the best, and inf beyond the list.
    sessions: np.ndarray  # [P]: the same number for the predictions of one session.

    def among(self, chosen: np.ndarray) -> "Ranks":
        return Ranks(self.ranks[chosen], self.sessions[chosen])


@dataclasses.dataclass(frozen=True, eq=False)
class FitResult:
    """Reads a cell's outcome. If training diverged, there is nothing else to read."""

    outcome: Outcome
    test: HeldOut | None
    items: Vocabulary
    market: str
    _measured: dict[int, dict[str, float]] = dataclasses.field(default_factory=dict)

    @property
    def diverged(self) -> str | None:
        return self.outcome.get("diverged")

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """Of a fit that had no test."""
        return within("scorer/", self.outcome)

    def linked_and_not(self) -> tuple["FitResult", "FitResult"]:
        """Of a test that is `also_unlinked`. They have ranks and the user's metrics."""
        names = self.outcome.keys() & {"ranks", "lists", "targets"}
        halves = ({name: self.outcome[name][first::2] for name in names} for first in (0, 1))
        linked, unlinked = (dataclasses.replace(self, outcome=half) for half in halves)
        return linked, unlinked

    def ranks(self, k: int | None = None) -> Ranks:
        """For a list of `k`, which is by default the longest."""
        assert self.test
        stored = self.outcome["ranks"]
        listed = (stored > 0) & (stored <= (k or self.test.ks[-1]))
        return Ranks(np.where(listed, stored, np.inf), self.test.session_of)

    @functools.cached_property
    def hits(self) -> np.ndarray:
        """The right predictions in each test session."""
        assert self.test
        counts = self.test.predictions
        return np.add.reduceat(self.outcome["ranks"] > 0, np.cumsum(counts) - counts, dtype=int)

    def metrics(self, k: int | None = None) -> dict[str, float]:
        """The public metrics and the user's. It is empty if training diverged."""
        if self.diverged or not self.test:
            return {}
        if (k := k or self.test.ks[-1]) not in self._measured:
            public = self.outcome["metrics"][self.test.ks.index(k)]
            self._measured[k] = public | self.own_metrics(k)
        return self._measured[k]

    def own_metrics(self, k: int, chosen: np.ndarray | slice = slice(None)) -> dict[str, float]:
        """Over the chosen predictions.

        A list settles ties, where `accuracy` counts them against the target. So a user's own hit
        rate can be slightly higher.
        """
        assert self.test
        found = {}
        for name, metric in (self.test.own_metrics or {}).items():
            offered = {"item_ids": self.items.ids.to_numpy(False), "market": self.market}
            asked = {one: offered[one] for one in asked_for(metric, 2, offered, name)}
            lists, targets = self.outcome["lists"][chosen, :k], self.outcome["targets"][chosen]
            value = np.asarray(metric(lists.astype(int), targets.astype(int), **asked))
            if value.shape or not isinstance(value.item(), numbers.Real):
                gave = f"an array of shape {value.shape}" if value.shape else repr(value.item())
                raise InputError(f"The metric {name!r} must give one number, and gave {gave}.")
            found[name] = float(value)
        return found
