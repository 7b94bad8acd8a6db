"""What each policy cost each group in each period, and the window that this supports."""

import dataclasses
import enum
import functools
import itertools
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from recsys_jax.datasets.calendar_days import YEAR, iso, last_regular_day
from recsys_jax.errors import InputError
from recsys_jax.nextitem.metrics import GAINS
from recsys_jax.options import as_flags, changed_in
from recsys_jax.studies import intervals, session_inputs
from recsys_jax.studies.data_size.retention.history import (
    AGGREGATE,
    ALL,
    EVERYONE,
    FEWEST,
    WINDOW,
    OrderHistory,
    Period,
)
from recsys_jax.studies.data_size.retention.replay import (
    COLUMNS,
    TWIN,
    UNLINKED,
    UNLISTED,
    Replay,
    RetentionConfig,
    Trial,
)
from recsys_jax.studies.held_out import FitResult, Ranks
from recsys_jax.studies.study import Analysis

_LEAST_REMOVED = 0.01  # Of the earlier orders. A window that removes fewer is not put to a test.
_NORMAL_95 = 1.645
_UNSEEN_UNITS = 3  # Units may all agree by chance, so this many are taken to differ.


class Change(NamedTuple):
    """Relative, with its 90% interval: it lies above `low` with 95% confidence."""

    value: float
    low: float
    high: float
    is_thin: bool


class Measurement(NamedTuple):
    market: str
    model: str
    period: Period
    policy: str
    days: int | None
    group: str
    predictions: int
    accuracy: float | None
    change: Change | None  # None where keeping everything gets nothing right.
    removed: float  # The share of the earlier orders that is not kept.


class Standing(enum.StrEnum):
    HOLDS = "holds"
    LOSES = "loses_too_much"
    UNCERTAIN = "uncertain"
    THIN = "too_few_orders"
    UNTESTED = "untested"


class SafeWindow(NamedTuple):
    days: int | None
    standings: dict[int, Standing]  # Of each window, the shortest first.

    @property
    def reason(self) -> Standing:
        """If no window is safe, the standing of the longest that was tested."""
        against = (
            s for s in self.standings.values() if s not in (Standing.HOLDS, Standing.UNTESTED)
        )
        return Standing.HOLDS if self.days else [Standing.UNTESTED, *against][-1]


def compare(
    hits: np.ndarray, reference: np.ndarray, units: np.ndarray, seed_variance: float = 0.0
) -> Change | None:
    """`seed_variance` is what fitting adds to a change."""
    value, low, high = intervals.ratio(
        [intervals.Terms(units, hits, reference)],
        level=0.9,
        seed_variance=seed_variance,
        unseen_units=_UNSEEN_UNITS,
    )
    if value is None:
        return None
    is_thin = min(np.count_nonzero(np.bincount(units)), reference.sum()) < FEWEST
    return Change(value - 1, max(low - 1, -1), high - 1, bool(is_thin))


def seed_variance_of(twins: Sequence[Change | None]) -> float:
    """By how much two fits on the same orders differ, beyond what their intervals explain."""
    excess = [one.value**2 - ((one.high - one.value) / _NORMAL_95) ** 2 for one in twins if one]
    return max(float(np.mean(excess)), 0.0) if excess else 0.0


def judge(measured: Sequence[Measurement], tolerance: float) -> SafeWindow:
    """The shortest window that holds in every measurement, and above which none fails."""
    windows = sorted({one.days for one in measured if one.days})
    standings = {
        days: _standing([one for one in measured if one.days == days], tolerance)
        for days in windows
    }
    shortest = None
    for days in reversed(windows):
        if standings[days] == Standing.HOLDS:
            shortest = days
        elif standings[days] != Standing.UNTESTED:
            break
    return SafeWindow(shortest, standings)


