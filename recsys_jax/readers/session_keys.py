"""A session's id where it is no one filled column: several together, or one on first lines."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.readers.cells import as_numbers
from recsys_jax.readers.dates import DAY, units_a_second
from recsys_jax.readers.ids import MISSING, IdColumn, dense_codes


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
