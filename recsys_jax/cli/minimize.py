"""`minimize`: applies a retention policy to an export."""

import dataclasses
import sys

from recsys_jax import minimization as minimize
from recsys_jax.cli.command import Command
from recsys_jax.errors import InputError
from recsys_jax.minimization.policy import MinimizeConfig
from recsys_jax.options import Options, option
from recsys_jax.readers.read_options import ReadOptions


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportAndFolder(Options):
    data: tuple[str, ...] = option(
        (), "The export, which is never changed. A run that only forgets needs none."
    )
    out: str | None = option(
        None, "The folder of the result. An earlier one there is gone on from, and replaced."
    )
    overwrite: bool = option(
        False, "Start anew in --out, unless that loses an aggregate or a list of the forgotten."
    )


def _run(config: MinimizeConfig, places: ExportAndFolder, reading: ReadOptions) -> None:
    from recsys_jax.report.tables import print_presentation

    if not places.out:
        raise InputError("Name the folder of the result with --out.")
    result = minimize.minimize(
        config, places.data, out=places.out, reading=reading, overwrite=places.overwrite
    )
    print_presentation(result.presentation)
    print(f"\nSaved in {result.folder}", file=sys.stderr)


COMMAND = Command("minimize", minimize.ABOUT, (MinimizeConfig, ExportAndFolder, ReadOptions), _run)
