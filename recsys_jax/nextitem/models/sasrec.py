"""SASRec: Kang and McAuley, Self-Attentive Sequential Recommendation (2018).

It follows the authors' code, github.com/kang205/SASRec, except in these points:

- Keys and values read the normalised input, and a residual adds the raw one, as in the paper's
  section III. Their code does the reverse, which scored about the same.
- It has the losses, width, optimiser and dropout rate of `gru`, so that only the network differs.
  They use a binary loss with one negative.
- Positions count from a cart's first item, and theirs from its last.
- Its first weights are normal, where theirs are Xavier's, and its norms have a larger epsilon.

The form was chosen on held-out sessions of e-shop and yoochoose 21k.
"""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from recsys_jax.errors import InputError
from recsys_jax.nextitem.models.network import of_recipe
from recsys_jax.nextitem.trainer.jobs import Recipe

_SMALL = nn.initializers.normal(0.02)
_Dense = functools.partial(nn.Dense, kernel_init=_SMALL)


def _norm(width: int) -> nn.LayerNorm:
    """Its epsilon is scaled with the embeddings, so that saved models without that scale agree."""
    return nn.LayerNorm(epsilon=1e-6 * width)


class _AttentionBlock(nn.Module):
    """Self-attention, then a feed-forward layer, each as `x + layer(norm(x))`."""

    rate: float

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        (length, width), drop = x.shape, nn.Dropout(self.rate, deterministic=not train)
        projected = _Dense(3 * width, name="attention")(_norm(width)(x))
        queries, keys, values = jnp.split(projected, 3, axis=-1)
        weights = nn.softmax(queries @ keys.T / width**0.5, where=jnp.tri(length, dtype=bool))
        x += drop(weights) @ values
        inner = drop(nn.relu(_Dense(width, name="inner")(_norm(width)(x))))
        return x + drop(_Dense(width, name="outer")(inner))


class SasRec(nn.Module):
    """The model `sasrec`: causal self-attention with one head (Kang and McAuley, 2018).

    Calling it maps one session's T item indices `[T]` to features `[T, embedding_size]`. The item
    embedding is also its output layer.

    Args:
        catalogue_size: The number of items.
        embedding_size: The width of an item's embedding, and of every layer.
        dropout: The share of units that is dropped in training.
        blocks: The number of blocks, each of attention and a feed-forward layer.
        longest_cart: The largest T. There is a learned embedding for each position.
    """

    catalogue_size: int
    embedding_size: int = 63
    dropout: float = 0.25
    blocks: int = 2
    longest_cart: int = 63

    def setup(self) -> None:
        items, width = self.catalogue_size, self.embedding_size
        self.embedding = self.param("embedding", nn.initializers.normal(0.1), (items, width))
        self.positions = self.param("positions", _SMALL, (self.longest_cart, width))
        self.layers = [_AttentionBlock(self.dropout) for _ in range(self.blocks)]
        self.norm, self.drop = _norm(width), nn.Dropout(self.dropout)

    def __call__(self, items: jax.Array, train: bool = False) -> jax.Array:
        """`[T]` to `[T, embedding_size]`."""
        if len(items) > self.longest_cart:
            raise InputError(
                f"This SasRec reads at most {self.longest_cart} items at once, and was given "
                f"{len(items)}. Cut the session, or set longest_cart={len(items)}."
            )
        embedded = jnp.asarray(self.embedding)[items] * self.embedding_size**0.5
        x = self.drop(embedded + self.positions[: len(items)], deterministic=not train)
        for layer in self.layers:
            x = layer(x, train)
        return self.norm(x)

    def item_table(self) -> jax.Array:
        return self.embedding


def _build(items: int, settings: Any) -> SasRec:
    return SasRec(items, settings.embedding_size, settings.dropout)


SASREC = of_recipe(Recipe("sasrec", _build, built_in=True), ignores=("candidate", "hidden_size"))
