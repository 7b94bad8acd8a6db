"""Computes a process's cells in threads, which suffice since compiled code runs without the GIL.

Threads also share the data and the compiled programs.
"""

import collections
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Any

import numpy as np

from recsys_jax import devices
from recsys_jax.errors import DivergedError
from recsys_jax.gathering import Gathering
from recsys_jax.monitor import Monitor, Snapshot
from recsys_jax.runs.cell import Cell
from recsys_jax.runs.cell_store import CellStore, Outcome, as_stored
from recsys_jax.runs.progress import Progress

CHECKPOINT_SECONDS = 20.0
_MOST_AT_ONCE = 10
_SECONDS = "__seconds__"


class _StoppedError(Exception):
    """Unwinds a cell when the run is interrupted or another cell has failed."""


class _CellMonitor(Monitor):
    def __init__(self, key: str, store: CellStore, progress: Progress, stop: threading.Event):
        self._key, self._store, self._progress, self._stop = key, store, progress, stop
        self._began = time.monotonic()
        self._due = self._began + CHECKPOINT_SECONDS
        self._restored = store.checkpoint(key)
        if self._restored is not None:
            self.earlier_seconds = float(self._restored.pop(_SECONDS, 0))

    def restore(self) -> Snapshot | None:
        return self._restored

    def update(self, done: float, snapshot: Callable[[], Snapshot] | None = None) -> None:
        self._progress.advance(self._key, done, resumed=self._restored is not None)
        stopping = self._stop.is_set()
        if snapshot and (stopping or time.monotonic() >= self._due):
            began = time.monotonic()
            spent = np.array(self.earlier_seconds + began - self._began)
            self._store.save_checkpoint(self._key, {**snapshot(), _SECONDS: spent})
            # A large model or a slow disk is saved less often, so that saving stays a small part.
            self._due = began + CHECKPOINT_SECONDS * max(1, time.monotonic() - began)
        if stopping:
            raise _StoppedError


def width_for(cells: Sequence[Cell], asked: int | None, device_count: int) -> int:
    """How many cells a device trains together. Finished ones count, so a resumed run agrees."""
    families = collections.Counter(cell.family for cell in cells if cell.family)
    if not families or (asked is None and devices.on_cpu()):
        return 1
    fitting = devices.memory_bytes() / 2 / max(1, *(cell.memory for cell in cells))
    return asked or max(
        1, min(_MOST_AT_ONCE, int(fitting), math.ceil(max(families.values()) / device_count))
    )


def compute_cells(
    cells: Sequence[Cell],
    store: CellStore,
    progress: Progress,
    width: int,
    check: Callable[[], None],
) -> dict[str, Outcome]:
    """`check` is called every half second, and raises to stop the run."""
    import jax

    # Small cells go last, so that the workers end together. Under vmap, a family stays together.
    order = sorted(cells, key=lambda cell: (cell.family if width > 1 else "", cell.cost))
    outcomes, stop, lock = {}, threading.Event(), threading.Lock()

    def next_cell() -> Cell | None:
        with lock:
            return order.pop() if order and not stop.is_set() else None

    def work(device: Any, gathering: Gathering | None) -> None:
        with jax.default_device(device):
            while cell := next_cell():
                monitor = _CellMonitor(cell.key, store, progress, stop)
                monitor.gathering = gathering
                try:
                    outcome = cell.compute(monitor)
                except DivergedError as error:
                    outcome = {"diverged": str(error)}
                except _StoppedError:
                    return
                store.finish(cell.key, outcome)
                outcomes[cell.key] = as_stored(outcome)
                progress.finish(cell.key)

    teams = [
        (device, Gathering(width) if width > 1 else None) for device in devices.worker_devices()
    ]
    workers = (teams * width)[: len(cells)]
    if devices.on_cpu() and (largest := max(cell.memory for cell in cells)):
        workers = workers[: max(1, int(0.8 * devices.memory_bytes() / largest))]
    with futures.ThreadPoolExecutor(len(workers)) as pool:
        try:
            running = {pool.submit(work, *worker) for worker in workers}
            while running:
                ended, running = futures.wait(running, 0.5, futures.FIRST_EXCEPTION)
                for worker in ended:
                    worker.result()
                check()
                progress.show(last=not running)
        finally:
            stop.set()
    return outcomes
