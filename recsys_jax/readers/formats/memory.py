"""Tables in memory: Arrow, pandas, Polars, or a dict of columns."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from recsys_jax.errors import InputError
from recsys_jax.readers.formats.nested import leaves
from recsys_jax.readers.formats.table import BATCH_ROWS, Batch, RawTable, counted_from


def memory_table(source: Any) -> RawTable:
    try:
        table = _from_pandas(source) if hasattr(source, "reset_index") else _from_arrow(source)
    except MemoryError:
        raise
    except (TypeError, ValueError, AttributeError, pa.ArrowException) as error:
        raise InputError(
            f"Data of the type {type(source).__name__} cannot be read ({error}). Give a path, a "
            "catalogue name, or an Arrow, pandas or Polars table."
        ) from None

    found = leaves(table.schema)

    def batches(wanted: Sequence[int]) -> Iterator[Batch]:
        first = 1
        for batch in table.to_batches(BATCH_ROWS):
            yield Batch(
                [found[i].of(batch.column(found[i].column)) for i in wanted], counted_from(first)
            )
            first += len(batch)

    return RawTable(
        [leaf.header for leaf in found], batches, [i for i, leaf in enumerate(found) if leaf.listed]
    )


def _from_arrow(source: Any) -> pa.Table:
    return pa.table(source.to_arrow() if hasattr(source, "to_arrow") else source)


def _from_pandas(frame: Any) -> pa.Table:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    columns = []
    for _, series in frame.items():
        try:
            columns.append(pa.array(series, from_pandas=True))
        except (pa.ArrowException, OverflowError):  # numbers among text, as read_excel gives
            cells = (int(c) if isinstance(c, float) and c.is_integer() else c for c in series)
            columns.append(pa.array(list(map(str, cells)), mask=series.isna().to_numpy()))
    return pa.table(columns, names=[str(name) for name in frame.columns])
