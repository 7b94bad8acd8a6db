"""Each way of using a source's sessions, beside the target's own, once the sources are chosen."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from recsys_jax.datasets.checks import validation_warnings
from recsys_jax.datasets.session_data import ALL_MARKETS
from recsys_jax.errors import listed
from recsys_jax.runs.runner import Run
from recsys_jax.studies import session_inputs
from recsys_jax.studies.fits import FitTask, Learner
from recsys_jax.studies.held_out import FitResult, HeldOut
from recsys_jax.studies.markets.borrowing import BORROWING, OWN, SOURCE_ONLY, Loan, fit_loans
from recsys_jax.studies.markets.transfer.choice import (
    DISSIMILAR_BELOW,
    SIMILAR_ABOVE,
    SIZE,
    SourceChoice,
    choose,
)
from recsys_jax.studies.markets.transfer.config import Markets, TransferConfig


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
    choice: SourceChoice
    loan: Loan

    @property
    def repeat(self) -> int:
        return self.choice.partition.repeat


Results = Mapping[Attempt, FitResult]


def name_of_all(markets: Sequence[str]) -> str:
    """What stands as the source when all are used together."""
    return "all sources" if ALL_MARKETS in markets else ALL_MARKETS


def measure(config: TransferConfig, markets: Markets, run: Run) -> dict[str, Any]:
    """Every attempt comes with the `own` attempt of its fraction, whatever the strategies."""
    data, attempts = markets.data, []
    session_inputs.announce(config, data, run)
    learners = session_inputs.learners_of(config, config.models, len(data.vocabulary))
    choices = choose(markets, config, run)
    for choice in (one for one in choices if one.target not in markets.unmeasured):
        _announce(config, choice, run)
        validation = choice.partition.splits[choice.target].validation
        test = HeldOut(data, validation, (config.k,), own_metrics=config.metrics)
        attempts += [one for each in learners for one in _attempts(config, choice, each, test)]
    results = fit_loans([one.loan for one in attempts], config.seed, run)
    return {"choices": choices, "results": dict(zip(attempts, results, strict=True))}


def sources_alone(config: TransferConfig, choice: SourceChoice) -> list[str]:
    return choice.ranking if config.sources else choice.pair


def _attempts(
    config: TransferConfig, choice: SourceChoice, learner: Learner, test: HeldOut
) -> list[Attempt]:
    target, partition = choice.target, choice.partition
    split = partition.splits[target]

    def attempt(source: str, strategy: str, fraction: float, borrowed: np.ndarray) -> Attempt:
        own = FitTask(
            learner=learner,
            data=test.data,
            training=split.fraction(fraction),
            seed=config.seed,
            market=target,
            repeat=partition.repeat,
            test=test,
        )
        treatment = Treatment(target, source, strategy, learner.model.name, fraction)
        return Attempt(treatment, choice, Loan.of(strategy, own, borrowed))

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
        for source, borrowed in _whole_sources(config, choice, test.data.markets)
        for fraction in config.fractions_for(strategy, learner.model)
    ]
    fractions = {
        *config.fractions_for(OWN, learner.model),
        *(a.treatment.fraction for a in planned),
    }
    return [attempt(target, OWN, f, split.training[:0]) for f in sorted(fractions)] + planned


def _at_equal_sizes(choice: SourceChoice, source: str, fractions: Sequence[float]) -> list[float]:
    """The fractions that the source can fill. If there is none, the one that it fills exactly."""
    split, size = choice.partition.splits[choice.target], len(choice.partition.usable[source])
    filled = [fraction for fraction in fractions if len(split.fraction(fraction)) <= size]
    return [size / len(split.training)] if fractions and not filled else filled


def _whole_sources(
    config: TransferConfig, choice: SourceChoice, markets: Sequence[str]
) -> Iterator[tuple[str, np.ndarray]]:
    ranking, alone = choice.ranking, sources_alone(config, choice)
    for source in ranking:
        if source in alone or source == ranking[0]:
            yield source, choice.partition.usable[source]
    if len(ranking) > 1:
        yield name_of_all(markets), choice.partition.together(sorted(ranking))


def _announce(config: TransferConfig, choice: SourceChoice, run: Run) -> None:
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
