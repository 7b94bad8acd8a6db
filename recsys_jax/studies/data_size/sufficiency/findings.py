"""The fits of each model in each market, and all that is known from them."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_jax.datasets.calendar_days import days_of, iso
from recsys_jax.datasets.session_data import SessionData, market_key
from recsys_jax.runs.runner import Run
from recsys_jax.seeds import generator, seed_of
from recsys_jax.studies import learning_curves, session_inputs
from recsys_jax.studies.data_size.sufficiency import noise, subsets, verdicts
from recsys_jax.studies.data_size.sufficiency.config import (
    SufficiencyConfig,
    subsets_of,
    trained_fractions,
)
from recsys_jax.studies.data_size.sufficiency.noise import MeasuredCurve, Scored
from recsys_jax.studies.data_size.sufficiency.subsets import CUSTOMERS, RECENCY, Subsets
from recsys_jax.studies.data_size.sufficiency.verdicts import Trend, Verdict
from recsys_jax.studies.fits import Learner, fit_many
from recsys_jax.studies.intervals import Estimate
from recsys_jax.studies.learning_curves import LearningCurve, Point
from recsys_jax.studies.study import Analysis

FLOOR = "popularity"
TRACKED = ("accuracy", "coverage", "novelty")


def measure(config: SufficiencyConfig, data: SessionData, run: Run) -> dict[Any, LearningCurve]:
    """A fit for each market, repeat, model and fraction, and the floor that some must beat."""
    session_inputs.announce(config, data, run)
    tasks = []
    for market in data.markets:
        own = data.only([market])
        reduced, items = subsets_of(config, own), len(own.vocabulary)
        run.warn(*subsets.data_warnings(own, config.reduce_by, reduced[0]))
        learners = session_inputs.learners_of(config, config.models, items)
        wanted = list(itertools.product(learners, trained_fractions(config, reduced)))
        if any(map(must_beat_the_floor, learners)) and FLOOR not in config.models:
            (floor,) = session_inputs.learners_of(config, [FLOOR], items)
            wanted.append((floor, config.fractions[-1]))
        tasks += learning_curves.tasks_of(own, config, wanted, reduced, run)
    # Reusing the cells of the folders beside this one, another --tolerance trains nothing.
    results = fit_many([task for _, task in tasks], run, reuse_siblings=True)
    return learning_curves.curves_of(tasks, results)


def must_beat_the_floor(learner: Learner) -> bool:
    """These models learn popularity first, so their curve is flat until they learn more."""
    return learner.model.is_network or learner.model.name == "counts"


@dataclasses.dataclass(frozen=True, eq=False)
class Groups:
    """Accuracy by who opted out, at each size. It is NaN where a group is empty."""

    stayed: Estimate
    left: Estimate
    difference: Estimate  # Those who left, minus those who stayed.


def _compare_groups(
    repeats: Sequence[tuple[Subsets, Sequence[Point]]], rng: np.random.Generator
) -> Groups:
    """Pools the repeats. Whole customers are resampled, since the groups are made of them."""
    customers = subsets.customers_of(repeats[0][1][0].task.data)
    scored = [Scored(*_by_group(one, points), customers[one.validation]) for one, points in repeats]
    hits, targets = (totals.sum(axis=1) for totals in noise.resampled_totals(scored, rng))
    hits = np.vstack([sum(one.hits.sum(axis=1) for one in scored), hits])
    targets = np.vstack([sum(one.targets.sum(axis=1) for one in scored), targets])
    stayed, left = np.hsplit(_ratio(hits, targets), 2)
    return Groups(Estimate.of(stayed), Estimate.of(left), Estimate.of(left - stayed))


def _accuracies(one: Subsets, point: Point) -> list[float | None]:
    """For those who stayed and those who left, in one cell."""
    if point.result.diverged:
        return [None, None]
    hits, targets = (counts.sum(axis=1) for counts in _by_group(one, [point]))
    return [hit / count if count else None for hit, count in zip(hits, targets, strict=True)]


def _by_group(one: Subsets, points: Sequence[Point]) -> tuple[np.ndarray, np.ndarray]:
    """Hits and targets [2 * points, validation sessions]: of those who stayed, then who left."""
    targets = points[0].task.data.sessions.lengths[one.validation] - 1
    stayed = np.array([one.stayed(one.validation, point.fraction) for point in points])
    member = np.vstack([stayed, ~stayed])
    return member * np.tile([point.result.hits for point in points], (2, 1)), member * targets


def _ratio(hits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Rounded, so that groups with the same accuracy differ by exactly nothing."""
    return np.divide(hits, targets, out=np.full(hits.shape, np.nan), where=targets > 0).round(6)


