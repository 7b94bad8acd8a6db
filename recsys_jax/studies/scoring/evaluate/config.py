"""The settings of `evaluate`."""

import dataclasses
import os
from typing import Any

from recsys_jax.errors import InputError
from recsys_jax.nextitem import splits
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.protocol import Model
from recsys_jax.nextitem.settings import LOSSES
from recsys_jax.options import option
from recsys_jax.studies import session_cells, session_inputs
from recsys_jax.studies.scoring.evaluate import grid

USUAL_MODELS = ("counts", "markov_last", "popularity")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluateConfig(session_inputs.SessionConfig):
    """The settings of `evaluate`."""

    market: tuple[str, ...] = option(
        (), "The markets to score in, or all. By default the data's only one, or simulated Sweden."
    )
    models: tuple[str | Model, ...] = option(
        (),
        f"The models to fit. By default {','.join(USUAL_MODELS)}, or none with --model_dir.",
        choices=MODELS,
    )
    losses: tuple[str, ...] = option(
        (), f"Each network is trained with each loss. {session_cells.DEFAULT_LOSS}", choices=LOSSES
    )
    model_dir: str | None = option(
        None,
        "The folder of a model that `train` saved. With no --test_data, --split or --models, it is "
        "scored on all of --data.",
    )
    test_data: Any = option(  # noqa: RUF009
        None, "Sessions to score on, read like --data. The models are then fitted on all of --data."
    )
    split: str | None = option(
        None,
        f"Without --test_data, what is held out: {splits.ABOUT}. By default random.",
        choices=splits.KINDS,
    )
    validation_share: float = option(
        splits.VALIDATION_SHARE,
        "Share of the sessions that a random or temporal split holds out, as --grid does too.",
        above=0,
        below=1,
    )
    k: tuple[int, ...] = option(
        (4, 20), "Lengths of a list of recommendations.", at_least=1, at_most=1000
    )
    repeats: int = option(
        1, "Fits of each model, with new weights and a new random split.", at_least=1, at_most=1000
    )
    grid: tuple[str, ...] = option(
        (),
        f"Settings to tune on a slice of the training data, as in {grid.EXAMPLE}. Every "
        "combination is tried, and the best at the largest --k is fitted.",
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "grid", grid.normalised(self.grid))
        for name in ("model_dir", "test_data"):
            if isinstance(path := getattr(self, name), os.PathLike):
                object.__setattr__(self, name, os.fspath(path))
        super().__post_init__()
        if self.split and self.test_data is not None:
            raise InputError(
                "--split holds out a part of --data, so it cannot go with --test_data."
            )
