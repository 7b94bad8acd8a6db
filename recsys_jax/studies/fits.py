"""The one way to fit a next-item model: a study describes its fits, and calls `fit_many`.

A `FitTask` becomes a cell. The cell turns it into `FitInputs`, fits the model, and keeps the ranks
that the model gave the test sessions' targets.
"""

import dataclasses
import functools
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from recsys_jax.datasets import aggregate, products
from recsys_jax.datasets.session_data import SessionData, market_key
from recsys_jax.datasets.vocabulary import UNKNOWN, Vocabulary
from recsys_jax.engines import Engine
from recsys_jax.errors import DivergedError
from recsys_jax.monitor import Monitor, Stage, prefixed
from recsys_jax.nextitem import evaluation, splits
from recsys_jax.nextitem.lengths import LengthProfile
from recsys_jax.nextitem.protocol import (
    OF_THE_SESSIONS,
    Demand,
    FitInputs,
    Model,
    OneItemOrders,
    Scorer,
    Size,
)
from recsys_jax.nextitem.settings import ModelSettings
from recsys_jax.options import settings_of
from recsys_jax.runs.cell import Cell, Grouping, Outcome
from recsys_jax.runs.runner import Run
from recsys_jax.seeds import digest, seed_of
from recsys_jax.studies.held_out import FitResult, HeldOut
from recsys_jax.studies.product_lists import DayByDay

NO_LOSS = "none"
_FEW_COPIES = 0.05  # Of the sessions. So few do not change when a network stops.


@dataclasses.dataclass(frozen=True)
class Learner:
    """A model with all that it is told, besides its data."""

    model: Model
    loss: str
    settings: ModelSettings
    engine: Engine

    @property
    def label(self) -> str:
        plain = self.loss in (NO_LOSS, "cross_entropy", self.model.loss)
        return self.model.name if plain else f"{self.model.name} ({self.loss})"

    @property
    def fit_share(self) -> float:
        """Of a cell's progress. The rest is scoring."""
        return 0.97 if self.model.job else 0.5

    def demand(self, size: Size) -> Demand:
        return self.model.demand(size, self.settings, self.loss)

    def seed(self, seed: int, market: str | None, repeat: int, training: np.ndarray) -> int:
        """So equal fits of different studies are equal. One that is not scored has no market."""
        where = [] if market is None else [market_key(market)]
        return seed_of(seed, *where, self.label, repeat, len(training))

    def identity(self) -> dict[str, Any]:
        model = self.model
        found = {"model": model.name, "loss": self.loss, "settings": settings_of(self.settings)}
        # Even an empty version tells a user's model from a built-in one of the same name.
        found |= {"version": model.version} if model.version or not model.reusable else {}
        return found | ({"config": settings_of(model.config)} if model.config else {})


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class FitTask:
    """One fit, as plain data. The model's items are those of `data`."""

    learner: Learner
    data: SessionData
    training: np.ndarray  # Indices of the data's sessions.
    seed: int
    market: str  # Recommendations keep to its catalogue.
    repeat: int = 0
    test: HeldOut | None = None  # With None, the result is the model's arrays.
    one_item_orders: np.ndarray | None = None  # Indices. By default a share like `training`'s.
    watchable: int | None = None  # The first so many of `training`, if the rest are borrowed.
    start: Mapping[str, np.ndarray] | None = None  # The arrays of a fit to fine-tune.


def fit_many(tasks: Sequence[FitTask], run: Run, reuse_siblings: bool = False) -> list[FitResult]:
    """Fits and scores. Equal tasks are computed once, and stored ones not again."""
    described, unsold = functools.cache(_described), functools.cache(products.with_unsold)
    tasks = [
        dataclasses.replace(task, data=unsold(task.data))
        if task.learner.model.uses_products
        else task
        for task in tasks
    ]
    cells = [_cell(task, *described(task.data)) for task in tasks]
    return [
        FitResult(outcome, task.test, _scored_items(task), task.market)
        for task, outcome in zip(tasks, run.compute(cells, reuse_siblings), strict=True)
    ]


def _scored_items(task: FitTask) -> Vocabulary:
    """A model that can take a newer product list also gets the launches during its test."""
    model, items = task.learner.model, task.data.vocabulary
    later = task.data.products and model.uses_products and model.restore and task.test
    return aggregate.widened(items, later.launches) if later and later.launches else items


