"""The settings of `evaluate`, and the combinations that its --grid means for a model."""

import contextlib
import dataclasses
import itertools
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from recsys_jax.errors import InputError
from recsys_jax.nextitem import splits
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.protocol import Model
from recsys_jax.nextitem.settings import LOSSES, ModelSettings
from recsys_jax.options import Shape, option, shapes
from recsys_jax.studies import session_inputs

NEXT_ITEM, NEXT_BASKET = "next_item", "next_basket"
USUAL_MODELS = {
    NEXT_ITEM: ("counts", "markov_last", "popularity"),
    NEXT_BASKET: ("personal", "most_bought", "popularity"),
}
USUAL_KS = {NEXT_ITEM: (4, 20), NEXT_BASKET: (10, 20)}
MOST_TRIALS = 256
_EXAMPLE = "--grid=window=4,8 --grid=fading=0.6,0.9"


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluateConfig(session_inputs.ScoringConfig):
    """The settings of `evaluate`."""

    task: str = option(
        NEXT_ITEM,
        "What is predicted: each item from those before it in its session, or a whole order from "
        "the customer's earlier ones.",
        choices=tuple(USUAL_MODELS),
    )
    market: tuple[str, ...] = option(
        (), "The markets to score in, or all. By default the data's only one, or simulated Sweden."
    )
    models: tuple[str | Model, ...] = option(
        (),
        f"The models to fit. By default {','.join(USUAL_MODELS[NEXT_ITEM])}, none with "
        f"--model_dir, and {','.join(USUAL_MODELS[NEXT_BASKET])} for next_basket.",
        choices=MODELS,
    )
    losses: tuple[str, ...] = option(
        (), f"Each network is trained with each loss. {session_inputs.DEFAULT_LOSS}", choices=LOSSES
    )
    model_dir: str | None = option(
        None,
        "The folder of a model that `train` saved. With no --test_data, --split or --models, it is "
        "scored on the sessions of --data that are later than its training data.",
    )
    test_data: Any = option(  # noqa: RUF009
        None, "Sessions to score on, read like --data. The models are then fitted on all of --data."
    )
    split: str | None = option(
        None,
        f"Without --test_data, what is held out: {splits.ABOUT}; or each customer's last order. By "
        "default random, and last_order for next_basket.",
        choices=(*splits.KINDS, splits.LAST_ORDER),
    )
    validation_share: float = option(
        splits.VALIDATION_SHARE,
        "Share of the sessions that a random or temporal split holds out, as --grid does too.",
        above=0,
        below=1,
    )
    k: tuple[int, ...] = option(
        (),
        "Lengths of a list of recommendations. By default 4,20, and 10,20 for next_basket.",
        at_least=1,
        at_most=1000,
    )
    repeats: int = option(
        1, "Fits of each model, with new weights and a new random split.", at_least=1, at_most=1000
    )
    grid: tuple[str, ...] = option(
        (),
        f"Settings to tune on a slice of the training data, as in {_EXAMPLE}. Every "
        "combination is tried, and the best at the largest --k is fitted.",
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "grid", _normalised(self.grid))
        if isinstance(given := self.test_data, list | tuple):
            if len(given) != 1:
                raise InputError(f"`evaluate` takes one --test_data, not {len(given)}.")
            object.__setattr__(self, "test_data", given[0])
        for name in ("model_dir", "test_data"):
            if isinstance(path := getattr(self, name), os.PathLike):
                object.__setattr__(self, name, os.fspath(path))
        super().__post_init__()
        object.__setattr__(self, "k", self.k or USUAL_KS[self.task])
        if self.whole_orders and (self.split == splits.LAST_ITEM or self.model_dir):
            raise InputError(
                "--task=next_basket fits its models and predicts whole orders, so it takes neither "
                "--model_dir nor --split=last_item. Use --split=last_order."
            )
        if self.split and self.test_data is not None:
            raise InputError(
                "--split holds out a part of --data, so it cannot go with --test_data."
            )

    @property
    def whole_orders(self) -> bool:
        return self.task == NEXT_BASKET


def _normalised(given: Any) -> tuple[str, ...]:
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
        raise InputError(f"--grid takes settings with values, as in {_EXAMPLE}, not {text!r}.")
    return tuple(f"{name}={','.join(some)}" for name, some in values.items())


def check_grid(config: EvaluateConfig) -> None:
    grid, models = config.grid, session_inputs.models_of(config.models)
    known = [name for model in models for name in _settings(model)]
    for name in (text.partition("=")[0] for text in grid):
        if name not in known:
            cure = f"Theirs are: {', '.join(dict.fromkeys(known))}." if known else "They have none."
            raise InputError(f"--grid names {name!r}, which is no setting of the --models. {cure}")
    for model in models:
        for settings in combinations(grid, model):
            try:
                with_settings(settings, model, config)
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


def with_settings(
    settings: Mapping[str, Any], model: Model, config: EvaluateConfig
) -> tuple[Model, EvaluateConfig]:
    shared = {name: v for name, v in settings.items() if name in shapes(ModelSettings)}
    if own := {name: value for name, value in settings.items() if name not in shared}:
        assert model.config
        model = dataclasses.replace(model, config=dataclasses.replace(model.config, **own))
    return model, dataclasses.replace(config, **shared)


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
