"""Reads and checks the input, and sets an exam for each market and repeat."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from recsys_jax.datasets.session_data import ALL_MARKETS, SessionData, market_key
from recsys_jax.errors import InputError, listed
from recsys_jax.files import user_path
from recsys_jax.nextitem import splits
from recsys_jax.nextitem.protocol import Model
from recsys_jax.readers.loading import load_whole_sessions
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.seeds import digest
from recsys_jax.serving import next_item_model
from recsys_jax.serving.saved_model import SavedModel
from recsys_jax.studies import aggregates, session_cells, session_inputs
from recsys_jax.studies.scoring.evaluate import grid
from recsys_jax.studies.scoring.evaluate.config import USUAL_MODELS, EvaluateConfig
from recsys_jax.studies.session_cells import Corpus
from recsys_jax.studies.study import Inputs

_MANY_SHARED = 0.05  # Of the test sessions. A few may match by chance, where ids are row numbers.


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Exam:
    """What the models learn from, and what they are then asked."""

    market: str
    repeat: int
    corpus: Corpus | None  # None where only a saved model is scored.
    training: np.ndarray  # Indices of the corpus's sessions.
    source: SessionData  # Of the test sessions.
    test: np.ndarray  # Indices of the source's sessions.
    last_item: bool = False

    @classmethod
    def of_split(cls, corpus: Corpus, kind: str, config: EvaluateConfig, repeat: int) -> "Exam":
        data = corpus.data
        split = splits.split_of(data, kind, config.validation_share, config.seed, repeat)
        return cls(
            market=data.markets[0],
            repeat=repeat,
            corpus=corpus,
            training=split.training,
            source=data,
            test=split.validation,
            last_item=split.last_item,
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Material:
    exams: Sequence[Exam]
    tuning: Sequence[Exam]  # With --grid, one for each exam, within its training sessions.
    data: SessionData | None
    test: SessionData | None
    saved: SavedModel | None
    longest_cart: int
    warnings: Sequence[str]


def prepare(
    config: EvaluateConfig, sources: Sequence[Any], reading: ReadOptions
) -> Inputs[EvaluateConfig, Material]:
    saved = _saved_model(config)
    config = dataclasses.replace(config, models=config.models or (() if saved else USUAL_MODELS))
    grid.check(config.grid, session_cells.learners_of(config.models, config.losses, 0), config)
    data = test = None
    if config.test_data is not None:
        test = _test_sessions(config.test_data, reading, "--test_data")
        named = config.test_data if isinstance(config.test_data, str) else "YOUR_TEST_FILE"
        config = dataclasses.replace(config, test_data=named)
    if not sources and (saved or test) and (config.models or not test):
        lacking = "sessions to fit the models on" if test else "sessions to score the model on"
        raise InputError(f"Give --data, with {lacking}.")
    if config.models or config.split:
        config = dataclasses.replace(config, split=None if test else config.split or splits.RANDOM)
        config, data = _training_sessions(config, sources, reading)
        exams = [e for market in data.markets for e in _exams(config, sources, data, market, test)]
        data = aggregates.warned(data, config.models)
    else:
        test = test or _test_sessions(sources[0], reading, "--data")
        test = test.only(session_inputs.chosen_markets(config.market, test))
        exams = [_on_file(None, test, market, 0) for market in test.markets]
    config = dataclasses.replace(config, market=tuple(dict.fromkeys(e.market for e in exams)))
    config = dataclasses.replace(config, k=tuple(sorted(config.k)))
    tuning = [_tuning_exam(config, exam) for exam in exams if config.grid]
    warnings = _warnings(config, exams, saved, reading.max_length)
    material = Material(exams, tuning, data, test, saved, reading.max_length - 1, warnings)
    parts = [part and part.fingerprint() for part in (data, test, saved)]
    label = session_inputs.label(data or exams[0].source)
    return Inputs(config, material, digest(*parts, reading.max_length), label)


def own_model(saved: SavedModel, config: EvaluateConfig) -> Model | None:
    """The user's model of the saved one's name, which has the code that it lacks."""
    own = (model for model in config.models if isinstance(model, Model))
    return next((model for model in own if model.name == saved.config["model"]), None)


def _saved_model(config: EvaluateConfig) -> SavedModel | None:
    if (folder := config.model_dir) is None:
        return None
    saved = SavedModel.read(user_path(folder))
    if saved.kind != next_item_model.KIND:
        raise InputError(
            f"{folder} holds a rating model, and `evaluate` scores next-item models. "
            "`factorize --test_data` scores ratings."
        )
    # One that cannot be used is refused at once.
    next_item_model.restored(saved, own_model(saved, config))
    return saved


def _test_sessions(source: Any, reading: ReadOptions, flag: str) -> SessionData:
    """Uncut. A session of one item asks for no prediction."""
    try:
        data = source if isinstance(source, SessionData) else load_whole_sessions(source, reading)
    except InputError as error:
        raise InputError(str(error).replace("--data", flag)) from None
    return data.take(np.flatnonzero(data.sessions.lengths > 1))


def _training_sessions(
    config: EvaluateConfig, sources: Sequence[Any], reading: ReadOptions
) -> tuple[EvaluateConfig, SessionData]:
    data = session_inputs.real_sessions(config, sources, reading)
    markets = session_inputs.chosen_markets(config.market, data)
    if data is None:
        seconds_at = functools.partial(_estimated_seconds, config, markets)
        config, data = session_inputs.simulate(config, markets, seconds_at)
    if not config.split:
        return config, data.only(markets)
    share = config.validation_share
    return config, session_inputs.splittable(data, markets, config.market, config.split, share)


def _estimated_seconds(config: EvaluateConfig, markets: Sequence[str], scale: float) -> float:
    once = session_cells.simulated_seconds(config.models, config.losses, config, markets, scale)
    learners = session_cells.learners_of(config.models, config.losses, 0)
    trials = max(len(grid.combinations(config.grid, learner.model)) for learner in learners)
    return once * config.repeats * (1 + trials)


def _exams(
    config: EvaluateConfig,
    sources: Sequence[Any],
    data: SessionData,
    market: str,
    test: SessionData | None,
) -> list[Exam]:
    corpus = Corpus(aggregates.with_aggregate(sources, data.only([market]), config.models))
    repeats = range(config.repeats)
    session_cells.require_memory_for(config.models, config.losses, config, corpus.data)
    if test:
        if len(data.markets) > 1 and test.markets == (ALL_MARKETS,):
            raise InputError(
                "--test_data names no markets, so it can test only one. Choose it with --market."
            )
        return [_on_file(corpus, test, market, repeat) for repeat in repeats]
    assert config.split
    return [Exam.of_split(corpus, config.split, config, repeat) for repeat in repeats]


def _on_file(corpus: Corpus | None, test: SessionData, market: str, repeat: int) -> Exam:
    """If either file names no markets, all test sessions are asked."""
    asked = np.arange(len(test.sessions))
    if market != ALL_MARKETS and test.markets != (ALL_MARKETS,):
        same = [i for i, name in enumerate(test.markets) if market_key(name) == market_key(market)]
        asked = asked[np.isin(test.market_of, same)]
    if not len(asked):
        present = listed([test.markets[index] for index in np.unique(test.market_of)])
        raise InputError(
            f"{test.name} has no session of two or more items in market {market!r}. Choose with "
            f"--market among: {present}."
        )
    training = np.arange(len(corpus.data.sessions) if corpus else 0)
    return Exam(
        market=market, repeat=repeat, corpus=corpus, training=training, source=test, test=asked
    )


def _tuning_exam(config: EvaluateConfig, exam: Exam) -> Exam:
    """A slice of the training sessions, held out as the test sessions were."""
    assert exam.corpus
    data = exam.corpus.data.take(exam.training)
    if exam.last_item:
        data = dataclasses.replace(data, sessions=data.sessions.without_last())
    kind = config.split or (splits.TEMPORAL if splits.can_order(data) else splits.RANDOM)
    try:
        splits.require_split(data, kind, config.validation_share)
    except InputError as error:
        raise InputError(f"--grid needs a slice of the training data to tune on. {error}") from None
    return Exam.of_split(Corpus(data), kind, config, exam.repeat)


def _warnings(
    config: EvaluateConfig, exams: Sequence[Exam], saved: SavedModel | None, max_length: int
) -> list[str]:
    found = []
    for exam in (exam for exam in exams if exam.repeat == 0):
        where, source = session_inputs.in_market(exam.market), exam.source
        if config.split:
            found += splits.split_warnings(source, config.split)
            if cut := np.count_nonzero(source.sessions.lengths == max_length):
                found.append(
                    f"{where}, --max_length={max_length} is reached by {cut:,} of the sessions. "
                    "Any later items of theirs are neither learned nor predicted."
                )
        elif exam.corpus and (shared := _also_in_training(exam)) > _MANY_SHARED * len(exam.test):
            found.append(
                f"{where}, {shared:,} of {len(exam.test):,} test sessions are also in --data, with "
                "the same id and items. The figures flatter the models."
            )
        if saved and _may_have_learned(saved, source, exam.market, max_length):
            found.append(
                f"{where}, the saved model's item counts suggest that it was trained on the "
                "sessions that it is scored on. If so, its figures flatter it."
            )
    return found


def _also_in_training(exam: Exam) -> int:
    assert exam.corpus
    data, test = exam.corpus.data, exam.source
    if data.session_ids is None or test.session_ids is None:
        return 0
    twins = pc.index_in(test.session_ids, data.session_ids).fill_null(-1).to_numpy()
    own = data.vocabulary.encode(test.vocabulary.ids.to_pylist())
    pairs = ((data.sessions[twins[s]], own[test.sessions[s]]) for s in exam.test if twins[s] >= 0)
    return sum(np.array_equal(learned, asked[: len(learned)]) for learned, asked in pairs)


def _may_have_learned(saved: SavedModel, source: SessionData, market: str, max_length: int) -> bool:
    """A saved model keeps no sessions, but it counted at least their items, and some exactly."""
    sessions = source.sessions.first(max_length)
    if market in source.markets:
        sessions = sessions.take(source.sessions_in(market))
    counts = sessions.item_counts(len(source.vocabulary))
    own = saved.vocabularies["items"].encode(source.vocabulary.ids.to_pylist())
    learned = np.append(saved.arrays["item_counts"], 0)[own]
    return bool((counts <= learned).all() and (counts == learned)[counts > 0].any())
