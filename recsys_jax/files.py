"""Writing files so that a killed process leaves the old version or the new one, never half."""

import contextlib
import json
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

PARTIAL_SUFFIX = ".partial"


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Yields a stream whose bytes replace `path` only if the block ends without an error."""
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial)):
            error.filename, error.filename2 = str(path), None
        raise
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as stream:
        stream.write(text.encode(errors="replace"))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    with atomic_write(path) as stream:
        np.savez(stream, **arrays)  # type: ignore[arg-type]


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Raises `ValueError` if the file is damaged."""
    with path.open("rb") as stream:
        try:
            return dict(np.load(stream, allow_pickle=False))
        except MemoryError:
            raise
        except Exception as error:  # A damaged zip file raises errors of many types.
            raise ValueError(f"{path} is damaged") from error


def user_path(path: str | os.PathLike) -> Path:
    """Expands a leading `~`. Unlike `Path.expanduser`, it leaves a name such as `~old` alone."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def safe_name(text: str, limit: int = 40) -> str:
    """A piece of a file name made from any text: no separators, dots or shell characters."""
    return re.sub(r"[\W_]+", "_", text.lower()).strip("_")[:limit] or "x"
