"""The gains in tables and words. `figures` has the figures."""

from collections.abc import Iterator, Sequence
from typing import Any

from recsys_jax.datasets.session_data import SessionData
from recsys_jax.report.result import Presentation, Table
from recsys_jax.studies import learning_curves
from recsys_jax.studies.markets import similarity_measures
from recsys_jax.studies.markets.transfer import figures
from recsys_jax.studies.markets.transfer.analyse import Findings, source_rows
from recsys_jax.studies.markets.transfer.choice import PREDICTED_GAIN, SIZE, Choice
from recsys_jax.studies.markets.transfer.config import (
    BORROWING,
    FINE_TUNED,
    SOURCE_ONLY,
    TransferConfig,
)
from recsys_jax.studies.markets.transfer.gains import Gain, Gains
from recsys_jax.studies.markets.transfer.plan import Attempt, Treatment, name_of_all
from recsys_jax.studies.study import Analysis

_NOTES = (
    "predicted_gain is what pooling the whole source adds to markov_last, cross-validated within "
    "the target's training sessions. size is the source's number of sessions.",
    "A gain is over the same model on the target's own sessions. Its 95% interval is paired, from "
    "resampling validation sessions, and leaves out the luck of a network's training.",
    "Where many sources are tried, the best gain is a little flattered by having been picked, and "
    "one in twenty that make no difference seems to help or hurt.",
)


def present(
    config: TransferConfig, data: SessionData, analysis: Analysis[Findings]
) -> Presentation:
    (choices, attempts, gains, first_gains), models = analysis.findings, analysis.findings.models
    largest, firsts = _at_largest_fractions(gains), choices[:: config.repeats]
    answer, tables = [], []
    for first in firsts:
        judged = [row for row in analysis.summary["measures"] if row["target"] == first.target]
        tables += _tables(config, first, largest, judged)
        answer.append(_advice(first))
        for model in models:
            answer += _papers_test(first, model, first_gains, config.repeats)
            answer += _practical_test(first.target, model, largest, name_of_all(data.markets))
    notes = [note for name, note in similarity_measures.NOTES.items() if name in firsts[0].scores]
    tuned = {a.treatment.model for a in attempts if a.treatment.strategy == FINE_TUNED}
    if FINE_TUNED in config.strategies and (untuned := [m for m in models if m not in tuned]):
        notes.append(f"fine_tuned has a meaning only for networks, not for {', '.join(untuned)}.")
    return Presentation(
        title="Which market to borrow data from",
        answer=answer,
        data=[data.summary()],
        tables=tables,
        figures=list(figures.figures(config, choices, attempts, gains)),
        notes=[learning_curves.metric_notes(config.k)[0], *notes, *_NOTES],
        warnings=[_divergence(attempt) for attempt in attempts if "diverged" in attempt.outcome],
    )


def _at_largest_fractions(gains: Gains) -> dict[Treatment, Gain]:
    """A source's fractions are tried in rising order, so its last one stays."""
    return dict({treatment[:-1]: (treatment, gain) for treatment, gain in gains.items()}.values())


def _tables(
    config: TransferConfig, choice: Choice, gains: Gains, judged: Sequence[dict[str, Any]]
) -> list[Table]:
    target, several = choice.target, config.repeats > 1
    measured = [
        {"model": treatment.model, "strategy": treatment.strategy, "source": treatment.source}
        | ({"repeats": gain.repeats} if several else {})
        | {"fraction": f"{100 * treatment.fraction:.3g}%", "sessions": gain.sessions}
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
    return f"{gain.gain:+z.3f} ({gain.low:+z.3f} to {gain.high:+z.3f})"


def _advice(choice: Choice) -> str:
    first = choice.ranking[0]
    gain, overlap, size = (
        choice.scores[name][first]
        for name in (PREDICTED_GAIN, similarity_measures.OVERLAP.name, SIZE)
    )
    text = (
        f"For {choice.target}, {first} ranks first, with {size:,} sessions, {overlap:.0%} of the "
        f"target's items, and a predicted gain of {gain:+z.3f}."
    )
    return text if round(gain, 3) > 0 else f"{text} So no source is expected to help."


def _papers_test(choice: Choice, model: str, gains: Gains, repeats: int) -> Iterator[str]:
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
        agrees = "as" if round(near.accuracy, 3) > round(far.accuracy, 3) else "which is not what"
        yield (
            f"In {choice.target}{' (first repeat)' * (repeats > 1)}, {model} reaches "
            f"{near.own_accuracy:.3f} from {near.sessions:,} of the market's own sessions. As many "
            f"from the more similar {similar} give {near.accuracy:.3f}, and from the less similar "
            f"{dissimilar} {far.accuracy:.3f}, {agrees} the paper expects."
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


def _divergence(attempt: Attempt) -> str:
    target, source, strategy, model, fraction = attempt.treatment
    return (
        f"{model} diverged for {target} ({strategy}, source {source}) at fraction {fraction:g}, "
        f"repeat {attempt.trial.repeat}: {attempt.outcome['diverged']}. Try a lower "
        "--learning_rate."
    )
