"""Fits `personal`, and ranks with it.

A part-filled cart starts from the probabilities of `counts`, which a second mixer corrects by the
customer's past. A stranger gets them as they are. A third mixer serves an empty cart. Those two
learn from the newest orders, each described only by what had ended before it.

`evidence` has what they weigh: the customer's own purchases, and the habits of all customers. The
aggregate and the product list reach it only through `counts`, so neither chooses the candidates of
an empty cart. There a score is the share of the next order that an item is expected to be.

Under a random split, training holds later orders than a test order. They are never part of its
past, but they are in the counts and habits. The features and settings were chosen on Ta-Feng's
training file.

Shapes: C carts, M candidates a cart.
"""

import dataclasses
from collections.abc import Iterator, Mapping

import jax
import numpy as np
import pyarrow as pa

from recsys_jax.monitor import Stage, prefixed, within
from recsys_jax.nextitem.carts import Carts, Ranking
from recsys_jax.nextitem.models import shortlists
from recsys_jax.nextitem.models.counts import evidence, mixer
from recsys_jax.nextitem.models.counts import model as counts
from recsys_jax.nextitem.models.counts.model import CountsScorer
from recsys_jax.nextitem.models.counts.tables import CountsConfig
from recsys_jax.nextitem.models.personal.evidence import Habits, Recollection
from recsys_jax.nextitem.models.sparse_rows import NO_ITEM
from recsys_jax.nextitem.past import NO_PAST, Past
from recsys_jax.nextitem.protocol import Demand, FitInputs, Model, Size
from recsys_jax.nextitem.settings import ModelSettings
from recsys_jax.seeds import generator

_FOR_CARTS = mixer.MixerSettings(16, epochs=5, most_steps=700, learning_rate=0.02, prior_carts=10)
_FOR_ORDERS = mixer.MixerSettings(16, epochs=7, most_steps=1500, learning_rate=0.02, prior_carts=2)
_FURTHER, _CANDIDATES = 48, 160  # Beside those of `counts`, and for an empty cart.
_MOST_CARTS, _MOST_ORDERS = 8000, 15_000  # To learn from.
_CARTS_AT_ONCE = 50_000
_NEWEST_SHARE, _FEW_ORDERS, _SHARE_OF_FEW = 0.1, 500, 0.35

Opinion = tuple[np.ndarray, np.ndarray]  # Candidates [C, M], and log probabilities [C, M + 1].


