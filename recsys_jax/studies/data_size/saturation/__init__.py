"""Paper A, section 4.1: accuracy, coverage and novelty against the amount of training data."""

from recsys_jax.studies.data_size.saturation import analyse, config, plan, present
from recsys_jax.studies.study import Study

STUDY = Study(
    "saturation",
    "Accuracy, coverage and novelty against the amount of training data.",
    config.SaturationConfig,
    config.prepare,
    plan.plan,
    analyse.analyse,
    present.present,
)
