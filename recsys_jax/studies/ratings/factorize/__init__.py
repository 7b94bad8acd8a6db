"""Fits a rating model for use: it tunes on a tenth of the ratings, and then refits on them all."""

from recsys_jax.studies.ratings.factorize import analyse, config, plan, present
from recsys_jax.studies.ratings.factorize.config import FactorizeConfig
from recsys_jax.studies.study import Study

STUDY = Study(
    "factorize",
    "Fits a rating model and saves it in --out, for `recommend --user`.",
    FactorizeConfig,
    config.prepare,
    plan.plan,
    analyse.analyse,
    present.present,
)
