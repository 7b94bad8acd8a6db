"""Finished cells and checkpoints on disk, each in one file named after the cell's identity."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from recsys_jax import files

FORMAT_VERSION = 1
_VALUES, _VERSION = "__values__", "__format_version__"

Outcome = dict[str, Any]
"""What a cell returns: each value is a NumPy array or a JSON value (NaN is allowed)."""


class CellStore:
    """Without a folder, nothing is stored."""

    def __init__(self, run_folder: Path | None):
        self._folder = run_folder and run_folder / "cells"

    def outcome(self, key: str, names: frozenset[str]) -> Outcome | None:
        return _holding(names, self._folder / f"{key}.npz") if self._folder else None

    def adopt_from_sibling(self, key: str, names: frozenset[str]) -> Outcome | None:
        """Copies the same cell from a run in a folder beside this one, if there is any."""
        siblings = self._folder.resolve().parents[1].glob("*/cells") if self._folder else ()
        for cells in siblings:
            if outcome := _holding(names, cells / f"{key}.npz"):
                self.finish(key, outcome)
                return outcome
        return None

    def finish(self, key: str, outcome: Outcome) -> None:
        if self._folder:
            _write(self._folder / f"{key}.npz", outcome)
            (self._folder / f"{key}.checkpoint.npz").unlink(missing_ok=True)

    def checkpoint(self, key: str) -> Outcome | None:
        return _read(self._folder / f"{key}.checkpoint.npz") if self._folder else None

    def save_checkpoint(self, key: str, snapshot: Mapping[str, np.ndarray]) -> None:
        if self._folder:
            arrays = {name: np.asarray(array) for name, array in snapshot.items()}
            _write(self._folder / f"{key}.checkpoint.npz", arrays)


def as_stored(outcome: Outcome) -> Outcome:
    """`outcome` as it would be read back, so that a resumed run sees what an unbroken one does."""
    return _decode(_encode(outcome))


def _encode(outcome: Outcome) -> dict[str, np.ndarray]:
    arrays = {name: value for name, value in outcome.items() if isinstance(value, np.ndarray)}
    values = {name: value for name, value in outcome.items() if name not in arrays}
    text = json.dumps(values, default=lambda scalar: scalar.item())
    return {**arrays, _VALUES: np.frombuffer(text.encode(), np.uint8)}


def _decode(arrays: dict[str, np.ndarray]) -> Outcome:
    values = json.loads(arrays.pop(_VALUES).tobytes())
    return values | arrays


def _write(path: Path, outcome: Outcome) -> None:
    path.parent.mkdir(exist_ok=True)
    files.write_arrays(path, {**_encode(outcome), _VERSION: np.array(FORMAT_VERSION)})


def _holding(names: frozenset[str], path: Path) -> Outcome | None:
    outcome = _read(path)
    return outcome if outcome and ("diverged" in outcome or names <= outcome.keys()) else None


def _read(path: Path) -> Outcome | None:
    """A cell that cannot be read counts as not done: computing it again gives the same result."""
    try:
        arrays = files.read_arrays(path)
        return _decode(arrays) if arrays.pop(_VERSION) == FORMAT_VERSION else None
    except (OSError, KeyError, ValueError):
        return None
