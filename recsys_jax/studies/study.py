"""The shape of every study. BUILD_NOTES.md shows a whole one."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

import pyarrow as pa

from recsys_jax.guard import Guard
from recsys_jax.options import Options, changed_in
from recsys_jax.readers.conditions import Condition
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.report.result import Presentation, Result
from recsys_jax.runs.cell import Cell
from recsys_jax.runs.runner import Run
from recsys_jax.studies import histories
from recsys_jax.studies.claims import judging

Config = TypeVar("Config", bound=Options)
Data = TypeVar("Data")
Findings = TypeVar("Findings")


@dataclasses.dataclass(frozen=True)
class Inputs(Generic[Config, Data]):
    config: Config  # With every default that depends on the data or the machine filled in.
    data: Data
    fingerprint: str
    label: str  # Names the default run folder.


@dataclasses.dataclass(frozen=True)
class Analysis(Generic[Findings]):
    results: pa.Table  # results.csv
    summary: dict[str, Any]  # summary.json
    findings: Findings  # Whatever else `present` needs.
    model: Any = None  # Is saved in the run folder.
    # What a paper's claims are tested on: `results`, with any further columns that they need.
    tested: pa.Table | None = None
    ranks: Sequence[Any] | None = None  # Of a next-item study: for each row of `results`.

    @property
    def for_claims(self) -> pa.Table:
        return self.results if self.tested is None else self.tested


@dataclasses.dataclass(frozen=True)
class Study(Generic[Config, Data]):
    """Four steps, in this order.

    `prepare` reads and checks all input, before any folder is made. It gets the user's sources of
    data: paths, catalogue names, tables or loaded data, or none if the data is to be simulated.

    `measure` gives what was measured, under keys of the study's choosing. A next-item study calls
    `fits.fit_many`. Any value that is a `Cell` is computed, and gives way to its outcome.

    `analyse` gets that under the same keys, and makes tables, with no prose.

    `present` turns those into words and figures.
    """

    name: str
    about: str
    config: type[Config]
    prepare: Callable[[Config, Sequence[Any], ReadOptions], Inputs[Config, Data]]
    measure: Callable[[Config, Data, Run], Mapping[Any, Any]]
    analyse: Callable[[Config, Data, Mapping[Any, Any]], Analysis]
    present: Callable[[Config, Data, Analysis], Presentation]
    several_data_sets: bool = False
    trains: bool = True  # If not, its earlier results are cheap, and a new run may replace them.
    reuses_siblings: bool = False  # Equal cells in the run folders beside its own count as done.
    claims: Sequence[judging.Claim] = ()  # A paper's. Those of this study are answered.
    # Passes what the study writes besides its results through the guard. The path is --out.
    check_writes: Callable[[Config, Data, Path | None, Guard], None] | None = None

    def analysed(self, config: Config, data: Data, run: Run) -> Analysis:
        """The second and third steps."""
        measured = dict(self.measure(config, data, run))
        cells = {key: one for key, one in measured.items() if isinstance(one, Cell)}
        outcomes = run.compute(list(cells.values()), self.reuses_siblings) if cells else []
        return self.analyse(config, data, measured | dict(zip(cells, outcomes, strict=True)))

    def run(self, config: Config, data: Data, run: Run) -> Result:
        analysis = self.analysed(config, data, run)
        shown = self.present(config, data, analysis)
        summary, history = analysis.summary, None
        if own := [claim for claim in self.claims if claim.study == self.name]:
            answers = judging.judge(own, analysis.for_claims, shown.simulated)
            summary, shown = summary | {"claims": answers}, judging.stated(shown, own, answers)
        if fits := histories.among(run.outcomes.values()):
            history = histories.table(fits)
            shown = dataclasses.replace(shown, figures=[*shown.figures, histories.figure(fits)])
        run.warn(*shown.warnings, *histories.warnings(fits))
        return Result(
            analysis.results, summary, shown, analysis.model, None, history, analysis.ranks
        )


def flags_to_read(sources: Sequence[Any], reading: ReadOptions) -> dict[str, Any]:
    """For a command that reads the same data. It is passed on, so it hides --keep's values."""
    paths = (os.fspath(s) if isinstance(s, str | os.PathLike) else "YOUR_FILE" for s in sources)
    keep = tuple(str(Condition.parse(text).without_values()) for text in reading.keep)
    shown = changed_in(dataclasses.replace(reading, keep=keep))
    return ({"data": tuple(paths)} if sources else {}) | shown
