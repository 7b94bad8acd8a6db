"""A cell for each market, model, period and policy: it fits on what was kept, and predicts."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from recsys_jax.datasets.session_data import SessionData, market_key
from recsys_jax.monitor import Monitor
from recsys_jax.nextitem.protocol import Scorer
from recsys_jax.nextitem.questions import Questions, answer
from recsys_jax.runs.cell import Cell
from recsys_jax.runs.cell_store import Outcome
from recsys_jax.runs.runner import Run
from recsys_jax.seeds import digest, seed_of
from recsys_jax.studies import session_cells, session_inputs
from recsys_jax.studies.data_size.retention.config import Replay, RetentionConfig
from recsys_jax.studies.data_size.retention.history import AGGREGATE, ALL, WINDOW, History, Period
from recsys_jax.studies.session_cells import Corpus, Learner

TWIN = "all, with another seed"  # It shows the luck of fitting, and has no row in the results.
_MANY_TARGETS = 100_000  # Above this a fit is steady and slow, so only one period has a twin.


class Attempt(NamedTuple):
    market: str
    model: str
    period: Period
    policy: str
    days: int | None


def plan(config: RetentionConfig, replay: Replay, run: Run) -> dict[Attempt, Cell]:
    """A policy that leaves a model the same data as another shares its cell.

    One that keeps no order has no cell, since nothing could be fitted.
    """
    if replay.data.simulated:
        run.say("The shop is simulated. For an answer about yours, give its export as --data.")
    session_inputs.announce(dataclasses.replace(config, scale=None), replay.data, run)
    cells = {}
    for history in replay.histories:
        learners = session_cells.learners_of(config.models, (), len(history.data.vocabulary))
        folds = any(learner.model.learns_from_aggregate for learner in learners)
        for days in (None, *config.days):
            starts = [period.start for period in replay.periods]
            folded = {}
            if days and folds:
                folded = history.aggregates(starts, days, config.fold_days, config.min_customers)
            for period in replay.periods:
                if not len(chosen := history.kept(period.start, days)):
                    continue
                kept = history.data.take(chosen)
                cell = functools.partial(_cell, config, replay.longest_cart, history, period)
                for learner in learners:
                    attempt = functools.partial(Attempt, history.market, learner.model.name, period)
                    alone = cells[attempt(WINDOW if days else ALL, days)] = cell(learner, kept)
                    small = kept.sessions.target_count < _MANY_TARGETS
                    if not days and (small or period == replay.periods[0]):
                        cells[attempt(TWIN, None)] = cell(learner, kept, repeat=1)
                    older = folded.get(period.start)
                    if older and older.events.any() and learner.model.learns_from_aggregate:
                        both = dataclasses.replace(kept, aggregate=older)
                        cells[attempt(AGGREGATE, days)] = cell(learner, both)
                    elif days:
                        cells[attempt(AGGREGATE, days)] = alone
    return cells


def _cell(
    config: RetentionConfig,
    longest_cart: int,
    history: History,
    period: Period,
    learner: Learner,
    kept: SessionData,
    repeat: int = 0,
) -> Cell:
    """The model's catalogue is that of what was kept, so it cannot know of any later item."""
    corpus = Corpus(kept.only([history.market]))
    asked, chosen = history.data.sessions.take(history.asked(period)), np.arange(len(kept.sessions))
    seed = seed_of(config.seed, market_key(history.market), learner.label, period.start, repeat)
    known = kept.item_counts() > 0
    own_index = np.where(known, np.cumsum(known) - 1, -1).astype(np.int32)

    def conclude(scorer: Scorer, monitor: Monitor) -> Outcome:
        questions, counts = (
            Questions.of(asked, own_index, longest_cart, False),
            corpus.data.item_counts(),
        )
        ranks = answer(scorer, questions, counts, counts, [config.k], monitor).ranks
        return {"hits": np.isfinite(ranks)}

    identity = {"cell": "replay", "market": history.market, "seed": seed, "k": config.k}
    identity["asked"] = digest(own_index[asked.items], asked.offsets, longest_cart)
    training = functools.partial(corpus.training, learner, config, chosen, seed)
    return corpus.cell(learner, config, chosen, identity, training, conclude)
