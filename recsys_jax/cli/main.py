"""`recsys-jax NAME --flags`: the one dispatcher, behind every script in `experiments/` too."""

import dataclasses
import difflib
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from recsys_jax import api, devices
from recsys_jax.cli import minimize, recommend, small_commands
from recsys_jax.cli.command import Command, help_text, parse
from recsys_jax.errors import OUT_OF_MEMORY, InputError, is_out_of_memory
from recsys_jax.files import user_path
from recsys_jax.options import Options, option
from recsys_jax.readers.cache import cache_folder
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.report.tables import print_presentation
from recsys_jax.runs.cluster import Hardware, connect
from recsys_jax.runs.folder import version_of
from recsys_jax.studies import describe, reproduce
from recsys_jax.studies.data_size import retention, saturation, sufficiency
from recsys_jax.studies.markets import similarity, transfer
from recsys_jax.studies.ratings import adaptive_rates, beta_prediction, beta_sweep, factorize
from recsys_jax.studies.scoring import evaluate, train
from recsys_jax.studies.study import Study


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


COMMANDS = {
    command.name: command
    for command in (
        study_command(reproduce.STUDY),
        study_command(saturation.STUDY),
        study_command(similarity.STUDY),
        study_command(transfer.STUDY),
        study_command(sufficiency.STUDY),
        study_command(retention.STUDY),
        minimize.COMMAND,
        study_command(describe.STUDY),
        study_command(beta_sweep.STUDY),
        study_command(beta_prediction.STUDY),
        study_command(adaptive_rates.STUDY),
        study_command(evaluate.STUDY),
        study_command(train.STUDY),
        study_command(factorize.STUDY),
        recommend.COMMAND,
        small_commands.REPORT,
        small_commands.DATASETS,
        small_commands.SIMULATE,
        small_commands.BENCHMARK,
    )
}
_HELP = {"--help", "-h", "-help", "--helpfull", "--helpshort"}
_BAD_INPUT, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141


def main(name: str | None = None) -> None:
    """A script passes its command's name; the installed program takes it from the arguments."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(run([name, *sys.argv[1:]] if name else sys.argv[1:]))


def run(arguments: Sequence[str]) -> int:
    """Returns the exit status."""
    try:
        _dispatch(arguments)
        sys.stdout.flush()
    except InputError as error:
        return _fail(f"Error: {error}", _BAD_INPUT)
    except BrokenPipeError:  # As in `| head`. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except Exception as error:
        if is_out_of_memory(error):
            return _fail(f"Error: {OUT_OF_MEMORY}", _BAD_INPUT)
        if not isinstance(error, OSError):
            raise
        place = f" {error.filename}" if error.filename else " a file"
        return _fail(
            f"Error: cannot use{place}: {error.strerror or error}. Put that right or choose "
            "another place, and run the command again: finished work is kept.",
            _BAD_INPUT,
        )
    except KeyboardInterrupt:
        less = ", without --recompute" * any(word.startswith("--recompute") for word in arguments)
        return _fail(f"\nInterrupted. The same command goes on from here{less}.", _INTERRUPTED)
    return 0


def _fail(message: str, status: int) -> int:
    print(message, file=sys.stderr)
    return status


def _dispatch(arguments: Sequence[str]) -> None:
    if "--version" in arguments:
        print(f"recsys-jax {version_of('recsys-jax') or '(not installed)'}")
        return
    if not arguments or arguments[0] in {*_HELP, "help"}:
        print("usage: recsys-jax COMMAND [--flag=value ...]\n")
        for name in COMMANDS:
            print(f"  {name:<17}{_command(name).about}")
        print("\n`recsys-jax COMMAND --help` lists a command's flags, and --version the version.")
        return
    command = _command(arguments[0])
    if _HELP.intersection(arguments):
        print(f"usage: recsys-jax {command.name} [--flag=value ...]\n\n{command.about}\n")
        print(help_text(command.options), end="")
    else:
        command.run(*parse(command.options, arguments[1:]))


def _command(name: str) -> Command:
    if name not in COMMANDS:
        close = difflib.get_close_matches(name, COMMANDS, n=1)
        cure = f"Did you mean {close[0]}?" if close else f"Use: {', '.join(COMMANDS)}."
        raise InputError(f"There is no command {name!r}. {cure}")
    return COMMANDS[name]
