"""Accuracy for the customers who opted out, beside that for those who stayed."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from recsys_jax.studies.data_size.sufficiency import noise, subsets
from recsys_jax.studies.data_size.sufficiency.noise import Estimate, Scored
from recsys_jax.studies.data_size.sufficiency.subsets import Subsets
from recsys_jax.studies.learning_curves import Point


@dataclasses.dataclass(frozen=True, eq=False)
class Groups:
    """Each estimate has an entry for each size, which is NaN where the group is empty."""

    stayed: Estimate
    left: Estimate
    difference: Estimate  # Those who left, minus those who stayed.


def compare(repeats: Sequence[tuple[Subsets, Sequence[Point]]], rng: np.random.Generator) -> Groups:
    """Pools the repeats. Whole customers are resampled, since the groups are made of them."""
    customers = subsets.customers_of(repeats[0][1][0].trial.corpus.data)
    scored = [Scored(*_by_group(one, points), customers[one.validation]) for one, points in repeats]
    hits, targets = (totals.sum(axis=1) for totals in noise.resampled_totals(scored, rng))
    hits = np.vstack([sum(one.hits.sum(axis=1) for one in scored), hits])
    targets = np.vstack([sum(one.targets.sum(axis=1) for one in scored), targets])
    stayed, left = np.hsplit(_ratio(hits, targets), 2)
    return Groups(Estimate.of(stayed), Estimate.of(left), Estimate.of(left - stayed))


def accuracies(one: Subsets, point: Point) -> list[float | None]:
    """For those who stayed and those who left, in one cell."""
    if "hits" not in point.outcome:
        return [None, None]
    hits, targets = (counts.sum(axis=1) for counts in _by_group(one, [point]))
    return [hit / count if count else None for hit, count in zip(hits, targets, strict=True)]


def _by_group(one: Subsets, points: Sequence[Point]) -> tuple[np.ndarray, np.ndarray]:
    """Hits and targets [2 * points, validation sessions]: of those who stayed, then who left."""
    targets = points[0].trial.corpus.data.sessions.lengths[one.validation] - 1
    stayed = np.array([one.stayed(one.validation, point.fraction) for point in points])
    member = np.vstack([stayed, ~stayed])
    return member * np.tile([point.outcome["hits"] for point in points], (2, 1)), member * targets


def _ratio(hits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Rounded, so that groups with the same accuracy differ by exactly nothing."""
    return np.divide(hits, targets, out=np.full(hits.shape, np.nan), where=targets > 0).round(6)
