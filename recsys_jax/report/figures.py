"""Draws each figure twice: as a PNG for the screen, and as a PDF of a paper's column width.

Curves differ in marker and dashes as well as colour, for print.
"""

import contextlib
import functools
import io
import json
import math
import re
import string
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib import figure as mpl_figure
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from rich.cells import cell_len

from recsys_jax.report.result import Curves, Figure, HeatMap, Numbers, Series, plain
from recsys_jax.runs.folder import MAKER

# Okabe and Ito's palette. The three lengths share no factor, so a look seldom repeats.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9")
_MARKERS = "os^vDPX<>"
_DASHES = ("-", (0, (5, 2)), (0, (1, 1.2)), (0, (6, 2, 1, 2)), (0, (3, 1, 1, 1, 1, 1)))
_MOST_MARKERS = 20
_PANEL_INCHES, _WIDEST_HEAT_MAP = (4.0, 3.2), 16.0
COLUMN_INCHES, _PANELS_A_PAGE = 3.3, 10
_SMALLEST_POINTS = 5.5  # A heat map whose numbers would be smaller shows colours alone.


class _Canvas(NamedTuple):
    """Sizes are in inches, without the legend."""

    width: float
    row_height: float
    columns: int
    points: float  # Of the text.

    def wrapped(self, text: str, inches: float) -> str:
        unbroken = text.replace(" = ", "\xa0=\xa0")
        return _literal(textwrap.fill(unbroken, max(8, int(inches * 118 / self.points))))

    @property
    def style(self) -> dict[Any, Any]:
        sizes = {"font.size": 1, "axes.titlesize": 1, "figure.titlesize": 1.15}
        sizes |= {"lines.linewidth": 0.14, "lines.markersize": 0.45, "axes.linewidth": 0.08}
        sizes |= {f"{axis}tick.major.{part}": 0.3 for axis in "xy" for part in ("size", "pad")}
        return {name: share * self.points for name, share in sizes.items()}


def draw(spec: Figure, simulated: bool) -> dict[str, bytes]:
    """The files' contents, by suffix."""
    letters = sorted(set(json.dumps(plain(spec), ensure_ascii=False)))
    families = list(dict.fromkeys(filter(None, map(_family_with, ["a", *letters]))))
    # Publishers ask for TrueType fonts, which Matplotlib can embed only from TrueType files.
    true_type = all(
        font_manager.findfont(font_manager.FontProperties(family=[name])).lower().endswith(".ttf")
        for name in families
    )
    fonts: dict[Any, Any] = {"font.family": families, "pdf.fonttype": 42 if true_type else 3}
    png, pdf, every = io.BytesIO(), io.BytesIO(), range(len(spec.panels))
    screen, column = _screen(spec), _column(spec)
    with matplotlib.rc_context(fonts | screen.style):
        figure = _page(spec, every, screen, simulated)
        figure.savefig(png, format="png", dpi=130, metadata={"Software": MAKER})
    about = {"Creator": MAKER, "CreationDate": None}
    with matplotlib.rc_context(fonts | column.style), PdfPages(pdf, metadata=about) as pages:
        for first in every[::_PANELS_A_PAGE] or [0]:
            pages.savefig(_page(spec, every[first:][:_PANELS_A_PAGE], column, simulated))
    return {".png": png.getvalue(), ".pdf": pdf.getvalue()}


def _screen(spec: Figure) -> _Canvas:
    columns = max(1, min(spec.columns, len(spec.panels)))
    if sides := [len(panel.labels) for panel in spec.panels if isinstance(panel, HeatMap)]:
        side = 3.2 + min(0.38 * max(sides), _WIDEST_HEAT_MAP)
        return _Canvas(columns * (side + 1), side, columns, 10)
    grow = 1.45 if len(spec.panels) <= 1 else 1.0
    return _Canvas(grow * columns * _PANEL_INCHES[0], grow * _PANEL_INCHES[1], columns, 10)


def _column(spec: Figure) -> _Canvas:
    if any(isinstance(panel, HeatMap) for panel in spec.panels):
        return _Canvas(COLUMN_INCHES, 3.5, 1, 7)
    if len(spec.panels) > 3:
        return _Canvas(COLUMN_INCHES, 1.55, 2, 7)
    return _Canvas(COLUMN_INCHES, 2.3 if len(spec.panels) == 1 else 1.8, 1, 8)


