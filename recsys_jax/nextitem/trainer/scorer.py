"""Ranks items with a trained network, through a few compiled shapes whatever the carts.

Ranking is exact, a chunk of carts at a time. Shapes: N chunks of C carts, V items, F features.
In the scores items come first, as the products are faster that way.
"""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from recsys_jax.datasets.sessions import Sessions
from recsys_jax.engines import EXACT
from recsys_jax.errors import InputError
from recsys_jax.nextitem import kernels, networks
from recsys_jax.nextitem.carts import Carts, Ranking
from recsys_jax.nextitem.networks import Params
from recsys_jax.nextitem.trainer import cart_features
from recsys_jax.nextitem.trainer.checks import CheckedNetwork
from recsys_jax.nextitem.trainer.stopping import History

_CHUNKS_A_CALL, _CARTS_A_CHUNK = 64, 64
_CATALOGUE_SIZE = "catalogue_size"
_BLOCK = 32  # Tables are padded to whole blocks, which a fast top-k can rely on.
# It goes into a product, where a TPU rounds to bfloat16. The lowest float32 would become infinite.
_BARRED = -1e32


def stored_catalogue_size(arrays: Mapping[str, np.ndarray]) -> int:
    """Version 1 of saved models has only networks with an output bias, and no such entry."""
    return int(arrays[_CATALOGUE_SIZE]) if _CATALOGUE_SIZE in arrays else len(arrays["output_bias"])


def _of_unscaled_sasrec(stored: dict[str, np.ndarray], wanted: Mapping[str, Any]) -> dict:
    """The weights that make today's `SasRec` compute what one without attention biases did.

    That one did not scale its embeddings either. Each layer normalises what it reads, so it is
    enough to scale all else that is added to them. The network may be part of a user's own.
    """
    changed: dict[str, np.ndarray] = {}
    for name in wanted.keys() - stored.keys():
        found = re.fullmatch(r"((.*)layers_\d+/)attention/bias", name)
        if not found:
            continue
        scaled = f"{found[2]}positions", f"{found[1]}outer/kernel", f"{found[1]}outer/bias"
        if {*scaled, attention := f"{found[1]}attention/kernel"} <= stored.keys():
            width = len(stored[attention])
            changed |= {one: stored[one] * width**0.5 for one in scaled}
            changed[attention] = stored[attention].copy()
            changed[attention][:, 2 * width :] *= width**0.5  # The values.
            changed[name] = np.zeros_like(stored[attention][0])
    return changed


@dataclasses.dataclass(frozen=True, eq=False)
class NetworkScorer:
    checked: CheckedNetwork
    params: Params
    history: History | None = None  # Of the fit that made it.

    @classmethod
    def from_arrays(
        cls, checked: CheckedNetwork, arrays: Mapping[str, np.ndarray]
    ) -> "NetworkScorer":
        wanted = traverse_util.flatten_dict(checked.variables["params"], sep="/")
        stored = {name: arrays[name] for name in arrays.keys() - {_CATALOGUE_SIZE}}
        stored |= _of_unscaled_sasrec(stored, wanted)
        shapes = [{name: one.shape for name, one in tree.items()} for tree in (wanted, stored)]
        if differing := sorted(dict(shapes[0].items() ^ shapes[1].items())):
            raise InputError(
                f"The saved weights do not fit {checked.name}: {differing[0]} differs. Give the "
                "same model as the one that was trained."
            )
        # NumPy's files hold a type such as bfloat16 as plain bytes.
        typed = {
            name: a.view(wanted[name].dtype) if a.dtype.kind == "V" else a
            for name, a in stored.items()
        }
        return cls(checked, jax.device_put(traverse_util.unflatten_dict(typed, sep="/")))

    @property
    def network(self) -> nn.Module:
        """With `params`, it is what `nextitem.scores` takes."""
        return self.checked.network

    def rank(self, carts: Carts, k: int, allowed: np.ndarray) -> Ranking:
        return self.rank_features(self.features(carts), k, allowed)

    def arrays(self) -> dict[str, np.ndarray]:
        named = traverse_util.flatten_dict(jax.device_get(self.params), sep="/")
        return named | {_CATALOGUE_SIZE: np.array(self.checked.catalogue_size)}

    def features(self, carts: Carts) -> np.ndarray:
        return cart_features.of_carts(self.checked, self.params, carts)

    def rank_features(self, features: np.ndarray, k: int, allowed: np.ndarray) -> Ranking:
        return Ranking(*self._best(features, k, allowed, normalised=False))

    def rank_normalised(
        self, features: np.ndarray, k: int, allowed: np.ndarray
    ) -> tuple[Ranking, np.ndarray]:
        """Also the log of each cart's softmax normaliser."""
        items, scores, normaliser = self._best(features, k, allowed, normalised=True)
        return Ranking(items, scores), normaliser

    def judge(self, held_out: Sessions) -> tuple[float, float]:
        """Mean cross entropy, and mean discounted gain 1 / log2(1 + rank) with no cut-off."""
        carts = Carts.before_targets(held_out)
        loss, ranks = self._in_chunks(standing, self.features(carts), carts.items[carts.stops])
        return float(loss.mean()), float((1 / np.log2(1 + np.maximum(ranks, 1))).mean())

    def scores_of(self, features: np.ndarray, items: np.ndarray) -> np.ndarray:
        """The scores of `items` [carts, n] alone."""
        rows = self._host_table[items]
        return np.einsum("cnf,cf->cn", rows[..., :-1], features) + rows[..., -1]

    @functools.cached_property
    def _table(self) -> jax.Array:
        return ranking_table(self.checked, self.params)

    @functools.cached_property
    def _host_table(self) -> np.ndarray:
        return np.asarray(self._table)

    def _best(self, features: np.ndarray, k: int, allowed: np.ndarray, normalised: bool) -> list:
        how = {"k": k, "top_k": kernels.for_ranking().top_k, "normalised": normalised}
        return self._in_chunks(functools.partial(best_items, allowed=allowed, **how), features)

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
def ranking_table(checked: CheckedNetwork, params: Params) -> jax.Array:
    """[V, F + 1] in whole blocks, with the bias as its last column."""
    with jax.default_matmul_precision(EXACT):
        table, bias = networks.output_layer(checked.network, params)
    spare = -len(table) % _BLOCK
    bias = jnp.pad(bias.astype(jnp.float32), (0, spare), constant_values=_BARRED)
    return jnp.column_stack([jnp.pad(table, ((0, spare), (0, 0))), bias])


