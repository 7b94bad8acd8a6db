"""The Netflix Prize: a line `film:`, then `user,rating,date` lines; one film a file, or many."""

import re
from collections.abc import Iterator, Sequence

from recsys_jax.readers.formats.delimited import parse
from recsys_jax.readers.formats.table import Batch, Block, DataFile, Format, RawTable
from recsys_jax.readers.read_options import ReadOptions

_HEADERS = ("movie", "user", "rating", "date")


def _recognises(file: DataFile, options: ReadOptions) -> bool:
    return bool(re.fullmatch(r"\d+:", file.first_line))


def _open(file: DataFile, options: ReadOptions) -> RawTable:
    def batches(wanted: Sequence[int]) -> Iterator[Batch]:
        """Puts the film before each of its lines. Its own line is left blank."""
        film = b""
        for block in file.blocks():
            parts = []
            for piece in block.data.replace(b": \n", b":\n").split(b":\n"):
                ratings, ended, next_film = piece.rpartition(b"\n")
                if ended:
                    rows = (b"\n" + ratings + b"\n").replace(b"\n", b"\n" + film + b",")
                    rows = rows[1 : -len(film) - 1]
                    if b",\n" in rows or b" \n" in rows or b"\t" in rows:
                        rows = re.sub(rb"(?m)^[^,\n]*,[ \t]*$", b"", rows)
                    parts.append(rows)
                if next_film:
                    film = next_film.strip()
                    parts.append(b"\n")
            yield parse(Block(block.first_line, b"".join(parts)), ",", _HEADERS, wanted, file.label)

    return RawTable(_HEADERS, batches)


FORMAT = Format(
    "netflix", _recognises, _open, (r"mv_\d+\.txt", r"combined_data_\d+\.txt", r"training_set\.tar")
)
