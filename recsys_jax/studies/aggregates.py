"""Learning from the aggregate in a folder from `minimize`, and the limits of an aggregate."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from recsys_jax.datasets.session_data import SessionData
from recsys_jax.files import user_path
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.protocol import Model
from recsys_jax.readers import kept_folder
from recsys_jax.serving import aggregate
from recsys_jax.serving.aggregate import Aggregate

MIN_CUSTOMERS_HELP = (
    "How many different customers must share an item or a pair before it enters the aggregate. "
    "This is a threshold, not differential privacy."
)
LIMITS = (
    "The aggregate rests on a threshold, not on differential privacy. Whether it is still personal "
    "data is for you to judge.",
    "Two successive aggregates can be subtracted, and a count or its increase may come from one "
    "order. The customers who met the threshold may include some whose orders were still kept.",
    "One customer's part in what was folded cannot be taken out later.",
)


def threshold_warnings(min_customers: int, by_customer: bool) -> list[str]:
    found = []
    if not by_customer:
        found.append(
            "The data names no customers, so orders are counted instead: an item or pair enters "
            f"the aggregate once {min_customers} orders share it, though one person may have "
            "placed them all. If a column does name them, give it as --customer_column."
        )
    if min_customers == 1:
        found.append("With a threshold of 1, the aggregate holds what only one customer bought.")
    return found


def with_aggregate(
    sources: Sequence[Any], data: SessionData, models: Sequence[str | Model]
) -> SessionData:
    """`data` with the aggregate of its markets, if its source is a folder that has one.

    Call it after `data.only`, since the vocabulary gains the items that the aggregate alone has.
    """
    if not sources or not kept_folder.is_one(sources[0]) or len(_unable(models)) == len(models):
        return data
    rows = kept_folder.KeptFolder.read(user_path(sources[0])).aggregate()
    if rows is None:
        return data
    rows = aggregate.in_markets(rows, data.markets)
    vocabulary = aggregate.widened(data.vocabulary, rows)
    older = Aggregate.from_rows(rows, vocabulary)
    return dataclasses.replace(data, vocabulary=vocabulary, aggregate=older)


def warned(data: SessionData, models: Sequence[str | Model]) -> SessionData:
    """For a study that uses the aggregate: only the models that cannot are warned of."""
    warnings = [text for text in data.warnings if text != kept_folder.AGGREGATE_UNUSED]
    if len(warnings) < len(data.warnings) and (unable := _unable(models)):
        warnings.append(
            f"The folder's aggregate is of no use to {', '.join(unable)}. Only counts and hybrid "
            "learn from it as well as from the kept orders."
        )
    return dataclasses.replace(data, warnings=tuple(warnings))


def _unable(models: Sequence[str | Model]) -> list[str]:
    found = (MODELS[model] if isinstance(model, str) else model for model in models)
    return [model.name for model in found if not model.learns_from_aggregate]
