"""The equations, one session and one position at a time, in NumPy's float64."""

import numpy as np
from scipy.special import expit, log_expit, logsumexp, softmax


def lstm_scores(params, cart, candidate="tanh"):
    """The scores of every item after each prefix of the cart."""
    p = {name: np.asarray(value, float) for name, value in params.items()}
    u, v, b = (np.split(p[n], 4, -1) for n in ("input_weights", "state_weights", "gate_bias"))
    h = s = np.zeros(len(p["state_weights"]))
    rows = []
    for item in cart:
        g, f, c, q = (p["embedding"][item] @ u[i] + h @ v[i] + b[i] for i in range(4))
        s = expit(f) * s + expit(g) * (np.tanh(c) if candidate == "tanh" else expit(c))
        h = expit(q) * np.tanh(s)
        rows.append(p["output_table"] @ h + p["output_bias"])
    return np.array(rows)


def gru_scores(params, cart):
    p = {name: np.asarray(value, float) for name, value in params.items()}
    u, v = np.split(p["input_weights"], 3, -1), np.split(p["state_weights"], 3, -1)
    b = np.split(p["gate_bias"], 4)
    h, rows = np.zeros(len(p["state_weights"])), []
    for item in cart:
        x = p["embedding"][item]
        reset, keep = (expit(x @ u[i] + h @ v[i] + b[i]) for i in range(2))
        h = keep * h + (1 - keep) * np.tanh(x @ u[2] + b[2] + reset * (h @ v[2] + b[3]))
        output = h @ p["projection"] if "projection" in p else h
        rows.append(p["embedding"] @ (output + x) + p["output_bias"])
    return np.array(rows)


def sasrec_scores(params, cart):
    """Kang and McAuley's equations, with their code's scale, biases and last normalisation."""

    def norm(x, p):
        return (x - x.mean()) / np.sqrt(x.var() + 1e-6 * len(x)) * p["scale"] + p["bias"]

    def dense(x, p):
        return x @ p["kernel"] + p["bias"]

    table = np.asarray(params["embedding"], float)
    rows = list(
        table[cart] * np.sqrt(table.shape[1]) + np.asarray(params["positions"])[: len(cart)]
    )
    for p in (params[name] for name in sorted(params) if name.startswith("layers")):
        seen = np.array([norm(row, p["LayerNorm_0"]) for row in rows], float)
        queries, keys, values = np.split(np.asarray(dense(seen, p["attention"]), float), 3, axis=1)
        for t, row in enumerate(rows):
            row = row + softmax(keys[: t + 1] @ queries[t] / np.sqrt(len(row))) @ values[: t + 1]
            inner = np.maximum(0, dense(norm(row, p["LayerNorm_1"]), p["inner"]))
            rows[t] = np.asarray(row + dense(inner, p["outer"]), float)
    return np.array([table @ np.asarray(norm(row, params["norm"])) for row in rows])


def cross_entropy(scores, target):
    return -np.log(softmax(scores)[target])


def bpr_max(target_score, negatives, penalty=0.0):
    loss = logsumexp(negatives) - logsumexp(negatives + log_expit(target_score - negatives))
    return loss + penalty * np.sum(softmax(negatives) * negatives**2)


def sampled_softmax(target_score, negatives):
    return logsumexp([target_score, *negatives]) - target_score


def gradient(function, x, step=1e-5):
    """By central differences."""
    x = np.asarray(x, float)
    nudges = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(function(x + d) - function(x - d)) / (2 * step) for d in nudges], x.shape)
