"""The findings in tables and figures. `wording` has the sentences."""

from collections.abc import Iterator
from typing import Any

from recsys_jax.report.result import Curves, Figure, Presentation, Series, Table
from recsys_jax.studies.data_size.retention import wording
from recsys_jax.studies.data_size.retention.evidence import Measurement, Replayed
from recsys_jax.studies.data_size.retention.history import ALL, EVERYONE, FEWEST
from recsys_jax.studies.data_size.retention.replay import Replay, RetentionConfig
from recsys_jax.studies.study import Analysis

_MOST_PANELS = 12


def present(config: RetentionConfig, replay: Replay, analysis: Analysis[Replayed]) -> Presentation:
    found = analysis.findings
    tests, groups = [], []
    for (market, model, policy), verdict in found.verdicts.items():
        for days, standing in verdict.standings.items():
            row = _named(config, replay, market, model)
            row |= {"older orders": wording.POLICY_NAMES[policy], "days kept": days}
            own = found.where(market=market, model=model, policy=policy, days=days)
            overall = [one for one in own if one.group == EVERYONE]
            removed = sorted(f"{f(one.removed for one in overall):4.0%}" for f in (min, max))
            tests.append(
                row
                | {"orders removed": " to ".join(dict.fromkeys(map(str.strip, removed)))}
                | {one.period.name: _change(one) for one in overall}
                | {"verdict": wording.STANDINGS[standing]}
            )
            for group in dict.fromkeys(one.group for one in own):
                row[wording.GROUP_NAMES[group]] = _worst_of(group, own, found)
            groups.append(row)
    *advice, tested, unmeasured = wording.answer(config, replay, found)
    worth = analysis.summary["product_list"]
    return Presentation(
        title=wording.title(found),
        answer=[
            *advice,
            *wording.cost_of_not_linking(analysis.summary["not_linking"]),
            *wording.worth_of_the_list(worth),
            tested,
            unmeasured,
        ],
        data=[replay.data.summary()],
        tables=[
            Table("Change in right recommendations, by the test's first day", tests),
            Table("Who pays: each group's change in its worst test", groups),
            Table("The tests, with every order kept", list(_references(config, replay, found))),
        ],
        figures=[_figure(config, replay, found)],
        notes=wording.notes(config, replay),
        warnings=wording.warnings(config, replay, found),
        commands={
            wording.purpose(replay, policy, found.overall[policy].days or 0): command
            for policy, command in analysis.summary["commands"].items()
        },
    )


def _named(config: RetentionConfig, replay: Replay, market: str, model: str) -> dict[str, Any]:
    """Only what tells the rows apart."""
    several = {"market": len(replay.histories) > 1, "recommender": len(config.models) > 1}
    shown = market, wording.recommender(config, model)
    return {name: v for name, v in zip(several, shown, strict=True) if several[name]}


def _worst_of(group: str, own: list[Measurement], found: Replayed) -> str:
    """`own` are of one market, model, policy and window."""
    if least := wording.worst(one for one in own if one.group == group):
        return f"{wording.loss_first(least):+z.1%}"
    if not any(one.removed for one in own):
        return "untested"

    def with_all_data(group: str) -> tuple[float, int]:
        rows = found.where(market=own[0].market, model=own[0].model, policy=ALL, group=group)
        count = sum(one.predictions for one in rows)
        return sum((one.accuracy or 0) * one.predictions for one in rows) / max(count, 1), count

    (accuracy, count), (usual, _) = with_all_data(group), with_all_data(EVERYONE)
    return (
        wording.HARDLY
        if count >= FEWEST and accuracy <= wording.HARDLY_SHARE * usual
        else "too few"
    )


def _change(one: Measurement) -> str | None:
    if not one.removed or not one.change or one.change.is_thin:
        return None
    return f"{one.change.value:+z.1%} {wording.margin(one)}"


def _references(config: RetentionConfig, replay: Replay, found: Replayed) -> Iterator[dict]:
    for one in found.where(policy=ALL, group=EVERYONE):
        yield _named(config, replay, one.market, one.model) | {
            "from": wording.written(one.period.start),
            "to": wording.written(one.period.end - 1),
            "items to predict": one.predictions,
            "right": f"{one.accuracy:.1%}",
        }


def _figure(config: RetentionConfig, replay: Replay, found: Replayed) -> Figure:
    panels = []
    for market, model, policy in list(found.verdicts)[:_MOST_PANELS]:
        own = found.where(market=market, model=model, policy=policy, group=EVERYONE)
        series = []
        for period in replay.periods:
            shown = {
                m.days: m.change for m in own if m.period == period and _change(m) and m.change
            }
            value, low, high = ([100 * change[i] for change in shown.values()] for i in range(3))
            label = f"From {wording.written(period.start)}"
            series.append(Series(label, list(shown), value, low, high, style="points"))
        tested = [days for one in series for days in one.x if days] or config.days
        limit = [-100 * config.tolerance] * 2
        series.append(Series("The limit", [0, max(tested)], limit, style="dashed"))
        names = _named(config, replay, market, model).values()
        title = ", ".join([f"Older orders {wording.POLICY_NAMES[policy]}", *names])
        panels.append(
            Curves(
                title, "Days of orders kept", "Change (%)", series, bands="Bars are 90% intervals."
            )
        )
    return Figure(
        "retention",
        "The change in right recommendations. Each mark is one test, and its bar allows for "
        "chance. A period is safe if all its bars stay above the limit. Periods between the marks "
        "were not tried.",
        panels,
        columns=2,
        same_scale=True,
    )
