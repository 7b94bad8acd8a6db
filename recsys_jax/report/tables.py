"""A study's findings on standard output."""

from rich import box, console, table, text

from recsys_jax.report.result import Presentation, Table
from recsys_jax.report.wording import cell_text, data_sentence, headings

_NEVER_WRAP = 10_000


def print_presentation(presentation: Presentation) -> None:
    out = console.Console(markup=False, highlight=False, emoji=False, width=_NEVER_WRAP)
    out.print(presentation.title, style="bold")
    for described in presentation.data:
        out.print(data_sentence(described))
    for shown in presentation.tables:
        if shown.rows:
            out.print(f"\n{shown.title}", style="bold")
            out.print(_drawn(shown))
    for paragraphs in (presentation.notes, presentation.answer):
        if paragraphs:
            out.print("", *paragraphs, sep="\n")


def _drawn(shown: Table) -> table.Table:
    drawn = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    columns = headings(shown)
    for name, numeric in columns.items():
        drawn.add_column(text.Text(name), justify="right" if numeric else "left")
    for row in shown.rows:
        drawn.add_row(*(text.Text(cell_text(row.get(name))) for name in columns))
    return drawn
