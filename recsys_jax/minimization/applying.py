"""Gives every row one fate: it is kept, folded, or dropped for a reason that is counted."""

import collections
import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets.calendar_days import day_of_iso, days_of, iso
from recsys_jax.datasets.session_data import market_key, match_markets
from recsys_jax.errors import InputError, listed
from recsys_jax.minimization import cut_off, folding, overlap, previous
from recsys_jax.minimization.config import MinimizeConfig
from recsys_jax.minimization.ledger import Ledger, joined
from recsys_jax.readers import customers
from recsys_jax.readers.cells import as_text_or_empty, flags
from recsys_jax.readers.ids import MISSING
from recsys_jax.readers.kept_folder import KeptFolder, Reading
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.serving import aggregate

FORGOTTEN, EXPIRED, UNDATED = "forgotten", "expired", "undated"
OTHER_MARKET, BLANK = "in another market", "blank, or the header again"
SKIPPED, REPLACED = "skipped: before the last cut-off", "kept last time, and in the export again"
_LONGEST_PAUSE = 7  # Days between two exports that need no warning.


@dataclasses.dataclass(eq=False)
class Applied:
    """Nothing in it but `unmatched_ids` names a customer or an order that is not kept."""

    config: MinimizeConfig
    kept: pa.Table
    aggregate: pa.Table | None
    reading: Reading
    is_parquet: bool
    counts: dict[str, Any]  # for the receipt
    warnings: list[str]
    unmatched_ids: str


def apply(config: MinimizeConfig, source: Any, options: ReadOptions) -> Applied:
    """`source` is the new export, or None if the last run's rows are all there is."""
    last = previous.folder_of(config)
    config, warnings = previous.completed(config, last)
    if last and source is not None:
        warnings += previous.lapsed_filters(config, options, last)
    forget = None
    if config.forget is not None:
        forget = customers.read_list(config.forget, "--forget", options.encoding)
    ledgers, reading, reasons = _read(source, options, last, warnings)
    if forget is not None and "customer" not in reading.columns:
        raise InputError("--forget needs the customers' column. Name it with --customer_column.")
    earlier = last.aggregate() if last and config.aggregate else None
    markets = _markets(config, ledgers, earlier, warnings)

    dropped, pieces, times, completed = collections.Counter[str](), [], [], 0
    for ledger, own in reasons.items():
        nobody = np.zeros(len(ledger.rows), bool)
        forgotten = forget.holds(ledger.customer, ledger.customer_ids) if forget else nobody
        wanted = [market_key(name) in markets for name in ledger.markets]
        why = {BLANK: ledger.blank(), FORGOTTEN: forgotten} | own
        why[OTHER_MARKET] = ~np.array([*wanted, True])[ledger.market]
        why |= ledger.failures()
        why[UNDATED] = np.isnan(ledger.time) & (config.undated == "drop")
        stays = ~nobody
        for reason, rows in why.items():
            dropped[reason] += int(np.count_nonzero(stays & rows))
            stays &= ~rows
        piece, changed = ledger.only(stays, forgotten)
        pieces.append(piece)
        times.append(ledger.time[stays])
        completed += changed
    whole = _together(pieces, np.concatenate(times), reading, dropped)

    # An order is as old as its last row, so no part of a folded one can come in a later export.
    ends = np.full(whole.order.max() + 2, np.nan)
    np.fmax.at(ends, whole.order, days_of(whole.time))
    last_cut = day_of_iso(last.receipt["cut_off"]) if last else None
    cut = cut_off.choose(ends[~np.isnan(ends)], config.keep_days or 0, config.as_of, last_cut)
    expired = ends[whole.order] < cut.day
    kept, gone = whole.rows.filter(~expired), int(np.count_nonzero(ends < cut.day))
    dropped[EXPIRED] = 0 if config.aggregate else int(expired.sum())
    counts: dict[str, Any] = {
        "as_of": iso(cut.as_of),
        "cut_off": iso(cut.day),
        "rows": {
            "in_the_export": len(ledgers[-1].rows) if source is not None else 0,
            "kept_last_time": len(ledgers[0].rows) if last else 0,
            "kept": len(kept),
            "folded": int(np.count_nonzero(expired)) if config.aggregate else 0,
            "dropped": int(dropped.total()),
        },
        "dropped_rows": {reason: int(rows) for reason, rows in dropped.items() if rows},
        "kept_rows": {
            "undated": int(np.count_nonzero(np.isnan(whole.time))),
            "older_than_the_cut_off": int(np.sum(~expired & (days_of(whole.time) < cut.day))),
            "completed_from_a_dropped_row": completed,
        },
        "orders": {
            "kept": len(ends) - 1 - gone,
            "folded": gone if config.aggregate else 0,
            "dropped_as_expired": 0 if config.aggregate else gone,
        },
    }
    warnings += cut.warnings
    unmatched = ""
    if forget is not None:
        ids = pa.concat_arrays([ledger.customer_ids for ledger in ledgers])
        counts["forget"] = {"listed": len(forget.ids), "match_nobody": len(forget.unmatched(ids))}
        warnings += [*forget.warnings(ids), *_mentions(forget, kept)]
        unmatched = forget.unmatched_text(ids)
    folded = None
    if config.aggregate:
        if earlier is not None:
            earlier = aggregate.in_markets(earlier, markets)
        folded, counts["aggregate"] = _fold(config, whole, expired, earlier, last)
    is_parquet = last.is_parquet if last else ledgers[0].is_parquet
    return Applied(config, kept, folded, reading, is_parquet, counts, warnings, unmatched)


