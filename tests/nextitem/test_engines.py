"""Both engines against the plain form, and what the portable one promises an accelerator."""

import dataclasses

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
from recsys_jax.engines import Engine
from recsys_jax.errors import DivergedError, InputError
from recsys_jax.nextitem import negatives, training
from recsys_jax.nextitem.lengths import LengthProfile
from recsys_jax.nextitem.models import MODELS
from recsys_jax.nextitem.trainer import blocks, fitting, layout, slots
from recsys_jax.nextitem.trainer.output_layer import Chunks

ONE_DEVICE = jax.local_devices()[:1]
ENGINES = ["cpu", "portable"] if jax.default_backend() == "cpu" else ["portable"]


def job_for(name, sessions, settings=None, engine="portable", **others):
    return MODELS[name].job(training_for(name, sessions, settings, engine=Engine(engine), **others))


def plain_fit(job):
    state = jax.jit(nextitem.init, static_argnums=0)(job.trainer, jax.random.key(job.training.seed))
    epoch, history = jax.jit(nextitem.epoch, static_argnums=(0, 3)), []
    for _ in range(job.training.settings.epochs):
        state, losses = epoch(job.trainer, state, nextitem.pad(job.sessions), 16)
        history.append(16 * losses.sum() / job.sessions.target_count)
    return state.params, np.array(history)


@pytest.mark.parametrize(
    ("name", "loss", "engine"),
    [
        ("lstm", "bpr", ENGINES[0]),
        ("gru", "cross_entropy", ENGINES[0]),
        ("gru", "sampled_softmax", "portable"),
        ("sasrec", "cross_entropy", "portable"),
    ],
)
@pytest.mark.optimised
def test_a_packed_step_is_the_plain_step(name, loss, engine):
    job = job_for(name, random_sessions(0, 99), {"dropout": 0, "negatives": 12}, engine, loss=loss)
    trainer = dataclasses.replace(job.trainer, optimizer=optax.sgd(1))
    program = dataclasses.replace(job.program(job.profile), trainer=trainer, chunks=Chunks(4, 24))
    data, params = jax.device_put(job.data(job.profile)), random_params(trainer.network, 0)
    state = nextitem.State(params, trainer.optimizer.init(params), jax.random.key(1), np.int32(0))

    @jax.jit
    def both(chosen):
        packed = layout.pack(program.layout, data.items, data.offsets, chosen)
        plain = nextitem.step(
            trainer, state, nextitem.pad(job.sessions).take(chosen), data.proposal
        )
        return [
            (s.params, loss)
            for s, loss in (plain, blocks.take_step(program, data.proposal, state, packed))
        ]

    # From one session, through every first chunk's size, to many further chunks.
    for count in (1, 3, 4, 5, 6, 9, 16):
        chosen = np.where(np.arange(16) < count, np.arange(16), -1).astype(np.int32)
        chex.assert_trees_all_close(*both(chosen), rtol=1e-3, atol=2e-5)


@pytest.fixture(scope="module")
def fractions():
    return [job_for("lstm", counting_sessions(n, 32 * n - 5), seed=n) for n in range(1, 11)]


@pytest.fixture(scope="module")
def together(fractions):
    return dict(fitting.fit_together(fractions, ONE_DEVICE))


def test_each_engine_trains_as_the_plain_epochs_do(fractions, together):
    params, history = plain_fit(fractions[2])
    alone = fitting.fit(job_for("lstm", fractions[2].sessions, engine=ENGINES[0], seed=3))
    for scorer in (together[2], alone):
        chex.assert_trees_all_close(scorer.params, params, atol=1e-3)
        np.testing.assert_allclose(scorer.history.loss, history, rtol=1e-4)


def test_ten_fractions_compile_once_and_leave_no_slot_idle(fractions, together, monkeypatch):
    calls, run = [], slots.Slots.run
    monkeypatch.setattr(slots.Slots, "run", lambda *a: calls.append(a) or run(*a))
    again = dict(fitting.fit_together(fractions[::-1], ONE_DEVICE))
    ((held, program),) = {call[:2] for call in calls}
    assert slots.compiled(program, held._mesh)._cache_size() == 1
    assert all(len(steps) == 5 and steps.all() for *_, steps in calls)
    for index, scorer in together.items():
        chex.assert_trees_all_close(again[9 - index].params, scorer.params, atol=1e-6)


def test_a_steady_epoch_moves_nothing_between_host_and_device_unasked(fractions, together):
    job, held = fractions[9], slots.Slots(5, ONE_DEVICE)
    state = jax.jit(nextitem.init, static_argnums=0)(job.trainer, jax.random.PRNGKey(0))
    held.load(0, state, job.data(job.profile))
    with jax.transfer_guard("disallow"):
        report = held.run(job.program(job.profile), np.full(5, job.steps_an_epoch, np.int32))
    assert report.targets[0].sum() == job.sessions.target_count


