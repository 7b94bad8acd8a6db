"""The cores, devices and memory that a run can use. JAX is imported only when it is asked.

The *host* is the machine's CPU and its memory. The *device* is what JAX computes on: an
accelerator if there is one, and else that same CPU.
"""

import collections
import contextlib
import math
import os
import re
from pathlib import Path
from typing import Any

import proclimits
import psutil

from recsys_jax.errors import InputError

WIDE_CPU_VECTORS = {"xla_cpu_prefer_vector_width": 512}
"""Options for `jax.jit`. Without them XLA uses only half of an AVX-512 register."""

# How libtpu says that another process holds it, which differs between its versions and the chips.
_TPU_IS_HELD = "already in use|Device or resource busy|multi-process lockfile"


def configure_process(cache: Path | None = None, on_host: bool = False) -> None:
    """Settings for a process that is ours alone. Call it before JAX first computes."""
    import jax

    if on_host:
        keep_to_host()
    # Each worker thread then runs its own cell, instead of queueing behind the others.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if cache and jax.config.values["jax_compilation_cache_dir"] is None:
        with contextlib.suppress(OSError):  # With nowhere to keep programs, they are compiled anew.
            (cache / "compiled").mkdir(parents=True, exist_ok=True)
            if os.access(cache / "compiled", os.W_OK):
                jax.config.update("jax_compilation_cache_dir", str(cache / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def keep_to_host() -> None:
    """Leaves the accelerator to other processes, unless JAX has already taken it."""
    import jax

    jax.config.update("jax_platforms", "cpu")


def local_devices() -> list[Any]:
    """This process's devices. The first call takes them, and a TPU then stays taken."""
    import jax

    try:
        return jax.local_devices()
    except RuntimeError as error:
        if not (failed := re.match(r"Unable to initialize backend '(\w+)': (.*)", str(error))):
            raise
        # JAX's own advice, in brackets, would fall back to the CPU without a word.
        reason = re.sub(r" \((set|you may need) .*", "", failed[2]).rstrip(".")
        if failed[1] == "tpu" and re.search(_TPU_IS_HELD, str(error)):
            raise InputError(
                f"Another process holds the TPU, and only one can ({reason}). In a notebook, that "
                "is the notebook itself, once a cell has used JAX: restart its session and run "
                "this command first, or call the study from Python there. Elsewhere, end the "
                "other process. To use the CPU instead, set JAX_PLATFORMS=cpu."
            ) from None
        raise InputError(
            f"JAX cannot start its {failed[1]} backend ({reason}). Put that right, or set "
            "JAX_PLATFORMS=cpu to use the CPU instead."
        ) from None


def on_cpu() -> bool:
    """Whether this thread computes on a CPU, as it does within `using_host`."""
    import jax

    chosen = jax.config.jax_default_device or local_devices()[0]  # type: ignore[attr-defined]
    return getattr(chosen, "platform", chosen) == "cpu"


def using(device: Any) -> contextlib.AbstractContextManager[Any]:
    """Within it, JAX computes on `device` in this thread."""
    import jax

    # Naming the default device would make JAX compile again what another thread has compiled.
    is_default = device is local_devices()[0]
    return contextlib.nullcontext() if is_default else jax.default_device(device)


def using_host() -> contextlib.AbstractContextManager[Any]:
    """Within it, JAX computes on the CPU in this thread, unless JAX_PLATFORMS leaves that out."""
    import jax

    try:
        return using(jax.local_devices(backend="cpu")[0])
    except RuntimeError:
        return contextlib.nullcontext()


def cpu_cores() -> int:
    """Those that the process may run on, or fewer under a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, proclimits.get_cpu_limit() or math.inf))


def describe_host() -> str:
    return f"cpu ({cpu_cores()} {'core' if cpu_cores() == 1 else 'cores'})"


def describe_devices() -> list[str]:
    """Of every process in a cluster."""
    import jax

    if on_cpu() and jax.device_count() == 1:
        return [describe_host()]
    return [f"{device.platform} ({device.device_kind})" for device in jax.devices()]


def counted_devices() -> str:
    counts = collections.Counter(describe_devices())
    return ", ".join(f"{count} x {name}" for name, count in counts.items())


def memory_bytes() -> int:
    """The memory of what this thread computes on: one accelerator, or the host."""
    stats = None if on_cpu() else local_devices()[0].memory_stats()
    return (stats or {}).get("bytes_limit") or host_memory_bytes()


def host_memory_bytes() -> int:
    """The machine's, or less under a container's limit, `ulimit -v` or `ulimit -d`."""
    container = proclimits.get_memory_budget()
    limits = [container.limit if container else psutil.virtual_memory().total]
    if hasattr(psutil, "RLIMIT_AS"):
        kinds = (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)
        limits += [psutil.Process().rlimit(kind)[0] for kind in kinds]
    return min(limit for limit in limits if limit > 0)  # No limit is -1.


def require_memory(needed: float, work: str, cure: str, on_host: bool = False) -> None:
    if needed > (limit := host_memory_bytes() if on_host else memory_bytes()):
        raise InputError(
            f"{work} needs about {needed / 1e9:,.1f} GB, and there is {limit / 1e9:,.1f} GB. {cure}"
        )
