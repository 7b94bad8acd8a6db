"""Which sessions a step holds, and where they lie."""

import jax
import numpy as np
import pytest
from made_up_sessions import random_sessions
from scipy import stats

from recsys_jax.datasets.sessions import Sessions
from recsys_jax.datasets.simulated_markets import simulate_markets
from recsys_jax.nextitem.kernels.cpu_losses import Chunks
from recsys_jax.nextitem.kernels.plain import NO_TARGET
from recsys_jax.nextitem.lengths import LengthProfile, in_pieces
from recsys_jax.nextitem.trainer import packing
from recsys_jax.nextitem.trainer.fitting import slot_count
from recsys_jax.nextitem.trainer.packing import Buckets, Chosen, SessionRows, Shuffle, StepLayout


def of_lengths(lengths):
    return Sessions.from_lengths(np.zeros(np.sum(lengths)), np.array(lengths))


def order(seed, count, steps, batch_size, first=0):
    """The sessions [steps, B], with -1 for none."""
    chosen = Shuffle(of_lengths([2] * count), seed, batch_size).steps(first, steps)
    return np.where(chosen.lengths, chosen.firsts // 2, -1)


@pytest.mark.parametrize("count", [1, 2, 49, 50, 64])
def test_every_epoch_has_each_session_once(count):
    steps = -(-count // 16)
    for epoch in order(0, count, 2 * steps, 16).reshape(2, -1):
        assert sorted(epoch[:count]) == list(range(count))
        assert (epoch[count:] == -1).all()


def test_a_steps_sessions_do_not_depend_on_where_its_block_begins():
    np.testing.assert_array_equal(order(0, 50, 9, 16, first=3), order(0, 50, 12, 16)[3:])


def test_all_orders_of_a_few_sessions_are_equally_likely_and_neighbours_are_parted():
    _, counts = np.unique(order(1, 4, 2400, 4), axis=0, return_counts=True)
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 0.01
    step_of = np.argsort(np.ravel(order(2, 19_200, 4800, 4))) // 192
    assert (step_of[1:] == step_of[:-1]).mean() == pytest.approx(0.01, abs=0.003)


@pytest.mark.parametrize("longest", [8, 100])
@pytest.mark.parametrize("kind", ["rows", "buckets"])
def test_a_step_holds_exactly_its_own_sessions_however_heavy(kind, longest):
    groups = SessionRows(1, 112) if kind == "rows" else Buckets((1, 15), (longest, 2))
    sessions, chosen = random_sessions(longest, 50, longest), order(0, 50, 8, 16)
    laid = Chosen.of(sessions, chosen)
    layout, block = packing.pack(StepLayout(64, groups), [None, laid], 9)
    assert (block.packed.targets[0, :8] == NO_TARGET).all()
    for index, members in enumerate(chosen):
        items, targets, along, starts, lengths, rows = (array[1, index] for array in block.packed)
        spans = [slice(at, at + n) for at, n in zip(starts, lengths, strict=True) if n]
        found = [(list(items[at]), list(targets[at]), list(along[at])) for at in spans]
        own = [list(sessions[one]) for one in members[members >= 0]]
        assert sorted(found) == sorted((s[:-1], s[1:], list(range(len(s) - 1))) for s in own)
        assert rows[-1] == lengths.sum()
        assert (targets[rows[-1] :] == NO_TARGET).all()
        assert (along[rows[-1] :] == -1).all()
        assert set(rows) <= {*starts, rows[-1]}
        if kind == "rows":
            assert np.diff(rows).max() <= block.depths[index] <= layout.groups.length
        else:
            assert (lengths <= layout.groups.room).all()


def test_pieces_of_long_sessions_keep_every_target_once():
    sessions = Sessions.from_lists([range(8), [20, 21], range(10, 17)])
    pieces = in_pieces(sessions, 3)
    expected = [[0, 1, 2, 3], [3, 4, 5, 6], [6, 7], [20, 21], [10, 11, 12, 13], [13, 14, 15, 16]]
    assert [list(pieces[index]) for index in range(len(pieces))] == expected
    assert LengthProfile.of(sessions).cut(3) == LengthProfile.of(pieces)


@pytest.mark.parametrize(
    "make",
    [
        lambda: simulate_markets(["sweden"], 0.02).sessions,
        lambda: random_sessions(0, 6400, longest=3),
        lambda: random_sessions(0, 6400, longest=64),
        lambda: of_lengths([2] * 6400),
        lambda: of_lengths([2] * 6300 + [64] * 100),
    ],
)
def test_under_15_percent_of_a_cpus_output_layer_is_padding_and_steps_fit_their_layout(make):
    sessions = make()
    profile, chosen = LengthProfile.of(sessions), Shuffle(sessions, 0, 64).steps(0, 100)
    counts = chosen.lengths.sum(axis=1)
    for scored in (217, 11_000, 500_000):
        chunks = Chunks.for_profile(profile, 64, scored)
        first, further = jax.device_get(chunks.plan(counts))
        computed = np.array(chunks.first_sizes)[first] + further * chunks.further_size
        assert (computed >= counts).all()
        assert 1 - counts.sum() / computed.sum() < 0.15
    for kind in (SessionRows, Buckets):
        usual = StepLayout.of(kind.for_profile(profile, 64), profile, 64, deviations=6)
        assert packing.pack(usual, [chosen], 100)[0] == usual


@pytest.mark.parametrize(
    ("work", "devices", "slots"),
    [(range(1, 11), 1, 5), ([7] * 10, 1, 10), ([1, 10], 1, 1), (range(1, 11), 8, 8), ([3], 1, 1)],
)
def test_a_group_gets_the_most_slots_that_stay_busy(work, devices, slots):
    assert slot_count(list(work), devices) == slots
