"""A command, and its flags, which are made from the fields of `Options` classes."""

import csv
import dataclasses
import os
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from absl import flags

from recsys_jax.errors import InputError
from recsys_jax.options import Options, Shape, fields_of, help_of, shapes

_DEFINERS: dict[type, Any] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
}


@dataclasses.dataclass(frozen=True)
class Command:
    """`run` gets one value of each class in `options`, filled in from the flags."""

    name: str
    about: str
    options: tuple[type[Options], ...]
    run: Callable[..., None]


def parse(classes: Sequence[type[Options]], arguments: Sequence[str]) -> list[Options]:
    values = flags.FlagValues()  # Its own, since global flags would collide between commands.
    for options in classes:
        for name, shape in shapes(options).items():
            define = _DEFINERS.get(shape.element, flags.DEFINE_string)
            (flags.DEFINE_multi_string if shape.many else define)(
                name, None, "", flag_values=values
            )
    try:
        _, *stray = values(["", *arguments])
    except flags.Error as error:
        raise InputError(f"{str(error).rstrip('.')}. See --help.") from None
    if stray:
        raise InputError(
            f"{stray[0]!r} belongs to no flag. Write --name=value, with quotes around spaces."
        )
    return [
        options(
            **{
                name: _elements(name, shape, given) if shape.many else given
                for name, shape in shapes(options).items()
                if (given := values[name].value) is not None
            }
        )
        for options in classes
    ]


def _elements(name: str, shape: Shape, given: Sequence[str]) -> list[Any]:
    """A list is comma-separated, or the flag is repeated. A path that exists is never split."""
    texts = []
    for text in given:
        whole = "," in text and os.path.exists(text)  # noqa: PTH110 (Path raises on long text)
        rows = [[text]] if whole else csv.reader(text.splitlines(), skipinitialspace=True)
        texts += [cell for row in rows for cell in row]
    texts = [text.strip() for text in texts if text.strip()]
    if not texts:
        raise InputError(f"--{name} is empty. Give it a value, or leave it out.")
    if shape.element not in (int, float):
        return texts
    try:
        return [shape.element(text) for text in texts]
    except ValueError:
        raise InputError(f"--{name} takes numbers between commas, not {given[-1]!r}.") from None


def help_text(classes: Sequence[type[Options]]) -> str:
    lines = []
    for options in classes:
        for field in fields_of(options):
            default = field.default
            shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
            shown = f"{shown:.4g}" if isinstance(shown, float) else shown
            unset = shown is None or shown is False or shown == ""
            lines.append(f"  --{field.name}" + ("" if unset else f" (default: {shown})"))
            text = help_of(field)
            lines += textwrap.wrap(text, 96, initial_indent=" " * 6, subsequent_indent=" " * 6)
        lines.append("")
    return "\n".join(lines)
