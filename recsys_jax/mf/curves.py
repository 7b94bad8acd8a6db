"""Paper B's measures: the stopping rule, the epochs saved, and their line against beta."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

CONVERGED, DIVERGED, EPOCH_LIMIT = "converged", "diverged", "epoch_limit"
TARGET_MARGIN = 0.001
_EPOCHS_OF_HOPE, _LEAST_PROGRESS = 15, 0.0005


@dataclasses.dataclass(frozen=True, eq=False)
class Curve:
    """One lane's held-out RMSE after each epoch up to its stop, as the mean over the folds.

    A diverged lane keeps the epochs before it diverged, and has no count or final RMSE.
    """

    status: str
    rmse: np.ndarray
    seconds: np.ndarray  # Of each epoch.

    @property
    def epochs(self) -> int | None:
        return None if self.status == DIVERGED else len(self.rmse)

    @property
    def final_rmse(self) -> float | None:
        return None if self.status == DIVERGED else float(self.rmse[-1])

    @property
    def best_rmse(self) -> float | None:
        return float(self.rmse.min()) if len(self.rmse) else None

    def reduction(self, baseline: "Curve") -> float | None:
        """The share of the baseline's epochs that this lane saves."""
        return 1 - self.epochs / baseline.epochs if self.epochs and baseline.epochs else None

    def epochs_to_target(self, baseline: "Curve") -> int | None:
        """Epochs until RMSE is within `TARGET_MARGIN` of the baseline's best, if ever."""
        if baseline.best_rmse is None:
            return None
        reached = np.flatnonzero(self.rmse <= baseline.best_rmse + TARGET_MARGIN)
        return int(reached[0]) + 1 if len(reached) else None

    def seconds_to_target(self, baseline: "Curve") -> float | None:
        epochs = self.epochs_to_target(baseline)
        return float(self.seconds[:epochs].sum()) if epochs else None


def stops(rmse: np.ndarray, tolerance: float) -> np.ndarray:
    """Whether each epoch, on the first axis, exceeds the best so far by more than `tolerance`."""
    return ~np.isfinite(rmse) | (rmse > np.fmin.accumulate(rmse) + tolerance)


def hopeful(rmse: np.ndarray) -> np.ndarray:
    """Which lanes of [E, L] would soon beat the best of them all, if they kept their slope."""
    fall = (rmse[-3] - rmse[-1]) / 2
    return rmse[-1] - _EPOCHS_OF_HOPE * fall < np.nanmin(rmse, initial=np.inf) - _LEAST_PROGRESS


def curves(log: Mapping[str, np.ndarray], max_epochs: int, tolerance: float) -> list[Curve]:
    """Each lane of a `training.Log`, up to and with the epoch that stopped it."""
    found = []
    for lane, length in enumerate(log["lengths"]):
        rmse, seconds = log["rmse"][:length, lane], log["seconds"][:length, lane]
        if not np.isfinite(rmse[-1]):
            found.append(Curve(DIVERGED, rmse[:-1], seconds))
        else:
            stopped = length < max_epochs or stops(rmse, tolerance)[-1]
            found.append(Curve(CONVERGED if stopped else EPOCH_LIMIT, rmse, seconds))
    return found


_NORMAL_QUANTILE = 1.96
_FLAT = 1e-9


class Line(NamedTuple):
    intercept: float
    slope: float
    r_squared: float | None  # None when every reduction is the same

    def beta_for(self, reduction: float) -> float:
        """Needs a positive slope. The answer is not clamped to the range that was swept."""
        return (reduction - self.intercept) / self.slope


# `pooled_line` in the summary of: recsys-jax beta_sweep --data=ml-100k,epinions
SHIPPED_LINE = Line(intercept=-0.0515, slope=4.6119, r_squared=0.9802)
SHIPPED_LINE_DATA = ("ml-100k", "epinions")


def fit_line(points: Sequence[tuple[float, float]]) -> Line | None:
    """Least squares through (beta, reduction) points. None unless there are two betas."""
    if len({beta for beta, _ in points}) < 2:
        return None
    betas, reductions = np.array(points).T
    if np.ptp(reductions) == 0:
        return Line(float(reductions[0]), 0.0, None)
    slope, intercept = np.polyfit(betas, reductions, 1)
    # Rounding must not turn a flat line into a rising one that predicts an enormous beta.
    slope = 0.0 if abs(slope) < _FLAT else float(slope)
    return Line(float(intercept), slope, float(np.corrcoef(betas, reductions)[0, 1] ** 2))


def mean_interval(values: Sequence[float]) -> tuple[float | None, float | None, float | None]:
    """The mean, and the ends of the paper's 95% interval, mean +- 1.96 sd / sqrt(n)."""
    if len(values) < 2:
        return (values[0] if values else None), None, None
    mean = float(np.mean(values))
    margin = _NORMAL_QUANTILE * float(np.std(values, ddof=1)) / math.sqrt(len(values))
    return mean, mean - margin, mean + margin
