"""A run folder: one writer at a time, and one set of settings and data."""

import contextlib
import json
import platform
from collections.abc import Collection, Iterable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from recsys_jax import files
from recsys_jax.errors import InputError
from recsys_jax.guard import Guard
from recsys_jax.serving import saved_model

FORMAT_VERSION = 1
MANIFEST = "run.json"
RESULTS, SUMMARY, REPORT, PRESENTATION = "results.csv", "summary.json", "report.html", "report.json"
HISTORY = "training_history.csv"
_OUTPUTS = (RESULTS, SUMMARY, REPORT, PRESENTATION, HISTORY)
_MODEL = (saved_model.MANIFEST, saved_model.ARRAYS)
_SAVE_A_MODEL = ("train", "factorize")
MAKER = "recsys-jax"  # Figures and LaTeX tables bear it.
_OF_THE_DEVICE = ("engine", "kernels")  # They are chosen anew, wherever a run goes on.
_HOW_IT_RUNS = (*_OF_THE_DEVICE, "precision")
# Releases 0.1 and 0.2 recorded no such options, and set aside no refund, guest or deleted product.
_READ_BY_EARLIER_RELEASES = {
    "quantity_column": "none",
    "guest_ids": ["none"],
    "deleted_items": ["none"],
}
_PACKAGES = ("recsys-jax", "jax", "jaxlib", "flax", "optax", "numpy", "pyarrow", "scipy")


def read_manifest(folder: Path) -> dict[str, Any]:
    if not (path := files.located(folder, MANIFEST)).is_file():
        raise InputError(f"{folder} is not a run folder: it has no {MANIFEST}.")
    cure = "Run the study's command with --overwrite, or with another --out."
    kinds = {"study": str, "config": dict, "data_fingerprint": str, "versions": dict}
    stored = files.read_versioned(path, FORMAT_VERSION, cure, **kinds)
    if stored["study"] == "factorize":  # Release 0.1 had neither, and so no flags to record.
        stored["config"] = {"biases": False, "search": False} | stored["config"]
    return stored


