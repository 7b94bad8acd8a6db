"""Fits one next-item model on all the sessions, for use."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_jax.datasets.session_data import SessionData
from recsys_jax.errors import InputError
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.protocol import Model
from recsys_jax.nextitem.settings import LOSSES
from recsys_jax.options import option
from recsys_jax.readers.item_names import read_names
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.report.result import Presentation
from recsys_jax.runs.runner import Run
from recsys_jax.serving.next_item_model import STORED, NextItemModel
from recsys_jax.studies import aggregates, session_inputs
from recsys_jax.studies.fits import FitResult, FitTask, Learner, fit_many
from recsys_jax.studies.study import Analysis, Inputs, Study


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig(session_inputs.SessionConfig):
    """The settings of `train`."""

    market: tuple[str, ...] = option(
        (),
        "The market to train on. Several, or all, are pooled. By default the data's only one, or "
        "simulated Sweden.",
    )
    model: str | Model = option("counts", "The model to fit.", choices=MODELS)  # noqa: RUF009
    loss: str | None = option(
        None, f"A network's loss. {session_inputs.DEFAULT_LOSS}", choices=LOSSES
    )
    name_column: str | None = option(
        None, "The column of the items' names, if it is not recognised. Give 'none' to store none."
    )


def prepare(
    config: TrainConfig, sources: Sequence[Any], reading: ReadOptions
) -> Inputs[TrainConfig, SessionData]:
    if isinstance(config.model, Model) and not config.model.restore:
        raise InputError(f"`train` cannot save {config.model.name}. It can save a network_model.")
    if unstored := [name for name in getattr(config.model, "asks", ()) if name not in STORED]:
        raise InputError(
            f"`train` cannot save a network that is built from `{unstored[0]}`, since a saved "
            f"model does not keep that. It keeps: {', '.join(STORED)}."
        )
    config, data, markets = session_inputs.sessions_of(config, config.market, sources, reading)
    data = aggregates.with_aggregate(sources, data.only(markets), [config.model])
    data = aggregates.warned(data, [config.model])
    session_inputs.require_memory(config, [config.model], data, _losses(config))
    if sources and not isinstance(sources[0], SessionData):
        names = read_names(sources[0], reading, data.vocabulary, config.name_column)
        data = dataclasses.replace(data, item_names=names)
    config = dataclasses.replace(config, market=markets)
    name = getattr(config.model, "name", config.model)
    return Inputs(config, data, data.fingerprint(), f"{name} {session_inputs.label(data)}")


def _losses(config: TrainConfig) -> list[str]:
    return [config.loss] if config.loss else []


def measure(config: TrainConfig, data: SessionData, run: Run) -> dict[Learner, FitResult]:
    session_inputs.announce(config, data, run)
    items, training = len(data.vocabulary), np.arange(len(data.sessions))
    (learner,) = session_inputs.learners_of(config, [config.model], items, _losses(config))
    seed, market = learner.seed(config.seed, None, 0, training), ", ".join(data.markets)
    task = FitTask(learner=learner, data=data, training=training, seed=seed, market=market)
    return {learner: fit_many([task], run)[0]}


def analyse(
    config: TrainConfig, data: SessionData, results: Mapping[Learner, FitResult]
) -> Analysis[Learner]:
    ((learner, result),) = results.items()
    if result.diverged:
        raise InputError(
            f"{learner.label} diverged: {result.diverged}. Try a lower --learning_rate."
        )
    model = NextItemModel.from_fit(
        learner.identity() | {"simulated": data.simulated, "markets": list(data.markets)},
        result.arrays,
        data.vocabulary,
        data.item_counts(),
        config.model if isinstance(config.model, Model) else None,
        data.item_names,
    )
    row = {"market": ", ".join(data.markets), "model": learner.model.name, "loss": learner.loss}
    size = {"sessions": len(data.sessions), "items": len(data.vocabulary)}
    summary = {"data": data.summary(), "scale": config.scale}
    return Analysis(pa.Table.from_pylist([row | size]), summary, learner, model)


def present(config: TrainConfig, data: SessionData, analysis: Analysis[Learner]) -> Presentation:
    learner = analysis.findings
    notes = ["No sessions were kept for validation. `evaluate` measures a model's accuracy."]
    if learner.settings.converge:
        notes.append(
            "A slice of them told the network when to stop, and did not train its weights."
        )
    also = f" and an aggregate of {data.aggregate.events.sum():,} events" if data.aggregate else ""
    answer = [
        f"{learner.label} is fitted to {len(data.sessions):,} sessions{also}. To use it, give its "
        "folder to `recommend` as --model_dir."
    ]
    if learner.model.stores_sessions:
        answer.append(
            f"{learner.label} stores whole orders: the model holds the items of every session. "
            "Guard it as you do the export, and train it anew after each erasure."
        )
    return Presentation(
        title="A trained next-item model",
        answer=answer,
        data=[data.summary()],
        notes=notes,
    )


STUDY: Study[TrainConfig, SessionData] = Study(
    "train", "Fit a next-item model and save it.", TrainConfig, prepare, measure, analyse, present
)
