"""Which sessions a step holds, and where they lie."""

import functools

import jax
import numpy as np
import pytest
from made_up_sessions import random_sessions
from scipy import stats

from recsys_jax.datasets.sessions import Sessions
from recsys_jax.datasets.simulated_markets import simulate_markets
from recsys_jax.nextitem import batches
from recsys_jax.nextitem.lengths import LengthProfile, in_pieces
from recsys_jax.nextitem.trainer import layout
from recsys_jax.nextitem.trainer.layout import Buckets, Rows
from recsys_jax.nextitem.trainer.output_layer import NO_TARGET, Chunks
from recsys_jax.nextitem.trainer.slots import slot_count


@functools.partial(jax.jit, static_argnums=(2, 3))
def order(seed, count, steps, batch_size):
    step = functools.partial(batches.sessions_of_step, jax.random.key(seed))
    return jax.vmap(lambda index: step(index, count, batch_size))(np.arange(steps))


@pytest.mark.parametrize("count", [1, 2, 49, 50, 64])
def test_every_epoch_has_each_session_once(count):
    steps = -(-count // 16)
    for epoch in np.array(order(0, count, 8, 16))[: 2 * steps].reshape(2, -1):
        assert sorted(epoch[:count]) == list(range(count))
        assert (epoch[count:] == batches.NO_SESSION).all()


def test_all_orders_of_a_few_sessions_are_equally_likely_and_neighbours_are_parted():
    _, counts = np.unique(order(1, 4, 4800, 4), axis=0, return_counts=True)
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 0.01
    step_of = np.argsort(np.ravel(order(2, 19_200, 4800, 4))) // 192
    assert (step_of[1:] == step_of[:-1]).mean() == pytest.approx(0.01, abs=0.003)


@pytest.mark.parametrize(
    ("shape", "longest"), [(Rows(4, 32), 8), (Rows(16, 112), 100), (Buckets((12, 4), (15, 12)), 16)]
)
def test_a_step_holds_exactly_its_own_sessions_carts_and_targets(shape, longest):
    sessions = random_sessions(longest, 50, longest)
    chosen = np.array(order(0, 50, 8, 16))
    pack = functools.partial(
        layout.pack, shape, *jax.device_put((sessions.items, sessions.offsets))
    )
    packed = jax.device_get(jax.jit(jax.vmap(pack))(chosen))
    for step, members in enumerate(chosen):
        (items, fresh, _), positions, targets, count, fits = jax.tree.map(
            lambda a, s=step: a[s], packed
        )

        def cart_at(at, items=items, fresh=fresh):
            return (*(() if fresh[at] else cart_at(at - shape.stride)), items[at])

        own = [sessions[s] for s in members[members >= 0]]
        expected = [(tuple(s[:at]), s[at]) for s in own for at in range(1, len(s))]
        assert fits
        assert sorted(zip(map(cart_at, positions[:count]), targets, strict=False)) == sorted(
            expected
        )
        assert (targets[count:] == NO_TARGET).all()


@pytest.mark.parametrize("shape", [Rows(1, 16), Buckets((1, 3), (15, 2))])
def test_a_step_that_is_too_heavy_says_so_and_fits_a_roomier_layout(shape):
    lengths, rooms = (
        jax.numpy.array([15, 9, 9, 8]),
        [shape, shape.roomier(4), shape.roomier(4).roomier(4)],
    )
    assert [bool(room.place(lengths)[2]) for room in rooms] == [False, False, True]


def test_pieces_of_long_sessions_keep_every_target_once():
    sessions = Sessions.from_lists([range(8), [20, 21], range(10, 17)])
    pieces = in_pieces(sessions, 3)
    expected = [[0, 1, 2, 3], [3, 4, 5, 6], [6, 7], [20, 21], [10, 11, 12, 13], [13, 14, 15, 16]]
    assert [list(pieces[index]) for index in range(len(pieces))] == expected
    assert LengthProfile.of(sessions).cut(3) == LengthProfile.of(pieces)


def _of_lengths(lengths):
    return Sessions.from_lengths(np.zeros(np.sum(lengths)), np.array(lengths))


@pytest.mark.parametrize(
    "make",
    [
        lambda: simulate_markets(["sweden"], 0.02).sessions,
        lambda: random_sessions(0, 6400, longest=3),
        lambda: random_sessions(0, 6400, longest=64),
        lambda: _of_lengths([2] * 6400),
        lambda: _of_lengths([2] * 6300 + [64] * 100),
    ],
)
def test_under_15_percent_of_the_output_layer_is_padding_and_steps_fit_their_layout(make):
    sessions = make()
    profile = LengthProfile.of(sessions)
    lengths = -np.sort(1 - sessions.lengths[order(0, len(sessions), 100, 64)]).astype(np.int32)
    counts = lengths.sum(axis=1)
    for scored in (217, 11_000, 500_000):
        computed = Chunks.for_profile(profile, 64, scored).scored(counts)
        assert (computed >= counts).all()
        assert 1 - counts.sum() / computed.sum() < 0.15
    for kind in (Rows, Buckets):
        assert jax.jit(jax.vmap(kind.for_profile(profile, 64).place))(lengths)[2].all()


@pytest.mark.parametrize(
    ("work", "devices", "slots"),
    [(range(1, 11), 1, 5), ([7] * 10, 1, 10), ([1, 10], 1, 1), (range(1, 11), 8, 8), ([3], 1, 1)],
)
def test_a_group_gets_the_most_slots_that_stay_busy(work, devices, slots):
    assert slot_count(list(work), devices) == slots