def identity(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that make a run another run. Each cell records the rest for itself."""
    return {name: value for name, value in settings.items() if name not in _HOW_IT_RUNS}


def recorded_settings(folder: Path, study: str, reads: bool = False) -> dict[str, Any]:
    """Those with which a run of `study` began in this folder, and which it goes on with.

    If it `reads` data, they include how. The values of --keep are not recorded.
    """
    try:
        stored = read_manifest(folder)
    except InputError:  # No run is there, or `claim` will say what is wrong with it.
        return {}
    if stored["study"] != study:
        return {}
    settings = stored["config"]
    if reads and isinstance(reading := stored.get("reading"), dict):
        settings = _READ_BY_EARLIER_RELEASES | reading | settings
    return {name: v for name, v in settings.items() if name not in (*_OF_THE_DEVICE, "keep")}


def unfinished(parent: Path, study: str, request: str) -> Path | None:
    """A folder in `parent` whose run was begun by this very `request`, and did not end."""
    for folder in sorted(parent.glob(f"{study}-*")):
        with contextlib.suppress(InputError):
            if read_manifest(folder).get("request") == request and not (folder / REPORT).exists():
                return folder
    return None


def spare_inputs(folder: Path, guard: Guard) -> None:
    """Refuses, before any work, a folder whose files would be among the inputs."""
    for path in (
        folder,
        *(folder / n for n in (MANIFEST, files.LOCK, "cells", *_OUTPUTS, *_MODEL)),
    ):
        guard.spare_inputs(path)
    guard.check(folder / files.LOCK, lambda lock: lock.stat().st_size < 100)


def exhibit_paths(folder: Path, figures: Iterable[str], tables: Iterable[str]) -> list[Path]:
    """The files of the figures and tables with these names. A table without a name has none."""
    return [
        folder / f"{files.safe_name(name)}{suffix}"
        for names, suffixes in ((figures, (".png", ".pdf")), (tables, (".tex", ".csv")))
        for name in filter(None, names)
        for suffix in suffixes
    ]


def is_own_exhibit(path: Path) -> bool:
    """It bears our name. A CSV file cannot, nor does version 0.1's PNG: the report lists those."""
    content = b"" if path.suffix == ".csv" else path.read_bytes()
    marks = {".png": f"Software\0{MAKER}", ".pdf": f"/Creator ({MAKER})", ".tex": f"% {MAKER}\n"}
    if path.suffix in marks and marks[path.suffix].encode() in content:
        return True
    unmarked = path.suffix == ".csv" or b"Software\0Matplotlib" in content[:200]
    return unmarked and path in _listed_exhibits(path.parent)


def claim(
    folder: Path,
    record: Mapping[str, Any],
    guard: Guard,
    replace_own: bool,
    given: Collection[str] = (),
) -> None:
    """Makes a locked folder the home of the run that `record` describes, or refuses.

    `record` has `study`, `config` and `data_fingerprint`, which must match those of a run that
    is already there, and anything else worth keeping in `run.json`. With `replace_own`, an
    earlier run of the same study gives way unasked. A setting that the earlier run did not have
    is a change only if it is among those `given` by the user.

    Finished results stay as they are, with their `run.json`, until new ones replace them.
    """
    record, overwrite = json.loads(json.dumps(record)), guard.overwrite
    if (folder / MANIFEST).exists():
        try:
            stored = read_manifest(folder)
        except files.DamagedError:
            if not overwrite:
                raise
            stored = {}
        if changes := _changes(stored, record, given):
            if not (overwrite or (replace_own and stored.get("study") == record["study"])):
                raise InputError(
                    f"{folder} holds another run: {'; '.join(changes)}. "
                    "Choose another --out, or replace its results with --overwrite."
                )
            if not (folder / PRESENTATION).exists():
                for name in _OUTPUTS:
                    (folder / name).unlink(missing_ok=True)
    else:
        for name in _OUTPUTS + _MODEL:
            guard.check(folder / name, is_ours=lambda path: False)
    for place in (folder, folder / "cells"):
        for leftover in place.glob(f".{'[0-9a-f]' * 32}{files.PARTIAL_SUFFIX}"):
            leftover.unlink()
    finished = any((folder / name).exists() for name in (PRESENTATION, saved_model.MANIFEST))
    if not (finished and (folder / MANIFEST).exists()):
        write_manifest(folder, record)


def replaced_files(folder: Path, study: str, cells: Collection[str]) -> list[Path]:
    """What goes when a run of `study` ends, whose own `cells` have these file names.

    Other cells may serve a later run, and stay. But where a model is saved or replaced they hold
    earlier models, with what those learned from people who may have been erased since.
    """
    try:
        before = read_manifest(folder)["study"]
    except files.DamagedError:
        before = None
    found = [path for path in _listed_exhibits(folder) if path.is_file() and is_own_exhibit(path)]
    found += [folder / name for name in _OUTPUTS if (folder / PRESENTATION).exists()]
    found += [folder / name for name in _MODEL if before in _SAVE_A_MODEL]
    if {study, before} & {*_SAVE_A_MODEL}:
        stored = (folder / "cells").glob(f"{'[0-9a-f]' * 32}*.npz")
        found += [path for path in stored if path.name not in cells]
    return [path for path in found if path.is_file()]


def write_manifest(folder: Path, record: Mapping[str, Any]) -> None:
    versions = {"python": platform.python_version()} | {p: version_of(p) for p in _PACKAGES}
    files.write_json(
        folder / MANIFEST, {"format_version": FORMAT_VERSION, **record, "versions": versions}
    )


def _changes(
    stored: Mapping[str, Any], wanted: Mapping[str, Any], given: Collection[str]
) -> list[str]:
    if stored.get("study") != wanted["study"]:
        return [f"it is from `{stored.get('study')}`"]
    old = dict.fromkeys(given, "not set") | stored["config"]
    changes = [
        f"--{name} was {old[name]}, and is now {value}"
        for name, value in identity(wanted["config"]).items()
        if old.get(name, value) != value
    ]
    if not changes and stored.get("data_fingerprint") != wanted["data_fingerprint"]:
        return ["the data is different"]
    return changes


def _listed_exhibits(folder: Path) -> list[Path]:
    try:
        stored = json.loads((folder / PRESENTATION).read_bytes())
        figures, tables = ([one.get("name") for one in stored[k]] for k in ("figures", "tables"))
        return exhibit_paths(folder, figures, tables)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return []


def version_of(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
