"""A method is a step rule and a schedule, which gives the rate of each epoch."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from recsys_jax.mf import rules
from recsys_jax.mf.folds import Folds
from recsys_jax.mf.settings import Lane

AUTO_SPARSE_RATE = 0.12
AUTO_HALVING_DENSITY = 200.0
AUTO_LOWEST_RATE = 0.01
AUTO_ERROR_POWER = -1 / 6
AUTO_LEAST_GAIN = 0.03
AUTO_BACK_OFF = 0.8
_SMALLEST_ERROR = 0.01


class TrainingRecord:
    """All that a schedule may know. Nothing in it comes from a fold's held-out ratings."""

    def __init__(self, folds: Folds, mse: np.ndarray) -> None:
        self._folds = folds
        self.mse = mse  # [epochs so far, F, L], of the errors met while training

    @property
    def variances(self) -> np.ndarray:
        return self._folds.variances[:, None]

    @property
    def densities(self) -> np.ndarray:
        return self._folds.densities[:, None]


Schedule = Callable[[TrainingRecord, Sequence[Lane]], np.ndarray]


def beta_then_alpha(record: TrainingRecord, lanes: Sequence[Lane]) -> np.ndarray:
    """The paper's schedule: each lane's beta for the first epoch, and alpha after it."""
    epochs, *shape = record.mse.shape
    return np.full(shape, [lane.alpha if epochs else lane.beta for lane in lanes])


def auto(record: TrainingRecord, lanes: Sequence[Lane]) -> np.ndarray:
    """A large rate for as long as it pays. It is meant for `rules.DAMPED`.

    Dense data learns in fewer steps and gathers more noise, so it gets a smaller rate. The first
    epoch is gentler where ratings vary widely, since they may be all noise. Each epoch that
    barely lowers the training error cuts the rate for good. Every fold sets its own.
    """
    rate = AUTO_SPARSE_RATE / (1 + record.densities / AUTO_HALVING_DENSITY)
    rate = rate * [lane.pace for lane in lanes]
    if len(record.mse) == 0:
        rate = rate / np.maximum(record.variances, 1)
    else:
        idle_epochs = np.sum(record.mse[1:] > (1 - AUTO_LEAST_GAIN) * record.mse[:-1], axis=0)
        error = np.maximum(record.mse[-1], _SMALLEST_ERROR)
        rate = rate * AUTO_BACK_OFF**idle_epochs * error**AUTO_ERROR_POWER
    return np.maximum(rate, AUTO_LOWEST_RATE)


class Method(NamedTuple):
    rule: rules.Rule
    schedule: Schedule = beta_then_alpha
    watches: bool = False  # whether the schedule reads the training error

    @property
    def arrays(self) -> int:
        """Numbers kept for each weight."""
        return len(jax.eval_shape(self.rule.init, 0.0))


# `fixed` and `lre` differ only in their lanes' beta.
BY_NAME = {
    "fixed": Method(rules.SGD),
    "lre": Method(rules.SGD),
    "dssa": Method(rules.DSSA),
    "idbd": Method(rules.IDBD),
    "smd": Method(rules.SMD),
    "auto": Method(rules.DAMPED, auto, watches=True),
}
