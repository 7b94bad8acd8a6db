"""The counting baselines: Markov walks and transitions, best sellers, and a customer's own."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np
from scipy import sparse

from recsys_jax.datasets.sessions import Sessions, ranges
from recsys_jax.nextitem.carts import LONGEST_CART, Carts, Ranking
from recsys_jax.nextitem.models import shortlists, sparse_rows
from recsys_jax.nextitem.past import NO_PAST, Past
from recsys_jax.nextitem.protocol import Demand, FitInputs, Model, Size
from recsys_jax.nextitem.settings import ModelSettings

WALKS, WALK_STEPS = 500, 2
_STARTS_AT_ONCE = 2048
_ENTRIES_AT_ONCE = 2_000_000
_TIE_BREAK = 1e-4  # Of one count: enough to order equal counts, too little to show in a score.


@dataclasses.dataclass(frozen=True, eq=False)
class CountScorer:
    """Sums the rows of `table` for the last `window` items. Popularity settles ties."""

    table: sparse.csr_array
    popularity: np.ndarray
    window: int

    def rank(self, carts: Carts, k: int, allowed: np.ndarray) -> Ranking:
        if self.window > 1:
            return self._rank_in_pieces(carts, k, allowed)
        # Only the last item matters, so each distinct one is ranked once.
        _, first, same = np.unique(carts.items[carts.stops - 1], True, True)
        items, scores = self._rank_in_pieces(carts.take(first), k, allowed)
        return Ranking(items[same], scores[same])

    def _rank_in_pieces(self, carts: Carts, k: int, allowed: np.ndarray) -> Ranking:
        widest = min(len(allowed), self._longest_row * min(self.window, carts.lengths.max())) + k
        pieces = carts.pieces(max(1, _ENTRIES_AT_ONCE // widest))
        return Ranking.concatenate(self._rank(piece, k, allowed) for piece in pieces)

    def arrays(self) -> dict[str, np.ndarray]:
        table = sparse_rows.sparse_to_arrays("table", self.table)
        return {**table, "popularity": self.popularity, "window": np.array(self.window)}

    @functools.cached_property
    def _longest_row(self) -> int:
        return int(np.diff(self.table.indptr).max())

    @functools.cached_property
    def _totals(self) -> np.ndarray:
        return self.table.sum(axis=1)

    @functools.cached_property
    def _least_popular_first(self) -> np.ndarray:
        return np.argsort(-self.popularity, kind="stable")[::-1]

    @functools.cached_property
    def _standing(self) -> np.ndarray:
        return np.argsort(self._least_popular_first)

    def _rank(self, carts: Carts, k: int, allowed: np.ndarray) -> Ranking:
        size, by_popularity = len(allowed), self._least_popular_first
        used = np.minimum(carts.lengths, self.window)
        # With indices of another type, SciPy would convert the whole table on every call.
        rows = np.repeat(np.arange(len(carts), dtype=self.table.indices.dtype), used)
        in_cart = carts.items[ranges(carts.stops - used, used)]
        summed = sparse_rows.count_pairs(rows, in_cart, (len(carts), size)) @ self.table
        row, item, count = _contenders(summed, k, allowed)
        # One integer orders by count and then by popularity, and still names its item.
        keys = count.astype(np.int64) * size + self._standing[item]
        keys = keys[np.lexsort((-keys, row))]
        place = np.arange(len(row)) - np.searchsorted(row, np.arange(len(carts)))[row]
        best = np.full((len(carts), k), -1, np.int64)
        best[row[place < k], place[place < k]] = keys[place < k]
        # The most popular items fill a short list, unless they are on it already.
        fill = np.flatnonzero(allowed[by_popularity])[-k:]
        row, place = np.nonzero((best >= 0) & (best % size >= fill[0]))
        listed = np.searchsorted(fill, best[row, place] % size)
        fill = np.tile(fill, (len(carts), 1))
        fill[row, listed] = -1
        best = np.sort(np.concatenate([best, fill], axis=1), axis=1)[:, : -k - 1 : -1]
        items = by_popularity[best % size]
        share = self.popularity[items] / self.popularity.sum()
        if not self.window:
            return Ranking(items, share)
        totals = np.maximum(np.bincount(rows, self._totals[in_cart], len(carts)), 1)[:, None]
        return Ranking(items, (best // size + _TIE_BREAK * share) / totals)


@dataclasses.dataclass(frozen=True, eq=False)
class MostBought:
    """The items in most of the customer's orders, and then the best sellers.

    Of equals the one that was bought first leads. Ties are common, and on Ta-Feng this baseline is
    stronger with the better seller first.
    """

    popularity: np.ndarray
    past: Past = NO_PAST

    def rank(self, carts: Carts, k: int, allowed: np.ndarray) -> Ranking:
        orders, size = self.past.orders, len(allowed)
        spans = orders.offsets[np.array(self.past.before(carts))]
        (starts, stops), same = np.unique(spans, return_inverse=True, axis=1)
        keys = np.arange(len(starts)).repeat(stops - starts) * size
        keys += orders.items[ranges(starts, stops - starts)]
        keys, places, counts = np.unique(keys, return_index=True, return_counts=True)
        row, item = np.divmod(keys, size)
        order = np.lexsort((places, -counts, ~allowed[item], row))
        rows = sparse_rows.from_rows(
            counts[order], item[order], np.bincount(row, minlength=len(starts)), size
        )
        own, counted = sparse_rows.padded(sparse_rows.leading(rows, k), k)
        others = shortlists.unlisted(own, np.argsort(-self.popularity, kind="stable"), k, allowed)
        shares = self.popularity[others] / (self.popularity.sum() + 1)
        scores = np.hstack([counted + _TIE_BREAK / np.arange(1, k + 1), shares])
        best = shortlists.best_of(np.hstack([own, others]), scores, k, allowed)
        return Ranking(best.items[same.ravel()], best.scores[same.ravel()])

    def arrays(self) -> dict[str, np.ndarray]:
        return {"popularity": self.popularity}


def _contenders(
    counts: sparse.csr_array, k: int, allowed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, item and count of a few allowed entries, among which are each row's best `k`.

    A row is cut into 2k parts. At least k entries reach the k-th largest of the parts' maxima.
    """
    data = counts.data if allowed.all() else counts.data * allowed[counts.indices]
    entries, parts = np.diff(counts.indptr).astype(np.int64), 2 * k
    floor = np.ones(len(entries), data.dtype)
    if len(long := np.flatnonzero(entries > parts)):
        cuts = counts.indptr[long, None] + entries[long, None] * np.arange(parts + 1) // parts
        maxima = np.maximum.reduceat(np.append(data, data[:1]), cuts.ravel()).reshape(cuts.shape)
        floor[long] = np.maximum(np.sort(maxima[:, :parts], axis=1)[:, -k], 1)
    kept = np.flatnonzero(data >= np.repeat(floor, entries))
    return np.searchsorted(counts.indptr, kept, "right") - 1, counts.indices[kept], data[kept]