def _standing(measured: Sequence[Measurement], tolerance: float) -> Standing:
    tested = [one.change for one in measured if one.removed]
    firm = [change for change in tested if change and not change.is_thin]
    if any(change.value < -tolerance for change in firm):
        return Standing.LOSES
    if len(firm) < len(tested):
        return Standing.THIN
    if any(change.low < -tolerance for change in firm):
        return Standing.UNCERTAIN
    tried = all(one.removed >= _LEAST_REMOVED for one in measured)
    return Standing.HOLDS if tried else Standing.UNTESTED


@dataclasses.dataclass(frozen=True, eq=False)
class Replayed:
    measured: Sequence[Measurement]
    verdicts: Mapping[tuple[str, str, str], SafeWindow]  # By market, model and policy.
    overall: Mapping[str, SafeWindow]  # By policy: for all markets and models at once.
    kinds: Mapping[bool, Mapping[str, SafeWindow]]  # The same, by whether a model uses the past.
    personal: frozenset[str]  # The models that do.

    def where(self, **wanted: Any) -> list[Measurement]:
        return [m for m in self.measured if all(getattr(m, k) == v for k, v in wanted.items())]


def analyse(
    config: RetentionConfig, replay: Replay, results: Mapping[Trial, FitResult]
) -> Analysis[Replayed]:
    for trial, result in results.items():
        if result.diverged:
            raise InputError(
                f"{trial.model} diverged: {result.diverged}. Try a lower --learning_rate."
            )
    given = session_inputs.models_of(config.models)
    models = [model.name for model in given]
    personal = frozenset(m.name for m in given if m.uses_customers or "customers" in m.asks)
    found = [
        one
        for history, model in itertools.product(replay.histories, models)
        for one in _measure(config, replay, history, model, results)
    ]
    measured = [one for one, _, _ in found]

    def judged(among: Collection[str] = models, **wanted: str) -> SafeWindow:
        chosen = Replayed(measured, {}, {}, {}, personal).where(group=EVERYONE, **wanted)
        return judge([one for one in chosen if one.model in among], config.tolerance)

    verdicts = {
        (market, model, policy): judged(market=market, model=model, policy=policy)
        for market, model, policy in itertools.product(replay.data.markets, models, replay.policies)
    }
    overall = {policy: judged(policy=policy) for policy in replay.policies}
    kinds = {
        uses_past: {policy: judged(some, policy=policy) for policy in replay.policies}
        for uses_past, some in ((False, set(models) - personal), (True, personal))
        if some
    }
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
        "recommended_days": _days_of(overall),
        "recommended_days_by_kind": {
            "with_the_past" if uses_past else "cart_only": _days_of(own)
            for uses_past, own in kinds.items()
        },
        "not_linking": list(_cost_of_not_linking(replay, results)),
        "commands": commands(config, replay, overall),
        "product_list": list(_worth_of_the_list(replay, results)),
        "verdicts": [
            dict(zip(("market", "model", "policy"), key, strict=True))
            | {"days": verdict.days, "reason": verdict.reason.value}
            | {"windows": {str(days): state.value for days, state in verdict.standings.items()}}
            for key, verdict in verdicts.items()
        ],
    }
    rows = [_row(one) | own for one, own, _ in found]
    table = session_inputs.results_table(rows, COLUMNS, config)
    ranks = [ranks for _, _, ranks in found]
    return Analysis(
        table, summary, Replayed(measured, verdicts, overall, kinds, personal), ranks=ranks
    )


def _days_of(verdicts: Mapping[str, SafeWindow]) -> dict[str, int | None]:
    return dict.fromkeys((WINDOW, AGGREGATE)) | {name: one.days for name, one in verdicts.items()}


def _cost_of_not_linking(replay: Replay, results: Mapping[Trial, FitResult]) -> Iterator[dict]:
    """The change if `personal`, with every order kept, did not know whose each one was."""
    histories = {history.market: history for history in replay.histories}
    for trial in (trial for trial in results if trial.policy == UNLINKED):
        hits, linked = (_hits(results[t].ranks()) for t in (trial, trial._replace(policy=ALL)))
        change = compare(hits, linked, histories[trial.market].units(trial.period))
        if change and not change.is_thin:
            names = "market", "period", "change", "change_low", "change_high"
            yield dict(zip(names, (trial.market, trial.period.name, *change), strict=False))


