"""What a header says of its column. `layout.py` weighs that against the values."""

import functools
import itertools
import re
import shlex
from collections.abc import Collection, Sequence

from recsys_jax.datasets import RATINGS, SESSIONS
from recsys_jax.errors import InputError
from recsys_jax.readers.read_options import ReadOptions

NEEDED = {SESSIONS: ("session", "item"), RATINGS: ("user", "item", "rating")}
OPTIONAL = {SESSIONS: ("market", "time", "customer"), RATINGS: ()}
DAY_OF = ":day"  # after a header in --session_column

_ID = "(id|no|nr|num|number|code|key|ref|reference)"
_PERSON = f"(customer|cust|user|client|visitor|member|shopper|buyer|reviewer|rater){_ID}?"
_EVENT = "(event|order|invoice|transaction|purchase|sale|created?)"
_COUNTRY = "country((or)?(region|territory))?(code|name)?"
# For each role, headers without case, spaces and punctuation. A later pattern is a weaker sign,
# and counts only where no earlier one fits.
_HEADERS = {
    "session": (
        f"((user)?session|invoice|basket){_ID}?|(order|salesorder|transaction|txn|cart|receipt|visit"
        f"|bill){_ID}|(bestell|auftrags|rechnungs)(nr|nummer)",
        "order|transaction|cart|receipt|visit|ordername|salesorder",
        ".+(session|order)id",
    ),
    "item": (
        f"(item|stock|product|prod|article|movie|film|book){_ID}|item|asin|aid"
        f"|(lineitem|item|product|variant)?sku{_ID}?|artikel(nr|nummer)",
        f"product|article|movie|isbn|ean|upc|gtin|barcode|variant{_ID}"
        "|items|products|itemids|previtems",
        "(lineitem|item|product)name",
        "(lineitem|item|product|article)(title|description|desc)|articlename"
        "|skus|productids|(item|product|sku)list|internalreference",
    ),
    "market": (
        "(market|marketplace|country|locale)(id|code|name)?",
        "(billing|customer)country(code)?|land",
        "(shipping|ship|shipto|delivery)country(code)?",
        f"((billing|billto|customer)(address)?)?{_COUNTRY}(billing)?",
        f"(shipping|ship|shipto|delivery)(address)?{_COUNTRY}|{_COUNTRY}shipping",
    ),
    "time": (
        f"{_EVENT}?(timestamp|datetime|time)(utc)?|ts|createdat|unix(review)?time(stamp)?",
        f"{_EVENT}?date|datecreated|(bestell)?datum",
        "posting(date|datetime)|posted(at|on|date)|buchungsdatum|bokföringsdatum",
        "(document|doc)date|belegdatum",
    ),
    "customer": (
        f"{_PERSON}|kunden(nr|nummer)",
        "(customer)?email",
        "userpseudoid|fullvisitorid|billingemail|emailbilling",
        f"(sellto)?customer(account)?{_ID}?|(debtor|debitoren?|kund|klant)({_ID}|nummer)",
        f"billtocustomer{_ID}?",
        f"(household|hshd|hh){_ID}|household",
        f"(account|acct){_ID}",
        f"loyalty(card)?{_ID}|loyaltycard",
        "(customer|contact|buyer)?email(address)?",
        "partnerid",
        "(customer|client)name|buyerusername",
    ),
    "user": (_PERSON, "uid|username"),
    "rating": ("(book|movie|user|star)?ratings?|ratingvalue|stars", "score|overall"),
}
QUANTITY = (
    "(line|items?|product|order|sales?|net|invoiced?|ordered|sold)*(qty|quantity|quantities|units"
    "|pcs|(bestell)?menge|anzahl|stück(zahl)?|a?antal|antall|cantidad|quantit[éeà]|quantidade|qt[eé]"
    "|ilo[sś][cć]|määrä|adet|数量|количество)(ordered|sold|invoiced|purchased)?|itemssold"
)
# Of an item, the surest first. A bare `Name` or `Title` may be a person's.
NAMES = (
    "(lineitem|item|product|produkt|article|artikel)s?(name|title)",
    "(lineitem|items?|product|article|artikel)?(description|desc|bezeichnung)",
)
PAYMENT = f".*(transaction|txn){_ID}?"
ORDER = f"(sales)?(order|invoice|receipt){_ID}|(bestell|auftrags|rechnungs)(nr|nummer)"
BARE_ID = f"(increment|entity|document|sale|ord(er|re)|bestel|faktura)?({_ID}|nummer)|name"
CLOCK = f"{_EVENT}?(time|timeofday|clock|hour)|(uhr)?zeit"
# Columns within which order numbers often start again. Only the header can tell, since their values
# look just like those of a category or a type of event.
PLACE = (
    "(web|retail|sales|pos|cash)?(store|shop|branch|outlet|location|site|till|register|terminal|pos"
    "|checkout|lane|kiosk|restaurant|dealer|tenant|company|filiale?|kass[ae]|magasin|caisse|tienda"
    f"|butik|winkel)({_ID}|name|nummer)?"
)
SCOPE = (
    f"{PLACE}|(household|account|contact|person|guest|cookie|(loyalty)?card|loyalty)({_ID}|name)?"
    "|(customer|client|user)name|(device|anonymous|distinct)id|(business|fiscal|trading)?(day|year)"
    "|(business|trading|receipt|sales|visit|session|txn)date"
)
# The strength of a header that is a mere hint, such as `ga_session_id`, and of a bare `id`.
LOOSE_SESSION, BARE_SESSION = 2, 8
_NESTED = 10  # added for each step down a path, such as `Order Lines/Product` or `items.sku`
_OF_THE_ORDER = "(order|event|hit|geo|item|line|lineitem|orderline)s?"
_MAIN_ROLES = {*NEEDED[SESSIONS], *NEEDED[RATINGS]}


