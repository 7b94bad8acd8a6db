"""Applies a retention policy to an export. It trains nothing, so it has no cells or run folder."""

import dataclasses
import datetime
import os
import sys
from pathlib import Path
from typing import Any

import pyarrow as pa

from recsys_jax import files
from recsys_jax.datasets import SIMULATED_MARK
from recsys_jax.datasets.session_data import SessionData
from recsys_jax.errors import InputError
from recsys_jax.guard import Guard
from recsys_jax.minimization import applying, output, present
from recsys_jax.minimization.config import MinimizeConfig
from recsys_jax.readers import kept_folder
from recsys_jax.readers.conditions import Condition
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.readers.sources import files_in
from recsys_jax.report.result import Result

ABOUT = "Keep the recent orders, and drop the rest or fold them into an aggregate."


def minimize(
    config: MinimizeConfig | None = None,
    data: Any = None,
    *,
    out: str | os.PathLike | None = None,
    reading: ReadOptions | None = None,
    overwrite: bool = False,
) -> Result:
    """Keep the recent orders, and drop the rest or fold them into an aggregate.

    Args:
        config: A `MinimizeConfig`, which says what to keep.
        data: The export, which is never changed: a file or folder, a name that
            `recsys-jax datasets` lists, or an Arrow, pandas or Polars table. Loaded sessions will
            not do, since whole rows are kept.
        out: The folder for the kept rows, the aggregate and the receipt. With None, nothing is
            written.
        reading: `ReadOptions`, for columns and filters.
        overwrite: Whether to replace an earlier result in `out`.

    Returns:
        A `Result`, whose `summary` is the receipt and whose `results` count the rows by their fate.

    Raises:
        InputError: The data, a setting or `out` cannot be used.
    """
    if not isinstance(config, MinimizeConfig | None):
        raise InputError(
            "The first argument of minimize is a MinimizeConfig, and the second is the data."
        )
    config, reading = config or MinimizeConfig(), reading or ReadOptions()
    source = _one_source(config, data)
    guard = Guard.of([source, config.forget, config.previous], overwrite)
    folder = None if out is None else files.user_path(out)
    if folder:
        output.check(folder, guard)
    applied = applying.apply(config, source, reading)
    receipt = _receipt(applied, source, reading)
    if folder:
        with output.whole_folder(folder, guard) as partial:
            receipt["checksums"]["written"] = output.write_data(applied, partial)
            files.write_json(partial / kept_folder.RECEIPT, receipt)
    for text in filter(None, [*receipt["warnings"], applied.unmatched_ids]):
        print(f"Warning: {text}", file=sys.stderr)
    shown = present.present(receipt, written=folder is not None)
    return Result(pa.Table.from_pylist(present.fates(receipt)), receipt, shown, folder=folder)


def _one_source(config: MinimizeConfig, data: Any) -> Any:
    sources = [] if data is None else data if isinstance(data, list | tuple) else [data]
    if len(sources) > 1:
        raise InputError("`minimize` takes one --data. Give a later export with --previous.")
    if not sources and config.previous is None:
        raise InputError("Name the export with --data. `minimize` simulates nothing.")
    if sources and isinstance(sources[0], SessionData):
        raise InputError("`minimize` keeps whole rows, so give it the file, not loaded sessions.")
    if sources and kept_folder.is_one(sources[0]):
        raise InputError(f"{sources[0]} is a result of `minimize`. Give it as --previous.")
    return sources[0] if sources else None


def _receipt(applied: applying.Applied, source: Any, options: ReadOptions) -> dict[str, Any]:
    """The list of --forget has no checksum here: that of a short list would give its ids away."""
    config, kept = applied.config, applied.kept
    last = config.previous and files.user_path(config.previous) / kept_folder.RECEIPT
    lists = [i for i, field in enumerate(kept.schema) if pa.types.is_nested(field.type)]
    return {
        "format_version": kept_folder.FORMAT_VERSION,
        "made_by": "recsys-jax minimize",
        "made_at": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "policy": {
            "keep_days": config.keep_days,
            "aggregate": config.aggregate,
            "min_customers": config.min_customers if config.aggregate else None,
            "forget": config.forget is not None,
            "market": list(config.market),
            "keep": [str(Condition.parse(text).without_ids(options)) for text in options.keep],
            "undated": config.undated,
        },
        **applied.counts,
        "warnings": [
            *(["These orders are simulated."] if SIMULATED_MARK in kept.column_names else []),
            *applied.warnings,
            *present.warnings(applied.counts, config.min_customers),
        ],
        "limits": present.limits(applied.counts),
        "checksums": {
            "export": {path.name: kept_folder.checksum(path) for path in _files_of(source)},
            "previous_receipt": kept_folder.checksum(last) if last else None,
            "written": {},
        },
        "reading": dataclasses.asdict(applied.reading)
        | {"width": kept.num_columns, "lists": lists},
    }


def _files_of(source: Any) -> list[Path]:
    paths = Guard.of([source], overwrite=False).inputs
    return [p / n for p in paths if p.is_dir() for n in sorted(files_in(p))] or list(paths)