def _worth_of_the_list(replay: Replay, results: Mapping[Trial, FitResult]) -> Iterator[dict]:
    """The change that the list made to each policy that was also tried without it."""
    histories = {history.market: history for history in replay.histories}
    for trial in (trial for trial in results if trial.policy == UNLISTED):
        listed = results[trial._replace(policy=WINDOW if trial.days else ALL)]
        hits, without = _hits(listed.ranks()), _hits(results[trial].ranks())
        history, row = histories[trial.market], trial._asdict() | {"period": trial.period.name}
        groups, units = history.groups(trial.period), history.units(trial.period)
        del row["policy"]
        for group in (EVERYONE, "new_items"):
            change = compare(hits[groups[group]], without[groups[group]], units[groups[group]])
            row[group] = change.value if change and not change.is_thin else None
        yield row


def commands(
    config: RetentionConfig, replay: Replay, overall: Mapping[str, SafeWindow]
) -> dict[str, str]:
    """The run of `minimize` that applies each policy's verdict.

    Totals get none unless they shorten the period, since they would be kept for nothing.
    """
    of_totals = ("min_customers", "fold_days", "count_orders")
    folding = {name: value for name, value in changed_in(config).items() if name in of_totals}
    found, shortest = {}, np.inf
    for policy, verdict in overall.items():
        if verdict.days and verdict.days < shortest:
            words = [*as_flags(replay.minimize_flags), f"--keep_days={verdict.days}"]
            words += ["--aggregate", *as_flags(folding)] * (policy == AGGREGATE)
            found[policy], shortest = shlex.join(["recsys-jax", "minimize", *words]), verdict.days
    return found


def history_days(replay: Replay) -> int:
    """Before the earliest period, in the market with the least. Early strays are no history."""
    begins = max(-last_regular_day(-history.first_days) for history in replay.histories)
    return max(replay.periods[0].start - begins, 0)


def _measure(
    config: RetentionConfig,
    replay: Replay,
    history: OrderHistory,
    model: str,
    results: Mapping[Trial, FitResult],
) -> Iterator[tuple[Measurement, dict[str, float], Ranks]]:
    """Each with the user's metrics, and its ranks."""
    trial = functools.partial(Trial, history.market, model)
    references = {period: results[trial(period, ALL, None)].ranks() for period in replay.periods}
    seed_variance = seed_variance_of(
        [
            compare(_hits(twin.ranks()), _hits(reference), history.units(period))
            for period, reference in references.items()
            if (twin := results.get(trial(period, TWIN, None)))
        ]
    )
    for period, reference in references.items():
        groups, units = history.groups(period), history.units(period)
        nothing = reference._replace(ranks=np.full(len(units), np.inf))
        for policy, days in [(ALL, None), *itertools.product(replay.policies, config.days)]:
            result = results.get(tried := trial(period, policy, days))
            ranks = result.ranks() if result else nothing
            removed = history.removed_share(period.start, days) if days else 0.0
            for group, member in groups.items():
                hits = _hits(ranks)[member]
                change = compare(hits, _hits(reference)[member], units[member], seed_variance)
                if change and not removed:
                    change = change._replace(low=0.0, high=0.0)
                accuracy = float(hits.mean()) if len(hits) else None
                own = result.own_metrics(config.k, member) if result and len(hits) else {}
                found = Measurement(*tried, group, len(hits), accuracy, change, removed)
                yield found, own, ranks.among(member)


def _hits(ranks: Ranks) -> np.ndarray:
    return GAINS["accuracy"](ranks.ranks)


def _row(one: Measurement) -> dict[str, Any]:
    change = dict(zip(("change", "change_low", "change_high"), one.change or (), strict=False))
    return one._asdict() | {"period": one.period.name, "change": None} | change
