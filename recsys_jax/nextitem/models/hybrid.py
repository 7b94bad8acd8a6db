"""Fits the hybrid, and ranks with it.

A cart's candidates are those of `counts`, with the GRU's best items among them. A second mixer
weighs the two parts' probabilities. All other items share what is left by their popularity. The
GRU's proportions would heap it on a few, although much of it belongs to items that it never saw.

The GRU trains without a slice of the sessions, most of which are the newest. The mixer learns from
that slice, described by counts that leave it out too. The `counts` that serves has every session.

The design was chosen on Amazon-M2 FR and on slices of the training files of Diginetica and
Yoochoose 1/64. Diginetica's test file also guided the mixing, so it is no blind test of this model.

Shapes: C carts, M candidates a cart.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import jax
import numpy as np
import pyarrow as pa

from recsys_jax.datasets.sessions import Sessions
from recsys_jax.monitor import Stage, prefixed, within
from recsys_jax.nextitem.carts import Carts, Ranking
from recsys_jax.nextitem.models import first_hybrid, gru
from recsys_jax.nextitem.models.counts import evidence, mixer
from recsys_jax.nextitem.models.counts import model as counts
from recsys_jax.nextitem.models.counts.evidence import Shortlist
from recsys_jax.nextitem.models.counts.model import CountsScorer
from recsys_jax.nextitem.models.counts.tables import CountsConfig
from recsys_jax.nextitem.models.network import as_model, network_demand
from recsys_jax.nextitem.models.sparse_rows import NO_ITEM
from recsys_jax.nextitem.protocol import Demand, FitInputs, Scorer, Size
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
_MIXER = mixer.MixerSettings(
    units=16, epochs=10, most_steps=1500, learning_rate=0.01, prior_carts=20
)


class _Opinions(NamedTuple):
    items: np.ndarray  # [C, M]
    inputs: mixer.MixerInputs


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

    def with_products(self, products: pa.Table) -> "HybridScorer":
        return dataclasses.replace(self, counts=self.counts.with_products(products))

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            "version": np.array(_VERSION),
            **prefixed("network/", self.network.arrays()),
            **prefixed("counts/", self.counts.arrays()),
            **prefixed("mixer/", jax.device_get(self.weights)),
        }


def restore(arrays: Mapping[str, np.ndarray], settings: ModelSettings) -> Scorer:
    if "version" not in arrays:
        return first_hybrid.restore(arrays, settings)
    return HybridScorer(
        jobs.restore(gru.RECIPE, within("network/", arrays), settings),
        counts.restore(within("counts/", arrays), settings),
        jax.device_put(within("mixer/", arrays)),
    )


def job(inputs: FitInputs) -> jobs.Job:
    """Fine-tuning starts the GRU from the earlier fit's. The counts are of the new sessions."""
    inputs, held_out = _with_held_out(inputs)
    others = np.delete(np.arange(len(inputs.sessions)), held_out)
    settings, is_sampled = inputs.settings, inputs.loss != "cross_entropy"
    if is_sampled and inputs.catalogue_size > LARGE_FOR_HYBRID and not settings.optimizer:
        settings = dataclasses.replace(settings, optimizer="rowwise_adam")
    for_network = dataclasses.replace(
        inputs,
        settings=settings,
        sessions=inputs.sessions.take(others if len(others) else held_out),
        times=None,
        customers=None,
        watched=inputs.sessions.take(held_out) if settings.converge else None,
        start=inputs.start and within("network/", inputs.start),
        monitor=Stage(inputs.monitor, "network", 0, 0.8),
    )
    return jobs.job_for(gru.RECIPE, for_network)


def _with_held_out(inputs: FitInputs) -> tuple[FitInputs, np.ndarray]:
    """All the sessions, and the indices of those that the GRU does not learn from."""
    count, watched = len(inputs.sessions), inputs.watched
    if watched is None:
        order, wanted = (
            stopping.held_out_first(count, inputs.seed),
            stopping.held_out_count(count),
        )
        if inputs.times is not None:
            # Random sessions alone would teach the mixer to undo what `counts` knows of fashion.
            newest = np.argsort(-inputs.times[order], kind="stable")[: int(_NEWEST * wanted)]
            order = np.concatenate([order[newest], np.delete(order, newest)])
        return inputs, order[:wanted]
    sessions = Sessions.concatenate([inputs.sessions, watched])
    times, customers = (
        None if known is None else np.pad(known, (0, len(watched)), constant_values=unknown)
        for known, unknown in ((inputs.times, np.nan), (inputs.customers, -1))
    )
    joined = dataclasses.replace(
        inputs, sessions=sessions, times=times, customers=customers, watched=None
    )
    return joined, np.arange(count, len(sessions))


