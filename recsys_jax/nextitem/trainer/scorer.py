"""Ranks items with a trained network, through a few compiled shapes whatever the carts."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from recsys_jax.engines import EXACT
from recsys_jax.errors import InputError
from recsys_jax.nextitem import networks
from recsys_jax.nextitem.carts import Carts, Ranking
from recsys_jax.nextitem.history import History
from recsys_jax.nextitem.networks import Params
from recsys_jax.nextitem.trainer import cart_features, catalogue
from recsys_jax.nextitem.trainer.forward import Forward

_CHUNKS_A_CALL, _CARTS_A_CHUNK = 64, 64
_CATALOGUE_SIZE = "catalogue_size"


def stored_catalogue_size(arrays: Mapping[str, np.ndarray]) -> int:
    """Version 1 of saved models has only networks with an output bias, and no such entry."""
    return int(arrays[_CATALOGUE_SIZE]) if _CATALOGUE_SIZE in arrays else len(arrays["output_bias"])


@dataclasses.dataclass(frozen=True, eq=False)
class NetworkScorer:
    forward: Forward
    params: Params
    history: History | None = None  # Of the fit that made it.

    @classmethod
    def from_arrays(cls, forward: Forward, arrays: Mapping[str, np.ndarray]) -> "NetworkScorer":
        wanted = traverse_util.flatten_dict(forward.variables["params"], sep="/")
        stored = {name: arrays[name] for name in arrays.keys() - {_CATALOGUE_SIZE}}
        shapes = [{name: one.shape for name, one in tree.items()} for tree in (wanted, stored)]
        if differing := sorted(dict(shapes[0].items() ^ shapes[1].items())):
            raise InputError(
                f"The saved weights do not fit {forward.name}: {differing[0]} differs. Give the "
                "same model as the one that was trained."
            )
        # NumPy's files hold a type such as bfloat16 as plain bytes.
        typed = {
            name: a.view(wanted[name].dtype) if a.dtype.kind == "V" else a
            for name, a in stored.items()
        }
        return cls(forward, jax.device_put(traverse_util.unflatten_dict(typed, sep="/")))

    def rank(self, carts: Carts, k: int, allowed: np.ndarray) -> Ranking:
        return self.rank_features(self.features(carts), k, allowed)

    def arrays(self) -> dict[str, np.ndarray]:
        named = traverse_util.flatten_dict(jax.device_get(self.params), sep="/")
        return named | {_CATALOGUE_SIZE: np.array(self.forward.catalogue_size)}

    def features(self, carts: Carts) -> np.ndarray:
        return cart_features.of_carts(self.forward, self.params, carts)

    def rank_features(self, features: np.ndarray, k: int, allowed: np.ndarray) -> Ranking:
        kernel = functools.partial(catalogue.best_items, allowed=allowed, k=k)
        return Ranking(*self._in_chunks(kernel, features))

    def rank_normalised(
        self, features: np.ndarray, k: int, allowed: np.ndarray
    ) -> tuple[Ranking, np.ndarray]:
        """Also the log of each cart's softmax normaliser."""
        kernel = functools.partial(catalogue.best_items, allowed=allowed, k=k, normalised=True)
        items, scores, normaliser = self._in_chunks(kernel, features)
        return Ranking(items, scores), normaliser

    def standing(self, carts: Carts, targets: np.ndarray) -> list[np.ndarray]:
        """Each target's cross entropy, and its rank."""
        return self._in_chunks(catalogue.standing, self.features(carts), targets)

    def scores_of(self, features: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The scores of `items` [carts, n] alone."""
        rows = self._host_table[items]
        return np.einsum("cnf,cf->cn", rows[..., :-1], features) + rows[..., -1]

    @functools.cached_property
    def _table(self) -> jax.Array:
        return _ranking_table(self.forward, self.params)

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


@functools.partial(jax.jit, static_argnums=0)
def _ranking_table(forward: Forward, params: Params) -> jax.Array:
    with jax.default_matmul_precision(EXACT):
        return catalogue.ranking_table(*networks.output_layer(forward.network, params))
