"""Findings in sentences, for a reader who does not train models."""

import math

from recsys_jax.nextitem import splits
from recsys_jax.report.wording import percent, signed_percent
from recsys_jax.studies import learning_curves, session_inputs
from recsys_jax.studies.data_size.sufficiency import subsets, verdicts
from recsys_jax.studies.data_size.sufficiency.config import SufficiencyConfig, trained_fractions
from recsys_jax.studies.data_size.sufficiency.findings import Finding
from recsys_jax.studies.data_size.sufficiency.noise import LEVEL
from recsys_jax.studies.data_size.sufficiency.verdicts import Trend

INTERVAL = f"{LEVEL:.0%} interval"
STATES = {
    Trend.SATURATED: "saturated",
    Trend.STILL_RISING: "still rising",
    Trend.TOO_NOISY: "too noisy to tell",
    Trend.TOO_FEW_SIZES: "too few sizes to tell",
    Trend.TOO_FEW_SESSIONS: "too few sessions to tell",
    Trend.NOT_LEARNING: "not learning",
    Trend.DIVERGED: "training failed",
}
_SIZES_TO_COMPARE_FAMILIES = 5
_MODELS = {
    "counts": "counts weighs counts of which items go together.",
    "hybrid": "hybrid is a neural network combined with counts of which items go together.",
    "markov_last": "markov_last recommends what most often followed the last item.",
}
_WAYS = {
    subsets.SESSIONS: "Sessions were given up at random.",
    subsets.CUSTOMERS: "Customers opted out at random, each with all their sessions. Real "
    "customers who opt out may differ from the rest.",
    subsets.RECENCY: "The oldest sessions were given up first.",
}
_SPLITS = {
    splits.RANDOM: "Accuracy was measured on random sessions, so a model may have seen later "
    "ones. --split=temporal measures it on the latest sessions, as in real use.",
    splits.TEMPORAL: "Accuracy was measured on the latest sessions. The intervals hold for "
    "that period, and another season may differ.",
}


def answer(finding: Finding, config: SufficiencyConfig) -> str:
    """The first sentence is the answer."""
    text = _answer(finding, config)
    if not finding.by_recency:
        return text
    return (
        f"{text} This rests on one period, {' to '.join(finding.period)}, and another may need far "
        "more. Delete nothing on it: for how long to keep orders, run `retention`, which tests "
        "several periods."
    )


def _answer(finding: Finding, config: SufficiencyConfig) -> str:
    start = f"{session_inputs.in_market(finding.curve.market)}, "
    label, verdict = finding.curve.learner.label, finding.verdict
    if verdict.state == Trend.DIVERGED:
        return (
            f"{start}{label} gives no answer, since its training diverged at the largest size. "
            "Try a lower --learning_rate."
        )
    if verdict.state == Trend.NOT_LEARNING:
        why = "got no recommendation right"
        if finding.measured and finding.measured.accuracy[-1]:
            why = "is not clearly better than recommending the most popular items"
        return (
            f"{start}{label} {why}, so its curve cannot say how much data is enough. More data, "
            "longer training or another model would settle it."
        )
    if verdict.state == Trend.TOO_FEW_SESSIONS:
        return f"{start}{label} gives no answer: {_too_few_sessions(finding)}"
    if not verdict.enough:
        return f"{start}{label} gives no forecast. {_trend(finding, config)}"
    parts = (_forecast(finding, config), _trend(finding, config), _opting_out(finding))
    return " ".join([start + _enough(finding, config), *filter(None, parts)])


def _too_few_sessions(finding: Finding) -> str:
    count, fewest = finding.validation_sessions, verdicts.FEWEST_SESSIONS
    if count >= fewest:
        return (
            f"it was right in fewer than {verdicts.FEWEST_RIGHT} validation sessions. More data, a "
            "larger --k or another model would settle it."
        )
    every = finding.everything + len(finding.subsets[0].validation)
    share = math.ceil(100 * (fewest + 1) / every) / 100
    cure = f"--validation_share={share:g}, or more data,"
    if share > 0.5:
        cure = f"At least {2 * fewest + 2} sessions, with --validation_share=0.5,"
    return (
        f"it was scored on only {count} validation sessions, and a number takes {fewest}. {cure} "
        "would settle it."
    )


