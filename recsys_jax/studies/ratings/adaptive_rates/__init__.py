"""Paper B, section 5.3: the predicted first rate against adaptive rules, and against `auto`."""

from recsys_jax.studies.ratings.adaptive_rates import analyse, config, plan, present
from recsys_jax.studies.ratings.adaptive_rates.config import AdaptiveRatesConfig
from recsys_jax.studies.study import Study

STUDY = Study(
    "adaptive_rates",
    "Compares a fixed rate, a predicted first rate, adaptive rules and `auto`.",
    AdaptiveRatesConfig,
    config.prepare,
    plan.plan,
    analyse.analyse,
    present.present,
    several_data_sets=True,
)
