"""V-SKNN (Ludewig and Jannach, 2018) and STAN (Garg and others, 2019).

Both weigh a cart's items, find the training sessions most like it, and let those vote for their
items. In V-SKNN a vote counts for less the longer ago the cart took the shared item, as by default
in its authors' session-rec. STAN prefers newer sessions, and items near the shared one.

V-SKNN lacks session-rec's optional weights, such as an item's rarity. STAN counts age as a share of
the time that training covers, where its paper counts days, so that one default suits any data.
V-SKNN's weights were checked against github.com/rn5l/session-rec, and neither model against its
paper's own text. Both papers tune for each data set. The defaults here were chosen among a few, on
slices of the training files of Diginetica and Yoochoose 1/64.

Shapes: C carts, S training sessions (oldest first), V items, N neighbours of all carts together.
"""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np
from scipy import sparse

from recsys_jax.datasets.sessions import Sessions, ranges
from recsys_jax.monitor import prefixed, within
from recsys_jax.nextitem.carts import Carts, Ranking
from recsys_jax.nextitem.models import shortlists
from recsys_jax.nextitem.models.sparse_rows import (
    from_rows,
    largest,
    padded,
    row_of_entries,
    sparse_from_arrays,
    sparse_to_arrays,
)
from recsys_jax.nextitem.protocol import Demand, FitInputs, Model, Size
from recsys_jax.nextitem.settings import ModelSettings
from recsys_jax.options import Options, option, settings_of

_MOST_CARTS, _TABLE_ENTRIES = 128, 4_000_000
_TIE_BREAK, _UNVOTED = 1e-8, 1e-50  # Below float32's precision, and below its least value.
_NEAREST = "The similar sessions that vote."
_SAMPLE = "They are sought among so many of the newest sessions that share an item with the cart."


