"""Times the studies' own LSTM trainer, and exact ranking with what it trained."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from recsys_jax import devices
from recsys_jax.benchmarks.timing import Rate, rate_of
from recsys_jax.datasets.sessions import Sessions
from recsys_jax.engines import Engine
from recsys_jax.errors import DivergedError
from recsys_jax.nextitem.carts import Carts
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.protocol import FitInputs
from recsys_jax.nextitem.settings import ModelSettings

K, BATCH = 4, 64
_VALIDATION, _FITS_A_DEVICE = 4_000, 10


@dataclasses.dataclass(frozen=True)
class Work:
    training: Sessions
    validation: Sessions
    items: int
    epochs: int  # In a round.
    rounds: int

    @classmethod
    def of(cls, sessions: Sessions, items: int, steps: int, rounds: int) -> "Work":
        """A round has about `steps` steps, over several epochs if the sessions are few."""
        order = np.random.default_rng(0).permutation(len(sessions))
        held_out, rest = np.split(order, [min(_VALIDATION, len(order) // 5)])
        training = sessions.take(rest[: steps * BATCH])
        epochs = max(1, round(steps * BATCH / len(training)))
        return cls(training, sessions.take(held_out), items, epochs, rounds)

    @property
    def targets(self) -> int:
        """Of one fit in one round."""
        return self.epochs * self.training.target_count


class Arrangement(NamedTuple):
    threads: int = 1
    group: int = 1  # The fits that a thread trains under one `vmap`.

    @classmethod
    def of_a_study(cls, engine: Engine) -> "Arrangement":
        import jax

        if engine.name == "cpu":
            return cls(threads=devices.cpu_cores())
        return cls(group=_FITS_A_DEVICE * jax.local_device_count())


def time_training(
    work: Work, loss: str, engine: Engine, arrangement: Arrangement
) -> tuple[Rate, Any]:
    """Targets a second over all fits, from their first weights on; and one fit's scorer."""
    import jax

    from recsys_jax.nextitem.trainer import fitting

    model = MODELS["lstm"]
    assert model.job
    training = FitInputs(
        sessions=work.training,
        catalogue_size=work.items,
        settings=model.settings_from(ModelSettings(epochs=work.epochs)),
        loss=loss,
        engine=engine,
    )
    jobs = [model.job(training)] * arrangement.group
    scorers: dict[int, Any] = {}

    def fit() -> None:
        scorers.update(fitting.fit_together(jobs, jax.local_devices()))

    rate = rate_of(fit, len(jobs) * work.targets, work.rounds, arrangement.threads)
    for scorer in scorers.values():
        if isinstance(scorer, DivergedError):  # It ended early, so the rate is too high.
            raise scorer
    return rate, scorers[0]


def time_ranking(work: Work, scorer: Any, threads: int) -> Rate:
    """Carts a second, from their features to their best items."""
    features = scorer.features(Carts.before_targets(work.validation))
    rank = functools.partial(scorer.rank_features, features, K + 1, np.ones(work.items, bool))
    return rate_of(rank, len(features), work.rounds, threads)


def accuracy(work: Work, scorer: Any) -> float:
    from recsys_jax.nextitem import evaluation

    questions = evaluation.Questions.of(work.validation)
    return evaluation.evaluate(scorer, questions, np.ones(work.items, int), [K]).metrics[0][
        "accuracy"
    ]
