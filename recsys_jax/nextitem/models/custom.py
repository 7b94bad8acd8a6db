"""A user's own model, from a function that scores the whole catalogue."""

import dataclasses
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from recsys_jax.errors import DivergedError, InputError
from recsys_jax.nextitem.carts import Carts, Ranking
from recsys_jax.nextitem.models import require_own_name
from recsys_jax.nextitem.protocol import OF_THE_MARKET, OF_THE_SESSIONS, FitInputs, Model, asked_for

Score = Callable[..., ArrayLike]
_SCORES_AT_ONCE = 4_000_000


def custom_model(name: str, fit: Callable[..., Score], version: str | None = None) -> Model:
    """Makes a model from any fitting function, for the `models` of a study's config.

    The study gives it the same splits and metrics as the built-in models. It cannot be saved.

    Args:
        name: Its name in the results, which must not be that of a built-in model.
        fit: `fit(sessions, catalogue_size, seed)` gets the training sessions, each an array of
            item indices, and returns a function `score`. `score(carts)` gets a list of C such
            arrays, and returns `[C, catalogue_size]`, where higher is better and a tie counts
            against the target. Several fits may run at once, in threads. `fit` may ask for more,
            by further parameters that have no default: `item_ids`, `market`, `products`, `times`,
            `customers` and `one_item_orders`. `score` may ask for its carts' `times` and
            `customers`. What the data lacks is None.
        version: Text that you change whenever the code changes. A run folder's stored results
            are reused only under the same name and version, and never without a version.

    Returns:
        A value to put in a config, in place of a model's name.

    Raises:
        InputError: The name is empty or taken, or `fit` asks for what is not offered.
    """
    require_own_name(name)
    asks = asked_for(fit, 3, OF_THE_MARKET + OF_THE_SESSIONS, "`fit`")

    def fit_scorer(inputs: FitInputs) -> _DenseScorer:
        sessions = np.split(inputs.sessions.items, inputs.sessions.offsets[1:-1])
        asked = {one: getattr(inputs, one) for one in asks}
        score = fit(sessions, inputs.catalogue_size, inputs.seed, **asked)
        return _DenseScorer(name, score, asked_for(score, 1, ("times", "customers"), "`score`"))

    return Model(
        name,
        fit_scorer,
        version=version or "",
        reusable=bool(version),
        asks=asks,
        uses_products="products" in asks,
    )


@dataclasses.dataclass(frozen=True)
class _DenseScorer:
    name: str
    score: Score
    asks: tuple[str, ...]

    def rank(self, carts: Carts, k: int, allowed: np.ndarray) -> Ranking:
        pieces = carts.pieces(max(1, _SCORES_AT_ONCE // len(allowed)))
        return Ranking.concatenate(self._rank(piece, k, allowed) for piece in pieces)

    def arrays(self) -> dict[str, np.ndarray]:
        raise InputError(f"{self.name} is your own model, and only you can save it.")

    def _rank(self, carts: Carts, k: int, allowed: np.ndarray) -> Ranking:
        # Copies, since a view would let the model reach or change the targets.
        asked = {name: getattr(carts, name) for name in self.asks}
        scores = np.asarray(self.score([cart.copy() for cart in carts], **asked), float)
        if scores.shape != (len(carts), len(allowed)):
            raise InputError(
                f"{self.name} gave scores of shape {scores.shape} for {len(carts)} carts and "
                f"{len(allowed)} items. It must give one row a cart, and one column an item."
            )
        if np.isnan(scores).any():
            raise DivergedError("some of its scores are NaN")
        scores = scores[:, allowed]
        least = np.partition(scores, -k, axis=1)[:, -k, None]
        above, tied = scores > least, scores == least
        chosen = above | (tied & (tied.cumsum(axis=1) <= k - above.sum(axis=1, keepdims=True)))
        places, best = np.nonzero(chosen)[1].reshape(-1, k), scores[chosen].reshape(-1, k)
        order = np.argsort(-best, axis=1, kind="stable")
        places, best = (np.take_along_axis(array, order, axis=1) for array in (places, best))
        return Ranking(np.flatnonzero(allowed)[places], best)