def finish(inputs: FitInputs, network: NetworkScorer) -> HybridScorer:
    inputs, held_out = _with_held_out(inputs)
    rng, allowed = generator("hybrid", inputs.seed), np.ones(inputs.catalogue_size, bool)
    monitor = Stage(inputs.monitor, "counts", 0.8, 0.95)
    counted = counts.fit(dataclasses.replace(inputs, monitor=monitor))
    unseeing = CountsScorer(counts.Counter.of(inputs).tables(held_out), counted.weights)
    carts = counts.some_carts(inputs.sessions.take(held_out), _MOST_EXAMPLES, rng)
    opinions = _opinions(network, unseeing, carts, allowed)
    examples = (
        mixer.Examples.of(one.inputs, one.items, piece.items[piece.stops])
        for one, piece in zip(opinions, carts.pieces(mixer.CARTS_A_CALL), strict=True)
    )
    return HybridScorer(network, counted, mixer.fit(examples, _MIXER, rng))


def _opinions(
    network: NetworkScorer, counted: CountsScorer, carts: Carts, allowed: np.ndarray
) -> Iterator[_Opinions]:
    """One for each `mixer.CARTS_A_CALL` carts. The GRU takes more than that at once."""
    size = network.checked.catalogue_size
    rarest = counted.tables.tally.items[:size].argmin()

    def known(items: np.ndarray) -> np.ndarray:
        """The GRU takes a product that was listed after its training for its rarest item."""
        return np.where(items < size, items, rarest)

    for many in carts.pieces(_CARTS_AT_ONCE):
        states = network.features(dataclasses.replace(many, items=known(many.items)))
        best, normaliser = network.rank_normalised(states, min(_SUGGESTED, size), allowed[:size])
        best_items = np.where(best.scores > mixer.ABSENT, best.items, NO_ITEM)
        for start in range(0, len(many), mixer.CARTS_A_CALL):
            some = slice(start, start + mixer.CARTS_A_CALL)
            shortlist = Shortlist.of(counted.tables, many.take(some), best_items[some])
            items, described = shortlist.items, evidence.describe(counted.tables, shortlist)
            learned = network.scores_of(states[some], known(items)) - normaliser[some, None]
            learned = np.where(items == NO_ITEM, mixer.ABSENT, learned)
            rest = np.log(np.maximum(1 - np.exp(learned).sum(axis=1, keepdims=True), 1e-6))
            parts = mixer.predict(counted.weights, described), np.hstack([learned, rest])
            yield _Opinions(items, _mixer_inputs(described, *parts))


def _mixer_inputs(
    described: mixer.MixerInputs, counted: np.ndarray, learned: np.ndarray
) -> mixer.MixerInputs:
    """The parts' log probabilities [C, M + 1], and a few features that say which to trust."""
    parts = np.maximum(np.array([counted, learned]), -14) / 3
    return mixer.MixerInputs(
        np.concatenate([parts[:, :, :-1], described.features[evidence.OF_THE_ITEM]]),
        np.hstack([described.context, parts[:, :, -1].T, parts[:, :, :-1].max(axis=2).T]),
        counted,
    )


def _demand(size: Size, settings: ModelSettings, loss: str) -> Demand:
    network, counted = network_demand(size, settings, loss), counts.demand(size, settings, loss)
    return Demand(network.seconds + 2 * counted.seconds, network.memory + 1.5 * counted.memory)


HYBRID = as_model(
    "hybrid",
    job,
    restore,
    finish,
    demand=_demand,
    config=CountsConfig(),
    learns_from_aggregate=True,
    uses_products=True,
    large_catalogue=LARGE_FOR_HYBRID,
    ignores=("candidate",),
)
