"""A trial for each market, repeat, model and fraction, and the floor that a network must beat."""

import itertools
from typing import Any

from recsys_jax.datasets.session_data import SessionData
from recsys_jax.runs.cell import Cell
from recsys_jax.runs.runner import Run
from recsys_jax.studies import session_cells, session_inputs
from recsys_jax.studies.data_size.sufficiency import subsets
from recsys_jax.studies.data_size.sufficiency.config import (
    SufficiencyConfig,
    subsets_of,
    trained_fractions,
)
from recsys_jax.studies.learning_curves import plan_curves

FLOOR = "popularity"


def plan(config: SufficiencyConfig, data: SessionData, run: Run) -> dict[Any, Cell]:
    assert config.split
    session_inputs.announce(config, data, run)
    cells: dict[Any, Cell] = {}
    for market in data.markets:
        corpus = session_cells.Corpus(data.only([market]))
        run.warn(*subsets.data_warnings(corpus.data, config.reduce_by, config.split))
        learners = session_cells.learners_of(config.models, (), corpus.items)
        reduced = subsets_of(config, corpus.data)
        wanted = list(itertools.product(learners, trained_fractions(config, reduced)))
        if any(map(must_beat_the_floor, learners)) and FLOOR not in config.models:
            (floor,) = session_cells.learners_of([FLOOR], (), corpus.items)
            wanted.append((floor, config.fractions[-1]))
        cells |= plan_curves(corpus, config, wanted, reduced, run)
    return cells


def must_beat_the_floor(learner: session_cells.Learner) -> bool:
    """These models learn popularity first, so their curve is flat until they learn more."""
    return learner.model.is_network or learner.model.name == "counts"
