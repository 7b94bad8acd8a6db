"""The models by name. Each is one file or folder, which is imported when the model is used."""

import importlib
from collections.abc import Iterator, Mapping

from recsys_jax.errors import InputError
from recsys_jax.nextitem.protocol import Model

# Each model's module in this folder. It has the `Model` under the same name in capitals.
_MODULES = {
    "lstm": "lstm",
    "gru": "gru",
    "sasrec": "sasrec",
    "hybrid": "hybrid",
    "counts": "counts.model",
    "personal": "personal.model",
    "vsknn": "neighbours",
    "stan": "neighbours",
    "markov": "baselines",
    "markov_last": "baselines",
    "popularity": "baselines",
    "most_bought": "baselines",
}
# This list never grows, since a user's program may already call its model by any other name.
_RESERVED = ("lstm", "gru", "hybrid", "markov", "markov_last", "popularity")


class _Models(Mapping[str, Model]):
    def __getitem__(self, name: str) -> Model:
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name.upper())

    def __contains__(self, name: object) -> bool:
        return name in _MODULES

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULES)

    def __len__(self) -> int:
        return len(_MODULES)


MODELS = _Models()


def model_of(given: str | Model) -> Model:
    return MODELS[given] if isinstance(given, str) else given


def require_own_name(name: str) -> None:
    if not name or not isinstance(name, str) or name in _RESERVED:
        raise InputError(f"Give your model a name other than: {', '.join(_RESERVED)}.")
