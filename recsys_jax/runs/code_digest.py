"""Which code computes a cell, read from the imports in the source, and a digest of each file."""

import ast
import functools
import inspect
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from recsys_jax import IMPORTED_AT
from recsys_jax.seeds import digest

_PACKAGE = Path(__file__).parents[1]
_TAKEN_WHOLE = ("nextitem", "mf")  # With their data files, however their modules are reached.
# Reading and simulating reach a cell only through the data, which has its own fingerprint.
_NO_EFFECT = (
    *("readers/loading", "readers/read_options", "datasets/simulated_", "datasets/checks"),
    *("errors.py", "files.py", "runs/", "studies/study.py", "report/"),
)


class UnknownCodeError(Exception):
    """The source on disk does not tell which code is running."""


def source_of(function: Callable[..., Any]) -> Path:
    while isinstance(function, functools.partial):
        function = function.func
    code = getattr(inspect.unwrap(function), "__code__", None)
    return Path(code.co_filename if code else repr(function))


def code_digests(*sources: Path) -> dict[str, str]:
    """Of the sources, and of every file of the package that they import, directly or not."""
    found: dict[str, str] = {}
    waiting, seen = set(sources), set()
    while waiting:
        seen.add(path := waiting.pop())
        name = path.relative_to(_PACKAGE).as_posix() if path.is_relative_to(_PACKAGE) else path.name
        if name.startswith(_NO_EFFECT) and path not in sources:
            continue
        if not path.is_file():
            raise UnknownCodeError(f"their code, in {name}, has no source file")
        changed = path.stat().st_mtime
        # Python keeps what it has imported, so the old code would pass for the new.
        if IMPORTED_AT < changed <= time.time() and path.is_relative_to(_PACKAGE):
            raise UnknownCodeError(f"{name} was edited while Python was running. Restart Python")
        found[name], imported = _read(path, changed)
        waiting |= imported - seen
    return dict(sorted(found.items()))


@functools.cache
def _read(path: Path, changed: float) -> tuple[str, set[Path]]:
    """Comments, docstrings and layout do not count, nor does a one-file study's `present`."""
    if path.suffix != ".py":
        return digest(path.read_bytes().hex())[:16], set()
    tree, imported = ast.parse(path.read_bytes()), set[Path]()
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = node.body[ast.get_docstring(node, clean=False) is not None :]
            node.body = [part for part in node.body if getattr(part, "name", "") != "present"]
        elif isinstance(node, ast.Import):
            imported.update(*(_files_of(_PACKAGE.parent, alias.name) for alias in node.names))
        elif isinstance(node, ast.ImportFrom):
            root = path.parents[node.level - 1] if node.level else _PACKAGE.parent
            for name in (f"{node.module or ''}.{alias.name}" for alias in node.names):
                imported |= _files_of(root, name) or _files_of(root, node.module or "")
    return digest(ast.dump(tree))[:16], imported


@functools.cache
def _files_of(root: Path, module: str) -> set[Path]:
    """Empty for a module outside the package, and for a name that is no module."""
    stem = root.joinpath(*module.split("."))
    for folder in (_PACKAGE / name for name in _TAKEN_WHOLE):
        if stem.is_relative_to(folder):
            return {*folder.rglob("[!.]*.py"), *folder.rglob("[!.]*.json")}
    places = (stem.with_suffix(".py"), stem / "__init__.py")
    return {place for place in places if place.is_relative_to(_PACKAGE) and place.is_file()}
