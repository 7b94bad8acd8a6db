"""Writing files so that a process that is killed leaves the old version or the new, never half.

What it leaves besides may hold personal data. That is removed on SIGTERM, and after SIGKILL by the
next run.
"""

import contextlib
import functools
import hashlib
import json
import os
import re
import shutil
import signal
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import filelock
import numpy as np

from recsys_jax.errors import InputError

PARTIAL_SUFFIX = ".partial"
LOCK = ".lock"
# A folder's next files are written into the first. Its rename to the second is the one step that
# makes them the folder's own, and they then move into place.
_STAGED, _COMMITTED, _REMOVED = ".recsys-jax.partial", ".recsys-jax.committed", ".removed"
_SCRATCH, _HEX = "recsys-jax-", "[0-9a-f]"
_ENDING_SIGNALS = [getattr(signal, n) for n in ("SIGTERM", "SIGHUP") if hasattr(signal, n)]
_clean_ups: list[Callable[[], None]] = []


@contextlib.contextmanager
def atomic_write(path: Path, private: bool = False) -> Iterator[IO[bytes]]:
    """Yields a stream whose bytes replace `path` only if the block ends without an error.

    A `private` file is for its owner alone, from its first byte on.
    """
    own = f".{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}"
    partial = path.with_name(f"{own}{uuid.uuid4().hex[:16]}{PARTIAL_SUFFIX}")
    opener = functools.partial(os.open, mode=0o600 if private else 0o666)
    try:
        _unlink(path.parent.glob(f"{own}{_HEX * 16}{PARTIAL_SUFFIX}"))
        with _cleaned_up_by(lambda: _unlink([partial])):
            with open(partial, "xb", opener=opener) as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial)):
            error.filename, error.filename2 = str(path), None
        raise


def write_text(path: Path, text: str, private: bool = False) -> None:
    with atomic_write(path, private) as stream:
        stream.write(text.encode(errors="replace"))


def write_json(path: Path, value: Any, private: bool = False) -> None:
    text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)
    write_text(path, text + "\n", private)


class DamagedError(InputError):
    """A stored document is cut short, or is not what its name says."""


def read_versioned(
    source: Path | IO[bytes], newest: int, cure: str, **kinds: type
) -> dict[str, Any]:
    """The document in `source`, which has keys of these `kinds`. `cure` is for a damaged one."""
    path = source if isinstance(source, Path) else source.name
    try:
        document = json.loads(source.read_bytes() if isinstance(source, Path) else source.read())
        newer = document["format_version"] > newest
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DamagedError(f"{path} is damaged. {cure}") from error
    if newer:
        raise InputError(
            f"{path} has format version {document['format_version']}, from a newer recsys-jax; "
            f"this one reads up to version {newest}. Upgrade recsys-jax."
        )
    for key, kind in kinds.items():
        if not isinstance(document.get(key), kind):
            raise DamagedError(f"{path} is damaged: its {key!r} is missing or wrong. {cure}")
    return document


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """The file is private, since a model's arrays may hold whole sessions."""
    with atomic_write(path, private=True) as stream:
        np.savez(stream, **arrays)  # type: ignore[arg-type]


def read_arrays(source: Path | IO[bytes]) -> dict[str, np.ndarray]:
    """Raises `ValueError` if the file is damaged."""
    with source.open("rb") if isinstance(source, Path) else source as stream:
        try:
            return dict(np.load(stream, allow_pickle=False))
        except MemoryError:
            raise
        except Exception as error:  # A damaged zip file raises errors of many types.
            raise ValueError(f"{stream.name} is damaged") from error


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes this process the folder's one writer, and clears up after any that was killed.

    The lock is the operating system's, so it ends with the process. A folder that is made here
    goes again if nothing is written to it.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. --out takes a folder.")
    made = [one for one in (folder, *folder.parents) if not one.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / LOCK).acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(
            f"Another run is writing {folder}. Wait for it, or choose another --out."
        ) from None

    def remove_if_unused() -> None:
        with contextlib.suppress(OSError):
            if made and [path.name for path in folder.iterdir()] == [LOCK]:
                (folder / LOCK).unlink()
                for one in made:
                    one.rmdir()

    with lock, _cleaned_up_by(remove_if_unused):
        _settle(folder)
        _clear_scratch()
        yield


