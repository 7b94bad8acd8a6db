"""Computes a process's cells: on the devices and on the host's cores, side by side.

The devices take groups one after another, each over all of them, and then a cell each. The host
takes a cell for each core. All are threads, which share the data and the compiled programs, and
suffice since NumPy and compiled code free the GIL.
"""

import collections
import contextlib
import functools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Any

import numpy as np

from recsys_jax import devices
from recsys_jax.errors import DivergedError
from recsys_jax.monitor import Monitor, Snapshot
from recsys_jax.runs.cell import Cell, CellStore, Outcome, as_stored
from recsys_jax.runs.cluster import Cluster
from recsys_jax.runs.progress import CellKind, Progress

CHECKPOINT_SECONDS = 20.0
CHECKPOINT_BYTES_AN_HOUR = 0.9e9  # Of a whole run. A mounted Drive uploads every version.
_MOST_AT_ONCE = 10
_SECONDS = "__seconds__"


def groups_of(cells: Sequence[Cell], at_once: int | None) -> list[list[Cell]]:
    """The cells that have a `grouping`, in groups of one family and of like cost."""
    families = collections.defaultdict(list)
    for cell in sorted(cells, key=lambda cell: -cell.cost):
        if cell.grouping:
            families[cell.grouping.family].append(cell)
    groups = []
    for family in families.values():
        fitting = devices.memory_bytes() / 2 / max(1, *(cell.memory for cell in family))
        most = at_once or len(devices.local_devices()) * max(1, min(_MOST_AT_ONCE, int(fitting)))
        groups += [family[start : start + most] for start in range(0, len(family), most)]
    return groups


def host_threads(cells: Sequence[Cell]) -> int:
    """One for each core, or fewer if so many of the largest cell would not fit."""
    largest = max([1.0, *(cell.memory for cell in cells)])
    return max(1, min(devices.cpu_cores(), int(0.8 * devices.host_memory_bytes() / largest)))


class _StoppedError(Exception):
    """Unwinds a cell when the run is interrupted or another cell has failed."""


class Workers:
    """The threads for one list of cells."""

    def __init__(
        self,
        cells: Sequence[Cell],
        store: CellStore,
        cluster: Cluster,
        at_once: int | None,
        already_done: int,
    ):
        self.store, self.cluster, self.stop = store, cluster, threading.Event()
        self.training: set[str] = set()  # The cells that share the allowance for checkpoints.
        self._devices, self._groups = devices.local_devices(), groups_of(cells, at_once)
        only_host = devices.on_cpu() and len(self._devices) == 1
        # Small cells go last, so that the threads end together.
        alone = sorted((cell for cell in cells if not cell.grouping), key=lambda cell: -cell.cost)
        self._for_host = [cell for cell in alone if cell.on_host or only_host]
        self._for_devices = collections.deque(c for c in alone if not (c.on_host or only_host))
        self._threads = host_threads(self._for_host)
        kinds = {cell.key: self._kind(cell, cell.on_host or only_host) for cell in cells}
        self.progress = Progress({cell.key: cell.cost for cell in cells}, kinds, already_done)
        concluding = host_threads([cell for cell in cells if cell.grouping])
        self._concluding = futures.ThreadPoolExecutor(concluding)
        # Trained networks hold the device's memory until they are scored, so few may wait.
        self._room = threading.Semaphore(concluding + _MOST_AT_ONCE)
        self._groups_ended = threading.Event()
        self._running: collections.deque[futures.Future[None]] = collections.deque()
        self._outcomes: dict[str, Outcome] = {}

    def compute(self) -> dict[str, Outcome]:
        """This thread only watches, so that an interrupt lets the others save checkpoints."""
        host = futures.ThreadPoolExecutor(self._threads)
        on_devices = futures.ThreadPoolExecutor(len(self._devices))
        with self.progress, self._concluding, host, on_devices:
            try:
                for device in self._devices:
                    self._submit(on_devices, self._keep_device_busy, device)
                for cell in self._for_host:
                    self._submit(host, self._compute_on_host, cell)
                while self._running:
                    futures.wait([self._running[0]], 0.25)
                    while self._running and self._running[0].done():
                        self._running.popleft().result()
                    self.cluster.check()
                    self.progress.show()
            except BaseException:
                self.stop.set()
                raise
        return self._outcomes

    def _kind(self, cell: Cell, on_host: bool) -> CellKind:
        name = " ".join(str(cell.identity.get(part)) for part in ("cell", "model", "loss"))
        if cell.grouping:
            return CellKind(name, on_host=False, at_once=1)
        return CellKind(name, on_host, self._threads if on_host else len(self._devices))

    def _submit(self, pool: futures.Executor, work: Callable[..., None], *arguments: Any) -> None:
        def stopping_all_on_failure() -> None:
            try:
                work(*arguments)
            except _StoppedError:
                pass
            except BaseException:
                self.stop.set()
                raise

        self._running.append(pool.submit(stopping_all_on_failure))

    def _compute_on_host(self, cell: Cell) -> None:
        with devices.using_host():
            self._finish(cell, functools.partial(cell.compute, self._begin(cell)))

    def _keep_device_busy(self, device: Any) -> None:
        if device is self._devices[0]:
            try:
                for group in self._groups:
                    self._compute_group(group)
            finally:
                self._groups_ended.set()
        self._groups_ended.wait()
        while cell := _next_of(self._for_devices):
            with devices.using(device):
                self._finish(cell, functools.partial(cell.compute, self._begin(cell)))

    def _compute_group(self, group: Sequence[Cell]) -> None:
        groupings = [cell.grouping for cell in group if cell.grouping]
        members, monitors = [one.member for one in groupings], list(map(self._begin, group))
        for index, outcome in groupings[0].compute(members, monitors):
            self.training.discard(group[index].key)
            self._room.acquire()
            self._submit(self._concluding, self._conclude, group[index], outcome)

    def _conclude(self, cell: Cell, outcome: Outcome | Callable[[], Outcome]) -> None:
        try:
            self._finish(cell, outcome if callable(outcome) else outcome.copy)
        finally:
            self._room.release()

    def _begin(self, cell: Cell) -> Monitor:
        if self.stop.is_set():
            raise _StoppedError
        self.progress.start(cell.key)
        return _CellMonitor(cell.key, self)

    def _finish(self, cell: Cell, compute: Callable[[], Outcome]) -> None:
        try:
            outcome = compute()
        except DivergedError as error:
            outcome = {"diverged": str(error)}
        self.training.discard(cell.key)
        self.store.finish(cell.key, outcome)
        self._outcomes[cell.key] = as_stored(outcome)
        self.progress.finish(cell.key)


