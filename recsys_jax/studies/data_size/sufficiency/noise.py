"""A measured learning curve, with draws of what it might have been under other luck.

A draw has the luck of which sessions were validated on, from a random weight for each. It also has
the luck of training, which is what the repeats differ by beyond that. `extrapolation` adds the
doubt of how the curve goes on, and says on which data the constants were set.

Shapes: R repeats, F sizes, V validation sessions of one repeat, D draws.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

DRAWS = 2000
LEVEL = 0.9  # That of `Estimate.of`.
_WEIGHTS_AT_ONCE = 2**22


class Scored(NamedTuple):
    """The validation sessions of one repeat."""

    hits: np.ndarray  # [F, V]
    targets: np.ndarray  # [V], or [F, V] if the sessions that count differ between the rows
    units: np.ndarray  # [V]: what is resampled whole. Equal numbers are one unit in every repeat.


@dataclasses.dataclass(frozen=True, eq=False)
class MeasuredCurve:
    sizes: np.ndarray  # [F], rising
    accuracy: np.ndarray  # [F], the mean over repeats
    draws: np.ndarray  # [D, F]

    def take(self, chosen: np.ndarray) -> "MeasuredCurve":
        return MeasuredCurve(self.sizes[chosen], self.accuracy[chosen], self.draws[:, chosen])

    @property
    def curves(self) -> np.ndarray:
        """[1 + D, F]: the estimate, and then the draws."""
        return np.vstack([self.accuracy, self.draws])

    def quieter(self, evidence: float) -> "MeasuredCurve":
        """As if the same estimate came from so many times the evidence."""
        draws = self.accuracy + (self.draws - self.accuracy) / np.sqrt(evidence)
        return dataclasses.replace(self, draws=draws)


def measure(
    sizes: np.ndarray, repeats: Sequence[Scored], rng: np.random.Generator, draws: int = DRAWS
) -> MeasuredCurve:
    """The draws hold the noise of validation, of training, and of counting few sessions."""
    seen = np.array([one.hits.sum(axis=1) / one.targets.sum() for one in repeats])
    hits, targets = resampled_totals(repeats, rng, draws)
    validation = hits / targets - seen
    # A few sessions may agree by chance, and resampling cannot invent one that differs.
    units = len(np.unique(np.concatenate([one.units for one in repeats])))
    unseen = rng.standard_normal((draws, len(sizes))) + rng.standard_normal((draws, 1))
    grain = 2 * unseen * np.sqrt(seen.mean(axis=0) + 1 / units) / units
    noise = validation.mean(axis=1) + _training_noise(sizes, seen, validation, rng) + grain
    return MeasuredCurve(sizes, seen.mean(axis=0), np.clip(seen.mean(axis=0) + noise, 0, 1))


def resampled_totals(
    repeats: Sequence[Scored], rng: np.random.Generator, draws: int = DRAWS
) -> tuple[np.ndarray, np.ndarray]:
    """Hits and targets [D, R, F] under a Bayesian bootstrap of the units.

    A unit has one weight at every size and in every repeat. So sizes are compared in pairs, and
    repeats that share their validation sessions do not pass for independent evidence.
    """
    units = np.unique(np.concatenate([one.units for one in repeats]))
    totals = np.zeros((len(units), 2, len(repeats), len(repeats[0].hits)), np.float32)
    for repeat, one in enumerate(repeats):
        counted = np.stack(np.broadcast_arrays(one.hits, one.targets)).transpose(2, 0, 1)
        np.add.at(totals[:, :, repeat], np.searchsorted(units, one.units), counted)
    summed = np.zeros((draws, totals[0].size))
    for block in np.array_split(totals, 1 + len(units) * draws // _WEIGHTS_AT_ONCE):
        weights = rng.standard_exponential((draws, len(block)), np.float32)
        summed += weights @ block.reshape(len(block), -1)
    hits, targets = summed.reshape(draws, *totals.shape[1:]).swapaxes(0, 1)
    return hits, targets


def _training_noise(
    sizes: np.ndarray, seen: np.ndarray, validation: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Noise [D, F] of the mean, from what repeats differ by beyond their validation noise.

    Three repeats say little about one size, so all sizes share one scale, which is drawn from
    its posterior. One repeat says nothing: its training noise is taken to equal its paired
    validation noise.
    """
    draws, repeats, count = validation.shape
    # Nested samples share their luck, and initial weights do not. Smaller samples vary more.
    ratio = np.minimum.outer(sizes, sizes) / np.maximum.outer(sizes, sizes)
    spread = (sizes / sizes[-1]) ** -0.1
    shape = np.outer(spread, spread) * (np.sqrt(ratio) + np.eye(count)) / 2
    # Steps between neighbours leave out a split's overall luck, which would drown the rest.
    steps = np.diff(np.eye(count), axis=0) if count > 1 else np.eye(1)
    steps = steps / np.sqrt(np.diag(steps @ shape @ steps.T))[:, None]
    if repeats == 1:
        variance = np.full(draws, np.mean((validation @ steps.T) ** 2))
    else:
        observed = np.var(seen @ steps.T, axis=0, ddof=1).mean()
        explained = np.var(validation @ steps.T, axis=1, ddof=1).mean()
        freedom = (repeats - 1) * max(1, 0.75 * len(steps))  # Neighbouring steps overlap.
        variance = np.maximum(observed * freedom / rng.chisquare(freedom, draws) - explained, 0)
    unit = rng.standard_normal((draws, count)) @ np.linalg.cholesky(shape).T
    return unit * np.sqrt(variance / repeats)[:, None]
