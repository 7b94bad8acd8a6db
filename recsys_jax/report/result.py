"""What a study returns: its table, its summary, and how to present them, all as plain data.

The presentation is stored as `report.json`, from which a run's figures and report are drawn.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from recsys_jax import files

FORMAT_VERSION = 2
CURE = "Run the study's command again to rewrite it."
Numbers = Sequence[float | None]


@dataclasses.dataclass(frozen=True)
class Series:
    """One curve. In a figure, series with the same label look the same and share a legend entry.

    `line` joins markers, `points` has markers alone, `smooth` and `dashed` have none.
    """

    label: str
    x: Numbers
    y: Numbers
    low: Numbers | None = None
    high: Numbers | None = None
    style: Literal["line", "points", "smooth", "dashed"] = "line"


@dataclasses.dataclass(frozen=True)
class Curves:
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    log_x: bool = False
    log_y: bool = False
    # Says in the figure what `low` and `high` are. By default, what the caption says of them.
    bands: str = ""


@dataclasses.dataclass(frozen=True)
class HeatMap:
    """A square matrix, with `labels` along both sides."""

    title: str
    scale_label: str
    labels: Sequence[str]
    values: Sequence[Numbers]
    sizes: Sequence[int] = ()  # One for each label, shown beside its row.


@dataclasses.dataclass(frozen=True)
class Figure:
    """Drawn as `NAME.png` and `NAME.pdf`. One of simulated data is marked so."""

    name: str
    caption: str
    panels: Sequence[Curves | HeatMap]
    columns: int = 3
    lettered: bool = False  # Panels are called (a), (b) and so on.
    same_scale: bool = False  # All panels have the same axes.


@dataclasses.dataclass(frozen=True)
class Table:
    """A table for people. Each row maps the headings to text, numbers or None."""

    title: str
    rows: Sequence[Mapping[str, Any]]
    name: str = ""  # With one, it is also written as `NAME.csv` and `NAME.tex`.
    # `first` opens the report, and `report` is left out of the terminal.
    place: Literal["first", "body", "report"] = "body"


@dataclasses.dataclass(frozen=True)
class Presentation:
    """For the terminal and the report. It must hold no session or customer ids."""

    title: str
    answer: Sequence[str]  # The findings, a sentence or two each.
    data: Sequence[Mapping[str, Any]]  # The `summary()` of each data set.
    tables: Sequence[Table] = ()
    figures: Sequence[Figure] = ()
    notes: Sequence[str] = ()  # How to read the numbers.
    warnings: Sequence[str] = ()  # They join the run's, which `summary.json` keeps.
    commands: Mapping[str, str] | None = None  # That act on the findings, by what each is for.

    @property
    def simulated(self) -> bool:
        return any(described["simulated"] for described in self.data)


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """What a study returns.

    Attributes:
        results: The study's table, as an Arrow table. It is `results.csv` in a run folder.
        summary: The dict that is `summary.json`. Its `answer` has the findings in sentences, and
            its `warnings` every warning. From `minimize`, it is the receipt instead.
        history: Each network's loss and score by epoch, as an Arrow table, or None if no network
            was trained. It is `training_history.csv`.
        model: The `NextItemModel` of `train` or the `RatingModel` of `factorize`, or else None.
        folder: The `Path` that was written to, or None.
        ranks: From a study that scores next-item models, an entry for each row of `results`, or
            None for a fit that diverged. An entry has the arrays `ranks`, each target's place from
            1 or inf beyond k, and `sessions`, a number for each target's session.
    """

    results: pa.Table
    summary: dict[str, Any]
    presentation: Presentation = dataclasses.field(repr=False)
    model: Any = None
    folder: Path | None = None
    history: pa.Table | None = dataclasses.field(default=None, repr=False)
    ranks: Sequence[Any] | None = dataclasses.field(default=None, repr=False)


def plain(value: Any) -> Any:
    """`value` in JSON's types, with None for numbers that are not finite."""
    if dataclasses.is_dataclass(value):
        return {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {key: plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(inner) for inner in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_presentation(path: Path, presentation: Presentation) -> None:
    stored = {name: value for name, value in plain(presentation).items() if name != "warnings"}
    files.write_json(path, {"format_version": FORMAT_VERSION, **stored})


def read_presentation(path: Path) -> Presentation:
    lists = dict.fromkeys(("answer", "data", "tables", "figures", "notes"), list)
    stored = files.read_versioned(path, FORMAT_VERSION, CURE, title=str, **lists)
    del stored["format_version"]
    stored["tables"] = [Table(**table) for table in stored["tables"]]
    stored["figures"] = [
        Figure(**figure | {"panels": [_panel(panel) for panel in figure["panels"]]})
        for figure in stored["figures"]
    ]
    return Presentation(**stored)


def _panel(stored: dict[str, Any]) -> Curves | HeatMap:
    if "series" not in stored:
        return HeatMap(**stored)
    stored["series"] = [Series(**series) for series in stored["series"]]
    return Curves(**stored)
