"""`report`: draws a finished run's figures and report again."""

import dataclasses
import sys

from recsys_jax import files
from recsys_jax.cli.command import Command
from recsys_jax.errors import InputError
from recsys_jax.guard import Guard
from recsys_jax.options import Options, option
from recsys_jax.report.output import build_report
from recsys_jax.report.result import CURE
from recsys_jax.runs import folder as run_folder


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReportOptions(Options):
    out: str | None = option(None, "The folder of a finished run.")
    overwrite: bool = option(False, "Replace a file of your own that has a figure's name.")


def _run(options: ReportOptions) -> None:
    from recsys_jax.report.tables import print_presentation

    if not options.out:
        raise InputError("Name the run folder with --out.")
    folder = files.user_path(options.out)
    run_folder.read_manifest(folder)
    with files.locked(folder):
        try:
            print_presentation(build_report(folder, Guard(overwrite=options.overwrite)))
        except InputError:
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            # These same files were drawn when they were written, so they have changed since.
            raise InputError(
                f"{folder / run_folder.PRESENTATION} or the {run_folder.MANIFEST} beside it is "
                f"damaged ({type(error).__name__}: {error}). {CURE}"
            ) from error
    print(f"\nWrote {folder / run_folder.REPORT}", file=sys.stderr)


COMMAND = Command(
    "report",
    "Rebuild a run's report and figures, without data or training.",
    (ReportOptions,),
    _run,
)
