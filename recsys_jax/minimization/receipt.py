"""What `minimize` says of its work. The receipt may be passed on, so it names nobody."""

import dataclasses
import datetime
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from recsys_jax.datasets import SIMULATED_MARK, aggregate
from recsys_jax.minimization.applying import UNDATED, Applied
from recsys_jax.minimization.policy import CARRIED, Conditions
from recsys_jax.readers import kept_folder
from recsys_jax.readers.kept_folder import KeptFolder
from recsys_jax.report.result import Presentation, Table
from recsys_jax.report.wording import counted

_KEPT_ROWS = (
    "The kept rows are as personal as they were. The export is unchanged: deleting it, its backups "
    "and any earlier folder is up to you. A model holds what it learned until it is trained again."
)


def receipt_of(
    applied: Applied,
    conditions: Conditions,
    export: Mapping[str, str],
    last: KeptFolder | None,
    product_list: str | None,
) -> dict[str, Any]:
    """The list of --forget has no checksum here: that of a short list would give its ids away."""
    config, kept = applied.config, applied.kept
    lists = [i for i, field in enumerate(kept.schema) if pa.types.is_nested(field.type)]
    keep = (str(one.without_values()) for one in (*conditions.carried, *conditions.added))
    return {
        "format_version": kept_folder.FORMAT_VERSION,
        "made_by": "recsys-jax minimize",
        "made_at": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "policy": {name: getattr(config, name) for name in CARRIED}
        | {"market": list(config.market), "forget": config.forget is not None, "keep": list(keep)},
        **applied.figures,
        "product_list": product_list,
        "warnings": _warnings(applied),
        "limits": [_KEPT_ROWS, *(aggregate.LIMITS if applied.counts else ())],
        "checksums": {
            "export": dict(export),
            "previous_receipt": last and kept_folder.checksum(last.contents[kept_folder.RECEIPT]),
            "written": {},
        },
        "reading": dataclasses.asdict(applied.reading)
        | {"width": kept.num_columns, "lists": lists},
    }


def _warnings(applied: Applied) -> list[str]:
    figures = applied.figures
    kept, orders = figures["kept_rows"], figures["orders"]
    texts = {
        "Of the export's orders from before the last cut-off, {:,} or more were never seen before. "
        "They cannot be told from those of the same days that have expired, so they are neither "
        "kept nor folded.": orders["never_seen"],
        "{:,} orders have fewer rows in this export than were kept last time. The export's rows "
        "replace them.": orders["shortened"],
        "{:,} kept rows have no date that can be believed. Each expires --keep_days after the run "
        "that first saw it.": kept["undated"],
        "{:,} rows have no date, and are dropped, as --undated asks.": figures["dropped_rows"].get(
            UNDATED
        ),
        "{:,} kept rows are older than the cut-off, since an order expires whole and theirs has "
        "later rows.": kept["older_than_the_cut_off"],
        "{:,} kept rows were given their order's id, date or customer, which stood only on a row "
        "that is dropped.": kept["completed_from_a_dropped_row"],
    }
    found = ["These orders are simulated."] * (SIMULATED_MARK in applied.kept.column_names)
    found += [*applied.warnings, *(one.unmatched_warning() for one in applied.forgotten.unmatched)]
    found += [text.format(count) for text, count in texts.items() if count]
    if applied.counts:
        by_customer = applied.counts.threshold_counts == "customers"
        found += aggregate.threshold_warnings(applied.config.min_customers, by_customer)
    return found


def present(receipt: Mapping[str, Any], written: bool) -> Presentation:
    rows, orders = receipt["rows"], receipt["orders"]
    answer = [f"{orders['kept']:,} orders are kept: those from {receipt['cut_off']} on."]
    if folded := receipt.get("aggregate"):
        answer.append(
            f"{orders['folded']:,} older orders are folded into the aggregate. It has "
            f"{folded['items']:,} items and {folded['pairs']:,} pairs, each of which at least "
            f"{receipt['policy']['min_customers']} {folded['threshold_counts']} shared."
        )
        if shuffled := folded["orders_folded_in_random_order"]:
            answer.append(
                f"The items of {shuffled:,} orders were folded in a random order, since the export "
                "does not have them in the order of purchase."
            )
    else:
        answer.append(f"{orders['dropped_as_expired']:,} older orders are dropped.")
    if orders["late"]:
        answer.append(
            f"{orders['late']:,} of the older orders came late, from days that were never seen."
        )
    if people := receipt["forgotten_customers"]:
        answer.append(f"The list of the forgotten has {counted(people, 'customer')}.")
    if covered := receipt["product_list"]:
        answer.append(covered)
    if not written:
        answer.append("Nothing was written, since no folder was named.")
    table = [{"what became of them": one["fate"], "rows": one["rows"]} for one in fates(receipt)]
    read = rows["in_the_export"] + rows["kept_last_time"]
    sources = ", with those kept last time" * bool(rows["kept_last_time"])
    return Presentation(
        f"{receipt['policy']['keep_days']:,} days kept, of {read:,} rows read{sources}",
        answer,
        data=[],
        tables=[Table("Rows", table)],
        notes=receipt["limits"],
        warnings=receipt["warnings"],
    )


def fates(receipt: Mapping[str, Any]) -> list[dict[str, Any]]:
    """They add up to the rows that were read."""
    counts = {fate: receipt["rows"][fate] for fate in ("kept", "folded")}
    counts |= {f"dropped ({reason})": rows for reason, rows in receipt["dropped_rows"].items()}
    return [{"fate": fate, "rows": rows} for fate, rows in counts.items()]
