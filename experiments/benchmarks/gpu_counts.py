"""Counts the kernel launches in one step of the full-size Swedish study of `lstm`, on an H100.

It needs no GPU: it compiles the study's own step for that card, and reads the program. Nothing is
run, so a count is no time. Products are not tuned, so a real card may split some differently.
"""

import collections
import dataclasses
import importlib.metadata
import io
import json
import logging
import os
import re
from collections.abc import Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any
from unittest import mock

import harness
import jax
import numpy as np
from absl import flags
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import recsys_jax as rj
from recsys_jax import triton_calls
from recsys_jax.engines import EXACT
from recsys_jax.errors import InputError
from recsys_jax.nextitem.trainer import fitting
from recsys_jax.nextitem.trainer.jobs import Job

_MODEL = flags.DEFINE_enum("model", "lstm", ["lstm", "gru", "sasrec"], "The network.")
_PRECISION = flags.DEFINE_enum(
    "precision", EXACT, [EXACT, "tensorfloat32", "bfloat16"], "Of the matrix products."
)
_SCALE = flags.DEFINE_float("scale", 1.0, "The simulated market's size, as a share of the paper's.")
_LIST = flags.DEFINE_bool("list", False, "Also prints each launch of the step with GPU kernels.")

# An H100 SXM, in the words of XLA's GpuTargetConfigProto.
_CARD = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 80 * 10**9,
    "memory_bandwidth": 3350 * 10**9,
    "l2_cache_size": 50 * 2**20,
    "shared_memory_per_core": 228 * 2**10,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 }",
}
# These only name or regroup buffers.
_NO_WORK = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "add-dependency"}


def h100() -> Any:
    """A device that can be compiled for, and not run on."""
    installed = {one.name.lower().replace("_", "-") for one in importlib.metadata.distributions()}
    plugin = next((n for n in (13, 12) if f"jax-cuda{n}-plugin" in installed), None)
    compiler = "nvidia-cuda-nvcc" + ("" if plugin == 13 else "-cu12")
    needed = f"jax-cuda{plugin or 12}-plugin", compiler, "jax-triton", "triton"
    if missing := [name for name in needed if name not in installed]:
        raise InputError(
            f"Compiling for a GPU needs {', '.join(missing)}. Run: pip install -e '.[cuda]', or "
            "'.[cuda13]' with the newest jax. Neither needs a GPU."
        )
    folder = "nvidia/cu13" if plugin == 13 else "nvidia/cuda_nvcc"
    toolkit = Path(str(importlib.metadata.distribution(compiler).locate_file(folder)))
    options = f"--xla_gpu_cuda_data_dir={toolkit} --xla_gpu_autotune_level=0"
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {options}"
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)
    logging.disable(logging.ERROR)  # The plugin, as it is loaded, complains that there is no card.
    jax.devices()
    logging.disable(logging.NOTSET)
    major, minor = importlib.metadata.version(compiler).split(".")[:2]
    card = " ".join(f"{name}: {value}" for name, value in _CARD.items())
    target = (
        f'platform_name: "CUDA" device_description_str: "H100" gpu_device_info {{ {card} }} '
        f"runtime_version {{ major: {major} minor: {minor} }} dnn_version_info {{ major: 9 }}"
    )
    found = topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1")
    return found.devices[0]


def jobs_of_the_study() -> list[Job]:
    """Starts `saturation`, and interrupts it where it hands its networks to the trainer."""
    found: list[Job] = []

    def interrupt(jobs: Sequence[Job], *_: Any, **__: Any) -> None:
        found.extend(jobs)
        raise KeyboardInterrupt

    settings: dict[str, Any] = {"scale": _SCALE.value, "precision": _PRECISION.value}
    config = rj.SaturationConfig(
        market=("sweden",), models=(_MODEL.value,), engine="portable", **settings
    )
    with mock.patch.object(fitting, "fit_together", interrupt), redirect_stderr(io.StringIO()):
        try:
            rj.saturation(config)
        except KeyboardInterrupt:
            if not found:
                raise
    return found


def compiled(jobs: Sequence[Job], kernels: str, device: Any) -> Any:
    """A block of steps. With no card to try them on, the kernels are taken on trust."""
    jobs = [dataclasses.replace(job, engine=job.engine._replace(kernels=kernels)) for job in jobs]
    with mock.patch.multiple(triton_calls, compute_capability=lambda: 90, _fault=lambda *_: None):
        function, arguments = fitting.first_call(jobs, device)
        there = NamedSharding(Mesh(np.array([device]), ("slots",)), PartitionSpec())
        shapes = jax.tree.map(
            lambda one: jax.ShapeDtypeStruct(one.shape, one.dtype, sharding=there), arguments
        )
        return function.lower(*shapes).compile()


def work_of_a_step(program: str) -> list[str]:
    """What one turn of the outermost loop asks of the card, from the text of an XLA program.

    Each entry is the name of a launch, or "wait" where the host reads a value to decide what comes
    next. A loop of run-time length is taken once, and a branch by its longest arm.
    """
    computations: dict[str, list[str]] = collections.defaultdict(list)
    name = ""
    for line in program.splitlines():
        if header := re.match(r"(ENTRY )?%(\S+) \(", line):
            name = "ENTRY" if header[1] else header[2]
        elif re.match(r"\s+(ROOT )?%\S+ = ", line):
            computations[name].append(line)

    def called(line: str, role: str) -> list[list[str]]:
        names = " ".join(re.findall(rf"\b(?:{role})=(\{{.*?\}}|\S+)", line))
        return [
            [entry for inner in computations[one] for entry in work(inner)]
            for one in re.findall(r"%([\w.-]+)", names)
        ]

    def turn(loop: str) -> list[str]:
        asked = [] if "known_trip_count" in loop else [*called(loop, "condition")[0], "wait"]
        return asked + called(loop, "body")[0]

    def work(line: str) -> list[str]:
        match _operation(line):
            case "while":
                turns = re.search(r'known_trip_count":\{"n":"(\d+)"', line)
                return turn(line) * (int(turns[1]) if turns else 1)
            case "conditional":
                arms = called(line, "branch_computations|true_computation|false_computation")
                return ["wait", *max(arms, key=len)]
            case "call":
                return called(line, "to_apply")[0]
            case other if other in _NO_WORK or other.endswith("-done"):
                return []
        return [" ".join(re.findall(r"%(\S+) = \(*(\w+\[.*?\])", line)[0])]

    return max((turn(one) for one in computations["ENTRY"] if _operation(one) == "while"), key=len)


def _operation(line: str) -> str:
    return re.findall(r" ([a-z][a-z-]*)\(", line)[0]


def main() -> None:
    device, jobs = h100(), jobs_of_the_study()
    counts: dict[str, Any] = {}
    for kernels, prefix in (("gpu", ""), ("plain", "plain_")):
        work = work_of_a_step(compiled(jobs, kernels, device).as_text())
        if _LIST.value and kernels == "gpu":
            print(*work, sep="\n")
        waits = work.count("wait")
        counts |= {f"{prefix}launches": len(work) - waits, f"{prefix}waits": waits}
    slots = fitting.slot_count([job.most_steps for job in jobs], 1)
    about = {"slots": slots, "items": jobs[0].checked.catalogue_size, "jax": jax.__version__}
    print(json.dumps(counts | about | {"kernels": triton_calls.verdicts()}))


if __name__ == "__main__":
    harness.run(main)
