"""A GRU whose output layer is its embedding, so that one event trains both uses of an item."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn import sigmoid

from recsys_jax.nextitem import networks
from recsys_jax.nextitem.models.network import of_recipe
from recsys_jax.nextitem.networks import Gates, Recur, Recurrence
from recsys_jax.nextitem.trainer.jobs import Recipe


def _update(gates: jax.Array, state: tuple) -> tuple:
    reset, keep, new_from_input, new_from_state = jnp.split(gates, 4, axis=-1)
    new = jnp.tanh(new_from_input + sigmoid(reset) * new_from_state)
    return (new + sigmoid(keep) * (state[0] - new),)


class Gru(nn.Module):
    """The model `gru`: a GRU whose item embedding is also its output layer.

    Calling it maps one session's T item indices `[T]` to features `[T, embedding_size]`. Each is
    the GRU's output plus the embedding of the item at that position.

    Args:
        catalogue_size: The number of items.
        embedding_size: The width of an item's embedding.
        hidden_size: The width of the GRU's state.
        dropout: The share of the embeddings and outputs that is dropped in training.
    """

    catalogue_size: int
    embedding_size: int = 63
    hidden_size: int = 63
    dropout: float = 0.25

    def setup(self) -> None:
        xavier, zeros = nn.initializers.xavier_uniform(), nn.initializers.zeros
        items, width, hidden = self.catalogue_size, self.embedding_size, self.hidden_size
        self.embedding = self.param("embedding", nn.initializers.normal(0.1), (items, width))
        self.input_weights = self.param("input_weights", xavier, (width, 3 * hidden))
        self.state_weights = self.param("state_weights", xavier, (hidden, 3 * hidden))
        self.gate_bias = self.param("gate_bias", zeros, (4 * hidden,))
        self.output_bias = self.param("output_bias", zeros, (items,))
        self.drop = nn.Dropout(self.dropout)
        if hidden != width:
            self.projection = self.param("projection", xavier, (hidden, width))

    def __call__(
        self, items: jax.Array, train: bool = False, recur: Recur = networks.recur
    ) -> jax.Array:
        """`[T]` to `[T, embedding_size]`. Only `recur` may link positions, as in `Lstm`."""
        hidden = self.hidden_size
        embedded = self.drop(jnp.asarray(self.embedding)[items], deterministic=not train)
        # The reset gate acts on the state's part of the candidate, so that has its own columns.
        of_gates, of_candidate = jnp.split(self.state_weights, [2 * hidden], axis=1)
        gates = Gates(
            jnp.pad(self.input_weights, ((0, 0), (0, hidden))),
            self.gate_bias,
            jnp.hstack([of_gates, jnp.zeros_like(of_candidate), of_candidate]),
        )
        outputs = recur(Recurrence(_update, 1, "gru"), gates, embedded)
        if hidden != self.embedding_size:
            outputs = outputs @ self.projection
        # With the last item added, its neighbours score high before the GRU has learned anything.
        return self.drop(outputs + embedded, deterministic=not train)

    def item_table(self) -> jax.Array:
        return self.embedding

    def item_bias(self) -> jax.Array:
        return self.output_bias


def _build(items: int, settings: Any) -> Gru:
    return Gru(items, settings.embedding_size, settings.hidden_size, settings.dropout)


RECIPE = Recipe("gru", _build, built_in=True)
GRU = of_recipe(RECIPE, ignores=("candidate",))