@dataclasses.dataclass(frozen=True, eq=False)
class PersonalModel:
    counts: CountsScorer
    habits: Habits
    for_carts: mixer.Weights  # Either is empty if nobody had come back for it to learn from.
    for_orders: mixer.Weights
    past: Past = NO_PAST  # It is no part of `arrays`.

    def rank(self, carts: Carts, k: int, allowed: np.ndarray) -> Ranking:
        if not (known := self.past.knows(carts)).any():
            return self.counts.rank(carts, k, allowed)
        found = Ranking(np.empty((len(carts), k), int), np.empty((len(carts), k)))
        for at, opinion in self._opinions(carts, known):
            ranking = counts.ranking_of(self.counts.tables, *opinion, k, allowed)
            found.items[at], found.scores[at] = ranking
        return found

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            **prefixed("counts/", self.counts.arrays()),
            **prefixed("habits/", self.habits.arrays()),
            **prefixed("for_carts/", jax.device_get(self.for_carts)),
            **prefixed("for_orders/", jax.device_get(self.for_orders)),
        }

    def with_products(self, products: pa.Table) -> "PersonalModel":
        habits = self.habits.widened(len(products))
        return dataclasses.replace(self, counts=self.counts.with_products(products), habits=habits)

    def _opinions(self, carts: Carts, known: np.ndarray) -> Iterator[tuple[np.ndarray, Opinion]]:
        """Each for the carts at some places. One cart may be asked of as a stranger's too."""
        for at in _pieces(np.flatnonzero(carts.lengths == 0)):
            yield at, _mixed(self.for_orders, *self.of_orders(carts.take(at)))
        for many in _pieces(np.flatnonzero(carts.lengths > 0), _CARTS_AT_ONCE):
            spans = carts.starts[many] * (len(carts.items) + 1) + carts.stops[many]
            _, each, same = np.unique(spans, return_index=True, return_inverse=True)
            items, predicted = _counted(self.counts, carts.take(many[each]))
            for at in _pieces(np.flatnonzero(~known[many])):
                yield many[at], (items[same[at]], predicted[same[at]])
            for at in _pieces(np.flatnonzero(known[many])):
                listed = self.of_carts(carts.take(many[at]), items[same[at]], predicted[same[at]])
                yield many[at], _mixed(self.for_carts, *listed)

    def of_orders(self, carts: Carts) -> tuple[np.ndarray, mixer.MixerInputs]:
        recalled = Recollection.of(self.habits, self.past, carts)
        items, chances = recalled.candidates(_CANDIDATES)
        prior = np.log(np.maximum(chances, 1e-9))
        rest = np.log(0.5) if self.habits.size > _CANDIDATES else mixer.ABSENT
        return items, _inputs(
            items, prior, np.full(len(items), rest), *recalled.describe(items, None)
        )

    def of_carts(
        self, carts: Carts, listed: np.ndarray, predicted: np.ndarray
    ) -> tuple[np.ndarray, mixer.MixerInputs]:
        """The customer's own candidates start from the share that `counts` leaves them."""
        recalled, popularity = (
            Recollection.of(self.habits, self.past, carts),
            self.counts.tables.popularity,
        )
        further = recalled.candidates(_FURTHER)[0]
        further[shortlists.places_in(listed, further, len(popularity)) < listed.shape[1]] = NO_ITEM
        left = np.maximum(1 - (popularity[listed] * (listed != NO_ITEM)).sum(axis=1), 1e-12)
        shares = popularity[further] / left[:, None]
        rest = np.log(np.maximum(1 - (shares * (further != NO_ITEM)).sum(axis=1), 1e-6))
        items = np.hstack([listed, further])
        prior = np.hstack([predicted[:, :-1], predicted[:, -1:] + np.log(shares)])
        features, context = recalled.describe(items, evidence.latest_items(carts))
        context += [np.maximum(predicted[:, -1], -14), predicted[:, :-1].max(axis=1)]
        return items, _inputs(items, prior, predicted[:, -1] + rest, features, context)


def _pieces(places: np.ndarray, size: int = mixer.CARTS_A_CALL) -> Iterator[np.ndarray]:
    return (places[at : at + size] for at in range(0, len(places), size))


def _counted(scorer: CountsScorer, carts: Carts) -> Opinion:
    order, items, predicted = evidence.by_last_item(carts), [], []
    for piece in carts.take(order).pieces(mixer.CARTS_A_CALL):
        shortlist = evidence.Shortlist.of(scorer.tables, piece)
        items.append(shortlist.items)
        predicted.append(mixer.predict(scorer.weights, evidence.describe(scorer.tables, shortlist)))
    return np.vstack(items)[np.argsort(order)], np.vstack(predicted)[np.argsort(order)]


def _inputs(
    items: np.ndarray, prior: np.ndarray, rest: np.ndarray, features: list, context: list
) -> mixer.MixerInputs:
    logits = np.column_stack([np.where(items == NO_ITEM, mixer.ABSENT, prior), rest])
    described = np.array([np.maximum(prior, -14), *features], np.float32) * (items != NO_ITEM)
    return mixer.MixerInputs(described, np.array(context, np.float32).T, logits.astype(np.float32))


def _mixed(weights: mixer.Weights, items: np.ndarray, inputs: mixer.MixerInputs) -> Opinion:
    if not weights:
        return items, inputs.prior - np.logaddexp.reduce(inputs.prior, axis=1, keepdims=True)
    return items, mixer.predict(weights, inputs)


def restore(arrays: Mapping[str, np.ndarray], settings: ModelSettings) -> PersonalModel:
    return PersonalModel(
        counts.restore(within("counts/", arrays), settings),
        Habits.from_arrays(within("habits/", arrays)),
        *(jax.device_put(within(name, arrays)) for name in ("for_carts/", "for_orders/")),
    )


