"""Figure 7 of Paper A, and the gain from borrowing against the target's own size."""

from collections.abc import Iterator, Sequence

import numpy as np

from recsys_jax.report.result import Curves, Figure, Series
from recsys_jax.studies import learning_curves
from recsys_jax.studies.markets.transfer.choice import Choice
from recsys_jax.studies.markets.transfer.config import BORROWING, OWN, SOURCE_ONLY, TransferConfig
from recsys_jax.studies.markets.transfer.gains import Gains
from recsys_jax.studies.markets.transfer.plan import Attempt, name_of_all

_MOST_SOURCES = 6
_ROLES = ("similar", "dissimilar")


def figures(
    config: TransferConfig, choices: Sequence[Choice], attempts: Sequence[Attempt], gains: Gains
) -> Iterator[Figure]:
    models = list(dict.fromkeys(attempt.treatment.model for attempt in attempts))
    of_target = {target: [c for c in choices if c.target == target] for target in config.target}
    panels = [(of_target[target], model) for model in models for target in config.target]
    columns = min(3, len(config.target) if len(config.target) > 1 else len(models))
    band = " Bands span the repeats." if config.repeats > 1 else ""
    many = len(config.sources) > _MOST_SOURCES
    yield Figure(
        "figure7_transfer",
        "Accuracy on the target's validation sessions, trained on its own sessions or on as many "
        f"of a source's (Paper A, Figure 7).{band}"
        + f" The {_MOST_SOURCES} first-ranked sources are shown."
        * many,
        [_equal_sizes(config, repeats, model, attempts) for repeats, model in panels],
        columns,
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
    config: TransferConfig, repeats: Sequence[Choice], model: str, attempts: Sequence[Attempt]
) -> Curves:
    """Chosen sources go by their roles, since each repeat chooses anew."""
    target = repeats[0].target
    title = f"{target}, {model}"
    if config.sources:
        shown = repeats[0].ranking[:_MOST_SOURCES]
        labels = [{source: f"{source} alone" for source in shown}] * len(repeats)
    else:
        roles = [f"{role} source alone" for role in _ROLES]
        labels = [dict(zip(choice.pair, roles, strict=False)) for choice in repeats]
        if SOURCE_ONLY in config.strategies:
            names = (dict.fromkeys(one) for one in zip(*(c.pair for c in repeats), strict=False))
            named = (
                f"{role}: {' or '.join(one)}" for role, one in zip(_ROLES, names, strict=False)
            )
            title += f" ({'; '.join(named)})"
    points: dict[str, dict[int, list[float]]] = {}
    for attempt in attempts:
        treatment = attempt.treatment
        if (treatment.target, treatment.model) != (
            target,
            model,
        ) or treatment.strategy in BORROWING:
            continue
        source = labels[attempt.trial.repeat].get(treatment.source)
        label = "the target's own" if treatment.strategy == OWN else source
        if label and "accuracy" in attempt.outcome:
            at_size = points.setdefault(label, {}).setdefault(attempt.sessions, [])
            at_size.append(attempt.outcome["accuracy"])
    series = [_curve(label, by_size, config.repeats > 1) for label, by_size in points.items()]
    return Curves(
        title, "Training sessions", learning_curves.axis_label("accuracy", config.k), series
    )


def _curve(label: str, by_size: dict[int, list[float]], band: bool) -> Series:
    sizes = sorted(by_size)
    mean, low, high = ([float(f(by_size[size])) for size in sizes] for f in (np.mean, min, max))
    return Series(label, sizes, mean, low, high) if band else Series(label, sizes, mean)


def _borrowing(config: TransferConfig, choice: Choice, model: str, gains: Gains) -> Curves:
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
