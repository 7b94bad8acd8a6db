"""Which column plays which role, from its header or from a flag."""

import functools
import re
from collections.abc import Sequence

from recsys_jax.datasets.read_options import NO_COLUMN, ReadOptions
from recsys_jax.errors import InputError

SESSIONS, RATINGS = "sessions", "ratings"
NEEDED = {SESSIONS: ("session", "item"), RATINGS: ("user", "item", "rating")}
OPTIONAL = {SESSIONS: ("market", "time", "customer"), RATINGS: ()}

_ID = "(id|no|nr|num|number|code|key|ref|reference)"
_PERSON = f"(customer|cust|user|client|visitor|member|shopper|buyer|reviewer|rater){_ID}?"
_EVENT = "(event|order|invoice|transaction|purchase|sale|created?)"
# For each role, headers without case, spaces and punctuation. A later pattern is a weaker sign,
# and counts only where no earlier one fits.
_HEADERS = {
    "session": (
        f"((user)?session|invoice|basket){_ID}?|(order|salesorder|transaction|txn|cart|receipt|visit"
        f"|bill){_ID}|(bestell|auftrags|rechnungs)(nr|nummer)",
        "order|transaction|cart|receipt|visit|ordername",
    ),
    "item": (
        f"(item|stock|product|prod|article|movie|film|book){_ID}|item|asin|aid"
        f"|(lineitem|item|product|variant)?sku{_ID}?|artikel(nr|nummer)",
        f"product|article|movie|isbn|ean|upc|gtin|barcode|variant{_ID}"
        "|items|products|itemids|previtems",
        "(lineitem|item|product)name",
    ),
    "market": (
        "(market|marketplace|country|locale)(id|code|name)?",
        "(shipping|billing|ship|shipto|delivery|customer)country(code)?|land",
    ),
    "time": (
        f"{_EVENT}?(timestamp|datetime|time)(utc)?|ts|createdat|unix(review)?time(stamp)?",
        f"{_EVENT}?date|datecreated|(bestell)?datum",
    ),
    "customer": (f"{_PERSON}|kunden(nr|nummer)", "(customer)?email"),
    "user": (_PERSON, "uid|username"),
    "rating": ("(book|movie|user|star)?ratings?|ratingvalue|stars", "score|overall"),
}
_WITHOUT_HEADER = (
    " If it has no header, give the columns' numbers, or --file_format=baskets for a basket a line."
)
_MAIN_ROLES = {*NEEDED[SESSIONS], *NEEDED[RATINGS]}


def key(header: str) -> str:
    """RecBole's `:token` and `:float` are dropped too."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", header.casefold().replace("#", "no"))


@functools.lru_cache(maxsize=4096)
def _strengths(header: str) -> dict[str, int]:
    """The roles that a header can mean, each with its pattern's place."""
    return {
        role: places[0]
        for role, patterns in _HEADERS.items()
        if (places := [i for i, one in enumerate(patterns) if re.fullmatch(one, key(header))])
    }


def header_score(cells: Sequence[str], options: ReadOptions) -> int:
    """How much a row looks like a header: two for each main role in it, and one for any other."""
    cells = [cell for cell in cells[:1000] if len(cell) < 200 and re.search(r"[^\W\d]", cell)]
    roles = {role for cell in cells for role in _strengths(cell)} - {"customer"}
    for role in _HEADERS:
        given = options.column_for(role)
        if given and not given.isdecimal() and key(given) in map(key, cells):
            roles.add(role)
    return len(roles) + len(roles & _MAIN_ROLES)


def candidates(role: str, headers: Sequence[str], taken: Sequence[int] = ()) -> list[int]:
    found = {i: _strengths(h)[role] for i, h in enumerate(headers) if role in _strengths(h)}
    found = {i: strength for i, strength in found.items() if i not in taken}
    if role == "session" and not found and "lineitemname" in map(key, headers):
        return [i for i, header in enumerate(headers) if key(header) == "name"]  # Shopify
    return [i for i, strength in found.items() if strength == min(found.values())]


