"""Draws figures as PNG. Curves differ in marker and dashes as well as colour, for print."""

import contextlib
import functools
import io
import json
import math
import re
import textwrap
from typing import Any

import matplotlib
import numpy as np
from matplotlib import figure as mpl_figure
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from rich.cells import cell_len

from recsys_jax.report.result import Curves, Figure, HeatMap, Numbers, Series, plain
from recsys_jax.runs.folder import FIGURE_MAKER

# Okabe and Ito's palette. The three lengths share no factor, so a look seldom repeats.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9")
_MARKERS = "os^vDPX<>"
_DASHES = ("-", (0, (5, 2)), (0, (1, 1.2)), (0, (6, 2, 1, 2)), (0, (3, 1, 1, 1, 1, 1)))
_PANEL_INCHES = (4.0, 3.2)
_MOST_MARKERS = 20
_WIDEST_HEAT_MAP, _MOST_NUMBERED = 16.0, 40  # Inches; and rows, beyond which only colours show.


def draw(spec: Figure, simulated: bool) -> bytes:
    letters = sorted(set(json.dumps(plain(spec), ensure_ascii=False)))
    families = dict.fromkeys(filter(None, map(_family_with, ["a", *letters])))
    with matplotlib.rc_context({"font.family": list(families)}):
        return _draw(spec, simulated)


def _draw(spec: Figure, simulated: bool) -> bytes:
    columns = max(1, min(spec.columns, len(spec.panels)))
    rows = max(1, math.ceil(len(spec.panels) / columns))
    labels = [s.label for panel in spec.panels if isinstance(panel, Curves) for s in panel.series]
    looks = {label: index for index, label in enumerate(dict.fromkeys(labels))}
    width, height = _size(spec, columns, rows)
    longest = max(map(cell_len, looks), default=0)
    legend_columns = max(1, min(len(looks), int(width / (0.7 + 0.075 * longest))))
    legend_height = 0.24 * math.ceil(len(looks) / legend_columns)
    figure = mpl_figure.Figure(figsize=(width, height + legend_height), layout="constrained")
    handles: dict[str, Any] = {}
    for index, panel in enumerate(spec.panels):
        axes = figure.add_subplot(rows, columns, index + 1)
        axes.set_title(_literal(textwrap.fill(panel.title, int(11 * width / columns))), fontsize=10)
        if isinstance(panel, HeatMap):
            _draw_heat_map(axes, panel)
        else:
            handles = _draw_curves(axes, panel, looks) | handles
    if shown := [label for label in looks if label]:
        figure.legend(
            [handles[label] for label in shown],
            [f" {_literal(label)}" for label in shown],  # A leading underscore would hide it.
            loc="outside lower center",
            ncols=legend_columns,
            frameon=False,
            fontsize=9,
            handlelength=3,
        )
    if simulated:
        figure.suptitle("Simulated data", fontweight="bold")
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=130, metadata={"Software": FIGURE_MAKER})
    return png.getvalue()


def _size(spec: Figure, columns: int, rows: int) -> tuple[float, float]:
    if sides := [len(panel.labels) for panel in spec.panels if isinstance(panel, HeatMap)]:
        side = 2.6 + min(0.38 * max(sides), _WIDEST_HEAT_MAP)
        return columns * (side + 1), rows * side
    grow = 1.45 if columns * rows == 1 else 1.0
    return grow * columns * _PANEL_INCHES[0], grow * rows * _PANEL_INCHES[1]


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


def _draw_curves(axes: Axes, panel: Curves, looks: dict[str, int]) -> dict[str, Any]:
    handles = {s.label: _draw_series(axes, s, looks[s.label]) for s in reversed(panel.series)}
    axes.set_xlabel(_literal(panel.x_label))
    axes.set_ylabel(_literal(panel.y_label))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    drawn = any(np.isfinite(_floats(series.y)).any() for series in panel.series)
    for axis, log, name in ((axes.xaxis, panel.log_x, "x"), (axes.yaxis, panel.log_y, "y")):
        if log and drawn:
            axes.set(**{f"{name}scale": "log"})
            low, high = axis.get_view_interval()
            if high / low < 100:
                axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
            axis.set_minor_formatter(ticker.NullFormatter())
        else:
            whole = name == "x" and all((_floats(s.x) % 1 == 0).all() for s in panel.series)
            steps = [1, 2, 5, 10]
            axis.set_major_locator(ticker.MaxNLocator(5, steps=steps, integer=whole, min_n_ticks=1))
        axis.set_major_formatter(ticker.FuncFormatter(lambda x, _: f"{round(x, 10):,.10g}"))
    return handles


def _draw_series(axes: Axes, series: Series, look: int) -> Any:
    x, y = _floats(series.x), _floats(series.y)
    colour, dashes = _COLOURS[look % len(_COLOURS)], _DASHES[look % len(_DASHES)]
    if series.low is not None and series.high is not None:
        low, high = _floats(series.low), _floats(series.high)
        if series.style == "points" or len(x) == 1:
            axes.vlines(x, low, high, color=colour, linewidth=1.2)
        else:
            axes.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
    (line,) = axes.plot(
        x,
        y,
        color=colour,
        linestyle={"points": "none", "dashed": "--"}.get(series.style, dashes),
        linewidth=1.4,
        marker=_MARKERS[look % len(_MARKERS)] if series.style in ("line", "points") else "",
        markersize=4.5,
        markevery=0.1 if series.style == "line" and len(x) > _MOST_MARKERS else None,
    )
    return line


def _draw_heat_map(axes: Axes, panel: HeatMap) -> None:
    values = np.array(panel.values, dtype=float)
    image = axes.imshow(values, cmap="Blues")
    labels = [_literal(label) for label in panel.labels]
    axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(labels)), labels)
    axes.tick_params(labelsize=min(10, 65 * _WIDEST_HEAT_MAP / len(labels)))
    for (row, column), value in np.ndenumerate(values if len(labels) <= _MOST_NUMBERED else []):
        if np.isfinite(value):
            ink = "white" if np.asarray(image.norm(value)) > 0.6 else "black"
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=ink, size=8)
    axes.figure.colorbar(image, ax=axes, label=_literal(panel.scale_label), shrink=0.7)
