"""Time and peak memory of whole `saturation` commands on large simulated data.

python experiments/benchmarks/next_item_scale.py [--cases=growth,catalogue]

`growth` is one epoch and an evaluation on a tenth of simulated Germany, and on all of it.
`catalogue` trains the hybrid with the sampled softmax, and ranks 500,000 items exactly.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from absl import app, flags
from harness import peak_bytes
from pyarrow import parquet

_CASES = flags.DEFINE_list("cases", ["growth", "catalogue"], "The cases to run.")
_SCRIPT = Path(__file__).parents[1] / "saturation.py"


def _commands(scratch: Path) -> Iterator[tuple[str, list[str]]]:
    if "growth" in _CASES.value:
        germany = ["--market=germany", "--scale=1", "--epochs=1", "--models=lstm"]
        # Both the training and the validation sessions grow tenfold.
        yield "a tenth of Germany", [*germany, "--fractions=0.0917", "--validation_share=0.00909"]
        yield "all of Germany", [*germany, "--fractions=1"]
    if "catalogue" in _CASES.value:
        items = np.random.default_rng(0).permutation(600_000) % 500_000
        table = pa.table({"session": np.arange(len(items)) // 30, "item": items})
        parquet.write_table(table, scratch / "simulated.parquet")
        once = ["--models=hybrid", "--epochs=1", "--fractions=1", "--validation_share=0.005"]
        yield "500,000 items", [f"--data={scratch / 'simulated.parquet'}", *once, "--noconverge"]


def main(_: Sequence[str]) -> None:
    print(f"{'simulated data':20}  wall s   CPU s  peak GB")
    with tempfile.TemporaryDirectory() as scratch:
        for name, arguments in _commands(Path(scratch)):
            started = time.perf_counter()
            command = [sys.executable, str(_SCRIPT), *arguments]
            process = subprocess.Popen(command, cwd=scratch, stdout=sys.stderr)
            _pid, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit(f"{name} failed.")
            peak = peak_bytes(usage)
            wall, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
            print(f"{name:20}{wall:8.0f}{cpu:8.0f}{peak / 1e9:9.2f}", flush=True)


if __name__ == "__main__":
    app.run(main)
