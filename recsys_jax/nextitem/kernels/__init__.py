"""The kernels that the trainer is handed. A CPU, a GPU and a TPU differ in nothing else.

`plain` runs anywhere. The others override parts of it, and each is tested against it.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from recsys_jax import devices
from recsys_jax.engines import EXACT, Engine
from recsys_jax.errors import InputError
from recsys_jax.nextitem import losses
from recsys_jax.nextitem.kernels import cpu, cpu_losses, plain
from recsys_jax.nextitem.kernels.plain import SummedLoss
from recsys_jax.nextitem.lengths import LengthProfile
from recsys_jax.nextitem.losses import Loss


class Kernels(NamedTuple):
    """Each takes the arguments of its namesake in `plain`."""

    name: str
    recur: Callable = plain.recur
    cross_entropy: Callable = plain.cross_entropy
    recur_in_rows: Callable = plain.recur_in_rows  # These two are for ranking.
    top_k: Callable = plain.top_k
    intercept: Callable | None = None  # Overrides layers of flax: see `nn.intercept_methods`.
    # Room for a heavy step, in standard deviations of a step's targets. Kernels that skip the
    # padding can afford so much that a second shape is hardly ever compiled.
    deviations: int = 4


PLAIN = Kernels("plain")
CPU = Kernels(
    "cpu",
    recur=cpu.recur,
    recur_in_rows=cpu.recur_in_rows,
    top_k=cpu.top_k,
    intercept=cpu.dropout_from_bytes,
    deviations=6,
)


def for_training(engine: Engine) -> Kernels:
    name = engine.resolved().kernels
    return _for_gpu(engine.precision) if name == "gpu" else {"cpu": CPU, "plain": PLAIN}[name]


def for_ranking() -> Kernels:
    return CPU if devices.on_cpu() else PLAIN


@functools.cache
def _for_gpu(precision: str) -> Kernels:
    try:
        from recsys_jax.nextitem.kernels import gpu  # Triton is optional.
    except ImportError as error:
        raise InputError(
            f"--kernels=gpu needs Triton ({error}). Install a CUDA extra, or leave the flag out."
        ) from error
    cross_entropy = functools.partial(gpu.cross_entropy, precision=precision)
    return Kernels("gpu", gpu.recur, cross_entropy, deviations=8)


def summed_loss(
    kernels: Kernels, loss: Loss, scored: int, sampled: bool, room: LengthProfile, batch_size: int
) -> SummedLoss:
    """The output layer under `loss`. Equal arguments give equal results, which compile once."""
    found = _for_loss(kernels, loss, scored, sampled)
    if kernels.name != "cpu":
        return found
    chunks = cpu_losses.Chunks.for_profile(room, batch_size, scored)
    return cpu_losses.InChunks(found, chunks)  # type: ignore[return-value]


@functools.lru_cache(32)
def _for_loss(kernels: Kernels, loss: Loss, scored: int, sampled: bool) -> Callable:
    if kernels.name == "cpu":
        return cpu_losses.rule_for(loss, scored, sampled)
    if not sampled and _is_softmax(loss):
        return lambda features, table, bias, targets, _: kernels.cross_entropy(
            features, table, bias, *targets
        )
    return functools.partial(plain.any_loss, loss)


def _is_softmax(loss: Loss) -> bool:
    """A kernel stands in only while it agrees with `losses.cross_entropy`, which may be edited."""
    if loss is not losses.cross_entropy:
        return False
    scores = (np.random.default_rng(0).normal(size=(4, 50)) * [[0.1], [1], [3], [8]]).astype("f")
    found = jax.jit(jax.vmap(loss))(scores[:, 0], scores[:, 1:])
    return np.allclose(found, np.logaddexp.reduce(scores, axis=1) - scores[:, 0], 5e-5, 2e-5)


def products(precision: str, device: Any) -> str:
    """What `jax.default_matmul_precision` must be told, for that precision on that device."""
    if device.platform != "gpu" or precision == EXACT:
        return precision
    if float(getattr(device, "compute_capability", "8.0").split(".")[0]) < 8:
        raise InputError(
            f"The {device.device_kind} cannot multiply in {precision}. Leave --precision out."
        )
    # To a GPU, the word bfloat16 means only "fast", which is TF32.
    return "BF16_BF16_F32" if precision == "bfloat16" else precision


def compiler_options(kernels: Kernels, device: Any) -> dict[str, Any] | None:
    if kernels.name != "cpu" or device.platform != "cpu":
        return None
    # On jax 0.12 a step is a quarter slower through YNNPACK. Other releases lack the option.
    without_ynn = {"xla_cpu_experimental_ynn_fusion_type": ""}
    return {
        **devices.WIDE_CPU_VECTORS,
        **(without_ynn if jax.__version_info__[:2] == (0, 12) else {}),
    }
