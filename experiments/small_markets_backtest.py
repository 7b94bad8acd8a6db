"""Whether the advice that `transfer` gives a market too small to validate beats its own data.

    python experiments/small_markets_backtest.py --data=FILE --markets=Germany,France

Each market is cut down to a few sessions. The advised model and one on those sessions alone are
then trained, and scored on the sessions that were cut away.
"""

import warnings
from collections.abc import Sequence

import numpy as np
from absl import app, flags

import recsys_jax as rj
from recsys_jax import devices
from recsys_jax.datasets.session_data import SessionData

DATA = flags.DEFINE_string("data", None, "Sessions of several markets.", required=True)
MARKETS = flags.DEFINE_list("markets", None, "Those to cut down, one at a time.", required=True)
SIZES = flags.DEFINE_list("sizes", ["30", "100"], "The sessions that a market is left with.")
MODEL = flags.DEFINE_string("model", "counts", "The model to train.")
REPEATS = flags.DEFINE_integer("repeats", 1, "Random cuts of each market at each size.")
MOST_SCORED = 1000


def accuracy(model: rj.NextItemModel, sessions: Sequence[np.ndarray]) -> float:
    carts = [session[:end] for session in sessions for end in range(1, len(session))]
    targets = np.concatenate([session[1:] for session in sessions])
    found = model.recommend_many(carts)
    right = found["item"].to_numpy() == targets[found["cart"].to_numpy()]
    return float(right.sum() / len(targets))


def one_case(data: SessionData, market: str, size: int, repeat: int) -> tuple[str, float, float]:
    """The advice, the accuracy on the market's own sessions, and that of following the advice."""
    cut_away = np.random.default_rng([size, repeat]).permutation(data.sessions_in(market))[size:]
    small = data.take(np.setdiff1d(np.arange(len(data.sessions)), cut_away))
    ids = data.item_ids
    scored = [ids[session] for session in data.sessions.take(cut_away[:MOST_SCORED])]
    config = rj.TransferConfig(target=(market,), models=(MODEL.value,))
    (advice,) = rj.transfer(config, small).summary["advice"]
    found = []
    for strategy in ("own", advice["strategy"]):
        wanted = rj.TrainConfig(
            target=market, sources=advice["sources"], strategy=strategy, model=MODEL.value
        )
        found.append(accuracy(rj.train(wanted, small).model, scored))
    return " ".join([advice["strategy"], *advice["sources"]]), found[0], found[1]


def main(_: Sequence[str]) -> None:
    devices.configure_process()
    warnings.simplefilter("ignore", rj.UnknownItemsWarning)
    data = rj.load_sessions(DATA.value)
    for size in map(int, SIZES.value):
        gains = []
        for market in MARKETS.value:
            for repeat in range(REPEATS.value):
                advice, own, advised = one_case(data, market, size, repeat)
                print(f"{market}, {size} sessions: own {own:.3f}, {advice} {advised:.3f}")
                gains.append(advised - own)
        better, worse = (np.count_nonzero(sign * np.array(gains) > 0) for sign in (1, -1))
        print(
            f"With {size} sessions, the advice is better in {better} of {len(gains)} cases and "
            f"worse in {worse}. It gains {np.mean(gains):+.3f}, and {min(gains):+.3f} at worst."
        )


if __name__ == "__main__":
    app.run(main)
