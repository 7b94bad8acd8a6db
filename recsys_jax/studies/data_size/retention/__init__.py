"""Which retention period would have held, in each of several past periods."""

from recsys_jax.studies.data_size.retention import analyse, config, plan, present
from recsys_jax.studies.study import Study

STUDY = Study(
    "retention",
    "How many days of orders to keep: a replay of several past periods.",
    config.RetentionConfig,
    config.prepare,
    plan.plan,
    analyse.analyse,
    present.present,
    reuses_siblings=True,  # So another --tolerance trains nothing.
)
