"""Runs a study from its inputs to its run folder. Commands and Python functions both call this."""

import dataclasses
import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from recsys_jax import devices, files
from recsys_jax.datasets.ratings import RatingData
from recsys_jax.datasets.session_data import SessionData
from recsys_jax.engines import Engine, EngineChoice
from recsys_jax.errors import InputError, listed
from recsys_jax.guard import Guard
from recsys_jax.nextitem.models import MODELS
from recsys_jax.options import Options, as_flags, changed_in, given_in, settings_of
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.report.output import check_result, write_result
from recsys_jax.report.result import Result, plain
from recsys_jax.runs import folder as run_folder
from recsys_jax.runs.cluster import Cluster
from recsys_jax.runs.runner import Run
from recsys_jax.seeds import digest
from recsys_jax.studies.study import Inputs, Study, flags_to_read

_Options = TypeVar("_Options", bound=Options)
_OTHER_INPUTS = ("test_data", "opt_out", "products")  # Settings that name a file to read.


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
    own_process: bool = False,
) -> Result:
    """Without `out`, a folder named after the settings is made in `default_parent`, if any.

    A study that has its `own_process` leaves the accelerator alone unless it needs it.
    """
    cluster = Cluster()
    with cluster.reporting_failure():
        _check_sources(study, config, sources, reading)
        request = None if sources else digest(_given(config), changed_in(reading))
        if out is None and default_parent and request and not overwrite:
            # The size of simulated data depends on the device, and so does the folder's name.
            out = run_folder.unfinished(default_parent, study.name, request)
        chosen, going_on = _given(config).keys() & changed_in(config).keys(), ""
        if out and study.trains and not overwrite:
            reads = not all(map(_is_loaded, sources))
            recorded = run_folder.recorded_settings(out, study.name, reads)
            config, kept = _as_begun(config, recorded)
            reading, kept_reading = _as_begun(reading, recorded)
            going_on = _going_on(out, kept | kept_reading)
        if own_process and _works_on_host(config, sources):
            devices.keep_to_host()
        guard = Guard.of([*sources, *_other_inputs(config)], overwrite)
        if out is not None:
            run_folder.spare_inputs(out, guard)
        try:
            engine = config.chosen_engine() if isinstance(config, EngineChoice) else None
            inputs = study.prepare(config, sources, reading)
        except InputError as error:
            if not going_on:
                raise
            raise InputError(f"{error} {going_on}") from error
        if out is None and default_parent is not None:
            out = default_parent / _folder_name(study, inputs)
            run_folder.spare_inputs(out, guard)
        if study.check_writes:
            study.check_writes(inputs.config, inputs.data, out, guard)
        run = Run(out, cells_at_once, engine, recompute)
        if study.trains:
            run.say(_device_line(engine))
        if out is None or not cluster.leads:
            return _run(study, inputs, run)
        record = _record(study, inputs, sources, reading, engine) | {"request": request}
        with files.locked(out):
            run_folder.claim(out, record, guard, replace_own=not study.trains, given=chosen)
            if going_on:
                run.say(going_on)
            result = dataclasses.replace(_run(study, inputs, run), folder=out)
            check_result(result, out, guard)
            if engine and engine.kernels == "gpu":
                record["gpu_kernels"] = _gpu_kernels(out)
            replaced = run_folder.replaced_files(out, study.name, run.cell_files)
            with files.replacing(out, replaced) as staged:
                run_folder.write_manifest(staged, record)
                write_result(result, staged)
        return result


def _check_sources(
    study: Study, config: Options, sources: Sequence[Any], reading: ReadOptions
) -> None:
    if len(sources) > 1 and not study.several_data_sets:
        raise InputError(f"`{study.name}` takes one --data, not {len(sources)}.")
    if (test := getattr(config, "test_data", None)) is not None and not _is_loaded(test):
        return  # `reading` is for that too.
    # Sessions can be cut at any time, and any other file has an encoding.
    useful = {"max_length", *["encoding"] * any(isinstance(f, str) for f in _other_inputs(config))}
    if not (unused := [name for name in changed_in(reading) if name not in useful]):
        return
    if not sources:
        raise InputError(f"--{unused[0]} says how to read --data, and there is none. Give --data.")
    if any(map(_is_loaded, sources)):
        raise InputError(
            f"The data is already loaded, so `reading=` with {listed(unused)} would have no "
            "effect. Give it to load_sessions or load_ratings, or give the file in place of the "
            "loaded data."
        )


