"""The cell that next-item studies share: fit a model on some sessions, and score it on others."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from recsys_jax import devices
from recsys_jax.datasets.session_data import SessionData, market_key
from recsys_jax.errors import InputError
from recsys_jax.monitor import Monitor, prefixed, within
from recsys_jax.nextitem import metrics
from recsys_jax.nextitem.lengths import LengthProfile
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.protocol import Demand, Model, Scorer, Size, Training
from recsys_jax.nextitem.settings import LARGE_CATALOGUE, LARGE_FOR_HYBRID
from recsys_jax.options import settings_of
from recsys_jax.runs.cell import Cell, Grouping
from recsys_jax.runs.cell_store import Outcome
from recsys_jax.runs.runner import Run
from recsys_jax.seeds import digest, seed_of
from recsys_jax.studies import catalogues
from recsys_jax.studies.fit_work import FitWork, compute_together
from recsys_jax.studies.session_inputs import EvaluationConfig, SessionConfig, simulated_size

NO_LOSS = "none"
DEFAULT_LOSS = (
    f"By default cross_entropy, or sampled_softmax above {LARGE_CATALOGUE:,} items "
    f"({LARGE_FOR_HYBRID:,} for hybrid)."
)
_LONG_SECONDS = 120.0  # Of one core's estimated work.


@dataclasses.dataclass(frozen=True)
class Learner:
    """A model with its loss."""

    model: Model
    loss: str

    @property
    def label(self) -> str:
        plain = self.loss in (NO_LOSS, "cross_entropy", self.model.loss)
        return self.model.name if plain else f"{self.model.name} ({self.loss})"

    def demand(self, size: Size, config: SessionConfig) -> Demand:
        return self.model.demand(size, self.model.settings_from(config), self.loss)

    def identity(self, config: SessionConfig) -> dict[str, Any]:
        settings = settings_of(self.model.settings_from(config))
        # Even an empty version tells a user's model from a built-in one of the same name.
        is_users = self.model.version or not self.model.reusable
        version = {"version": self.model.version} if is_users else {}
        own = {"config": settings_of(self.model.config)} if self.model.config else {}
        return {"model": self.model.name, "loss": self.loss, "settings": settings} | version | own


def learners_of(models: Sequence[str | Model], losses: Sequence[str], items: int) -> list[Learner]:
    """Each network with each loss, and each other model once."""
    found = [MODELS[model] if isinstance(model, str) else model for model in models]
    if len({model.name for model in found}) < len(found):
        raise InputError("Two of the models have the same name. Give each its own.")

    def losses_of(model: Model) -> Sequence[str]:
        if model.loss or not model.is_network:
            return [model.loss or NO_LOSS]
        return losses or ["sampled_softmax" if items > model.large_catalogue else "cross_entropy"]

    return [Learner(model, loss) for model in found for loss in losses_of(model)]


def suggest_counts(cells: Collection[Cell], run: Run) -> None:
    """Before a long run without it, says that the quick model exists."""
    models = {cell.identity.get("model") for cell in cells}
    if "counts" not in models and sum(cell.cost for cell in cells) > _LONG_SECONDS:
        run.say(
            "This will take a while. The model `counts` is as accurate as `hybrid` on the "
            "manual's data, in a small part of the time."
        )


def require_memory(learner: Learner, size: Size, config: SessionConfig) -> None:
    devices.require_memory(
        learner.demand(size, config).memory,
        f"Training {learner.label} on {size.items:,} items",
        "Lower --embedding_size, --hidden_size or --batch_size, use the sampled_softmax loss, "
        "or keep fewer items.",
    )


def require_memory_for(
    models: Sequence[str | Model], losses: Sequence[str], config: SessionConfig, data: SessionData
) -> None:
    """Refuses, before any training, a model that could not train on all of `data`."""
    size = Size(len(data.sessions), data.sessions.target_count, len(data.vocabulary))
    for learner in learners_of(models, losses, size.items):
        require_memory(learner, size, config)


def simulated_seconds(
    models: Sequence[str | Model],
    losses: Sequence[str],
    config: SessionConfig,
    markets: Sequence[str],
    scale: float,
) -> float:
    """One core's estimated time to fit each learner once, on the whole of each simulated market."""
    return sum(
        learner.demand(size, config).seconds
        for size in (simulated_size(market, scale) for market in markets)
        for learner in learners_of(models, losses, size.items)
    )


