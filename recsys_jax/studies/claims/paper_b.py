"""The claims of Paper B, tested on the results of its three studies."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recsys_jax.studies.claims.judging import (
    FAILS,
    UNKNOWN,
    Claim,
    Evidence,
    estimate,
    grouped,
    over_repeats,
)

RULES = ("dssa", "idbd", "smd")
Rows = Sequence[Mapping[str, Any]]


class Published(NamedTuple):
    """A row of Tables I and II."""

    ratings: int
    r_squared: float
    reduction: float
    epochs: int


PUBLISHED = {
    "ml-100k": Published(100_000, 0.9801, 0.381, 21),
    "ml-1m": Published(1_000_209, 0.8184, 0.392, 51),
    "ml-10m": Published(10_000_054, 0.662, 0.216, 37),
    "netflix": Published(100_480_507, 0.7525, 0.0, 35),
    "yahoo_movies": Published(221_364, 0.9694, 0.417, 24),
    "epinions": Published(664_824, 0.9838, 0.409, 22),
    "amazon": Published(5_744_088, 0.9779, 0.437, 16),
    "dating": Published(17_359_346, 0.9514, 0.368, 19),
}
_LEAST_R_SQUARED = min(row.r_squared for row in PUBLISHED.values())
_NO_LINE = Evidence(note="It takes five betas that converge to see a line.")


def published_as(counts: Mapping[str, Any]) -> str | None:
    """The paper's name for a data set of this size. Only a round size needs a second look."""
    name = next((n for n, row in PUBLISHED.items() if row.ratings == counts["ratings"]), None)
    return None if name == "ml-100k" and (counts["users"], counts["items"]) != (943, 1682) else name


def _repeats(results: pa.Table) -> list[list[Any]]:
    return list(grouped(results.to_pylist(), "repeat").values())


def _sweeps(results: pa.Table) -> list[np.ndarray]:
    """Each repeat's betas and reductions [2, points]. Empty if one of them has too few."""
    sweeps = [
        np.array([(row["beta"], row["reduction"]) for row in rows if _stopped(row)]).T
        for rows in _repeats(results)
    ]
    return sweeps if all(sweep.size >= 10 for sweep in sweeps) else []


def _stopped(row: Mapping[str, Any]) -> bool:
    return row["status"] == "converged" and row["reduction"] is not None


def _published(results: pa.Table) -> Published | None:
    return PUBLISHED.get(results.to_pylist()[0].get("paper_set"))


def _is_a_rising_line(results: pa.Table) -> Evidence:
    """By Fisher's transform of the correlation."""
    if not (sweeps := _sweeps(results)):
        return _NO_LINE
    correlations = [np.corrcoef(sweep)[0, 1] if np.ptp(sweep[1]) else 0 for sweep in sweeps]
    transformed = np.arctanh(np.clip(correlations, -0.9999, 0.9999))
    error = 1 / math.sqrt(sum(sweep.shape[1] - 3 for sweep in sweeps))
    if len(sweeps) > 1:
        error = max(error, transformed.std(ddof=1) / math.sqrt(len(sweeps)))
    found = estimate(transformed.mean(), error)
    ours, low, high = (math.tanh(end) * abs(math.tanh(end)) for end in found[:3])
    paper = _published(results)
    shown = Evidence(ours, low, high, paper=f"{paper.r_squared:g}" if paper else "")
    return shown.between(_LEAST_R_SQUARED)


def _asks_for_the_same_beta(results: pa.Table) -> Evidence:
    """The interval is that of the inverse, which stays finite for a flat line."""
    if not (sweeps := _sweeps(results)):
        return _NO_LINE
    lines = [np.polyfit(betas, saved, 1) for betas, saved in sweeps]
    inverse = over_repeats([slope / (0.4 - intercept) for slope, intercept in lines])
    ours, high, low = (math.inf if end <= 0 else 1 / end for end in inverse[:3])
    return inverse._replace(ours=ours, low=low, high=high).between(0.08, 0.17)


def _matches(found: Evidence, paper: float, tolerance: float) -> Evidence:
    found = found._replace(paper=f"{paper:g}").between(paper - tolerance, paper + tolerance)
    apart = abs(found.ours - paper) > tolerance and (found.high < paper or found.low > paper)
    return found._replace(verdict=FAILS) if apart else found


def _of_table_2(
    test: Callable[[Published, Sequence[Rows]], Evidence],
) -> Callable[[pa.Table], Evidence | None]:
    def tested(results: pa.Table) -> Evidence | None:
        if (paper := _published(results)) is None:
            return None
        repeats = [[row for row in rows if _stopped(row)] for rows in _repeats(results)]
        return test(paper, repeats) if all(repeats) else Evidence(note="No beta converged.")

    return tested


