"""The figures of `evaluate` in words, tables and one plot."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from recsys_jax.datasets.checks import FEW_VALIDATION_SESSIONS
from recsys_jax.datasets.session_data import ALL_MARKETS
from recsys_jax.nextitem import splits
from recsys_jax.report.result import Curves, Figure, Presentation, Series, Table
from recsys_jax.report.wording import with_interval
from recsys_jax.studies.scoring import trained_on
from recsys_jax.studies.scoring.evaluate.config import EvaluateConfig
from recsys_jax.studies.scoring.evaluate.material import Division, Material, figures_of, gains_of
from recsys_jax.studies.scoring.evaluate.scores import Answered, Row, saved_label
from recsys_jax.studies.session_inputs import in_market
from recsys_jax.studies.study import Analysis

_HELD_OUT = {
    splits.RANDOM: "random sessions that no fit saw",
    splits.TEMPORAL: "the latest sessions, which no fit saw",
    splits.LAST_ITEM: "each session's last item, which no fit saw",
    splits.LAST_ORDER: "the items of each customer's last order, which no fit saw",
    None: "every item after the first of each test session",
}
_AXES = {"accuracy": "Accuracy (HR@k)", "mrr": "MRR@k", "recall": "Recall@k", "ndcg": "NDCG@k"}


def present(
    config: EvaluateConfig, material: Material, analysis: Analysis[list[Answered]]
) -> Presentation:
    markets = {
        market: {
            part: [row for row in analysis.summary[part] if row["market"] == market]
            for part in ("means", "groups", "differences", "trials")
        }
        for market in config.market
    }
    answer: list[str] = []
    for division in (one for one in material.divisions if one.repeat == 0):
        rows, unsure = markets[division.market], _unverified(material, division)
        rows["differences"] = [
            r for r in rows["differences"] if unsure not in (r["model"], r["other"])
        ]
        answer += _findings(config, material, division, rows)
    return Presentation(
        title=f"How well each model predicts the next {'order' if config.whole_orders else 'item'}",
        answer=answer,
        data=[data.summary() for data in (material.data, material.test) if data],
        tables=[table for name, rows in markets.items() for table in _tables(config, name, rows)],
        figures=[_figure(config, {name: rows["means"] for name, rows in markets.items()})],
        notes=list(_notes(config, material)),
        warnings=[
            f"{entry.label} diverged in {entry.division.market}, repeat {entry.division.repeat}"
            f"{f', with {_settings(entry.settings)}' if entry.settings else ''}: "
            f"{result.diverged}. Try a lower --learning_rate."
            for entry, result in analysis.findings
        ],
    )


def _unverified(material: Material, division: Division) -> str | None:
    """The label of a saved model that may have seen the test sessions."""
    if material.saved and not trained_on.is_verified(material.saved, division.test.data):
        return saved_label(material.saved)
    return None


def _findings(
    config: EvaluateConfig, material: Material, division: Division, rows: Mapping[str, list[Row]]
) -> Iterator[str]:
    where, items = in_market(division.market), material.fewest_items(division)
    if not (ks := [k for k in config.k if k < items]):
        yield f"{where}, every --k covers all {items} items, so no model can be judged. Lower --k."
        return
    k, unsure, first = ks[-1], _unverified(material, division), gains_of(config)[0]
    ranked = sorted((r for r in rows["means"] if r["k"] == k), key=lambda row: -row[first])
    if not ranked:
        yield f"{where}, no model finished training."
        return

    def scored(row: Row) -> str:
        if config.whole_orders:
            return (
                f"{where}, {row['label']} has a recall at {k} of {_ranged(row, 'recall')} and an "
                f"NDCG of {_ranged(row, 'ndcg')}, over {row['predictions']:,} orders."
            )
        return (
            f"{where}, {row['label']} has a top-{k} accuracy (HR@{k}) of {_ranged(row, 'accuracy')}"
            f" and an MRR@{k} of {_ranged(row, 'mrr')}, over {row['predictions']:,} predictions."
        )

    compared = [row for row in ranked if row["label"] != unsure]
    best = (compared or ranked)[0]
    if compared:
        judged = len(compared) > 1 and not division.twins
        yield scored(best) + (
            _lead(best, compared[1], rows["differences"], first) if judged else ""
        )
    for row in (row for row in ranked if row["label"] == unsure):
        yield (
            f"{scored(row)} That holds only if it never saw these sessions. No times show that, so "
            "it is compared with no other model."
        )
    if unseen := best["unseen_targets"]:
        targets = "the items in those orders" if config.whole_orders else "those targets"
        text = f"{unseen:,} of {targets} ({unseen / best['targets']:.1%}) never occur in"
        yield f"{text} its training. They are counted{'' if config.split else ', as misses'}."


def _lead(best: Row, second: Row, differences: Sequence[Row], metric: str) -> str:
    for row in differences:
        both = {row["model"], row["other"]} == {best["label"], second["label"]}
        if both and row["k"] == best["k"]:
            if best["sessions"] < FEW_VALIDATION_SESSIONS:
                return f" The sessions are too few to tell it from {second['label']}."
            sign = 1 if row["model"] == best["label"] else -1
            low, high = sorted(sign * row[f"{metric}_{end}"] for end in ("low", "high"))
            lead = with_interval(sign * row[metric], low, high, "z.4f")
            if round(low, 4) > 0:
                return f" It leads the next, {second['label']}, by {lead}."
            return f" It cannot be told from {second['label']}: the difference is {lead}."
    return ""


def _ranged(row: Row, name: str, digits: int = 4) -> str | None:
    value, low, high = (row.get(name + end) for end in ("", "_low", "_high"))
    if value is None or low is None or high is None:
        return None if value is None else f"{value:z.{digits}f}"
    return with_interval(value, low, high, f"z.{digits}f")


def _settings(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in settings.items())


def _tables(config: EvaluateConfig, market: str, rows: Mapping[str, list[Row]]) -> Iterator[Table]:
    where = "" if market == ALL_MARKETS else f", in {market}"
    gains = gains_of(config)
    trials = [
        {"model": row["label"], "repeat": row["repeat"], "settings": _settings(row["settings"])}
        | {"k": row["k"], **{name: _ranged(row, name) for name in gains[:2]}}
        | {"chosen": row["chosen"]}
        for row in rows["trials"]
    ]
    means = [
        {"model": row["label"], "k": row["k"]}
        | {name: _ranged(row, name, 4 if name in gains else 3) for name in figures_of(config)}
        | {name: row[name] for name in config.metrics or ()}
        | {"seconds": round(row["seconds"])}
        for row in rows["means"]
    ]
    groups: dict[tuple[str, int], Row] = {}
    for row in rows["groups"]:
        shown = groups.setdefault((row["label"], row["k"]), {"model": row["label"], "k": row["k"]})
        if row["predictions"] and row["group"] != "unseen":
            shown[row["group"]] = f"{_ranged(row, 'accuracy', 3)} of {row['predictions']:,}"
    differences = [
        {"model": row["model"], "less": row["other"], "k": row["k"]}
        | {name: _ranged(row, name) for name in gains}
        for row in rows["differences"]
    ]
    found = "Share of the items found" if config.whole_orders else "Accuracy"
    tables = {
        "Trials, on a slice of the training data": trials,
        "Scores": means,
        f"{found} by kind of target": list(groups.values()),
        "Paired differences": differences,
    }
    return (Table(title + where, some) for title, some in tables.items() if some)


def _figure(config: EvaluateConfig, means: Mapping[str, Sequence[Row]]) -> Figure:
    def series(rows: Sequence[Row], label: str, metric: str) -> Series:
        own = [row for row in rows if row["label"] == label]
        names = ("k", metric, f"{metric}_low", f"{metric}_high")
        return Series(label, *([row[name] for row in own] for name in names))  # type: ignore[arg-type]

    panels = [
        Curves(
            "" if market == ALL_MARKETS else market,
            "Length of the list, k",
            _AXES[metric],
            [series(rows, label, metric) for label in dict.fromkeys(r["label"] for r in rows)],
            bands="Bands are 95% intervals.",
        )
        for market, rows in means.items()
        for metric in gains_of(config)[:2]
    ]
    shown = "Recall and NDCG" if config.whole_orders else "Accuracy and MRR"
    return Figure("scores", f"{shown} at each --k, with 95% intervals.", panels, columns=2)


def _notes(config: EvaluateConfig, material: Material) -> Iterator[str]:
    if config.whole_orders:
        yield (
            f"The targets are {_HELD_OUT[config.split] if config.split else 'the test orders'}. "
            "Each order is predicted from its customer's earlier training orders. Recall is the "
            "share of its items among the k best, accuracy is whether any was, and NDCG is "
            "normalised over the whole order. Each is a mean over the orders."
        )
    else:
        yield (
            f"The targets are {_HELD_OUT[config.split]}. Accuracy is how often the target was "
            "among the k best of the whole catalogue, and a tie counts against it. MRR and NDCG "
            "are cut at k."
        )
    luck = f" and for the spread of {config.repeats} repeats" * (config.repeats > 1)
    yield (
        f"Brackets hold 95% intervals. They allow for the draw of test sessions{luck}"
        f"{'' if luck else ', but not for the luck of one fit: --repeats adds that'}."
    )
    yield (
        "A repeated target came earlier in its session, and a new one did not. "
        * (not config.whole_orders)
        + "Rare items are the half that training saw least, and popular ones the rest. Seconds "
        "cover fit and scoring."
    )
    if material.saved and material.saved.config.get("simulated"):
        yield "The saved model was trained on simulated data."
