"""Back-tests the forecast of `sufficiency --pilot` against training on all the data.

Run it again to resume. Cells that `sufficiency` finished in a folder beside --out are reused.
"""

import dataclasses
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax import devices, files
from recsys_jax.cli import command
from recsys_jax.datasets.session_data import ALL_MARKETS, SessionData
from recsys_jax.errors import InputError
from recsys_jax.guard import Guard
from recsys_jax.nextitem.models import MODELS
from recsys_jax.options import Options, option, settings_of
from recsys_jax.readers.cache import cache_folder
from recsys_jax.readers.csv_output import write_csv
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.report.output import check_result, write_figure
from recsys_jax.report.result import Curves, Figure, Presentation, Result, Series, Table
from recsys_jax.runs import folder as run_folder
from recsys_jax.runs.runner import Run
from recsys_jax.seeds import digest
from recsys_jax.studies.data_size import sufficiency
from recsys_jax.studies.data_size.sufficiency.config import SufficiencyConfig
from recsys_jax.studies.study import Inputs

Row = dict[str, Any]
RIVALS = {"forecast": "forecast", "last_value": "last value", "power_law": "power law"}
_USUAL = SufficiencyConfig()


@dataclasses.dataclass(frozen=True, kw_only=True)
class BacktestFlags(Options):
    real: tuple[str, ...] = option((), "Data sets, each as FILE or FILE:MARKET.")
    simulated: tuple[str, ...] = option(
        ("canada", "france", "spain", "sweden"), "Simulated markets, or none."
    )
    scale: float = option(0.02, "The size of the simulated markets.")
    models: tuple[str, ...] = option(
        ("counts", "markov_last"), "The models to forecast.", choices=MODELS
    )
    pilot: float = option(0.3, "The share of the sessions that a forecast may use.")
    repeats: int = option(_USUAL.repeats, "Runs of each cell.")
    seed: int = option(_USUAL.seed, "Sets the splits and the initial weights.")
    out: str = option("runs/forecast_backtest", "The folder for cells, tables and figures.")
    overwrite: bool = option(False, "Replace the results of another back-test in --out.")


def prepared_cases(given: BacktestFlags) -> list[Inputs]:
    shared = SufficiencyConfig(
        models=given.models, pilot=given.pilot, repeats=given.repeats, seed=given.seed
    )
    cases = []
    for case in given.real:
        whole = Path(case).expanduser().exists() or ":" not in case
        source, *market = [case] if whole else case.rsplit(":", 1)
        config = dataclasses.replace(shared, market=tuple(market))
        cases.append(sufficiency.STUDY.prepare(config, [source], ReadOptions()))
    for name in () if given.simulated == ("none",) else given.simulated:
        config = dataclasses.replace(shared, market=(name,), scale=given.scale)
        cases.append(sufficiency.STUDY.prepare(config, [], ReadOptions()))
    if not cases or any(len(case.data.markets) > 1 for case in cases):
        raise InputError("Give some --real or --simulated data, and name its markets one by one.")
    return cases


def backtest(cases: Sequence[tuple[SufficiencyConfig, SessionData]], run: Run) -> Result:
    """Each case is a prepared pilot of one market."""
    rows = [row for config, data in cases for row in _score(config, data, run)]
    kinds = {
        kind: some
        for kind, simulated in (("real", False), ("simulated", True))
        if (some := [row for row in rows if row["simulated"] == simulated])
    }
    scores = [
        {"data": kind, "model": model or "all", **scores_of(chosen)}
        for kind, some in kinds.items()
        for model in (None, *dict.fromkeys(row["model"] for row in some))
        if (chosen := [row for row in some if model in (None, row["model"])])
    ]
    tables = [
        Table(f"Forecasts on {kind} data", list(map(_shown, some))) for kind, some in kinds.items()
    ]
    presentation = Presentation(
        title="Back-test of the pilot's forecast",
        answer=[],
        data=[data.summary() | {"name": _name(data)} for _, data in cases],
        tables=[*tables, Table("Median relative errors", list(map(_shown_scores, scores)))],
        figures=[_figure(kind, some) for kind, some in kinds.items()],
    )
    return Result(pa.Table.from_pylist(rows), {"scores": scores}, presentation)


def plain_power_law(sizes: np.ndarray, accuracy: np.ndarray, size: float) -> float:
    """A straight line through the curve on logarithmic axes."""
    slope, level = np.polyfit(np.log(sizes[accuracy > 0]), np.log(accuracy[accuracy > 0]), 1)
    return min(float(np.exp(level + slope * np.log(size))), 1.0)


def scores_of(rows: Sequence[Row]) -> Row:
    errors = {name: np.abs([_error(row, name) for row in rows]) for name in RIVALS}
    return {
        "forecasts": len(rows),
        "held": sum(map(_held, rows)),
        "median_error": {name: float(np.median(error)) for name, error in errors.items()},
        "median_width": float(np.median([(r["high"] - r["low"]) / r["truth"] for r in rows])),
    }


