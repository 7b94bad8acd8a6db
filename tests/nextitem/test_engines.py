"""The trainer against the public functions, on each engine and each device's kernels."""

import dataclasses
import functools

import chex
import jax
import numpy as np
import optax
import pytest
from made_up_sessions import (
    ITEMS,
    Recorder,
    counting_sessions,
    random_params,
    random_sessions,
    training_for,
)

from recsys_jax import nextitem
from recsys_jax.datasets.sessions import Sessions
from recsys_jax.engines import Engine, EngineOptions
from recsys_jax.errors import DivergedError, InputError
from recsys_jax.nextitem import kernels, losses, training
from recsys_jax.nextitem.kernels import cpu_losses, plain
from recsys_jax.nextitem.lengths import LengthProfile
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.trainer import fitting, packing, step, stopping
from recsys_jax.nextitem.trainer.scorer import NetworkScorer

ONE_DEVICE = jax.local_devices()[:1]
THREADS, SLOTS = Engine("cpu", kernels="cpu"), Engine("portable")
# A GPU adds up a gradient in no fixed order, and Adam magnifies the last bit.
REPEATED = 1e-6 if jax.default_backend() != "gpu" else 1e-3


def job_for(name, sessions, settings=None, engine=SLOTS, **others):
    return MODELS[name].job(training_for(name, sessions, settings, engine=engine, **others))


def plain_fit(job):
    state = jax.jit(nextitem.init, static_argnums=0)(job.trainer, jax.random.key(job.seed))
    epoch, history = jax.jit(nextitem.epoch, static_argnums=(0, 3)), []
    for _ in range(job.settings.epochs):
        state, each = epoch(job.trainer, state, nextitem.pad(job.sessions), 16)
        history.append(16 * each.sum() / job.sessions.target_count)
    return state.params, np.array(history)


def first_sessions(job, layout, count):
    """A step of so many sessions, as the public functions and as the trainer take it."""
    chosen = np.where(np.arange(16) < count, np.arange(16), -1)
    laid = packing.Chosen.of(job.sessions, chosen[None])
    found, (packed, depths, _) = packing.pack(layout, [laid], 1)
    assert found == layout
    batch = nextitem.pad(job.sessions).take(chosen)
    return batch, jax.tree.map(lambda array: array[0, 0], packed), depths[0]


