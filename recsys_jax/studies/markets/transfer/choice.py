"""Ranks and chooses a target's sources, before any is tried and without its validation sessions."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from recsys_jax.datasets.session_data import SessionData
from recsys_jax.datasets.sessions import Sessions
from recsys_jax.monitor import UNMONITORED, Monitor
from recsys_jax.nextitem.evaluation import Questions, evaluate
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.protocol import FitInputs
from recsys_jax.nextitem.splits import Split, random_split
from recsys_jax.runs.cell import Cell, Outcome
from recsys_jax.runs.runner import Run
from recsys_jax.seeds import digest
from recsys_jax.studies.claims.paper_a import DISSIMILAR_BELOW, SIMILAR_ABOVE
from recsys_jax.studies.markets import inputs, measures
from recsys_jax.studies.markets.measures import CENTROID, FREQUENCY, OVERLAP
from recsys_jax.studies.markets.transfer.config import Markets, TransferConfig, sources_of

PREDICTED_GAIN, SIZE = "predicted_gain", "size"
FOLDS = 10
ENOUGH_PREDICTIONS = 50_000  # No further fold is scored after these.


@dataclasses.dataclass(frozen=True, eq=False)
class Partition:
    """Indices of the data's sessions, shuffled, so that every prefix is a random sample.

    A target gives only its training sessions, also when it is another target's source.
    """

    repeat: int
    splits: dict[str, Split]  # By target.
    usable: dict[str, np.ndarray]  # By market.

    @classmethod
    def of(cls, markets: Markets, config: TransferConfig, repeat: int) -> "Partition":
        data, share, seed = markets.data, config.validation_share, config.seed
        usable = {market: inputs.shuffled(data, market, seed, repeat) for market in data.markets}
        drawn = {
            target: Split(usable[target], usable[target][:0])
            if target in markets.unmeasured
            else random_split(data, target, share, seed, repeat)
            for target in config.target
        }
        usable |= {target: split.training for target, split in drawn.items()}
        # One market's export may repeat another's orders.
        asked = data.originals[np.concatenate([split.validation for split in drawn.values()])]
        usable = {name: own[~np.isin(data.originals[own], asked)] for name, own in usable.items()}
        return cls(repeat, drawn, usable)

    def together(self, markets: Iterable[str]) -> np.ndarray:
        return np.concatenate([self.usable[market] for market in markets])


@dataclasses.dataclass(frozen=True, eq=False)
class SourceChoice:
    """For one target in one repeat. Another repeat has other training sessions, and its own."""

    target: str
    partition: Partition
    scores: Mapping[str, Mapping[str, float]]  # By measure, then by source. Higher is better.

    def ranked_by(self, measure: str) -> list[str]:
        """Best first. Among equals, the larger source."""
        score, size = self.scores[measure], self.scores[SIZE]
        return sorted(score, key=lambda source: (-score[source], -size[source], source))

    @property
    def ranking(self) -> list[str]:
        return self.ranked_by(PREDICTED_GAIN)

    @property
    def measure(self) -> str:
        """What tells a similar source from a dissimilar one."""
        return CENTROID if CENTROID in self.scores else FREQUENCY.name

    @property
    def pair(self) -> list[str]:
        """The paper's B and C: the nearest and, if there is another, the farthest source.

        Noise alone makes a small source look far. So the farthest needs half as many sessions as
        the target, or as the second largest source if that is fewer.
        """
        size, ranked = self.scores[SIZE], self.ranked_by(self.measure)
        related = [source for source in ranked if self.scores[OVERLAP.name][source]] or ranked
        largest = sorted(size[source] for source in related)[-2:]
        least = min(len(self.partition.usable[self.target]), *largest) / 2
        nearest = next(s for s in related if size[s] >= min(least, measures.LARGE_ENOUGH))
        return [nearest, *[s for s in related if size[s] >= least and s != nearest][-1:]]

    @property
    def thresholds_met(self) -> bool | None:
        """None without the centroid, for which the paper sets them."""
        if self.measure != CENTROID:
            return None
        nearest, farthest = (self.scores[CENTROID][self.pair[end]] for end in (0, -1))
        return nearest > SIMILAR_ABOVE and farthest < DISSIMILAR_BELOW


def choose(given: Markets, config: TransferConfig, run: Run) -> list[SourceChoice]:
    """For each target, each repeat's."""
    data = given.data
    markets, fingerprint = data.markets, data.fingerprint()
    partitions = [Partition.of(given, config, repeat) for repeat in range(config.repeats)]
    tables: Sequence[np.ndarray | None] = [None] * config.repeats
    if config.centroid:
        training = [partition.together(markets) for partition in partitions]
        tables = inputs.embeddings(data, config, training, run)
    run.say("Ranking the sources.")
    planned = [(target, partition) for target in config.target for partition in partitions]
    outcomes = run.compute(
        [
            _cell(data, fingerprint, config, target, one, tables[one.repeat])
            for target, one in planned
        ]
    )
    return [
        SourceChoice(target, partition, outcome["scores"])
        for (target, partition), outcome in zip(planned, outcomes, strict=True)
    ]


