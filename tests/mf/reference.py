"""Slow, plain float64 NumPy versions of the rules, with made-up ratings to try them on."""

import jax
import numpy as np

from recsys_jax.datasets.simulated_ratings import RatingShape, simulate_ratings
from recsys_jax.mf.folds import make_folds

LAMBDA = 0.015
ENGINES = ["cpu", "portable"] if jax.default_backend() == "cpu" else ["portable"]


def small_data(name="small", seed=0, **changes):
    shape = {"users": 40, "items": 30, "ratings": 603, "user_effect": 0.9, "noise": 0.5} | changes
    return simulate_ratings(name, RatingShape(**shape), seed)


def small_folds(parts=3):
    return make_folds(small_data(), parts, seed=0)


def plain_sgd(start, triples, rates, rule="SGD", penalty=LAMBDA, bias_penalties=None):
    """An epoch at each rate: the weights, the last MSE, and the users' own rates and traces.

    Biases are two more columns, in which the other side has a one that never changes.
    """
    weights = [np.array(table, float) for table in start[:2]]
    factors, biased = weights[0].shape[1], len(start) > 2 and start[2] is not None
    if biased:
        weights[0] = np.column_stack([weights[0], start[2], np.ones(len(start[2]))])
        weights[1] = np.column_stack([weights[1], np.ones(len(start[3])), start[3]])
    learned = [np.arange(weights[0].shape[1]) != factors + 1 - side for side in (0, 1)]
    penalties = [np.full_like(table, penalty) for table in weights]
    for table, own in zip(penalties, bias_penalties or (), strict=False):
        table[:, factors:] = own[:, None]
    etas = [np.full_like(table, rates[0]) for table in weights]
    traces = [np.zeros_like(table) for table in weights]
    for rate in rates:
        squares = []
        for *rows, value in zip(*triples, strict=True):
            p, q = (weights[side][rows[side]].copy() for side in (0, 1))
            v_p, v_q = (traces[side][rows[side]].copy() for side in (0, 1))
            e = value - p @ q
            squares.append(e**2)
            for side, (w, x, h, h_x) in enumerate([(p, q, v_p, v_q), (q, p, v_q, v_p)]):
                lam = penalties[side][rows[side]]
                d, eta = e * x - lam * w, etas[side][rows[side]]
                if rule == "SGD":
                    eta = rate
                elif rule == "DSSA":
                    eta, h = eta * np.select([d * h > 0, d * h < 0], [1.0005, 0.9995], 1), d
                elif rule == "IDBD":
                    eta = np.exp(np.log(eta) + 0.002 * d * h)
                    h = h * np.maximum(0, 1 - eta * (x**2 + lam)) + eta * d
                elif rule == "SMD":
                    eta = eta * np.maximum(0.5, 1 + 0.005 * d * h)
                    curved = (q @ v_p + p @ v_q) * x - e * h_x + lam * h
                    h = 0.9 * h + eta * (d - 0.9 * curved)
                elif rule == "DAMPED":
                    h = h + x**2
                    eta = 1 / (1 / rate + min(1, (rate / 0.07) ** 2) * h + x @ x + lam)
                weights[side][rows[side]] = w + eta * d * learned[side]
                etas[side][rows[side]], traces[side][rows[side]] = eta, h * learned[side]
        if rule == "DAMPED":
            traces = [0.2 * table for table in traces]
    found = [table[:, :factors] for table in weights]
    found += [weights[0][:, -2], weights[1][:, -1]] if biased else []
    return found, np.mean(squares), etas[0][:, :factors], traces[0][:, :factors]


def plain_rmse(weights, triples, low=-np.inf, high=np.inf):
    users, items, values = triples
    predicted = np.sum(weights[0][users] * weights[1][items], axis=1)
    if len(weights) > 2:
        predicted = predicted + weights[2][users] + weights[3][items]
    return np.sqrt(np.mean((np.clip(predicted, low, high) - values) ** 2))


def cross_validated(folds, rates, factors, biases=False):
    """The mean held-out RMSE after an epoch at each rate."""
    found = []
    for fold in range(folds.count):
        held_out = np.arange(len(folds.shuffled.values)) % folds.parts == fold
        mean = folds.shuffled.values[~held_out].astype(float).mean()
        centred = folds.shuffled._replace(values=folds.shuffled.values - mean)
        start = folds.initial_factors(fold, factors)
        start += tuple(np.zeros(len(table)) for table in start) * biases
        weights = plain_sgd(start, centred.take(~held_out), rates)[0]
        found.append(plain_rmse(weights, centred.take(held_out), 1 - mean, 5 - mean))
    return np.mean(found)
