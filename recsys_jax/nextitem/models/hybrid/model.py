"""Fits the hybrid, and ranks with it.

A cart's candidates are those of `counts`, with the GRU's best items among them. A second mixer
weighs the two parts' probabilities. All other items share what is left by their popularity. The
GRU's proportions would heap it on a few, although much of it belongs to items that it never saw.

Shapes: C carts, M candidates a cart.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import jax
import numpy as np

from recsys_jax.datasets.sessions import Sessions
from recsys_jax.monitor import Stage, prefixed, within
from recsys_jax.nextitem.carts import Carts, Ranking
from recsys_jax.nextitem.models import GRU
from recsys_jax.nextitem.models.counts import cross_fitting, evidence, mixer
from recsys_jax.nextitem.models.counts import model as counts
from recsys_jax.nextitem.models.counts.model import CountsScorer
from recsys_jax.nextitem.models.counts.votes import Shortlist
from recsys_jax.nextitem.models.hybrid.version_1 import scorer as version_1
from recsys_jax.nextitem.models.sparse_rows import NO_ITEM
from recsys_jax.nextitem.protocol import Begun, Scorer, Training
from recsys_jax.nextitem.settings import LARGE_FOR_HYBRID, ModelSettings
from recsys_jax.nextitem.trainer import jobs, stopping
from recsys_jax.nextitem.trainer.scorer import NetworkScorer
from recsys_jax.seeds import generator

_VERSION = 2
_SUGGESTED = 16
_NEWEST = 0.75  # Of the sessions that the GRU does not learn from.
_MOST_EXAMPLES = 25_000
_CARTS_AT_ONCE = 4096
# The mixer can learn only from the few sessions that the GRU never saw. It is therefore small, and
# starts from the counts' own probabilities.
_RECIPE = mixer.Recipe(units=16, epochs=10, most_steps=1500, learning_rate=0.01, prior_carts=20)


class _Opinions(NamedTuple):
    items: np.ndarray  # [C, M]
    inputs: mixer.Inputs


@dataclasses.dataclass(frozen=True, eq=False)
class HybridScorer:
    network: NetworkScorer
    counts: CountsScorer
    weights: mixer.Weights

    def rank(self, carts: Carts, k: int, allowed: np.ndarray) -> Ranking:
        return Ranking.concatenate(
            counts.ranking_of(
                self.counts.tables, items, mixer.predict(self.weights, inputs), k, allowed
            )
            for items, inputs in _opinions(self.network, self.counts, carts, allowed)
        )

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            "version": np.array(_VERSION),
            **prefixed("network/", self.network.arrays()),
            **prefixed("counts/", self.counts.arrays()),
            **prefixed("mixer/", jax.device_get(self.weights)),
        }


def restore(arrays: Mapping[str, np.ndarray], settings: ModelSettings) -> Scorer:
    if "version" not in arrays:
        return version_1.restore(arrays, settings)
    return HybridScorer(
        GRU.restore(within("network/", arrays), settings),
        counts.restore(within("counts/", arrays), settings),
        jax.device_put(within("mixer/", arrays)),
    )


def begin(training: Training) -> Begun:
    """Fine-tuning starts the GRU from the earlier fit's. The counts are of the new sessions."""
    training, held_out = _with_held_out(training)
    others = np.delete(np.arange(len(training.sessions)), held_out)
    settings, is_sampled = training.settings, training.loss != "cross_entropy"
    if is_sampled and training.catalogue_size > LARGE_FOR_HYBRID and not settings.optimizer:
        settings = dataclasses.replace(settings, optimizer="rowwise_adam")
    for_network = dataclasses.replace(
        training,
        settings=settings,
        sessions=training.sessions.take(others if len(others) else held_out),
        times=None,
        watched=training.sessions.take(held_out) if settings.converge else None,
        start=training.start.network if isinstance(training.start, HybridScorer) else None,
        monitor=Stage(training.monitor, "network", 0, 0.8),
    )
    return Begun(jobs.job_for(GRU, for_network), lambda network: _mix(network, training, held_out))


def _with_held_out(training: Training) -> tuple[Training, np.ndarray]:
    """All the sessions, and the indices of those that the GRU does not learn from."""
    count, watched = len(training.sessions), training.watched
    if watched is None:
        order, wanted = (
            stopping.held_out_first(count, training.seed),
            stopping.held_out_count(count),
        )
        if training.times is not None:
            # Random sessions alone would teach the mixer to undo what `counts` knows of fashion.
            newest = np.argsort(-training.times[order], kind="stable")[: int(_NEWEST * wanted)]
            order = np.concatenate([order[newest], np.delete(order, newest)])
        return training, order[:wanted]
    sessions, times = Sessions.concatenate([training.sessions, watched]), training.times
    times = None if times is None else np.pad(times, (0, len(watched)), constant_values=np.nan)
    joined = dataclasses.replace(training, sessions=sessions, times=times, watched=None)
    return joined, np.arange(count, len(sessions))


def _mix(network: NetworkScorer, training: Training, held_out: np.ndarray) -> HybridScorer:
    rng, allowed = generator("hybrid", training.seed), np.ones(training.catalogue_size, bool)
    monitor = Stage(training.monitor, "counts", 0.8, 0.95)
    counted = counts.fit(dataclasses.replace(training, monitor=monitor))
    unseeing = CountsScorer(counts.counter_of(training).tables(held_out), counted.weights)
    carts = cross_fitting.some_carts(training.sessions.take(held_out), _MOST_EXAMPLES, rng)
    opinions = _opinions(network, unseeing, carts, allowed)
    examples = (
        mixer.Examples.of(inputs, items, piece.items[piece.stops])
        for (items, inputs), piece in zip(opinions, carts.pieces(mixer.CARTS_A_CALL), strict=True)
    )
    return HybridScorer(network, counted, mixer.fit(examples, _RECIPE, rng))


def _opinions(
    network: NetworkScorer, counted: CountsScorer, carts: Carts, allowed: np.ndarray
) -> Iterator[_Opinions]:
    """One for each `mixer.CARTS_A_CALL` carts. The GRU takes more than that at once."""
    for many in carts.pieces(_CARTS_AT_ONCE):
        states = network.features(many)
        best, normaliser = network.rank_normalised(states, min(_SUGGESTED, len(allowed)), allowed)
        best_items = np.where(best.scores > mixer.ABSENT, best.items, NO_ITEM)
        for start in range(0, len(many), mixer.CARTS_A_CALL):
            some = slice(start, start + mixer.CARTS_A_CALL)
            shortlist = Shortlist.of(counted.tables, many.take(some), best_items[some])
            items, described = shortlist.items, evidence.describe(counted.tables, shortlist)
            learned = network.scores_of(states[some], items) - normaliser[some, None]
            learned = np.where(items == NO_ITEM, mixer.ABSENT, learned)
            rest = np.log(np.maximum(1 - np.exp(learned).sum(axis=1, keepdims=True), 1e-6))
            parts = mixer.predict(counted.weights, described), np.hstack([learned, rest])
            yield _Opinions(items, _mixer_inputs(described, *parts))


def _mixer_inputs(
    described: mixer.Inputs, counted: np.ndarray, learned: np.ndarray
) -> mixer.Inputs:
    """The parts' log probabilities [C, M + 1], and a few features that say which to trust."""
    parts = np.maximum(np.array([counted, learned]), -14) / 3
    return mixer.Inputs(
        np.concatenate([parts[:, :, :-1], described.features[evidence.OF_THE_ITEM]]),
        np.hstack([described.context, parts[:, :, -1].T, parts[:, :, :-1].max(axis=2).T]),
        counted,
    )
