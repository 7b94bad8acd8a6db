"""What a step rule and a schedule are, and the two schedules. A method is one of each.

A large rate learns quickly, but fills the factors of much-rated items with noise. So `auto` starts
with one and lowers it as the training error stops falling, while `rules.DAMPED` damps it for the
users and items that have many ratings. It makes no trial runs, and sees no held-out rating.

It is a heuristic. Its constants were set with Paper B's settings on ml-100k, ml-1m, Epinions,
InstEval and about 35 simulated sets. It saves nothing where the fixed rate's first epoch is its
best, as on very sparse data, and can take more epochs on dense data. Its steps are long, so its
RMSE at the stop can be well above its best.

Nothing here needs JAX, so a study's settings can name these types.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from recsys_jax.mf.folds import Folds
from recsys_jax.mf.settings import Lane

AUTO_SPARSE_RATE = 0.12
AUTO_HALVING_DENSITY = 200.0
AUTO_LOWEST_RATE = 0.01
AUTO_ERROR_POWER = -1 / 6
AUTO_LEAST_GAIN = 0.03
AUTO_BACK_OFF = 0.8
_SMALLEST_ERROR = 0.01


class Step(NamedTuple):
    """What a rule knows of one weight and one rating, besides the gradient."""

    rate: Any
    penalty: Any
    error: Any
    weight: Any
    partner: Any
    partner_state: Any
    total: Any


@dataclasses.dataclass(frozen=True)
class Rule:
    """A step rule: how one weight moves in answer to one rating, as an `init` and an `update`.

    Both are pure JAX functions of scalars. Give the same rule to `init` and `epoch`, or give it to
    `beta_sweep` as `method` and to `adaptive_rates` among the `methods`.

    Attributes:
        init: `init(weight)` gives what the rule remembers of a weight, as a pytree of scalars.
        update: `update(gradient, state, step)` gives what to add to the weight, and the new state.
            `step` has the epoch's `rate`, the `penalty`, the rating's `error`, the `weight`, and
            its `partner`, which is the same factor in the other row, with its `partner_state`.
        name: What a study calls it.
        term: If given, `step.total` is the sum of `term(own, partner)` over the row's weights.
            Each argument has a `weight` and a `state`.
        end_epoch: If given, `end_epoch(state)` is the state after an epoch's last rating.
    """

    init: Callable[[Any], Any]
    update: Callable[[Any, Any, Step], tuple[Any, Any]]
    name: str = "own"
    term: Callable[[Any, Any], Any] | None = None
    end_epoch: Callable[[Any], Any] | None = None


class TrainingRecord:
    """All that a schedule may know of one model. None of it comes from held-out ratings."""

    def __init__(self, folds: Folds, fold: int, lane: Lane, errors: np.ndarray) -> None:
        self._folds, self._fold, self.errors, self.epoch = folds, fold, errors, len(errors)
        self.alpha, self.beta, self.pace = lane.alpha, lane.beta, lane.pace

    @property
    def variance(self) -> float:
        return self._folds.variances[self._fold]

    @property
    def density(self) -> float:
        return self._folds.densities[self._fold]


def beta_then_alpha(record: TrainingRecord) -> float:
    """The paper's schedule."""
    return record.alpha if record.epoch else record.beta


def auto(record: TrainingRecord) -> float:
    """A large rate for as long as it pays. It is meant for `rules.DAMPED`.

    Dense data learns in fewer steps and gathers more noise, so it gets a smaller rate. The first
    epoch is gentler where ratings vary widely, since they may be all noise. Each epoch that
    barely lowers the training error cuts the rate for good.
    """
    rate = AUTO_SPARSE_RATE / (1 + record.density / AUTO_HALVING_DENSITY) * record.pace
    if not record.epoch:
        return max(rate / max(record.variance, 1), AUTO_LOWEST_RATE)
    errors = record.errors
    idle_epochs = np.count_nonzero(errors[1:] > (1 - AUTO_LEAST_GAIN) * errors[:-1])
    rate *= AUTO_BACK_OFF**idle_epochs * max(errors[-1], _SMALLEST_ERROR) ** AUTO_ERROR_POWER
    return max(rate, AUTO_LOWEST_RATE)


@dataclasses.dataclass(frozen=True)
class Method:
    """A step rule with a schedule for its rate, for `beta_sweep` and `adaptive_rates`.

    Attributes:
        rule: A `Rule`, such as `SGD`.
        schedule: `schedule(record)` gives one model's rate for the next epoch, on the host.
            `record` has the `epoch`, from 0, the study's `alpha`, the `beta` that is being tried,
            and `errors`, the mean squared training error of each epoch so far. Outside a sweep,
            `beta` is `alpha`. The default is `beta` in the first epoch, and `alpha` after it.
        name: What a study calls it.
    """

    rule: Rule
    schedule: Callable[[TrainingRecord], float] = beta_then_alpha
    name: str = "own"

    @property
    def watches(self) -> bool:
        """Whether the schedule may read the training error, which takes a little time to sum."""
        return self.schedule is not beta_then_alpha


def next_rates(
    method: Method, folds: Folds, lanes: Sequence[Lane], errors: np.ndarray, live: np.ndarray
) -> np.ndarray:
    """[F, L], from the training errors so far, [E, F, L]. A lane that has stopped gets zero."""
    rates, record = np.zeros(errors.shape[1:]), functools.partial(TrainingRecord, folds)
    for fold in range(folds.count):
        for at in np.flatnonzero(live).tolist():
            rates[fold, at] = method.schedule(record(fold, lanes[at], errors[:, fold, at]))
    with np.errstate(over="ignore"):  # A rate beyond float32 diverges, as it should.
        return rates.astype(np.float32)
