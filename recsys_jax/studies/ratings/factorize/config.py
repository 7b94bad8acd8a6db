import dataclasses
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from recsys_jax.datasets.ratings import RatingData
from recsys_jax.datasets.simulated_ratings import default_rating_set
from recsys_jax.errors import InputError
from recsys_jax.mf.folds import check_ratings
from recsys_jax.mf.settings import METHODS, FactorOptions, TrainingOptions
from recsys_jax.options import option, settings_of
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.seeds import digest, generator
from recsys_jax.studies.ratings.rating_sets import RatingSet, read_set
from recsys_jax.studies.study import Inputs

PARTS = 10
# Once the penalty is searched, more factors cost time and hardly ever accuracy.
_FACTORS_IN_A_SEARCH = 32


@dataclasses.dataclass(frozen=True, kw_only=True)
class FactorizeConfig(TrainingOptions):
    """The settings of `factorize`."""

    method: str = option("auto", "The way to set the learning rate.", choices=METHODS)
    biases: bool = option(True, "Learn a bias for each user and item. --nobiases does not.")
    search: bool = option(
        True, "Tune the penalty and the rate, unless they are given. --nosearch does not."
    )
    factors: int | None = option(
        None,
        f"Latent factors for each user and item: {_FACTORS_IN_A_SEARCH}, or 10 with --nosearch.",
        at_least=1,
        at_most=256,
    )
    regularization: float | None = option(
        None, "The weight penalty: searched, or 0.015 with --nosearch.", at_least=0, at_most=100
    )
    alpha: float | None = option(
        None,
        "The learning rate of the methods other than auto: searched, or 0.01 with --nosearch.",
        above=0,
        at_most=10,
    )
    test_data: str | None = option(None, "A file of ratings on which to score the finished model.")
    test_share: float | None = option(
        None, "The share of --data to keep from the model, and score it on.", above=0, below=1
    )

    def __post_init__(self) -> None:
        if isinstance(self.test_data, os.PathLike):
            object.__setattr__(self, "test_data", os.fspath(self.test_data))
        super().__post_init__()
        if self.test_data is not None and self.test_share is not None:
            raise InputError("Give --test_data or --test_share, not both.")

    @property
    def refits(self) -> bool:
        """Without either addition, the fit is the paper's, and is kept at its best epoch."""
        return self.biases or self.search

    def options(self) -> FactorOptions:
        """With a default for all that the user has not set."""
        names = {field.name for field in dataclasses.fields(FactorOptions)}
        given = {k: v for k, v in settings_of(self).items() if k in names and v is not None}
        return FactorOptions(**{"factors": _FACTORS_IN_A_SEARCH} | given if self.search else given)


class Split(NamedTuple):
    given: RatingData  # All of --data.
    training: RatingSet
    test: RatingData | None


def prepare(
    config: FactorizeConfig, sources: Sequence[Any], reading: ReadOptions
) -> Inputs[FactorizeConfig, Split]:
    if config.test_data is not None and not sources:
        raise InputError("--test_data needs the ratings to train on. Give them with --data.")
    given = read_set(sources[0], reading) if sources else default_rating_set(config.seed)
    training, test = given, None
    if config.test_share is not None:
        training, test = split_ratings(given, config.test_share, config.seed)
    elif config.test_data is not None:
        test = read_set(config.test_data, reading)
    if test is not None and not len(test):
        raise InputError("There are no test ratings. Raise --test_share, or check --test_data.")
    check_ratings(training, PARTS)
    rated, options = RatingSet(training), config.options()
    rated.require_memory(options, 1, config.method)
    if not config.search:
        filled: Any = {k: getattr(options, k) for k in ("factors", "regularization", "alpha")}
        config = dataclasses.replace(config, **filled)
    fingerprint = rated.fingerprint
    fingerprint = fingerprint if test is None else digest(fingerprint, test.fingerprint())
    return Inputs(config, Split(given, rated, test), fingerprint, rated.name)


def split_ratings(data: RatingData, share: float, seed: int) -> tuple[RatingData, RatingData]:
    """The training and the test ratings, drawn at random. Both keep the whole vocabularies."""
    tested = generator("test ratings", seed).permutation(len(data)) < round(share * len(data))

    def part(kept: np.ndarray) -> RatingData:
        return dataclasses.replace(
            data, users=data.users[kept], items=data.items[kept], ratings=data.ratings[kept]
        )

    return part(~tested), part(tested)
