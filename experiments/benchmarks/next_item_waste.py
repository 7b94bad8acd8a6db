"""How much of the portable engine's work is on real targets. `next_item.py` prints it."""

from typing import Any
from unittest import mock

import numpy as np

import recsys_jax as rj

# The shares depend on the sessions' lengths, so a small scale and one epoch show them.
_STUDY = {"market": "sweden", "models": ["lstm"], "scale": 0.02, "epochs": 1, "engine": "portable"}


def real_shares() -> tuple[float, float, int]:
    """Of the output layer's positions and of the recurrence's; and the number of slots.

    It runs the study. An idle slot's step counts as wholly wasted, at the size of a mean step.
    """
    from recsys_jax.nextitem.trainer.slots import Slots

    calls: list[Any] = []
    run = Slots.run

    def recorded(slots: Slots, program: Any, steps: np.ndarray) -> Any:
        report = run(slots, program, steps)
        calls.append(
            (report, report.taken & (steps > 0)[:, None], program.layout.size, slots.count)
        )
        return report

    with mock.patch.object(Slots, "run", recorded):
        rj.saturation(rj.SaturationConfig(**_STUDY))  # type: ignore[arg-type]
    real = sum(report.targets[busy].sum() for report, busy, *_ in calls)
    scored = np.concatenate([report.scored[busy] for report, busy, *_ in calls])
    turns = [(report.taken.sum(axis=1).max() * slots, size) for report, _, size, slots in calls]
    positions = sum(count * size for count, size in turns)
    return real / (scored.mean() * sum(count for count, _ in turns)), real / positions, calls[0][3]
