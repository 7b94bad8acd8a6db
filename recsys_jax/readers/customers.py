"""Which ids are one customer, and files that list customers."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets.vocabulary import POINT_ZERO
from recsys_jax.errors import InputError, listed
from recsys_jax.files import user_path
from recsys_jax.readers.cells import as_text, flags
from recsys_jax.readers.ids import MISSING


class CustomerList(NamedTuple):
    flag: str
    ids: pa.Array  # as `spelt_alike` gives them, each once
    lines: list[int]

    def holds(self, customers: np.ndarray, ids: pa.Array) -> np.ndarray:
        """Whether each of `customers`, which index `ids` or are `MISSING`, is on the list."""
        return np.append(flags(pc.is_in(spelt_alike(ids), self.ids)), False)[customers]

    def unmatched(self, ids: pa.Array) -> np.ndarray:
        """The places on the list of those who are not among `ids`."""
        return np.flatnonzero(~flags(pc.is_in(self.ids, spelt_alike(ids))))

    def warnings(self, ids: pa.Array) -> list[str]:
        """They name lines and no ids, since they are stored."""
        if not len(places := self.unmatched(ids)):
            return []
        lines = listed([str(self.lines[place]) for place in places], 20)
        found = [
            f"Of the {len(self.ids):,} listed customers, {len(places):,} match nobody in the data "
            f"(on line {lines} of the list). Their orders may be gone already, or the ids may be "
            "mistyped."
        ]
        roughly = set(map(_roughly, ids.to_pylist()))
        near = [str(self.lines[p]) for p in places if _roughly(self.ids[p].as_py()) in roughly]
        if near:
            found.append(
                f"The id on line {listed(near, 20)} of the list differs from one in the data only "
                "in case, punctuation or leading zeros. That customer was not removed. If it is "
                "the one you mean, write the id as the data does."
            )
        return found

    def unmatched_text(self, ids: pa.Array) -> str:
        """For the terminal alone. It is empty if all match."""
        names = listed(list(map(repr, self.ids.take(self.unmatched(ids)).to_pylist())), 20)
        return names and f"The ids of {self.flag} that match nobody: {names}."


def read_list(source: str, flag: str, encoding: str) -> CustomerList:
    try:
        text = user_path(source).read_text(encoding).replace("\ufeff", "")
        if "\0" in text:
            raise UnicodeError
    except OSError as error:
        raise InputError(f"Cannot read {source}, which {flag} names: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(
            f"{source}, which {flag} names, is not text in {encoding}. Save it as plain text in "
            "the encoding of the data, with one customer's id on each line."
        ) from None
    cells = [re.sub(r'^"(.*)"$', r"\1", line.strip().rstrip(",;")) for line in text.split("\n")]
    lines: dict[str, int] = {}
    for number, one in enumerate(spelt_alike(as_text(pa.array(cells))).to_pylist(), 1):
        if one is not None:
            lines.setdefault(one, number)
    return CustomerList(flag, pa.array(lines, pa.string()), list(lines.values()))


def spelt_alike(ids: pa.Array) -> pa.Array:
    """An e-mail address has no case, and a whole number no `.0`."""
    ids = pc.replace_substring_regex(ids.cast(pa.string()), f"^([0-9]+)({POINT_ZERO})$", r"\1")
    return pc.if_else(pc.match_substring(ids, "@"), pc.utf8_lower(ids), ids)


def persons(customers: np.ndarray, ids: pa.Array | None) -> np.ndarray:
    """The same code for all spellings of an id. `MISSING` stays."""
    if ids is None:
        return customers
    return np.append(spelt_alike(ids).dictionary_encode().indices.to_numpy(), MISSING)[customers]


def _roughly(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold()).lstrip("0")
