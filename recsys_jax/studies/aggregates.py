"""Learning from the aggregate in a folder from `minimize`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from recsys_jax.datasets import aggregate
from recsys_jax.datasets.aggregate import Aggregate
from recsys_jax.datasets.session_data import SessionData
from recsys_jax.files import user_path
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.protocol import Model
from recsys_jax.readers import kept_folder


def with_aggregate(
    sources: Sequence[Any], data: SessionData, models: Sequence[str | Model]
) -> SessionData:
    """`data` with the aggregate of its markets, if its source is a folder that has one.

    Call it after `data.only`, since the vocabulary gains the items that the aggregate alone has.
    """
    if not sources or not kept_folder.is_one(sources[0]) or len(_unable(models)) == len(models):
        return data
    folder = kept_folder.KeptFolder.read(user_path(sources[0]))
    if (rows := folder.parquet(kept_folder.AGGREGATE)) is None:
        return data
    rows = aggregate.in_markets(rows, data.markets)
    vocabulary = aggregate.widened(data.vocabulary, rows)
    older = Aggregate.from_rows(rows, vocabulary)
    if (overlap := folder.parquet(kept_folder.OVERLAP)) is not None:  # Those orders count once.
        older -= Aggregate.from_rows(aggregate.in_markets(overlap, data.markets), vocabulary)
    return dataclasses.replace(data, vocabulary=vocabulary, aggregate=older)


def warned(data: SessionData, models: Sequence[str | Model]) -> SessionData:
    """For a study that uses the aggregate: only the models that cannot are warned of."""
    warnings = [text for text in data.warnings if text != kept_folder.AGGREGATE_UNUSED]
    if len(warnings) < len(data.warnings) and (unable := _unable(models)):
        warnings.append(
            f"The folder's aggregate is of no use to {', '.join(unable)}. Only counts, personal "
            "and hybrid learn from it as well as from the kept orders."
        )
    return dataclasses.replace(data, warnings=tuple(warnings))


def _unable(models: Sequence[str | Model]) -> list[str]:
    found = (MODELS[model] if isinstance(model, str) else model for model in models)
    return [model.name for model in found if not model.learns_from_aggregate]
