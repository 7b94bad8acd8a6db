"""Which retention period would have held, in each of several past periods."""

from recsys_jax.studies.data_size.retention import evidence, present, replay
from recsys_jax.studies.study import Study

STUDY: Study[replay.RetentionConfig, replay.Replay] = Study(
    "retention",
    "How many days of orders to keep: a replay of several past periods.",
    replay.RetentionConfig,
    replay.prepare,
    replay.measure,
    evidence.analyse,
    present.present,
)
