import dataclasses
from collections.abc import Sequence
from typing import Any

from recsys_jax.mf.settings import METHODS, PredictionOptions
from recsys_jax.options import option
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.studies.ratings.rating_sets import RatingSet, prepare_sets
from recsys_jax.studies.study import Inputs


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdaptiveRatesConfig(PredictionOptions):
    """The settings of `adaptive_rates`."""

    methods: tuple[str, ...] = option(METHODS, "The ways to set the rate.", choices=METHODS)


def prepare(
    config: AdaptiveRatesConfig, sources: Sequence[Any], reading: ReadOptions
) -> Inputs[AdaptiveRatesConfig, list[RatingSet]]:
    return prepare_sets(config, sources, reading, config.methods)
