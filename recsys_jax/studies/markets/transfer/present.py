"""The gains in tables and words, and as Figure 7 of Paper A."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from recsys_jax.errors import listed
from recsys_jax.report.result import Curves, Figure, Presentation, Series, Table
from recsys_jax.report.wording import counted, percent, with_interval
from recsys_jax.studies import learning_curves
from recsys_jax.studies.claims.paper_a import ROLES
from recsys_jax.studies.markets import measures
from recsys_jax.studies.markets.borrowing import BORROWING, FINE_TUNED, OWN, SOURCE_ONLY
from recsys_jax.studies.markets.transfer.attempts import Attempt, Results, Treatment, name_of_all
from recsys_jax.studies.markets.transfer.choice import PREDICTED_GAIN, SIZE, SourceChoice
from recsys_jax.studies.markets.transfer.config import (
    LEAST_VALIDATION_SESSIONS,
    Markets,
    TransferConfig,
)
from recsys_jax.studies.markets.transfer.gains import Gain, Gains, Transferred, source_rows
from recsys_jax.studies.study import Analysis

_MOST_SOURCES = 6
_RANKING_NOTE = (
    "predicted_gain is what pooling the whole source adds to markov_last, cross-validated within "
    "the target's training sessions. size is the source's number of sessions."
)
_GAIN_NOTES = (
    "A gain is over the same model on the target's own sessions. Its 95% interval is paired. It "
    "allows for the draw of validation sessions, and with --repeats for the luck of training too.",
    "Where many sources are tried, the best gain is a little flattered by having been picked, and "
    "one in twenty that make no difference seems to help or hurt.",
)


def present(
    config: TransferConfig, markets: Markets, analysis: Analysis[Transferred]
) -> Presentation:
    (choices, results, gains, first_gains), models = analysis.findings, analysis.findings.models
    largest, firsts = _at_largest_fractions(gains), choices[:: config.repeats]
    data, answer, tables = markets.data, [], []
    for first in firsts:
        judged = [row for row in analysis.summary["measures"] if row["target"] == first.target]
        tables += _tables(config, first, largest, judged)
        answer.append(_first_ranked(first))
        if first.target in markets.unmeasured:
            answer.append(_unmeasured(first))
        for model in models:
            answer += _papers_test(first, model, first_gains, config.repeats)
            answer += _practical_test(first.target, model, largest, name_of_all(data.markets))
    notes = [note for name, note in measures.NOTES.items() if name in firsts[0].scores]
    tuned = {a.treatment.model for a in results if a.treatment.strategy == FINE_TUNED}
    if FINE_TUNED in config.strategies and (untuned := [m for m in models if m not in tuned]):
        notes.append(f"fine_tuned has a meaning only for networks, not for {', '.join(untuned)}.")
    measured = [choice for choice in choices if choice.target not in markets.unmeasured]
    accuracy = learning_curves.metric_notes(config.k)[0]
    return Presentation(
        title="Which market to borrow data from",
        answer=answer,
        data=[data.summary()],
        tables=tables,
        figures=list(_figures(config, measured, results, gains)) if measured else [],
        notes=[*notes, _RANKING_NOTE, *[accuracy, *_GAIN_NOTES] * bool(measured)],
        warnings=[
            _divergence(one, result.diverged) for one, result in results.items() if result.diverged
        ],
        commands={_purpose(one): one["command"] for one in analysis.summary["advice"] if one},
    )


def _at_largest_fractions(gains: Gains) -> dict[Treatment, Gain]:
    """A source's fractions are tried in rising order, so its last one stays."""
    return dict({treatment[:-1]: (treatment, gain) for treatment, gain in gains.items()}.values())


def _tables(
    config: TransferConfig, choice: SourceChoice, gains: Gains, judged: Sequence[dict[str, Any]]
) -> list[Table]:
    target, several = choice.target, config.repeats > 1
    measured = [
        {"model": treatment.model, "strategy": treatment.strategy, "source": treatment.source}
        | ({"repeats": gain.repeats} if several else {})
        | {"fraction": percent(treatment.fraction), "sessions": gain.sessions}
        | {"own": gain.own_accuracy, "accuracy": gain.accuracy, "gain": _signed(gain)}
        | {"verdict": gain.verdict}
        for treatment, gain in gains.items()
        if treatment.target == target
    ]
    return [
        Table(
            f"{target}: the sources, ranked before any was tried{' (first repeat)' * several}",
            source_rows(choice),
        ),
        Table(f"{target}: measured gains, each at its largest fraction", measured),
        Table(
            f"{target}: how well each measure foresaw the gains",
            [{k.replace("_", " "): v for k, v in row.items() if k != "target"} for row in judged],
        ),
    ]


