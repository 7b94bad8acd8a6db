"""Fits one next-item model on all the sessions, for use."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_jax.datasets.read_options import ReadOptions
from recsys_jax.datasets.session_data import SessionData
from recsys_jax.errors import InputError
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.settings import LOSSES
from recsys_jax.options import option
from recsys_jax.runs.next_item_model import NextItemModel
from recsys_jax.runs.runner import Run
from recsys_jax.studies import session_inputs, trials
from recsys_jax.studies.result import Presentation, Result
from recsys_jax.studies.study import Inputs, Study


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig(session_inputs.SessionConfig):
    market: tuple[str, ...] = option(
        (),
        "The market to train on. Several, or all, are pooled. By default the data's only one, or "
        "simulated Sweden.",
    )
    model: str = option("hybrid", "The model to fit.", choices=MODELS)
    loss: str | None = option(None, f"A network's loss. {trials.DEFAULT_LOSS}", choices=LOSSES)


def _method(config: TrainConfig, items: int) -> trials.Method:
    return trials.methods_of([config.model], [config.loss] if config.loss else [], items)[0]


def prepare(
    config: TrainConfig, sources: Sequence[Any], reading: ReadOptions
) -> Inputs[TrainConfig, SessionData]:
    data = session_inputs.real_sessions(config, sources, reading)
    markets = session_inputs.chosen_markets(config.market, data)
    asked = [config.model], [config.loss] if config.loss else []
    if data is None:
        seconds_at = functools.partial(trials.simulated_seconds, *asked, config, markets)
        config, data = session_inputs.simulate(config, markets, seconds_at)
    data = data.only(markets)
    trials.require_memory_for(*asked, config, data)
    config = dataclasses.replace(config, market=markets)
    return Inputs(config, data, data.fingerprint(), f"{config.model} {session_inputs.label(data)}")


def run(config: TrainConfig, data: SessionData, run: Run) -> Result:
    session_inputs.announce(config, data, run)
    corpus = trials.Corpus(data)
    method, everything = _method(config, corpus.items), np.arange(len(data.sessions))
    (outcome,) = run.compute([trials.fit_cell(corpus, config, method, everything)])
    if "diverged" in outcome:
        raise InputError(
            f"{method.label} diverged: {outcome['diverged']}. Try a lower --learning_rate."
        )
    described = data.summary()
    model = NextItemModel.from_fit(
        method.identity(config) | {"simulated": data.simulated, "markets": list(data.markets)},
        trials.fitted_arrays(outcome),
        data.vocabulary,
        data.sessions.item_counts(corpus.items),
    )
    row = {"market": ", ".join(data.markets), "model": config.model, "loss": method.loss}
    notes = ["No sessions were kept for validation. `saturation` measures a model's accuracy."]
    if method.model.settings_from(config).converge:
        notes.append(
            "A slice of them told the network when to stop, and did not train its weights."
        )
    presentation = Presentation(
        title="A trained next-item model",
        answer=[
            f"{method.label} is fitted to {len(everything):,} sessions. To use it, give its "
            "folder to `recommend` as --model_dir."
        ],
        data=[described],
        notes=notes,
    )
    results = pa.Table.from_pylist([row | {"sessions": len(everything), "items": corpus.items}])
    return Result(results, {"data": described, "scale": config.scale}, presentation, model)


STUDY = Study("train", "Fit a next-item model and save it.", TrainConfig, prepare, run)
