"""Runs the studies behind each figure and table of the papers, and gathers them in one report."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recsys_jax.datasets import RATINGS, SESSIONS
from recsys_jax.datasets.ratings import RatingData
from recsys_jax.datasets.session_data import ALL_MARKETS, SessionData, market_key, match_markets
from recsys_jax.datasets.simulated_markets import SMALLEST_SCALE
from recsys_jax.engines import EngineOptions
from recsys_jax.errors import InputError
from recsys_jax.files import user_path
from recsys_jax.mf.settings import PAPER_BETAS
from recsys_jax.nextitem.splits import TEN_FRACTIONS
from recsys_jax.options import option, settings_of
from recsys_jax.readers.loading import load
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.report.result import Figure, Presentation, Table
from recsys_jax.runs.runner import Run
from recsys_jax.seeds import digest, generator
from recsys_jax.studies import session_inputs
from recsys_jax.studies.claims import judging, paper_a, paper_b
from recsys_jax.studies.claims.judging import Claim, Evidence
from recsys_jax.studies.data_size import saturation
from recsys_jax.studies.markets import similarity, transfer
from recsys_jax.studies.ratings import adaptive_rates, beta_prediction, beta_sweep
from recsys_jax.studies.study import Analysis, Inputs, Study

# Each part's paper.
PARTS = {f"figure{n}": "a" for n in (4, 5, 6, 7)} | {f"table{n}": "b" for n in (2, 3, 4)}
_CLAIMS = {"a": paper_a.CLAIMS, "b": paper_b.CLAIMS}
_TITLES = {"a": "Paper A, on data optimisation", "b": "Paper B, on the first learning rate"}
_KINDS = {"a": SESSIONS, "b": RATINGS}
_PAPERS_MARKETS = ("sweden", "spain", "poland", "canada", "france", "germany")
_SMALLEST_MARKET, _SMALLEST_IN_THE_PAPER, _QUICK_SESSIONS = 500, 346_000, 3_000
_QUICK_FRACTIONS = (0.1, 0.2, 0.3, 0.5, 1.0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReproduceConfig(EngineOptions):
    """The settings of `reproduce`. All others are the papers'."""

    paper: tuple[str, ...] = option(
        ("a", "b"),
        "a needs sessions, and b ratings. With --data, a paper that has no data is left out.",
        choices=_CLAIMS,
    )
    quick: bool = option(
        False,
        f"A small size: {_QUICK_SESSIONS:,} sessions of each data set, five fractions, seven "
        "betas. Simulated data is then tiny, and barely trained on.",
    )
    only: tuple[str, ...] = option((), "The parts to run. By default all.", choices=PARTS)
    market: tuple[str, ...] = option(
        (),
        "The markets of Figure 4. Figure 5 takes the first, and Figure 7 the first three. By "
        f"default the six largest with {_SMALLEST_MARKET} sessions, or the paper's if simulated.",
    )
    fractions: tuple[float, ...] = option(
        (), "Shares of the training sessions. By default the paper's ten.", above=0, at_most=1
    )
    epochs: int | None = option(None, "Of the LSTM, in place of the paper's 25.", at_least=1)
    converge: bool = option(False, "Train the LSTM until it stops improving, not for 25 epochs.")
    repeats: int | None = option(
        None, "Runs with new seeds: by default 1 for a, and 3 for b.", at_least=1, at_most=100
    )
    seed: int = option(0, "Sets the splits and the initial weights.", at_least=0)
    scale: float | None = option(
        None, "Shrinks simulated markets, as in `saturation`.", at_least=SMALLEST_SCALE, at_most=1
    )
    claims: tuple[Claim, ...] = option((), "Each a `Claim` of your own, to test too.", flag=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(isinstance(claim, Claim) for claim in self.claims):
            raise InputError("`claims` takes a list of `Claim`.")
        if strays := [part for part in self.only if PARTS[part] not in self.paper]:
            raise InputError(f"--only={strays[0]} is of the other paper. Leave out --paper.")


class PreparedPart(NamedTuple):
    name: str
    data_name: str  # Empty for Paper B, whose studies take all the sets at once.
    study: Study
    inputs: Inputs


class Skipped(NamedTuple):
    what: str
    why: str


class Programme(NamedTuple):
    parts: list[PreparedPart]
    skipped: list[Skipped]
    refusals: list[str]  # In full. They may quote the data, so they stay out of the report.
    claims: Sequence[Claim]  # The user's.


def prepare(
    config: ReproduceConfig, sources: Sequence[Any], reading: ReadOptions
) -> Inputs[ReproduceConfig, Programme]:
    programme = Programme([], [], [], config.claims)
    loaded = list(_loaded(config, sources, reading, programme))
    sessions = [one for one in loaded if isinstance(one, SessionData)]
    ratings = [one for one in loaded if isinstance(one, RatingData)]
    _check_markets(config, sessions if sources else None)
    if sources and config.scale not in (None, 1):
        raise InputError("--scale shrinks simulated markets only. Leave it out, or use --quick.")
    for name in (name for name in PARTS if name in (config.only or PARTS)):
        if PARTS[name] == "a" and "a" in config.paper:
            for data in sessions if sources else [None]:
                given = [data] if data else []
                _add(programme, name, _settings_a(config, name, data), given, reading)
        elif PARTS[name] == "b" and "b" in config.paper and (ratings or not sources):
            _add(programme, name, _settings_b(config, not sources), ratings, reading)
    if not programme.parts:
        why = programme.refusals or [f"{one.what}: {one.why}" for one in programme.skipped]
        cause = " ".join(why) or "Paper A needs sessions, and Paper B ratings. Check --paper."
        raise InputError(f"Nothing can be run. {cause}")
    scale = getattr(programme.parts[0].inputs.config, "scale", None)
    # The user's claims change no result, so a folder takes new ones.
    config = dataclasses.replace(config, scale=scale, claims=())
    fingerprint = digest([part.inputs.fingerprint for part in programme.parts])
    return Inputs(config, programme, fingerprint, "paper " + " ".join(_papers(programme.parts)))


def _study_of(part: str) -> Study:
    studies: dict[str, Study] = {
        "figure4": saturation.STUDY,
        "figure5": saturation.STUDY,
        "figure6": similarity.STUDY,
        "figure7": transfer.STUDY,
        "table2": beta_sweep.STUDY,
        "table3": beta_prediction.STUDY,
        "table4": adaptive_rates.STUDY,
    }
    return studies[part]


def _add(
    programme: Programme,
    name: str,
    settings: Mapping[str, Any],
    given: Sequence[Any],
    reading: ReadOptions,
) -> None:
    """Prepares a part with those of the settings that its study has, or notes why it cannot."""
    paper, study = PARTS[name], _study_of(name)
    fields = {field.name for field in dataclasses.fields(study.config)}
    config = study.config(**{key: value for key, value in settings.items() if key in fields})
    try:
        inputs = study.prepare(config, given, reading)
    except InputError as error:
        where = f" on {given[0].name}" if given and paper == "a" else ""
        programme.skipped.append(Skipped(name + where, str(error)))
    else:
        data_name = "" if paper == "b" else given[0].name if given else "simulated"
        programme.parts.append(PreparedPart(name, data_name, study, inputs))


def _loaded(
    config: ReproduceConfig, sources: Sequence[Any], reading: ReadOptions, programme: Programme
) -> Iterator[SessionData | RatingData]:
    """Each under a name of its own. What cannot be had is noted in `programme`."""
    kind = _KINDS[config.paper[0]] if len(config.paper) == 1 else None
    names: list[str] = []
    for number, source in enumerate(sources, 1):
        try:
            is_loaded = isinstance(source, SessionData | RatingData)
            data = source if is_loaded else load(source, reading, kind).data
            if isinstance(data, RatingData):  # The studies would refuse all sets for one.
                beta_sweep.prepare(beta_sweep.BetaSweepConfig(), [data], reading)
        except InputError as error:
            is_path = isinstance(source, str | os.PathLike)
            what = os.fspath(source) if is_path else f"table {number}"
            unreadable = not is_path or user_path(source).exists()
            why = f"It cannot be used as {kind or 'data'}. The command's output says why."
            programme.skipped.append(Skipped(what, why if unreadable else str(error)))
            programme.refusals.append(f"{what}: {error}")
            continue
        if isinstance(data, SessionData):
            data = _sample(data, config.seed) if config.quick else data
            data = dataclasses.replace(data, name=_numbered(data.name, names))
        yield data


def _sample(data: SessionData, seed: int) -> SessionData:
    if len(data.sessions) <= _QUICK_SESSIONS:
        return data
    rng = generator("quick", seed)
    part = data.take(np.sort(rng.choice(len(data.sessions), _QUICK_SESSIONS, replace=False)))
    part = part.only([data.markets[index] for index in np.unique(part.market_of)])
    return dataclasses.replace(part, name=f"{data.name} ({_QUICK_SESSIONS:,} sessions)")


def _check_markets(config: ReproduceConfig, real: Sequence[SessionData] | None) -> None:
    known = (
        session_inputs.SIMULATED_MARKETS if real is None else [m for d in real for m in d.markets]
    )
    if known:
        match_markets(config.market, known)


def _markets(config: ReproduceConfig, data: SessionData | None) -> list[str]:
    if data is None:
        named = match_markets(config.market, session_inputs.SIMULATED_MARKETS)
        return list(named or _PAPERS_MARKETS[: 3 if config.quick else 6])
    keys = {ALL_MARKETS, *map(market_key, data.markets)}
    if named := match_markets([m for m in config.market if market_key(m) in keys], data.markets):
        return list(named)
    sizes = np.bincount(data.market_of)
    largest, *others = np.argsort(-sizes, kind="stable")[:6]
    return [
        data.markets[m] for m in (largest, *others) if m == largest or sizes[m] >= _SMALLEST_MARKET
    ]


def _settings_a(config: ReproduceConfig, part: str, data: SessionData | None) -> dict[str, Any]:
    markets = _markets(config, data)
    fractions = config.fractions or (_QUICK_FRACTIONS if config.quick else TEN_FRACTIONS)
    curves = {"fractions": fractions, "models": ["lstm"], "losses": ["cross_entropy"]}
    own: dict[str, dict[str, Any]] = {
        "figure4": {"market": markets, "models": ["lstm", "markov", "popularity"]},
        "figure5": {"market": markets[:1], "losses": ["cross_entropy", "bpr"]},
        "figure6": {"market": ()},
        "figure7": {
            "target": markets[: 1 if config.quick else 3],
            "centroid": True,
            "strategies": ["own", "source_only"],
        },
    }
    shared: dict[str, Any] = {"converge": config.converge or None, "repeats": config.repeats or 1}
    if config.quick and data is None:
        shared |= {"scale": config.scale or 0.002, "epochs": config.epochs or 4}
    return settings_of(config) | curves | shared | own[part]


def _settings_b(config: ReproduceConfig, simulated: bool) -> dict[str, Any]:
    repeats = config.repeats or (1 if config.quick and simulated else 3)
    own = {"betas": PAPER_BETAS[:: 3 if config.quick else 1], "repeats": repeats}
    return settings_of(config) | own | {"methods": ["fixed", "lre", *paper_b.RULES]}


def _papers(parts: Sequence[PreparedPart]) -> list[str]:
    return sorted({PARTS[part.name] for part in parts})


class Finished(NamedTuple):
    part: PreparedPart
    analysis: Analysis
    shown: Presentation


def measure(config: ReproduceConfig, programme: Programme, run: Run) -> dict[int, Finished]:
    """The studies share the run's cells, so what two of them need is computed once."""
    for refusal in programme.refusals:
        run.say(f"Skipping {refusal}")
    finished = []
    for part in programme.parts:
        name, data_name, study, inputs = part
        run.say(f"Running {study.name} for {name}{f' on {data_name}' * bool(data_name)}.")
        analysis = study.analysed(inputs.config, inputs.data, run)
        finished.append(
            Finished(part, analysis, study.present(inputs.config, inputs.data, analysis))
        )
    return dict(enumerate(finished))


def analyse(
    config: ReproduceConfig, programme: Programme, measured: Mapping[int, Finished]
) -> Analysis[list[Finished]]:
    finished = list(measured.values())
    papers, answers = _papers(programme.parts), []
    for paper, claim in _claims(programme):
        found = list(_answers(claim, finished)) or list(_untested(config, claim, finished))
        where = f"{paper.upper()}: {claim.where}" if paper and len(papers) > 1 else claim.where
        answers += [row | {"where": where} for row in found]
    summary = {
        "papers": papers,
        "data": {"simulated": any(one.shown.simulated for one in finished)},
        "claims": answers,
        "skipped": [one._asdict() for one in programme.skipped],
        "parts": [
            {"part": part.name, "study": part.study.name, "summary": analysis.summary}
            | {"data": part.data_name, "results": analysis.results.to_pylist()}
            for part, analysis, _ in finished
        ],
    }
    return Analysis(pa.Table.from_pylist(answers, judging.SCHEMA), summary, finished)


def _claims(programme: Programme) -> list[tuple[str, Claim]]:
    papers = [(paper, claim) for paper in _papers(programme.parts) for claim in _CLAIMS[paper]]
    return papers + [("", claim) for claim in programme.claims]


def _answers(claim: Claim, finished: Sequence[Finished]) -> Iterator[dict[str, Any]]:
    """Figures 4 and 5 share a curve, so the results of one data set are joined first."""
    runs = [one for one in finished if one.part.study.name == claim.study]
    for name in dict.fromkeys(one.part.data_name for one in runs):
        own = [one for one in runs if one.part.data_name == name]
        tested = pa.concat_tables([one.analysis.for_claims for one in own])
        if len(own) > 1:
            rows = {tuple(row.values()): row for row in tested.to_pylist()}
            tested = pa.Table.from_pylist(list(rows.values()), tested.schema)
        for row in judging.judge([claim], tested, own[0].shown.simulated):
            yield row | {"data": _label(name, row["data"])}


def _untested(
    config: ReproduceConfig, claim: Claim, finished: Sequence[Finished]
) -> Iterator[dict[str, Any]]:
    """A claim that the user did not leave out has a row, even if nothing could test it."""
    ran = any(one.part.study.name == claim.study for one in finished)
    why = (
        "It needs other data, such as the paper's own." if ran else f"`{claim.study}` did not run."
    )
    if not config.only or claim not in (*paper_a.CLAIMS, *paper_b.CLAIMS):
        yield judging.answer(claim, "none", Evidence(note=why))


def _label(data_name: str, market: str) -> str:
    return ", ".join(filter(None, [data_name, market * (market != ALL_MARKETS or not data_name)]))


def present(
    config: ReproduceConfig, programme: Programme, analysis: Analysis[list[Finished]]
) -> Presentation:
    finished, answers = analysis.findings, analysis.summary["claims"]
    # The studies of one data set take different markets of it, so the largest stands for it.
    described = sorted(
        (d for one in finished for d in one.shown.data), key=lambda d: d.get("events", 0)
    )
    data = list({(one["name"], "ratings" in one): one for one in described}.values())
    claims = dataclasses.replace(judging.table(answers), place="first")
    tested = {row["claim"] for row in answers}
    rules = judging.rules(claim for _, claim in _claims(programme) if claim.name in tested)
    notes = dict.fromkeys((one.part.study.name, n) for one in finished for n in one.shown.notes)
    explained = Table("How to read the rest", [{"study": s, "note": note} for s, note in notes])
    tables = [rules, explained, *_tables(finished)]
    skipped = [f"Skipped {one.what}: {one.why}" for one in programme.skipped]
    return Presentation(
        title="Reproducing " + ", and ".join(_TITLES[paper] for paper in _papers(programme.parts)),
        answer=[*_verdicts(config, finished, answers), *judging.notes(answers), *skipped],
        data=data,
        tables=[claims, *(dataclasses.replace(table, place="report") for table in tables)],
        figures=[*_overlaid(finished), *_other_figures(finished)],
        warnings=[*skipped, *(text for one in finished for text in one.shown.warnings)],
    )


def _verdicts(
    config: ReproduceConfig, finished: Sequence[Finished], answers: Sequence[Mapping[str, Any]]
) -> Iterator[str]:
    if all(one.shown.simulated for one in finished):
        yield f"{judging.SIMULATED} Give --data to test them."
        return
    verdicts = [row["verdict"] for row in answers]
    tally = ", ".join(f'{verdicts.count(word)} "{word}"' for word in judging.VERDICTS)
    yield f"The answers are {tally}. Each is about its own data set alone."
    sizes = [len(data.sessions_in(market)) for _, data, market in _curve_markets(finished)]
    if sizes and max(sizes) < _SMALLEST_IN_THE_PAPER:
        yield (
            f"Paper A's markets have {_SMALLEST_IN_THE_PAPER:,} sessions or more, and the largest "
            f"here has {max(sizes):,}. A claim that fails here may still be true at that size."
        )
    if "a" in _papers([one.part for one in finished]) and (config.converge or config.epochs):
        how = "to convergence" if config.converge else f"with --epochs={config.epochs}"
        yield f"The LSTM was trained {how}. The paper trains it for 25 epochs."


def _curve_markets(finished: Sequence[Finished]) -> list[tuple[str, SessionData, str]]:
    """Each market of Figures 4 and 5, with its label and its data."""
    found = {
        _label(part.data_name, market): (part.inputs.data, market)
        for part, _, _ in finished
        if part.study is saturation.STUDY
        for market in part.inputs.data.markets
    }
    return [(label, *place) for label, place in found.items()]


def _tables(finished: Sequence[Finished]) -> Iterator[Table]:
    markets = _curve_markets(finished)
    if sizes := [
        {"market": name} | similarity.sizes_of(data, market) for name, data, market in markets
    ]:
        yield Table("The data (Paper A, Table 1)", sizes, "table1_sessions")
    taken: list[str] = []
    for part, _, shown in finished:
        for table in (table for table in shown.tables if table.rows):
            name = table.name if table.name and not part.data_name else f"{part.name}_table"
            title = ": ".join(filter(None, [part.data_name, table.title]))
            yield dataclasses.replace(table, title=title, name=_numbered(name, taken))


def _overlaid(finished: Sequence[Finished]) -> Iterator[Figure]:
    """Figures 1, 4 and 5 have the markets of all the data sets."""
    if markets := _curve_markets(finished):
        yield similarity.popularity({label: d.item_counts(market) for label, d, market in markets})
    for name, draw in (("figure4", saturation.figure4), ("figure5", saturation.figure5)):
        runs = [one for one in finished if one.part.name == name]
        curves = [
            (_label(one.part.data_name, curve.market), curve)
            for one in runs
            for curve in one.analysis.findings
            if curve.learner.model.name != "popularity"
        ]
        if runs:
            yield draw(curves, runs[0].part.inputs.config)


def _other_figures(finished: Sequence[Finished]) -> Iterator[Figure]:
    taken: list[str] = []
    overlaid = ["figure4_saturation", "figure5_losses"]
    overlaid += ["figure1_popularity"] * bool(_curve_markets(finished))
    for part, _, shown in finished:
        for figure in (figure for figure in shown.figures if figure.name not in overlaid):
            caption = ": ".join(filter(None, [part.data_name, figure.caption]))
            yield dataclasses.replace(figure, caption=caption, name=_numbered(figure.name, taken))


def _numbered(name: str, taken: list[str]) -> str:
    """The name for the first that asks for it, and then NAME_2 and so on."""
    taken.append(name)
    return name if taken.count(name) == 1 else f"{name}_{taken.count(name)}"


STUDY: Study = Study(
    "reproduce",
    "Runs every experiment of a paper, and says which of its claims hold.",
    ReproduceConfig,
    prepare,
    measure,
    analyse,
    present,
    several_data_sets=True,
)
