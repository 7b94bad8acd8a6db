"""A method is a step rule and a schedule for its rate."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from recsys_jax.mf import rules, schedules

_ADAPTIVE_RULES = {"dssa": rules.DSSA, "idbd": rules.IDBD, "smd": rules.SMD}


class Method(NamedTuple):
    rule: rules.Rule
    schedule: schedules.Schedule
    lanes: int = 1
    watches: bool = False  # whether the schedule reads the training error

    @property
    def arrays(self) -> int:
        """Numbers kept for each parameter."""
        return len(jax.eval_shape(self.rule.init, np.float32(0)))


def first_epoch_at(betas: Sequence[float], alpha: float, rule: rules.Rule = rules.SGD) -> Method:
    """One lane for each beta."""
    schedule = functools.partial(schedules.beta_then_alpha, betas=tuple(betas), alpha=alpha)
    return Method(rule, schedule, len(betas))


def named_method(name: str, alpha: float, beta: float) -> Method:
    """One of `settings.METHODS`. Only `lre` uses `beta`, and `auto` uses neither rate."""
    if name == "auto":
        return Method(rules.DAMPED, schedules.auto, watches=True)
    if name in _ADAPTIVE_RULES:
        return first_epoch_at([alpha], alpha, _ADAPTIVE_RULES[name])
    return first_epoch_at([{"fixed": alpha, "lre": beta}[name]], alpha)