def restore(arrays: Mapping[str, np.ndarray], settings: ModelSettings) -> CountScorer:
    table = sparse_rows.sparse_from_arrays("table", arrays)
    return CountScorer(table, arrays["popularity"], int(arrays["window"]))


def fit_popularity(inputs: FitInputs) -> CountScorer:
    size = inputs.catalogue_size
    nothing = sparse.csr_array((size, size), dtype=np.int32)
    return CountScorer(nothing, inputs.sessions.item_counts(size), window=0)


def fit_markov_last(inputs: FitInputs) -> CountScorer:
    table = transition_counts(inputs.sessions, inputs.catalogue_size)
    return dataclasses.replace(fit_popularity(inputs), table=table, window=1)


def fit_markov(inputs: FitInputs) -> CountScorer:
    """The walks from each item are drawn once, so a cart always gets the same answer."""
    transitions = transition_counts(inputs.sessions, inputs.catalogue_size)
    table = walk_visits(transitions, np.random.default_rng(inputs.seed))
    return dataclasses.replace(fit_popularity(inputs), table=table, window=LONGEST_CART)


def transition_counts(sessions: Sessions, catalogue_size: int) -> sparse.csr_array:
    """Entry (a, b) is how often b comes directly after a, within a session."""
    first, _ = sessions.pairs(1)
    shape = (catalogue_size, catalogue_size)
    return sparse_rows.count_pairs(sessions.items[first], sessions.items[first + 1], shape)


def walk_visits(
    transitions: sparse.csr_array, rng: np.random.Generator, walks: int = WALKS
) -> sparse.csr_array:
    """Entry (a, b) is how often the walks from a stepped on b. A walk ends at a dead end."""
    size = transitions.shape[0]
    successors = np.repeat(transitions.indices, transitions.data)
    choices = transitions.sum(axis=1)
    first_choice = np.cumsum(choices) - choices
    blocks = []
    for first in range(0, size, _STARTS_AT_ONCE):
        starts = min(_STARTS_AT_ONCE, size - first)
        row = np.repeat(np.arange(starts, dtype=np.int32), walks)
        at, rows, visited = row + first, [], []
        for _ in range(WALK_STEPS):
            going = choices[at] > 0
            row, at = row[going], at[going]
            at = successors[first_choice[at] + (rng.random(len(at)) * choices[at]).astype(int)]
            rows.append(row)
            visited.append(at)
        pairs = np.concatenate(rows), np.concatenate(visited)
        counted = sparse_rows.count_pairs(*pairs, (starts, size))
        blocks.append(counted.copy())  # The copy frees the duplicates.
    return sparse.vstack(blocks, format="csr")


def _walking_demand(size: Size, settings: ModelSettings, loss: str) -> Demand:
    visited = min(size.items, 1000, 1 + (size.targets / size.items) ** 2)
    memory = 2e8 + 60.0 * size.targets + 16 * size.items * visited
    return Demand(5e-5 * size.items + 3e-6 * size.targets, memory)


MARKOV = Model("markov", fit_markov, _walking_demand, restore, on_host=True)
MARKOV_LAST = Model("markov_last", fit_markov_last, restore=restore, on_host=True)
MOST_BOUGHT = Model(
    "most_bought",
    lambda inputs: MostBought(fit_popularity(inputs).popularity, Past.of_fit(inputs)),
    restore=lambda arrays, settings: MostBought(arrays["popularity"]),
    uses_customers=True,
    on_host=True,
)
POPULARITY = Model("popularity", fit_popularity, restore=restore, on_host=True)
