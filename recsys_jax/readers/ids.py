"""Columns of ids as integer codes, and session keys that are made of several columns."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets.calendar_days import DAY
from recsys_jax.datasets.session_data import market_key
from recsys_jax.errors import InputError
from recsys_jax.readers import limits
from recsys_jax.readers.cells import as_ids, as_numbers
from recsys_jax.readers.dates import units_a_second

MISSING = -1
_ROWS_AT_ONCE = 1 << 21
_MOST_DIGITS = 18
# How many strings of digits are shorter than n digits: 0, 1, 11, 111 and so on.
_SHORTER = np.array([(10**n - 1) // 9 for n in range(_MOST_DIGITS + 1)], np.int64)


class IdColumn:
    """Codes follow the ids' own order, so that they do not depend on the order of the rows.

    Most ids are one prefix and digits, such as `ORD-0042`. While all are, they are held as
    numbers, which saves hashing their text.
    """

    def __init__(self, label: str, *, items: bool = False, placeholders: bool = False) -> None:
        """With `placeholders`, words such as `NULL` stand for no id."""
        self._label, self._items, self._placeholders = label, items, placeholders
        self._prefix: str | None = None
        self._numbers: list[np.ndarray] | None = []
        self._known = pa.array([], pa.large_string())
        self._waiting: list[pa.Array] = []
        self._waiting_rows = 0
        self._codes: list[np.ndarray] = []

    def add(self, text: pa.Array) -> None:
        if self._numbers is not None:
            if self._prefix is None and text.null_count < len(text):
                self._prefix = re.sub(r"[0-9]+\Z", "", text.drop_null()[0].as_py()[:100])
            if (numbers := _as_numbers(text, self._prefix or "")) is not None:
                self._numbers.append(numbers)
                return
            if self._numbers:
                codes, self._known = self._numbered()
                self._codes.append(codes)
            self._numbers = None
        self._waiting.append(text.cast(pa.large_string()))
        self._waiting_rows += len(text)
        # Encoding hashes the known ids again, so it waits for several times as many new rows.
        if self._waiting_rows >= max(_ROWS_AT_ONCE, 3 * len(self._known)):
            self._encode()

    def finish(self) -> tuple[np.ndarray, pa.Array]:
        """Each row's code or `MISSING`, and the ids: shorter first, so numbers are in order."""
        # Text has rules of its own, as for 7.0, which is the prefix `7.` and a digit.
        if self._numbers and not (self._prefix or "").endswith((".", ",")):
            return self._numbered()
        if self._numbers:
            codes, self._known = self._numbered()
            self._codes.append(codes)
        self._encode()
        rank, ids = _in_order(self._known, as_ids(self._known, self._placeholders))
        codes, self._codes = np.concatenate(self._codes), []
        return rank[codes], ids

    def _numbered(self) -> tuple[np.ndarray, pa.Array]:
        numbers, self._numbers = np.concatenate(self._numbers or []), None
        codes, distinct = dense_codes(numbers)
        self._check(len(distinct))
        digits = np.searchsorted(_SHORTER, distinct, side="right") - 1
        # A leading 1 holds the zeros in place until the number is text.
        marked = pa.array(distinct - _SHORTER[digits] + 10**digits).cast(pa.large_string())
        return codes, pc.binary_replace_slice(marked, 0, 1, self._prefix or "")

    def _encode(self) -> None:
        encoded = pa.concat_arrays([self._known, *self._waiting]).dictionary_encode()
        self._codes.append(encoded.indices[len(self._known) :].fill_null(MISSING).to_numpy().copy())
        self._known, self._waiting, self._waiting_rows = encoded.dictionary, [], 0
        self._check(len(self._known))

    def _check(self, distinct: int) -> None:
        if self._items and distinct > limits.CATALOGUE_ITEMS:
            raise InputError(
                f"{self._label} has more than the limit of {limits.CATALOGUE_ITEMS:,} different "
                "items. Check that --item_column names the product, and not an id of each row."
            )


