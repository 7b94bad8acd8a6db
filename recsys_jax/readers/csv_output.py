"""The one CSV writer. Text that a spreadsheet would run as a formula gets an apostrophe."""

from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

_FORMULA = r"'*[=+\-@\t\r]"
_SIGNED_NUMBER = r"^[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_ROWS_AT_ONCE = 1 << 18


def write_csv(table: pa.Table, stream: IO[bytes]) -> None:
    """Writes UTF-8 with a header, quotes only where needed, and nulls as empty cells."""
    stream.write((",".join(_cells(pa.array(table.column_names)).to_pylist()) + "\n").encode())
    for batch in table.to_batches(_ROWS_AT_ONCE):
        if len(batch):
            lines = pc.binary_join_element_wise(*map(_cells, batch.columns), ",")
            stream.write(("\n".join(lines.to_pylist()) + "\n").encode())


def without_formula_guard(text: pa.Array) -> pa.Array:
    """Takes off the apostrophe that `write_csv` put on."""
    if not pc.any(pc.starts_with(text, "'")).as_py():
        return text
    return pc.replace_substring_regex(text, f"^'({_FORMULA})", r"\1", max_replacements=1)


def _cells(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    text = column.cast(pa.string()).fill_null("")
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return text
    formula = pc.and_not(
        pc.match_substring_regex(text, f"^{_FORMULA}"),
        pc.match_substring_regex(text, _SIGNED_NUMBER),
    )
    text = pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    # Semicolons and tabs too: a spreadsheet may split on them, and so start a new cell.
    return pc.if_else(pc.match_substring_regex(text, '[",;\t\r\n]'), quoted, text)
