"""What each policy cost each group in each period, and the verdicts."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_jax.datasets.calendar_days import YEAR, iso, last_regular_day
from recsys_jax.errors import InputError
from recsys_jax.runs.cell_store import Outcome
from recsys_jax.studies.data_size.retention import evidence
from recsys_jax.studies.data_size.retention.config import Replay, RetentionConfig
from recsys_jax.studies.data_size.retention.evidence import Measurement, Verdict
from recsys_jax.studies.data_size.retention.history import AGGREGATE, ALL, EVERYONE, WINDOW, History
from recsys_jax.studies.data_size.retention.plan import TWIN, Attempt
from recsys_jax.studies.study import Analysis

POLICIES = (WINDOW, AGGREGATE)
_SCHEMA = pa.schema(
    dict.fromkeys(("market", "model", "period", "policy"), pa.string())
    | {"days": pa.int64(), "group": pa.string(), "predictions": pa.int64()}
    | dict.fromkeys(("accuracy", "change", "change_low", "change_high", "removed"), pa.float64())
)


@dataclasses.dataclass(frozen=True, eq=False)
class Findings:
    measured: Sequence[Measurement]
    verdicts: Mapping[tuple[str, str, str], Verdict]  # By market, model and policy.
    overall: Mapping[str, Verdict]  # By policy: for all markets and models at once.

    def where(self, **wanted: Any) -> list[Measurement]:
        return [m for m in self.measured if all(getattr(m, k) == v for k, v in wanted.items())]


def analyse(
    config: RetentionConfig, replay: Replay, outcomes: Mapping[Attempt, Outcome]
) -> Analysis[Findings]:
    for attempt, outcome in outcomes.items():
        if "diverged" in outcome:
            raise InputError(
                f"{attempt.model} diverged: {outcome['diverged']}. Try a lower --learning_rate."
            )
    models = list(dict.fromkeys(attempt.model for attempt in outcomes))
    measured = [
        one
        for history, model in itertools.product(replay.histories, models)
        for one in _measure(config, replay, history, model, outcomes)
    ]

    def judged(**wanted: str) -> Verdict:
        chosen = Findings(measured, {}, {}).where(group=EVERYONE, **wanted)
        return evidence.judge(chosen, config.tolerance)

    verdicts = {
        (market, model, policy): judged(market=market, model=model, policy=policy)
        for market, model, policy in itertools.product(replay.data.markets, models, POLICIES)
    }
    overall = {policy: judged(policy=policy) for policy in POLICIES}
    summary = {
        "data": replay.data.summary(),
        "markets": replay.data.markets,
        "markets_left_out": replay.small_markets,
        "periods": [{"first": p.name, "last": iso(p.end - 1)} for p in replay.periods],
        "history_days": history_days(replay),
        "saw_a_whole_year": history_days(replay) >= YEAR,
        **{name: getattr(config, name) for name in ("tolerance", "min_customers", "fold_days")},
        "threshold_counts": "customers" if replay.histories[0].by_customer else "orders",
        "opted_out_orders": sum(int(history.opted_out.sum()) for history in replay.histories),
        "recommended_days": {policy: verdict.days for policy, verdict in overall.items()},
        "verdicts": [
            dict(zip(("market", "model", "policy"), key, strict=True))
            | {"days": verdict.days, "reason": verdict.reason.value}
            | {"windows": {str(days): state.value for days, state in verdict.standings.items()}}
            for key, verdict in verdicts.items()
        ],
    }
    results = pa.Table.from_pylist(list(map(_row, measured)), _SCHEMA)
    return Analysis(results, summary, Findings(measured, verdicts, overall))


def history_days(replay: Replay) -> int:
    """Before the earliest period, in the market with the least. Early strays are no history."""
    begins = max(-last_regular_day(-history.first_days) for history in replay.histories)
    return max(replay.periods[0].start - begins, 0)


def _measure(
    config: RetentionConfig,
    replay: Replay,
    history: History,
    model: str,
    outcomes: Mapping[Attempt, Outcome],
) -> Iterator[Measurement]:
    references = {
        p: outcomes[Attempt(history.market, model, p, ALL, None)]["hits"] for p in replay.periods
    }
    luck = evidence.luck_of(
        [
            evidence.compare(twin["hits"], reference, history.units(period))
            for period, reference in references.items()
            if (twin := outcomes.get(Attempt(history.market, model, period, TWIN, None)))
        ]
    )
    for period, reference in references.items():
        groups, units = history.groups(period), history.units(period)
        for policy, days in [(ALL, None), *itertools.product(POLICIES, config.days)]:
            attempt = Attempt(history.market, model, period, policy, days)
            hits = outcomes[attempt]["hits"] if attempt in outcomes else np.zeros_like(reference)
            removed = history.removed_share(period.start, days) if days else 0.0
            for group, member in groups.items():
                change = evidence.compare(hits[member], reference[member], units[member], luck)
                if change and not removed:
                    change = change._replace(low=0.0, high=0.0)
                accuracy = float(hits[member].mean()) if member.any() else None
                yield Measurement(*attempt, group, int(member.sum()), accuracy, change, removed)


def _row(one: Measurement) -> dict[str, Any]:
    change = dict(zip(("change", "change_low", "change_high"), one.change or (), strict=False))
    return one._asdict() | {"period": one.period.name, "change": None} | change
