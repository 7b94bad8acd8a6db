"""Paper A, section 3.4: how alike the purchases of each pair of markets are."""

from recsys_jax.studies.markets.similarity import analyse, config, plan, present
from recsys_jax.studies.study import Study

STUDY = Study(
    "similarity",
    "How alike the markets' purchases are, by the paper's measure and three others.",
    config.SimilarityConfig,
    config.prepare,
    plan.plan,
    analyse.analyse,
    present.present,
)
