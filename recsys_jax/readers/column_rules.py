"""Rules that judge by a sample's values which columns hold sessions, items and their order."""

import itertools
import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from recsys_jax.readers import columns
from recsys_jax.readers import sample as signs
from recsys_jax.readers.cells import null_where, split_cells, without_placeholders
from recsys_jax.readers.ids import MISSING
from recsys_jax.readers.sample import Sample, codes_of

ROW_ID, LINE_NUMBER, GAPS = "is new on every row", "numbers each order's lines", "has more gaps"
_PRODUCT = ".*(name|title|desc|prod|art|item|sku|model|material|good|part|code|label).*"
_NO_PRODUCT = ".*(qty|quantity|price|amount|cost|total|weight|tax|discount|categ|brand|type).*"
_SEPARATORS = (";", "|", ",", "\n", "+", "/", " ")


class Doubt(NamedTuple):
    text: str
    stops: bool


def session_flaws(
    sample: Sample,
    found: Sequence[int],
    listed: bool,
    hints: Collection[int],
    others: Collection[int],
) -> dict[int, str]:
    """One among `hints` displaces none by being fuller. `others` may hold the true sessions."""
    flaws = {}
    for column in () if listed else found:
        if signs.never_repeats(sample.codes(column)):
            flaws[column] = ROW_ID
        elif _counts_lines(sample, column, others):
            flaws[column] = LINE_NUMBER
    flaws |= _constant(sample, [i for i in found if i not in flaws])
    flaws |= _gaps(sample, [i for i in found if i not in {*flaws, *hints}], alike_too=True)
    payments = {*columns.named_like(columns.PAYMENT, sample.headers)} & {*found} - {*flaws}
    orders = [i for i in found if i not in {*flaws, *payments}]
    named = {*columns.named_like(columns.ORDER, sample.headers)}
    for column in payments:
        if any(i in named or same_orders(sample, i, column, listed) for i in orders):
            flaws[column] = "is the payment's"
        elif (
            listed
            and sample.values(column) < len(sample)
            and signs.determines(sample.codes(column), sample.records)
        ):
            flaws[column] = "is missing from some orders"
    return flaws


def same_orders(sample: Sample, other: int, column: int, listed: bool) -> bool:
    """Whether `other` groups the rows as `column` does, and is filled at least as often."""
    own, others = codes_of(without_placeholders(sample.text(column))), sample.codes(other)
    return (
        sample.values(other) >= sample.values(column)
        and signs.distinct(own, others) >= 3
        and (listed or not signs.never_repeats(others))
        and signs.mostly_determines(own, others)
        and signs.mostly_determines(np.where(own == MISSING, MISSING, others), own)
    )


def customer_flaws(sample: Sample, found: Sequence[int]) -> dict[int, str]:
    """A `user` may be the member of staff, who serves many of another column's customers."""
    users = {*columns.named_like("user(id|no|nr|num|number)?", sample.headers)} & {*found}
    devices = columns.named_like(".*(pseudo|visitor|client).*", sample.headers)
    people = {i: sample.codes(i) for i in found if i not in {*users, *devices}}
    flaws = {}
    for column, (other, theirs) in itertools.product(users, people.items()):
        own = sample.codes(column)
        if signs.distinct(own, theirs) >= 3:
            staff = not signs.mostly_determines(own, theirs)
        else:  # The tills record no customer, and the web shop no staff.
            staff = 3 * signs.distinct(own) <= signs.distinct(theirs)
        if staff and signs.distinct(own) < signs.distinct(theirs):
            flaws[column] = f"seems to be the staff, beside {sample.headers[other]!r}"
    return flaws


def same_sessions(sample: Sample, tied: Sequence[int]) -> bool:
    """Whether it makes no difference which is taken, as with an order's id and its number."""
    first = sample.codes(tied[0])
    return signs.distinct(first) >= 5 and all(
        signs.groups_alike(first, sample.codes(other)) for other in tied[1:]
    )


def item_flaws(sample: Sample, found: Sequence[int], sessions: np.ndarray) -> dict[int, str]:
    """A column is flawed only beside another that shows the products better."""
    flaws = {}
    for column in found if len(found) > 1 else ():
        flaw = _item_flaw(sample, column, sessions)
        if flaw and any(_tells_more(sample, other, column, flaw) for other in {*found} - {column}):
            flaws[column] = flaw
    flaws |= _constant(sample, [i for i in found if i not in flaws])
    return flaws | _gaps(sample, [i for i in found if i not in flaws], alike_too=False)


