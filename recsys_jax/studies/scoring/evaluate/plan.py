"""A cell for each exam and model. With --grid, trials come first and choose the settings."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from recsys_jax.datasets.checks import validation_warnings
from recsys_jax.runs.cell import Cell
from recsys_jax.runs.cell_store import Outcome
from recsys_jax.runs.runner import Run
from recsys_jax.studies import session_cells, session_inputs
from recsys_jax.studies.scoring.evaluate import cells, grid
from recsys_jax.studies.scoring.evaluate.cells import Entry
from recsys_jax.studies.scoring.evaluate.config import EvaluateConfig
from recsys_jax.studies.scoring.evaluate.exams import Exam, Material
from recsys_jax.studies.session_cells import Learner


def plan(config: EvaluateConfig, material: Material, run: Run) -> dict[Entry, Cell]:
    _announce(config, material, run)

    def learners(exam: Exam) -> list[Learner]:
        items = exam.corpus.items if exam.corpus else 0
        return session_cells.learners_of(config.models, config.losses, items)

    def fitted(
        exam: Exam, learner: Learner, settings: Mapping, is_trial: bool
    ) -> dict[Entry, Cell]:
        named = {"model": learner.model.name, "loss": learner.loss, "label": learner.label}
        entry = Entry(exam=exam, settings=settings, is_trial=is_trial, **named)
        tuned = grid.applied(settings, learner, config)
        return {entry: cells.fit_cell(exam, *tuned, material.longest_cart)}

    planned: dict[Entry, Cell] = {}
    for exam in material.tuning:
        for learner in learners(exam):
            for settings in grid.combinations(config.grid, learner.model):
                planned |= fitted(exam, learner, settings, is_trial=True)
    session_cells.suggest_counts(planned.values(), run)
    chosen = best_trials(dict(zip(planned, run.compute(list(planned.values())), strict=True)))
    for exam in material.exams:
        for learner in learners(exam):
            best = chosen.get((exam.market, exam.repeat, learner.label))
            planned |= fitted(exam, learner, best.settings if best else {}, is_trial=False)
        if saved := material.saved:
            model, loss = saved.config["model"], saved.config["loss"]
            entry = Entry(exam=exam, model=model, loss=loss, label=f"{model} (saved)")
            if model in {learner.model.name for learner in learners(exam)}:
                entry = dataclasses.replace(entry, model=entry.label)
            planned[entry] = cells.saved_cell(exam, saved, config, material.longest_cart)
    session_cells.suggest_counts(planned.values(), run)
    return planned


def best_trials(outcomes: Mapping[Entry, Outcome]) -> dict[tuple[str, int, str], Entry]:
    """For each market, repeat and label: by accuracy, then by MRR, then the first."""

    def merit(entry: Entry) -> tuple[float, float]:
        ranks = outcomes[entry]["ranks"]
        return np.isfinite(ranks).mean(), (1 / ranks).mean()

    finished = [entry for entry in outcomes if entry.is_trial and "ranks" in outcomes[entry]]
    best: dict[tuple[str, int, str], Entry] = {}
    for entry in sorted(finished, key=merit, reverse=True):
        best.setdefault((entry.exam.market, entry.exam.repeat, entry.label), entry)
    return best


def _announce(config: EvaluateConfig, material: Material, run: Run) -> None:
    if material.data:
        session_inputs.announce(config, material.data, run)
    run.warn(*(material.test.warnings if material.test else ()), *material.warnings)
    for exam in (exam for exam in material.exams if exam.repeat == 0):
        run.warn(*validation_warnings(exam.market, len(exam.test)))
        if exam.corpus:
            items, k = exam.corpus.items, max(config.k)
            run.warn(*session_inputs.short_catalogue_warnings(exam.market, items, k))
