"""What an export writes that is no customer, no product or no further sale.

Ids come as each row's code, and the different ids in order.
"""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.errors import InputError
from recsys_jax.readers.cells import COUNT_FIRST, flags
from recsys_jax.readers.grouping import group_starts, lengths_of
from recsys_jax.readers.ids import MISSING, combined, respelt
from recsys_jax.readers.read_options import NO_COLUMN

Coded = tuple[np.ndarray, pa.Array]
_GUEST = (
    r"(?i)^[\W_]*((guest|walk[-_ ]?in|anon|anonymous|cash|unknown|unregistered|default|no|retail)"
    r"([-_ ]?(customer|client|user|sales?|checkout|order))?|undefined|not logged in|gast(kunde)?"
    r"|anonym|laufkund(e|schaft)|barverkauf|gäst|gæst|gjest|kontant(kund)?|passant|invité|anonyme"
    r"|client (de passage|comptoir)|invitado|an[oó]nimo|convidado|ospite|gość|гость|ゲスト"
    r"|(cliente|p[uú]blico( en)?) general|consumidor final|(guest|no-?e?mail|none|anonymous)@.*"
    r"|0{8}(-0{4}){3}-0{12})[\W_]*$"
)
_ZERO = r"^(0+|-1)$"
_IDS_JUDGED, _ROWS_JUDGED = 200, 200_000
_COUNTED = (
    re.compile(rf"(?P<count>{COUNT_FIRST})\s*(?P<item>\S.*)", re.S),
    re.compile(r"(?P<item>.*\S)(?: \(?(?:[\xd7x*]|X |[Qq]ty:?)|\xd7) ?(?P<count>-?\d+)\)?", re.S),
    re.compile(r"(?P<item>.*\S) ?[(\[](?P<count>-?\d{1,3})[)\]]", re.S),
)
_FIELD = r"""(?i)(?:^|[|;,{\n])\s*["']?(?:%s)["']?\s*[:=]\s*["']?(%s[^|;,"'}\n]*)"""
_QUANTITY_FIELD = re.compile(_FIELD % ("quantity|qty", r"-?\d"))
_ITEM_FIELDS = [re.compile(_FIELD % (key, "")) for key in ("product[_ ]?id", "sku")]
_ITEM_FIELDS.append(re.compile(r"(?i)(?:^|[|;])\s*(?:name|title|product)\s*[:=]([^|;]*)"))


def guests(customers: Coded, sessions: np.ndarray, given: Sequence[str]) -> list[str]:
    """The ids that stand for any guest: words such as `Guest`, and a 0 that is no one's number."""
    if NO_COLUMN in given:
        return []
    ids = customers[1]
    words = ids.filter(pc.match_substring_regex(ids, _GUEST)).to_pylist()
    # In any language, one is a word among ids that are otherwise numbers or addresses.
    odd = ids.filter(pc.invert(pc.or_(pc.ascii_is_decimal(ids), pc.match_substring(ids, "@"))))
    if len(odd) <= min(3, len(ids) / 10):
        words += [one for one in odd.to_pylist() if not re.search(r"\d", one)]
    return sorted({*words, *(given or _stand_ins(customers, sessions))})


def deleted(items: Coded, sessions: np.ndarray | None, given: Sequence[str]) -> list[str]:
    """The ids that stand for any product. Without `sessions`, how often one sells is no sign."""
    return [] if NO_COLUMN in given else list(given or _stand_ins(items, sessions))


def without(coded: Coded, unwanted: Sequence[str]) -> Coded:
    codes, ids = coded
    gone = flags(pc.is_in(ids, pa.array(unwanted, ids.type)))
    new_code = np.append(np.where(gone, MISSING, np.cumsum(~gone) - 1), MISSING).astype(np.int32)
    return new_code[codes], ids.filter(~gone)


def _stand_ins(coded: Coded, sessions: np.ndarray | None) -> list[str]:
    """0 or -1, if it lies apart from the other ids, or if it is in far more sessions than they."""
    codes, ids = coded
    zeros = np.flatnonzero(flags(pc.match_substring_regex(ids, _ZERO)))
    if not len(zeros) or len(ids) - len(zeros) < (10 if sessions is None else 5):
        return []
    first = ids[:_IDS_JUDGED].to_pylist()
    if sum(bool(re.fullmatch(r"-\d+", one)) for one in first) > 1:
        return []
    numbers = sorted({int(one) for one in first if one.isdecimal() and len(one) < 19} - {0})
    step = np.median(np.diff(numbers)) if len(numbers) >= max(3, len(first) / 2) else 0
    if not step:  # Among text, an odd id proves nothing unless it recurs.
        zeros = zeros[[np.count_nonzero(codes == zero) >= 3 for zero in zeros]]
    # Whoever counts from 0 leaves few gaps, but a sample of their data may.
    apart = not step or numbers[0] >= min(100, 10 * step) or (sessions is not None and step >= 5)
    return [
        ids[zero].as_py()
        for zero in zeros
        if apart
        or ids[zero].as_py() == "-1"
        or (sessions is not None and _dwarfs_the_others(int(zero), codes, sessions))
    ]


