"""Each way of using a source's sessions, beside the target's own, once the sources are chosen."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from recsys_jax.datasets.checks import validation_warnings
from recsys_jax.datasets.session_data import ALL_MARKETS, SessionData
from recsys_jax.errors import listed
from recsys_jax.runs.cell import Cell
from recsys_jax.runs.cell_store import Outcome
from recsys_jax.runs.runner import Run
from recsys_jax.studies import session_cells, session_inputs
from recsys_jax.studies.markets.transfer.choice import (
    DISSIMILAR_BELOW,
    SIMILAR_ABOVE,
    SIZE,
    Choice,
    choose,
)
from recsys_jax.studies.markets.transfer.config import (
    BORROWING,
    FINE_TUNED,
    OWN,
    POOLED,
    SOURCE_ONLY,
    TransferConfig,
)


class Treatment(NamedTuple):
    """What is tried, in each repeat. For `own`, the source is the target."""

    target: str
    source: str
    strategy: str
    model: str
    fraction: float

    @property
    def baseline(self) -> "Treatment":
        return self._replace(source=self.target, strategy=OWN)


@dataclasses.dataclass(frozen=True, eq=False)
class Attempt:
    treatment: Treatment
    choice: Choice
    trial: session_cells.Trial
    borrowed: np.ndarray  # The source's sessions, wherever they are trained on.
    outcome: Outcome = dataclasses.field(default_factory=dict)  # Filled in by `analyse`.

    @property
    def sessions(self) -> int:
        before = len(self.borrowed) if self.treatment.strategy == FINE_TUNED else 0
        return before + len(self.trial.training)


def name_of_all(markets: Sequence[str]) -> str:
    """What stands as the source when all are used together."""
    return "all sources" if ALL_MARKETS in markets else ALL_MARKETS


def plan(config: TransferConfig, data: SessionData, run: Run) -> dict[Attempt, Cell]:
    """Every attempt comes with the `own` attempt of its fraction, whatever the strategies."""
    session_inputs.announce(config, data, run)
    corpus = session_cells.Corpus(data)
    choices = choose(corpus, config, run)
    for choice in choices:
        _announce(config, choice, run)
    cells = {
        a: session_cells.fit_cell(corpus, config, learner, np.sort(a.borrowed), a.trial.repeat)
        if a.treatment.strategy == FINE_TUNED
        else a.trial.cell()
        for choice in choices
        for learner in session_cells.learners_of(config.models, (), corpus.items)
        for a in _attempts(corpus, config, choice, learner)
    }
    session_cells.suggest_counts(cells.values(), run)
    # Fine-tuning waits for its source's network, which is trained beside all the rest.
    for attempt, outcome in zip(list(cells), run.compute(list(cells.values())), strict=True):
        if attempt.treatment.strategy == FINE_TUNED and "diverged" not in outcome:
            start = session_cells.fitted_arrays(outcome)
            cells[attempt] = dataclasses.replace(attempt.trial, start=start).cell()
    return cells


def sources_alone(config: TransferConfig, choice: Choice) -> list[str]:
    return choice.ranking if config.sources else choice.pair


def _attempts(
    corpus: session_cells.Corpus,
    config: TransferConfig,
    choice: Choice,
    learner: session_cells.Learner,
) -> list[Attempt]:
    target, partition = choice.target, choice.partition
    split = partition.splits[target]

    def attempt(source: str, strategy: str, fraction: float, borrowed: np.ndarray) -> Attempt:
        own = split.fraction(fraction)
        parts = {SOURCE_ONLY: [borrowed], POOLED: [own, borrowed]}.get(strategy, [own])
        trial = session_cells.Trial(
            corpus=corpus,
            config=config,
            learner=learner,
            market=target,
            repeat=partition.repeat,
            training=np.concatenate(parts),
            validation=split.validation,
            watchable=len(own) if strategy == POOLED else None,
        )
        return Attempt(
            Treatment(target, source, strategy, learner.model.name, fraction),
            choice,
            trial,
            borrowed,
        )

    planned = [
        attempt(
            source, SOURCE_ONLY, fraction, partition.usable[source][: len(split.fraction(fraction))]
        )
        for source in sources_alone(config, choice)
        for fraction in _at_equal_sizes(
            choice, source, config.fractions_for(SOURCE_ONLY, learner.model)
        )
    ]
    planned += [
        attempt(source, strategy, fraction, borrowed)
        for strategy in BORROWING
        for source, borrowed in _whole_sources(config, choice, corpus.data.markets)
        for fraction in config.fractions_for(strategy, learner.model)
    ]
    fractions = {
        *config.fractions_for(OWN, learner.model),
        *(a.treatment.fraction for a in planned),
    }
    return [attempt(target, OWN, f, split.training[:0]) for f in sorted(fractions)] + planned


def _at_equal_sizes(choice: Choice, source: str, fractions: Sequence[float]) -> list[float]:
    """The fractions that the source can fill. If there is none, the one that it fills exactly."""
    split, size = choice.partition.splits[choice.target], len(choice.partition.usable[source])
    filled = [fraction for fraction in fractions if len(split.fraction(fraction)) <= size]
    return [size / len(split.training)] if fractions and not filled else filled


def _whole_sources(
    config: TransferConfig, choice: Choice, markets: Sequence[str]
) -> Iterator[tuple[str, np.ndarray]]:
    ranking, alone = choice.ranking, sources_alone(config, choice)
    for source in ranking:
        if source in alone or source == ranking[0]:
            yield source, choice.partition.usable[source]
    if len(ranking) > 1:
        yield name_of_all(markets), choice.partition.together(sorted(ranking))


def _announce(config: TransferConfig, choice: Choice, run: Run) -> None:
    target, split = choice.target, choice.partition.splits[choice.target]
    run.warn(*validation_warnings(target, len(split.validation)))
    if not choice.partition.repeat:
        run.say(f"For {target}, the first-ranked source is {choice.ranking[0]}.")
    if SOURCE_ONLY not in config.strategies:
        return
    if not config.sources and not choice.thresholds_met:
        ends = zip(("nearest", "farthest"), choice.pair, strict=False)
        taken = " and ".join(
            f"the {end} ({s}, {choice.scores[choice.measure][s]:.2f})" for end, s in ends
        )
        verdict = "need --centroid" if choice.thresholds_met is None else "were not met"
        run.warn(
            f"For {target}, the paper's thresholds (above {SIMILAR_ABOVE} and below "
            f"{DISSIMILAR_BELOW}) {verdict}, so the test takes {taken} by {choice.measure}."
        )
    largest = len(split.fraction(config.all_fractions[-1]))
    sizes = {source: choice.scores[SIZE][source] for source in sources_alone(config, choice)}
    if short := [
        f"{source} ({sizes[source]:,})" for source in sorted(sizes) if sizes[source] < largest
    ]:
        run.warn(
            f"These sources have fewer sessions than the {largest:,} of {target}, so their "
            f"source_only curves stop early: {listed(short)}."
        )
