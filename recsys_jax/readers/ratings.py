"""Rows to ratings: one for each pair of a user and an item, all on one scale."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets.ratings import RatingData
from recsys_jax.datasets.vocabulary import Vocabulary
from recsys_jax.errors import InputError, listed
from recsys_jax.readers.cells import AMBIGUOUS_COMMA, as_numbers, as_text_or_empty, flags
from recsys_jax.readers.conditions import Condition, Test
from recsys_jax.readers.ids import MISSING, IdColumn, renumbered
from recsys_jax.readers.rows import Account, Rows, Tables, empty, read_rows
from recsys_jax.readers.times import DATE_ORDER_CURE, TimeColumn

REPEATED = "rated again later"
_FEWEST_RATINGS, _STRAY_SHARE = 20, 0.01


def read_ratings(tables: Tables, keep_repeats: bool = False) -> RatingData:
    name, label, account = tables.name, tables.label, tables.account
    conditions = [Condition.parse(text) for text in tables.options.keep]
    # What a date means is known only at the end of the file.
    late = [Test(one, tables.options.date_order) for one in conditions if one.needs_dates]
    ids = {role: IdColumn(label, items=role == "item") for role in ("user", "item")}
    batches, times = [], []
    for rows in read_rows(tables, [condition.column for condition in conditions]):
        for condition in (one for one in conditions if not one.needs_dates):
            rows = _kept(rows, condition.holds(rows), condition.reason, account)
        for role in ids:
            rows = _kept(rows, rows.filled(role), empty(role), account)
        if len(rows):
            rated = "rating" in rows.cells
            batches.append(_ratings(rows) if rated else np.ones(len(rows), np.float32))
            times += [rows.cells["time"]] if "time" in rows.cells else []
            for role, column in ids.items():
                column.add(rows.cells[role])
            for test in late:
                test.add(rows)
    account.require_rows(label)
    _require_some(len(batches), tables)
    (users, user_ids), (items, item_ids) = (column.finish() for column in ids.values())
    ratings = np.concatenate(batches)
    wanted = {test.condition.reason: test.finish(label) for test in late}
    kept = account.keep(wanted | {empty("user"): users != MISSING, empty("item"): items != MISSING})
    _require_some(int(np.count_nonzero(kept)), tables)
    _check_scale(ratings if kept.all() else ratings[kept], tables)
    renumber = not kept.all()
    if not keep_repeats and len(earlier := _superseded(users, items, ratings, kept, times, tables)):
        kept[earlier] = False
        account.drop(REPEATED, len(earlier))
        account.warnings.append(
            f"In {name}, {len(earlier):,} of {account.rows:,} ratings were dropped, since their "
            "user rated the same item again. The latest rating of each pair is kept."
        )
    if not kept.all():
        users, items, ratings = users[kept], items[kept], ratings[kept]
    if renumber:
        users, user_ids = renumbered(users, user_ids)
        items, item_ids = renumbered(items, item_ids)
    account.warn_of_empty(name, *ids)
    account.warn_of_rounding(name, {"user": user_ids, "item": item_ids})
    return RatingData(
        name=name,
        users=users,
        items=items,
        ratings=ratings,
        user_vocabulary=Vocabulary(user_ids.cast(pa.string())),
        item_vocabulary=Vocabulary(item_ids.cast(pa.string())),
        warnings=tuple(account.warnings),
    )


def _superseded(
    users: np.ndarray,
    items: np.ndarray,
    ratings: np.ndarray,
    kept: np.ndarray,
    times: list[pa.Array],
    tables: Tables,
) -> np.ndarray:
    """The rows whose pair is rated again: at a later time, or else further down."""
    width = int(items.max()) + 1
    pairs = (users if kept.all() else users[kept]).astype(np.int64)
    pairs *= width
    pairs += items if kept.all() else items[kept]
    pairs.sort()
    repeated = pairs[1:][pairs[1:] == pairs[:-1]]
    if not len(repeated):
        return repeated
    suspect = np.zeros(users.max() + 1, bool)
    suspect[repeated // width] = True
    rows = np.flatnonzero(suspect[users] & kept)
    pairs = users[rows].astype(np.int64) * width + items[rows]
    again = flags(pc.is_in(pairs, pa.array(repeated)))
    rows, pairs = rows[again], pairs[again]
    order = np.argsort(pairs, kind="stable")
    not_last = np.append(np.diff(pairs[order]) == 0, False)
    if times and np.any(not_last[:-1] & (np.diff(ratings[rows[order]]) != 0)):
        order, *others = (np.lexsort((one, pairs)) for one in _moments(times, rows, tables))
        if any(not np.array_equal(order[~not_last], other[~not_last]) for other in others):
            raise InputError(
                f"In {tables.label}, the dates can be read day first or month first, and the "
                f"latest rating of a pair depends on it. {DATE_ORDER_CURE}"
            )
    return rows[order[not_last]]


def _moments(times: list[pa.Array], rows: np.ndarray, tables: Tables) -> list[np.ndarray]:
    """Of these rows, for each order of day and month that is possible. No time is the earliest."""
    column, first = TimeColumn(tables.options.date_order), 0
    headers = {"time": tables.account.columns["time"]}
    for cells in times:
        own = rows[slice(*np.searchsorted(rows, [first, first + len(cells)]))] - first
        first += len(cells)
        if len(own):
            dated = pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)
            cells = cells.take(own) if dated else as_text_or_empty(cells.take(own))
            some = Rows({"time": cells}, headers, lambda _: tables.label, own)
            column.add(some, np.ones(len(own), bool))
    return [np.nan_to_num(one, nan=-np.inf) for one in column.finish(tables.label).readings]


def _check_scale(ratings: np.ndarray, tables: Tables) -> None:
    """Stops at a value that would set the scale although it is no rating, such as 99 or -1."""
    found = pc.value_counts(pa.array(ratings))
    order = np.argsort(values := found.field(0).to_numpy())
    values, counts = values[order], found.field(1).to_numpy()[order]
    given = tables.options.rating_scale
    low, high = (
        np.sort(np.array(given, np.float32))
        if given
        else _usual_scale(values.astype(float), counts)
    )
    if not (stray := (values < low) | (values > high)).any():
        return
    strays = [f"{value:g}" for value in values[stray]]
    bounds = [f"rating>={low:g}"] * bool(stray[0]) + [f"rating<={high:g}"] * bool(stray[-1])
    raise InputError(
        f"In {tables.label}, the rating is {listed(strays, 5)} in {counts[stray].sum():,} of "
        f"{len(ratings):,} rows, and between {low:g} and {high:g} in the rest. That looks like a "
        "slip, or a code for no rating, and it would set the scale. Drop those rows with "
        f"--keep='{','.join(bounds)}', or keep them with "
        f"--rating_scale={values[0]:g},{values[-1]:g}."
    )


def _usual_scale(values: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """The different `values`, without the few at either end that a wide gap parts from the rest."""
    low, high, total = 0, len(values) - 1, counts.sum()
    if total < _FEWEST_RATINGS:
        return values[low], values[high]
    below, gaps = np.cumsum(counts), np.diff(values)
    # A lone negative number under a scale that has none, as with -1 under 1 to 5.
    signs = int(np.searchsorted(values, 0))
    lone = 0 < signs <= 2 and values[signs - 1] <= -1 and high - signs >= 2 and values[high] >= 3
    if lone and (-values[0] < values[high] / 2 or gaps[signs - 1] > values[high]):
        low = signs
    elif signs and high >= 2 and gaps[0] >= max(0.9 * gaps[1:].sum(), 4 * gaps[1:].max()):
        low = 1  # Or one that lies a whole scale below the rest, as with -9 under -2 to 2.
    for i in np.flatnonzero(gaps > 3 * (values[high] - values[1:]))[::-1]:
        if high - i > 2 and (i < 3 or below[i] <= _STRAY_SHARE * total) and gaps[i] > 4:
            low = max(low, i + 1)
    wide = gaps >= np.maximum(values[:-1] - values[low], np.maximum(4, 0.75 * np.abs(values[:-1])))
    for i in np.flatnonzero(wide):
        few = high - i <= 3 or total - below[i] <= _STRAY_SHARE * total
        if not few or i <= low or (i == low + 1 and gaps[i] < 10 * gaps[low]):
            continue
        # Counts, as of plays, thin out towards their top, so that gaps are natural there.
        own = counts[low : i + 1]
        median = values[low + np.searchsorted(np.cumsum(own), own.sum() / 2)]
        thins_out = (
            median - values[low] < 0.35 * (values[i] - values[low]) and own[-1] < own.sum() / 10
        )
        breaks_off = own[-1] >= 10 and gaps[i] > 4 * (values[i] - values[low])
        if not thins_out or breaks_off or counts[i + 1 :].max() > max(10, 5 * own[-1]):
            return values[low], values[i]
    return values[low], values[high]


def _require_some(count: int, tables: Tables) -> None:
    if not count:
        reasons = tables.account.why_nothing_is_left()
        raise InputError(f"{tables.label} has no rating left. {reasons}")


def _kept(rows: Rows, mask: np.ndarray, reason: str, account: Account) -> Rows:
    account.drop(reason, len(rows) - np.count_nonzero(mask))
    return rows.where(mask)


def _ratings(rows: Rows) -> np.ndarray:
    values, otherwise = as_numbers(rows.cells["rating"])
    if (bad := ~(np.abs(values) <= np.finfo(np.float32).max)).any():
        problem = "is no finite number. Mend it, or drop such rows with --keep='rating~^-?[0-9]'."
        raise rows.error("rating", int(bad.argmax()), problem)
    if (unsure := values != otherwise).any():
        raise rows.error("rating", int(unsure.argmax()), AMBIGUOUS_COMMA)
    return values.astype(np.float32)
