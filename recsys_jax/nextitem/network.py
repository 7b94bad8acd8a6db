"""What the trainer and the ranker need of a network. Shapes: V items, F features."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from recsys_jax.nextitem.packing import Lanes

Params = dict[str, Any]


class Network(nn.Module):
    """An item's score is `features @ table[item] + bias[item]`."""

    items: int
    embedding_size: int
    hidden_size: int
    dropout: float
    candidate: str

    def __call__(self, lanes: Lanes, key: jax.Array | None = None) -> jax.Array:
        """Features [T, L, F] of the cart that ends at each position. `key` turns dropout on."""
        raise NotImplementedError

    @nn.nowrap
    def features(self, params: Params, lanes: Lanes, key: jax.Array | None = None) -> jax.Array:
        """[T * L, F]."""
        features: Any = self.apply({"params": params}, lanes, key)
        return features.reshape(lanes.items.size, -1)

    @staticmethod
    def output_layer(params: Params) -> tuple[jax.Array, jax.Array]:
        """The table [V, F] and the bias [V]."""
        raise NotImplementedError

    def drop(self, values: jax.Array, key: jax.Array | None, site: int) -> jax.Array:
        if key is None or not self.dropout:
            return values
        # A byte of randomness a unit, since drawing it is a good part of a step on a CPU.
        words = jax.random.bits(jax.random.fold_in(key, site), (-(-values.size // 4),), jnp.uint32)
        draws = jax.lax.bitcast_convert_type(words, jnp.uint8).ravel()[: values.size]
        dropped = min(255, round(256 * self.dropout))
        return values * (draws.reshape(values.shape) >= dropped) * (256 / (256 - dropped))
