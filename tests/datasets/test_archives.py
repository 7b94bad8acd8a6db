import bz2
import gzip
import io
import lzma
import tarfile
import tempfile
import zipfile
from pathlib import Path

import py7zr
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recsys_jax.errors import InputError
from recsys_jax.readers import limits
from recsys_jax.readers.sources import name_of

TEXT = b"session,item\n" + b"".join(b"%d,%d\n" % (i // 2, i * i) for i in range(2000))


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def tarred(files, mode="w:bz2"):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode=mode) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


def seven_zipped(files):
    content = io.BytesIO()
    with py7zr.SevenZipFile(
        content, "w", filters=[{"id": py7zr.FILTER_LZMA2, "preset": 0}]
    ) as archive:
        for name, data in files.items():
            archive.writestr(data, name)
    return content.getvalue()


BESIDE = {"README.txt": b"Read me", "__MACOSX/d/._a.csv": b"\0", "d/.DS_Store": b"\0"}
PACK = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "zip": lambda data: zipped({**BESIDE, "d/a.csv": data}),
    "tar": lambda data: tarred({**BESIDE, "./d/a.csv": data}, "w"),
    "tar.bz2": lambda data: tarred({**BESIDE, "d/a.csv": data}),
    "7z": lambda data: seven_zipped({**BESIDE, "d/a.csv": data}),
    "gz in zip": lambda data: zipped({"a.csv.gz": gzip.compress(data)}),
}


@pytest.mark.parametrize("form", PACK)
def test_a_packed_file_is_read_unless_truncated_or_too_large(read, monkeypatch, form):
    packed = PACK[form](TEXT)
    assert read(packed).fingerprint() == read(TEXT).fingerprint()
    with pytest.raises(InputError, match=r"data\.csv is truncated"):
        read(packed[: len(packed) * 2 // 3])
    monkeypatch.setattr(limits, "UNPACKED_BYTES", len(TEXT) - 1)
    with pytest.raises(InputError, match="unpacks to more than"):
        read(packed)


def test_a_truncated_parquet_file(read):
    content = io.BytesIO()
    pq.write_table(pa.table({"session": [1, 1], "item": [1, 2]}), content)
    with pytest.raises(InputError, match=r"data\.csv is truncated"):
        read(content.getvalue()[:-20])


def test_endless_packing_is_refused(read):
    packed = TEXT
    for _ in range(limits.ARCHIVE_DEPTH + 1):
        packed = gzip.compress(packed)
    with pytest.raises(InputError, match="too many times"):
        read(packed)


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_no_name_in_an_archive_is_used_as_a_path(read, tmp_path, monkeypatch, pack):
    (tmp_path / "deep" / "scratch").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "deep" / "scratch"))
    data = read(pack({"../../up.csv": TEXT, str(tmp_path / "absolute.csv"): TEXT}))
    assert len(data.sessions) == 1000
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["data.csv"]


def test_a_link_in_an_archive_is_not_followed(read, write):
    link, content = tarfile.TarInfo("a.csv"), io.BytesIO()
    link.type, link.linkname = tarfile.SYMTYPE, str(write(TEXT, "elsewhere.csv"))
    with tarfile.open(fileobj=content, mode="w") as archive:
        archive.addfile(link)
    with pytest.raises(InputError, match="holds no file"):
        read(content.getvalue())


def test_a_publishers_archive_gives_its_main_file(ratings):
    archive = zipped(
        {"ml/u.data": b"1\t2\t3\t4\n", "ml/u1.base": b"5\t6\t1\t4\n", "ml/u.item": b"x"}
    )
    assert ratings(archive) == [("1", "2", 3)]


def test_an_error_names_the_file_in_the_archive(read):
    with pytest.raises(InputError, match=r"b\.csv in .*data\.csv, line 2"):
        read(zipped({"a.csv": TEXT, "b.csv": b"session,item\n1,2,3\n"}))


def test_a_folder_is_one_table(write, items):
    write("session,item\n1,a\n", "parts/a.csv")
    write(gzip.compress(b"session,item\n1,a\n"), "parts/a.csv.gz")
    write("", "parts/empty.csv")
    folder = write("Item;Session\nb;1\n", "parts/b.csv").parent
    assert items(folder) == [["a", "b"]]
    write("sku,price\na,1\n", "parts/prices.csv")
    with pytest.raises(InputError, match=r"prices\.csv does not have the columns"):
        items(folder)


@pytest.mark.parametrize(
    ("file", "name"),
    [("a.CSV.gz", "a"), ("a.2024.tsv", "a.2024"), ("ml-1m.parquet", "ml-1m"), ("u.data", "u")],
)
def test_names(file, name):
    assert name_of(Path(file)) == name
