"""Files that list customers or items: an id a line, ids between commas, or a table of them."""

import csv
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets.session_data import spelt_alike
from recsys_jax.errors import InputError, listed
from recsys_jax.files import user_path
from recsys_jax.readers import columns
from recsys_jax.readers.cells import as_text, flags

Known = Callable[[list[str]], np.ndarray]  # Whether each of these ids is one of the data's.
EMAIL_HEADER = (
    "(order)?(customer|billing|buyer|contact|user|client|guest|member|kunden)?e?(mail|post)"
    "(add?ress?e?)?(billing)?"
)
_MOST_TITLE_LINES = 5  # with the header
_EMAIL = r"[^\s<>,;:\"]+@[^\s<>,;\"]+"


def read_ids(source: str, flag: str, encoding: str, role: str, known: Known) -> dict[str, int]:
    """Each id with its first line. `role` says which headers name a column of such ids."""
    lines = _lines(source, flag, encoding)
    rows = _rows(lines, known)
    chosen: list[int] = []
    for number, row in list(rows.items())[:_MOST_TITLE_LINES]:
        if known([cell for cell in row if cell]).any():
            break
        if len(row) == 1 and number > min(rows):  # It may be an id, and those above it too.
            continue
        signs = columns.candidates(role, row)
        chosen = [i for i, sign in signs.items() if sign == min(signs.values())]
        chosen += columns.named_like(EMAIL_HEADER, row) if role == "customer" else []
        if chosen:
            rows = {later: cells for later, cells in rows.items() if later > number}
            break
    chosen = chosen or _columns_of_ids(list(rows.values()), known, f"{source}, which {flag} names,")
    found: dict[str, int] = {}
    for number, row in rows.items():
        for cell in (row[i] for i in chosen if i < len(row) and row[i]):
            # Such as `Ann Lee <ann@example.org>`, or addresses between spaces.
            inside = role == "customer" and re.findall(_EMAIL, cell)
            for one in inside if inside and inside != [cell] and not known([cell])[0] else [cell]:
                found.setdefault(one, number)
    return found


def _lines(source: str, flag: str, encoding: str) -> dict[int, str]:
    """A list seldom comes from the program that wrote the data, so UTF-8 will always do."""
    try:
        content = user_path(source).read_bytes()
    except FileNotFoundError:
        raise InputError(f"There is no file {source}. Check {flag}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {source}, which {flag} names: {error.strerror}.") from None
    for one in ("utf-8", encoding):
        text = content.decode(one, "replace").replace("\ufeff", "")
        if "\0" not in text and "\ufffd" not in text:
            lines = (line.strip(" ") for line in re.split(r"\r\n?|\n", text))
            return {number: line for number, line in enumerate(lines, 1) if line.strip()}
    raise InputError(
        f"{source}, which {flag} names, is not text in {encoding}. Save it as CSV or plain text, "
        "in UTF-8 or the encoding of the data."
    )


def _rows(lines: dict[int, str], known: Known) -> dict[int, list[str]]:
    """The cells of each line. One that is an id as it stands is not split."""
    text = "".join(lines.values())
    separator = max("\t;,|", key=lambda one: (one in next(iter(lines.values()), ""), one in text))
    rows = [
        [line] if whole else next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        for line, whole in zip(lines.values(), known(list(lines.values())), strict=True)
    ]
    cells = iter(as_text(pa.array([c for row in rows for c in row], pa.string())).to_pylist())
    return {n: [next(cells) or "" for _ in row] for n, row in zip(lines, rows, strict=True)}


def _columns_of_ids(rows: list[list[str]], known: Known, label: str) -> list[int]:
    """For a list without a header that we know. Lines of different lengths are no table."""
    widths = {len(row) for row in rows}
    every = list(range(max(widths, default=0)))
    if len(rows) == 1 or len(widths) != 1 or len(every) == 1:
        return every
    hits = [[row[i] for row in rows if row[i]] for i in every]
    hits = [[c for c, hit in zip(one, known(one), strict=True) if hit or "@" in c] for one in hits]
    found = [i for i in every if hits[i]]
    if len(found) > 1 and all(one.isdecimal() for i in found for one in hits[i]):
        raise InputError(
            f"{label} has several columns of numbers that could be the ids. Save the ids alone, "
            "one on each line."
        )
    return found or [0]


class CustomerList(NamedTuple):
    flag: str
    ids: pa.Array  # as `spelt_alike` gives them
    lines: list[int]

    @classmethod
    def read(cls, source: str, flag: str, encoding: str, known: Known) -> "CustomerList":
        """`known` is asked of ids as `spelt_alike` gives them."""

        def alike(ids: list[str]) -> pa.Array:
            return spelt_alike(pa.array(ids, pa.string()))

        found = read_ids(source, flag, encoding, "customer", lambda i: known(alike(i).to_pylist()))
        return cls(flag, alike(list(found)), list(found.values()))

    def holds(self, customers: np.ndarray, ids: pa.Array) -> np.ndarray:
        """Whether each of `customers`, which index `ids` or are `MISSING`, is on the list."""
        return np.append(flags(pc.is_in(spelt_alike(ids), self.ids)), False)[customers]

    def unknown(self, known: Known) -> "CustomerList":
        places = np.flatnonzero(~known(self.ids.to_pylist()))
        return self._replace(ids=self.ids.take(places), lines=[self.lines[p] for p in places])

    def refuse_misspelt(self, ids: pa.Array, confirmation: str = "") -> None:
        """For a list of those who are not among `ids`, as when a spreadsheet dropped zeros."""
        roughly = set(map(_roughly, ids.to_pylist())) if self.lines else set()
        own = zip(self.ids.to_pylist(), self.lines, strict=True)
        if near := [str(line) for one, line in own if _roughly(one) in roughly]:
            raise InputError(
                f"The id on line {listed(near, 20)} of {self.flag} matches nobody, but differs "
                "from one in the data only in case, punctuation or leading zeros. Write it as the "
                f"data does{confirmation}."
            )

    def unmatched_warning(self) -> str:
        """It names lines and no ids, since it is stored."""
        lines = listed(list(map(str, dict.fromkeys(self.lines))), 20)
        return f"The ids on line {lines} of {self.flag} match nobody, and may be mistyped."

    def unmatched_ids(self) -> str:
        """For the terminal alone."""
        names = listed(list(map(repr, self.ids.to_pylist())), 20)
        return f"The ids of {self.flag} that match nobody: {names}."


def among(ids: pa.Array) -> Known:
    distinct = set(spelt_alike(ids).to_pylist())
    return lambda asked: np.array([one in distinct for one in asked], bool)


def _roughly(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold()).lstrip("0") or text
