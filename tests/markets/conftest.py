import numpy as np
import pytest

from recsys_jax.datasets.session_data import SessionData
from recsys_jax.datasets.sessions import Sessions
from recsys_jax.datasets.vocabulary import Vocabulary


def _walks(count, step, seed, first_item=0, items=40, length=8):
    """Each item is followed by the one `step` further on, or in 3 of 10 cases by any."""
    rng = np.random.default_rng(seed)
    walk = rng.integers(items, size=(count, length))
    for position in range(1, length):
        follows = rng.random(count) < 0.7
        walk[follows, position] = (walk[follows, position - 1] + step) % items
    return (walk + first_item).tolist()


def _data_of(markets):
    sessions = Sessions.from_lists([session for some in markets.values() for session in some])
    sizes = [len(some) for some in markets.values()]
    return SessionData(
        name="made up",
        sessions=sessions,
        vocabulary=Vocabulary.of(f"item{7 * n % 101:03d}" for n in range(sessions.items.max() + 1)),
        markets=tuple(markets),
        market_of=np.repeat(np.arange(len(markets), dtype=np.int32), sizes),
    )


@pytest.fixture(scope="session")
def walks():
    return _walks


@pytest.fixture(scope="session")
def data_of():
    """From each market's sessions, as lists of item numbers up to 100."""
    return _data_of


@pytest.fixture(scope="session")
def neighbours():
    """`twin` and `small twin` buy as `home` does. `loud` is the largest, and its habits differ."""
    return {
        "home": _walks(100, 1, 0),
        "loud": _walks(3000, 7, 1),
        "small twin": _walks(10, 1, 2),
        "twin": _walks(400, 1, 3),
    }


@pytest.fixture
def csv_of(tmp_path):
    def write(markets):
        rows = [
            f"{market}{number},item{item},{market}\n"
            for market, sessions in markets.items()
            for number, session in enumerate(sessions)
            for item in session
        ]
        path = tmp_path / "orders.csv"
        path.write_text("session_id,item_id,market\n" + "".join(rows))
        return path

    return write
