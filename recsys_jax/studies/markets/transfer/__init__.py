"""Paper A, section 4.2: whether another market's data helps a market, and which market's."""

from recsys_jax.studies.claims import paper_a
from recsys_jax.studies.markets.transfer import attempts, config, gains, present
from recsys_jax.studies.study import Study

STUDY: Study[config.TransferConfig, config.Markets] = Study(
    "transfer",
    "Whether another market's data helps a market, and which market's.",
    config.TransferConfig,
    config.prepare,
    attempts.measure,
    gains.analyse,
    present.present,
    claims=paper_a.CLAIMS,
)
