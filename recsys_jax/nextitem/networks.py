"""What a network is. Shapes: T positions, F features, V items.

A network is a flax module whose `__call__(items, train=False)` maps one session's items [T] to
features [T, F], and whose `item_table()` returns [V, F]. An item's score after a position is the
product of the two, plus its entry in `item_bias()` [V] if the module has that method.

In a recurrent layer, E is the width of an input, H of the state, and G of all the gates.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from recsys_jax.engines import EXACT
from recsys_jax.errors import InputError
from recsys_jax.nextitem.batches import in_catalogue
from recsys_jax.nextitem.carts import LONGEST_CART

Params = Any


class _WithOutputLayer(nn.Module):
    body: nn.Module
    catalogue_size: int
    width: int

    def setup(self) -> None:
        shape = (self.catalogue_size, self.width)
        self.table = self.param("output_table", nn.initializers.xavier_uniform(), shape)
        self.bias = self.param("output_bias", nn.initializers.zeros, shape[:1])

    def __call__(self, items: jax.Array, train: bool = False) -> jax.Array:
        return self.body(items, train=train)

    def item_table(self) -> jax.Array:
        return self.table

    def item_bias(self) -> jax.Array:
        return self.bias


def with_output_layer(module: nn.Module, catalogue_size: int) -> nn.Module:
    """Adds a dense output layer to a module, so that a `Trainer` can take it.

    Args:
        module: A flax linen module whose `__call__(items, train=False)` maps one session's item
            indices `[T]` to F features for each position, `[T, F]`.
        catalogue_size: The number of items, V.

    Returns:
        A module that also has `item_table()` `[V, F]` and `item_bias()` `[V]`. A module that
        already has an `item_table` is returned as it is.
    """
    if hasattr(module, "item_table"):
        return module
    session = jnp.zeros(longest_cart(module), jnp.int32)
    streams = _streams(jax.random.key(0))
    found, _ = jax.eval_shape(lambda: module.init_with_output(streams, session, train=False))
    return _WithOutputLayer(module, catalogue_size, found.shape[-1])


def longest_cart(network: nn.Module) -> int:
    """The most items that the network is given at once: its `longest_cart`, or else 63."""
    return getattr(getattr(network, "body", network), "longest_cart", LONGEST_CART)


def _streams(key: jax.Array) -> dict[str, jax.Array]:
    """Linen draws any other stream from `params`. A module of NNX needs `dropout` by name."""
    return {"params": key, "dropout": jax.random.fold_in(key, 1)}


def initial_variables(network: nn.Module, key: jax.Array) -> Any:
    def use_all(bound: Any) -> None:
        bound(jnp.zeros(longest_cart(network), jnp.int32), train=False)
        _output_layer(bound)

    return network.init(_streams(key), method=use_all)


def features(
    network: nn.Module, params: Params, items: jax.Array, key: jax.Array | None = None, **more: Any
) -> jax.Array:
    """[T, F], of the cart that ends at each position. A `key` turns dropout on."""
    rngs = None if key is None else _streams(key)
    return network.apply({"params": params}, items, train=key is not None, rngs=rngs, **more)  # type: ignore[return-value]


def output_layer(network: nn.Module, params: Params) -> tuple[jax.Array, jax.Array]:
    """The table [V, F] and the bias [V]."""
    return network.apply({"params": params}, method=_output_layer)  # type: ignore[return-value]


def scores(network: nn.Module, params: Params, items: jax.Array) -> jax.Array:
    """Scores every item as the next one, after each position of one session.

    Dropout is off, and the products are in full float32 on every device. For a batch, use `vmap`.

    Args:
        network: A module with an `item_table()`, such as `trainer.network`.
        params: Its weights, such as `state.params`.
        items: The session's item indices, `[T]`.

    Returns:
        Scores `[T, V]` for V items. A row depends only on the items up to its position.

    Raises:
        InputError: An item is not one of the V. Where the items are traced, as an argument of
            `jit` is, the scores are NaN from that position on.
    """
    table, bias = output_layer(network, params)
    if (shape := jnp.asarray(items).shape)[1:]:
        raise InputError(f"`scores` takes one session [T], not {shape}. For a batch, use vmap.")
    known = jnp.cumsum(~in_catalogue(items, len(table))) == 0
    with jax.default_matmul_precision(EXACT):
        found = features(network, params, jnp.asarray(items)) @ table.T + bias
    return jnp.where(known[:, None], found, jnp.nan)


def _output_layer(bound: Any) -> tuple[jax.Array, jax.Array]:
    table = bound.item_table()
    if jnp.ndim(table) != 2:
        raise InputError(
            "item_table() must have a row for each item and a column for each feature. It has "
            f"the shape {jnp.shape(table)}."
        )
    bias = bound.item_bias() if hasattr(bound, "item_bias") else jnp.zeros_like(table[:, 0])
    if jnp.shape(bias) != table.shape[:1]:
        raise InputError(
            f"item_bias() must have one number for each item, which is the shape "
            f"{table.shape[:1]}. It has the shape {jnp.shape(bias)}."
        )
    return jnp.asarray(table), jnp.asarray(bias)


class Recurrence(NamedTuple):
    """A recurrent cell. `update(gates [G], state)` gives the next state, and has no weights.

    A state is a tuple of arrays [H]. The first is the output, and the one that the gates see.
    """

    update: Callable[[jax.Array, tuple], tuple]
    state_arrays: int
    name: str | None = None  # By which a kernel knows a cell that it has written out.


class Gates(NamedTuple):
    of_input: jax.Array  # [E, G]
    bias: jax.Array  # [G]
    of_state: jax.Array  # [H, G]


Recur = Callable[[Recurrence, Gates, jax.Array], jax.Array]


def recur(recurrence: Recurrence, gates: Gates, inputs: jax.Array) -> jax.Array:
    """A recurrent layer: outputs [T, H] from one session's `inputs` [T, E]."""

    def advance(state: tuple, from_input: jax.Array) -> tuple[tuple, jax.Array]:
        state = recurrence.update(from_input + state[0] @ gates.of_state, state)
        return state, state[0]

    from_inputs = inputs @ gates.of_input + gates.bias
    zero = jnp.zeros(len(gates.of_state), from_inputs.dtype)
    return jax.lax.scan(advance, (zero,) * recurrence.state_arrays, from_inputs)[1]
