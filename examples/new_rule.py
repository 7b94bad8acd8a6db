"""AdaGrad as a step rule of one's own, in Paper B's sweep over the first learning rate."""

import jax.numpy as jnp

import recsys_jax as rj
from recsys_jax import mf


def update(gradient, squares, step):
    squares += gradient**2
    return -step.rate * gradient / jnp.sqrt(squares), squares


adagrad = mf.Rule(init=lambda weight: 0.1, update=update, name="adagrad")
config = rj.BetaSweepConfig(method=adagrad, alpha=0.03, betas=[0.1, 0.2, 0.3], factors=4)
result = rj.beta_sweep(config, "data/ratings.csv")  # Made-up ratings.
print(*result.summary["answer"], sep="\n")
