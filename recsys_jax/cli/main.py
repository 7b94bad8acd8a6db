"""`recsys-jax NAME --flags`: the one dispatcher, behind every script in `experiments/` too."""

import difflib
import io
import os
import pkgutil
import sys
from collections.abc import Sequence

from recsys_jax.cli import flags
from recsys_jax.cli.command import Command, study_command
from recsys_jax.errors import InputError

COMMANDS = {
    "saturation": "recsys_jax.studies.saturation:STUDY",
    "similarity": "recsys_jax.studies.similarity:STUDY",
    "transfer": "recsys_jax.studies.transfer:STUDY",
    "sufficiency": "recsys_jax.studies.sufficiency:STUDY",
    "describe": "recsys_jax.studies.describe:STUDY",
    "beta_sweep": "recsys_jax.studies.beta_sweep:STUDY",
    "beta_prediction": "recsys_jax.studies.beta_prediction:STUDY",
    "adaptive_rates": "recsys_jax.studies.adaptive_rates:STUDY",
    "train": "recsys_jax.studies.train:STUDY",
    "factorize": "recsys_jax.studies.factorize:STUDY",
    "recommend": "recsys_jax.cli.recommend:COMMAND",
    "report": "recsys_jax.cli.report:COMMAND",
    "datasets": "recsys_jax.cli.datasets:COMMAND",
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
    except OSError as error:
        place = f" {error.filename}" if error.filename else " a file"
        return _fail(
            f"Error: cannot use{place}: {error.strerror or error}. Put that right or choose "
            "another place, and run the command again: finished work is kept.",
            _BAD_INPUT,
        )
    except KeyboardInterrupt:
        return _fail("\nInterrupted. The same command goes on from here.", _INTERRUPTED)
    return 0


def _fail(message: str, status: int) -> int:
    print(message, file=sys.stderr)
    return status


def _dispatch(arguments: Sequence[str]) -> None:
    if not arguments or arguments[0] in {*_HELP, "help"}:
        print("usage: recsys-jax COMMAND [--flag=value ...]\n")
        for name in COMMANDS:
            print(f"  {name:<17}{_command(name).about}")
        print("\n`recsys-jax COMMAND --help` lists a command's flags.")
        return
    command = _command(arguments[0])
    if _HELP.intersection(arguments):
        print(f"usage: recsys-jax {command.name} [--flag=value ...]\n\n{command.about}\n")
        print(flags.help_text(command.options), end="")
    else:
        command.run(*flags.parse(command.options, arguments[1:]))


def _command(name: str) -> Command:
    if name not in COMMANDS:
        close = difflib.get_close_matches(name, COMMANDS, n=1)
        cure = f"Did you mean {close[0]}?" if close else f"Use: {', '.join(COMMANDS)}."
        raise InputError(f"There is no command {name!r}. {cure}")
    found = pkgutil.resolve_name(COMMANDS[name])
    return found if isinstance(found, Command) else study_command(found)
