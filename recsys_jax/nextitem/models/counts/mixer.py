"""A small network that gives a logit to each of a cart's candidates, against 0 for all other items.

Shapes: C carts, M candidates a cart, D features of a candidate, E features of a cart, H units.
"""

import functools
import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from recsys_jax.engines import EXACT

Weights = dict[str, Any]
ABSENT = np.float32(-1e30)
CARTS_A_CALL = 512
_CARTS_A_STEP = 64
_LEAST_STEPS = 200
_CARTS_FOR_SCALES = 2000
_ADAM = optax.scale_by_adam(b2=0.99)


class MixerInputs(NamedTuple):
    features: Any  # [D, C, M]: products are fastest with the features first
    context: Any  # [C, E]
    prior: Any  # [C, M + 1]: logits before learning; `ABSENT` where there is no candidate

    def take(self, carts: np.ndarray) -> "MixerInputs":
        return MixerInputs(
            self.features.take(carts, axis=1), self.context[carts], self.prior[carts]
        )


class Examples(NamedTuple):
    inputs: MixerInputs
    # [C]: the target's place among the candidates, or M for any other item. Where a cart has
    # several targets, it is [C, M + 1] and holds each place's share of them.
    answers: np.ndarray

    @classmethod
    def of(cls, inputs: MixerInputs, items: np.ndarray, targets: np.ndarray) -> "Examples":
        is_target = items == targets[:, None]
        places = np.where(is_target.any(axis=1), is_target.argmax(axis=1), items.shape[1])
        return cls(inputs, places.astype(np.int32))


class MixerSettings(NamedTuple):
    units: int
    epochs: int
    most_steps: int
    learning_rate: float
    prior_carts: float  # The penalty on the weights' squares, over all carts together.


def log_probabilities(weights: Weights, inputs: MixerInputs) -> jax.Array:
    """[C, M + 1]. The last column is for all items that are no candidates."""
    with jax.default_matmul_precision(EXACT):
        # The first unit has no activation: it is a linear path beside the hidden layer.
        units = jnp.tensordot(weights["features"], inputs.features, 1)
        units += (weights["context"] @ inputs.context.T + weights["bias"][:, None])[:, :, None]
        linear = (jnp.arange(len(units)) == 0)[:, None, None]
        shift = jnp.tensordot(weights["output"], jnp.where(linear, units, jax.nn.silu(units)), 1)
    return jax.nn.log_softmax(inputs.prior + jnp.pad(shift, ((0, 0), (0, 1))))


_compiled = jax.jit(log_probabilities)


def predict(weights: Weights, inputs: MixerInputs) -> np.ndarray:
    """`log_probabilities` through two compiled shapes: one for a lone cart, and one for many."""
    count = len(inputs.prior)
    if count in (1, CARTS_A_CALL):
        return np.asarray(_compiled(weights, inputs))
    starts = range(0, count, CARTS_A_CALL)
    chosen = (np.minimum(start + np.arange(CARTS_A_CALL), count - 1) for start in starts)
    return np.concatenate([_compiled(weights, inputs.take(carts)) for carts in chosen])[:count]


def fit(examples: Iterable[Examples], settings: MixerSettings, rng: np.random.Generator) -> Weights:
    inputs, answers = _joined(examples)
    count = len(answers)
    order = rng.permutation(count)
    scales = _scales(inputs.take(order[:_CARTS_FOR_SCALES]), answers[order[:_CARTS_FOR_SCALES]])
    weights = _initial(len(inputs.features), inputs.context.shape[1], settings.units, rng)
    moments = _ADAM.init(weights)
    steps = int(np.clip(settings.epochs * count / _CARTS_A_STEP, _LEAST_STEPS, settings.most_steps))
    rates = np.linspace(settings.learning_rate, 0, steps, endpoint=False).tolist()
    rows = np.resize(order, (math.ceil(count / _CARTS_A_STEP), _CARTS_A_STEP))
    batches = [jax.device_put((inputs.take(chosen), answers[chosen])) for chosen in rows]
    for batch, rate in zip(itertools.cycle(batches), rates):
        weights, moments = _step(
            weights, moments, scales, *batch, rate, settings.prior_carts / count
        )
    return _for_raw_inputs(weights, scales)


def _joined(examples: Iterable[Examples]) -> Examples:
    inputs, answers = zip(*examples, strict=True)
    features, *others = zip(*inputs, strict=True)
    joined = MixerInputs(np.concatenate(features, axis=1), *map(np.concatenate, others))
    return Examples(joined, np.concatenate(answers))


def _initial(own: int, shared: int, units: int, rng: np.random.Generator) -> Weights:
    """Weights that leave the prior as it is."""
    spread = (np.arange(units) > 0)[:, None] / np.sqrt(own + shared)
    start = {
        "features": spread * rng.normal(size=(units, own)),
        "context": spread * rng.normal(size=(units, shared)),
        "bias": np.zeros(units),
        "output": np.arange(units) == 0,
    }
    return {name: jnp.array(value.astype(np.float32)) for name, value in start.items()}


def _scales(inputs: MixerInputs, answers: np.ndarray) -> Weights:
    """Each input's mean and spread. Targets weigh extra, as what marks them out is rare."""
    features, answers = inputs.features, answers if answers.ndim == 1 else answers.argmax(axis=1)
    (carts,) = np.nonzero(answers < features.shape[2])
    some = features.reshape(len(features), -1)[:, ::17]
    samples = {
        "features": np.hstack([some, features[:, carts, answers[carts]]]),
        "context": inputs.context.T,
    }
    return jax.device_put({n: (s.mean(axis=1), s.std(axis=1) + 0.05) for n, s in samples.items()})


@jax.jit
def _for_raw_inputs(weights: Weights, scales: Weights) -> Weights:
    """Learning is far quicker on standardised inputs, and weights cost less to scale than they."""
    raw = dict(weights)
    for name, (mean, spread) in scales.items():
        raw[name] = weights[name] / spread
        raw["bias"] -= (raw[name] * mean).sum(axis=1)
    return raw


@functools.partial(jax.jit, donate_argnums=(0, 1))
def _step(
    weights: Weights,
    moments: Any,
    scales: Weights,
    batch: MixerInputs,
    answers: jax.Array,
    rate: float,
    penalty: float,
) -> tuple[Weights, Any]:
    def loss(weights: Weights) -> jax.Array:
        predicted = log_probabilities(_for_raw_inputs(weights, scales), batch)
        if answers.ndim == 1:
            right = jnp.take_along_axis(predicted, answers[:, None], axis=1)
        else:
            right = (answers * predicted).sum(axis=1)
        squares = sum(jnp.sum(weights[name] ** 2) for name in ("features", "context", "output"))
        return penalty * squares - right.mean()

    direction, moments = _ADAM.update(jax.grad(loss)(weights), moments)
    return jax.tree.map(lambda w, d: w - rate * d, weights, direction), moments
