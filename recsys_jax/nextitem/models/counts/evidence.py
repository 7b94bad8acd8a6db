"""A cart's candidates, chosen by its votes, and what the counts and the cart say about each.

Shapes: C carts, M candidates a cart, V items.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from recsys_jax.nextitem.carts import Carts
from recsys_jax.nextitem.models.counts.mixer import ABSENT, MixerInputs
from recsys_jax.nextitem.models.counts.shelf import Shelf
from recsys_jax.nextitem.models.counts.tables import CountTables
from recsys_jax.nextitem.models.counts.tally import AHEAD, BEHIND, NEXT
from recsys_jax.nextitem.models.shortlists import values_at
from recsys_jax.nextitem.models.sparse_rows import (
    NO_ITEM,
    from_padded,
    largest,
    leading,
    normalised,
    padded,
)

REMEMBERED = 32  # A cart's latest items. Earlier ones play no part.
_VOTERS, _ALWAYS_CANDIDATES = 12, 8
_FURTHER_STEPS = 2
# In the choice of candidates. The last three votes are cast only with a product list.
_VOTE_WEIGHTS, _POPULAR_WEIGHT = (1, 1, 1, 0.5, 0.5, 1.5, 0.5, 1.5), 1e-3
_LOOKALIKES, _STAND_INS, _TEXT_FADING = 48, 6, 0.55
_SHELF_VOTERS, _SHELF_FADING = np.array([0.125, 0.05]), 0.7 ** np.arange(8, dtype=np.float32)
_DETAILED, _SUMMED = 3, 5  # The latest items have features of their own, and more share some.
OF_THE_ITEM = slice(10)  # The features of a candidate's popularity and repetition.
_FADING = 0.85
_EVEN_PRIOR = np.float32(-4)  # A candidate's logit, against 0 for all other items together.


def by_last_item(carts: Carts) -> np.ndarray:
    """An order that saves time, since carts which end alike share the last item's votes."""
    return np.argsort(carts.items[carts.stops - 1], kind="stable")


def latest_items(carts: Carts) -> np.ndarray:
    """[C, REMEMBERED], the last item first, padded with `NO_ITEM`."""
    positions = carts.stops[:, None] - 1 - np.arange(REMEMBERED)
    inside = positions >= carts.starts[:, None]
    return np.where(inside, carts.items[np.maximum(positions, 0)], NO_ITEM)


class Shortlist(NamedTuple):
    latest: np.ndarray  # [C, REMEMBERED]
    votes: list[sparse.csr_array]
    items: np.ndarray  # [C, M]: the candidates, the likeliest first
    texts: list[sparse.csr_array]  # What a candidate's description is compared with.

    @classmethod
    def of(
        cls, tables: CountTables, carts: Carts, suggested: np.ndarray | None = None
    ) -> "Shortlist":
        """The items in `suggested` [C, n] are candidates whatever the votes."""
        latest = latest_items(carts)
        votes, sure = cast(tables, latest), latest[:, :_ALWAYS_CANDIDATES]
        sure = sure if suggested is None else np.hstack([sure, suggested])
        texts, by_likeness = _described(tables, latest, votes[0])
        votes += by_likeness
        return cls(latest, votes, _candidates(tables, sure, votes), texts)


def cast(tables: CountTables, latest: np.ndarray) -> list[sparse.csr_array]:
    """[C, V] each. The cart votes for its items' neighbours, for theirs, and for theirs in turn.

    The last item votes for what follows its neighbours, and for what follows its followers.
    """
    config = tables.config

    def strongest(vote: sparse.csr_array) -> sparse.csr_array:
        return largest(vote, config.candidates, rough=True)

    cart = _faded(latest[:, :_VOTERS], config.fading, tables.size)
    votes = [strongest(cart @ tables.neighbours)]
    for _ in range(_FURTHER_STEPS):
        votes.append(strongest(leading(votes[-1], config.reach) @ tables.closest))
    last, same = np.unique(latest[:, 0], return_inverse=True)
    for step in (tables.closest, tables.followers):
        votes.append(strongest(step[last] @ tables.followers)[same])
    return votes


