"""All that is known about each model in each market, from its trials."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets.calendar_days import days_of, iso
from recsys_jax.datasets.session_data import SessionData, market_key
from recsys_jax.runs.cell_store import Outcome
from recsys_jax.seeds import generator, seed_of
from recsys_jax.studies import learning_curves
from recsys_jax.studies.data_size.sufficiency import noise, opting_out, verdicts
from recsys_jax.studies.data_size.sufficiency.config import SufficiencyConfig, subsets_of
from recsys_jax.studies.data_size.sufficiency.noise import Estimate, MeasuredCurve, Scored
from recsys_jax.studies.data_size.sufficiency.plan import FLOOR, must_beat_the_floor
from recsys_jax.studies.data_size.sufficiency.subsets import CUSTOMERS, RECENCY, Subsets
from recsys_jax.studies.data_size.sufficiency.verdicts import State, Verdict
from recsys_jax.studies.learning_curves import LearningCurve
from recsys_jax.studies.study import Analysis

TRACKED = ("accuracy", "coverage", "novelty")


@dataclasses.dataclass(frozen=True, eq=False)
class Finding:
    curve: (
        LearningCurve  # The cells that the verdict rests on; all of them if there is no `measured`.
    )
    subsets: Sequence[Subsets]  # One for each repeat of `curve`.
    verdict: Verdict
    measured: MeasuredCurve | None = None
    groups: opting_out.Groups | None = None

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
        times = self.curve.points[0][0].trial.corpus.data.times
        assert times is not None
        days = days_of(times[self.subsets[0].validation])
        return [iso(days.min()), iso(days.max())]

    def days(self, sessions: int) -> float:
        return self.subsets[0].days(sessions)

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
            "saturated": verdict.state == State.SATURATED,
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
            entry["all_days"] = self.days(self.everything)
            entry["enough_days"] = enough and self.days(enough.value)
            entry["enough_days_interval"] = enough and [self.days(n) for n in enough[1:]]
        if self.by_customers:
            entry["all_customers"] = self.customers(self.everything)
            entry["enough_customers"] = enough and self.customers(enough.value)
        if self.curve.fractions[-1] < 1:
            value, low, high = verdict.forecast or (None,) * 3
            entry["forecast"] = {"sessions": self.everything, "accuracy": value}
            entry["forecast"] |= {"low": low, "high": high}
        return entry


def analyse(
    config: SufficiencyConfig, data: SessionData, outcomes: Mapping[Any, Outcome]
) -> Analysis[tuple[list[LearningCurve], list[Finding]]]:
    reduced = {market: subsets_of(config, data.only([market])) for market in data.markets}
    measured = learning_curves.curves_of(outcomes)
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
    results = _results(measured, reduced, config.reduce_by)
    results = results.filter(pc.field("fraction").isin(config.fractions))
    return Analysis(results, summary, (measured, found))


def _results(
    measured: Sequence[LearningCurve], reduced: Mapping[str, Sequence[Subsets]], reduce_by: str
) -> pa.Table:
    """The columns of `saturation`, and those that the way of reducing adds."""
    table = learning_curves.results_table(measured)
    cells = [
        (reduced[curve.market][point.trial.repeat], point, len(point.trial.training))
        for curve in measured
        for point in curve.all_points
    ]
    if reduce_by == RECENCY:
        table = table.append_column("days", [[one.days(size) for one, _, size in cells]])
    if reduce_by == CUSTOMERS:
        table = table.append_column("customers", [[one.customers(size) for one, _, size in cells]])
        groups = zip(*(opting_out.accuracies(one, point) for one, point, _ in cells), strict=True)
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
        return Finding(curve, subsets, Verdict(State.DIVERGED))
    points = [[curve.points[repeat][size] for size in sizes] for repeat in repeats]
    curve, subsets = dataclasses.replace(curve, points=points), [subsets[r] for r in repeats]
    trial = points[0][0].trial
    identity = "sufficiency", trial.config.seed, market_key(curve.market), curve.learner.label
    targets = trial.corpus.data.sessions.lengths - 1
    scored = [
        Scored(np.array([p.outcome["hits"] for p in row]), targets[one.validation], one.validation)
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
        return Finding(curve, subsets, Verdict(State.TOO_FEW_SESSIONS), measured)
    if floor and must_beat_the_floor(curve.learner) and verdict.state != State.STILL_RISING:
        popular = floor.values("accuracy")[repeats, -1].mean()
        if Estimate.of(measured.curves[:, -1]).low <= popular:
            verdict = Verdict(State.NOT_LEARNING)
    groups = None
    if subsets[0].owners is not None:
        pairs = list(zip(subsets, points, strict=True))
        groups = opting_out.compare(pairs, generator(*identity, "groups"))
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
