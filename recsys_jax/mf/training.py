"""Epoch after epoch until every lane has stopped, with checkpoints."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from recsys_jax.mf import model, settings
from recsys_jax.mf.biases import Biases
from recsys_jax.mf.curves import hopeful, stops
from recsys_jax.mf.driver import Driver
from recsys_jax.mf.folds import Folds
from recsys_jax.mf.methods import Method, Rule, next_rates
from recsys_jax.mf.model import Factors
from recsys_jax.mf.rules import as_method, numbers_kept
from recsys_jax.mf.settings import FactorOptions, Lane
from recsys_jax.mf.threads import ThreadedDriver
from recsys_jax.monitor import UNMONITORED, Monitor, Snapshot, Stage, prefixed, within

_DRIVERS = {"portable": Driver, "cpu": ThreadedDriver}
WEIGHTS = Factors._fields[:4]
# With the biases in place, the factors are left a fine pattern, which a large start would bury.
_SD_BESIDE_ESTIMATED_BIASES = 0.02
# Nobody knows when a lane will stop. For progress, take it to be this many epochs away.
_EPOCHS_AHEAD = 12

Log = dict[str, np.ndarray]
"""`rmse`, `rates` and `seconds` are [E, L], and `lengths` [L] counts the epochs of each column.

RMSE is held out. It and the rates are means over the folds. An epoch's seconds are those of all
the lanes that trained together, and `total_seconds` has their sum for each such group. A kept
model adds the arrays of `WEIGHTS` that it has.
"""


class Extras(NamedTuple):
    """What `factorize` asks beyond the paper's protocol. It has one fold."""

    biases: Biases | None = None  # Training starts from these, and keeps their shrinkage.
    patience: int | None = None  # After so many epochs, a lane stops when it cannot win.
    keep: str | None = None  # The model of the "best" or the "last" epoch, of a single lane.


_PAPERS_PROTOCOL = Extras()


def train(
    folds: Folds,
    method: str | Rule | Method,
    lanes: Sequence[Lane],
    options: FactorOptions,
    monitor: Monitor = UNMONITORED,
    extras: Extras = _PAPERS_PROTOCOL,
) -> Log:
    """Trains every lane on every fold: together, or in groups that suit the device."""
    method, size = as_method(method), len(folds.shuffled.values)
    engine, rows = options.chosen_engine().name, folds.user_count + folds.item_count
    needs = settings.footprint(size, rows, folds.count, numbers_kept(method), options)
    on_biases = [extras.biases and extras.biases.penalties] * folds.count
    trainer = _LaneTrainer(
        folds, method, options, extras, _DRIVERS[engine](folds, method, on_biases)
    )
    log = within("finished/", monitor.restore() or {})
    while (done := len(log.get("lengths", ()))) < len(lanes):
        size = settings.lane_groups(len(lanes) - done, needs, engine)[0]
        shares = done / len(lanes), (done + size) / len(lanes)
        # A checkpoint from a machine that grouped the lanes otherwise is not found.
        stage = Stage(monitor, f"{size} from {done}", *shares, prefixed("finished/", log))
        found = trainer.train_group(lanes[done : done + size], stage)
        log = {name: _side_by_side(log[name], found[name]) for name in log} if log else found
    return log


