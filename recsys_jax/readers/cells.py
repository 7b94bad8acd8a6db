"""Cells of any type as text or as numbers."""

import math
import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets.vocabulary import POINT_ZERO
from recsys_jax.readers.csv_output import without_formula_guard

AMBIGUOUS_COMMA = (
    "could have a decimal comma or a thousands separator. Save the numbers with a decimal point "
    "and no separator."
)
_NO_VALUE = (
    "na",
    "n/a",
    "#n/a",
    "nan",
    "nat",
    "null",
    "none",
    "\\n",
    "-",
    "(not set)",
    "<na>",
    "0000-00-00 00:00:00",
    "0000-00-00",
    "00.00.0000",
    "00/00/0000",
    "1/0/1900",  # how a spreadsheet shows 0 as a date
    "00/01/1900",
    "00.01.1900",
    "1900-01-00",
)
# Unlike NA or NULL, these are never an id: (not set), <NA>, #N/A, \N.
_NOT_SET = (
    r"(?i)^([(<\[](not ?(set|provided|available)|no value|none|null|n/?a|nan|blank|empty|unknown"
    r"|undefined|other)[)>\]]|#n/a|\\n)$"
)
COUNT_FIRST = r"-?\d+(?:[.,]\d+)? ?(?:(?:\xd7|&times;) ?|[xX*] )"  # as in `2 x Tea`
_PLAIN = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"


def as_text(cells: pa.Array) -> pa.Array:
    """Trimmed, and null where empty. A whole number has no `.0`, whatever type it is stored in."""
    if isinstance(cells, pa.ExtensionArray):
        return as_text(pa.array([c if c is None else str(c) for c in cells.to_pylist()], "string"))
    if pa.types.is_dictionary(cells.type):
        return as_text(cells.dictionary).take(cells.indices)
    if pa.types.is_integer(cells.type):
        return cells.cast(pa.string())
    if pa.types.is_decimal(cells.type):
        return pc.replace_substring_regex(cells.cast(pa.string()), r"\.0*$", "")
    if pa.types.is_floating(cells.type):
        whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**63))
        digits = pc.if_else(whole, cells, 0).cast(pa.int64(), safe=False).cast(pa.string())
        if pc.all(whole).as_py():
            return digits
        return pc.if_else(whole, digits, null_where(pc.is_nan(cells), cells.cast(pa.string())))
    if _is_plain(cells):
        return null_where(pc.equal(pc.binary_length(cells), 0), cells.view(pa.string()))
    text = without_formula_guard(pc.utf8_trim_whitespace(cells.cast(pa.string())))
    if pc.all(pc.string_is_ascii(text)).as_py() is False:  # an accent can be stored in two ways
        encoded = text.dictionary_encode()
        composed = [unicodedata.normalize("NFC", cell) for cell in encoded.dictionary.to_pylist()]
        text = pa.array(composed, pa.string()).take(encoded.indices)
    return null_where(pc.equal(pc.binary_length(text), 0), text)


def _is_plain(cells: pa.Array) -> bool:
    """Bytes of ASCII without a space or an apostrophe, which is so of most columns of ids."""
    if cells.type != pa.binary() or cells.buffers()[2] is None:
        return False
    content = np.frombuffer(cells.buffers()[2], np.int8)  # Other bytes than ASCII are negative.
    return content.min(initial=127) > ord("'")


def as_text_or_empty(cells: pa.Array) -> pa.Array:
    """For a column that is only looked at: bytes that do not decode, or lists, raise nothing."""
    try:
        return as_text(cells)
    except pa.ArrowNotImplementedError:
        return pa.nulls(len(cells), pa.string())
    except pa.ArrowInvalid:
        raw = cells.to_pylist()
        text = [c.decode(errors="backslashreplace") if isinstance(c, bytes) else None for c in raw]
        return as_text(pa.array(text, pa.string()))


def as_ids(text: pa.Array, placeholders: bool) -> pa.Array:
    """A whole column of text as ids. It is the same array if nothing changes."""
    text = null_where(pc.match_substring_regex(text, _NOT_SET), text)
    text = _with_plain_digits(without_placeholders(text) if placeholders else text)
    return without_point_zero(text)


def _with_plain_digits(text: pa.Array) -> pa.Array:
    """Among whole numbers, one that was typed in full-width digits is the same number."""
    if pc.all(pc.string_is_ascii(text)).as_py() is not False:
        return text
    typed = pc.match_substring_regex(text, "^[0-9\uff10-\uff19]+$")
    mixed = pc.all(typed).as_py() and pc.any(pc.ascii_is_decimal(text)).as_py()
    return pc.utf8_normalize(text, "NFKC") if mixed else text


