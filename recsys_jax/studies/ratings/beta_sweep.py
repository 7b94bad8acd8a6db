"""Paper B, section 4: how many epochs a larger rate in the first epoch saves."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from recsys_jax.mf.curves import fit_line
from recsys_jax.mf.methods import Method, Rule
from recsys_jax.mf.settings import PAPER_BETAS, SweepOptions
from recsys_jax.options import changed_in, option
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.report.result import Curves, Presentation, Series, Table
from recsys_jax.runs.cell import Cell, Outcome
from recsys_jax.runs.runner import Run
from recsys_jax.studies.claims import paper_b
from recsys_jax.studies.ratings.sets import (
    RatingSet,
    data_summary,
    name_of,
    prepare_sets,
    warn_of_data,
)
from recsys_jax.studies.ratings.sweeps import (
    LANE_COLUMNS,
    Key,
    Sweep,
    at_a_worse_error,
    figure,
    over_repeats,
    protocol_notes,
    read_sweeps,
    shown,
    sweep_cells,
    sweep_warnings,
)
from recsys_jax.studies.study import Analysis, Inputs, Study

_SCHEMA = pa.schema({"dataset": pa.string(), **LANE_COLUMNS})


@dataclasses.dataclass(frozen=True, kw_only=True)
class BetaSweepConfig(SweepOptions):
    """The settings of `beta_sweep`."""

    method: str | Rule | Method = option(  # noqa: RUF009
        "fixed",
        "The step rule to sweep. In Python it may be an `mf.Rule` or an `mf.Method` of your own.",
        choices=("fixed", "dssa", "idbd", "smd"),
    )


def prepare(
    config: BetaSweepConfig, sources: Sequence[Any], reading: ReadOptions
) -> Inputs[BetaSweepConfig, list[RatingSet]]:
    return prepare_sets(config, sources, reading, [config.method])


def plan(config: BetaSweepConfig, sets: Sequence[RatingSet], run: Run) -> dict[Key, Cell]:
    warn_of_data(sets, run)
    return sweep_cells(config, sets, config.method)


def analyse(
    config: BetaSweepConfig, sets: Sequence[RatingSet], outcomes: Mapping[Key, Outcome]
) -> Analysis[list[Sweep]]:
    sweeps = read_sweeps(config, outcomes)
    rows = [{"dataset": s.dataset, **s.row(*lane)} for s in sweeps for lane in s.curves.items()]
    findings = over_repeats(map(_findings, sweeps), "dataset")
    for found, rated in zip(findings, sets, strict=True):
        found |= {key: value for key, value in rated.data.summary().items() if key != "name"}
    pooled = fit_line([point for sweep in sweeps for point in sweep.points])
    summary = {
        "data": data_summary(sets),
        "method": name_of(config.method),
        "datasets": findings,
        "pooled_line": pooled._asdict() if pooled else None,
    }
    results = pa.Table.from_pylist(rows, _SCHEMA)
    return Analysis(results, summary, sweeps, tested=_tested(config, sets, results))


def _tested(config: BetaSweepConfig, sets: Sequence[RatingSet], results: pa.Table) -> pa.Table:
    """The paper's claims are about its step rule, and its figures about its data and settings."""
    changed = changed_in(config).keys() - {"seed", "repeats", "engine", "betas"}
    as_published = not changed and max(config.betas) == max(PAPER_BETAS)
    names = {s.name: paper_b.published_as(s.data.summary()) for s in sets if as_published}
    published = pa.array(map(names.get, results["dataset"].to_pylist()), pa.string())
    return results.append_column("paper_set", published)[: None if config.method == "fixed" else 0]


def _findings(sweep: Sweep) -> dict[str, Any]:
    reductions = {
        beta: reduction
        for beta, curve in sweep.curves.items()
        if (reduction := curve.reduction(sweep.baseline)) is not None
    }
    best = max(reductions, key=reductions.__getitem__, default=None)
    return {
        "dataset": sweep.dataset,
        "baseline_epochs": sweep.baseline.epochs,
        "max_reduction": max(reductions.values(), default=None),
        "r_squared": sweep.line and sweep.line.r_squared,
        "slope": sweep.line and sweep.line.slope,
        "intercept": sweep.line and sweep.line.intercept,
        "best_beta": best,
        "rmse": best and sweep.curves[best].final_rmse,
        "baseline_status": sweep.baseline.status,
        "baseline_rmse": sweep.baseline.final_rmse,
    }


