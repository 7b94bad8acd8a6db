"""Where the sessions of a step lie, so that shapes are static and little is padding.

A recurrent network reads sessions end to end in `Rows`. Any other reads each by itself, padded to
the length of one of a few `Buckets`. Shapes: B sessions a step, P positions in a layout.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from recsys_jax.nextitem import networks
from recsys_jax.nextitem.batches import NO_SESSION
from recsys_jax.nextitem.lengths import LengthProfile
from recsys_jax.nextitem.networks import Params
from recsys_jax.nextitem.trainer.output_layer import NO_TARGET

_DEVIATIONS = 5  # Of a step's load, for which a layout has room. A heavier step gets a roomier one.


class Inputs(NamedTuple):
    items: Any  # int32 [P]
    fresh: Any  # bool [P]: a session starts here
    depth: Any  # int32 []: the most items in one row


class Packed(NamedTuple):
    """One step. Its targets are listed apart from the inputs, with the real ones first."""

    inputs: Inputs
    positions: jax.Array  # int32 [P]: the input after which each target comes
    targets: jax.Array  # int32 [P], padded with `NO_TARGET`
    real: jax.Array  # int32 []: how many targets are real
    fits: jax.Array  # bool []: if not, the rest is meaningless


@dataclasses.dataclass(frozen=True)
class Rows:
    """Position p is in row `p % count`."""

    count: int
    length: int

    @classmethod
    def for_profile(cls, profile: LengthProfile, batch_size: int) -> "Rows":
        length = 16 * math.ceil(max(1, profile.longest) / 16)
        heavy = batch_size * profile.mean + _DEVIATIONS * math.sqrt(batch_size) * profile.deviation
        return cls(min(batch_size, 4 * math.ceil(max(1, heavy) / length / 4)), length)

    @property
    def size(self) -> int:
        return self.count * self.length

    @property
    def stride(self) -> int:
        return self.count

    def roomier(self, batch_size: int) -> "Rows":
        return Rows(min(batch_size, 2 * self.count), self.length)

    def place(self, lengths: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Each session's first position, the depth, and whether they fit. Longest come first."""

        def to_emptiest(filled: jax.Array, length: jax.Array) -> tuple[jax.Array, jax.Array]:
            row = filled.argmin().astype(jnp.int32)
            added = jnp.where(jnp.arange(self.count) == row, length, 0)
            return filled + added, filled.min() * self.count + row

        filled, first = jax.lax.scan(to_emptiest, jnp.zeros(self.count, jnp.int32), lengths)
        return first, filled.max(), filled.max() <= self.length

    def features(
        self,
        network: nn.Module,
        params: Params,
        inputs: Inputs,
        key: jax.Array | None,
        recur: Callable,
    ) -> jax.Array:
        """[P, F]."""
        items, fresh = (flat.reshape(self.length, self.count) for flat in inputs[:2])
        packed = functools.partial(recur, fresh=fresh, depth=inputs.depth)
        return networks.features(network, params, items, key, recur=packed).reshape(self.size, -1)


@dataclasses.dataclass(frozen=True)
class Buckets:
    """The first `counts[0]` sessions are padded to `lengths[0]`, and so on."""

    counts: tuple[int, ...]
    lengths: tuple[int, ...]  # Falling.

    stride = 1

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
            (with_lengths(*c) for c in choices), key=lambda b: b.size * 1.25 ** len(b.counts)
        )

    @classmethod
    def _ending_at(cls, ends: list[int], lengths: tuple[int, ...]) -> "Buckets":
        counts = [end - start for start, end in itertools.pairwise([0, *ends])]
        used = [(count, length) for count, length in zip(counts, lengths, strict=True) if count]
        return cls(*zip(*used, strict=True))

    @property
    def size(self) -> int:
        return sum(count * length for count, length in zip(self.counts, self.lengths, strict=True))

    def roomier(self, batch_size: int) -> "Buckets":
        ends = [min(batch_size, 2 * end) for end in itertools.accumulate(self.counts)]
        return self._ending_at(ends, self.lengths)

    def place(self, lengths: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        room = np.repeat(self.lengths, self.counts).astype(np.int32)
        return (
            jnp.asarray(np.cumsum(room, dtype=np.int32) - room),
            lengths.max(),
            (lengths <= room).all(),
        )

    def features(
        self,
        network: nn.Module,
        params: Params,
        inputs: Inputs,
        key: jax.Array | None,
        recur: Callable,
    ) -> jax.Array:
        of_sessions = jax.vmap(functools.partial(networks.features, network, params))
        parts, start = [], 0
        for count, length in zip(self.counts, self.lengths, strict=True):
            items = inputs.items[start : start + count * length].reshape(count, length)
            keys = None if key is None else jax.random.split(jax.random.fold_in(key, start), count)
            parts.append(of_sessions(items, keys).reshape(items.size, -1))
            start += items.size
        return jnp.concatenate(parts)


Layout = Rows | Buckets


def _most_of(draws: int, share: float) -> int:
    """A bound on a binomial count, which the 2 keeps good for rare events too."""
    spread = math.sqrt(draws * share * (1 - share))
    return min(draws, math.ceil(draws * share + (_DEVIATIONS - 1) * spread) + 2)


def pack(layout: Layout, items: jax.Array, offsets: jax.Array, chosen: jax.Array) -> Packed:
    """The step that holds the `chosen` sessions [B] of flat `items` with their `offsets`."""
    starts = offsets[chosen]
    lengths = jnp.where(chosen == NO_SESSION, 0, offsets[chosen + 1] - starts - 1)
    negated, starts = jax.lax.sort_key_val(-lengths, starts)
    lengths = -negated
    first, depth, fits = layout.place(lengths)
    ends, listed = jnp.cumsum(lengths), jnp.arange(layout.size, dtype=jnp.int32)
    session = jnp.searchsorted(ends[:-1], listed, side="right")
    along, real = listed - (ends - lengths)[session], listed < ends[-1]
    events = jnp.where(real, starts[session] + along, 0)
    positions = jnp.where(real, first[session] + along * layout.stride, layout.size)

    def laid_out(values: jax.Array) -> jax.Array:
        return jnp.zeros_like(values).at[positions].set(values, mode="drop")

    return Packed(
        Inputs(laid_out(items[events]), laid_out(along == 0), depth),
        jnp.where(real, positions, 0),
        jnp.where(real, items[events + 1], NO_TARGET),
        ends[-1],
        fits,
    )
