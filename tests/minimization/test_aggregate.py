"""The aggregate, against plain loops."""

import collections

import numpy as np
import pytest

from recsys_jax.datasets import aggregate
from recsys_jax.datasets.aggregate import WINDOW, Aggregate, Orders
from recsys_jax.datasets.sessions import Sessions
from recsys_jax.datasets.vocabulary import Vocabulary
from recsys_jax.nextitem.models.counts.tally import Tally

SIZE = 14
VOCABULARY = Vocabulary.of(map(str, range(SIZE)))


def orders_of(*placed, days=None):
    lists = Sessions.from_lists([items for _, items in placed])
    buyers = np.array([buyer for buyer, _ in placed], int)
    return Orders(lists, buyers, np.zeros(len(placed)) if days is None else np.array(days))


def random_orders(rng, count):
    return [(rng.integers(-1, 9), rng.zipf(1.5, rng.integers(1, 10)) % SIZE) for _ in range(count)]


def entries_of(one):
    found = {("events", i): n for i, n in enumerate(one.events)}
    found |= {("repeats", i): n for i, n in enumerate(one.repeats)}
    for name, counts in zip(("next", "after_next", "nearness"), one.pairs, strict=True):
        found |= {(name, *divmod(k, SIZE)): n for k, n in zip(one.pair_keys, counts, strict=True)}
    return {entry: n for entry, n in found.items() if n}


@pytest.mark.parametrize("seed", range(12))
def test_each_count_comes_from_enough_customers_and_the_rest_is_counted(seed):
    rng, least = np.random.default_rng(seed), 2 + seed % 3
    placed = random_orders(rng, rng.integers(0, 25))
    counts, buyers = collections.Counter(), collections.defaultdict(set)
    for buyer, items in placed:
        for i, b in enumerate(items):
            earlier = items[max(i - WINDOW, 0) : i][::-1]
            given = [(("events", b), 1), *[(("repeats", b), 1)] * (b in earlier)]
            for gap, a in enumerate(earlier, 1):
                given += [(("nearness", a, b), 60 // gap)]
                given += [((("next", "after_next")[gap - 1], a, b), 1)] if gap < 3 else []
            for entry, amount in given:
                counts[entry] += amount
                buyers[entry] |= {buyer} - {-1}
    expected = {}
    for entry in list(counts):
        turned = (entry[0], *entry[:0:-1])
        if len(buyers[entry]) >= least:
            expected[entry] = counts[entry]
        elif len(buyers[turned]) < least <= len(buyers[entry] | buyers[turned]):
            expected[entry] = expected[turned] = (counts[entry] + counts[turned]) // 2
    expected = {entry: n / 60 if entry[0] == "nearness" else n for entry, n in expected.items()}
    expected = {
        e: n for e, n in expected.items() if len(e) == 2 or ("nearness", *e[1:]) in expected
    }
    assert entries_of(Aggregate.of(orders_of(*placed), SIZE, least)) == expected


def test_customers_are_never_added_up_over_stretches():
    placed = [(1, [2, 3]), (2, [2, 3]), (3, [2, 3]), (4, [2, 3]), (5, [2, 3])]
    orders = orders_of(*placed, days=[8, 9, 10, 18, 19])
    for cut_off, events, folded in ((8, 0, 0), (10, 0, 2), (11, 6, 5)):
        done = aggregate.fold(Aggregate.empty(SIZE), orders, cut_off, 10, 3)
        assert (done.total.events.sum(), done.folded.sum()) == (events, folded)
    assert entries_of(done.total - done.of_kept) == entries_of(
        Aggregate.of(orders.take(np.array([2])), SIZE)
    )


def test_a_kept_order_counts_once_though_its_pair_was_halved():
    orders = orders_of((1, [2, 3]), (2, [3, 2]), (3, [2, 3]), days=[0, 1, 2])
    for cut_off in (1, 2):
        done = aggregate.fold(Aggregate.empty(SIZE), orders, cut_off, 10, 3)
        assert done.total.pairs[2].tolist() == [1.5, 1.5]
        assert (done.total - done.of_kept).pairs[2].sum() == cut_off
    all_kept = done.total.part_of(orders)
    assert all_kept.pairs[2].tolist() == [1.5, 1.5] and not len((done.total - all_kept).pair_keys)


def test_shuffling_depends_on_the_items_and_not_on_their_order():
    rng = np.random.default_rng(0)
    lists = [np.sort(rng.choice(SIZE, 4, replace=False)) for _ in range(2000)]
    up, down = (
        orders_of(*((0, items[::step]) for items in lists), days=np.arange(2000) // 20)
        .shuffled(np.arange(2000) > 0, VOCABULARY.ids)
        .sessions.items.reshape(-1, 4)
        for step in (1, -1)
    )
    assert np.array_equal(up[1:], down[1:]) and np.array_equal(up[0], lists[0])
    assert np.array_equal(np.sort(up), lists)
    assert np.mean(np.diff(up) > 0) == pytest.approx(0.5, abs=0.02)


def test_without_a_threshold_it_is_the_tally_of_its_orders_and_survives_its_file():
    orders = orders_of(*random_orders(np.random.default_rng(0), 30))
    rows = aggregate.as_rows({"all": Aggregate.of(orders, SIZE)}, VOCABULARY)
    stored = Tally.of_aggregate(Aggregate.from_rows(rows, VOCABULARY))
    for name, expected in vars(Tally.of(orders.sessions, SIZE, WINDOW)).items():
        np.testing.assert_allclose(getattr(stored, name), expected, 1e-6, err_msg=name)
