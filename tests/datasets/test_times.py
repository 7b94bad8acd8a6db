import datetime

import numpy as np
import pytest

from recsys_jax.errors import InputError
from recsys_jax.readers.formats.table import DataFile

MOMENT = datetime.datetime(2024, 3, 14, 15, 4, tzinfo=datetime.UTC).timestamp()


def with_times(*times):
    rows = (f'1,{item},"{time}"\n' for item, time in zip("abcdef", times, strict=False))
    return "session,item,time\n" + "".join(rows)


@pytest.mark.parametrize(
    ("later", "earlier"),
    [
        ("1710428641", "1710428640"),
        ("1710428640,5", "1710428640,0"),
        ("1710428640001", "1710428640000"),
        ("1710428640000001", "1710428640000000"),
        ("1710428640001000000", "1710428640000000000"),
        ("20240314150401", "20240314150400"),
        ("45365.7", "45365.627777778"),
        ("2024-03-14 15:04:01", "2024-03-14 15:04"),
        ("2024-03-14T15:04:00.001Z", "2024-03-14T16:04:00+01:00"),
        ("2024-03-14 15:04:00.123456789", "2024-03-14 09:34:00 -0530"),
        ("2024/3/15", "2024-03-14 15:04:00 UTC"),
        ("01/04/2024 9:00", "14/03/2024 15:04"),
        ("3/15/24 12:04 AM", "3/14/24 3:04:00 PM"),
        ("01.04.2024 09:00", "14.03.2024 15:04"),
        ("April 1, 2024", "Mar 14, 2024, 3:04 pm"),
        ("1-Apr-24", "Thu, 14 Mar 2024 15:04:00 GMT"),
    ],
)
def test_written_times(read, items, later, earlier):
    assert items(with_times(later, earlier)) == [["b", "a"]]
    assert read(with_times(later, earlier)).times.tolist() == [MOMENT]


def test_ties_stay_in_file_order(items):
    times = (10**9 + 1, 10**9, 10**9 + 1, 10**9, 999_999_999)
    assert items(with_times(*times)) == [list("ebdac")]


def test_many_interleaved_sessions_against_a_plain_sort(items):
    rng = np.random.default_rng(0)
    rows = list(zip(rng.integers(3000, size=40_000), rng.integers(9, size=40_000), strict=True))
    expected = {}
    for item, (session, _) in sorted(enumerate(rows), key=lambda one: one[1]):
        expected.setdefault(session, []).append(str(item))
    text = "session,time,item\n" + "".join(f"{s},{t},{i}\n" for i, (s, t) in enumerate(rows))
    assert items(text) == [one for one in expected.values() if len(one) > 1]


def test_ambiguous_dates_need_the_flag_where_the_order_depends_on_it(items):
    text = with_times("03/04/2024", "04/03/2024")
    with pytest.raises(InputError, match="--date_order=day_first"):
        items(text)
    assert items(text, date_order="day_first") == [["b", "a"]]
    assert items(text, date_order="month_first") == [["a", "b"]]


def test_otherwise_they_order_the_items_but_date_no_session(read, items):
    text = with_times("03/04/2024 10:00", "03/04/2024 9:00")
    assert items(text) == [["b", "a"]]
    assert read(text).times is None
    assert "--date_order" in read(text).warnings[0]


def test_one_late_date_settles_all_before_it(items, monkeypatch):
    blocks = DataFile.blocks
    monkeypatch.setattr(DataFile, "blocks", lambda file, size=1: blocks(file, size))
    assert items(with_times("03/04/2024", "04/03/2024", "13/04/2024")) == [list("bac")]
    assert items(with_times("03/04/2024", "04/03/2024", "04/13/2024")) == [list("abc")]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (("13/04/2024", "04/13/2024"), "line 3.*another order"),
        (("2024-01-01", "2024-02-30"), "line 3.*--time_column=none"),
        (("1700000000", "soon"), "line 3"),
        (("2024-01-01", "17"), "line 3"),
    ],
)
def test_bad_times_name_their_line(read, times, message):
    with pytest.raises(InputError, match=message):
        read(with_times(*times))


def test_a_date_column_and_a_clock_column_are_one_time(read, items):
    text = "order,item,Date,Time\n1,a,2024-03-15,9:00\n1,b,2024-03-14,15:04\n1,c,2024-03-14,16:00\n"
    assert items(text) == [list("bca")]
    assert read(text).times.tolist() == [MOMENT]


def test_a_clock_alone_gives_an_order_but_no_date(read, items):
    assert items(with_times("10:00", "9:30")) == [["b", "a"]]
    assert read(with_times("10:00", "9:30")).times is None


def test_missing_times_are_warned_of(read):
    data = read(with_times("NULL", "") + "2,a,2024-03-14 15:04\n2,b,\n")
    np.testing.assert_array_equal(data.times, [np.nan, MOMENT])
    assert "1 of 2 sessions have no time" in data.warnings[0]
    data = read(with_times("", ""))
    assert data.times is None and "file order" in data.warnings[0]
