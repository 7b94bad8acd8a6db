"""Shuffles a fit's sessions and packs them into arrays of static shapes, on the host.

A step's sessions lie end to end on flat positions, each with its target. A recurrent network
reads them in a few `SessionRows`. Any other reads each by itself, padded to the length of a bucket.
Most sessions are short, so padding them all to the longest would multiply the work.

Shapes: K steps in a block, B sessions a step, P positions, R rows.
"""

import contextlib
import dataclasses
import itertools
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from recsys_jax.datasets.sessions import Sessions
from recsys_jax.nextitem import training
from recsys_jax.nextitem.kernels.plain import NO_TARGET
from recsys_jax.nextitem.lengths import LengthProfile

_DEVIATIONS = 5  # Of a step's load, for which rows and buckets have room.
_draws = jax.jit(training.shuffling_draws, static_argnums=2)


class Chosen(NamedTuple):
    """The sessions of some steps. In each step the longest come first, and empty ones last."""

    items: np.ndarray  # Of all the fit's sessions.
    firsts: np.ndarray  # [K, B]: where each begins in `items`
    lengths: np.ndarray  # [K, B]: its number of targets

    @classmethod
    def of(cls, sessions: Sessions, indices: np.ndarray) -> "Chosen":
        """From the sessions' `indices` [K, B], with -1 for none."""
        firsts = sessions.offsets[indices]
        lengths = np.where(indices < 0, 0, sessions.offsets[indices + 1] - firsts - 1)
        order = np.argsort(-lengths, axis=1, kind="stable")
        return cls(sessions.items, *(np.take_along_axis(a, order, 1) for a in (firsts, lengths)))


class Shuffle:
    """Which sessions each step of a fit holds: the same as in `nextitem.epoch`."""

    def __init__(self, sessions: Sessions, seed: int, batch_size: int):
        self._sessions, self._batch_size = sessions, batch_size
        self._key = np.asarray(jax.random.PRNGKey(seed))
        self._latest: tuple[int, np.ndarray] | None = None

    def steps(self, first: int, count: int) -> Chosen:
        an_epoch, parts = math.ceil(len(self._sessions) / self._batch_size), []
        for begun in range(first - first % an_epoch, first + count, an_epoch):
            parts.append(self.epoch(begun)[max(0, first - begun) : first + count - begun])
        return Chosen.of(self._sessions, np.concatenate(parts))

    def epoch(self, begun: int) -> np.ndarray:
        """The sessions [steps, B] of the epoch that has `begun` after so many steps. -1 is none."""
        if (latest := self._latest) is None or latest[0] != begun:
            count = len(self._sessions)
            drawn = 2 * 8 ** max(4, math.ceil(math.log(count / 2, 8)))  # Few sizes to compile.
            with _on_the_host():
                draws = np.asarray(_draws(self._key, np.int32(begun), drawn))[:count]
            # A stable argsort, several times as fast.
            keyed = np.sort(draws.astype(np.uint64) << 32 | np.arange(count, dtype=np.uint64))
            order = (keyed & 0xFFFFFFFF).astype(np.int64)
            order = np.pad(order, (0, -count % self._batch_size), constant_values=-1)
            latest = self._latest = begun, order.reshape(-1, self._batch_size)
        return latest[1]


def _on_the_host() -> contextlib.AbstractContextManager:
    """On an accelerator, the draws would wait for the block that is running."""
    try:
        return jax.default_device(jax.local_devices(backend="cpu")[0])
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out.
        return contextlib.nullcontext()


