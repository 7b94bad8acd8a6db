"""What a target should train, as a command."""

import shlex
from collections.abc import Collection
from typing import Any

import numpy as np

from recsys_jax.options import as_flags, changed_in, settings_of, shapes
from recsys_jax.studies import session_inputs
from recsys_jax.studies.markets.borrowing import OWN, POOLED
from recsys_jax.studies.markets.transfer.attempts import Results, Treatment
from recsys_jax.studies.markets.transfer.choice import PREDICTED_GAIN, SourceChoice
from recsys_jax.studies.markets.transfer.config import Markets, TransferConfig

_UNMEASURED_MODEL = "counts"  # The ranking is made for models that count.


def for_target(
    config: TransferConfig,
    markets: Markets,
    choice: SourceChoice,
    results: Results,
    helping: Collection[Treatment],
) -> dict[str, Any] | None:
    """The most accurate of the target's own fits and those that beat theirs. None if all diverged.

    A target that is too small to validate gets its first-ranked source, if that promises a gain.
    """
    target, accuracy = choice.target, None
    accuracies: dict[Treatment, list[float]] = {}
    for attempt, result in results.items():
        tried = attempt.treatment
        if (
            tried.target == target
            and not result.diverged
            and (tried.strategy == OWN or tried in helping)
        ):
            accuracies.setdefault(tried, []).append(result.metrics()["accuracy"])
    if accuracies:
        best = max(accuracies, key=lambda one: (one.fraction, np.mean(accuracies[one])))
        strategy, source, model = best.strategy, best.source, best.model
        accuracy = float(np.mean(accuracies[best]))
    elif target in markets.unmeasured:
        source = choice.ranking[0]
        strategy = POOLED if choice.scores[PREDICTED_GAIN][source] > 0 else OWN
        named = settings_of(config)["models"]
        model = named[0] if len(named) == 1 else _UNMEASURED_MODEL
    else:
        return None
    sources = (
        [] if strategy == OWN else [source] if source in choice.ranking else sorted(choice.ranking)
    )
    flags = {"target": target, "sources": sources, "strategy": strategy, "model": model}
    # The default loss follows the catalogue, which `train` makes of fewer markets.
    learners = (one.loan.task.learner for one in results if one.treatment.model == model)
    if (learner := next(learners, None)) and learner.loss == "sampled_softmax":
        flags["loss"] = learner.loss
    shared = shapes(session_inputs.SessionConfig)
    settings = {name: value for name, value in changed_in(config).items() if name in shared}
    given = markets.reading_flags | {name: v for name, v in flags.items() if v} | settings
    command = shlex.join(["recsys-jax", "train", *as_flags(given)])
    return flags | {"accuracy": accuracy, "command": command}
