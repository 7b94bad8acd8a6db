"""Prepared data as a CSV file that reads back as the same sessions or ratings."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_jax.datasets.csv_output import write_csv
from recsys_jax.datasets.ratings import RatingData
from recsys_jax.datasets.session_data import SessionData
from recsys_jax.errors import InputError
from recsys_jax.files import atomic_write, user_path


def check_export_path(path: Path, sources: Sequence[Any]) -> None:
    if path.suffix.lower() != ".csv" or path.is_dir():
        raise InputError(
            f"--export writes a CSV file, so give a name that ends in .csv, not {path}."
        )
    for source in (user_path(one) for one in sources if isinstance(one, str | os.PathLike)):
        same = source.exists() and path.exists() and path.samefile(source)
        if same or source.resolve() in path.resolve().parents:
            raise InputError(f"--export would write into the data, {source}. Choose another place.")


def export(data: SessionData | RatingData, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as stream:
        write_csv(_events(data) if isinstance(data, SessionData) else _ratings(data), stream)


def _events(data: SessionData) -> pa.Table:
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
