"""Gives every row one fate: it is kept, it is folded, or it is dropped for a counted reason."""

import collections
import dataclasses
import json
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_jax.datasets import aggregate, calendar_days
from recsys_jax.datasets.calendar_days import DAY, YEAR, day_of_iso, days_of, iso
from recsys_jax.datasets.session_data import ALL_MARKETS, market_key, match_markets
from recsys_jax.errors import InputError, listed
from recsys_jax.minimization import cut_off, folding, forgetting, order_rows, overlap
from recsys_jax.minimization.cut_off import CutOff
from recsys_jax.minimization.folding import Candidates, Counts
from recsys_jax.minimization.order_rows import Export, OrderRows
from recsys_jax.minimization.overlap import greatest
from recsys_jax.minimization.policy import Conditions, MinimizeConfig
from recsys_jax.minimization.state import FolderState, is_on_time, keyed_hashes
from recsys_jax.readers import kept_folder
from recsys_jax.readers.conditions import FAILS
from recsys_jax.readers.ids import MISSING
from recsys_jax.readers.kept_folder import KeptFolder, Reading

FORGOTTEN, EXPIRED, UNDATED = "forgotten", "expired", "undated"
OTHER_MARKET, BLANK = "in another market", "blank, or the header again"
SKIPPED, REPLACED = "skipped: before the last cut-off", "kept last time, and in the export again"
DUPLICATE, EXPIRED_BEFORE = "also in a later file", "skipped: undated, and expired before"
_MANY_ROWS = 30  # Fewer may all be left out on a quiet day.


@dataclasses.dataclass(frozen=True, eq=False)
class Applied:
    """The folder's next contents. Only `forgotten` can name someone who is not kept."""

    config: MinimizeConfig
    kept: pa.Table
    reading: Reading
    is_parquet: bool
    counts: Counts | None
    state: FolderState
    figures: dict[str, Any]  # for the receipt
    warnings: list[str]
    forgotten: forgetting.Forgetting


def apply(
    config: MinimizeConfig,
    conditions: Conditions,
    export: Export | None,
    last: KeptFolder | None,
    state: FolderState,
) -> Applied:
    """There is an export, or a folder to go on from, or both."""
    return _Fates(config, export, last, state).settle(conditions)


