"""Validation results drawn from a learning curve that is known."""

import numpy as np

from recsys_jax.studies.data_size.sufficiency import noise

ALL = 10_000
FULL = ALL * np.array([0.05, 0.1, 0.2, 0.3, 0.6, 1])
PILOT = ALL * 0.3 / 1.5 ** np.arange(6, -1, -1)

# Each maps a share of all the data to an accuracy.
SATURATED = {
    "flat": lambda s: 0.3 + 0 * s,
    "falling": lambda s: 0.3 * s**-0.03,
    "levelling power law": lambda s: 0.32 - 0.012 * s**-0.8,
    "tanh": lambda s: 0.4 * np.tanh(4 * s) ** 0.5,
}
RISING = {
    "power law": lambda s: 0.25 * s**0.12,
    "steep power law": lambda s: 0.1 * s**0.7,
    "logarithm": lambda s: 0.3 + 0.035 * np.log(s),
    "slowly saturating": lambda s: 0.5 - 0.2 * s**-0.25,
    "arctangent": lambda s: 0.35 * np.arctan(2 * s**0.7),
    "late start": lambda s: 0.2 + 0.3 * s**2 / (4 + s**2),
}


def observe(truth, sizes, rng, sessions=1400, repeats=3, training_noise=0.002, draws=300):
    """Sessions differ in length and in ease, and most predictions agree between sizes."""
    scored = []
    for repeat in range(repeats):
        targets = rng.geometric(0.25, sessions)
        owner = np.repeat(np.arange(sessions), targets)
        common = np.where(
            rng.random(len(owner)) < 0.3, *(rng.random(sessions)[owner], rng.random(len(owner)))
        )
        shape = len(sizes), len(owner)
        difficulty = np.where(rng.random(shape) < 0.1, rng.random(shape), common)
        accuracy = truth(sizes / ALL) + training_noise * rng.standard_normal(len(sizes))
        hits = np.add.reduceat(difficulty < accuracy[:, None], np.cumsum(targets) - targets, 1, int)
        scored.append(noise.Scored(hits, targets, repeat * sessions + np.arange(sessions)))
    return noise.measure(sizes, scored, rng, draws)