def _score(config: SufficiencyConfig, data: SessionData, run: Run) -> Iterator[Row]:
    """The truth is the mean over the same repeats, trained on everything."""
    run.say(f"Back-testing on {_name(data)}.")
    pilot = sufficiency.STUDY.run(config, data, run)
    whole = dataclasses.replace(config, pilot=None, fractions=(1.0,))
    truths = sufficiency.STUDY.analysed(whole, data, run).results
    for verdict in pilot.summary["verdicts"]:
        model, forecast = verdict["model"], verdict["forecast"]
        sizes, accuracy = _mean_curve(pilot.results, model)
        truth = _mean_curve(truths, model)[1][0]
        if forecast["accuracy"] is None or not truth > 0:
            run.warn(f"{model} on {_name(data)} has no forecast or no truth, and is not scored.")
            continue
        yield {
            "data": _name(data),
            "simulated": data.simulated,
            "model": model,
            "sessions": forecast["sessions"],
            "truth": truth,
            "forecast": forecast["accuracy"],
            "low": forecast["low"],
            "high": forecast["high"],
            "last_value": accuracy[-1],
            "power_law": plain_power_law(sizes, accuracy, forecast["sessions"]),
        }


def _mean_curve(results: pa.Table, model: str) -> tuple[np.ndarray, np.ndarray]:
    grouped = results.filter(pc.field("model") == model).group_by("fraction")
    means = grouped.aggregate([("sessions", "mean"), ("accuracy", "mean")]).sort_by("fraction")
    return means["sessions_mean"].to_numpy(), means["accuracy_mean"].to_numpy()


def _name(data: SessionData) -> str:
    market = data.markets[0]
    if data.simulated:
        return f"simulated {market}"
    return data.name if market == ALL_MARKETS else f"{data.name} {market}"


def _held(row: Row) -> bool:
    return bool(row["low"] <= row["truth"] <= row["high"])


def _error(row: Row, rival: str) -> float:
    return row[rival] / row["truth"] - 1


def _shown(row: Row) -> Row:
    return {
        **{name: row[name] for name in ("data", "model", "sessions", "truth", "forecast")},
        "90% interval": f"{row['low']:.3f} to {row['high']:.3f}",
        "held": _held(row),
        **{f"{label} error": f"{_error(row, name):+.1%}" for name, label in RIVALS.items()},
    }


def _shown_scores(scores: Row) -> Row:
    return {
        "data": scores["data"],
        "model": scores["model"],
        **{label: f"{scores['median_error'][name]:.1%}" for name, label in RIVALS.items()},
        "intervals that held": f"{scores['held']} of {scores['forecasts']}",
        "median width": f"{scores['median_width']:.1%}",
    }


def _figure(kind: str, rows: Sequence[Row]) -> Figure:
    def panel(model: str) -> Curves:
        some = [row for row in rows if row["model"] == model]
        truth = [row["truth"] for row in some]
        low, high, *errors = (
            [100 * _error(row, name) for row in some] for name in ("low", "high", *RIVALS)
        )
        series = [
            Series("Forecast, with 90% interval", truth, errors[0], low, high, "points"),
            Series("Last value", truth, errors[1], style="points"),
            Series("Power law", truth, errors[2], style="points"),
            Series("Truth", [min(truth), max(truth)], [0, 0], style="dashed"),
        ]
        return Curves(model, "Accuracy on all the data", "Relative error (%)", series)

    panels = [panel(model) for model in dict.fromkeys(row["model"] for row in rows)]
    return Figure(f"backtest_{kind}", f"Errors of forecasts on {kind} data.", panels, columns=2)


def run(given: BacktestFlags) -> None:
    from recsys_jax.report.tables import print_presentation

    devices.configure_process(cache_folder())
    cases, out = prepared_cases(given), Path(given.out).expanduser()
    settings = {k: v for k, v in settings_of(given).items() if k not in ("out", "overwrite")}
    record = {"study": "forecast_backtest", "config": settings}
    record["data_fingerprint"] = digest([case.fingerprint for case in cases])
    sources = [source for case in given.real for source in (case, case.rsplit(":", 1)[0])]
    guard = Guard.of(sources, given.overwrite)
    run_folder.spare_inputs(out, guard)
    with files.locked(out):
        run_folder.claim(out, record, guard, replace_own=False)
        result = backtest([(case.config, case.data) for case in cases], Run(out))
        check_result(result, out, guard)
        with files.atomic_write(out / run_folder.RESULTS) as stream:
            write_csv(result.results, stream)
        version = {"format_version": run_folder.FORMAT_VERSION}
        files.write_json(out / run_folder.SUMMARY, version | result.summary)
        for figure in result.presentation.figures:
            write_figure(figure, figure.name.endswith("simulated"), out)
    print_presentation(result.presentation)


def main(arguments: list[str]) -> int:
    if "--help" in arguments:
        print(__doc__, command.help_text([BacktestFlags]), sep="\n")
        return 0
    try:
        (given,) = command.parse([BacktestFlags], arguments)
        assert isinstance(given, BacktestFlags)
        run(given)
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nInterrupted. The same command goes on from here.", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
