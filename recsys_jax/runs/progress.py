"""Progress and time left, on standard error."""

import sys
import threading
import time
from collections.abc import Mapping

_SECONDS_BETWEEN_LOG_LINES = 15.0


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Progress:
    """One line that is redrawn on a terminal, and a line every so often in a log."""

    def __init__(self, costs: Mapping[str, float], already_done: int):
        self._costs, self._already_done = costs, already_done
        self._done: dict[str, float] = {}
        self._inherited: dict[str, float] = {}
        self._finished = 0
        self._warmed_up: float | None = None
        self._started = self._last_line = time.monotonic()
        self._lock = threading.Lock()

    def advance(self, key: str, done: float, resumed: bool = False) -> None:
        with self._lock:
            if self._warmed_up is None and done:
                self._warmed_up, resumed = time.monotonic(), True
            if resumed:  # Compiling, and work from before this run, say nothing about its speed.
                self._inherited.setdefault(key, done)
            self._done[key] = done

    def finish(self, key: str) -> None:
        with self._lock:
            self._done[key] = 1.0
            self._finished += 1

    def line(self) -> str:
        with self._lock:
            done, inherited = (
                sum(self._costs[key] * share for key, share in shares.items())
                for shares in (self._done, self._inherited)
            )
        total, elapsed = sum(self._costs.values()), time.monotonic() - self._started
        finished, cells = (self._already_done + n for n in (self._finished, len(self._costs)))
        text = f"{finished} of {cells} cells, {done / (total or 1):.0%}, {duration(elapsed)} so far"
        working = time.monotonic() - (self._warmed_up or self._started)
        if finished < cells and done > inherited and working > 1:
            text += f", about {duration(working * (total - done) / (done - inherited))} left"
        return text

    def show(self, last: bool = False) -> None:
        if sys.stderr.isatty():
            print(f"\r{self.line()}\x1b[K", end="\n" if last else "", file=sys.stderr, flush=True)
        elif last or time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LOG_LINES:
            self._last_line = time.monotonic()
            print(self.line(), file=sys.stderr, flush=True)
