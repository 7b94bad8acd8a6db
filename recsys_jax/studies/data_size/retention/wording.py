"""The findings in sentences, for a privacy officer. The answer names no model and no flag."""

import datetime
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from recsys_jax.datasets import aggregate
from recsys_jax.datasets.calendar_days import YEAR, iso
from recsys_jax.errors import listed
from recsys_jax.readers.conditions import HIDDEN
from recsys_jax.report.wording import counted, percent
from recsys_jax.studies import session_inputs
from recsys_jax.studies.data_size.retention.evidence import (
    Measurement,
    Replayed,
    SafeWindow,
    Standing,
    history_days,
)
from recsys_jax.studies.data_size.retention.history import AGGREGATE, EVERYONE, FEWEST, WINDOW
from recsys_jax.studies.data_size.retention.replay import COUNTS, PERSONAL, Replay, RetentionConfig

POLICY_NAMES = {WINDOW: "deleted", AGGREGATE: "turned into totals"}
GROUP_NAMES = {
    EVERYONE: "everyone",
    "rare_items": "rarely sold items",
    "new_items": "new items",
    "new_customers": "new customers",
    "returning_customers": "returning customers",
}
STANDINGS = {
    Standing.HOLDS: "within the limit",
    Standing.LOSES: "loses too much",
    Standing.UNCERTAIN: "may lose too much",
    Standing.THIN: "too few orders to tell",
    Standing.UNTESTED: "untested",
}
HARDLY, HARDLY_SHARE = "hardly predicted", 1 / 3  # Of everyone's accuracy.
_KINDS = {False: "looks only at the cart", True: "also uses the customer's earlier orders"}
_WHY_NONE = {
    Standing.LOSES: "even the longest that was tested loses more than {limit}",
    Standing.UNCERTAIN: "a loss of more than {limit} cannot be ruled out for the longest tested",
    Standing.THIN: "there are too few orders to tell",
    Standing.UNTESTED: "the history is too short for any to remove orders in every test",
}


def written(day: int) -> str:
    date = datetime.date.fromisoformat(iso(day))
    return f"{date.day} {date:%B %Y}"


def worst(measured: Iterable[Measurement]) -> Measurement | None:
    """Among those that tested something, on enough evidence."""
    firm = [one for one in measured if one.removed and one.change and not one.change.is_thin]
    return min(firm, key=loss_first, default=None)


def loss_first(one: Measurement) -> float:
    return one.change.value if one.change else 0.0


def margin(one: Measurement) -> str:
    assert one.change
    return f"\u00b1{100 * (one.change.high - one.change.value):.1f}"


def recommender(config: RetentionConfig, model: str) -> str:
    usual = {COUNTS: "cart only", PERSONAL: "personal"}
    return usual[model] if set(config.models) == set(usual) else model


def title(found: Replayed) -> str:
    if periods := _periods(found.overall):
        return f"Keep orders for {periods}"
    for_some = any(map(_periods, found.kinds.values()))
    return "No retention period is shown to be safe" + " for both kinds of recommender" * for_some


def _periods(verdicts: Mapping[str, SafeWindow]) -> str | None:
    plain, folded = (policy in verdicts and verdicts[policy].days for policy in POLICY_NAMES)
    if folded and (not plain or folded < plain):
        totals = "with totals of the older ones"
        if plain:
            return f"{_days(plain)}, or {_days(folded)} {totals}"
        return f"{_days(folded)}, but only {totals}"
    return _days(plain) if plain else None


def _by_kind(config: RetentionConfig, found: Replayed) -> Iterator[str]:
    """Where both kinds were tried, the title's period is the one that is safe for both."""
    if len(found.kinds) < 2:
        return
    plain, personal = (_periods(found.kinds[uses_past]) for uses_past in _KINDS)
    if plain == personal:
        yield (
            f"All this holds for a recommender that {_KINDS[False]}, and for one that "
            f"{_KINDS[True]}."
        )
        return
    for (uses_past, kind), periods in zip(_KINDS.items(), (plain, personal), strict=True):
        advice = f"keep {periods}" if periods else "no period is shown to be safe"
        losses = []
        for policy, other in found.kinds[not uses_past].items():
            tried = found.where(policy=policy, days=other.days, group=EVERYONE)
            one = worst(m for m in tried if (m.model in found.personal) == uses_past)
            if (
                one
                and other.days
                and other.days < (found.kinds[uses_past][policy].days or math.inf)
                and loss_first(one) < 0
            ):
                kept = _days(other.days) + " and totals" * (policy == AGGREGATE)
                losses.append(f"{_loss(one)} {margin(one)} with {kept}")
        lost = f" It would lose up to {', and '.join(losses)}." * bool(losses)
        unsure = " If you do not know which kind you have, go by the headline." * uses_past
        yield f"If your recommender {kind}: {advice}.{lost}{unsure}"


