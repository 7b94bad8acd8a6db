"""A tally, made ready for describing carts: with each item's neighbours, and runs of three items.

Shapes: V items.
"""

import copy
import dataclasses
import functools
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from scipy import sparse

from recsys_jax.datasets.sessions import Sessions, ranges
from recsys_jax.monitor import prefixed, within
from recsys_jax.nextitem.models import sparse_rows
from recsys_jax.nextitem.models.counts.likeness import Likeness
from recsys_jax.nextitem.models.counts.tally import (
    AHEAD,
    BEHIND,
    FEW_ITEMS,
    NEXT,
    Tally,
    narrow,
    packed_keys,
    places_of,
    unpacked_keys,
)
from recsys_jax.nextitem.models.sparse_rows import NO_ITEM, sparse_from_arrays
from recsys_jax.options import Options, option, settings_of

_POPULARITY_POWER = 0.3  # A popular item is near everything, so its nearness is discounted.


@dataclasses.dataclass(frozen=True, kw_only=True)
class CountsConfig(Options):
    """The defaults serve all data."""

    window: int = option(
        6, "The most places apart at which two items count as a pair.", at_least=2, at_most=64
    )
    neighbours: int = option(100, "Neighbours kept for each item.", at_least=1, at_most=1000)
    reach: int = option(
        30, "Items through which a vote passes on to neighbours.", at_least=1, at_most=200
    )
    fading: float = option(
        0.75, "The weight of an item's vote against that of the next item.", above=0, at_most=1
    )
    candidates: int = option(96, "Items that the mixer scores for a cart.", at_least=8, at_most=512)
    mixer_units: int = option(32, "Hidden units of the mixer.", at_least=1, at_most=512)
    mixer_carts: int = option(
        50_000, "The most carts that the mixer learns from.", at_least=1, at_most=200_000
    )


