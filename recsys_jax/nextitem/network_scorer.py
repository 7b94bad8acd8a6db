"""Ranks items with a trained network, through a few compiled shapes whatever the carts."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from recsys_jax.nextitem import ranking
from recsys_jax.nextitem.carts import Carts, Ranking
from recsys_jax.nextitem.network import Network, Params
from recsys_jax.nextitem.packing import Lanes, pack_carts
from recsys_jax.nextitem.steps import PRECISION

_LANES = 32
_CHUNKS_A_CALL, _CARTS_A_CHUNK = 64, 64


@functools.partial(jax.jit, static_argnums=0)
def lane_features(network: Network, params: Params, lanes: Lanes) -> jax.Array:
    with jax.default_matmul_precision(PRECISION):
        return network.features(params, lanes)


@dataclasses.dataclass(frozen=True, eq=False)
class NetworkScorer:
    network: Network
    params: Params

    def rank(self, carts: Carts, k: int, allowed: np.ndarray) -> Ranking:
        return self.rank_features(self.features(carts), k, allowed)

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(value) for name, value in self.params.items()}

    def features(self, carts: Carts) -> np.ndarray:
        grids, positions = pack_carts(carts, 1 if len(carts) == 1 else _LANES)
        stacked = [lane_features(self.network, self.params, lanes) for lanes in grids]
        return np.concatenate(stacked)[positions]

    def rank_features(self, features: np.ndarray, k: int, allowed: np.ndarray) -> Ranking:
        kernel = functools.partial(ranking.best_items, allowed=allowed, k=k)
        return Ranking(*self._in_chunks(kernel, features))

    def rank_normalised(
        self, features: np.ndarray, k: int, allowed: np.ndarray
    ) -> tuple[Ranking, np.ndarray]:
        """Also the log of each cart's softmax normaliser."""
        kernel = functools.partial(ranking.best_items, allowed=allowed, k=k, normalised=True)
        items, scores, normaliser = self._in_chunks(kernel, features)
        return Ranking(items, scores), normaliser

    def standing(self, carts: Carts, targets: np.ndarray) -> list[np.ndarray]:
        """Each target's cross entropy, and its rank."""
        return self._in_chunks(ranking.standing, self.features(carts), targets)

    def scores_of(self, features: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The scores of `items` [carts, n] alone."""
        rows = self._host_table[items]
        return np.einsum("cnf,cf->cn", rows[..., :-1], features) + rows[..., -1]

    @functools.cached_property
    def _table(self) -> jax.Array:
        return ranking.ranking_table(*self.network.output_layer(self.params))

    @functools.cached_property
    def _host_table(self) -> np.ndarray:
        return np.asarray(self._table)

    def _in_chunks(self, kernel: Callable[..., Any], *per_cart: np.ndarray) -> list[np.ndarray]:
        count = len(per_cart[0])
        shape = (1, 1) if count == 1 else (_CHUNKS_A_CALL, _CARTS_A_CHUNK)
        size, parts = shape[0] * shape[1], []
        for start in range(0, count, size):
            padded = (_padded(array[start : start + size], shape) for array in per_cart)
            chunks = -(-min(size, count - start) // shape[1])
            parts.append(kernel(self._table, chunks, *padded))
        stacked = (np.concatenate(one) for one in zip(*parts, strict=True))
        return [array.reshape(-1, *array.shape[2:])[:count] for array in stacked]


def _padded(array: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    padded = np.zeros((shape[0] * shape[1], *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded.reshape(*shape, *array.shape[1:])