def _dwarfs_the_others(zero: int, codes: np.ndarray, sessions: np.ndarray) -> bool:
    """Research data that is numbered by popularity, or by first appearance, has a large 0 too."""
    top = codes[:_ROWS_JUDGED]
    first_seen = pc.unique(pa.array(top[top != MISSING]))
    if (step := len(codes) // _ROWS_JUDGED) > 1:
        some = sessions % step == 0
        codes, sessions = codes[some], sessions[some]
    known = codes != MISSING
    pairs = np.unique(codes[known].astype(np.int64) << 32 | (sessions[known] + 1))
    counts = np.bincount(pairs >> 32, minlength=zero + 6)
    others = np.sort(np.delete(counts, zero))[::-1]
    if counts[zero] < max(5, 2 * others[2]):
        return False
    following = counts[zero + 1 : zero + 4]
    by_popularity = following.min() >= others[4] > 1 and counts[zero] < 8 * following.mean()
    by_appearance = np.array_equal(first_seen[:10], zero + np.arange(10))
    return not by_popularity and not (by_appearance and counts[zero] < 8 * others[0])


def named_where_blank(items: Coded, names: Coded) -> Coded:
    """A row without an item takes the one that its name has on other rows, or else the name."""
    (codes, ids), (name_codes, name_ids) = items, names
    both = (codes != MISSING) & (name_codes != MISSING)
    low, high = np.full(len(name_ids), len(ids)), np.full(len(name_ids), MISSING)
    np.minimum.at(low, name_codes[both], codes[both])
    np.maximum.at(high, name_codes[both], codes[both])
    stand_in = np.append(np.where(low == high, low, len(ids) + np.arange(len(low))), MISSING)
    every = pa.concat_arrays([ids.cast(pa.large_string()), name_ids.cast(pa.large_string())])
    codes = np.where(codes == MISSING, stand_in[name_codes], codes)
    used = np.bincount(codes + 1, minlength=len(every) + 1)[1:] > 0
    return respelt(codes, pc.if_else(used, every, None))


def without_quantities(
    items: Coded, listed: bool, counted: bool, label: str
) -> tuple[Coded, np.ndarray] | None:
    """For cells such as `2 x Tea` or `sku:T1|quantity:2`: the bare items, and the refunds.

    Where each row is `counted` in a column of its own, `Akira (2)` is a name.
    """
    codes, ids = items
    some = ids.take(np.arange(0, len(ids), len(ids) // _IDS_JUDGED + 1)).to_pylist()
    if sum(bool(_QUANTITY_FIELD.search(one)) for one in some) >= max(1, 0.02 * len(some)):
        pairs = [_unpacked(one, label) for one in ids.to_pylist()]
    else:
        patterns = _COUNTED[:-1] if counted and not listed else _COUNTED
        for pattern in (p for p in patterns if any(map(p.fullmatch, some))):
            matches = [(one, pattern.fullmatch(one)) for one in ids.to_pylist()]
            pairs = [(m["item"], m["count"]) if m else (one, "") for one, m in matches]
            if _are_quantities(pairs, listed and pattern is not _COUNTED[-1]):
                break
        else:
            return None
    refund = np.array([*(count.startswith("-") for _, count in pairs), False])[codes]
    return respelt(codes, pa.array([item for item, _ in pairs], pa.large_string())), refund


def _are_quantities(pairs: list[tuple[str, str]], one_may_be_bare: bool) -> bool:
    """No product is called `1 x Tea`, but one may be called `6 x Cola` or `4 x 6 Frame`."""
    counted = [(item, re.split(r"\D", count)[0]) for item, count in pairs if count]
    if len(counted) >= 0.9 * len(pairs):
        several = len({item for item, _ in counted}) > max(1, len(counted) / 20)
        return several and any(count == "1" for _, count in counted)
    bare = {item for item, count in pairs if not count}
    also_bare = sum(item in bare for item, _ in counted)
    return one_may_be_bare and also_bare >= max(3, 0.5 * len(counted))


def _unpacked(cell: str, label: str) -> tuple[str, str]:
    counts = _QUANTITY_FIELD.findall(cell)
    fields = (value.strip() for pattern in _ITEM_FIELDS for value in pattern.findall(cell))
    item = next((value for value in fields if value not in ("", "0")), None)
    if len(counts) != 1 or item is None:
        raise InputError(
            f"In {label}, the item cells pack several fields, as in {cell[:60]!r}. Export a row "
            "for each item, with its id in a column of its own, and name that with --item_column."
        )
    return item, counts[0]


def originals(
    groups: np.ndarray, parts: np.ndarray, keys: Sequence[np.ndarray], times: np.ndarray | None
) -> np.ndarray:
    """Each row's first copy, in an earlier part if the parts overlap. Parts rise within a group.

    They overlap if the groups that they share are mostly the same in both. A session that merely
    runs on into the next part may repeat an item by chance. With exact `times`, only the stretch
    that has copies is judged, since a visitor's rows go on before and after it.
    """
    found = np.arange(len(groups), dtype=np.int32)
    first, last = np.zeros((2, groups.max() + 2), parts.dtype)
    first[groups[::-1]], last[groups] = parts[::-1], parts
    shared = np.flatnonzero((first != last)[groups] & (groups != MISSING))
    for rows in [shared[:_ROWS_JUDGED], shared][len(shared) <= _ROWS_JUDGED :]:
        if not len(rows):
            return found
        same = combined([np.unique(k[rows], return_inverse=True)[1] for k in (groups, *keys)])
        order = np.lexsort((parts[rows], same))
        starts = group_starts(same[order], parts[rows][order])
        nth = np.empty(len(rows), np.int32)  # An item may stand twice in one order.
        nth[order] = np.arange(len(rows)) - np.repeat(starts, lengths_of(starts, len(rows)))
        _, earliest, twin, copies = np.unique(combined([same, nth]), True, True, True)
        copied = copies[twin] > 1
        if (distinct := len(np.unique(same[copied]))) >= 10 and times is not None:
            own = np.nan_to_num(times[rows])
            copied = copied[(own >= own[copied].min()) & (own <= own[copied].max())]
        if distinct < 2 or np.mean(copied) < 0.6:
            return found
    found[shared] = shared[earliest[twin]]
    return found
