import numpy as np
import pytest
from made_up_sessions import random_sessions

from recsys_jax.datasets.sessions import Sessions
from recsys_jax.datasets.simulated_markets import simulate_markets
from recsys_jax.nextitem import fitting, packing
from recsys_jax.nextitem.carts import Carts
from recsys_jax.nextitem.output_layer import Chunks
from recsys_jax.nextitem.protocol import LengthProfile


def cart_at(items, fresh, slot):
    position, lane = divmod(slot, items.shape[1])
    start = np.flatnonzero(fresh[: position + 1, lane])[-1]
    return tuple(items[start : position + 1, lane])


@pytest.mark.parametrize(("seed", "longest", "lanes"), [(0, 8, 4), (1, 64, 16), (2, 64, 2)])
def test_a_step_holds_exactly_its_own_sessions_carts_and_targets(seed, longest, lanes):
    sessions = random_sessions(seed, 50, longest)
    chosen = fitting.epoch_order(len(sessions), 16, seed, 0)
    packed = packing.pack_steps(sessions, chosen, lanes)
    for step, members in enumerate(chosen):
        own = [sessions[s] for s in members[members >= 0]]
        expected = [(tuple(s[:at]), s[at]) for s in own for at in range(1, len(s))]
        grid, count = (packed.lanes.items[step], packed.lanes.fresh[step]), packed.count[step]
        slots, targets = packed.slots[step, :count], packed.targets[step, :count]
        assert [(cart_at(*grid, s), t) for s, t in zip(slots, targets, strict=True)] == expected
        assert (packed.targets[step, count:] == packing.NO_TARGET).all()
        assert slots.max() // grid[0].shape[1] == packed.lanes.depth[step] - 1


def test_every_epoch_has_each_session_once_in_a_new_order():
    first, second = (fitting.epoch_order(50, 16, 0, epoch).ravel() for epoch in (0, 1))
    assert sorted(first[:50]) == sorted(second[:50]) == list(range(50))
    assert list(first[50:]) == [packing.NO_SESSION] * 14
    assert list(first) != list(second)


def test_packed_carts_can_be_read_back():
    carts = Carts.before_targets(random_sessions(3, 60, 64)).take(slice(5, None, 3))
    grids, positions = packing.pack_carts(carts, 4)
    for cart, position in zip(carts, positions, strict=True):
        grid, slot = divmod(position, packing.DEPTH * 4)
        assert cart_at(grids[grid].items, grids[grid].fresh, slot) == tuple(cart)


def _of_lengths(lengths):
    return Sessions.from_lengths(np.zeros(np.sum(lengths)), np.array(lengths))


@pytest.mark.parametrize("scored", [217, 11_000, 500_000])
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
def test_under_15_percent_of_the_output_layer_is_padding_and_shapes_hold(make, scored):
    sessions = make()
    profile = LengthProfile.of(sessions)
    chunks, lanes = Chunks.for_profile(profile, 64, scored), packing.lanes_for(profile, 64)
    packed = packing.pack_steps(sessions, fitting.epoch_order(len(sessions), 64, 0, 0), lanes)
    first, further = map(np.asarray, chunks.plan(packed.count))
    computed = np.array(chunks.first_sizes)[first] + further * chunks.further_size
    assert (computed >= packed.count).all()
    assert 1 - packed.count.sum() / computed.sum() < 0.15
    assert packed.lanes.items.shape[2] == lanes
