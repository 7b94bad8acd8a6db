"""Fits one next-item model on all the sessions, for use."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_jax.datasets import products
from recsys_jax.datasets.session_data import SessionData, match_markets
from recsys_jax.errors import InputError, listed
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.protocol import Model
from recsys_jax.nextitem.settings import LOSSES
from recsys_jax.nextitem.splits import require_customers
from recsys_jax.options import option
from recsys_jax.readers.item_names import read_names
from recsys_jax.readers.read_options import NO_COLUMN, ReadOptions
from recsys_jax.report.result import Presentation
from recsys_jax.runs.runner import Run
from recsys_jax.seeds import generator
from recsys_jax.serving.next_item_model import STORED, NextItemModel
from recsys_jax.studies import aggregates, session_inputs
from recsys_jax.studies.fits import FitTask, Learner, fit_many
from recsys_jax.studies.held_out import FitResult
from recsys_jax.studies.markets import borrowing, inputs
from recsys_jax.studies.scoring import trained_on
from recsys_jax.studies.study import Analysis, Inputs, Study


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig(session_inputs.SessionConfig):
    """The settings of `train`."""

    market: tuple[str, ...] = option(
        (),
        "The market to train on. Several, or all, are pooled. By default the data's only one, or "
        "simulated Sweden.",
    )
    target: str | None = option(
        None,
        "In place of --market: the market that the model is for, which borrows from --sources as "
        "in `transfer`. The model recommends only this market's items.",
    )
    sources: tuple[str, ...] = option((), "The markets that --target borrows from. By default all.")
    strategy: str = option(
        borrowing.POOLED, f"With --target, train {borrowing.ABOUT}.", choices=borrowing.STRATEGIES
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
    if config.target:
        config, data = _for_target(config, sources, reading)
    elif config.sources or config.strategy != TrainConfig.strategy:
        raise InputError(
            "--sources and --strategy need --target, the market that the model is for."
        )
    else:
        config, data, markets = session_inputs.sessions_of(config, config.market, sources, reading)
        data = aggregates.with_aggregate(sources, data.only(markets), [config.model])
        data = aggregates.warned(data, [config.model])
        config = dataclasses.replace(config, market=markets)
    if sources and (needing := session_inputs.first_with_customers([config.model])):
        require_customers(data.with_one_item_orders(), f"The model {needing}")
    session_inputs.require_memory(config, [config.model], data, _losses(config))
    if sources and not isinstance(sources[0], SessionData):
        names = read_names(sources[0], reading, data.vocabulary, config.name_column)
        data = dataclasses.replace(data, item_names=names)
    name = getattr(config.model, "name", config.model)
    return Inputs(config, data, data.fingerprint(), f"{name} {session_inputs.label(data)}")


def _for_target(
    config: TrainConfig, sources: Sequence[Any], reading: ReadOptions
) -> tuple[TrainConfig, SessionData]:
    if config.market:
        raise InputError("--target takes the place of --market. Give the others as --sources.")
    data = session_inputs.real_sessions(config, sources, reading)
    known = data.markets if data else session_inputs.SIMULATED_MARKETS
    target, *more = match_markets([str(config.target)], known)
    if more:
        raise InputError(f"A model is for one --target. Choose among: {listed(known)}.")
    lenders: tuple[str, ...] = ()
    if config.strategy != borrowing.OWN:
        inputs.require_several(known)
        borrowing.require_another(named := match_markets(config.sources, known), [target], known)
        lenders = tuple(sorted({*(named or known)} - {target}))
    if config.strategy == borrowing.FINE_TUNED:
        borrowing.require_network([config.model], "--model")
    markets = [market for market in known if market in (target, *lenders)]
    if data is None:
        config, data = session_inputs.simulate(config, markets, reading)
    data = borrowing.with_checked_catalogues(data.only(markets), target, lenders)
    return dataclasses.replace(config, target=target, sources=lenders), data


def _losses(config: TrainConfig) -> list[str]:
    return [config.loss] if config.loss else []


def measure(config: TrainConfig, data: SessionData, run: Run) -> dict[Learner, FitResult]:
    session_inputs.announce(config, data, run)
    items, training = len(data.vocabulary), np.arange(len(data.sessions))
    (learner,) = session_inputs.learners_of(config, [config.model], items, _losses(config))
    if target := config.target:
        own, *lent = (inputs.shuffled(data, m, config.seed, 0) for m in (target, *config.sources))
        borrowed = np.concatenate([own[:0], *lent])
        if config.strategy == borrowing.SOURCE_ONLY:
            borrowed = generator("sample", config.seed).permutation(borrowed)[: len(own)]
        alone = FitTask(learner=learner, data=data, training=own, seed=config.seed, market=target)
        loan = borrowing.Loan.of(config.strategy, alone, borrowed)
        return {learner: borrowing.fit_loans([loan], config.seed, run)[0]}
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
    counts, markets = (
        data.item_counts(config.target),
        [config.target] if config.target else data.markets,
    )
    about: dict[str, Any] = {"simulated": data.simulated, "markets": list(markets)}
    about |= {"names": False} if (config.name_column or "").lower() == NO_COLUMN else {}
    about |= {"target": config.target, "trained_on": trained_on.record_of(data)}
    model = NextItemModel.from_fit(
        learner.identity() | about,
        result.arrays,
        data.vocabulary,
        counts,
        config.model if isinstance(config.model, Model) else None,
        data.item_names,
        data.products,
    )
    row = {"market": ", ".join(markets), "model": learner.model.name, "loss": learner.loss}
    size = {"sessions": len(data.sessions), "items": len(data.vocabulary)}
    size |= {"items": int(np.count_nonzero(counts))} if config.target else {}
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
    fitted = f"to {len(data.sessions):,} sessions{also}"
    if config.target:
        how = f"{config.strategy} with {listed(config.sources, 3)}" if config.sources else "alone"
        items = analysis.results["items"][0].as_py()
        fitted = f"for {config.target}, {how}, and recommends only its {items:,} items"
    answer = [
        f"{learner.label} is fitted {fitted}. To use it, give its folder to `recommend` as "
        "--model_dir."
    ]
    if data.products and learner.model.uses_products:
        covered = products.coverage(data.products, data.vocabulary)[1]
        answer.append(f"{covered} The model may recommend any of them.")
    if len(config.market) > 1:
        answer.append(
            "It recommends the items of all these markets. A model for one of them, which keeps to "
            "its items, takes --target and --sources."
        )
    if learner.model.uses_customers:
        answer.append(
            "It holds no customer. Name one with --user, and give their past with --history: an "
            "export, or a folder from `minimize`."
        )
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
