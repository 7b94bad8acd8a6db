import numpy as np
import pytest

from recsys_jax import TransferConfig, api
from recsys_jax.readers.read_options import ReadOptions
from recsys_jax.studies.markets.transfer import STUDY

POOLING = {"models": "markov_last", "strategies": "pooled", "fractions": 1, "centroid": False}
DATA = {
    "online_retail.parquet": ["all"],
    "eshop_clothing.csv.gz": ["all"],
    "amazon_m2.parquet": ["ES", "FR", "IT"],
}


def pooled(folder, name, **settings):
    config = TransferConfig(validation_share=0.25, **POOLING, **settings)
    return api.execute(STUDY, config, [folder / "sessions" / name], ReadOptions(), None).summary


def test_pooling_all_markets_lifts_germany(real_data):
    gains = pooled(real_data, "online_retail.parquet", target="Germany", repeats=3)["gains"]
    (gain,) = [gain for gain in gains if gain["source"] == "all"]
    assert (gain["own_accuracy"], gain["accuracy"]) == pytest.approx((0.15, 0.24), abs=0.03)


def test_the_first_ranked_source_gives_nearly_the_best_gain(real_data):
    shares = []
    for name, markets in DATA.items():
        summary = pooled(real_data, name, target=markets, sources=markets)
        for target, ranking in summary["rankings"].items():
            gains = {g["source"]: g for g in summary["gains"] if g["target"] == target}
            best = max((gains[source] for source in ranking), key=lambda gain: gain["gain"])
            if best["verdict"] == "helps":
                shares.append(gains[ranking[0]]["gain"] / best["gain"])
    assert len(shares) >= 12 and np.mean(shares) >= 0.9
