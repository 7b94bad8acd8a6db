"""Settings as frozen dataclasses. Each field states its default, help and valid values once.

The command line makes its flags from these fields, and a public config its docstring.
"""

import csv
import dataclasses
import inspect
import io
import math
import numbers
import textwrap
import types
import typing
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple, Self

from recsys_jax.errors import InputError


class Shape(NamedTuple):
    """What a field's annotation asks for."""

    element: type
    many: bool
    optional: bool


def option(
    default: Any,
    help: str,
    *,
    choices: Collection[str] | None = None,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    below: float | None = None,
    flag: bool = True,
) -> Any:
    """A field of `Options`. For a tuple, the limits hold for each element.

    Without a `flag` it is for Python alone: its class checks it, and a run does not record it.
    """
    bounds = {"at least": at_least, "above": above, "at most": at_most, "below": below}
    given = {words: bound for words, bound in bounds.items() if bound is not None}
    metadata = {"help": help, "choices": choices, "bounds": given, "flag": flag}
    return dataclasses.field(default=default, metadata=metadata)


def _flags_of(options: Any) -> list[dataclasses.Field]:
    return [field for field in dataclasses.fields(options) if field.metadata["flag"]]


def shapes(options: type) -> dict[str, Shape]:
    """Reads annotations of the forms `T`, `T | None` and `tuple[T, ...]`."""
    found, hints = {}, typing.get_type_hints(options)
    for name, hint in ((field.name, hints[field.name]) for field in _flags_of(options)):
        optional = isinstance(hint, types.UnionType) and type(None) in typing.get_args(hint)
        hint = typing.get_args(hint)[0] if optional else hint
        many = typing.get_origin(hint) is tuple
        found[name] = Shape(typing.get_args(hint)[0] if many else hint, many, optional)
    return found


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """Checks every field when it is made. A tuple field also takes a list or a single value."""

    def __new__(cls, *_: Any, **keywords: Any) -> Self:
        options = super().__new__(cls)
        given = frozenset(name for name, value in keywords.items() if value is not None)
        object.__setattr__(options, "_given", given)
        return options

    def __post_init__(self) -> None:
        shape_of = shapes(type(self))
        for field in _flags_of(self):
            value, shape = getattr(self, field.name), shape_of[field.name]
            if value is None and shape.optional:
                continue
            if shape.many:
                single = isinstance(value, str) or not isinstance(value, Iterable)
                values = [value] if single else list(value)
                if not values and field.default:
                    raise InputError(f"--{field.name} needs at least one value.")
                value = tuple(dict.fromkeys(_checked(field, shape.element, v) for v in values))
            else:
                value = _checked(field, shape.element, value)
            object.__setattr__(self, field.name, value)


_KINDS: dict[type, tuple[type, str]] = {
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a finite number"),
    str: (str, "text"),
    bool: (bool, "true or false"),
}
_HOLDS = {
    "at least": lambda value, bound: value >= bound,
    "above": lambda value, bound: value > bound,
    "at most": lambda value, bound: value <= bound,
    "below": lambda value, bound: value < bound,
}


def _checked(field: dataclasses.Field, element: type, value: Any) -> Any:
    if isinstance(element, types.UnionType):  # A name, or the object itself.
        if not isinstance(value, element):
            raise InputError(f"{field.name} cannot take {value!r}.")
    elif element in _KINDS:
        accepted, words = _KINDS[element]
        right_type: bool = isinstance(value, accepted)
        if not right_type or (element is float and not math.isfinite(value)):
            raise InputError(f"--{field.name} takes {words}, not {value!r}.")
        value = element(value)
    choices, bounds = field.metadata["choices"], field.metadata["bounds"]
    if choices is not None and isinstance(value, str) and value not in choices:
        raise InputError(f"--{field.name} has no value {value!r}. Use: {', '.join(choices)}.")
    if not all(_HOLDS[words](value, bound) for words, bound in bounds.items()):
        raise InputError(f"--{field.name} must be {_limits(field)}, not {value}.")
    return value


def _limits(field: dataclasses.Field) -> str:
    return " and ".join(f"{words} {bound:,}" for words, bound in field.metadata["bounds"].items())


def fields_of(options: type[Options], flags_only: bool = True) -> list[dataclasses.Field]:
    """A class's own fields come before those that it inherits."""
    every = _flags_of(options) if flags_only else dataclasses.fields(options)
    fields = {field.name: field for field in every}
    names = (name for base in options.__mro__ for name in inspect.get_annotations(base))
    return [fields[name] for name in dict.fromkeys(names) if name in fields]


def help_of(field: dataclasses.Field) -> str:
    choices = field.metadata["choices"]
    return field.metadata["help"] + (f" Values: {', '.join(choices)}." if choices else "")


def described(options: type[Options]) -> str:
    """The class's docstring, followed by each field's help, limits and default."""
    lines = [
        f"{inspect.getdoc(options)}\n",
        "It is a frozen dataclass, whose fields are keywords and have the names of the flags. A",
        "field that holds a tuple also takes a list or one value. A bad value raises `InputError`.",
        "\nArgs:",
    ]
    for field in fields_of(options, flags_only=False):
        limits = f" It must be {_limits(field)}." if field.metadata["bounds"] else ""
        text = f"{field.name}: {help_of(field)}{limits} Default: `{field.default!r}`."
        lines += textwrap.wrap(
            text, 92, initial_indent=" " * 4, subsequent_indent=" " * 8, break_on_hyphens=False
        )
    return "\n".join(lines)


def settings_of(options: Options) -> dict[str, Any]:
    """The fields as JSON values. An object, such as a user's own model, stands as its name."""

    def named(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(named, value))
        if value is None or isinstance(value, str | int | float):
            return value
        name = getattr(value, "name", None)  # A table may have none, or a column of that name.
        return name if isinstance(name, str) else type(value).__name__

    return {f.name: named(getattr(options, f.name)) for f in _flags_of(options)}


def given_in(options: Options) -> frozenset[str]:
    """The fields that the user named, as flags or as keywords, even with their default values."""
    return vars(options)["_given"]


def changed_in(options: Options) -> dict[str, Any]:
    """The settings that differ from their defaults."""
    defaults = {field.name: field.default for field in dataclasses.fields(options)}
    return {name: value for name, value in settings_of(options).items() if value != defaults[name]}


def as_flags(settings: Mapping[str, Any]) -> list[str]:
    """The words of a command line that give these settings."""

    def text(value: Any) -> Any:
        if not isinstance(value, tuple | list):
            return value
        line = io.StringIO()
        csv.writer(line, lineterminator="").writerow(value)
        return line.getvalue()

    return [f"--{name}={text(value)}" for name, value in settings.items()]