def may_identify(name: str, options: ReadOptions) -> bool:
    """Whether a column that a user named may hold sessions or people. A number may be any."""
    roles = ("session", "customer", "user")
    given = [key(column) for role in roles if (column := options.column_for(role))]
    unsure = any(column.isdecimal() for column in (name, *given))
    return unsure or key(name) in (*given, "name") or any(r in _strengths(name) for r in roles)


def find(name: str, headers: Sequence[str], label: str, flag: str) -> int:
    """The column that a user named, by its header or by its number from 1."""
    found = [i for i, header in enumerate(headers) if header == name.strip()]
    found = found or [i for i, header in enumerate(headers) if key(header) == key(name) != ""]
    if not found and name.isdecimal() and 1 <= int(name) <= len(headers):
        return int(name) - 1
    if not found:
        raise InputError(f"{label} has no column {name!r}, which {flag} names. {_list(headers)}")
    if len(found) > 1:
        raise InputError(
            f"{label} has {len(found)} columns called {name!r}. Give {flag} the number of one: "
            f"{' or '.join(str(i + 1) for i in found)}."
        )
    return found[0]


def assign(
    kind: str, headers: Sequence[str], options: ReadOptions, label: str, lists: Sequence[int] = ()
) -> dict[str, int]:
    """The column of each role. `clock` is a time of day that stands beside a date column."""
    chosen: dict[str, int] = {}
    roles = [*NEEDED[kind], *OPTIONAL[kind]]
    for role in roles:
        given = options.column_for(role)
        if given and not (role in OPTIONAL[kind] and given.lower() == NO_COLUMN):
            chosen[role] = find(given, headers, label, f"--{role}_column")
    for role in (role for role in roles if not options.column_for(role)):
        found = candidates(role, headers, list(chosen.values()))
        if len(found) > 1:
            names = " or ".join(repr(headers[i]) for i in found)
            ignore = f", or give --{role}_column={NO_COLUMN}" if role in OPTIONAL[kind] else ""
            raise InputError(
                f"In {label}, the {role} column could be {names}. "
                f"Choose one with --{role}_column{ignore}."
            )
        if found:
            chosen[role] = found[0]
    for role in NEEDED[kind]:
        if role not in chosen and not (role == "session" and chosen.get("item") in lists):
            hint = _WITHOUT_HEADER if role == "session" or not chosen else ""
            raise InputError(
                f"No {role} column was recognised in {label}. Name it with --{role}_column. "
                f"{_list(headers)}{hint}"
            )
    if len({chosen[role] for role in NEEDED[kind] if role in chosen}) < len(
        {*NEEDED[kind]} & {*chosen}
    ):
        flags = ", ".join(f"--{role}_column" for role in NEEDED[kind])
        raise InputError(f"{flags} must each name a different column of {label}.")
    if "time" in chosen and not options.time_column:
        date = re.sub("time$", "date", key(headers[chosen["time"]]))
        dates = [i for i, h in enumerate(headers) if key(h) == date and i != chosen["time"]]
        if dates:
            chosen["time"], chosen["clock"] = dates[0], chosen["time"]
    return chosen


def kind_of(headers: Sequence[str], options: ReadOptions, label: str) -> str:
    """Whether a table holds sessions or ratings. Flags count for more than headers."""
    if bool(options.session_column) != bool(options.rating_column or options.user_column):
        return SESSIONS if options.session_column else RATINGS
    has = {role: options.column_for(role) or candidates(role, headers) for role in _HEADERS}
    if has["session"] and has["rating"] and has["user"]:
        raise InputError(
            f"{label} has columns for both sessions and ratings. "
            f"Choose with --kind={SESSIONS} or --kind={RATINGS}."
        )
    return RATINGS if has["rating"] and not has["session"] else SESSIONS


def _list(headers: Sequence[str]) -> str:
    shown = ", ".join(repr(header[:40]) for header in headers[:40])
    text = f"Its columns are: {shown}{', ...' if len(headers) > 40 else ''}."
    if re.search("[\ud800-\udfff]", "".join(headers)):
        text += " Its header is not in the expected encoding: try --encoding=cp1252."
    return text
