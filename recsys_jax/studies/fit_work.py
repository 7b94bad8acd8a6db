"""Computes a cell that fits a next-item model: alone, or with its network in a group."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from recsys_jax.errors import DivergedError
from recsys_jax.monitor import Monitor, Stage
from recsys_jax.nextitem.protocol import Begun, Model, Scorer, Training
from recsys_jax.runs.cell_store import Outcome

_FIT_SHARE = 0.97  # Of a cell's progress.


@dataclasses.dataclass(frozen=True, eq=False)
class FitWork:
    model: Model
    training: Callable[[Monitor], Training]
    conclude: Callable[[Scorer, Monitor], Outcome]
    about: Mapping[str, Any]  # Names the fit in its history.

    def compute(self, monitor: Monitor) -> Outcome:
        if self.model.begin:
            from recsys_jax.nextitem.trainer import fitting

            begun = self.begin(monitor)
            return self.finish(begun, fitting.fit(begun.job), monitor)
        training, began = self.training(Stage(monitor, "fit", 0, _FIT_SHARE)), time.monotonic()
        scorer = self.model.fit(training)
        return self._concluded(scorer, monitor.earlier_seconds + time.monotonic() - began, monitor)

    def begin(self, monitor: Monitor) -> Begun:
        assert self.model.begin
        return self.model.begin(self.training(Stage(monitor, "fit", 0, _FIT_SHARE)))

    def finish(self, begun: Begun, network: Any, monitor: Monitor) -> Outcome:
        began, history = time.monotonic(), network.history
        scorer = begun.finish(network)
        return self._concluded(scorer, history.seconds + time.monotonic() - began, monitor) | {
            "history": {**self.about, "cut_short": history.cut_short},
            "history/loss": history.loss,
            "history/gain": history.gain,
        }

    def _concluded(self, scorer: Scorer, seconds: float, monitor: Monitor) -> Outcome:
        return self.conclude(scorer, Stage(monitor, "score", _FIT_SHARE, 1)) | {"seconds": seconds}


def compute_together(
    works: Sequence[FitWork], monitors: Sequence[Monitor]
) -> Iterator[tuple[int, Outcome]]:
    import jax

    from recsys_jax.nextitem.trainer import fitting

    begun = [work.begin(monitor) for work, monitor in zip(works, monitors, strict=True)]
    for index, network in fitting.fit_together([one.job for one in begun], jax.local_devices()):
        try:
            if isinstance(network, DivergedError):
                raise network
            outcome = works[index].finish(begun[index], network, monitors[index])
        except DivergedError as error:
            outcome = {"diverged": str(error)}
        yield index, outcome
