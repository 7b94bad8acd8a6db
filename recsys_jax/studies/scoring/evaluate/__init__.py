"""Fits each model once and scores it, on a test file or on a split of the data."""

from recsys_jax.studies.scoring.evaluate import analyse, config, exams, plan, present
from recsys_jax.studies.study import Study

STUDY = Study(
    "evaluate",
    "Score next-item models on a test file or a split, with intervals.",
    config.EvaluateConfig,
    exams.prepare,
    plan.plan,
    analyse.analyse,
    present.present,
)