@dataclasses.dataclass(frozen=True)
class SessionRows:
    """So many runs of whole sessions, each of at most `length` positions."""

    count: int
    length: int

    @classmethod
    def for_profile(cls, profile: LengthProfile, batch_size: int) -> "SessionRows":
        length = 16 * math.ceil(max(1, profile.longest) / 16)
        heavy = _heavy(profile, batch_size, _DEVIATIONS)
        return cls(min(batch_size, 4 * math.ceil(heavy / length / 4)), length)

    def roomier(self, batch_size: int) -> "SessionRows":
        return SessionRows(min(batch_size, 2 * self.count), self.length)

    def place(self, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """The sessions' starts [K, B] and the rows' bounds [K, R + 1], if they fit.

        Each session goes to the row that is emptiest so far.
        """
        steps = np.arange(len(lengths))
        filled = np.zeros((len(steps), self.count), np.int64)
        rows, within = np.zeros((2, *lengths.T.shape), np.int64)
        for session, length in enumerate(lengths.T):
            rows[session] = row = filled.argmin(axis=1)
            within[session] = before = filled[steps, row]
            filled[steps, row] = before + length
        if filled.max() > self.length:
            return None
        bounds = np.pad(filled.cumsum(axis=1), ((0, 0), (1, 0)))
        return (bounds[steps, rows] + within).T, bounds


@dataclasses.dataclass(frozen=True)
class Buckets:
    """The first `counts[0]` sessions are padded to `lengths[0]`, and so on."""

    counts: tuple[int, ...]
    lengths: tuple[int, ...]  # Falling.

    count = 1  # Of rows: all the sessions form one.

    @classmethod
    def for_profile(cls, profile: LengthProfile, batch_size: int) -> "Buckets":
        """The smallest of up to three buckets. Each is compiled, so it must save a fifth."""

        def with_lengths(*shorter: int) -> Buckets:
            shares = map(profile.share_above, shorter)
            longer = (_most_of(batch_size, share) for share in shares)
            return cls._ending_at([*longer, batch_size], (max(1, profile.longest), *shorter))

        lengths = [n for n in (64, 48, 32, 24, 16, 12, 8, 6, 4, 3, 2) if n < profile.longest]
        choices = (c for extra in range(3) for c in itertools.combinations(lengths, extra))
        return min(
            (with_lengths(*c) for c in choices), key=lambda b: b.room.sum() * 1.25 ** len(b.counts)
        )

    @classmethod
    def _ending_at(cls, ends: list[int], lengths: tuple[int, ...]) -> "Buckets":
        counts = [end - start for start, end in itertools.pairwise([0, *ends])]
        used = [(count, length) for count, length in zip(counts, lengths, strict=True) if count]
        return cls(*zip(*used, strict=True))

    @property
    def room(self) -> np.ndarray:
        """[B]: the length to which each session is padded."""
        return np.repeat(self.lengths, self.counts).astype(np.int32)

    def roomier(self, batch_size: int) -> "Buckets":
        ends = [min(batch_size, 2 * end) for end in itertools.accumulate(self.counts)]
        return self._ending_at(ends, self.lengths)

    def place(self, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        if (lengths > self.room).any():
            return None
        ends = lengths.cumsum(axis=1)
        return ends - lengths, np.pad(ends[:, -1:], ((0, 0), (1, 0)))


def _heavy(profile: LengthProfile, batch_size: int, deviations: float) -> float:
    spread = math.sqrt(batch_size) * profile.deviation
    return max(
        1, min(batch_size * profile.mean + deviations * spread, batch_size * profile.longest)
    )


def _most_of(draws: int, share: float) -> int:
    """A bound on a binomial count, which the 2 keeps good for rare events too."""
    spread = math.sqrt(draws * share * (1 - share))
    return min(draws, math.ceil(draws * share + (_DEVIATIONS - 1) * spread) + 2)


class StepLayout(NamedTuple):
    """The shape of a step. It has room for nearly every one.

    Room for the worst possible step would be nearly all padding.
    """

    positions: int  # A multiple of 64.
    groups: SessionRows | Buckets

    @classmethod
    def of(
        cls,
        groups: SessionRows | Buckets,
        profile: LengthProfile,
        batch_size: int,
        deviations: float,
    ) -> "StepLayout":
        return cls(64 * math.ceil(_heavy(profile, batch_size, deviations) / 64), groups)

    def roomier(self, batch_size: int) -> "StepLayout":
        return StepLayout(
            64 * math.ceil(1.5 * self.positions / 64), self.groups.roomier(batch_size)
        )


class Packed(NamedTuple):
    """One step, in int32. A block of steps has two more axes in front: [slots, K]."""

    items: Any  # [P], padded with 0
    targets: Any  # [P], padded with `NO_TARGET`
    along: Any  # [P]: see `Spans` for this and the next three
    starts: Any  # [B]
    lengths: Any  # [B]
    rows: Any  # [R + 1]


class StepBlock(NamedTuple):
    """The steps of one call to the device, for all slots."""

    packed: Any  # A `Packed`
    depths: Any  # int32 [K]: the longest row of any slot
    steps: Any  # int32 []: only so many of the K are taken


def pack(usual: StepLayout, slots: list[Chosen | None], room: int) -> tuple[StepLayout, StepBlock]:
    """A block with `room` for so many steps, in the first layout that holds every target.

    The busy slots have equally many steps, and an idle one takes empty steps.
    """
    busy = {slot: chosen for slot, chosen in enumerate(slots) if chosen}
    lengths = np.concatenate([chosen.lengths for chosen in busy.values()])
    layout, steps, batch_size = usual, len(lengths) // len(busy), lengths.shape[1]
    most = lengths.sum(axis=1).max()
    while most > layout.positions or (placed := layout.groups.place(lengths)) is None:
        layout = layout.roomier(batch_size)
    starts, rows = (one.reshape(len(busy), steps, -1) for one in placed)

    widths = *[layout.positions] * 3, batch_size, batch_size, layout.groups.count + 1
    packed = Packed(*(np.zeros((len(slots), room, width), np.int32) for width in widths))
    packed.targets[:, :steps], packed.along[:, :steps] = NO_TARGET, -1
    for index, (slot, chosen) in enumerate(busy.items()):
        own = Packed(*(array[slot, :steps] for array in packed))
        own.starts[:], own.lengths[:], own.rows[:] = starts[index], chosen.lengths, rows[index]
        _fill(own, chosen)
    depths = np.pad(np.diff(rows).max(axis=(0, 2)), (0, room - steps)).astype(np.int32)
    return layout, StepBlock(packed, depths, np.int32(steps))


def _fill(packed: Packed, chosen: Chosen) -> None:
    lengths, (steps, positions) = chosen.lengths.ravel(), packed.items.shape
    along = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    events = np.repeat(chosen.firsts, lengths) + along
    places = np.repeat(packed.starts + positions * np.arange(steps)[:, None], lengths) + along
    packed.items.reshape(-1)[places] = chosen.items[events]
    packed.targets.reshape(-1)[places] = chosen.items[1:][events]
    packed.along.reshape(-1)[places] = along
