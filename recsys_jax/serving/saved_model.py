"""A model on disk: `model.json` (config, vocabularies, checksum) and `model.npz` (arrays)."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from recsys_jax import files
from recsys_jax.datasets.vocabulary import Vocabulary
from recsys_jax.errors import InputError
from recsys_jax.guard import Guard
from recsys_jax.seeds import digest

# Each version added arrays that an earlier reader would silently ignore: 2 a rating model's
# biases, and 3 its factors for ranking.
FORMAT_VERSION = 3
MANIFEST, ARRAYS = "model.json", "model.npz"
_CURE = "Restore the folder from a copy, or train the model again."


@dataclasses.dataclass(frozen=True, eq=False)
class SavedModel:
    kind: str  # "next_item" or "ratings"
    config: Mapping[str, Any]  # JSON values
    vocabularies: Mapping[str, Vocabulary]
    arrays: Mapping[str, np.ndarray]

    def fingerprint(self) -> str:
        ids = {name: vocabulary.fingerprint() for name, vocabulary in self.vocabularies.items()}
        return _checksum({"config": dict(self.config), "vocabularies": ids}, self.arrays)

    def write(self, folder: Path, overwrite: bool = False) -> None:
        ids = {name: vocabulary.ids.to_pylist() for name, vocabulary in self.vocabularies.items()}
        content = {"kind": self.kind, "config": dict(self.config), "vocabularies": ids}
        checksum = _checksum(content, self.arrays)
        folder = files.user_path(folder)
        guard = Guard(overwrite=overwrite, permission="overwrite=True")
        for name in (MANIFEST, ARRAYS):
            guard.check(folder / name, lambda _: is_own_manifest(files.located(folder, MANIFEST)))
        manifest = {"format_version": FORMAT_VERSION, "checksum": checksum, **content}
        with files.locked(folder), files.replacing(folder) as staged:
            files.write_arrays(staged / ARRAYS, self.arrays)
            files.write_json(staged / MANIFEST, manifest, private=True)  # It may list users.

    @classmethod
    def read(cls, folder: Path) -> "SavedModel":
        with files.opened_together(folder, (MANIFEST, ARRAYS)) as streams:
            if MANIFEST not in streams:
                raise InputError(
                    f"{folder} holds no saved model ({MANIFEST} is missing). "
                    "Give the folder that `train` or `factorize` wrote."
                )
            manifest = files.read_versioned(streams[MANIFEST], FORMAT_VERSION, _CURE)
            try:
                arrays = files.read_arrays(streams[ARRAYS])
            except (KeyError, ValueError) as error:
                raise InputError(f"{folder / ARRAYS} is missing or damaged. {_CURE}") from error
        content = {key: manifest.get(key) for key in ("kind", "config", "vocabularies")}
        if manifest.get("checksum") != _checksum(content, arrays):
            raise InputError(f"The model in {folder} is damaged: its checksum is wrong. {_CURE}")
        vocabularies = {name: Vocabulary.of(ids) for name, ids in manifest["vocabularies"].items()}
        return cls(manifest["kind"], manifest["config"], vocabularies, arrays)


def is_own_manifest(path: Path) -> bool:
    """By its first two keys, so that a damaged one may be replaced too."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return bool(re.match(rb'\s*{\s*"format_version": *\d+,\s*"checksum"', stream.read(100)))


def _checksum(content: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> str:
    names = sorted(arrays)
    return digest(content, names, *(np.asarray(arrays[name]) for name in names))
