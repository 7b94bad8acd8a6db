"""How the rating studies sum up their repeats, and show them."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from recsys_jax.mf.settings import SweepOptions
from recsys_jax.mf.stopping import Curve
from recsys_jax.report.result import Curves, Figure, Series


def over_repeats(rows: Iterable[Mapping[str, Any]], *by: str) -> list[dict[str, Any]]:
    """One row for those that agree in `by`: numbers as their mean, and differing words as a list.

    `spread` has the standard deviation of each number that more than one repeat gave.
    """
    groups: dict[tuple, list[Mapping[str, Any]]] = {}
    for row in rows:
        groups.setdefault(tuple(row[name] for name in by), []).append(row)
    return [_merged(group) for group in groups.values()]


def _merged(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    merged, spread = {}, {}
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [row[name] for row in rows if row.get(name) is not None]
        if len(values) < 2:
            merged[name] = values[0] if values else None
        elif isinstance(values[0], str):
            merged[name] = ", ".join(dict.fromkeys(values))
        else:
            merged[name], spread[name] = (
                statistics.fmean(values),
                statistics.stdev(map(float, values)),
            )
    return merged | {"spread": spread}


def shown(found: Mapping[str, Any], name: str, form: str | None = None) -> str | None:
    """A figure of `over_repeats` with its spread. Without `form` it is a count: `21.3 +- 0.6`."""
    numbers = [n for n in (found.get(name), found["spread"].get(name)) if n is not None]
    return " +- ".join(f"{n:{form}}" if form else f"{round(n, 1):g}" for n in numbers) or None


def rmse_series(label: str, curve: Curve) -> Series:
    return Series(label, range(1, len(curve.rmse) + 1), curve.rmse.tolist())


def figure(name: str, caption: str, panels: Sequence[Curves]) -> Figure:
    return Figure(name, caption, panels, columns=2 if len(panels) == 4 else 3)


def notes(config: SweepOptions) -> list[str]:
    found = [
        "As in the paper, the same held-out folds both stop the training and score it. "
        "RMSE is on ratings mapped onto [1, 5]."
    ]
    if config.biases:
        found.append("The model has a bias for each user and item, which the paper's has not.")
    if config.repeats == 1:
        return [*found, "The epochs vary with the seed. --repeats=5 shows by how much."]
    return [
        *found,
        f"A figure is the mean of {config.repeats} repeats +- their standard deviation, without "
        "those that have none. Curves by epoch are those of the first repeat.",
    ]
