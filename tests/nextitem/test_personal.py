"""`personal` and `most_bought`: what a past tells, and that only the past does."""

import dataclasses
import functools

import numpy as np
import pytest
from made_up_regulars import ITEMS, regulars, trained_on_regulars

import recsys_jax as rj
from recsys_jax.datasets.calendar_days import DAY
from recsys_jax.datasets.sessions import Sessions
from recsys_jax.nextitem.carts import Carts
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.models.counts import mixer
from recsys_jax.nextitem.models.personal import model as personal
from recsys_jax.nextitem.models.personal.evidence import Memory
from recsys_jax.nextitem.past import Past
from recsys_jax.nextitem.protocol import FitInputs, OneItemOrders

EVERYTHING = np.ones(ITEMS, bool)


@functools.cache
def shop():
    data = rj.load_sessions(regulars()[0])
    data = data.take(np.argsort(data.times))
    known = {"times": data.times, "customers": data.persons}
    return FitInputs(sessions=data.sessions, catalogue_size=ITEMS, **known)


@functools.cache
def fitted(name="personal"):
    if name == "personal":
        return dataclasses.replace(trained_on_regulars()._scorer, past=Past.of_fit(shop()))
    return MODELS[name].fit(shop())


def carts_of(inputs, chosen, length=3):
    starts = inputs.sessions.offsets[chosen]
    known = inputs.times[chosen], inputs.customers[chosen]
    return Carts(inputs.sessions.items, starts, starts + length, *known)


def scrambled_from(order):
    """The shop with other items in this order and in all later ones."""
    items, first = shop().sessions.items.copy(), shop().sessions.offsets[order]
    items[first:] = np.random.default_rng(0).integers(ITEMS, size=len(items) - first)
    return dataclasses.replace(shop(), sessions=Sessions(items, shop().sessions.offsets))


def test_a_memory_is_what_a_loop_over_the_earlier_orders_finds():
    rng = np.random.default_rng(0)
    lists = [rng.integers(-1, 6, rng.integers(1, 5)).tolist() for _ in range(300)]
    customers, times = rng.integers(-1, 2, 300), rng.permutation(300).astype(float)
    times[:5] = np.nan
    past = Past.of(Sessions.from_lists(lists), customers, times, times + 0.5)
    carts = Carts.empty(300, times, customers)
    carts = carts.take(np.flatnonzero(past.knows(carts)))
    assert len(carts) > 150 and (carts.customers >= 0).all() and not np.isnan(carts.times).any()
    memory, expected = Memory.of(past, *past.before(carts), carts.times, 6), []
    for moment, (customer, now) in enumerate(zip(carts.customers, carts.times, strict=True)):
        own = sorted(
            np.flatnonzero((customers == customer) & (times < now)), key=lambda o: -times[o]
        )
        for item in range(6):
            if ages := [age for age, order in enumerate(own[:64]) if item in lists[order]]:
                since, first = (now - times[own[ages[at]]] - 0.5 for at in (0, -1))
                faded = sum(0.8**age for age in ages)
                expected.append(
                    (6 * moment + item, len(ages), ages[0], since, first - since, faded)
                )
    found = np.bitwise_count(memory.bits), memory.age, memory.since, memory.span, memory.faded.data
    np.testing.assert_allclose(np.column_stack([memory.keys, *found]), expected, rtol=1e-5)


def test_an_order_that_had_not_ended_is_no_part_of_the_past():
    past = Past.of(Sessions.from_lists([[1]]), np.array([7]), np.array([10.0]), np.array([20.0]))
    carts = Carts.empty(5, np.array([10, 15, 20, 21, 21.0]), np.array([7, 7, 7, 7, 8]))
    assert past.knows(carts).tolist() == [False, False, False, True, False]


@pytest.mark.parametrize("name", ["personal", "most_bought"])
@pytest.mark.parametrize("length", [0, 3])
def test_in_testing_no_order_is_described_by_itself_or_a_later_one(name, length):
    carts = carts_of(shop(), np.array([1500]), length)
    with_own = [
        dataclasses.replace(fitted(name), past=Past.of_fit(inputs))
        .rank(carts, 9, EVERYTHING)
        .scores
        for inputs in (shop(), scrambled_from(1500), scrambled_from(0))
    ]
    np.testing.assert_array_equal(with_own[0], with_own[1])
    assert not np.allclose(with_own[0], with_own[2])


