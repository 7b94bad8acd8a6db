"""Rows to ratings."""

from collections.abc import Iterable

import numpy as np

from recsys_jax.datasets.columns import RATINGS
from recsys_jax.datasets.ratings import RatingData
from recsys_jax.datasets.read_options import ReadOptions
from recsys_jax.datasets.reading.account import Account, empty
from recsys_jax.datasets.reading.cells import AMBIGUOUS_COMMA, as_numbers
from recsys_jax.datasets.reading.conditions import Condition
from recsys_jax.datasets.reading.ids import IdColumn, renumbered
from recsys_jax.datasets.reading.rows import Part, Rows, read_rows
from recsys_jax.datasets.vocabulary import Vocabulary
from recsys_jax.errors import InputError


def read_ratings(
    parts: Iterable[Part], name: str, label: str, options: ReadOptions, account: Account
) -> RatingData:
    conditions = [Condition.parse(text) for text in options.keep]
    ids = {role: IdColumn(role, label) for role in ("user", "item")}
    ratings = []
    for rows in read_rows(parts, RATINGS, options, [c.column for c in conditions], account):
        for condition in conditions:
            rows = _kept(rows, condition.holds(rows), condition.reason, account)
        for role in ids:
            rows = _kept(rows, rows.filled(role), empty(role), account)
        if len(rows):
            ratings.append(_ratings(rows))
            for role, column in ids.items():
                column.add(rows.cells[role])
    account.require_rows(label)
    if not ratings:
        raise InputError(f"{label} has no rating left. {account.why_nothing_is_left()}")
    account.warn_of_empty(name, *ids)
    (users, user_ids), (items, item_ids) = (renumbered(*one.finish()) for one in ids.values())
    account.warn_of_rounding(name, {"user": user_ids, "item": item_ids})
    return RatingData(
        name=name,
        users=users,
        items=items,
        ratings=np.concatenate(ratings),
        user_vocabulary=Vocabulary(user_ids),
        item_vocabulary=Vocabulary(item_ids),
        warnings=tuple(account.warnings),
    )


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
