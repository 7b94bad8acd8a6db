"""Files of ratings that would give a wrong model if they were taken as they stand."""

import re

import numpy as np
import pandas as pd
import pytest

from recsys_jax.errors import InputError
from recsys_jax.readers.loading import load, load_ratings

RNG = np.random.default_rng(0)
PAIRS = RNG.permutation(40 * 30)[:400]
FRAME = pd.DataFrame({0: PAIRS // 30, 1: PAIRS % 30, 2: RNG.integers(1, 6, 400)})
CLEAN = [(str(user), str(item), rating) for user, item, rating in FRAME.values.tolist()]


def flags_in(text):
    return dict(re.findall(r"--(\w+)='?([^ ']*[^ ',.])", str(text)))


@pytest.mark.parametrize("separator", [",", "\t", ";"])
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("index", [None, range(400), range(1, 401), RNG.permutation(900)[:400]])
@pytest.mark.parametrize("timed", [True, False])
def test_row_numbers_and_a_counting_header_are_no_ratings(ratings, separator, header, index, timed):
    frame = FRAME.join(pd.Series(10**9 + PAIRS, name=3)) if timed else FRAME
    frame = frame if index is None else frame.set_axis(index)
    assert ratings(frame.to_csv(sep=separator, header=header, index=index is not None)) == CLEAN


def test_counted_columns_in_other_formats(ratings, tmp_path):
    FRAME.to_excel(tmp_path / "a.xlsx")
    FRAME.to_excel(tmp_path / "b.xlsx", header=False, index=False)
    assert ratings(FRAME) == ratings(tmp_path / "a.xlsx") == ratings(tmp_path / "b.xlsx") == CLEAN
    worded = FRAME.assign(u="u" + FRAME[0].astype(str), i="f" + FRAME[1].astype(str))
    assert len(ratings(worded[["u", "i", 2]].to_csv(header=[0, 1, 2], index=False))) == 400


def test_user_zero_may_give_item_one_a_two(ratings):
    assert ratings("0,1,2\n0,4,5\n1,0,3\n")[0] == ("0", "1", 2)


def test_users_who_rate_once_are_no_row_numbers(ratings):
    text = "".join(f"{n},{n % 37},{n % 5 + 1},{n % 13 + 1}\n" for n in range(7, 900, 9))
    assert ratings(text)[1] == ("16", "16", 2)


def test_matrix_market(ratings):
    body = FRAME.to_csv(sep=" ", header=False, index=False)
    assert ratings(f"%%MatrixMarket matrix coordinate real general\n%\n40 30 400\n{body}") == CLEAN
    with pytest.raises(InputError, match="dense"):
        ratings("%%MatrixMarket matrix array real general\n2 2\n1\n2\n3\n4\n")


@pytest.mark.parametrize("missing", ["0", "", "NaN", "99"])
@pytest.mark.parametrize(("header", "index"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("kind", [None, "ratings"])
def test_a_matrix_is_refused(write, missing, header, index, kind):
    matrix = FRAME.pivot(index=0, columns=1, values=2)
    with pytest.raises(InputError, match="matrix"):
        load(write(matrix.to_csv(na_rep=missing, header=header, index=index)), kind=kind)


def test_a_matrix_of_named_items_is_refused():
    matrix = FRAME.pivot(index=0, columns=1, values=2).add_prefix("item").rename_axis("user")
    with pytest.raises(InputError, match="matrix"):
        load_ratings(matrix)


@pytest.mark.parametrize("header", [True, False])
def test_columns_taken_by_place_are_named_with_the_way_to_swap_them(ratings, write, header):
    path = write(FRAME[[1, 0, 2]].to_csv(header=header and [0, 1, 2], index=False))
    data, account = load(path)
    assert f"'{CLEAN[0][1]}'" in data.warnings[0] and "header" not in account.rules["user"]
    assert ratings(path, **flags_in(data.warnings[0])) == CLEAN


@pytest.mark.parametrize("time", [10**9, "2024-03-01"])
@pytest.mark.parametrize("kind", [None, "ratings"])
def test_the_hint_for_a_later_column_of_ratings_works(ratings, write, time, kind):
    path = write(FRAME.assign(t=time)[[0, 1, "t", 2]].to_csv(sep="\t", header=False, index=False))
    with pytest.raises(InputError) as refusal:
        load(path, kind=kind)
    hint = re.search(r"--user_column=\d.*?\.", str(refusal.value))[0]
    assert ratings(path, **flags_in(hint)) == CLEAN


def table_of(values):
    return {"user": range(len(values)), "item": [7] * len(values), "rating": values}


STARS = [1, 2, 3, 3, 4, 4, 5] * 40


@pytest.mark.parametrize(
    ("scale", "strays"),
    [
        (STARS, [99] * 20),
        (STARS, [-1] * 60),
        (STARS, [55]),
        (STARS, [10]),
        (STARS, [-99, 55, 99]),
        (STARS, [999] * 500),
        ([*range(11)] * 9, [-1] * 9),
        ([0, 1] * 50, [99] * 3),
        (np.arange(0.5, 5.1, 0.5).tolist() * 9, [45]),
        (RNG.uniform(-10, 10, 500).round(2).tolist(), [99] * 200),
        ([*range(-10, 11)] * 9, [-999]),
        ([*range(0, 101, 10)] * 9, [255] * 4),
    ],
)
def test_a_value_that_would_set_the_scale_stops(ratings, scale, strays):
    with pytest.raises(InputError, match=f"rating is {min(strays)}") as refusal:
        ratings(table := table_of(scale + strays))
    cures = {name: value.split(",") for name, value in flags_in(refusal.value).items()}
    assert len(ratings(table, keep=cures["keep"])) == len(scale)
    kept = ratings(table, rating_scale=map(float, cures["rating_scale"]))
    assert len(kept) == len(scale + strays)


@pytest.mark.parametrize(
    "values",
    [
        [4, 5] * 200 + [1],
        [3, 4, 5] * 200 + [1],
        [0, 1] * 50,
        [-1, 1] * 50,
        [-1, 0, 1] * 50,
        [-2, -1, 0, 1, 2, 3] * 20,
        [*range(-10, 11)] * 9,
        [3] * 20,
        [1, 5] * 20,
        [1, 3, 10] * 20,
        [*range(1, 11)] * 30 + [0],
        [0] * 500 + [*range(5, 11)] * 30,
        RNG.normal(size=500),
        *(RNG.zipf(power, size) % 10**7 for power in (1.5, 2, 3) for size in (60, 600, 6000)),
        *(RNG.lognormal(mean, 1.5, 900).round() + 1 for mean in (0, 2, 5)),
    ],
)
def test_an_ordinary_scale_and_counts_of_plays_pass(values):
    assert load_ratings(table_of(values)).warnings == ()


@pytest.mark.parametrize("times", [(30, 10**9, 20), ("9/1/2024", "13/1/2024", "10/1/2024")])
def test_the_latest_rating_of_a_pair_is_kept(ratings, times):
    table = {"user": list("abaa"), "item": [1, 1, 1, 1], "rating": [1, 2, 3, 4]}
    assert ratings(table) == [("b", "1", 2), ("a", "1", 4)]
    table["timestamp"] = [times[0], times[0], *times[1:]]
    assert ratings(table) == [("b", "1", 2), ("a", "1", 3)]
    assert "2 of 4 ratings were dropped" in load_ratings(table).warnings[0]


def test_the_time_of_a_file_without_a_header_counts_too(ratings):
    assert ratings("a,1,5,1500000009\nb,1,2,1500000000\na,1,3,1500000001\n")[0] == ("a", "1", 5)


@pytest.mark.parametrize(
    "names",
    [
        ("train.csv", "test.csv"),
        ("u1.base", "u1.test"),
        ("train/ratings.csv", "test/ratings.csv"),
        ("booksTrain.tsv", "booksValid.tsv"),
    ],
)
def test_a_folder_with_test_data_is_refused(write, tmp_path, names):
    for name in names:
        write("user,item,rating\n1,2,3\n", f"folder/{name}")
    with pytest.raises(InputError, match="--test_data"):
        load_ratings(tmp_path / "folder")


def test_parts_may_all_be_called_test(write, tmp_path):
    for n, name in enumerate(["test_1.csv", "test_2.csv", "test_latest.csv"]):
        write(f"user,item,rating\n{n},2,3\n", f"folder/{name}")
    assert len(load_ratings(tmp_path / "folder")) == 3


def test_users_and_items_alone_count_as_ones(ratings):
    ones = [(user, item, 1) for user, item, _ in CLEAN]
    for header in (["user", "item"], [0, 1], False):
        assert ratings(FRAME[[0, 1]].to_csv(header=header, index=False)) == ones
    plays = FRAME.set_axis(["user", "item", "plays"], axis=1)
    with pytest.raises(InputError, match="--rating_column=none"):
        ratings(plays)
    assert ratings(plays, rating_column="none") == ones