@dataclasses.dataclass(frozen=True, eq=False)
class Finding:
    curve: LearningCurve  # The fits that the verdict rests on; all, if there is no `measured`.
    subsets: Sequence[Subsets]  # One for each repeat of `curve`.
    verdict: Verdict
    measured: MeasuredCurve | None = None
    groups: Groups | None = None

    @property
    def everything(self) -> int:
        return len(self.subsets[0].training)

    @property
    def by_recency(self) -> bool:
        return self.subsets[0].ages is not None

    @property
    def by_customers(self) -> bool:
        return self.subsets[0].owners is not None

    @property
    def validation_sessions(self) -> int:
        return len(np.unique(np.concatenate([one.validation for one in self.subsets])))

    @property
    def period(self) -> list[str]:
        """The first and the last day of validation, where the split is temporal."""
        times = self.curve.points[0][0].task.data.times
        assert times is not None
        days = days_of(times[self.subsets[0].validation])
        return [iso(days.min()), iso(days.max())]

    def customers(self, sessions: int) -> int:
        return round(np.mean([one.customers(sessions) for one in self.subsets]))

    def at_enough(self) -> dict[str, float] | None:
        """Each tracked metric, interpolated. None if that size is beyond what was measured."""
        enough, measured = self.verdict.enough, self.measured
        if not enough or not measured or enough.value > measured.sizes[-1]:
            return None
        found = {}
        for metric in TRACKED:
            means = MeasuredCurve(measured.sizes, self.curve.mean(metric), measured.draws[:0])
            found[metric] = verdicts.between(means, np.array([enough.value])).item()
        return found

    def summary(self) -> dict[str, Any]:
        """An entry of `verdicts` in `summary.json`."""
        verdict, enough, gain = self.verdict, self.verdict.enough, self.verdict.gain
        entry: dict[str, Any] = {
            "market": self.curve.market,
            "model": self.curve.learner.model.name,
            "verdict": verdict.state.value,
            "saturated": verdict.state == Trend.SATURATED,
            "all_sessions": self.everything,
            "enough_sessions": enough and enough.value,
            "enough_interval": enough and [enough.low, enough.high],
            "gain_from_doubling": gain and gain.value,
            "gain_interval": gain and [gain.low, gain.high],
            "at_enough": self.at_enough(),
            "family_weights": verdict.fitted and verdict.fitted.family_weights(),
        }
        if self.by_recency:
            entry["period"] = self.period
        if self.by_customers:
            entry["all_customers"] = self.customers(self.everything)
            entry["enough_customers"] = enough and self.customers(enough.value)
        if self.curve.fractions[-1] < 1:
            value, low, high = verdict.forecast or (None,) * 3
            entry["forecast"] = {"sessions": self.everything, "accuracy": value}
            entry["forecast"] |= {"low": low, "high": high}
        return entry


def analyse(
    config: SufficiencyConfig, data: SessionData, curves: Mapping[Any, LearningCurve]
) -> Analysis[tuple[list[LearningCurve], list[Finding]]]:
    reduced = {market: subsets_of(config, data.only([market])) for market in data.markets}
    measured = list(curves.values())
    floors = {curve.market: curve for curve in measured if curve.learner.label == FLOOR}
    asked = {getattr(model, "name", model) for model in config.models}
    measured = [curve for curve in measured if curve.learner.model.name in asked]
    found = [
        _find(curve, reduced[curve.market], config, floors.get(curve.market)) for curve in measured
    ]
    summary = {
        "data": data.summary(),
        "scale": config.scale,
        "markets": data.markets,
        **{name: getattr(config, name) for name in ("tolerance", "reduce_by", "split", "pilot")},
        "verdicts": [finding.summary() for finding in found],
    }
    points = [p for curve in measured for p in curve.all_points if p.fraction in config.fractions]
    results, ranks = _results(points, reduced, config), learning_curves.ranks_of(points)
    return Analysis(results, summary, (measured, found), ranks=ranks)


