import csv
import functools
import json

import jax
import numpy as np
import pyarrow as pa
import pytest
from made_up_sessions import ITEMS, SMALL, counting_sessions

import recsys_jax as rj
from recsys_jax.nextitem.models import MODELS


def name(item):
    return {0: "007", 1: "7", 2: "a,b"}.get(item, f"i{item}")


@functools.cache
def trained(model):
    sessions = counting_sessions(0, 400)
    table = pa.table(
        {"order_id": sessions.session_of_events(), "sku": list(map(name, sessions.items))}
    )
    if MODELS[model].uses_customers:
        table = table.append_column("customer_id", [sessions.session_of_events() % 50])
        table = table.append_column("time", table["order_id"])
    return rj.train(rj.TrainConfig(model=model, epochs=3, learning_rate=0.03, **SMALL), table).model


@pytest.fixture
def folder(tmp_path):
    trained("markov_last").save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("model", MODELS)
def test_a_saved_model_gives_the_same_scores(model, tmp_path):
    trained(model).save(tmp_path)
    for cart in (["007"], ["i9", "i12", "i15"]):
        assert rj.load_model(tmp_path).recommend(cart, 6) == trained(model).recommend(cart, 6)


@pytest.mark.parametrize("model", MODELS)
def test_carts_of_any_length_compile_nothing_and_can_be_left_out(model, caplog):
    trained(model).recommend(["7"], 6)
    with jax.log_compiles():
        for length in (1, 2, 17, 63, 64, 500):
            cart = [name(item % 30) for item in range(length)]
            items = trained(model).recommend(cart, 6, exclude_cart=True)["item"].to_pylist()
            assert len(set(items) - set(cart)) == 6
    assert "Compiling" not in caplog.text


def test_a_list_is_as_long_as_the_items_left():
    everything = [name(item) for item in range(ITEMS)]
    lengths = [len(trained("markov").recommend(everything[:n], 99, True)) for n in (1, 39, 40)]
    assert lengths == [39, 1, 0]


def test_the_command_prints_csv_and_keeps_ids_as_text(cli, folder):
    for cart, expected in (("007", "i3"), ("7", "i4"), ('7, "a,b"', "i5")):
        status, out, errors = cli("recommend", f"--model_dir={folder}", f"--items={cart}", "--k=2")
        header, first, _ = out.splitlines()
        assert (status, header, errors) == (0, "rank,item,score", "")
        assert first.startswith(f"1,{expected},0.")


def test_unknown_items_are_named_and_with_none_known_popular_ones_are_given(folder):
    model = rj.load_model(folder)
    with pytest.warns(rj.UnknownItemsWarning, match="'07'"):
        assert model.recommend(["7", "07"]) == model.recommend(["7"])
    with pytest.warns(rj.UnknownItemsWarning, match="most popular"):
        fallback = model.recommend(["nothing"])
    expected = trained("popularity").recommend(["7"])
    assert fallback["item"] == expected["item"]
    np.testing.assert_allclose(fallback["score"], expected["score"])


def test_a_file_of_carts_as_a_spreadsheet_saves_it(cli, folder, tmp_path):
    (tmp_path / "carts.csv").write_bytes(b"\xef\xbb\xbf007,,\r\n,,\r\nnew, 7 ,\r\n")
    status, out, errors = cli(
        "recommend", f"--model_dir={folder}", f"--carts={tmp_path}/carts.csv", "--k=1"
    )
    assert [line.split(",")[:3] for line in out.splitlines()] == [
        ["cart", "rank", "item"],
        ["1", "1", "i3"],
        ["3", "1", "i4"],
    ]
    assert (status, errors) == (0, "Warning: Line 3: Unknown items were skipped: 'new'.\n")


def _edit(folder, **changes):
    manifest = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(manifest | changes))


def _cut(path):
    path.write_bytes(path.read_bytes()[:200])