class _Fates:
    """The folder's rows and then the export's. Every array has an entry for each."""

    def __init__(
        self,
        config: MinimizeConfig,
        export: Export | None,
        last: KeptFolder | None,
        state: FolderState,
    ) -> None:
        self.config, self.export, self.last, self.state = config, export, last, state
        parts = [order_rows.stored_rows(last, export)] if last else []
        self.orders = OrderRows.together(parts + ([export.orders] if export else []))
        newest, oldest = export or last, last or export
        assert newest and oldest
        self.reading, self.is_parquet = newest.reading, oldest.is_parquet
        self.stored = len(last.rows) if last else 0
        self.old = np.arange(len(self.orders.rows)) < self.stored
        self.stays = np.ones(len(self.old), bool)
        self.dropped = collections.Counter[str]()
        self.warnings = list(export.warnings) if export else []
        self.before, self.counts = None, Counts(aggregate.no_rows(), aggregate.no_rows())
        if last:
            self.before = CutOff(
                day_of_iso(last.receipt["cut_off"]), day_of_iso(last.receipt["as_of"])
            )
        if last and config.aggregate and last.receipt["policy"]["aggregate"]:
            shared = last.parquet(kept_folder.OVERLAP)
            self.counts = Counts(
                last.parquet(kept_folder.AGGREGATE),
                aggregate.no_rows() if shared is None else shared,
                last.receipt["aggregate"]["threshold_counts"],
            )
        elif config.aggregate:  # Whatever has expired can still be folded, if an export has it.
            self.state = dataclasses.replace(state, totals={}, totals_from=None, folded="")

    def settle(self, conditions: Conditions) -> Applied:
        orders = self.orders
        for text in self.warnings:  # Such ids would merge orders, and hide the forgotten.
            if "1.23457E+12" in text:
                self.config.require_confirmation(text)
        self._take_odd_dates_for_none()
        self.drop(BLANK, orders.blank())
        forgotten = forgetting.forget(self.config, orders, self.reading, self.state)
        self.drop(FORGOTTEN, forgotten.rows)
        found = self._choose_rows(conditions)
        key = overlap.split_by_day(orders, found.key, self.stays, self.config.keep_days or 0)
        # Each refund expires by itself, and so does each row without an id, however alike.
        loose = len(self.old) + np.arange(len(self.old))
        order = np.where((orders.session == MISSING) | orders.refund, loose, key)
        late = self._skip_what_has_expired(order, found)
        cut, days, first_seen = self._date(order, key)
        expired, kept = self.stays & (days < cut.day), self.stays & (days >= cut.day)
        table, completed = orders.only(kept, forgotten.rows, self.reading)
        self._check_dates(table, orders.time[kept])

        folded, counts = np.zeros(len(self.old), np.int8), None
        figures: dict[str, Any] = {"forgotten_customers": len(forgotten.people), **forgotten.counts}
        if self.config.aggregate:
            folded[: len(self.state.folded)] = list(map(int, self.state.folded))
            candidates = Candidates(
                np.where(self.stays, order, MISSING), days, greatest(key, folded)
            )
            counts, folded, figures["aggregate"] = folding.fold(
                self.config, orders, self.reading, candidates, cut.day, self.counts
            )
        figures = self._figures(cut, order, kept, expired & (folded > 0)) | figures
        figures["orders"] |= late | {"shortened": found.shortened}
        figures["kept_rows"]["completed_from_a_dropped_row"] = completed
        undated = np.flatnonzero(np.isnan(orders.time[kept]))
        state = dataclasses.replace(
            self._remembering(order, expired, days),
            forgotten=forgotten.people,
            folded="".join(map(str, folded[kept].tolist())),
            first_seen=dict(
                zip(map(str, undated), first_seen[kept][undated].tolist(), strict=True)
            ),
        )
        warnings = [*self.warnings, *cut.warnings, *forgotten.mentions(table)]
        return Applied(
            self.config,
            table,
            self.reading,
            self.is_parquet,
            counts,
            state,
            figures,
            warnings,
            forgotten,
        )

    def _choose_rows(self, conditions: Conditions) -> overlap.Overlap:
        """An export's row replaces its earlier version even if it is then left out itself, as that
        of a cancelled order may be. One that fails a condition on the time is as if it were absent.
        """
        failures = {}
        if self.export:
            self.drop(DUPLICATE, self.of_export(self.export.duplicates))
            failures = {one: self.of_export(rows) for one, rows in self.export.failures.items()}
        on_time = [
            c for c in failures if is_on_time(c, self.reading, self.orders.rows.column_names)
        ]
        self.state = dataclasses.replace(self.state, conditions=conditions.to_store(on_time))
        for one in on_time:
            self.drop(f"{FAILS}{one.without_values()}", failures.pop(one))
        sides = self.stays & self.old, self.stays & ~self.old
        found = overlap.match(self.config, self.orders, self.reading, *sides)
        self.drop(REPLACED, found.replaced)
        offered = self.stays & ~self.old
        self._drop_other_markets()
        for one, rows in failures.items():
            lost = found.replaced & np.isin(found.key, found.key[rows & self.stays])
            if one in conditions.added and lost.any():
                self.config.require_confirmation(
                    f"The new --keep on {one.column!r} would delete rows that the folder has kept."
                )
            self.drop(f"{FAILS}{one.without_values()}", rows)
        self._drop_undated()
        self._require_rows(offered)
        return found

    def _figures(
        self, cut: CutOff, order: np.ndarray, kept: np.ndarray, folded: np.ndarray
    ) -> dict[str, Any]:
        orders, gone = self.orders, self.stays & ~kept & ~folded
        dropped = +(self.dropped + collections.Counter({EXPIRED: int(gone.sum())}))
        sales = ~orders.refund & (orders.order != MISSING)
        fates = {"kept": kept, "folded": folded, "dropped_as_expired": gone}
        return {
            "as_of": iso(cut.as_of),
            "cut_off": iso(cut.day),
            "rows": {
                "in_the_export": len(self.old) - self.stored,
                "kept_last_time": self.stored,
                "kept": int(kept.sum()),
                "folded": int(folded.sum()),
                "dropped": dropped.total(),
            },
            "dropped_rows": dict(dropped),
            "kept_rows": {
                "undated": int(np.sum(kept & np.isnan(orders.time))),
                "refunds": int(np.sum(kept & orders.refund)),
                "older_than_the_cut_off": int(np.sum(kept & (orders.time < cut.day * DAY))),
            },
            "orders": {
                fate: len(pa.array(order[rows & sales]).unique()) for fate, rows in fates.items()
            },
        }

    def _remembering(self, order: np.ndarray, expired: np.ndarray, days: np.ndarray) -> FolderState:
        """With what tells the orders that expire now from those of a later export."""
        state, totals = self.state, overlap.Totals.of(self.orders, order, expired)
        seen = collections.Counter(state.totals)
        seen.update(dict(zip(totals.names, totals.counts.tolist(), strict=True)))
        undated = self._hashes(expired & np.isnan(self.orders.time))
        first_day = state.first_day if self.last else int(days[self.stays].max())
        return dataclasses.replace(
            state,
            totals=dict(sorted(seen.items())),
            expired_undated=sorted({*state.expired_undated, *undated}),
            first_day=first_day and int(days[self.stays].min(initial=first_day)),
        )

    def drop(self, reason: str, rows: np.ndarray) -> None:
        self.dropped[reason] += int(np.count_nonzero(self.stays & rows))
        self.stays = self.stays & ~rows

    def of_export(self, rows: np.ndarray) -> np.ndarray:
        return np.append(np.zeros(self.stored, bool), rows)

    def _take_odd_dates_for_none(self) -> None:
        """Those years before all others, and those that an earlier run did not believe."""
        time = self.orders.time
        time[list(map(int, self.state.first_seen))] = np.nan
        if len(days := days_of(time[~np.isnan(time)])):
            time[time < calendar_days.first_regular_day(days) * DAY] = np.nan

    def _drop_other_markets(self) -> None:
        config, names = self.config, self.orders.ids["market"].to_pylist()
        folded = aggregate.markets_of(self.counts.total)
        stored = self.last.receipt["policy"]["market"] if self.last else []
        if not config.market or ALL_MARKETS in map(market_key, config.market):
            self.config = dataclasses.replace(config, market=())
            return
        if market_key(", ".join(stored)) in map(market_key, names):  # A list flag split one name.
            stored = []
        chosen = match_markets(config.market, list(dict.fromkeys([*stored, *folded, *names])))
        wanted = set(map(market_key, chosen))
        other = ~np.array([*(market_key(name) in wanted for name in names), True])[
            self.orders.market
        ]
        held = [names[code] for code in np.unique(self.orders.market[other & self.old])]
        if lost := [
            name for name in dict.fromkeys(held + folded) if market_key(name) not in wanted
        ]:
            config.require_confirmation(
                f"--market would delete what the folder holds of {listed(lost)}, for good."
            )
        self.drop(OTHER_MARKET, other)
        self.config = dataclasses.replace(config, market=chosen)
        total, shared = (aggregate.in_markets(rows, chosen) for rows in self.counts[:2])
        self.counts = self.counts._replace(total=total, overlap=shared)
        totals = {k: n for k, n in self.state.totals.items() if k.split(" ", 2)[2] in wanted}
        self.state = dataclasses.replace(self.state, totals=totals)

    def _drop_undated(self) -> None:
        undated = self.stays & np.isnan(self.orders.time)
        if self.config.undated == "drop":
            if self.state.first_seen or (undated & self.old).any():
                self.config.require_confirmation("--undated=drop would delete rows that are kept.")
            self.drop(UNDATED, undated)
        if known := set(self.state.expired_undated):
            odd = self.stays & ~self.old & ~(self.orders.time < (calendar_days.today() + 2) * DAY)
            odd[np.flatnonzero(odd)] = [one in known for one in self._hashes(odd)]
            self.drop(EXPIRED_BEFORE, odd)

    def _hashes(self, chosen: np.ndarray) -> list[str]:
        """Of each row's order id, or else of all that it says."""
        orders, rows = self.orders, np.flatnonzero(chosen)
        codes = orders.session[rows]
        ids = orders.ids["session"].take(pa.array(codes, mask=codes == MISSING)).to_pylist()
        markets = [*map(market_key, orders.ids["market"].to_pylist()), ""]
        texts = [
            json.dumps([markets[orders.market[row]], bool(orders.refund[row]), one])
            if one
            else repr(list(filter(None, cells)))
            for row, one, cells in zip(rows, ids, orders.texts(rows), strict=True)
        ]
        return keyed_hashes(texts, self.state.key)

    def _require_rows(self, offered: np.ndarray) -> None:
        newer = offered & (self.orders.time >= (self.before.as_of * DAY if self.before else np.inf))
        offered = newer if newer.sum() >= _MANY_ROWS else offered
        if not (self.stays & offered & ~np.isnan(self.orders.time)).any():
            reasons = "; ".join(f"{reason}: {rows:,}" for reason, rows in (+self.dropped).items())
            problem = f"No new, dated row is left ({reasons}). Check --market and --keep."
            if not self.last:
                raise InputError(problem)
            if offered.sum() >= _MANY_ROWS:
                self.config.require_confirmation(problem)

    def _skip_what_has_expired(self, order: np.ndarray, found: overlap.Overlap) -> dict[str, int]:
        """Drops the export's rows from before the last cut-off, which have had their turn.

        Only on a day of which nothing was seen is every order sure to be new, and those go on.
        """
        early = self.stays & ~self.old & ~found.in_its_place
        early &= self.orders.time < (self.before.day * DAY if self.before else -np.inf)
        totals = overlap.Totals.of(self.orders, order, early)
        unseen, new_day = totals.beyond(self.state.totals, self.state.totals_from)
        new_day[
            totals.of_row[(totals.of_row >= 0) & np.isin(self.orders.market, found.moved_to)]
        ] = False
        self.drop(SKIPPED, early & ~np.append(new_day, False)[totals.of_row])
        return {"never_seen": int(unseen[~new_day].sum()), "late": int(unseen[new_day].sum())}

    def _date(self, order: np.ndarray, key: np.ndarray) -> tuple[CutOff, np.ndarray, np.ndarray]:
        """The cut-off, the day of each row's order, and the day on which the row was first seen.

        An order is as old as its last row, so no part of an expired one can come later.
        """
        config, time = self.config, self.orders.time
        dated = self.stays & ~np.isnan(time)
        days = greatest(order, np.where(dated, days_of(time), -np.inf))
        one_each = np.flatnonzero(dated)[np.unique(key[dated], return_index=True)[1]]
        known = greatest(key, np.where(self.old, np.nan_to_num(days_of(time), nan=np.inf), -np.inf))
        cut = cut_off.choose(config, days[one_each], (days > known)[one_each], self.before)
        time[days_of(time) > max(cut.as_of + YEAR, calendar_days.today() + 1)] = np.nan
        first_seen = np.full(len(time), cut.as_of - 1)
        first_seen[list(map(int, self.state.first_seen))] = list(self.state.first_seen.values())
        first_seen = -greatest(key, -first_seen)
        days = np.where(np.isnan(time), first_seen, days_of(time))
        days = greatest(order, np.where(self.stays, days, -(2**40)).astype(np.int64))
        if self.last and (config.keep_days or 0) < (
            longer := self.last.receipt["policy"]["keep_days"]
        ):
            held = np.isin(key, key[self.old]) & self.stays
            if (held & (days < cut.day) & (days >= cut.as_of - longer)).any():
                config.require_confirmation(
                    f"The folder keeps {longer:,} days, so --keep_days={config.keep_days} would "
                    "delete some of its rows early."
                )
        return cut, days, first_seen

    def _check_dates(self, kept: pa.Table, times: np.ndarray) -> None:
        """The rows must read back as they were read, since the export may then be deleted."""
        again = OrderRows.as_kept(kept, self.reading, "the rows to keep").time
        if moved := np.count_nonzero(~np.isnan(times) & (again != times)):
            raise InputError(
                f"The dates of {moved:,} rows would be read otherwise once the rows stand in one "
                "file, so nothing is written. Give every row its date, as 2024-03-31 14:05:00."
            )
