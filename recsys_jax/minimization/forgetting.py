"""The customers who stay forgotten, known by keyed hashes of their ids and e-mail addresses."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_jax.datasets.session_data import spelt_alike
from recsys_jax.errors import InputError
from recsys_jax.minimization.order_rows import OrderRows
from recsys_jax.minimization.policy import MinimizeConfig
from recsys_jax.minimization.state import FolderState, keyed_hashes
from recsys_jax.readers import columns
from recsys_jax.readers.cells import as_text_or_empty, flags, null_where
from recsys_jax.readers.formats.arrow import memory_table
from recsys_jax.readers.id_lists import CustomerList, among
from recsys_jax.readers.ids import MISSING, combined
from recsys_jax.readers.kept_folder import Reading

_MOST_ACCOUNTS = 2  # An address that more customers share is a shop's stand-in, and nobody's own.
_MANY_ORDERS = 20  # So is one with more guest orders, if those are also one in so many of all.
_OWN_ADDRESS = (
    "(?!.*(recip|gift|friend|refer|staff|employee|sales|seller|vendor|agent|cashier|supplier"
    "|merchant|store|owner|manager|driver|created|updated|ship|deliver|liefer))"
    ".*(mail|post|courriel|correo|contact).*"
)


@dataclasses.dataclass(frozen=True, eq=False)
class Forgetting:
    people: dict[str, list[str]]  # as in `FolderState.forgotten`
    rows: np.ndarray  # whether each is theirs
    listed: CustomerList | None = None  # of --forget
    counts: dict[str, Any] = dataclasses.field(default_factory=dict)  # for the receipt
    unmatched: tuple[CustomerList, ...] = ()

    def mentions(self, kept: pa.Table) -> list[str]:
        """Warnings of listed ids in a column that is not known to hold customers."""
        found, ids = [], self.listed.ids if self.listed else []
        for name, column in zip(kept.column_names, kept.columns, strict=True) if len(ids) else ():
            cells = spelt_alike(pc.unique(as_text_or_empty(column.combine_chunks())))
            if count := np.count_nonzero(flags(pc.is_in(ids, cells))):
                found.append(
                    f"{count:,} of the listed ids also stand in the column {name!r} of rows that "
                    "are kept, which were not taken for those customers' own."
                )
        return found


def forget(
    config: MinimizeConfig, orders: OrderRows, reading: Reading, state: FolderState
) -> Forgetting:
    people = {person: list(others) for person, others in state.forgotten.items()}
    if not (people or config.forget or config.unforget):
        return Forgetting(people, np.zeros(len(orders.rows), bool))
    emails, encoding = _emails(orders.rows), state.reading.get("encoding", "utf-8")
    if config.forget and len(orders.rows) and not ("customer" in reading.columns or emails):
        raise InputError("--forget needs the customers' column. Name it with --customer_column.")
    at_hand = pa.concat_arrays([orders.ids["customer"], *(ids for _, ids in emails)])
    owners, is_at_hand = _owners(people), among(at_hand)

    def is_forgotten(ids: list[str]) -> np.ndarray:
        return np.array([one in owners for one in keyed_hashes(ids, state.key)], bool)

    def is_known(ids: list[str]) -> np.ndarray:
        return is_at_hand(ids) | is_forgotten(ids)

    listed, counts, unmatched = None, {}, []
    if config.unforget:
        back = CustomerList.read(config.unforget, "--unforget", encoding, is_forgotten)
        hashes = set(keyed_hashes(back.ids.to_pylist(), state.key))
        unmatched.append(back.unknown(is_forgotten))
        people = {one: rest for one, rest in people.items() if not hashes & {one, *rest}}
        counts["unforget"] = {"listed": len(back.ids), "match_nobody": len(unmatched[-1].ids)}
    if config.forget:
        listed = CustomerList.read(config.forget, "--forget", encoding, is_known)
        unmatched.append(listed.unknown(is_known))
        if not config.confirm:
            unmatched[-1].refuse_misspelt(at_hand, ", or add --confirm if it is someone else")
        ids = listed.ids.to_pylist()
        taken = set(map(_as_number, {*at_hand.to_pylist()} - {*ids}))
        for one in ids:  # A spreadsheet may drop the leading zeros, in the list or in an export.
            person, *number = keyed_hashes([one, *{_as_number(one)} - taken], state.key)
            people.setdefault(person, []).extend(number)
        counts["forget"] = {"listed": len(listed.ids), "match_nobody": len(unmatched[-1].ids)}
    rows = _theirs(orders, emails, people, state.key)
    people = {one: sorted(set(people[one]) - {one}) for one in sorted(people)}
    return Forgetting(people, rows, listed, counts, tuple(one for one in unmatched if one.lines))


def _theirs(
    orders: OrderRows,
    emails: list[tuple[np.ndarray, pa.Array]],
    people: dict[str, list[str]],
    key: str,
) -> np.ndarray:
    """The rows of `people`, who gain the ids and addresses that those rows show to be theirs.

    A listed address leads to its customer's id, and a customer's addresses to their guest orders.
    """
    customer, names, owners = orders.customer, orders.ids["customer"].to_pylist(), _owners(people)
    spellings = keyed_hashes(names, key), keyed_hashes(map(_as_number, names), key)
    accounts = [number if number in owners else one for one, number in zip(*spellings, strict=True)]
    order_starts = np.unique(orders.order, return_index=True)[1]
    guests = order_starts[customer[order_starts] == MISSING]
    found, links = np.zeros(len(customer), bool), []

    def among_hashes(codes: np.ndarray, hashes: list[str], wanted: Mapping[str, Any]) -> np.ndarray:
        return np.array([*(one in wanted for one in hashes), False])[codes]

    addresses = [(codes, keyed_hashes(ids.to_pylist(), key)) for codes, ids in emails]
    for codes, hashes in addresses:
        both = (codes != MISSING) & (customer != MISSING)
        address, account = np.divmod(
            np.unique(codes[both] * len(accounts) + customer[both]), len(accounts) or 1
        )
        own = np.bincount(address)[address] <= _MOST_ACCOUNTS
        as_guest = np.bincount(codes[guests] + 1, minlength=len(hashes) + 1)[address + 1]
        own &= as_guest <= max(_MANY_ORDERS, len(order_starts) / _MANY_ORDERS)
        links += [(hashes[a], accounts[b]) for a, b in zip(address[own], account[own], strict=True)]
        found |= among_hashes(codes, hashes, people)
    for address, account in links:
        if address in people:
            people[address].append(account)
    owners = _owners(people)
    for address, account in links:
        if account in owners:
            people[owners[account]].append(address)
    owners = _owners(people)
    for codes, hashes in addresses:
        found |= among_hashes(codes, hashes, owners) & (customer == MISSING)
    bought = combined([orders.order, customer + 1])  # An id may be used by several customers.
    found |= np.isin(bought, bought[found & (bought != MISSING)])
    found |= among_hashes(customer, accounts, owners)
    # A later refund, or a later version of the order, may no longer name its customer.
    ids = orders.session.astype(np.int64) * len(orders.ids["market"]) + orders.market
    return found | (customer == MISSING) & np.isin(ids, ids[found & (orders.session != MISSING)])


def _as_number(customer: str) -> str:
    return f"#{customer.lstrip('0')}" if customer.isdecimal() else customer


def _owners(people: Mapping[str, list[str]]) -> dict[str, str]:
    return {one: person for person, others in people.items() for one in (person, *others)}


def _emails(rows: pa.Table) -> list[tuple[np.ndarray, pa.Array]]:
    """For each column of the customers' addresses, each row's code and the addresses."""
    table, found = memory_table(rows), []
    for i, header in enumerate(table.headers if len(rows) else ()):
        if i not in table.lists and columns.named_like(_OWN_ADDRESS, [columns.key(header)]):
            text = pa.concat_arrays([as_text_or_empty(b.columns[0]) for b in table.batches([i])])
            text = null_where(pc.invert(pc.match_substring(text, "@")), text)
            coded = spelt_alike(text).dictionary_encode()
            codes = coded.indices.fill_null(MISSING).to_numpy().astype(np.int64)
            found.append((codes, coded.dictionary))
    return [(codes, ids) for codes, ids in found if len(ids)]
