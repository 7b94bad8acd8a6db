"""What the trainer and the ranker need of a network. Shapes: V items, F features."""

from typing import Any

import flax.linen as nn
import jax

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

    @staticmethod
    def output_layer(params: Params) -> tuple[jax.Array, jax.Array]:
        """The table [V, F] and the bias [V]."""
        raise NotImplementedError

    def drop(self, values: jax.Array, key: jax.Array | None, site: int) -> jax.Array:
        if key is None or not self.dropout:
            return values
        kept = jax.random.bernoulli(jax.random.fold_in(key, site), 1 - self.dropout, values.shape)
        return values * kept / (1 - self.dropout)
