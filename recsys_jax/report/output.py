"""Writes a result into its run folder, and draws the figures and report from what is there."""

import base64
import shlex
from importlib import resources
from pathlib import Path

import jinja2

from recsys_jax import files
from recsys_jax.errors import InputError
from recsys_jax.guard import Guard
from recsys_jax.readers.csv_output import write_csv
from recsys_jax.report import tables, wording
from recsys_jax.report.result import (
    CURE,
    Figure,
    Presentation,
    Result,
    read_presentation,
    write_presentation,
)
from recsys_jax.runs import folder as run_folder
from recsys_jax.serving import saved_model


def check_result(result: Result, folder: Path, guard: Guard) -> None:
    """The files whose names are known only now. A refusal loses no finished cell."""
    _check_exhibits(result.presentation, folder, guard)
    if result.model is not None:
        guard.check(folder / saved_model.MANIFEST, saved_model.is_own_manifest)


def _check_exhibits(shown: Presentation, folder: Path, guard: Guard) -> None:
    figures, named = [one.name for one in shown.figures], [one.name for one in shown.tables]
    for path in run_folder.exhibit_paths(folder, figures, named):
        guard.check(path, run_folder.is_own_exhibit)


def write_result(result: Result, folder: Path) -> None:
    """Into the empty folder of `files.replacing`, after `check_result` on the real one."""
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
    run = run_folder.read_manifest(folder)
    if not (folder / run_folder.PRESENTATION).exists():
        command = f"{run['command']} {shlex.quote(f'--out={folder}')}"
        raise InputError(f"The run in {folder} has not finished. Resume it with: {command}")
    shown = read_presentation(folder / run_folder.PRESENTATION)
    path = folder / run_folder.SUMMARY
    summary = files.read_versioned(path, run_folder.FORMAT_VERSION, CURE, warnings=list)
    _check_exhibits(shown, folder, guard)
    images = [(figure, write_figure(figure, shown.simulated, folder)) for figure in shown.figures]
    for table in (table for table in shown.tables if table.name and table.rows):
        latex = tables.as_latex(table, shown.simulated)
        _write(folder, table.name, {".tex": latex, ".csv": tables.as_csv(table)})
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


def write_figure(figure: Figure, simulated: bool, folder: Path) -> str:
    """Returns the PNG in base 64."""
    from recsys_jax.report import figures  # Matplotlib is slow to load, and --help draws nothing.

    drawn = figures.draw(figure, simulated)
    _write(folder, figure.name, drawn)
    return base64.b64encode(drawn[".png"]).decode()


def _write(folder: Path, name: str, by_suffix: dict[str, bytes]) -> None:
    for suffix, content in by_suffix.items():
        with files.atomic_write(folder / f"{files.safe_name(name)}{suffix}") as stream:
            stream.write(content)