def _enough(finding: Finding, config: SufficiencyConfig) -> str:
    assert finding.verdict.enough and finding.measured
    (value, low, high), everything = finding.verdict.enough, finding.everything
    about = "at most" if value == finding.measured.sizes[0] else "about"
    sessions = f"{value:,} of the {everything:,} training sessions"
    amount = f"{about} {sessions} ({value / everything:.0%})"
    ends = f"{low:,}", f"{high:,}"
    if finding.by_recency:
        amount = f"{about} the latest {sessions} ({value / everything:.0%})"
    elif finding.by_customers:
        stay, known = finding.customers(value), finding.customers(everything)
        amount = f"the data of {about} {stay:,} of the {known:,} customers ({sessions})"
        ends = f"{low:,}", f"{high:,} sessions"
    span = f"up to {ends[1]}" if low == 1 else " to ".join(ends)
    needs = "is forecast to need" if config.pilot else "needs"
    return (
        f"{finding.curve.learner.label} {needs} {amount} to stay within "
        f"{percent(config.tolerance)} of its accuracy on all the data; the {INTERVAL} is {span}."
    )


def _forecast(finding: Finding, config: SufficiencyConfig) -> str | None:
    if not (forecast := finding.verdict.forecast):
        return None
    return (
        f"From a pilot on {finding.curve.sessions[-1]:,} sessions, its top-{config.k} accuracy on "
        f"all of them, for the same validation sessions, is forecast at "
        f"{forecast.value:.3f} ({forecast.low:.3f} to {forecast.high:.3f})."
    )


def _trend(finding: Finding, config: SufficiencyConfig) -> str:
    verdict, gain = finding.verdict, finding.verdict.gain
    if verdict.state == Trend.TOO_FEW_SIZES or not gain:
        return (
            f"Whether more data would help cannot be told: that takes {verdicts.FEWEST_SIZES} or "
            f"more sizes with some accuracy, the largest at least {verdicts.NARROWEST_SPAN:g} "
            "times the smallest. Give more --fractions, or more data."
        )
    twice = "a window with twice the sessions" if finding.by_recency else "twice the data"
    change = f"{twice} would change it by {signed_percent(gain.value)}"
    change += f" ({signed_percent(gain.low)} to {signed_percent(gain.high)})"
    if verdict.state == Trend.SATURATED:
        if config.pilot:
            return f"Accuracy is forecast to be saturated: {change}. A full run would confirm it."
        if round(gain.high, 3) < 0:
            return f"Accuracy is saturated, and even falls with more data: {change}."
        return f"Accuracy is saturated: {change}, so collecting more would gain little."
    if verdict.state == Trend.TOO_NOISY:
        return (
            f"It is too noisy to tell whether accuracy is saturated: {change}. "
            f"{_what_would_settle_it(finding, config)}"
        )
    if not verdict.levels_off_at:
        return (
            f"Accuracy is still rising: {change}. The fitted curve shows no end to that, so only "
            "a run on more data can find one."
        )
    roughly = int(float(f"{verdict.levels_off_at:.2g}"))
    return (
        f"Accuracy is still rising: {change}. That gain may fall under "
        f"{percent(config.tolerance)} at very roughly {roughly:,} sessions; a run on so many would "
        "settle it."
    )


def _what_would_settle_it(finding: Finding, config: SufficiencyConfig) -> str:
    verdict = finding.verdict
    more_data = "A larger --pilot, or none," if config.pilot else "A run on more data"
    if verdict.may_start_rising:
        return (
            "That is small, but the curve has not been seen to rise and level off, and may be "
            f"about to start. {more_data} would settle it."
        )
    if not verdict.evidence_needed:
        return (
            f"More repeats alone are unlikely to place that gain above or below "
            f"{percent(config.tolerance)}. {more_data} would settle it."
        )
    flags = f"--repeats={config.repeats * verdict.evidence_needed}"
    if config.split == splits.TEMPORAL:  # Every repeat validates on the same sessions.
        share = max(config.validation_share, 0.5)
        share = min(share, math.ceil(100 * config.validation_share * verdict.evidence_needed) / 100)
        flags += f" and --validation_share={share:g}"
    return f"About {verdict.evidence_needed} times the evidence should settle it: try {flags}."


