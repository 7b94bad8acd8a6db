"""What the benchmarks share: fresh processes, peak memory, and plain errors."""

import multiprocessing
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from absl import app, logging

from recsys_jax.errors import InputError


def in_processes(function: Callable, *calls: tuple) -> list[Any]:
    """Each call gets a fresh process, so that its memory and its compiling are its own."""
    with ProcessPoolExecutor(len(calls), multiprocessing.get_context("spawn")) as pool:
        return [future.result() for future in [pool.submit(function, *call) for call in calls]]


def peak_bytes(usage: resource.struct_rusage | None = None) -> int:
    peak = (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak


def run(benchmark: Callable[[], None]) -> None:
    def main(_: Any) -> int:
        logging.set_verbosity(logging.WARNING)
        try:
            benchmark()
        except (InputError, ModuleNotFoundError) as error:
            cure = "" if isinstance(error, InputError) else ". Run: pip install '.[benchmark]'"
            print(f"Error: {error}{cure}", file=sys.stderr)
            return 2
        return 0

    app.run(main)