def _faded(items: np.ndarray, fading: float, size: int) -> sparse.csr_array:
    weights = fading ** np.arange(items.shape[1]) * (items != NO_ITEM)
    return from_padded(items, weights / np.maximum(weights.sum(axis=1, keepdims=True), 1), size)


def _described(
    tables: CountTables, latest: np.ndarray, neighbours: sparse.csr_array
) -> tuple[list[sparse.csr_array], list[sparse.csr_array]]:
    """The texts of the cart, of its last two items and of its likeliest neighbours, and votes.

    The cart votes for its lookalikes. They vote for their neighbours, in place of an item that has
    none of its own. The last two items vote for those beside them on the shelf.
    """
    if (likeness := tables.likeness) is None:
        return [], []
    parts = latest[:, :_SUMMED], latest[:, :1], latest[:, 1:2]
    carts = [_faded(part, _TEXT_FADING, tables.size) for part in parts]
    texts = list(map(likeness.text_of, [*carts, normalised(leading(neighbours, _STAND_INS))]))
    most = tables.config.candidates
    alike = normalised(likeness.lookalikes(texts[0], min(_LOOKALIKES, most)))
    theirs = normalised(leading(alike, _STAND_INS)) @ tables.closest
    votes = [alike, largest(theirs, most, rough=True)]
    if likeness.shelf:
        votes.append(largest(likeness.shelf.beside(latest[:, :2], _SHELF_VOTERS), most))
    return texts, votes


def _candidates(tables: CountTables, sure: np.ndarray, votes: list[sparse.csr_array]) -> np.ndarray:
    """The `sure` items, the best by the votes, and popular items for the rest.

    Only a catalogue of fewer than M items leaves places for `NO_ITEM`.
    """
    most = tables.config.candidates
    popular = np.tile(tables.by_popularity[:most], (len(sure), 1))
    total = from_padded(sure, np.full(sure.shape, 10.0), tables.size)
    total += from_padded(popular, _POPULAR_WEIGHT * tables.popularity[popular], tables.size)
    for vote, weight in zip(votes, _VOTE_WEIGHTS, strict=False):
        total += weight * vote
    return padded(largest(total, most, rough=True), most)[0]


def describe(tables: CountTables, shortlist: Shortlist) -> MixerInputs:
    """A candidate's features do not depend on which others are listed."""
    latest, votes, items, texts = shortlist
    cast = (values_at(items, *padded(v, tables.config.candidates), tables.size) for v in votes)
    features = [
        *_popularity(tables, items),
        *_repetition(latest, items),
        *_pairs(tables, latest, items),
        *_triples(tables, latest, items),
        *(_share(10 * vote) for vote in cast),
    ]
    if tables.likeness:
        cosines = tables.likeness.cosines(texts, items)
        features += [*2 * cosines, *2 * np.sqrt(cosines[:4]), tables.tally.items[items] == 0]
        if tables.likeness.shelf:
            features += _on_the_shelf(tables.likeness.shelf, latest, items)
    prior = np.where(items == NO_ITEM, ABSENT, _EVEN_PRIOR)
    has_others = tables.size > tables.config.candidates
    return MixerInputs(
        np.array(features, np.float32),
        np.array(_context(tables, latest), np.float32).T,
        np.pad(prior, ((0, 0), (0, 1)), constant_values=0 if has_others else ABSENT),
    )


def _size(count: np.ndarray) -> np.ndarray:
    return np.log(1 + count) / 2


def _share(share: np.ndarray) -> np.ndarray:
    return np.log(1 + 200 * share) / 4


def _popularity(tables: CountTables, items: np.ndarray) -> list[np.ndarray]:
    seen = tables.tally.items[items]
    habit = (tables.tally.repeats[items] + 0.2) / (seen + 2)
    return [_size(seen), 2 * habit, *tables.trends.take(items, axis=1) / 2]


