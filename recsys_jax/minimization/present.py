"""What `minimize` says of its work, on the terminal and in the receipt."""

from collections.abc import Mapping
from typing import Any

from recsys_jax.report.result import Presentation, Table
from recsys_jax.studies import aggregates

_KEPT_ROWS = (
    "The kept rows are as personal as they were. The export and earlier folders are unchanged: "
    "deleting them, and their backups, is up to you."
)


def limits(counts: Mapping[str, Any]) -> list[str]:
    return [_KEPT_ROWS, *(aggregates.LIMITS if "aggregate" in counts else ())]


def warnings(counts: Mapping[str, Any], min_customers: int) -> list[str]:
    kept, folded = counts["kept_rows"], counts.get("aggregate", {})
    texts = {
        "{:,} rows have no date. They are kept, and will never expire. Give them dates, or drop "
        "them with --undated=drop.": kept["undated"],
        "{:,} rows have no date, and are dropped, as --undated asks.": counts["dropped_rows"].get(
            "undated"
        ),
        "{:,} kept rows are older than the cut-off, since an order expires whole and theirs has "
        "later rows.": kept["older_than_the_cut_off"],
        "{:,} kept rows were given their order's id, date or customer, which stood only on a row "
        "that is dropped.": kept["completed_from_a_dropped_row"],
        "{:,} folded orders name no customer. They add to the counts, but never help an item or "
        "pair over the threshold.": folded.get("folded_orders_without_a_customer"),
    }
    found = [text.format(count) for text, count in texts.items() if count]
    return found + (
        aggregates.threshold_warnings(min_customers, _by_customer(folded)) if folded else []
    )


def present(receipt: Mapping[str, Any], written: bool) -> Presentation:
    rows, orders = receipt["rows"], receipt["orders"]
    answer = [f"{orders['kept']:,} orders are kept: those from {receipt['cut_off']} on."]
    if folded := receipt.get("aggregate"):
        answer.append(
            f"{orders['folded']:,} older orders are folded into the aggregate. It has "
            f"{folded['items']:,} items and {folded['pairs']:,} pairs, each of which at least "
            f"{receipt['policy']['min_customers']} {folded['threshold_counts']} shared."
        )
    else:
        answer.append(f"{orders['dropped_as_expired']:,} older orders are dropped.")
    if not written:
        answer.append("Nothing was written, since no folder was named.")
    table = Table(
        "Rows", [{"what became of them": f["fate"], "rows": f["rows"]} for f in fates(receipt)]
    )
    read = rows["in_the_export"] + rows["kept_last_time"]
    sources = ", with those kept last time" * bool(rows["kept_last_time"])
    return Presentation(
        f"{receipt['policy']['keep_days']:,} days kept, of {read:,} rows read{sources}",
        answer,
        data=[],
        tables=[table],
        notes=receipt["limits"],
        warnings=receipt["warnings"],
    )


def fates(receipt: Mapping[str, Any]) -> list[dict[str, Any]]:
    """They add up to the rows that were read."""
    counts = {fate: receipt["rows"][fate] for fate in ("kept", "folded")}
    counts |= {f"dropped ({reason})": rows for reason, rows in receipt["dropped_rows"].items()}
    return [{"fate": fate, "rows": rows} for fate, rows in counts.items()]


def _by_customer(folded: Mapping[str, Any]) -> bool:
    return folded["threshold_counts"] == "customers"
