"""The settings of a factorisation, whose defaults are Paper B's, and the memory that they need."""

import dataclasses
from typing import NamedTuple

from recsys_jax import devices
from recsys_jax.engines import EngineChoice
from recsys_jax.options import option

METHODS = ("fixed", "lre", "dssa", "idbd", "smd", "auto")
PAPER_BETAS = tuple(thousandths / 1000 for thousandths in range(10, 101, 5))
PAPER_REDUCTION = 0.4


class Lane(NamedTuple):
    """One model's settings."""

    penalty: float
    alpha: float
    beta: float  # The rate of the first epoch.
    pace: float = 1.0  # Multiplies the rates of `auto`, which reads neither alpha nor beta.


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingOptions(EngineChoice):
    biases: bool = option(False, "Learn a bias for each user and item. The paper has none.")
    stop_tolerance: float = option(
        0.001, "Stop when held-out RMSE exceeds its best by more than this.", at_least=0
    )
    max_epochs: int = option(200, "Stop after this many epochs.", at_least=1, at_most=100_000)
    seed: int = option(0, "Decides the folds, the order and the initial factors.", at_least=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FactorOptions(TrainingOptions):
    factors: int = option(10, "Latent factors for each user and item.", at_least=1, at_most=256)
    regularization: float = option(0.015, "The weight penalty, lambda.", at_least=0, at_most=100)
    alpha: float = option(0.01, "The fixed learning rate.", above=0, at_most=10)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SweepOptions(FactorOptions):
    betas: tuple[float, ...] = option(
        PAPER_BETAS, "The learning rates to try in the first epoch.", above=0
    )
    folds: int = option(5, "Folds of cross-validation.", at_least=2, at_most=100)
    repeats: int = option(
        1, "Runs with the seeds from --seed on, for each figure's spread.", at_least=1, at_most=100
    )

    def lane(self, beta: float) -> Lane:
        return Lane(self.regularization, self.alpha, beta)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictionOptions(SweepOptions):
    reduction: float = option(
        PAPER_REDUCTION, "The share of the epochs that beta should save.", above=0, below=1
    )


_WORD_BYTES = 4
# Besides the loaded data: the shuffled copy and one fold's working arrays.
_BYTES_A_RATING = 40
# Each fold has its own copy of the ratings, which whole batches about double.
_BYTES_A_RATING_AND_FOLD = {"cpu": 12, "portable": 24}
# Restoring a checkpoint, or dropping lanes, holds the tables twice.
_TABLE_COPIES = 2
# The GPU's kernel reads one more copy, in a layout of its own, and writes another.
_TABLE_COPIES_WITH_KERNEL = 3.25
# Tables this large miss every cache, so on a CPU wider groups would save little time.
_CPU_TABLE_BYTES = 3e9
# Whole vectors. Any other number of lanes is slower than the next of these.
_CPU_WIDTHS = (1, 4, 8, 16)


class Footprint(NamedTuple):
    """In bytes."""

    ratings: float
    lane: float

    def total(self, lanes: int) -> float:
        return self.ratings + _TABLE_COPIES * lanes * self.lane


def footprint(
    ratings: int, rows: int, folds: int, arrays: int, options: FactorOptions
) -> Footprint:
    """`rows` counts users and items, and `arrays` the numbers that the rule keeps for a weight."""
    per_fold = _BYTES_A_RATING_AND_FOLD[options.chosen_engine().name]
    weights = rows * (options.factors + options.biases)
    return Footprint(
        (_BYTES_A_RATING + per_fold * folds) * ratings, _WORD_BYTES * weights * arrays * folds
    )


def lane_groups(lanes: int, needs: Footprint, engine: str) -> list[int]:
    """How many lanes train together, group after group."""
    copies = _TABLE_COPIES if engine == "cpu" else _TABLE_COPIES_WITH_KERNEL
    room = (0.8 * devices.memory_bytes() - needs.ratings) / copies
    if engine == "cpu":
        fitting = min(room, _CPU_TABLE_BYTES) / needs.lane
        return _split(lanes, max(width for width in _CPU_WIDTHS if width <= max(fitting, 1)))
    return _split(lanes, max(1, int(room / needs.lane)))


def cpu_groups(lanes: int) -> list[int]:
    return _split(lanes, _CPU_WIDTHS[-1])


def cpu_width(lanes: int) -> int:
    """The lanes that a CPU computes for a group of so many."""
    return min(width for width in _CPU_WIDTHS if width >= lanes)


def _split(lanes: int, most: int) -> list[int]:
    return [min(most, lanes - done) for done in range(0, lanes, most)]
