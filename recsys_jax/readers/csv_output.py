"""The one CSV writer. Text that a spreadsheet would run as a formula gets an apostrophe."""

from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

_FORMULA = r"'*[=+\-@\t\r]"
_SIGNED_NUMBER = r"^[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_ROWS_AT_ONCE = 1 << 18
BYTES = pa.large_binary()


def write_csv(table: pa.Table, stream: IO[bytes]) -> None:
    """Writes UTF-8 with a header, quotes only where needed, and nulls as empty cells."""
    stream.write(b",".join(_cells(pa.array(table.column_names)).to_pylist()) + b"\n")
    for batch in table.to_batches(_ROWS_AT_ONCE):
        if len(batch):
            lines = _joined(*map(_cells, batch.columns), separator=b",")
            stream.write(b"\n".join(lines.to_pylist()) + b"\n")


def without_formula_guard(text: pa.Array) -> pa.Array:
    """Takes off the apostrophe that `write_csv` put on."""
    if not pc.any(pc.starts_with(text, "'")).as_py():
        return text
    return pc.replace_substring_regex(text, f"^'({_FORMULA})", r"\1", max_replacements=1)


def _cells(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    text = (column if column.type == BYTES else column.cast(pa.string())).cast(BYTES).fill_null(b"")
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return text
    formula = pc.and_not(
        pc.match_substring_regex(text, f"^{_FORMULA}"),
        pc.match_substring_regex(text, _SIGNED_NUMBER),
    )
    text = pc.if_else(formula, _joined(b"'", text), text)
    quoted = _joined(b'"', pc.replace_substring(text, '"', '""'), b'"')
    # Semicolons and tabs too: a spreadsheet may split on them, and so start a new cell.
    return pc.if_else(pc.match_substring_regex(text, '[",;\t\r\n]'), quoted, text)


def _joined(*parts: Any, separator: bytes = b"") -> pa.Array:
    typed = (pa.scalar(p, BYTES) if isinstance(p, bytes) else p for p in (*parts, separator))
    return pc.binary_join_element_wise(*typed)
