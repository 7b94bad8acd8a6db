"""Prepared data as a CSV file that reads back as the same sessions or ratings."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from recsys_jax.datasets.ratings import RatingData
from recsys_jax.datasets.session_data import SessionData
from recsys_jax.errors import InputError
from recsys_jax.files import atomic_write, write_text
from recsys_jax.readers.cache import cache_folder
from recsys_jax.readers.csv_output import write_csv

HEADERS = (b"session_id,item_id,market\n", b"user,item,rating\n")
_NOTES = "exports-v1"


def check_export_name(path: Path) -> None:
    if path.suffix.lower() != ".csv" or path.is_dir():
        raise InputError(
            f"--export writes a CSV file, so give a name that ends in .csv, not {path}."
        )


def export(data: SessionData | RatingData, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path, private=True) as stream:
        _write(data, stream)
    with contextlib.suppress(OSError):  # Without the note, a later export may need --overwrite.
        _note(path).parent.mkdir(parents=True, exist_ok=True)
        write_text(_note(path), _checksum(path))


def is_own_export(path: Path, data: SessionData | RatingData) -> bool:
    """Whether the file is unchanged since it was exported, or is what `data` would give.

    A CSV file has no room for a mark, and a user's own file may have the same header. So the cache
    holds a checksum of each export.
    """
    checksum = _checksum(path)
    with contextlib.suppress(OSError):
        if _note(path).read_bytes() == checksum.encode():
            return True
    with tempfile.TemporaryFile() as stream:
        _write(data, stream)
        stream.seek(0)
        return hashlib.file_digest(stream, "sha256").hexdigest() == checksum


def _checksum(path: Path) -> str:
    import pooch

    return pooch.file_hash(str(path))


def _note(path: Path) -> Path:
    return cache_folder() / _NOTES / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()


def _write(data: SessionData | RatingData, stream: IO[bytes]) -> None:
    write_csv(_events(data) if isinstance(data, SessionData) else _ratings(data), stream)


def _events(data: SessionData) -> pa.Table:
    """Customers and times are left out, since they could identify a person."""
    session = data.sessions.session_of_events()
    ids = data.session_ids
    return pa.table(
        {
            "session_id": session + 1 if ids is None else _decoded(session, ids),
            "item_id": _decoded(data.sessions.items, data.vocabulary.ids),
            "market": _decoded(data.market_of[session], pa.array(data.markets)),
        }
    )


def _ratings(data: RatingData) -> pa.Table:
    return pa.table(
        {
            "user": _decoded(data.users, data.user_vocabulary.ids),
            "item": _decoded(data.items, data.item_vocabulary.ids),
            "rating": data.ratings,
        }
    )


def _decoded(codes: np.ndarray, ids: pa.Array) -> pa.Array:
    """Text is made a batch at a time, as it is written."""
    return pa.DictionaryArray.from_arrays(codes, ids)
