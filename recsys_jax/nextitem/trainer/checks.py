"""A network as the trainer holds it, and what the trainer requires of a user's own."""

import dataclasses
import functools
import inspect

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from recsys_jax.engines import EXACT
from recsys_jax.errors import InputError
from recsys_jax.nextitem import networks
from recsys_jax.nextitem.networks import Params

_TOLERANCE = 1e-4  # Of the largest feature.


@dataclasses.dataclass(frozen=True, eq=False)
class CheckedNetwork:
    """It is hashed by identity, so that a module may hold arrays and still be compiled once."""

    name: str
    network: nn.Module
    catalogue_size: int

    @functools.cached_property
    def is_recurrent(self) -> bool:
        """Whether it lets the trainer run its recurrence, so that sessions can lie end to end."""
        return "recur" in inspect.signature(type(self.network).__call__).parameters

    @property
    def longest_cart(self) -> int | None:
        return None if self.is_recurrent else networks.longest_cart(self.network)

    @functools.cached_property
    def variables(self) -> dict:
        """Their shapes."""
        init = functools.partial(networks.initial_variables, self.network)
        return jax.eval_shape(init, jax.random.key(0))

    @functools.cached_property
    def takes_any_length(self) -> bool:
        """False if its weights or its output depend on the length, which must then stay fixed."""
        params, items = self._probe()
        short = items[: max(1, len(items) // 3)]
        try:
            found, whole = (_features(self, params, one[None], None)[0] for one in (short, items))
        except Exception:  # Whatever a user's module raises on shapes that it does not expect.
            return False
        return not _differs(found, whole[: len(short)]).any()

    @functools.cached_property
    def trainable(self) -> "CheckedNetwork":
        """Itself, unless training it would fail or give a false accuracy."""
        if others := sorted(self.variables.keys() - {"params"}):
            raise InputError(
                f"{self.name} keeps state besides its parameters ({', '.join(others)}), which "
                "training does not update. Use LayerNorm in place of BatchNorm."
            )
        probe = self._probe()
        self._check_shapes(*probe)
        self._check_that_it_looks_back(*probe)
        return self

    def _check_shapes(self, params: Params, items: np.ndarray) -> None:
        found = jax.eval_shape(functools.partial(networks.features, self.network), params, items)
        shape = getattr(found, "shape", None)
        if shape is None or len(shape) != 2 or shape[0] != len(items):
            raise InputError(
                f"{self.name} must map items [T] to features [T, F]. For T = {len(items)} it gave "
                f"{jax.tree.map(jnp.shape, found)}."
            )
        table, _ = jax.eval_shape(functools.partial(networks.output_layer, self.network), params)
        if table.shape != (wanted := (self.catalogue_size, shape[1])):
            raise InputError(
                f"item_table() of {self.name} must have a row for each item and a column for each "
                f"feature, which is {wanted}. It has the shape {table.shape}."
            )

    def _check_that_it_looks_back(self, params: Params, items: np.ndarray) -> None:
        # In row r every item from position r on is changed, and in the last row none.
        later = np.arange(len(items)) >= np.arange(len(items) + 1)[:, None]
        shift = np.random.default_rng(1).integers(1, max(2, self.catalogue_size), later.shape)
        changed = ((items + shift * later) % self.catalogue_size).astype(np.int32)
        for key in (None, jax.random.key(0)):
            found = np.asarray(_features(self, params, changed, key), np.float32)
            if not np.isfinite(found).all():
                raise InputError(
                    f"{self.name} gives features that are not finite, before any training. Check "
                    f"that it takes {len(items)} positions and {self.catalogue_size:,} items."
                )
            if (_differs(found, found[-1]) & ~later).any():
                raise InputError(
                    f"The output of {self.name} at one position depends on later items, so it "
                    "would see its targets. Make it causal: mask its attention, pad convolutions "
                    "on the left, and do not pool or normalise across positions."
                )

    def _probe(self) -> tuple[Params, np.ndarray]:
        """Random items, and initial weights without the zeros that would hide a whole branch."""
        rng = np.random.default_rng(0)
        params = jax.tree.map(
            lambda leaf: (
                leaf if leaf.any() else rng.uniform(0.1, 0.5, leaf.shape).astype(leaf.dtype)
            ),
            jax.device_get(_initial(self, jax.random.key(0))),
        )
        length = networks.longest_cart(self.network)
        return params, rng.integers(self.catalogue_size, size=length, dtype=np.int32)


@functools.partial(jax.jit, static_argnums=0)
def _initial(checked: CheckedNetwork, key: jax.Array) -> Params:
    return networks.initial_variables(checked.network, key)["params"]


@functools.partial(jax.jit, static_argnums=0)
def _features(
    checked: CheckedNetwork, params: Params, items: jax.Array, key: jax.Array | None
) -> jax.Array:
    with jax.default_matmul_precision(EXACT):
        return jax.vmap(lambda one: networks.features(checked.network, params, one, key))(items)


def _differs(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    found, expected = np.asarray(found, np.float32), np.asarray(expected, np.float32)
    return (np.abs(found - expected) > _TOLERANCE * np.abs(expected).max()).any(axis=-1)
