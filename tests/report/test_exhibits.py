"""Figures as PDF and tables as CSV and LaTeX, in a run folder."""

import csv
import io
import json
import re
import shutil
from pathlib import Path

import pytest

from recsys_jax.report import figures, tables
from recsys_jax.report.result import Curves, Figure, Series, Table, read_presentation

STORED = Path(__file__).parents[1] / "stored/v1/run"


def page(spec):
    return figures._page(spec, range(len(spec.panels)), figures._column(spec), simulated=False)


def panel(top, bands=""):
    return Curves("t", "x", "y", [Series("s", [1, 2], [0, top], [0, 0], [1, top])], bands=bands)


@pytest.mark.draws
def test_a_pdf_has_a_columns_width_and_holds_its_true_type_font():
    spec = Figure("f", "", [panel(1)])
    pdf = figures.draw(spec, simulated=True)[".pdf"]
    assert float(re.search(rb"/MediaBox \[ 0 0 (\S+)", pdf)[1]) == pytest.approx(3.3 * 72)
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf
    assert b"CreationDate" not in pdf


def test_panels_are_lettered_share_a_scale_and_say_what_their_bands_are():
    panels = [panel(1, "Bands are wide."), panel(9, "Bands are wide.")]
    drawn = page(Figure("f", "", panels, lettered=True, same_scale=True))
    assert [axes.get_title() for axes in drawn.axes] == ["(a) t", "(b) t"]
    assert drawn.axes[0].get_ylim() == drawn.axes[1].get_ylim()
    assert drawn.legends[0].get_title().get_text() == "Bands are wide."
    assert len({axes.get_ylim() for axes in page(Figure("f", "", panels)).axes}) == 2
    by_caption = page(Figure("f", "Curves. Bands span the repeats.", [panel(1)]))
    assert by_caption.legends[0].get_title().get_text() == "Bands span the repeats."


def test_names_stay_text_in_latex_and_csv():
    names = [r"[x] R&D_50% $#{}\input~^", "=1+1", "a--b\nc"]
    table = Table("50%", [{"market_": name, "n": -0.123456} for name in names])
    lines = tables.as_latex(table, simulated=True).decode().splitlines()
    assert r"\caption{50\% (simulated data)}" in lines
    assert r"market\_ & n \\" in lines
    assert (
        r"{[}x{]} R\&D\_50\% \$\#\{\}\textbackslash{}input\textasciitilde{}\textasciicircum{}"
        r" & -0.123 \\"
    ) in lines
    assert r"a-{}-b c & -0.123 \\" in lines
    rows = list(csv.DictReader(io.StringIO(tables.as_csv(table).decode())))
    assert [row["market_"] for row in rows] == [names[0], "'=1+1", names[2]]
    assert rows[0]["n"] == "-0.123456"


def test_a_spread_and_an_interval_are_numbers_in_csv():
    rows = [{"a": "-1.4% +- 8.5%", "b": "-0.1 (-0.2 to +0.3)"}, {"a": "5%", "b": None}]
    assert tables.as_csv(Table("", rows)).decode().splitlines() == [
        "a,a sd,b,b low,b high",
        "-0.014,0.085,-0.1,-0.2,+0.3",
        "0.05,,,,",
    ]


def test_report_draws_a_released_folder_as_pdf_too(cli, tmp_path):
    run = shutil.copytree(STORED, tmp_path / "run")
    figure = read_presentation(run / "report.json").figures[0]
    for _ in range(2):
        assert cli("report", f"--out={run}")[0] == 0
    assert (run / f"{figure.name}.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("name", ["figure4_saturation.pdf", "means.tex"])
def test_report_spares_a_users_file_of_the_same_name(cli, tmp_path, name):
    run = shutil.copytree(STORED, tmp_path / "run")
    stored = json.loads((run / "report.json").read_text())
    stored["tables"][0]["name"] = "means"
    (run / "report.json").write_text(json.dumps(stored))
    (run / name).write_text("mine")
    status, _, error = cli("report", f"--out={run}")
    assert (status, (run / name).read_text()) == (2, "mine")
    assert name in error
    assert cli("report", f"--out={run}", "--overwrite")[0] == 0
    assert (run / "means.csv").read_text().startswith("model,")
