"""What a command is made of, and the command that runs a study."""

import dataclasses
import sys
from collections.abc import Callable
from pathlib import Path

from recsys_jax import api, devices
from recsys_jax.files import user_path
from recsys_jax.options import Options, option
from recsys_jax.readers.cache import cache_folder
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.runs.cluster import Hardware, connect
from recsys_jax.studies.study import Study


@dataclasses.dataclass(frozen=True)
class Command:
    """`run` gets one value of each class in `options`, filled in from the flags."""

    name: str
    about: str
    options: tuple[type[Options], ...]
    run: Callable[..., None]


@dataclasses.dataclass(frozen=True, kw_only=True)
class InputAndOutput(Options):
    data: tuple[str, ...] = option(
        (), "A file, a folder or a name from `datasets`. Without it, the data is simulated."
    )
    out: str | None = option(
        None, "The run folder. By default it is under runs/, named after the settings."
    )
    overwrite: bool = option(
        False, "Replace another run in --out, or a file of your own, but never the data."
    )
    recompute: bool = option(False, "Reuse no stored cell or checkpoint.")


def study_command(study: Study) -> Command:
    def run(
        config: Options,
        places: InputAndOutput,
        reading: ReadOptions,
        hardware: Hardware = Hardware(),  # noqa: B008 (frozen)
    ) -> None:
        from recsys_jax.report.tables import print_presentation

        if study.trains:
            devices.configure_process(cache_folder())
            connect(hardware)
        result = api.execute(
            study,
            config,
            places.data,
            reading,
            user_path(places.out) if places.out else None,
            places.overwrite,
            hardware.cells_at_once,
            default_parent=Path("runs"),
            recompute=places.recompute,
            own_process=True,
        )
        if result.folder:  # Of several processes, one writes the results.
            print_presentation(result.presentation)
            print(f"\nSaved in {result.folder}", file=sys.stderr)

    options = (study.config, InputAndOutput, ReadOptions, *([Hardware] if study.trains else []))
    return Command(study.name, study.about, options, run)
