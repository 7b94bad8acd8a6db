"""Writes a result into its run folder, and draws the figures and report from what is there."""

import base64
import shlex
from importlib import resources
from pathlib import Path

from recsys_jax import files
from recsys_jax.errors import InputError
from recsys_jax.guard import Guard
from recsys_jax.readers.csv_output import write_csv
from recsys_jax.report import wording
from recsys_jax.report.result import (
    CURE,
    Presentation,
    Result,
    read_presentation,
    write_presentation,
)
from recsys_jax.runs import folder as run_folder
from recsys_jax.serving import saved_model
from recsys_jax.versions import read_versioned


def check_result(result: Result, folder: Path, guard: Guard) -> None:
    """The files whose names are known only now. A refusal loses no finished cell."""
    check_figures(result.presentation, folder, guard)
    if result.model is not None:
        guard.check(folder / saved_model.MANIFEST, saved_model.is_own_manifest)


def check_figures(shown: Presentation, folder: Path, guard: Guard) -> None:
    for figure in shown.figures:
        guard.check(run_folder.figure_path(folder, figure.name), run_folder.is_own_figure)


def write_result(result: Result, folder: Path) -> None:
    """After `check_result`."""
    if result.model is not None:
        result.model.save(folder, overwrite=True)
    for name, table in ((run_folder.RESULTS, result.results), (run_folder.HISTORY, result.history)):
        if table is not None:
            with files.atomic_write(folder / name) as stream:
                write_csv(table, stream)
    files.write_json(folder / run_folder.SUMMARY, result.summary)
    write_presentation(folder / run_folder.PRESENTATION, result.presentation)
    build_report(folder, Guard(overwrite=True))


def build_report(folder: Path, guard: Guard) -> Presentation:
    """Needs neither the data nor any training."""
    import jinja2

    from recsys_jax.report.figures import draw

    run = run_folder.read_manifest(folder)
    if not (folder / run_folder.PRESENTATION).exists():
        command = f"{run['command']} {shlex.quote(f'--out={folder}')}"
        raise InputError(f"The run in {folder} has not finished. Resume it with: {command}")
    shown = read_presentation(folder / run_folder.PRESENTATION)
    path = folder / run_folder.SUMMARY
    summary = read_versioned(path, run_folder.FORMAT_VERSION, CURE, warnings=list)
    check_figures(shown, folder, guard)
    images = []
    for figure in shown.figures:
        png = draw(figure, shown.simulated)
        with files.atomic_write(run_folder.figure_path(folder, figure.name)) as stream:
            stream.write(png)
        images.append((figure, base64.b64encode(png).decode()))
    source = resources.files("recsys_jax.report").joinpath("template.html").read_text("utf-8")
    page = jinja2.Template(source, autoescape=True, trim_blocks=True).render(
        shown=shown,
        images=images,
        run=run,
        warnings=summary["warnings"],
        headings=wording.headings,
        cell_text=wording.cell_text,
        data_sentence=wording.data_sentence,
    )
    files.write_text(folder / run_folder.REPORT, page)
    return shown
