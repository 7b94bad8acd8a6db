"""What a file holds, and how it was read. Nothing is trained, so there are no cells."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_jax.datasets import RATINGS, SESSIONS, checks
from recsys_jax.datasets.calendar_days import days_of, iso
from recsys_jax.datasets.ratings import RatingData
from recsys_jax.datasets.session_data import SessionData, match_markets
from recsys_jax.datasets.simulated_markets import MARKETS, simulate_markets
from recsys_jax.datasets.simulated_ratings import SHAPES, simulate_ratings
from recsys_jax.errors import InputError, listed
from recsys_jax.files import user_path
from recsys_jax.guard import Guard, starts_with
from recsys_jax.nextitem.splits import VALIDATION_SHARE, share_of
from recsys_jax.options import Options, option
from recsys_jax.readers.conditions import Condition
from recsys_jax.readers.export import HEADERS, check_export_name, export, is_own_export
from recsys_jax.readers.loading import load
from recsys_jax.readers.ratings import REPEATED
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.readers.rows import Account
from recsys_jax.report.result import Curves, Figure, Presentation, Series, Table
from recsys_jax.runs import folder as run_folder
from recsys_jax.runs.cell import Cell
from recsys_jax.runs.runner import Run
from recsys_jax.studies.session_inputs import cut
from recsys_jax.studies.study import Analysis, Inputs, Study

SIMULATED_SCALE = 0.02


@dataclasses.dataclass(frozen=True, kw_only=True)
class DescribeConfig(Options):
    """The settings of `describe`."""

    market: tuple[str, ...] = option((), "The markets to describe and export. By default, all.")
    kind: str | None = option(
        None, "What the data holds, if its columns leave a doubt.", choices=(SESSIONS, RATINGS)
    )
    export: str | None = option(None, "A CSV file to write the prepared data to.")
    seed: int = option(0, "The seed of simulated ratings.", at_least=0)


Described = tuple[SessionData | RatingData, Account | None]


def prepare(
    config: DescribeConfig, sources: Sequence[Any], reading: ReadOptions
) -> Inputs[DescribeConfig, Described]:
    if config.export is not None:
        check_export_name(user_path(config.export))
    data: SessionData | RatingData
    account = None
    if sources and isinstance(sources[0], SessionData | RatingData):
        data = sources[0]
    elif sources:
        data, account = load(sources[0], reading, config.kind)
        for condition in map(Condition.parse, reading.keep):
            account.rename(condition.reason, condition.without_values().reason)
    elif config.kind == RATINGS:
        data = simulate_ratings("simulated_films", SHAPES["films"], config.seed)
    else:
        names = match_markets(config.market or ["all"], list(MARKETS))
        data = cut(simulate_markets(names, SIMULATED_SCALE), reading)
    if config.market:
        if isinstance(data, RatingData):
            raise InputError(f"{data.name} holds ratings, which have no market. Drop --market.")
        data = data.only(match_markets(config.market, data.markets))
    return Inputs(config, (data, account), data.fingerprint(), data.name)


def plan(config: DescribeConfig, loaded: Described, run: Run) -> dict[Any, Cell]:
    data, _ = loaded
    if config.export is not None:
        path = user_path(config.export)
        export(data, path)
        kind = SESSIONS if isinstance(data, SessionData) else RATINGS
        run.say(f"Exported the prepared {kind} to {path}")
    return {}


def check_writes(config: DescribeConfig, loaded: Described, out: Path | None, guard: Guard) -> None:
    if config.export is None:
        return
    path = user_path(config.export)
    in_a_run = (path.parent / run_folder.MANIFEST).exists()
    if path.name == run_folder.RESULTS and (
        in_a_run or (out and path.parent.resolve() == out.resolve())
    ):
        raise InputError(f"{path} belongs to a run folder. Give --export another name.")

    def is_ours(path: Path) -> bool:
        return starts_with(path, *HEADERS) and is_own_export(path, loaded[0])

    guard.check(path, is_ours)


Counts = list[dict[str, Any]]


def analyse(config: DescribeConfig, loaded: Described, outcomes: Mapping) -> Analysis[Counts]:
    data, account = loaded
    if isinstance(data, SessionData):
        kind, rows = SESSIONS, _market_rows(data)
    else:
        kind, rows = RATINGS, [_rating_row(data, account)]
    summary = {"kind": kind, "data": data.summary()}
    if isinstance(data, SessionData):
        summary |= _customers_and_days(data)
    if account:
        summary["reading"] = {k: v for k, v in vars(account).items() if k != "warnings"}
    return Analysis(pa.Table.from_pylist(rows), summary, rows)


def _customers_and_days(data: SessionData) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if (persons := data.persons) is not None and len(known := persons[persons >= 0]):
        sessions = np.bincount(known)
        found["customers"] = int(np.count_nonzero(sessions))
        found["sessions_of_largest_customer"] = int(sessions.max())
        found["sessions_without_customer"] = len(persons) - len(known)
    if data.times is not None and len(days := days_of(data.times[np.isfinite(data.times)])):
        found |= {"first_day": iso(days.min()), "last_day": iso(days.max())}
    return found


def _market_rows(data: SessionData) -> Counts:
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


def _rating_row(data: RatingData, account: Account | None) -> dict[str, Any]:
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
        "repeated_pairs": account.dropped.get(REPEATED, 0) if account else 0,
    }


_MARKETS_DRAWN = 6


def present(config: DescribeConfig, loaded: Described, analysis: Analysis[Counts]) -> Presentation:
    (data, account), rows = loaded, analysis.findings
    if isinstance(data, SessionData):
        title, figure = "Markets, after preparation", _session_figure(data, rows)
        warnings = _session_warnings(data, rows)
    else:
        title, figure, warnings = "Ratings", _rating_figure(data), []
    tables = [Table(title, [{k.replace("_", " "): v for k, v in row.items()} for row in rows])]
    notes = []
    if account:
        tables, notes = _account_tables(account) + tables, _account_notes(account)
    elif data.simulated and isinstance(data, SessionData):
        notes = [f"The simulated markets are shown at {SIMULATED_SCALE:.0%} of their full size."]
    answer, facts = [_answer(data)], analysis.summary
    if "customers" in facts:
        answer.append(
            f"The sessions are of {facts['customers']:,} customers. The largest has "
            f"{facts['sessions_of_largest_customer']:,} of them, and "
            f"{facts['sessions_without_customer']:,} have no customer."
        )
    if "first_day" in facts:
        answer.append(f"They date from {facts['first_day']} to {facts['last_day']}.")
    title, warnings = f"What {data.name} holds", [*dict.fromkeys([*data.warnings, *warnings])]
    return Presentation(title, answer, [data.summary()], tables, [figure], notes, warnings)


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
    counts |= {f"read with {what}": rows for what, rows in account.set_aside.items()}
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


def _session_warnings(data: SessionData, rows: Counts) -> list[str]:
    """Each large market is checked alone, as a study would. The small ones share a warning."""
    validation = {row["market"]: share_of(row["sessions"], VALIDATION_SHARE) for row in rows}
    tiny = {name: checks.validation_warnings(name, size) for name, size in validation.items()}
    large = [name for name in tiny if not tiny[name]]
    if len(rows) == 1:
        return checks.session_warnings(data) + tiny[rows[0]["market"]]
    found = [
        w for m in large[: checks.MARKETS_CHECKED] for w in checks.session_warnings(data.only([m]))
    ]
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


def _session_figure(data: SessionData, rows: Counts) -> Figure:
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


STUDY: Study = Study(
    "describe",
    "Show what a file holds and how it was read.",
    DescribeConfig,
    prepare,
    plan,
    analyse,
    present,
    trains=False,
    check_writes=check_writes,
)
