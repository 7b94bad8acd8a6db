"""Writes the folder, and refuses a place where that would lose something."""

import dataclasses
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from recsys_jax import files
from recsys_jax.datasets import aggregate
from recsys_jax.datasets.calendar_days import days_of
from recsys_jax.datasets.session_data import market_key
from recsys_jax.errors import InputError
from recsys_jax.guard import Guard
from recsys_jax.minimization import order_rows
from recsys_jax.minimization.applying import Applied
from recsys_jax.minimization.order_rows import Export
from recsys_jax.minimization.state import FolderState, keyed_hashes
from recsys_jax.readers import kept_folder
from recsys_jax.readers.cells import flags
from recsys_jax.readers.csv_output import write_csv
from recsys_jax.readers.formats import whole_rows
from recsys_jax.readers.kept_folder import AGGREGATE, FILES, RECEIPT, KeptFolder


def spare_inputs(out: Path, guard: Guard) -> None:
    for path in (out, *(out / name for name in (*FILES, files.LOCK))):
        guard.spare_inputs(path)
    Guard().check(out / files.LOCK, lambda lock: lock.stat().st_size < 100)


def result_in(out: Path) -> KeptFolder | None:
    """Refuses a folder in which a file of the user's has the name of one of ours."""
    found = KeptFolder.read(out) if kept_folder.is_one(out) else None
    for name in FILES:
        if (out / name).exists() and not (found and name in found.contents):
            raise InputError(
                f"{out} holds a {name} that no receipt from `minimize` lists. Move it away, or "
                "choose another --out."
            )
    return found


def write(applied: Applied, products: pa.Table | None, receipt: dict[str, Any], out: Path) -> None:
    """Into a locked folder. The receipt gains the files' checksums, and alone is not private."""
    tables = {
        kept_folder.KEPT_PARQUET if applied.is_parquet else kept_folder.KEPT_CSV: applied.kept
    }
    if applied.counts:
        tables |= {AGGREGATE: applied.counts.total, kept_folder.OVERLAP: applied.counts.overlap}
    if products:
        tables[kept_folder.PRODUCTS] = products
    with files.replacing(out, [out / name for name in FILES if (out / name).exists()]) as staged:
        for name, table in tables.items():
            with files.atomic_write(staged / name, private=True) as stream:
                if name == kept_folder.KEPT_CSV:
                    write_csv(whole_rows.as_bytes(table), stream)
                else:
                    pyarrow.parquet.write_table(table, stream)
        state = {"format_version": kept_folder.FORMAT_VERSION, **dataclasses.asdict(applied.state)}
        files.write_json(staged / kept_folder.STATE, state, private=True)
        written = sorted([*tables, kept_folder.STATE])
        receipt["checksums"]["written"] = {n: kept_folder.checksum(staged / n) for n in written}
        files.write_json(staged / RECEIPT, receipt)
    for end in ("partial", "replaced"):  # A killed run of version 1 left kept rows there.
        shutil.rmtree(out.resolve().parent / f".{out.resolve().name}.{end}", ignore_errors=True)


def refuse_loss(there: KeptFolder, applied: Applied, overwrite: bool) -> None:
    """For a result that is to be replaced by one which does not go on from it."""
    lost = []
    if (old := there.parquet(AGGREGATE)) is not None and len(old):
        new = applied.counts.total if applied.counts else aggregate.no_rows()
        keys = ["market", "item", "later_item"]
        old, new = (
            one.set_column(2, "later_item", one["later_item"].fill_null("")) for one in (old, new)
        )
        both = old.join(new, keys, right_suffix=" now")
        counts = (pc.coalesce(both[f"events{end}"], both[f"nearness{end}"]) for end in ("", " now"))
        if not flags(pc.less_equal(*counts).combine_chunks()).all():
            lost.append("aggregate")
    if not FolderState.of(there).forgotten.keys() <= applied.state.forgotten.keys():
        lost.append("list of the forgotten")
    cure = "To go on from it, give it as --out, without --overwrite and --previous."
    if lost:
        raise InputError(
            f"Replacing {there.path} would lose its {' and its '.join(lost)}. {cure} To start "
            "anew, delete the folder first."
        )
    if not overwrite and whole_rows.as_bytes(there.rows) != whole_rows.as_bytes(applied.kept):
        raise InputError(
            f"{there.path} holds another result of `minimize`. {cure} To replace it, give "
            "--overwrite."
        )


def refuse_to_start_beside(
    out: Path, export: Export, applied: Applied, checksums: Mapping[str, str]
) -> None:
    """Stops if a folder beside `out` has the same shop's past or forgotten, which this lacks."""
    out = out.resolve()
    for path in sorted(out.parent.iterdir()):
        try:
            if path == out or not kept_folder.is_one(path):
                continue
            other = KeptFolder.read(path)
            lost = _only_in(other, export, applied, checksums)
            if not (lost and _is_same_shop(other, export, applied)):
                continue
        except (InputError, OSError):  # It is damaged, or someone else's.
            continue
        raise InputError(
            f"{path} is an earlier result of the same shop, and a new folder would lack its "
            f"{lost}. To go on from it, give {shlex.quote(f'--out={path}')}, or give it as "
            "--previous. To start anew all the same, add --anew."
        )


def _only_in(
    other: KeptFolder, export: Export, applied: Applied, checksums: Mapping[str, str]
) -> str:
    state, listed = FolderState.of(other), applied.forgotten.listed
    if state.first_day is None:
        older = {*other.receipt["checksums"]["export"].values()} != {*checksums.values()}
    else:
        older = state.first_day < np.nanmin(days_of(export.orders.time))
    again = keyed_hashes(listed.ids.to_pylist() if listed else [], state.key)
    lost = {"older orders": older, "list of the forgotten": state.forgotten.keys() - again}
    return " and its ".join(name for name, is_lost in lost.items() if is_lost)


def _is_same_shop(other: KeptFolder, export: Export, applied: Applied) -> bool:
    """They have a market in common, most items of the smaller, and customers if both name any."""
    theirs = order_rows.OrderRows.together([order_rows.stored_rows(other, None)]).ids
    ours = order_rows.OrderRows.together([export.orders]).ids
    markets = applied.config.market or ours["market"].to_pylist()
    if not {*map(market_key, markets)} & {*map(market_key, theirs["market"].to_pylist())}:
        return False

    def shared(role: str) -> float:
        fewer = min(len(theirs[role]), len(ours[role]))
        return flags(pc.is_in(theirs[role], ours[role])).sum() / fewer if fewer else np.nan

    return shared("item") >= 0.3 and shared("customer") != 0
