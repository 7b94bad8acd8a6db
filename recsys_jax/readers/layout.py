"""Which column plays which role: a flag decides, or else a header that its values bear out."""

import dataclasses
import re
import shlex
from collections.abc import Callable

import numpy as np
import pyarrow.compute as pc

from recsys_jax.datasets import SESSIONS
from recsys_jax.errors import InputError
from recsys_jax.readers import column_rules, columns
from recsys_jax.readers.cells import as_numbers, flags, without_placeholders
from recsys_jax.readers.columns import DAY_OF, NEEDED, OPTIONAL
from recsys_jax.readers.formats.baskets import is_matrix
from recsys_jax.readers.formats.headerless import ratings_hint
from recsys_jax.readers.formats.table import Part
from recsys_jax.readers.ids import MISSING, combined, day_of, filled_down
from recsys_jax.readers.read_options import NO_COLUMN, ReadOptions
from recsys_jax.readers.sample import (
    FEWEST_ROWS,
    Sample,
    codes_of,
    determines,
    distinct,
    mostly_determines,
    share_that_differs,
)

SCOPE, OF_ORDER = "scope:", "of order:"
_PRODUCT = "(lineitems?)?(product|item|article|artikel|title)"
_LIKE_A_QUANTITY = (
    "(?!.*(stock|hand|avail|refund|return|cancel|back|remain|invent|balance|fill|open|bestand|lager))"
    ".*(qty|quantity|menge|cantidad|quantit[éeà]).*|stk|qt(a|à|d|de)|m[äæe]n?gde?|množství|mennyiség"
    "|cantitate|miktar|ποσότητα|個数|수량|колво|кількість|cant|počet|sốlượng|jumlah|(item)?count"
    "|netitemssold"
)
_RATED = "(rating|rated|review(ed)?|(last)?(updated?|modified)|submitted|watched|added)"
_RATED_AT = f"{_RATED}(at|on|date|time|timestamp)|(date|time){_RATED}"
_NO_HEADER = (
    " If it has no header, give the columns' numbers, as in --session_column=1 --item_column=3, "
    "or --file_format=baskets for a basket a line."
)


@dataclasses.dataclass
class Layout:
    """Besides the roles that have flags, `columns` may hold these.

    `session+1` and `position+1`: a key's further columns. `clock`: a time of day beside a date.
    `name`: what stands in for a blank item.
    `scope:N`: a store or the like. `of order:N`: a column that is blank where the id is.
    """

    columns: dict[str, int] = dataclasses.field(default_factory=dict)
    rules: dict[str, str] = dataclasses.field(default_factory=dict)  # what decided each role
    warnings: list[str] = dataclasses.field(default_factory=list)  # to follow "In NAME, "
    days: set[str] = dataclasses.field(default_factory=set)  # the parts of the key cut to a day
    published: bool = False  # whether a publisher's format fixes the columns
    loose_session: bool = False  # whether the session's header was a mere hint
    deleted: tuple[str, ...] = ()  # the item 0, if it has no one name
    null_is_blank: bool = False  # whether an item such as `NULL` has no one name
    too_few_cure: str = ""  # for a table in which every session turns out to have one row

    def parts(self, role: str) -> list[str]:
        return [name for name in self.columns if name.partition("+")[0] == role]

    def put(self, role: str, found: list[int], rule: str) -> None:
        self.columns |= {f"{role}+{n}" if n else role: column for n, column in enumerate(found)}
        self.rules[role] = rule


def choose_layout(part: Part, kind: str, options: ReadOptions) -> Layout:
    return _Choice(part, kind, options).make()


