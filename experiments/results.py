"""Measures the manual's figures again, by running the commands of its pages of results.

DATA=FOLDER python experiments/results.py [--only=speed,ratings] [--out=runs/results]

Each section's output goes to a text file in --out, with every command's time and peak memory.
A study goes on where an earlier run in that folder stopped, so time it in an empty one.
"""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

from absl import app, flags
from benchmarks.harness import peak_bytes

ROOT = Path(__file__).resolve().parents[1]
PAGES = ("results.md", "paper_a.md", "paper_b.md")
_ONLY = flags.DEFINE_list("only", [], "The sections to run, named as in a link. By default all.")
_OUT = flags.DEFINE_string("out", "runs/results", "The folder in which the commands run.")


def sections(page: str) -> Iterator[tuple[str, list[str]]]:
    """Each heading that has commands under it, with their lines."""
    parts = re.split(r"^#+ (.*)\n", page, flags=re.M)
    for heading, text in zip(parts[1::2], parts[2::2], strict=True):
        code = "".join(re.findall(r"^```sh\n(.*?)^```", text, re.M | re.S))
        if lines := code.replace("\\\n", "").splitlines():
            yield re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-"), lines


def measure(lines: Sequence[str], folder: Path, log: TextIO) -> bool:
    """Whether all succeeded. A line that sets a variable holds for those after it."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables, succeeded = "", True
    for line in lines:
        if re.match(r"[A-Z]+=", line):
            variables += f"{line}\n"
            continue
        print(f"$ {line}", file=log, flush=True)
        words, began = ["bash", "-euc", variables + line], time.monotonic()
        with subprocess.Popen(
            words, cwd=folder, env=os.environ | {"PATH": path}, stdout=log, stderr=log
        ) as process:
            _, status, usage = os.wait4(process.pid, 0)
        succeeded &= status == 0
        print(
            f"{'Failed' if status else 'Done'} in {time.monotonic() - began:.0f} s, with "
            f"{usage.ru_utime + usage.ru_stime:.0f} CPU-s and {peak_bytes(usage) / 1e9:.1f} GB.\n",
            file=log,
            flush=True,
        )
    return succeeded


def main(_: Sequence[str]) -> int:
    known = dict(one for page in PAGES for one in sections((ROOT / "docs" / page).read_text()))
    if strange := [name for name in _ONLY.value if name not in known]:
        raise app.UsageError(f"There is no section {strange[0]}. Choose among: {', '.join(known)}.")
    if not Path(os.environ.get("DATA") or "/no/folder").is_dir():
        raise app.UsageError("Set DATA to the folder of data sets that docs/data.md describes.")
    os.environ["DATA"] = str(Path(os.environ["DATA"]).resolve())
    folder, failed = Path(_OUT.value), False
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "experiments").exists():
        (folder / "experiments").symlink_to(ROOT / "experiments")
    for name in _ONLY.value or known:
        with (folder / f"{name}.txt").open("w") as log:
            succeeded = measure(known[name], folder, log)
        print(f"{name} {'is done' if succeeded else 'FAILED'}: see {log.name}", flush=True)
        failed |= not succeeded
    return int(failed)


if __name__ == "__main__":
    app.run(main)
