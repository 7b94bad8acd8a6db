"""A product list, as shops really save it."""

import io
import json

import pyarrow as pa
import pyarrow.parquet
import pytest

from recsys_jax.datasets.products import LAUNCH
from recsys_jax.datasets.vocabulary import Vocabulary
from recsys_jax.errors import InputError
from recsys_jax.readers.product_list import read_products
from recsys_jax.readers.read_options import ReadOptions

SOLD = Vocabulary.of(["101", "102", "103"])
CLEAN = {"item": ["101", "102", "104"], "name": ["Thé vert", "Mug", "Tea cosy"]}


def read(tmp_path, content, name="list.csv", sold=SOLD, **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_products(tmp_path / name, ReadOptions(**options), sold).to_pydict()


@pytest.mark.parametrize(
    "text",
    [
        "sku,name\n101,Thé vert\n102,Mug\n104,Tea cosy\n",
        "\ufeffname;id\r\nThé vert;101.0\r\nMug;102.0\r\nTea cosy;104.0\r\n;\r\n",
        "Nummer\tname\n101\tThé vert\n102\tMug\n104\tTea cosy\n",
        "id,sku,name\n1,101,Thé vert\n2,102,Mug\n3,104,Tea cosy\n",
        "sku,name\n101,\n102,Mug\n101,Thé vert\n104,Tea cosy\n102,Mug\n,Gift wrap\n",
        "sku,name,price\n101,Thé vert,1\xa0250.00\n102,Mug,ask us\n104,Tea cosy,4\nTotal,,1254\n",
        "sku,name\n101,<p></p>\n101,<b>Th&eacute; vert</b>&nbsp;\n102,Mug\n104,Tea&#32;cosy\n",
        'sku,price,name,cost,weight,image,empty,active\n101,£3.50,Thé vert,"1,20 €",2 kg,'
        'https://a.test/1,,true\n102,£9,Mug,"4,00 €",1.5 kg,https://a.test/2,,true\n'
        "104,£12,Tea cosy,EUR 3,300g,https://a.test/3,,false\n",
    ],
)
def test_a_list_reads_like_a_clean_one(tmp_path, text):
    assert read(tmp_path, text) == CLEAN


def test_other_formats_and_encodings_read_alike(tmp_path):
    text, table = "sku,name\n101,Thé vert\n102,Mug\n104,Tea cosy\n", pa.table(CLEAN)
    assert read(tmp_path, text.encode("cp1252"), encoding="cp1252") == CLEAN
    assert read(tmp_path, text, encoding="cp1252") == CLEAN
    pyarrow.parquet.write_table(table.set_column(0, "sku", [[101, 102, 104]]), out := io.BytesIO())
    assert read(tmp_path, out.getvalue(), "list.parquet") == CLEAN
    assert read_products(table, ReadOptions(), SOLD).to_pydict() == CLEAN
    rows = [row | {"tags": ["a", "b"], "category_id": 7} for row in table.to_pylist()]
    more = {"tags": ["a b"] * 3, "category_id": ["categoryid7"] * 3}
    assert read(tmp_path, json.dumps(rows), "list.json") == CLEAN | more


def test_names_that_look_like_prices_stay_and_a_flagged_export_is_refused(tmp_path):
    assert read(tmp_path, "sku,name\n101,MUG 1\n102,MUG 2\n")["name"] == ["MUG 1", "MUG 2"]
    with pytest.raises(InputError, match="holds orders"):
        read(tmp_path, "Beleg,sku,text\n1,101,For Ann\n2,101,To Bo\n", session_column="Beleg")


def test_launch_dates_are_read_and_are_no_description(tmp_path, capsys):
    text = "sku,name,Launch Date\n101,Tea,31/01/1972\n102,Mug,\n101,Tea,15/01/1972\n"
    expected = {"item": ["101", "102"], "name": ["Tea", "Mug"]}
    assert read(tmp_path, text) == expected | {LAUNCH: [744, None]}
    assert read(tmp_path, text.replace("Mug,", "Mug,soon")) == expected
    assert "without launch dates" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sku,name,stock\nA-101,Tea,101\nA-102,Mug,102\n", "'A-101'.*'101'"),
        ("sku,price\n101,3.5\n102,4\n", "no column of words"),
        ("sku,name\n", "lists no product"),
        ("order_id,sku,engraving\n1,101,For Ann\n2,101,To Bo\n", "holds orders"),
        (b"sku,name\n101,Th\xe9\n", "--encoding"),
    ],
)
def test_what_is_no_product_list_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)
