"""Folds a ledger's expired orders into the aggregate of each market."""

import numpy as np
import pyarrow as pa

from recsys_jax.datasets.session_data import market_key
from recsys_jax.datasets.sessions import Sessions
from recsys_jax.datasets.vocabulary import Vocabulary
from recsys_jax.minimization.ledger import Ledger
from recsys_jax.readers import customers
from recsys_jax.readers.grouping import lengths_of, order_within
from recsys_jax.readers.ids import MISSING
from recsys_jax.readers.preparation import in_order
from recsys_jax.seeds import generator
from recsys_jax.serving import aggregate
from recsys_jax.serving.aggregate import NOBODY, Aggregate, Orders, in_markets, markets_of


def fold(
    ledger: Ledger, expired: np.ndarray, earlier: pa.Table | None, least: int, by_customer: bool
) -> pa.Table:
    """The rows of the new aggregate. `expired` has an entry for each row of the ledger."""
    events = ledger.events
    events.select(np.flatnonzero(events.arrays["item"] != MISSING))
    starts = events.starts()
    first = events.arrays["record"][starts]
    lengths = lengths_of(starts, len(events.arrays["item"]))
    items, _ = in_order(events, starts, ledger.tables)
    if ledger.reading.shuffled:
        items = items[order_within(starts, generator("within sessions").random(len(items)))]
    if by_customer:
        buyers = customers.persons(ledger.customer[first], ledger.customer_ids)
    else:  # Rows without an id may all be of one order.
        apart = ledger.has_id[first] | ("session" not in ledger.reading.columns)
        buyers = np.where(apart, np.arange(len(first)), NOBODY)
    orders = Orders(Sessions.from_lengths(items, lengths), buyers)

    vocabulary = Vocabulary(events.ids["item"].cast(pa.string()))
    earlier = aggregate.as_rows({}, vocabulary) if earlier is None else earlier
    vocabulary = aggregate.widened(vocabulary, earlier)
    names = {market_key(name): name for name in (*ledger.markets, *markets_of(earlier))}
    keys = np.array(list(map(market_key, ledger.markets)))[ledger.market[first]]
    folded = {}
    for key, name in names.items():
        gone, stays = (np.flatnonzero((keys == key) & (expired[first] == e)) for e in (True, False))
        before = Aggregate.from_rows(in_markets(earlier, [name]), vocabulary)
        folded[name] = before.folding(orders.take(gone), orders.take(stays), least)
    return aggregate.as_rows(folded, vocabulary)