def _signed(gain: Gain) -> str:
    return with_interval(gain.gain, gain.low, gain.high, "+z.3f")


def _first_ranked(choice: SourceChoice) -> str:
    first = choice.ranking[0]
    gain, overlap, size = (
        choice.scores[name][first] for name in (PREDICTED_GAIN, measures.OVERLAP.name, SIZE)
    )
    text = (
        f"For {choice.target}, {first} ranks first, with {size:,} sessions, {overlap:.0%} of the "
        f"target's items, and a predicted gain of {gain:+z.3f}."
    )
    return text if round(gain, 3) > 0 else f"{text} So no source is expected to help."


def _unmeasured(choice: SourceChoice) -> str:
    count = len(choice.partition.usable[choice.target])
    share = math.ceil(100 * LEAST_VALIDATION_SESSIONS / count) / 100
    return (
        f"The gain could not be measured: {choice.target} has {counted(count, 'session')}, and it "
        f"takes {LEAST_VALIDATION_SESSIONS} for validation to tell a gain from noise."
        + f" --validation_share={share:g} would set so many aside."
        * (share <= 0.5)
    )


def _purpose(advice: Mapping[str, Any]) -> str:
    target, strategy = advice["target"], advice["strategy"]
    how = (
        "on its own sessions"
        if strategy == OWN
        else f"{strategy} with {listed(advice['sources'], 3)}"
    )
    if advice["accuracy"] is None:
        return f"To train a model for {target}, {how}, which was not measured:"
    model = f"{advice['model']} {how}, at an accuracy of {advice['accuracy']:.3f}"
    return f"To train the best choice for {target}, {model}:"


def _papers_test(choice: SourceChoice, model: str, gains: Gains, repeats: int) -> Iterator[str]:
    """At the largest size that both the similar and the dissimilar source can fill."""
    if len(choice.pair) < 2:
        return
    similar, dissimilar = choice.pair
    both = [
        (gain, gains[other])
        for treatment, gain in gains.items()
        if treatment[:-1] == (choice.target, similar, SOURCE_ONLY, model)
        and (other := treatment._replace(source=dissimilar)) in gains
    ]
    if both:
        near, far = both[-1]
        yield (
            f"In {choice.target}{' (first repeat)' * (repeats > 1)}, {model} reaches "
            f"{near.own_accuracy:.3f} from {near.sessions:,} of the market's own sessions. As many "
            f"from the more similar {similar} give {near.accuracy:.3f}, and from the less similar "
            f"{dissimilar} {far.accuracy:.3f}."
        )


def _practical_test(target: str, model: str, gains: Gains, everyone: str) -> Iterator[str]:
    tried = {
        treatment: gain
        for treatment, gain in gains.items()
        if (treatment.target, treatment.model) == (target, model)
        and treatment.strategy in BORROWING
    }
    if not tried:
        return

    def named(treatment: Treatment) -> str:
        source = "all sources" if treatment.source == everyone else treatment.source
        return f"{treatment.strategy} with {source}"

    if helping := [treatment for treatment, gain in tried.items() if gain.verdict == "helps"]:
        best = max(helping, key=lambda treatment: tried[treatment].gain)
        gain = tried[best]
        yield (
            f"Borrowing helps {model} in {target}: {named(best)} lifts accuracy from "
            f"{gain.own_accuracy:.3f} to {gain.accuracy:.3f}, by {_signed(gain)}."
        )
    else:
        yield f"No borrowing that was tried clearly helps {model} in {target}."
    if hurting := [f"{named(s)}, {_signed(g)}" for s, g in tried.items() if g.verdict == "hurts"]:
        yield f"Borrowing hurts {model} in {target}: {'; '.join(hurting)}."


def _divergence(attempt: Attempt, why: str) -> str:
    target, source, strategy, model, fraction = attempt.treatment
    return (
        f"{model} diverged for {target} ({strategy}, source {source}) at fraction {fraction:g}, "
        f"repeat {attempt.repeat}: {why}. Try a lower "
        "--learning_rate."
    )


