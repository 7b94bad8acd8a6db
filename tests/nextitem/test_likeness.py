"""Likeness of description, and what `counts` makes of it."""

import dataclasses

import numpy as np
import pyarrow as pa
import pytest
from made_up_sessions import ITEMS, counting_sessions, fitted, random_sessions, training_for
from scipy import sparse

from recsys_jax.datasets.sessions import Sessions
from recsys_jax.nextitem.carts import Carts
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.models.counts import model, tally
from recsys_jax.nextitem.models.counts.likeness import Likeness
from recsys_jax.nextitem.models.counts.shelf import Shelf
from recsys_jax.nextitem.models.counts.tables import CountsConfig, CountTables
from recsys_jax.nextitem.models.counts.tally import FRESH, Tally
from recsys_jax.nextitem.models.sparse_rows import padded

FAMILIES = ["fern", "harbour", "meadow", "slate", "poppy", "birch", "coral", "dune"]
NAMES = [f"{FAMILIES[item % 8]} {item // 8}" for item in range(ITEMS)]


def listed(names, ids=None):
    """By default the ids only count the products, and so say nothing."""
    ids = ids or [name and str(place) for place, name in enumerate(names)]
    return pa.table({"item": pa.array(ids, pa.string()), "name": pa.array(names, pa.string())})


def one_each(items, size):
    return sparse.eye_array(size, format="csr", dtype=np.float32)[np.array(items)]


@pytest.mark.parametrize(
    "names",
    [
        ["Red Teapot", "TEAPOTS, blue", "Garden hose"],
        ["Красный чайник", "ЧАЙНИКИ синие", "Садовый шланг"],
        ["红色陶瓷茶壶", "蓝色茶壶", "花园软管"],
        ["赤いティーポット", "ﾃｨｰﾎﾟｯﾄ青", "庭のホース"],
        ["빨간찻주전자", "파란 주전자", "정원 호스"],
        ["กาน้ำชาสีแดง", "กาน้ำชาเซรามิก", "สายยางสวน"],
        ["लाल केतली", "नीली केतली", "बगीचा पाइप"],
        ["إبريق أحمر", "الإبريق الأزرق", "خرطوم حديقة"],
    ],
)
def test_the_lookalike_is_found_in_any_script(names):
    likeness = Likeness.of(listed([*names, None, "?"]))
    found = likeness.lookalikes(likeness.text_of(one_each([0], 5)), 5)
    assert list(found.indices[:2]) == [0, 1]
    assert found[0, 1] > 0.1 + 2 * found[0, 2]


def test_cosines_and_lookalikes_match_products_of_the_whole_vectors():
    likeness, rng = Likeness.of(listed(NAMES)), np.random.default_rng(0)
    carts = [rng.random((70, ITEMS)) * (rng.random((70, ITEMS)) < 0.03) for _ in range(2)]
    items = rng.integers(ITEMS, size=(70, 9))
    texts = [likeness.text_of(sparse.csr_array(cart, dtype=np.float32)) for cart in carts]
    halves = likeness.vectors[:, : 1 << 19], likeness.vectors[:, 1 << 19 :]
    alike = [(half @ half.T).toarray() for half in halves]
    np.testing.assert_allclose(np.diagonal(alike, axis1=1, axis2=2), 1, atol=1e-3)
    expected = [np.take_along_axis(cart @ one, items, 1) for cart in carts for one in alike]
    np.testing.assert_allclose(likeness.cosines(texts, items), expected, atol=1e-5)
    best = padded(likeness.lookalikes(likeness.text_of(one_each(range(ITEMS), ITEMS)), 6), 6)[1]
    np.testing.assert_allclose(best, -np.sort(-sum(alike))[:, :6], atol=1e-3)


def test_a_newer_list_changes_only_the_products_that_it_describes():
    first = Likeness.of(listed(NAMES))
    newer = first.updated(listed([NAMES[5], *[None] * ITEMS, NAMES[9]]))
    expected = sparse.vstack([first.vectors, 0 * first.vectors[[0]]], "csr")
    assert not (newer.vectors - expected[[5, *range(1, ITEMS + 1), 9]]).count_nonzero()
    assert Likeness.of(listed([None, " "])) is None


def within_families(count):
    """Orders keep to a family of items. Those from 32 on never sell."""
    rng = np.random.default_rng(0)
    return Sessions.from_lists([rng.integers(8) + 8 * rng.permutation(4)[:2] for _ in range(count)])


@pytest.mark.parametrize("name", ["counts", pytest.param("hybrid", marks=pytest.mark.slow)])
def test_a_product_that_never_sold_is_recommended_and_recommended_from(name):
    inputs = training_for(name, within_families(60), products=listed(NAMES))
    scorer = MODELS[name].fit(inputs)
    scorer = MODELS[name].restore(scorer.arrays(), inputs.settings)
    scorer = scorer.with_products(listed([None] * ITEMS + ["fern 9", "dune 9"]))
    carts = Carts.whole(Sessions.from_lists([[33], [ITEMS], [ITEMS + 1], [0], [7]]))
    best = scorer.rank(carts, 5, np.ones(ITEMS + 2, bool)).items
    families = np.append(np.arange(ITEMS) % 8, [0, 7])
    assert (families[best] == np.array([1, 0, 7, 0, 7])[:, None])[:, :4].all()
    unsold = scorer.rank(carts, 2, np.arange(ITEMS + 2) >= 32).items[3:]
    assert np.sort(unsold).tolist() == [[32, ITEMS], [39, ITEMS + 1]]


def shelf_of(ids):
    return Shelf.of(pa.chunked_array([ids], pa.string()))


