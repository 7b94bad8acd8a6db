"""The best items for many carts, each of which may rule out items of its own."""

import dataclasses
from typing import NamedTuple

import numpy as np

from recsys_jax.datasets.sessions import Sessions
from recsys_jax.nextitem.carts import Carts, Ranking
from recsys_jax.nextitem.past import with_a_past
from recsys_jax.nextitem.protocol import Scorer

_ENTRIES_AT_ONCE = 2_000_000


class Recommended(NamedTuple):
    """An entry for each recommendation, by cart and then by rank."""

    carts: np.ndarray
    ranks: np.ndarray
    items: np.ndarray
    scores: np.ndarray


def best_items(
    scorer: Scorer,
    item_counts: np.ndarray,
    carts: Sessions,
    k: int,
    allowed: np.ndarray,
    exclude_cart: bool,
    whose: Carts,
) -> Recommended:
    """A stranger's empty cart gets the popular items. A list is short only if too few are allowed.

    `whose` has the carts' customers and times.
    """
    if exclude_cart and len(carts) == 1:
        allowed, exclude_cart = allowed & ~np.isin(np.arange(len(allowed)), carts.items), False
    most, lengths = int(allowed.sum()), carts.lengths
    # Deep enough to leave k without the cart's own. Few depths mean few compiled shapes.
    spare = 4 ** np.ceil(np.log2(np.maximum(lengths, 4)) / 2).astype(int) * exclude_cart
    depths = np.minimum(min(k, most) + spare, most) * ((lengths > 0) | with_a_past(scorer, whose))
    parts = [(*np.zeros((3, 0), int), np.zeros(0))]
    for depth in np.unique(depths).tolist() if most else ():
        every = np.flatnonzero(depths == depth)
        for chosen in np.array_split(every, -(-len(every) * max(depth, 1) // _ENTRIES_AT_ONCE)):
            some = carts.take(chosen)
            if depth:
                own_carts = whose.take(chosen)
                asked = dataclasses.replace(
                    Carts.whole(some), times=own_carts.times, customers=own_carts.customers
                )
                ranking = scorer.rank(asked, depth, allowed)
            else:
                ranking = _popular(item_counts, len(chosen), min(k, most), allowed)
            wanted = np.ones(ranking.items.shape, bool)
            if exclude_cart:
                own = some.session_of_events() * len(allowed) + some.items
                wanted = ~np.isin(np.arange(len(some))[:, None] * len(allowed) + ranking.items, own)
            ranks = np.cumsum(wanted, axis=1)
            at = np.nonzero(wanted & (ranks <= min(k, most)))
            parts.append((chosen[at[0]], ranks[at], ranking.items[at], ranking.scores[at]))
    joined = [np.concatenate(column) for column in zip(*parts, strict=True)]
    order = np.argsort(joined[0], kind="stable")
    return Recommended(*(column[order] for column in joined))


def _popular(counts: np.ndarray, carts: int, k: int, allowed: np.ndarray) -> Ranking:
    items = np.tile(np.argsort(np.where(allowed, -counts, 1), kind="stable")[:k], (carts, 1))
    return Ranking(items, counts[items] / counts.sum())
