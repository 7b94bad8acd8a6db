"""What a study is made of."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from recsys_jax.datasets.read_options import ReadOptions
from recsys_jax.options import Options
from recsys_jax.runs.runner import Run
from recsys_jax.studies.result import Result

Config = TypeVar("Config", bound=Options)
Data = TypeVar("Data")


@dataclasses.dataclass(frozen=True)
class Inputs(Generic[Config, Data]):
    config: Config  # With every default that depends on the data or the machine filled in.
    data: Data
    fingerprint: str
    label: str  # Names the default run folder.


@dataclasses.dataclass(frozen=True)
class Study(Generic[Config, Data]):
    """`prepare` reads and checks all input before any folder is made; then `run` computes.

    `prepare` gets the user's sources of data: paths, catalogue names, tables or prepared data.
    There are none when the data is to be simulated.
    """

    name: str
    about: str
    config: type[Config]
    prepare: Callable[[Config, Sequence[Any], ReadOptions], Inputs[Config, Data]]
    run: Callable[[Config, Data, Run], Result]
    several_data_sets: bool = False
    trains: bool = True  # If not, its earlier results are cheap, and a new run may replace them.