@pytest.mark.parametrize(
    ("name", "loss", "using"),
    [
        ("lstm", "bpr", "cpu"),
        ("gru", "cross_entropy", "cpu"),
        ("gru", "sampled_softmax", "plain"),
        ("lstm", "cross_entropy", "plain"),
        ("sasrec", "cross_entropy", "plain"),
    ],
)
def test_a_packed_step_is_the_plain_step(name, loss, using):
    sessions, engine = random_sessions(0, 99, longest=12), Engine(kernels=using)
    job = job_for(name, sessions, {"dropout": 0, "negatives": 12}, engine, loss=loss)
    trainer, proposal = dataclasses.replace(job.trainer, optimizer=optax.sgd(1)), job.proposal()
    program = fitting.Slots([job], ONE_DEVICE).program._replace(trainer=trainer)
    program = program._replace(layout=program.layout.roomier(16))
    if using == "cpu":
        in_chunks = program.summed_loss._replace(chunks=cpu_losses.Chunks(4, 32))
        program = program._replace(summed_loss=in_chunks)
    params = random_params(trainer.network, 0)
    state = nextitem.State(params, trainer.optimizer.init(params), jax.random.key(1), np.int32(0))

    @jax.jit
    def both(batch, packed, depth):
        expected = nextitem.step(trainer, state, batch, proposal)
        found = step.take_step(program, state, proposal, packed, depth)
        return [(after.params, loss) for after, loss in (expected, found)]

    # From no session, through every first chunk's size, to many further chunks.
    for count in (0, 1, 3, 4, 5, 6, 9, 16):
        found = both(*first_sessions(job, program.layout, count))
        chex.assert_trees_all_close(*found, rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("sampled", [False, True])
def test_scores_that_are_too_many_for_one_product_give_the_same_gradient(sampled, monkeypatch):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype("f") for shape in ((150, 5), (30, 5), 30)]
    items = np.where(np.arange(150) < 140, rng.integers(30, size=150), plain.NO_TARGET)
    drawn = losses.Negatives(np.arange(9), 0.0) if sampled else None
    summed = kernels.summed_loss(kernels.PLAIN, nextitem.cross_entropy, 30, sampled, None, 16)

    def gradients():
        of_arrays = jax.value_and_grad(lambda a: summed(*a, plain.Targets(items, 140), drawn))
        return jax.jit(of_arrays)(arrays)

    whole = gradients()
    monkeypatch.setattr(plain, "_MOST_SCORES", 1)
    chex.assert_trees_all_close(gradients(), whole, rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def fractions():
    return [job_for("lstm", counting_sessions(n, 32 * n - 5), seed=n) for n in range(1, 11)]


@pytest.fixture(scope="module")
def together(fractions):
    return dict(fitting.fit_together(fractions, ONE_DEVICE))


@pytest.fixture
def blocks(monkeypatch):
    """The slots, the layout and the block of every call to the device."""
    calls, run = [], fitting.Slots.run
    monkeypatch.setattr(fitting.Slots, "run", lambda *call: calls.append(call) or run(*call))
    return calls


def steps_that_worked(block):
    """[slots]."""
    return np.asarray(block.packed.lengths).any(axis=-1).sum(axis=-1)


def test_each_engine_trains_as_the_plain_epochs_do(fractions, together):
    params, history = plain_fit(fractions[2])
    alone = fitting.fit(dataclasses.replace(fractions[2], engine=THREADS))
    for scorer in (together[2], alone):
        chex.assert_trees_all_close(scorer.params, params, atol=1e-3)
        np.testing.assert_allclose(scorer.history.loss, history, rtol=1e-4)


def test_ten_fractions_compile_once_and_leave_no_slot_idle(fractions, together, blocks):
    slots = fitting.Slots(fractions, ONE_DEVICE)
    compiled = fitting.compiled(slots.program, slots._mesh, ONE_DEVICE[0])
    # The function is shared with groups of other sizes, so only what this group adds counts.
    before = compiled._cache_size()
    again = dict(fitting.fit_together(fractions[::-1], ONE_DEVICE))
    assert {layout for _, layout, _ in blocks} == {slots.program.layout}
    assert compiled._cache_size() <= before + 1
    assert all(list(steps_that_worked(block)) == [block.steps] * 5 for *_, block in blocks)
    for index, scorer in together.items():
        chex.assert_trees_all_close(again[9 - index].params, scorer.params, atol=REPEATED)


def test_a_steady_epoch_moves_nothing_between_host_and_device_unasked(
    fractions, together, monkeypatch
):
    run = fitting.Slots.run

    def guarded(*call):
        with jax.transfer_guard("disallow"):
            return run(*call)

    monkeypatch.setattr(fitting.Slots, "run", guarded)
    assert len(dict(fitting.fit_together(fractions, ONE_DEVICE))) == 10


def test_an_interrupted_group_saves_every_fit_and_goes_on_to_the_same_weights(fractions, together):
    class Interrupted(Recorder):
        def update(self, done, snapshot=None):
            super().update(done, snapshot)
            raise KeyboardInterrupt

    def watched_by(monitors):
        return [dataclasses.replace(j, monitor=m) for j, m in zip(fractions, monitors, strict=True)]

    monitors = [Interrupted() for _ in fractions]
    with pytest.raises(KeyboardInterrupt):
        list(fitting.fit_together(watched_by(monitors), ONE_DEVICE))
    assert [len(monitor.snapshots) for monitor in monitors] == [0] * 5 + [1] * 5
    resumed = watched_by([Recorder(*monitor.snapshots) for monitor in monitors])
    for index, scorer in fitting.fit_together(resumed, ONE_DEVICE):
        chex.assert_trees_all_close(scorer.params, together[index].params, atol=REPEATED)
        np.testing.assert_allclose(scorer.history.loss, together[index].history.loss, REPEATED)


def test_a_fit_that_diverges_leaves_its_group_unharmed(fractions, together):
    broken = dataclasses.replace(
        together[0], params=jax.tree.map(lambda a: a * np.nan, together[0].params)
    )
    jobs = [*fractions[:9], dataclasses.replace(fractions[9], start=broken.arrays())]
    found = dict(fitting.fit_together(jobs, ONE_DEVICE))
    assert isinstance(found.pop(9), DivergedError)
    for index, scorer in found.items():
        chex.assert_trees_all_close(scorer.params, together[index].params, atol=REPEATED)


def test_fits_in_a_group_are_judged_and_stop_as_they_would_alone(blocks):
    sessions = [random_sessions(n, 150 * n) for n in range(10, 0, -1)]  # Nothing to learn.
    jobs = [job_for("lstm", one, {"converge": True, "patience": 2}) for one in sessions]
    found = dict(fitting.fit_together(jobs, ONE_DEVICE))
    taken = sum(5 * int(block.steps) for *_, block in blocks)
    assert sum(steps_that_worked(block).sum() for *_, block in blocks) > 0.8 * taken
    for index in (0, 9):
        expected = fitting.fit(dataclasses.replace(jobs[index], engine=THREADS)).history
        np.testing.assert_allclose(found[index].history.gain, expected.gain, atol=0.003)
    assert min(len(scorer.history.gain) for scorer in found.values()) == 3


def test_patience_sets_how_many_epochs_without_progress_end_a_fit():
    def epochs(**patience):
        settings = {"epochs": 100, "converge": True, "learning_rate": 1e-9} | patience
        job = job_for("lstm", counting_sessions(0, 170), settings, THREADS)
        return len(fitting.fit(job).history.gain)

    assert [epochs(patience=1), epochs(patience=20), epochs()] == [1, 20, 15]


def test_a_network_that_knows_only_popularity_is_not_taken_to_have_converged(monkeypatch):
    def epochs(gain_over_popularity):
        settings = {"epochs": 25, "converge": True}
        job = job_for("lstm", counting_sessions(0, 170), settings, THREADS)
        gain = gain_over_popularity * stopping.popularity_gain(job.sessions, job.held_out, ITEMS)
        monkeypatch.setattr(NetworkScorer, "judge", lambda *_: (3.0, gain))
        history = fitting.fit(job).history
        return len(history.gain), history.cut_short

    assert [epochs(1.0), epochs(1.5)] == [(25, True), (15, False)]


def test_the_gain_of_popularity_counts_ties_against_the_target():
    sessions, held_out = Sessions.from_lists([[0, 0, 0, 1, 2]]), Sessions.from_lists([[3, 0, 1, 3]])
    expected = np.mean(1 / np.log2(1 + np.array([1, 3, 4])))
    assert stopping.popularity_gain(sessions, held_out, 4) == pytest.approx(expected)


def test_a_step_that_is_too_heavy_for_the_layout_still_holds_its_sessions(fractions, blocks):
    sessions = Sessions.from_lists([[n % ITEMS for n in range(s, s + 8)] for s in range(17)])
    light = LengthProfile((0, 5000, 0, 0, 0, 0, 0, 17))
    job = dataclasses.replace(fractions[0], sessions=sessions, profile=light, engine=THREADS)
    chex.assert_trees_all_close(fitting.fit(job).params, plain_fit(job)[0], atol=1e-3)
    assert all(
        slots.program.layout.positions < 16 * 7 <= laid.positions for slots, laid, _ in blocks
    )


@pytest.mark.parametrize("name", ["lstm", "sasrec"])
def test_row_wise_adam_is_adam_on_the_touched_rows_and_leaves_the_others(name):
    sessions = Sessions.from_lists([[1, 2, 3], [4, 5], [3, 6]])
    settings = {"dropout": 0, "negatives": 3, "converge": False, "optimizer": "rowwise_adam"}
    job = job_for(name, sessions, settings, Engine(kernels="cpu"), loss="bpr")
    program, params = (
        fitting.Slots([job], ONE_DEVICE).program,
        random_params(job.trainer.network, 0),
    )
    program = program._replace(summed_loss=functools.partial(plain.any_loss, job.trainer.loss))
    adam, rest = job.trainer.optimizer.init(params)
    moving = adam._replace(mu=params, nu=jax.tree.map(np.square, params))
    state = jax.device_put(nextitem.State(params, (moving, rest), jax.random.key(1), np.int32(0)))

    @jax.jit
    def both(batch, packed, depth):
        dense = nextitem.step(job.trainer, state, batch)[0]
        key = jax.random.split(training.step_key(state))[1]
        found = step.take_step(program, state, None, packed, depth)[0]
        return found[:2], dense[:2], losses.draw_negatives(key, 3, ITEMS, None).items

    found, dense, drawn = jax.device_get(both(*first_sessions(job, program.layout, 3)))
    untouched = np.setdiff1d(np.arange(ITEMS), [*sessions.items, *drawn])

    def expected(before, after):
        if after.shape[:1] == (ITEMS,):
            assert (after[untouched] != before[untouched]).all()
            after = np.array(after)
            after[untouched] = before[untouched]
        return after

    chex.assert_trees_all_close(
        found, jax.tree.map(expected, state[:2], dense), rtol=1e-3, atol=1e-5
    )


def test_row_wise_adam_is_the_default_only_for_a_sampled_loss_on_a_large_catalogue():
    def is_row_wise(items, loss, **settings):
        asked = training_for("gru", counting_sessions(0, 9), settings, loss=loss)
        return MODELS["gru"].job(dataclasses.replace(asked, catalogue_size=items)).row_wise

    assert is_row_wise(100_001, "sampled_softmax")
    assert not is_row_wise(100_000, "sampled_softmax")
    assert not is_row_wise(100_001, "cross_entropy")
    assert not is_row_wise(100_001, "bpr", optimizer="adam")
    with pytest.raises(InputError, match="sampled loss"):
        is_row_wise(50, "cross_entropy", optimizer="rowwise_adam")


@pytest.mark.parametrize(
    ("flags", "has_triton", "expected"),
    [
        ({"engine": "portable"}, False, "plain"),
        ({"engine": "portable"}, True, "gpu"),
        ({"engine": "portable", "kernels": "cpu"}, True, "cpu"),
        ({"kernels": "plain"}, True, "plain"),
    ],
)
def test_the_kernels_are_a_setting_of_their_own(flags, has_triton, expected, monkeypatch):
    monkeypatch.setattr("recsys_jax.triton_calls.available", lambda: has_triton)
    assert EngineOptions(**flags).chosen_engine().kernels == expected
