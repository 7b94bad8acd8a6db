"""Fits `counts`, and ranks with it.

A cart's candidates get learned probabilities. All other items share what is left, by their
popularity, so the result is a distribution over the whole catalogue.

The mixer learns from training carts, each described by counts that leave its session out. Counts
that held a cart's own session would name its target, and the mixer would trust them too far.

The features and the defaults of `CountsConfig` were chosen on slices of the training files of
Diginetica and Yoochoose 1/64, on Amazon-M2 FR, on the smaller countries of Online Retail and
e-shop, and on training sessions of Online Retail UK. That the mixer also learns from random
sessions was decided on the validation sessions of Online Retail UK, so those are no blind test.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import jax
import numpy as np
import pyarrow as pa

from recsys_jax.datasets.sessions import Sessions
from recsys_jax.monitor import Monitor, Stage, prefixed, within
from recsys_jax.nextitem.carts import Carts, Ranking
from recsys_jax.nextitem.models import shortlists
from recsys_jax.nextitem.models.counts import evidence, mixer
from recsys_jax.nextitem.models.counts.evidence import Shortlist, by_last_item
from recsys_jax.nextitem.models.counts.likeness import Likeness
from recsys_jax.nextitem.models.counts.tables import CountsConfig, CountTables
from recsys_jax.nextitem.models.counts.tally import Tally
from recsys_jax.nextitem.models.sparse_rows import NO_ITEM
from recsys_jax.nextitem.protocol import Demand, FitInputs, Model, Size
from recsys_jax.nextitem.settings import ModelSettings
from recsys_jax.seeds import generator

_MIXER = mixer.MixerSettings(units=32, epochs=8, most_steps=4000, learning_rate=0.02, prior_carts=5)
_NEWEST_SHARE, _FOLDS = 0.07, 6
_NEWEST_CARTS, _MOST_OF_A_WINDOW, _MOST_BESIDE_AN_AGGREGATE = 7500, 0.3, 0.75
_RANDOM_SHARE = 0.25  # Of `mixer_carts`.
_HIDDEN_SHARE, _HIDDEN_CARTS = 0.2, 1000
_ALWAYS_SHOWN, _STRIDE = 16, 5


@dataclasses.dataclass(frozen=True, eq=False)
class CountsScorer:
    tables: CountTables
    weights: mixer.Weights

    def rank(self, carts: Carts, k: int, allowed: np.ndarray) -> Ranking:
        order = by_last_item(carts)
        pieces = carts.take(order).pieces(mixer.CARTS_A_CALL)
        ranking = Ranking.concatenate(self._rank(piece, k, allowed) for piece in pieces)
        return Ranking(*(array[np.argsort(order)] for array in ranking))

    def arrays(self) -> dict[str, np.ndarray]:
        return self.tables.arrays() | prefixed("mixer/", jax.device_get(self.weights))

    def with_products(self, products: pa.Table) -> "CountsScorer":
        return dataclasses.replace(self, tables=self.tables.with_products(products))

    def _rank(self, carts: Carts, k: int, allowed: np.ndarray) -> Ranking:
        shortlist = Shortlist.of(self.tables, carts)
        predicted = mixer.predict(self.weights, evidence.describe(self.tables, shortlist))
        return ranking_of(self.tables, shortlist.items, predicted, k, allowed)


def ranking_of(
    tables: CountTables, items: np.ndarray, predicted: np.ndarray, k: int, allowed: np.ndarray
) -> Ranking:
    """From a mixer's log probabilities of the candidates `items`, and of all the others."""
    chances, popularity = np.exp(predicted.astype(float)), tables.popularity
    others = shortlists.unlisted(items, tables.by_popularity, k, allowed)
    left = 1 - (popularity[items] * (items != NO_ITEM)).sum(axis=1, keepdims=True)
    shares = popularity[others] / np.maximum(left, 1e-12)
    scores = np.hstack([chances[:, :-1], chances[:, -1:] * shares])
    return shortlists.best_of(np.hstack([items, others]), scores, k, allowed)


def restore(arrays: Mapping[str, np.ndarray], settings: ModelSettings) -> CountsScorer:
    return CountsScorer(CountTables.from_arrays(arrays), jax.device_put(within("mixer/", arrays)))


def fit(inputs: FitInputs) -> CountsScorer:
    counter, rng = Counter.of(inputs), generator("counts", inputs.seed)
    examples = _examples(counter, rng, Stage(inputs.monitor, "examples", 0, 0.6))
    weights = mixer.fit(examples, _MIXER._replace(units=counter.config.mixer_units), rng)
    inputs.monitor.update(0.9)
    return CountsScorer(counter.tables(), weights)


