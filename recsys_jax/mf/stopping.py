"""The paper's stopping rule, applied to a record of held-out RMSE."""

import dataclasses

import numpy as np

CONVERGED, DIVERGED, EPOCH_LIMIT = "converged", "diverged", "epoch_limit"
TARGET_MARGIN = 0.001


@dataclasses.dataclass(frozen=True, eq=False)
class Curve:
    """One lane's held-out RMSE after each epoch up to its stop, as the mean over the folds.

    A diverged lane keeps the epochs before it diverged, and has no count or final RMSE.
    """

    status: str
    rmse: np.ndarray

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


def until_stop(rmse: np.ndarray, tolerance: float) -> Curve:
    """Cuts a record at the first epoch that exceeds the best so far by more than `tolerance`.

    That epoch counts. Whatever follows it is ignored, so a lane may run on beside slower ones.
    """
    ended = ~np.isfinite(rmse) | (rmse > np.fmin.accumulate(rmse) + tolerance)
    if not ended.any():
        return Curve(EPOCH_LIMIT, rmse)
    last = int(ended.argmax())
    if np.isfinite(rmse[last]):
        return Curve(CONVERGED, rmse[: last + 1])
    return Curve(DIVERGED, rmse[:last])