def _described(data: SessionData) -> tuple[str, LengthProfile]:
    """What is worked out once for all the tasks on the same data."""
    parts = [part for part in (data, data.one_item_orders) if part]
    known = [one for part in parts for one in (part.fingerprint(), part.persons, part.end_times)]
    return digest(*known), LengthProfile.of(data.sessions)


def _cell(task: FitTask, data_digest: str, profile: LengthProfile) -> Cell:
    learner, model, start = task.learner, task.learner.model, task.start or {}
    shared = learner.identity() | {"data": data_digest}
    identity = shared | {
        "cell": "fit",
        "seed": task.seed,
        "market": task.market if task.test or "market" in model.asks else None,
        "repeat": task.repeat,
        "training": digest(task.training, task.one_item_orders, task.watchable),
        "start": digest(*(start[name] for name in sorted(start))),
        "test": task.test and digest(task.test.identity, task.test.data.persons_among(task.data)),
    }
    grouping = None
    if model.job and learner.engine.name == "portable":
        # A network that is built from what differs between fits cannot share their program.
        own = identity if {*model.asks} & {*OF_THE_SESSIONS} else None
        family = digest(shared, task.market if "market" in model.asks else None, own)
        grouping = Grouping(family, (task, profile), _fit_together)
    targets = int((task.data.sessions.lengths[task.training] - 1).sum())
    demand = learner.demand(Size(len(task.training), targets, len(task.data.vocabulary)))
    compute = functools.partial(_fit_alone, task, profile)
    return Cell(
        identity, compute, *demand, grouping, reusable=model.reusable, on_host=model.on_host
    )


def _learned_and_watched(task: FitTask) -> tuple[np.ndarray, np.ndarray | None]:
    """A network picks the sessions that tell it when to stop, unless some are lent or copied."""
    chosen = task.training
    if not task.learner.settings.converge:
        return chosen, None
    from recsys_jax.nextitem.trainer import stopping

    originals = task.data.originals[chosen]
    if not task.watchable and len(np.unique(originals)) > (1 - _FEW_COPIES) * len(chosen):
        return chosen, None
    order = np.arange(task.watchable or 0)
    order = order if task.watchable else stopping.held_out_first(len(chosen), task.seed)
    some = order[: stopping.held_out_count(len(order))]
    rest = chosen[~np.isin(originals, originals[some])]
    return rest if len(order) > 1 and len(rest) else chosen, chosen[some]


def _inputs(task: FitTask, profile: LengthProfile, monitor: Monitor) -> FitInputs:
    learner, data, (chosen, watched) = task.learner, task.data, _learned_and_watched(task)
    sessions = data.sessions.without_last() if task.test and task.test.last_item else data.sessions
    return FitInputs(
        sessions=sessions.take(chosen),
        catalogue_size=len(data.vocabulary),
        item_ids=data.item_ids,
        market=task.market,
        products=data.products and products.aligned(data.products, data.vocabulary),
        times=None if data.times is None else data.times[chosen],
        end_times=None if data.end_times is None else data.end_times[chosen],
        customers=None if data.persons is None else data.persons[chosen],
        one_item_orders=_one_item_orders(task),
        aggregate=data.aggregate,
        watched=None if watched is None else sessions.take(watched),
        start=task.start,
        whole_orders=task.test.whole_orders if task.test else None,
        seed=task.seed,
        settings=learner.settings,
        config=learner.model.config,
        loss=learner.loss,
        engine=learner.engine,
        profile=profile,
        monitor=Stage(monitor, "fit", 0, task.learner.fit_share),
    )


def _one_item_orders(task: FitTask) -> OneItemOrders | None:
    if (orders := task.data.one_item_orders) is None:
        return None
    chosen = task.one_item_orders
    some = orders.take(
        splits.one_item_orders_beside(task.data, task.training) if chosen is None else chosen
    )
    items = task.data.vocabulary.encode(some.item_ids)[some.sessions.items]
    return OneItemOrders(items, some.times, some.persons)