def _opting_out(finding: Finding) -> str | None:
    """At the measured size nearest to enough."""
    if not (groups := finding.groups) or not finding.verdict.enough:
        return None
    distances = abs(finding.curve.sessions - finding.verdict.enough.value)
    both = [i for i, gap in enumerate(groups.difference.value) if math.isfinite(gap)]
    if not both:
        return None
    at = min(both, key=lambda index: distances[index])
    gap = groups.difference.pick(at)
    reading = "which chance could explain"
    if round(gap.high, 3) < 0 or round(gap.low, 3) > 0:
        reading = f"so those who left are served {'worse' if gap.high < 0 else 'better'}"
    return (
        f"With {percent(finding.curve.fractions[at])} of the sessions kept, accuracy is "
        f"{groups.stayed.value[at]:.3f} for the customers who stayed and "
        f"{groups.left.value[at]:.3f} for those who left: a difference of {gap.value:+z.3f} "
        f"({gap.low:+z.3f} to {gap.high:+z.3f}), {reading}."
    )


def warnings(finding: Finding, config: SufficiencyConfig) -> list[str]:
    found, curve = [], finding.curve
    label = curve.learner.label
    who = f"{label} in market {curve.market}"
    settings = curve.learner.settings
    if curve.learner.model.is_network and not (settings.converge and config.epochs is None):
        found.append(
            f"{label} stops after at most {settings.epochs} epochs, so less data also "
            "means fewer steps, and the need for data may be overstated. Use --converge, without "
            "--epochs."
        )
    if not (measured := finding.measured):
        return found
    repeats, sizes = len(curve.points), len(measured.sizes)
    planned = len(trained_fractions(config, finding.subsets))
    if repeats < config.repeats or sizes < planned:
        found.append(
            f"The verdict on {who} rests on {repeats} of {config.repeats} repeats and {sizes} of "
            f"{planned} sizes. The rest diverged, or are equal in size."
        )
    if repeats == 1:
        found.append(
            "One repeat cannot measure the noise of training, so the intervals take it to be as "
            "large as that of comparing two sizes on the validation sessions. Use --repeats=3."
        )
    if sizes < _SIZES_TO_COMPARE_FAMILIES:
        found.append(
            f"With fewer than {_SIZES_TO_COMPARE_FAMILIES} sizes, the shape of a curve is mostly a "
            "guess. Give more --fractions."
        )
    elif finding.verdict.enough and finding.verdict.enough.value == measured.sizes[0]:
        found.append(
            f"Even the smallest size is enough for {who}. Smaller --fractions would show how "
            "little it needs. A flat curve can also mean that a model has not begun to learn from "
            "the data, so compare it with other --models."
        )
    return found


def notes(config: SufficiencyConfig) -> list[str]:
    assert config.split
    tolerance = percent(config.tolerance)
    described = [
        _MODELS[name] for name in config.models if isinstance(name, str) and name in _MODELS
    ]
    return [
        f"A session is one order or visit. Enough is the smallest number of training sessions from "
        f"which accuracy stays within {tolerance} of that on all the data. Percentages of accuracy "
        f"are relative: {tolerance} below 0.200 is {0.2 * (1 - config.tolerance):.3f}.",
        f"Saturated means that twice the data would add less than {tolerance}, even at the top of "
        "the interval. Still rising means that it would add more, even at the bottom.",
        f"Ranges are {INTERVAL}s. They cover which sessions were used for validation, the luck of "
        "training and, beyond the measured sizes, doubt about the shape of the curve.",
        f"{_WAYS[config.reduce_by]} {_SPLITS[config.split]}",
        " ".join(["The answer holds for these models alone.", *described]),
        *learning_curves.metric_notes(config.k),
    ]
