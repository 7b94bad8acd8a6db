"""Ranks with a saved hybrid of version 1.

A cart's candidates are the GRU's best items, the cart's own, and their neighbours in the counts.
They get learned probabilities. All other items share what is left, in the GRU's proportions, so
the result is a distribution over the whole catalogue.
"""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np

from recsys_jax.monitor import prefixed, within
from recsys_jax.nextitem.carts import Carts, Ranking
from recsys_jax.nextitem.models import GRU
from recsys_jax.nextitem.models.hybrid.version_1 import evidence, mixer
from recsys_jax.nextitem.models.hybrid.version_1.pair_counts import NO_ITEM, PairCounts
from recsys_jax.nextitem.settings import ModelSettings
from recsys_jax.nextitem.trainer.scorer import NetworkScorer

_SUGGESTED = 12
_CARTS_AT_ONCE = 4096
_EVEN_PRIOR = -4.0  # A candidate's logit, against 0 for all other items together.


class _Shortlist(NamedTuple):
    items: np.ndarray  # [C, M]
    features: np.ndarray  # [C, M, D], for the second mixer
    prior: np.ndarray  # [C, M + 1]
    network_best: Ranking  # With log probabilities as scores.
    network_rest: np.ndarray  # [C, 1]: the log of the GRU's probability for all other items


@dataclasses.dataclass(frozen=True, eq=False)
class HybridScorer:
    network: NetworkScorer
    counts: PairCounts
    count_weights: mixer.Weights
    mix_weights: mixer.Weights

    def rank(self, carts: Carts, k: int, allowed: np.ndarray) -> Ranking:
        pieces = carts.pieces(_CARTS_AT_ONCE)
        return Ranking.concatenate(self._rank(piece, k, allowed) for piece in pieces)

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            **prefixed("network/", self.network.arrays()),
            **prefixed("counts/", self.counts._asdict()),
            **prefixed("count_weights/", jax.device_get(self.count_weights)),
            **prefixed("mix_weights/", jax.device_get(self.mix_weights)),
        }

    def _shortlist(self, carts: Carts, depth: int, allowed: np.ndarray) -> _Shortlist:
        """`network_best` lists `depth` items, if the catalogue has so many."""
        states = self.network.features(carts)
        best, normaliser = self.network.rank_normalised(states, min(depth, len(allowed)), allowed)
        normaliser = normaliser[:, None]
        best = Ranking(
            np.where(best.scores > mixer.ABSENT, best.items, NO_ITEM), best.scores - normaliser
        )
        latest = evidence.latest_items(carts)
        items = evidence.candidates(self.counts, latest, best.items[:, :_SUGGESTED])
        features = evidence.count_features(self.counts, latest, items)
        counted = mixer.predict(self.count_weights, features, _even_prior(items))
        learned = self.network.scores_of(states, items) - normaliser
        learned = np.where(items == NO_ITEM, mixer.ABSENT, learned)
        rest = np.log(np.maximum(1 - np.exp(learned).sum(axis=1, keepdims=True), 1e-6))
        learned = np.hstack([learned, rest])
        mixing = evidence.mixing_features(features, counted, learned)
        return _Shortlist(items, mixing, np.logaddexp(counted, learned), best, rest)

    def _rank(self, carts: Carts, k: int, allowed: np.ndarray) -> Ranking:
        # Deep enough to hold the best k other items, even if every candidate ranks above them.
        short = self._shortlist(carts, k + _SUGGESTED + evidence.COUNTED_CANDIDATES, allowed)
        mixed = mixer.predict(self.mix_weights, short.features, short.prior)
        others, scores = short.network_best
        listed = (others[:, :, None] == short.items[:, None, :]).any(axis=2)
        items = np.hstack([short.items, np.where(listed, NO_ITEM, others)])
        scores = np.hstack([mixed[:, :-1], scores - short.network_rest + mixed[:, -1:]])
        scores = np.where((items != NO_ITEM) & allowed[items], scores, -np.inf)
        order = np.lexsort((items, -scores), axis=1)[:, :k]
        items, scores = (np.take_along_axis(array, order, axis=1) for array in (items, scores))
        return Ranking(items, np.exp(scores.astype(float)))


def restore(arrays: Mapping[str, np.ndarray], settings: ModelSettings) -> HybridScorer:
    return HybridScorer(
        GRU.restore(within("network/", arrays), settings),
        PairCounts(**within("counts/", arrays)),
        jax.device_put(within("count_weights/", arrays)),
        jax.device_put(within("mix_weights/", arrays)),
    )


def _even_prior(items: np.ndarray) -> np.ndarray:
    prior = np.where(items == NO_ITEM, mixer.ABSENT, np.float32(_EVEN_PRIOR))
    return np.pad(prior, ((0, 0), (0, 1)))
