"""Folds the orders that are due into the aggregate of each market."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets import aggregate
from recsys_jax.datasets.aggregate import Aggregate, Orders
from recsys_jax.datasets.checks import sorted_by_id
from recsys_jax.datasets.session_data import NOBODY, market_key
from recsys_jax.datasets.sessions import Sessions
from recsys_jax.datasets.vocabulary import Vocabulary
from recsys_jax.errors import InputError
from recsys_jax.minimization.order_rows import OrderRows
from recsys_jax.minimization.policy import MinimizeConfig
from recsys_jax.minimization.state import FOLDED, FOLDED_SHUFFLED, NOT_FOLDED
from recsys_jax.readers.grouping import group_starts, lengths_of, order_within, stable_order
from recsys_jax.readers.ids import MISSING
from recsys_jax.readers.kept_folder import Reading


class Counts(NamedTuple):
    """The rows of the folder's two files of counts."""

    total: pa.Table
    # The part of it that orders which are still kept gave. They must count only once, and their
    # share cannot be worked out after a part of their stretch is gone.
    overlap: pa.Table
    threshold_counts: str | None = None  # "customers" or "orders"


class Candidates(NamedTuple):
    """An entry for each row."""

    order: np.ndarray  # `MISSING` for a row that is dropped
    day: np.ndarray  # of the order
    folded: np.ndarray  # as in `FolderState.folded`


def fold(
    config: MinimizeConfig,
    rows: OrderRows,
    reading: Reading,
    candidates: Candidates,
    cut_off: int,
    earlier: Counts,
) -> tuple[Counts, np.ndarray, dict[str, Any]]:
    """The new counts, how each row is folded now, and figures for the receipt."""
    by_customer = bool(len(rows.ids["customer"])) or earlier.threshold_counts == "customers"
    if not by_customer and not config.count_orders:
        raise InputError(
            "The data names no customers, so the aggregate could hold what one person bought "
            "again and again. Name their column with --customer_column, or allow that with "
            "--count_orders."
        )
    orders, first = _sales(rows, reading, candidates, by_customer)
    vocabulary = aggregate.widened(Vocabulary(rows.ids["item"]), earlier.total)
    markets = rows.ids["market"].to_pylist()
    names = {market_key(name): name for name in (*markets, *aggregate.markets_of(earlier.total))}
    code_of = {market_key(name): code for code, name in enumerate(markets)}
    stretch = aggregate.stretch_days(config.keep_days or 0, config.fold_days, config.min_customers)
    before, totals, overlaps = candidates.folded[first], {}, {}
    marks = before.copy()
    for key, name in names.items():
        places = np.flatnonzero(rows.market[first] == code_of.get(key, len(markets)))
        own, waiting = orders.take(places), before[places] == NOT_FOLDED
        unordered = reading.shuffled | sorted_by_id(own.sessions, vocabulary.ids)
        unordered = np.where(waiting, unordered, before[places] == FOLDED_SHUFFLED)
        own = own.shuffled(unordered, vocabulary.ids)
        total, overlap = (
            Aggregate.from_rows(aggregate.in_markets(table, [name]), vocabulary)
            for table in (earlier.total, earlier.overlap)
        )
        due = aggregate.fold(
            total, own.take(np.flatnonzero(waiting)), cut_off, stretch, config.min_customers
        )
        still_kept = own.take(np.flatnonzero(~waiting & (own.days >= cut_off)))
        totals[name] = due.total
        overlaps[name] = aggregate.summed([overlap.part_of(still_kept), due.of_kept])
        marks[places[waiting]] = due.folded * np.where(unordered[waiting], FOLDED_SHUFFLED, FOLDED)
    counts = Counts(
        aggregate.as_rows(totals, vocabulary),
        aggregate.as_rows(overlaps, vocabulary),
        "customers" if by_customer and earlier.threshold_counts != "orders" else "orders",
    )
    now = marks != before
    had, has = (pc.sum(one.total["events"]).as_py() or 0 for one in (earlier, counts))
    figures = {
        "threshold_counts": counts.threshold_counts,
        "items": counts.total["later_item"].null_count,
        "pairs": counts.total["events"].null_count,
        "events_added": has - had,
        "events_below_the_threshold": int(orders.sessions.lengths[now].sum()) - (has - had),
        "folded_orders_without_a_customer": int(np.sum(now & (orders.buyers == NOBODY))),
        "orders_folded_in_random_order": int(np.sum(now & (marks == FOLDED_SHUFFLED))),
        "orders_both_folded_and_kept": int(np.sum((marks > 0) & (orders.days >= cut_off))),
    }
    by_order = np.zeros(candidates.order.max(initial=0) + 2, np.int8)
    by_order[candidates.order[first]] = marks
    return counts, np.maximum(candidates.folded, by_order[candidates.order]), figures


def _sales(
    rows: OrderRows, reading: Reading, candidates: Candidates, by_customer: bool
) -> tuple[Orders, np.ndarray]:
    """The orders in which something was sold, and a row of each."""
    events = np.flatnonzero(rows.sold & (candidates.order[rows.row] != MISSING))
    events = events[stable_order(candidates.order[rows.row[events]])]
    starts = group_starts(candidates.order[rows.row[events]])
    if len(events) and not reading.position_first:  # Two exports may each have given some rows.
        events = events[order_within(starts, np.nan_to_num(rows.time[rows.row[events]]))]
    row = rows.row[events]
    first = row[starts]
    if by_customer:
        buyers = np.maximum.reduceat(rows.customer[row], starts)
    else:  # Rows without an id may all be of one order.
        apart = (rows.session[first] != MISSING) | ("session" not in reading.columns)
        buyers = np.where(apart, np.arange(len(first)), NOBODY)
    sessions = Sessions.from_lengths(rows.item[events], lengths_of(starts, len(events)))
    return Orders(sessions, buyers, candidates.day[first]), first
