"""Reads and checks the input, and divides it for each market and repeat."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_jax.datasets.session_data import ALL_MARKETS, SessionData, market_key
from recsys_jax.datasets.vocabulary import UNKNOWN, Vocabulary
from recsys_jax.errors import InputError, listed
from recsys_jax.files import user_path
from recsys_jax.nextitem import splits
from recsys_jax.nextitem.carts import Carts
from recsys_jax.nextitem.metrics import GAINS, METRICS
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.past import Past
from recsys_jax.nextitem.protocol import Model
from recsys_jax.readers.loading import load_whole_sessions
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.seeds import digest
from recsys_jax.serving import next_item_model
from recsys_jax.serving.saved_model import SavedModel
from recsys_jax.studies import aggregates, session_inputs
from recsys_jax.studies.held_out import HeldOut
from recsys_jax.studies.scoring import trained_on
from recsys_jax.studies.scoring.evaluate.config import USUAL_MODELS, EvaluateConfig, check_grid
from recsys_jax.studies.study import Inputs

_FEW_KNOWN = 0.01  # Of the test's events. A few numeric ids may match by chance.
_MANY_SHARED = 0.05  # Of the test sessions. A few may match by chance, where ids are row numbers.
FIGURES: tuple[str, ...] = ("accuracy", "mrr", "ndcg", "coverage", "novelty")
FIGURES += tuple(name for name in METRICS if name not in FIGURES)
OF_ORDERS = ("recall", "ndcg", "accuracy")


def gains_of(config: EvaluateConfig) -> tuple[str, ...]:
    """The figures that are means over the predictions. The first ranks the models."""
    return OF_ORDERS if config.whole_orders else tuple(GAINS)


def figures_of(config: EvaluateConfig) -> tuple[str, ...]:
    return (*OF_ORDERS, "coverage", "novelty") if config.whole_orders else FIGURES


def columns_of(config: EvaluateConfig) -> Sequence[tuple[str, pa.DataType]]:
    figures = figures_of(config)
    return (
        *((name, pa.string()) for name in ("market", "model", "loss")),
        *((name, pa.int64()) for name in ("repeat", "k", "predictions")),
        *((name, pa.float64()) for name in (*figures, "seconds", "fit_seconds")),
        *((f"{name}_{end}", pa.float64()) for name in figures for end in ("low", "high")),
        *(("unseen_targets", pa.int64()), ("status", pa.string())),
    )


@dataclasses.dataclass(frozen=True, eq=False)
class Division:
    """What the models learn from, and what they are then asked."""

    market: str
    repeat: int
    data: SessionData | None  # None where only a saved model is scored.
    drawn: splits.Split  # Its training sessions are the data's.
    test: HeldOut
    left_out: tuple[str, ...] = ()  # What was taken out to keep the test unseen, in sentences.

    @functools.cached_property
    def twins(self) -> int:
        """The test sessions that training seems to hold too, if there are many."""
        if self.data is None or self.data is self.test.data:
            return 0
        count = trained_on.count_twins(self.data, self.test.data, self.test.sessions)
        return count * (count > _MANY_SHARED * len(self.test.sessions))


def _held_out(
    config: EvaluateConfig, data: SessionData, drawn: splits.Split, reading: ReadOptions
) -> HeldOut:
    asked = drawn.validation, config.k, drawn.last_item, reading.max_length - 1
    return HeldOut(
        data, *asked, own_metrics=config.metrics, detailed=True, whole_orders=config.whole_orders
    )


def _of_split(
    config: EvaluateConfig, data: SessionData, kind: str, repeat: int, reading: ReadOptions
) -> Division:
    drawn = splits.split_of(data, kind, config.validation_share, config.seed, repeat)
    return Division(data.markets[0], repeat, data, drawn, _held_out(config, data, drawn, reading))


@dataclasses.dataclass(frozen=True, eq=False)
class Material:
    divisions: Sequence[Division]
    tuning: Sequence[Division]  # With --grid, one for each of those, within its training sessions.
    data: SessionData | None
    test: SessionData | None
    saved: SavedModel | None
    warnings: Sequence[str]

    def fewest_items(self, division: Division) -> int:
        """In the catalogue of any model that is scored there."""
        sizes = [len(division.data.vocabulary)] if division.data else []
        return min(
            sizes
            + [int(np.count_nonzero(one.arrays["item_counts"])) for one in [self.saved] if one]
        )


def prepare(
    config: EvaluateConfig, sources: Sequence[Any], reading: ReadOptions
) -> Inputs[EvaluateConfig, Material]:
    config.require_free(columns_of(config))
    saved = _saved_model(config)
    models = config.models or (() if saved else USUAL_MODELS[config.task])
    config = dataclasses.replace(config, models=models, k=tuple(sorted(config.k)))
    check_grid(config)
    data = test = None
    if config.test_data is not None:
        test = _test_sessions(config, config.test_data, reading, "--test_data")
        named = config.test_data if isinstance(config.test_data, str) else "YOUR_TEST_FILE"
        config = dataclasses.replace(config, test_data=named)
    if not sources and (saved or test) and (config.models or not test):
        lacking = "sessions to fit the models on" if test else "sessions to score the model on"
        raise InputError(f"Give --data, with {lacking}.")
    if config.products is not None and not config.models:
        raise InputError("A saved model is scored with the list that it has. Leave out --products.")
    if config.models or config.split:
        usual = splits.LAST_ORDER if config.whole_orders else splits.RANDOM
        config = dataclasses.replace(config, split=None if test else config.split or usual)
        config, data = _training_sessions(config, sources, reading)
        if needing := session_inputs.first_with_customers(config.models):
            splits.require_customers(data.with_one_item_orders(), f"The model {needing}")
            test = test and _after(data, test, needing)
        divisions = list(_divisions(config, sources, data, test, reading))
        data = aggregates.warned(data, config.models)
    else:
        test = test or _test_sessions(config, sources[0], reading, "--data")
        test = test.only(session_inputs.chosen_markets(config.market, test))
        divisions = [_on_file(config, None, test, market, reading) for market in test.markets]
    if saved:
        divisions = [_unseen_by(saved, division) for division in divisions]
    config = dataclasses.replace(config, market=tuple(dict.fromkeys(e.market for e in divisions)))
    tuning = [_tuning(config, division, reading) for division in divisions if config.grid]
    warnings = _warnings(config, divisions, saved, reading.max_length)
    material = Material(divisions, tuning, data, test, saved, warnings)
    parts = [part and part.fingerprint() for part in (data, test, saved)]
    label = session_inputs.label(data or divisions[0].test.data)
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


def _test_sessions(
    config: EvaluateConfig, source: Any, reading: ReadOptions, flag: str
) -> SessionData:
    """Uncut. A session of one item asks for no next item."""
    try:
        if config.whole_orders:
            return _orders(source, reading)
        data = source if isinstance(source, SessionData) else load_whole_sessions(source, reading)
    except InputError as error:
        raise InputError(str(error).replace("--data", flag)) from None
    return data.take(np.flatnonzero(data.sessions.lengths > 1))


def _orders(source: Any, reading: ReadOptions) -> SessionData:
    """Uncut, with each item once. Orders of one item count."""
    data = source if isinstance(source, SessionData) else load_whole_sessions(source, reading)
    data = data.with_one_item_orders()
    return dataclasses.replace(data, sessions=data.sessions.distinct())


def _after(data: SessionData, test: SessionData, model: str) -> SessionData:
    """Test orders that have no times are taken to follow all of `data`."""
    if (customers := test.persons_among(data)) is None or (customers < 0).all():
        raise InputError(
            f"The model {model} needs to know whose each test order is, and {test.name} names none "
            f"of the customers of {data.name}. Check --customer_column."
        )
    past = Past.of_data(data, data.vocabulary)
    if test.times is None:
        return dataclasses.replace(test, times=past.soon_after(customers))
    if not past.knows(Carts.empty(len(customers), test.times, customers)).any():
        raise InputError(
            f"No order of {test.name} is later than one of the same customer in {data.name}, so "
            f"{model} would have no past to go by. Both files need times on the same clock."
        )
    return test


def _training_sessions(
    config: EvaluateConfig, sources: Sequence[Any], reading: ReadOptions
) -> tuple[EvaluateConfig, SessionData]:
    if config.whole_orders:
        source = sources[0] if sources else session_inputs.simulated_shop(reading)
        sources = [_orders(source, reading)]
        splits.require_customers(sources[0], "--task=next_basket")
        reading = dataclasses.replace(
            reading, max_length=ReadOptions.max_length
        )  # It cuts nothing.
    config, data, markets = session_inputs.sessions_of(config, config.market, sources, reading)
    if not config.split:
        return config, data.only(markets)
    share = config.validation_share
    return config, session_inputs.splittable(data, markets, config.market, config.split, share)


def _divisions(
    config: EvaluateConfig,
    sources: Sequence[Any],
    data: SessionData,
    test: SessionData | None,
    reading: ReadOptions,
) -> Iterator[Division]:
    if test and len(data.markets) > 1 and test.markets == (ALL_MARKETS,):
        raise InputError(
            "--test_data names no markets, so it can test only one. Choose it with --market."
        )
    for market in data.markets:
        own = aggregates.with_aggregate(sources, data.only([market]), config.models)
        session_inputs.require_memory(config, config.models, own, config.losses)
        on_file = test and _on_file(config, own, test, market, reading)
        for repeat in range(config.repeats):
            if on_file:
                yield dataclasses.replace(on_file, repeat=repeat)
            else:
                yield _of_split(config, own, config.split or splits.RANDOM, repeat, reading)


def _on_file(
    config: EvaluateConfig,
    data: SessionData | None,
    test: SessionData,
    market: str,
    reading: ReadOptions,
) -> Division:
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
    left_out = []
    if data:
        _require_known(data.vocabulary, data.name, test, asked)
        if (copied := trained_on.copies_of_test(data, test)).all():
            raise InputError(
                f"Every session of {data.name} is in {test.name} too, so nothing is left to learn "
                "from. Leave out --test_data to score on a split."
            )
        if copied.any():
            left_out.append(
                f"{copied.sum():,} of {len(copied):,} sessions of --data are copies of test "
                "sessions, with the same time and items. No model was fitted on them."
            )
            data = data.take(np.flatnonzero(~copied))
    drawn = splits.Split(np.arange(len(data.sessions) if data else 0), asked)
    return Division(market, 0, data, drawn, _held_out(config, test, drawn, reading), (*left_out,))


def _require_known(items: Vocabulary, owner: str, test: SessionData, asked: np.ndarray) -> None:
    known = items.encode(test.vocabulary.ids.to_pylist()) != UNKNOWN
    events = test.sessions.take(asked).items
    if known[events].mean() < _FEW_KNOWN:
        strange = test.item_ids[events[~known[events]][0]]
        raise InputError(
            f"The items of {test.name} do not match those of {owner}: it has ids such as "
            f"{strange!r}, against {items.ids[0].as_py()!r}. Both need the same ids, spelt the "
            "same way. Check --item_column."
        )


def _unseen_by(saved: SavedModel, division: Division) -> Division:
    """All models are asked the same, so the fitted ones too keep to those sessions."""
    test = division.test
    _require_known(saved.vocabularies["items"], "the saved model", test.data, test.sessions)
    later = trained_on.unseen_by(saved, test.data, test.sessions, division.market)
    if len(later) == len(test.sessions):
        return division
    text = (
        f"only {len(later):,} of {len(test.sessions):,} sessions are scored. The others are no "
        "later than the saved model's training data."
    )
    test = dataclasses.replace(test, sessions=later)
    return dataclasses.replace(division, test=test, left_out=(*division.left_out, text))


def _tuning(config: EvaluateConfig, division: Division, reading: ReadOptions) -> Division:
    """A slice of the training sessions, held out as the test sessions were."""
    assert division.data
    data = splits.training_data(division.data, division.drawn)
    by_time = splits.LAST_ORDER if config.whole_orders else splits.TEMPORAL
    kind = config.split or (by_time if splits.can_order(data) else splits.RANDOM)
    try:
        splits.require_split(data, kind, config.validation_share)
    except InputError as error:
        raise InputError(f"--grid needs a slice of the training data to tune on. {error}") from None
    return _of_split(config, data, kind, division.repeat, reading)


def _warnings(
    config: EvaluateConfig, divisions: Sequence[Division], saved: SavedModel | None, max_length: int
) -> list[str]:
    found = []
    blind = [m.name for m in session_inputs.models_of(config.models) if not m.uses_customers]
    if config.whole_orders and (blind := [name for name in blind if name != "popularity"]):
        found.append(
            "A model that does not know the customer answers an empty cart with the best sellers, "
            f"so the figures of {listed(blind)} are those of popularity."
        )
    if saved and getattr(MODELS.get(saved.config["model"]), "uses_customers", False):
        found.append(
            "The saved model holds no customer's past, so it is scored on strangers alone. To "
            f"score it with their past, give --models={saved.config['model']} and the earlier "
            "orders."
        )
    for division in (division for division in divisions if division.repeat == 0):
        where, source = session_inputs.in_market(division.market), division.test.data
        found += [f"{where}, {text}" for text in division.left_out]
        if config.split:
            found += splits.split_warnings(source, division.drawn)
            cut = np.count_nonzero(source.sessions.lengths == max_length)
            if cut and not config.whole_orders:
                found.append(
                    f"{where}, --max_length={max_length} is reached by {cut:,} of the sessions. "
                    "Any later items of theirs are neither learned nor predicted."
                )
        elif shared := division.twins:
            found.append(
                f"{where}, {shared:,} of {len(division.test.sessions):,} test sessions are also in "
                "--data, with the same id and items. The figures flatter the models."
            )
        unsure = saved if saved and not trained_on.is_verified(saved, source) else None
        if unsure and trained_on.may_have_learned(unsure, source, division.market, max_length):
            found.append(
                f"{where}, the saved model's item counts suggest that it was trained on the "
                "sessions that it is scored on. If so, its figures flatter it."
            )
    return found