@dataclasses.dataclass(frozen=True, kw_only=True)
class VsknnConfig(Options):
    nearest: int = option(100, _NEAREST, at_least=1, at_most=10_000)
    sample: int = option(1000, _SAMPLE, at_least=1, at_most=100_000)
    decay: float = option(
        1.0,
        "A vote is divided by this power of n, where the session's latest shared item is the "
        "cart's n-th last.",
        at_least=0,
        at_most=8,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class StanConfig(Options):
    """Over each of the three spans, a weight falls by a factor of e."""

    nearest: int = option(500, _NEAREST, at_least=1, at_most=10_000)
    sample: int = option(5000, _SAMPLE, at_least=1, at_most=100_000)
    cart_span: float = option(2.0, "The paper's lambda 1, in places of the cart.", at_least=0.1)
    time_span: float = option(
        1.0, "The paper's lambda 2, as a share of the time that training covers.", at_least=0.02
    )
    session_span: float = option(
        2.0, "The paper's lambda 3, in places of a similar session.", at_least=0.1
    )


@dataclasses.dataclass(frozen=True, eq=False)
class NeighbourScorer:
    config: VsknnConfig | StanConfig
    places: sparse.csr_array  # [S, V]: where each item last stands in each session, from 1
    session_weights: np.ndarray  # [S]
    popularity: np.ndarray  # [V]: shares of the events. It settles ties, and fills a short list.

    def rank(self, carts: Carts, k: int, allowed: np.ndarray) -> Ranking:
        pieces = carts.pieces(int(np.clip(_TABLE_ENTRIES // len(allowed), 1, _MOST_CARTS)))
        return Ranking.concatenate(self._rank(piece, k, allowed) for piece in pieces)

    def arrays(self) -> dict[str, np.ndarray]:
        config = {name: np.array(value) for name, value in settings_of(self.config).items()}
        arrays = {"session_weights": self.session_weights, "popularity": self.popularity}
        return arrays | prefixed("config/", config) | sparse_to_arrays("places", self.places)

    def _rank(self, carts: Carts, k: int, allowed: np.ndarray) -> Ranking:
        votes = self._votes(carts)
        votes.data *= allowed[votes.indices]
        votes.eliminate_zeros()
        votes = votes[:, self._by_popularity].sorted_indices()  # The order in which ties end.
        standings, scores = padded(largest(votes, k), k)
        items = np.where(scores > 0, self._by_popularity[standings], standings)
        others = shortlists.unlisted(items, self._by_popularity, k, allowed)
        voted = scores * (1 + _TIE_BREAK * self.popularity[items])
        scores = np.hstack([voted, _UNVOTED * self.popularity[others]])
        return shortlists.best_of(np.hstack([items, others]), scores, k, allowed)

    def _votes(self, carts: Carts) -> sparse.csr_array:
        """[C, V]"""
        items = carts.items[ranges(carts.starts, carts.lengths)]
        in_cart = _last_places(Sessions.from_lengths(items, carts.lengths), len(self.popularity))
        nearest = self._nearest(in_cart, carts.lengths)
        held = self.places[nearest.indices]  # [N, V]
        if nearest.nnz:
            held.data = self._shares(held, row_of_entries(nearest), in_cart, carts.lengths)
        counts = np.diff(nearest.indptr)
        return from_rows(nearest.data, np.arange(nearest.nnz), counts, nearest.nnz) @ held

    def _shares(
        self,
        held: sparse.csr_array,
        cart_of: np.ndarray,
        in_cart: sparse.csr_array,
        lengths: np.ndarray,
    ) -> np.ndarray:
        """For each entry of `held` [N, V], how much of its neighbour's similarity the item gets."""
        neighbour = row_of_entries(held)
        in_own_cart = in_cart.toarray()[cart_of[neighbour], held.indices]
        latest = np.maximum.reduceat(in_own_cart, held.indptr[:-1])
        if isinstance(self.config, VsknnConfig):
            steps = (lengths[cart_of] - latest + 1).astype(np.float32)
            return (steps**-self.config.decay)[neighbour]
        shared = held.data[in_own_cart == latest[neighbour]]
        return np.exp(-np.abs(held.data - shared[neighbour]) / self.config.session_span)

    def _nearest(self, in_cart: sparse.csr_array, lengths: np.ndarray) -> sparse.csr_array:
        """[C, S]: the similarities of each cart's neighbours. Among equals, the newer is nearer."""
        weighted, length = in_cart.copy(), lengths[row_of_entries(in_cart)].astype(np.float32)
        if isinstance(self.config, StanConfig):
            weighted.data = np.exp((in_cart.data - length) / self.config.cart_span) / length**0.5
        else:
            weighted.data = in_cart.data / length
        shared = weighted @ self._newest_with
        shared = largest(shared, self.config.sample, by=shared.indices)
        shared.data *= self.session_weights[shared.indices]
        return largest(shared, self.config.nearest)

    @functools.cached_property
    def _newest_with(self) -> sparse.csr_array:
        """[V, S]. A cart's newest sessions are among the newest of each item that they share."""
        holding = sparse.csr_array(self.places.T)
        holding.data = np.ones_like(holding.data)
        return largest(holding, self.config.sample, by=holding.indices)

    @functools.cached_property
    def _by_popularity(self) -> np.ndarray:
        return np.argsort(-self.popularity, kind="stable")


def fit(default: VsknnConfig | StanConfig, inputs: FitInputs) -> NeighbourScorer:
    """Undated sessions count as the oldest. With no times at all, the given order stands in."""
    config, sessions, size = inputs.config or default, inputs.sessions, inputs.catalogue_size
    ages = _ages(inputs.times, len(sessions))
    oldest_first = np.argsort(-ages, kind="stable")
    weights = np.ones(len(sessions))
    if isinstance(config, StanConfig):
        weights = (np.exp(-ages / config.time_span) / np.sqrt(sessions.lengths))[oldest_first]
    return NeighbourScorer(
        config,
        _last_places(sessions.take(oldest_first), size),
        weights.astype(np.float32),
        sessions.item_counts(size) / len(sessions.items),
    )


def restore(arrays: Mapping[str, np.ndarray], settings: ModelSettings) -> NeighbourScorer:
    values = {name: value.item() for name, value in within("config/", arrays).items()}
    # A V-SKNN that was saved without a decay has none.
    config = StanConfig(**values) if "cart_span" in values else VsknnConfig(**{"decay": 0} | values)
    places = sparse_from_arrays("places", arrays)
    return NeighbourScorer(config, places, arrays["session_weights"], arrays["popularity"])


def _ages(times: np.ndarray | None, count: int) -> np.ndarray:
    """From 0 for the newest session to 1 for the oldest."""
    if times is None or np.isnan(times).all():
        return np.zeros(count)
    ages = np.nanmax(times) - times
    return np.nan_to_num(ages / (np.nanmax(ages) or 1), nan=1)


def _last_places(sessions: Sessions, size: int) -> sparse.csr_array:
    session = sessions.session_of_events()
    keys, from_end = np.unique((session * size + sessions.items)[::-1], return_index=True)
    row, item = np.divmod(keys, size)
    places = len(session) - from_end - sessions.offsets[row]
    return from_rows(places, item, np.bincount(row, minlength=len(sessions)), size)


def _demand(size: Size, settings: ModelSettings, loss: str) -> Demand:
    return Demand(0.05 + 3e-5 * size.targets, 2e8 + 100.0 * size.targets)


def _model(name: str, config: VsknnConfig | StanConfig) -> Model:
    fit_one = functools.partial(fit, config)
    return Model(name, fit_one, _demand, restore, config, stores_sessions=True, on_host=True)


VSKNN, STAN = _model("vsknn", VsknnConfig()), _model("stan", StanConfig())