def _page(
    spec: Figure, shown: Sequence[int], canvas: _Canvas, simulated: bool
) -> mpl_figure.Figure:
    curves = [panel for panel in spec.panels if isinstance(panel, Curves)]
    labels = dict.fromkeys(series.label for panel in curves for series in panel.series)
    looks = {label: index for index, label in enumerate(labels)}
    figure, handles = mpl_figure.Figure(layout="constrained"), dict[str, Any]()
    rows = max(1, math.ceil(len(shown) / canvas.columns))
    for place, index in enumerate(shown):
        panel, axes = spec.panels[index], figure.add_subplot(rows, canvas.columns, place + 1)
        letter = f"({string.ascii_lowercase[index % 26] * (index // 26 + 1)}) " * spec.lettered
        room = canvas.width / canvas.columns - 0.06 * canvas.points
        axes.set_title(canvas.wrapped(letter + panel.title, room))
        if isinstance(panel, HeatMap):
            _draw_heat_map(axes, panel, canvas)
            continue
        if spec.same_scale:
            _span(axes, curves)
        handles = _draw_curves(axes, panel, looks, canvas) | handles
    named = {label: handles[label] for label in looks if label and label in handles}
    below = _legend(figure, named, _about_bands(spec, curves), canvas)
    figure.set_size_inches(canvas.width, rows * canvas.row_height + below)
    if simulated:
        figure.suptitle("Simulated data", fontweight="bold")
    return figure


def _about_bands(spec: Figure, panels: Sequence[Curves]) -> str:
    sentences = re.split(r"(?<=\.) ", spec.caption)
    said = " ".join(text for text in sentences if re.search(r"(?i)\b(band|bar|interval)s?\b", text))
    banded = (panel for panel in panels if any(series.low is not None for series in panel.series))
    return " ".join(dict.fromkeys(panel.bands or said for panel in banded))


def _legend(
    figure: mpl_figure.Figure, handles: dict[str, Any], bands: str, canvas: _Canvas
) -> float:
    """Returns the inches that it takes."""
    if not (handles or bands):
        return 0
    points = max(7, 0.9 * canvas.points)
    longest = max(map(cell_len, handles), default=0)
    columns = max(1, min(len(handles), int(canvas.width * 120 / points / (9 + longest))))
    # A leading underscore would hide a label.
    labels = [f" {canvas.wrapped(label, canvas.width - 0.6)}" for label in handles]
    title = canvas.wrapped(bands, canvas.width)
    figure.legend(
        list(handles.values()),
        labels,
        title=title,
        title_fontsize=points,
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        fontsize=points,
        handlelength=3,
        columnspacing=1,
    )
    lines = math.ceil(len(labels) / columns) + sum(text.count("\n") for text in labels)
    return (lines + len(title.splitlines())) * points / 42


def _span(axes: Axes, panels: Sequence[Curves]) -> None:
    """Makes room for the points of all these panels."""
    for series in (series for panel in panels for series in panel.series):
        for values in (v for v in (series.y, series.low, series.high) if v is not None):
            axes.update_datalim(np.column_stack([_floats(series.x), _floats(values)]))


def _literal(text: str) -> str:
    """Matplotlib would read $...$ as mathematics, and draw all letters that no font has alike."""
    letters = (c if c == "\n" or _family_with(c) else f"[{ord(c):X}]" for c in text)
    return "".join(letters).replace("$", r"\$")


@functools.cache
def _family_with(letter: str) -> str | None:
    """The default font if it has the letter, and otherwise the first installed one that does."""
    default = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    if default.get_char_index(ord(letter)):
        return default.family_name
    return next((name for name, has in _installed_fonts().items() if ord(letter) in has), None)


@functools.cache
def _installed_fonts() -> dict[str, set[int]]:
    """Each family's code points. Matplotlib's own list misses fonts installed after it was."""
    found: dict[str, set[int]] = {}
    for path in sorted(font_manager.findSystemFonts()):
        with contextlib.suppress(OSError, RuntimeError):  # Unreadable, or bitmaps alone.
            font_manager.fontManager.addfont(path)
            font = font_manager.get_font(path)
            found.setdefault(font.family_name, set(font.get_charmap()))
    return {name: has for name, has in found.items() if not re.match(r"\.?Last ?Resort", name)}


