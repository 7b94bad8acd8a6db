"""Families of learning curves, and their least-squares fits.

In each family some transform of accuracy is linear in a few coefficients, once one `bend` is
fixed. So a fit is a search over one number, which has no starting point to go wrong and can be
repeated for thousands of draws. Throughout, x is log(size / largest measured size).
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_BENDS_TRIED = 32
_STEEPEST = 1.25  # In log accuracy per log size: a wild fit is held to this beyond the data.


class Link(NamedTuple):
    """Accuracy to the given power, or its logarithm for 0."""

    power: float

    def apply(self, log_accuracy: np.ndarray) -> np.ndarray:
        return np.exp(self.power * log_accuracy) if self.power else log_accuracy

    def undo(self, linked: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(linked, 1e-12)) / self.power if self.power else linked


def _line(x: np.ndarray, bend: np.ndarray) -> list[np.ndarray]:
    return [x + 0 * bend]


def _decay(x: np.ndarray, bend: np.ndarray) -> list[np.ndarray]:
    return [-np.expm1(-bend * x) / bend]


def _exponential(x: np.ndarray, bend: np.ndarray) -> list[np.ndarray]:
    return [np.exp(-np.exp(x + bend))]


def _stretched(x: np.ndarray, bend: np.ndarray) -> list[np.ndarray]:
    return [np.exp(-np.exp((x + bend) / 2))]


def _logistic(x: np.ndarray, bend: np.ndarray) -> list[np.ndarray]:
    return [np.tanh((x + bend) / 2)]


def _broken_line(x: np.ndarray, bend: np.ndarray) -> list[np.ndarray]:
    return [x + 0 * bend, np.minimum(x - bend, 0)]


@dataclasses.dataclass(frozen=True)
class Family:
    """link(accuracy) is a constant plus a mix of `terms(x, bend)`."""

    name: str
    link: Link
    terms: Callable[[np.ndarray, np.ndarray], list[np.ndarray]]
    bends: Callable[[np.ndarray], tuple[float, float]] | None = None  # The range, given x.

    @property
    def fewest_sizes(self) -> int:
        return 3 if self.bends else 2

    def design(self, x: np.ndarray, bends: np.ndarray) -> np.ndarray:
        """[bends, sizes, coefficients]"""
        terms = self.terms(x[None, :], bends[:, None])
        return np.stack([np.ones_like(terms[0]), *terms], axis=-1)


POWER_LAW = Family("power law", Link(0), _line)
FAMILIES = (
    POWER_LAW,
    Family("logarithm", Link(1), _line),
    Family("saturating power law", Link(1), _decay, lambda x: (0.01, 2.0)),
    Family("piecewise power law", Link(0), _broken_line, lambda x: (x[1], x[-2])),
    Family("power law above a floor", Link(1), _decay, lambda x: (-2.0, -0.01)),
    Family("exponential", Link(1), _exponential, lambda x: (-1.0, 3.0)),
    Family("stretched exponential", Link(1), _stretched, lambda x: (-3.0, 4.5)),
    Family("logistic above a floor", Link(1), _logistic, lambda x: (-1.5, 4.0)),
    Family("Gompertz", Link(0), _decay, lambda x: (0.01, 2.0)),
    Family("Hill", Link(-1), _decay, lambda x: (0.05, 2.5)),
)


@dataclasses.dataclass(frozen=True, eq=False)
class Fit:
    """One family's fits to several curves that share their sizes."""

    family: Family
    bends: np.ndarray  # [bends]
    chosen: np.ndarray  # [curves], an index into `bends`
    coefficients: np.ndarray  # [curves, coefficients]

    def log_accuracy(self, x: np.ndarray) -> np.ndarray:
        """[curves, x]"""
        design = self.family.design(np.append(x, 0), self.bends)[self.chosen]
        found = self.family.link.undo(np.einsum("cxk,ck->cx", design, self.coefficients))
        reach = np.where(x > 0, _STEEPEST * x, np.inf)
        top = found[:, -1:]
        return np.minimum(np.clip(found[:, :-1], top - reach, top + reach), 0)


def fit(
    family: Family, x: np.ndarray, log_accuracy: np.ndarray, spread: np.ndarray, refine: bool = True
) -> Fit:
    """Fits each row of `log_accuracy` [curves, sizes], whose errors are about `spread` [sizes].

    Each row takes the best of a grid of bends, to which `refine` adds the first row's optimum.
    """
    from scipy import optimize

    weights = 1 / (spread * np.exp(family.link.power * log_accuracy[0]))
    wanted = (family.link.apply(log_accuracy) * weights).T

    def solve(bends: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        design = family.design(x, bends) * weights[:, None]
        coefficients = np.linalg.pinv(design) @ columns
        return coefficients, np.sum((design @ coefficients - columns) ** 2, axis=1)

    bends = np.linspace(*family.bends(x), _BENDS_TRIED) if family.bends else np.zeros(1)
    if family.bends and refine:
        best = int(solve(bends, wanted[:, :1])[1].argmin())
        refined = optimize.minimize_scalar(
            lambda bend: solve(np.array([bend]), wanted[:, :1])[1].item(),
            bounds=(bends[max(best - 1, 0)], bends[min(best + 1, _BENDS_TRIED - 1)]),
            options={"xatol": 2e-3},
        )
        bends = np.append(bends, refined.x)
    coefficients, misfit = solve(bends, wanted)
    chosen = misfit.argmin(axis=0)
    return Fit(family, bends, chosen, coefficients[chosen, :, np.arange(len(chosen))])