def dense_codes(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each number's rank among the different ones, and those. `MISSING` stays."""
    known = numbers != MISSING
    high = int(numbers.max(initial=0))
    low = int(numbers.min(initial=high, where=known))
    if high - low < 2 * len(numbers):
        places = np.where(known, numbers - low, MISSING)
        used = np.zeros(high - low + 2, bool)
        used[places] = True
        rank = np.cumsum(used, dtype=np.int32) - 1
        rank[MISSING] = MISSING
        return rank[places], np.flatnonzero(used[:-1]) + low
    encoded = pa.array(numbers, mask=~known).dictionary_encode()
    distinct = encoded.dictionary.to_numpy().astype(np.int64)
    order = np.argsort(distinct)
    return _ranks(order)[encoded.indices.fill_null(MISSING).to_numpy()], distinct[order]


def renumbered(codes: np.ndarray, ids: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """The same with only the ids that occur. `MISSING` stays."""
    used = np.zeros(len(ids) + 1, bool)
    used[codes] = True
    new_code = np.cumsum(used, dtype=np.int32) - 1
    new_code[MISSING] = MISSING
    return new_code[codes], ids.filter(used[:-1]).cast(pa.string())


def joined_spellings(codes: np.ndarray, names: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """For names such as a store's, which match as markets do."""
    keys = pa.array(map(market_key, names.to_pylist()), pa.large_string())
    return respelt(codes, keys)


def respelt(codes: np.ndarray, spellings: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Codes and ids anew, from a new spelling of each id. Those may be equal, or null."""
    rank, ids = _in_order(None, spellings)
    return rank[codes], ids


def _as_numbers(text: pa.Array, prefix: str) -> np.ndarray | None:
    """Each id's place among all strings of digits, shorter first. None if one has another form."""
    if prefix:
        if pc.all(pc.starts_with(text, prefix)).as_py() is False:
            return None
        text = pc.binary_replace_slice(text, 0, len(prefix.encode()), "")
    digits = pc.binary_length(text).fill_null(0).to_numpy()
    if digits.max(initial=0) > _MOST_DIGITS or pc.all(pc.ascii_is_decimal(text)).as_py() is False:
        return None
    numbers = text.cast(pa.int64()).fill_null(MISSING).to_numpy() + _SHORTER[digits]
    return numbers.astype(np.int32) if numbers.max(initial=0) < 2**31 else numbers


def _in_order(written: pa.Array | None, ids: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """The code of each way of writing an id, and the different ids in order."""
    same: slice | np.ndarray = slice(None)
    if ids is not written:
        encoded = ids.dictionary_encode()
        ids = encoded.dictionary
        same = np.append(encoded.indices.fill_null(MISSING).to_numpy(), MISSING)
    keys = pa.table({"length": pc.binary_length(ids), "text": ids})
    order = pc.sort_indices(keys, [("length", "ascending"), ("text", "ascending")]).to_numpy()
    return _ranks(order)[same], ids.take(order)


def _ranks(order: np.ndarray) -> np.ndarray:
    """The inverse of an order, with a last entry for `MISSING` to point at."""
    rank = np.full(len(order) + 1, MISSING, np.int32)
    rank[order] = np.arange(len(order), dtype=np.int32)
    return rank


def combined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """A code for each combination of the parts' codes; `MISSING` where any part is."""
    codes = parts[0]
    for part in parts[1:]:
        pairs = codes.astype(np.int64) * (int(part.max(initial=0)) + 1) + part
        codes, _ = dense_codes(np.where((codes == MISSING) | (part == MISSING), MISSING, pairs))
    return codes


def joined(parts: Sequence[tuple[np.ndarray, pa.Array]], label: str) -> tuple[np.ndarray, pa.Array]:
    """Codes and ids such as `north+17`, from those of each part."""
    if len(parts) == 1:
        return parts[0]
    codes = combined([own for own, _ in parts])
    example = np.zeros(codes.max() + 2, np.int64)
    example[codes] = np.arange(len(codes))
    # Escaped, so that `a+b` with `c` is not `a` with `b+c`.
    escaped = (pc.replace_substring_regex(ids, r"[+\\]", r"\\\0") for _, ids in parts)
    texts = [ids.take(own[example[:-1]]) for ids, (own, _) in zip(escaped, parts, strict=True)]
    column = IdColumn(label)
    column.add(pc.binary_join_element_wise(*texts, pa.scalar("+", texts[0].type)))
    rank, ids = column.finish()
    return np.append(rank, np.int32(MISSING))[codes], ids


def day_of(text: pa.Array) -> pa.Array:
    """A written time without its time of day, or the UTC day of a number."""
    first = as_numbers(text.drop_null()[:1])[0]
    if not np.isfinite(first).any():
        return pc.replace_substring_regex(text, r"(T|,? +(at )?)\d\d?:\d\d.*$", "")
    values = as_numbers(text)[0]
    if 1970e10 <= first[0] <= 2100e10 or 1970e8 <= first[0] <= 2100e8:  # 20240314150400
        days = values // 10 ** (len(str(int(first[0]))) - 8)
    else:  # Small numbers are days already, as a spreadsheet's are.
        days = values // (1 if first[0] < 1e8 else units_a_second(first[0])[0] * DAY)
    return pa.array(days, mask=~np.isfinite(days)).cast(pa.int64(), safe=False).cast(pa.string())


def filled_down(sessions: np.ndarray, starts_an_order: np.ndarray) -> np.ndarray:
    """A row that starts no order takes the session of the last row that does."""
    rows = np.arange(len(sessions), dtype=np.int32)
    return sessions[np.maximum.accumulate(np.where(starts_an_order, rows, 0))]
