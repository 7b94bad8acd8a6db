"""How training runs: how fits are scheduled, on which kernels, and with which matrix products."""

import dataclasses
from typing import NamedTuple

from recsys_jax import devices
from recsys_jax.errors import InputError
from recsys_jax.options import Options, option

EXACT = "float32"
"""Full precision. Unless asked for it, a TPU multiplies in bfloat16 and a recent GPU in TF32."""


class Engine(NamedTuple):
    name: str = "portable"  # How fits are scheduled: in slots under `vmap`, or "cpu" in threads.
    precision: str = EXACT
    kernels: str = "auto"  # Or "plain", "cpu" or "gpu": see `nextitem.kernels`.

    def resolved(self) -> "Engine":
        """With the kernels that were asked for, or else the fastest that it can run here."""
        if self.kernels != "auto":
            return self
        if self.name == "cpu":
            return self._replace(kernels="cpu")
        from recsys_jax import triton_calls  # It imports JAX.

        return self._replace(kernels="gpu" if triton_calls.available() else "plain")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EngineChoice(Options):
    """For training that has no matrix product."""

    engine: str = option(
        "auto",
        "portable is the accelerator's path, and runs on any device. cpu is faster on a CPU. "
        "auto picks by the device.",
        choices=("auto", "cpu", "portable"),
    )

    def chosen_engine(self) -> Engine:
        if self.engine == "cpu" and not devices.on_cpu():
            raise InputError(
                "--engine=cpu is for a CPU, and JAX found an accelerator. Leave the flag out, or "
                "set JAX_PLATFORMS=cpu."
            )
        automatic = "cpu" if devices.on_cpu() else "portable"
        return Engine(automatic if self.engine == "auto" else self.engine).resolved()


@dataclasses.dataclass(frozen=True, kw_only=True)
class EngineOptions(EngineChoice):
    precision: str = option(
        EXACT,
        "Of the matrix products in training. The lower two are faster on a GPU or TPU, and change "
        "nothing on a CPU. Ranking always uses float32.",
        choices=(EXACT, "tensorfloat32", "bfloat16"),
    )
    kernels: str = option(
        "auto",
        "What computes a network's step. plain runs on any device, and is what a TPU uses. cpu and "
        "gpu override parts of it. auto picks by the engine and the device.",
        choices=("auto", "plain", "cpu", "gpu"),
    )

    def chosen_engine(self) -> Engine:
        return Engine(super().chosen_engine().name, self.precision, self.kernels).resolved()
