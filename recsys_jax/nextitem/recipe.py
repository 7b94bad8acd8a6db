"""What makes a network into a model. It imports no JAX, so that `--help` stays quick."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from recsys_jax.nextitem import demands
from recsys_jax.nextitem.protocol import Begun, Model, Scorer, Training
from recsys_jax.nextitem.settings import ModelSettings

# With the bias, a row of the output layer is 64 wide, which suits vector units.
DEFAULTS = {"embedding_size": 63, "hidden_size": 63, "learning_rate": 3e-3, "dropout": 0.25}
DEFAULTS |= {"epochs": 12, "converge": True}


@dataclasses.dataclass(frozen=True, eq=False)
class Recipe:
    name: str
    build: Callable[[int, ModelSettings], Any]  # From the catalogue's size to a flax module.
    loss: Callable | None = None  # Otherwise the study's.
    optimizer: Any = None  # Otherwise Adam, at the study's rate.
    negatives: int | None = None  # For its own loss.
    built_in: bool = False  # Its module has a field `catalogue_size`, as row-wise training needs.

    def begin(self, training: Training) -> Begun:
        from recsys_jax.nextitem.trainer import jobs

        return Begun(jobs.job_for(self, training), lambda scorer: scorer)

    def restore(self, arrays: Mapping[str, np.ndarray], settings: ModelSettings) -> Any:
        from recsys_jax.nextitem.trainer import jobs

        return jobs.restore(self, arrays, settings)

    def fit(self, training: Training) -> Scorer:
        return self.begin(training).alone()

    def model(self, defaults: Mapping[str, Any] = DEFAULTS, **more: Any) -> Model:
        return Model(
            self.name,
            self.fit,
            demands.of_network,
            self.restore,
            defaults,
            is_network=True,
            begin=self.begin,
            **more,
        )