@contextlib.contextmanager
def replacing(folder: Path, removed: Iterable[Path] = ()) -> Iterator[Path]:
    """Replaces files in a `locked` folder together, or not at all. Its other files stay.

    Yields an empty folder. If the block ends without an error, the files written there replace
    those of their names, and the `removed` files that were not written anew go with them.
    """
    staged = folder / _STAGED
    with _cleaned_up_by(lambda: _settle(folder)):
        staged.mkdir(mode=0o700)
        try:
            yield staged
        except OSError as error:
            if error.filename:
                error.filename = str(error.filename).replace(str(staged), str(folder))
            raise
        for name in (path.relative_to(folder) for path in removed):
            if not (staged / name).exists():
                (mark := staged / _REMOVED / name).parent.mkdir(parents=True, exist_ok=True)
                mark.touch()
        for one in (staged, *filter(Path.is_dir, staged.rglob("*"))):
            _flush(one)
        staged.rename(folder / _COMMITTED)


def located(folder: Path, name: str) -> Path:
    """Where a folder's file is, even if a process was killed while `replacing` it."""
    return path if os.path.lexists(path := folder / _COMMITTED / name) else folder / name


@contextlib.contextmanager
def opened_together(folder: Path, names: Iterable[str]) -> Iterator[dict[str, IO[bytes]]]:
    """Those of the files that exist, as they were at one moment. It needs no lock."""

    def current(name: str) -> int | None:
        for path in (folder / _COMMITTED / name, folder / name):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                return path.stat().st_ino
        return None

    names = list(names)
    while True:
        with contextlib.ExitStack() as stack:
            before, streams = list(map(current, names)), dict[str, IO[bytes]]()
            for name in names:
                with contextlib.suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
                    try:
                        streams[name] = stack.enter_context((folder / _COMMITTED / name).open("rb"))
                    except FileNotFoundError:
                        streams[name] = stack.enter_context((folder / name).open("rb"))
            if before == list(map(current, names)):
                yield streams
                return


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private temporary folder. A lock beside it shows other runs that it is still in use."""
    _clear_scratch()
    path = Path(tempfile.gettempdir(), _SCRATCH + uuid.uuid4().hex)
    with _cleaned_up_by(lambda: _remove_scratch(path)), filelock.FileLock(f"{path}{LOCK}"):
        path.mkdir(mode=0o700)
        yield path


def user_path(path: str | os.PathLike) -> Path:
    """Expands a leading `~`. Unlike `Path.expanduser`, it leaves a name such as `~old` alone."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def safe_name(text: str, limit: int = 40) -> str:
    """A piece of a file name made from any text: no separators, dots or shell characters."""
    return re.sub(r"[\W_]+", "_", text.lower()).strip("_")[:limit] or "x"


def _settle(folder: Path) -> None:
    """Ends a replacement: undone if it was not committed, and else completed. It may be cut off
    and called again at any point.
    """
    shutil.rmtree(folder / _STAGED, ignore_errors=True)
    if not (committed := folder / _COMMITTED).is_dir():
        return
    _flush(folder)
    for mark in (committed / _REMOVED).rglob("*"):
        if mark.is_file():
            (folder / mark.relative_to(committed / _REMOVED)).unlink(missing_ok=True)
    for path in sorted(committed.iterdir()):
        if path.name not in (_REMOVED, LOCK):
            path.replace(folder / path.name)
    _flush(folder)
    shutil.rmtree(committed)


def _flush(folder: Path) -> None:
    """So that a rename outlives a power cut, after which the export may be gone."""
    with contextlib.suppress(OSError):  # Windows opens no folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _clear_scratch() -> None:
    for path in Path(tempfile.gettempdir()).glob(_SCRATCH + _HEX * 32):
        # A lock that is held, or another user's, raises an OSError.
        with contextlib.suppress(OSError), filelock.FileLock(f"{path}{LOCK}", timeout=0):
            _remove_scratch(path)


def _remove_scratch(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    _unlink([path.with_name(path.name + LOCK)])


def _unlink(paths: Iterable[Path]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            path.unlink()


@contextlib.contextmanager
def _cleaned_up_by(clean_up: Callable[[], None]) -> Iterator[None]:
    """`clean_up` runs when the block ends, or when a signal ends the process within it.

    A program's own handler of a signal is left in place.
    """
    main = threading.current_thread() is threading.main_thread()
    taken = [one for one in _ENDING_SIGNALS if main and signal.getsignal(one) is signal.SIG_DFL]
    _clean_ups.append(clean_up)
    try:
        for number in taken:
            signal.signal(number, _end)
        yield
    finally:
        try:
            clean_up()
        except KeyboardInterrupt:
            clean_up()
            raise
        finally:
            _clean_ups.remove(clean_up)
            for number in taken:
                signal.signal(number, signal.SIG_DFL)


def _end(number: int, frame: object) -> None:
    """Raises nothing, since unwinding would wait for the threads that compute."""
    for clean_up in _clean_ups[::-1]:
        with contextlib.suppress(OSError):
            clean_up()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # The first process of a container ignores its own signal.