def _floats(values: Numbers) -> np.ndarray:
    return np.array(values, dtype=float)


def _draw_curves(
    axes: Axes, panel: Curves, looks: dict[str, int], canvas: _Canvas
) -> dict[str, Any]:
    handles = {s.label: _draw_series(axes, s, looks[s.label]) for s in reversed(panel.series)}
    width = canvas.width / canvas.columns
    axes.set_xlabel(canvas.wrapped(panel.x_label, width))
    axes.set_ylabel(canvas.wrapped(panel.y_label, canvas.row_height))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    drawn = any(np.isfinite(_floats(series.y)).any() for series in panel.series)
    narrow = width < 2
    for axis, log, name in ((axes.xaxis, panel.log_x, "x"), (axes.yaxis, panel.log_y, "y")):
        if log and drawn:
            axes.set(**{f"{name}scale": "log"})
            low, high = axis.get_view_interval()
            if high / low < (10 if narrow else 100):
                axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
            axis.set_minor_formatter(ticker.NullFormatter())
        else:
            whole = name == "x" and all((_floats(s.x) % 1 == 0).all() for s in panel.series)
            steps = [1, 2, 5, 10]
            bins = 4 if narrow and name == "x" else 5
            axis.set_major_locator(
                ticker.MaxNLocator(bins, steps=steps, integer=whole, min_n_ticks=2 - whole)
            )
        axis.set_major_formatter(ticker.FuncFormatter(lambda x, _: _tick(x, narrow)))
    return handles


def _tick(value: float, short: bool) -> str:
    if short and abs(value) >= 1000:
        return f"{value / 1e6:g}M" if abs(value) >= 1e6 else f"{value / 1e3:g}k"
    return f"{round(value, 10):z,.10g}"


def _draw_series(axes: Axes, series: Series, look: int) -> Any:
    x, y = _floats(series.x), _floats(series.y)
    colour, dashes = _COLOURS[look % len(_COLOURS)], _DASHES[look % len(_DASHES)]
    if series.low is not None and series.high is not None:
        low, high = _floats(series.low), _floats(series.high)
        if series.style == "points" or len(x) == 1:
            axes.vlines(x, low, high, color=colour)
        else:
            axes.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
    (line,) = axes.plot(
        x,
        y,
        color=colour,
        linestyle={"points": "none", "dashed": "--"}.get(series.style, dashes),
        marker=_MARKERS[look % len(_MARKERS)] if series.style in ("line", "points") else "",
        markevery=0.1 if series.style == "line" and len(x) > _MOST_MARKERS else None,
    )
    return line


def _draw_heat_map(axes: Axes, panel: HeatMap, canvas: _Canvas) -> None:
    values, count = np.array(panel.values, dtype=float), len(panel.labels)
    image = axes.imshow(values, cmap="Blues", interpolation="none")
    labels = [canvas.wrapped(label, 0.4 * canvas.width) for label in panel.labels]
    axes.set_xticks(range(count), labels, rotation=45, ha="right", rotation_mode="anchor")
    sizes = [f" ({size:,})" for size in panel.sizes] or [""] * count
    axes.set_yticks(range(count), [name + size for name, size in zip(labels, sizes, strict=True)])
    cell = 72 * max(canvas.row_height - 3.2, 0.55 * canvas.row_height) / count  # In points.
    axes.tick_params(labelsize=min(canvas.points, 0.9 * cell))
    points = min(0.8 * canvas.points, cell / 1.8)
    for (row, column), value in np.ndenumerate(values if points >= _SMALLEST_POINTS else []):
        if np.isfinite(value):
            ink = "white" if np.asarray(image.norm(value)) > 0.6 else "black"
            text = re.sub(r"0(?=\.)|(?<=1\.0)0", "", f"{value:z.2f}", count=1)
            axes.text(column, row, text, ha="center", va="center", color=ink, size=points)
    side = "bottom" if canvas.width <= COLUMN_INCHES else "right"
    label = _literal(panel.scale_label)
    axes.figure.colorbar(image, ax=axes, label=label, shrink=0.7, aspect=30, location=side)
