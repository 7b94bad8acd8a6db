"""What a hybrid that release 0.1 saved needs to recommend as it did. Nothing is fitted here.

A cart's candidates are the GRU's best items, the cart's own, and their neighbours in the counts.
They get learned probabilities. All other items share what is left, in the GRU's proportions, so
the result is a distribution over the whole catalogue.

Shapes: C carts, M candidates a cart, D features, V items, P distinct ordered pairs.
"""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from recsys_jax.engines import EXACT
from recsys_jax.monitor import prefixed, within
from recsys_jax.nextitem.carts import Carts, Ranking
from recsys_jax.nextitem.models import gru
from recsys_jax.nextitem.models.counts.mixer import ABSENT, Weights
from recsys_jax.nextitem.models.shortlists import best_of
from recsys_jax.nextitem.models.sparse_rows import NO_ITEM
from recsys_jax.nextitem.settings import ModelSettings
from recsys_jax.nextitem.trainer import jobs
from recsys_jax.nextitem.trainer.scorer import NetworkScorer

NEIGHBOURS = 20
_NEIGHBOURS_BY_AGE = (NEIGHBOURS, 10, 6)  # Of the last item, the one before, and so on.
_REPEATS = 8
_DETAILED, _SUMMED = 3, 8  # The latest items have features of their own, and more share some.
_FADING = (0.85 ** np.arange(_SUMMED)[:, None]).astype(np.float32)
_REMEMBERED = 32
# The last item's count, the cart's length, is last, is in the cart, and the candidate's count.
_FOR_MIXING = [0, 2, 7, 9, 14]
COUNTED_CANDIDATES = sum(_NEIGHBOURS_BY_AGE) + _REPEATS
_CARTS_A_CALL = 512
_SUGGESTED = 12
_CARTS_AT_ONCE = 4096
_EVEN_PRIOR = -4.0  # A candidate's logit, against 0 for all other items together.


