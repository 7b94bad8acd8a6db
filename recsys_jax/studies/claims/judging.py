"""What a claim is, how its test weighs an interval, and how the answers are shown."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recsys_jax.datasets.session_data import ALL_MARKETS
from recsys_jax.errors import InputError
from recsys_jax.report.result import Presentation, Table
from recsys_jax.report.wording import with_interval

VERDICTS = HOLDS, FAILS, UNKNOWN = "holds", "does not hold", "cannot tell"
SIMULATED = f"Simulated data says nothing of a paper, so the answer to each claim is: {UNKNOWN}."
# The column of each study's results that tells its data sets apart.
DATA_COLUMNS = {
    "saturation": "market",
    "similarity": None,
    "transfer": "target",
    "beta_sweep": "dataset",
    "beta_prediction": "test",
    "adaptive_rates": "dataset",
}
SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("claim", "where", "data", "paper")]
    + [(name, pa.float64()) for name in ("ours", "low", "high")]
    + [(name, pa.string()) for name in ("verdict", "note")]
)


class Evidence(NamedTuple):
    """What a claim's test finds.

    Attributes:
        ours: The figure that was measured, or NaN.
        low: The lower end of its 95% interval, or NaN.
        high: The upper end.
        verdict: `"holds"`, `"does not hold"` or `"cannot tell"`.
        note: What limits the verdict, in a sentence.
        paper: The paper's figure for this data set, if it is not the claim's own.
    """

    ours: float = math.nan
    low: float = math.nan
    high: float = math.nan
    verdict: str = UNKNOWN
    note: str = ""
    paper: str = ""

    def between(self, least: float = -math.inf, most: float = math.inf) -> "Evidence":
        """Holds if the interval is between `least` and `most`, and does not if none of it is."""
        inside, outside = least < self.low <= self.high < most, self.high < least or self.low > most
        return self._replace(verdict=HOLDS if inside else FAILS if outside else UNKNOWN)


@dataclasses.dataclass(frozen=True)
class Claim:
    """A statement of a paper, for the `claims` of a `ReproduceConfig`.

    Attributes:
        name: The statement, in a few words.
        where: The paper's figure or table.
        paper: What the paper found, as a figure or in words.
        study: The study whose results test it, such as `"saturation"`.
        test: A pure function of that study's results for one data set or market, as an Arrow
            table. It returns `Evidence`, or None where the claim does not apply.
        rule: What the test measures, and when the claim holds.
    """

    name: str
    where: str
    paper: str
    study: str
    test: Callable[[pa.Table], Evidence | None]
    rule: str = ""

    def __post_init__(self) -> None:
        if self.study not in DATA_COLUMNS:
            raise InputError(f"A claim's study is one of: {', '.join(DATA_COLUMNS)}.")


def estimate(value: float, error: float, freedom: float = math.inf, among: int = 1) -> Evidence:
    """With Student's 95% interval, which is wider for the best `among` several."""
    from scipy import special  # Slow to load, and --help needs only the claims' names.

    reach = special.stdtrit(min(freedom, 1e6), 1 - 0.025 / among) * error
    return Evidence(float(value), float(value - reach), float(value + reach))


def over_repeats(values: Sequence[float], step: float = 0) -> Evidence:
    """Their mean. Values that come in steps, as epochs do, may agree by chance."""
    if len(values) < 2:
        return Evidence(values[0], note="It takes --repeats=3 or more to know the noise.")
    deviation = max(float(np.std(values, ddof=1)), step / math.sqrt(12))
    return estimate(float(np.mean(values)), deviation / math.sqrt(len(values)), len(values) - 1)


def grouped(rows: Iterable[Mapping[str, Any]], column: str) -> dict[Any, list[Any]]:
    groups: dict[Any, list[Any]] = {}
    for row in rows:
        groups.setdefault(row[column], []).append(row)
    return groups


def judge(claims: Iterable[Claim], results: pa.Table, simulated: bool) -> list[dict[str, Any]]:
    """A row for each claim and each data set or market in one study's results."""
    answers = []
    for claim in claims:
        column = DATA_COLUMNS[claim.study]
        parts = np.array(results[column].to_pylist() if column else [ALL_MARKETS] * len(results))
        for part in dict.fromkeys(parts.tolist()):
            if (found := claim.test(results.filter(parts == part))) is not None:
                answers.append(answer(claim, part, found, simulated))
    return answers


def answer(claim: Claim, data: str, found: Evidence, simulated: bool = False) -> dict[str, Any]:
    if not isinstance(found, Evidence) or found.verdict not in VERDICTS:
        raise InputError(
            f"The test of {claim.name!r} returned {found!r}. It must return None, or Evidence "
            f"whose verdict is one of: {', '.join(VERDICTS)}."
        )
    if simulated:
        alone = {HOLDS: " Here the test passes.", FAILS: " Here the test fails."}
        note = f"Simulated data says nothing of the paper.{alone.get(found.verdict, '')}"
        found = found._replace(verdict=UNKNOWN, note=f"{note} {found.note}".strip())
    figures = [float(value) if math.isfinite(value) else None for value in found[:3]]
    about = (claim.name, claim.where, data, str(found.paper or claim.paper))
    return dict(zip(SCHEMA.names, (*about, *figures, found.verdict, found.note), strict=True))


def stated(
    shown: Presentation, claims: Sequence[Claim], answers: Sequence[Mapping[str, Any]]
) -> Presentation:
    """A study's presentation, with the answers to its claims."""
    sentences = [
        f"The paper's claims{f' on {data}' * (data != ALL_MARKETS)}: "
        + "; ".join(f'"{row["claim"]}", {row["verdict"]}' for row in rows)
        + "."
        for data, rows in grouped(answers, "data").items()
    ]
    if answers and shown.simulated:
        sentences = [SIMULATED]
    answered = {row["claim"] for row in answers}
    return dataclasses.replace(
        shown,
        answer=[*shown.answer, *sentences],
        tables=[*shown.tables, table(answers), rules(c for c in claims if c.name in answered)],
        notes=[*shown.notes, *notes(answers)],
    )


def table(answers: Sequence[Mapping[str, Any]]) -> Table:
    """Each different note is shown once, under its number: see `notes`."""
    numbers = {note: number for number, note in enumerate(_distinct_notes(answers), 1)}

    def ours(row: Mapping[str, Any]) -> str | None:
        value, low, high = np.array([row["ours"], row["low"], row["high"]], float)
        form = "z.1f" if abs(value) >= 10 else "z.3f"
        return None if np.isnan(value) else with_interval(value, low, high, form)

    rows = [
        {name: row[name] for name in ("claim", "where", "data", "paper")}
        | {"ours (95% interval)": ours(row), "verdict": row["verdict"]}
        | ({"note": numbers.get(row["note"], "")} if numbers else {})
        for row in answers
    ]
    return Table("The paper's claims", rows, name="claims")


def notes(answers: Sequence[Mapping[str, Any]]) -> list[str]:
    return [f"Note {number}: {note}" for number, note in enumerate(_distinct_notes(answers), 1)]


def rules(claims: Iterable[Claim]) -> Table:
    rows = [{"claim": claim.name, "what is measured": claim.rule} for claim in claims if claim.rule]
    return Table("How each claim is tested", rows, place="report")


def _distinct_notes(answers: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(row["note"] for row in answers if row["note"]))
