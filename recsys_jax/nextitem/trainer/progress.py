"""How far one fit has come: its steps, history and best weights, and their checkpoint."""

import functools
import math
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from recsys_jax.errors import DivergedError
from recsys_jax.monitor import Snapshot
from recsys_jax.nextitem import training
from recsys_jax.nextitem.networks import Params
from recsys_jax.nextitem.trainer import stopping
from recsys_jax.nextitem.trainer.jobs import Job
from recsys_jax.nextitem.trainer.packing import Shuffle
from recsys_jax.nextitem.trainer.scorer import NetworkScorer
from recsys_jax.nextitem.training import State, Trainer

_USUAL_EPOCHS = 15  # To convergence.
_init = jax.jit(training.init, static_argnums=0)
_copy = jax.jit(lambda tree: jax.tree.map(jnp.copy, tree))


class Fit:
    """`state` reads the fit's state from its slot."""

    def __init__(self, job: Job, state: Callable[[], State]):
        self._job, self._state = job, state
        self.shuffle = Shuffle(job.sessions, job.seed, job.settings.batch_size)
        self.steps, self._seconds, self._record = 0, 0.0, stopping.Record()
        self._epochs = np.zeros((0, 2))  # The summed loss and the held-out gain of each.
        self._best: Params | None = None
        self._failure: DivergedError | None = None

    def starting_state(self) -> State:
        job, began = self._job, time.monotonic()
        state = _init(job.trainer, jax.random.PRNGKey(job.seed))
        if (snapshot := job.monitor.restore()) is not None:
            return self._restore(snapshot, state)
        if job.start is not None:
            params = NetworkScorer.from_arrays(job.checked, job.start).params
            state = _from_params(job.trainer, state, params)
        if job.held_out is not None:  # Fine-tuning may not improve on the starting weights.
            self._judge(state.params)
        self._seconds += time.monotonic() - began
        return state

    def steps_to_pause(self, after: int = 0) -> int:
        """Until it must be judged or ends, `after` so many more. Zero once it has ended."""
        job, steps = self._job, self.steps + after
        stalled = stopping.has_converged(self._record, job.steps_an_epoch, job.settings.patience)
        if self._failure or (stalled and not self._is_on_first_plateau()):
            return 0
        left = job.most_steps - steps
        if job.held_out is None:
            return left
        return min(left, job.steps_an_epoch - steps % job.steps_an_epoch)

    def advance(self, losses: np.ndarray, seconds: float) -> None:
        """Records the summed loss of each step that was taken."""
        job, began = self._job, time.monotonic()
        epochs = (self.steps + np.arange(len(losses))) // job.steps_an_epoch
        self.steps += len(losses)
        begun = math.ceil(self.steps / job.steps_an_epoch) - len(self._epochs)
        self._epochs = np.vstack([self._epochs, np.tile([0, np.nan], (begun, 1))])
        np.add.at(self._epochs[:, 0], epochs, losses)
        if len(bad := np.flatnonzero(~np.isfinite(losses))):
            message = f"the loss turned {losses[bad[0]]} in epoch {epochs[bad[0]] + 1}"
            self._failure = DivergedError(message)
        elif job.held_out is not None and self.steps % job.steps_an_epoch == 0:
            self._epochs[-1, 1] = self._judge(self._state().params)
        self._seconds += seconds + time.monotonic() - began

    def report(self) -> None:
        done, epochs = self.steps / self._job.most_steps, self.steps / self._job.steps_an_epoch
        if self._job.held_out is not None:  # The end is unknown, so this guess keeps rising.
            done = max(done, 1 - math.exp(-2 * epochs / _USUAL_EPOCHS))
        self._job.monitor.update(done, None if self._failure else self._snapshot)

    def result(self) -> NetworkScorer | DivergedError:
        job = self._job
        params = self._state().params if self._best is None else self._best
        if self._failure:
            return self._failure
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(jax.device_get(params))):
            return DivergedError("the weights are not finite after the last step")
        loss, gain = self._epochs[:, 0] / job.sessions.target_count, self._epochs[:, 1]
        improving = (
            stopping.still_falling(loss)
            if job.held_out is None
            else stopping.is_improving(self._record, job.settings.patience)
            or self._is_on_first_plateau()
        )
        cut_short = self.steps == job.most_steps and improving
        return NetworkScorer(
            job.checked, params, stopping.History(loss, gain, cut_short, self._seconds)
        )

    def _is_on_first_plateau(self) -> bool:
        """A patience that the user gave holds there too."""
        job = self._job
        if job.held_out is None or job.settings.patience:
            return False
        popular = stopping.popularity_gain(job.sessions, job.held_out, job.checked.catalogue_size)
        loss = self._epochs[: self.steps // job.steps_an_epoch, 0]  # Of whole epochs.
        steps = len(loss) * job.steps_an_epoch
        return stopping.is_on_first_plateau(self._record, popular, loss, steps)

    def _judge(self, params: Params) -> float:
        assert self._job.held_out is not None
        loss, gain = NetworkScorer(self._job.checked, params).judge(self._job.held_out)
        if gain > self._record.gain or self._best is None:
            self._best = _copy(params)  # The next block overwrites the state in place.
        self._record = stopping.updated(self._record, loss, gain)
        return gain

    def _snapshot(self) -> Snapshot:
        arrays = jax.tree.leaves((self._state(), self._best))
        return {
            **{str(index): np.asarray(_without_key(leaf)) for index, leaf in enumerate(arrays)},
            "record": np.array(self._record, float),
            "epochs": self._epochs.copy(),
            "seconds": np.array(self._seconds),
        }

    def _restore(self, snapshot: Snapshot, blank: State) -> State:
        leaves, structure = jax.tree.flatten(
            (blank, None if self._job.held_out is None else blank.params)
        )
        stored = (_like(leaf, snapshot[str(index)]) for index, leaf in enumerate(leaves))
        state, self._best = jax.tree.unflatten(structure, stored)
        *figures, waited = snapshot["record"].tolist()
        self._record, self.steps = stopping.Record._make([*figures, int(waited)]), int(state.steps)
        self._epochs, self._seconds = snapshot["epochs"].copy(), float(snapshot["seconds"])
        return state


@functools.partial(jax.jit, static_argnums=0)
def _from_params(trainer: Trainer, state: State, params: Params) -> State:
    params = jax.tree.map(jnp.copy, params)
    return state._replace(params=params, optimizer=trainer.optimizer.init(params))


def _is_key(leaf: jax.Array) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _without_key(leaf: jax.Array) -> jax.Array:
    """Some optimisers keep a random key, which NumPy cannot hold."""
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def _like(blank: jax.Array, stored: np.ndarray) -> Any:
    return (
        jax.random.wrap_key_data(jnp.array(stored))
        if _is_key(blank)
        else jnp.array(stored.view(blank.dtype))
    )
