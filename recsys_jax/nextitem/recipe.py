"""What the trainer needs to know of a network, besides a fit's inputs."""

import dataclasses
from collections.abc import Callable
from typing import Any

from recsys_jax.nextitem.settings import ModelSettings


@dataclasses.dataclass(frozen=True, eq=False)
class Recipe:
    name: str
    build: Callable[[int, ModelSettings], Any]  # From the catalogue's size to a flax module.
    loss: Callable | None = None  # Otherwise the study's.
    optimizer: Any = None  # Otherwise Adam, at the study's rate.
    negatives: int | None = None  # For its own loss.
    built_in: bool = False  # Its module has a field `catalogue_size`, as row-wise training needs.