def without_point_zero(text: pa.Array) -> pa.Array:
    """`101.0` as `101`, if all cells are whole numbers. Among those, `nan` is an empty cell."""
    if not any(pc.any(pc.ends_with(text, end)).as_py() for end in (".0", ".00", ",0")):
        return text
    numbers = null_where(pc.equal(pc.ascii_lower(text), "nan"), text)
    if not pc.all(pc.match_substring_regex(numbers, f"^-?[0-9]+({POINT_ZERO})?$")).as_py():
        return text
    return pc.replace_substring_regex(numbers, f"({POINT_ZERO})$", "")


def split_cells(text: pa.Array, separator: str) -> pa.Array:
    """Each cell as a list without empty entries. A printed list loses its brackets and quotes."""
    printed = pc.match_substring_regex(text, r"(?s)^(\[.*\]|\{.*\})$").fill_null(False)
    text = pc.if_else(printed, pc.utf8_slice_codeunits(text, 1, -1), text)
    if pc.all(pc.match_substring_regex(text, f"^{COUNT_FIRST}")).as_py():
        # Each item starts with its quantity, so a separator before anything else is in a name.
        text = pc.replace_substring_regex(text, rf"\Q{separator}\E\s*({COUNT_FIRST})", "\x1f\\1")
        separator = "\x1f"
    lists = pc.split_pattern(text.fill_null(""), separator)
    owners, pieces = lists.value_parent_indices(), pc.utf8_trim_whitespace(lists.flatten())
    pieces = pc.if_else(printed.take(owners), pc.utf8_trim(pieces, "'\""), pieces)
    kept = flags(pc.not_equal(pieces, ""))
    lengths = np.bincount(owners.to_numpy()[kept], minlength=len(text))
    return pa.LargeListArray.from_arrays(np.append(0, np.cumsum(lengths)), pieces.filter(kept))


def null_where(condition: pa.Array, cells: pa.Array) -> pa.Array:
    if not pc.any(condition).as_py():
        return cells
    return pc.if_else(condition, pa.scalar(None, cells.type), cells)


def without_placeholders(text: pa.Array) -> pa.Array:
    """For times and customers, where `NA` or `NULL` stands for no value. As an item it is an id."""
    return null_where(pc.is_in(pc.ascii_lower(text), pa.array(_NO_VALUE, text.type)), text)


def flags(cells: pa.Array) -> np.ndarray:
    """A boolean array for NumPy, false where null."""
    return cells.fill_null(False).to_numpy(zero_copy_only=False)


def negative(cells: pa.Array) -> pa.Array:
    """True where a cell of any type holds a negative number, and else null."""
    encoded = cells.dictionary_encode()
    below = as_numbers(as_text_or_empty(encoded.dictionary))[0] < 0
    if not below.any():
        return pa.nulls(len(cells), pa.bool_())
    return pa.array(below, mask=~below).take(encoded.indices)


def as_numbers(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The values with `1,234` as a decimal and as thousands; NaN for what is no number.

    The two agree if another cell, such as `3,5`, shows what the comma means.
    """
    try:
        values = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
        return values, values
    except pa.ArrowInvalid:
        encoded = text.fill_null("").dictionary_encode()
    distinct = encoded.dictionary.to_pylist()
    as_decimal = np.array([_number(cell, ",", ".") for cell in distinct])
    as_thousands = np.array([_number(cell, ".", ",") for cell in distinct])
    only_decimal = np.isnan(as_thousands) & ~np.isnan(as_decimal)
    only_thousands = np.isnan(as_decimal) & ~np.isnan(as_thousands)
    as_thousands[only_decimal] = as_decimal[only_decimal]
    as_decimal[only_thousands] = as_thousands[only_thousands]
    if only_decimal.any() != only_thousands.any():
        as_decimal = as_thousands = as_decimal if only_decimal.any() else as_thousands
    indices = encoded.indices.to_numpy()
    return as_decimal[indices], as_thousands[indices]


def _number(cell: str, point: str, thousands: str) -> float:
    cell = re.sub(r"\s*[$£€¥]\s*", "", unicodedata.normalize("NFKC", cell).replace("\u2212", "-"))
    cell = re.sub(r"^\((.*)\)$|^(.*\d)-$", r"-\1\2", cell)  # as accountants write a negative
    if re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}([{thousands}\s']\d{{3}})+([{point}]\d*)?", cell):
        cell = re.sub(rf"[{thousands}\s']", "", cell)
    if thousands in cell or not re.fullmatch(_PLAIN, cell := cell.replace(point, ".")):
        return math.nan
    return float(cell)