def _other_inputs(config: Options) -> list[Any]:
    return [getattr(config, name, None) for name in _OTHER_INPUTS]


def _given(config: Options) -> dict[str, Any]:
    return {name: value for name, value in settings_of(config).items() if name in given_in(config)}


def _as_begun(options: _Options, recorded: Mapping[str, Any]) -> tuple[_Options, dict[str, Any]]:
    """`options` with the recorded value of each setting that was left out, and those values."""
    now = json.loads(json.dumps(settings_of(options)))
    left_out = [name for name in now if name in recorded and name not in given_in(options)]
    kept = {name: recorded[name] for name in left_out if recorded[name] != now[name]}
    try:
        return dataclasses.replace(options, **kept), kept
    except InputError:  # Such as a model of the user's own. Claiming the folder names what differs.
        return options, {}


def _going_on(folder: Path, kept: Mapping[str, Any]) -> str:
    text = (
        f"The run in {folder} goes on as it began, so it keeps {shlex.join(as_flags(kept))}. For a "
        "new run, give --overwrite or another --out."
    )
    return text if kept else ""


def _is_loaded(source: Any) -> bool:
    return isinstance(source, SessionData | RatingData)


def _works_on_host(config: Options, sources: Sequence[Any]) -> bool:
    """Whether it fits only models that count, on data whose size does not depend on the device."""
    setting = settings_of(config).get
    models = setting("models") or [setting("model")]
    others = setting("centroid") or setting("model_dir") or setting("kernels") == "gpu"
    if others or not (sources or setting("scale")):
        return False
    return all(name in MODELS and MODELS[name].on_host for name in models)


def _folder_name(study: Study, inputs: Inputs) -> str:
    settings = run_folder.identity(settings_of(inputs.config))
    return (
        f"{study.name}-{files.safe_name(inputs.label)}-{digest(settings, inputs.fingerprint)[:8]}"
    )


def _device_line(engine: Engine | None) -> str:
    how = engine and f", engine {engine.name}, kernels {engine.kernels}, {engine.precision}"
    return f"Device: {devices.counted_devices()}{how or ''}."


def _record(
    study: Study,
    inputs: Inputs,
    sources: Sequence[Any],
    reading: ReadOptions,
    engine: Engine | None,
) -> dict[str, Any]:
    """What run.json says of a run. It is passed on with the report, so it hides --keep's values."""
    flags = flags_to_read(sources, reading)
    data = {"data": flags.pop("data")} if sources else {}
    words = as_flags(data | changed_in(inputs.config) | flags)
    return {
        "study": study.name,
        "config": settings_of(inputs.config),
        "reading": settings_of(reading) | flags,
        "data_fingerprint": inputs.fingerprint,
        "command": shlex.join(["recsys-jax", study.name, *words]),
        "engine": engine and engine._asdict(),
        # To ask JAX for its devices is to take them.
        "devices": devices.describe_devices() if study.trains else [devices.describe_host()],
    }


def _gpu_kernels(folder: Path) -> dict[str, str]:
    """Which of them ran, and why any did not, in this run and in the one that it resumes."""
    from recsys_jax import triton_calls

    return run_folder.read_manifest(folder).get("gpu_kernels", {}) | triton_calls.verdicts()


def _run(study: Study, inputs: Inputs, run: Run) -> Result:
    result = study.run(inputs.config, inputs.data, run)
    summary = {"format_version": run_folder.FORMAT_VERSION, **result.summary}
    summary |= {"answer": result.presentation.answer, "warnings": run.warnings}
    return dataclasses.replace(result, summary=plain(summary))