@dataclasses.dataclass(frozen=True, eq=False)
class CountTables:
    config: CountsConfig
    tally: Tally
    neighbours: sparse.csr_array  # [V, V]: near in either order, the closest first
    followers: sparse.csr_array  # [V, V]: what comes soon after
    triple_keys: np.ndarray
    triples: np.ndarray
    likeness: Likeness | None = None

    @classmethod
    def of(
        cls,
        config: CountsConfig,
        tally: Tally,
        sessions: Sessions,
        likeness: Likeness | None = None,
    ) -> "CountTables":
        """`sessions` give the triples. The tally may have counted others too."""
        first = ranges(sessions.offsets[:-1], np.maximum(sessions.lengths - 2, 0))
        runs = (sessions.items[first + step] for step in range(3))
        keys, triples = np.unique(_triple_keys(*runs, size=len(tally.items)), return_counts=True)
        return cls._with_neighbours(config, tally, keys, triples, likeness)

    @classmethod
    def _with_neighbours(
        cls,
        config: CountsConfig,
        tally: Tally,
        triple_keys: np.ndarray,
        triples: np.ndarray,
        likeness: Likeness | None,
    ) -> "CountTables":
        """Saved models are opened through this too, so a change here changes their answers."""
        size, pairs = len(tally.items), tally.pairs
        a, b = np.divmod(tally.pair_keys, size)

        def strongest(weights: np.ndarray, most: int) -> sparse.csr_array:
            kept = np.flatnonzero((a != b) & (weights > 0))
            lengths = np.bincount(a[kept], minlength=size)
            everything = sparse_rows.from_rows(weights[kept], b[kept], lengths, size)
            return sparse_rows.normalised(sparse_rows.largest(everything, most, rough=True))

        discount = np.maximum(tally.items, 1) ** -_POPULARITY_POWER
        neighbours = strongest((pairs[AHEAD] + pairs[BEHIND]) * discount[b], config.neighbours)
        followers = strongest(2 * pairs[NEXT] + pairs[AHEAD], config.reach)
        triples = triples.astype(np.float32)
        return cls(config, tally, neighbours, followers, triple_keys, triples, likeness)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "CountTables":
        config = CountsConfig(**{name: v.item() for name, v in within("config/", arrays).items()})
        if "triple_keys" in arrays:  # Up to version 2 of saved models, nothing was packed.
            near = (sparse_from_arrays(name, arrays) for name in ("neighbours", "followers"))
            tally = Tally(**within("tally/", arrays))
            return cls(
                config, tally, next(near), next(near), arrays["triple_keys"], arrays["triples"]
            )
        described = within("likeness/", arrays)
        return cls._with_neighbours(
            config,
            Tally.unpacked(within("tally/", arrays)),
            unpacked_keys(within("triple_keys/", arrays)),
            arrays["triples"],
            Likeness.from_arrays(described) if described else None,
        )

    def arrays(self) -> dict[str, np.ndarray]:
        config = {name: np.array(value) for name, value in settings_of(self.config).items()}
        return {
            **prefixed("config/", config),
            **prefixed("tally/", self.tally.packed()),
            **prefixed("triple_keys/", packed_keys(self.triple_keys)),
            "triples": narrow(self.triples),
            **prefixed("likeness/", self.likeness.arrays() if self.likeness else {}),
        }

    def without_items(self, hidden: np.ndarray) -> "CountTables":
        """As if the items where `hidden` [V] is true had never sold."""
        tally, sold = self.tally, ~hidden
        kept = sold[tally.pair_keys // self.size] & sold[tally.pair_keys % self.size]
        counts = tally.items * sold, tally.repeats * sold, tally.fresh_items * sold
        tally = Tally(*counts, tally.pair_keys[kept], tally.pairs[:, kept])
        kept = sold[np.array(self._runs())].all(axis=0)
        triples = self.triple_keys[kept], self.triples[kept]
        return self._with_neighbours(self.config, tally, *triples, self.likeness)

    def _runs(self) -> list[np.ndarray]:
        return [items - 1 for items in np.unravel_index(self.triple_keys, (self.size + 1,) * 3)]

    def with_products(self, products: pa.Table) -> "CountTables":
        """As `Likeness.updated`. The further items have no counts."""
        likeness, size, old = (
            self.likeness and self.likeness.updated(products),
            len(products),
            self.size,
        )
        if size == old:
            same = copy.copy(self)  # It keeps what is cached.
            vars(same)["likeness"] = likeness
            return same
        keys = _triple_keys(*self._runs(), size=size)
        near = self.neighbours.copy(), self.followers.copy()
        for table in near:
            table.resize(size, size)
        return CountTables(
            self.config, self.tally.widened(size), *near, keys, self.triples, likeness
        )

    @property
    def size(self) -> int:
        return len(self.tally.items)

    @functools.cached_property
    def closest(self) -> sparse.csr_array:
        return sparse_rows.leading(self.neighbours, self.config.reach)

    @functools.cached_property
    def popularity(self) -> np.ndarray:
        """[V]: each item's share of the events, with fresh ones counting more. None is zero."""
        weight = self.tally.items.astype(float) + 4 * self.tally.fresh_items[-1] + 0.5
        return weight / weight.sum()

    @functools.cached_property
    def by_popularity(self) -> np.ndarray:
        return np.argsort(-self.popularity, kind="stable")

    @functools.cached_property
    def trends(self) -> np.ndarray:
        """[FRESH_SHARES, V]: the log of each item's fresh events over those of a steady item."""
        items, fresh = self.tally.items, self.tally.fresh_items
        steady = fresh.sum(axis=1, keepdims=True) / max(items.sum(), 1) * items
        return np.log((fresh + 0.5) / (steady + 0.5))

    def pair_counts(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """[KINDS, *b.shape]. They are zero where either item is `NO_ITEM`."""
        keys, is_pair = a.astype(np.int64) * self.size + b, (a != NO_ITEM) & (b != NO_ITEM)
        if self.size > FEW_ITEMS:
            return _look_up(self.tally.pair_keys, self.tally.pairs, keys) * is_pair
        places, counts = self._every_pair
        found = counts.take(places.take(keys, mode="clip") * is_pair, axis=0)
        return np.ascontiguousarray(np.moveaxis(found, -1, 0))

    @functools.cached_property
    def _every_pair(self) -> tuple[np.ndarray, np.ndarray]:
        """A pair's counts lie side by side here, since they are read together."""
        counts = np.ascontiguousarray(np.pad(self.tally.pairs, ((0, 0), (1, 0))).T)
        return places_of(self.tally.pair_keys, self.size), counts

    def triple_counts(self, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
        return _look_up(self.triple_keys, self.triples, _triple_keys(a, b, c, size=self.size))


def _triple_keys(*runs: np.ndarray, size: int) -> np.ndarray:
    """Distinct up to 2.6 million items. Beyond that they wrap around, and serve as a hash."""
    a, b, c = (items.astype(np.int64) + 1 for items in runs)
    return (a * (size + 1) + b) * (size + 1) + c


def _look_up(keys: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The entries of `values` [..., keys] for the `wanted` keys, and zero for those not there."""
    if not len(keys):
        return np.zeros(values.shape[:-1] + wanted.shape, values.dtype)
    positions = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return values.take(positions, axis=-1) * (keys[positions] == wanted)