def _figures(
    config: TransferConfig, choices: Sequence[SourceChoice], results: Results, gains: Gains
) -> Iterator[Figure]:
    models = list(dict.fromkeys(attempt.treatment.model for attempt in results))
    of_target = {one.target: [c for c in choices if c.target == one.target] for one in choices}
    panels = [(repeats, model) for model in models for repeats in of_target.values()]
    columns = min(3, len(of_target) if len(of_target) > 1 else len(models))
    band = " Bands span the repeats." if config.repeats > 1 else ""
    many = len(config.sources) > _MOST_SOURCES
    yield Figure(
        "figure7_transfer",
        "Accuracy on the target's validation sessions, trained on its own sessions or on as many "
        f"of a source's (Paper A, Figure 7).{band}"
        + f" The {_MOST_SOURCES} first-ranked sources are shown."
        * many,
        [_equal_sizes(config, repeats, model, results) for repeats, model in panels],
        columns,
        lettered=True,
    )
    drawn = (_borrowing(config, repeats[0], model, gains) for repeats, model in panels)
    if with_curves := [panel for panel in drawn if any(len(s.x) > 1 for s in panel.series)]:
        yield Figure(
            "borrowing",
            "The gain from the whole of the first-ranked source, and of all sources, against the "
            "target's own amount of data. Bands are paired 95% intervals.",
            with_curves,
            columns,
        )


def _equal_sizes(
    config: TransferConfig, repeats: Sequence[SourceChoice], model: str, results: Results
) -> Curves:
    """Chosen sources go by their roles, since each repeat chooses anew."""
    target = repeats[0].target
    title = f"{target}, {model}"
    if config.sources:
        shown = repeats[0].ranking[:_MOST_SOURCES]
        labels = [{source: f"{source} alone" for source in shown}] * len(repeats)
    else:
        roles = [f"{role} source alone" for role in ROLES]
        labels = [dict(zip(choice.pair, roles, strict=False)) for choice in repeats]
        if SOURCE_ONLY in config.strategies:
            names = (dict.fromkeys(one) for one in zip(*(c.pair for c in repeats), strict=False))
            named = (f"{role}: {' or '.join(one)}" for role, one in zip(ROLES, names, strict=False))
            title += f" ({'; '.join(named)})"
    points: dict[str, dict[int, list[float]]] = {}
    for attempt, result in results.items():
        treatment = attempt.treatment
        wanted = (treatment.target, treatment.model) == (target, model)
        if not wanted or treatment.strategy in BORROWING:
            continue
        source = labels[attempt.repeat].get(treatment.source)
        label = "the target's own" if treatment.strategy == OWN else source
        if label and not result.diverged:
            at_size = points.setdefault(label, {}).setdefault(attempt.loan.sessions, [])
            at_size.append(result.metrics()["accuracy"])
    series = [_curve(label, by_size, config.repeats > 1) for label, by_size in points.items()]
    return Curves(
        title, "Training sessions", learning_curves.axis_label("accuracy", config.k), series
    )


def _curve(label: str, by_size: dict[int, list[float]], band: bool) -> Series:
    sizes = sorted(by_size)
    mean, low, high = ([float(f(by_size[size])) for size in sizes] for f in (np.mean, min, max))
    return Series(label, sizes, mean, low, high) if band else Series(label, sizes, mean)


def _borrowing(config: TransferConfig, choice: SourceChoice, model: str, gains: Gains) -> Curves:
    target, first = choice.target, choice.ranking[0]
    labels = {
        first: "first-ranked source",
        name_of_all(list(choice.partition.usable)): "all sources",
    }
    points: dict[str, list[tuple[float, ...]]] = {}
    for treatment, gain in gains.items():
        wanted = treatment.strategy in BORROWING and treatment.source in labels
        if wanted and (treatment.target, treatment.model) == (target, model):
            own = len(choice.partition.splits[target].fraction(treatment.fraction))
            label = f"{treatment.strategy}, {labels[treatment.source]}"
            points.setdefault(label, []).append((own, gain.gain, gain.low, gain.high))
    series = []
    for label, some in points.items():
        sizes, middle, low, high = zip(*some, strict=True)
        series.append(Series(label, sizes, middle, low, high))
    title = f"{target}, {model} (first-ranked: {first})"
    return Curves(title, "The target's own sessions", f"Gain in top-{config.k} accuracy", series)
