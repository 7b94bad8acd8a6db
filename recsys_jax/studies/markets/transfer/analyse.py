"""The attempts' outcomes as gains over the target's own model."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from recsys_jax.datasets.session_data import SessionData
from recsys_jax.nextitem.metrics import METRICS
from recsys_jax.runs.cell_store import Outcome
from recsys_jax.studies.markets.transfer.choice import Choice
from recsys_jax.studies.markets.transfer.config import OWN, TransferConfig
from recsys_jax.studies.markets.transfer.gains import Gains, judge_measures, paired_gains
from recsys_jax.studies.markets.transfer.plan import Attempt
from recsys_jax.studies.study import Analysis

_SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("target", "source", "strategy", "model")]
    + [("repeat", pa.int64()), ("fraction", pa.float64()), ("sessions", pa.int64())]
    + [(name, pa.float64()) for name in (*METRICS, "gain", "gain_low", "gain_high")]
    + [("source_sessions", pa.int64()), ("status", pa.string())]
)


class Findings(NamedTuple):
    choices: list[Choice]  # For each target, each repeat's.
    attempts: list[Attempt]
    gains: Gains  # Over all the repeats.
    first_gains: Gains  # In the first repeat.

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(attempt.treatment.model for attempt in self.attempts))


def analyse(
    config: TransferConfig, data: SessionData, outcomes: Mapping[Attempt, Outcome]
) -> Analysis[Findings]:
    attempts = [dataclasses.replace(a, outcome=outcome) for a, outcome in outcomes.items()]
    choices = list(dict.fromkeys(attempt.choice for attempt in attempts))
    by_repeat = [
        paired_gains([a for a in attempts if a.trial.repeat == repeat], config.seed)
        for repeat in range(config.repeats)
    ]
    gains = paired_gains(attempts, config.seed) if config.repeats > 1 else by_repeat[0]
    found, firsts = Findings(choices, attempts, gains, by_repeat[0]), choices[:: config.repeats]
    judged = [
        row
        for target in config.target
        for model in found.models
        for row in judge_measures(
            [c for c in choices if c.target == target], by_repeat, model, config.all_fractions[-1]
        )
    ]
    summary = {
        "data": data.summary(),
        "scale": config.scale,
        "ranking": firsts[0].ranking,
        "rankings": {first.target: first.ranking for first in firsts},
        "choices": [_described(choice) for choice in choices],
        "gains": [s._asdict() | g._asdict() | {"verdict": g.verdict} for s, g in gains.items()],
        "measures": judged,
    }
    return Analysis(_results_table(config, attempts, by_repeat), summary, found)


def _results_table(
    config: TransferConfig, attempts: Sequence[Attempt], by_repeat: Sequence[Gains]
) -> pa.Table:
    rows = []
    for attempt in attempts:
        treatment, repeat, outcome = attempt.treatment, attempt.trial.repeat, attempt.outcome
        wanted = OWN in config.strategies and treatment.fraction in config.all_fractions
        if treatment.strategy == OWN and not wanted:
            continue
        row = treatment._asdict() | {name: outcome.get(name) for name in METRICS}
        row |= {"repeat": repeat, "sessions": attempt.sessions}
        row |= {"source_sessions": len(attempt.borrowed)}
        if gain := by_repeat[repeat].get(treatment):
            row |= {"gain": gain.gain, "gain_low": gain.low, "gain_high": gain.high}
        rows.append(row | {"status": "diverged" if "diverged" in outcome else "ok"})
    return pa.Table.from_pylist(rows, _SCHEMA)


def source_rows(choice: Choice) -> list[dict[str, Any]]:
    return [
        {"source": source} | {name: score[source] for name, score in choice.scores.items()}
        for source in choice.ranking
    ]


def _described(choice: Choice) -> dict[str, Any]:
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