def key(header: str) -> str:
    """RecBole's `:token` and `:float` are dropped too."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", header.casefold().replace("#", "no"))


def path_of(header: str) -> list[str]:
    """The keys of the steps in a header such as `items.sku`."""
    return [step for step in map(key, re.split("[./]", header)) if step] or [""]


@functools.lru_cache(maxsize=4096)
def _own_strengths(name: str) -> dict[str, int]:
    """The roles that a key can mean, each with its pattern's place."""
    return {
        role: places[0]
        for role, patterns in _HEADERS.items()
        if (places := [i for i, one in enumerate(patterns) if re.fullmatch(one, name)])
    }


def strengths(header: str) -> dict[str, int]:
    """The roles that a header can mean. The lower the number, the surer the sign."""
    *parents, last = path_of(header)
    found: dict[str, int] = {}
    if parents:
        depth, of_order = _NESTED * len(parents), re.fullmatch(_OF_THE_ORDER, parents[-1])
        for name, penalty in ((parents[-1].removesuffix("s") + last, _NESTED // 2), (last, 0)):
            for role, place in _own_strengths(name).items():
                if of_order or role == "item" or (penalty and len(parents) == 1):
                    found[role] = depth + penalty + place
    return found | _own_strengths(key(header))


def header_score(cells: Sequence[str], options: ReadOptions) -> int:
    """How much a row looks like a header: two for each main role in it, and one for any other."""
    cells = [cell for cell in cells[:1000] if len(cell) < 200 and re.search(r"[^\W\d]", cell)]
    keys = set(map(key, cells))
    roles = {role for name in keys for role in _own_strengths(name)} - {"customer"}
    for role in filter(options.column_for, _HEADERS):
        if any(not name.isdecimal() and name in keys for name in _keys_given(role, options)):
            roles.add(role)
    return len(roles) + len(roles & _MAIN_ROLES)


def candidates(role: str, headers: Sequence[str], taken: Collection[int] = ()) -> dict[int, int]:
    """The strength of each column whose header can mean the role."""
    found = {i: signs[role] for i, signs in enumerate(map(strengths, headers)) if role in signs}
    if role == "session" and any(key(header).startswith("lineitem") for header in headers):
        # Beside the columns of its lines, a bare `Name` is the order's.
        found |= {i: _NESTED - 1 for i, header in enumerate(headers) if key(header) == "name"}
    return {i: strength for i, strength in found.items() if i not in taken}


def named_like(pattern: str, headers: Sequence[str], taken: Collection[int] = ()) -> list[int]:
    """The columns whose header fits, whole or in the last step of its path."""
    return [
        i
        for i, header in enumerate(headers)
        if i not in taken and any(re.fullmatch(pattern, k) for k in (key(header), _last(header)))
    ]


def find(name: str, headers: Sequence[str], label: str, flag: str) -> int:
    """The column that a user named: by its header, the last step of that, or its number from 1."""
    found = _matches(name, headers)
    if not found:
        raise InputError(f"{label} has no column {name!r}, which {flag} names. {listing(headers)}")
    if len(found) > 1:
        raise InputError(
            f"{label} has {len(found)} columns called {name!r}. Give {flag} the number of one: "
            f"{' or '.join(str(i + 1) for i in found)}."
        )
    return found[0]


def split_names(given: str, headers: Sequence[str]) -> list[str]:
    """The names in `a+b`. A header that holds a `+` itself stays whole."""
    with_plus = {key(header) for header in headers if "+" in header}
    pieces, names = given.split("+"), []
    while pieces:
        ends = (n for n in range(len(pieces), 1, -1) if key("".join(pieces[:n])) in with_plus)
        end = next(ends, 1)
        names.append("+".join(pieces[:end]))
        pieces = pieces[end:]
    found = all(_matches(name.removesuffix(DAY_OF), headers) for name in names)
    return [given] if not found and _matches(given, headers) else names


def flag(role: str, *headers: str) -> str:
    """The flag that names these columns, as it is typed in a shell."""
    return f"--{role}_column={shlex.quote('+'.join(map(printable, headers)))}"


def printable(header: str) -> str:
    return header.encode(errors="replace").decode()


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


def listing(headers: Sequence[str]) -> str:
    shown = ", ".join(repr(header[:40]) for header in headers[:40])
    text = f"Its columns are: {shown}{', ...' if len(headers) > 40 else ''}."
    if re.search("[\ud800-\udfff]", "".join(headers)):
        text += " Its header is not in the expected encoding: try --encoding=cp1252."
    return text


def _last(header: str) -> str:
    return path_of(header)[-1]


def _keys_given(role: str, options: ReadOptions) -> list[str]:
    given = options.column_for(role) or ""
    names = itertools.chain([given], (one.removesuffix(DAY_OF) for one in given.split("+")))
    return [key(name) for name in names if key(name)]


def _matches(name: str, headers: Sequence[str]) -> list[int]:
    found = [i for i, header in enumerate(headers) if header == name.strip()]
    found = found or [i for i, header in enumerate(headers) if key(header) == key(name) != ""]
    if not found and name.isdecimal() and 1 <= int(name) <= len(headers):
        return [int(name) - 1]
    return found or [i for i, header in enumerate(headers) if _last(header) == key(name) != ""]
