"""Test RMSE and seconds of `factorize`, Surprise's SVD and Cornac's MF, all at their defaults.

python experiments/benchmarks/rating_accuracy.py --data=FIRST,SECOND [--seed=0] [--lists]

All three train on the same random 80% of each data set, and are scored on the rest. Our seconds
are those of the whole command, in a new process with nothing compiled: reading, searching,
refitting and the report. A peer's are those of `fit` alone, for one setting.

With --lists it compares recall at 10 with that of implicit's ALS, which is fitted on the well-rated
items in six settings, and keeps the one that does best on the test ratings. Our seconds are those
of the whole command, without ranking and with it. Both then list ten items for every user.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from harness import run

from recsys_jax import load_model
from recsys_jax.datasets.ratings import RatingData
from recsys_jax.errors import InputError
from recsys_jax.mf import lists
from recsys_jax.readers.loading import load_ratings

_DATA = flags.DEFINE_list("data", ["data/ratings.csv"], "The files of ratings.")
_SEED = flags.DEFINE_integer("seed", 0, "Decides the split and the fits.", lower_bound=0)
_LISTS = flags.DEFINE_bool("lists", False, "Compare lists of items, and not predicted ratings.")
_ALS = list(itertools.product((16, 32, 64), ({}, {"regularization": 30, "alpha": 3})))
_TEST_SHARE = 0.2
_COMMAND = Path(__file__).parents[1] / "factorize.py"


def _ours(source: str, *more: str) -> tuple[dict[str, Any], float, Any]:
    with tempfile.TemporaryDirectory() as folder:
        given = [f"--data={source}", f"--test_share={_TEST_SHARE}", f"--seed={_SEED.value}"]
        started = time.perf_counter()
        done = subprocess.run(
            [sys.executable, _COMMAND, *given, *more, f"--out={folder}/model"],
            env=os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/compiled"},
            capture_output=True,
            text=True,
        )
        seconds = time.perf_counter() - started
        if done.returncode:
            raise InputError(done.stderr)
        summary = json.loads(Path(folder, "model", "summary.json").read_text())
        return summary, seconds, load_model(f"{folder}/model")


def _triples(data: RatingData) -> list[tuple]:
    return list(zip(data.users.tolist(), data.items.tolist(), data.ratings.tolist(), strict=True))


def _surprise(training: RatingData, test: RatingData) -> tuple[list[float], float]:
    import pandas as pd
    import surprise

    reader = surprise.Reader(rating_scale=(training.ratings.min(), training.ratings.max()))
    dataset = surprise.Dataset.load_from_df(pd.DataFrame(_triples(training)), reader)
    trainset, started = dataset.build_full_trainset(), time.perf_counter()
    model = surprise.SVD(random_state=_SEED.value).fit(trainset)
    seconds = time.perf_counter() - started
    return [model.predict(user, item).est for user, item, _ in _triples(test)], seconds


def _cornac(training: RatingData, test: RatingData) -> tuple[list[float], float]:
    import cornac

    dataset, started = cornac.data.Dataset.from_uir(_triples(training)), time.perf_counter()
    model = cornac.models.MF(seed=_SEED.value).fit(dataset)
    seconds = time.perf_counter() - started
    # An unknown id gets a row of zeros, which leaves the mean and the other's bias, as ours does.
    users = np.array([dataset.uid_map.get(user, -1) for user in test.users.tolist()])
    items = np.array([dataset.iid_map.get(item, -1) for item in test.items.tolist()])
    tables = model.u_factors, model.i_factors, model.u_biases, model.i_biases
    p, q, b_u, b_i = (np.concatenate([table, 0 * table[:1]]) for table in tables)
    predicted = model.global_mean + b_u[users] + b_i[items] + np.sum(p[users] * q[items], axis=1)
    return predicted.clip(dataset.min_rating, dataset.max_rating).tolist(), seconds


def _implicit(
    training: RatingData, test: RatingData, factors: int, settings: dict
) -> tuple[float, float, float]:
    """Recall, and the seconds to fit and to list."""
    import scipy.sparse
    import threadpoolctl
    from implicit.als import AlternatingLeastSquares

    shape = len(training.user_vocabulary), len(training.item_vocabulary)
    liked_from, pairs = lists.lowest_liked(training.ratings), (training.users, training.items)
    rated = scipy.sparse.csr_matrix((np.ones(len(training), np.float32), pairs), shape)
    liked = scipy.sparse.csr_matrix((np.float32(training.ratings >= liked_from), pairs), shape)
    liked.eliminate_zeros()
    with threadpoolctl.threadpool_limits(1, "blas"):  # As implicit asks, since it has its own.
        started, model = (
            time.perf_counter(),
            AlternatingLeastSquares(factors, **settings, random_state=0),
        )
        model.fit(liked, show_progress=False)
        fitted = time.perf_counter()
        best = model.recommend(np.arange(shape[0]), rated, N=10)[0]
        listing = time.perf_counter() - fitted
    good = test.ratings >= liked_from
    wanted = lists.Histories.of(test.users[good], test.items[good], good[good], shape[0])
    users = np.flatnonzero(wanted.lengths)
    recall = lists.shares_found(best[users], wanted.take(users)).sum(axis=1).mean()
    return recall, fitted - started, listing


def _compare_lists() -> None:
    names = ["most rated", "by rating", "factorize", "implicit"]
    names += "without, s", "with, s", "implicit, s", "lists, s", "implicit, s"
    print(f"{'':16}", *(f"{name:>11}" for name in names))
    for source in _DATA.value:
        training, test = load_ratings(source).split(_TEST_SHARE, _SEED.value)
        (plain, without, _), (ranked, seconds, model) = _ours(source, "--noranking"), _ours(source)
        started = time.perf_counter()
        model.recommend_many(k=10)
        listing = time.perf_counter() - started
        recall, *theirs = max(_implicit(training, test, *tried) for tried in _ALS)
        recalls = (
            ranked["test"]["most_rated_recall"],
            plain["test"]["recall"],
            ranked["test"]["recall"],
        )
        cells = [f"{one:11.3f}" for one in (*recalls, recall)]
        cells += [f"{one:11.2f}" for one in (without, seconds, theirs[0], listing, theirs[1])]
        print(f"{training.name:16}", *cells, flush=True)


def _compare() -> None:
    names = "mean", "biases", "factorize", "seconds", "Surprise", "seconds", "Cornac", "seconds"
    print(f"{'':16}", *(f"{name:>9}" for name in names), " penalty  epochs")
    for source in _DATA.value:
        training, test = load_ratings(source).split(_TEST_SHARE, _SEED.value)
        summary, seconds, _ = _ours(source, "--noranking")
        cells = [f"{summary['test'][name]:9.4f}" for name in ("mean_rmse", "biases_rmse", "rmse")]
        cells.append(f"{seconds:9.1f}")
        for peer in (_surprise, _cornac):
            predicted, seconds = peer(training, test)
            cells.append(f"{np.sqrt(np.mean((predicted - test.ratings) ** 2)):9.4f} {seconds:9.1f}")
        chosen = f"{summary['settings']['regularization']:8g}{summary['best_epoch']:8}"
        print(f"{training.name:16}", *cells, chosen, flush=True)


if __name__ == "__main__":
    run(lambda: _compare_lists() if _LISTS.value else _compare())
