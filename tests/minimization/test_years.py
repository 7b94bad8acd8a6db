"""Random years of overlapping exports, refunds, erasures and kills, against a plain model."""

import collections
import errno
import functools
import gzip
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
from killing import ended_at
from made_up_exports import between, counts_in, date, everything_in, kept, order, run, shop, write

import recsys_jax as rj
from recsys_jax.datasets.calendar_days import day_of_iso
from recsys_jax.readers import kept_folder
from recsys_jax.studies.aggregates import with_aggregate

ENDINGS = [signal.SIGKILL, signal.SIGTERM, signal.SIGINT, errno.ENOSPC]


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def a_year(rng):
    rows = []
    for number in range(365 * 3):
        day, customer = number // 3, f"CUST{number // 40 + rng.randrange(12):03}"
        items = rng.sample("abcdefghijkl", rng.choice([2, 2, 3, 4]))
        about = f"ORD{number:04}", customer, rng.choice(["UK", "UK", "UK", "France"])
        rows += order(about[0], day, customer, items, about[2])
        if rng.random() < 0.1:
            rows += order(about[0], day + rng.randrange(1, 50), customer, items[:2], about[2], "-1")
    return sorted(rows, key=lambda row: row[1])


class PlainShop:
    """It remembers everything, and works out what should be kept."""

    def __init__(self, keep_days):
        self.keep_days, self.cut_off = keep_days, ""
        self.rows, self.forgotten = set(), set()
        self.folded, self.events, self.added = set(), collections.Counter(), {}

    def run(self, export, forget, end):
        self.forgotten |= set(forget)
        self.rows |= {tuple(row) for row in export if row[1] >= self.cut_off}
        self.rows = {row for row in self.rows if row[2] not in self.forgotten}
        self.cut_off, stretches = date(end - self.keep_days), collections.defaultdict(list)
        for row in self.rows - self.folded:
            if row[5] == "1":
                stretches[row[3], day_of_iso(row[1][:10]) // self.keep_days].append(row)
        for (market, _), rows in stretches.items():
            if min(row[1] for row in rows) < self.cut_off:
                self.folded |= set(rows)
                for item in {row[4] for row in rows}:
                    own = [row for row in rows if row[4] == item]
                    if len({row[2] for row in own}) >= 3:
                        self.events[market, item] += len(own)
                        self.added |= dict.fromkeys(own)
        self.rows = {row for row in self.rows if row[1] >= self.cut_off}

    def sales_to_learn_from(self):
        return len(self.added.keys() | {row for row in self.rows if row[5] == "1"})


@pytest.mark.parametrize(
    ("seed", "kills"),
    [(0, False), *(pytest.param(n, True, marks=pytest.mark.slow) for n in (1, 2, 3))],
)
def test_a_random_year(seed, kills, temporary):
    rng = random.Random(seed)
    rows, keep_days = a_year(rng), rng.choice([14, 30, 45])
    plain, policy, end = PlainShop(keep_days), {"keep_days": keep_days, "aggregate": True}, 0
    while end < 365:
        start, export = max(end - rng.choice([0, 0, 3, 40, 400]), 0), []
        if not end or rng.random() < 0.85:
            end = min(end + rng.choice([1, 7, 30, 30, 60]), 365)
            export = between(rows, start, end)
        lately = sorted({row[2] for row in between(rows, end - 40, end + 20)})
        Path("forget.txt").write_text(
            "\n".join(forget := rng.sample(lately, rng.choice([0, 0, 1])))
        )

        data = write("in.csv", export) if export else None
        work = functools.partial(run, data, forget="forget.txt", as_of=date(end), **policy)
        before = sorted(plain.rows)
        plain.run(export, forget, end)
        if kills and ended_at(rng.randrange(32), rng.choice(ENDINGS), work) and not policy:
            found = kept_folder.KeptFolder.read(Path("out")).rows.to_pylist()
            found = sorted(tuple(cell.decode() for cell in row.values()) for row in found)
            assert found in (before, sorted(plain.rows))
        work()
        policy = {}
        assert sorted(map(tuple, kept("out"))) == sorted(plain.rows)
        assert counts_in("out") == plain.events
        data = with_aggregate(["out"], rj.load_sessions("out"), ["counts"])
        if len(data.markets) == 2:
            assert data.item_counts().sum() == plain.sales_to_learn_from()
        text, stay = everything_in("out"), {cell for row in plain.rows for cell in row}
        assert not [one for one in {r[i] for r in rows for i in (0, 2)} - stay if one in text]
        assert not list(temporary.glob("*/*"))
    assert len(plain.forgotten) > 1 and len(plain.events) > 12


def packed(rows):
    Path("in.csv.gz").write_bytes(gzip.compress(Path(write("in.csv", rows)).read_bytes(), 1))
    return "in.csv.gz"


def left_behind(temporary):
    ours = {*kept_folder.FILES, ".lock"}
    return [p for p in Path("out").iterdir() if p.name not in ours] + list(temporary.glob("*/*"))


@pytest.mark.slow
@pytest.mark.parametrize("ending", ENDINGS[:2])
def test_a_signal_at_every_step_leaves_one_whole_result_and_no_copy(ending, temporary):
    rows = shop()
    run(write("first.csv", between(rows, 0, 90)), "before", keep_days=30, aggregate=True)
    export, sizes = packed(between(rows, 85, 120)), set()
    for step in itertools.count():
        shutil.rmtree("out", ignore_errors=True)
        shutil.copytree("before", "out")
        ended = ended_at(step, ending, run, export)
        assert ending == signal.SIGKILL or not left_behind(temporary)
        sizes.add(len(kept_folder.KeptFolder.read(Path("out")).rows))
        run(None)
        assert kept("out") in (between(rows, 60, 90), between(rows, 90, 120))
        assert not left_behind(temporary)
        if not ended:
            break
    assert step > 20 and sizes == {len(between(rows, 60, 90)), len(between(rows, 90, 120))}


@pytest.mark.slow
def test_sigterm_from_outside_while_an_export_is_unpacked(temporary):
    export = packed(shop(days=60) * 1000)
    command = ["-c", "from recsys_jax.cli.main import main; main()", "minimize", f"--data={export}"]
    with subprocess.Popen(
        [sys.executable, *command, "--keep_days=30", "--out=out"],
        env=os.environ | {"TMPDIR": str(temporary), "PYTHONPATH": os.pathsep.join(sys.path)},
    ) as process:
        while process.poll() is None and not list(temporary.glob("*/*")):
            time.sleep(0.002)
        process.terminate()
    assert process.returncode == -signal.SIGTERM
    assert not list(temporary.iterdir()) and not Path("out").exists()
