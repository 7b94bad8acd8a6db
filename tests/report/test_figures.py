import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen

from recsys_jax.report import figures
from recsys_jax.report.result import Curves, Figure, Series

# Private-use letters stand for Japanese, so that the fonts of this machine play no part.
HAD, ALSO_HAD, LACKED, ALSO_LACKED = map(chr, range(0x10FF00, 0x10FF04))


@pytest.fixture(autouse=True)
def installed_font(tmp_path, monkeypatch):
    """It draws both of its letters as the same triangle."""
    pen, font = TTGlyphPen(None), FontBuilder(1000)
    pen.moveTo((0, 0))
    pen.lineTo((400, 700))
    pen.lineTo((800, 0))
    pen.closePath()
    glyphs = dict.fromkeys([".notdef", "triangle"], pen.glyph())
    font.setupGlyphOrder(list(glyphs))
    font.setupCharacterMap({ord(HAD): "triangle", ord(ALSO_HAD): "triangle"})
    font.setupGlyf(glyphs)
    font.setupHorizontalMetrics(dict.fromkeys(glyphs, (900, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "Triangles", "styleName": "Regular"})
    font.setupOS2()
    font.setupPost()
    font.save(tmp_path / "good.ttf")
    (tmp_path / "bad.ttf").write_text("no font")
    fonts = figures.font_manager
    monkeypatch.setattr(fonts, "findSystemFonts", lambda: list(map(str, tmp_path.iterdir())))
    monkeypatch.setattr(fonts.fontManager, "ttflist", list(fonts.fontManager.ttflist))
    figures._installed_fonts.cache_clear()
    yield
    figures._installed_fonts.cache_clear()


def drawn(name):
    panel = Curves("", "", "", [Series(name, [1], [1])])
    return figures.draw(Figure("f", "", [panel]), simulated=False)[".png"]


@pytest.mark.draws
@pytest.mark.filterwarnings("error:Glyph")
def test_a_name_is_drawn_in_a_font_that_has_it_or_else_as_numbers():
    assert drawn(HAD) == drawn(ALSO_HAD)
    assert drawn(LACKED) != drawn(ALSO_LACKED)
