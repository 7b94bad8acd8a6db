"""Writes the folder beside its place, and renames it, so that it is there whole or not at all."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock
import pyarrow.parquet

from recsys_jax import files
from recsys_jax.errors import InputError
from recsys_jax.guard import Guard
from recsys_jax.minimization.applying import Applied
from recsys_jax.readers import kept_folder
from recsys_jax.readers.formats import whole_rows


def check(out: Path, guard: Guard) -> None:
    """Refuses, before any work, a place that holds an input or a file that is not ours."""
    for folder in (out, *_beside(out)):
        for path in (folder, *(folder / name for name in kept_folder.FILES)):
            guard.spare_inputs(path)
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. --out takes a folder.")
    names = {path.name for path in out.iterdir()} if out.exists() else set()
    if names and not (kept_folder.is_one(out) and names <= set(kept_folder.FILES)):
        raise InputError(
            f"{out} holds files that `minimize` did not write. Its result is a whole folder, so "
            "choose a new or empty one for --out."
        )
    if Path.cwd() == out.resolve():
        raise InputError("--out is the current folder, which cannot be replaced. Name a new one.")


@contextlib.contextmanager
def whole_folder(out: Path, guard: Guard) -> Iterator[Path]:
    """Yields an empty folder, which becomes `out` if the block ends without an error."""
    out = out.resolve()
    partial, replaced, lock = _beside(out)
    out.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(lock).acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"Another run is writing {out}. Wait for it.") from None
    with held:
        try:
            if replaced.exists() and not out.exists():  # A run was killed between two renames.
                replaced.rename(out)
            for leftover in (partial, replaced):
                shutil.rmtree(leftover, ignore_errors=True)
            partial.mkdir()
            yield partial
            check(out, guard)
            if not guard.overwrite and kept_folder.is_one(out) and not _same(out, partial):
                raise InputError(
                    f"{out} holds another result of `minimize`. To go on from it, give it as "
                    "--previous, with a new --out. To replace it, give --overwrite."
                )
            if out.exists():
                shutil.copymode(out, partial)
                out.rename(replaced)
            partial.rename(out)
            _flush(out.parent)
            shutil.rmtree(replaced, ignore_errors=True)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
            with contextlib.suppress(OSError):
                lock.unlink()


def write_data(applied: Applied, folder: Path) -> dict[str, str]:
    """Returns each file's checksum."""
    kept = kept_folder.KEPT_PARQUET if applied.is_parquet else kept_folder.KEPT_CSV
    tables = {kept: applied.kept, kept_folder.AGGREGATE: applied.aggregate}
    for name, table in tables.items():
        if table is not None:
            with files.atomic_write(folder / name) as stream:
                write = (
                    whole_rows.write_csv if name.endswith(".csv") else pyarrow.parquet.write_table
                )
                write(table, stream)
    return _checksums(folder)


def _beside(out: Path) -> list[Path]:
    out = out.resolve()
    return [out.parent / f".{out.name}.{end}" for end in ("partial", "replaced", "lock")]


def _checksums(folder: Path) -> dict[str, str]:
    names = (name for name in kept_folder.FILES if name != kept_folder.RECEIPT)
    return {n: kept_folder.checksum(folder / n) for n in names if (folder / n).exists()}


def _same(one: Path, other: Path) -> bool:
    return _checksums(one) == _checksums(other)


def _flush(folder: Path) -> None:
    """So that the rename outlives a power cut, after which the export may be gone."""
    with contextlib.suppress(OSError):  # Windows opens no folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
