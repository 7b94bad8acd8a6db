"""From a file, a folder or an archive to the plain files that hold its data."""

import contextlib
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from recsys_jax.errors import InputError
from recsys_jax.readers import limits
from recsys_jax.readers.archives import Unpacker
from recsys_jax.readers.formats import FORMATS
from recsys_jax.readers.formats.table import DataFile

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
    with tempfile.TemporaryDirectory(prefix="recsys-jax-") as scratch:
        search = _Search(wanted)
        if path.is_dir():
            names = search.choose(str(path), files_in(path))
            found = [DataFile(path / name, str(path / name), name, encoding) for name in names]
        else:
            found = [DataFile(path, str(path), path.name, encoding)]
        files = []
        for file in found:
            unpacker = Unpacker(Path(scratch), file.label, file.path.stat().st_size)
            files += search.unpacked(file, unpacker, limits.ARCHIVE_DEPTH)
        yield files, search.warnings


def _uncompressed(name: str) -> str:
    return re.sub(f"(?i){_COMPRESSED}$", "", name, count=1)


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
        if not chosen:
            raise InputError(f"{label} holds no file of the data. Give the path of the data file.")
        return chosen

    def unpacked(self, file: DataFile, unpacker: Unpacker, depth: int) -> list[DataFile]:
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
