"""Gains over the target's own model, with paired intervals, and how well they were foreseen."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recsys_jax.studies import intervals, session_inputs
from recsys_jax.studies.claims.paper_a import ROLES
from recsys_jax.studies.held_out import FitResult, Ranks
from recsys_jax.studies.markets.borrowing import BORROWING, OWN, SOURCE_ONLY
from recsys_jax.studies.markets.measures import CENTROID
from recsys_jax.studies.markets.transfer import advice
from recsys_jax.studies.markets.transfer.attempts import Attempt, Results, Treatment
from recsys_jax.studies.markets.transfer.choice import SourceChoice
from recsys_jax.studies.markets.transfer.config import COLUMNS, Markets, TransferConfig
from recsys_jax.studies.study import Analysis

SOURCES_TO_JUDGE_BY = 3
NEGLIGIBLE = 0.001


class Gain(NamedTuple):
    """Over all the predictions of the repeats in which a treatment was tried."""

    repeats: int
    sessions: int
    own_accuracy: float
    accuracy: float
    gain: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        if max(-self.low, self.high) < NEGLIGIBLE:
            return "negligible"
        low, high = round(self.low, 3), round(self.high, 3)  # As they are shown.
        return "helps" if low > 0 else "hurts" if high < 0 else "unclear"


Gains = Mapping[Treatment, Gain]


def paired_gains(results: Results) -> dict[Treatment, Gain]:
    """Of each treatment but `own`. An attempt counts if neither it nor its baseline diverged."""
    ranks = {(a.treatment, a.repeat): r.ranks() for a, r in results.items() if not r.diverged}
    sessions = {attempt.treatment: attempt.loan.sessions for attempt in reversed(list(results))}
    pairs: dict[Treatment, list[tuple[Ranks, Ranks]]] = {}
    for (treatment, repeat), tried in ranks.items():
        if treatment.strategy != OWN and (own := ranks.get((treatment.baseline, repeat))):
            pairs.setdefault(treatment, []).append((tried, own))
    found = {}
    for treatment, some in pairs.items():
        accuracy, before = (intervals.mean(side).value for side in zip(*some, strict=True))
        gain = intervals.difference(some)
        found[treatment] = Gain(len(some), sessions[treatment], before, accuracy, *gain)
    return found


def judge_measures(
    choices: Sequence[SourceChoice], by_repeat: Sequence[Gains], model: str, fraction: float
) -> list[dict[str, Any]]:
    """Each measure against one target's measured gains, averaged over its repeats' `choices`.

    The gains are those of the first strategy that tried enough sources: `pooled`, as a rule.
    """
    for strategy in (*BORROWING, SOURCE_ONLY):
        judged: dict[str, list[tuple[str, float, float]]] = {}
        for choice in choices:
            gains = by_repeat[choice.partition.repeat]
            treatments = (
                Treatment(choice.target, s, strategy, model, fraction) for s in choice.ranking
            )
            measured = {s.source: gains[s].gain for s in treatments if s in gains}
            if len(measured) >= SOURCES_TO_JUDGE_BY:
                for measure in choice.scores:
                    judged.setdefault(measure, []).append(_judged(choice, measure, measured))
        if judged:
            return [
                {"target": choices[0].target, "model": model, "strategy": strategy}
                | {"measure": measure, **_averaged(repeats)}
                for measure, repeats in judged.items()
            ]
    return []


def _judged(
    choice: SourceChoice, measure: str, gains: Mapping[str, float]
) -> tuple[str, float, float]:
    from scipy import stats

    first = next(source for source in choice.ranked_by(measure) if source in gains)
    scores, measured = [choice.scores[measure][source] for source in gains], list(gains.values())
    varied = np.ptp(scores) > 0 and np.ptp(measured) > 0
    correlation = stats.spearmanr(scores, measured).statistic if varied else np.nan
    return first, correlation, max(measured) - gains[first]


def _averaged(repeats: Sequence[tuple[str, float, float]]) -> dict[str, Any]:
    firsts, correlations, losses = zip(*repeats, strict=True)
    defined = [value for value in correlations if np.isfinite(value)]
    return {
        "rank_correlation": float(np.mean(defined)) if defined else None,
        "first_choice": " or ".join(dict.fromkeys(firsts)),
        "accuracy_lost": float(np.mean(losses)),
    }


class Transferred(NamedTuple):
    choices: list[SourceChoice]  # For each target, each repeat's.
    results: Results
    gains: Gains  # Over all the repeats.
    first_gains: Gains  # In the first repeat.

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(attempt.treatment.model for attempt in self.results))


def analyse(
    config: TransferConfig, markets: Markets, measured: Mapping[str, Any]
) -> Analysis[Transferred]:
    data, choices, results = markets.data, measured["choices"], measured["results"]
    by_repeat = [
        paired_gains({a: result for a, result in results.items() if a.repeat == repeat})
        for repeat in range(config.repeats)
    ]
    gains = paired_gains(results) if config.repeats > 1 else by_repeat[0]
    found, firsts = Transferred(choices, results, gains, by_repeat[0]), choices[:: config.repeats]
    judged = [
        row
        for target in config.target
        for model in found.models
        for row in judge_measures(
            [c for c in choices if c.target == target], by_repeat, model, config.all_fractions[-1]
        )
    ]
    helping = {treatment for treatment, gain in gains.items() if gain.verdict == "helps"}
    summary = {
        "data": data.summary(),
        "scale": config.scale,
        "ranking": firsts[0].ranking,
        "rankings": {first.target: first.ranking for first in firsts},
        "choices": [_described(choice) for choice in choices],
        "gains": [s._asdict() | g._asdict() | {"verdict": g.verdict} for s, g in gains.items()],
        "measures": judged,
        "advice": [advice.for_target(config, markets, one, results, helping) for one in firsts],
    }
    wanted = config.all_fractions if OWN in config.strategies else ()
    shown = [a for a in results if a.treatment.strategy != OWN or a.treatment.fraction in wanted]
    rows = [_row(a, results[a], by_repeat[a.repeat]) for a in shown]
    ranks = [None if results[a].diverged else results[a].ranks() for a in shown]
    table = session_inputs.results_table(rows, COLUMNS, config)
    return Analysis(table, summary, found, tested=_with_sources(table, shown), ranks=ranks)


def _with_sources(table: pa.Table, attempts: Sequence[Attempt]) -> pa.Table:
    """Adds each source's `role` in the paper's test, and its similarity by the paper's measure."""
    roles, scores = [], []
    for attempt in attempts:
        choice, source = attempt.choice, attempt.treatment.source
        roles.append(dict(zip(choice.pair, ROLES, strict=False)).get(source))
        scores.append(choice.scores.get(CENTROID, {}).get(source))
    table = table.append_column("role", pa.array(roles, pa.string()))
    return table.append_column(CENTROID, pa.array(scores, pa.float64()))


def _row(attempt: Attempt, result: FitResult, gains: Gains) -> dict[str, Any]:
    row = attempt.treatment._asdict() | result.metrics()
    row |= {"repeat": attempt.repeat, "sessions": attempt.loan.sessions}
    row |= {"source_sessions": len(attempt.loan.borrowed)}
    if gain := gains.get(attempt.treatment):
        row |= {"gain": gain.gain, "gain_low": gain.low, "gain_high": gain.high}
    return row | {"status": "diverged" if result.diverged else "ok"}


def source_rows(choice: SourceChoice) -> list[dict[str, Any]]:
    return [
        {"source": source} | {name: score[source] for name, score in choice.scores.items()}
        for source in choice.ranking
    ]


def _described(choice: SourceChoice) -> dict[str, Any]:
    similar, *dissimilar = choice.pair
    return {
        "target": choice.target,
        "repeat": choice.partition.repeat,
        "sources": source_rows(choice),
        "similar": similar,
        "dissimilar": next(iter(dissimilar), None),
        "chosen_by": choice.measure,
        "thresholds_met": choice.thresholds_met,
    }
