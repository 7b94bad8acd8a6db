import numpy as np
import pytest

from recsys_jax.studies.markets.transfer.choice import Partition, SourceChoice


def choice_among(*sources):
    """Each source is its centroid similarity, size and overlap. The target has 1,000 sessions."""
    columns = zip(("centroid", "size", "overlap"), zip(*sources, strict=True), strict=True)
    scores = {name: dict(zip("abcd", values, strict=False)) for name, values in columns}
    return SourceChoice("home", Partition(0, {}, {"home": np.arange(1000)}), scores)


@pytest.mark.parametrize(
    ("sources", "pair", "met"),
    [
        ([(0.7, 900, 1), (0.9, 900, 1), (0.6, 900, 1)], "bc", True),
        ([(0.85, 900, 1), (0.6, 900, 1)], "ab", False),
        ([(0.9, 900, 1), (0.65, 900, 1)], "ab", False),
        ([(0.9, 900, 1)], "a", False),
        ([(0.9, 50, 1), (0.8, 900, 1), (0.6, 900, 1), (0.1, 50, 1)], "ac", True),
        ([(0.99, 2, 1), (0.8, 90, 1), (0.7, 60, 1)], "bc", False),
        ([(0.9, 900, 1), (0.7, 900, 1), (0.0, 900, 0)], "ab", False),
    ],
)
def test_the_pair_and_the_papers_thresholds(sources, pair, met):
    choice = choice_among(*sources)
    assert (choice.pair, choice.thresholds_met) == (list(pair), met)
