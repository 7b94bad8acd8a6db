"""How much data is enough: a number, its interval, and whether more would help."""

from recsys_jax.studies.data_size.sufficiency import analyse, config, plan, present
from recsys_jax.studies.study import Study

STUDY = Study(
    "sufficiency",
    "How much data is enough: a number, its interval, and whether more would help.",
    config.SufficiencyConfig,
    config.prepare,
    plan.plan,
    analyse.analyse,
    present.present,
    reuses_siblings=True,  # So another --tolerance trains nothing.
)
