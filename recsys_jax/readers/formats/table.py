"""What every format takes and gives."""

import dataclasses
import functools
import itertools
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recsys_jax.errors import InputError
from recsys_jax.readers import limits
from recsys_jax.readers.read_options import ReadOptions

BATCH_ROWS = 1 << 18
_SAMPLE_CHARACTERS = 1 << 16


class TextBlock(NamedTuple):
    """Whole lines, each ended by a line feed. Bytes that did not decode stay invalid as UTF-8."""

    first_line: int
    data: bytes

    def text(self) -> str:
        return self.data.decode(errors="surrogateescape")

    def numbered_lines(self) -> list[tuple[int, str]]:
        """The lines that are not blank."""
        lines = enumerate(self.text().split("\n"), self.first_line)
        return [(number, line) for number, line in lines if line.strip()]


@dataclasses.dataclass(frozen=True)
class DataFile:
    path: Path  # uncompressed, and perhaps temporary
    label: str  # for messages
    name: str  # within its folder or archive
    encoding: str

    def blocks(self, size: int = limits.LINE_CHARACTERS) -> Iterator[TextBlock]:
        line = 1
        try:
            with self.path.open(encoding=self.encoding, errors="surrogateescape") as stream:
                while text := stream.read(size):
                    text += stream.readline(limits.LINE_CHARACTERS + 1)
                    last_start = text.rfind("\n", 0, -1) + 1
                    if len(text) - last_start > limits.LINE_CHARACTERS + 1:
                        raise InputError(
                            f"{self.label}, line {line + text.count(chr(10), 0, last_start):,} is "
                            f"longer than the limit of {limits.LINE_CHARACTERS:,} characters. "
                            "Save the data with one record on each line."
                        )
                    text = text.replace("\ufeff", "") + ("" if text.endswith("\n") else "\n")
                    data = text.encode(errors="surrogateescape")
                    yield TextBlock(line, data)
                    line += int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
        except UnicodeError:
            raise self.wrong_encoding() from None

    @functools.cached_property
    def sample(self) -> TextBlock:
        """The first lines, for recognising a format."""
        block = next(self.blocks(_SAMPLE_CHARACTERS), TextBlock(1, b""))
        if b"\0" in block.data[:1024]:
            raise self.wrong_encoding()
        return block

    @functools.cached_property
    def first_line(self) -> str:
        """The first that is not blank."""
        return self.sample.text().lstrip().partition("\n")[0].strip()

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.label} {problem}")

    def wrong_encoding(self) -> InputError:
        return InputError(
            f"{self.label} is neither a known kind of file nor text in {self.encoding}. If it is "
            "text, give its encoding, such as --encoding=utf-16."
        )


class RawBatch(NamedTuple):
    columns: Sequence[pa.Array]  # of any type; text may be left as bytes
    place: Callable[[int], str]  # where a row is in the file, such as "line 7"


@dataclasses.dataclass(frozen=True)
class RawTable:
    headers: Sequence[str]
    batches: Callable[[Sequence[int]], Iterator[RawBatch]]  # of the columns at these positions
    lists: Sequence[int] = ()  # the columns whose cells are lists
    detail: str = ""  # for `describe`, such as the separator
    warnings: Sequence[str] = ()
    published: bool = False  # whether a publisher's layout says what each column is
    unmerge: Callable[[int, pa.Array], pa.Array] | None = None  # fills a column's merged cells
    stored: Callable[[], pa.Table] | None = None  # the file's own columns, if `headers` are others
    named_by: str = "its header"  # or what else gave the columns their `headers`


class Part(NamedTuple):
    label: str
    format: str
    table: RawTable


@dataclasses.dataclass(frozen=True)
class Format:
    name: str
    recognises: Callable[[DataFile, ReadOptions], bool]
    open: Callable[[DataFile, ReadOptions], RawTable]
    publishers_files: Sequence[str] = ()  # patterns for the file to read in a publisher's archive


def counted_from(first: int, unit: str = "row") -> Callable[[int], str]:
    return lambda row: f"{unit} {first + row:,}"


def on_lines(numbers: Sequence[int]) -> Callable[[int], str]:
    return lambda row: f"line {numbers[row]:,}"


def text_array(cells: Sequence[str | None]) -> pa.Array:
    """Text that did not decode is passed on as bytes, for the reader to name its row."""
    try:
        return pa.array(cells, pa.string())
    except UnicodeError:
        return pa.array([cell and cell.encode(errors="surrogatepass") for cell in cells])


def list_array(lists: Sequence[Sequence[str | None]]) -> pa.Array:
    offsets = [0, *itertools.accumulate(map(len, lists))]
    return pa.ListArray.from_arrays(offsets, text_array([cell for one in lists for cell in one]))


def first_bytes(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(512)


def is_workbook(path: Path) -> bool:
    """xlsx and ods files are zip archives too, but are read whole."""
    if not first_bytes(path).startswith(b"PK\x03\x04"):
        return False
    with zipfile.ZipFile(path) as archive:
        return bool({"xl/workbook.xml", "xl/workbook.bin", "content.xml"} & {*archive.namelist()})