def doubt_about_item(
    sample: Sample, column: int, sessions: np.ndarray, taken: Collection[int]
) -> Doubt | None:
    """For the best of the item's headers, where no other could take its place."""
    if len(sample.headers) == 1 or not (flaw := _item_flaw(sample, column, sessions)):
        return None
    unlikely = {column, *taken, *columns.named_like(_NO_PRODUCT, sample.headers)}
    others = [i for i in range(len(sample.headers)) if i not in unlikely]
    products = columns.named_like(_PRODUCT, sample.headers, unlikely)
    if flaw == ROW_ID and not signs.rises(sample.numbers(column)):
        others = products  # A few rows of a large catalogue may all differ too.
    sample.load(others)
    others.sort(key=lambda other: other not in products)
    rivals = [
        other
        for other in others
        if signs.distinct(sample.codes(other)) >= 5
        and signs.share_that_differs(sample.codes(other), sessions) > 0.5
        and _tells_more(sample, other, column, flaw)
        and (other in products or sample.numbers(other) is None)
        and not signs.numbers_lines(sample.numbers(other), sessions)
    ]
    header = sample.headers[column]
    if not rivals and flaw == ROW_ID:
        return None  # The warning on items that are seen once says it.
    example = f", as in {columns.flag('item', sample.headers[rivals[0]])}" if rivals else ""
    text = (
        f"{header!r} {flaw}, so it does not seem to name a product. Name the product's column "
        f"with --item_column{example}, or confirm this one with {columns.flag('item', header)}."
    )
    return Doubt(text, bool(rivals or re.search("(no|nr|num|number)$", columns.key(header))))


def child_rows(sample: Sample, item: int, keep: Iterable[str]) -> str | None:
    """A `parent` column that points at other rows: a product and its parts each have a row."""
    if any("parent" in condition.lower() for condition in keep):
        return None
    for parent in columns.named_like(".*parent.*", sample.headers, [item]):
        written = sample.text(parent).drop_null()
        pointers = without_placeholders(null_where(pc.equal(written, "0"), written))
        no_parent = sorted(written.filter(pointers.is_null()).unique().to_pylist())
        pointers = pointers.drop_null()
        if not 0 < len(pointers) < len(sample):
            continue
        sample.load(range(len(sample.headers)))
        for column in {*range(len(sample.headers))} - {parent}:
            found = pc.sum(pc.is_in(pointers, sample.text(column))).as_py()
            if found >= 0.9 * len(pointers) and signs.never_repeats(sample.codes(column)):
                cure = shlex.quote(f"{sample.headers[parent]}={'|'.join(['', *no_parent])}")
                return (
                    f"the rows with a {sample.headers[parent]!r} are parts of other rows, so "
                    f"their products would count twice. Leave them out with --keep={cure}, or "
                    f"keep all rows with {columns.flag('item', sample.headers[item])}."
                )
    return None


def several_in_a_cell(sample: Sample, item: int, sessions: np.ndarray | None) -> str | None:
    """Sessions of one row, whose cells are made of pieces that recur in other cells."""
    rows = len(sample) if sessions is None else np.count_nonzero(sessions != MISSING)
    if sessions is not None and signs.distinct(sessions) < 0.7 * rows:
        return None
    cells = sample.text(item).drop_null()[:2000]
    alone = sessions is None or signs.distinct(sessions) == rows
    for separator in _SEPARATORS if alone else _SEPARATORS[:4]:
        lists = split_cells(cells, separator)
        lengths, pieces = pc.list_value_length(lists).to_numpy(), codes_of(lists.flatten())
        if not len(cells) or np.mean(lengths > 1) < 0.2:
            continue
        # In a name such as `Mug, blue`, a piece keeps to its place.
        first = np.zeros(len(pieces), bool)
        first[(np.cumsum(lengths) - lengths)[lengths > 0]] = True
        moves = np.isin(pieces[~first], pieces[first]).mean() > 0.3
        if moves or (alone and len(cells) == rows < 2000 and separator in ";|"):
            return (
                f"the cells of {sample.headers[item]!r} seem to hold several items each. If so, "
                f"give --item_separator={shlex.quote(repr(separator)[1:-1])}."
            )
    return None


