"""Paper A, section 4.1: accuracy, coverage and novelty against the amount of training data."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from recsys_jax.datasets.session_data import ALL_MARKETS, SessionData
from recsys_jax.errors import listed
from recsys_jax.nextitem import splits
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.protocol import Model
from recsys_jax.nextitem.settings import LOSSES
from recsys_jax.options import option
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.report.result import Curves, Figure, Presentation
from recsys_jax.runs.runner import Run
from recsys_jax.studies import learning_curves, session_inputs
from recsys_jax.studies.learning_curves import LearningCurve
from recsys_jax.studies.study import Analysis, Inputs, Study

_PAPER_METRICS = ("accuracy", "coverage", "novelty")
_X_LABEL = "Training sessions"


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
    return learning_curves.measure(tasks, run)


def analyse(
    config: SaturationConfig, data: SessionData, measured: Mapping[Any, LearningCurve]
) -> Analysis[list[LearningCurve]]:
    curves = list(measured.values())
    points = [point for curve in curves for point in curve.all_points]
    summary = {"data": data.summary(), "scale": config.scale, "markets": data.markets}
    results = learning_curves.results_table(points, config)
    return Analysis(results, summary, curves, ranks=learning_curves.ranks_of(points))


def present(
    config: SaturationConfig, data: SessionData, analysis: Analysis[list[LearningCurve]]
) -> Presentation:
    measured = analysis.findings
    return Presentation(
        title="How recommendations change with the amount of training data",
        answer=[_finding(market, measured, config.k) for market in data.markets],
        data=[data.summary()],
        tables=learning_curves.mean_tables(measured, config),
        figures=list(_figures(measured, config, data.name)),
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


def _figures(
    measured: Sequence[LearningCurve], config: SaturationConfig, data_name: str
) -> Iterator[Figure]:
    """Figure 4 has a row for each market, or for each learner if there are more markets."""
    markets = dict.fromkeys(curve.market for curve in measured)
    labels = dict.fromkeys(curve.learner.label for curve in measured)
    by_learner = len(markets) > len(labels)
    band = " Bands span the repeats."
    if config.repeats == 1:
        band = (
            " Accuracy's band is a 95% interval, which allows for the draw of validation sessions."
        )

    def panels(shown: Sequence[LearningCurve], metrics: Sequence[str], swap: bool) -> list[Curves]:
        rows: dict[str, list[tuple[str, LearningCurve]]] = {}
        for curve in shown:
            names = (
                data_name if curve.market == ALL_MARKETS else curve.market,
                curve.learner.label,
            )
            rows.setdefault(names[swap], []).append((names[not swap], curve))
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

    yield Figure(
        "figure4_saturation",
        f"Accuracy, coverage and novelty against training size (Paper A, Figure 4).{band}",
        panels(measured, _PAPER_METRICS, by_learner),
    )
    if config.metrics:
        own = list(config.metrics)
        shown = panels(measured, own, by_learner)
        yield Figure("own_metrics", "Your own metrics.", shown, columns=min(len(own), 3))
    if networks := [curve for curve in measured if curve.learner.model.is_network]:
        yield Figure(
            "figure5_losses",
            f"Each network under each of --losses (Paper A, Figure 5).{band}",
            panels(networks, _PAPER_METRICS[:2], swap=False),
            columns=2,
        )


STUDY = Study(
    "saturation",
    "Accuracy, coverage and novelty against the amount of training data.",
    SaturationConfig,
    prepare,
    measure,
    analyse,
    present,
)
