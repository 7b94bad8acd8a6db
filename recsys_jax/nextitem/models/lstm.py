"""Paper A's network (section 3.2): embedding, LSTM, dense layer."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn import sigmoid

from recsys_jax.nextitem import networks
from recsys_jax.nextitem.models.network import of_recipe
from recsys_jax.nextitem.networks import Gates, Recur, Recurrence
from recsys_jax.nextitem.trainer.jobs import Recipe


class Lstm(nn.Module):
    """Paper A's network: an embedding, an LSTM and a dense output layer, at the paper's sizes.

    Calling it maps one session's T item indices `[T]` to features `[T, hidden_size]`.

    Args:
        catalogue_size: The number of items.
        embedding_size: The width of an item's embedding.
        hidden_size: The width of the LSTM's state.
        dropout: The share of the embeddings and outputs that is dropped in training.
        candidate: The activation of the cell's candidate: the usual `"tanh"`, or the `"sigmoid"`
            that the paper prints.
    """

    catalogue_size: int
    embedding_size: int = 20
    hidden_size: int = 50
    dropout: float = 0.0
    candidate: str = "tanh"

    def setup(self) -> None:
        xavier, zeros = nn.initializers.xavier_uniform(), nn.initializers.zeros
        items, width, hidden = self.catalogue_size, self.embedding_size, self.hidden_size
        self.embedding = self.param("embedding", xavier, (items, width))
        self.input_weights = self.param("input_weights", xavier, (width, 4 * hidden))
        self.state_weights = self.param("state_weights", xavier, (hidden, 4 * hidden))
        self.gate_bias = self.param("gate_bias", zeros, (4 * hidden,))
        self.output_table = self.param("output_table", xavier, (items, hidden))
        self.output_bias = self.param("output_bias", zeros, (items,))
        self.drop = nn.Dropout(self.dropout)

    def __call__(
        self, items: jax.Array, train: bool = False, recur: Recur = networks.recur
    ) -> jax.Array:
        """`[T]` to `[T, hidden_size]`. Only `recur` may link positions, as sessions get packed."""
        squash = {"tanh": jnp.tanh, "sigmoid": sigmoid}[self.candidate]

        def update(gates: jax.Array, state: tuple) -> tuple:
            admit, keep, candidate, emit = jnp.split(gates, 4, axis=-1)  # The paper's g, f, -, q.
            memory = sigmoid(keep) * state[1] + sigmoid(admit) * squash(candidate)
            return sigmoid(emit) * jnp.tanh(memory), memory

        embedded = self.drop(jnp.asarray(self.embedding)[items], deterministic=not train)
        gates = Gates(self.input_weights, self.gate_bias, self.state_weights)
        outputs = recur(Recurrence(update, 2, f"lstm_{self.candidate}"), gates, embedded)
        return self.drop(outputs, deterministic=not train)

    def item_table(self) -> jax.Array:
        return self.output_table

    def item_bias(self) -> jax.Array:
        return self.output_bias


def _build(items: int, settings: Any) -> Lstm:
    sizes = settings.embedding_size, settings.hidden_size
    return Lstm(items, *sizes, settings.dropout, settings.candidate)


_PAPER = {"embedding_size": 20, "hidden_size": 50, "learning_rate": 1e-3, "dropout": 0.0}
_PAPER |= {"epochs": 25, "converge": False}
LSTM = of_recipe(Recipe("lstm", _build, built_in=True), defaults=_PAPER)