class _Choice:
    def __init__(self, part: Part, kind: str, options: ReadOptions) -> None:
        self.part, self.kind, self.options = part, kind, options
        self.headers, self.label = part.table.headers, part.label
        self.layout = Layout(published=part.table.published)
        self.taken: set[int] = set()
        roles = [*NEEDED[kind], *OPTIONAL[kind]]
        for role in [*roles, "position", "quantity"] if kind == SESSIONS else [*roles, "time"]:
            self._follow_flag(role)
        self.named = {
            role: columns.candidates(role, self.headers, self.taken)
            for role in roles
            if not options.column_for(role)
        }
        items = self.named.get("item") or {self.layout.columns.get("item", 0): 0}
        self.sample = Sample(part.table, min(items, key=items.__getitem__))
        self.sample.load(
            [*self.layout.columns.values(), *(i for c in self.named.values() for i in c)]
        )
        self.listed = self.sample.listed or bool(options.item_separator and kind == SESSIONS)

    def make(self) -> Layout:
        if self.kind == SESSIONS:
            self._sessions()
        else:
            self._ratings()
        own = [self.layout.columns[r] for r in NEEDED[self.kind] if r in self.layout.columns]
        if len(set(own)) < len(own):
            flags = ", ".join(f"--{role}_column" for role in NEEDED[self.kind])
            raise InputError(f"{flags} must each name a different column of {self.label}.")
        return self.layout

    def _ratings(self) -> None:
        layout, sample = self.layout, self.sample
        for role in NEEDED[self.kind]:
            self._guess(role)
        self._require("user")
        self._require("item")
        times = columns.candidates("time", self.headers, self.taken)
        times = times or dict.fromkeys(columns.named_like(_RATED_AT, self.headers, self.taken), 0)
        if times and not self.options.time_column and not layout.published:
            rule = "its header; the later of two ratings of a pair counts"
            layout.put("time", [min(times, key=times.__getitem__)], rule)
        if "rating" in layout.columns or self.options.rating_column:
            return
        others = [i for i, h in enumerate(self.headers) if h and i not in {*self.taken, *times}]
        sample.load(others)
        if sample.listed or any(sample.numbers(i) is not None for i in others):
            self._require("rating")
        layout.rules["rating"] = "there is none, so each pair counts as 1"

    def _sessions(self) -> None:
        layout, sample = self.layout, self.sample
        self._guess("market")
        self._guess("time")
        self._guess("customer", lambda found: column_rules.customer_flaws(sample, found))
        self._consider_bare_ids()
        self._guess("session", self._session_flaws)
        layout.too_few_cure = column_rules.other_session_cures(
            sample, layout.columns, self.named.get("item", {})
        )
        if not self.listed:
            self._require("session")
        sessions = self._sample_sessions()
        self._guess("item", lambda found: self._item_flaws(found, sessions))
        self._require("item")
        self._check_items(sessions)
        self._quantity()
        self._name_of_item()
        if not self.options.time_column:
            self._time_of_day()
        if (
            not self.options.position_column
            and (self.options.time_column or "").lower() != NO_COLUMN
        ):
            self._position(sessions)

    def _follow_flag(self, role: str) -> None:
        given, flag = self.options.column_for(role), f"--{role}_column"
        optional = role == "rating" or role not in NEEDED[self.kind]
        if not given or (optional and given.lower() == NO_COLUMN):
            return
        several = role in ("session", "position")
        names = columns.split_names(given, self.headers) if several else [given]
        by_day = [role == "session" and n.endswith(DAY_OF) and n not in self.headers for n in names]
        names = [n.removesuffix(DAY_OF) if cut else n for n, cut in zip(names, by_day, strict=True)]
        found = [columns.find(name, self.headers, self.label, flag) for name in names]
        self.layout.put(role, found, f"named by {flag}")
        self.layout.days |= {
            p for p, cut in zip(self.layout.parts(role), by_day, strict=True) if cut
        }
        if len(found) == 1:  # The parts of a key are often the customer and the time as well.
            self.taken |= {*found}

    def _guess(
        self, role: str, flaws_of: Callable[[list[int]], dict[int, str]] | None = None
    ) -> None:
        """Takes the surest header among the columns whose values show no flaw."""
        strength = {i: s for i, s in self.named.get(role, {}).items() if self._is_free(i, role)}
        if not strength:
            return
        flaws = {}
        if len(strength) > 1 or (role == "session" and self.listed):
            flaws = {i: "is empty" for i in strength if self.sample.is_empty(i)}
        if flaws_of and not self.part.table.published:
            flaws |= flaws_of([i for i in strength if i not in flaws])
        sound = [i for i in strength if i not in flaws]
        if not sound and role == "session" and self.listed:
            return
        surest = min(strength[i] for i in sound or strength)
        best = [i for i in sound or strength if strength[i] == surest]
        passed = [
            f"{self._name(i)} {flaw}"
            for i, flaw in flaws.items()
            if sound and strength[i] <= surest
        ]
        if role in NEEDED[self.kind] and self._holds_only_null(best[0]):
            raise InputError(
                f"In {self.label}, {self._name(best[0])} holds nothing but words such as NULL. "
                f"Name the {role}'s column with --{role}_column. {columns.listing(self.headers)}"
            )
        if role == "session" and column_rules.same_sessions(self.sample, best):
            passed += [f"{self._name(i)} gives the same sessions" for i in best[1:]]
        elif len(best) > 1 and (sound or not len(self.sample) or role in NEEDED[self.kind]):
            next(self.part.table.batches(best), None)  # A broken line is the likelier cause.
            raise self._tie(role, best)
        passed += [f"{self._name(i)} is a weaker sign" for i in sound if strength[i] > surest][:3]
        self.layout.put(role, best[:1], "; ".join([self.part.table.named_by, *passed]))
        self.taken.add(best[0])
        if role == "session":
            self.layout.loose_session = self._is_hint(best[0])

    def _consider_bare_ids(self) -> None:
        """An `id` or a `number` may be the order's, beside an id that unpaid orders lack."""
        named, sample = self.named.get("session", {}), self.sample
        payments = columns.named_like(columns.PAYMENT, self.headers)
        suspects = [i for i in named if i in payments or 0 < sample.values(i) < len(sample)]
        for i, header in enumerate(self.headers if suspects else ()):
            bare = i not in named and re.fullmatch(columns.BARE_ID, columns.key(header))
            if bare and any(
                column_rules.same_orders(sample, i, one, self.listed) for one in suspects
            ):
                named[i] = columns.BARE_SESSION

    def _quantity(self) -> None:
        if self.options.quantity_column or self.layout.published:
            return
        patterns = columns.QUANTITY, _LIKE_A_QUANTITY
        for column in (
            i for p in patterns for i in columns.named_like(p, self.headers, self.taken)
        ):
            text = self.sample.text(column).drop_null()
            numbers = as_numbers(text)[0]
            if np.isfinite(numbers).sum() <= 0.9 * len(text):
                continue
            if np.sum(numbers < 0) > max(FEWEST_ROWS, 2 * int(np.sum(numbers > 0))):
                cure = shlex.quote(f"{self.headers[column]}<0")
                self.layout.warnings.append(
                    f"{self._name(column)} is mostly negative, so no row was taken for a refund. "
                    f"If those rows are the sales, as in a stock ledger, give --keep={cure}."
                )
            else:
                self.layout.put("quantity", [column], "its header; a negative one is a refund")
            return

    def _name_of_item(self) -> None:
        """Only a column that names what the item column does, which a brand's name does not."""
        sample, item, lists = self.sample, self.layout.columns["item"], self.part.table.lists
        if self.options.item_separator or self.layout.published:
            return
        text = sample.text(item)
        null = sample.filled(item) & ~flags(without_placeholders(text).is_valid())
        zero = flags(pc.equal(text, "0"))
        items = np.where(null | zero, MISSING, sample.codes(item))
        found = [
            i
            for one in (*columns.NAMES, _PRODUCT)
            for i in columns.named_like(one, self.headers, self.taken)
        ]
        if 0 < distinct(items) < 0.7 * sample.values(item) < 0.7 * len(sample):
            # Where items are blank, any column will do that has about one value for each.
            sample.load(others := sorted({*range(len(self.headers))} - self.taken))
            found += [i for i in others if distinct(sample.codes(i)) > 0.7 * distinct(items) > 1]
        for column in found:
            alike = (column in lists) == (item in lists) and sample.numbers(column) is None
            if alike and mostly_determines(items, names := sample.codes(column)):
                self.layout.columns["name"] = column
                # One product may have been renamed, but then others have been too.
                if distinct(items) > 1 and determines(items, names):
                    self.layout.deleted = ("0",) * bool(zero.any() and distinct(names[zero]) != 1)
                self.layout.null_is_blank = bool(null.any() and distinct(names[null]) != 1)
                return

    def _is_free(self, column: int, role: str) -> bool:
        """A field of another list than the items', such as an order's refunds, plays no role."""
        nested = column in self.part.table.lists and "." in self.headers[column]
        elsewhere = nested and role != "item" and not self.sample.filled(column).any()
        return column not in self.taken and not elsewhere

    def _holds_only_null(self, column: int) -> bool:
        filled = int(np.count_nonzero(self.sample.filled(column)))
        return filled >= 20 and self.sample.is_empty(column)

    def _is_hint(self, column: int) -> bool:
        return self.named["session"][column] == columns.LOOSE_SESSION

    def _session_flaws(self, found: list[int]) -> dict[int, str]:
        hints = [i for i in found if self._is_hint(i)]
        others = {*range(len(self.headers))} - {*self.taken, *self.named.get("item", ())}
        flaws = column_rules.session_flaws(self.sample, found, self.listed, hints, others)
        lines = [i for i in found if flaws.get(i) == column_rules.LINE_NUMBER]
        if lines and len(flaws) == len(found):
            cures = column_rules.other_session_cures(self.sample, self.layout.columns, {})
            if "customer" in self.layout.columns:
                key = (self.headers[self.layout.columns["customer"]], self.headers[lines[0]])
                cures += (
                    f" If it counts each customer's orders, give {columns.flag('session', *key)}."
                )
            raise InputError(
                f"In {self.label}, {self._name(lines[0])} counts 1, 2, 3 again and again, so it "
                "seems to number the lines and not the sessions. Name the session's column with "
                f"--session_column.{cures} {columns.listing(self.headers)}"
            )
        return flaws

    def _item_flaws(self, found: list[int], sessions: np.ndarray) -> dict[int, str]:
        flaws = column_rules.item_flaws(self.sample, found, sessions)
        if len(found) > len(flaws):
            found = [min((i for i in found if i not in flaws), key=self.named["item"].__getitem__)]
        for column in found[:1]:
            doubt = column_rules.doubt_about_item(self.sample, column, sessions, self.taken)
            if doubt and doubt.stops:
                raise InputError(f"In {self.label}, {doubt.text}")
            if doubt:
                self.layout.warnings.append(doubt.text)
        return flaws

    def _check_items(self, sessions: np.ndarray) -> None:
        item, guessed = self.layout.columns["item"], not self.options.item_column
        doubts = [column_rules.child_rows(self.sample, item, self.options.keep)]
        if not self.listed:
            doubts.append(column_rules.several_in_a_cell(self.sample, item, sessions))
        for doubt in filter(None, doubts):
            if guessed and len(self.sample) >= FEWEST_ROWS:
                raise InputError(f"In {self.label}, {doubt}")
            self.layout.warnings.append(doubt)
            self.layout.too_few_cure += f" {doubt[0].upper()}{doubt[1:]}"

    def _sample_sessions(self) -> np.ndarray:
        """The session of each row of the sample. Settles whether ids are filled down."""
        layout, sample = self.layout, self.sample
        if "session" not in layout.columns:
            layout.rules["session"] = "each list of items is a session"
            return sample.records
        key = {role: layout.columns[role] for role in layout.parts("session")}
        parts = [
            codes_of(day_of(sample.text(i))) if role in layout.days else sample.codes(i)
            for role, i in key.items()
        ]
        sessions = combined(parts)
        if self.part.table.published:
            return sessions
        used = {*self.taken, *key.values()}
        scopes = columns.named_like(columns.SCOPE, self.headers, used)
        if not self.options.customer_column:
            scopes += columns.candidates("customer", self.headers, used)
        layout.columns |= {f"{SCOPE}{i}": i for i in scopes}
        known = [
            i for role, i in layout.columns.items() if not role.startswith(("item", "position"))
        ]
        items = [
            i for i in [layout.columns.get("item"), *self.named.get("item", ())] if i is not None
        ]
        of_order = column_rules.first_lines_only(sample, sessions, known, items)
        if of_order is None:
            return sessions
        layout.columns |= {f"{OF_ORDER}{i}": i for i in of_order}
        layout.rules["session"] += "; filled down from each order's first line"
        return filled_down(sessions, np.logical_or.reduce([sample.filled(i) for i in of_order]))

    def _time_of_day(self) -> None:
        chosen = self.layout.columns
        if "time" not in chosen:
            return
        others = self.taken - {chosen["time"]}
        pair = column_rules.date_and_time_of_day(self.sample, chosen["time"], others)
        if pair is None:
            return
        chosen["time"] = pair.date
        self.taken |= {pair.date, pair.time_of_day}
        if pair.is_clock:
            self.layout.put("clock", [pair.time_of_day], "a time of day, joined to the date")
        elif not self.options.position_column:
            self.layout.put("position", [pair.time_of_day], "a number that orders one day's events")

    def _position(self, sessions: np.ndarray) -> None:
        if "position" in self.layout.columns or self.part.table.published:
            return
        taken = {i for role, i in self.layout.columns.items() if ":" not in role}
        time = self.layout.columns.get("clock", self.layout.columns.get("time"))
        ties = time is None or share_that_differs(self.sample.codes(time), sessions) < 0.5
        if found := column_rules.position(self.sample, sessions, taken, ties):
            self.layout.put("position", *found)
        elif ties:
            self.layout.warnings += [
                f"{self._name(i)} may give the order of a session's items, but "
                f"it was not used. If it does, give {columns.flag('position', self.headers[i])}."
                for i in column_rules.possible_positions(self.sample, sessions, taken)[:1]
            ]

    def _require(self, role: str) -> None:
        if role not in self.layout.columns:
            cures = self.layout.too_few_cure if role == "session" else ""
            if role == "rating":
                cures = f" If there are only users and items, give --rating_column={NO_COLUMN}."
            lines = self.sample.lines()
            if is_matrix(lines):
                raise InputError(
                    f"{self.label} seems to be a matrix, with a row for each user and a column for "
                    "each item. Save a row for each rating instead: user, item and rating. If "
                    "each line is a list of items, give --file_format=baskets."
                )
            hint = "" if self.layout.columns else ratings_hint(self.headers, lines)
            hint += _NO_HEADER if role == "session" else ""
            raise InputError(
                f"No {role} column was recognised in {self.label}. Name it with --{role}_column."
                f"{cures} {columns.listing(self.headers)}{hint}"
            )

    def _tie(self, role: str, tied: list[int]) -> InputError:
        names = " or ".join(map(self._name, tied[:10]))
        ignore = f", or give --{role}_column={NO_COLUMN}" if role in OPTIONAL[self.kind] else ""
        unlikely = columns.named_like(f"{columns.PAYMENT}|user(id)?", self.headers)
        likeliest = min(tied, key=lambda column: column in unlikely)
        header = self.headers[likeliest]
        example = header if self.headers.count(header) == 1 else str(likeliest + 1)
        return InputError(
            f"In {self.label}, the {role} column could be {names}. "
            f"Choose one, as in {columns.flag(role, example)}{ignore}."
        )

    def _name(self, column: int) -> str:
        return repr(columns.printable(self.headers[column]))
