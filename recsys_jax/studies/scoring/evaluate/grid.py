"""Reads `--grid`, and gives the combinations of settings that it means for a model."""

import contextlib
import dataclasses
import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from recsys_jax.errors import InputError
from recsys_jax.nextitem.protocol import Model
from recsys_jax.nextitem.settings import ModelSettings
from recsys_jax.options import Shape, shapes
from recsys_jax.studies.session_cells import Learner

EXAMPLE = "--grid=window=4,8 --grid=fading=0.6,0.9"
MOST_TRIALS = 256
Config = TypeVar("Config", bound=ModelSettings)


def normalised(given: Any) -> tuple[str, ...]:
    """One text `name=a,b` for each setting, from a mapping or from texts that a list flag split."""

    def several(values: Any) -> list[str]:
        lone = isinstance(values, str) or not isinstance(values, Iterable)
        return [str(value) for value in ([values] if lone else values)]

    if isinstance(given, Mapping):
        given = [f"{name}={','.join(several(values))}" for name, values in given.items()]
    text = ",".join(several(given))
    before, *parts = re.split(r"(?:^|[\s,;])\s*([a-z_]+)\s*[=:]", text)
    values: dict[str, list[str]] = {}
    for name, rest in zip(parts[::2], parts[1::2], strict=True):
        values.setdefault(name, []).extend(re.findall(r"[^\s,;|]+", rest))
    if before.strip() or not all(values.values()):
        raise InputError(f"--grid takes settings with values, as in {EXAMPLE}, not {text!r}.")
    return tuple(f"{name}={','.join(some)}" for name, some in values.items())


def check(grid: Sequence[str], learners: Sequence[Learner], config: ModelSettings) -> None:
    known = [name for learner in learners for name in _settings(learner.model)]
    for name in (text.partition("=")[0] for text in grid):
        if name not in known:
            cure = f"Theirs are: {', '.join(dict.fromkeys(known))}." if known else "They have none."
            raise InputError(f"--grid names {name!r}, which is no setting of the --models. {cure}")
    for learner in learners:
        for settings in combinations(grid, learner.model):
            try:
                applied(settings, learner, config)
            except InputError as error:
                raise InputError(f"In --grid, {str(error).removeprefix('--')}") from None


def combinations(grid: Sequence[str], model: Model) -> list[dict[str, Any]]:
    """Of the settings that this model has. If it has none of them, there is no combination."""
    own, values = _settings(model), {}
    for name, _, texts in (text.partition("=") for text in grid):
        if name in own:
            values[name] = list(dict.fromkeys(_value(own[name], t) for t in texts.split(",")))
    if (count := math.prod(map(len, values.values()))) > MOST_TRIALS:
        raise InputError(
            f"--grid has {count:,} combinations for {model.name}, and the most is {MOST_TRIALS}. "
            "Give fewer values."
        )
    found = itertools.product(*values.values()) if values else ()
    return [dict(zip(values, combination, strict=True)) for combination in found]


def applied(
    settings: Mapping[str, Any], learner: Learner, config: Config
) -> tuple[Learner, Config]:
    shared = {name: v for name, v in settings.items() if name in shapes(ModelSettings)}
    if own := {name: value for name, value in settings.items() if name not in shared}:
        assert learner.model.config
        changed = dataclasses.replace(learner.model.config, **own)
        learner = Learner(dataclasses.replace(learner.model, config=changed), learner.loss)
    return learner, dataclasses.replace(config, **shared)


def _settings(model: Model) -> dict[str, Shape]:
    own = shapes(type(model.config)) if model.config else {}
    shared = shapes(ModelSettings) if model.is_network else {}
    return own | {name: shape for name, shape in shared.items() if name not in model.ignores}


def _value(shape: Shape, text: str) -> Any:
    """Text that does not fit stays text, for the config to refuse."""
    if shape.element is bool:
        return {"true": True, "false": False}.get(text.lower(), text)
    with contextlib.suppress(ValueError):
        return shape.element(text)
    return text