def _cell(
    data: SessionData,
    fingerprint: str,
    config: TransferConfig,
    target: str,
    partition: Partition,
    table: np.ndarray | None,
) -> Cell:
    names = [target, *sources_of(target, config, data.markets)]
    usable = {name: partition.usable[name] for name in names}
    split = partition.splits[target]
    used = len(split.fraction(config.all_fractions[-1] if len(split.validation) else 1))
    identity = {"cell": "choice", "data": fingerprint, "markets": names, "k": config.k}
    identity |= {"sessions": digest(*usable.values(), used), "embedding": digest(table)}
    compute = functools.partial(_scores, data, usable, used, config.k, table)
    return Cell(identity, compute, on_host=True)


def _scores(
    data: SessionData,
    usable: Mapping[str, np.ndarray],
    used: int,
    k: int,
    table: np.ndarray | None,
    monitor: Monitor,
) -> Outcome:
    """Each measure of each source. The first market of `usable` is the target."""
    sessions = data.sessions
    (target, *names), (own, *sources) = usable, map(sessions.take, usable.values())
    originals = data.originals[usable[target]]
    # A source that repeats the target's orders would seem to foresee them.
    lent = [usable[name][~np.isin(data.originals[usable[name]], originals)] for name in names]
    gains = predicted_gains(own, used, [*map(sessions.take, lent)], k, monitor, originals)
    scores = {PREDICTED_GAIN: gains}
    # Without resamples, all sessions are cheap to count, and the overlap is then exact.
    whole = [dataclasses.replace(m, sample_size=len(sessions)) for m in measures.WITHOUT_TRAINING]
    for measure in whole if table is None else [measures.centroid(table), *whole]:
        scores[measure.name] = measures.similarities(measure, own, sources)
    scores[SIZE] = np.array([len(source) for source in sources])
    return {"scores": {m: dict(zip(names, v.tolist(), strict=True)) for m, v in scores.items()}}


def predicted_gains(
    training: Sessions,
    used: int,
    sources: Sequence[Sessions],
    k: int,
    monitor: Monitor = UNMONITORED,
    originals: np.ndarray | None = None,
) -> np.ndarray:
    """For each source, the gain in top-k accuracy over the first `used` training sessions alone.

    It cross-validates `markov_last` on pooled counts, within the target's training sessions. That
    takes seconds, and weighs a source's size, range and habits together, in the unit that matters.
    It was preferred to size and to three smoother scores on Online Retail, e-shop, Amazon-M2 and
    the simulated markets, so those are no independent test of it.
    """
    catalogue = np.unique(training.items)
    # Items that the target does not sell are never asked about nor recommended: one id does.
    training, *sources = (_renumbered(sessions, catalogue) for sessions in (training, *sources))
    allowed = np.arange(len(catalogue) + 1) < len(catalogue)
    group = np.arange(len(training))
    if originals is not None:  # Copies share a fold.
        _, first, group = np.unique(originals, return_index=True, return_inverse=True)
        group = np.argsort(np.argsort(first))[group]
    folds = min(FOLDS, int(group.max()) + 1)
    fold_of = group % folds
    hits, predictions = np.zeros(1 + len(sources)), 0
    for fold in range(folds):
        held_out = training.take(np.flatnonzero(fold_of == fold))
        own = training.take(np.flatnonzero(fold_of[:used] != fold))
        for index, parts in enumerate([[own], *([own, source] for source in sources)]):
            monitor.update((fold + index / len(hits)) / folds)
            hits[index] += _hits(Sessions.concatenate(parts), held_out, allowed, k)
        predictions += held_out.target_count
        if predictions >= ENOUGH_PREDICTIONS:
            break
    return (hits[1:] - hits[0]) / predictions


def _renumbered(sessions: Sessions, catalogue: np.ndarray) -> Sessions:
    number = np.full(sessions.items.max(initial=catalogue[-1]) + 1, len(catalogue), np.int32)
    number[catalogue] = np.arange(len(catalogue))
    return Sessions(number[sessions.items], sessions.offsets)


def _hits(counted: Sessions, held_out: Sessions, allowed: np.ndarray, k: int) -> int:
    if not len(counted):
        return 0
    scorer = MODELS["markov_last"].fit(FitInputs(sessions=counted, catalogue_size=len(allowed)))
    ranks = evaluate(scorer, Questions.of(held_out), allowed.astype(int), [k]).ranks
    return int(np.isfinite(ranks).sum())
