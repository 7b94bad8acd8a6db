"""Launching Triton kernels from JAX, and deciding whether a kernel may be relied on.

Triton is optional, so a module that holds kernels is imported only once `available()` is true.
"""

import concurrent.futures
import functools
import importlib.util
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

PLATFORM = "cuda"
MOST_PROGRAMS = 65_535  # Along one axis of a grid.
MOST_ELEMENTS = 2**31 - 2**20  # Of one model's array, as offsets into it are 32 bits wide.

_verdicts: dict[str, str] = {}
_deciding = threading.RLock()


def available() -> bool:
    """Whether JAX computes on an NVIDIA card, and the packages that compile kernels are there."""
    on_nvidia = PLATFORM in jax.local_devices()[0].client.platform_version.lower()
    return on_nvidia and all(map(importlib.util.find_spec, ("triton", "jax_triton")))


def compute_capability() -> int:
    """Of the first card, such as 90 for an H100."""
    return round(10 * float(jax.local_devices()[0].compute_capability))


def launch(
    kernel: Any,
    arrays: Sequence[jax.Array],
    sizes: Sequence[int],
    results: Sequence[tuple[int, ...]],
    *,
    grid: tuple[int, ...] = (),
    shared: Sequence[jax.Array] = (),
    **constants: Any,
) -> list[jax.Array]:
    """Runs a kernel for one model. Under any nest of `vmap`s it is still one launch.

    The kernel sees each array with a first axis of models, and its model is `program_id(0)`.
    `grid` has the further axes. Its parameters are, in this order:

    - `shared`, arrays that are too large to copy for each model, and then, if there are any, the
      number of consecutive models that read the same entry of them;
    - `arrays`, and `sizes`, which are whole numbers that it is not compiled anew for;
    - a float32 array for each shape of `results`, every element of which it must write or leave
      unread, since none is cleared;
    - `constants`, apart from `num_warps`.
    """

    @jax.custom_batching.custom_vmap
    def for_models(shared: list, arrays: list) -> list[jax.Array]:
        models = len(arrays[0])
        sharing = [models // len(shared[0])] if shared else []
        shapes = [jax.ShapeDtypeStruct((models, *shape), jnp.float32) for shape in results]
        arguments = [*shared, *sharing, *arrays, *sizes]
        return _call(kernel, arguments, shapes, (models, *grid), constants)

    @for_models.def_vmap
    def for_more_models(size: int, mapped: list, shared: list, arrays: list) -> tuple:
        def merged(array: jax.Array, is_mapped: bool) -> jax.Array:
            whole = array if is_mapped else jnp.broadcast_to(array, (size, *array.shape))
            return jax.lax.collapse(whole, 0, 2)

        if any(mapped[0]) or (shared and len(shared[0]) > 1):
            shared = list(map(merged, shared, mapped[0]))
        found = for_models(shared, list(map(merged, arrays, mapped[1])))
        return [one.reshape(size, -1, *one.shape[1:]) for one in found], [True] * len(found)

    alone = ([jnp.asarray(array)[None] for array in group] for group in (shared, arrays))
    return [one[0] for one in for_models(*alone)]


def _call(kernel: Any, arguments: list, shapes: list, grid: tuple, constants: dict) -> list:
    import jax_triton

    # With more stages, Triton would move a loop's loads ahead of the stores that they depend on.
    options: dict[str, Any] = {"num_stages": 1, "compute_capability": compute_capability()}
    if jax_triton.__version_info__ < (0, 4):
        options |= {"out_shape": shapes}
    else:
        # JAX assembles what Triton writes. Triton 3.9 would write a PTX that CUDA 12 cannot read.
        backend = {"ptx_version": 88, "enable_fp_fusion": True}
        options |= {"out_type": shapes, "backend_options": backend}
    return jax_triton.triton_call(*arguments, kernel=kernel, grid=grid, **options, **constants)


def on_card(kernel: Callable, plain: Callable) -> Callable:
    """`kernel`, except in a program that is compiled for another device, such as the host."""
    return functools.partial(jax.lax.platform_dependent, default=plain, **{PLATFORM: kernel})


def trusted(name: str, obstacle: str | None, trial: Callable[[], tuple], tolerance: float) -> bool:
    """Whether to use the kernel of this name, which is decided once in a process.

    Unless there is an `obstacle`, `trial` computes something small with the kernel and with the
    plain form. Each array may differ by `tolerance` times its largest element.
    """
    with _deciding:
        if name not in _verdicts:
            reason = obstacle or _fault(trial, tolerance)
            if reason and not obstacle:
                text = f"The GPU's kernel for {name} {reason}. The plain form runs in its place."
                warnings.warn(text, RuntimeWarning, stacklevel=2)
            _verdicts[name] = f"plain, as the kernel {reason}" if reason else "triton"
        return _verdicts[name] == "triton"


def verdicts() -> dict[str, str]:
    """For each kernel that this process has asked for, "triton" or why the plain form ran."""
    return dict(_verdicts)


def _fault(trial: Callable[[], tuple], tolerance: float) -> str | None:
    # The question comes up while a program is traced. A new thread is outside that trace.
    with concurrent.futures.ThreadPoolExecutor(1) as outside:
        try:
            found, expected = outside.submit(lambda: jax.device_get(trial())).result()
        except Exception as error:  # Each version of Triton and of the driver fails in its own way.
            cause = f"{type(error).__name__}: {error}".strip().splitlines()[0]
            return f"cannot run here ({cause[:200]})"
    for own, plain in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        if not np.abs(own - plain).max() <= tolerance * np.abs(plain).max():
            return "does not give the plain form's numbers"
    return None
