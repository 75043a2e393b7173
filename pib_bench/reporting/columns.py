"""One definition of a table's column, for the terminal, HTML, CSV and LaTeX."""

import csv
import io
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from operator import attrgetter
from typing import Any, Generic, TypeVar

from rich.table import Table

from pib_bench._util.row_files import spreadsheet_cell
from pib_bench._util.terminal import figure, table
from pib_bench.errors import escape_controls

Row = TypeVar("Row")
Value = float | str | None
_NOTE_WIDTH = 80
_LATEX_ESCAPES = str.maketrans(
    {sign: rf"\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}", "\n": " "}
)


@dataclass(frozen=True)
class Column(Generic[Row]):
    """A heading, and how to get each row's cell.

    Attributes:
        heading: What a reader sees above it.
        source: The row's attribute that holds the value, or a function of the row.
        style: A format for numbers, such as `.1%`. A column without one holds words.
        key: Its name in a CSV file, if that is not the attribute's.
        text: Replaces the formatted value for a reader. Sorting and CSV still go by the value.
        detail: A smaller line under the text, where there is room for one.
        link: Where the cell leads, on a page.
    """

    heading: str
    source: str | Callable[[Row], Value]
    style: str = ""
    _: KW_ONLY
    key: str = ""
    text: Callable[[Row], str] | None = None
    detail: Callable[[Row], str | None] = lambda _: None
    link: Callable[[Row], str | None] = lambda _: None

    def value(self, row: Row) -> Value:
        return attrgetter(self.source)(row) if isinstance(self.source, str) else self.source(row)

    def cell(self, row: Row) -> str:
        return self.text(row) if self.text else figure(self.value(row), self.style)


Columns = Sequence[Column[Any]]


def as_terminal(columns: Columns, rows: Iterable[Any]) -> Table:
    result = table(*(column.heading for column in columns))
    for shown, column in zip(result.columns, columns, strict=True):
        shown.justify = "right" if column.style else "left"
    for row in rows:
        result.add_row(*("\n".join(filter(None, (c.cell(row), c.detail(row)))) for c in columns))
    return result


def as_csv(columns: Columns, rows: Iterable[Any]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(column.key or str(column.source).rpartition(".")[2] for column in columns)
    writer.writerows([spreadsheet_cell(column.value(row)) for column in columns] for row in rows)
    return escape_controls(text.getvalue())


def as_latex(columns: Columns, rows: Iterable[Any], note: str = "") -> str:
    def line(cells: Iterable[str]) -> str:
        return " & ".join(map(_latex, cells)) + r" \\"

    # A cell never wraps, so a long note would widen the table.
    note_lines = textwrap.wrap(note, _NOTE_WIDTH, break_long_words=False, break_on_hyphens=False)
    lines = [
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{{''.join('r' if column.style else 'l' for column in columns)}}}",
        r"\toprule",
        line(column.heading for column in columns),
        r"\midrule",
        *(line(column.cell(row) for column in columns) for row in rows),
        r"\bottomrule",
        *(rf"\multicolumn{{{len(columns)}}}{{l}}{{{_latex(part)}}} \\" for part in note_lines),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _latex(text: str) -> str:
    return escape_controls(text).translate(_LATEX_ESCAPES)