def cost_of_not_linking(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """From the rows of the summary's `not_linking`."""
    if not rows:
        return []
    least, most = (-end(row["change"] for row in rows) for end in (max, min))
    if all(row["change_high"] >= 0 for row in rows):
        bound = max(-row["change_low"] for row in rows)
        cost = f"no test showed a loss. With chance allowed for, it could be {bound:z.1%}."
    else:
        span = dict.fromkeys(f"{max(end, 0):z.1%}" for end in (least, most))
        cost = (
            f"a recommender that uses a customer's earlier orders loses {' to '.join(span)}, even "
            "with every order kept. One that looks only at the cart loses nothing."
        )
    return [f"If orders are not linked to customers: {cost}"]


def answer(config: RetentionConfig, replay: Replay, found: Replayed) -> list[str]:
    limit, periods = percent(config.tolerance), replay.periods
    tests = f"{counted(len(periods), 'test')} of {_days(config.period_days)}"
    markets = f", in {listed(replay.data.markets, 6)}" if replay.data.markets != ("all",) else ""
    sharing = "customers" if replay.histories[0].by_customer else "orders"
    leads = {
        WINDOW: "If older orders are deleted",
        AGGREGATE: f"If they are first turned into totals of items and item pairs that at least "
        f"{config.min_customers} {sharing} share",
    }
    return [
        *(
            f"{leads[policy]}: {_advice(config, replay, found, policy)}"
            for policy in replay.policies
        ),
        *_by_kind(config, found),
        f"Tested on the orders of {written(periods[0].start)} to {written(periods[-1].end - 1)}"
        f"{markets}, in {tests}. A loss is the share of right product recommendations that is "
        f"given up, against keeping every order. A period is safe if it loses under {limit} in "
        "every test, with chance allowed for.",
        f"Not measured: {_unmeasured(config, replay, found)}",
    ]


def _advice(config: RetentionConfig, replay: Replay, found: Replayed, policy: str) -> str:
    verdict = found.overall[policy]
    if not verdict.days:
        why = _WHY_NONE[verdict.reason].format(limit=percent(config.tolerance))
        tried = (worst(found.where(policy=policy, days=d, group=EVERYONE)) for d in config.days)
        if (longest := [None, *filter(None, tried)][-1]) and loss_first(longest) < 0:
            loss = f"{_loss(longest)} {margin(longest)}{_place(longest, replay)}"
            why += f" (in the worst test, {_days(longest.days or 0)} lost {loss})"
        apart = _markets_apart(replay, found, policy)
        return f"none of the periods tried is shown to be safe, since {why}.{apart}"
    chosen = found.where(policy=policy, days=verdict.days)
    overall = worst(one for one in chosen if one.group == EVERYONE)
    assert overall and overall.change
    cost = f"In the worst test that loses {_loss(overall)}{_place(overall, replay)}"
    if overall.change.value >= 0:
        cost = "That lost nothing in any test"
    lowest = min(one.change.low for one in chosen if one.group == EVERYONE and one.change)
    cost += f". With chance allowed for, the loss could be {-lowest:.1%}." if lowest < 0 else "."
    payers = [
        one
        for group in list(GROUP_NAMES)[1:]
        if (one := worst(m for m in chosen if m.group == group))
        and loss_first(one) < min(overall.change.value, -0.005)
    ]
    parts = [
        f"{GROUP_NAMES[one.group]} lose up to {_loss(one)}{_place(one, replay)}"
        + " (over twice the limit)" * (loss_first(one) < -2 * config.tolerance)
        for one in sorted(payers, key=loss_first)[:2]
    ]
    who = f" Who pays most: {', and '.join(parts)}." if parts else ""
    return f"keep {_days(verdict.days)}. {cost}{who}"


def worth_of_the_list(worth: Sequence[Mapping[str, Any]]) -> list[str]:
    """From the rows of the summary's `product_list`."""
    parts = []
    for days in dict.fromkeys(row["days"] for row in worth):
        ranges = []
        for group, whose in ((EVERYONE, ""), ("new_items", " for new items")):
            if found := [r[group] for r in worth if r["days"] == days and r[group] is not None]:
                ends = dict.fromkeys(f"{end(found):+z.1%}" for end in (min, max))
                ranges.append(f"{' to '.join(ends)}{whose}")
        kept = _days(days) if days else "every order"
        parts += [f"with {kept} kept, by {', and by '.join(ranges)}"] * bool(ranges)
    worth_of = f" It changed the right recommendations: {'; '.join(parts)}." * bool(parts)
    return [f"Every test used the product list, so keep that.{worth_of}"] * bool(worth)


def _markets_apart(replay: Replay, found: Replayed, policy: str) -> str:
    safe = []
    for market in replay.data.markets if len(replay.data.markets) > 1 else ():
        own = [v.days for (m, _, p), v in found.verdicts.items() if (m, p) == (market, policy)]
        if all(own):
            safe.append(f"{_days(max(filter(None, own)))} in {market}")
    return f" Some markets by themselves allow one: {listed(safe, 6)}." if safe else ""


def _unmeasured(config: RetentionConfig, replay: Replay, found: Replayed) -> str:
    parts = []
    if (days := history_days(replay)) < YEAR:
        parts.append(
            f"The history is too short to have seen a whole year ({_days(days)} before the first "
            "test), so the worth of last year's season is unknown."
        )
    elif config.periods * config.period_days < YEAR:
        parts.append("The tests cover only a part of the year, and another season may differ.")
    if untested := _untested(found.overall[WINDOW]):
        parts.append(
            f"Keeping {' or '.join(f'{days:,}' for days in untested)} days removed few orders or "
            "none in at least one test, so it is untested."
        )
    if count := len(replay.small_markets):
        names = listed(replay.small_markets, 3)
        parts.append(f"{names} {'has' if count == 1 else 'have'} too few orders to test.")
    if not replay.histories[0].by_customer:
        parts.append("The data names no customers, so their groups could not be told apart.")
    if found.personal:
        parts.append("Lists for an empty cart, as in an e-mail, depend more on a customer's past.")
    else:
        parts.append(
            "A recommender that uses a customer's earlier orders was not tried, and may lose more."
        )
    return " ".join(
        [
            "sales, other uses of the orders, and what the law requires. The totals may still be "
            "personal data.",
            *parts,
        ]
    )


def warnings(config: RetentionConfig, replay: Replay, found: Replayed) -> list[str]:
    texts = [text for key in found.verdicts for text in _heavy_losses(config, replay, found, *key)]
    if (days := history_days(replay)) < YEAR:
        texts.append(
            f"With {_days(days)} of orders before the first test, the history is too short to have "
            "seen a whole year. Test again when it has."
        )
    if config.periods < 3:
        texts.append("So few tests say little about other months. Use more of them.")
    if not all(one.learns_from_aggregate for one in session_inputs.models_of(config.models)):
        texts.append("A recommender that was tried cannot use totals, so they gain it nothing.")
    if AGGREGATE not in replay.policies:
        return [
            *texts,
            "Totals were not tried, since the data names no customers, and they could hold what "
            "one person bought again and again. Give --customer_column, or --count_orders.",
        ]
    by_customer = replay.histories[0].by_customer
    return texts + aggregate.threshold_warnings(config.min_customers, by_customer)


def purpose(replay: Replay, policy: str, days: int) -> str:
    """Of the command for a verdict."""
    flags = replay.minimize_flags
    return (
        f"To keep {_days(days)}, with older orders {POLICY_NAMES[policy]}, run the command below."
        + " It drops the orders of all other markets." * ("market" in flags)
        + f" Put your value in place of {HIDDEN}." * (HIDDEN in str(flags.get("keep")))
        + " For each later export, give only --data and --out."
    )


def _heavy_losses(
    config: RetentionConfig, replay: Replay, found: Replayed, market: str, model: str, policy: str
) -> Iterable[str]:
    """A group that only shares in everyone's heavy loss is not named."""
    own, limit, parts = found.where(market=market, model=model, policy=policy), config.tolerance, []

    def is_heavy(group: str, days: int) -> Measurement | None:
        one, overall = (
            worst(m for m in own if (m.group, m.days) == (g, days)) for g in (group, EVERYONE)
        )
        shared = loss_first(overall) if overall and group != EVERYONE else 0
        line = shared - limit if shared < -2 * limit else -2 * limit
        return one if one and loss_first(one) < line else None

    for group, name in GROUP_NAMES.items():
        heavy = filter(None, (is_heavy(group, days) for days in config.days))
        if losses := [f"{_loss(one)} with {_days(one.days or 0)}" for one in heavy]:
            parts.append(f"{name}, up to {', '.join(losses)}")
    if parts:
        where = f" in {market}" * (len(replay.histories) > 1)
        where += f" ({recommender(config, model)})" * (len(config.models) > 1)
        yield (
            f"If older orders are {POLICY_NAMES[policy]}, these lose over twice the limit{where}: "
            f"{'; '.join(parts)}."
        )


def notes(config: RetentionConfig, replay: Replay) -> list[str]:
    models = [getattr(model, "name", model) for model in config.models]
    most = f", and at most {_days(config.fold_days)}" * bool(config.fold_days)
    opted_out = sum(int(history.opted_out.sum()) for history in replay.histories)
    return [
        "Each test goes back to its first day, and builds a recommender from only what the policy "
        "would have kept on that day. For each item of each later order in the test, it "
        f"recommends {config.k} products from the items before it, and is right if that item is "
        "among them. Losses are relative: from 20 right in 100 to 19 is a loss of 5%.",
        "The recommended period is the shortest that is safe, and above which no longer one fails. "
        "Ranges are 90% intervals, so each lower end holds with 95% confidence. They allow for "
        "which customers happened to order, and for the luck of building a recommender. With "
        f"fewer than {FEWEST} customers or right recommendations, a figure is left out.",
        "Rarely sold items are the less-sold half before a test. New items were first sold in the "
        f"{_days(config.period_days)} before it, or during it. Returning customers had an order of "
        "two or more items before it. A small group's worst test is partly chance. A group "
        f"is {HARDLY} if, even with every order kept, its share of right recommendations is under "
        "a third of everyone's, and they are too few to show a loss.",
        *[
            "The personal recommender knew each customer's kept orders from before the test's "
            "first day. Without them it is the cart-only one, which gives the cost of not linking. "
            "A small part of that cost may be its closer watch on recent sales, which needs no "
            "link."
        ]
        * (PERSONAL in config.models),
        *[
            f"Where a test had over {config.most_predictions:,} items to predict, so many were "
            "drawn at random, and the same ones for every policy. The ranges allow for that."
        ]
        * any(
            len(h.sample(p)) == config.most_predictions
            for h in replay.histories
            for p in replay.periods
        ),
        f"The totals, which the manual calls the aggregate, were built from stretches as long as "
        f"the period that is kept{most}. They hold no customer, "
        f"order or time. {' '.join(aggregate.LIMITS)}",
        *[
            f"The {opted_out:,} orders of customers who opted out were kept by no policy, not even "
            "by that of keeping every order. Those customers still count in the tests."
        ]
        * bool(config.opt_out),
        *[
            "The product list was as it stood on each day of a test. A product joined it on its "
            "launch date, or else on the day after its first sale."
        ]
        * bool(replay.data.products),
        f"The answer holds for the recommenders that were tried: {listed(models)}.",  # type: ignore[arg-type]
    ]


def _untested(verdict: SafeWindow) -> Sequence[int]:
    return [days for days, state in verdict.standings.items() if state == Standing.UNTESTED]


def _days(count: int) -> str:
    return counted(count, "day")


def _loss(one: Measurement) -> str:
    return f"{-loss_first(one):.1%}"


def _place(one: Measurement, replay: Replay) -> str:
    return f" in {one.market}" * (len(replay.histories) > 1)
