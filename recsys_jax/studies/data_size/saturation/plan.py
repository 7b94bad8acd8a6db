"""A trial for each market, repeat, learner and fraction."""

import itertools
from typing import Any

from recsys_jax.datasets.session_data import SessionData
from recsys_jax.nextitem import splits
from recsys_jax.runs.cell import Cell
from recsys_jax.runs.runner import Run
from recsys_jax.studies import session_cells, session_inputs
from recsys_jax.studies.data_size.saturation.config import SaturationConfig
from recsys_jax.studies.learning_curves import plan_curves


def plan(config: SaturationConfig, data: SessionData, run: Run) -> dict[Any, Cell]:
    session_inputs.announce(config, data, run)
    cells: dict[Any, Cell] = {}
    for market in data.markets:
        corpus = session_cells.Corpus(data.only([market]))
        learners = session_cells.learners_of(config.models, config.losses, corpus.items)
        run.warn(*splits.split_warnings(corpus.data, config.split))
        drawn = [
            splits.split_of(corpus.data, config.split, config.validation_share, config.seed, r)
            for r in range(config.repeats)
        ]
        wanted = list(itertools.product(learners, config.fractions))
        cells |= plan_curves(corpus, config, wanted, drawn, run)
    return cells
