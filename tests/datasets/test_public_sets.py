"""The public sets, with every address pointed at a local server."""

import dataclasses
import hashlib
import http.server
import io
import shutil
import threading
import zipfile

import openpyxl
import py7zr
import pytest
import requests

from recsys_jax.datasets import public_sets
from recsys_jax.errors import InputError
from recsys_jax.readers import limits
from recsys_jax.readers.cache import is_cached
from recsys_jax.readers.loading import load_ratings, load_sessions


def zipped(name, data):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(name, data)
        archive.writestr("other.txt", "not the data")
    return content.getvalue()


MOVIELENS = zipped("ml-100k/u.data", "1\t2\t3\t4\n5\t6\t1\t4\n")


@pytest.fixture
def publish(monkeypatch):
    """Serves `content` as the named set's download, and returns the list of requests."""
    requests, served = [], {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            if served["status"]:
                self.send_response(served["status"])
                self.send_header("Content-Length", str(len(served["content"]) + served["short"]))
                self.end_headers()
                self.wfile.write(served["content"])

        def log_message(self, *arguments):
            pass

    def serve(name, content, checked=None, status=200, short=0):
        served.update(content=content, status=status, short=short)
        entry = dataclasses.replace(
            public_sets.entry_named(name),
            address=f"http://127.0.0.1:{server.server_port}/{name}",
            sha256=hashlib.sha256(checked or content).hexdigest(),
        )
        monkeypatch.setattr(public_sets, "PUBLIC_SETS", (entry,))
        return requests

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield serve
        server.shutdown()


def test_a_set_is_downloaded_once(publish, cache_folder, capsys):
    requests = publish("ml-100k", MOVIELENS)
    first, second = load_ratings("ml-100k"), load_ratings("ML_100K")
    assert (first.name, first.ratings.tolist(), first.warnings) == ("ml-100k", [3, 1], ())
    assert (second.fingerprint(), len(requests)) == (first.fingerprint(), 1)
    assert [path.name for path in (cache_folder / "ml-100k").iterdir()] == ["ml-100k.zip"]
    out, err = capsys.readouterr()
    assert out == "" and "GroupLens" in err and "bytes" in err


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"checked": b"the old file"}, "checksum has changed"),
        ({"status": 403}, "HTTP status 403"),
        ({"status": None}, "no connection"),
        ({"short": 100}, "broke off"),
        ({"short": limits.DOWNLOAD_BYTES, "content": bytes(1 << 17)}, "past the limit"),
    ],
)
def test_a_failed_download_says_where_to_put_the_file(publish, cache_folder, fault, cause):
    publish("ml-100k", **{"content": MOVIELENS} | fault)
    with pytest.raises(InputError, match=f"{cause}.*http://127.0.0.1") as error:
        load_ratings("ml-100k")
    place = cache_folder / "ml-100k" / "ml-100k.zip"
    assert str(place) in str(error.value)
    assert not list(place.parent.iterdir())
    place.write_bytes(MOVIELENS)
    assert len(load_ratings("ml-100k")) == 2


def test_a_failed_secure_connection_is_not_called_no_connection(publish, monkeypatch):
    publish("ml-100k", MOVIELENS)

    def refuse(*arguments, **options):
        raise requests.exceptions.SSLError("certificate verify failed")

    monkeypatch.setattr(requests, "get", refuse)
    with pytest.raises(InputError, match=r"certificate was not accepted.*REQUESTS_CA_BUNDLE"):
        load_ratings("ml-100k")


def test_sets_whose_publisher_has_gone_say_where_to_turn(publish):
    with pytest.raises(InputError, match=r"Webscope, which has closed.*save it as"):
        load_ratings("yahoo_movies")
    publish("dating", b"", status=502)
    with pytest.raises(InputError, match=r"502.*KONECT may have closed.*mirror.*save it as"):
        load_ratings("dating")


def test_epinions_is_checked_by_the_ratings_inside(publish):
    ratings = b"1 100 4\n1 101 5\n"
    publish("epinions", zipped("ratings_data.txt", ratings), checked=ratings)
    assert load_ratings("epinions").ratings.tolist() == [4, 5]


def test_a_set_behind_a_log_in(cache_folder, write):
    with pytest.raises(InputError, match=r"log-in.*https://.*netflix"):
        load_ratings("netflix")
    write("1:\n7,3,2005-09-06\n", cache_folder / "netflix" / "combined_data_1.txt")
    write("1:\n7\n", cache_folder / "netflix" / "probe.txt")
    assert load_ratings("netflix").ratings.tolist() == [3]
    with pytest.raises(InputError, match="holds ratings"):
        load_sessions("netflix")


@pytest.mark.parametrize("entry", public_sets.PUBLIC_SETS, ids=lambda entry: entry.name)
def test_the_file_name_that_a_message_gives_is_one_that_is_used(entry, cache_folder, write):
    assert not is_cached(entry)
    write("x", cache_folder / entry.name / entry.file)
    assert is_cached(entry)


def test_yoochoose_is_checked_by_the_buys_inside(publish):
    buys = b"5,2014-04-06T18:44:58.314Z,214500001,1,1\n5,2014-04-06T18:45:58.314Z,214500002,1,1\n"
    content = io.BytesIO()
    with py7zr.SevenZipFile(content, "w", filters=[{"id": py7zr.FILTER_COPY}]) as archive:
        archive.writestr(b"not the buys", "yoochoose-clicks.dat")
        archive.writestr(buys, "yoochoose-buys.dat")
    publish("yoochoose", content.getvalue())
    with pytest.raises(InputError, match="checksum"):
        load_sessions("yoochoose")
    publish("yoochoose", content.getvalue(), checked=buys)
    assert load_sessions("yoochoose").summary()["events"] == 2


def test_the_recipe_of_online_retail(publish):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in [
        ("InvoiceNo", "StockCode", "Quantity", "UnitPrice", "CustomerID", "Country"),
        (1, "10000A", 1, 2.5, 9, "France"),
        (1, 10001, -1, 2.5, 9, "France"),
        (1, 10002, 1, 0, 9, "France"),
        (1, "POST", 1, 2.5, 9, "France"),
        (1, 10003, 1, 2.5, 9, "France"),
        *[("A2", 10004, 1, 2.5, 9, "France"), (3, 10005, 1, 2.5, None, "France")] * 2,
    ]:
        book.active.append(row)
    book.save(content)
    publish("online_retail", zipped("Online Retail.xlsx", content.getvalue()))
    data = load_sessions("online_retail")
    assert data.vocabulary.decode(data.sessions.items) == ["10000A", "10003"]


def test_the_recipe_on_the_real_file(real_data, cache_folder):
    (cache_folder / "online_retail").mkdir(parents=True)
    shutil.copy(real_data / "native" / "online_retail.csv.gz", cache_folder / "online_retail")
    data = load_sessions("online_retail")
    assert tuple(data.only(["United Kingdom"]).summary().values())[2:] == (15371, 324849, 3630)


def test_the_command_lists_and_downloads(cli, publish):
    status, out, _ = cli("datasets")
    assert status == 0
    assert all(
        e.name in out and e.credit in out and e.terms in out for e in public_sets.PUBLIC_SETS
    )
    assert "in the cache\n" not in out
    publish("ml-100k", MOVIELENS)
    assert "in the cache\n" in cli("datasets", "--data=ml-100k")[1]
    assert cli("datasets", "--data=ml-200k")[0] == 2
