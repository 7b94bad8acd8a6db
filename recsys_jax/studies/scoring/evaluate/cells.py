"""The cells of `evaluate`: a model answers an exam, after a fit or from its folder."""

import dataclasses
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from recsys_jax.datasets.session_data import market_key
from recsys_jax.datasets.vocabulary import Vocabulary
from recsys_jax.monitor import Monitor
from recsys_jax.nextitem.protocol import Scorer, Training
from recsys_jax.nextitem.questions import Questions, answer
from recsys_jax.runs.cell import Cell
from recsys_jax.runs.cell_store import Outcome
from recsys_jax.seeds import digest, seed_of
from recsys_jax.serving import next_item_model
from recsys_jax.serving.saved_model import SavedModel
from recsys_jax.studies.scoring.evaluate.config import EvaluateConfig
from recsys_jax.studies.scoring.evaluate.exams import Exam, own_model
from recsys_jax.studies.session_cells import Learner


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Entry:
    """One model in one exam."""

    exam: Exam
    model: str
    loss: str
    label: str
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # From --grid.
    is_trial: bool = False


def fit_cell(exam: Exam, learner: Learner, config: EvaluateConfig, longest_cart: int) -> Cell:
    """On a split, it fits as `saturation` does at the fraction 1."""
    corpus, chosen = exam.corpus, exam.training
    assert corpus
    seed = seed_of(config.seed, market_key(exam.market), learner.label, exam.repeat, len(chosen))

    def training(monitor: Monitor) -> Training:
        return corpus.training(learner, config, chosen, seed, monitor, last_item=exam.last_item)

    def conclude(scorer: Scorer, monitor: Monitor) -> Outcome:
        data, learned = corpus.data, corpus.data.sessions.take(chosen)
        learned = learned.without_last() if exam.last_item else learned
        counts = data.item_counts(), dataclasses.replace(data, sessions=learned).item_counts()
        return _scored(scorer, data.vocabulary, *counts, exam, config, longest_cart, monitor)

    identity = _identity(exam, config, longest_cart) | {"seed": seed, "sessions": digest(chosen)}
    return corpus.cell(learner, config, chosen, identity, training, conclude)


def saved_cell(exam: Exam, saved: SavedModel, config: EvaluateConfig, longest_cart: int) -> Cell:
    own = own_model(saved, config)

    def compute(monitor: Monitor) -> Outcome:
        scorer, counts = next_item_model.restored(saved, own), saved.arrays["item_counts"]
        items = saved.vocabularies["items"]
        return _scored(scorer, items, counts, counts, exam, config, longest_cart, monitor)

    identity = _identity(exam, config, longest_cart) | {"saved": saved.fingerprint()}
    return Cell(identity, compute, reusable=own is None)


def _identity(exam: Exam, config: EvaluateConfig, longest_cart: int) -> dict[str, Any]:
    return {
        "cell": "exam",
        "market": exam.market,
        "repeat": exam.repeat,
        "test": digest(exam.source.fingerprint(), exam.test, exam.last_item, longest_cart),
        "k": config.k,
    }


def _scored(
    scorer: Scorer,
    items: Vocabulary,
    item_counts: np.ndarray,
    training_counts: np.ndarray,
    exam: Exam,
    config: EvaluateConfig,
    longest_cart: int,
    monitor: Monitor,
) -> Outcome:
    began, own = time.monotonic(), items.encode(exam.source.vocabulary.ids.to_pylist())
    asked = Questions.of(exam.source.sessions.take(exam.test), own, longest_cart, exam.last_item)
    answers = answer(scorer, asked, item_counts, training_counts, config.k, monitor)
    return {
        **answers._asdict(),
        "sessions": asked.sessions,
        "repeated": asked.repeated,
        "target_counts": np.append(training_counts, 0)[asked.targets],
        "median_count": float(np.median(training_counts[training_counts > 0])),
        "score_seconds": time.monotonic() - began,
    }