@dataclasses.dataclass(frozen=True)
class _LaneTrainer:
    folds: Folds
    method: Method
    options: FactorOptions
    extras: Extras
    driver: Driver

    def train_group(self, lanes: Sequence[Lane], monitor: Monitor) -> Log:
        """The log's `running` names the lane in each of the driver's places. Some are repeats."""
        log = self._resume(len(lanes), monitor.restore())

        def snapshot() -> Snapshot:
            leaves = jax.tree.leaves(self.driver.factors())
            return prefixed("log/", log) | {f"factors/{at}": leaf for at, leaf in enumerate(leaves)}

        while (live := self._live(log)).any():
            running = log["running"]
            if (width := self.driver.width(live.sum(), len(running))) < len(running):
                places = np.resize([list(running).index(at) for at in np.flatnonzero(live)], width)
                self.driver.start(self.driver.factors(), places)
                log["running"] = running[places]
            self._add_epoch(log, lanes, live)
            log["lengths"] = log["lengths"] + live
            epochs = len(log["rmse"])
            monitor.update(epochs / min(epochs + _EPOCHS_AHEAD, self.options.max_epochs), snapshot)
        log["total_seconds"] = log["seconds"][:, :1].sum(axis=0)
        return {name: log[name] for name in log.keys() - {"running", "training_mse"}}

    def _add_epoch(self, log: Log, lanes: Sequence[Lane], live: np.ndarray) -> None:
        running, started = log["running"], time.perf_counter()
        rates = next_rates(self.method, self.folds, lanes, log["training_mse"], live)
        scheduling = time.perf_counter() - started
        penalties = np.array([lane.penalty for lane in lanes], np.float32)
        errors = self.driver.epoch(rates[:, running], penalties[running])
        mse, rmse = np.full((2, *rates.shape), np.nan)
        mse[:, running], rmse[:, running] = errors.training_mse, errors.rmse
        best = rmse.mean() < log["rmse"].min(initial=np.inf)
        if self.extras.keep == "last" or (self.extras.keep == "best" and best):
            kept = zip(WEIGHTS, self.driver.factors()[0], strict=False)
            log |= {name: np.array(table[..., 0]) for name, table in kept if table is not None}
        latest = {
            "rmse": rmse.mean(axis=0),
            "rates": rates.mean(axis=0),
            "seconds": np.full(len(lanes), scheduling + errors.seconds),
            "training_mse": mse,
        }
        log |= {name: np.concatenate([log[name], [value]]) for name, value in latest.items()}

    def _live(self, log: Log) -> np.ndarray:
        rmse, patience = log["rmse"], self.extras.patience
        live = (log["lengths"] == len(rmse)) & ~stops(rmse, self.options.stop_tolerance).any(axis=0)
        if patience and len(rmse) >= patience:
            live &= hopeful(rmse)
        return live & (len(rmse) < self.options.max_epochs)

    def _resume(self, lanes: int, saved: Snapshot | None) -> Log:
        """Gives the driver its factors, and returns the log of the epochs so far."""
        first = map(self._first_factors, range(self.folds.count))
        if saved:
            log, leaves = within("log/", saved), within("factors/", saved)
            structure = jax.tree.structure([next(first)] * self.folds.count)
            factors = jax.tree.unflatten(structure, [leaves[str(at)] for at in range(len(leaves))])
            self.driver.start(factors, np.arange(len(log["running"])))
            return log
        running = np.resize(np.arange(lanes), self.driver.width(lanes))
        self.driver.start(first, np.zeros_like(running))
        return {
            **dict.fromkeys(("rmse", "rates", "seconds"), np.empty((0, lanes))),
            "training_mse": np.empty((0, self.folds.count, lanes)),
            "lengths": np.zeros(lanes, int),
            "running": running,
        }

    def _first_factors(self, fold: int) -> Factors:
        """With one lane."""
        count, estimated = self.options.factors, self.extras.biases
        start = {"sd": _SD_BESIDE_ESTIMATED_BIASES} if estimated else {}
        arrays: list[Any] = [*self.folds.initial_factors(fold, count, **start)]
        if estimated:
            arrays += estimated[:2]
        elif self.options.biases:
            arrays += [np.zeros(len(table), np.float32) for table in arrays]
        return _started(jax.tree.map(lambda a: a[..., None], Factors(*arrays)), self.method.rule)


_started: Callable = jax.jit(model.started, static_argnums=1)


def _side_by_side(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    if left.ndim == 1:
        return np.concatenate([left, right])
    both = np.full((max(len(left), len(right)), left.shape[1] + right.shape[1]), np.nan)
    both[: len(left), : left.shape[1]], both[: len(right), left.shape[1] :] = left, right
    return both
