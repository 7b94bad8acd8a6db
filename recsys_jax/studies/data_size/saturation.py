"""Paper A, section 4.1: accuracy, coverage and novelty against the amount of training data."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_jax.datasets.session_data import ALL_MARKETS, SessionData
from recsys_jax.errors import listed
from recsys_jax.nextitem import splits
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.protocol import Model
from recsys_jax.nextitem.settings import LOSSES, ModelSettings
from recsys_jax.options import changed_in, option
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.report.result import Curves, Figure, Presentation
from recsys_jax.runs.runner import Run
from recsys_jax.studies import intervals, learning_curves, session_inputs
from recsys_jax.studies.claims import paper_a
from recsys_jax.studies.fits import fit_many
from recsys_jax.studies.learning_curves import LearningCurve, Point
from recsys_jax.studies.study import Analysis, Inputs, Study

_PAPER_METRICS = ("accuracy", "coverage", "novelty")
_X_LABEL = "Training sessions"
Named = Sequence[tuple[str, LearningCurve]]  # Each curve, after the name of its market.


@dataclasses.dataclass(frozen=True, kw_only=True)
class SaturationConfig(session_inputs.EvaluationConfig):
    """The settings of `saturation`."""

    market: tuple[str, ...] = option(
        (), "The markets to study, or all. By default the data's only one, or simulated Sweden."
    )
    models: tuple[str | Model, ...] = option(
        ("lstm", "markov", "markov_last", "popularity"), "The models to compare.", choices=MODELS
    )
    losses: tuple[str, ...] = option(
        (),
        f"Each network is trained with each loss. {session_inputs.DEFAULT_LOSS}",
        choices=LOSSES,
    )
    fractions: tuple[float, ...] = option(
        splits.TEN_FRACTIONS, "Shares of the training sessions.", above=0, at_most=1
    )
    split: str = option(splits.RANDOM, f"What is held out: {splits.ABOUT}.", choices=splits.KINDS)


def prepare(
    config: SaturationConfig, sources: Sequence[Any], reading: ReadOptions
) -> Inputs[SaturationConfig, SessionData]:
    config.require_free(learning_curves.COLUMNS)
    config, data, markets = session_inputs.sessions_of(config, config.market, sources, reading)
    data = session_inputs.splittable(
        data, markets, config.market, config.split, config.validation_share, min(config.fractions)
    )
    for market in data.markets:
        session_inputs.require_memory(config, config.models, data.only([market]), config.losses)
    config = dataclasses.replace(
        config, market=data.markets, fractions=tuple(sorted(config.fractions))
    )
    return Inputs(config, data, data.fingerprint(), session_inputs.label(data))


def measure(config: SaturationConfig, data: SessionData, run: Run) -> dict[Any, LearningCurve]:
    """A fit for each market, repeat, learner and fraction."""
    session_inputs.announce(config, data, run)
    tasks = []
    for market in data.markets:
        own = data.only([market])
        drawn = [
            splits.split_of(own, config.split, config.validation_share, config.seed, repeat)
            for repeat in range(config.repeats)
        ]
        run.warn(*splits.split_warnings(own, drawn[0]))
        items = len(own.vocabulary)
        learners = session_inputs.learners_of(config, config.models, items, config.losses)
        wanted = list(itertools.product(learners, config.fractions))
        tasks += learning_curves.tasks_of(own, config, wanted, drawn, run)
    results = fit_many([task for _, task in tasks], run)
    return learning_curves.curves_of(tasks, results)


def analyse(
    config: SaturationConfig, data: SessionData, measured: Mapping[Any, LearningCurve]
) -> Analysis[list[LearningCurve]]:
    curves = list(measured.values())
    points = [point for curve in curves for point in curve.all_points]
    summary = {"data": data.summary(), "scale": config.scale, "markets": data.markets}
    results = learning_curves.results_table(points, config)
    tested = results.append_column(
        "accuracy_error", pa.array(map(_sampling_error, points), pa.float64())
    )
    tested = tested.append_column("paper_set", pa.repeat(_published_as(config, data), len(points)))
    # A list that holds the whole catalogue is always right, and tests no claim.
    tested = tested.filter([len(point.task.data.vocabulary) > config.k for point in points])
    return Analysis(results, summary, curves, tested=tested, ranks=learning_curves.ranks_of(points))


def _sampling_error(point: Point) -> float | None:
    if point.result.diverged or (found := intervals.mean([point.result.ranks()])).low is None:
        return None
    return (found.high - found.low) / (2 * paper_a.Z)


def _published_as(config: SaturationConfig, data: SessionData) -> str:
    """The paper's name for its one public set, if it is studied whole and as in the paper."""
    settings = {field.name for field in dataclasses.fields(ModelSettings)}
    changed = changed_in(config).keys() & {"k", "split", "validation_share", *settings}
    buys = data.name in ("yoochoose", "yoochoose-buys") and len(data.sessions) > 200_000
    return "yoochoose" * (buys and not changed and config.fractions[-1] == 1)


