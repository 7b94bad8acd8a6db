"""The training histories in any study's outcomes: their table, their figure and a warning."""

import collections
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from recsys_jax.report.result import Curves, Figure, Series
from recsys_jax.runs.cell import Outcome

_NAMES = ("market", "model", "loss", "repeat", "sessions")
_MOST_CURVES = 5


def among(outcomes: Iterable[Outcome]) -> list[Outcome]:
    return [outcome for outcome in outcomes if "history" in outcome]


def table(fits: Sequence[Outcome]) -> pa.Table:
    """A row for each epoch of each fit."""
    return pa.Table.from_pylist(
        [
            {"fit": number}
            | {name: fit["history"].get(name) for name in _NAMES}
            | {
                "epoch": epoch,
                "training_loss": loss,
                "held_out_gain": None if np.isnan(gain) else gain,
            }
            for number, fit in enumerate(fits, 1)
            for epoch, (loss, gain) in enumerate(
                zip(fit["history/loss"], fit["history/gain"], strict=True), 1
            )
        ]
    )


def figure(fits: Sequence[Outcome]) -> Figure:
    panels = []
    for label, own in _by_label(fits).items():
        first = {fit["history"]["sessions"]: fit for fit in reversed(own)}
        sizes = sorted(first)
        drawn = np.unique(np.linspace(0, len(sizes) - 1, _MOST_CURVES).round().astype(int))
        for name, axis in (("loss", "training loss of a target"), ("gain", "held-out gain")):
            curves = {sizes[at]: first[sizes[at]][f"history/{name}"] for at in drawn}
            series = [
                Series(f"{size:,} sessions", list(range(1, len(values) + 1)), values.tolist())
                for size, values in curves.items()
                if np.isfinite(values).any()
            ]
            panels += [Curves(label, "epoch", axis, series)] if series else []
    caption = (
        f"Training by epoch, for one fit at each of up to {_MOST_CURVES} sizes. "
        "training_history.csv has every fit. "
        "Where a network stops by itself, it watches its gain on held-out sessions: "
        "the mean of 1 / log2(1 + the target's rank)."
    )
    return Figure("training_history", caption, panels, columns=2)


def warnings(fits: Sequence[Outcome]) -> list[str]:
    found = []
    for label, own in _by_label(fits).items():
        if short := [fit for fit in own if fit["history"]["cut_short"]]:
            which = f" in {len(short)} of {len(own)} fits" if len(own) > 1 else ""
            found.append(
                f"{label} was still improving when it reached its limit of "
                f"--epochs={len(short[0]['history/loss'])}{which}, so it may do better with more. "
                "Raise --epochs, or leave that out and give --converge."
            )
    return found


def _by_label(fits: Sequence[Outcome]) -> dict[str, list[Outcome]]:
    """A model that was trained with several losses has each named."""
    found = collections.defaultdict(list)
    losses = {(fit["history"]["model"], fit["history"]["loss"]) for fit in fits}
    for fit in fits:
        about = fit["history"]
        several = len({loss for model, loss in losses if model == about["model"]}) > 1
        found[f"{about['model']} ({about['loss']})" if several else about["label"]].append(fit)
    return found
