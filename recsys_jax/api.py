"""Runs a study from its inputs to its run folder. Commands and Python functions both call this."""

import csv
import dataclasses
import io
import os
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from recsys_jax import devices, files
from recsys_jax.engines import EngineChoice
from recsys_jax.errors import InputError
from recsys_jax.guard import Guard
from recsys_jax.options import Options, settings_of
from recsys_jax.readers.conditions import Condition
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.report.output import check_result, write_result
from recsys_jax.report.result import Result, plain
from recsys_jax.runs import folder as run_folder
from recsys_jax.runs.cluster import Cluster
from recsys_jax.runs.runner import Run
from recsys_jax.seeds import digest
from recsys_jax.studies.study import Inputs, Study

_OTHER_INPUTS = (
    "test_data",
    "opt_out",
)  # Settings that name a file to read.


def execute(
    study: Study,
    config: Options,
    sources: Sequence[Any],
    reading: ReadOptions,
    out: Path | None,
    overwrite: bool = False,
    cells_at_once: int | None = None,
    default_parent: Path | None = None,
    recompute: bool = False,
) -> Result:
    """Without `out`, a folder named after the settings is made in `default_parent`, if any."""
    if len(sources) > 1 and not study.several_data_sets:
        raise InputError(f"`{study.name}` takes one --data, not {len(sources)}.")
    cluster = Cluster()
    with cluster.reporting_failure():
        engine = config.chosen_engine() if isinstance(config, EngineChoice) else None
        others = [getattr(config, name, None) for name in _OTHER_INPUTS]
        guard = Guard.of([*sources, *others], overwrite)
        if out is not None:
            run_folder.spare_inputs(out, guard)
        kept = run_folder.kept_defaults(out, study.name) if out and not overwrite else {}
        if sources or not study.trains:
            kept.pop("scale", None)
        given = _given(config)
        taken = {name: kept[name] for name in settings_of(config) if name in kept.keys() - given}
        inputs = study.prepare(dataclasses.replace(config, **taken), sources, reading)
        settings = settings_of(inputs.config)
        if out is None and default_parent is not None:
            name = (
                files.safe_name(inputs.label),
                digest(run_folder.identity(settings), inputs.fingerprint)[:8],
            )
            out = default_parent / "-".join([study.name, *name])
            run_folder.spare_inputs(out, guard)
        if study.check_writes:
            study.check_writes(inputs.config, inputs.data, out, guard)
        run = Run(out, cells_at_once, engine, recompute)
        if out is None or not cluster.leads:
            return _run(study, inputs, run)
        record = {
            "study": study.name,
            "config": settings,
            "reading": settings_of(reading),
            "data_fingerprint": inputs.fingerprint,
            "command": _command(study, inputs.config, sources, reading),
            "report_command": _command(study, inputs.config, sources, _without_ids(reading)),
            "engine": engine and engine._asdict(),
            "devices": devices.describe_devices(),
        } | ({"kept_defaults": kept} if kept else {})
        with run_folder.locked(out):
            run_folder.claim(out, record, guard, replace_own=not study.trains, given=given)
            if taken:
                flags = " ".join(f"--{name}={value}" for name, value in taken.items())
                run.say(
                    f"Version 0.1 began this run, so it keeps {flags}. For the present defaults, "
                    "give --overwrite or another --out."
                )
            result = dataclasses.replace(_run(study, inputs, run), folder=out)
            check_result(result, out, guard)
            run_folder.write_manifest(out, record)
            write_result(result, out)
        return result


def _given(config: Options) -> set[str]:
    """The settings that differ from their defaults."""
    values = settings_of(config)
    return {one.name for one in dataclasses.fields(config) if values[one.name] != one.default}


def _run(study: Study, inputs: Inputs, run: Run) -> Result:
    result = study.run(inputs.config, inputs.data, run)
    summary = {"format_version": run_folder.FORMAT_VERSION, **result.summary}
    summary |= {"answer": result.presentation.answer, "warnings": run.warnings}
    return dataclasses.replace(result, summary=plain(summary))


def _command(study: Study, config: Options, sources: Sequence[Any], reading: ReadOptions) -> str:
    """The command line that gives the same result."""
    paths = [str(s) if isinstance(s, str | os.PathLike) else "YOUR_FILE" for s in sources]
    words = ["recsys-jax", study.name, *(f"--data={path}" for path in paths)]
    for options in (config, reading):
        values = settings_of(options)
        for field in dataclasses.fields(options):
            if (value := values[field.name]) != field.default:
                text = _comma_list(value) if isinstance(value, tuple) else value
                words.append(f"--{field.name}={text}")
    return shlex.join(words)


def _without_ids(reading: ReadOptions) -> ReadOptions:
    keep = (str(Condition.parse(text).without_ids(reading)) for text in reading.keep)
    return dataclasses.replace(reading, keep=tuple(keep))


def _comma_list(values: Iterable[Any]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(values)
    return line.getvalue()