class Corpus:
    """The sessions that trials draw on, with what is worked out once for all of them."""

    def __init__(self, data: SessionData):
        self.data, self.items = data, len(data.vocabulary)
        self.fingerprint = data.fingerprint()
        self.profile = LengthProfile.of(data.sessions)
        self._targets = data.sessions.lengths - 1

    def size(self, chosen: np.ndarray | slice = slice(None)) -> Size:
        targets = self._targets[chosen]
        return Size(len(targets), int(targets.sum()), self.items)

    def cell(
        self,
        learner: Learner,
        config: SessionConfig,
        chosen: np.ndarray,
        identity: dict[str, Any],
        training: Callable[[Monitor], Training],
        conclude: Callable[[Scorer, Monitor], Outcome],
    ) -> Cell:
        """A cell that fits `learner` on the chosen sessions, and adds to what `conclude` finds.

        It adds the fit's `seconds`, and a network's history.
        """
        shared = learner.identity(config) | {"data": self.fingerprint}
        about: dict[str, Any] = {
            name: identity[name] for name in ("market", "repeat") if name in identity
        }
        about |= {"model": learner.model.name, "loss": learner.loss, "label": learner.label}
        work = FitWork(learner.model, training, conclude, about | {"sessions": len(chosen)})
        grouped = learner.model.begin and config.chosen_engine().name == "portable"
        grouping = Grouping(digest(shared), work, compute_together) if grouped else None
        demand, reusable = learner.demand(self.size(chosen), config), learner.model.reusable
        return Cell(
            shared | identity,
            work.compute,
            *demand,
            grouping,
            reusable=reusable,
            calls=(training, conclude),
        )

    def training(
        self,
        learner: Learner,
        config: SessionConfig,
        chosen: np.ndarray,
        seed: int,
        monitor: Monitor,
        start: Scorer | None = None,
        watchable: int | None = None,
        last_item: bool = False,
    ) -> Training:
        """With `watchable`, early stopping watches a slice of the first so many of `chosen`.

        With `last_item`, each session's last item is held out.
        """
        settings, watched = learner.model.settings_from(config), None
        if watchable and settings.converge:
            from recsys_jax.nextitem.trainer.stopping import held_out_count

            watched, rest = np.split(chosen, [held_out_count(watchable)])
            chosen = rest if watchable > 1 else chosen
        sessions = self.data.sessions.take(chosen)
        return Training(
            engine=config.chosen_engine(),
            sessions=sessions.without_last() if last_item else sessions,
            catalogue_size=self.items,
            times=None if self.data.times is None else self.data.times[chosen],
            seed=seed,
            settings=settings,
            loss=learner.loss,
            monitor=monitor,
            profile=self.profile,
            start=start,
            watched=None if watched is None else self.data.sessions.take(watched),
            config=learner.model.config,
            older=self.data.aggregate and self.data.aggregate.tally(),
        )


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Trial:
    """Its outcome has each metric, `hits` for each validation session, and the fit's `seconds`.

    The arrays are indices of the corpus's sessions. Recommendations keep to `market`'s catalogue.
    """

    corpus: Corpus
    config: EvaluationConfig
    learner: Learner
    market: str
    repeat: int
    training: np.ndarray
    validation: np.ndarray
    start: Mapping[str, np.ndarray] | None = None  # The `arrays()` of a scorer to fine-tune.
    watchable: int | None = None  # The first so many of `training`, if the rest are borrowed.
    last_item: bool = False  # Training lacks each session's last item, and validation asks for it.

    def cell(self) -> Cell:
        identity = {
            "cell": "trial",
            "seed": self.config.seed,
            "market": self.market,
            "repeat": self.repeat,
            "k": self.config.k,
            "sessions": digest(self.training, self.validation),
            "start": self.start and digest(*(self.start[name] for name in sorted(self.start))),
        } | ({"watchable": self.watchable} if self.watchable else {})
        identity |= {"last_item": True} if self.last_item else {}
        cell = self.corpus.cell(
            self.learner, self.config, self.training, identity, self._training, self._score
        )
        return dataclasses.replace(cell, yields=frozenset(metrics.METRICS))

    def _training(self, monitor: Monitor) -> Training:
        corpus, config, learner = self.corpus, self.config, self.learner
        seed = seed_of(
            config.seed, market_key(self.market), learner.label, self.repeat, len(self.training)
        )
        start = None
        if self.start and learner.model.restore:
            start = learner.model.restore(self.start, learner.model.settings_from(config))
        return corpus.training(
            learner, config, self.training, seed, monitor, start, self.watchable, self.last_item
        )

    def _score(self, scorer: Scorer, monitor: Monitor) -> Outcome:
        data = self.corpus.data
        counts = catalogues.item_counts(data, self.market)
        found = metrics.evaluate(
            scorer,
            data.sessions.take(self.validation),
            counts,
            self.config.k,
            monitor,
            self.last_item,
        )
        return {**found.metrics, "hits": found.hits}


def fit_cell(
    corpus: Corpus, config: SessionConfig, learner: Learner, chosen: np.ndarray, repeat: int = 0
) -> Cell:
    """A cell that only fits. `fitted_arrays` takes the scorer's arrays from its outcome."""
    seed = seed_of(config.seed, learner.label, repeat, len(chosen))

    training = functools.partial(corpus.training, learner, config, chosen, seed)
    identity = {"cell": "fit", "sessions": digest(chosen), "seed": seed}
    return corpus.cell(
        learner,
        config,
        chosen,
        identity,
        training,
        lambda scorer, _: prefixed("scorer/", scorer.arrays()),
    )


def fitted_arrays(outcome: Outcome) -> dict[str, np.ndarray]:
    """Empty if the fit diverged."""
    return within("scorer/", outcome)
