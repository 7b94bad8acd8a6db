"""Which code computes a cell, and a digest of it that leaves out all words.

The search starts at the functions and objects that the cell holds, and follows the names that
their definitions use, through imports. So a study's wording can share a file with its arithmetic.
"""

import ast
import collections
import dataclasses
import functools
import inspect
import re
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from recsys_jax import IMPORTED_AT
from recsys_jax.options import Options
from recsys_jax.runs.cell import Cell
from recsys_jax.seeds import digest

PACKAGE = Path(__file__).parents[1]
_TAKEN_WHOLE = ("nextitem", "mf")  # Models and kernels are also imported by name, at run time.
_NO_EFFECT = ("errors.py", "files.py", "guard.py", "report/", "runs/", "studies/study.py")
_SENTENCE = re.compile(r"\S*\s.*[^.\s]\.\s*", re.DOTALL)
_ALL, _ALWAYS = "*", ""  # In place of a name: a file's code, and its statements that bind none.
_MOST_WALKED = 1000  # A longer list holds data.

Place = tuple[Path, str | int]
"""A file, and a name that it defines or the number of a line within a definition."""


class UnknownCodeError(Exception):
    """The source on disk does not tell which code is running."""


def starts_of(cell: Cell) -> frozenset[Place]:
    """The cell's own function, and the package's functions and classes that it is handed."""
    own = cell.compute
    while isinstance(own, functools.partial):
        own = own.func
    code = getattr(inspect.unwrap(own), "__code__", None)
    first = (Path(code.co_filename), code.co_firstlineno) if code else (Path(repr(own)), _ALL)
    return frozenset([first, *_held([cell.compute, own, cell.grouping], own, {})])


def _held(value: Any, own: Any, seen: dict[int, Any]) -> Iterator[Place]:
    """A user's model has a version instead, and settings are part of a cell's key."""
    if id(value) in seen or isinstance(value, Options):
        return
    seen[id(value)] = value
    parts: list[Any] = []
    if isinstance(value, functools.partial):
        parts = [value.func, value.args, value.keywords]
    elif inspect.ismethod(value):
        parts = [value.__func__, value.__self__]
    elif inspect.isfunction(value):
        path = Path(value.__code__.co_filename)
        if path.is_relative_to(PACKAGE):
            yield path, value.__code__.co_firstlineno
        if path.is_relative_to(PACKAGE) or value is own:
            parts = [value.__defaults__, *inspect.getclosurevars(value).nonlocals.values()]
    elif isinstance(value, tuple | list | dict) and len(value) <= _MOST_WALKED:
        parts = list(value.values() if isinstance(value, dict) else value)
    kind = value if isinstance(value, type) else type(value)
    path = Path(getattr(sys.modules.get(kind.__module__), "__file__", None) or "")
    if path.is_relative_to(PACKAGE) and not _name_of(path).startswith(_NO_EFFECT):
        yield path, kind.__qualname__.partition(".")[0]
        if kind is not value:
            # What a property has cached so far must not count.
            cached = {n for n in dir(kind) if type(getattr(kind, n)) is functools.cached_property}
            parts += [one for n, one in getattr(value, "__dict__", {}).items() if n not in cached]
    elif callable(value):
        parts.append(getattr(value, "__wrapped__", None))  # As under `jax.jit`.
    for part in parts:
        yield from _held(part, own, seen)


def code_digests(starts: Iterable[Place]) -> dict[str, str]:
    """For each file, of the part of it that can be reached from `starts`."""
    found = {
        _name_of(path): digest([one.code for one in statements])[:16]
        for path, statements in reached(starts).items()
        if any(one.code for one in statements)
    }
    return dict(sorted(found.items()))


@dataclasses.dataclass(frozen=True, eq=False)
class Statement:
    """One at the top level of a file. An import of several names is one for each."""

    lines: range
    binds: frozenset[str]
    uses: frozenset[Place]
    code: str  # Without comments, layout, docstrings, help and messages.
    is_text: bool = False  # A constant that holds a string. It counts only if code uses it.


def reached(starts: Iterable[Place]) -> dict[Path, list[Statement]]:
    waiting, seen = set(starts), set[Place]()
    files: dict[Path, list[Statement]] = {}
    found = set[Statement]()
    while waiting:
        seen.add(place := waiting.pop())
        path, wanted = place
        places = set[Place]()
        if path not in files:
            name = _name_of(path)
            files[path] = [] if name.startswith(_NO_EFFECT) else _statements_in(path)
            top = name.partition("/")[0]
            places = {(path, _ALWAYS), *(_whole(PACKAGE / top) if top in _TAKEN_WHOLE else ())}
        for one in files[path]:
            named = wanted in (one.lines if isinstance(wanted, int) else one.binds)
            if one not in found and (named or (wanted == _ALL and not one.is_text)):
                found.add(one)
                places |= one.uses
        waiting |= places - seen
    return {path: [one for one in files[path] if one in found] for path in files}


def _name_of(path: Path) -> str:
    return path.relative_to(PACKAGE).as_posix() if path.is_relative_to(PACKAGE) else path.name


@functools.cache
def _whole(folder: Path) -> frozenset[Place]:
    endings = (".py", ".pyi", ".json")
    return frozenset((path, _ALL) for path in folder.rglob("[!.]*") if path.suffix in endings)


