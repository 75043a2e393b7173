"""Render a table as CSV or LaTeX."""

import csv
import io
import textwrap
from collections.abc import Iterable

from pib_bench._util.row_files import escape_spreadsheet_cell
from pib_bench.errors import escape_controls
from pib_bench.reporting.document import Table

_NOTE_WIDTH = 80
_LATEX_ESCAPES = str.maketrans(
    {sign: rf"\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}", "\n": " "}
)


def to_csv(table: Table) -> str:
    """Render a table's unformatted values as CSV, escaping text that a spreadsheet would run as a formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(column.key or str(column.source).rpartition(".")[2] for column in table.columns)
    for row in table.rows:
        writer.writerow(escape_spreadsheet_cell(column.value(row)) for column in table.columns)
    return escape_controls(text.getvalue())


def to_latex(table: Table, note: str = "") -> str:
    """Render a table as a `tabular` in the booktabs style, with an optional note under it."""
    alignment = "".join("r" if column.style else "l" for column in table.columns)
    lines = [r"% Needs \usepackage{booktabs}.", rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
    lines += [_latex_row(column.heading for column in table.columns), r"\midrule"]
    for row in table.rows:
        lines.append(_latex_row(column.cell(row) for column in table.columns))
    lines.append(r"\bottomrule")
    # LaTeX does not wrap a cell, so a long note would widen the table.
    for line in textwrap.wrap(note, _NOTE_WIDTH, break_long_words=False, break_on_hyphens=False):
        lines.append(rf"\multicolumn{{{len(table.columns)}}}{{l}}{{{_escape_latex(line)}}} \\")
    lines.append(r"\end{tabular}")
    return "\n".join(lines) + "\n"


def _latex_row(cells: Iterable[str]) -> str:
    return " & ".join(map(_escape_latex, cells)) + r" \\"


def _escape_latex(text: str) -> str:
    return escape_controls(text).translate(_LATEX_ESCAPES)