def _repetition(latest: np.ndarray, items: np.ndarray) -> list[np.ndarray]:
    """Whether each candidate is in the cart, how often, how lately, and after the last item."""
    cart, age = np.nonzero(latest != NO_ITEM)
    match, place = np.nonzero(items[cart] == latest[cart, age, None])
    cart, age = cart[match], age[match]
    before = np.pad(latest, ((0, 0), (0, 1)), constant_values=NO_ITEM)[cart, age + 1]
    times, recency, followed_last = np.zeros((3, *items.shape), np.float32)
    np.add.at(times, (cart, place), 1)
    np.maximum.at(recency, (cart, place), (1 + age) ** -0.5)
    np.maximum.at(followed_last, (cart, place), before == latest[cart, 0])
    is_last, is_before = items == latest[:, :1], items == latest[:, 1:2]
    return [is_last, is_before, times > 0, np.log(1 + times), recency, followed_last]


def _pairs(tables: CountTables, latest: np.ndarray, items: np.ndarray) -> list[np.ndarray]:
    """The counts of each candidate with the cart's latest items."""
    tally, features = tables.tally, list[np.ndarray]()
    root = np.sqrt(tally.items[items] + 1)
    summed = np.zeros((4, *items.shape), np.float32)
    for age in range(_SUMMED):
        carts = np.flatnonzero(latest[:, age] != NO_ITEM)
        earlier = latest[carts, age, None]
        counts = tables.pair_counts(earlier, items[carts])
        following, after_next, previous, ahead, behind, fresh = counts
        seen, near = tally.items[earlier] + 1, ahead + behind
        cosine = near / (np.sqrt(seen) * root[carts])
        fresh_share = fresh / (tally.fresh_items[-1, earlier] + 1)
        shared = np.array([ahead / seen, cosine, fresh_share, near > 0], np.float32)
        summed[:, carts] += _FADING**age * shared
        if age >= _DETAILED:
            continue
        direct = after_next if age else following
        own = [_size(direct), _share(direct / seen), _size(near), _share(cosine)]
        if age == 0:
            own += [_size(previous), _size(fresh)]
            own += [_share(ahead / seen), _share(behind / seen), _share(fresh_share)]
        if age == 1:
            own += [_size(following)]
        detailed = np.zeros((len(own), *items.shape), np.float32)
        detailed[:, carts] = own
        features.extend(detailed)
    return [*features, *_share(summed[:-1]), summed[-1] / 2]


def _triples(tables: CountTables, latest: np.ndarray, items: np.ndarray) -> list[np.ndarray]:
    counts = tables.triple_counts(latest[:, 1:2], latest[:, :1], items)
    begun = tables.pair_counts(latest[:, 1:2], latest[:, :1])[NEXT]
    return [_size(counts), _share(counts / (begun + 1))]


def _on_the_shelf(shelf: Shelf, latest: np.ndarray, items: np.ndarray) -> list[np.ndarray]:
    """How near each candidate's id is to those of the cart's latest items, and on which side."""
    steps = shelf.steps(latest[:, : len(_SHELF_FADING)], items)
    near = 1 / np.abs(steps)
    summed = np.tensordot(_SHELF_FADING, near, 1)
    return [near[0], 1 / steps[0], *np.sqrt(near[:2]), summed, np.exp(-np.abs(steps[0]) / 20)]


def _context(tables: CountTables, latest: np.ndarray) -> list[np.ndarray]:
    present = latest != NO_ITEM
    length = present.sum(axis=1)
    distinct = (np.diff(np.sort(latest, axis=1), axis=1, prepend=NO_ITEM) > 0).sum(axis=1)
    seen_before = tables.tally.items[latest[:, 1]] * present[:, 1]
    last_step = tables.pair_counts(latest[:, 1], latest[:, 0])
    return [
        *_popularity(tables, latest[:, 0]),
        *(tables.trends[:, latest] * present).sum(axis=2) / np.sqrt(length) / 4,
        _size(seen_before),
        _size(length - 1),
        length == 1,
        2 - 2 * distinct / length,
        (latest[:, 1:] == latest[:, :1]).any(axis=1),
        _share(last_step[NEXT] / (seen_before + 1)),
        _size(last_step[AHEAD] + last_step[BEHIND]),
    ]
