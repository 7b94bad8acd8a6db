"""A cell, the unit of work of every study, and the files that keep its outcome and checkpoint."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from recsys_jax import files
from recsys_jax.errors import listed
from recsys_jax.monitor import Monitor
from recsys_jax.seeds import digest

FORMAT_VERSION = 2  # Version 1 has no provenance, so its cells are kept and never reused.
_VALUES, _VERSION, _PROVENANCE = "__values__", "__format_version__", "__provenance__"

Outcome = dict[str, Any]
"""What a cell returns: each value is a NumPy array or a JSON value (NaN is allowed)."""


class Grouping(NamedTuple):
    """How a cell is computed in a group with others of its `family`, which share compiled shapes.

    `compute(members, monitors)` yields each one's index and outcome, as it ends. In place of the
    outcome it may yield a function that returns it, which another thread calls while it goes on.
    """

    family: str
    member: Any
    compute: Callable[[Sequence[Any], Sequence[Monitor]], Iterator[tuple[int, Any]]]


@dataclasses.dataclass(frozen=True, eq=False)
class Cell:
    """A piece of work whose outcome depends on `identity` alone.

    `identity` holds JSON values: the data's fingerprint, and every setting that matters.
    If `compute` raises `DivergedError`, the outcome is `{"diverged": message}`.
    """

    identity: Mapping[str, Any]
    compute: Callable[[Monitor], Outcome]
    cost: float = 1.0  # Relative to the other cells: it orders them and tells the time left.
    memory: float = 0.0  # Bytes. Fewer cells run at once if they would not fit.
    grouping: Grouping | None = None  # If given, it takes the place of `compute`.
    yields: frozenset[str] = frozenset()  # A stored outcome that lacks one of these is outdated.
    reusable: bool = True  # Not if it runs a user's code that has no version.
    on_host: bool = False  # It uses the host's cores and memory, while others use the accelerator.

    @functools.cached_property
    def key(self) -> str:
        return digest(dict(self.identity))[:32]


@dataclasses.dataclass(frozen=True)
class Provenance:
    """What computed a cell. A stored cell is reused only under the same."""

    engine: str
    precision: str
    code: dict[str, str]  # The digest of each source file. Empty if the code is unknown.
    kernels: str | None = None  # Release 0.2 recorded none.
    gpu_kernels: dict[str, str] | None = None  # Which of them ran. It has no bearing on reuse.

    def as_it_ran(self) -> "Provenance":
        if self.kernels != "gpu":
            return self
        from recsys_jax import triton_calls  # It imports JAX.

        return dataclasses.replace(self, gpu_kernels=triton_calls.verdicts())

    @functools.cached_property
    def tag(self) -> str:
        return digest(self.engine, self.precision, self.kernels, self.code)[:16]

    def changes_since(self, old: "Provenance") -> str:
        named = {"engine": "engine", "precision": "precision", "kernels": "choice of kernels"}
        changes = [
            f"the {words} was {getattr(old, name)} and is now {getattr(self, name)}"
            for name, words in named.items()
            if getattr(old, name) not in (None, getattr(self, name))
        ]
        if edited := sorted({name for name, _ in self.code.items() ^ old.code.items()}):
            changes.append(f"the code has changed{f' in {listed(edited, 3)}' * bool(old.code)}")
        return ", and ".join(changes)


class CellStore:
    """For the cells whose keys are in `provenance`. Without a folder, nothing is stored."""

    def __init__(self, run_folder: Path | None, provenance: Mapping[str, Provenance]):
        self._folder, self._provenance = run_folder and run_folder / "cells", provenance

    def outcome(self, key: str, names: frozenset[str]) -> Outcome | None:
        outcome = self._read(key, "npz")
        return outcome if outcome and ("diverged" in outcome or names <= outcome.keys()) else None

    def finish(self, key: str, outcome: Outcome) -> None:
        self._write(key, "npz", outcome)
        self.discard(key, "checkpoint.npz")

    def checkpoint(self, key: str) -> Outcome | None:
        return self._read(key, "checkpoint.npz")

    def save_checkpoint(self, key: str, snapshot: Mapping[str, np.ndarray]) -> int:
        """Returns the bytes that were written."""
        self._write(key, "checkpoint.npz", {name: np.asarray(a) for name, a in snapshot.items()})
        return self.path(key, "checkpoint.npz").stat().st_size if self._folder else 0

    def discard(self, key: str, *endings: str) -> None:
        for ending in (endings or ("npz", "checkpoint.npz")) if self._folder else ():
            self.path(key, ending).unlink(missing_ok=True)

    def why_stale(self, keys: Iterable[str], own: bool) -> str | None:
        """If some of these cells are stored under another provenance: how the newest differs."""
        wanted, paths = set(keys), self._folder.glob("*.npz") if self._folder else ()
        stored = {path: path.name.split(".")[:2] for path in paths}  # Each key and tag.
        stale = [
            p for p, (k, tag) in stored.items() if k in wanted and tag != self._provenance[k].tag
        ]
        stale = [p for p in stale if own or "checkpoint" not in p.name]  # A neighbour's may vanish.
        # An earlier release had other keys for the same cells.
        others = [path for path in stored if own and wanted and "checkpoint" not in path.name]
        if not (newest := max(stale or others, key=lambda p: p.stat().st_mtime, default=None)):
            return None
        old = (_read(newest) or {}).get(_PROVENANCE)
        if stale and old:
            return self._provenance[stored[newest][0]].changes_since(Provenance(**old))
        is_earlier = len(stored[newest][1]) != 16 or (old and "kernels" not in old)
        return "an earlier release computed them" if is_earlier else None

    def path(self, key: str, ending: str = "npz") -> Path:
        assert self._folder
        return self._folder / f"{key}.{self._provenance[key].tag}.{ending}"

    def _read(self, key: str, ending: str) -> Outcome | None:
        outcome = _read(self.path(key, ending)) if self._folder else None
        return outcome if outcome and outcome.pop(_PROVENANCE, None) else None

    def _write(self, key: str, ending: str, outcome: Outcome) -> None:
        if self._folder:
            self._folder.mkdir(exist_ok=True)
            provenance = dataclasses.asdict(self._provenance[key].as_it_ran())
            arrays = _encode({**outcome, _PROVENANCE: provenance})
            arrays[_VERSION] = np.array(FORMAT_VERSION)
            files.write_arrays(self.path(key, ending), arrays)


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


def _read(path: Path) -> Outcome | None:
    """A cell that cannot be read counts as not done: computing it again gives the same result."""
    try:
        arrays = files.read_arrays(path)
        return _decode(arrays) if arrays.pop(_VERSION) == FORMAT_VERSION else None
    except (OSError, KeyError, ValueError):
        return None
