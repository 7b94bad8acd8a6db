"""What a command is made of, and the command that runs a study."""

import dataclasses
import sys
from collections.abc import Callable
from pathlib import Path

from recsys_jax import api, devices
from recsys_jax.datasets.read_options import ReadOptions
from recsys_jax.options import Options, option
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
    overwrite: bool = option(False, "Replace the results of another run in --out.")


def study_command(study: Study) -> Command:
    def run(config: Options, places: InputAndOutput, reading: ReadOptions) -> None:
        from recsys_jax.report.terminal import print_presentation

        devices.configure_process()
        out = Path(places.out).expanduser() if places.out else None
        result = api.execute(
            study, config, places.data, reading, out, places.overwrite, Path("runs")
        )
        print_presentation(result.presentation)
        print(f"\nSaved in {result.folder}", file=sys.stderr)

    return Command(study.name, study.about, (study.config, InputAndOutput, ReadOptions), run)
