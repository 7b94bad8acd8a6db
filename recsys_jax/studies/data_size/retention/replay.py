"""The settings, the periods that the data allows, and a fit on what each policy kept."""

import dataclasses
import functools
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recsys_jax.datasets import aggregate, calendar_days, products
from recsys_jax.datasets.calendar_days import days_of, iso
from recsys_jax.datasets.session_data import SessionData, market_key, match_markets
from recsys_jax.errors import InputError
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.protocol import Model
from recsys_jax.nextitem.splits import require_customers
from recsys_jax.options import option
from recsys_jax.readers.conditions import Condition
from recsys_jax.readers.id_lists import CustomerList, among
from recsys_jax.readers.kept_folder import is_one
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.runs.runner import Run
from recsys_jax.seeds import digest, seed_of
from recsys_jax.studies import session_inputs
from recsys_jax.studies.data_size.retention.history import (
    AGGREGATE,
    ALL,
    FEWEST,
    WINDOW,
    OrderHistory,
    Period,
)
from recsys_jax.studies.fits import FitTask, Learner, fit_many
from recsys_jax.studies.held_out import FitResult, HeldOut
from recsys_jax.studies.study import Inputs, flags_to_read

TWIN = "all, with another seed"  # It shows the luck of fitting, and has no row in the results.
UNLISTED = "without the product list"  # It shows what the list was worth, and has no row either.
UNLINKED = "all, without the customers"  # It shows what linking orders is worth. No row either.
COUNTS, PERSONAL = "counts", "personal"
_MANY_TARGETS = 100_000  # Above this a fit is steady and slow, so only one period has a twin.
COLUMNS = (
    *((name, pa.string()) for name in ("market", "model", "period", "policy")),
    *(("days", pa.int64()), ("group", pa.string()), ("predictions", pa.int64())),
    *((n, pa.float64()) for n in ("accuracy", "change", "change_low", "change_high", "removed")),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RetentionConfig(session_inputs.ScoringConfig):
    """The settings of `retention`."""

    market: tuple[str, ...] = option(
        (), "The markets to replay, each by itself. By default all that have enough orders."
    )
    models: tuple[str | Model, ...] = option(
        (),
        "Each model gets its own verdict. By default counts, which looks only at the cart, and "
        "personal too if the data has customers who order again.",
        choices=MODELS,
    )
    days: tuple[int, ...] = option(
        (30, 60, 90, 180, 365), "The windows to try, in days.", at_least=1, at_most=36_500
    )
    periods: int = option(
        4, "How many periods to predict. The last ends with the data.", at_least=1, at_most=1000
    )
    period_days: int = option(28, "The length of a period.", at_least=1, at_most=36_500)
    most_predictions: int = option(
        25_000,
        "In a period with more items to predict, so many are drawn at random.",
        at_least=1000,
    )
    tolerance: float = option(
        0.05, "The share of accuracy that may be given up: 0.05 is 5% of it.", above=0, below=1
    )
    min_customers: int = option(3, aggregate.MIN_CUSTOMERS_HELP, at_least=1)
    fold_days: int = option(0, aggregate.FOLD_DAYS_HELP, at_least=0, at_most=36_500)
    count_orders: bool = option(False, aggregate.COUNT_ORDERS_HELP)
    opt_out: str | None = option(None, "A list of customers. No policy keeps their orders.")
    k: int = option(4, "Length of a list of recommendations.", at_least=1, at_most=1000)

    def __post_init__(self) -> None:
        if isinstance(self.opt_out, os.PathLike):
            object.__setattr__(self, "opt_out", os.fspath(self.opt_out))
        super().__post_init__()
        if self.opt_out == "":
            raise InputError("--opt_out is empty. Give it a file, or leave it out.")
        object.__setattr__(self, "days", tuple(sorted(self.days)))


@dataclasses.dataclass(frozen=True, eq=False)
class Replay:
    data: SessionData
    histories: Sequence[OrderHistory]
    periods: Sequence[Period]  # The earliest first.
    first_day: int
    small_markets: Sequence[str]  # Those that are left out.
    longest_cart: int
    policies: tuple[str, ...]  # Besides keeping everything.
    minimize_flags: dict[str, Any]  # Those that make it read and choose the same orders.


def prepare(
    config: RetentionConfig, sources: Sequence[Any], reading: ReadOptions
) -> Inputs[RetentionConfig, Replay]:
    config.require_free(COLUMNS)
    if config.scale not in (None, 1):
        raise InputError("`retention` takes no --scale: its simulated shop has one size.")
    data = session_inputs.real_sessions(config, sources, reading)
    data = data or session_inputs.simulated_shop(reading)
    if data.products:
        data = dataclasses.replace(data, products=products.with_launches(data))
    by_customer = data.customers is not None
    listed, warnings = _opted_out(config, data, reading)
    data = _dated(data.only(match_markets(config.market, data.markets) or data.markets))
    periods, first_day = _periods(config, data)
    config, histories = _with_models(config, data), []
    for market in data.markets:
        own = data.only([market])
        gone = _on_list(listed, own), _on_list(listed, own.one_item_orders)
        histories.append(
            OrderHistory(own, *gone, by_customer, config.most_predictions, config.seed)
        )
    chosen = _large_enough(config, histories, periods)
    for history in chosen:
        items = len(history.data.vocabulary)
        session_inputs.require_longer_catalogue(history.market, items, config.k)
        session_inputs.require_memory(config, config.models, history.data)
    small = [history.market for history in histories if history not in chosen]
    data = session_inputs.warned(data.only([history.market for history in chosen]), *warnings)
    policies = (WINDOW, AGGREGATE) if by_customer or config.count_orders else (WINDOW,)
    flags = _minimize_flags(config, sources, reading)
    replay = Replay(
        data, chosen, periods, first_day, small, reading.max_length - 1, policies, flags
    )
    marks = [part for one in chosen for part in (one.opted_out, one.last_days, one.buyers)]
    return Inputs(config, replay, digest(data.fingerprint(), *marks), session_inputs.label(data))


def _with_models(config: RetentionConfig, data: SessionData) -> RetentionConfig:
    needing = session_inputs.first_with_customers(config.models or [PERSONAL])
    try:
        if needing:
            require_customers(data.with_one_item_orders(), f"The model {needing}")
    except InputError:
        if config.models:
            raise
        return dataclasses.replace(config, models=(COUNTS,))
    return dataclasses.replace(config, models=config.models or (COUNTS, PERSONAL))


def _opted_out(
    config: RetentionConfig, data: SessionData, reading: ReadOptions
) -> tuple[CustomerList | None, list[str]]:
    if config.opt_out is None:
        return None, []
    if (ids := data.customer_ids) is None:
        raise InputError("--opt_out needs the customers' column. Name it with --customer_column.")
    known = among(ids)
    listed = CustomerList.read(config.opt_out, "--opt_out", reading.encoding, known)
    if not (unmatched := listed.unknown(known)).lines:
        return listed, []
    unmatched.refuse_misspelt(ids)
    print(f"Warning: {unmatched.unmatched_ids()}", file=sys.stderr)
    return listed, [unmatched.unmatched_warning()]


def _minimize_flags(
    config: RetentionConfig, sources: Sequence[Any], reading: ReadOptions
) -> dict[str, Any]:
    """A condition on dates chose the orders to test, and would only make `minimize` lose some."""
    given = sources and isinstance(sources[0], str | os.PathLike) and not is_one(sources[0])
    keep = tuple(text for text in reading.keep if not Condition.parse(text).needs_dates)
    read = flags_to_read(sources if given else [], dataclasses.replace(reading, keep=keep))
    flags = {"data": "YOUR_EXPORT", "out": "kept"} | read | {"max_length": None}
    flags |= {"market": config.market, "forget": config.opt_out}
    if config.products is not None:
        flags["products"] = config.products if isinstance(config.products, str) else "YOUR_LIST"
    return {name: value for name, value in flags.items() if value}


def _on_list(listed: CustomerList | None, data: SessionData | None) -> np.ndarray:
    if listed and data and data.customers is not None:
        return listed.holds(data.customers, data.customer_ids)
    return np.zeros(len(data.sessions) if data else 0, bool)


def _dated(data: SessionData) -> SessionData:
    if data.times is None or np.isnan(data.times).all():
        hints = "".join(f" {text}" for text in data.warnings if "--date_order" in text)
        raise InputError(
            f"`retention` needs dated orders, and {data.name} has none. Name the dates' column "
            f"with --time_column.{hints}"
        )
    dated = np.flatnonzero(~np.isnan(data.times))
    if len(dated) == len(data.times):
        return data
    text = f"{len(data.times) - len(dated):,} orders have no date, and are left out of the test."
    return session_inputs.warned(data.take(dated), text)


def _periods(config: RetentionConfig, data: SessionData) -> tuple[list[Period], int]:
    assert data.times is not None
    days, length = days_of(data.times), config.period_days
    first, last = calendar_days.first_regular_day(days), calendar_days.last_regular_day(days)
    if strays := np.count_nonzero((days < first) | (days > last)):
        raise InputError(
            f"The orders run from {iso(first)} to {iso(last)}, but {strays:,} are dated far "
            f"outside that, as on {iso(days.max() if days.max() > last else days.min())}. Correct "
            f"them, or leave them out with --keep='time>={iso(first)},time<={iso(last)}'."
        )
    start = last + 1 - config.periods * length
    if start <= first:
        raise InputError(
            f"The orders span {last + 1 - first:,} days, from {iso(first)}, which is too few for "
            f"{config.periods} periods of {length} days and some history before them. Give more "
            "data, or lower --periods or --period_days."
        )
    return [Period(day, day + length) for day in range(start, last + 1, length)], first


def _large_enough(
    config: RetentionConfig, histories: list[OrderHistory], periods: Sequence[Period]
) -> list[OrderHistory]:
    """A market too small for a verdict is replayed only if it was named, or is the largest."""

    def fewest(history: OrderHistory) -> int:
        asked = min(len(history.asked(period)) for period in periods)
        return min(asked, len(history.kept(periods[0].start, None)))

    named = set(map(market_key, config.market))
    chosen = [h for h in histories if market_key(h.market) in named or fewest(h) >= FEWEST]
    chosen = chosen or [max(histories, key=fewest)]
    for history in chosen:
        if not fewest(history):
            raise InputError(
                f"{session_inputs.in_market(history.market)}, one of the periods from "
                f"{periods[0].name} on, or the time before them, has no order of two or more items"
                f"{' that is not opted out' * bool(config.opt_out)}. Give more data, fewer "
                "--periods or longer --period_days."
            )
    return chosen


class Trial(NamedTuple):
    market: str
    model: str
    period: Period
    policy: str
    days: int | None


def measure(config: RetentionConfig, replay: Replay, run: Run) -> dict[Trial, FitResult]:
    if replay.data.simulated:
        run.say("The shop is simulated. For an answer about yours, give its export as --data.")
    session_inputs.announce(dataclasses.replace(config, scale=None), replay.data, run)
    tasks = dict(one for history in replay.histories for one in _tasks(config, replay, history))
    # Reusing the cells of the folders beside this one, another --tolerance trains nothing.
    results = dict(
        zip(tasks, fit_many(list(tasks.values()), run, reuse_siblings=True), strict=True)
    )
    for trial, result in list(results.items()):
        if result.test and result.test.also_unlinked:
            results[trial], unlinked = result.linked_and_not()
            if COUNTS in config.models:
                results[trial._replace(model=COUNTS)] = unlinked
            if trial.policy == ALL:
                results[trial._replace(policy=UNLINKED)] = unlinked
    return results


def _tasks(
    config: RetentionConfig, replay: Replay, history: OrderHistory
) -> Iterator[tuple[Trial, FitTask]]:
    """A policy that keeps no order has no task, since nothing could be fitted.

    Nor has `counts` beside `personal`, which answers a stranger just as `counts` does.
    """
    market, data = history.market, history.data
    models = [one for one in config.models if one != COUNTS or PERSONAL not in config.models]
    # A lighter mixer would be quicker, but would hurt all history most, and understate the loss.
    learners = session_inputs.learners_of(config, models, len(data.vocabulary))
    folds = AGGREGATE in replay.policies and any(
        learner.model.learns_from_aggregate for learner in learners
    )
    tests = {
        period: HeldOut(
            data,
            history.asked(period),
            (config.k,),
            longest_cart=replay.longest_cart,
            own_metrics=config.metrics,
            sample=history.sample(period),
            launches=history.launches(period),
        )
        for period in replay.periods
    }
    twice = {
        period: dataclasses.replace(test, also_unlinked=True) for period, test in tests.items()
    }

    def task(learner: Learner, period: Period, kept: SessionData, repeat: int = 0) -> FitTask:
        label, test = learner.label, tests[period]
        if label == PERSONAL and PERSONAL in config.models:
            label, test = COUNTS, twice[period]
        return FitTask(
            learner=learner,
            data=kept,
            training=np.arange(len(kept.sessions)),
            seed=seed_of(config.seed, market_key(market), label, period.start, repeat),
            market=market,
            repeat=repeat,
            test=test,
        )

    for days in (None, *config.days):
        for period in replay.periods:
            if not len((kept := history.data_kept(period.start, days)).sessions):
                continue
            # The model's catalogue is that of what was kept, so it cannot know of any later item.
            alone = both = kept.only([market])
            if days and folds:
                older = history.aggregate_on(
                    period.start, days, config.fold_days, config.min_customers
                )
                if older.events.any():
                    both = dataclasses.replace(kept, aggregate=older).only([market])
            small = kept.sessions.target_count < _MANY_TARGETS
            for learner in learners:
                trial = functools.partial(Trial, market, learner.model.name, period)
                yield trial(WINDOW if days else ALL, days), task(learner, period, alone)
                if data.products and learner.model.uses_products and days in (None, config.days[0]):
                    without = dataclasses.replace(alone, products=None)
                    yield trial(UNLISTED, days), task(learner, period, without)
                if days and AGGREGATE in replay.policies:
                    usable = both if learner.model.learns_from_aggregate else alone
                    yield trial(AGGREGATE, days), task(learner, period, usable)
                elif not days and (small or period == replay.periods[0]):
                    yield trial(TWIN, None), task(learner, period, alone, repeat=1)
