"""The findings in tables and figures. `wording` has the sentences."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np

from recsys_jax.datasets.session_data import ALL_MARKETS, SessionData
from recsys_jax.report.result import Curves, Figure, Presentation, Series, Table
from recsys_jax.report.wording import percent, signed_percent
from recsys_jax.studies import learning_curves
from recsys_jax.studies.data_size.sufficiency import wording
from recsys_jax.studies.data_size.sufficiency.config import SufficiencyConfig
from recsys_jax.studies.data_size.sufficiency.findings import TRACKED, Finding
from recsys_jax.studies.intervals import Estimate
from recsys_jax.studies.study import Analysis

Row = dict[str, Any]
_SESSIONS = "Training sessions"
_MEASURED = "Measured"
_BANDS = f"Bars and bands are {wording.INTERVAL}s."


def present(config: SufficiencyConfig, data: SessionData, analysis: Analysis) -> Presentation:
    measured, found = analysis.findings
    doubts = [text for finding in found for text in wording.warnings(finding, config)]
    return Presentation(
        title="How much data is enough?",
        answer=[wording.answer(finding, config) for finding in found],
        data=[data.summary()],
        tables=_tables(found, config),
        figures=list(_figures(found, config)),
        notes=wording.notes(config),
        warnings=learning_curves.divergences(measured) + doubts,
    )


def _tables(findings: Sequence[Finding], config: SufficiencyConfig) -> list[Table]:
    several_markets = len({finding.curve.market for finding in findings}) > 1

    def table(title: str, rows_of: Callable[[Finding], Iterator[Row]]) -> Table:
        rows = [
            ({"market": finding.curve.market} if several_markets else {})
            | {"model": finding.curve.learner.label, **row}
            for finding in findings
            for row in rows_of(finding)
        ]
        return Table(title, rows)

    intervals = f"with {wording.INTERVAL}s"
    averaged = f", mean of {config.repeats} repeats" if config.repeats > 1 else ""
    found = [
        table(f"Verdicts, {intervals}", _verdict_rows),
        table("What keeping only enough would change", _change_rows),
        table(f"Accuracy for customers who stayed and who left, {intervals}", _group_rows),
        table(f"Measurements{averaged}", _measured_rows),
        _family_table(findings, several_markets),
    ]
    return [one for one in found if one.rows]


def _ranged(estimate: Estimate | None, shown: Callable[[Any], str]) -> str | None:
    if not estimate or not math.isfinite(estimate.value):
        return None
    return "{} ({} to {})".format(*map(shown, estimate))


def _decimals(value: float) -> str:
    return f"{value:.3f}"


def _verdict_rows(finding: Finding) -> Iterator[Row]:
    verdict = finding.verdict
    row: Row = {"verdict": wording.STATES[verdict.state], "all sessions": finding.everything}
    row["enough sessions"] = _ranged(verdict.enough, "{:,}".format)
    row["gain from doubling"] = _ranged(verdict.gain, signed_percent)
    if verdict.forecast:
        row["forecast accuracy"] = _ranged(verdict.forecast, _decimals)
    yield row


def _change_rows(finding: Finding) -> Iterator[Row]:
    largest = "with all" if finding.curve.fractions[-1] == 1 else "with the whole pilot"
    for metric, value in (finding.at_enough() or {}).items():
        whole = finding.curve.mean(metric)[-1]
        change = signed_percent(value / whole - 1) if whole else None
        yield {"measure": metric, "with enough": value, largest: whole, "change": change}


def _group_rows(finding: Finding) -> Iterator[Row]:
    if groups := finding.groups:
        for index, fraction in enumerate(finding.curve.fractions):
            yield {
                "sessions kept": percent(fraction),
                "stayed": _ranged(groups.stayed.pick(index), _decimals),
                "left": _ranged(groups.left.pick(index), _decimals),
                "left minus stayed": _ranged(groups.difference.pick(index), "{:+z.3f}".format),
            }


def _measured_rows(finding: Finding) -> Iterator[Row]:
    if not finding.measured:
        return
    curve, accuracy = finding.curve, Estimate.of(finding.measured.curves)
    for index, sessions in enumerate(curve.sessions):
        row: Row = {"fraction": percent(curve.fractions[index]), "sessions": sessions}
        if finding.by_customers:
            row["customers"] = finding.customers(sessions)
        row[f"accuracy ({wording.INTERVAL})"] = _ranged(accuracy.pick(index), _decimals)
        yield row | {metric: curve.mean(metric)[index] for metric in TRACKED[1:]}


def _family_table(findings: Sequence[Finding], several_markets: bool) -> Table:
    rows: dict[str, Row] = {}
    for finding in findings:
        fitted = finding.verdict.fitted
        column = _title(finding) if several_markets else finding.curve.learner.label
        for name, weight in (fitted.family_weights() if fitted else {}).items():
            rows.setdefault(name, {"curve family": name})[column] = weight
    return Table("Weights in the fitted curves", list(rows.values()))


def _figures(findings: Sequence[Finding], config: SufficiencyConfig) -> Iterator[Figure]:
    shown = [finding for finding in findings if finding.verdict.enough]
    if not shown:
        return
    accuracy = learning_curves.axis_label("accuracy", config.k)
    yield Figure(
        "sufficiency",
        "First: accuracy, with the fitted curve carried on to twice the data. Then: the share of "
        "all the data's accuracy that is kept; enough is where it crosses the dashed line. Bars "
        f"and bands are {wording.INTERVAL}s.",
        [
            panel
            for finding in shown
            for panel in (_growth(finding, accuracy), _share_kept(finding, config.tolerance))
        ],
        columns=2,
    )
    band = " Bands span the repeats." if config.repeats > 1 else ""
    markets = dict.fromkeys(finding.curve.market for finding in shown)
    yield Figure(
        "coverage_and_novelty",
        f"How much of the catalogue is recommended, and how far from the best sellers.{band}",
        [
            _side_effect([f for f in shown if f.curve.market == market], metric, config.k)
            for market in markets
            for metric in TRACKED[1:]
        ],
        columns=2,
    )
    if panels := [_groups(finding, accuracy) for finding in shown if finding.groups]:
        caption = f"Customers who stayed and who opted out. Bands are {wording.INTERVAL}s."
        yield Figure("opting_out", caption, panels, columns=2)


def _title(finding: Finding) -> str:
    label, market = finding.curve.learner.label, finding.curve.market
    return label if market == ALL_MARKETS else f"{label}, {market}"


def _series(label: str, x: Any, y: Estimate, style: Literal["line", "points", "smooth"]) -> Series:
    value, low, high = (np.atleast_1d(part).tolist() for part in y)
    return Series(label, np.atleast_1d(x).tolist(), value, low, high, style)


def _growth(finding: Finding, y_label: str) -> Curves:
    measured, verdict = finding.measured, finding.verdict
    assert measured
    series = [_series(_MEASURED, measured.sizes, Estimate.of(measured.curves), "points")]
    if verdict.fitted:
        # The fit is made for the larger sizes, and says little about the smallest.
        start = measured.sizes[max(0, len(measured.sizes) // 2 - 1)]
        sizes = np.geomspace(start, 2 * finding.everything, 40)
        series.append(_series("Fitted", sizes, Estimate.of(verdict.fitted.at(sizes)), "smooth"))
    if verdict.forecast:
        series.append(
            _series("Forecast for all the data", finding.everything, verdict.forecast, "points")
        )
    return Curves(_title(finding), _SESSIONS, y_label, series, log_x=True, bands=_BANDS)


def _share_kept(finding: Finding, tolerance: float) -> Curves:
    measured, verdict = finding.measured, finding.verdict
    assert measured and verdict.enough
    whole = measured.curves[:, -1:]
    if verdict.forecast and verdict.fitted:
        whole = verdict.fitted.at([finding.everything])
    share = Estimate.of(100 * measured.curves / np.maximum(whole, whole[0] / 10))
    smallest, needed = int(measured.sizes[0]), 100 * (1 - tolerance)
    value, low, high = verdict.enough
    series = [
        _series(_MEASURED, measured.sizes, share, "points" if verdict.forecast else "line"),
        Series("Tolerance", [smallest, finding.everything], [needed] * 2, style="dashed"),
        Series("Enough, and its interval", [max(low, smallest), value, high], [needed] * 3),
    ]
    return Curves(_title(finding), _SESSIONS, "Accuracy kept (%)", series, bands=_BANDS)


def _side_effect(findings: Sequence[Finding], metric: str, k: int) -> Curves:
    series = [finding.curve.series(metric, finding.curve.learner.label) for finding in findings]
    marks = [(f.verdict.enough.value, at[metric]) for f in findings if (at := f.at_enough())]  # type: ignore[union-attr]
    if marks:
        sizes, values = zip(*marks, strict=True)
        series.insert(0, Series("Enough", sizes, values, style="points"))
    market = findings[0].curve.market
    title = "" if market == ALL_MARKETS else market
    bands = "Bands span the repeats." * any(one.low for one in series)
    y_label = learning_curves.axis_label(metric, k)
    return Curves(title, _SESSIONS, y_label, series, log_x=True, bands=bands)


def _groups(finding: Finding, y_label: str) -> Curves:
    assert finding.groups
    kept = [100 * fraction for fraction in finding.curve.fractions]
    series = [
        _series("Customers who stayed", kept, finding.groups.stayed, "line"),
        _series("Customers who left", kept, finding.groups.left, "line"),
    ]
    return Curves(_title(finding), "Training sessions kept (%)", y_label, series, bands=_BANDS)