def _next_of(waiting: collections.deque[Cell]) -> Cell | None:
    with contextlib.suppress(IndexError):
        return waiting.popleft()
    return None


class _CellMonitor(Monitor):
    """Passes on a cell's progress, and saves its checkpoints."""

    def __init__(self, key: str, workers: Workers):
        self._key, self._workers = key, workers
        self._began = self._offered = time.monotonic()
        self._due = self._began + CHECKPOINT_SECONDS
        self._allowance = self._size = 0.0  # Bytes: earned so far, and of the last snapshot.
        self._restored = workers.store.checkpoint(key)
        self._inherits = self._restored is not None
        if self._restored is not None:
            self.earlier_seconds = float(self._restored.pop(_SECONDS, 0))

    def restore(self) -> Snapshot | None:
        return self._restored

    def update(self, done: float, snapshot: Callable[[], Snapshot] | None = None) -> None:
        self._workers.progress.advance(self._key, done, self._inherits)
        self._inherits = self._inherits and not snapshot
        stopping = self._workers.stop.is_set()
        if snapshot:
            self._offer(snapshot, stopping)
        if stopping:
            raise _StoppedError

    def _offer(self, snapshot: Callable[[], Snapshot], stopping: bool) -> None:
        """A checkpoint waits until the cell has earned its bytes, unless it is the last."""
        now, workers = time.monotonic(), self._workers
        # One that has only just begun may have waited for a slot, while the others spent it all.
        seconds = now - self._offered if self._key in workers.training else 0
        workers.training.add(self._key)
        sharers = len(workers.training) * workers.cluster.size
        self._allowance += seconds / 3600 * CHECKPOINT_BYTES_AN_HOUR / sharers
        self._offered = now
        if not stopping and (now < self._due or self._allowance < self._size):
            return
        arrays = snapshot()
        self._size = sum(np.asarray(array).nbytes for array in arrays.values())
        if stopping or self._allowance >= self._size:
            spent = np.array(self.earlier_seconds + now - self._began)
            self._allowance -= workers.store.save_checkpoint(self._key, {**arrays, _SECONDS: spent})
            # A slow disk is written less often, so that saving stays a small part of the time.
            self._due = now + CHECKPOINT_SECONDS * max(1, time.monotonic() - now)