def present(
    config: BetaSweepConfig, sets: Sequence[RatingSet], analysis: Analysis[list[Sweep]]
) -> Presentation:
    findings = analysis.summary["datasets"]
    sizes = [
        {"data set": found["dataset"], **{k: found[k] for k in ("users", "items", "ratings")}}
        for found in findings
    ]
    lines = [
        {
            "data set": found["dataset"],
            "R²": shown(found, "r_squared", ".3f"),
            "largest reduction": shown(found, "max_reduction", ".1%"),
            f"epochs at {config.alpha:g}": shown(found, "baseline_epochs"),
            "RMSE": shown(found, "baseline_rmse", ".4f"),
            "slope": shown(found, "slope", ".2f"),
            "intercept": shown(found, "intercept", ".3f"),
        }
        for found in findings
    ]
    by_beta = over_repeats(analysis.results.to_pylist(), "dataset", "beta")
    panels = [
        _panel(f, [row for row in by_beta if row["dataset"] == f["dataset"]]) for f in findings
    ]
    caption = "Epochs saved against beta, with the least-squares line (the paper's Figure 2)."
    return Presentation(
        title="The first epoch's learning rate",
        answer=[_sentence(found, config) for found in findings],
        data=[rated.data.summary() for rated in sets],
        tables=[
            Table("Data sets (Table I)", sizes, "table1"),
            Table("Reduction against beta (Table II)", lines, "table2"),
        ],
        figures=[
            dataclasses.replace(figure("reduction_by_beta", caption, panels), same_scale=True)
        ],
        notes=protocol_notes(config),
        warnings=sweep_warnings(analysis.findings, config),
    )


def _sentence(found: Mapping[str, Any], config: BetaSweepConfig) -> str:
    if found["max_reduction"] is None:
        return f"{found['dataset']}: training diverged, so no saving can be measured."
    epochs = shown(found, "baseline_epochs")
    baseline = f"the {epochs} epochs that a fixed {config.alpha:g} takes"
    if config.method != "fixed":
        baseline = f"the {epochs} epochs that {name_of(config.method)} takes from {config.alpha:g}"
    if found["max_reduction"] <= 0:
        return f"{found['dataset']}: no beta saves any of {baseline}."
    best = f"beta = {found['best_beta']:g}" if config.repeats == 1 else "the best beta"
    saving = f"{best} saves {shown(found, 'max_reduction', '.0%')} of {baseline}"
    return f"{found['dataset']}: {saving}{at_a_worse_error(found)}."


def _panel(found: Mapping[str, Any], rows: Sequence[Mapping[str, Any]]) -> Curves:
    def percent(deviations: int) -> list[float | None]:
        return [
            row["reduction"]
            and 100 * (row["reduction"] + deviations * row["spread"].get("reduction", 0))
            for row in rows
        ]

    low, high = (percent(-1), percent(1)) if found["spread"] else (None, None)
    series = [Series("measured", [row["beta"] for row in rows], percent(0), low, high, "points")]
    if found["slope"] is not None:
        betas = [row["beta"] for row in rows if "converged" in row["status"]]
        fitted = [100 * (found["intercept"] + found["slope"] * beta) for beta in betas]
        series.append(Series("fitted line", betas, fitted, style="smooth"))
    fit = "" if found["r_squared"] is None else f", R² = {found['r_squared']:.2f}"
    bands = "Bars are one standard deviation over the repeats, and R² is their mean."
    return Curves(found["dataset"] + fit, "beta", "epochs saved, %", series, bands=bands)


STUDY: Study = Study(
    "beta_sweep",
    "Epochs that a larger first learning rate saves in matrix factorisation.",
    BetaSweepConfig,
    prepare,
    plan,
    analyse,
    present,
    several_data_sets=True,
    claims=paper_b.CLAIMS,
)
