"""Time and peak memory of the 19-beta sweep as the data grows. All of the data is simulated.

python experiments/benchmarks/factorization_scale.py [--epochs=2] [--amazon]
"""

import time
from collections.abc import Sequence

import numpy as np
from absl import app, flags
from harness import in_processes, peak_bytes

from recsys_jax import devices
from recsys_jax.mf.folds import HIGHEST, LOWEST, Folds, Scale
from recsys_jax.mf.ratings import Triples
from recsys_jax.mf.settings import PAPER_BETAS, SweepOptions
from recsys_jax.readers.cache import cache_folder

_EPOCHS = flags.DEFINE_integer("epochs", 2, "Epochs to time.", lower_bound=1)
_AMAZON = flags.DEFINE_bool("amazon", False, "Also the shape of the paper's Amazon set.")

# Users, items and ratings.
_ML_1M, _TEN_TIMES = (6_040, 3_706, 1_000_000), (6_040, 3_706, 10_000_000)
_ML_10M, _AMAZON_SHAPE = (69_878, 10_677, 10_000_000), (2_146_276, 1_231_018, 5_744_088)


def _measure(users: int, items: int, size: int, epochs: int) -> tuple[float, float, int]:
    """Wall and CPU seconds, and peak bytes. Uniform pairs are the hardest case for a cache."""
    from recsys_jax.mf.training import train

    devices.configure_process(cache_folder())
    rng = np.random.default_rng(0)
    pairs = (rng.integers(rows, size=size, dtype=np.int32) for rows in (users, items))
    ratings = Triples(next(pairs), next(pairs), LOWEST + 4 * rng.random(size, np.float32))
    folds = Folds(ratings, 5, 5, users, items, Scale(LOWEST, HIGHEST), seed=0)
    lanes = [SweepOptions().lane(beta) for beta in PAPER_BETAS]
    if (users, items, size) != _AMAZON_SHAPE:  # There, compiling is lost in the total.
        train(folds, "fixed", lanes, SweepOptions(max_epochs=1))
    started, cpu_started = time.perf_counter(), time.process_time()
    train(folds, "fixed", lanes, SweepOptions(max_epochs=epochs, stop_tolerance=HIGHEST))
    wall, cpu = time.perf_counter() - started, time.process_time() - cpu_started
    return wall, cpu, peak_bytes()


def main(_: Sequence[str]) -> None:
    print("    users      items     ratings  seconds  times  by CPU  peak MB")
    first = None
    for shape in [_ML_1M, _TEN_TIMES, _ML_10M] + [_AMAZON_SHAPE] * _AMAZON.value:
        ((wall, cpu, peak),) = in_processes(_measure, (*shape, _EPOCHS.value))
        first = first or (wall, cpu)
        print(
            f"{shape[0]:9,}{shape[1]:11,}{shape[2]:12,}{wall:9.1f}{wall / first[0]:7.1f}"
            f"{cpu / first[1]:8.1f}{peak / 1e6:9,.0f}",
            flush=True,
        )


if __name__ == "__main__":
    app.run(main)
