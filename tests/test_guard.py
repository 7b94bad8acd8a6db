"""No command harms its input, or replaces a user's file unasked."""

import io
import os

import matplotlib.figure
import pytest

import recsys_jax as rj

ORDERS = "order,sku,country\n1,a,UK\n1,b,UK\n2,a,DE\n2,c,DE\n"


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    """A working folder with `data/orders.csv`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RECSYS_JAX_CACHE", str(tmp_path / "cache"))
    (tmp_path / "data").mkdir()
    (tmp_path / "data/orders.csv").write_text(ORDERS)
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "flags",
    [
        "--data=data/results.csv --out=data",
        "--data=data/results.csv --out=link",
        "--data=hard.csv --out=data",
        "--data=data --out=data",
        "--data=data --out=link/new/run",
        "--data=.",
        "--data=data --export=data/../data/new.csv",
        "--data=link/orders.csv --export=data/orders.csv",
        "--data=links --export=data/orders.csv",
    ],
)
def test_the_input_is_never_written_to(cli, shop, flags):
    (shop / "data/results.csv").write_text(ORDERS)
    (shop / "hard.csv").hardlink_to(shop / "data/results.csv")
    (shop / "link").symlink_to("data")
    (shop / "links").mkdir()
    (shop / "links/a.csv").symlink_to(shop / "data/orders.csv")
    before = contents(shop)
    status, _, error = cli("describe", *flags.split(), "--overwrite")
    assert status == 2 and "would write into the data" in error
    assert contents(shop) == before


def test_results_may_lie_beside_the_input(cli, shop):
    assert cli("describe", "--data=data/orders.csv", "--out=data")[0] == 0
    assert (shop / "data/orders.csv").read_text() == ORDERS


def export(market, **options):
    rj.describe(rj.DescribeConfig(market=market, export="out.csv"), "data/orders.csv", **options)


def test_an_export_replaces_only_an_export(shop):
    export("UK")
    export("DE")
    assert "DE" in (shop / "out.csv").read_text()
    for theirs in ("notes", "session_id,item_id,market\n7,x,SE\n7,y,SE\n"):
        (shop / "out.csv").write_text(theirs)
        with pytest.raises(rj.InputError, match="--overwrite"):
            export("UK")
        assert (shop / "out.csv").read_text() == theirs
    export("UK", overwrite=True)


def test_an_export_is_known_without_the_cache_by_its_content(shop, monkeypatch):
    export("UK", out="run")
    monkeypatch.setenv("RECSYS_JAX_CACHE", os.devnull)
    export("UK")
    with pytest.raises(rj.InputError, match="--overwrite"):
        export("DE")


def test_a_figure_replaces_only_a_figure_of_ours(cli, shop):
    describe = ("describe", "--data=data/orders.csv", "--out=run")
    figure, plain = shop / "run/popularity.png", io.BytesIO()
    matplotlib.figure.Figure((1, 1)).savefig(plain)
    figure.parent.mkdir()
    figure.write_bytes(plain.getvalue())
    for _ in range(2):
        status, _, error = cli(*describe)
        assert (status, figure.read_bytes()) == (2, plain.getvalue()) and "--overwrite" in error
    assert cli(*describe, "--overwrite")[0] == 0
    figure.write_bytes(plain.getvalue())  # as version 0.1 saved it, and listed in the report
    assert cli("report", "--out=run")[0] == 0
    figure.write_text("a photo")
    assert cli("report", "--out=run")[0] == cli(*describe, "--market=UK")[0] == 2
    assert figure.read_text() == "a photo"