class PairCounts(NamedTuple):
    items: np.ndarray  # [V]: events
    repeats: np.ndarray  # [V]: events that repeat one of the six before them
    pair_keys: np.ndarray  # [P]: a * V + b, ascending
    pairs: np.ndarray  # [P + 1, 4]: next, after next, previous and near; the last row is zero
    triple_keys: np.ndarray  # (row of the pair a, b) * V + c, ascending
    triples: np.ndarray  # with a last zero too
    neighbours: np.ndarray  # [V, NEIGHBOURS], closest first, padded with `NO_ITEM`

    def pair_rows(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Rows of `pairs`. `NO_ITEM` on either side gives the row of zeros."""
        keys = np.where((a < 0) | (b < 0), -1, a.astype(np.int64) * len(self.items) + b)
        return _find(self.pair_keys, keys)

    def triple_counts(self, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
        keys = np.where(c < 0, -1, self.pair_rows(a, b) * len(self.items) + c)
        return self.triples[_find(self.triple_keys, keys)]


def _find(ascending: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each key's position, or the position after the last."""
    if not len(ascending):
        return np.zeros(keys.shape, np.int64)
    positions = np.minimum(np.searchsorted(ascending, keys), len(ascending) - 1)
    return np.where(ascending[positions] == keys, positions, len(ascending))


def latest_items(carts: Carts) -> np.ndarray:
    """[C, remembered], the last item first, padded with `NO_ITEM`."""
    ages = np.arange(np.clip(carts.lengths.max(), _SUMMED, _REMEMBERED))
    positions = carts.stops[:, None] - 1 - ages
    inside = positions >= carts.starts[:, None]
    return np.where(inside, carts.items[np.maximum(positions, 0)], NO_ITEM)


def candidates(counts: PairCounts, latest: np.ndarray, suggested: np.ndarray) -> np.ndarray:
    """[C, M]: `suggested`, the latest items and their neighbours, each once, and `NO_ITEM`."""
    neighbours = [
        np.where(latest[:, age, None] == NO_ITEM, NO_ITEM, counts.neighbours[latest[:, age], :most])
        for age, most in enumerate(_NEIGHBOURS_BY_AGE)
    ]
    found = np.sort(np.hstack([suggested, latest[:, :_REPEATS], *neighbours]), axis=1)
    return np.where(np.diff(found, axis=1, prepend=NO_ITEM) > 0, found, NO_ITEM)


def count_features(counts: PairCounts, latest: np.ndarray, found: np.ndarray) -> np.ndarray:
    """[C, M, D], each of about unit size. Rows of `NO_ITEM` are zero."""
    cart, place = np.nonzero(found != NO_ITEM)
    item, before = found[cart, place], latest[cart]
    columns = [
        *(column[cart] for column in _context(counts, latest)),
        *_repetition(counts, before, item),
        *_transitions(counts, before, item),
    ]
    features = np.zeros((*found.shape, len(columns)), np.float32)
    features[cart, place] = np.array(columns, np.float32).T
    return features


def mixing_features(features: np.ndarray, counted: np.ndarray, learned: np.ndarray) -> np.ndarray:
    """The two parts' log probabilities [C, M + 1], and a few features that say which to trust."""
    opinions = [1.5 + 0.4 * np.maximum(part[:, :-1], -12) for part in (counted, learned)]
    doubts = [
        np.broadcast_to(np.exp(part[:, -1:]), opinions[0].shape) for part in (counted, learned)
    ]
    return np.dstack([*opinions, *doubts, features[:, :, _FOR_MIXING]])


def _size(count: np.ndarray) -> np.ndarray:
    return 0.5 * np.log1p(count)


def _share(share: np.ndarray) -> np.ndarray:
    return 0.25 * np.log1p(200 * share)


def _transitions(counts: PairCounts, before: np.ndarray, item: np.ndarray) -> list[np.ndarray]:
    """The arrays of counts are [age, candidate]."""
    own, earlier = counts.items[item], before[:, :_SUMMED].T
    present, rows = earlier != NO_ITEM, np.full(earlier.shape, -1)
    rows[present] = counts.pair_rows(earlier[present], item[present.nonzero()[1]])
    following, after_next, previous, near = counts.pairs[rows].transpose(2, 0, 1)
    seen = counts.items[earlier] + 1
    cosine = near / np.sqrt(seen * (own + 1))
    summed = (_FADING * np.array([near / seen, cosine, near > 0])).sum(axis=1)
    columns = [_size(own)]
    for age in range(_DETAILED):
        direct = (after_next if age else following)[age]
        columns += [_size(direct), _share(direct / seen[age])]
        columns += [_size(near[age]), _share(cosine[age])]
        if age == 0:
            columns += [_size(previous[0]), _size(after_next[0]), _share(near[0] / seen[0])]
        if age == 1:
            columns += [_size(following[1])]
    triples = counts.triple_counts(before[:, 1], before[:, 0], item)
    return [*columns, _size(triples), _share(summed[0]), _share(summed[1]), 0.5 * summed[2]]


def _repetition(counts: PairCounts, before: np.ndarray, item: np.ndarray) -> list[np.ndarray]:
    same = before == item[:, None]
    times = same.sum(axis=1)
    recency = (times > 0) / np.sqrt(1 + same.argmax(axis=1))
    followed_last = (same[:, :-1] & (before[:, 1:] == before[:, :1])).any(axis=1)
    habit = (counts.repeats[item] + 0.2) / (counts.items[item] + 2)
    return [same[:, 0], same[:, 1], times > 0, np.log1p(times), recency, followed_last, 2 * habit]


def _context(counts: PairCounts, latest: np.ndarray) -> list[np.ndarray]:
    present = latest != NO_ITEM
    length = present.sum(axis=1)
    ordered = np.sort(latest, axis=1)
    distinct = (np.diff(ordered, axis=1, prepend=NO_ITEM) > 0).sum(axis=1)
    seen = np.where(present, counts.items[latest], 0)
    last_step = counts.pairs[counts.pair_rows(latest[:, 1], latest[:, 0]), 0]
    return [
        _size(seen[:, 0]),
        _size(seen[:, 1]),
        _size(length - 1),
        length == 1,
        2 - 2 * distinct / length,
        (latest[:, 1:] == latest[:, :1]).any(axis=1),
        _share(last_step / (seen[:, 1] + 1)),
    ]


def log_probabilities(weights: Weights, features: jax.Array, prior: jax.Array) -> jax.Array:
    """[M + 1] for one cart."""
    with jax.default_matmul_precision(EXACT):
        hidden = jax.nn.relu(features @ weights["hidden"] + weights["hidden_bias"])
        shift = hidden @ weights["output"] + features @ weights["linear"] + weights["bias"]
    return jax.nn.log_softmax(prior + jnp.append(shift, 0))


_for_carts = jax.jit(jax.vmap(log_probabilities, (None, 0, 0)))


def predict(weights: Weights, features: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """[C, M + 1], through two compiled shapes: one for a lone cart, and one for many."""
    size = 1 if len(features) == 1 else _CARTS_A_CALL
    parts = []
    for start in range(0, len(features), size):
        chosen = np.minimum(np.arange(start, start + size), len(features) - 1)
        parts.append(_for_carts(weights, features[chosen], prior[chosen]))
    return np.concatenate(parts)[: len(features)]


class _MixingInputs(NamedTuple):
    items: np.ndarray  # [C, M]
    features: np.ndarray  # [C, M, D], for the second mixer
    prior: np.ndarray  # [C, M + 1]
    network_best: Ranking  # With log probabilities as scores.
    network_rest: np.ndarray  # [C, 1]: the log of the GRU's probability for all other items


@dataclasses.dataclass(frozen=True, eq=False)
class FirstHybridScorer:
    network: NetworkScorer
    counts: PairCounts
    count_weights: Weights
    mix_weights: Weights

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

    def _shortlist(self, carts: Carts, depth: int, allowed: np.ndarray) -> _MixingInputs:
        """`network_best` lists `depth` items, if the catalogue has so many."""
        states = self.network.features(carts)
        best, normaliser = self.network.rank_normalised(states, min(depth, len(allowed)), allowed)
        normaliser = normaliser[:, None]
        best = Ranking(
            np.where(best.scores > ABSENT, best.items, NO_ITEM), best.scores - normaliser
        )
        latest = latest_items(carts)
        items = candidates(self.counts, latest, best.items[:, :_SUGGESTED])
        features = count_features(self.counts, latest, items)
        counted = predict(self.count_weights, features, _even_prior(items))
        learned = self.network.scores_of(states, items) - normaliser
        learned = np.where(items == NO_ITEM, ABSENT, learned)
        rest = np.log(np.maximum(1 - np.exp(learned).sum(axis=1, keepdims=True), 1e-6))
        learned = np.hstack([learned, rest])
        mixing = mixing_features(features, counted, learned)
        return _MixingInputs(items, mixing, np.logaddexp(counted, learned), best, rest)

    def _rank(self, carts: Carts, k: int, allowed: np.ndarray) -> Ranking:
        # Deep enough to hold the best k other items, even if every candidate ranks above them.
        short = self._shortlist(carts, k + _SUGGESTED + COUNTED_CANDIDATES, allowed)
        mixed = predict(self.mix_weights, short.features, short.prior)
        others, scores = short.network_best
        listed = (others[:, :, None] == short.items[:, None, :]).any(axis=2)
        items = np.hstack([short.items, np.where(listed, NO_ITEM, others)])
        scores = np.hstack([mixed[:, :-1], scores - short.network_rest + mixed[:, -1:]])
        items, scores = best_of(items, scores, k, allowed)
        return Ranking(items, np.exp(scores.astype(float)))


def restore(arrays: Mapping[str, np.ndarray], settings: ModelSettings) -> FirstHybridScorer:
    return FirstHybridScorer(
        jobs.restore(gru.RECIPE, within("network/", arrays), settings),
        PairCounts(**within("counts/", arrays)),
        jax.device_put(within("count_weights/", arrays)),
        jax.device_put(within("mix_weights/", arrays)),
    )


def _even_prior(items: np.ndarray) -> np.ndarray:
    prior = np.where(items == NO_ITEM, ABSENT, np.float32(_EVEN_PRIOR))
    return np.pad(prior, ((0, 0), (0, 1)))
