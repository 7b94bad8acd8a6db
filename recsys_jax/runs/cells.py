"""The one runner: it computes, stores and resumes the independent cells of every study."""

import dataclasses
import functools
import queue
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from pathlib import Path
from typing import Any

from recsys_jax import devices
from recsys_jax.errors import DivergedError
from recsys_jax.monitor import Monitor, Snapshot
from recsys_jax.runs.cell_store import CellStore, Outcome, as_stored
from recsys_jax.runs.progress import Progress
from recsys_jax.seeds import digest

CHECKPOINT_SECONDS = 20.0


@dataclasses.dataclass(frozen=True, eq=False)
class Cell:
    """A piece of work whose outcome depends on `identity` alone.

    `identity` holds JSON values: the data's fingerprint, and every setting that matters.
    If `compute` raises `DivergedError`, the outcome is `{"diverged": message}`.
    """

    identity: Mapping[str, Any]
    compute: Callable[[Monitor], Outcome]
    cost: float = 1.0  # Relative to the other cells: it orders them and tells the time left.
    memory: float = 0.0  # Bytes. Fewer cells run at once if they would not fit.

    @functools.cached_property
    def key(self) -> str:
        return digest(dict(self.identity))[:32]


class Run:
    """What a study is given to compute its cells and to speak to the user."""

    def __init__(self, folder: Path | None = None):
        self.warnings: list[str] = []
        self._store = CellStore(folder)

    def say(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def warn(self, *texts: str) -> None:
        """Shows each warning once, and keeps it for the summary and the report."""
        for text in texts:
            if text not in self.warnings:
                self.warnings.append(text)
                self.say(f"Warning: {text}")

    def compute(self, cells: Sequence[Cell], reuse_siblings: bool = False) -> list[Outcome]:
        """The cells' outcomes, in their order. A study may call this more than once.

        With `reuse_siblings`, equal cells from the run folders beside this one count as done.
        """
        distinct = {cell.key: cell for cell in cells}
        outcomes = {}
        for key in distinct:
            outcome = self._store.outcome(key)
            if not outcome and reuse_siblings and (outcome := self._store.outcome_of_sibling(key)):
                self._store.finish(key, outcome)
            if outcome:
                outcomes[key] = outcome
        if outcomes:
            self.say(f"{len(outcomes)} of {len(distinct)} cells are already done, and are reused.")
        if pending := [cell for key, cell in distinct.items() if key not in outcomes]:
            progress = Progress({cell.key: cell.cost for cell in pending}, len(outcomes))
            outcomes |= _compute_in_threads(pending, self._store, progress)
        return [outcomes[cell.key] for cell in cells]


class _StoppedError(Exception):
    """Unwinds a cell when the run is interrupted or another cell has failed."""


class _CellMonitor(Monitor):
    def __init__(self, key: str, store: CellStore, progress: Progress, stop: threading.Event):
        self._key, self._store, self._progress, self._stop = key, store, progress, stop
        self._last_saved = time.monotonic()
        self._restored = store.checkpoint(key)

    def restore(self) -> Snapshot | None:
        return self._restored

    def update(self, done: float, snapshot: Callable[[], Snapshot] | None = None) -> None:
        self._progress.advance(self._key, done, resumed=self._restored is not None)
        stopping = self._stop.is_set()
        if snapshot and (stopping or time.monotonic() - self._last_saved >= CHECKPOINT_SECONDS):
            self._store.save_checkpoint(self._key, snapshot())
            self._last_saved = time.monotonic()
        if stopping:
            raise _StoppedError


def _compute_in_threads(
    cells: Sequence[Cell], store: CellStore, progress: Progress
) -> dict[str, Outcome]:
    """Threads suffice, since compiled code runs without the GIL, and they share compilations."""
    import jax

    waiting: queue.SimpleQueue[Cell | None] = queue.SimpleQueue()
    for cell in sorted(cells, key=lambda cell: -cell.cost):  # Small cells last, to end together.
        waiting.put(cell)
    outcomes, stop = {}, threading.Event()

    def work(device: Any) -> None:
        with jax.default_device(device):
            while (cell := waiting.get()) is not None and not stop.is_set():
                try:
                    outcome = cell.compute(_CellMonitor(cell.key, store, progress, stop))
                except DivergedError as error:
                    outcome = {"diverged": str(error)}
                except _StoppedError:
                    return
                store.finish(cell.key, outcome)
                outcomes[cell.key] = as_stored(outcome)
                progress.finish(cell.key)

    workers = devices.worker_devices()[: len(cells)]
    if devices.on_cpu() and (largest := max(cell.memory for cell in cells)):
        workers = workers[: max(1, int(0.8 * devices.memory_bytes() / largest))]
    for _ in workers:
        waiting.put(None)
    with futures.ThreadPoolExecutor(len(workers)) as pool:
        try:
            running = {pool.submit(work, device) for device in workers}
            while running:
                ended, running = futures.wait(running, 0.5, futures.FIRST_EXCEPTION)
                for worker in ended:
                    worker.result()
                progress.show(last=not running)
        finally:
            stop.set()
    return outcomes
