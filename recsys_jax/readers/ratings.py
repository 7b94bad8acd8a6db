"""Rows to ratings."""

import numpy as np

from recsys_jax.datasets.ratings import RatingData
from recsys_jax.datasets.vocabulary import Vocabulary
from recsys_jax.errors import InputError
from recsys_jax.readers.cells import AMBIGUOUS_COMMA, as_numbers
from recsys_jax.readers.conditions import Condition, Test
from recsys_jax.readers.ids import MISSING, IdColumn, renumbered
from recsys_jax.readers.rows import Account, Rows, Tables, empty, read_rows


def read_ratings(tables: Tables) -> RatingData:
    name, label, account = tables.name, tables.label, tables.account
    conditions = [Condition.parse(text) for text in tables.options.keep]
    # What a date means is known only at the end of the file.
    late = [Test(one, tables.options.date_order) for one in conditions if one.needs_dates]
    ids = {role: IdColumn(label, items=role == "item") for role in ("user", "item")}
    batches = []
    for rows in read_rows(tables, [condition.column for condition in conditions]):
        for condition in (one for one in conditions if not one.needs_dates):
            rows = _kept(rows, condition.holds(rows), condition.reason, account)
        for role in ids:
            rows = _kept(rows, rows.filled(role), empty(role), account)
        if len(rows):
            batches.append(_ratings(rows))
            for role, column in ids.items():
                column.add(rows.cells[role])
            for test in late:
                test.add(rows)
    account.require_rows(label)
    _require_some(len(batches), tables)
    (users, user_ids), (items, item_ids) = (column.finish() for column in ids.values())
    ratings = np.concatenate(batches)
    wanted = {test.condition.reason: test.finish(label) for test in late}
    wanted |= {empty("user"): users != MISSING, empty("item"): items != MISSING}
    if not (kept := account.keep(wanted)).all():
        users, items, ratings = users[kept], items[kept], ratings[kept]
    _require_some(len(ratings), tables)
    (users, user_ids), (items, item_ids) = renumbered(users, user_ids), renumbered(items, item_ids)
    account.warn_of_empty(name, *ids)
    account.warn_of_rounding(name, {"user": user_ids, "item": item_ids})
    return RatingData(
        name=name,
        users=users,
        items=items,
        ratings=ratings,
        user_vocabulary=Vocabulary(user_ids),
        item_vocabulary=Vocabulary(item_ids),
        warnings=tuple(account.warnings),
    )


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
