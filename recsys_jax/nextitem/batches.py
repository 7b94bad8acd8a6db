"""Padded sessions, as the public training functions take them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from recsys_jax.datasets.sessions import Sessions
from recsys_jax.errors import InputError

NO_SESSION = -1


class Batch(NamedTuple):
    """Sessions as arrays, padded on the right. `pad` makes one.

    Every item of a session but its first is a target, to be predicted from the items before it.

    Attributes:
        items: Item indices, int32 `[B, T]`, for B sessions of at most T items.
        lengths: How many of each row's items are real, int32 `[B]`.
    """

    items: jax.Array
    lengths: jax.Array

    def take(self, chosen: jax.Array) -> "Batch":
        """Returns the sessions at the indices `chosen` `[n]`. An index of -1 gives an empty one."""
        lengths = jnp.where(chosen == NO_SESSION, 0, jnp.asarray(self.lengths)[chosen])
        return Batch(jnp.asarray(self.items)[chosen], lengths)


def pad(sessions: Iterable[ArrayLike] | Sessions) -> Batch:
    """Makes one `Batch` of all the sessions. It runs on the host, so call it outside `jit`.

    Args:
        sessions: B sequences of item indices, which are whole numbers from 0.

    Returns:
        A `Batch` whose `items` are `[B, T]`, padded with 0. T is the length of the longest
        session, and at least 2.

    Raises:
        InputError: A session is no sequence of whole numbers from 0.
    """
    if not isinstance(sessions, Sessions):
        sessions = Sessions.from_lists([_indices(one) for one in sessions])
    real = np.arange(max(2, sessions.lengths.max(initial=0))) < sessions.lengths[:, None]
    items = np.zeros(real.shape, np.int32)
    items[real] = sessions.items
    return Batch(jnp.asarray(items), jnp.asarray(sessions.lengths, jnp.int32))


def _indices(session: ArrayLike) -> list[int]:
    items = np.asarray(session)
    is_number = items.ndim == 1 and items.dtype.kind in "iuf"
    if not is_number or not all(0 <= item < 2**31 and item % 1 == 0 for item in items.tolist()):
        raise InputError(
            "A session is a sequence of item indices, which are whole numbers from 0. One of "
            f"these is {items!s:.60}."
        )
    return items.tolist()


def in_catalogue(items: Any, catalogue_size: int, lengths: Any = None) -> jax.Array:
    """Whether each item is one of the catalogue's, or lies beyond its row's length.

    JAX reads a wrong index silently. So where the values are known, this refuses one.
    """
    known = not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((items, lengths)))
    xp: Any = np if known else jnp
    items = xp.asarray(items)
    if not jnp.issubdtype(items.dtype, jnp.integer):
        raise InputError(f"Items are indices, which are whole numbers. These are {items.dtype}.")
    inside = (items >= 0) & (items < catalogue_size)
    if lengths is not None:
        inside |= xp.arange(items.shape[-1]) >= xp.asarray(lengths)[..., None]
    if known and not inside.all():
        raise InputError(
            f"There is no item {items[~inside][0]} in a catalogue of {catalogue_size:,} items. "
            f"Number the items from 0 to {catalogue_size - 1}, or give a larger catalogue."
        )
    return jnp.asarray(inside)