def other_session_cures(sample: Sample, chosen: Mapping[str, int], items: Iterable[int]) -> str:
    """Sentences for a table that has no usable session column."""
    cures = ""
    if "customer" in chosen and "time" in chosen:
        numbers, time = sample.numbers(chosen["time"]), sample.headers[chosen["time"]]
        finer = sample.share_matching(chosen["time"], r"\d:\d\d") or (
            numbers is not None and np.nanmax(numbers) > 1e8
        )
        key = sample.headers[chosen["customer"]], time + columns.DAY_OF * bool(finer)
        cures += f" If a session is a customer's day, give {columns.flag('session', *key)}."
    if "session" not in chosen:
        for item in [chosen["item"]] if "item" in chosen else list(items)[:1]:
            if doubt := several_in_a_cell(sample, item, None):
                cures += f" {doubt[0].upper()}{doubt[1:]}"
    return cures


def first_lines_only(
    sample: Sample, sessions: np.ndarray, known: Collection[int], items: Sequence[int]
) -> list[int] | None:
    """If an order's id stands on its first line alone: the columns that are blank with it.

    `known` are the columns that are sure to be the order's, such as its customer and its time.
    """
    has_id = sessions != MISSING
    sample.load([*known, *items])
    lines = ~has_id & np.logical_or.reduce([np.zeros_like(has_id), *map(sample.filled, items)])
    if not lines.any() or not has_id[: lines.argmax()].any():
        return None
    ids = sessions[has_id]
    if signs.distinct(ids) < len(ids):  # Ids may start again, but never on the very next line.
        adjacent = np.any(has_id[1:] & (sessions[1:] == sessions[:-1]))
        if adjacent or len(known) < 2 or lines.mean() < 0.25:
            return None
    if any(sample.filled(i)[lines].mean() > 0.2 for i in known):
        return None
    others = {*range(len(sample.headers))} - {*known, *items}
    sample.load(others)
    with_the_id = [
        i
        for i in sorted(others)
        if sample.filled(i)[has_id].mean() > 0.9 and sample.filled(i)[lines].mean() < 0.2
    ]
    return [*dict.fromkeys(known), *with_the_id]


def _counts_lines(sample: Sample, column: int, others: Collection[int]) -> bool:
    """Down the page, or within the groups of another column."""
    numbers = sample.numbers(column)
    if numbers is None or signs.counts_down_the_page(numbers):
        return numbers is not None
    if not signs.thins_out(numbers):
        return False
    sample.load(others)
    return any(signs.numbers_lines(numbers, sample.codes(i), 10) for i in {*others} - {column})


def _constant(sample: Sample, found: Sequence[int]) -> dict[int, str]:
    counts = {i: signs.distinct(sample.codes(i)) for i in found}
    varied = max(counts.values(), default=0) >= 5
    return {i: "is the same on every row" for i in found if varied and counts[i] == 1}


def _item_flaw(sample: Sample, column: int, sessions: np.ndarray) -> str | None:
    if signs.never_repeats(sample.codes(column)):
        return ROW_ID
    return LINE_NUMBER if signs.numbers_lines(sample.numbers(column), sessions) else None


def _tells_more(sample: Sample, other: int, column: int, flaw: str) -> bool:
    codes = sample.codes(other)
    if flaw == LINE_NUMBER:
        return not signs.determines(sample.codes(column), codes)
    rows, values = int(np.count_nonzero(codes != MISSING)), signs.distinct(codes)
    # A few products may all differ by chance. A number that rises with the rows needs less proof.
    if signs.rises(sample.numbers(column)):
        return 1 < values < rows
    return rows >= 20 and 1 < values <= 0.6 * rows


def _gaps(sample: Sample, found: Sequence[int], alike_too: bool) -> dict[int, str]:
    """Columns that another fills twice as often, or fills more often with the same groups."""
    filled = {i: sample.values(i) for i in found}

    def beats(other: int, column: int) -> bool:
        return filled[other] > filled[column] and (
            filled[other] > 2 * filled[column]
            or (alike_too and signs.groups_alike(sample.codes(other), sample.codes(column)))
        )

    return {i: GAPS for i in found if any(beats(other, i) for other in found)}


