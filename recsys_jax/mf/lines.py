"""The paper's line, reduction = intercept + slope * beta, and its inverse."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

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
