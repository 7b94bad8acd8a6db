"""A study's findings on standard output, and its tables as CSV and LaTeX."""

import io
import re

import pyarrow as pa
from rich import box, console, table, text

from recsys_jax.readers.csv_output import write_csv
from recsys_jax.report.result import Presentation, Table, plain
from recsys_jax.report.wording import cell_text, data_sentence, headings
from recsys_jax.runs.folder import MAKER

_NEVER_WRAP = 10_000
_WIDEST_CELL, _WIDEST_TABLE = 32, 55  # In letters, for LaTeX.
_NUMBER = r"([+-]?\d+(?:\.\d+)?%?)"
_COMPOUND = re.compile(rf"(?:{_NUMBER}(?: \+- {_NUMBER}| \({_NUMBER} to {_NUMBER}\))?)?")
_LATEX = str.maketrans(
    {letter: f"\\{letter}" for letter in "#$%&_{}"}
    | {letter: f"{{{letter}}}" for letter in "[]*`"}  # After a row's end, [ and * are options.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"}
    | {"±": r"$\pm$", "²": r"$^2$"}
)


def print_presentation(presentation: Presentation) -> None:
    out = console.Console(markup=False, highlight=False, emoji=False, width=_NEVER_WRAP)
    out.print(presentation.title, style="bold")
    for described in presentation.data:
        out.print(data_sentence(described))
    for shown in presentation.tables:
        if shown.rows and shown.place != "report":
            out.print(f"\n{shown.title}", style="bold")
            out.print(_drawn(shown))
    for paragraphs in (presentation.notes, presentation.answer):
        if paragraphs:
            out.print("", *paragraphs, sep="\n")
    for purpose, command in (presentation.commands or {}).items():
        out.print(f"\n{purpose}\n{command}")


def _drawn(shown: Table) -> table.Table:
    drawn = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    columns = headings(shown)
    for name, numeric in columns.items():
        drawn.add_column(text.Text(name), justify="right" if numeric else "left")
    for row in shown.rows:
        drawn.add_row(*(text.Text(cell_text(row.get(name))) for name in columns))
    return drawn


def as_csv(shown: Table) -> bytes:
    """Numbers keep all their digits. A spread or an interval gets columns of its own."""
    rows, stream, columns = plain(shown.rows), io.BytesIO(), dict[str, list[str]]()
    for name in headings(shown):
        cells = ["" if row.get(name) is None else str(row[name]) for row in rows]
        columns |= _split(name, cells)
    write_csv(pa.table(columns), stream)
    return stream.getvalue()


def _split(name: str, cells: list[str]) -> dict[str, list[str]]:
    found = [_COMPOUND.fullmatch(cell) for cell in cells]
    parts = [match.groups("") for match in found if match]
    if len(parts) < len(cells) or not any(any(part[1:]) for part in parts):
        return {name: cells}
    return {
        f"{name}{suffix}": [f"{float(c[:-1]) / 100:.10g}" if "%" in c else c for c in column]
        for suffix, column in zip(
            ("", " sd", " low", " high"), zip(*parts, strict=True), strict=True
        )
        if any(column)
    }


def as_latex(shown: Table, simulated: bool) -> bytes:
    """A `table` that needs no package."""
    columns = headings(shown)
    rows = [[cell_text(row.get(name)) for name in columns] for row in shown.rows]
    widths = [
        min(_WIDEST_CELL, max(map(len, [*name.split(), *cells])) + 2)
        for name, *cells in zip(columns, *rows, strict=True)
    ]
    # A wide table spans the page, which its columns share, and its cells wrap.
    wide = sum(widths) > _WIDEST_TABLE or _WIDEST_CELL in widths
    layout = "".join(
        rf"p{{\dimexpr{width / sum(widths):.3f}\linewidth-2\tabcolsep}}" if wide else "lr"[numeric]
        for width, numeric in zip(widths, columns.values(), strict=True)
    )
    kind, size = ("table*", r"\scriptsize\tabcolsep=3pt") if wide else ("table", r"\small")
    head, *body = (" & ".join(map(_escaped, cells)) + r" \\" for cells in (columns, *rows))
    lines = [
        f"% {MAKER}",
        rf"\begin{{{kind}}}",
        rf"\centering{size}",
        rf"\caption{{{_escaped(shown.title)}{' (simulated data)' * simulated}}}",
        rf"\begin{{tabular}}{{{layout}}}",
        *(r"\hline", head, r"\hline", *body, r"\hline"),
        r"\end{tabular}",
        rf"\end{{{kind}}}",
    ]
    return ("\n".join(lines) + "\n").encode(errors="backslashreplace")


def _escaped(words: str) -> str:
    words = re.sub(r"[\s\x00-\x1f\x7f]+", " ", words).replace(" +- ", " ± ")
    return re.sub("-(?=-)", "-{}", words.translate(_LATEX))
