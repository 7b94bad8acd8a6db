"""The trials' outcomes as learning curves."""

from collections.abc import Mapping
from typing import Any

from recsys_jax.datasets.session_data import SessionData
from recsys_jax.runs.cell_store import Outcome
from recsys_jax.studies import learning_curves
from recsys_jax.studies.data_size.saturation.config import SaturationConfig
from recsys_jax.studies.learning_curves import LearningCurve
from recsys_jax.studies.study import Analysis


def analyse(
    config: SaturationConfig, data: SessionData, outcomes: Mapping[Any, Outcome]
) -> Analysis[list[LearningCurve]]:
    curves = learning_curves.curves_of(outcomes)
    summary = {"data": data.summary(), "scale": config.scale, "markets": data.markets}
    return Analysis(learning_curves.results_table(curves), summary, curves)
