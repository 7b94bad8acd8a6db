"""A GRU whose output layer is its embedding, so that one event trains both uses of an item."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from recsys_jax.nextitem.network import Network, Params
from recsys_jax.nextitem.packing import Lanes
from recsys_jax.nextitem.recurrence import Cell, State, recur


def gru_update(from_input: jax.Array, from_state: jax.Array, state: State) -> State:
    reset_x, keep_x, new_x = jnp.split(from_input, 3, axis=-1)
    reset_h, keep_h, new_h = jnp.split(from_state, 3, axis=-1)
    new = jnp.tanh(new_x + nn.sigmoid(reset_x + reset_h) * new_h)
    return (new + nn.sigmoid(keep_x + keep_h) * (state[0] - new),)


class TiedGru(Network):
    @nn.compact
    def __call__(self, lanes: Lanes, key: jax.Array | None = None) -> jax.Array:
        xavier, zeros = nn.initializers.xavier_uniform(), nn.initializers.zeros
        width, gates = self.embedding_size, 3 * self.hidden_size
        embedding = self.param("embedding", nn.initializers.normal(0.1), (self.items, width))
        input_weights = self.param("input_weights", xavier, (width, gates))
        state_weights = self.param("state_weights", xavier, (self.hidden_size, gates))
        gate_bias = self.param("gate_bias", zeros, (gates,))
        self.param("output_bias", zeros, (self.items,))
        embedded = self.drop(embedding[lanes.items], key, 0)
        inputs = embedded @ input_weights + gate_bias
        outputs = recur(Cell(gru_update, 1), state_weights, inputs, lanes.fresh, lanes.depth)
        if self.hidden_size != width:
            outputs = outputs @ self.param("projection", xavier, (self.hidden_size, width))
        # With the last item added, its neighbours score high before the GRU has learned anything.
        return self.drop(outputs + embedded, key, 1)

    @staticmethod
    def output_layer(params: Params) -> tuple[jax.Array, jax.Array]:
        return params["embedding"], params["output_bias"]
