"""The one network, trained on all markets, whose embedding the centroid measure uses."""

from collections.abc import Sequence

import numpy as np

from recsys_jax.datasets import simulated_markets
from recsys_jax.nextitem.protocol import Size
from recsys_jax.runs.runner import Run
from recsys_jax.studies import session_cells, session_inputs
from recsys_jax.studies.session_inputs import SessionConfig


def learner(items: int) -> session_cells.Learner:
    return session_cells.learners_of(["lstm"], (), items)[0]


def embeddings(
    corpus: session_cells.Corpus, config: SessionConfig, training: Sequence[np.ndarray], run: Run
) -> list[np.ndarray | None]:
    """One for each repeat's training sessions, or None where training diverged."""
    run.say("Training one network on all markets, for the centroid. --nocentroid leaves it out.")
    cells = [
        session_cells.fit_cell(corpus, config, learner(corpus.items), np.sort(chosen), repeat)
        for repeat, chosen in enumerate(training)
    ]
    outcomes = run.compute(cells, reuse_siblings=True)
    run.warn(
        *(
            f"The network on all markets diverged in repeat {repeat}, which so has no centroid: "
            f"{outcome['diverged']}. Try a lower --learning_rate."
            for repeat, outcome in enumerate(outcomes)
            if "diverged" in outcome
        )
    )
    return [session_cells.fitted_arrays(outcome).get("embedding") for outcome in outcomes]


def simulated_size(markets: Sequence[str], scale: float) -> Size:
    """Of these simulated markets together."""
    sizes = [session_inputs.simulated_size(market, scale) for market in markets]
    items = round(simulated_markets.CATALOGUE_ITEMS * scale)
    return Size(sum(s.sessions for s in sizes), sum(s.targets for s in sizes), items)


def estimated_seconds(config: SessionConfig, size: Size) -> float:
    """Counted twice, since a lone cell leaves the second core idle."""
    return 2 * learner(size.items).demand(size, config).seconds
