"""Parquet, a batch at a time."""

import contextlib
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet

from recsys_jax.errors import InputError, is_out_of_memory
from recsys_jax.readers.archives import first_bytes
from recsys_jax.readers.formats.nested import leaves
from recsys_jax.readers.formats.table import (
    BATCH_ROWS,
    Batch,
    DataFile,
    Format,
    RawTable,
    counted_from,
)
from recsys_jax.readers.read_options import ReadOptions


@contextlib.contextmanager
def _opened(file: DataFile) -> Iterator[pyarrow.parquet.ParquetFile]:
    try:
        with pyarrow.parquet.ParquetFile(file.path, pre_buffer=False) as parquet:
            yield parquet
    except (pa.ArrowException, OSError) as error:
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"{file.label} is truncated or damaged ({error}). Download or save it again."
        ) from None


def _open(file: DataFile, options: ReadOptions) -> RawTable:
    with _opened(file) as parquet:
        schema = parquet.schema_arrow
    found = leaves(schema)

    def batches(wanted: Sequence[int]) -> Iterator[Batch]:
        names, first = list(dict.fromkeys(found[i].path[0] for i in wanted)), 1
        if repeated := [name for name in names if schema.names.count(name) > 1]:
            raise InputError(f"{file.label} has several columns {repeated[0]!r}. Rename them.")
        with _opened(file) as parquet:
            for batch in parquet.iter_batches(BATCH_ROWS, columns=names):
                yield Batch(
                    [found[i].of(batch[found[i].path[0]]) for i in wanted], counted_from(first)
                )
                first += len(batch)

    def stored() -> pa.Table:
        with _opened(file) as parquet:
            return parquet.read()

    lists = [i for i, leaf in enumerate(found) if leaf.listed]
    return RawTable([leaf.header for leaf in found], batches, lists, stored=stored)


FORMAT = Format("parquet", lambda file, _: first_bytes(file.path).startswith(b"PAR1"), _open)
