"""Adds a metric of your own to `saturation`: how often a list has the target's category."""

import numpy as np

import recsys_jax as rj


def same_category(recommended: np.ndarray, targets: np.ndarray, item_ids: np.ndarray) -> float:
    categories = np.array([item[:3] for item in item_ids])  # The made-up ids look like TEA-01.
    return (categories[recommended] == categories[targets, None]).any(axis=1).mean()


config = rj.SaturationConfig(
    market="sweden", models=["markov_last"], metrics={"same_category": same_category}
)
results = rj.saturation(config, "data/orders.csv").results
print(results.select(["sessions", "accuracy", "same_category"]).to_pylist())
