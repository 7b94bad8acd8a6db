"""Computes a process's cells.

Groups run one after another, each over all the devices. Other cells run side by side in threads,
which share the data and the compiled programs, and suffice since compiled code frees the GIL.
"""

import collections
import contextlib
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from typing import Any

import numpy as np

from recsys_jax import devices
from recsys_jax.errors import DivergedError
from recsys_jax.monitor import Monitor, Snapshot
from recsys_jax.runs.cell import Cell, CellStore, Outcome, as_stored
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


def groups_of(cells: Sequence[Cell], at_once: int | None) -> list[list[Cell]]:
    """The cells that have a `grouping`, in groups of one family and of like cost."""
    import jax

    families = collections.defaultdict(list)
    for cell in sorted(cells, key=lambda cell: -cell.cost):
        if cell.grouping:
            families[cell.grouping.family].append(cell)
    groups = []
    for family in families.values():
        fitting = devices.memory_bytes() / 2 / max(1, *(cell.memory for cell in family))
        most = at_once or jax.local_device_count() * max(1, min(_MOST_AT_ONCE, int(fitting)))
        groups += [family[start : start + most] for start in range(0, len(family), most)]
    return groups


def compute_cells(
    cells: Sequence[Cell],
    store: CellStore,
    progress: Progress,
    at_once: int | None,
    check: Callable[[], None],
) -> dict[str, Outcome]:
    """`check` is called every half second, and raises to stop the run."""
    import jax

    outcomes, stop = {}, threading.Event()

    def work(device: Any, tasks: queue.SimpleQueue[list[Cell]]) -> None:
        with jax.default_device(device), contextlib.suppress(_StoppedError, queue.Empty):
            while not stop.is_set():
                task = tasks.get_nowait()
                monitors = [_CellMonitor(cell.key, store, progress, stop) for cell in task]
                for index, outcome in _outcomes(task, monitors):
                    store.finish(key := task[index].key, outcome)
                    outcomes[key] = as_stored(outcome)
                    progress.finish(key)

    def run(tasks: list[list[Cell]], workers: list[Any]) -> None:
        """This thread only watches, so that an interrupt lets the workers save checkpoints."""
        waiting: queue.SimpleQueue[list[Cell]] = queue.SimpleQueue()
        for task in tasks:
            waiting.put(task)
        with futures.ThreadPoolExecutor(len(workers)) as pool:
            try:
                running = {pool.submit(work, device, waiting) for device in workers[: len(tasks)]}
                while running:
                    ended, running = futures.wait(running, 0.5, futures.FIRST_EXCEPTION)
                    for worker in ended:
                        worker.result()
                    check()
                    progress.show(last=len(outcomes) == len(cells) and not running)
            except BaseException:
                stop.set()
                raise

    # Small cells go last, so that the workers end together.
    alone = sorted((cell for cell in cells if not cell.grouping), key=lambda cell: -cell.cost)
    workers = devices.local_devices()
    workers = workers * devices.cpu_cores() if devices.on_cpu() and len(workers) == 1 else workers
    if devices.on_cpu() and (largest := max((cell.memory for cell in alone), default=0)):
        workers = workers[: max(1, int(0.8 * devices.memory_bytes() / largest))]
    run(groups_of(cells, at_once), workers[:1])
    run([[cell] for cell in alone], workers)
    return outcomes


def _outcomes(task: list[Cell], monitors: Sequence[Monitor]) -> Iterator[tuple[int, Outcome]]:
    if groupings := [cell.grouping for cell in task if cell.grouping]:
        yield from groupings[0].compute([one.member for one in groupings], monitors)
        return
    try:
        yield 0, task[0].compute(monitors[0])
    except DivergedError as error:
        yield 0, {"diverged": str(error)}
