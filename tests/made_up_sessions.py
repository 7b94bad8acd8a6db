"""Small sessions and models for tests. They share shapes, so that little is compiled."""

import functools

import jax
import numpy as np

from recsys_jax.datasets.sessions import Sessions
from recsys_jax.monitor import Monitor
from recsys_jax.nextitem import evaluation, networks
from recsys_jax.nextitem.lengths import LengthProfile
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.protocol import FitInputs
from recsys_jax.nextitem.settings import ModelSettings

ITEMS = 40
PROFILE = LengthProfile((0, *[600] * 7))
SMALL = {"embedding_size": 6, "hidden_size": 8, "batch_size": 16}


def random_sessions(seed, count, longest=8, items=ITEMS):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(2, longest + 1, count)
    return Sessions.from_lengths(rng.integers(items, size=lengths.sum()), lengths)


def counting_sessions(seed, count, noise=0.2):
    """Mostly, the next item is the last one plus three."""
    rng = np.random.default_rng(seed)
    lists = [[rng.integers(ITEMS)] for _ in range(count)]
    for session in lists:
        for _ in range(rng.integers(1, 7)):
            session.append(
                rng.integers(ITEMS) if rng.random() < noise else (session[-1] + 3) % ITEMS
            )
    return Sessions.from_lists(lists)


def training_for(model, sessions, settings=None, **others):
    chosen = ModelSettings(**SMALL | {"epochs": 4, "learning_rate": 0.03} | (settings or {}))
    settings = MODELS[model].settings_from(chosen)
    return FitInputs(
        sessions=sessions, catalogue_size=ITEMS, settings=settings, profile=PROFILE, **others
    )


@functools.cache
def fitted(model):
    return MODELS[model].fit(training_for(model, counting_sessions(0, 400)))


def scored(scorer, sessions, k=4, item_counts=None):
    counts = np.ones(ITEMS, int) if item_counts is None else np.array(item_counts)
    return evaluation.evaluate(scorer, evaluation.Questions.of(sessions), counts, [k])


def accuracy(scorer, sessions, k=4, item_counts=None):
    return scored(scorer, sessions, k, item_counts).metrics[0]["accuracy"]


def random_params(network, seed):
    """Unlike initial weights, no bias is zero."""
    rng = np.random.default_rng(seed)
    shapes = jax.eval_shape(lambda: networks.initial_variables(network, jax.random.key(0)))
    return jax.tree.map(lambda a: rng.normal(0, 0.5, a.shape).astype(np.float32), shapes["params"])


class Recorder(Monitor):
    def __init__(self, restored=None):
        self.restored, self.snapshots = restored, []

    def restore(self):
        return self.restored

    def update(self, done, snapshot=None):
        if snapshot:
            self.snapshots.append({name: array.copy() for name, array in snapshot().items()})


def write_csv(path, sessions, market=None, name=lambda item: f"i{item}"):
    rows = [
        ",".join([f"s{session}", name(item), *([market] if market else [])])
        for session, item in zip(sessions.session_of_events(), sessions.items, strict=True)
    ]
    header = "session_id,item_id,market" if market else "session_id,item_id"
    path.write_text("\n".join([header, *rows]) + "\n")
    return path


SMALL_FLAGS = [f"--{name}={value}" for name, value in SMALL.items()]
