"""Gains over the target's own model, with paired intervals, and how well they were foreseen."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from recsys_jax.datasets.session_data import market_key
from recsys_jax.seeds import generator
from recsys_jax.studies import resampling
from recsys_jax.studies.markets.transfer.choice import Choice
from recsys_jax.studies.markets.transfer.config import BORROWING, OWN, SOURCE_ONLY
from recsys_jax.studies.markets.transfer.plan import Attempt, Treatment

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


def paired_gains(attempts: Sequence[Attempt], seed: int) -> dict[Treatment, Gain]:
    """Of each treatment but `own`. An attempt counts if neither it nor its baseline diverged."""
    scored = {(a.treatment, a.trial.repeat): a for a in attempts if "hits" in a.outcome}
    pairs: dict[Treatment, list[tuple[Attempt, Attempt]]] = {}
    for (treatment, repeat), attempt in scored.items():
        if treatment.strategy != OWN and (own := scored.get((treatment.baseline, repeat))):
            pairs.setdefault(treatment, []).append((attempt, own))
    # Treatments that were tried in the same repeats share their sessions, and so their resamples.
    batches: dict[tuple[Any, ...], list[Treatment]] = {}
    for treatment, tried in pairs.items():
        batches.setdefault((treatment.target, *(a.trial.repeat for a, _ in tried)), []).append(
            treatment
        )
    found: dict[Treatment, Gain] = {}
    for treatments in batches.values():
        rng = generator("gains", seed, market_key(treatments[0].target))
        found.update(zip(treatments, _gains([pairs[s] for s in treatments], rng), strict=True))
    return {treatment: found[treatment] for treatment in pairs}


def _gains(
    batch: Sequence[Sequence[tuple[Attempt, Attempt]]], rng: np.random.Generator
) -> Iterator[Gain]:
    """A session that several repeats validate on is one session, and is resampled as one."""
    tried = [attempt.trial for attempt, _ in batch[0]]
    validation = np.concatenate([trial.validation for trial in tried])
    session = np.unique(validation, return_inverse=True)[1]
    targets = np.bincount(session, tried[0].corpus.data.sessions.lengths[validation] - 1)

    def hits(attempts: Sequence[Attempt]) -> np.ndarray:
        return np.bincount(session, np.concatenate([a.outcome["hits"] for a in attempts]))

    own = np.array([hits([baseline for _, baseline in pairs]) for pairs in batch])
    gained = np.array([hits([attempt for attempt, _ in pairs]) for pairs in batch]) - own
    intervals = resampling.interval(resampling.resampled_accuracies(gained, targets, rng)).T
    for pairs, before, more, ends in zip(batch, own, gained, intervals, strict=True):
        shares = np.array([before.sum(), (before + more).sum(), more.sum()]) / targets.sum()
        yield Gain(len(pairs), pairs[0][0].sessions, *shares.tolist(), *ends.tolist())


def judge_measures(
    choices: Sequence[Choice], by_repeat: Sequence[Gains], model: str, fraction: float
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


def _judged(choice: Choice, measure: str, gains: Mapping[str, float]) -> tuple[str, float, float]:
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
