"""From a file, a folder or an archive to the plain files that hold its data."""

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
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa

from recsys_jax.errors import InputError
from recsys_jax.files import scratch_folder
from recsys_jax.readers import limits
from recsys_jax.readers.formats import FORMATS
from recsys_jax.readers.formats.table import DataFile, first_bytes, is_workbook

_COMPRESSED = r"(\.(gz|bz2|xz|zst))?"
_ARCHIVES = r".*\.(zip|7z|tgz|tar)"
_ENDINGS = re.compile(
    r"(?i)(?<=.)(\.(csv|tsv|txt|dat|data|inter|jsonl?|ndjson|snappy|parquet|xlsx"
    r"|gz|bz2|xz|zst|zip|7z|tgz|tar))+$"
)
_NOT_DATA = re.compile(
    r"(?i)(^|/)([._][^/=]*(/|$)|(~\$|readme|licen[cs]e\b)[^/]*$)|\.(md|pdf|crc)$"
)


def name_of(path: Path) -> str:
    """The file's name without its endings. The `.2024` of `orders.2024.csv` is no ending."""
    if path.is_dir():
        return path.resolve().name
    return _ENDINGS.sub("", path.name) if _ENDINGS.search(path.name) else path.stem


def files_in(folder: Path) -> list[str]:
    return [one.relative_to(folder).as_posix() for one in folder.rglob("*") if one.is_file()]


def matching(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """The files that fit the first pattern that any fits, in the order of their numbers."""
    paths = {name: PurePosixPath(name) for name in names}
    paths = {name: path for name, path in paths.items() if not _NOT_DATA.search(str(path))}
    for pattern in patterns:
        fits = re.compile(f"(?is)({pattern}){_COMPRESSED}").fullmatch
        if found := [name for name, path in paths.items() if fits(path.name)]:
            # orders.csv.gz beside orders.csv is the same data twice.
            plain = set(found)
            found = [n for n in found if not (_uncompressed(n) != n and _uncompressed(n) in plain)]
            return sorted(found, key=lambda n: re.sub(r"\d+", lambda m: m[0].zfill(20), n))
    return []


def wanted_or_archives(names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    return matching(names, [*wanted, _ARCHIVES])


@contextlib.contextmanager
def data_files(
    path: Path, encoding: str, wanted: Sequence[str] = ()
) -> Iterator[tuple[list[DataFile], list[str]]]:
    """Yields the files and any warnings. `wanted` holds patterns for the names to read."""
    if not path.is_file() and not path.is_dir():
        raise InputError(f"{path} is not a regular file. Save the data to a file first.")
    with scratch_folder() as scratch:
        search = _Search(wanted)
        if path.is_dir():
            names = search.choose(str(path), files_in(path))
            found = [DataFile(path / name, str(path / name), name, encoding) for name in names]
        else:
            found = [DataFile(path, str(path), path.name, encoding)]
        files = []
        for file in found:
            unpacker = Unpacker(scratch, file.label, file.path.stat().st_size)
            files += search.unpacked(file, unpacker, limits.ARCHIVE_DEPTH)
        yield files, search.warnings


def _uncompressed(name: str) -> str:
    return re.sub(f"(?i){_COMPRESSED}$", "", name, count=1)


def _refuse_a_split(label: str, names: list[str]) -> None:
    """Yahoo's two files are the exception: papers use them as one set."""
    words = {
        n: re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", n).lower()) for n in names
    }
    shared = set.intersection(*map(set, words.values())) if names else set()
    own = {name: " ".join(w for w in found if w not in shared) for name, found in words.items()}
    training = [name for name in names if re.search(r"\b(train|base\b)", own[name])]
    held_out = r"\b(test(ing|set|data)?" + r"|val|valid|validation|dev|eval|holdout" * bool(
        training
    )
    tests = [name for name in names if re.search(held_out + r")\b", own[name])]
    if tests and "ymovies" not in shared:
        rest = (training or [name for name in names if name not in tests] or names)[0]
        raise InputError(
            f"{label} holds both {rest} and {tests[-1]}, and a model must not be trained on its "
            "test data. Give the training file as --data, and the test file as --test_data."
        )


class _Search:
    def __init__(self, wanted: Sequence[str]) -> None:
        self._wanted = wanted
        self.warnings: list[str] = []

    def choose(self, label: str, names: list[str]) -> list[str]:
        """A publisher's main file where there is one; else every file, as parts of one table."""
        if self._wanted:
            chosen = wanted_or_archives(names, self._wanted)
        else:
            known = [pattern for format in FORMATS for pattern in format.publishers_files]
            chosen, every = matching(names, [*known, ".*"]), matching(names, [".*"])
            if len(chosen) < len(every):
                self.warnings.append(
                    f"Of the {len(every):,} files in {Path(label).name}, only those named like "
                    f"{PurePosixPath(chosen[0]).name} were read. Give another's path to read that."
                )
            _refuse_a_split(label, chosen)
        if not chosen:
            raise InputError(f"{label} holds no file of the data. Give the path of the data file.")
        return chosen

    def unpacked(self, file: DataFile, unpacker: "Unpacker", depth: int) -> list[DataFile]:
        if depth < 0:
            raise InputError(f"{file.label} is packed too many times over. Unpack it yourself.")
        if content := unpacker.decompressed(file.path):
            inner = [DataFile(content, file.label, _uncompressed(file.name), file.encoding)]
        else:
            members = unpacker.members(file.path, lambda names: self.choose(file.label, names))
            if members is None:
                return [file]
            inner = [
                DataFile(path, f"{name} in {file.label}", name, file.encoding)
                for name, path in members.items()
            ]
        unpacker.discard(file.path)
        return [plain for one in inner for plain in self.unpacked(one, unpacker, depth - 1)]


Choose = Callable[[list[str]], list[str]]

_STREAMS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda path: pa.input_stream(str(path), compression="zstd"),
}
_ZIP, _SEVEN_ZIP, _TAR = rb"PK(\x03\x04|\x05\x06)", rb"7z\xbc\xaf\x27\x1c", rb"(?s).{257}ustar[\0 ]"
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)


class Unpacker:
    """Unpacks into `folder`, within one allowance of bytes for all that it holds there.

    Output files get random names, so no name in an archive is ever used as a path.
    """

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
            except py7zr.exceptions.PasswordRequired:
                raise InputError(
                    f"{self._label} has a password. Unpack it yourself first."
                ) from None
            except py7zr.exceptions.ArchiveError as error:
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