def _results(
    points: Sequence[Point], reduced: Mapping[str, Sequence[Subsets]], config: SufficiencyConfig
) -> pa.Table:
    """The columns of `saturation`, and those that the way of reducing adds."""
    table = learning_curves.results_table(points, config)
    cells = [(reduced[p.task.market][p.task.repeat], p, len(p.task.training)) for p in points]
    if config.reduce_by == RECENCY:
        table = table.append_column("days", [[one.days(size) for one, _, size in cells]])
    if config.reduce_by == CUSTOMERS:
        table = table.append_column("customers", [[one.customers(size) for one, _, size in cells]])
        groups = zip(*(_accuracies(one, point) for one, point, _ in cells), strict=True)
        for name, values in zip(("accuracy_stayed", "accuracy_left"), groups, strict=True):
            table = table.append_column(name, pa.array(values, pa.float64()))
    return table


def _find(
    curve: LearningCurve,
    subsets: Sequence[Subsets],
    config: SufficiencyConfig,
    floor: LearningCurve | None,
) -> Finding:
    """`floor` is the popularity baseline: a model that is no better has not begun to learn."""
    repeats, sizes = _usable(curve)
    if not len(repeats):
        return Finding(curve, subsets, Verdict(Trend.DIVERGED))
    points = [[curve.points[repeat][size] for size in sizes] for repeat in repeats]
    curve, subsets = dataclasses.replace(curve, points=points), [subsets[r] for r in repeats]
    identity = "sufficiency", config.seed, market_key(curve.market), curve.learner.label
    data = points[0][0].task.data
    targets, units = data.sessions.lengths - 1, data.originals
    scored = [
        Scored(
            np.array([p.result.hits for p in row]), targets[one.validation], units[one.validation]
        )
        for one, row in zip(subsets, points, strict=True)
    ]
    measured = noise.measure(curve.sessions.astype(float), scored, generator(*identity))
    usual, basis = np.flatnonzero(np.isin(curve.fractions, config.usual_fractions())), measured
    if verdicts.FEWEST_SIZES <= len(usual) < len(sizes):
        own = [one._replace(hits=one.hits[usual]) for one in scored]
        basis = noise.measure(measured.sizes[usual], own, generator(*identity))
    everything = len(subsets[0].training)
    verdict = verdicts.judge(basis, everything, config.tolerance, seed_of(*identity), measured)
    asked = np.unique(np.concatenate([one.units for one in scored]))
    right = np.unique(np.concatenate([one.units[one.hits[-1] > 0] for one in scored]))
    if len(asked) < verdicts.FEWEST_SESSIONS or 0 < len(right) < verdicts.FEWEST_RIGHT:
        return Finding(curve, subsets, Verdict(Trend.TOO_FEW_SESSIONS), measured)
    if floor and must_beat_the_floor(curve.learner) and verdict.state != Trend.STILL_RISING:
        popular = floor.values("accuracy")[repeats, -1].mean()
        if Estimate.of(measured.curves[:, -1]).low <= popular:
            verdict = Verdict(Trend.NOT_LEARNING)
    groups = None
    if subsets[0].owners is not None:
        pairs = list(zip(subsets, points, strict=True))
        groups = _compare_groups(pairs, generator(*identity, "groups"))
    return Finding(curve, subsets, verdict, measured, groups)


def _usable(curve: LearningCurve) -> tuple[np.ndarray, np.ndarray]:
    """Repeats and sizes whose cells all finished, so that sizes are compared on equal terms.

    The largest size is among them, or there are none. Of equal sizes the last one counts.
    """
    finished = ~np.ma.getmaskarray(curve.values("accuracy"))
    candidates = finished[finished[:, -1]]
    if not len(candidates):
        return np.zeros(0, int), np.zeros(0, int)

    def repeats_with(sizes: np.ndarray) -> np.ndarray:
        return np.flatnonzero(finished[:, sizes].all(axis=1))

    def worth(sizes: np.ndarray) -> tuple[int, int]:
        return min(sizes.sum(), verdicts.FEWEST_SIZES), sizes.sum() * len(repeats_with(sizes))

    sizes = np.flatnonzero(max(np.vstack([candidates, candidates.all(axis=0)]), key=worth))
    repeats = repeats_with(sizes)
    sessions = dataclasses.replace(curve, points=[curve.points[r] for r in repeats]).sessions
    return repeats, sizes[np.diff(sessions[sizes], append=np.inf) > 0]