def _statements_in(path: Path) -> list[Statement]:
    if not path.is_file():
        raise UnknownCodeError(f"their code, in {_name_of(path)}, has no source file")
    changed = path.stat().st_mtime
    # Python keeps what it has imported, so the old code would pass for the new.
    if IMPORTED_AT < changed <= time.time() and path.is_relative_to(PACKAGE):
        raise UnknownCodeError(
            f"{_name_of(path)} was edited while Python was running. Restart Python"
        )
    return _parsed(path, changed)


class _Import(NamedTuple):
    module: Path | None  # None if it is outside the package.
    name: str | None  # None if the module itself is imported.
    text: str


@functools.cache
def _parsed(path: Path, changed: float) -> list[Statement]:
    if path.suffix == ".json":
        return [Statement(range(0), frozenset(), frozenset(), path.read_text())]
    tree = ast.parse(path.read_bytes())
    imports = collections.defaultdict(list)  # Those inside functions too.
    stripped = [(node, _Stripped(node)) for node in tree.body]
    for line in (one for _, code in stripped for one in code.imports):
        for name, found in _imports_of(line, path):
            imports[name].append(found)

    defined = {name for node in tree.body for name in _bound_by(node)}

    def places(name: str, attribute: str = _ALL) -> Iterator[Place]:
        yield from [(path, name)] * (name in defined or name in imports)
        yield from (
            (one.module, one.name or attribute) for one in imports.get(name, ()) if one.module
        )

    statements = []
    for name, imported in sorted(imports.items()):
        # Another file may import the name from here. An import that only words use is no code.
        again = frozenset((one.module, one.name) for one in imported if one.module and one.name)
        text = repr(sorted({one.text for one in imported}))
        statements.append(Statement(range(0), frozenset([name]), again, text, path.suffix == ".py"))
    for node, code in stripped:
        if code.text and not isinstance(node, ast.Import | ast.ImportFrom):
            first = min(one.lineno for one in (node, *getattr(node, "decorator_list", ())))
            lines = range(first, (node.end_lineno or first) + 1)
            uses = frozenset(place for use in code.uses for place in places(*use))
            is_text = _text_of(getattr(node, "value", None)) is not None
            statements.append(Statement(lines, _bound_by(node), uses, code.text, is_text))
    return statements


def _bound_by(node: ast.stmt) -> frozenset[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        # A decorator such as `@function.defjvp` adds to what it names.
        called = (getattr(one, "func", one) for one in node.decorator_list)
        adds = [one for one in called if getattr(one, "attr", "").startswith(("def", "register"))]
        return frozenset([node.name, *[_ALWAYS] * bool(adds)])
    targets: list[Any] = (
        [node.target] if isinstance(node, ast.AnnAssign) else getattr(node, "targets", [])
    )
    if targets and all(isinstance(one, ast.Name) for one in targets):
        return frozenset(one.id for one in targets)
    return frozenset([_ALWAYS])


def _imports_of(node: ast.Import | ast.ImportFrom, path: Path) -> Iterator[tuple[str, _Import]]:
    for alias in node.names:
        bound = alias.asname or alias.name.partition(".")[0]
        if isinstance(node, ast.Import):
            whole = None if alias.asname else _ALL
            yield bound, _Import(_file_of(PACKAGE.parent, alias.name), whole, alias.name)
            continue
        root = path.parents[node.level - 1] if node.level else PACKAGE.parent
        dotted = f"{node.module or ''}.{alias.name}"
        if module := _file_of(root, dotted):
            yield bound, _Import(module, None, dotted)
        else:
            yield bound, _Import(_file_of(root, node.module or ""), alias.name, dotted)


@functools.cache
def _file_of(root: Path, module: str) -> Path | None:
    """None for a module outside the package, and for a name that is no module."""
    stem = root.joinpath(*module.split("."))
    places = (stem.with_suffix(".py"), stem / "__init__.pyi", stem / "__init__.py")
    return next((one for one in places if one.is_relative_to(PACKAGE) and one.is_file()), None)


def _text_of(node: ast.AST | None) -> str | None:
    """Of a string. In a formatted one, an x stands for each value."""
    if isinstance(node, ast.JoinedStr):
        return "".join(_text_of(part) or "x" for part in node.values)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


class _Stripped:
    """A statement without docstrings, options' help, errors' messages and sentences."""

    def __init__(self, node: ast.stmt):
        self.uses: set[tuple[str, ...]] = set()  # Each a name, perhaps with an attribute of it.
        self.imports: list[ast.Import | ast.ImportFrom] = []
        self.text = self._written(node)

    def _written(self, node: Any) -> str:
        kind = type(node)
        if kind is list:
            return f"[{','.join(filter(None, map(self._written, node)))}]"
        if not hasattr(kind, "_fields"):
            return repr(node)
        if kind is ast.Name:
            self.uses.add((node.id,))
            return node.id
        if kind is ast.Attribute and type(node.value) is ast.Name:
            self.uses.add((node.value.id, node.attr))
            return f"{node.value.id}.{node.attr}"
        if kind is ast.Expr and type(node.value) is ast.Constant:
            return ""
        if kind in (ast.Constant, ast.JoinedStr) and _SENTENCE.fullmatch(_text_of(node) or ""):
            return "words"
        if kind is ast.Raise:
            return f"raise {self._written(getattr(node.exc, 'func', node.exc))}"
        if kind is ast.Call and getattr(node.func, "id", "") == "option":
            return f"option{self._written(node.args[:1])}"  # Its default.
        if kind in (ast.Import, ast.ImportFrom):
            self.imports.append(node)
        parts = [self._written(getattr(node, field, None)) for field in node._fields]
        return f"{kind.__name__}({','.join(parts)})"
