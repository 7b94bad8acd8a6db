"""Small order exports whose right answers are known, and models that show what they were given."""

import numpy as np
import pyarrow as pa

from recsys_jax import SufficiencyConfig, api
from recsys_jax.errors import DivergedError
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.protocol import Model
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.studies.data_size.sufficiency import STUDY

START, DAY = 1_700_000_000, 86_400


def orders(first, second, **columns):
    """Orders of two items. Each further column has a value for each order."""
    table = {"order_id": np.repeat(np.arange(len(first)), 2)}
    table["item_id"] = np.stack([first, second], axis=1).ravel()
    return pa.table(table | {name: np.repeat(values, 2) for name, values in columns.items()})


def pairs(count, items, **columns):
    """Each item has one partner, so n orders give an accuracy of about 1 - exp(-n / items)."""
    rng = np.random.default_rng(0)
    first = rng.integers(items, size=count)
    return orders(first, items + rng.permutation(items)[first], **columns)


def study(table, **settings):
    config = SufficiencyConfig(**{"models": ["markov_last"]} | settings)
    return api.execute(STUDY, config, [table], ReadOptions(), None)


def watched(seen, diverges=lambda training: False, base="markov_last", **changes):
    """A counting model that notes its training sessions."""

    def fit(training):
        seen.append(training.sessions)
        if diverges(training):
            raise DivergedError("the loss turned nan")
        return MODELS[base].fit(training)

    return Model("own", fit, MODELS[base].demand, **changes)
