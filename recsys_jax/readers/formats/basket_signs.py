"""What tells lines of baskets from the rows of a table. Each line is a list of trimmed cells."""

import collections
import itertools
import re
from collections.abc import Sequence

Lines = Sequence[Sequence[str]]
_FILLERS = ("nan", "na", "n/a", "<na>", "#n/a", "null", "none", "-", "?", "0", "0.0", "-1")
_TIME = re.compile(r"\d{4}[-/]\d\d[-/]\d\d([T ]\d.*)?|\d\d?[/.]\d\d?[/.]\d{4}( .*)?")


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"-?\d+(\.\d+)?", cell))


def padding(lines: Lines) -> set[str]:
    """The words, in lower case, that fill lines up to one width."""
    widths = collections.Counter(map(len, lines)).most_common(1)
    if not lines or widths[0][1] < 0.8 * len(lines):  # The others may be a title.
        return set()
    lowered = [[cell.lower() for cell in line] for line in lines if len(line) == widths[0][0]]
    found = set()
    for word in {cell for line in lowered for cell in line} & {*_FILLERS}:
        after = [line[line.index(word) :] for line in lowered if word in line]
        only_at_ends = all({*rest} <= {word, ""} for rest in after)
        repeats = any(rest.count(word) > 1 for rest in after)
        # A number is an item unless it repeats, and `nan` that repeats fills wherever it stands.
        if (only_at_ends and (repeats or not is_number(word))) or (repeats and word == "nan"):
            found.add(word)
    return found


def items_move(lines: Lines) -> bool:
    """Whether the second cells of lines are mostly found in other places too, as items are."""
    elsewhere = {cell for line in lines for i, cell in enumerate(line) if i != 1}
    seconds = [line[1] for line in lines if len(line) > 1 and line[1]]
    return 2 * sum(cell in elsewhere for cell in seconds) > len(seconds)


def is_table(lines: Lines) -> bool:
    """A column of times, or two columns whose values recur there and nowhere else."""
    columns = [[c for c in column if c] for column in itertools.zip_longest(*lines, fillvalue="")]
    places = collections.Counter(cell for column in columns for cell in set(column))
    own = 0
    for column in (column for column in columns if len(column) >= max(5, 0.9 * len(lines))):
        if sum(bool(_TIME.fullmatch(cell)) for cell in column) >= 0.8 * len(column):
            return True
        recurs = 1 < len(set(column)) <= 0.7 * len(column)
        own += recurs and sum(places[cell] > 1 for cell in column) < 0.1 * len(column)
    return own >= 2


def starts_with_an_index(lines: Lines) -> bool:
    """A first cell that numbers the lines, or that is new on each while the others recur."""
    firsts = [line[0] for line in lines]
    seconds = [line[1] for line in lines if len(line) > 1]
    if len(lines) < 10 or len(set(firsts)) < len(firsts) or len(set(seconds)) == len(seconds):
        return False
    numbers = [int(cell) for cell in firsts if cell.isdecimal() and len(cell) < 19]
    if numbers and numbers == list(range(numbers[0], numbers[0] + len(firsts))):
        return True
    counts = collections.Counter(cell for line in lines for cell in line[1:])
    recurring = sum(counts[cell] > 1 for cell in seconds)
    return len(lines) >= 20 and recurring > 0.8 * len(seconds) and not {*firsts} & {*counts}