def test_the_shelf_sorts_numbers_by_value_and_makes_room_for_a_later_product():
    shelf = shelf_of(["b10", "B9", None, "a700x", "a700", "茶9"])
    start, items = np.array([[1, -1]]), np.array([[0, 1, 2, 3, 4, 5, -1]])
    far = np.inf
    assert shelf.steps(start, items).tolist() == [[[1, far, far, -1, -2, 2, far]], [[far] * 7]]
    newer = shelf.updated(pa.chunked_array([[None] * 6 + ["b9-large"]]))
    assert newer.steps(start[:, :1], np.array([[6, 0, 4]])).tolist() == [[[1, 2, -2]]]


def test_the_shelfs_vote_matches_the_distances():
    rng = np.random.default_rng(0)
    shelf = shelf_of([None, *map(str, rng.permutation(10**6)[:ITEMS] + 10**6)])
    start, weights = rng.integers(-1, ITEMS + 1, size=(50, 2)), np.array([1, 0.4])
    apart = np.abs(shelf.steps(start, np.tile(np.arange(ITEMS + 1), (50, 1))))
    expected = np.tensordot(weights, (apart <= 6) / np.sqrt(apart), 1)
    np.testing.assert_allclose(shelf.beside(start, weights).toarray(), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("ids", "is_used"),
    [
        ([str(n) for n in range(200)], False),
        ([f"item_{n:04}" for n in range(1, 200)], False),
        ([str(n) for n in range(100_000, 100_400, 2)], False),
        ([str(n) for n in range(10_000, 12_000, 10)] + ["POSTAGE"], False),
        ([str(n * n // 100 + n) for n in range(7, 900, 3)], False),
        ([f"item{n}_v2" for n in range(200)], False),
        ([f"https://shop.test/collections/everything/products/{n}" for n in FAMILIES], False),
        ([str(10_002 + n * n) for n in range(200)] + ["GIFT10"], True),
        ([f"{kind}-{n:02}" for kind in ("TEA", "MUG") for n in range(100)], True),
        (["teapot", "mug"], True),
    ],
)
def test_ids_that_may_be_numbered_by_first_sale_are_no_evidence(ids, is_used):
    assert (shelf_of(ids) is not None) == is_used


def test_a_product_that_never_sold_is_found_by_its_code_where_the_names_say_nothing():
    codes = [f"{FAMILIES[item % 8]}-{item // 8}" for item in range(ITEMS)]
    inputs = training_for("counts", within_families(60), products=listed(["gift"] * ITEMS, codes))
    scorer = MODELS["counts"].restore(MODELS["counts"].fit(inputs).arrays(), inputs.settings)
    scorer = scorer.with_products(listed([None] * ITEMS + ["gift"], [None] * ITEMS + ["dune-2b"]))
    carts = Carts.whole(Sessions.from_lists([[ITEMS]]))
    assert (scorer.rank(carts, 2, np.ones(ITEMS + 1, bool)).items % 8 == 7).all()


@pytest.mark.parametrize(
    ("has_list", "events", "folded", "share"),
    [
        (False, 20_000, 9, 0.07),
        (True, 500_000, 0, 0.07),
        (True, 20_000, 0, 0.3),
        (True, 20_000, 9, 0.7),
        (True, 20_000, 99, 0.75),
    ],
)
def test_with_a_list_the_mixer_learns_from_weeks_of_a_short_window(has_list, events, folded, share):
    sessions = Sessions.from_lengths(np.zeros(events, int), np.full(events // 2, 2))
    older = dataclasses.replace(fitted("counts").tables.tally, items=np.array([folded * events]))
    counter = model.Counter(CountsConfig(), sessions, None, ITEMS, older, has_list or None)
    assert model._newest_share(counter) == pytest.approx(share)


def test_further_items_leave_the_counts_of_the_others_as_they_were():
    tables = dataclasses.replace(fitted("counts").tables, likeness=Likeness.of(listed(NAMES)))
    wider, runs = tables.with_products(listed([None] * 50)), np.indices((ITEMS,) * 3)
    np.testing.assert_array_equal(wider.triple_counts(*runs), tables.triple_counts(*runs))
    pairs = np.indices((ITEMS, ITEMS))
    np.testing.assert_array_equal(wider.pair_counts(*pairs), tables.pair_counts(*pairs))


@pytest.mark.parametrize("size", [ITEMS, 70_000])
def test_stored_tables_are_six_times_smaller_and_differ_only_in_freshness(size):
    sessions = random_sessions(0, 9000, 30, size) if size > ITEMS else counting_sessions(0, 50)
    counted = Tally.of(sessions, size, 6, np.arange(len(sessions), dtype=float))
    tables = CountTables.of(CountsConfig(), counted, sessions)
    again = CountTables.from_arrays(stored := tables.arrays())
    for name in ("neighbours", "followers"):
        assert not (getattr(again, name) - getattr(tables, name)).count_nonzero()
    for name in ("triple_keys", "triples"):
        np.testing.assert_array_equal(getattr(again, name), getattr(tables, name))
    np.testing.assert_array_equal(again.tally.pair_keys, counted.pair_keys)
    np.testing.assert_array_equal(again.tally.pairs[:FRESH], counted.pairs[:FRESH])
    error = np.abs(again.tally.pairs[FRESH] - counted.pairs[FRESH])
    assert (error <= (size > ITEMS) * 0.004 * counted.pairs[tally.AHEAD]).all()
    if size > ITEMS:
        assert 6 * sum(a.nbytes for a in stored.values()) < 32 * len(counted.pair_keys) * 1.4