def _scores(table: jax.Array, features: jax.Array) -> jax.Array:
    features = jnp.pad(features, ((0, 0), (0, 1)), constant_values=1)
    return jnp.matmul(table, features.T, precision=EXACT)


def _normaliser(scores: jax.Array) -> jax.Array:
    if scores.shape[1] == 1:  # XLA's CPU code vectorises across columns, and one has none to spare.
        scores = jax.nn.logsumexp(scores.reshape(-1, _BLOCK), axis=0)[:, None]
    return jax.nn.logsumexp(scores, axis=0)


def _for_chunks(function: Callable[..., tuple], chunks: jax.Array, *stacked: jax.Array) -> tuple:
    """`lax.map` over the first `chunks` entries only, which is a run-time number."""
    if len(stacked[0]) == 1:  # A loop would take as long as a lone cart's ranking.
        return tuple(result[None] for result in function(*(array[0] for array in stacked)))

    def one(index: jax.Array, found: tuple) -> tuple:
        results = function(*(array[index] for array in stacked))
        return tuple(all_.at[index].set(new) for all_, new in zip(found, results, strict=True))

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(jax.vmap(function), *stacked))
    return jax.lax.fori_loop(0, chunks, one, blank)


@functools.partial(jax.jit, static_argnames=("k", "top_k", "normalised"))
def best_items(
    table: jax.Array,
    chunks: jax.Array,
    features: jax.Array,
    allowed: jax.Array,
    k: int,
    top_k: Callable,
    normalised: bool = False,
) -> tuple[jax.Array, ...]:
    """The best allowed items and their scores [N, C, k], for `features` [N, C, F].

    If `normalised`, also the log of each cart's softmax normaliser, over all items.
    """
    allowed = jnp.pad(allowed, (0, len(table) - len(allowed)))
    # Barring through the bias copies the table once, and spares every chunk a pass.
    through_bias = features.shape[1] > 1 and not normalised
    if through_bias:
        table = table.at[:, -1].set(jnp.where(allowed, table[:, -1], _BARRED))

    def rank(features: jax.Array) -> tuple:
        scores = _scores(table, features)
        best = top_k(scores if through_bias else jnp.where(allowed[:, None], scores, _BARRED), k)
        return (*best, _normaliser(scores)) if normalised else best

    return _for_chunks(rank, chunks, features)


@jax.jit
def standing(
    table: jax.Array, chunks: jax.Array, features: jax.Array, items: jax.Array
) -> tuple[jax.Array, ...]:
    """The cross entropy and the rank of each cart's one item in `items` [N, C]."""

    def measure(features: jax.Array, items: jax.Array) -> tuple:
        scores = _scores(table, features)
        own = scores[items, jnp.arange(len(items))]
        ranks = (scores >= own).astype(scores.dtype).sum(axis=0)
        return jax.nn.logsumexp(scores, axis=0) - own, ranks

    return _for_chunks(measure, chunks, features, items)
