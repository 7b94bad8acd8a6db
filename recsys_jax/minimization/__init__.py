"""Applies a retention policy to an export, in one folder that is updated in place.

`policy` joins the flags with the folder's settings, `order_rows` reads the rows, `applying` gives
each its fate, and `folder` writes the result. It trains nothing, so it has no cells or run folder.
"""

import contextlib
import dataclasses
import os
import sys
from typing import Any

import pyarrow as pa

from recsys_jax import files
from recsys_jax.datasets.products import coverage
from recsys_jax.datasets.session_data import SessionData
from recsys_jax.datasets.vocabulary import Vocabulary
from recsys_jax.errors import InputError
from recsys_jax.guard import Guard
from recsys_jax.minimization import applying, folder, order_rows, policy, receipt
from recsys_jax.minimization.applying import Applied
from recsys_jax.minimization.order_rows import Export, OrderRows
from recsys_jax.minimization.policy import Conditions, MinimizeConfig
from recsys_jax.minimization.state import FolderState
from recsys_jax.readers import kept_folder, product_list
from recsys_jax.readers.kept_folder import KeptFolder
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
        config: A `MinimizeConfig`, which says what to keep. Only the first run needs one.
        data: The export, which is never changed: a file or folder, a name that
            `recsys-jax datasets` lists, or an Arrow, pandas or Polars table. Loaded sessions will
            not do, since whole rows are kept.
        out: The folder for the kept rows, the aggregate and the receipt. If it holds an earlier
            result, the run goes on from that and replaces it. With None, nothing is written.
        reading: `ReadOptions`, for columns and filters. The folder remembers them.
        overwrite: Whether to start anew in place of an earlier result in `out`. That stops if it
            would lose an aggregate or a list of the forgotten.

    Returns:
        A `Result`, whose `summary` is the receipt and whose `results` count the rows by their fate.

    Raises:
        InputError: The data, a setting or `out` cannot be used. Nothing was changed.
    """
    if not isinstance(config, MinimizeConfig | None):
        raise InputError(
            "The first argument of minimize is a MinimizeConfig, and the second is the data."
        )
    config, reading = config or MinimizeConfig(), reading or ReadOptions()
    source, path = _one_source(data), None if out is None else files.user_path(out)
    previous = files.user_path(config.previous) if config.previous else None
    if previous and not kept_folder.is_one(previous):
        raise InputError(
            f"--previous takes a folder that `minimize` wrote, and {previous} has no "
            f"{kept_folder.RECEIPT} from it."
        )
    in_place = not overwrite
    if path and previous:
        in_place = path.exists() and path.samefile(previous)
    if path:
        inputs = [source, config.forget, config.unforget, config.products]
        inputs += [] if in_place else [previous]
        folder.spare_inputs(path, Guard.of(inputs, overwrite))
    with files.locked(path) if path else contextlib.nullcontext():
        there = folder.result_in(path) if path else None
        last = there if there and in_place else KeptFolder.read(previous) if previous else None
        key = (
            FolderState.of(there).key if there else FolderState().key
        )  # So that their hashes compare.
        state = FolderState.of(last, key) if last else FolderState(key)
        state = dataclasses.replace(state, reading=policy.reading_flags(reading, state))
        if source is None and not last:
            raise InputError(
                "Name the export with --data, or an earlier result with --out. `minimize` "
                "simulates nothing."
            )
        config = policy.completed(config, last)
        conditions, export = Conditions.of(config, reading.keep, state), None
        if source is not None:
            export = order_rows.read_export(source, state.reading, conditions.all(), last)
        elif conditions.added:
            raise InputError("--keep applies to a new export alone. Give --data, or drop --keep.")
        applied, checksums = (
            applying.apply(config, conditions, export, last, state),
            _checksums(source),
        )
        products, covered = _products(config, export, applied, last)
        summary = receipt.receipt_of(applied, conditions, checksums, last, covered)
        if there and there is not last:
            folder.refuse_loss(there, applied, overwrite)
        if path and export and not (last or there or config.anew):
            folder.refuse_to_start_beside(path, export, applied, checksums)
        if path:
            folder.write(applied, products, summary, path)
    for text in [
        *summary["warnings"],
        *(one.unmatched_ids() for one in applied.forgotten.unmatched),
    ]:
        print(f"Warning: {text}", file=sys.stderr)
    shown = receipt.present(summary, written=path is not None)
    return Result(pa.Table.from_pylist(receipt.fates(summary)), summary, shown, folder=path)


def _products(
    config: MinimizeConfig, export: Export | None, applied: Applied, last: KeptFolder | None
) -> tuple[pa.Table | None, str | None]:
    """The list, and what it covers: of the export's items, or else of those that are kept."""
    table = last and last.parquet(kept_folder.PRODUCTS)
    if product_list.is_declined(config.products) or (config.products is None and not table):
        return None, None
    kept = export.orders if export else OrderRows.as_kept(applied.kept, applied.reading, "kept")
    sold = Vocabulary(kept.ids["item"])
    if config.products is not None:
        table = product_list.read_products(
            config.products, ReadOptions(**applied.state.reading), sold
        )
    return table, coverage(table, sold)[1]


def _one_source(data: Any) -> Any:
    sources = [] if data is None else data if isinstance(data, list | tuple) else [data]
    if len(sources) > 1:
        raise InputError("`minimize` takes one --data. Run it on each export, the oldest first.")
    if sources and isinstance(sources[0], SessionData):
        raise InputError("`minimize` keeps whole rows, so give it the file, not loaded sessions.")
    if sources and kept_folder.is_one(sources[0]):
        raise InputError(f"{sources[0]} is a result of `minimize`. Give it as --out or --previous.")
    return sources[0] if sources else None


def _checksums(source: Any) -> dict[str, str]:
    paths = Guard.of([source], overwrite=False).inputs
    found = [p / name for p in paths if p.is_dir() for name in sorted(files_in(p))] or paths
    return {path.name: kept_folder.checksum(path) for path in found}
