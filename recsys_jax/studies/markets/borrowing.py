"""How one market learns from others' sessions: what `transfer` measures, and `train` saves."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recsys_jax.datasets.session_data import SessionData
from recsys_jax.errors import InputError, listed
from recsys_jax.nextitem.protocol import Model
from recsys_jax.runs.runner import Run
from recsys_jax.studies import session_inputs
from recsys_jax.studies.fits import FitTask, fit_many
from recsys_jax.studies.held_out import FitResult
from recsys_jax.studies.markets import inputs

OWN = "own"
SOURCE_ONLY = "source_only"
POOLED = "pooled"
FINE_TUNED = "fine_tuned"
STRATEGIES: tuple[str, ...] = (OWN, SOURCE_ONLY, POOLED, FINE_TUNED)
BORROWING = (POOLED, FINE_TUNED)
ABOUT = (
    "on the target alone, on as many sessions of a source alone, on both together, or on the "
    "source and then the target"
)


class Loan(NamedTuple):
    """A fit for one market."""

    strategy: str
    task: FitTask
    borrowed: np.ndarray  # The sources' sessions, wherever they are trained on.

    @classmethod
    def of(cls, strategy: str, own: FitTask, borrowed: np.ndarray) -> "Loan":
        """`own` is the fit on the target alone, with the study's seed. Both parts are shuffled."""
        parts = {SOURCE_ONLY: [borrowed], POOLED: [own.training, borrowed]}
        training = np.concatenate(parts.get(strategy, [own.training]))
        task = dataclasses.replace(
            own,
            training=training,
            seed=own.learner.seed(own.seed, own.market, own.repeat, training),
            watchable=len(own.training) if strategy == POOLED else None,
        )
        return cls(strategy, task, borrowed)

    @property
    def sessions(self) -> int:
        return len(self.task.training) + len(self.borrowed) * (self.strategy == FINE_TUNED)


def fit_loans(loans: Sequence[Loan], seed: int, run: Run) -> list[FitResult]:
    """Fine-tuning waits for its source's network, which is trained beside all the rest."""

    def first_task(loan: Loan) -> FitTask:
        task, borrowed = loan.task, loan.borrowed
        if loan.strategy != FINE_TUNED:
            return task
        own_seed = task.learner.seed(seed, None, task.repeat, borrowed)
        return dataclasses.replace(task, training=np.sort(borrowed), seed=own_seed, test=None)

    results = dict(enumerate(fit_many(list(map(first_task, loans)), run)))
    tuned = {
        at: dataclasses.replace(loan.task, start=results[at].arrays)
        for at, loan in enumerate(loans)
        if loan.strategy == FINE_TUNED and not results[at].diverged
    }
    results |= zip(tuned, fit_many(list(tuned.values()), run), strict=True)
    return list(results.values())


def can_fine_tune(model: Model) -> bool:
    return model.is_network and model.restore is not None


def require_network(models: Sequence[str | Model], flag: str) -> None:
    if not any(map(can_fine_tune, session_inputs.models_of(models))):
        raise InputError(
            f"fine_tuned has a meaning only for networks, and {flag} has none. Name one, such as "
            "lstm, or use the strategy pooled."
        )


def require_another(sources: Sequence[str], targets: Sequence[str], known: Sequence[str]) -> None:
    if len(sources) == 1 and sources[0] in targets:
        raise InputError(
            f"--sources names only {sources[0]}, which cannot borrow from itself. Name another "
            f"market: {listed([market for market in known if market != sources[0]])}."
        )


def with_checked_catalogues(data: SessionData, target: str, sources: Sequence[str]) -> SessionData:
    sold = data.item_counts(target) > 0
    apart = [source for source in sources if not data.item_counts(source)[sold].any()]
    if not apart:
        return data
    text = f"{target} has no item in common with {listed(apart)}, so there is nothing to borrow"
    if len(apart) == len(sources):
        raise InputError(f"{text}. {inputs.SAME_IDS}")
    return session_inputs.warned(data, f"{text} from there.")