_NUMBER = "(id|no|nr|num|number|index|idx)"
_UNIT = "(seconds?|secs?|s|milli(second)?s?|msecs?|ms|minutes?|mins?)"
_WHAT = "(addtocart|cart|basket|session|click|event|hit|item|line|lineitem|orderline|scan|view)"
# Headers that can mean nothing else.
_SURE = (
    f"{_WHAT}?(seq|sequence){_NUMBER}?|(addtocart|click|event|hit|scan|view)(order|rank)"
    f"|(order|invoice|receipt)?line(no|nr|num|number|index)|(event|hit|click)(no|nr|num|number|index)"
    "|(cart|basket|line|session)(position|pos)|(position|pos|order|step)in(cart|basket|order|session)"
    f"|timeframe|({_UNIT}|time|day)?offset{_UNIT}?|{_UNIT}(of|into|in|since|from|after)"
    f"(the)?(day|midnight|start|session(start)?)|(timeofday|timesince(session)?start){_UNIT}?"
)
# These may as well be a place in a list of results, or the time spent on a page.
_DOUBTFUL = (
    f"{_WHAT}?(position|pos|step|order){_NUMBER}?|(order)?line(item)?id|t?{_UNIT}"
    "|(?!.*(dwell|duration|spent|load|watch|play)).*(elapsed|milli|msec|seconds|offset|since).*"
)
_ANY = "(?!.*(qty|quantity|price|amount|rating)).*"
_LOOSE = r".*(order|seq|pos|line|step|rank|index|idx|item|hit|sort|no$|nr$|num).*|n|i"
_PARTS_OF_A_CLOCK = ("hours?|hourofday|hh", "minutes?|min", "seconds?|sec")
_CLOCK_CELL = r"^(1899-12-3[01] |1904-01-01 )?\d\d?:\d\d"


class TimeOfDay(NamedTuple):
    date: int
    time_of_day: int
    is_clock: bool  # or else a number of any unit


def date_and_time_of_day(sample: Sample, time: int, taken: Collection[int]) -> TimeOfDay | None:
    """Where the column `time` is one half of the time, and another column the other."""
    headers, taken = sample.headers, {*taken, time}
    twin = re.sub("time$", "date", columns.key(headers[time]))
    twins = [i for i, h in enumerate(headers) if columns.key(h) == twin and i != time]
    dates = twins or list(columns.candidates("time", headers, taken))
    if dates and _is_offset(sample.numbers(time)) and sample.filled(dates[0]).any():
        return TimeOfDay(dates[0], time, is_clock=False)
    if twins or (len(dates) == 1 and sample.share_matching(time, _CLOCK_CELL) > 0.9):
        return TimeOfDay(dates[0], time, is_clock=True)
    if sample.numbers(time) is None and not sample.share_matching(time, r"[1-9]\d?:|:\d?[1-9]"):
        for other in columns.named_like(columns.CLOCK, headers, taken):
            if sample.share_matching(other, _CLOCK_CELL) > 0.9:
                return TimeOfDay(time, other, is_clock=True)
    return None


def position(
    sample: Sample, sessions: np.ndarray, taken: Collection[int], ties: bool
) -> tuple[list[int], str] | None:
    """The columns that give an event's place in its session, and the rule that found them.

    `ties` says that the time leaves most of the order open. Then any column is looked at.
    """

    def numeric(pattern: str) -> dict[int, np.ndarray]:
        named = columns.named_like(pattern, sample.headers, taken)
        sample.load(named)
        return {i: numbers for i in named if (numbers := sample.numbers(i)) is not None}

    for column, numbers in numeric(_SURE).items():
        if signs.share_that_differs(numbers, sessions) > 0.5:
            return [column], "its header, and numbers that differ within a session"
    for pattern, fewest in [(_LOOSE, 3), *[(_ANY, 10)] * ties]:
        for column, numbers in numeric(pattern).items():
            if signs.numbers_lines(numbers, sessions, fewest):
                return [column], "it counts 1, 2, 3 in each session"
    clock = [min(found) for found in map(numeric, _PARTS_OF_A_CLOCK) if found]
    if len(clock) > 1 and numeric(_PARTS_OF_A_CLOCK[0]):
        return clock, "the parts of a time of day"
    for column in possible_positions(sample, sessions, taken):
        if signs.scattered(sessions):
            return [column], "its header, and rows that are not grouped by session"
        if not signs.falls_within(-numeric(_DOUBTFUL)[column], sessions):
            return [column], "its header, and numbers that fall in every session"
    return None


def possible_positions(sample: Sample, sessions: np.ndarray, taken: Collection[int]) -> list[int]:
    """Columns that may be a position, and that would change the order."""
    return [
        column
        for column in columns.named_like(_DOUBTFUL, sample.headers, taken)
        if (numbers := sample.numbers(column)) is not None
        and signs.share_that_differs(numbers, sessions) > 0.98
        and signs.falls_within(numbers, sessions)
    ]


def _is_offset(numbers: np.ndarray | None) -> bool:
    """Too small for seconds since 1970, and not a spreadsheet's days with their fractions."""
    if numbers is None:
        return False
    known = numbers[np.isfinite(numbers)]
    return known.max() < 1e8 and not (
        known.min() > 30_000 and np.ptp(known) < 9_000 and any(known % 1)
    )
