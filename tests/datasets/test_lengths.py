"""How long and how short a session may be."""

import pyarrow as pa
import pytest

import recsys_jax as rj
from recsys_jax.errors import InputError
from recsys_jax.readers.loading import load_whole_sessions

TABLE = pa.table({"session_id": [1] * 100 + [2] + [3] * 3, "item_id": list(range(104))})


@pytest.mark.parametrize(("limit", "lengths"), [(2, [2, 2]), (64, [64, 3]), (500, [100, 3])])
def test_max_length_keeps_the_first_items(limit, lengths):
    data = rj.load_sessions(TABLE, rj.ReadOptions(max_length=limit))
    assert data.sessions.lengths.tolist() == lengths
    assert data.vocabulary.decode(data.sessions[0]) == list(map(str, range(lengths[0])))


def test_whole_sessions_lose_nothing_and_can_be_cut_later():
    whole = load_whole_sessions(TABLE, rj.ReadOptions(max_length=2)).sessions
    assert whole.lengths.tolist() == [100, 1, 3]
    assert whole.first(2).items.tolist() == [0, 1, 100, 101, 102]


def test_a_session_needs_room_for_a_target():
    with pytest.raises(InputError, match="--max_length must be at least 2"):
        rj.ReadOptions(max_length=1)


def test_max_length_cuts_simulated_sessions_too():
    described = rj.describe(
        rj.DescribeConfig(market="sweden"), reading=rj.ReadOptions(max_length=3)
    )
    assert described.results["max_length"].to_pylist() == [3]
