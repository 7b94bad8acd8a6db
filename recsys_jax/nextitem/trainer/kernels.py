"""The one place that chooses between a plain form and its override for the CPU."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from recsys_jax import devices
from recsys_jax.nextitem import ranking, recurrence
from recsys_jax.nextitem.kernels.cpu import losses as cpu_losses
from recsys_jax.nextitem.kernels.cpu import recurrence as cpu_recurrence
from recsys_jax.nextitem.kernels.cpu import top_k as cpu_top_k
from recsys_jax.nextitem.negatives import Loss
from recsys_jax.nextitem.trainer import output_layer
from recsys_jax.nextitem.trainer.once import once
from recsys_jax.nextitem.trainer.output_layer import Rule


class Kernels(NamedTuple):
    recur: Callable[..., jax.Array]  # Takes the plain `recur`'s arguments, and then `depth`.
    top_k: Callable[[jax.Array, int], tuple[jax.Array, jax.Array]]  # Of each column of [V, C].


PLAIN = Kernels(
    lambda *arguments, depth, **fresh: recurrence.recur(*arguments, **fresh),
    lambda scores, k: ranking.top_k(scores.T, k),
)
CPU = Kernels(cpu_recurrence.recur, cpu_top_k.top_k)


def for_training(engine: str) -> Kernels:
    return CPU if engine == "cpu" else PLAIN


def for_ranking() -> Kernels:
    return CPU if devices.on_cpu() else PLAIN


def compiler_options(engine: str) -> dict[str, Any] | None:
    if engine != "cpu":
        return None
    # On jax 0.12 a step is a quarter slower through YNNPACK. Other releases lack the option.
    without_ynn = {"xla_cpu_experimental_ynn_fusion_type": ""}
    return {
        **devices.WIDE_CPU_VECTORS,
        **(without_ynn if jax.__version_info__[:2] == (0, 12) else {}),
    }


@once
def rule_for(engine: str, loss: Loss, scored: int, sampled: bool) -> Rule:
    """A hand-written gradient stands in only while it agrees with `loss`, which may be edited."""
    plain = functools.partial(output_layer.by_autodiff, loss)
    fast = cpu_losses.rule_for(loss, sampled) if engine == "cpu" else None
    return fast if fast and _agree(plain, fast, scored, sampled) else plain


def _agree(plain: Rule, fast: Rule, scored: int, sampled: bool) -> bool:
    rng = np.random.default_rng(0)
    scores = (rng.normal(size=(scored, 4)) * [0.1, 1, 3, 8]).astype(np.float32)
    targets = rng.integers(scored, size=4, dtype=np.int32)
    own, drawn = (targets, np.arange(4)), np.arange(scored, dtype=np.int32) if sampled else None
    both = jax.jit(lambda *arguments: (plain(*arguments), fast(*arguments)))
    results = []
    for found in jax.device_get(both(scores, scores[own], targets, drawn)):
        gradient = found.d_scores * found.scale
        gradient[own] += found.d_target_scores
        results.append(np.vstack([found.values, gradient]))
    return np.allclose(results[0], results[1], rtol=5e-5, atol=2e-5)
