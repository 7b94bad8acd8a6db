"""Ranks and chooses a target's sources, before any is tried and without its validation sessions."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from recsys_jax.datasets.session_data import SessionData
from recsys_jax.monitor import Monitor
from recsys_jax.nextitem.splits import Split
from recsys_jax.runs.cell import Cell
from recsys_jax.runs.cell_store import Outcome
from recsys_jax.runs.runner import Run
from recsys_jax.seeds import digest
from recsys_jax.studies import catalogues
from recsys_jax.studies.markets import centroid_network, similarity_measures
from recsys_jax.studies.markets.similarity_measures import CENTROID, FREQUENCY, OVERLAP
from recsys_jax.studies.markets.transfer import pooling
from recsys_jax.studies.markets.transfer.config import TransferConfig, sources_of
from recsys_jax.studies.session_cells import Corpus

SIMILAR_ABOVE, DISSIMILAR_BELOW = 0.85, 0.65
PREDICTED_GAIN, SIZE = "predicted_gain", "size"


@dataclasses.dataclass(frozen=True, eq=False)
class Partition:
    """Indices of the data's sessions, shuffled, so that every prefix is a random sample.

    A target gives only its training sessions, also when it is another target's source.
    """

    repeat: int
    splits: dict[str, Split]  # By target.
    usable: dict[str, np.ndarray]  # By market.

    @classmethod
    def of(cls, data: SessionData, config: TransferConfig, repeat: int) -> "Partition":
        splits = {
            target: catalogues.split(data, target, config.validation_share, config.seed, repeat)
            for target in config.target
        }
        usable = {
            market: catalogues.shuffled(data, market, config.seed, repeat)
            for market in data.markets
        }
        return cls(
            repeat, splits, usable | {name: split.training for name, split in splits.items()}
        )

    def together(self, markets: Iterable[str]) -> np.ndarray:
        return np.concatenate([self.usable[market] for market in markets])


@dataclasses.dataclass(frozen=True, eq=False)
class Choice:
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
        nearest = next(
            s for s in related if size[s] >= min(least, similarity_measures.LARGE_ENOUGH)
        )
        return [nearest, *[s for s in related if size[s] >= least and s != nearest][-1:]]

    @property
    def thresholds_met(self) -> bool | None:
        """None without the centroid, for which the paper sets them."""
        if self.measure != CENTROID:
            return None
        nearest, farthest = (self.scores[CENTROID][self.pair[end]] for end in (0, -1))
        return nearest > SIMILAR_ABOVE and farthest < DISSIMILAR_BELOW


def choose(corpus: Corpus, config: TransferConfig, run: Run) -> list[Choice]:
    """For each target, each repeat's."""
    markets = corpus.data.markets
    partitions = [Partition.of(corpus.data, config, repeat) for repeat in range(config.repeats)]
    tables: Sequence[np.ndarray | None] = [None] * config.repeats
    if config.centroid:
        training = [partition.together(markets) for partition in partitions]
        tables = centroid_network.embeddings(corpus, config, training, run)
    run.say("Ranking the sources.")
    planned = [(target, partition) for target in config.target for partition in partitions]
    outcomes = run.compute(
        [_cell(corpus, config, target, one, tables[one.repeat]) for target, one in planned]
    )
    return [
        Choice(target, partition, outcome["scores"])
        for (target, partition), outcome in zip(planned, outcomes, strict=True)
    ]


def _cell(
    corpus: Corpus,
    config: TransferConfig,
    target: str,
    partition: Partition,
    table: np.ndarray | None,
) -> Cell:
    names = sources_of(target, config, corpus.data.markets)
    used = len(partition.splits[target].fraction(config.all_fractions[-1]))

    def compute(monitor: Monitor) -> Outcome:
        own, *sources = (
            corpus.data.sessions.take(partition.usable[name]) for name in (target, *names)
        )
        scores = {PREDICTED_GAIN: pooling.predicted_gains(own, used, sources, config.k, monitor)}
        # Without resamples, all sessions are cheap to count, and the overlap is then exact.
        whole = [
            dataclasses.replace(m, sample_size=len(corpus.data.sessions))
            for m in similarity_measures.WITHOUT_TRAINING
        ]
        for measure in whole if table is None else [similarity_measures.centroid(table), *whole]:
            scores[measure.name] = similarity_measures.similarities(measure, own, sources)
        scores[SIZE] = np.array([len(source) for source in sources])
        return {"scores": {m: dict(zip(names, v.tolist(), strict=True)) for m, v in scores.items()}}

    identity = {"cell": "choice", "data": corpus.fingerprint, "sources": names, "k": config.k}
    sessions = digest(*(partition.usable[name] for name in (target, *names)), used)
    return Cell(identity | {"sessions": sessions, "embedding": digest(table)}, compute)