def _fixed_epochs(rows: Rows) -> float:
    return round(rows[0]["epochs"] / (1 - rows[0]["reduction"]))


def _same_epochs(paper: Published, repeats: Sequence[Rows]) -> Evidence:
    found = over_repeats([_fixed_epochs(rows) for rows in repeats], step=1)
    return _matches(found, paper.epochs, 0.15 * paper.epochs)


def _same_reduction(paper: Published, repeats: Sequence[Rows]) -> Evidence:
    largest = [max(row["reduction"] for row in rows) for rows in repeats]
    return _matches(over_repeats(largest, 1 / _fixed_epochs(repeats[0])), paper.reduction, 0.1)


def _prediction_saves(results: pa.Table) -> Evidence:
    """Both the seed and the choice of predictor count as noise."""

    def means(column: str) -> list[float]:
        groups = grouped(results.to_pylist(), column).values()
        return [float(np.mean([row["reduction"] or 0 for row in rows])) for rows in groups]

    fixed = [_fixed_epochs([row]) for row in results.to_pylist() if _stopped(row)]
    seeds = over_repeats(means("repeat"), step=1 / min(fixed, default=1))
    predictors = over_repeats(means("train"))
    reach = math.hypot(seeds.high - seeds.ours, np.nan_to_num(predictors.high - predictors.ours))
    return seeds._replace(low=seeds.ours - reach, high=seeds.ours + reach).between(0)


def _against_rules(results: pa.Table, column: str) -> list[tuple[float, float]]:
    """In each repeat, lre's mean over its predictors, and the best of the rules."""
    pairs = []
    for rows in _repeats(results):
        by_method = {row["method"]: row for row in rows}
        if not {"lre", *RULES} <= by_method.keys():
            return []
        lre, rules = by_method["lre"], [by_method[rule][column] for rule in RULES]
        best = min((value for value in rules if value is not None), default=math.nan)
        pairs.append((lre[f"mean_{column}"] or lre[column] or math.nan, best))
    return pairs


def _diverged(found: Evidence) -> Evidence:
    return Evidence(verdict=UNKNOWN, note="Training diverged.") if math.isnan(found.ours) else found


def _beats_the_rules(results: pa.Table) -> Evidence | None:
    if not (pairs := _against_rules(results, "epochs")):
        return None
    saved = [1 - lre / rule for lre, rule in pairs]
    return _diverged(over_repeats(saved, step=1 / pairs[0][1]).between(0))


def _keeps_the_error(results: pa.Table) -> Evidence | None:
    if not (pairs := _against_rules(results, "rmse")):
        return None
    return _diverged(over_repeats([lre - rule for lre, rule in pairs]).between(most=0.01))


CLAIMS = (
    Claim(
        "The saving rises linearly with beta",
        "Figure 2",
        "0.66 to 0.98",
        "beta_sweep",
        _is_a_rising_line,
        "The line's R², negative if it falls. It holds if that is above the paper's lowest, 0.662.",
    ),
    Claim(
        "Epochs at the fixed rate",
        "Table II",
        "16 to 51",
        "beta_sweep",
        _of_table_2(_same_epochs),
        "On the paper's own data sets, it holds if ours is within 15% of the paper's. It does not "
        "if ours is further off, and its interval leaves out the paper's.",
    ),
    Claim(
        "The largest saving",
        "Table II",
        "0 to 0.44",
        "beta_sweep",
        _of_table_2(_same_reduction),
        "The share of the epochs that the best beta saves. It is judged like the epochs, to 0.1.",
    ),
    Claim(
        "All lines ask for much the same beta",
        "Table III",
        "0.087 to 0.159",
        "beta_sweep",
        _asks_for_the_same_beta,
        "The beta at which the line saves 40%. It holds if that is between 0.08 and 0.17.",
    ),
    Claim(
        "Another set's line saves epochs",
        "Table III",
        "0.17 to 0.44",
        "beta_prediction",
        _prediction_saves,
        "The share of the epochs saved, as a mean over predictors, of which one that diverges "
        "saves none. It holds if that is above zero.",
    ),
    Claim(
        "Prediction stops before adaptive rules",
        "Table IV",
        "0.19 to 0.63",
        "adaptive_rates",
        _beats_the_rules,
        "The share of the best rule's epochs that lre saves. It holds if that is above zero. The "
        "paper picks the best predictor on the test set; this takes the mean of all that converge.",
    ),
    Claim(
        "Prediction ends at no worse an error",
        "Table IV",
        "at most 0.007",
        "adaptive_rates",
        _keeps_the_error,
        "The RMSE of lre, as a mean over predictors, less the best rule's. It holds if that is "
        "below 0.01.",
    ),
)