def fit(inputs: FitInputs) -> PersonalModel:
    """A fit that is only to be scored leaves out the mixers that its test has no use for."""
    past, size, rng = Past.of_fit(inputs), inputs.catalogue_size, generator("personal", inputs.seed)
    counter, for_carts, for_orders = counts.Counter.of(inputs), {}, {}
    if inputs.whole_orders:
        counted = CountsScorer(counter.tables(), {})
    else:
        counted = counts.fit(dataclasses.replace(inputs, monitor=Stage(inputs.monitor, "", 0, 0.7)))
    cut, lateness = _cut(past), past.latest(past.customers)
    habits = Habits.of(past.take(np.flatnonzero(past.ends - lateness < cut)), size)
    earlier = PersonalModel(counted, habits, {}, {}, past)
    if not inputs.whole_orders and (
        examples := list(_cart_examples(earlier, inputs, counter, cut, rng))
    ):
        for_carts = mixer.fit(examples, _FOR_CARTS, rng)
    inputs.monitor.update(0.85)
    if inputs.whole_orders is not False and (examples := list(_order_examples(earlier, cut, rng))):
        for_orders = mixer.fit(examples, _FOR_ORDERS, rng)
    return PersonalModel(counted, Habits.of(past, size), for_carts, for_orders, past)


def _cut(past: Past) -> float:
    """How long before the end, as a negative time, the orders to learn from begin."""
    times = np.sort(past.times - past.latest(past.customers))
    newest = int(max(_NEWEST_SHARE * len(times), min(_SHARE_OF_FEW * len(times), _FEW_ORDERS)))
    return times[-min(max(newest, 1), _MOST_ORDERS)] if len(times) else np.inf


def _cart_examples(
    model: PersonalModel,
    inputs: FitInputs,
    counter: counts.Counter,
    cut: float,
    rng: np.random.Generator,
) -> Iterator[mixer.Examples]:
    if inputs.customers is None or inputs.times is None:
        return
    sessions, begins = inputs.sessions, cut + model.past.latest(inputs.customers)
    own = sessions.session_of_events()[(carts := Carts.before_targets(sessions)).stops]
    carts = dataclasses.replace(carts, times=inputs.times[own], customers=inputs.customers[own])
    carts = carts.take(np.flatnonzero((inputs.times >= begins)[own]))
    usable = rng.permutation(np.flatnonzero(model.past.knows(carts)))[:_MOST_CARTS]
    if not len(usable):
        return
    ends = inputs.times if inputs.end_times is None else np.fmax(inputs.times, inputs.end_times)
    tables = counter.tables(without=np.flatnonzero(~(ends < begins)))
    unseeing = CountsScorer(tables, model.counts.weights)
    model = dataclasses.replace(model, counts=unseeing)
    listed, predicted = _counted(unseeing, carts := carts.take(np.sort(usable)))
    for at in _pieces(np.arange(len(carts))):
        items, described = model.of_carts(carts.take(at), listed[at], predicted[at])
        yield mixer.Examples.of(described, items, carts.items[carts.stops[at]])


def _order_examples(
    model: PersonalModel, cut: float, rng: np.random.Generator
) -> Iterator[mixer.Examples]:
    """Each item of an order has an equal share in its answer, as it has in its recall."""
    past = model.past
    carts = Carts.empty(len(past.times), past.times, past.customers)
    newest = (past.times - past.latest(past.customers) >= cut) & (past.orders.lengths > 0)
    usable = rng.permutation(np.flatnonzero(newest & past.knows(carts)))[:_MOST_ORDERS]
    for at in _pieces(np.sort(usable)):
        items, described = model.of_orders(carts.take(at))
        orders, size = past.orders.take(at), model.habits.size + 1
        ordered = orders.session_of_events() * size + orders.items
        shares = (
            np.isin(np.arange(len(at))[:, None] * size + items, ordered) / orders.lengths[:, None]
        )
        rest = np.maximum(1 - shares.sum(axis=1), 0).round(6)
        yield mixer.Examples(described, np.column_stack([shares, rest]).astype(np.float32))


def _demand(size: Size, settings: ModelSettings, loss: str) -> Demand:
    counted = counts.demand(size, settings, loss)
    return Demand(1.5 * counted.seconds, counted.memory + 4e8)


PERSONAL = Model(
    "personal",
    fit,
    _demand,
    restore,
    CountsConfig(),
    learns_from_aggregate=True,
    uses_products=True,
    uses_customers=True,
    on_host=True,
)
