"""Epoch after epoch until every lane has stopped, with checkpoints."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from recsys_jax.mf import memory
from recsys_jax.mf.folds import Folds
from recsys_jax.mf.levels import LevelDriver
from recsys_jax.mf.methods import Method, first_epoch_at
from recsys_jax.mf.model import Tables
from recsys_jax.mf.schedules import TrainingRecord
from recsys_jax.mf.sequential import SequentialDriver
from recsys_jax.mf.settings import FactorOptions
from recsys_jax.mf.stopping import EPOCH_LIMIT, until_stop
from recsys_jax.monitor import UNMONITORED, Monitor, Snapshot, Stage, prefixed, within

Driver = SequentialDriver | LevelDriver

# Nobody knows when a lane will stop. For progress, take it to be this many epochs away.
_EPOCHS_AHEAD = 12


@dataclasses.dataclass(frozen=True, eq=False)
class Training:
    """E epochs, until the last lane stopped. `until_stop` cuts a lane's column at its own stop."""

    rmse: np.ndarray  # [E, L], held out, the mean over the folds
    rates: np.ndarray  # [E, L], the mean over the folds
    seconds: float  # in the compiled kernels
    best_factors: tuple[np.ndarray, np.ndarray] | None = None


def make_driver(
    folds: Folds, method: Method, options: FactorOptions, by_levels: bool | None = None
) -> Driver:
    """For the default device: by levels on an accelerator, unless told otherwise."""
    (device,) = jnp.zeros(()).devices()
    if device.platform != "cpu" if by_levels is None else by_levels:
        return LevelDriver(folds, method.rule, options.regularization, device)
    return SequentialDriver(folds, method.rule, options.regularization, method.watches, device)


def train(
    folds: Folds,
    method: Method,
    options: FactorOptions,
    monitor: Monitor = UNMONITORED,
    *,
    keep_best: bool = False,
    by_levels: bool | None = None,
) -> Training:
    """Trains all of the method's lanes on all folds.

    With `keep_best`, for one lane and fold, it also returns the factors of the best epoch.
    """
    if keep_best and (method.lanes, folds.count) != (1, 1):
        raise ValueError("keep_best is for one lane and one fold.")
    driver = make_driver(folds, method, options, by_levels)
    log = _resume(driver, folds, method, options, monitor.restore())

    def next_rates() -> np.ndarray:
        with np.errstate(over="ignore"):  # A rate beyond float32 diverges, as it should.
            return method.schedule(TrainingRecord(folds, log["training_mse"])).astype(np.float32)

    def snapshot() -> Snapshot:
        leaves = jax.tree.leaves(driver.tables())
        return prefixed("log/", log) | {f"tables/{at}": leaf for at, leaf in enumerate(leaves)}

    driver.compile(next_rates())
    while not _all_stopped(log["rmse"], options):
        rates = next_rates()
        totals = driver.epoch(rates)
        latest = {
            "rates": rates.mean(axis=0),
            "training_mse": totals.training / folds.training_sizes[:, None],
            "rmse": np.sqrt(totals.held_out / folds.held_out_sizes[:, None]).mean(axis=0),
            "seconds": totals.seconds,
        }
        if keep_best and latest["rmse"] < log["rmse"].min(initial=np.inf):
            log["users"], log["items"] = (state.weight.copy() for state in driver.tables()[0])
        log |= {name: np.concatenate([log[name], [value]]) for name, value in latest.items()}
        epochs = len(log["rmse"])
        monitor.update(epochs / min(epochs + _EPOCHS_AHEAD, options.max_epochs), snapshot)
    best = (log["users"], log["items"]) if "users" in log else None
    return Training(log["rmse"], log["rates"], float(log["seconds"].sum()), best)


def sweep(
    folds: Folds,
    betas: Sequence[float],
    options: FactorOptions,
    monitor: Monitor = UNMONITORED,
    *,
    by_levels: bool | None = None,
    most_lanes: int | None = None,
) -> np.ndarray:
    """Held-out RMSE [E, betas]. The betas run together, or in groups that fit in memory."""
    rows = folds.user_count + folds.item_count
    needs = memory.footprint(len(folds.shuffled.values), rows, folds.count, options.factors)
    most = most_lanes or memory.lanes_at_once(needs)
    rmse = (monitor.restore() or {}).get("finished", np.empty((0, 0)))
    while (done := rmse.shape[1]) < len(betas):
        group = list(betas[done : done + most])
        lanes = memory.padded_lanes(len(group), most)
        shares = done / len(betas), (done + len(group)) / len(betas)
        # A checkpoint from a machine that grouped the lanes otherwise is not found.
        stage = Stage(monitor, f"{len(group)} from {done} in {lanes}", *shares, {"finished": rmse})
        method = first_epoch_at(group + group[-1:] * (lanes - len(group)), options.alpha)
        training = train(folds, method, options, stage, by_levels=by_levels)
        rmse = _side_by_side(rmse, training.rmse[:, : len(group)])
    return rmse


def _resume(
    driver: Driver, folds: Folds, method: Method, options: FactorOptions, saved: Snapshot | None
) -> dict[str, np.ndarray]:
    """Gives the driver its tables, and returns the log of the epochs so far."""
    if saved:
        state, tables = jax.eval_shape(method.rule.init, np.float32(0)), within("tables/", saved)
        structure = jax.tree.structure([Tables(state, state)] * folds.count)
        driver.restore(
            jax.tree.unflatten(structure, [tables[str(at)] for at in range(len(tables))])
        )
        return within("log/", saved)
    factors = (folds.initial_factors(fold, options.factors) for fold in range(folds.count))
    driver.start(factors, method.lanes)
    return {
        "rates": np.empty((0, method.lanes)),
        "training_mse": np.empty((0, folds.count, method.lanes)),
        "rmse": np.empty((0, method.lanes)),
        "seconds": np.empty(0),
    }


def _all_stopped(rmse: np.ndarray, options: FactorOptions) -> bool:
    curves = (until_stop(lane, options.stop_tolerance) for lane in rmse.T)
    return len(rmse) >= options.max_epochs or all(c.status != EPOCH_LIMIT for c in curves)


def _side_by_side(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Every lane of the shorter record has stopped, so its padding is never read."""
    epochs = max(len(left), len(right))
    padded = (
        np.pad(r, ((0, epochs - len(r)), (0, 0)), constant_values=np.nan) for r in (left, right)
    )
    return np.hstack(list(padded))