def _read(
    source: Any, options: ReadOptions, last: KeptFolder | None, warnings: list[str]
) -> tuple[list[Ledger], Reading, dict[Ledger, dict[str, np.ndarray]]]:
    """The last run's ledger and the export's, and the rows of each that the other covers."""
    label = "the rows kept last time"
    if last and source is None:
        if options.keep:
            raise InputError("--keep applies to a new export alone. Give --data, or drop --keep.")
        old = Ledger.of_rows(last.rows(), last.reading, label)
        return [old], last.reading, {old: {}}
    export = Ledger.of_export(source, options)
    warnings += export.tables.account.warnings
    if not last:
        return [export], export.reading, {export: {}}
    reading, rows = previous.shared_reading(export, last), last.rows()
    same_columns = joined([rows, export.rows.slice(0, 0)], "The export and the last run's rows")
    old = Ledger.of_rows(same_columns, reading, label)
    if np.count_nonzero(old.has_id) < np.count_nonzero(
        Ledger.of_rows(rows, last.reading, label).has_id
    ):
        raise InputError(
            "The orders' ids are in another column than in the last run, so they cannot be "
            "matched. Export the same columns, and give the same --session_column."
        )
    found = overlap.match(export, old, day_of_iso(last.receipt["cut_off"]))
    warnings += found.warnings
    until, since = np.nanmax(days_of(old.time)), np.nanmin(days_of(export.time))
    if since - until > _LONGEST_PAUSE:
        warnings.append(
            f"The last run's orders end on {iso(until)}, and this export begins on {iso(since)}. "
            "If there were orders between, run again with an export that has them: once the "
            "cut-off has passed them, they are skipped."
        )
    return (
        [old, export],
        reading,
        {old: {REPLACED: found.replaced}, export: {SKIPPED: found.skipped}},
    )


def _markets(
    config: MinimizeConfig, ledgers: list[Ledger], earlier: pa.Table | None, warnings: list[str]
) -> set[str]:
    """The keys of those to keep."""
    folded = [] if earlier is None else aggregate.markets_of(earlier)
    known = list(dict.fromkeys([*(name for one in ledgers for name in one.markets), *folded]))
    chosen = set(map(market_key, match_markets(config.market, known) or known))
    if lost := [name for name in folded if market_key(name) not in chosen]:
        warnings.append(f"--market leaves out the last run's aggregate of {listed(lost)}.")
    return chosen


def _together(
    pieces: list[pa.Table], times: np.ndarray, reading: Reading, dropped: collections.Counter[str]
) -> Ledger:
    """The rows that are left, read as every later command will read them."""
    if np.isnan(times).all():
        reasons = "; ".join(f"{reason}: {rows:,}" for reason, rows in dropped.items() if rows)
        raise InputError(f"No dated row is left ({reasons}). Check --market, --keep and --forget.")
    rows = joined(pieces, "The export and the last run's rows")
    whole = Ledger.of_rows(rows, reading, "the rows to keep or fold")
    if moved := np.count_nonzero(~np.isnan(times) & (whole.time != times)):
        raise InputError(
            f"The dates of {moved:,} rows would be read otherwise once the rows stand in one "
            "file, so nothing is written. Give every row its date, as 2024-03-31 14:05:00."
        )
    return whole


def _fold(
    config: MinimizeConfig,
    whole: Ledger,
    expired: np.ndarray,
    earlier: pa.Table | None,
    last: KeptFolder | None,
) -> tuple[pa.Table, dict[str, Any]]:
    before = last.receipt["aggregate"]["threshold_counts"] if last and earlier is not None else None
    by_customer = bool(len(whole.customer_ids)) or before == "customers"
    arrays = whole.events.arrays
    events = int(np.count_nonzero(expired[arrays["record"]] & (arrays["item"] != MISSING)))
    unnamed = np.setdiff1d(whole.order[expired], whole.order[whole.customer != MISSING])
    rows = folding.fold(whole, expired, earlier, config.min_customers, by_customer)
    had, has = (0 if t is None else pc.sum(t["events"]).as_py() or 0 for t in (earlier, rows))
    return rows, {
        "threshold_counts": "customers" if by_customer and before != "orders" else "orders",
        "items": rows["later_item"].null_count,
        "pairs": rows["events"].null_count,
        "events_added": has - had,
        "events_below_the_threshold": events - (has - had),
        "folded_orders_without_a_customer": len(unnamed) if by_customer else None,
    }


def _mentions(forget: customers.CustomerList, kept: pa.Table) -> list[str]:
    """Ids are matched in the customers' column alone, and another may hold them too."""
    found = []
    for name, column in zip(kept.column_names, kept.columns, strict=True):
        cells = customers.spelt_alike(pc.unique(as_text_or_empty(column.combine_chunks())))
        if count := np.count_nonzero(flags(pc.is_in(forget.ids, cells))):
            found.append(
                f"{count:,} of the listed ids also stand in the column {name!r} of rows that are "
                "kept. If that column names customers, those rows still name them: choose it with "
                "--customer_column, or leave it out of the export."
            )
    return found
