"""Slow, plain float64 NumPy versions of the rules, with made-up ratings to try them on."""

import numpy as np

from recsys_jax.datasets.simulated_ratings import RatingShape, simulate_ratings
from recsys_jax.mf.folds import make_folds

LAMBDA = 0.015


def small_data(name="small", seed=0, **changes):
    shape = {"users": 40, "items": 30, "ratings": 603, "user_effect": 0.9, "noise": 0.5} | changes
    return simulate_ratings(name, RatingShape(**shape), seed)


def small_folds(parts=3):
    return make_folds(small_data(), parts, seed=0)


def plain_sgd(folds, fold, rule, rates, factors):
    """An epoch at each rate. Returns P, Q, the last squares, and the users' rates and traces."""
    users, items, values = folds.shuffled
    held_out = np.arange(len(values)) % folds.parts == fold
    mean = values[~held_out].astype(float).mean()
    weights = [table.astype(float) for table in folds.initial_factors(fold, factors)]
    etas = [np.full_like(table, rates[0]) for table in weights]
    traces = [np.zeros_like(table) for table in weights]
    for rate in rates:
        trained = 0.0
        for rating in np.flatnonzero(~held_out):
            rows = users[rating], items[rating]
            p, q = (weights[side][rows[side]].copy() for side in (0, 1))
            v_p, v_q = (traces[side][rows[side]].copy() for side in (0, 1))
            e = values[rating] - mean - p @ q
            trained += e**2
            for side, (w, x, h, h_x) in enumerate([(p, q, v_p, v_q), (q, p, v_q, v_p)]):
                d, eta = e * x - LAMBDA * w, etas[side][rows[side]]
                if rule == "SGD":
                    eta = rate
                elif rule == "DSSA":
                    eta, h = eta * np.select([d * h > 0, d * h < 0], [1.0005, 0.9995], 1), d
                elif rule == "IDBD":
                    eta = np.exp(np.log(eta) + 0.002 * d * h)
                    h = h * np.maximum(0, 1 - eta * (x**2 + LAMBDA)) + eta * d
                elif rule == "SMD":
                    eta = eta * np.maximum(0.5, 1 + 0.005 * d * h)
                    curved = (q @ v_p + p @ v_q) * x - e * h_x + LAMBDA * h
                    h = 0.9 * h + eta * (d - 0.9 * curved)
                elif rule == "DAMPED":
                    h = h + x**2
                    eta = 1 / (1 / rate + min(1, (rate / 0.07) ** 2) * h + x @ x + LAMBDA)
                weights[side][rows[side]] = w + eta * d
                etas[side][rows[side]], traces[side][rows[side]] = eta, h
        if rule == "DAMPED":
            traces = [0.2 * table for table in traces]
    products = np.sum(weights[0][users[held_out]] * weights[1][items[held_out]], axis=1)
    scored = np.sum((np.clip(mean + products, 1, 5) - values[held_out]) ** 2)
    return *weights, trained, scored, etas[0], traces[0]
