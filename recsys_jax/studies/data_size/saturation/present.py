"""The learning curves in words, and as Figures 4 and 5 of Paper A."""

from collections.abc import Iterator, Sequence

import numpy as np

from recsys_jax.datasets.session_data import ALL_MARKETS, SessionData
from recsys_jax.errors import listed
from recsys_jax.report.result import Curves, Figure, Presentation
from recsys_jax.studies import learning_curves, session_inputs
from recsys_jax.studies.data_size.saturation.config import SaturationConfig
from recsys_jax.studies.learning_curves import LearningCurve
from recsys_jax.studies.study import Analysis

_PAPER_METRICS = ("accuracy", "coverage", "novelty")
_X_LABEL = "Training sessions"


def present(
    config: SaturationConfig, data: SessionData, analysis: Analysis[list[LearningCurve]]
) -> Presentation:
    measured = analysis.findings
    return Presentation(
        title="How recommendations change with the amount of training data",
        answer=[_finding(market, measured, config.k) for market in data.markets],
        data=[data.summary()],
        tables=learning_curves.mean_tables(measured),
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
        band = " Accuracy's band is a 95% interval, from resampled validation sessions."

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
    if networks := [curve for curve in measured if curve.learner.model.is_network]:
        yield Figure(
            "figure5_losses",
            f"Each network under each of --losses (Paper A, Figure 5).{band}",
            panels(networks, _PAPER_METRICS[:2], swap=False),
            columns=2,
        )
