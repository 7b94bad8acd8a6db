"""Unpacking. Output files get random names, so no name in an archive is ever used as a path."""

import bz2
import contextlib
import errno
import gzip
import lzma
import re
import tarfile
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from recsys_jax.errors import InputError
from recsys_jax.readers import limits

Choose = Callable[[list[str]], list[str]]

_STREAMS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda path: pa.input_stream(str(path), compression="zstd"),
}
_ZIP, _SEVEN_ZIP, _TAR = rb"PK(\x03\x04|\x05\x06)", rb"7z\xbc\xaf\x27\x1c", rb"(?s).{257}ustar[\0 ]"
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)


def first_bytes(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(512)


def is_workbook(path: Path) -> bool:
    """xlsx and ods files are zip archives too, but are read whole."""
    if not re.match(_ZIP, first_bytes(path)):
        return False
    with zipfile.ZipFile(path) as archive:
        return bool({"xl/workbook.xml", "xl/workbook.bin", "content.xml"} & {*archive.namelist()})


class Unpacker:
    """Unpacks into `folder`, within one allowance of bytes for all that it holds there."""

    def __init__(self, folder: Path, label: str, packed_bytes: int) -> None:
        self._folder, self._label = folder, label
        self._allowed = limits.unpacked_bytes(packed_bytes)
        self._written = 0

    def decompressed(self, path: Path) -> Path | None:
        """The content of a gz, bz2, xz or zst file; None for any other."""
        head = first_bytes(path)
        for magic, open_stream in _STREAMS.items():
            if re.match(magic, head):
                with self._damage_named(), open_stream(path) as stream:
                    return self._copy(stream)
        return None

    def members(self, path: Path, choose: Choose) -> dict[str, Path] | None:
        """The chosen files of a zip, tar or 7z archive; None for any other file."""
        head = first_bytes(path)
        for magic, unpack in ((_ZIP, self._zip), (_TAR, self._tar), (_SEVEN_ZIP, self._seven_zip)):
            if re.match(magic, head):
                with self._damage_named():
                    return unpack(path, choose)
        return None

    def discard(self, path: Path) -> None:
        """Frees a file that was only a step on the way, such as the tar of a tar.gz."""
        if path.parent == self._folder:
            self._written -= path.stat().st_size
            path.unlink()

    def _zip(self, path: Path, choose: Choose) -> dict[str, Path] | None:
        with zipfile.ZipFile(path) as archive:
            sizes = {one.filename: one.file_size for one in archive.infolist() if not one.is_dir()}
            if is_workbook(path):
                self._check(sum(sizes.values()))
                return None
            try:
                return {n: self._copy(archive.open(n)) for n in self._chosen(sizes, choose)}
            except RuntimeError as error:  # a password, or a method that Python lacks
                raise InputError(f"{self._label}: {error}. Unpack it yourself first.") from None

    def _tar(self, path: Path, choose: Choose) -> dict[str, Path]:
        with tarfile.open(path, "r:") as archive:
            files = {one.name: one for one in archive if one.isfile()}
            sizes = {name: one.size for name, one in files.items()}
            chosen = self._chosen(sizes, choose)
            return {name: self._copy(archive.extractfile(files[name])) for name in chosen}

    def _seven_zip(self, path: Path, choose: Choose) -> dict[str, Path]:
        import py7zr

        outputs: dict[str, Any] = {}
        with contextlib.ExitStack() as stack:

            class Writers(py7zr.WriterFactory):
                def create(_, filename: str) -> Any:
                    outputs[filename] = stack.enter_context(self._new_path().open("wb"))
                    return outputs[filename]

            try:
                archive = stack.enter_context(py7zr.SevenZipFile(path))
                sizes = {f.filename: f.uncompressed for f in archive.list() if not f.is_directory}
                chosen = self._chosen(sizes, choose)
                archive.extract(targets=chosen, factory=Writers())
            except (py7zr.exceptions.ArchiveError, py7zr.exceptions.PasswordRequired) as error:
                raise OSError(str(error)) from error
        self._written += sum(sizes[name] for name in chosen)
        return {name: Path(stream.name) for name, stream in outputs.items()}

    def _chosen(self, sizes: dict[str, int], choose: Choose) -> list[str]:
        if len(sizes) > limits.ARCHIVE_FILES:
            raise InputError(
                f"{self._label} holds more than the limit of {limits.ARCHIVE_FILES:,} files. "
                "Unpack it yourself, and give the files that you need."
            )
        chosen = choose(list(sizes))
        self._check(sum(sizes[name] for name in chosen))
        return chosen

    def _new_path(self) -> Path:
        return self._folder / uuid.uuid4().hex

    def _copy(self, stream: Any) -> Path:
        path = self._new_path()
        with stream, path.open("wb") as output:
            while block := stream.read(1 << 20):
                self._check(len(block))
                self._written += output.write(block)
        return path

    def _check(self, more: int) -> None:
        if self._written + more > self._allowed:
            raise InputError(
                f"{self._label} unpacks to more than {self._allowed >> 20:,} MiB, the limit for a "
                "file of its size. If you trust it, unpack it yourself and give the result."
            )

    @contextlib.contextmanager
    def _damage_named(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            if getattr(error, "errno", None) == errno.ENOSPC:
                raise InputError(
                    f"There is no room to unpack {self._label} in {self._folder.parent}. Set the "
                    "environment variable TMPDIR to a folder on a larger disk."
                ) from None
            raise InputError(
                f"{self._label} is truncated or damaged ({error}). Download or save it again."
            ) from None