def _flip(path, at):
    damaged = bytearray(path.read_bytes())
    damaged[at] ^= 0xFF
    path.write_bytes(damaged)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: _edit(folder, format_version=99), "newer recsys-jax"),
        (lambda folder: _edit(folder, vocabularies={"items": ["x"]}), "checksum"),
        (lambda folder: _cut(folder / "model.json"), "damaged"),
        (lambda folder: _cut(folder / "model.npz"), "damaged"),
        (lambda folder: _flip(folder / "model.npz", 400), "damaged"),
        (lambda folder: (folder / "model.npz").unlink(), "missing"),
        (lambda folder: (folder / "model.json").unlink(), "holds no saved model"),
    ],
)
def test_a_damaged_or_newer_model_gets_a_clear_error(cli, folder, damage, message):
    damage(folder)
    status, _, errors = cli("recommend", f"--model_dir={folder}", "--items=7")
    assert (status, message in errors) == (2, True)


def test_no_damaged_byte_gives_another_model_or_another_error(folder):
    expected = rj.load_model(folder).recommend(["7"])
    size = (folder / "model.npz").stat().st_size
    for at in [*range(140), *range(size - 200, size)]:
        _flip(folder / "model.npz", at)
        try:
            assert rj.load_model(folder).recommend(["7"]) == expected
        except rj.InputError as error:
            assert "damaged" in str(error)
        _flip(folder / "model.npz", at)


@pytest.mark.parametrize(
    "flags", [[], ["--user=1"], ["--items=7", "--user=1"], ["--carts=none.txt"]]
)
def test_the_wrong_question_is_refused(cli, folder, flags):
    assert cli("recommend", f"--model_dir={folder}", *flags)[:2] == (2, "")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("cart_id,item_id\nz,i9\na,007\nz,i12\n", "za"),
        ("Carts\nsku;basket;line no\ni12;z;2\n007;a;1\ni9;z;1\n", "za"),
        ('[{"cart": "z", "items": ["i9", "i12"]}, {"cart": "a", "items": ["007"]}]', "za"),
        ("Item 1,Item 2\ni9,i12\n007,\n", "12"),
        ("i9;i12\n007\n", "12"),
        ("basket,product,i9,i12\n007\n", "12"),
    ],
)
def test_carts_in_any_form_get_the_same_items(cli, folder, tmp_path, text, names):
    (tmp_path / "carts").write_text(text)
    status, printed, _ = cli("recommend", f"--model_dir={folder}", f"--carts={tmp_path}/carts")
    expected = [
        [cart_name, item]
        for cart_name, cart in zip(names, (["i9", "i12"], ["007"]), strict=True)
        for item in trained("markov_last").recommend(cart)["item"].to_pylist()
    ]
    assert status == 0
    assert [row[::2] for row in csv.reader(printed.splitlines()[1:])] == expected


def test_warnings_on_many_carts_are_capped(cli, folder, tmp_path):
    (tmp_path / "carts").write_text("7,new\n" * 30)
    _, _, warned = cli("recommend", f"--model_dir={folder}", f"--carts={tmp_path}/carts")
    assert len(warned.splitlines()) == 11 and "20 more carts" in warned


def test_saving_replaces_a_model_but_no_other_file(folder, tmp_path):
    trained("markov_last").save(folder)
    for name in ("model.json", "model.npz"):
        theirs = tmp_path / f"with {name}" / name
        theirs.parent.mkdir()
        theirs.write_text('{"format_version": 1}')
        with pytest.raises(ValueError, match="overwrite=True"):
            trained("markov_last").save(theirs.parent)
        assert [path.read_text() for path in theirs.parent.iterdir()] == ['{"format_version": 1}']
        trained("markov_last").save(theirs.parent, overwrite=True)
        rj.load_model(theirs.parent)


def test_an_open_quote_in_a_file_of_carts_names_its_line(cli, folder, tmp_path):
    (tmp_path / "carts.csv").write_text('7\n7,"i5\ni6\n')
    status, _, errors = cli("recommend", f"--model_dir={folder}", f"--carts={tmp_path}/carts.csv")
    assert (status, "Line 2" in errors) == (2, True)


def test_a_model_outlives_a_retraining_that_fails(tmp_path, monkeypatch):
    rj.train(rj.TrainConfig(model="markov_last", scale=0.002), out=tmp_path)
    before = (tmp_path / "model.json").read_text()
    monkeypatch.setattr("recsys_jax.nextitem.models.baselines.walk_visits", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        rj.train(rj.TrainConfig(model="markov", scale=0.002), out=tmp_path, overwrite=True)
    assert (tmp_path / "model.json").read_text() == before
