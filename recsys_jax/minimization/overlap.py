"""Matches a new export with the rows kept last time, so that nothing counts twice or is lost."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.errors import InputError
from recsys_jax.minimization.ledger import Ledger
from recsys_jax.readers import customers
from recsys_jax.readers.cells import flags
from recsys_jax.readers.dates import DAY
from recsys_jax.readers.ids import MISSING

_FEWEST_MOMENTS = 3  # Fewer may hold equal orders by chance, as where exports meet within a day.


class Overlap(NamedTuple):
    skipped: np.ndarray  # the export's rows that an earlier run has dealt with
    replaced: np.ndarray  # the last run's rows that the export has again
    warnings: list[str]


def match(export: Ledger, last: Ledger, last_cut_off: int) -> Overlap:
    """The export's version of an order replaces the rows of the stretch of time that it covers.

    Rows outside that stretch stay, since two exports may each hold a part of a session.
    """
    coded = pa.concat_arrays([export.keys(), last.keys()]).dictionary_encode()
    new, old = np.split(coded.indices.to_numpy(), [len(export.rows)])
    count = len(coded.dictionary)
    new_rows, old_rows = (np.bincount(keys, minlength=count) for keys in (new, old))
    begins, ends = _span(new, export.time, count)
    old_begins, old_ends = _span(old, last.time, count)
    both = (new_rows > 0) & (old_rows > 0)
    replaced = both[old] & ~(last.time < begins[old]) & ~(last.time > ends[old])

    # An order whose date was corrected has the same items, at one other moment.
    apart = both & ((begins > old_ends) | (ends < old_begins))
    moved = apart & (begins == ends) & (old_begins == old_ends)
    contents, old_contents = _contents(export, new, count), _contents(last, old, count)
    moved &= contents == old_contents
    _refuse_other_customers(export, last, new, old, apart)
    baskets = np.bincount(old[last.events.arrays["record"]], minlength=count) > 1
    absent = baskets & ~both & (old_begins >= np.nanmin(begins)) & (old_ends <= np.nanmax(ends))
    fresh = (new_rows > 0) & ~both
    _refuse_renamed((old_begins[absent], old_contents[absent]), (begins[fresh], contents[fresh]))
    replaced |= moved[old]

    # A kept order keeps its early rows. Any other row before the cut-off has had its turn.
    early = export.time < last_cut_off * DAY
    skipped = early & ~(both[new] & (moved[new] | (export.time >= old_begins[new])))
    gone = np.bincount(old[replaced], minlength=count)
    shorter = np.count_nonzero(gone > np.bincount(new[~skipped], minlength=count))
    far = np.count_nonzero(apart & ~moved & ((begins > old_ends + DAY) | (ends < old_begins - DAY)))
    warnings = []
    if shorter:
        warnings.append(
            f"{shorter:,} orders have fewer rows in this export than were kept last time. The "
            "export's rows replace them."
        )
    if far:
        warnings.append(
            f"{far:,} order ids from the last run come again on other days, with other items. The "
            "rows of both are kept, as one order. If ids are used again, add the day to them, as "
            "in --session_column=id+date:day."
        )
    return Overlap(skipped, replaced, warnings)


def _span(keys: np.ndarray, times: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    begins, ends = np.full((2, count), np.nan)
    np.fmin.at(begins, keys, times)
    np.fmax.at(ends, keys, times)
    return begins, ends


def _contents(ledger: Ledger, keys: np.ndarray, count: int) -> np.ndarray:
    """A number for each order's items, in any order, which holds within this process."""
    arrays = ledger.events.arrays
    marks = np.array([*map(hash, ledger.events.ids["item"].to_pylist()), 0], np.int64)
    sums = np.zeros(count, np.int64)
    np.add.at(sums, keys[arrays["record"]], marks[arrays["item"]])
    return sums


def _refuse_renamed(absent: tuple[np.ndarray, ...], fresh: tuple[np.ndarray, ...]) -> None:
    """Both are times and contents: of kept orders that the export lacks, and of its new ones."""
    known = set(zip(*(part.tolist() for part in fresh), strict=True))
    again = [one for one in zip(*(part.tolist() for part in absent), strict=True) if one in known]
    if 2 * len(again) > len(absent[0]) and len({time for time, _ in again}) >= _FEWEST_MOMENTS:
        raise InputError(
            f"{len(again):,} orders have the time and items of ones that were kept last time, but "
            "another id or market, so they would count twice. A spreadsheet may have dropped the "
            "ids' leading zeros. Export ids and markets as then, or export only the later orders."
        )


def _refuse_other_customers(
    export: Ledger, last: Ledger, new: np.ndarray, old: np.ndarray, apart: np.ndarray
) -> None:
    def owners(ledger: Ledger, keys: np.ndarray) -> pa.Array:
        codes = np.full(len(apart), MISSING)
        np.maximum.at(codes, keys, ledger.customer)
        chosen = pa.array(codes[apart], mask=codes[apart] == MISSING)
        return customers.spelt_alike(ledger.customer_ids).take(chosen)

    if others := np.count_nonzero(flags(pc.not_equal(owners(export, new), owners(last, old)))):
        raise InputError(
            f"{others:,} order ids from the last run come again at another time, from another "
            "customer, so ids seem to be used again. Add the day or the customer to them, as in "
            "--session_column=id+date:day."
        )
