"""Files are replaced together or not at all, and nothing is left behind, whenever a run ends."""

import errno
import itertools
import os
import signal
import stat
import tempfile
import threading

import pytest
from killing import ended_at

from recsys_jax import files
from recsys_jax.errors import InputError

OLD = {"a": "old a", "b": "old b", "cells/c": "old c", "theirs": "mine"}
NEW = {"a": "new a", "b": "new b", "d": "new d", "theirs": "mine"}


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def made(folder):
    (folder / "cells").mkdir(parents=True)
    for name, text in OLD.items():
        (folder / name).write_text(text)
    return folder


def replace(folder):
    with files.locked(folder), files.scratch_folder() as scratch:
        (scratch / "export").write_text("unpacked")
        with files.replacing(folder, [folder / "a", folder / "cells/c"]) as staged:
            for name in "abd":
                files.write_text(staged / name, NEW[name])


def on_disk(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and path.name != files.LOCK)
    return {path.relative_to(folder).as_posix(): path.read_text() for path in found}


def as_read(folder):
    with files.opened_together(folder, "ab") as streams:
        return [stream.read().decode() for stream in streams.values()]


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT, errno.ENOSPC])
def test_at_every_step_the_folder_is_the_old_or_the_new(tmp_path, temporary, ending):
    seen = []
    for step in itertools.count():
        folder = made(tmp_path / str(step))
        ended = ended_at(step, ending, replace, folder)
        read = as_read(folder)
        assert read in (["old a", "old b"], ["new a", "new b"])
        expected = OLD if read[0] == "old a" else NEW
        if ending in (signal.SIGTERM, signal.SIGINT):
            assert on_disk(folder) == expected and not list(temporary.glob("*/*"))
        with files.locked(folder):
            assert on_disk(folder) == expected and not list(temporary.glob("*/*"))
        seen.append(expected is NEW)
        if not ended:
            break
    assert seen.count(False) > 10 and seen.count(True) > 5


def test_a_reader_never_sees_a_mixture(tmp_path):
    folder, done = made(tmp_path / "out"), threading.Event()

    def write():
        try:
            for number in range(60):
                with files.locked(folder), files.replacing(folder) as staged:
                    for name in "ab":
                        (staged / name).write_text(f"{number} {name}")
        finally:
            done.set()

    threading.Thread(target=write).start()
    while not done.is_set():
        a, b = as_read(folder)
        assert a.split()[0] == b.split()[0]
    assert as_read(folder) == ["59 a", "59 b"]


def test_a_second_writer_is_refused_and_a_scratch_folder_in_use_stays(tmp_path, temporary):
    with files.locked(tmp_path / "new/out"), files.scratch_folder() as scratch:
        with pytest.raises(InputError, match="Another run"), files.locked(tmp_path / "new/out"):
            pass
        with files.scratch_folder():
            assert stat.S_IMODE(scratch.stat().st_mode) == 0o700
    assert os.listdir(tmp_path) == ["tmp"] and not os.listdir(temporary)  # noqa: PTH208


def test_a_killed_write_of_one_file_is_cleared_by_the_next(tmp_path):
    before_the_rename = 2  # Opening the file counts as two steps.
    assert ended_at(
        before_the_rename, signal.SIGKILL, files.write_text, tmp_path / "a", "rows", True
    )
    (left,) = tmp_path.iterdir()
    assert stat.S_IMODE(left.stat().st_mode) == 0o600
    files.write_text(tmp_path / "a", "rows")
    assert on_disk(tmp_path) == {"a": "rows"}