def _fit_alone(task: FitTask, profile: LengthProfile, monitor: Monitor) -> Outcome:
    model, inputs, began = task.learner.model, _inputs(task, profile, monitor), time.monotonic()
    if model.job:
        from recsys_jax.nextitem.trainer import fitting

        return _finished(task, inputs, fitting.fit(model.job(inputs)), monitor)
    scorer = model.fit(inputs)
    seconds = monitor.earlier_seconds + time.monotonic() - began
    return _outcome(task, inputs, scorer, monitor) | {"seconds": seconds}


def _fit_together(
    members: Sequence[tuple[FitTask, LengthProfile]], monitors: Sequence[Monitor]
) -> Iterator[tuple[int, Any]]:
    """The networks train side by side, on all the devices."""
    import jax

    from recsys_jax.nextitem.trainer import fitting

    inputs = [_inputs(*member, one) for member, one in zip(members, monitors, strict=True)]
    job = members[0][0].learner.model.job
    assert job
    for at, network in fitting.fit_together(list(map(job, inputs)), jax.local_devices()):
        if isinstance(network, DivergedError):
            yield at, {"diverged": str(network)}
        else:
            yield (
                at,
                functools.partial(_finished, members[at][0], inputs[at], network, monitors[at]),
            )


def _finished(task: FitTask, inputs: FitInputs, network: Any, monitor: Monitor) -> Outcome:
    learner, history, began = task.learner, network.history, time.monotonic()
    scorer = learner.model.finish(inputs, network) if learner.model.finish else network
    seconds = history.seconds + time.monotonic() - began
    about = {"model": learner.model.name, "loss": learner.loss, "label": learner.label}
    about |= {"market": task.market} if task.test else {}
    sizes = {"repeat": task.repeat, "sessions": len(task.training)}
    return _outcome(task, inputs, scorer, monitor) | {
        "seconds": seconds,
        "history": {**about, **sizes, "cut_short": history.cut_short},
        "history/loss": history.loss,
        "history/gain": history.gain,
    }


def _outcome(task: FitTask, inputs: FitInputs, scorer: Scorer, monitor: Monitor) -> Outcome:
    if task.test is None:
        return prefixed("scorer/", scorer.arrays())
    data, monitor = task.data, Stage(monitor, "score", task.learner.fit_share, 1)
    learned = dataclasses.replace(data, sessions=inputs.sessions).item_counts()
    counts, items, known_from = data.item_counts(task.market), _scored_items(task), None
    if data.products and task.learner.model.uses_products:  # What is listed is on offer.
        counts = np.maximum(counts, products.rows_of(data.products, data.vocabulary) != UNKNOWN)
    if items is not data.vocabulary:
        scorer = growing = DayByDay(scorer, len(counts), items, task.test.launches)
        more, known_from = (0, len(items) - len(counts)), growing.known_from
        counts, learned = np.pad(counts, more, constant_values=1), np.pad(learned, more)
    questions = task.test.questions(items, data, known_from)
    return score(scorer, task.test, questions, counts, learned, monitor)


def score(
    scorer: Scorer,
    test: HeldOut,
    questions: evaluation.Questions,
    item_counts: np.ndarray,
    training_counts: np.ndarray,
    monitor: Monitor,
) -> Outcome:
    """What `FitResult` reads. A rank takes a byte or two, and is 0 for a miss."""
    began = time.monotonic()
    found = evaluation.evaluate(scorer, questions, item_counts, test.ks, training_counts, monitor)
    ranks = np.nan_to_num(found.ranks, posinf=0).astype(np.min_scalar_type(test.ks[-1]))
    outcome: Outcome = {"ranks": ranks, "metrics": found.metrics}
    if test.own_metrics:
        outcome |= {"lists": found.lists[questions.cart_of], "targets": questions.targets}
    if test.detailed:
        lists = (found.lists[:, :k] for k in test.ks)
        sessions = np.unique(questions.sessions) if test.whole_orders else questions.sessions
        parts = [evaluation.by_session(one, sessions, item_counts) for one in lists]
        outcome["novelty"], outcome["sole_coverage"] = np.swapaxes(parts, 0, 1)
        counts = np.append(training_counts, 0)[questions.targets]
        outcome["seen"] = counts > 0
        outcome["popular"] = counts > np.median(training_counts[training_counts > 0])
    return outcome | {"score_seconds": time.monotonic() - began}