def present(
    config: SaturationConfig, data: SessionData, analysis: Analysis[list[LearningCurve]]
) -> Presentation:
    measured = analysis.findings
    named = [(data.name if one.market == ALL_MARKETS else one.market, one) for one in measured]
    return Presentation(
        title="How recommendations change with the amount of training data",
        answer=[_finding(market, measured, config.k) for market in data.markets],
        data=[data.summary()],
        tables=learning_curves.mean_tables(measured, config),
        figures=list(_figures(named, config)),
        notes=learning_curves.metric_notes(config.k),
        warnings=learning_curves.divergences(measured),
    )


def _finding(market: str, measured: Sequence[LearningCurve], k: int) -> str:
    where = session_inputs.in_market(market)
    finished = [c for c in measured if c.market == market and np.isfinite(c.mean("accuracy")[-1])]
    if not finished:
        return f"{where}, no model finished training at the largest size."
    best = max(finished, key=lambda curve: curve.mean("accuracy")[-1])
    accuracy, sessions = best.mean("accuracy"), best.sessions
    text = f"{where}, {best.learner.label} "
    text += "does best, with" if len(finished) > 1 else "reaches"
    text += f" a top-{k} accuracy of {accuracy[-1]:.3f} from {sessions[-1]:,} training sessions."
    if len(sessions) > 1 and np.isfinite(accuracy[0]):
        text += f" From {sessions[0]:,} it reaches {accuracy[0]:.3f}."
    low = _band(best)[0]
    if close := [c.learner.label for c in finished if c is not best and _band(c)[1] >= low]:
        text += f" Its lead over {listed(close)} may be chance: their bands in the figure overlap."
    return text


def _band(curve: LearningCurve) -> tuple[float, float]:
    """Of accuracy at the largest size."""
    series = curve.series("accuracy", "")
    low, high = np.array([series.low, series.high], float)[:, -1]
    return low, high


def _figures(curves: Named, config: SaturationConfig) -> Iterator[Figure]:
    yield figure4(curves, config)
    if own := list(config.metrics or ()):
        shown = _panels(curves, own, config, markets_together=True)
        yield Figure("own_metrics", "Your own metrics.", shown, columns=min(len(own), 3))
    if networks := [(name, curve) for name, curve in curves if curve.learner.model.is_network]:
        yield figure5(networks, config)


def figure4(curves: Named, config: SaturationConfig) -> Figure:
    caption = "Accuracy, coverage and novelty against training size (Paper A, Figure 4)."
    panels = _panels(curves, _PAPER_METRICS, config, markets_together=True)
    return Figure("figure4_saturation", f"{caption} {_bands(config)}", panels, lettered=True)


def figure5(curves: Named, config: SaturationConfig) -> Figure:
    caption = f"Each network under each loss (Paper A, Figure 5). {_bands(config)}"
    panels = _panels(curves, _PAPER_METRICS[:2], config, markets_together=False)
    return Figure("figure5_losses", caption, panels, columns=2, lettered=True)


def _bands(config: SaturationConfig) -> str:
    if config.repeats > 1:
        return "Bands span the repeats."
    return "Accuracy's band is a 95% interval, for the draw of validation sessions."


def _panels(
    curves: Named, metrics: Sequence[str], config: SaturationConfig, markets_together: bool
) -> list[Curves]:
    """A row for each market or, to lay several markets over one another, for each learner."""
    by_learner = markets_together and len({market for market, _ in curves}) > 1
    losses = {curve.learner.loss for _, curve in curves if curve.learner.model.is_network}
    rows: dict[str, list[tuple[str, LearningCurve]]] = {}
    for market, curve in curves:
        learner, label = curve.learner, curve.learner.label
        if len(losses) > 1 and learner.model.is_network:
            label = f"{learner.model.name} ({learner.loss})"
        title, label = (label, market) if by_learner else (market, label)
        rows.setdefault(title, []).append((label, curve))
    return [
        Curves(
            title,
            _X_LABEL,
            learning_curves.axis_label(metric, config.k),
            [curve.series(metric, label) for label, curve in row],
        )
        for title, row in rows.items()
        for metric in metrics
    ]


STUDY: Study[SaturationConfig, SessionData] = Study(
    "saturation",
    "Accuracy, coverage and novelty against the amount of training data.",
    SaturationConfig,
    prepare,
    measure,
    analyse,
    present,
    claims=paper_a.CLAIMS,
)
