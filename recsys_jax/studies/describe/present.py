"""The counts in tables and figures, how the file was read, and what a study would warn of."""

import numpy as np

from recsys_jax.datasets import checks
from recsys_jax.datasets.ratings import RatingData
from recsys_jax.datasets.session_data import SessionData
from recsys_jax.errors import listed
from recsys_jax.nextitem.splits import VALIDATION_SHARE, share_of
from recsys_jax.readers.account import Account
from recsys_jax.report.result import Curves, Figure, Presentation, Series, Table
from recsys_jax.studies.describe.analyse import Rows
from recsys_jax.studies.describe.config import SIMULATED_SCALE, DescribeConfig, Loaded
from recsys_jax.studies.study import Analysis

_MARKETS_CHECKED, _MARKETS_DRAWN = 20, 6


def present(config: DescribeConfig, loaded: Loaded, analysis: Analysis[Rows]) -> Presentation:
    (data, account), rows = loaded, analysis.findings
    if isinstance(data, SessionData):
        title, figure = "Markets, after preparation", _session_figure(data, rows)
        warnings = _session_warnings(data, rows)
    else:
        title, figure, warnings = "Ratings", _rating_figure(data), checks.rating_warnings(data)
    tables = [Table(title, [{k.replace("_", " "): v for k, v in row.items()} for row in rows])]
    notes = []
    if account:
        tables, notes = _account_tables(account) + tables, _account_notes(account)
    elif data.simulated and isinstance(data, SessionData):
        notes = [f"The simulated markets are shown at {SIMULATED_SCALE:.0%} of their full size."]
    title, warnings = f"What {data.name} holds", [*data.warnings, *warnings]
    return Presentation(title, [_answer(data)], [data.summary()], tables, [figure], notes, warnings)


def _answer(data: SessionData | RatingData) -> str:
    if isinstance(data, SessionData):
        counts = data.sessions.item_counts(len(data.vocabulary))
    else:
        counts = np.bincount(data.items)
    counts = np.sort(counts[counts > 0])[::-1]
    top = np.searchsorted(np.cumsum(counts), counts.sum() / 2) + 1
    unit = "events" if isinstance(data, SessionData) else "ratings"
    return f"The most popular {top:,} of the {len(counts):,} items make up half of the {unit}."


def _account_tables(account: Account) -> list[Table]:
    roles = [
        {"role": role, "column": account.columns.get(role, "none"), "decided by": rule}
        for role, rule in account.rules.items()
    ]
    counts = {"read": account.rows}
    counts |= {f"dropped: {reason}": rows for reason, rows in account.dropped.items()}
    counts["kept"] = account.rows - sum(account.dropped.values())
    rows = [{"rows": what, "count": count} for what, count in counts.items()]
    return [Table("Columns", roles), Table("Rows of the whole file", rows)]


def _account_notes(account: Account) -> list[str]:
    files = f" ({account.files:,} files)" if account.files > 1 else ""
    notes = [f"Format: {account.format}{files}.", f"Order: {account.order}."]
    if account.unused_columns:
        notes.append(f"Columns not used: {listed(account.unused_columns)}.")
        notes += [
            f"No {role} column was recognised. If there is one, name it with --{role}_column."
            for role in ("time", "customer")
            if "session" in account.rules and role not in account.columns
        ]
    return notes


def _session_warnings(data: SessionData, rows: Rows) -> list[str]:
    """Each large market is checked alone, as a study would. The small ones share a warning."""
    validation = {row["market"]: share_of(row["sessions"], VALIDATION_SHARE) for row in rows}
    tiny = {name: checks.validation_warnings(name, size) for name, size in validation.items()}
    large = [name for name in tiny if not tiny[name]]
    if len(rows) == 1:
        return checks.session_warnings(data) + tiny[rows[0]["market"]]
    found = [w for m in large[:_MARKETS_CHECKED] for w in checks.session_warnings(data.only([m]))]
    found = found or checks.session_warnings(data)
    if len(large) < len(rows):
        found.append(
            f"In {len(rows) - len(large):,} of the {len(rows):,} markets, a study's validation set "
            f"would be tiny (under {checks.FEW_VALIDATION_SESSIONS} sessions), and its figures "
            f"mostly noise. Large enough: {listed(large) or 'none'}."
        )
    return found


def _by_rank(label: str, counts: np.ndarray) -> Series:
    counts = np.sort(counts[counts > 0])[::-1]
    ranks = np.unique(np.geomspace(1, len(counts), 120).round().astype(int))
    return Series(label, ranks.tolist(), counts[ranks - 1].tolist())


def _session_figure(data: SessionData, rows: Rows) -> Figure:
    popularity, lengths = [], []
    for market in (row["market"] for row in rows[:_MARKETS_DRAWN]):
        own = data.sessions.take(data.sessions_in(market)) if len(rows) > 1 else data.sessions
        popularity.append(_by_rank(market, own.item_counts(len(data.vocabulary))))
        sizes, counts = np.unique(own.lengths, return_counts=True)
        at_least = 100 * np.cumsum(counts[::-1])[::-1] / len(own)
        lengths.append(Series(market, sizes.tolist(), at_least.tolist()))
    which = f", in the {_MARKETS_DRAWN} largest markets" if len(rows) > _MARKETS_DRAWN else ""
    panels = [
        Curves("Popularity", "Item's rank", "Events", popularity, log_x=True, log_y=True),
        Curves("Session length", "Items", "Sessions at least this long (%)", lengths, log_x=True),
    ]
    return Figure("popularity", f"How often items occur, and how long sessions are{which}.", panels)


def _rating_figure(data: RatingData) -> Figure:
    values, counts = np.unique(data.ratings, return_counts=True)
    if len(values) > 50:
        counts, edges = np.histogram(data.ratings.astype(np.float64), 50)
        values = (edges[1:] + edges[:-1]) / 2
    ranked = [
        _by_rank("items", np.bincount(data.items)),
        _by_rank("users", np.bincount(data.users)),
    ]
    scale = Series("ratings", values.tolist(), counts.tolist(), style="points")
    panels = [
        Curves("Popularity", "Rank", "Ratings", ranked, log_x=True, log_y=True),
        Curves("Scale", "Rating", "Ratings", [scale]),
    ]
    return Figure("popularity", "Ratings of each item and user, and of each value.", panels)
