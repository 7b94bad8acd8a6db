"""Progress and time left, on standard error.

A cell's cost only says how it compares with others of its kind. How long a unit of cost takes is
measured for each kind, since an accelerator may be a hundred times as fast as the host.
"""

import bisect
import collections
import dataclasses
import sys
import threading
import time
from collections.abc import Mapping
from typing import NamedTuple, Self

import rich.console
import rich.progress

_FIRST_LOG_LINE_SECONDS, _SECONDS_BETWEEN_LOG_LINES = 2.0, 15.0
_COMPILING_SECONDS = 30.0  # So long, a kind's first report may be mostly compiling.


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class CellKind(NamedTuple):
    """Cells that take like times for their cost."""

    name: str
    on_host: bool  # The host and the devices work side by side.
    at_once: int  # Threads that compute them. A group is the work of one.


@dataclasses.dataclass
class _Pace:
    """What has been measured of one kind."""

    running: int = 0
    finished: int = 0
    seconds: float = 0.0  # Summed over its threads.
    work: float = 0.0  # The cost that this run has done.
    history: list[tuple[float, float]] = dataclasses.field(default_factory=lambda: [(0.0, 0.0)])

    def seconds_a_cost(self) -> float | None:
        """Over the second half of the work so far, which leaves out compiling."""
        if self.work > self.history[-1][0]:
            self.history.append((self.work, self.seconds))
        half = bisect.bisect(self.history, self.work / 2, key=lambda sample: sample[0]) - 1
        if not self.work or not (half or self.finished or self.seconds > _COMPILING_SECONDS):
            return None
        work, seconds = self.history[half]
        return (self.seconds - seconds) / (self.work - work)


class Progress:
    """A bar on a terminal, and a line every so often in a log. Any thread may report to it."""

    def __init__(
        self, costs: Mapping[str, float], kinds: Mapping[str, CellKind], already_done: int = 0
    ):
        self._costs, self._kinds, self._already_done = costs, kinds, already_done
        self._done = dict.fromkeys(costs, 0.0)
        self._paces = {kind: _Pace() for kind in kinds.values()}
        self._started = self._clock = self._moved = time.monotonic()
        self._next_line = _FIRST_LOG_LINE_SECONDS
        self._lock = threading.Lock()
        self._bar: rich.progress.Progress | None = None

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            columns = rich.progress.BarColumn(20), rich.progress.TextColumn("{task.description}")
            console = rich.console.Console(stderr=True, force_jupyter=False)
            self._bar = rich.progress.Progress(
                *columns, console=console, auto_refresh=False, redirect_stdout=False
            )
            self._bar.add_task("", total=1)
            self._bar.start()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if not error:
            self._next_line = 0
            self.show()
        if self._bar:
            self._bar.stop()

    def start(self, key: str) -> None:
        with self._lock:
            self._tick()
            self._paces[self._kinds[key]].running += 1

    def advance(self, key: str, done: float, inherited: bool = False) -> None:
        """What is `inherited` from a checkpoint says nothing about this run's speed."""
        with self._lock:
            if (gain := done - self._done[key]) > 0:
                self._done[key], self._moved = done, time.monotonic()
                self._paces[self._kinds[key]].work += 0 if inherited else gain * self._costs[key]

    def finish(self, key: str) -> None:
        self.advance(key, 1.0)
        with self._lock:
            self._tick()
            pace = self._paces[self._kinds[key]]
            pace.running, pace.finished = pace.running - 1, pace.finished + 1

    def show(self) -> None:
        share, line = self.status()
        elapsed = time.monotonic() - self._started
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=share, description=line, refresh=True)
        elif elapsed >= self._next_line:
            self._next_line = elapsed + min(elapsed, _SECONDS_BETWEEN_LOG_LINES)
            print(line, file=sys.stderr, flush=True)

    def status(self) -> tuple[float, str]:
        """The share that is done, and a line that also tells the time."""
        with self._lock:
            self._tick()
            rest = {key: cost * (1 - self._done[key]) for key, cost in self._costs.items()}
            rates, stalled = self._rates(), self._clock - self._moved
            finished = sum(pace.finished for pace in self._paces.values())
        share, forecast = 1 - sum(rest.values()) / (sum(self._costs.values()) or 1), ""
        if finished < len(rest) and (whole := self._seconds_for(self._costs, rates)):
            left = self._seconds_for(rest, rates)
            # Work that has long been silent is not about to end, whatever its cost says.
            seconds = max(left, stalled, 1)
            forecast = f", at least {duration(seconds)} left"
            if len(rates) == len(self._paces):
                share = (whole - left) / (whole - left + seconds)
                forecast = f", about {duration(seconds)} left"
        cells = f"{self._already_done + finished} of {self._already_done + len(rest)} cells"
        so_far = duration(self._clock - self._started)
        return share, f"{cells}, {int(share * 100)}%, {so_far} so far{forecast}"

    def _tick(self) -> None:
        before, self._clock = self._clock, time.monotonic()
        for kind, pace in self._paces.items():
            pace.seconds += (self._clock - before) * min(pace.running, kind.at_once)

    def _rates(self) -> dict[CellKind, float]:
        """Seconds for a unit of cost. A kind that is yet to start goes by the others beside it."""
        measured = {kind: pace.seconds_a_cost() for kind, pace in self._paces.items()}
        rates = {kind: rate for kind, rate in measured.items() if rate is not None}
        for kind, rate in measured.items():
            beside = [one for one in measured if measured[one] and one.on_host == kind.on_host]
            if rate is None and beside:
                rates[kind] = rates[max(beside, key=lambda one: self._paces[one].work)]
        return rates

    def _seconds_for(self, costs: Mapping[str, float], rates: Mapping[CellKind, float]) -> float:
        """The longest of the host's part, the devices' part and any one cell."""
        sides, longest = collections.defaultdict[bool, float](float), 0.0
        for key, cost in costs.items():
            kind = self._kinds[key]
            seconds = cost * rates.get(kind, 0)
            sides[kind.on_host] += seconds / kind.at_once
            longest = max(longest, seconds)
        return max([longest, *sides.values()])
