"""Running out of memory gets a message, however a library reports it."""

import pyarrow as pa
import pyarrow.parquet
import pytest

from recsys_jax.readers import loading


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        RuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 64 bytes."),
        RuntimeError("can't start new thread"),
        ImportError("libjax_common.so: failed to map segment from shared object"),
        OSError(12, "Cannot allocate memory"),
    ],
)
def test_each_way_of_saying_it(cli, monkeypatch, tmp_path, error):
    def fail(*arguments):
        raise error

    (tmp_path / "a.csv").write_text("order,sku\n1,a\n1,b\n")
    monkeypatch.setattr(loading, "read_events", fail)
    status, _, message = cli("describe", f"--data={tmp_path}/a.csv")
    assert status == 2 and "not enough memory" in message


def test_a_sound_file_is_not_called_damaged_for_it(cli, monkeypatch, tmp_path):
    def fail(*arguments, **options):
        raise pa.ArrowMemoryError("malloc of size 64 failed")

    pyarrow.parquet.write_table(pa.table({"order": [1], "sku": [2]}), tmp_path / "a.parquet")
    monkeypatch.setattr(pyarrow.parquet.ParquetFile, "iter_batches", fail)
    assert "not enough memory" in cli("describe", f"--data={tmp_path}/a.parquet")[2]
