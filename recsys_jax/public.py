"""Makes a public function of each study, and completes the docstrings of the configs.

`__init__.pyi` lists all the public names.
"""

import os
from typing import Any, Protocol, TypeVar

from recsys_jax import api
from recsys_jax.benchmarks.block import BenchmarkConfig as BenchmarkConfig
from recsys_jax.errors import InputError
from recsys_jax.files import user_path
from recsys_jax.minimization.policy import MinimizeConfig as MinimizeConfig
from recsys_jax.options import Options, described
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.report.result import Result
from recsys_jax.studies import describe as _describe
from recsys_jax.studies import reproduce as _reproduce
from recsys_jax.studies.data_size import retention as _retention
from recsys_jax.studies.data_size import saturation as _saturation
from recsys_jax.studies.data_size import sufficiency as _sufficiency
from recsys_jax.studies.data_size.retention.replay import RetentionConfig as RetentionConfig
from recsys_jax.studies.data_size.sufficiency.config import SufficiencyConfig as SufficiencyConfig
from recsys_jax.studies.markets import similarity as _similarity
from recsys_jax.studies.markets import transfer as _transfer
from recsys_jax.studies.markets.transfer.config import TransferConfig as TransferConfig
from recsys_jax.studies.ratings import adaptive_rates as _adaptive_rates
from recsys_jax.studies.ratings import beta_prediction as _beta_prediction
from recsys_jax.studies.ratings import beta_sweep as _beta_sweep
from recsys_jax.studies.ratings import factorize as _factorize
from recsys_jax.studies.scoring import evaluate as _evaluate
from recsys_jax.studies.scoring import train as _train
from recsys_jax.studies.scoring.evaluate.config import EvaluateConfig as EvaluateConfig
from recsys_jax.studies.study import Study

_Config = TypeVar("_Config", bound=Options, contravariant=True)
_STUDY_DOCSTRING = """{about}

Args:
    config: Its settings, as `{config}`. With None, it has the defaults.
    data: A file or folder, a name that `recsys-jax datasets` lists, an Arrow, pandas or Polars
        table, or loaded data.{several} With None, the data is simulated.
    out: The run folder, which the same call resumes. With None, nothing is written.
    reading: `ReadOptions`, for columns and filters.
    overwrite: Whether to replace another run in `out`, or a file of your own, but never the data.
    recompute: Whether to compute again what `out` already holds.

Returns:
    A `Result`. Its `summary["answer"]` has the findings in sentences.

Raises:
    InputError: The data, a setting or `out` cannot be used.
"""


class _StudyFunction(Protocol[_Config]):
    def __call__(
        self,
        config: _Config | None = None,
        data: Any = None,
        *,
        out: str | os.PathLike | None = None,
        reading: ReadOptions | None = None,
        overwrite: bool = False,
        recompute: bool = False,
    ) -> Result: ...


def _function(study: Study[_Config, Any]) -> _StudyFunction[_Config]:
    def call(
        config: _Config | None = None,
        data: Any = None,
        *,
        out: str | os.PathLike | None = None,
        reading: ReadOptions | None = None,
        overwrite: bool = False,
        recompute: bool = False,
    ) -> Result:
        if not isinstance(config, study.config | None):
            raise InputError(
                f"The first argument of {study.name} is a {study.config.__name__}, and the "
                "second is the data."
            )
        sources = [] if data is None else data if isinstance(data, list | tuple) else [data]
        if data is not None and not sources:
            raise InputError("`data` is an empty list. Leave it out to use simulated data.")
        folder = None if out is None else user_path(out)
        config, reading = config or study.config(), reading or ReadOptions()
        return api.execute(study, config, sources, reading, folder, overwrite, recompute=recompute)

    call.__name__ = call.__qualname__ = study.name
    several = " It may be a list of these." if study.several_data_sets else ""
    call.__doc__ = _STUDY_DOCSTRING.format(
        about=study.about, config=study.config.__name__, several=several
    )
    study.config.__doc__ = described(study.config)
    return call


AdaptiveRatesConfig = _adaptive_rates.AdaptiveRatesConfig
BetaPredictionConfig = _beta_prediction.BetaPredictionConfig
BetaSweepConfig = _beta_sweep.BetaSweepConfig
DescribeConfig = _describe.DescribeConfig
FactorizeConfig = _factorize.FactorizeConfig
ReproduceConfig = _reproduce.ReproduceConfig
SaturationConfig = _saturation.SaturationConfig
SimilarityConfig = _similarity.SimilarityConfig
TrainConfig = _train.TrainConfig

for _options in (BenchmarkConfig, MinimizeConfig, ReadOptions):
    _options.__doc__ = described(_options)

adaptive_rates = _function(_adaptive_rates.STUDY)
beta_prediction = _function(_beta_prediction.STUDY)
beta_sweep = _function(_beta_sweep.STUDY)
describe = _function(_describe.STUDY)
evaluate = _function(_evaluate.STUDY)
factorize = _function(_factorize.STUDY)
reproduce = _function(_reproduce.STUDY)
retention = _function(_retention.STUDY)
saturation = _function(_saturation.STUDY)
similarity = _function(_similarity.STUDY)
sufficiency = _function(_sufficiency.STUDY)
train = _function(_train.STUDY)
transfer = _function(_transfer.STUDY)
