"""Gives a network each product's category, through the fit's item ids. The orders are made up."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import recsys_jax as rj


class WithCategories(nn.Module):
    categories: tuple[int, ...]  # Of each item.

    @nn.compact
    def __call__(self, items: jax.Array, train: bool = False) -> jax.Array:
        category = nn.Embed(max(self.categories) + 1, 16)(jnp.array(self.categories)[items])
        return category + nn.Embed(len(self.categories), 16)(items)


def build(catalogue_size: int, item_ids: np.ndarray) -> nn.Module:
    _, categories = np.unique([item[:3] for item in item_ids], return_inverse=True)  # As in TEA-01.
    return WithCategories(tuple(categories.tolist()))


mine = rj.network_model("with_categories", build)
config = rj.SaturationConfig(models=[mine, "popularity"], market="all", fractions=1)
results = rj.saturation(config, "data/orders.csv").results
print(results.select(["market", "model", "accuracy"]).to_pylist())
