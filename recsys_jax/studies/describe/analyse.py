"""The counts of each market, or of the ratings."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_jax.datasets import checks
from recsys_jax.datasets.ratings import RatingData
from recsys_jax.datasets.session_data import SessionData
from recsys_jax.readers.columns import RATINGS, SESSIONS
from recsys_jax.studies.describe.config import DescribeConfig, Loaded
from recsys_jax.studies.study import Analysis

Rows = list[dict[str, Any]]


def analyse(config: DescribeConfig, loaded: Loaded, outcomes: Mapping) -> Analysis[Rows]:
    data, account = loaded
    if isinstance(data, SessionData):
        kind, rows = SESSIONS, _market_rows(data)
    else:
        kind, rows = RATINGS, [_rating_row(data)]
    summary = {"kind": kind, "data": data.summary()}
    if account:
        summary["reading"] = {k: v for k, v in vars(account).items() if k != "warnings"}
    return Analysis(pa.Table.from_pylist(rows), summary, rows)


def _market_rows(data: SessionData) -> Rows:
    """The largest market first."""
    rows, all_lengths = [], data.sessions.lengths
    by_market = np.argsort(data.market_of, kind="stable")
    ends = np.cumsum(np.bincount(data.market_of, minlength=len(data.markets)))
    for market, own in zip(data.markets, np.split(by_market, ends[:-1]), strict=True):
        if len(own):
            lengths = all_lengths[own]
            items = data.sessions.take(own).items if len(data.markets) > 1 else data.sessions.items
            counts = np.unique(items, return_counts=True)[1]
            rows.append(
                {
                    "market": market,
                    "sessions": len(own),
                    "events": len(items),
                    "items": len(counts),
                    "items_seen_once": int(np.sum(counts == 1)),
                    "mean_length": float(lengths.mean()),
                    "median_length": float(np.median(lengths)),
                    "max_length": int(lengths.max()),
                }
            )
    return sorted(rows, key=lambda row: -row["sessions"])


def _rating_row(data: RatingData) -> dict[str, Any]:
    users, items = len(data.user_vocabulary), len(data.item_vocabulary)
    return {
        "dataset": data.name,
        "ratings": len(data),
        "users": users,
        "items": items,
        "lowest": float(str(data.ratings.min())),  # by way of text, so that 0.1 stays 0.1
        "highest": float(str(data.ratings.max())),
        "mean": float(data.ratings.mean(dtype=np.float64)),
        "percent_filled": 100 * len(data) / (users * items),
        "repeated_pairs": checks.repeated_pairs(data),
    }