def test_in_training_no_order_is_described_by_itself_or_a_later_one(monkeypatch):
    counted, lessons = fitted().counts, []
    monkeypatch.setattr(personal.counts, "fit", lambda inputs: counted)
    monkeypatch.setattr(mixer, "fit", lambda examples, *_: lessons.append(examples[0]) or {})
    past = Past.of_fit(shop())
    # Examples stand by order or by customer. Those of the orders up to this one must not change.
    last = shop().times[1600]
    for inputs in (shop(), scrambled_from(1601)):
        personal.fit(inputs)
    newest = past.times >= past.ends.max() + personal._cut(past)
    taught = past.times[newest & past.knows(Carts.empty(len(newest), past.times, past.customers))]
    for first, second, early in (
        (*lessons[0::2], np.arange(3 * np.sum(taught <= last))),
        (*lessons[1::2], np.flatnonzero(taught <= last)),
    ):
        assert len(early) > 50 and not np.array_equal(first.inputs.features, second.inputs.features)
        for one, other in zip(first.inputs.take(early), second.inputs.take(early), strict=True):
            np.testing.assert_array_equal(one, other)
    # Nor does an order's own content describe it.
    lessons.clear()
    personal.fit(scrambled_from(1600))
    own = np.flatnonzero(taught == last)
    np.testing.assert_array_equal(lessons[1].inputs.features[:, own], first.inputs.features[:, own])
    assert len(own) == 1 and not np.array_equal(lessons[1].answers[own], first.answers[own])


def test_a_past_helps_and_a_stranger_gets_what_counts_gives():
    carts = carts_of(shop(), np.arange(1700, 2000), 2)
    strangers = dataclasses.replace(
        carts, customers=np.where(np.arange(300) % 2, -1, carts.customers)
    )
    own, mixed = (fitted().rank(one, ITEMS, EVERYTHING) for one in (carts, strangers))
    plain = fitted().counts.rank(carts, ITEMS, EVERYTHING)
    np.testing.assert_allclose(mixed.scores[1::2], plain.scores[1::2], rtol=1e-4)
    np.testing.assert_allclose(mixed.scores[::2], own.scores[::2], rtol=1e-4)
    np.testing.assert_allclose(own.scores.sum(axis=1), 1, atol=1e-3)
    hits = [(one.items[:, :2] == carts.items[carts.stops, None]).sum() for one in (own, plain)]
    assert hits[0] > 250 and hits[1] < 100


def test_an_item_ranks_higher_when_it_is_due():
    """Every customer buys item 0 on each visit, and one other item every thirty days."""
    rng, lists, days, customers = np.random.default_rng(0), [], [], []
    for customer in range(150):
        due = rng.integers(30)
        for day in np.flatnonzero(rng.random(180) < 0.2):
            lists.append([0, 1 + customer % 39] if day >= due else [0])
            due = day + 30 if day >= due else due
            days.append(day)
            customers.append(customer)
    known = {"times": 1e9 + DAY * np.array(days), "customers": np.array(customers)}
    inputs = FitInputs(
        sessions=Sessions.from_lists(lists), catalogue_size=ITEMS, whole_orders=True, **known
    )
    past = Past.of(
        Sessions.from_lists([[0, 5]] * 3 + [[0]]),
        np.zeros(4),
        1e9 + DAY * np.array([0, 33, 66, 70]),
    )
    model = dataclasses.replace(personal.fit(inputs), past=past)
    items, scores = model.rank(
        Carts.empty(2, 1e9 + DAY * np.array([75, 100]), np.zeros(2)), ITEMS, EVERYTHING
    )
    early, late = scores[items == 5]
    assert late > 3 * early


def test_most_bought_counts_orders_with_those_of_one_item_and_fills_up_with_best_sellers():
    inputs = FitInputs(
        sessions=Sessions.from_lists([[5, 5, 5, 2], [2, 3], [3, 4], [4, 3], [4, 1]]),
        catalogue_size=6,
        times=np.arange(5.0),
        customers=np.array([0, 0, 1, 1, 1]),
        one_item_orders=OneItemOrders(np.array([1, 1, 1, -1]), np.arange(4.0), np.zeros(4, int)),
    )
    carts = Carts.empty(1, np.array([9.0]), np.array([0]))
    ranking = MODELS["most_bought"].fit(inputs).rank(carts, 5, np.ones(6, bool))
    assert ranking.items.tolist() == [[1, 2, 5, 3, 4]]