class Counter(NamedTuple):
    """What a fit counts."""

    config: CountsConfig
    sessions: Sessions
    times: np.ndarray | None
    catalogue_size: int
    older: Tally | None
    likeness: Likeness | None

    @classmethod
    def of(cls, inputs: FitInputs) -> "Counter":
        older = Tally.of_aggregate(inputs.aggregate) if inputs.aggregate else None
        config = inputs.config or CountsConfig()
        likeness = Likeness.of(inputs.products) if inputs.products else None
        return cls(config, inputs.sessions, inputs.times, inputs.catalogue_size, older, likeness)

    def tables(self, without: np.ndarray | None = None) -> CountTables:
        kept = np.delete(np.arange(len(self.sessions)), [] if without is None else without)
        sessions, times = self.sessions.take(kept), None if self.times is None else self.times[kept]
        tally = Tally.of(sessions, self.catalogue_size, self.config.window, times)
        tally = tally + self.older if self.older else tally
        return CountTables.of(self.config, tally, sessions, self.likeness)


def _examples(
    counter: Counter, rng: np.random.Generator, monitor: Monitor
) -> Iterator[mixer.Examples]:
    folds, done = list(_folds(counter, rng)), 0
    to_hide = _HIDDEN_CARTS if counter.likeness else 0
    for sessions, carts in folds:
        tables = counter.tables(without=sessions)
        for piece in carts.take(by_last_item(carts)).pieces(mixer.CARTS_A_CALL):
            monitor.update(done / sum(len(carts) for _, carts in folds))
            yield _thinned(tables, piece, rng)
            done += len(piece)
        if to_hide:
            # Few carts end in a product that never sold, so some items are made to seem such.
            hidden = rng.random(tables.size) < _HIDDEN_SHARE
            chosen = rng.permutation(np.flatnonzero(hidden[carts.items[carts.stops - 1]]))[:to_hide]
            if len(chosen):
                yield _thinned(tables.without_items(hidden), carts.take(chosen), rng)
                to_hide -= len(chosen)


def some_carts(sessions: Sessions, most: int, rng: np.random.Generator) -> Carts:
    carts = Carts.before_targets(sessions)
    return carts.take(np.sort(rng.permutation(len(carts))[:most]))


def _folds(counter: Counter, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, Carts]]:
    """The sessions to leave out at one time, and the carts of theirs to learn from.

    The newest sessions teach what the future is like. Random ones add examples, and teach that a
    cart of items which are out of fashion is no guide to what is in.
    """
    sessions, times, most = counter.sessions, counter.times, counter.config.mixer_carts
    order, wanted = rng.permutation(len(sessions)), int(_RANDOM_SHARE * most)
    if times is not None and (count := int(_newest_share(counter) * len(sessions))):
        newest, order = np.split(order[np.argsort(-times[order], kind="stable")], [count])
        carts = some_carts(sessions.take(newest), most - wanted, rng)
        yield newest, carts
        most = wanted
    # Each fold costs a count of all other sessions, so none is begun once there are enough.
    done = 0
    for fold in np.array_split(rng.permutation(order), min(_FOLDS, len(order))):
        carts = some_carts(sessions.take(fold), most - done, rng)
        yield fold, carts
        if (done := done + len(carts)) >= min(wanted, most):
            return


def _newest_share(counter: Counter) -> float:
    """With a product list, the newest sessions must reach back far enough to hold some launches.

    Otherwise the mixer never sees a new product sell. So the share is of the whole history, folded
    or not, and is larger in a short one.
    """
    if not counter.likeness:
        return _NEWEST_SHARE
    kept = max(len(counter.sessions.items), 1)
    history = kept + (counter.older.items.sum() if counter.older else 0)
    of_history = min(_NEWEST_SHARE * history / kept, _MOST_BESIDE_AN_AGGREGATE)
    return max(of_history, min(_NEWEST_CARTS / kept, _MOST_OF_A_WINDOW))


def _thinned(tables: CountTables, carts: Carts, rng: np.random.Generator) -> mixer.Examples:
    """Learning needs only the likeliest candidates, the target, and every fifth of the others.

    Each of those stands for five, so the softmax's denominator is right on average.
    """
    shortlist, targets = Shortlist.of(tables, carts), carts.items[carts.stops, None]
    head, tail = np.hsplit(shortlist.items, [_ALWAYS_SHOWN])
    own = np.where((tail == targets).any(axis=1, keepdims=True), targets, NO_ITEM)
    tail = np.pad(tail, ((0, 0), (0, -tail.shape[1] % _STRIDE)), constant_values=NO_ITEM)
    drawn = rng.integers(_STRIDE, size=targets.shape) + np.arange(0, tail.shape[1], _STRIDE)
    sample = np.take_along_axis(tail, drawn, axis=1)
    items = np.hstack([np.where(sample == targets, NO_ITEM, sample), head, own])
    inputs = evidence.describe(tables, shortlist._replace(items=items))
    inputs.prior[:, : sample.shape[1]] += np.log(_STRIDE)
    return mixer.Examples.of(inputs, items, targets[:, 0])


def demand(size: Size, settings: ModelSettings, loss: str) -> Demand:
    examples = min(size.targets, 12_000 + size.targets / 15, 50_000)
    seconds = 1 + 1.5e-4 * examples + 2e-5 * size.targets
    return Demand(seconds, 2e8 + 1.2e4 * examples + 700 * size.targets)


COUNTS = Model(
    "counts",
    fit,
    demand,
    restore,
    CountsConfig(),
    learns_from_aggregate=True,
    uses_products=True,
    on_host=True,
)
