"""Fits each model once and scores it, on a test file or on a split of the data."""

from recsys_jax.studies.scoring.evaluate import config, material, present, scores
from recsys_jax.studies.study import Study

STUDY: Study[config.EvaluateConfig, material.Material] = Study(
    "evaluate",
    "Score next-item models on a test file or a split, with intervals.",
    config.EvaluateConfig,
    material.prepare,
    scores.measure,
    scores.analyse,
    present.present,
)
