"""How much data is enough: a number, its interval, and whether more would help."""

from recsys_jax.datasets.session_data import SessionData
from recsys_jax.studies.data_size.sufficiency import config, findings, present
from recsys_jax.studies.study import Study

STUDY: Study[config.SufficiencyConfig, SessionData] = Study(
    "sufficiency",
    "How much data is enough: a number, its interval, and whether more would help.",
    config.SufficiencyConfig,
    config.prepare,
    findings.measure,
    findings.analyse,
    present.present,
)