def test_an_interrupted_group_saves_every_fit_and_goes_on_to_the_same_weights(fractions, together):
    class Interrupted(Recorder):
        def update(self, done, snapshot=None):
            super().update(done, snapshot)
            raise KeyboardInterrupt

    def watched_by(monitors):
        pairs = zip(fractions, monitors, strict=True)
        return [
            dataclasses.replace(j, training=dataclasses.replace(j.training, monitor=m))
            for j, m in pairs
        ]

    monitors = [Interrupted() for _ in fractions]
    with pytest.raises(KeyboardInterrupt):
        list(fitting.fit_together(watched_by(monitors), ONE_DEVICE))
    assert [len(monitor.snapshots) for monitor in monitors] == [0] * 5 + [1] * 5
    resumed = watched_by([Recorder(*monitor.snapshots) for monitor in monitors])
    for index, scorer in fitting.fit_together(resumed, ONE_DEVICE):
        chex.assert_trees_all_close(scorer.params, together[index].params, atol=1e-6)
        np.testing.assert_allclose(scorer.history.loss, together[index].history.loss, rtol=1e-6)


def test_a_fit_that_diverges_leaves_its_group_unharmed(fractions, together):
    broken = dataclasses.replace(
        together[0], params=jax.tree.map(lambda a: a * np.nan, together[0].params)
    )
    jobs = [*fractions[:9], job_for("lstm", fractions[9].sessions, start=broken.arrays())]
    found = dict(fitting.fit_together(jobs, ONE_DEVICE))
    assert isinstance(found.pop(9), DivergedError)
    for index, scorer in found.items():
        chex.assert_trees_all_close(scorer.params, together[index].params, atol=1e-6)


def test_fits_in_a_group_are_judged_and_stop_as_they_would_alone():
    def jobs(engine):
        sessions = [random_sessions(n, 150 * n) for n in range(10, 0, -1)]  # Nothing to learn.
        return [job_for("lstm", one, {"epochs": 4, "converge": True}, engine) for one in sessions]

    found, alone = dict(fitting.fit_together(jobs("portable"), ONE_DEVICE)), jobs(ENGINES[0])
    for index in (0, 9):
        expected = fitting.fit(alone[index]).history
        np.testing.assert_allclose(found[index].history.gain, expected.gain, atol=0.003)
    assert min(len(scorer.history.gain) for scorer in found.values()) == 3


def test_a_step_that_is_too_heavy_for_the_layout_still_holds_its_sessions():
    sessions = Sessions.from_lists([[n % ITEMS for n in range(s, s + 8)] for s in range(17)])
    job = job_for("lstm", sessions, {"epochs": 2}, ENGINES[0])
    job = dataclasses.replace(job, profile=LengthProfile((0, 5000, 0, 0, 0, 0, 0, 17)))
    assert job.program(job.profile).layout.size < 16 * 7
    chex.assert_trees_all_close(fitting.fit(job).params, plain_fit(job)[0], atol=1e-3)


@pytest.mark.parametrize("name", ["lstm", "sasrec"])
def test_row_wise_adam_is_adam_on_the_touched_rows_and_leaves_the_others(name):
    sessions = Sessions.from_lists([[1, 2, 3], [4, 5], [3, 6]])
    job = job_for(
        name,
        sessions,
        {"dropout": 0, "negatives": 3, "converge": False, "optimizer": "rowwise_adam"},
        loss="bpr",
    )
    program, data = job.program(job.profile), jax.device_put(job.data(job.profile))
    params = random_params(job.trainer.network, 0)
    adam, rest = job.trainer.optimizer.init(params)
    moving = adam._replace(mu=params, nu=jax.tree.map(np.square, params))
    state = jax.device_put(nextitem.State(params, (moving, rest), jax.random.key(1), np.int32(0)))

    @jax.jit
    def both():
        packed = layout.pack(
            program.layout, data.items, data.offsets, np.array([0, 1, 2] + [-1] * 13)
        )
        dense = nextitem.step(
            job.trainer, state, nextitem.pad(sessions).take(np.array([0, 1, 2] + [-1] * 13))
        )[0]
        drawn = negatives.draw(jax.random.split(training.step_key(state))[1], 3, ITEMS, None)
        return blocks.take_step(program, None, state, packed)[0][:2], dense[:2], drawn.items

    found, dense, drawn = jax.device_get(both())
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
